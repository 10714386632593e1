//! The encodings in which editors and shells save text.

use encoding_rs_io::DecodeReaderBytesBuilder;
use std::io::Read;

/// Reads a text without its byte-order mark, and as UTF-8 if that mark is UTF-16's. Other bytes
/// pass as they are.
pub fn decoded<R: Read>(raw: R) -> impl Read + use<R> {
    DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(raw)
}

/// A whole text as [`decoded`] gives it, with line feeds if its lines ended in bare carriage returns.
pub fn decode(raw: &[u8]) -> Vec<u8> {
    let mut text = Vec::new();
    decoded(raw).read_to_end(&mut text).expect("a slice can be read");
    if !text.contains(&b'\n') {
        text.iter_mut().filter(|byte| **byte == b'\r').for_each(|byte| *byte = b'\n');
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn marked_text_becomes_utf8_and_other_bytes_stay() {
        let text = "/a/é😀\n";
        let marked = format!("\u{feff}{text}");
        let little: Vec<u8> = marked.encode_utf16().flat_map(u16::to_le_bytes).collect();
        let big: Vec<u8> = marked.encode_utf16().flat_map(u16::to_be_bytes).collect();
        for raw in [little, big, marked.into_bytes()] {
            assert_eq!(decode(&raw), text.as_bytes());
        }
        assert_eq!(decode(b"/a/\xe9\n"), b"/a/\xe9\n");
    }
}
