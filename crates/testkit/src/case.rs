//! Test cases that say what they need, so that one which cannot run is listed as skipped.

use crate::{corpus, guest};
use libtest_mimic::{Arguments, Trial};
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM};
use std::path::Path;
use std::sync::Arc;

/// Something that a case cannot run without.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Need {
    /// To be root.
    Root,
    /// To be root on a kernel with BTF.
    Bpf,
    /// Traces that other people published. Without them, the case is not listed.
    PublicTraces,
    /// A program on the `PATH`.
    Program(&'static str),
    /// A file, such as `/dev/fuse`.
    File(&'static str),
    /// QEMU, to boot a [`Guest`](crate::Guest).
    Qemu,
    /// To be inside a guest. Outside, the case is not listed: the case that boots one runs it.
    InGuest,
}

impl Need {
    /// Whether this machine has it.
    pub fn is_met(self) -> bool {
        match self {
            Need::Root => rustix::process::geteuid().is_root(),
            Need::Bpf => Need::Root.is_met() && Need::File("/sys/kernel/btf/vmlinux").is_met(),
            Need::PublicTraces => corpus::public().is_some(),
            Need::Program(name) => {
                let path = std::env::var_os("PATH").unwrap_or_default();
                std::env::split_paths(&path).any(|directory| directory.join(name).is_file())
            }
            Need::File(path) => Path::new(path).exists(),
            Need::Qemu => ["qemu-system-x86_64", "busybox", "cpio"]
                .map(Need::Program)
                .into_iter()
                .all(Need::is_met),
            Need::InGuest => guest::is_inside(),
        }
    }
}

/// A test. It fails by panicking.
pub struct Case {
    name: String,
    needs: Vec<Need>,
    body: Box<dyn FnOnce() + Send>,
}

impl Case {
    /// A case; [`case!`](crate::case) names it after its function.
    pub fn new(
        name: impl Into<String>,
        needs: &[Need],
        body: impl FnOnce() + Send + 'static,
    ) -> Case {
        Case { name: name.into(), needs: needs.into(), body: Box::new(body) }
    }
}

/// `case!(function, Root, Program("fio"))` is a [`Case`] named after the function.
#[macro_export]
macro_rules! case {
    ($function:ident $(, $need:expr)* $(,)?) => {{
        #[allow(unused_imports)]
        use $crate::Need::*;
        $crate::Case::new(concat!(module_path!(), "::", stringify!($function)), &[$($need),*], $function)
    }};
}

/// Runs the cases as `cargo test` asks. In CI, a case that lacks anything fails.
pub fn main(cases: impl IntoIterator<Item = Case>) -> std::process::ExitCode {
    restore_default_signals();
    let in_ci = std::env::var_os("CI").is_some();
    let applies =
        |need: &Need| !matches!(need, Need::InGuest | Need::PublicTraces) || need.is_met();
    let listed = cases.into_iter().filter(|case| case.needs.iter().all(applies));
    let trials = listed.map(|Case { name, needs, body }| {
        let lacking: Vec<Need> = needs.into_iter().filter(|need| !need.is_met()).collect();
        if lacking.is_empty() {
            return Trial::test(name, || {
                body();
                Ok(())
            });
        }
        let reason = format!("needs {lacking:?}");
        Trial::test(format!("{name} ({reason})"), || Err(reason.into())).with_ignored_flag(!in_ci)
    });
    libtest_mimic::run(&Arguments::from_args(), trials.collect()).exit_code()
}

/// A shell has its background jobs ignore SIGINT and SIGQUIT, and `nohup` does so with SIGHUP. The
/// programs that a case starts would inherit that, but `execve` resets a signal that has a handler.
fn restore_default_signals() {
    for signal in [SIGHUP, SIGINT, SIGQUIT, SIGTERM] {
        signal_hook::flag::register_conditional_default(signal, Arc::new(true.into()))
            .expect("a signal handler");
    }
}
