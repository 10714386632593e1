//! The names of code that a runtime compiled as it ran, from its `/tmp/perf-PID.map`.
//!
//! Each line has an address and a size in hexadecimal, and a name. Node and Python add lines as they
//! compile, and the JVM writes the whole file anew when it is asked to.

use crate::symbols::LONGEST_NAME;
use crate::{Identity, locate};
use iotape_model::Bytes;
use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::time::{Duration, Instant};

/// No more of a file is read.
const MOST_BYTES: u64 = 128 << 20;
const MOST_FUNCTIONS: usize = 1 << 20;
/// How often to look for a file that was not there.
const RETRY: Duration = Duration::from_millis(200);

pub struct PerfMap {
    owner: Identity,
    /// By start: the end and the name. No two overlap.
    functions: BTreeMap<u64, (u64, Bytes)>,
    /// How far the file has been read, and the line that ends there.
    position: u64,
    last_line: Vec<u8>,
    /// Stacks that were copied before this time need no new look at the file.
    current_until: Option<Instant>,
}

impl PerfMap {
    pub fn of(owner: Identity) -> PerfMap {
        let (functions, last_line) = Default::default();
        PerfMap { owner, functions, position: 0, last_line, current_until: None }
    }

    pub fn owner(&self) -> &Identity {
        &self.owner
    }

    /// Roughly the memory that it takes.
    pub fn bytes(&self) -> usize {
        self.position as usize + 64 * self.functions.len()
    }

    /// The name of the code at an address, on a stack that was copied by the given time.
    pub fn name_at(&mut self, address: u64, copied_by: Instant) -> Option<Bytes> {
        if self.current_until.is_none_or(|until| until < copied_by) {
            let now = Instant::now();
            let was_read =
                locate::perf_map(&self.owner).is_some_and(|file| self.read(file).is_ok());
            self.current_until = Some(if was_read { now } else { now + RETRY });
        }
        let (_, (end, name)) = self.functions.range(..=address).next_back()?;
        (address < *end).then(|| name.clone())
    }

    /// Takes the whole lines that are new.
    fn read(&mut self, mut file: impl Read + Seek) -> io::Result<()> {
        let mut line = vec![0; self.last_line.len()];
        file.seek(SeekFrom::Start(self.position - line.len() as u64))?;
        if file.read_exact(&mut line).is_err() || line != self.last_line {
            *self = PerfMap::of(self.owner.clone());
            file.rewind()?;
        }
        let mut rest = BufReader::new(file.take(MOST_BYTES - self.position));
        while self.functions.len() < MOST_FUNCTIONS {
            line.clear();
            rest.by_ref().take(1 << 16).read_until(b'\n', &mut line)?;
            let Some(whole) = line.strip_suffix(b"\n") else { break };
            self.add(whole);
            self.position += line.len() as u64;
            std::mem::swap(&mut self.last_line, &mut line);
        }
        Ok(())
    }

    /// Code can be freed, so a line replaces the earlier ones that it overlaps.
    fn add(&mut self, line: &[u8]) -> Option<()> {
        let mut words = line.splitn(3, |&byte| byte == b' ');
        let mut number = || {
            let word = str::from_utf8(words.next()?).ok()?;
            u64::from_str_radix(word.strip_prefix("0x").unwrap_or(word), 16).ok()
        };
        let start = number()?;
        let end = start.checked_add(number()?).filter(|&end| end > start)?;
        let name = words.next().map(<[u8]>::trim_ascii).filter(|name| !name.is_empty())?;
        while let Some((&earlier, _)) =
            self.functions.range(..end).next_back().filter(|(_, (its_end, _))| *its_end > start)
        {
            self.functions.remove(&earlier);
        }
        self.functions.insert(start, (end, name[..name.len().min(LONGEST_NAME)].into()));
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::process::tests::own_identity;

    #[test]
    fn a_map_follows_its_file_as_that_grows_and_is_rewritten() {
        let (mut map, then) = (PerfMap::of(own_identity()), Instant::now());
        let mut names_after = |text: &str| {
            map.read(io::Cursor::new(text)).unwrap();
            map.current_until = Some(then);
            [0x10, 0x1f, 0x20].map(|at| map.name_at(at, then).unwrap_or_default().to_string())
        };
        assert_eq!(
            names_after("10 10 JS:*f a.js\r\nnonsense\n20 8 unfini"),
            ["JS:*f a.js", "JS:*f a.js", ""]
        );
        assert_eq!(names_after("10 10 JS:*f a.js\r\nnonsense\n20 8 g\n18 8 h\n"), ["", "h", "g"]);
        let java =
            "0x0000000000000010 0x0000000000000001 void A.b(int)\nffffffffffffffff 2 wraps\n";
        assert_eq!(names_after(java), ["void A.b(int)", "", ""]);
    }
}
