//! Loop devices of the tests' own.

use crate::{Run, Scratch};
use std::path::PathBuf;

/// A loop device on an image in a scratch folder. Dropping it unmounts and detaches it.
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

    /// Makes an ext4 file system on it, mounts that beside the image, and gives the folder.
    pub fn mount_ext4(&mut self) -> PathBuf {
        let folder = self.image.with_extension("mounted");
        std::fs::create_dir(&folder).expect("a mount point");
        Run::new("mkfs.ext4")
            .args(["-q", "-b4096", "-E", "lazy_itable_init=0,lazy_journal_init=0", &self.path])
            .ok();
        Run::new("mount").arg(&self.path).arg(&folder).ok();
        self.mounted.insert(folder).clone()
    }
}

impl Drop for LoopDevice {
    fn drop(&mut self) {
        if let Some(folder) = &self.mounted {
            Run::new("umount").arg("--lazy").arg(folder).finish();
        }
        Run::new("losetup").args(["--detach", &self.path]).finish();
    }
}
