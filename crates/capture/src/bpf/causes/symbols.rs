//! The names of the kernel's functions, by address.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::ops::Range;
use std::time::{Duration, Instant};

const KALLSYMS: &str = "/proc/kallsyms";
/// An address that is further than this from the last symbol is in code that was loaded later.
const LONGEST_FUNCTION: u64 = 64 << 10;
/// How often to look whether a module has been loaded, while addresses have no name.
const RECHECK: Duration = Duration::from_secs(1);

/// Whether this process may see the functions' addresses.
pub fn check() -> Result<(), String> {
    let file = File::open(KALLSYMS).map_err(|error| format!("cannot read {KALLSYMS}: {error}"))?;
    let mut lines = BufReader::new(file).lines().map_while(Result::ok);
    match lines.find_map(|line| Some(function(&line)?.0)) {
        Some(1..) => Ok(()),
        _ => Err(format!(
            "{KALLSYMS} hides its addresses, as it does without CAP_SYSLOG or with kernel.kptr_restrict=2"
        )),
    }
}

#[derive(Default)]
pub struct Symbols {
    /// Each function's address, in order, and the place of its name.
    functions: Vec<(u64, Range<u32>)>,
    names: String,
    /// The modules that were loaded when the symbols were read, and when that was last checked.
    modules: Option<(Vec<String>, Instant)>,
}

impl Symbols {
    /// Reads the symbols, at first and whenever a stack leads into a module that is new.
    pub fn cover(&mut self, frames: &[u64]) -> Result<(), String> {
        if self
            .modules
            .as_ref()
            .is_some_and(|(_, checked)| self.covers(frames) || checked.elapsed() < RECHECK)
        {
            return Ok(());
        }
        let listed = fs::read_to_string("/proc/modules").unwrap_or_default();
        let modules: Vec<String> =
            listed.lines().filter_map(|line| Some(line.split_once(' ')?.0.into())).collect();
        let former = self.modules.replace((modules.clone(), Instant::now()));
        if former.is_none_or(|(former, _)| former != modules) {
            let file =
                File::open(KALLSYMS).map_err(|error| format!("cannot read {KALLSYMS}: {error}"))?;
            self.read(BufReader::with_capacity(1 << 16, file));
        }
        Ok(())
    }

    /// Whether each frame has a name.
    pub fn covers(&self, frames: &[u64]) -> bool {
        frames.iter().all(|&address| address == 0 || self.name(address).is_some())
    }

    fn read(&mut self, mut text: impl BufRead) {
        self.functions.clear();
        self.names.clear();
        let mut line = String::new();
        while text.read_line(&mut line).is_ok_and(|length| length > 0) {
            if let Some((address, name)) = function(&line) {
                let start = self.names.len() as u32;
                self.names.push_str(name);
                self.functions.push((address, start..self.names.len() as u32));
            }
            line.clear();
        }
        self.functions.sort_by_key(|(address, _)| *address);
    }

    /// The functions of a stack, which ends at its first zero.
    pub fn names(&self, frames: &[u64]) -> Vec<&str> {
        frames
            .iter()
            .take_while(|&&address| address != 0)
            .filter_map(|&address| self.name(address))
            .collect()
    }

    /// The function that a return address leads into. After a function's last call, that address is
    /// already the next one's.
    fn name(&self, address: u64) -> Option<&str> {
        let after = self.functions.partition_point(|(start, _)| *start < address);
        let (start, name) = self.functions.get(after.checked_sub(1)?)?;
        (address - start <= LONGEST_FUNCTION)
            .then(|| &self.names[name.start as usize..name.end as usize])
    }
}

/// A line's address and name, if it is a function's. A compiler's copy such as `f.isra.0` is `f`.
fn function(line: &str) -> Option<(u64, &str)> {
    let (address, rest) = line.split_at_checked(16)?;
    let (kind, name) = rest.split_at_checked(3)?;
    // Those that start so are the padding before each function.
    if !matches!(kind, " t " | " T " | " w " | " W ") || name.starts_with("__pfx_") {
        return None;
    }
    let length = name.bytes().position(|byte| matches!(byte, b'.' | b'\t' | b'\n'));
    Some((u64::from_str_radix(address, 16).ok()?, &name[..length.unwrap_or(name.len())]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_return_address_is_named_after_the_function_that_made_the_call() {
        let mut symbols = Symbols::default();
        let text = "ffffffffc0001000 t xfs_ilock\t[xfs]\nffffffff81000100 T first\n\
                    ffffffff810001f0 t __pfx_second\nffffffff81000200 t second.isra.0\nffffffff81000300 D data\n";
        symbols.read(text.as_bytes());
        let frames = [0x8100_0200, 0x8100_0310, 0x9000_0000, 0xc000_1004, 0x8100_0000];
        let mut frames = frames.map(|low: u64| 0xffff_ffff_0000_0000 | low).to_vec();
        frames.extend([0, frames[0]]);
        assert_eq!(symbols.names(&frames), ["first", "second", "xfs_ilock"]);
    }
}
