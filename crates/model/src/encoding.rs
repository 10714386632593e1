//! The encodings in which editors and shells save text.

/// How characters are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encoding {
    /// UTF-8, or anything else that keeps ASCII as it is.
    Bytes,
    /// UTF-16 or UTF-32.
    Wide {
        /// The bytes in a unit: 2 or 4.
        width: usize,
        /// Whether a unit's high byte comes first.
        big_endian: bool,
    },
}

impl Encoding {
    /// The encoding of a file that starts so, and the length of its byte-order mark.
    pub fn detect(head: &[u8]) -> (Encoding, usize) {
        let wide = |width, big_endian| Encoding::Wide { width, big_endian };
        match head {
            [0xef, 0xbb, 0xbf, ..] => (Encoding::Bytes, 3),
            [0xff, 0xfe, 0, 0, ..] => (wide(4, false), 4),
            [0, 0, 0xfe, 0xff, ..] => (wide(4, true), 4),
            [0xff, 0xfe, ..] => (wide(2, false), 2),
            [0xfe, 0xff, ..] => (wide(2, true), 2),
            [1..128, 0, 1..128, 0, ..] => (wide(2, false), 0),
            [0, 1..128, 0, 1..128, ..] => (wide(2, true), 0),
            _ => (Encoding::Bytes, 0),
        }
    }

    /// Appends the whole characters of `raw` to `text` as UTF-8, and says how many bytes they took.
    pub fn decode_into(self, raw: &[u8], text: &mut Vec<u8>) -> usize {
        let Encoding::Wide { width, big_endian } = self else {
            text.extend_from_slice(raw);
            return raw.len();
        };
        let unit_at = |at: usize| {
            let bytes = raw.get(at..at + width)?.iter();
            let shift_in = |unit: u32, byte: &u8| unit << 8 | u32::from(*byte);
            Some(if big_endian { bytes.fold(0, shift_in) } else { bytes.rfold(0, shift_in) })
        };
        let mut at = 0;
        while let Some(mut code) = unit_at(at) {
            if (0xd800..0xdc00).contains(&code) {
                let Some(low) = unit_at(at + width) else { break };
                if (0xdc00..0xe000).contains(&low) {
                    code = 0x10000 + ((code - 0xd800) << 10) + (low - 0xdc00);
                    at += width;
                }
            }
            let character = char::from_u32(code).unwrap_or(char::REPLACEMENT_CHARACTER);
            text.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes());
            at += width;
        }
        at
    }
}

/// A whole text without its byte-order mark, in UTF-8 if it was wide, and with line feeds if its
/// lines ended in bare carriage returns.
pub fn decode(raw: &[u8]) -> Vec<u8> {
    let (encoding, mark) = Encoding::detect(raw);
    let mut text = Vec::new();
    encoding.decode_into(&raw[mark..], &mut text);
    if !text.contains(&b'\n') {
        text.iter_mut().filter(|byte| **byte == b'\r').for_each(|byte| *byte = b'\n');
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wide_text_decodes_with_or_without_a_mark() {
        let text = "/a/é😀\n";
        for marked in [text.to_owned(), format!("\u{feff}{text}")] {
            let little: Vec<u8> = marked.encode_utf16().flat_map(u16::to_le_bytes).collect();
            let big: Vec<u8> = marked.encode_utf16().flat_map(u16::to_be_bytes).collect();
            for raw in [little, big, marked.into_bytes()] {
                assert_eq!(decode(&raw), text.as_bytes());
            }
        }
    }

    #[test]
    fn half_a_pair_waits_for_the_rest() {
        let encoding = Encoding::Wide { width: 2, big_endian: true };
        assert_eq!(encoding.decode_into(&[0, b'a', 0xd8, 0x3d, 0xde], &mut Vec::new()), 2);
    }
}
