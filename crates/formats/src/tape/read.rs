//! Reading a tape. A second thread checks and decodes chunks while the first uses their events.

use super::chunk::Chunk;
use super::frame::{self, Frame, Frames};
use super::wire::Malformed;
use super::{MAGIC, PREAMBLE, VERSION, header};
use crate::{Error, Input, Place, Reader};
use iotape_model::units::counted;
use iotape_model::{Damage, Event, EventKind, Header, Nanos, Source, SourceError, Tid};
use std::io::{self, BufRead, Read};
use std::sync::mpsc::{self, Receiver, Sender, SyncSender};

const MOST_WARNINGS: usize = 5;

enum Piece {
    Header(Box<Header>),
    Chunk(Box<Chunk>),
    Lost(Nanos, u64),
    End(Box<Damage>),
}

/// Reads the tape.
pub fn open(mut input: Input) -> Result<Reader, Error> {
    let name = input.name.clone();
    let invalid = |problem: String| Error::invalid(&name, Place::Whole, problem);
    let mut preamble = [0; PREAMBLE];
    input.reader.read_exact(&mut preamble).map_err(|cause| match cause.kind() {
        io::ErrorKind::UnexpectedEof => {
            invalid("the tape is cut off before its first event; record or copy it again".into())
        }
        _ => Error::io(&name, cause),
    })?;
    let [magic @ .., a, b, c, d] = preamble;
    if magic != *MAGIC {
        return Err(invalid("the tape's first bytes are damaged, as by a copy in text mode; copy it again as binary".into()));
    }
    let version = u32::from_le_bytes([a, b, c, d]);
    if version != VERSION {
        return Err(invalid(format!(
            "the tape says that it has format version {version}, and this iotape reads version {VERSION}; unless the file is damaged, a newer iotape reads it"
        )));
    }

    let (sender, pieces) = mpsc::sync_channel(1);
    let (spent, memory) = mpsc::channel();
    let scanner = Scanner {
        name: name.clone(),
        pieces: sender,
        memory,
        damage: Damage::default(),
        started: false,
        events: 0,
        latest: Nanos::ZERO,
        unexplained: false,
    };
    let frames = Frames::new(input.reader, PREAMBLE as u64);
    std::thread::Builder::new()
        .spawn(|| scanner.run(frames))
        .map_err(|cause| Error::io(&name, cause))?;
    let header =
        match pieces.recv() {
            Ok(Ok(Piece::Header(header))) => *header,
            Ok(Err(cause)) => return Err(Error::io(&name, cause)),
            _ => return Err(invalid(
                "the tape is cut off or damaged before its first event; record or copy it again"
                    .into(),
            )),
        };
    let event = Event { time: Nanos::ZERO, tid: Tid(0), pid: None, kind: EventKind::Tick };
    Ok(Box::new(Tape {
        name,
        header,
        pieces,
        spent,
        chunk: None,
        event,
        damage: Damage::default(),
        unknown: 0,
    }))
}

struct Tape {
    name: String,
    header: Header,
    pieces: Receiver<io::Result<Piece>>,
    spent: Sender<Vec<i64>>,
    chunk: Option<Box<Chunk>>,
    event: Event,
    damage: Damage,
    unknown: u64,
}

impl Source for Tape {
    fn header(&self) -> &Header {
        &self.header
    }

    fn next_event(&mut self) -> Result<Option<&Event>, SourceError> {
        loop {
            if self.chunk.as_mut().is_some_and(|chunk| chunk.next_into(&mut self.event)) {
                return Ok(Some(&self.event));
            }
            if let Some(chunk) = self.chunk.take() {
                self.unknown += chunk.unknown;
                // The scanner may be done, and then has no use for the memory.
                let _ = self.spent.send(chunk.into_values());
            }
            let Ok(piece) = self.pieces.recv() else { return Ok(None) };
            match piece.map_err(|cause| Error::io(&self.name, cause))? {
                Piece::Chunk(chunk) => self.chunk = Some(chunk),
                Piece::Lost(time, count) => {
                    self.event =
                        Event { time, tid: Tid(0), pid: None, kind: EventKind::Lost(count) };
                    return Ok(Some(&self.event));
                }
                Piece::End(mut damage) => {
                    let audit = std::mem::take(&mut damage.audit);
                    self.damage = damage.audited(audit, &self.header);
                }
                Piece::Header(_) => {}
            }
        }
    }

