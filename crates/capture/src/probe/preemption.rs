//! Whether the kernel can preempt a BPF program, which makes it skip that program for the next task.

use super::Kernel;
use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::os::unix::fs::OpenOptionsExt;
use std::sync::LazyLock;

/// Whether a task can be preempted anywhere in the kernel, and so in an fentry program. Where that
/// cannot be told, it is taken to be so.
pub fn preempts_tasks() -> bool {
    static PREEMPTS: LazyLock<bool> = LazyLock::new(|| {
        let build = rustix::system::uname().version().to_string_lossy().into_owned();
        if !build.contains("PREEMPT_DYNAMIC") {
            return build.contains("PREEMPT");
        }
        let mode = mode_in_debugfs().or_else(mode_in_log).or_else(mode_at_boot);
        !matches!(mode.as_deref(), Some("none" | "voluntary"))
    });
    *PREEMPTS
}

/// Whether a `tp_btf` program can be preempted too. Linux 7.0 guards tracepoints with fast SRCU in
/// place of disabling preemption. No type shows that change, so the one of fast SRCU stands for it.
pub fn preempts_tracepoints(kernel: &Kernel) -> bool {
    kernel.has_struct("srcu_ctr") && preempts_tasks()
}

/// The file lists the modes, with the current one in parentheses.
fn mode_in_debugfs() -> Option<String> {
    let modes = fs::read_to_string("/sys/kernel/debug/sched/preempt").ok()?;
    Some(modes.split_once('(')?.1.split_once(')')?.0.into())
}

/// The kernel logs its mode at boot and at each change.
fn mode_in_log() -> Option<String> {
    let log = File::options().read(true).custom_flags(libc::O_NONBLOCK).open("/dev/kmsg").ok()?;
    let lines = BufReader::new(log).lines().map_while(Result::ok);
    lines.filter_map(|line| Some(line.split_once(";Dynamic Preempt: ")?.1.into())).last()
}

/// The last resort, since a kernel ignores a mode that it does not support.
fn mode_at_boot() -> Option<String> {
    let line = fs::read_to_string("/proc/cmdline").ok()?;
    line.split_whitespace().rev().find_map(|word| Some(word.strip_prefix("preempt=")?.into()))
}
