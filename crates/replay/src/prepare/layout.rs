//! Decides where under the root each item of a starting tree goes.

use foldhash::{HashMap, HashSet};
use iotape_model::{Bytes, PathMap, Pattern, RuleEffect, path};
use iotape_resolve::{Alteration, Content, Data, Item, Padding, StartingTree};

/// As many links as the kernel follows in one path.
const MOST_LINKS: usize = 40;

pub struct Layout<'a> {
    /// Each directory comes before what is in it.
    pub items: Vec<Placed<'a>>,
    /// Directories that the replay may make files in, and that the map may leave no item for.
    pub holders: Vec<Bytes>,
    /// The space that the replay's own writes need.
    pub growth: u64,
    /// The paths at which the replay may make a name.
    pub created: Vec<Bytes>,
    /// The paths that it may move a directory to, with names in it that are listed elsewhere.
    pub renamed: Vec<Bytes>,
    /// The traced paths that the rules leave out. A rename can still bring them in.
    pub left_out: Vec<&'a Bytes>,
}

pub struct Placed<'a> {
    /// Absolute, and through no link.
    pub path: Bytes,
    pub item: &'a Item,
    /// If a link goes here, its target.
    pub link: Option<Bytes>,
}

impl<'a> Placed<'a> {
    pub fn data(&self) -> Option<&'a Data> {
        match (&self.link, &self.item.content) {
            (None, Content::File(data)) => Some(data),
            _ => None,
        }
    }
}

/// The links placed so far, each with the absolute path that it leads to.
#[derive(Default)]
struct Links(HashMap<Bytes, Vec<u8>>);

impl Links {
    /// `path` with the links among its directories followed.
    fn resolve(&self, mut path: Bytes) -> Bytes {
        for _ in 0..if self.0.is_empty() { 0 } else { MOST_LINKS } {
            let mut cuts = (1..path.len()).filter(|&at| path[at] == b'/');
            match cuts.find_map(|at| Some((at, self.0.get(&path[..at])?))) {
                Some((at, target)) => path = path::absolute(target, &path[at + 1..]).into(),
                None => break,
            }
        }
        path
    }
}

