//! Test cases that say what they need, so that one which cannot run is listed as skipped.

use crate::{corpus, guest};
use libtest_mimic::{Arguments, Trial};
use std::path::Path;

/// Something that a case cannot run without.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Need {
    /// To be root.
    Root,
    /// To be root on a kernel with BTF.
    Bpf,
    /// The folder of shared traces beside the checkout.
    Corpus,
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
    fn is_met(self) -> bool {
        match self {
            Need::Root => rustix::process::geteuid().is_root(),
            Need::Bpf => Need::Root.is_met() && Need::File("/sys/kernel/btf/vmlinux").is_met(),
            Need::Corpus => corpus::path("traces").is_dir(),
            Need::Program(name) => {
                let path = std::env::var_os("PATH").unwrap_or_default();
                std::env::split_paths(&path).any(|folder| folder.join(name).is_file())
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

/// Runs the cases as `cargo test` asks. In CI, a case that lacks anything but the corpus fails.
pub fn main(cases: impl IntoIterator<Item = Case>) -> std::process::ExitCode {
    let in_ci = std::env::var_os("CI").is_some();
    let listed =
        cases.into_iter().filter(|case| !case.needs.contains(&Need::InGuest) || guest::is_inside());
    let trials = listed.map(|Case { name, needs, body }| {
        let lacking: Vec<Need> = needs.into_iter().filter(|need| !need.is_met()).collect();
        if lacking.is_empty() {
            return Trial::test(name, || {
                body();
                Ok(())
            });
        }
        let skip = !in_ci || lacking.contains(&Need::Corpus);
        let reason = format!("needs {lacking:?}");
        Trial::test(format!("{name} ({reason})"), || Err(reason.into())).with_ignored_flag(skip)
    });
    libtest_mimic::run(&Arguments::from_args(), trials.collect()).exit_code()
}
