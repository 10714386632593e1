//! Internal to iotape: names the functions on a copy of a user stack.
//!
//! A recorder keeps a [`Process`] for each traced process, which lists its [`Code`]. With that,
//! an [`Unwinder`] turns a [`StackCopy`] into a [`Stack`]. It follows the call frame information
//! in `.eh_frame`, which stripping leaves, and frame pointers where there is none. Names come from
//! symbol tables, and from the perf map file of a runtime that compiles code as it runs.
//!
//! The files are the traced process's choice, and root reads them. So `locate` opens only the very
//! file that the process mapped or owns, and every size and loop has a limit. Reading can still
//! take as long as the storage likes, so give the unwinder a thread that nothing waits for.

mod binary;
mod cfi;
mod demangle;
mod elf;
mod go;
mod locate;
mod perf_map;
mod process;
mod symbols;

pub use process::{Code, CodeFile, Identity, Process};

use binary::Binary;
use cfi::Caller;
use foldhash::HashMap;
use iotape_model::{Bytes, Pid, Stack};
use perf_map::PerfMap;
use std::time::{Duration, Instant};

const MOST_FRAMES: usize = 256;
/// The files that were used longest ago are forgotten once all together take more than this.
const CACHE_BYTES: usize = 384 << 20;
const MOST_BINARIES: usize = 4096;
const MOST_PERF_MAPS: usize = 256;
/// A file that went with one process may be within reach through the next.
const RETRY: Duration = Duration::from_millis(200);
/// How many frames the C library has outside `main`.
const START_UP_FRAMES: usize = 3;

/// The registers that unwinding needs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Registers {
    /// The program counter.
    pub pc: u64,
    /// The stack pointer.
    pub sp: u64,
    /// The frame pointer, which code may use for anything.
    pub fp: u64,
    /// The link register, on aarch64.
    pub lr: u64,
}

/// A thread's registers and the top of its stack, as they were when a system call returned.
#[derive(Clone, Debug)]
pub struct StackCopy {
    /// The registers.
    pub registers: Registers,
    /// The address of the first of `bytes`.
    pub base: u64,
    /// The stack's contents. They can hold anything that the program knows, and must not be kept.
    pub bytes: Vec<u8>,
    /// A moment at which the copy had been made.
    pub made_by: Instant,
}

impl StackCopy {
    fn word(&self, address: u64) -> Option<u64> {
        let rest = self.bytes.get(usize::try_from(address.checked_sub(self.base)?).ok()?..)?;
        rest.first_chunk().copied().map(u64::from_ne_bytes)
    }
}

/// Unwinds stacks, and remembers the files that it has read for that.
#[derive(Default)]
pub struct Unwinder {
    /// Each with the number of the last stack that used it.
    binaries: HashMap<CodeFile, (Binary, u64)>,
    perf_maps: HashMap<Pid, (PerfMap, u64)>,
    stacks: u64,
    /// The files that could not be opened, with the time of the last try.
    unreadable: HashMap<CodeFile, Instant>,
}

impl Unwinder {
    /// The names of the functions on the stack.
    pub fn unwind(&mut self, process: &Process, copy: &StackCopy) -> Stack {
        self.stacks += 1;
        let mut names: Vec<Bytes> = Vec::with_capacity(32);
        let (mut registers, mut was_interrupted) = (copy.registers, false);
        let mut is_whole = false;
        for _ in 0..MOST_FRAMES {
            // A return address can be the first of the next function.
            let address = registers.pc.wrapping_sub((!was_interrupted).into());
            let (name, caller) = self.step(process, address, registers, copy);
            if *name != *Stack::UNKNOWN || names.last() != Some(&name) {
                names.push(name);
            }
            match caller {
                Caller::At { registers: next, interrupted } if next.pc != 0 => {
                    (registers, was_interrupted) = (next, interrupted);
                }
                Caller::Lost => break,
                _ => {
                    is_whole = true;
                    break;
                }
            }
        }
        match start_up_frames(&names) {
            0 if !is_whole => names.push(Stack::TRUNCATED.into()),
            outside => names.truncate(names.len() - outside),
        }
        Stack::of(names)
    }

