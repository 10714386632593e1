//! Reads the rules of `--map`, `--ignore` and `--only`.

use iotape_model::{Bytes, Glob, PathMap, PathRule, Pattern, RuleEffect, encoding, escape, path};
use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

const LINE_LIMIT: usize = 1 << 20;
const FILE_LIMIT: usize = 64 << 20;

/// How the lines of a file of rules are read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Syntax {
    /// A directory covers what is under it, and a pattern may have quotes and a comment.
    #[default]
    Native,
    /// A line covers only the paths that it matches, and all of it is the pattern.
    Ioreplay,
}

/// Why rules cannot be read.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The file could not be opened or read.
    #[error("{name}: cannot read it: {cause}")]
    Io {
        /// The file.
        name: Bytes,
        /// The system's reason.
        cause: io::Error,
    },
    /// A line is wrong.
    #[error("{name}:{line}: {problem}")]
    Line {
        /// The file.
        name: Bytes,
        /// The line, counted from 1.
        line: usize,
        /// What is wrong, and the cure.
        problem: String,
    },
    /// `OLD=NEW` lacks a side.
    #[error("--map {0} needs a directory on each side of the =")]
    Directory(Bytes),
}

/// Adds the rules of a map file, or one rule `OLD=NEW` if there is no file of that name.
pub fn add_map(map: &mut PathMap, argument: &OsStr, syntax: Syntax) -> Result<(), Error> {
    let (text, file) = (argument.as_bytes(), Path::new(argument));
    let Some(at) = text.iter().position(|&byte| byte == b'=').filter(|_| !file.is_file()) else {
        return parse_map(map, &file.into(), &read(file)?, syntax);
    };
    let (old, new) = (&text[..at], &text[at + 1..]);
    if old.is_empty() || new.is_empty() {
        return Err(Error::Directory(text.into()));
    }
    let new = target(new).map_err(|cause| Error::Io { name: text.into(), cause })?;
    map.add(PathRule {
        effect: RuleEffect::Move(new),
        patterns: vec![Pattern::Path(traced(old))],
        recursive: true,
        label: format!("--map {}", escape(text)),
    });
    Ok(())
}

/// Adds the patterns of an ignore file.
pub fn add_ignore(map: &mut PathMap, file: &Path, syntax: Syntax) -> Result<(), Error> {
    parse_ignore(map, &file.into(), &read(file)?, syntax)
}

/// Adds a directory of `--only`.
pub fn add_only(map: &mut PathMap, directory: &Path) {
    let directory = Bytes::from(directory);
    map.add(PathRule {
        effect: RuleEffect::Only,
        patterns: vec![Pattern::Path(traced(&directory))],
        recursive: true,
        label: format!("--only {directory}"),
    });
}

/// Has each rule that names a path through a link on this machine also cover the link's end, which
/// is how a trace usually names the same files. This is for a replay on the real paths.
pub fn follow_links(map: &mut PathMap) {
    for index in 0..map.rules().len() {
        let Some(Pattern::Path(given)) = map.rules()[index].patterns.first() else { continue };
        if given.starts_with(b"/")
            && let Ok(real) = given.as_path().canonicalize()
            && real != given.as_path()
        {
            map.widen(index, Pattern::Path(real.as_path().into()));
        }
    }
}

/// Adds the `OLD NEW` lines in `content`.
pub fn parse_map(
    map: &mut PathMap,
    name: &Bytes,
    content: &[u8],
    syntax: Syntax,
) -> Result<(), Error> {
    let earlier = map.rules().iter().filter_map(|rule| match (&rule.patterns[..], &rule.effect) {
        ([Pattern::Path(old)], RuleEffect::Move(new)) => Some((old.clone(), new.clone())),
        _ => None,
    });
    let mut known: HashMap<Bytes, Bytes> = earlier.collect();
    each_line(name, content, |number, line| {
        let [old, new] = words(line)?[..] else {
            return Err(format!(
                "expected `OLD NEW` but found `{}`; put a name that has spaces in double quotes, and start a comment with #",
                escape(&line[..line.len().min(100)])
            ));
        };
        let (old, new) = (traced(old), target(new).map_err(|cause| cause.to_string())?);
        match known.insert(old.clone(), new.clone()) {
            None => map.add(PathRule {
                label: format!("{name}:{number}: {old}"),
                effect: RuleEffect::Move(new),
                patterns: vec![Pattern::Path(old)],
                recursive: syntax == Syntax::Native,
            }),
            Some(other) if other == new => {}
            Some(other) => {
                return Err(format!("{old} is already mapped to {other}; remove one rule"));
            }
        }
        Ok(())
    })
}

