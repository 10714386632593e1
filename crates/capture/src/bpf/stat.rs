//! The results of the `stat` family, as facts.

use iotape_model::constants::{S_IFBLK, S_IFCHR, S_IFMT};
use iotape_model::{Arch, Device, Field, Fields, Sys};

/// The part of a `struct statx` that holds the facts.
pub const STATX_BYTES: u16 = 144;

/// The little-endian number of `width` bytes at `offset`, if `bytes` reaches that far.
#[inline]
pub fn number(bytes: &[u8], offset: usize, width: usize) -> Option<u64> {
    let mut word = [0; 8];
    word[..width].copy_from_slice(bytes.get(offset..offset + width)?);
    Some(u64::from_le_bytes(word))
}

/// The offset and width of each of [`Layout::FIELDS`] in a `struct stat`.
pub struct Layout([(usize, usize); 7]);

impl Layout {
    const FIELDS: [Field; 7] = {
        use Field::*;
        [Device, Inode, FileMode, Links, Special, Size, Blocks]
    };

    pub fn of(sys: Sys, arch: Arch) -> Layout {
        Layout(match (arch, sys) {
            (Arch::X86_64, _) => [(0, 8), (8, 8), (24, 4), (16, 8), (40, 8), (48, 8), (64, 8)],
            (Arch::Aarch64, _) => [(0, 8), (8, 8), (16, 4), (20, 4), (32, 8), (48, 8), (64, 8)],
            (Arch::I386, Sys::Stat | Sys::Lstat | Sys::Fstat) => {
                [(0, 4), (4, 4), (8, 2), (10, 2), (16, 4), (20, 4), (28, 4)]
            }
            (Arch::I386, _) => [(0, 8), (88, 8), (16, 4), (20, 4), (32, 8), (44, 8), (56, 8)],
        })
    }

    /// How much of the struct it takes to have every field.
    pub fn bytes(&self) -> u16 {
        self.0.iter().map(|(offset, width)| offset + width).max().unwrap_or(0) as u16
    }

    pub fn read(&self, bytes: &[u8], facts: &mut Fields) {
        for (field, &(offset, width)) in Self::FIELDS.into_iter().zip(&self.0) {
            let Some(value) = number(bytes, offset, width) else { continue };
            match field {
                Field::Device | Field::Special => {
                    facts.set(field, Device::from_stat(value).to_kernel().into());
                }
                _ => facts.set(field, value as i64),
            }
        }
        drop_meaningless_special(facts);
    }
}

/// Reads a `struct statx`, as far as its mask vouches for it.
pub fn read_statx(bytes: &[u8], facts: &mut Fields) {
    let at = |offset, width| number(bytes, offset, width).unwrap_or(0);
    for (field, needed, offset, width) in [
        (Field::FileMode, 0x1, 28, 2),
        (Field::Links, 0x4, 16, 4),
        (Field::Inode, 0x100, 32, 8),
        (Field::Size, 0x200, 40, 8),
        (Field::Blocks, 0x400, 48, 8),
    ] {
        if at(0, 4) & needed != 0 {
            facts.set(field, at(offset, width) as i64);
        }
    }
    for (field, offset) in [(Field::Special, 128), (Field::Device, 136)] {
        let device = Device { major: at(offset, 4) as u32, minor: at(offset + 4, 4) as u32 };
        facts.set(field, device.to_kernel().into());
    }
    drop_meaningless_special(facts);
}

/// Only a device node stands for a device.
pub fn drop_meaningless_special(facts: &mut Fields) {
    if !facts.get(Field::FileMode).is_some_and(|mode| matches!(mode & S_IFMT, S_IFBLK | S_IFCHR)) {
        facts.remove(Field::Special);
    }
}
