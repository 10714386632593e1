//! Reads a SPEC, and points at the word that is wrong.
//!
//! A SPEC is a list with commas. Its first word may be a preset or a file, and the others are
//! `KEY=VALUE`, which replace that one's values.

use super::presets::{self, Preset};
use super::{Disk, DiskFile, FileSystem};
use iotape_model::units::{Size, count};
use iotape_model::{Nanos, escape};
use std::io;
use std::ops::Range;

const KEYS: &str = "iops, throughput, latency, flush, size, write-iops, write-throughput, \
                    write-latency, burst-iops, burst-throughput, burst-time, depth, op-size, fua, \
                    readahead or fs";

/// A SPEC that cannot be read. Its message shows the SPEC, with the bad word marked.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{problem}\n    {spec}\n    {marks}")]
pub struct SpecError {
    problem: String,
    spec: String,
    marks: String,
}

/// A part of the SPEC, without the spaces around it.
#[derive(Clone, Copy)]
struct Word<'a> {
    spec: &'a str,
    start: usize,
    text: &'a str,
}

impl<'a> Word<'a> {
    fn at(spec: &'a str, place: Range<usize>) -> Word<'a> {
        let text = spec[place.clone()].trim_start();
        Word { spec, start: place.end - text.len(), text: text.trim_end() }
    }

    fn split(self, separator: char) -> Option<(Word<'a>, Word<'a>)> {
        let at = self.start + self.text.find(separator)?;
        let end = self.start + self.text.len();
        Some((Word::at(self.spec, self.start..at), Word::at(self.spec, at + 1..end)))
    }

    fn bad(self, problem: &str) -> SpecError {
        let shown = |text: &str| escape(text.as_bytes()).to_string();
        let width = |text: &str| shown(text).chars().count();
        SpecError {
            problem: format!("'{}' {}", shown(self.text), shown(problem)),
            spec: shown(self.spec),
            marks: " ".repeat(width(&self.spec[..self.start]))
                + &"^".repeat(width(self.text).max(1)),
        }
    }

    /// A bare 1 is more likely a slip for 1ms than a wish for seconds.
    fn time(self) -> Result<Nanos, SpecError> {
        let has_unit = self.text.ends_with(char::is_alphabetic);
        let time = self.text.parse().ok().filter(|&time| has_unit || time == Nanos::ZERO);
        time.ok_or_else(|| self.bad("is not a time with a unit, like 500us or 1.5ms"))
    }

    fn iops(self) -> Result<f64, SpecError> {
        let (digits, unit) =
            self.text.strip_suffix(['k', 'K']).map_or((self.text, 1.0), |digits| (digits, 1e3));
        let is_plain = digits.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.');
        let number = digits.parse().ok().filter(|&n: &f64| is_plain && n > 0.0 && n.is_finite());
        number.map(|number| number * unit).ok_or_else(|| {
            self.bad("is not a number above 0, like 3000; leave the key out for no limit")
        })
    }

    /// A bare 125 is more likely mebibytes than bytes.
    fn bytes(self, text: &str, problem: &str) -> Result<u64, SpecError> {
        let size = text.parse().ok().filter(|_| text.ends_with(char::is_alphabetic));
        size.map(|size: Size| size.0).filter(|&bytes| bytes > 0).ok_or_else(|| self.bad(problem))
    }

    fn rate(self) -> Result<f64, SpecError> {
        let each_second = self.text.strip_suffix("/s").unwrap_or(self.text);
        Ok(self.bytes(each_second, "is not a rate above 0 with a unit, like 125MiB/s")? as f64)
    }

    fn size(self) -> Result<u64, SpecError> {
        self.bytes(self.text, "is not a size above 0 with a unit, like 256KiB or 500GiB")
    }
}

/// The `KEY=VALUE` words of a SPEC.
struct Settings<'a>(Vec<(Word<'a>, Word<'a>)>);

impl<'a> Settings<'a> {
    fn read(words: &[Word<'a>]) -> Result<Settings<'a>, SpecError> {
        let mut settings = Settings(Vec::new());
        for word in words {
            let (key, value) = word.split('=').ok_or_else(|| match word.text {
                digits if !digits.is_empty() && digits.starts_with(char::is_numeric) => {
                    word.bad("has no key; write a number without commas, like iops=3000")
                }
                _ => word.bad("is not KEY=VALUE, like iops=3000; a preset or file must come first"),
            })?;
            if settings.get(key.text).is_some() {
                return Err(key.bad("is given twice"));
            }
            settings.0.push((key, value));
        }
        Ok(settings)
    }

    fn get(&self, key: &str) -> Option<Word<'a>> {
        self.0.iter().find(|(name, _)| name.text == key).map(|&(_, value)| value)
    }

    /// The preset's disk, if its vendor sells it with the IOPS and throughput that are asked for.
    fn buy(&self, name: &str, preset: &Preset) -> Result<Disk, SpecError> {
        let size = self.get("size").map(Word::size).transpose()?;
        let iops = self.get("iops").map(Word::iops).transpose()?;
        let mut disk = preset.disk(size, iops);
        let has_latency = self.get("latency").is_some();
        disk.assumptions = Some(preset.assumptions(size.is_some(), iops, has_latency));
        let of_size = size.map_or(String::new(), |size| format!(" at {}", Size(size)));
        let most = preset.most_iops(size);
        disk.most_sold = Some([most, preset.most_throughput(size, most)]);
        if let Some(word) = self.get("iops").filter(|_| iops > Some(most)) {
            let most = count(most as u64);
            return Err(word.bad(&format!("is more than the {most} that {name} can have{of_size}")));
        }
        let iops = disk.iops.unwrap_or_default();
        let most = preset.most_throughput(size, iops);
        match self.get("throughput") {
            Some(word) if word.rate()? > most => Err(word.bad(&format!(
                "is more than the {}/s that {name} can have{of_size} with {} IOPS",
                Size(most as u64),
                count(iops as u64)
            ))),
            _ => Ok(disk),
        }
    }

    fn apply(&self, disk: &mut Disk) -> Result<(), SpecError> {
        // A limit replaces a file's for both directions, unless the one for writes is given too.
        disk.write_iops.take_if(|_| self.get("iops").is_some());
        disk.write_throughput.take_if(|_| self.get("throughput").is_some());
        disk.write_latency.take_if(|_| self.get("latency").is_some());
        self.0.iter().try_for_each(|&(key, value)| set(disk, key, value))?;
        let needs = [
            ("burst-iops", "iops", disk.iops.is_some()),
            ("burst-throughput", "throughput", disk.throughput.is_some()),
            ("burst-iops", "burst-time", disk.burst_time > Nanos::ZERO),
            ("burst-throughput", "burst-time", disk.burst_time > Nanos::ZERO),
            ("burst-time", "burst-iops", disk.burst_iops.or(disk.burst_throughput).is_some()),
        ];
        for (key, _) in &self.0 {
            if let Some((_, other, _)) = needs.iter().find(|need| need.0 == key.text && !need.2) {
                return Err(key.bad(&format!("needs {other}= beside it")));
            }
        }
        Ok(())
    }
}

fn set(disk: &mut Disk, key: Word, value: Word) -> Result<(), SpecError> {
    match key.text {
        "iops" => disk.iops = Some(value.iops()?),
        "write-iops" => disk.write_iops = Some(value.iops()?),
        "burst-iops" => disk.burst_iops = Some(value.iops()?),
        "throughput" => disk.throughput = Some(value.rate()?),
        "write-throughput" => disk.write_throughput = Some(value.rate()?),
        "burst-throughput" => disk.burst_throughput = Some(value.rate()?),
        "latency" => disk.latency = value.time()?,
        "write-latency" => disk.write_latency = Some(value.time()?),
        "flush" => disk.flush = value.time()?,
        "burst-time" => disk.burst_time = value.time()?,
        "op-size" => disk.operation_size = Some(value.size()?),
        "readahead" if value.text.parse() == Ok(Size(0)) => disk.readahead = Some(0),
        "readahead" => disk.readahead = Some(value.size()?),
        "depth" => {
            let depth = value.text.parse().ok().filter(|depth| (1..=65_536).contains(depth));
            disk.depth = Some(depth.ok_or_else(|| value.bad("is not a number from 1 to 65536"))?);
        }
        "fua" if matches!(value.text, "yes" | "no") => disk.fua = value.text == "yes",
        "fua" => return Err(value.bad("is neither yes nor no")),
        "fs" => {
            let kind = FileSystem::named(value.text.as_bytes());
            disk.file_system = Some(kind.ok_or_else(|| value.bad("is not ext4, xfs or btrfs"))?);
        }
        "size" if disk.assumptions.is_some() => {}
        "size" => return Err(key.bad("is only for a preset, as in gp2,size=500GiB")),
        _ => return Err(key.bad(&format!("is not a key; use {KEYS}"))),
    }
    Ok(())
}

impl Disk {
    /// Reads a SPEC. `load` gives the contents of the file of a name, or `None` if there is none.
    pub fn from_spec(
        spec: &str,
        load: impl Fn(&str) -> Option<io::Result<Vec<u8>>>,
    ) -> Result<Disk, SpecError> {
        let (mut words, mut rest) = (Vec::new(), Word::at(spec, 0..spec.len()));
        let whole = rest;
        while let Some((word, after)) = rest.split(',') {
            words.push(word);
            rest = after;
        }
        words.push(rest);
        let file = |word: Word| {
            let raw =
                load(word.text)?.map_err(|error| word.bad(&format!("cannot be read: {error}")));
            let unfit =
                |problem| word.bad(&format!("is not a file from `iotape probe`: {problem}"));
            Some(raw.and_then(|raw| DiskFile::read(&raw).map_err(unfit)))
        };
        let (first, presets) = (words[0], presets::all());
        let name = first.text.to_ascii_lowercase();
        let (mut disk, settings) = if let Some(preset) = presets.get(&name) {
            let settings = Settings::read(&words[1..])?;
            (settings.buy(&name, preset)?, settings)
        } else if let Some(disk) = file(whole) {
            return disk;
        } else if let Some(disk) = file(first) {
            (disk?, Settings::read(&words[1..])?)
        } else if first.text.contains('=') {
            (Disk::default(), Settings::read(&words)?)
        } else {
            let names = Vec::from_iter(presets.into_keys()).join(", ");
            return Err(first.bad(&format!(
                "is not a file, a preset ({names}) or a list like iops=3000,latency=1ms"
            )));
        };
        settings.apply(&mut disk)?;
        Ok(disk)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::disk::MIB;

    fn parse(spec: &str) -> Result<Disk, SpecError> {
        Disk::from_spec(spec, |name| match name {
            "good.json" => Some(Ok(br#"{"iops": 70, "write_iops": 50, "flush_us": 3}"#.into())),
            "bad.json" => Some(Ok(br#"{"iops": 0}"#.into())),
            _ => None,
        })
    }

    #[test]
    fn a_bad_spec_has_its_bad_word_marked() {
        for (spec, bad) in [
            ("iops=3000,latncy=1ms", "latncy"),
            ("iops=lots", "lots"),
            ("iops=0", "0"),
            ("iops=inf", "inf"),
            ("iops=3,000", "000"),
            ("iops=1, latency = 1 ", "1"),
            ("throughput=125", "125"),
            ("iops=1,iops=2", "iops"),
            ("gp4", "gp4"),
            ("iops=5,gp3", "gp3"),
            ("gp3,iops=90000", "90000"),
            ("gp3,size=10GiB,iops=6000", "6000"),
            ("gp3,throughput=1GiB/s", "1GiB/s"),
            ("size=1GiB", "size"),
            ("iops=5,burst-iops=9", "burst-iops"),
            ("é=1,fs=zfs", "é"),
            ("bad.json,iops=5", "bad.json"),
        ] {
            let error = parse(spec).unwrap_err();
            let pairs = spec.chars().zip(error.marks.chars());
            let marked: String = pairs.filter(|pair| pair.1 == '^').map(|pair| pair.0).collect();
            assert_eq!(marked, bad, "{error}");
        }
    }

    #[test]
    fn presets_have_the_published_limits() {
        for (spec, iops, mib) in [
            ("gp2,size=10GiB", 100.0, 128.0),
            ("gp2,size=2000GiB", 6000.0, 250.0),
            ("gp2,iops=16000", 16_000.0, 250.0),
            ("pd-ssd,iops=60000", 60_000.0, 1104.0),
            ("io2,size=1GiB", 1000.0, 256.0),
            ("GP3", 3000.0, 125.0),
            ("gp3,iops=16k,throughput=1000MiB/s", 16_000.0, 1000.0),
            ("io2,iops=10000", 10_000.0, 2560.0),
            ("pd-balanced,size=1000GiB", 9000.0, 420.0),
            ("pd-ssd,size=10TiB", 100_000.0, 1200.0),
            ("hyperdisk-balanced", 3600.0, 290.0),
            ("premium-ssd-v2", 3000.0, 119.0),
        ] {
            let disk = parse(spec).unwrap();
            let throughput = disk.throughput.map(|rate| (rate / MIB).round());
            assert_eq!((disk.iops, throughput), (Some(iops), Some(mib)), "{spec}");
        }
        assert_eq!(parse("gp2").unwrap().burst_time, Nanos(2000 * Nanos::SECOND.0));
    }

    #[test]
    fn a_key_replaces_a_files_limit_in_both_directions() {
        assert_eq!(parse("good.json").unwrap().write_iops, Some(50.0));
        let disk = parse("good.json,iops=9").unwrap();
        assert_eq!((disk.iops, disk.write_iops, disk.flush), (Some(9.0), None, Nanos(3000)));
    }

    #[test]
    fn a_disk_survives_being_written_as_a_spec_and_as_a_file() {
        let spec = "iops=3000,throughput=125MiB/s,latency=1.50ms,flush=200us,write-iops=12.5,\
                    write-throughput=100MiB/s,write-latency=0ns,burst-iops=4000,\
                    burst-throughput=250MiB/s,burst-time=1800s,depth=32,op-size=128KiB,fua=yes,\
                    readahead=0B,fs=xfs";
        let disk = parse(spec).unwrap();
        assert_eq!(disk.to_string(), spec);
        let json = serde_json::to_vec(&DiskFile::from(&disk)).unwrap();
        assert_eq!(DiskFile::read(&json), Ok(disk));
    }

    #[test]
    fn no_text_makes_the_parser_panic_or_emit_a_control_character() {
        let parts = ["gp2", "iops", "size", "=", ",", " ", "é", "1", ".", "k", "ms", "\x1b", "/s"];
        let mut random = fastrand::Rng::with_seed(3);
        for _ in 0..3000 {
            let length = random.usize(..9);
            let text: String = (0..length).map(|_| parts[random.usize(..parts.len())]).collect();
            if let Err(error) = parse(&text) {
                assert!(!error.to_string().contains('\x1b'), "{text:?}");
            }
        }
    }
}
