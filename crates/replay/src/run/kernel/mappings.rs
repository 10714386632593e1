//! Mapping files, and touching their pages.

use super::slots::Mapping;
use super::{Issuer, call, error};
use fastrand::Rng;
use iotape_model::Sys;
use iotape_model::constants::*;
use iotape_workload::{MappingOp, Slot};
use std::cell::Cell;
use std::sync::OnceLock;
use std::sync::atomic::{Ordering::SeqCst, compiler_fence};

thread_local! {
    /// The start and length of the page that this thread is touching.
    static TOUCHING: Cell<Option<(usize, usize)>> = const { Cell::new(None) };
}

static FORMER_HANDLER: OnceLock<libc::sigaction> = OnceLock::new();

impl Issuer<'_> {
    pub(super) fn on_mapping(&mut self, slot: Slot, op: MappingOp) -> i64 {
        let Some(mapping) = self.slots.rest(slot).mapping else { return error(libc::ENOMEM) };
        let part = |offset: i64, length: i64, how| {
            let offset = offset.clamp(0, mapping.length);
            [mapping.address + offset, length.clamp(0, mapping.length - offset), how, 0]
        };
        let (sys, arguments) = match op {
            MappingOp::Touch { offset, length, write, .. } => {
                return mapping.touch(offset, length, write);
            }
            MappingOp::Evict { offset, length } => return self.evict_mapped(slot, offset, length),
            MappingOp::Unmap => (Sys::Munmap, [mapping.address, mapping.length, 0, 0]),
            MappingOp::Remap { length } => {
                (Sys::Mremap, [mapping.address, mapping.length, length, MREMAP_MAYMOVE])
            }
            MappingOp::Advise { offset, length, advice } => {
                (Sys::Madvise, part(offset, length, advice))
            }
            MappingOp::Sync { offset, length, flags } => (Sys::Msync, part(offset, length, flags)),
        };
        // SAFETY: each range lies within the slot's mapping, to which nothing else refers.
        let result = unsafe { call(sys, arguments) };
        match op {
            MappingOp::Unmap => self.slots.rest(slot).mapping = None,
            MappingOp::Remap { length } if result >= 0 => {
                self.slots.rest(slot).mapping =
                    Some(Mapping { address: result, length, ..mapping });
            }
            _ => {}
        }
        result
    }

    pub(super) fn map(
        &mut self,
        file: Slot,
        [length, protection, flags, offset]: [i64; 4],
        into: Slot,
    ) -> i64 {
        let (fd, flags) = (self.slots.fd(file), flags & (MAP_SHARED | MAP_PRIVATE | MAP_POPULATE));
        // SAFETY: the kernel chooses the place, so no other memory is replaced.
        let map =
            |protection| unsafe { call(Sys::Mmap, [0, length, protection, flags, fd, offset]) };
        // Nothing is run, but the kernel reads ahead otherwise in code. A mount may forbid code.
        let address = match map(protection | PROT_READ) {
            ..0 if protection & PROT_EXEC != 0 => map(protection & !PROT_EXEC | PROT_READ),
            address => address,
        };
        if into != Slot::NONE {
            let mapping = Mapping { address, length, writable: protection & PROT_WRITE != 0 };
            let path = self.slots.rest(file).path.clone();
            let mut rest = self.slots.rest(into);
            (rest.mapping, rest.path) = ((address >= 0).then_some(mapping), path);
        } else if address >= 0 {
            // SAFETY: the mapping was made just now, and is not kept.
            unsafe { call(Sys::Munmap, [address, length]) };
        }
        address
    }
}

impl Mapping {
    /// Touches each page of a range. Only the first must be there, since a call that brings in a
    /// whole mapping stops at the file's end.
    fn touch(self, offset: i64, length: u64, write: bool) -> i64 {
        // SAFETY: this only gives a number. rustix would ask /proc before Linux 6.4, and a root has none.
        let page = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
        let end = offset.saturating_add_unsigned(length).min(self.length);
        let touch = |offset: &i64| {
            let address = (self.address + offset) as usize;
            let byte = std::ptr::with_exposed_provenance_mut::<u8>(address);
            TOUCHING.set(Some((address / page * page, page)));
            compiler_fence(SeqCst);
            // SAFETY: the page is mapped with that access, and the graph keeps it so during this
            // node. If the file does not reach it, the handler puts another page in its place.
            unsafe { if write { scribble(byte, page) } else { _ = byte.read_volatile() } }
            compiler_fence(SeqCst);
            TOUCHING.take().is_some()
        };
        let is_allowed = offset >= 0 && (self.writable || !write);
        if is_allowed && (offset..end).step_by(page).take_while(touch).count() > 0 {
            0
        } else {
            error(libc::EFAULT)
        }
    }
}

/// Fills the page that holds `byte` with random bytes, since storage may tell alike pages apart
/// from others.
///
/// # Safety
/// That page, which has this `size`, must be mapped and writable.
unsafe fn scribble(byte: *mut u8, size: usize) {
    let (page, mut random) = (byte.map_addr(|at| at / size * size).cast::<u64>(), Rng::new());
    for word in 0..size / size_of::<u64>() {
        // SAFETY: the word lies within the page.
        unsafe { page.add(word).write_volatile(random.u64(..)) };
    }
}

/// Makes a touch past a file's end, or on a full disk, a failed node and not the process's end.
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
