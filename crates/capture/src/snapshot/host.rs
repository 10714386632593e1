//! The attributes for a recording's header.

use super::{Root, status};
use iotape_model::{Bytes, Header, Nanos, Origin, Pid, Tid};
use std::ffi::CStr;
use std::fs;
use std::time::SystemTime;

/// A header with this host's attributes, for a trace whose time 0 is now.
pub fn header(origin: Origin) -> Header {
    let system = rustix::system::uname();
    let text = |text: &CStr| Some(Bytes::from(text.to_bytes()));
    let now = SystemTime::UNIX_EPOCH.elapsed().ok();
    Header {
        origin,
        wall_clock: now.map(|now| Nanos(now.as_nanos() as u64)),
        host: text(system.nodename()),
        kernel: text(system.release()),
        architecture: text(system.machine()),
        cpus: online_cpus(),
        ..Header::default()
    }
}

/// Sets the header's program, working directory, umask and user from the first process. With a
/// `command` the process is a held one; with none, it was running.
pub fn describe_process(header: &mut Header, pid: Pid, command: &[std::ffi::OsString]) {
    let tid = Tid(pid.0);
    header.cwd = Root::of(tid).ok().and_then(|root| root.link(tid, "cwd"));
    header.umask = status(tid, "Umask").and_then(|mask| u32::from_str_radix(&mask, 8).ok());
    header.uid = status(tid, "Uid").and_then(|uid| uid.parse().ok());
    header.attached = command.is_empty();
    let program = match command.first() {
        Some(program) => Some(program.as_os_str().into()),
        None => program_of(pid),
    };
    header.command = program.into_iter().collect();
}

/// The name of a running process's executable. Its `argv[0]` will not do: a process can write
/// anything there, and servers put their arguments and their clients' names in it.
pub(super) fn program_of(pid: Pid) -> Option<Bytes> {
    let executable = fs::read_link(format!("/proc/{pid}/exe")).ok()?;
    let name = executable.file_name()?.as_encoded_bytes();
    Some(name.strip_suffix(b" (deleted)").unwrap_or(name).into())
}

/// The whole command line of a running process.
pub fn command_line(pid: Pid) -> Vec<Bytes> {
    let line = fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
    // A program that sets its own title pads it with zeroes.
    let end = line.iter().rposition(|&byte| byte != 0);
    let words = end.map(|end| line[..=end].split(|&byte| byte == 0).map(Bytes::from));
    words.into_iter().flatten().collect()
}

fn online_cpus() -> Option<u32> {
    let list = fs::read_to_string("/sys/devices/system/cpu/online").ok()?;
    let count = |range: &str| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        (last.parse::<u32>().ok()? + 1).checked_sub(first.parse().ok()?)
    };
    list.trim().split(',').map(count).sum()
}
