//! The files that btrecord writes and btreplay reads: one CPU's queued I/O, in bunches.
//!
//! All is 64-bit words, little-endian here. A file starts with its version, its first time, and
//! its numbers of bunches and packets. A bunch is its number of packets and its time; a packet is
//! a sector, a length in bytes, and a word whose low half is 1 for a read and 0 for all else.

use iotape_formats::blktrace::{Record, action, category};
use iotape_formats::{Error, Input, Place};
use iotape_model::Nanos;
use std::collections::VecDeque;
use std::io::{self, Read, Seek, Write};

const VERSION: u64 = 0x1_00_00;
/// The most packets that a bunch can hold.
pub const MOST_PACKETS: u64 = 512;

/// One queued I/O.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Packet {
    /// Its bunch's time, on the traced kernel's clock.
    pub time: Nanos,
    /// The first sector.
    pub sector: u64,
    /// The length.
    pub bytes: u64,
    /// Whether it reads. A flush or a discard counts as a write.
    pub reads: bool,
}

/// When a bunch is full.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// The time that it may span.
    pub time: Nanos,
    /// The packets that it may hold.
    pub packets: u64,
}

/// What went into a file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Totals {
    /// The trace's records, notes included.
    pub records: u64,
    /// The packets.
    pub packets: u64,
    /// The bunches.
    pub bunches: u64,
    /// The first packet's time.
    pub genesis: u64,
    /// The bunches and packets that the file's start declares: btrecord leaves out the last bunch.
    pub declared: (u64, u64),
}

/// Writes one CPU's file, and with `listing` also btrecord's text form of it.
pub struct Writer<W> {
    out: W,
    listing: Option<W>,
    limits: Limits,
    bunch: Vec<Packet>,
    totals: Totals,
}

fn write_words(out: &mut impl Write, words: &[u64]) -> io::Result<()> {
    words.iter().try_for_each(|word| out.write_all(&word.to_le_bytes()))
}

impl<W: Write + Seek> Writer<W> {
    /// Starts a file.
    pub fn new(mut out: W, listing: Option<W>, limits: Limits) -> io::Result<Writer<W>> {
        write_words(&mut out, &[VERSION, 0, 0, 0])?;
        Ok(Writer { out, listing, limits, bunch: Vec::new(), totals: Totals::default() })
    }

    /// Takes the trace's next record.
    pub fn write(&mut self, record: &Record) -> io::Result<()> {
        self.totals.records += 1;
        if record.code != action::QUEUE || record.is(category::NOTE) {
            return Ok(());
        }
        let time = Nanos(record.time);
        match self.bunch.first() {
            None => self.totals.genesis = record.time,
            Some(first)
                if self.bunch.len() as u64 >= self.limits.packets
                    || time - first.time > self.limits.time =>
            {
                self.write_bunch()?
            }
            Some(_) => {}
        }
        self.bunch.push(Packet {
            time,
            sector: record.sector,
            bytes: record.bytes.into(),
            reads: record.is(category::READ),
        });
        Ok(())
    }

    /// Ends the file.
    pub fn finish(mut self) -> io::Result<Totals> {
        self.totals.declared = (self.totals.bunches, self.totals.packets);
        self.write_bunch()?;
        self.out.rewind()?;
        let Totals { genesis, declared: (bunches, packets), .. } = self.totals;
        write_words(&mut self.out, &[VERSION, genesis, bunches, packets])?;
        self.listing.iter_mut().chain([&mut self.out]).try_for_each(Write::flush)?;
        Ok(self.totals)
    }

    fn write_bunch(&mut self) -> io::Result<()> {
        let Some(first) = self.bunch.first() else { return Ok(()) };
        let packets = self.bunch.len() as u64;
        write_words(&mut self.out, &[packets, first.time.0])?;
        if let Some(listing) = &mut self.listing {
            const RULE: &str = "------------------";
            let (since, second) =
                (first.time.0.saturating_sub(self.totals.genesis), Nanos::SECOND.0);
            writeln!(
                listing,
                "{RULE}\n{:4}.{:09} {packets:3}\n{RULE}",
                since / second,
                since % second
            )?;
        }
        for Packet { sector, bytes, reads, .. } in self.bunch.drain(..) {
            write_words(&mut self.out, &[sector, bytes, reads.into()])?;
            if let Some(listing) = &mut self.listing {
                writeln!(listing, "\t{} {sector:10}\t{:10}", u8::from(reads), bytes / 512)?;
            }
        }
        self.totals.bunches += 1;
        self.totals.packets += packets;
        Ok(())
    }
}