/// Adds the patterns in `content`, one a line.
pub fn parse_ignore(
    map: &mut PathMap,
    name: &Bytes,
    content: &[u8],
    syntax: Syntax,
) -> Result<(), Error> {
    each_line(name, content, |number, line| {
        let meant = match syntax {
            Syntax::Native => without_quotes_and_comment(line.trim_ascii())?,
            Syntax::Ioreplay => line.trim_ascii(),
        };
        // A name can have spaces at its ends, quotes or a #. These rules protect files, so each
        // reading of the line counts.
        let mut patterns = Vec::from([meant, line.trim_ascii(), line].map(pattern));
        patterns.dedup();
        if !matches!(patterns[0], Pattern::Path(_)) {
            patterns.push(Pattern::Path(traced(meant)));
        }
        map.add(PathRule {
            effect: RuleEffect::Ignore,
            patterns,
            recursive: syntax == Syntax::Native,
            label: format!("{name}:{number}: {}", escape(&meant[..meant.len().min(200)])),
        });
        Ok(())
    })
}

fn without_quotes_and_comment(line: &[u8]) -> Result<&[u8], String> {
    if let [b'"' | b'\'', ..] = line {
        let (word, rest) = first_word(line)?;
        return match rest.trim_ascii() {
            [] | [b'#', ..] => Ok(word),
            _ => Err("something follows the closing quote; give one pattern a line".into()),
        };
    }
    let comment = line.windows(2).position(|two| two[0].is_ascii_whitespace() && two[1] == b'#');
    Ok(line[..comment.unwrap_or(line.len())].trim_ascii_end())
}

fn pattern(text: &[u8]) -> Pattern {
    if text.iter().any(|byte| b"*?[\\".contains(byte)) {
        Pattern::Glob(Glob(text.strip_suffix(b"/").unwrap_or(text).into()))
    } else {
        Pattern::Path(traced(text))
    }
}

fn read(file: &Path) -> Result<Vec<u8>, Error> {
    let mut content = Vec::new();
    File::open(file)
        .and_then(|file| file.take(FILE_LIMIT as u64 + 1).read_to_end(&mut content))
        .map_err(|cause| Error::Io { name: file.into(), cause })?;
    Ok(content)
}

/// Gives `each` the lines that are neither blank nor comments.
fn each_line(
    name: &Bytes,
    content: &[u8],
    mut each: impl FnMut(usize, &[u8]) -> Result<(), String>,
) -> Result<(), Error> {
    let text = encoding::decode(content);
    let error = |line, problem| Error::Line { name: name.clone(), line, problem };
    let mut number = 0;
    for line in text.split(|&byte| byte == b'\n') {
        number += 1;
        let end = line.iter().rposition(|&byte| byte != b'\r').map_or(0, |last| last + 1);
        let result = match line.trim_ascii() {
            _ if line.len() > LINE_LIMIT => Err(
                "the line is longer than the limit of 1 MiB; give a text file with one rule a line"
                    .into(),
            ),
            _ if line.contains(&0) => {
                Err("this is not text; give a text file with one rule a line".into())
            }
            [] | [b'#', ..] => Ok(()),
            _ => each(number, &line[..end]),
        };
        result.map_err(|problem| error(number, problem))?;
    }
    if content.len() > FILE_LIMIT {
        return Err(error(
            number,
            "the file is larger than the limit of 64 MiB; map whole directories with --map OLD=NEW"
                .into(),
        ));
    }
    Ok(())
}

/// The first few names on a line.
fn words(mut line: &[u8]) -> Result<Vec<&[u8]>, String> {
    let mut words = Vec::new();
    while words.len() < 3 {
        line = line.trim_ascii_start();
        if line.is_empty() || words.len() == 2 && line.starts_with(b"#") {
            break;
        }
        let (word, rest) = first_word(line)?;
        words.push(word);
        line = rest;
    }
    Ok(words)
}

/// The name that a line starts with, bare or in quotes, and the rest of the line.
fn first_word(line: &[u8]) -> Result<(&[u8], &[u8]), String> {
    let (word, rest) = match line {
        [quote @ (b'"' | b'\''), inside @ ..] => {
            let end = inside.iter().position(|byte| byte == quote);
            let end = end.ok_or("a quote is never closed; add one after the name")?;
            (&inside[..end], &inside[end + 1..])
        }
        _ => line.split_at(line.iter().position(u8::is_ascii_whitespace).unwrap_or(line.len())),
    };
    if word.is_empty() {
        return Err("a name is empty; put a path between the quotes".into());
    }
    Ok((word, rest))
}

