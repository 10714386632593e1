//! A program or library: the name and the caller at each of its addresses.

use crate::cfi::{self, Caller, Cfi, Rule};
use crate::elf::Elf;
use crate::symbols::SymbolTable;
use crate::{Registers, StackCopy, demangle, locate};
use foldhash::HashMap;
use iotape_model::Bytes;
use std::fs::File;
use std::ops::Range;

const MOST_PLACES: usize = 1 << 16;

/// What is known of one address.
struct Place {
    name: Bytes,
    rule: Option<Rule>,
}

pub struct Binary {
    base_name: Bytes,
    segments: Vec<(Range<u64>, u64)>,
    cfi: Cfi,
    symbols: Vec<SymbolTable>,
    /// By offset in the file. Few addresses are ever on a stack at a system call.
    places: HashMap<u64, Place>,
}

impl Binary {
    /// Without a file, or with one that is no ELF file, its places are named by their offsets.
    pub fn read(file: Option<File>, path: &Bytes) -> Binary {
        Binary::new(file.and_then(Elf::read).unwrap_or_default(), path)
    }

    fn new(Elf { segments, eh_frame, symbols }: Elf, path: &Bytes) -> Binary {
        let (base_name, places) = (locate::base_name(path).into(), HashMap::default());
        Binary { base_name, segments, cfi: Cfi::new(eh_frame), symbols, places }
    }

    pub fn is_readable(&self) -> bool {
        !self.segments.is_empty()
    }

    /// The memory that it takes.
    pub fn bytes(&self) -> usize {
        self.cfi.bytes() + self.symbols.iter().map(SymbolTable::bytes).sum::<usize>()
    }

    /// The name of the function at an offset in the file, and the state of its caller.
    pub fn step(&mut self, offset: u64, registers: Registers, copy: &StackCopy) -> (Bytes, Caller) {
        if !self.places.contains_key(&offset) {
            if self.places.len() == MOST_PLACES {
                self.places.clear();
            }
            self.places.insert(offset, self.look_up(offset));
        }
        let Place { name, rule } = &self.places[&offset];
        let caller = match rule {
            Some(rule) => self.cfi.caller(rule, registers, copy),
            None => cfi::by_frame_pointer(registers, copy),
        };
        (name.clone(), caller)
    }

    fn look_up(&self, offset: u64) -> Place {
        let segment = self.segments.iter().find(|(offsets, _)| offsets.contains(&offset));
        let address =
            segment.map_or(offset, |(offsets, at)| at.wrapping_add(offset - offsets.start));
        let (start, rule) = self.cfi.at(address).unzip();
        let name = match self.symbols.iter().find_map(|table| table.name_at(address)) {
            _ if rule.as_ref().is_some_and(|rule| rule.is_signal_frame) => "[signal]".into(),
            Some(symbol) => demangle::function_name(symbol),
            // The function's start, so that its calls share a name, and `addr2line` can tell it.
            None => {
                let place = format!("+{:#x}", start.unwrap_or(address));
                [&self.base_name, place.as_bytes()].concat().into()
            }
        };
        Place { name, rule }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::time::Instant;

    fn copy(random: &mut fastrand::Rng) -> StackCopy {
        let registers = Registers { pc: 0, sp: 0x1000, fp: 0x1100, lr: 0 };
        let words = (0..128).flat_map(|_| (random.u64(..) >> random.u32(..64)).to_ne_bytes());
        StackCopy { registers, base: 0x1000, bytes: words.collect(), made_by: Instant::now() }
    }

    #[test]
    fn no_damage_to_a_program_causes_a_panic() {
        let mut random = fastrand::Rng::with_seed(1);
        let (original, copy) = (std::fs::read("/bin/true").unwrap(), copy(&mut random));
        let mut callers = 0;
        for _ in 0..200 {
            let mut damaged = original.clone();
            for _ in 0..random.usize(..400) {
                // The headers are at both ends.
                let (length, near) = (damaged.len(), random.usize(..2048));
                let at =
                    [near, length - 1 - near, random.usize(..length)][random.usize(..12).min(2)];
                damaged[at] = [0, 0xff, random.u8(..)][random.usize(..3)];
            }
            let mut binary = Binary::new(Elf::parse(&damaged[..]).unwrap_or_default(), &"t".into());
            for _ in 0..100 {
                binary.step(random.u64(..damaged.len() as u64), copy.registers, &copy);
            }
            callers += binary.places.values().filter(|place| place.rule.is_some()).count();
        }
        assert!(callers > 100, "only {callers} addresses had a rule");
    }

    #[test]
    fn an_expression_that_loops_ends_the_stack() {
        let returns_in = if cfg!(target_arch = "aarch64") { 30 } else { 16 };
        let cie = [0, 0, 0, 0, 1, 0, 1, 0x78, returns_in, 0x80 | returns_in, 1, 0];
        // DW_CFA_def_cfa_expression, with a DW_OP_skip to itself
        let looping = [0x0f, 3, 0x2f, 0xfd, 0xff, 0, 0, 0];
        let fde = [&20u32.to_le_bytes()[..], &0u64.to_le_bytes(), &64u64.to_le_bytes(), &looping];
        let entry = |body: &[u8]| [&(body.len() as u32).to_le_bytes(), body].concat();
        let bytes = [entry(&cie), entry(&fde.concat())].concat();
        let elf = Elf { eh_frame: crate::elf::Section { address: 0, bytes }, ..Elf::default() };
        let copy = copy(&mut fastrand::Rng::with_seed(1));
        let found = Binary::new(elf, &"/bin/t".into()).step(8, copy.registers, &copy);
        assert_eq!(found, ("t+0x0".into(), Caller::Lost));
    }
}