    fn damage(&self) -> Damage {
        let mut damage = self.damage.clone();
        if self.unknown > 0 {
            let events = counted(self.unknown, "event");
            damage.warnings.push(format!(
                "{}: passed over {events} that only a newer iotape reads",
                self.name
            ));
        }
        damage
    }
}

/// Turns frames into pieces, and keeps the books on what is missing between them.
struct Scanner {
    name: String,
    pieces: SyncSender<io::Result<Piece>>,
    memory: Receiver<Vec<i64>>,
    damage: Damage,
    /// Whether the header has been sent.
    started: bool,
    /// The events that have been sent or counted as lost.
    events: u64,
    latest: Nanos,
    /// Whether there was damage that no count of lost events covers yet.
    unexplained: bool,
}

impl Scanner {
    fn run(mut self, frames: Frames<Box<dyn BufRead + Send>>) {
        let end = self.scan(frames).map(|()| Piece::End(Box::new(self.damage.clone())));
        // If the reader is gone, nobody needs to know.
        let _ = self.pieces.send(end);
    }

    fn scan(&mut self, mut frames: Frames<impl Read>) -> io::Result<()> {
        let mut ended = false;
        while !ended && let Some(frame) = frames.next()? {
            ended = frame.label.kind == frame::END;
            self.take(frame)?;
            self.note_stray(&mut frames);
        }
        self.note_stray(&mut frames);
        self.damage.truncated |= !ended || frames.cut;
        if self.unexplained && !ended && self.started {
            self.send(Piece::Lost(self.latest, 1))?;
        }
        if ended && frames.has_more()? {
            self.warn(Place::Whole, "there is more after the tape's end, and it was not read; tapes cannot be joined with cat".into());
        }
        Ok(())
    }

    fn note_stray(&mut self, frames: &mut Frames<impl Read>) {
        if let Some((offset, bytes)) = frames.stray.take() {
            self.warn(Place::Byte(offset), format!("skipped {} of damage", counted(bytes, "byte")));
            self.unexplained = true;
        }
    }

    fn take(&mut self, Frame { label, offset, content }: Frame) -> io::Result<()> {
        let place = Place::Byte(offset);
        if !self.started {
            let is_header = label.kind == frame::HEADER;
            let header = content.and_then(header::decode).ok().filter(|_| is_header);
            if is_header && header.is_none() && content == Err(frame::CUT) {
                return Ok(());
            }
            if header.is_none() {
                self.warn(Place::Whole, "the header is damaged, so the command and its starting directory are unknown; give that with --cwd".into());
            }
            self.started = true;
            self.send(Piece::Header(Box::new(header.unwrap_or_default())))?;
        }
        if !matches!(label.kind, frame::CHUNK | frame::END) {
            return Ok(());
        }
        let Some(missing) = label.events_before.checked_sub(self.events) else {
            self.warn(place, "skipped a frame that is repeated or out of order".into());
            return Ok(());
        };
        self.unexplained = false;
        if missing > 0 {
            self.warn(place, format!("lost {} before this place", counted(missing, "event")));
            self.send(Piece::Lost(self.latest, missing))?;
        }
        self.events = label.events_before.saturating_add(label.events.into());
        self.latest = label.latest;
        if label.kind == frame::END {
            if let Err(Malformed(why)) =
                content.and_then(|content| header::decode_end(content, &mut self.damage))
            {
                self.warn(place, format!("the end mark is damaged: {why}"));
            }
            return Ok(());
        }
        let memory = self.memory.try_recv().unwrap_or_default();
        match content.and_then(|content| Chunk::parse(content, label.events as usize, memory)) {
            Ok(chunk) => self.send(Piece::Chunk(Box::new(chunk))),
            Err(Malformed(why)) => {
                self.warn(
                    place,
                    format!(
                        "skipped a damaged chunk, from {} to {}: {why}",
                        label.earliest, label.latest
                    ),
                );
                self.send(Piece::Lost(label.earliest, label.events.max(1).into()))
            }
        }
    }

    fn send(&self, piece: Piece) -> io::Result<()> {
        self.pieces.send(Ok(piece)).map_err(|_| io::ErrorKind::BrokenPipe.into())
    }

    fn warn(&mut self, place: Place, problem: String) {
        if self.damage.warnings.len() < MOST_WARNINGS {
            self.damage.warnings.push(Error::invalid(&self.name, place, problem).to_string());
        }
    }
}
