//! The names that anonymising leaves as they are.

use foldhash::HashSet;
use iotape_model::{Bytes, Event, EventKind, Glob, Operation, Text, path};

/// Folders of `/dev` that the kernel or udev names. Any other may be a volume group.
const DEVICE_FOLDERS: [&str; 12] = [
    "shm",
    "pts",
    "fd",
    "mapper",
    "disk",
    "mqueue",
    "hugepages",
    "net",
    "input",
    "dri",
    "block",
    "char",
];

/// The names in the kernel's own paths, and in those that the user chose to keep.
pub struct Spared {
    chosen: Vec<Glob>,
    names: HashSet<Bytes>,
}

impl Spared {
    /// Spares the paths that match one of `chosen`, once they have been seen.
    pub fn new(chosen: Vec<Glob>) -> Spared {
        Spared { chosen, names: HashSet::default() }
    }

    pub(super) fn has(&self, name: &[u8]) -> bool {
        self.names.contains(name)
    }

    /// Looks at the absolute paths that an event spells.
    pub fn see_event(&mut self, event: &Event) {
        match &event.kind {
            EventKind::Call(call) | EventKind::Submit(call) => {
                let paths = call
                    .texts()
                    .iter()
                    .filter(|(key, _)| !matches!(key, Text::Attribute | Text::Name));
                paths.for_each(|(_, path)| self.see(path));
            }
            EventKind::Descriptor(descriptor) => {
                descriptor.path.iter().for_each(|path| self.see(path))
            }
            EventKind::Mapping(mapping) => self.see(&mapping.path),
            EventKind::Mount(mount) => self.see(&mount.path),
            EventKind::Folder(path) => self.see(path),
            _ => {}
        }
    }

    /// Looks at the paths that an operation's relative spellings came to.
    pub fn see_operation(&mut self, operation: &Operation) {
        if let Operation::Call(op) = operation {
            [op.first.named, op.second.named]
                .into_iter()
                .flatten()
                .for_each(|named| self.see(&named.path));
        }
    }

    fn see(&mut self, path: &[u8]) {
        if !path.starts_with(b"/") {
            return;
        }
        let path = path::absolute(b"/", path);
        let names: Vec<&[u8]> = path::components(&path).collect();
        let chosen = self.chosen.iter().any(|glob| glob.matches(&path));
        for name in &names[..if chosen { names.len() } else { kernel_names(&names) }] {
            if !self.has(name) {
                self.names.insert((*name).into());
            }
        }
    }
}

/// How many of a path's first names are the kernel's. Users' names also occur under `/proc`,
/// `/sys` and `/dev`: in shared memory, control groups, volumes, and behind a process's links.
fn kernel_names(names: &[&[u8]]) -> usize {
    let is_number = |name: &[u8]| name.iter().all(u8::is_ascii_digit);
    match names {
        [b"proc", ..] => {
            let end = |(at, name): (usize, &&[u8])| match *name {
                b"root" | b"cwd" => Some(at + 1),
                b"fd" => Some(names.len().min(at + 2)),
                _ => None,
            };
            names.iter().enumerate().find_map(end).unwrap_or(names.len())
        }
        [b"sys", b"fs", b"cgroup" | b"bpf", ..] => 3,
        [b"sys", ..] | [b"dev"] | [b"dev", _] => names.len(),
        [b"dev", b"pts" | b"fd", number, ..] if is_number(number) => 3,
        [b"dev", folder, ..] => {
            1 + usize::from(DEVICE_FOLDERS.iter().any(|known| known.as_bytes() == *folder))
        }
        _ => 0,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn users_names_under_the_kernels_folders_are_not_spared() {
        for (path, expected) in [
            ("/proc/self/status", "proc self status"),
            ("/proc/7/root/secret", "proc 7 root"),
            ("/proc/self/fd/3/secret", "proc self fd 3"),
            ("/proc/../secret", ""),
            ("/dev/null", "dev null"),
            ("/dev/pts/4", "dev pts 4"),
            ("/dev/shm/secret", "dev shm"),
            ("/dev/group/volume", "dev"),
            ("/sys/fs/cgroup/secret.service/io.max", "sys fs cgroup"),
            ("/srv/public/a", "srv public a"),
            ("/srv/private/a", ""),
        ] {
            let mut spared = Spared::new(vec![Glob("/srv/public/*".into())]);
            spared.see(path.as_bytes());
            let expected: HashSet<Bytes> = expected.split_whitespace().map(Bytes::from).collect();
            assert_eq!(spared.names, expected, "{path}");
        }
    }
}
