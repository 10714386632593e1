//! The text of `/proc/PID/mountinfo`.

use crate::{Bytes, Device, Mount};

/// One line.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    /// The mount's id, as `statx` gives it.
    pub id: u64,
    /// What is mounted, as a path from the root of its file system.
    pub root: Bytes,
    /// Where, and of which file system.
    pub mount: Mount,
}

/// The mounts, each after those that it covers.
pub fn entries(text: &[u8]) -> impl Iterator<Item = Entry> {
    text.split(|&byte| byte == b'\n').filter_map(parse)
}

fn parse(line: &[u8]) -> Option<Entry> {
    let mut words = line.split(|&byte| byte == b' ');
    let id = str::from_utf8(words.next()?).ok()?.parse().ok()?;
    let (major, minor) = str::from_utf8(words.nth(1)?).ok()?.split_once(':')?;
    let device = Device { major: major.parse().ok()?, minor: minor.parse().ok()? };
    let (root, path) = (unescape(words.next()?), unescape(words.next()?));
    let file_system = unescape(words.skip_while(|word| word != b"-").nth(1)?);
    Some(Entry { id, root, mount: Mount { path, device, file_system } })
}

/// The kernel writes white space and backslashes as a backslash and three octal digits.
fn unescape(word: &[u8]) -> Bytes {
    let mut parts = word.split(|&byte| byte == b'\\');
    let mut bytes = parts.next().unwrap_or_default().to_vec();
    for (digits, rest) in parts.filter_map(|part| part.split_at_checked(3)) {
        bytes.push(digits.iter().fold(0, |value, digit| value << 3 | digit & 7));
        bytes.extend(rest);
    }
    bytes.into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mount_point_may_hold_spaces() {
        let mount =
            parse(br"36 35 98:2 /sub /mnt/a\040b\134 rw shared:1 master:2 - ext4 /dev/x rw");
        let device = Device { major: 98, minor: 2 };
        let expected = Mount { path: r"/mnt/a b\".into(), device, file_system: "ext4".into() };
        assert_eq!(mount, Some(Entry { id: 36, root: "/sub".into(), mount: expected }));
    }
}