/// An absolute path as the resolver spells it; a relative one waits for the trace's directory.
fn traced(given: &[u8]) -> Bytes {
    if given.starts_with(b"/") { path::absolute(b"/", given).into() } else { given.into() }
}

/// A relative target is meant from where the user is.
fn target(given: &[u8]) -> io::Result<Bytes> {
    Ok(std::path::absolute(OsStr::from_bytes(given))?.as_path().into())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pairs(content: &[u8]) -> Result<Vec<String>, String> {
        let mut map = PathMap::default();
        parse_map(&mut map, &"m".into(), content, Syntax::Native)
            .map_err(|error| error.to_string())?;
        let pair = |rule: &PathRule| match (&rule.patterns[..], &rule.effect) {
            ([Pattern::Path(old)], RuleEffect::Move(new)) => format!("{old}>{new}"),
            other => panic!("{other:?}"),
        };
        Ok(map.rules().iter().map(pair).collect())
    }

    #[test]
    fn a_map_reads_the_same_however_it_was_saved() {
        let text = "# moved\n/a//b /c\n\n \"/my file\"\t\t\"/x y\" # why\n/a/b /c";
        let wide: Vec<u8> =
            format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        for content in
            [text.into(), text.replace('\n', "\r\n").into(), text.replace('\n', "\r").into(), wide]
        {
            assert_eq!(pairs(&content).unwrap(), ["/a/b>/c", "/my file>/x y"]);
        }
    }

    #[test]
    fn a_bad_line_is_named_with_its_cause() {
        for (content, message) in [
            (&b"/a /b\n/my file /c\n"[..], "m:2: expected `OLD NEW`"),
            (b"/a\n", "m:1: expected `OLD NEW`"),
            (b"\"/a /b\n", "m:1: a quote"),
            (b"/a /b\n/a /c\n", "m:2: /a is already mapped to /b"),
            (b"/a\0\0 /b", "m:1: this is not text"),
            (&[b'a'; LINE_LIMIT + 1], "m:1: the line is longer"),
        ] {
            let error = pairs(content).unwrap_err();
            assert!(error.starts_with(message), "{error}");
        }
    }

    #[test]
    fn ignore_patterns_lose_line_ends_and_stray_spaces() {
        let mut map = PathMap::default();
        parse_ignore(
            &mut map,
            &"i".into(),
            b"\xef\xbb\xbf/usr/*\r\n# x\r\n\r\n*.log \t\r\n/a b",
            Syntax::Native,
        )
        .unwrap();
        for (path, ignored) in [("/usr/a/b", true), ("/x.log", true), ("/a b", true), ("/a", false)]
        {
            assert_eq!(map.apply(path.as_bytes()).is_none(), ignored, "{path}");
        }
    }

    #[test]
    fn a_directory_covers_its_files_however_it_is_written_but_not_for_ioreplay() {
        let lines = ["/d", "/d/", "\"/d\"", "'/d/'  # why", "/d # why", "/[d]/", "/d/../d//"];
        for line in lines {
            for (syntax, ignored) in [(Syntax::Native, true), (Syntax::Ioreplay, false)] {
                let mut map = PathMap::default();
                parse_ignore(&mut map, &"i".into(), line.as_bytes(), syntax).unwrap();
                assert_eq!(map.apply(b"/d/x/db").is_none(), ignored, "{line}");
                assert!(map.apply(b"/dx").is_some(), "{line}");
            }
        }
    }

    #[test]
    fn a_name_that_looks_like_a_comment_or_a_pattern_is_ignored_too() {
        let mut map = PathMap::default();
        parse_ignore(&mut map, &"i".into(), b"/take #2\n/app/[id]", Syntax::Native).unwrap();
        assert!(map.apply(b"/take #2").is_none() && map.apply(b"/app/[id]/page").is_none());
    }

    #[test]
    fn an_equals_sign_maps_a_directory() {
        let mut map = PathMap::default();
        add_map(&mut map, "/old/=/new".as_ref(), Syntax::Native).unwrap();
        assert_eq!(&map.apply(b"/old/f").unwrap()[..], b"/new/f");
        assert!(matches!(
            add_map(&mut map, "/old=".as_ref(), Syntax::Native),
            Err(Error::Directory(_))
        ));
    }
}
