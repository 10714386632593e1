//! Tells what a file is from its mode, its file system, or failing those its name.

use iotape_model::constants::*;
use iotape_model::{Device, Field, Fields, FileKind};

/// The sort of file system that a file is on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Realm {
    /// The root folder, whose children decide by their names.
    Root,
    Storage,
    Devices,
    /// The folders of `/dev` in which each name is a disk.
    Disks,
    Terminals,
    Proc,
    Sys,
}

impl Realm {
    /// The realm of `name` in a folder of this realm, and what it probably is.
    pub fn child(self, name: &[u8]) -> (Realm, FileKind) {
        match (self, name) {
            (Realm::Root, b"proc") => (Realm::Proc, FileKind::Folder),
            (Realm::Root, b"sys") => (Realm::Sys, FileKind::Folder),
            (Realm::Root, b"dev") => (Realm::Devices, FileKind::Folder),
            (Realm::Root, _) => (Realm::Storage, FileKind::Regular),
            (Realm::Devices, b"shm" | b"hugepages") => (Realm::Storage, FileKind::Folder),
            (Realm::Devices, b"pts") => (Realm::Terminals, FileKind::Folder),
            (Realm::Devices, b"fd") => (Realm::Proc, FileKind::Folder),
            (Realm::Devices, b"stdin" | b"stdout" | b"stderr") => (Realm::Proc, FileKind::Symlink),
            (Realm::Devices, b"mapper" | b"disk" | b"md" | b"block" | b"zvol") => {
                (Realm::Disks, FileKind::Folder)
            }
            (Realm::Disks, b"control") => (Realm::Disks, FileKind::CharDevice),
            (Realm::Disks, _) => (Realm::Disks, FileKind::BlockDevice),
            (Realm::Devices, _) => (Realm::Devices, device_kind(name)),
            (realm, _) => (realm, FileKind::Regular),
        }
    }

    /// The kind of all that is in the realm, if the kernel makes up its files.
    #[inline]
    pub fn kind(self) -> Option<FileKind> {
        match self {
            Realm::Proc => Some(FileKind::Proc),
            Realm::Sys => Some(FileKind::Sys),
            Realm::Terminals => Some(FileKind::Terminal),
            Realm::Root | Realm::Storage | Realm::Devices | Realm::Disks => None,
        }
    }

    /// From the magic number that `statfs` gives, if the kernel makes up that file system's files.
    pub fn from_magic(magic: i64) -> Option<Realm> {
        match magic & 0xffff_ffff {
            0x9fa0 => Some(Realm::Proc),
            0x1cd1 => Some(Realm::Terminals),
            // sysfs, cgroup, cgroup2, debugfs, tracefs, securityfs, selinuxfs, bpf, nsfs, mqueue
            0x6265_6572 | 0x27_e0eb | 0x6367_7270 | 0x6462_6720 | 0x7472_6163 | 0x7363_6673
            | 0xf97c_ff8c | 0xcafe_4a11 | 0x6e73_6673 | 0x1980_0202 => Some(Realm::Sys),
            _ => None,
        }
    }

    /// The same from a file system's type.
    pub fn from_type(name: &[u8]) -> Option<Realm> {
        match name {
            b"proc" => Some(Realm::Proc),
            b"devpts" => Some(Realm::Terminals),
            b"sysfs" | b"cgroup" | b"cgroup2" | b"debugfs" | b"tracefs" => Some(Realm::Sys),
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

/// The kind that the facts about a call's first file give.
pub fn from_facts(facts: &Fields) -> Option<FileKind> {
    let kind = from_mode(facts.get(Field::FileMode)?)?;
    let major = facts.get(Field::Special).map(|number| Device::from_kernel(number as u32).major);
    let terminal = kind == FileKind::CharDevice && matches!(major, Some(4 | 5 | 136..=143));
    Some(if terminal { FileKind::Terminal } else { kind })
}

pub fn from_mode(mode: i64) -> Option<FileKind> {
    match mode & S_IFMT {
        S_IFREG => Some(FileKind::Regular),
        S_IFDIR => Some(FileKind::Folder),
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
