//! The roots of a replay: the main one, and those that `--place` gives some directories.
//!
//! Each is prepared as if the others' directories were left out, and holds its files under their
//! whole paths. A call then finds its root by its path.

use crate::prepare::{PrepareError, Prepared, Site};
use crate::run::Roots;
use crate::{Options, ReplayError};
use iotape_model::{Bytes, PathMap};
use iotape_resolve::StartingTree;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

/// Roots that are taken for a starting tree.
pub struct Sites<'a> {
    /// The main one comes first.
    sites: Vec<Site<'a>>,
    /// The replayed paths that lie under another, each with its index; the longest first.
    placed: Vec<(Bytes, usize)>,
}

/// Each root of a replay in `root`, with the map that keeps only its own files.
pub fn shares<'a>(root: &'a Path, options: &'a Options) -> Vec<(&'a Path, PathMap)> {
    let share = |own: &'a Path| {
        let placed = options.placed.iter().map(|(path, its)| (path.clone(), its == own));
        (own, options.map.narrowed(placed.collect(), own == root))
    };
    options.roots(root).into_iter().map(share).collect()
}

/// Refuses roots of which one is in another, where a reset of the outer would meet the inner.
pub fn require_apart(roots: &[&Path]) -> Result<(), ReplayError> {
    let real = Vec::from_iter(roots.iter().map(|root| real_path(root)));
    for (inner, outer) in (0..real.len()).flat_map(|a| (0..real.len()).map(move |b| (a, b))) {
        if inner != outer && real[inner].starts_with(&real[outer]) {
            return Err(ReplayError::Nested(roots[inner].into(), roots[outer].into()));
        }
    }
    Ok(())
}

/// Where a path leads, or will once it is made.
fn real_path(path: &Path) -> PathBuf {
    let path = std::path::absolute(path).unwrap_or_else(|_| path.into());
    let real = |above: &Path| Some(above.canonicalize().ok()?.join(path.strip_prefix(above).ok()?));
    path.ancestors().find_map(real).unwrap_or_else(|| path.clone())
}

impl<'a> Sites<'a> {
    /// Takes and empties `root`, and the roots of the options' placed directories.
    pub fn claim(
        tree: &'a StartingTree,
        root: &Path,
        options: &Options,
    ) -> Result<Sites<'a>, PrepareError> {
        let roots = options.roots(root);
        let index = |path: &[u8]| roots.iter().position(|it| *it == options.root_of(path, root));
        let directories = options.placed.iter().map(|(path, _)| (path.clone(), index(path)));
        // A file that had lost its name goes where that name would have.
        let unlinked = tree.unlinked.iter().map(|(stand_in, item)| {
            let index = options.map.apply(&item.path).and_then(|path| index(&path));
            (stand_in.clone(), index.filter(|&index| index > 0))
        });
        let placed = directories.chain(unlinked).filter_map(|(path, at)| Some((path, at?)));
        let mut placed = Vec::from_iter(placed);
        placed.sort_by_key(|(path, _)| std::cmp::Reverse(path.len()));
        let claim = |(root, map): (&Path, PathMap)| Site::claim(tree, root, &map, options.copies);
        let sites = shares(root, options).into_iter().map(claim).collect::<Result<_, _>>()?;
        Ok(Sites { sites, placed })
    }

    /// Builds each root afresh, and gives its copies.
    pub fn build(
        &self,
        options: &Options,
        progress: &mut dyn FnMut(u64, u64),
    ) -> Result<Vec<Vec<Prepared>>, PrepareError> {
        self.sites.iter().map(|site| site.build(&options.stop, options.cache, progress)).collect()
    }

    /// The roots of each copy that was `built`.
    pub fn roots<'b>(&'b self, built: &'b [Vec<Prepared>]) -> Vec<Roots<'b>> {
        let of_copy = |copy: usize| {
            let root = |site: usize| built[site][copy].root.as_fd();
            let placed = self.placed.iter().map(|(path, site)| (&path[..], root(*site)));
            Roots { main: Some(root(0)), placed: placed.collect() }
        };
        (0..built[0].len()).map(of_copy).collect()
    }
}
