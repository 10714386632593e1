//! Decides where under the root each item of a starting tree goes.

use foldhash::{HashMap, HashSet};
use iotape_model::{Bytes, PathMap, path};
use iotape_resolve::{Content, Data, Item, Padding, StartingTree};

/// As many links as the kernel follows in one path.
const MOST_LINKS: usize = 40;

pub struct Layout<'a> {
    /// Each folder comes before what is in it.
    pub items: Vec<Placed<'a>>,
    /// Folders that the replay may make files in, and that the map may leave no item for.
    pub holders: Vec<Bytes>,
    /// The space that the replay's own writes need.
    pub growth: u64,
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
    /// `path` with the links among its folders followed.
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
        // Of two files that the map merges, the longer serves both.
        let size = |placed: &Placed| placed.data().map_or(0, |data| data.size);
        items.sort_by(|one, other| {
            let order = path::components(&one.path).cmp(path::components(&other.path));
            order.then(size(other).cmp(&size(one)))
        });
        items.dedup_by(|later, first| later.path == first.path);
        let growth = growth(tree, map).fold(0, |sum: u64, (_, bytes)| sum.saturating_add(bytes));
        let inside = |folder: &Bytes| links.resolve(path::absolute(folder, b"file").into());
        let holders = holders(tree, map).into_iter().map(|at| path::split(&inside(&at)).0.into());
        Layout { items, holders: holders.collect(), growth }
    }

    /// The bytes of data to write; a file with several names counts once.
    pub fn bytes(&self) -> u64 {
        self.files().fold(0, |sum: u64, (_, data)| sum.saturating_add(data.bytes()))
    }

    /// How many names there are to make, with the folders' padding.
    pub fn names(&self) -> u64 {
        let add = |sum: u64, padding: Padding| sum.saturating_add(padding.entries);
        self.folders().fold(self.items.len() as u64, add)
    }

    /// The padding of each folder.
    pub fn folders(&self) -> impl Iterator<Item = Padding> {
        self.items.iter().filter_map(|placed| match (&placed.link, &placed.item.content) {
            (None, Content::Folder(padding)) => Some(*padding),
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

/// The folders that the replay writes in, as placed, each with the space that this takes.
pub fn growth(tree: &StartingTree, map: &PathMap) -> impl Iterator<Item = (Bytes, u64)> {
    tree.growth.iter().filter_map(|(folder, bytes)| {
        let inside = path::absolute(folder, b"file");
        Some((path::split(&map.apply(&inside)?).0.into(), *bytes))
    })
}

/// The folders above the paths that the rules keep or lead to. An item brings its folders along,
/// but a path that the trace makes is no item.
fn holders(tree: &StartingTree, map: &PathMap) -> Vec<Bytes> {
    let cwd = tree.cwd.as_deref().unwrap_or(b"/");
    let moved = map.files.iter().chain(&map.folders).map(|(old, _)| old);
    let mut holders: Vec<Bytes> = (map.only.iter().chain(moved))
        .filter_map(|rule| Some(path::split(&map.apply(&path::absolute(cwd, rule))?).0.into()))
        .collect();
    if holders.is_empty() {
        return holders;
    }
    // A folder that the replay makes, or must not find, may not be there before.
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
