//! Gives the same name to files that play the same part in two runs under different names.
//!
//! A name that both traces have in a directory is never touched. Those that only one has are joined
//! when they differ only in parts that look generated: `ccT4xqZb.s` and `ccW9aLm2.s` are `*.s`.

use super::Profile;
use foldhash::{HashMap, HashSet};
use iotape_model::{Bytes, Glob, path};
use std::collections::BTreeMap;

/// Trying each stray name against more shapes than this would take quadratic time.
const MOST_SHAPES: usize = 64;

#[derive(Clone, Copy)]
struct Entry<'a> {
    side: usize,
    path: &'a Bytes,
    /// What is left of the path below the directory at hand: empty, or starting with a slash.
    rest: &'a [u8],
}

impl<'a> Entry<'a> {
    /// The next name on its way, unless it is the directory at hand.
    fn child(&self) -> Option<&'a [u8]> {
        self.rest.strip_prefix(b"/")?.split(|&byte| byte == b'/').next()
    }
}

type Directory<'a> = BTreeMap<Vec<u8>, Vec<Entry<'a>>>;

/// For each trace, the paths that go by another name in the comparison.
pub(super) fn common_names(profiles: &[Profile; 2]) -> [HashMap<Bytes, Bytes>; 2] {
    let paths = profiles.each_ref().map(|profile| profile.files.iter().map(|file| &file.path));
    let paths = paths.map(Iterator::collect::<HashSet<_>>);
    align(&paths, profiles.each_ref().map(|profile| profile.header.cwd.as_ref()))
}

fn align(paths: &[HashSet<&Bytes>; 2], cwds: [Option<&Bytes>; 2]) -> [HashMap<Bytes, Bytes>; 2] {
    let moved = matches!(cwds, [Some(a), Some(b)] if a != b && a.len() > 1 && b.len() > 1);
    let (mut absolute, mut relative) = (Vec::new(), Vec::new());
    for side in 0..2 {
        for &path in paths[side].iter().filter(|path| path.starts_with(b"/")) {
            let cwd = cwds[side].filter(|_| moved && !paths[1 - side].contains(path));
            match cwd.and_then(|cwd| path::under(path, cwd)) {
                Some(rest) => relative.push(Entry { side, path, rest }),
                None => absolute.push(Entry { side, path, rest: path }),
            }
        }
    }
    absolute.sort_unstable_by_key(|entry| entry.rest);
    relative.sort_unstable_by_key(|entry| entry.rest);
    let mut renamed: [HashMap<Bytes, Bytes>; 2] = Default::default();
    let mut directories = vec![(Vec::new(), absolute), (b".".to_vec(), relative)];
    while let Some((name, entries)) = directories.pop() {
        let mut children = Directory::new();
        // The files of one directory share their child, so most are filed without a search.
        for alike in entries.chunk_by(|a, b| a.child() == b.child()) {
            if let Some(child) = alike[0].child() {
                let below = alike
                    .iter()
                    .map(|entry| Entry { rest: &entry.rest[1 + child.len()..], ..*entry });
                children.entry(child.into()).or_default().extend(below);
                continue;
            }
            for entry in alike.iter().filter(|entry| entry.path[..] != name[..]) {
                renamed[entry.side].insert(entry.path.clone(), name[..].into());
            }
        }
        let children = join_temporary(children).into_iter();
        directories
            .extend(children.map(|(child, below)| ([&name[..], b"/", &child].concat(), below)));
    }
    renamed
}