impl<'a> Layout<'a> {
    pub fn new(tree: &'a StartingTree, map: &PathMap) -> Layout<'a> {
        let (mut items, mut links) = (Vec::new(), Links::default());
        for item in &tree.items {
            let mut path = match map.place(&item.path) {
                iotape_model::Placed::Same => links.resolve(item.path.clone()),
                iotape_model::Placed::Moved(moved) => links.resolve(moved[..].into()),
                _ => continue,
            };
            let mut add_link = |path: Bytes, target: Bytes| {
                let end = path::absolute(path::split(&path).0, &target);
                links.0.insert(path.clone(), end.clone());
                items.push(Placed { path, item, link: Some(target) });
                end
            };
            if let Some(target) = &item.stand_in {
                path = add_link(path, target.clone()).into();
            }
            match &item.content {
                Content::Link(target) => _ = add_link(path, aim(&item.path, target, map)),
                _ => items.push(Placed { path, item, link: None }),
            }
        }
        let unlinked = tree.unlinked.iter().filter(|(_, item)| map.apply(&item.path).is_some());
        items.extend(unlinked.map(|(path, item)| Placed { path: path.clone(), item, link: None }));
        // Of two files that the map merges, the longer serves both.
        let size = |placed: &Placed| placed.data().map_or(0, |data| data.size);
        items.sort_by(|one, other| {
            let order = path::components(&one.path).cmp(path::components(&other.path));
            order.then(size(other).cmp(&size(one)))
        });
        items.dedup_by(|later, first| later.path == first.path);
        let growth = growth(tree, map).fold(0, |sum: u64, (_, bytes)| sum.saturating_add(bytes));
        let inside = |directory: &Bytes| links.resolve(path::absolute(directory, b"file").into());
        let holders = holders(tree, map).into_iter().map(|at| path::split(&inside(&at)).0.into());
        let real = |traced: &Bytes| Some(links.resolve(map.apply(traced)?[..].into()));
        let created = tree.created.iter().filter_map(real).collect();
        let renamed = tree.altered.iter().filter(|(_, how)| *how >= Alteration::Rename);
        let renamed = renamed.filter_map(|(path, _)| real(path)).collect();
        let traced = tree.items.iter().map(|item| &item.path).chain(&tree.created);
        let left_out =
            traced.filter(|path| map.leaves_out() && map.apply(path).is_none()).collect();
        Layout { items, holders: holders.collect(), growth, created, renamed, left_out }
    }

    /// The bytes of data to write; a file with several names counts once.
    pub fn bytes(&self) -> u64 {
        self.files().fold(0, |sum: u64, (_, data)| sum.saturating_add(data.bytes()))
    }

    /// How many names there are to make, with the directories' padding.
    pub fn names(&self) -> u64 {
        let add = |sum: u64, padding: Padding| sum.saturating_add(padding.entries);
        self.directories().fold(self.items.len() as u64, add)
    }

    /// The padding of each directory.
    pub fn directories(&self) -> impl Iterator<Item = Padding> {
        self.items.iter().filter_map(|placed| match (&placed.link, &placed.item.content) {
            (None, Content::Directory(padding)) => Some(*padding),
            _ => None,
        })
    }

    /// The regular files, each under its first name.
    pub fn files(&self) -> impl Iterator<Item = (&Bytes, &'a Data)> {
        let mut seen = HashSet::default();
        self.items.iter().filter_map(move |placed| {
            let data = placed.data()?;
            seen.insert(placed.item.file).then_some((&placed.path, data))
        })
    }
}

/// The directories that the replay writes in, as placed, each with the space that this takes.
pub fn growth(tree: &StartingTree, map: &PathMap) -> impl Iterator<Item = (Bytes, u64)> {
    tree.growth.iter().filter_map(|(directory, bytes)| {
        let inside = path::absolute(directory, b"file");
        Some((path::split(&map.apply(&inside)?).0.into(), *bytes))
    })
}

/// The directories above the paths that the rules keep or lead to. An item brings its directories
/// along, but a path that the trace makes is no item.
fn holders(tree: &StartingTree, map: &PathMap) -> Vec<Bytes> {
    let cwd = tree.cwd.as_deref().unwrap_or(b"/");
    let keeping = map.rules().iter().filter(|rule| rule.effect != RuleEffect::Ignore);
    let holder = |pattern: &Pattern| match pattern {
        Pattern::Path(rule) => Some(path::split(&map.apply(&path::absolute(cwd, rule))?).0.into()),
        Pattern::Glob(_) => None,
    };
    let mut holders: Vec<Bytes> =
        keeping.flat_map(|rule| &rule.patterns).filter_map(holder).collect();
    holders.sort_unstable();
    holders.dedup();
    if holders.is_empty() {
        return holders;
    }
    // A directory that the replay makes, or must not find, may not be there before.
    let absent: HashSet<_> = tree.absent.iter().filter_map(|path| map.apply(path)).collect();
    holders.retain(|holder| {
        let mut ends = (1..=holder.len()).filter(|&at| holder.get(at).is_none_or(|&b| b == b'/'));
        !ends.any(|end| absent.contains(&holder[..end]))
    });
    holders
}

/// The target that takes the link at `traced` to where the map has put its end.
fn aim(traced: &[u8], target: &Bytes, map: &PathMap) -> Bytes {
    let end = path::absolute(path::split(traced).0, target);
    let (Some(link), Some(end)) = (map.apply(traced), map.apply(&end)) else {
        return target.clone();
    };
    let unchanged = path::absolute(path::split(&link).0, target) == *end;
    if unchanged { target.clone() } else { end[..].into() }
}
