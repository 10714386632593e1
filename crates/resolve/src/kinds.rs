//! Tells what a file is from its mode, its file system, or failing those its name.

use iotape_model::constants::*;
use iotape_model::{Device, Field, Fields, FileKind};

/// The sort of file system that a file is on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileSystemClass {
    /// The root directory, whose children decide by their names.
    Root,
    Storage,
    Devices,
    /// The directories of `/dev` in which each name is a disk.
    Disks,
    Terminals,
    Proc,
    Sys,
}

impl FileSystemClass {
    /// The class of `name` in a directory of this class, and what it probably is.
    pub fn child(self, name: &[u8]) -> (FileSystemClass, FileKind) {
        match (self, name) {
            (FileSystemClass::Root, b"proc") => (FileSystemClass::Proc, FileKind::Directory),
            (FileSystemClass::Root, b"sys") => (FileSystemClass::Sys, FileKind::Directory),
            (FileSystemClass::Root, b"dev") => (FileSystemClass::Devices, FileKind::Directory),
            (FileSystemClass::Root, _) => (FileSystemClass::Storage, FileKind::Regular),
            (FileSystemClass::Devices, b"shm" | b"hugepages") => {
                (FileSystemClass::Storage, FileKind::Directory)
            }
            (FileSystemClass::Devices, b"pts") => (FileSystemClass::Terminals, FileKind::Directory),
            (FileSystemClass::Devices, b"fd") => (FileSystemClass::Proc, FileKind::Directory),
            (FileSystemClass::Devices, b"stdin" | b"stdout" | b"stderr") => {
                (FileSystemClass::Proc, FileKind::Symlink)
            }
            (FileSystemClass::Devices, b"mapper" | b"disk" | b"md" | b"block" | b"zvol") => {
                (FileSystemClass::Disks, FileKind::Directory)
            }
            (FileSystemClass::Disks, b"control") => (FileSystemClass::Disks, FileKind::CharDevice),
            (FileSystemClass::Disks, _) => (FileSystemClass::Disks, FileKind::BlockDevice),
            (FileSystemClass::Devices, _) => (FileSystemClass::Devices, device_kind(name)),
            (class, _) => (class, FileKind::Regular),
        }
    }

    /// The class of an absolute path, going by its names alone.
    pub fn at(path: &[u8]) -> FileSystemClass {
        iotape_model::path::components(path)
            .fold(FileSystemClass::Root, |class, name| class.child(name).0)
    }

    /// The kind of all that is in the class, if the kernel makes up its files.
    #[inline]
    pub fn kind(self) -> Option<FileKind> {
        match self {
            FileSystemClass::Proc => Some(FileKind::Proc),
            FileSystemClass::Sys => Some(FileKind::Sys),
            FileSystemClass::Terminals => Some(FileKind::Terminal),
            FileSystemClass::Root
            | FileSystemClass::Storage
            | FileSystemClass::Devices
            | FileSystemClass::Disks => None,
        }
    }

    /// From the magic number that `statfs` gives, if the kernel makes up that file system's files.
    pub fn from_magic(magic: i64) -> Option<FileSystemClass> {
        match magic & 0xffff_ffff {
            0x9fa0 => Some(FileSystemClass::Proc),
            0x1cd1 => Some(FileSystemClass::Terminals),
            // sysfs, cgroup, cgroup2, debugfs, tracefs, securityfs, selinuxfs, bpf, nsfs, mqueue
            0x6265_6572 | 0x27_e0eb | 0x6367_7270 | 0x6462_6720 | 0x7472_6163 | 0x7363_6673
            | 0xf97c_ff8c | 0xcafe_4a11 | 0x6e73_6673 | 0x1980_0202 => Some(FileSystemClass::Sys),
            _ => None,
        }
    }

    /// The same from a file system's type.
    pub fn from_type(name: &[u8]) -> Option<FileSystemClass> {
        match name {
            b"proc" => Some(FileSystemClass::Proc),
            b"devpts" => Some(FileSystemClass::Terminals),
            b"sysfs" | b"cgroup" | b"cgroup2" | b"debugfs" | b"tracefs" => {
                Some(FileSystemClass::Sys)
            }
            _ => None,
        }
    }
}

fn device_kind(name: &[u8]) -> FileKind {
    const DISKS: [&[u8]; 20] = [
        b"sd", b"vd", b"xvd", b"hd", b"loop", b"dm-", b"md", b"nbd", b"mmcblk", b"ram", b"zram",
        b"pmem", b"rbd", b"drbd", b"nullb", b"sr", b"bcache", b"dasd", b"ublkb", b"zd",
    ];
    let namespace = name.strip_prefix(b"nvme").is_some_and(|rest| rest.contains(&b'n'));
    let disk = DISKS.iter().any(|prefix| name.starts_with(prefix)) && !name.ends_with(b"control");
    if name.starts_with(b"tty") || matches!(name, b"console" | b"ptmx") {
        FileKind::Terminal
    } else if disk || namespace {
        FileKind::BlockDevice
    } else {
        FileKind::CharDevice
    }
}

/// The kind that the attributes of a call's first file give.
pub fn from_attributes(attributes: &Fields) -> Option<FileKind> {
    let kind = from_mode(attributes.get(Field::FileMode)?)?;
    let major =
        attributes.get(Field::Special).map(|number| Device::from_kernel(number as u32).major);
    let terminal = kind == FileKind::CharDevice && matches!(major, Some(4 | 5 | 136..=143));
    Some(if terminal { FileKind::Terminal } else { kind })
}

pub fn from_mode(mode: i64) -> Option<FileKind> {
    match mode & S_IFMT {
        S_IFREG => Some(FileKind::Regular),
        S_IFDIR => Some(FileKind::Directory),
        S_IFLNK => Some(FileKind::Symlink),
        S_IFBLK => Some(FileKind::BlockDevice),
        S_IFCHR => Some(FileKind::CharDevice),
        S_IFIFO => Some(FileKind::Pipe),
        S_IFSOCK => Some(FileKind::Socket),
        _ => None,
    }
}

/// What the kernel's name for a descriptor stands for.
pub enum KernelName<'a> {
    /// A file at this path.
    Path(&'a [u8]),
    /// A file that had this path, and has none now.
    Deleted(&'a [u8]),
    /// Something that never had one.
    Label(FileKind),
}

impl<'a> KernelName<'a> {
    pub fn parse(name: &'a [u8]) -> KernelName<'a> {
        let starts = |prefixes: &[&[u8]]| prefixes.iter().any(|prefix| name.starts_with(prefix));
        if starts(&[b"/memfd:", b"/[aio]", b"/SYSV", b"anon_inode", b"["]) {
            KernelName::Label(FileKind::Anonymous)
        } else if starts(&[b"/"]) {
            name.strip_suffix(b" (deleted)").map_or(KernelName::Path(name), KernelName::Deleted)
        } else if starts(&[b"pipe"]) {
            KernelName::Label(FileKind::Pipe)
        } else if starts(&[b"socket", b"TCP", b"UDP", b"UNIX", b"NETLINK", b"RAW", b"PACKET"]) {
            KernelName::Label(FileKind::Socket)
        } else {
            KernelName::Label(FileKind::Anonymous)
        }
    }
}
