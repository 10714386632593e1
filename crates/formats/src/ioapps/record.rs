//! A record's bytes: a tag, the call's numbers, and 16 bytes that say who made it and when.

use crate::{Error, Input, Place};
use std::io::{self, Read, Write};

/// ioreplay never writes a path over 511 bytes, so a length far beyond that is damage.
const PATH_LIMIT: i32 = 16 << 10;

/// The most numbers that a record has.
const NUMBERS: usize = 5;

macro_rules! tags {
    ($($tag:ident $byte:literal $has_path:literal $widths:tt $doc:literal,)*) => {
        /// A kind of record. Each says what its numbers are, in order; the result is the last.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[repr(u8)]
        pub enum Tag {
            $(#[doc = $doc] $tag = $byte,)*
        }

        impl Tag {
            fn from_byte(byte: u8) -> Option<Tag> {
                match byte {
                    $($byte => Some(Tag::$tag),)*
                    _ => None,
                }
            }

            /// Whether a path comes first, and the width of each number.
            fn layout(self) -> (bool, &'static [usize]) {
                match self {
                    $(Tag::$tag => ($has_path, &$widths),)*
                }
            }
        }
    };
}

tags! {
    Read b'r' false [4, 8, 8] "Descriptor, count.",
    Write b'w' false [4, 8, 8] "Descriptor, count.",
    Pread b'P' false [4, 8, 8, 8] "Descriptor, count, offset.",
    Pwrite b'W' false [4, 8, 8, 8] "Descriptor, count, offset.",
    Open b'o' true [4, 4, 4] "Flags, and the mode's octal digits read as decimal.",
    Close b'c' false [4, 4] "Descriptor.",
    Unlink b'u' true [4] "Only the path.",
    Lseek b'l' false [4, 4, 8, 8] "Descriptor, whence, offset.",
    Llseek b'L' false [4, 8, 8, 4, 8] "Descriptor, offset, new position, whence.",
    Clone b'C' false [4, 4] "`CLONE_FILES` or 0.",
    Mkdir b'M' true [4, 4] "Mode.",
    Rmdir b'i' true [4] "Only the path. Never written, since ioreplay takes it for a mkdir.",
    Dup b'd' false [4, 4, 4, 4] "New descriptor, old descriptor, flags.",
    Dup2 b'D' false [4, 4, 4, 4] "New descriptor, old descriptor, flags.",
    Dup3 b'e' false [4, 4, 4, 4] "New descriptor, old descriptor, flags.",
    Pipe b'p' false [4, 4, 4, 4] "Reading end, writing end, 0.",
    Access b'a' true [4, 4] "Mode.",
    Stat b's' true [4] "Only the path.",
    Socket b'S' false [4] "Nothing.",
    Sendfile b't' false [4, 4, 8, 8, 8] "Target, source, offset or -1, count.",
}

/// One call, as the format keeps it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    /// Which call.
    pub tag: Tag,
    /// Its path as strace shows it, with escapes.
    pub path: Vec<u8>,
    /// Its numbers, as the tag lists them, then its result: -1 for any failure.
    pub numbers: [i64; NUMBERS],
    /// The thread.
    pub tid: i32,
    /// In microseconds.
    pub duration: i32,
    /// The start, since the epoch. ioreplay reads it as signed, so its times end in 2038.
    pub seconds: u32,
    /// The start, within its second.
    pub micros: i32,
}

impl Default for Record {
    fn default() -> Record {
        let (path, numbers, tid, duration, seconds, micros) = Default::default();
        Record { tag: Tag::Socket, path, numbers, tid, duration, seconds, micros }
    }
}

/// Why no record could be read.
pub(super) enum Fault {
    Cut,
    Tag(u8),
    PathLength(i32),
    Io(io::Error),
}

impl From<io::Error> for Fault {
    fn from(cause: io::Error) -> Fault {
        if cause.kind() == io::ErrorKind::UnexpectedEof { Fault::Cut } else { Fault::Io(cause) }
    }
}

impl Record {
    /// The call's result.
    pub fn result(&self) -> i64 {
        self.numbers[self.tag.layout().1.len() - 1]
    }

