//! Running a program and judging how it ended.

use std::ffi::OsStr;
use std::fs::File;
use std::io::Read;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

/// The `iotape` that was built with the running test or benchmark.
pub fn iotape_path() -> PathBuf {
    let program = std::env::current_exe().expect("the test program's path");
    program.ancestors().nth(2).expect("the build directory").join("iotape")
}

/// A program to run, with empty standard input and a time limit.
#[must_use]
pub struct Run {
    command: Command,
    timeout: Duration,
}

/// How a program ended.
#[derive(Debug)]
pub struct Finished {
    /// Its exit status, or 128 plus the signal that ended it.
    pub status: i32,
    /// Its standard output, with U+FFFD for bytes that are not UTF-8.
    pub stdout: String,
    /// Its standard output as it was.
    pub stdout_bytes: Vec<u8>,
    /// Its standard error.
    pub stderr: String,
}

impl Finished {
    /// Standard output as one JSON document.
    #[track_caller]
    pub fn json(&self) -> serde_json::Value {
        serde_json::from_str(&self.stdout)
            .unwrap_or_else(|error| panic!("{error}:\n{}", self.stdout))
    }
}

impl Run {
    /// Runs `program`.
    pub fn new(program: impl AsRef<OsStr>) -> Run {
        let mut command = Command::new(program);
        command.stdin(Stdio::null());
        Run { command, timeout: Duration::from_secs(600) }
    }

    /// Adds an argument.
    pub fn arg(mut self, arg: impl AsRef<OsStr>) -> Run {
        self.command.arg(arg);
        self
    }

    /// Adds arguments.
    pub fn args<S: AsRef<OsStr>>(mut self, args: impl IntoIterator<Item = S>) -> Run {
        self.command.args(args);
        self
    }

    /// Sets a variable.
    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Run {
        self.command.env(name, value);
        self
    }

    /// Sets the working directory.
    pub fn current_dir(mut self, directory: impl AsRef<Path>) -> Run {
        self.command.current_dir(directory);
        self
    }

    /// Takes standard input from a file.
    pub fn stdin(mut self, path: impl AsRef<Path>) -> Run {
        self.command.stdin(File::open(path).expect("the input file"));
        self
    }

    /// Changes the time limit, which is there to turn a hang into a failure.
    pub fn timeout(self, timeout: Duration) -> Run {
        Run { timeout, ..self }
    }

    /// The command, for a test that manages the process itself.
    pub fn into_command(self) -> Command {
        self.command
    }

    /// Runs it to its end.
    #[track_caller]
    pub fn finish(mut self) -> Finished {
        self.wait()
    }

    /// Runs it; it must exit with 0.
    #[track_caller]
    pub fn ok(self) -> Finished {
        self.exits(0)
    }

    /// Runs it; it must exit with `status`.
    #[track_caller]
    pub fn exits(mut self, status: i32) -> Finished {
        let finished = self.wait();
        let Finished { stdout, stderr, .. } = &finished;
        assert_eq!(finished.status, status, "{:?}\n{stdout}\n{stderr}", self.command);
        finished
    }

    /// Runs it; it must exit with 2, and say `message` on standard error.
    #[track_caller]
    pub fn refused(self, message: &str) -> Finished {
        let finished = self.exits(2);
        assert!(finished.stderr.contains(message), "no {message:?} in: {}", finished.stderr);
        finished
    }

    #[track_caller]
    fn wait(&mut self) -> Finished {
        // The streams are pipes, as a user's would be, and are drained so that none fills.
        self.command.stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child =
            self.command.spawn().unwrap_or_else(|error| panic!("{:?}: {error}", self.command));
        let stdout = drain(child.stdout.take().expect("a pipe"));
        let stderr = drain(child.stderr.take().expect("a pipe"));
        let status = wait_until(&mut child, Instant::now() + self.timeout);
        let status = status.unwrap_or_else(|| panic!("{:?} hung", self.command));
        let stdout_bytes = stdout();
        Finished {
            status,
            stdout: String::from_utf8_lossy(&stdout_bytes).into(),
            stdout_bytes,
            stderr: String::from_utf8_lossy(&stderr()).into(),
        }
    }
}

fn drain(mut pipe: impl Read + Send + 'static) -> impl FnOnce() -> Vec<u8> {
    let reader = std::thread::spawn(move || {
        let mut bytes = Vec::new();
        pipe.read_to_end(&mut bytes).expect("the program's output");
        bytes
    });
    || reader.join().expect("the reading thread")
}

fn wait_until(child: &mut Child, deadline: Instant) -> Option<i32> {
    while Instant::now() < deadline {
        if let Some(status) = child.try_wait().expect("the child's status") {
            return status.code().or(status.signal().map(|signal| 128 + signal));
        }
        std::thread::sleep(Duration::from_millis(2));
    }
    let _ = child.kill();
    let _ = child.wait();
    None
}