/// Reads one CPU's file.
pub struct Reader {
    input: Input,
    offset: u64,
    bunch: VecDeque<Packet>,
}

impl Reader {
    /// Checks the start of the file.
    pub fn new(input: Input) -> Result<Reader, Error> {
        let mut reader = Reader { input, offset: 0, bunch: VecDeque::new() };
        match reader.words() {
            Ok([VERSION, _, _, _]) => Ok(reader),
            Err(error @ Error::Io { .. }) => Err(error),
            _ => Err(Error::invalid(
                &reader.input.name,
                Place::Whole,
                "it is not one of btrecord's files; make them with `btrecord DEV`",
            )),
        }
    }

    /// The next packet, which stays the next until [`Reader::advance`].
    pub fn peek(&mut self) -> Result<Option<Packet>, Error> {
        while self.bunch.is_empty() && self.has_more()? {
            let place = Place::Byte(self.offset);
            let [packets, time] = self.words()?;
            if packets > MOST_PACKETS {
                let problem = format!(
                    "a bunch claims {packets} packets, and can hold {MOST_PACKETS}; the file is damaged"
                );
                return Err(Error::invalid(&self.input.name, place, problem));
            }
            for _ in 0..packets {
                let [sector, bytes, direction] = self.words()?;
                self.bunch.push_back(Packet {
                    time: Nanos(time),
                    sector,
                    bytes,
                    reads: direction as u32 != 0,
                });
            }
        }
        Ok(self.bunch.front().copied())
    }

    /// Moves past the packet that [`Reader::peek`] gave.
    pub fn advance(&mut self) {
        self.bunch.pop_front();
    }

    fn has_more(&mut self) -> Result<bool, Error> {
        self.input
            .reader
            .fill_buf()
            .map(|bytes| !bytes.is_empty())
            .map_err(|cause| Error::io(&self.input.name, cause))
    }

    fn words<const N: usize>(&mut self) -> Result<[u64; N], Error> {
        let mut words = [[0; 8]; N];
        self.input.reader.read_exact(words.as_flattened_mut()).map_err(|cause| {
            match cause.kind() {
                io::ErrorKind::UnexpectedEof => Error::invalid(
                    &self.input.name,
                    Place::Byte(self.offset),
                    "the file is cut off inside a bunch; run btrecord again",
                ),
                _ => Error::io(&self.input.name, cause),
            }
        })?;
        self.offset += 8 * N as u64;
        Ok(words.map(u64::from_le_bytes))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read_all(file: &[u8]) -> Result<Vec<Packet>, Error> {
        let mut reader = Reader::new(Input::stream("test", io::Cursor::new(file.to_vec()))?)?;
        let mut packets = Vec::new();
        while let Some(packet) = reader.peek()? {
            packets.push(packet);
            reader.advance();
        }
        Ok(packets)
    }

    #[test]
    fn packets_read_back_in_bunches_within_the_limits_and_a_cut_is_noticed() {
        let mut random = fastrand::Rng::with_seed(5);
        let (mut file, mut time) = (io::Cursor::new(Vec::new()), 0);
        let mut writer =
            Writer::new(&mut file, None, Limits { time: Nanos(50), packets: 4 }).unwrap();
        let mut written = Vec::new();
        for _ in 0..500 {
            time += random.u64(..30);
            let (sector, bytes, categories) = (random.u64(..), random.u32(..), random.u16(1..=2));
            written.push(Record {
                time,
                sector,
                bytes,
                categories,
                code: action::QUEUE,
                ..Record::default()
            });
            writer.write(&written[written.len() - 1]).unwrap();
        }
        writer.finish().unwrap();
        let packets = read_all(file.get_ref()).unwrap();
        assert_eq!(packets.len(), written.len());
        for (packet, record) in packets.iter().zip(written) {
            assert_eq!(
                (packet.sector, packet.bytes, packet.reads),
                (record.sector, record.bytes.into(), record.categories == 1)
            );
            assert!(record.time - packet.time.0 <= 50);
        }
        assert!(read_all(&file.get_ref()[..100]).unwrap_err().to_string().contains("cut off"));
    }
}
