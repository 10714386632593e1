//! The pseudonym of each kind of name.

use super::{Spared, kernel_words};
use foldhash::HashMap;
use iotape_model::{Bytes, Stack};

/// Five bits a letter. With no vowels, a pseudonym does not spell a word by chance.
const LETTERS: &[u8; 32] = b"bcdfghjkmnpqrstvwxzBCDFGHJKLMNPQ";
const LENGTH: usize = 12;
const NAME_MAX: usize = 255;
const DELETED: &[u8] = b" (deleted)";
/// How the kernel and strace start the label of a descriptor that has no path.
const LABELS: [&str; 12] = [
    "pipe:",
    "socket:",
    "TCP:",
    "TCPv6:",
    "UDP:",
    "UDPv6:",
    "UNIX:",
    "UNIX-STREAM:",
    "UNIX-DGRAM:",
    "NETLINK:",
    "anon_inode:",
    "/memfd:",
];

/// How many pseudonyms are kept at hand, unless all are to be listed.
const CACHED: usize = 1 << 14;

/// Makes pseudonyms.
pub struct Pseudonyms {
    key: [u8; 32],
    spared: Spared,
    made: HashMap<Bytes, Bytes>,
    /// Whether [`Pseudonyms::made`] must have them all.
    pub is_listed: bool,
}

impl Pseudonyms {
    /// The same secret always gives the same pseudonyms.
    pub fn new(secret: &[u8], spared: Spared) -> Pseudonyms {
        let key = blake3::derive_key("iotape 2026-12-25 pseudonyms", secret);
        Pseudonyms { key, spared, made: HashMap::default(), is_listed: false }
    }

    /// Each pseudonym so far, with the name that it stands for.
    pub fn made(&self) -> impl Iterator<Item = (&Bytes, &Bytes)> {
        self.made.iter().map(|(name, pseudonym)| (pseudonym, name))
    }

    /// The pseudonym of a whole word, such as a host's name.
    pub(super) fn word(&mut self, word: &[u8]) -> Bytes {
        if let Some(pseudonym) = self.made.get(word) {
            return pseudonym.clone();
        }
        let hash = blake3::keyed_hash(&self.key, word);
        let letters = hash.as_bytes()[..LENGTH].iter().map(|byte| LETTERS[usize::from(byte % 32)]);
        let pseudonym = Bytes::from(letters.collect::<Vec<u8>>());
        if !self.is_listed && self.made.len() == CACHED {
            self.made.clear();
        }
        self.made.insert(word.into(), pseudonym.clone());
        pseudonym
    }

    /// The pseudonym of a word, unless it is one of the kernel's.
    pub(super) fn word_unless(&mut self, is_kernels: fn(&[u8]) -> bool, word: &[u8]) -> Bytes {
        if is_kernels(word) { word.into() } else { self.word(word) }
    }

    /// A thread's name. One of the kernel's keeps the start that tells what it does.
    pub(super) fn thread(&mut self, name: &[u8]) -> Bytes {
        match kernel_words::thread_prefix(name) {
            Some(prefix) if prefix == name => name.into(),
            Some(prefix) => [prefix, &self.word(&name[prefix.len()..])].concat().into(),
            None => self.word(name),
        }
    }

    /// A cgroup's path. What is spared in the names of files is not spared here.
    pub(super) fn cgroup(&mut self, path: &[u8]) -> Bytes {
        let replace = |name: &[u8]| self.word_unless(<[u8]>::is_empty, name).to_vec();
        path.split(|&byte| byte == b'/').map(replace).collect::<Vec<_>>().join(&b'/').into()
    }

    /// A stack, in which only iotape's own marks stay as they are.
    pub(super) fn stack(&mut self, stack: &Stack) -> Stack {
        let is_mark = |name: &[u8]| name == Stack::UNKNOWN || name == Stack::TRUNCATED;
        Stack::of(stack.frames().map(|name| self.word_unless(is_mark, name)))
    }

