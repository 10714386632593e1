//! The pseudonym of each kind of name.

use super::Spared;
use foldhash::HashMap;
use iotape_model::Bytes;

/// Five bits a letter. With no vowels, a pseudonym does not spell a word by chance.
const LETTERS: &[u8; 32] = b"bcdfghjkmnpqrstvwxzBCDFGHJKLMNPQ";
const LENGTH: usize = 12;
const NAME_MAX: usize = 255;
const DELETED: &[u8] = b" (deleted)";
/// Attribute names that mean something to the kernel, and nothing about the user.
const KERNEL_ATTRIBUTES: [&str; 8] = [
    "system.posix_acl_access",
    "system.posix_acl_default",
    "system.nfs4_acl",
    "security.capability",
    "security.selinux",
    "security.SMACK64",
    "security.ima",
    "security.evm",
];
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

/// Makes pseudonyms, and remembers what each stands for.
pub struct Pseudonyms {
    key: [u8; 32],
    spared: Spared,
    made: HashMap<Bytes, Bytes>,
}

impl Pseudonyms {
    /// The same secret always gives the same pseudonyms.
    pub fn new(secret: &[u8], spared: Spared) -> Pseudonyms {
        let key = blake3::derive_key("iotape 2026-12-25 pseudonyms", secret);
        Pseudonyms { key, spared, made: HashMap::default() }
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
        self.made.insert(word.into(), pseudonym.clone());
        pseudonym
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
            replaced.extend_from_slice(&self.word(name));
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
            "anon_inode:" => name.into(),
            "/memfd:" => [label.as_bytes(), &self.word(detail)].concat().into(),
            _ if is_number => name.into(),
            _ => [label.as_bytes(), b"[", &self.word(detail), b"]"].concat().into(),
        }
    }

    /// An extended attribute's name, which keeps its namespace.
    pub(super) fn attribute(&mut self, name: &[u8]) -> Bytes {
        if KERNEL_ATTRIBUTES.iter().any(|known| known.as_bytes() == name) {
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
