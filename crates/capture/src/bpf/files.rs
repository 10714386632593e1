//! What the kernel side says about an open file, as attributes and a path.

use super::records::{Attributes, OpenFile};
use crate::convention::keep_special_of_devices;
use iotape_model::constants::{S_IFBLK, S_IFDIR, S_IFMT, S_IFREG};
use iotape_model::{Arch, Bytes, Field, Fields};

/// Its files have no pages of their own, whatever is cached of the files beneath.
const OVERLAY_MAGIC: u32 = 0x794c_7630;

/// The fields for device, inode, mode, size and position.
pub type FactFields = [Field; 5];
pub const FIRST: FactFields =
    [Field::Device, Field::Inode, Field::FileMode, Field::Size, Field::Position];
pub const SECOND: FactFields =
    [Field::Device2, Field::Inode2, Field::FileMode2, Field::Size2, Field::Position2];

impl Attributes {
    /// Whether the file has bytes at offsets, as a pipe or a terminal has not.
    #[inline]
    pub fn is_storage(&self) -> bool {
        matches!(i64::from(self.mode) & S_IFMT, S_IFREG | S_IFBLK)
    }

    #[inline]
    pub fn put(
        &self,
        [device, inode, mode, size, position]: FactFields,
        with_position: bool,
        fields: &mut Fields,
    ) {
        fields.set(device, self.device.into());
        fields.set(inode, self.inode as i64);
        fields.set(mode, self.mode.into());
        if self.is_storage() || i64::from(self.mode) & S_IFMT == S_IFDIR {
            fields.set(size, self.size);
        }
        if self.is_storage() && with_position {
            fields.set(position, self.position);
        }
    }
}

/// An open file, with the names of its path.
pub struct Described<'a> {
    pub file: OpenFile,
    names: &'a [u8],
}

impl<'a> Described<'a> {
    pub fn read(bytes: &'a [u8]) -> Option<Described<'a>> {
        let (file, names) = bytes.split_at_checked(size_of::<OpenFile>())?;
        Some(Described { file: bytemuck::pod_read_unaligned(file), names })
    }

    pub fn put_attributes(&self, fields: &mut Fields) {
        let file = &self.file;
        file.attributes.put(FIRST, true, fields);
        if iotape_model::counts_blocks_in_inode(file.file_system.into()) {
            fields.set(Field::Blocks, file.blocks as i64);
        }
        fields.set(Field::Links, file.links.into());
        fields.set(Field::FileSystem, file.file_system.into());
        fields.set(Field::OpenFlags, Arch::HOST.canonical_open_flags(file.flags.into()));
        fields.set(Field::Special, file.special.into());
        keep_special_of_devices(fields);
        if file.attributes.is_storage() && file.file_system != OVERLAY_MAGIC {
            let cached = file.cached_pages.saturating_mul(rustix::param::page_size() as u64);
            fields.set(Field::Cached, (cached as i64).min(file.attributes.size));
        }
    }

    /// The path as `/proc/PID/fd` shows it, if the file has one that is not too long.
    pub fn path(&self) -> Option<Bytes> {
        if self.file.has_path == 0 {
            return None;
        }
        let mut path = Vec::with_capacity(self.names.len() + 1);
        for name in downwards(self.names) {
            path.push(b'/');
            path.extend(name);
        }
        if path.is_empty() {
            path.push(b'/');
        }
        if self.file.links == 0 {
            path.extend(b" (deleted)");
        }
        Some(path.into())
    }

    /// Whether `spelled` leads to the file name by name, with no link or `..` on the way.
    pub fn is_plainly(&self, spelled: &[u8]) -> bool {
        let names = match spelled.first() {
            Some(b'/') => Some(self.names),
            _ => usize::try_from(self.file.below_start).ok().and_then(|end| self.names.get(..end)),
        };
        let steps = spelled.split(|&byte| byte == b'/').filter(|step| !matches!(*step, b"" | b"."));
        names.is_some_and(|names| downwards(names).eq(steps))
    }
}

fn downwards(names: &[u8]) -> impl Iterator<Item = &[u8]> {
    names.rsplit(|&byte| byte == 0).filter(|name| !name.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;
    use bytemuck::Zeroable;

    #[test]
    fn a_spelling_is_plain_only_if_it_has_the_kernel_s_names_from_where_it_starts() {
        let file = OpenFile { has_path: 1, links: 1, below_start: 6, ..OpenFile::zeroed() };
        let opened = Described { file, names: b"f\0a\0x\0home\0" };
        assert_eq!(opened.path(), Some("/home/x/a/f".into()));
        for plain in ["/home/x/a/f", "x/a/f", "./x//a/f"] {
            assert!(opened.is_plainly(plain.as_bytes()), "{plain}");
        }
        for indirect in ["a/f", "/x/a/f", "x/a/../a/f", "x/a/link"] {
            assert!(!opened.is_plainly(indirect.as_bytes()), "{indirect}");
        }
    }
}