    /// A path as a program spelled it, with its slashes and dots as they were.
    pub(super) fn path(&mut self, path: &[u8]) -> Bytes {
        let mut replaced = Vec::new();
        for (index, name) in path.split(|&byte| byte == b'/').enumerate() {
            replaced.extend((index > 0).then_some(b'/'));
            if matches!(name, b"" | b"." | b"..") || self.spared.has(name) {
                replaced.extend_from_slice(name);
                continue;
            }
            let (before, after) = self.spared.affixes(name).unwrap_or_default();
            let shown = [&before[..], &self.word(name), &after].concat();
            // The pseudonym alone is short enough for any file system.
            let fits = shown.len() <= NAME_MAX;
            replaced.extend_from_slice(if fits {
                &shown
            } else {
                &shown[before.len()..][..LENGTH]
            });
            if name.len() > NAME_MAX {
                // A name that was too long must still be.
                replaced.extend([b'_'; NAME_MAX]);
            }
        }
        replaced.into()
    }

    /// A descriptor's name as the kernel gives it: a path, or a label such as `pipe:[7]`.
    pub(super) fn kernel_name(&mut self, name: &[u8]) -> Bytes {
        if let Some(name) = name.strip_suffix(DELETED) {
            return [&self.kernel_name(name), DELETED].concat().into();
        }
        let Some(label) = LABELS.iter().find(|label| name.starts_with(label.as_bytes())) else {
            return self.path(name);
        };
        let detail = &name[label.len()..];
        let is_number = detail.iter().all(|byte| matches!(byte, b'0'..=b'9' | b'[' | b']'));
        match *label {
            "anon_inode:" if kernel_words::is_anonymous_inode(detail) => name.into(),
            "/memfd:" => [label.as_bytes(), &self.word(detail)].concat().into(),
            _ if is_number => name.into(),
            _ => [label.as_bytes(), b"[", &self.word(detail), b"]"].concat().into(),
        }
    }

    /// An extended attribute's name, which keeps its namespace.
    pub(super) fn attribute(&mut self, name: &[u8]) -> Bytes {
        if kernel_words::is_attribute(name) {
            return name.into();
        }
        let namespaces = ["user.", "trusted.", "security.", "system."].map(str::as_bytes);
        let namespace = namespaces
            .into_iter()
            .find(|namespace| name.starts_with(namespace))
            .unwrap_or_default();
        [namespace, &self.word(&name[namespace.len()..])].concat().into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names(secret: &str) -> Pseudonyms {
        Pseudonyms::new(secret.as_bytes(), Spared::new(Vec::new()))
    }

    #[test]
    fn a_path_keeps_its_slashes_and_dots() {
        let mut names = names("secret");
        let (a, b) = (names.word(b"a"), names.word(b"b"));
        assert_eq!(names.path(b"/a//./../b/").to_string(), format!("/{a}//./../{b}/"));
    }

    #[test]
    fn the_secret_alone_decides_a_pseudonym() {
        assert_eq!(names("one").word(b"payroll").to_string(), "tdstJLtJpbtm");
        assert_ne!(names("one").word(b"payroll"), names("two").word(b"payroll"));
    }

    #[test]
    fn labels_keep_their_kind_and_lose_their_addresses() {
        let mut names = names("secret");
        assert_eq!(names.kernel_name(b"pipe:[71]"), "pipe:[71]".into());
        let socket = names.kernel_name(b"TCP:[10.1.2.3:5432->10.1.2.4:99]").to_string();
        assert!(socket.starts_with("TCP:[") && !socket.contains("10."), "{socket}");
        let (gone, tag) = (names.word(b"gone"), names.word(b"tag"));
        assert_eq!(names.kernel_name(b"/gone (deleted)").to_string(), format!("/{gone} (deleted)"));
        assert_eq!(names.attribute(b"user.tag").to_string(), format!("user.{tag}"));
    }
}
