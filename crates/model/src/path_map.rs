//! Where a replay puts each traced path.

use crate::{Bytes, Glob, path};
use std::borrow::Cow;

/// The file that marks a folder as prepared by iotape. No traced path is placed on it.
pub const ROOT_MARKER: &str = ".iotape-root";

/// Whether a path, or a link's target, has the marker's name in it, and so could lead to it.
pub fn names_root_marker(text: &[u8]) -> bool {
    path::components(text).any(|name| name == ROOT_MARKER.as_bytes())
}

/// The rules of `--map`, `--ignore` and `--only`.
#[derive(Clone, Debug, Default)]
pub struct PathMap {
    /// Paths that match are left out. This is tested first, on the unmapped path.
    pub ignored: Vec<Glob>,
    /// Whole paths, old and new.
    pub files: Vec<(Bytes, Bytes)>,
    /// Folders, old and new, with all that is under them. The longest that fits applies.
    pub folders: Vec<(Bytes, Bytes)>,
    /// If there are any, paths under none of these unmapped folders are left out.
    pub only: Vec<Bytes>,
    /// The traced folder that relative patterns and old paths start from. Without it they match
    /// in any folder.
    pub cwd: Option<Bytes>,
}

/// Where a traced path goes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Placed<'a> {
    /// It stays as it is.
    Same,
    /// It is mapped to this absolute path, which has no `..`.
    Moved(Cow<'a, [u8]>),
    /// `--ignore` leaves it out.
    Ignored,
    /// `--only` leaves it out.
    Outside,
}

impl PathMap {
    /// Whether there are no rules.
    pub fn is_empty(&self) -> bool {
        self.ignored.is_empty()
            && self.files.is_empty()
            && self.folders.is_empty()
            && self.only.is_empty()
    }

    /// Where the absolute, resolved `traced` path goes.
    pub fn place(&self, traced: &[u8]) -> Placed<'_> {
        let ignores = |glob: &Glob| self.spellings(traced).any(|path| glob.matches(path));
        if self.ignored.iter().any(ignores) {
            return Placed::Ignored;
        }
        if !self.only.is_empty() && !self.only.iter().any(|only| self.rest(traced, only).is_some())
        {
            return Placed::Outside;
        }
        let moved = self.moved(traced);
        if path::split(moved.as_deref().unwrap_or(traced)).1 == ROOT_MARKER.as_bytes() {
            return Placed::Ignored;
        }
        moved.map_or(Placed::Same, |path| Placed::Moved(path.into()))
    }

    /// The path that a replay uses for `traced`, unless it is left out.
    pub fn apply<'a>(&'a self, traced: &'a [u8]) -> Option<Cow<'a, [u8]>> {
        match self.place(traced) {
            Placed::Same => Some(traced.into()),
            Placed::Moved(path) => Some(path),
            Placed::Ignored | Placed::Outside => None,
        }
    }

    fn moved(&self, traced: &[u8]) -> Option<Vec<u8>> {
        let whole = self.files.iter().find(|(old, _)| self.rest(traced, old) == Some(b""));
        let (new, rest) = whole.map(|(_, new)| (new, &b""[..])).or_else(|| {
            let fitting =
                self.folders.iter().filter_map(|(old, new)| Some((new, self.rest(traced, old)?)));
            fitting.min_by_key(|(_, rest)| rest.len())
        })?;
        let start = self.cwd.as_deref().unwrap_or(b"/");
        Some(path::absolute(start, &[new, rest].concat()))
    }

    /// What follows the rule's path in `traced`.
    fn rest<'a>(&self, traced: &'a [u8], rule: &[u8]) -> Option<&'a [u8]> {
        match &self.cwd {
            _ if rule.starts_with(b"/") => path::under(traced, rule),
            Some(cwd) => path::under(traced, &path::absolute(cwd, rule)),
            None => {
                let rule = path::absolute(b"/", rule);
                self.spellings(traced).find_map(|tail| path::under(tail, &rule[1..]))
            }
        }
    }

    /// `traced`, and the relative paths that could stand for it.
    fn spellings<'a>(&self, traced: &'a [u8]) -> impl Iterator<Item = &'a [u8]> {
        let inside = self.cwd.as_ref().map(|cwd| path::under(traced, cwd).map(<[u8]>::len));
        let tails = (0..traced.len()).filter(move |&at| {
            traced[at] == b'/' && inside.is_none_or(|rest| rest == Some(traced.len() - at))
        });
        std::iter::once(traced).chain(tails.map(move |at| &traced[at + 1..]))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn placed(map: &PathMap, path: &str) -> Option<String> {
        map.apply(path.as_bytes()).map(|path| String::from_utf8_lossy(&path).into())
    }

    #[test]
    fn a_whole_path_beats_the_longest_folder_and_nothing_chains() {
        let map = PathMap {
            files: vec![("/a/b/f".into(), "/a/x".into())],
            folders: vec![("/a".into(), "/one".into()), ("/a/b/".into(), "/../two".into())],
            ..PathMap::default()
        };
        assert_eq!(placed(&map, "/a/b/f").unwrap(), "/a/x");
        assert_eq!(placed(&map, "/a/b/g").unwrap(), "/two/g");
        assert_eq!(placed(&map, "/a/bc").unwrap(), "/one/bc");
        assert_eq!(map.place(b"/ab"), Placed::Same);
    }

    #[test]
    fn relative_rules_start_from_the_folder_if_it_is_known() {
        let mut map = PathMap {
            ignored: vec![Glob("log".into())],
            files: vec![("./db".into(), "/new".into())],
            ..PathMap::default()
        };
        assert_eq!(placed(&map, "/x/db").unwrap(), "/new");
        assert_eq!(map.place(b"/x/log"), Placed::Ignored);
        map.cwd = Some("/w".into());
        assert_eq!(placed(&map, "/w/db").unwrap(), "/new");
        assert_eq!(map.place(b"/w/log"), Placed::Ignored);
        assert_eq!((map.place(b"/x/db"), map.place(b"/x/log")), (Placed::Same, Placed::Same));
    }

    #[test]
    fn only_tests_the_unmapped_path_and_nothing_lands_on_the_marker() {
        let map = PathMap {
            folders: vec![("/data".into(), "/".into())],
            only: vec!["/data".into()],
            ..PathMap::default()
        };
        assert_eq!(placed(&map, "/data/f").unwrap(), "/f");
        assert_eq!(map.place(b"/f"), Placed::Outside);
        assert_eq!(map.place(b"/data/.iotape-root"), Placed::Ignored);
    }
}
