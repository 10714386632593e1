//! Starts a command and holds it just before `execve`, so that a recorder can attach without a race.
//!
//! [`Launch::hold`] gives a [`Held`] process, and [`Held::release`] a running [`Child`]. From the
//! moment it is held, the first call of the table that the process makes is the command's `execve`.

mod fork;
pub(crate) mod signals;
mod user;

pub use signals::keep_sigusr1;
pub use user::User;

use iotape_model::{Pid, escape};
use rustix::fs::Access;
use rustix::process::{self, Signal, WaitOptions};
use std::env;
use std::ffi::{OsStr, OsString};
use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// Why a command could not be started.
#[derive(Debug, thiserror::Error)]
pub enum LaunchError {
    /// There is no such program.
    #[error("cannot run {0}: no such program; check its name, or give its path")]
    NotFound(String),
    /// The kernel refused to run it.
    #[error("cannot run {program}: {cause}")]
    Exec {
        /// The program, as it was given.
        program: String,
        /// The reason.
        cause: io::Error,
    },
    /// `--user` names nobody.
    #[error("--user {0}: no such user")]
    NoSuchUser(String),
    /// The ids could not be changed.
    #[error("cannot run the command as another user: {0}; --user needs root")]
    SwitchUser(io::Error),
    /// The seccomp filter was refused.
    #[error("cannot install a seccomp filter: {0}")]
    Filter(io::Error),
    /// No process could be made.
    #[error("cannot start a process: {0}")]
    Fork(io::Error),
}

/// A command to run.
#[derive(Clone, Debug, Default)]
pub struct Launch {
    /// The program and its arguments.
    pub command: Vec<OsString>,
    /// Whom to run it as.
    pub user: Option<User>,
}

impl Launch {
    /// Makes the process, with the signal dispositions that iotape itself was started with.
    pub fn hold(&self) -> Result<Held, LaunchError> {
        self.hold_filtered(&[])
    }

    /// As [`Launch::hold`]. Once released, the process installs `filter` unless it is empty.
    pub(crate) fn hold_filtered(&self, filter: &[libc::sock_filter]) -> Result<Held, LaunchError> {
        let name = self.command.first().map_or(OsStr::new(""), OsString::as_os_str);
        let program = escape(name.as_bytes()).to_string();
        let path = find_program(name).ok_or_else(|| LaunchError::NotFound(program.clone()))?;
        Held::start(self, program, path, filter)
    }
}

/// Searches `PATH` here rather than in the child, whose attempts would be in the trace.
fn find_program(name: &OsStr) -> Option<PathBuf> {
    if name.as_bytes().contains(&b'/') {
        return Some(name.into());
    }
    let search = env::var_os("PATH").unwrap_or_else(|| "/usr/local/bin:/usr/bin:/bin".into());
    let files = || env::split_paths(&search).map(|dir| dir.join(name)).filter(|p| p.is_file());
    let runnable = |path: &PathBuf| rustix::fs::access(path, Access::EXEC_OK).is_ok();
    files().find(runnable).or_else(|| files().next())
}

/// A process that waits to run its command. Dropping it ends the process.
#[derive(Debug)]
pub struct Held {
    pid: Pid,
    program: String,
    path: PathBuf,
    gate: Option<PipeWriter>,
    report: PipeReader,
}

impl Held {
    fn start(
        launch: &Launch,
        program: String,
        path: PathBuf,
        filter: &[libc::sock_filter],
    ) -> Result<Held, LaunchError> {
        let (pid, gate, report) = fork::start(launch, &path, filter).map_err(LaunchError::Fork)?;
        let mut held = Held { pid, program, path, gate: Some(gate), report };
        held.read_report()?;
        Ok(held)
    }

    /// A process with no command. Once released it makes some `lseek` calls that do nothing, for a
    /// recorder to time, and exits.
    pub(crate) fn rehearsal(filter: &[libc::sock_filter]) -> Result<Held, LaunchError> {
        Held::start(&Launch::default(), String::new(), PathBuf::new(), filter)
    }

    /// The process's id.
    pub fn pid(&self) -> Pid {
        self.pid
    }

    /// Lets the command run, and returns once its `execve` has succeeded or failed.
    ///
    /// From now until the command ends, iotape survives SIGINT, SIGQUIT, SIGHUP, SIGTERM, SIGUSR1
    /// and SIGUSR2, and passes on those that the command did not get from the terminal itself.
    pub fn release(mut self) -> Result<Child, LaunchError> {
        let child = self.open_gate()?;
        self.gate = None;
        Ok(child)
    }

    /// As [`Held::release`], for a process that a tracer reaps, also if it fails.
    pub(crate) fn release_traced(mut self) -> Result<Child, LaunchError> {
        let child = self.open_gate();
        self.gate = None;
        child
    }

    fn open_gate(&mut self) -> Result<Child, LaunchError> {
        let is_command = !self.program.is_empty();
        let forwarding = is_command.then(|| signals::Forwarding::to(self.pid));
        if let Some(gate) = &mut self.gate {
            // If the process was killed while held, its status tells.
            let _ = gate.write_all(&[1]);
        }
        self.read_report()?;
        Ok(Child { pid: self.pid, status: None, forwarding })
    }

