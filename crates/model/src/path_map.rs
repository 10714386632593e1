//! Where a replay puts each traced path.

use crate::{Bytes, Glob, path};
use foldhash::HashMap;
use std::borrow::Cow;

/// The file that marks a directory as prepared by iotape. No traced path is placed on it.
pub const ROOT_MARKER: &str = ".iotape-root";

/// Whether a path, or a link's target, has the marker's name in it, and so could lead to it.
pub fn names_root_marker(text: &[u8]) -> bool {
    path::components(text).any(|name| name == ROOT_MARKER.as_bytes())
}

/// One rule of `--map`, `--ignore` or `--only`.
#[derive(Clone, Debug)]
pub struct PathRule {
    /// What becomes of the paths that it covers.
    pub effect: RuleEffect,
    /// It covers a path that matches any of these.
    pub patterns: Vec<Pattern>,
    /// Whether it also covers all that is under such a path.
    pub recursive: bool,
    /// Where and how the user wrote it; safe to print.
    pub label: String,
}

/// What a [`PathRule`] does.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum RuleEffect {
    /// The paths are left out. This is tested first.
    Ignore,
    /// Paths that no rule of this kind covers are left out.
    Only,
    /// The matching path moves here. Of several such rules, the one for the longest path applies.
    Move(Bytes),
}

/// Traced paths, as a rule names them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Pattern {
    /// One path.
    Path(Bytes),
    /// A shell pattern.
    Glob(Glob),
}

/// The rules of `--map`, `--ignore` and `--only`. They all go by the unmapped path.
///
/// Rules that name one path are in hash tables, so a file with a line for each of a million paths
/// costs a lookup for each name in a path.
#[derive(Clone, Debug, Default)]
pub struct PathMap {
    rules: Vec<PathRule>,
    /// By absolute path, in which `/` is the empty one.
    absolute: HashMap<Bytes, Vec<usize>>,
    /// By relative path, if there is no `cwd` to start from.
    relative: HashMap<Bytes, Vec<usize>>,
    globs: Vec<(Glob, usize)>,
    has_only: bool,
    has_ignore: bool,
    cwd: Option<Bytes>,
    /// Paths as they are after any move, the longest first, and whether what is under each is kept.
    parts: Vec<(Bytes, bool)>,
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
    /// A map with no rules. Relative rules will start from the traced directory `cwd`; without
    /// one, they match in any directory.
    pub fn new(cwd: Option<Bytes>) -> PathMap {
        PathMap { cwd, ..PathMap::default() }
    }

    /// Adds a rule.
    pub fn add(&mut self, mut rule: PathRule) {
        self.has_only |= rule.effect == RuleEffect::Only;
        self.has_ignore |= rule.effect == RuleEffect::Ignore;
        let (index, patterns) = (self.rules.len(), std::mem::take(&mut rule.patterns));
        self.rules.push(rule);
        patterns.into_iter().for_each(|pattern| self.widen(index, pattern));
    }

    /// Has the rule of this number cover one more pattern.
    pub fn widen(&mut self, index: usize, pattern: Pattern) {
        match &pattern {
            Pattern::Glob(glob) => self.globs.push((glob.clone(), index)),
            Pattern::Path(given) => {
                let whole = self.anchored(given);
                let is_anchored = self.cwd.is_some() || given.starts_with(b"/");
                let (table, key) = if is_anchored || whole.len() == 1 {
                    (&mut self.absolute, whole.strip_suffix(b"/").unwrap_or(&whole))
                } else {
                    (&mut self.relative, &whole[1..])
                };
                table.entry(key.into()).or_default().push(index);
            }
        }
        self.rules[index].patterns.push(pattern);
    }

    /// The same map, which also leaves out a path if the longest of `parts` above its new place is
    /// not to be kept, or if none is above it and the rest is not.
    pub fn narrowed(&self, mut parts: Vec<(Bytes, bool)>, keeps_rest: bool) -> PathMap {
        if !parts.is_empty() {
            parts.sort_by_key(|(path, _)| std::cmp::Reverse(path.len()));
            parts.push(("/".into(), keeps_rest));
        }
        PathMap { parts, ..self.clone() }
    }

    /// The rules, in the order in which they were added.
    pub fn rules(&self) -> &[PathRule] {
        &self.rules
    }

    /// Whether there are no rules.
    pub fn is_empty(&self) -> bool {
        self.rules.is_empty()
    }

    /// Whether any rule leaves paths out.
    pub fn leaves_out(&self) -> bool {
        self.has_only || self.has_ignore || !self.parts.is_empty()
    }

    /// The absolute paths that rules move files to.
    pub fn targets(&self) -> impl Iterator<Item = Vec<u8>> {
        self.rules.iter().filter_map(|rule| match &rule.effect {
            RuleEffect::Move(new) => Some(self.anchored(new)),
            RuleEffect::Ignore | RuleEffect::Only => None,
        })
    }

