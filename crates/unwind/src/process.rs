//! What a process has mapped as code.

use iotape_model::{Bytes, Device, Pid};
use std::collections::BTreeMap;
use std::ops::Range;
use std::time::SystemTime;

/// Who a process is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Identity {
    /// Its id, as `/proc` has it here.
    pub pid: Pid,
    /// Its id in its own PID namespace.
    pub inner_pid: Pid,
    /// The user who owns the files that it makes.
    pub uid: u32,
    /// The inode number of its mount namespace.
    pub mount_namespace: u32,
    /// When it started.
    pub started: SystemTime,
}

/// One version of a program or library.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct CodeFile {
    /// Its file system, as `mountinfo` numbers it.
    pub device: Device,
    /// Its inode number.
    pub inode: u64,
    /// Its size.
    pub size: u64,
    /// A number that changes when it is written to.
    pub version: u64,
    /// Its path from the root of that file system, wherever that is mounted.
    pub path: Bytes,
}

/// An executable mapping of a file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Code {
    /// Where it is mapped.
    pub addresses: Range<u64>,
    /// The offset in the file of the first address.
    pub offset: u64,
    /// The file.
    pub file: CodeFile,
    /// The file of overlayfs that lies above it, if that is what the process opened.
    pub overlay: Option<CodeFile>,
}

/// A process, between two calls of `execve`.
#[derive(Clone, Debug)]
pub struct Process {
    identity: Identity,
    /// By first address. No two overlap.
    code: BTreeMap<u64, Code>,
}

impl Process {
    /// A process with no code yet.
    pub fn new(identity: Identity) -> Process {
        Process { identity, code: BTreeMap::new() }
    }

    /// Who it is.
    pub fn identity(&self) -> &Identity {
        &self.identity
    }

    /// Notes that it has changed its user or its namespace.
    pub fn set_identity(&mut self, identity: Identity) {
        self.identity = identity;
    }

    /// Adds a mapping, in place of whatever was at its addresses.
    pub fn map(&mut self, new: Code) {
        let Range { start, end } = new.addresses;
        if start >= end {
            return;
        }
        if let Some(old) = self.code_at(end).filter(|old| old.addresses.start < end) {
            let offset = old.offset.wrapping_add(end - old.addresses.start);
            let rest = Code { addresses: end..old.addresses.end, offset, ..old.clone() };
            self.code.insert(end, rest);
        }
        if let Some((_, old)) = self.code.range_mut(..start).next_back() {
            old.addresses.end = old.addresses.end.min(start);
        }
        self.code.extract_if(start..end, |_, _| true).for_each(drop);
        self.code.insert(start, new);
    }

    /// Sets [`Code::overlay`] of the mapping that starts at this address.
    pub fn add_overlay(&mut self, start: u64, file: CodeFile) {
        if let Some(code) = self.code.get_mut(&start) {
            code.overlay = Some(file);
        }
    }

    pub(crate) fn code_at(&self, address: u64) -> Option<&Code> {
        let (_, code) = self.code.range(..=address).next_back()?;
        code.addresses.contains(&address).then_some(code)
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;

    /// The process that runs the tests.
    pub fn own_identity() -> Identity {
        let pid = Pid(std::process::id());
        let uid = rustix::process::geteuid().as_raw();
        Identity { pid, inner_pid: pid, uid, mount_namespace: 0, started: SystemTime::UNIX_EPOCH }
    }

    #[test]
    fn each_address_belongs_to_the_last_mapping_that_covered_it() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let (mut process, mut expected) = (Process::new(own_identity()), [None; 32]);
            for inode in 0..8 {
                let (start, offset) = (random.u64(..32), random.u64(..100));
                let addresses = start..random.u64(start..=32);
                for address in addresses.clone() {
                    expected[address as usize] = Some((inode, offset + address - start));
                }
                let (device, path) = Default::default();
                let file = CodeFile { device, inode, size: 0, version: 0, path };
                process.map(Code { addresses, offset, file, overlay: None });
            }
            let place = |address| {
                let code = process.code_at(address)?;
                Some((code.file.inode, code.offset + address - code.addresses.start))
            };
            assert!((0..32).map(place).eq(expected));
        }
    }
}