    /// Waits for the process's next report. The pipe closes on `execve`.
    fn read_report(&mut self) -> Result<(), LaunchError> {
        let mut report = [0; 2];
        if self.report.read_exact(&mut report).is_err() {
            return Ok(());
        }
        let cause = io::Error::from_raw_os_error(report[1].into());
        Err(match report[0] {
            fork::READY => return Ok(()),
            fork::USER_FAILED => LaunchError::SwitchUser(cause),
            fork::FILTER_FAILED => LaunchError::Filter(cause),
            _ => exec_error(&self.program, &self.path, cause),
        })
    }
}

fn exec_error(program: &str, path: &Path, cause: io::Error) -> LaunchError {
    let program = program.to_owned();
    match cause.kind() {
        io::ErrorKind::NotFound if path.exists() => LaunchError::Exec {
            program,
            cause: io::Error::other("the interpreter that it names does not exist"),
        },
        io::ErrorKind::NotFound => LaunchError::NotFound(program),
        _ => LaunchError::Exec { program, cause },
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        if let (Some(_), Some(pid)) = (self.gate.take(), raw(self.pid)) {
            // A tracer may have reaped it, and then its id is no longer ours to signal.
            if let Ok(None) = process::waitpid(Some(pid), WaitOptions::NOHANG) {
                let _ = process::kill_process(pid, Signal::KILL);
                let _ = process::waitpid(Some(pid), WaitOptions::empty());
            }
        }
    }
}

/// A running command. Dropping it leaves it running.
#[derive(Debug)]
pub struct Child {
    pid: Pid,
    status: Option<i32>,
    forwarding: Option<signals::Forwarding>,
}

impl Child {
    /// The process's id.
    pub fn pid(&self) -> Pid {
        self.pid
    }

    /// The command's status as a shell gives it, if it has ended.
    pub fn try_wait(&mut self) -> io::Result<Option<u8>> {
        self.reap(WaitOptions::NOHANG)
    }

    /// Waits for the command, and gives its status as a shell does: 128 + N after signal N.
    pub fn wait(&mut self) -> io::Result<u8> {
        loop {
            if let Some(status) = self.reap(WaitOptions::empty())? {
                return Ok(status);
            }
        }
    }

    /// How many times SIGINT, SIGQUIT, SIGHUP or SIGTERM came after the command had ended, or
    /// SIGINT while it ran. A recorder that waits for the command's orphans can give up on these.
    pub fn interruptions(&self) -> u32 {
        self.forwarding.as_ref().map_or(0, signals::Forwarding::interruptions)
    }

    /// Notes the status that a tracer took.
    pub(crate) fn ended(&mut self, status: i32) {
        self.status = Some(status);
        self.forwarding.iter().for_each(signals::Forwarding::stop);
    }

    fn reap(&mut self, options: WaitOptions) -> io::Result<Option<u8>> {
        if self.status.is_none() {
            let waited = rustix::io::retry_on_intr(|| process::waitpid(raw(self.pid), options))?;
            if let Some((_, status)) = waited {
                self.ended(status.as_raw());
            }
        }
        Ok(self.status.map(shell_status))
    }
}

/// A status from `wait`, as a shell gives it.
pub fn shell_status(status: i32) -> u8 {
    if libc::WIFSIGNALED(status) {
        128 + libc::WTERMSIG(status) as u8
    } else {
        libc::WEXITSTATUS(status) as u8
    }
}

fn raw(pid: Pid) -> Option<process::Pid> {
    process::Pid::from_raw(pid.0 as i32)
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::fs;
    use std::os::unix::fs::PermissionsExt;

    fn launch(words: &[&str]) -> Launch {
        Launch { command: words.iter().map(OsString::from).collect(), user: None }
    }

    fn run(words: &[&str]) -> Result<u8, LaunchError> {
        Ok(launch(words).hold()?.release()?.wait().unwrap())
    }

    #[test]
    fn the_status_is_the_shells() {
        assert_eq!(run(&["sh", "-c", "exit 7"]).unwrap(), 7);
        assert_eq!(run(&["sh", "-c", "kill -PIPE $$"]).unwrap(), 141);
    }

    #[test]
    fn a_command_that_is_never_released_never_runs() {
        let directory = tempfile::tempdir().unwrap();
        let mark = directory.path().join("ran");
        let held = launch(&["touch", mark.to_str().unwrap()]).hold().unwrap();
        let process = format!("/proc/{}", held.pid());
        drop(held);
        assert!(!Path::new(&process).exists() && !mark.exists());
    }

    #[test]
    fn each_reason_not_to_run_has_its_own_message() {
        let directory = tempfile::tempdir().unwrap();
        let script = |name: &str, text: &str, mode| {
            let path = directory.path().join(name);
            // Written by another process: a fork in a parallel test would keep it open and busy.
            run(&["sh", "-c", "printf %s \"$1\" > \"$0\"", path.to_str().unwrap(), text]).unwrap();
            fs::set_permissions(&path, fs::Permissions::from_mode(mode)).unwrap();
            run(&[path.to_str().unwrap()]).map_err(|error| error.to_string())
        };
        assert!(matches!(run(&["no-such-program"]), Err(LaunchError::NotFound(_))));
        assert!(matches!(run(&["/no/such/program"]), Err(LaunchError::NotFound(_))));
        assert!(script("plain", "exit 0", 0o644).unwrap_err().contains("Permission denied"));
        assert!(script("orphan", "#!/no/shell\n", 0o755).unwrap_err().contains("interpreter"));
        assert_eq!(script("bare", "exit 3", 0o755), Ok(3));
    }
}