    /// How many of the programs and libraries on the stacks could not be read.
    pub fn unreadable_files(&self) -> u64 {
        self.unreadable.len() as u64
    }

    /// The name of the function at `address`, and the state of its caller.
    fn step(
        &mut self,
        process: &Process,
        address: u64,
        registers: Registers,
        copy: &StackCopy,
    ) -> (Bytes, Caller) {
        if let Some(code) = process.code_at(address) {
            let offset = code.offset.wrapping_add(address - code.addresses.start);
            let binary = self.binary(process, code);
            if binary.is_readable() {
                return binary.step(offset, registers, copy);
            }
            // Some runtimes keep their compiled code in a file that is no ELF file.
            let name = binary.step(offset, registers, copy).0;
            let name = self.perf_map(process).name_at(address, copy.made_by).unwrap_or(name);
            return (name, cfi::by_frame_pointer(registers, copy));
        }
        // An address that is in no code may be any word of the stack, so it is never shown.
        match self.perf_map(process).name_at(address, copy.made_by) {
            Some(name) if name.starts_with(b"py::") => (name, cfi::by_trampoline(registers, copy)),
            Some(name) => (name, cfi::by_frame_pointer(registers, copy)),
            None => (Stack::UNKNOWN.into(), cfi::by_frame_pointer(registers, copy)),
        }
    }

    fn binary(&mut self, process: &Process, code: &Code) -> &mut Binary {
        let is_due = |since: &Instant| since.elapsed() > RETRY;
        if self.unreadable.get(&code.file).is_some_and(is_due) {
            self.binaries.remove(&code.file);
        }
        if !self.binaries.contains_key(&code.file) {
            make_room(&mut self.binaries, MOST_BINARIES, Binary::bytes);
            let file = locate::mapped_file(process.identity().pid, code);
            match file {
                Some(_) => self.unreadable.remove(&code.file),
                None => self.unreadable.insert(code.file.clone(), Instant::now()),
            };
            self.binaries.insert(code.file.clone(), (Binary::read(file, &code.file.path), 0));
        }
        let (binary, used) = self.binaries.get_mut(&code.file).expect("it was just made sure of");
        *used = self.stacks;
        binary
    }

    fn perf_map(&mut self, process: &Process) -> &mut PerfMap {
        let identity = process.identity();
        if self.perf_maps.get(&identity.pid).is_none_or(|(map, _)| map.owner() != identity) {
            self.perf_maps.remove(&identity.pid);
            make_room(&mut self.perf_maps, MOST_PERF_MAPS, PerfMap::bytes);
        }
        let new = || (PerfMap::of(identity.clone()), 0);
        let (map, used) = self.perf_maps.entry(identity.pid).or_insert_with(new);
        *used = self.stacks;
        map
    }
}

/// How many of the outermost frames are those through which the C library calls `main`.
fn start_up_frames(names: &[Bytes]) -> usize {
    let outer = || names.iter().skip(1).rev().take(START_UP_FRAMES + 1);
    let of_library = outer().enumerate().filter(|(_, name)| name.starts_with(b"__libc_start_"));
    let by_library = of_library.map(|(outside, _)| outside + 1).max();
    outer().position(|name| **name == *b"main").or(by_library).unwrap_or(0)
}

/// Forgets the entries that were used longest ago, until there is room for one more.
fn make_room<K, V>(cache: &mut HashMap<K, (V, u64)>, most: usize, bytes: fn(&V) -> usize) {
    while cache.len() >= most
        || cache.values().map(|(value, _)| bytes(value)).sum::<usize>() > CACHE_BYTES
    {
        let oldest = cache.values().map(|&(_, used)| used).min();
        cache.retain(|_, (_, used)| Some(*used) != oldest);
    }
}
