//! Reads `/proc/PID/mountinfo`.

use iotape_model::{Bytes, Device, Mount, Tid};
use std::fs;

/// The mounts that the thread sees, each after those that it covers.
pub(super) fn of(tid: Tid) -> Vec<Mount> {
    let text = fs::read(format!("/proc/{tid}/mountinfo")).unwrap_or_default();
    text.split(|&byte| byte == b'\n').filter_map(parse).collect()
}

fn parse(line: &[u8]) -> Option<Mount> {
    let mut words = line.split(|&byte| byte == b' ');
    let (major, minor) = str::from_utf8(words.nth(2)?).ok()?.split_once(':')?;
    let device = Device { major: major.parse().ok()?, minor: minor.parse().ok()? };
    let path = unescape(words.nth(1)?);
    let file_system = unescape(words.skip_while(|word| word != b"-").nth(1)?);
    Some(Mount { path, device, file_system })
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
        assert_eq!(mount, Some(expected));
    }
}
