//! Paths as bytes. Nothing here looks at a file system, so links are not followed.

/// The names in `path`, without empty ones and `.`.
pub fn components(path: &[u8]) -> impl DoubleEndedIterator<Item = &[u8]> {
    path.split(|&byte| byte == b'/').filter(|name| !matches!(*name, b"" | b"."))
}

/// `path` as seen from the absolute `directory`, with `.`, `..` and doubled slashes folded away.
pub fn absolute(directory: &[u8], path: &[u8]) -> Vec<u8> {
    let start = if path.starts_with(b"/") { &[] } else { directory };
    let mut whole = Vec::with_capacity(start.len() + path.len() + 1);
    for name in components(start).chain(components(path)) {
        if name == b".." {
            whole.truncate(whole.iter().rposition(|&byte| byte == b'/').unwrap_or(0));
        } else {
            whole.push(b'/');
            whole.extend_from_slice(name);
        }
    }
    if whole.is_empty() {
        whole.push(b'/');
    }
    whole
}

/// What follows `directory` in `path` (empty, or starting with a slash), if `path` is it or under
/// it.
pub fn under<'a>(path: &'a [u8], directory: &[u8]) -> Option<&'a [u8]> {
    let rest = path.strip_prefix(directory.strip_suffix(b"/").unwrap_or(directory))?;
    matches!(rest.first(), None | Some(b'/')).then_some(rest)
}

/// The directory and the last name of an absolute path. The root's directory is the root.
pub fn split(path: &[u8]) -> (&[u8], &[u8]) {
    match path.iter().rposition(|&byte| byte == b'/') {
        Some(slash) => (&path[..slash.max(1)], &path[slash + 1..]),
        None => (&[], path),
    }
}

/// `path` itself, and then each directory above it.
pub fn ancestors(path: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::successors(Some(path), |&path| {
        let directory = split(path).0;
        (directory.len() < path.len()).then_some(directory)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn dots_fold_and_stop_at_the_root() {
        assert_eq!(absolute(b"/a/b", b"../c//./d"), b"/a/c/d");
        assert_eq!(absolute(b"/a", b"../../.."), b"/");
        assert_eq!(absolute(b"/a", b"/x/"), b"/x");
    }

    #[test]
    fn a_longer_name_is_not_under_its_prefix() {
        assert_eq!(under(b"/data/a", b"/data/"), Some(&b"/a"[..]));
        assert_eq!(under(b"/data", b"/data"), Some(&b""[..]));
        assert_eq!(under(b"/data", b"/"), Some(&b"/data"[..]));
        assert_eq!(under(b"/database", b"/data"), None);
    }
}