    /// Writes the record.
    pub fn write(&self, out: &mut impl Write) -> io::Result<()> {
        let (has_path, widths) = self.tag.layout();
        out.write_all(&[self.tag as u8])?;
        if has_path {
            out.write_all(&(self.path.len() as i32).to_le_bytes())?;
            out.write_all(&self.path)?;
        }
        for (number, &width) in self.numbers.iter().zip(widths) {
            out.write_all(&number.to_le_bytes()[..width])?;
        }
        let trailer = [self.tid, self.duration, self.seconds as i32, self.micros];
        out.write_all(trailer.map(i32::to_le_bytes).as_flattened())
    }

    /// Becomes the next record of `input`, and gives its length; 0 at the end.
    pub(super) fn read(&mut self, input: &mut impl Read) -> Result<usize, Fault> {
        let mut bytes = [0; 8 * NUMBERS + 16];
        if input.read(&mut bytes[..1])? == 0 {
            return Ok(0);
        }
        self.tag = Tag::from_byte(bytes[0]).ok_or(Fault::Tag(bytes[0]))?;
        let (has_path, widths) = self.tag.layout();
        self.path.clear();
        if has_path {
            input.read_exact(&mut bytes[..4])?;
            let length = signed(&bytes[..4]) as i32;
            if !(0..=PATH_LIMIT).contains(&length) {
                return Err(Fault::PathLength(length));
            }
            self.path.resize(length as usize, 0);
            input.read_exact(&mut self.path)?;
        }
        let length = widths.iter().sum::<usize>() + 16;
        input.read_exact(&mut bytes[..length])?;
        let mut at = 0;
        let mut next = |width: usize| {
            at += width;
            signed(&bytes[at - width..at])
        };
        self.numbers =
            std::array::from_fn(|index| widths.get(index).map_or(0, |&width| next(width)));
        (self.tid, self.duration) = (next(4) as i32, next(4) as i32);
        (self.seconds, self.micros) = (next(4) as u32, next(4) as i32);
        Ok(1 + 4 * usize::from(has_path) + self.path.len() + length)
    }
}

fn signed(bytes: &[u8]) -> i64 {
    match bytes.first_chunk() {
        Some(wide) => i64::from_le_bytes(*wide),
        None => bytes.first_chunk().map_or(0, |narrow| i32::from_le_bytes(*narrow).into()),
    }
}

/// The records of a file.
pub struct Records {
    input: Input,
    record: Record,
    offset: u64,
    cut: bool,
}

impl Records {
    /// Starts to read.
    pub fn new(input: Input) -> Records {
        Records { input, record: Record::default(), offset: 0, cut: false }
    }

    /// The next record; `None` at the end, or at a record that is cut short.
    pub fn next_record(&mut self) -> Result<Option<&Record>, Error> {
        let problem = match self.record.read(&mut self.input.reader) {
            Ok(length) => {
                self.offset += length as u64;
                return Ok((length > 0).then_some(&self.record));
            }
            Err(Fault::Cut) => {
                self.cut = true;
                return Ok(None);
            }
            Err(Fault::Io(cause)) => return Err(Error::io(&self.input.name, cause)),
            Err(Fault::Tag(byte)) => format!("{byte:#04x} starts no ioapps record"),
            Err(Fault::PathLength(length)) => format!("a path cannot be {length} bytes long"),
        };
        let cure = match self.offset {
            0 => "the file is of another format".into(),
            good => format!("the file is damaged; `head -c {good}` keeps the records before that"),
        };
        Err(Error::invalid(
            &self.input.name,
            Place::Byte(self.offset),
            format!("{problem}, so {cure}"),
        ))
    }

    /// What to say if the last record was cut short.
    pub fn cut_short(&self) -> Option<Error> {
        let place = Place::Byte(self.offset);
        self.cut.then(|| Error::invalid(&self.input.name, place, "the last record is cut short"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_bytes_that_read_as_a_record_are_written_back_the_same() {
        let mut random = fastrand::Rng::with_seed(1);
        for tag in (0..=255).filter_map(Tag::from_byte).cycle().take(2000) {
            let mut bytes: Vec<u8> = std::iter::repeat_with(|| random.u8(..)).take(400).collect();
            bytes[0] = tag as u8;
            if tag.layout().0 {
                bytes[2..5].fill(0);
            }
            let (mut record, mut written) = (Record::default(), Vec::new());
            let length = record.read(&mut &bytes[..]).ok().unwrap();
            record.write(&mut written).unwrap();
            assert_eq!(written, bytes[..length]);
            assert!(matches!(record.read(&mut &bytes[..length - 1]), Err(Fault::Cut)));
        }
    }
}
