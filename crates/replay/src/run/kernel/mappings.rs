//! Mapping files, and touching their pages.

use super::slots::Mapping;
use super::{Issuer, call, error};
use crate::plan::Step;
use iotape_model::constants::*;
use iotape_model::{Action, Sys};
use std::cell::Cell;
use std::sync::OnceLock;
use std::sync::atomic::{Ordering::SeqCst, compiler_fence};

thread_local! {
    /// The start and length of the page that this thread is touching.
    static TOUCHING: Cell<Option<(usize, usize)>> = const { Cell::new(None) };
}

static FORMER_HANDLER: OnceLock<libc::sigaction> = OnceLock::new();

impl Issuer<'_> {
    pub fn on_mapping(&mut self, step: &Step) -> i64 {
        if step.sys.action() == Action::Map {
            return self.map(step);
        }
        let mut rest = self.slots.rest(step.slot);
        let Some(mapping) = rest.mapping else { return error(libc::ENOMEM) };
        let offset = step.offset.clamp(0, mapping.length);
        let (start, count) =
            (mapping.address + offset, step.count.clamp(0, mapping.length - offset));
        let (sys, arguments) = match step.sys.action() {
            Action::Unmap if step.mode == 0 => {
                rest.mapping = None;
                (Sys::Munmap, [mapping.address, mapping.length, 0, 0])
            }
            Action::Unmap => (Sys::Madvise, [start, count, MADV_DONTNEED, 0]),
            Action::Remap => {
                (Sys::Mremap, [mapping.address, mapping.length, step.count, MREMAP_MAYMOVE])
            }
            Action::AdviseMap => (Sys::Madvise, [start, count, step.command, 0]),
            _ => (Sys::Msync, [start, count, step.flags, 0]),
        };
        drop(rest);
        // SAFETY: each range lies within the slot's mapping, to which nothing else refers.
        let result = unsafe { call(sys, arguments) };
        if sys == Sys::Mremap && result >= 0 {
            self.slots.rest(step.slot).mapping =
                Some(Mapping { address: result, length: step.count, ..mapping });
        }
        result
    }

    fn map(&mut self, step: &Step) -> i64 {
        let (fd, flags) =
            (self.slots.fd(step.slot), step.flags & (MAP_SHARED | MAP_PRIVATE | MAP_POPULATE));
        // SAFETY: the kernel chooses the place, so no other memory is replaced.
        let address = unsafe {
            call(Sys::Mmap, [0, step.count, step.mode | PROT_READ, flags, fd, step.offset])
        };
        if address >= 0 && step.other == 0 {
            // SAFETY: the mapping was made just now, and is not kept.
            unsafe { call(Sys::Munmap, [address, step.count]) };
        } else if step.other != 0 {
            let mapping =
                Mapping { address, length: step.count, writable: step.mode & PROT_WRITE != 0 };
            let path = self.slots.rest(step.slot).path.clone();
            let mut rest = self.slots.rest(step.other as u32);
            (rest.mapping, rest.path) = ((address >= 0).then_some(mapping), path);
        }
        address
    }

    /// Reads a byte of a mapping, and for a write also changes it.
    pub fn touch(&mut self, step: &Step) -> i64 {
        let writes = step.mode == 1;
        let reaches = |mapping: &Mapping| {
            (0..mapping.length).contains(&step.offset) && (mapping.writable || !writes)
        };
        let Some(mapping) = self.slots.rest(step.slot).mapping.filter(reaches) else {
            return error(libc::EFAULT);
        };
        let (address, page) =
            ((mapping.address + step.offset) as usize, rustix::param::page_size());
        let byte = std::ptr::with_exposed_provenance_mut::<u8>(address);
        TOUCHING.set(Some((address / page * page, page)));
        compiler_fence(SeqCst);
        // SAFETY: the byte is mapped with that access, and the plan keeps it so during this step.
        // If the file does not reach it, the handler puts another page in its place.
        unsafe { if writes { byte.write_volatile(0xa5) } else { _ = byte.read_volatile() } }
        compiler_fence(SeqCst);
        if TOUCHING.take().is_some() { 0 } else { error(libc::EFAULT) }
    }
}

/// Makes a touch past a file's end, or on a full disk, a failed step and not the process's end.
pub fn survive_bus_errors() {
    FORMER_HANDLER.get_or_init(|| {
        // SAFETY: all zeros is a valid `sigaction`, and the handler makes only system calls.
        unsafe {
            let (mut action, mut former): (libc::sigaction, libc::sigaction) = std::mem::zeroed();
            action.sa_sigaction = on_bus_error as *const () as usize;
            action.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK;
            libc::sigaction(libc::SIGBUS, &action, &mut former);
            former
        }
    });
}

extern "C" fn on_bus_error(signal: i32, _: *mut libc::siginfo_t, _: *mut libc::c_void) {
    let (protection, flags) = (
        libc::PROT_READ | libc::PROT_WRITE,
        libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED,
    );
    // SAFETY: the page that is replaced belongs to a replay's mapping. Any other bus error happens
    // again on return, and then goes to whatever handled it before.
    unsafe {
        let replaced = TOUCHING.take().is_some_and(|(start, length)| {
            libc::mmap(
                std::ptr::with_exposed_provenance_mut(start),
                length,
                protection,
                flags,
                -1,
                0,
            ) != libc::MAP_FAILED
        });
        if let (false, Some(former)) = (replaced, FORMER_HANDLER.get()) {
            libc::sigaction(signal, former, std::ptr::null_mut());
        }
    }
}
