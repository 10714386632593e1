//! A real file system on a device with a chosen timing, from `tools/slow-disk`.

use crate::{Need, Run, checkout};
use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Child, Stdio};

/// A fresh file system on a loop device of its own. Dropping it removes both.
pub struct SlowDisk {
    /// Where it is mounted.
    pub directory: PathBuf,
    /// Its device's node, such as `/dev/loop3`.
    pub device: String,
    /// The tool, whose command lasts until its standard input is closed.
    tool: Child,
}

impl SlowDisk {
    /// What a case needs to make one.
    pub const NEEDS: [Need; 3] =
        [Need::Root, Need::File("/dev/fuse"), Need::File("/usr/include/fuse3/fuse.h")];

    /// A disk with these options of `tools/slow-disk`, such as `["--latency", "1000"]`.
    pub fn new(options: &[&str]) -> SlowDisk {
        let script = r#"printf '%s\n' "$DISK_DIR" "$DISK_DEVICE"; exec cat > /dev/null"#;
        let run = Run::new(checkout("tools/slow-disk")).args(options);
        let mut command = run.args(["--", "sh", "-c", script]).into_command();
        let mut tool =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().expect("tools/slow-disk");
        let mut lines = BufReader::new(tool.stdout.take().expect("a pipe")).lines();
        let mut line = || lines.next().and_then(Result::ok).expect("a slow disk");
        SlowDisk { directory: line().into(), device: line(), tool }
    }

    /// The device's name without `/dev/`.
    pub fn name(&self) -> &str {
        self.device.trim_start_matches("/dev/")
    }

    /// What the device has done so far.
    pub fn counters(&self) -> DiskCounters {
        let stat = std::fs::read_to_string(format!("/sys/block/{}/stat", self.name()));
        let stat = stat.expect("the device's counters");
        let column = |at| stat.split_whitespace().nth(at).and_then(|word| word.parse().ok());
        let [reads, sectors_read, sectors_written, flushes]: [u64; 4] =
            [0, 2, 6, 15].map(|at| column(at).expect("a counter"));
        DiskCounters {
            reads,
            bytes_read: sectors_read * 512,
            bytes_written: sectors_written * 512,
            flushes,
        }
    }

    /// Mounts the file system again, so that none of its pages, inodes or dentries is cached.
    pub fn remount(&self) {
        Run::new("umount").arg(&self.directory).ok();
        Run::new("mount").arg(&self.device).arg(&self.directory).ok();
    }
}

impl Drop for SlowDisk {
    fn drop(&mut self) {
        // Waiting closes the tool's standard input first.
        let _ = self.tool.wait();
    }
}

/// A device's own counts.
#[derive(Clone, Copy, Debug, Default)]
pub struct DiskCounters {
    /// The requests that read.
    pub reads: u64,
    /// Their bytes.
    pub bytes_read: u64,
    /// The bytes of the requests that wrote.
    pub bytes_written: u64,
    /// The cache flushes.
    pub flushes: u64,
}

impl DiskCounters {
    /// What was done after `earlier`.
    pub fn since(self, earlier: DiskCounters) -> DiskCounters {
        DiskCounters {
            reads: self.reads.saturating_sub(earlier.reads),
            bytes_read: self.bytes_read.saturating_sub(earlier.bytes_read),
            bytes_written: self.bytes_written.saturating_sub(earlier.bytes_written),
            flushes: self.flushes.saturating_sub(earlier.flushes),
        }
    }
}
