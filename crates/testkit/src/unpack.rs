//! The text inside compressed outputs, for tests that search it.

use base64::prelude::*;
use std::io::Read;

/// All that a tape's frames hold, found as `docs/tape.md` says.
pub fn tape_content(tape: &[u8]) -> String {
    let (mut rest, mut plain) = (&tape[12..], Vec::new());
    while let Some((head, body)) = rest.split_at_checked(52) {
        let stored;
        (stored, rest) =
            body.split_at(u32::from_le_bytes(head[8..12].try_into().unwrap()) as usize);
        plain.extend(zstd::decode_all(stored).unwrap());
    }
    String::from_utf8_lossy(&plain).into()
}

/// What a report holds of its trace.
pub fn page_data(page: &[u8]) -> String {
    let page = String::from_utf8_lossy(page);
    let (_, data) = page.split_once(r#"<script id="data" type="text/plain">"#).unwrap();
    let packed = BASE64_STANDARD.decode(data.split('<').next().unwrap()).unwrap();
    let mut plain = Vec::new();
    flate2::read::ZlibDecoder::new(&packed[..]).read_to_end(&mut plain).unwrap();
    String::from_utf8_lossy(&plain).into()
}