fn join_temporary(mut children: Directory) -> Directory {
    let one_sided = |entries: &[Entry]| entries.iter().all(|entry| entry.side == entries[0].side);
    let mut by_shape: BTreeMap<Vec<u8>, Vec<Vec<u8>>> = BTreeMap::new();
    let mut strays = Vec::new();
    for (name, _) in children.iter().filter(|(_, entries)| one_sided(entries)) {
        match shape(name) {
            shape if shape == *name => strays.push(shape),
            shape => by_shape.entry(shape).or_default().push(name.clone()),
        }
    }
    // One random name in a hundred looks like a word, with or without a number. It joins its peers
    // of the same length.
    let lone = by_shape.iter().filter(|(_, names)| names.len() == 1).take(MOST_SHAPES);
    strays.extend(Vec::from_iter(lone.map(|(_, names)| names[0].clone())));
    for stray in strays {
        let own = shape(&stray);
        if by_shape.get(&own).is_some_and(|names| names.len() > 1) {
            continue;
        }
        let peers = by_shape.iter_mut().take(MOST_SHAPES).find(|(shape, names)| {
            shape.len() > 1
                && **shape != own
                && names[0].len() == stray.len()
                && Glob(shape[..].into()).matches(&stray)
        });
        if let Some((_, names)) = peers {
            names.push(stray);
            by_shape.remove(&own);
        }
    }
    for (shape, names) in by_shape.into_iter().filter(|(_, names)| names.len() > 1) {
        let entries = names.iter().filter_map(|name| children.remove(name)).flatten();
        let entries: Vec<Entry> = entries.collect();
        children.entry(shape).or_default().extend(entries);
    }
    children
}

/// The name with a `*` for each word that looks generated, or for the number that ends a word.
pub(super) fn shape(name: &[u8]) -> Vec<u8> {
    let mut shape = Vec::new();
    for word in name.chunk_by(|a, b| a.is_ascii_alphanumeric() == b.is_ascii_alphanumeric()) {
        let stem = word.iter().rposition(|byte| !byte.is_ascii_digit()).map_or(0, |last| last + 1);
        let (letters, number) = word.split_at(stem);
        let has = |part: &[u8], test: fn(&u8) -> bool| part.iter().any(test);
        let mixed_case = has(letters.get(1..).unwrap_or_default(), u8::is_ascii_uppercase)
            && (has(letters, u8::is_ascii_lowercase) || !number.is_empty());
        let hex = word.len() >= 8 && word.iter().all(u8::is_ascii_hexdigit);
        if hex || word.len() >= 5 && (mixed_case || has(letters, u8::is_ascii_digit)) {
            shape.push(b'*');
        } else {
            shape.extend(letters);
            shape.extend(number.first().map(|_| b'*'));
        }
    }
    shape
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names(a: &str, b: &str, cwds: [&str; 2]) -> [String; 2] {
        let paths = [a, b].map(|paths| paths.split(' ').map(Bytes::from).collect::<Vec<_>>());
        let cwds = cwds.map(Bytes::from);
        let sets = paths.each_ref().map(|paths| paths.iter().collect());
        let renamed = align(&sets, cwds.each_ref().map(Some));
        [0, 1].map(|side| {
            let names = paths[side].iter().map(|path| renamed[side].get(path).unwrap_or(path));
            names.map(Bytes::to_string).collect::<Vec<_>>().join(" ")
        })
    }

    #[test]
    fn temporary_files_and_directories_meet_and_real_names_stay() {
        let a = "/ /tmp/ccT4xqZb.s /tmp/tmp.aB3dE9/db /d/7.sst /d/8.sst /d/old /d/x.1234.lock";
        let b = "/ /tmp/ccWaLmQz.s /tmp/tmp.qwerty/db /d/7.sst /d/9.sst /d/new /d/x.77.lock";
        let both = "/ /tmp/*.s /tmp/tmp.*/db /d/7.sst /d/*.sst";
        let expected = [format!("{both} /d/old /d/x.*.lock"), format!("{both} /d/new /d/x.*.lock")];
        assert_eq!(names(a, b, ["/d", "/d"]), expected);
    }

    #[test]
    fn a_random_name_that_looks_like_a_word_joins_its_peer() {
        for word in ["/ccqwerty.s", "/ccqwert5.s", "/ccq12345.s"] {
            assert_eq!(names("/ccT4xqZb.s", word, ["/", "/"]), ["/*.s", "/*.s"]);
        }
    }

    #[test]
    fn a_lone_name_keeps_its_digits() {
        assert_eq!(names("/d/a", "/d/wal.1", ["/", "/"]), ["/d/a", "/d/wal.1"]);
    }

    #[test]
    fn runs_in_different_directories_meet() {
        let names = names("/a /a/db /a/both", "/x/b /x/b/db /a/both", ["/a", "/x/b"]);
        assert_eq!(names, [". ./db /a/both", ". ./db /a/both"]);
    }
}
