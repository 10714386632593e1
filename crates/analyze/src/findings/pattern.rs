//! A glob that stands for several paths. It is only shown, and decides nothing.

use iotape_model::{Bytes, Nanos, path};

/// The deepest directory that has all of `paths` under it.
fn common_directory<'a>(paths: impl IntoIterator<Item = &'a [u8]>) -> &'a [u8] {
    let widen = |mut directory: &'a [u8], other: &'a [u8]| {
        while path::under(other, directory).is_none() && directory.len() > 1 {
            directory = path::split(directory).0;
        }
        directory
    };
    paths.into_iter().map(|path| path::split(path).0).reduce(widen).unwrap_or_default()
}

/// The pattern of the files that have nine tenths of the time, unless one has that alone. A stray
/// file of another sort then does not blur it. The files are in order of their time.
pub(super) fn of_leading<'a>(
    files: impl Iterator<Item = (&'a Bytes, Nanos)> + Clone,
) -> Option<Bytes> {
    let total: Nanos = files.clone().map(|(_, time)| time).sum();
    let (mut leading, mut covered) = (Vec::new(), Nanos::ZERO);
    for (path, time) in files {
        if covered.0 <= total.0 / 10 * 9 {
            leading.push(path);
            covered += time;
        }
    }
    (leading.len() > 1).then(|| of(&leading))
}

/// Such as `/db/*.sst`: the paths' directory, and the words that their names start and end with.
fn of(paths: &[&Bytes]) -> Bytes {
    let directory = common_directory(paths.iter().map(|path| &path[..]));
    let mut names = paths.iter().map(|path| path::split(path).1);
    let first = names.next().unwrap_or_default();
    let (mut start, mut end) = (first.len(), first.len());
    let mut shortest = first.len();
    for name in names {
        start = start.min(first.iter().zip(name).take_while(|(a, b)| a == b).count());
        let pairs = first.iter().rev().zip(name.iter().rev());
        end = end.min(pairs.take_while(|(a, b)| a == b).count());
        shortest = shortest.min(name.len());
    }
    if paths.iter().any(|path| path::split(path).0 != directory) {
        start = 0;
    }
    // Digits that serial numbers happen to share are no part of the pattern.
    let prefix = &first[..start];
    let is_serial =
        prefix.iter().all(u8::is_ascii_hexdigit) && prefix.iter().any(u8::is_ascii_digit);
    let words = prefix.iter().rposition(|byte| byte.is_ascii() && !byte.is_ascii_digit());
    let prefix = &prefix[..words.filter(|_| !is_serial).map_or(0, |last| last + 1)];
    let suffix = &first[first.len() - end.min(shortest - prefix.len())..];
    let from = suffix.iter().position(|byte| b".-_".contains(byte)).unwrap_or(suffix.len());
    let slash: &[u8] = if directory.ends_with(b"/") { b"" } else { b"/" };
    [directory, slash, prefix, b"*", &suffix[from..]].concat().into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn serial_numbers_become_a_star() {
        for (paths, expected) in [
            ("/db/000123.sst /db/000133.sst", "/db/*.sst"),
            ("/wal/00000001000000A1 /wal/00000001000000A2", "/wal/*"),
            ("/d/binlog.000008 /d/binlog.000009", "/d/binlog.*"),
            ("/t/a/1.jpg /t/b/1.jpg", "/t/*.jpg"),
            ("/a.a /a.a.a", "/a.a*"),
        ] {
            let paths: Vec<Bytes> = paths.split(' ').map(Bytes::from).collect();
            assert_eq!(of(&paths.iter().collect::<Vec<_>>()).lossy(), expected);
        }
    }
}
