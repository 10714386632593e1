//! Loop devices of the tests' own.

use crate::{Run, Scratch};
use std::path::PathBuf;

/// A loop device on an image in a scratch directory. Dropping it unmounts and detaches it.
pub struct LoopDevice {
    /// Its node, such as `/dev/loop3`.
    pub path: String,
    /// Its image.
    pub image: PathBuf,
    mounted: Option<PathBuf>,
}

impl LoopDevice {
    /// A device of `mib` MiB of zeros, on the image `name`.
    pub fn new(scratch: &Scratch, name: &str, mib: u64) -> LoopDevice {
        let image = scratch.join(name);
        std::fs::File::create(&image).and_then(|file| file.set_len(mib << 20)).expect("an image");
        let path =
            scratch.run("losetup").args(["--find", "--show"]).arg(&image).ok().stdout.trim().into();
        LoopDevice { path, image, mounted: None }
    }

    /// Its name without `/dev/`.
    pub fn name(&self) -> &str {
        self.path.trim_start_matches("/dev/")
    }

    /// Makes an ext4 file system on it, mounts that beside the image, and gives the directory.
    pub fn mount_ext4(&mut self) -> PathBuf {
        self.mount(&["mkfs.ext4", "-q", "-b4096", "-E", "lazy_itable_init=0,lazy_journal_init=0"])
    }

    /// The same for the file system that the command `mkfs` makes, given the device.
    pub fn mount(&mut self, mkfs: &[&str]) -> PathBuf {
        let directory = self.image.with_extension("mounted");
        std::fs::create_dir(&directory).expect("a mount point");
        Run::new(mkfs[0]).args(&mkfs[1..]).arg(&self.path).ok();
        Run::new("mount").arg(&self.path).arg(&directory).ok();
        self.mounted.insert(directory).clone()
    }
}

impl Drop for LoopDevice {
    fn drop(&mut self) {
        if let Some(directory) = &self.mounted {
            Run::new("umount").arg("--lazy").arg(directory).finish();
        }
        Run::new("losetup").args(["--detach", &self.path]).finish();
    }
}
