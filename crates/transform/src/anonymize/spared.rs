//! The names, and parts of names, that anonymising leaves as they are.

use super::kernel_words;
use foldhash::{HashMap, HashSet};
use iotape_model::{Bytes, Event, EventKind, Glob, Operation, Text, path};

/// The kernel's words in the kernel's paths, and what the user's patterns spell out.
pub struct Spared {
    chosen: Vec<Glob>,
    names: HashSet<Bytes>,
    /// By name, the text that stands before its pseudonym and the text after it.
    affixes: HashMap<Bytes, (Bytes, Bytes)>,
}

impl Spared {
    /// Spares what one of `chosen` spells out of the paths that match it, once they have been seen.
    pub fn new(chosen: Vec<Glob>) -> Spared {
        Spared { chosen, names: HashSet::default(), affixes: HashMap::default() }
    }

    pub(super) fn has(&self, name: &[u8]) -> bool {
        self.names.contains(name)
    }

    pub(super) fn affixes(&self, name: &[u8]) -> Option<(Bytes, Bytes)> {
        self.affixes.get(name).cloned()
    }

    /// Looks at the absolute paths that an event spells.
    pub fn see_event(&mut self, event: &Event) {
        match &event.kind {
            EventKind::Call(call) | EventKind::Submit(call) => {
                let paths = call
                    .texts()
                    .iter()
                    .filter(|(key, _)| !matches!(key, Text::Attribute | Text::Name | Text::Stack));
                paths.for_each(|(_, path)| self.see(path));
            }
            EventKind::Descriptor(descriptor) => {
                descriptor.path.iter().for_each(|path| self.see(path))
            }
            EventKind::Mapping(mapping) => self.see(&mapping.path),
            EventKind::Mount(mount) => self.see(&mount.path),
            EventKind::Directory(path) => self.see(path),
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
        for (at, &name) in names[..kernel_part(&names)].iter().enumerate() {
            if !self.has(name) && (kernel_words::is_file(name) || is_id(&names[..at], name)) {
                self.names.insert(name.into());
            }
        }
        for glob in self.chosen.iter().filter(|glob| glob.matches(&path)) {
            for part in path::components(&glob.0).map(|part| Glob(part.into())) {
                let spelled = part.literals();
                for &name in names.iter().filter(|name| part.matches(name)) {
                    match &spelled[..] {
                        [_whole] => _ = self.names.insert(name.into()),
                        [first, rest @ ..] if !spelled.concat().is_empty() => {
                            let affixes = (first[..].into(), rest.concat().into());
                            self.affixes.entry(name.into()).or_insert(affixes);
                        }
                        _ => {}
                    }
                }
            }
        }
    }
}

/// How many of a path's first names are in the kernel's own file systems.
fn kernel_part(names: &[&[u8]]) -> usize {
    match names {
        [b"proc", ..] => {
            let end = |(at, name): (usize, &&[u8])| match *name {
                b"root" | b"cwd" => Some(at + 1),
                b"fd" => Some(names.len().min(at + 2)),
                _ => None,
            };
            names.iter().enumerate().find_map(end).unwrap_or(names.len())
        }
        [b"sys", ..] => names.len(),
        [b"dev", b"shm" | b"hugepages" | b"mqueue", ..] => 2,
        [b"dev", ..] => names.len().min(3),
        _ => 0,
    }
}

/// Whether this is the number of a process, thread, descriptor or terminal.
fn is_id(above: &[&[u8]], name: &[u8]) -> bool {
    let is_place = matches!(
        above,
        [b"proc"] | [b"proc", .., b"task" | b"fd" | b"fdinfo"] | [b"dev", b"pts" | b"fd"]
    );
    is_place && name.len() <= 7 && name.iter().all(u8::is_ascii_digit)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_kernels_words_and_what_a_pattern_spells_are_spared() {
        for (path, expected) in [
            ("/proc/self/status", "proc self status"),
            ("/proc/7/root/status", "proc 7 root"),
            ("/proc/self/fd/3/secret", "proc self fd 3"),
            ("/proc/../secret", ""),
            ("/proc/spl/kstat/zfs/payroll/4711", "proc"),
            ("/dev/null", "dev null"),
            ("/dev/nvme0n1p2", "dev nvme0n1p2"),
            ("/dev/sdb1", "dev sdb1"),
            ("/dev/sdata", "dev"),
            ("/dev/pts/4", "dev pts 4"),
            ("/dev/shm/status", "dev shm"),
            ("/dev/group/volume", "dev"),
            ("/sys/class/net/wg-bank", "sys class net"),
            ("/sys/fs/cgroup/secret.service/io.max", "sys fs cgroup io.max"),
            ("/srv/public/a", "srv public"),
            ("/srv/private/a", ""),
        ] {
            let mut spared = Spared::new(vec![Glob("/srv/public/*".into())]);
            spared.see(path.as_bytes());
            let expected: HashSet<Bytes> = expected.split_whitespace().map(Bytes::from).collect();
            assert_eq!(spared.names, expected, "{path}");
        }
    }
}
