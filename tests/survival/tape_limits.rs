//! Each limit of a tape, just within it and just beyond it, under a memory cap. The tapes are made
//! here from the specification, as iotape's own writer stays far below the limits.

use crate::strain::{capped, says};
use iotape_testkit::{Case, Scratch, case};

pub fn cases() -> Vec<Case> {
    vec![case!(a_chunk_beyond_a_limit_is_lost_and_the_next_is_read), case!(entries_in_a_header)]
}

const MOST: usize = 1 << 20;

fn number(mut value: usize) -> Vec<u8> {
    let mut bytes = Vec::new();
    while value >= 0x80 {
        bytes.push(value as u8 | 0x80);
        value >>= 7;
    }
    bytes.push(value as u8);
    bytes
}

fn string(text: &[u8]) -> Vec<u8> {
    [&number(text.len()), text].concat()
}

fn list(count: usize, item: &[u8]) -> Vec<u8> {
    [number(count), item.repeat(count)].concat()
}

fn frame(kind: u32, events: usize, before: usize, content: &[u8]) -> Vec<u8> {
    let stored = zstd::bulk::compress(content, 1).unwrap();
    let mut frame = b"\xf0IoT".to_vec();
    frame.extend(
        [kind, stored.len() as u32, content.len() as u32, events as u32]
            .map(u32::to_le_bytes)
            .concat(),
    );
    frame.extend([before as u64, 0, 0].map(u64::to_le_bytes).concat());
    frame.extend(crc32fast::hash(&stored).to_le_bytes());
    frame.extend(crc32fast::hash(&frame).to_le_bytes());
    [frame, stored].concat()
}

/// A chunk of `sync` calls, all in its first table, in which every value is 0.
#[derive(Clone, Copy, Debug)]
struct Chunk {
    events: usize,
    threads: usize,
    strings: usize,
    string_bytes: usize,
    tables: usize,
    columns: usize,
}

const LEAST: Chunk =
    Chunk { events: 1, threads: 1, strings: 1, string_bytes: 0, tables: 1, columns: 0 };

impl Chunk {
    fn content(self) -> Vec<u8> {
        let column = [number(0), string(b"value")].concat();
        let table = [string(b"call"), string(b"sync"), list(self.columns, &column)].concat();
        let zeros = [0, 0].repeat(1 + self.tables * (2 + self.columns));
        let strings = list(self.strings, &string(&vec![b'a'; self.string_bytes]));
        [number(0), list(self.threads, &[1, 0]), strings, list(self.tables, &table), zeros].concat()
    }
}

/// `stats` on a tape of this header, this chunk, and then a chunk of one event.
fn stats(header: &[u8], chunk: Chunk) -> iotape_testkit::Finished {
    let tape = [
        b"\x89IOT\r\n\x1a\n\x01\0\0\0".to_vec(),
        frame(1, 0, 0, header),
        frame(2, chunk.events, 0, &chunk.content()),
        frame(2, 1, chunk.events, &LEAST.content()),
        frame(3, 0, chunk.events + 1, &[]),
    ];
    let scratch = Scratch::new();
    scratch.write("t.iot", tape.concat());
    capped(&scratch, 256, "stats t.iot --json").ok()
}

fn a_chunk_beyond_a_limit_is_lost_and_the_next_is_read() {
    // The string's length takes three bytes more than an empty one's.
    let room = (32 << 20) - LEAST.content().len() - 3;
    let limits: [&dyn Fn(usize) -> Chunk; 7] = [
        &|more| Chunk { string_bytes: room + more, ..LEAST },
        &|more| Chunk { events: MOST + more, ..LEAST },
        &|more| Chunk { threads: MOST + more, ..LEAST },
        &|more| Chunk { strings: MOST + more, ..LEAST },
        &|more| Chunk { tables: 65_536 + more, ..LEAST },
        &|more| Chunk { columns: 255 + more, ..LEAST },
        &|more| Chunk { events: (1 << 15) - 1 + more, columns: 126, ..LEAST },
    ];
    for chunk in limits {
        let (within, beyond) = (chunk(0), chunk(1));
        let figures = stats(&[], within).json();
        assert_eq!([&figures["events"], &figures["lost"]], [within.events + 1, 0], "{within:?}");
        let finished = stats(&[], beyond);
        says(&finished.stderr, "t.iot");
        says(&finished.stderr, "skipped a damaged chunk");
        let figures = finished.json();
        assert_eq!([&figures["events"], &figures["lost"]], [1, beyond.events], "{beyond:?}");
    }
}

fn entries_in_a_header() {
    let header = |entries| [string(b"argument"), string(b"a")].concat().repeat(entries);
    assert_eq!(stats(&header(MOST - 1), LEAST).stderr, "");
    let beyond = stats(&header(MOST + 1), LEAST);
    says(&beyond.stderr, "the header is damaged");
    assert_eq!(beyond.json()["events"], 2);
}
