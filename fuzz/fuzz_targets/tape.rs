//! Tapes. No mutation gets past a checksum, so an input that does not start as a tape does is
//! taken for the plain content of frames, and sealed here. Each is a kind, a count of events, a
//! 16-bit length and that many bytes.

#![no_main]

fn seal(mut data: &[u8]) -> Vec<u8> {
    let mut tape = b"\x89IOT\r\n\x1a\n\x01\0\0\0".to_vec();
    let mut events_before = 0;
    while let &[kind, events, low, high, ref rest @ ..] = data {
        let plain;
        (plain, data) = rest.split_at(rest.len().min(u16::from_le_bytes([low, high]).into()));
        let stored = zstd::bulk::compress(plain, -5).unwrap();
        let words = [kind.into(), stored.len() as u32, plain.len() as u32, events.into()];
        let mut head = b"\xf0IoT".to_vec();
        head.extend(words.into_iter().flat_map(u32::to_le_bytes));
        head.extend([events_before, 0, u64::MAX].into_iter().flat_map(u64::to_le_bytes));
        head.extend(crc32fast::hash(&stored).to_le_bytes());
        head.extend(crc32fast::hash(&head).to_le_bytes());
        tape.extend(head.into_iter().chain(stored));
        events_before += u64::from(events);
    }
    tape
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let tape = if data.starts_with(b"\x89") { data.to_vec() } else { seal(data) };
    iotape_fuzz::read(&tape, iotape_fuzz::any_format);
});