    /// Where the absolute, resolved `traced` path goes.
    pub fn place(&self, traced: &[u8]) -> Placed<'_> {
        let (mut is_ignored, mut is_inside) = (false, !self.has_only);
        let mut best: Option<(&Bytes, usize, usize)> = None;
        self.each_covering(traced, |index, end| match &self.rules[index].effect {
            RuleEffect::Ignore => is_ignored = true,
            RuleEffect::Only => is_inside = true,
            RuleEffect::Move(new) => {
                if best.is_none_or(|(_, other, shorter)| other != index && shorter < end) {
                    best = Some((new, index, end));
                }
            }
        });
        if is_ignored {
            return Placed::Ignored;
        }
        if !is_inside {
            return Placed::Outside;
        }
        let moved = best.map(|(new, _, end)| self.anchored(&[new, &traced[end..]].concat()));
        let new = moved.as_deref().unwrap_or(traced);
        if path::split(new).1 == ROOT_MARKER.as_bytes() {
            return Placed::Ignored;
        }
        if let Some((_, false)) = self.parts.iter().find(|part| path::under(new, &part.0).is_some())
        {
            return Placed::Outside;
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

    /// Gives `each` the number of every rule that covers `traced`, and the length of the part of
    /// `traced` that the rule names.
    pub fn each_covering(&self, traced: &[u8], mut each: impl FnMut(usize, usize)) {
        if self.rules.is_empty() {
            return;
        }
        let whole = traced.strip_suffix(b"/").unwrap_or(traced);
        let slashes = || (0..whole.len()).filter(|&at| whole[at] == b'/');
        for end in slashes().chain([whole.len()]) {
            let part = &whole[..end];
            let reaches = |index: usize| end == whole.len() || self.rules[index].recursive;
            let starts = slashes().take_while(|&at| at < end && !self.relative.is_empty());
            let relative = starts.filter_map(|at| self.relative.get(&part[at + 1..]));
            for &index in self.absolute.get(part).into_iter().chain(relative).flatten() {
                if reaches(index) {
                    each(index, end);
                }
            }
            let part = if end == whole.len() { traced } else { part };
            for (glob, index) in &self.globs {
                if reaches(*index) && self.spellings(part).any(|path| glob.matches(path)) {
                    each(*index, end);
                }
            }
        }
    }

    fn anchored(&self, given: &[u8]) -> Vec<u8> {
        path::absolute(self.cwd.as_deref().unwrap_or(b"/"), given)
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

    fn map(cwd: Option<&str>, rules: &[(&str, RuleEffect, bool)]) -> PathMap {
        let mut map = PathMap::new(cwd.map(Bytes::from));
        for (text, effect, recursive) in rules.iter().cloned() {
            let pattern = if text.contains('*') {
                Pattern::Glob(Glob(text.into()))
            } else {
                Pattern::Path(text.into())
            };
            map.add(PathRule { effect, patterns: vec![pattern], recursive, label: text.into() });
        }
        map
    }

    fn to(new: &str) -> RuleEffect {
        RuleEffect::Move(new.into())
    }

    fn placed(map: &PathMap, path: &str) -> Option<String> {
        map.apply(path.as_bytes()).map(|path| String::from_utf8_lossy(&path).into())
    }

    #[test]
    fn the_rule_for_the_longest_path_applies_and_nothing_chains() {
        let rules = [
            ("/a/b/f", to("/a/x"), false),
            ("/a", to("/one"), true),
            ("/a/b/", to("/../two"), true),
        ];
        let map = map(None, &rules);
        assert_eq!(placed(&map, "/a/b/f").unwrap(), "/a/x");
        assert_eq!(placed(&map, "/a/b/f/g").unwrap(), "/two/f/g");
        assert_eq!(placed(&map, "/a/bc").unwrap(), "/one/bc");
        assert_eq!(map.place(b"/ab"), Placed::Same);
    }

    #[test]
    fn relative_rules_start_from_the_working_directory_if_it_is_known() {
        let rules = [("log", RuleEffect::Ignore, true), ("./db", to("/new"), false)];
        let anywhere = map(None, &rules);
        assert_eq!(placed(&anywhere, "/x/db").unwrap(), "/new");
        assert_eq!(anywhere.place(b"/x/log/1"), Placed::Ignored);
        let map = map(Some("/w"), &rules);
        assert_eq!(placed(&map, "/w/db").unwrap(), "/new");
        assert_eq!(map.place(b"/w/log"), Placed::Ignored);
        assert_eq!((map.place(b"/x/db"), map.place(b"/x/log")), (Placed::Same, Placed::Same));
    }

    #[test]
    fn a_pattern_covers_what_is_under_a_match_only_if_it_is_recursive() {
        for (recursive, expected) in [(true, Placed::Ignored), (false, Placed::Same)] {
            let map = map(None, &[("/home/*/db", RuleEffect::Ignore, recursive)]);
            assert_eq!(map.place(b"/home/a/db"), Placed::Ignored);
            assert_eq!(map.place(b"/home/a/db/wal"), expected);
        }
    }

    #[test]
    fn only_tests_the_unmapped_path_and_nothing_lands_on_the_marker() {
        let map = map(None, &[("/data", to("/"), true), ("/data", RuleEffect::Only, true)]);
        assert_eq!(placed(&map, "/data/f").unwrap(), "/f");
        assert_eq!(map.place(b"/f"), Placed::Outside);
        assert_eq!(map.place(b"/data/.iotape-root"), Placed::Ignored);
    }

    #[test]
    fn the_top_directory_can_be_moved() {
        let map = map(None, &[("/", to("/new"), true)]);
        assert_eq!(placed(&map, "/").unwrap(), "/new");
        assert_eq!(placed(&map, "/a").unwrap(), "/new/a");
    }
}
