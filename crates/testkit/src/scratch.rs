//! A directory of a test's own.

use crate::{Run, checkout};
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use tempfile::TempDir;

/// A fresh directory, removed when it is dropped.
pub struct Scratch(TempDir);

impl Default for Scratch {
    fn default() -> Scratch {
        Scratch::new()
    }
}

impl Scratch {
    /// A directory in the usual temporary place.
    pub fn new() -> Scratch {
        Scratch::under(std::env::temp_dir())
    }

    /// A directory under `parent`.
    pub fn under(parent: impl AsRef<Path>) -> Scratch {
        let parent = parent.as_ref().canonicalize().expect("the parent directory");
        let mut builder = tempfile::Builder::new();
        builder.prefix("iotape-test-").permissions(Permissions::from_mode(0o755));
        Scratch(builder.tempdir_in(parent).expect("a scratch directory"))
    }

    /// The directory.
    pub fn path(&self) -> &Path {
        self.0.path()
    }

    /// A path in it.
    pub fn join(&self, name: impl AsRef<Path>) -> PathBuf {
        self.path().join(name)
    }

    /// Writes a file in it, with any directories that it needs.
    pub fn write(&self, name: impl AsRef<Path>, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.join(name);
        fs::create_dir_all(path.parent().expect("a parent")).expect("its directories");
        fs::write(&path, content).expect("a scratch file");
        path
    }

    /// `program`, to run in the directory.
    pub fn run(&self, program: impl AsRef<std::ffi::OsStr>) -> Run {
        Run::new(program).current_dir(self.path())
    }

    /// `iotape` with these arguments, to run in the directory.
    pub fn iotape<S: AsRef<std::ffi::OsStr>>(&self, args: impl IntoIterator<Item = S>) -> Run {
        self.run(crate::iotape_path()).args(args)
    }

    /// A shell script, to run in the directory; it stops at the first failure.
    pub fn shell(&self, script: &str) -> Run {
        self.run("bash")
            .args(["-euo", "pipefail", "-c", script])
            .env("IOTAPE", crate::iotape_path())
    }

    /// Compiles a C file of the checkout into the directory, and gives the program's path.
    pub fn compile(&self, source: &str, flags: &[&str]) -> PathBuf {
        let source = checkout(source);
        let program = self.join(source.file_stem().expect("a file name"));
        self.run("cc")
            .args(["-O1", "-Wall", "-Werror", "-pthread", "-o"])
            .arg(&program)
            .arg(source)
            .args(flags)
            .ok();
        program
    }
}
