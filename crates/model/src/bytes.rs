//! Text from a trace: bytes in no particular encoding, escaped only where they are shown.

use std::borrow::Borrow;
use std::ffi::OsStr;
use std::fmt::{self, Write};
use std::ops::Deref;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;

/// A path or a name. It is cheap to clone, and `Display` shows it through [`escape`].
#[derive(Clone, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Bytes(Arc<[u8]>);

impl Bytes {
    /// The same bytes as a path of this machine.
    pub fn as_path(&self) -> &Path {
        Path::new(OsStr::from_bytes(self))
    }

    /// The bytes in hexadecimal if they are not UTF-8: the value of a `path_hex` key.
    pub fn hex_unless_utf8(&self) -> Option<String> {
        str::from_utf8(self).err()?;
        Some(self.iter().map(|byte| format!("{byte:02x}")).collect())
    }

    /// The bytes as a string, unescaped, with U+FFFD for those that are not UTF-8.
    pub fn lossy(&self) -> String {
        String::from_utf8_lossy(self).into_owned()
    }
}

/// Shows bytes so that they stay plain text on one line of a terminal.
///
/// Control characters, characters that reorder or hide text, and bytes that are not UTF-8 become
/// backslash escapes, and a backslash is doubled, so no two inputs look the same.
pub fn escape(bytes: &[u8]) -> impl fmt::Display {
    fmt::from_fn(move |f| {
        let plain = |byte: &u8| matches!(byte, b' '..=b'~') && *byte != b'\\';
        if let (true, Ok(text)) = (bytes.iter().all(plain), str::from_utf8(bytes)) {
            return f.pad(text);
        }
        let mut text = String::new();
        for chunk in bytes.utf8_chunks() {
            for c in chunk.valid().chars() {
                match c {
                    '\\' | '\n' | '\r' | '\t' => text.extend(c.escape_default()),
                    _ if c.is_ascii_control() => write!(text, "\\x{:02x}", c as u32)?,
                    _ if c.is_control() || moves_text(c) => text.extend(c.escape_unicode()),
                    _ => text.push(c),
                }
            }
            for byte in chunk.invalid() {
                write!(text, "\\x{byte:02x}")?;
            }
        }
        f.pad(&text)
    })
}

fn moves_text(c: char) -> bool {
    matches!(c, '\u{61c}' | '\u{200b}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}'
        | '\u{2066}'..='\u{2069}' | '\u{feff}')
}

impl Deref for Bytes {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl AsRef<[u8]> for Bytes {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl Borrow<[u8]> for Bytes {
    fn borrow(&self) -> &[u8] {
        self
    }
}

impl From<&[u8]> for Bytes {
    fn from(bytes: &[u8]) -> Bytes {
        Bytes(bytes.into())
    }
}

impl From<Vec<u8>> for Bytes {
    fn from(bytes: Vec<u8>) -> Bytes {
        Bytes(bytes.into())
    }
}

impl From<&str> for Bytes {
    fn from(text: &str) -> Bytes {
        text.as_bytes().into()
    }
}

impl From<&OsStr> for Bytes {
    fn from(text: &OsStr) -> Bytes {
        text.as_bytes().into()
    }
}

impl From<&Path> for Bytes {
    fn from(path: &Path) -> Bytes {
        path.as_os_str().into()
    }
}

impl fmt::Display for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        escape(self).fmt(f)
    }
}

impl fmt::Debug for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\"{self}\"")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escaping_leaves_no_control_character() {
        let name = b"a\x1b[2J\n\\\xff\xc2\x9b\xe2\x80\xae\xc3\xa9";
        assert_eq!(escape(name).to_string(), r"a\x1b[2J\n\\\xff\u{9b}\u{202e}é");
    }

    #[test]
    fn only_names_outside_utf8_have_a_hex_form() {
        assert_eq!(Bytes::from("é").hex_unless_utf8(), None);
        assert_eq!(Bytes::from(&b"/\xff"[..]).hex_unless_utf8().unwrap(), "2fff");
    }
}
