//! Names what a device or an image holds, for the message that refuses it.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

const RAID: &[u8] = b"\xfc\x4e\x2b\xa9";

/// What is there, its magic bytes, and the offsets at which they can stand.
const AT_THE_START: &[(&str, &[u8], &[u64])] = &[
    ("an ext2, ext3 or ext4 file system", b"\x53\xef", &[1080]),
    ("an XFS file system", b"XFSB", &[0]),
    ("an XFS log", b"\xfe\xed\xba\xbe", &[0]),
    ("a Btrfs file system", b"_BHRfS_M", &[0x10040]),
    ("an F2FS file system", b"\x10\x20\xf5\xf2", &[1024]),
    ("an EROFS file system", b"\xe2\xe1\xf5\xe0", &[1024]),
    ("a SquashFS file system", b"hsqs", &[0]),
    ("a cramfs file system", b"\x45\x3d\xcd\x28", &[0, 512]),
    ("a JFS file system", b"JFS1", &[0x8000]),
    ("a ReiserFS file system", b"ReIsEr", &[0x10000, 0x10034]),
    ("a NILFS file system", b"\x02\0\0\0\0\0\x34\x34", &[1024]),
    ("a Minix file system", b"\x7f\x13", &[1040]),
    ("a Minix file system", b"\x8f\x13", &[1040]),
    ("a Minix file system", b"\x68\x24", &[1040]),
    ("a Minix file system", b"\x78\x24", &[1040]),
    ("a Minix file system", b"\x5a\x4d", &[1048]),
    ("an OCFS2 file system", b"OCFSV2", &[1024, 2048, 4096, 8192]),
    ("a GFS2 file system", b"\x01\x16\x19\x70", &[0x10000]),
    ("an HFS+ file system", b"H+\0\x04", &[1024]),
    ("an HFS+ file system", b"HX\0\x05", &[1024]),
    ("an APFS container", b"NXSB", &[32]),
    ("an ISO 9660 file system", b"CD001", &[0x8001]),
    ("a UDF file system", b"BEA01", &[0x8001]),
    ("a bcache or bcachefs superblock", b"\xc6\x85\x73\xf6", &[4120]),
    ("a Ceph OSD", b"bluestore block device", &[0]),
    ("an Oracle ASM disk", b"ORCLDISK", &[32]),
    ("a LUKS volume", b"LUKS\xba\xbe", &[0]),
    ("a dm-verity or dm-integrity volume", b"verity\0\0", &[0]),
    ("a dm-verity or dm-integrity volume", b"integrt\0", &[0]),
    ("a VDO volume", b"dmvdo001", &[0]),
    ("a VMFS volume", b"\x0d\xd0\x01\xc0", &[1 << 20]),
    ("an LVM physical volume", b"LABELONE", &[0, 512, 1024, 1536]),
    ("a RAID member", RAID, &[0, 4096]),
    ("swap space", b"SWAPSPACE2", &[4086, 16374, 65526]),
    ("a hibernation image", b"S1SUSPEND", &[4086, 16374, 65526]),
    ("a qcow disk image", b"QFI\xfb", &[0]),
    ("a VMDK disk image", b"KDMV", &[0]),
    ("a VHDX disk image", b"vhdxfile", &[0]),
    ("a GPT partition table", b"EFI PART", &[512, 4096]),
    ("a partition table, or a FAT or NTFS file system", b"\x55\xaa", &[510]),
];

/// What the `size` bytes of `file` hold, if that is anything known.
pub fn find(file: &File, size: u64) -> io::Result<Option<&'static str>> {
    let before_end =
        |bytes: u64, alignment: u64| size.checked_sub(bytes).map(|at| at - at % alignment);
    let at_the_end: [(&str, &[u8], _); 6] = [
        ("a RAID member", RAID, before_end(8 << 10, 4 << 10)),
        ("a RAID member", RAID, before_end(64 << 10, 64 << 10)),
        ("a RAID member", b"\xde\x11\xde\x11", before_end(512, 512)),
        ("a RAID member", b"Intel Raid ISM", before_end(1024, 512)),
        ("a GPT partition table", b"EFI PART", before_end(512, 512)),
        ("a GPT partition table", b"EFI PART", before_end(4096, 4096)),
    ];
    let start = AT_THE_START
        .iter()
        .flat_map(|&(what, magic, offsets)| offsets.iter().map(move |&at| (what, magic, at)));
    let end = at_the_end.into_iter().filter_map(|(what, magic, at)| Some((what, magic, at?)));
    // Any slot of ZFS's ring of uberblocks may be the one in use.
    let zfs =
        (128..256).map(|slot| ("a ZFS pool member", &b"\x0c\xb1\xba\0\0\0\0\0"[..], slot << 10));
    for (what, magic, at) in start.chain(end).chain(zfs) {
        let mut found = vec![0; magic.len()];
        if at + magic.len() as u64 <= size {
            file.read_exact_at(&mut found, at)?;
        }
        if found == magic {
            return Ok(Some(what));
        }
    }
    Ok(None)
}
