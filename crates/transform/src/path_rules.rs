//! Reads the rules of `--map` and `--ignore`. The files are in ioreplay's syntax.

use iotape_model::{Bytes, Glob, PathMap, encoding, escape, path};
use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

const LINE_LIMIT: usize = 1 << 20;
const FILE_LIMIT: usize = 64 << 20;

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
    #[error("--map {0} needs a folder on each side of the =")]
    Folder(Bytes),
}

/// Adds the rules of a map file, or one rule `OLD=NEW` if there is no file of that name.
pub fn add_map(map: &mut PathMap, argument: &OsStr) -> Result<(), Error> {
    let (text, file) = (argument.as_bytes(), Path::new(argument));
    let Some(at) = text.iter().position(|&byte| byte == b'=').filter(|_| !file.is_file()) else {
        return parse_map(map, &file.into(), &read(file)?);
    };
    let (old, new) = (&text[..at], &text[at + 1..]);
    if old.is_empty() || new.is_empty() {
        return Err(Error::Folder(text.into()));
    }
    let new = target(new).map_err(|cause| Error::Io { name: text.into(), cause })?;
    map.folders.push((traced(old), new));
    Ok(())
}

/// Adds the patterns of an ignore file.
pub fn add_ignore(map: &mut PathMap, file: &Path) -> Result<(), Error> {
    parse_ignore(map, &file.into(), &read(file)?)
}

/// Adds the `OLD NEW` lines in `content`.
pub fn parse_map(map: &mut PathMap, name: &Bytes, content: &[u8]) -> Result<(), Error> {
    let mut known: HashMap<Bytes, Bytes> = map.files.iter().cloned().collect();
    each_line(name, content, |line| {
        let [old, new] = words(line)?[..] else {
            return Err(format!(
                "expected `OLD NEW` but found `{}`; put a name that has spaces in double quotes, and start a comment with #",
                escape(&line[..line.len().min(100)])
            ));
        };
        let (old, new) = (traced(old), target(new).map_err(|cause| cause.to_string())?);
        match known.insert(old.clone(), new.clone()) {
            None => map.files.push((old, new)),
            Some(other) if other == new => {}
            Some(other) => {
                return Err(format!("{old} is already mapped to {other}; remove one rule"));
            }
        }
        Ok(())
    })
}

/// Adds the patterns in `content`, one a line.
pub fn parse_ignore(map: &mut PathMap, name: &Bytes, content: &[u8]) -> Result<(), Error> {
    each_line(name, content, |line| {
        // ioreplay takes spaces at either end as part of the name; people seldom mean them.
        map.ignored.push(Glob(line.trim_ascii().into()));
        if line.trim_ascii() != line {
            map.ignored.push(Glob(line.into()));
        }
        Ok(())
    })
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
    mut each: impl FnMut(&[u8]) -> Result<(), String>,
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
            _ => each(&line[..end]),
        };
        result.map_err(|problem| error(number, problem))?;
    }
    if content.len() > FILE_LIMIT {
        return Err(error(
            number,
            "the file is larger than the limit of 64 MiB; map whole folders with --map OLD=NEW"
                .into(),
        ));
    }
    Ok(())
}

/// The first few names on a line, bare or in double quotes.
fn words(mut line: &[u8]) -> Result<Vec<&[u8]>, String> {
    let mut words = Vec::new();
    while words.len() < 3 {
        line = line.trim_ascii_start();
        let (word, rest) = match line {
            [] => break,
            [b'#', ..] if words.len() == 2 => break,
            [b'"', inside @ ..] => {
                let end = inside.iter().position(|&byte| byte == b'"');
                let end = end.ok_or("a double quote is never closed; add one after the name")?;
                (&inside[..end], &inside[end + 1..])
            }
            _ => line.split_at(line.iter().position(u8::is_ascii_whitespace).unwrap_or(line.len())),
        };
        if word.is_empty() {
            return Err("a name is empty; write `OLD NEW`".into());
        }
        words.push(word);
        line = rest;
    }
    Ok(words)
}

/// An absolute path as the resolver spells it; a relative one waits for the trace's folder.
pub fn traced(given: &[u8]) -> Bytes {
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
        parse_map(&mut map, &"m".into(), content).map_err(|error| error.to_string())?;
        Ok(map.files.iter().map(|(old, new)| format!("{old}>{new}")).collect())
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
            (b"\"/a /b\n", "m:1: a double quote"),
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
        parse_ignore(&mut map, &"i".into(), b"\xef\xbb\xbf/usr/*\r\n# x\r\n\r\n*.log \t\r\n/a b")
            .unwrap();
        for (path, ignored) in [("/usr/a/b", true), ("/x.log", true), ("/a b", true), ("/a", false)]
        {
            assert_eq!(map.apply(path.as_bytes()).is_none(), ignored, "{path}");
        }
    }

    #[test]
    fn an_equals_sign_maps_a_folder() {
        let mut map = PathMap::default();
        add_map(&mut map, "/old/=/new".as_ref()).unwrap();
        assert_eq!(&map.apply(b"/old/f").unwrap()[..], b"/new/f");
        assert!(matches!(add_map(&mut map, "/old=".as_ref()), Err(Error::Folder(_))));
    }
}
