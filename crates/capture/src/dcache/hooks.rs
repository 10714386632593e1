//! Finds the kernel's functions at run time, and attaches the programs to them.

use crate::probe::{self, Object};
use aya::programs::{FEntry, FExit, KProbe, ProgramError};
use aya::{Btf, Ebpf};
use std::error::Error;
use std::path::Path;
use std::{fs, io, iter};

/// A way to hook a kernel function.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mechanism {
    /// fentry and fexit, which cost far less.
    Trampolines,
    /// kprobes and kretprobes.
    Kprobes,
}

impl Mechanism {
    /// Both, the better first. While a task is preempted in an fentry program, the kernel skips that
    /// program for the others on its CPU. A kprobe's program is never preempted.
    pub fn preferred() -> [Mechanism; 2] {
        if probe::preempts_tasks() {
            [Mechanism::Kprobes, Mechanism::Trampolines]
        } else {
            [Mechanism::Trampolines, Mechanism::Kprobes]
        }
    }

    /// Its usual name.
    pub fn name(self) -> &'static str {
        match self {
            Mechanism::Trampolines => "fentry",
            Mechanism::Kprobes => "kprobes",
        }
    }
}

/// When a hook runs.
#[derive(Clone, Copy, PartialEq)]
enum Moment {
    Entry,
    Return,
    ReturnWithArguments,
}

struct Hook {
    /// What its programs' names start with.
    name: &'static str,
    moment: Moment,
    /// The names that its function has had. The first one that the kernel has is hooked.
    functions: &'static [&'static str],
    /// What is lost without it; `None` if nothing can be done without it.
    cost: Option<&'static str>,
}

const fn hook(name: &'static str, moment: Moment, functions: &'static [&'static str]) -> Hook {
    Hook { name, moment, functions, cost: None }
}

const LOCKED_LOOKUP: &[&str] = &["lookup_one_qstr_excl", "__lookup_hash"];
const NO_LOCKED_LOOKUP: &str = "the last name of a mkdir, unlink, link or rename is not counted";

/// Those that end a lookup come first, so that one which begins meanwhile is seen whole.
const HOOKS: &[Hook] = &[
    hook("walk_end", Moment::Entry, &["terminate_walk", "putname"]),
    Hook {
        cost: Some("the time of a miss includes the rest of its walk"),
        ..hook("answered", Moment::Entry, &["__d_lookup_unhash", "__d_lookup_done"])
    },
    Hook {
        cost: Some(NO_LOCKED_LOOKUP),
        ..hook("locked_lookup_end", Moment::Return, LOCKED_LOOKUP)
    },
    Hook { cost: Some(NO_LOCKED_LOOKUP), ..hook("locked_lookup", Moment::Entry, LOCKED_LOOKUP) },
    hook("allocated", Moment::ReturnWithArguments, &["d_alloc_parallel"]),
    hook("counted_search", Moment::ReturnWithArguments, &["__d_lookup"]),
    hook("lockless_search", Moment::ReturnWithArguments, &["__d_lookup_rcu"]),
];

/// Attaches every hook, and says what the kernel lacks; or says why the mechanism cannot be used.
pub(super) fn attach(object: &mut Object, mechanism: Mechanism) -> Result<Vec<String>, String> {
    // Both kinds would attach, and never run.
    if fs::read("/proc/sys/kernel/ftrace_enabled").is_ok_and(|value| value.starts_with(b"0")) {
        return Err("turned off by sysctl kernel.ftrace_enabled".into());
    }
    let symbols = match mechanism {
        Mechanism::Trampolines => String::new(),
        Mechanism::Kprobes if !Path::new("/sys/bus/event_source/devices/kprobe").exists() => {
            return Err("not built in".into());
        }
        Mechanism::Kprobes => fs::read_to_string("/proc/kallsyms").unwrap_or_default(),
    };
    let mut warnings = Vec::new();
    for hook in HOOKS {
        let found = hook.functions.iter().find_map(|&function| match mechanism {
            Mechanism::Kprobes => find_symbol(&symbols, function),
            Mechanism::Trampolines => object.kernel.function(function).map(|_| function),
        });
        let missing = || format!("the kernel has no function {}", hook.functions.join(" or "));
        match (found, hook.cost) {
            (Some(function), _) => match mechanism {
                Mechanism::Trampolines => {
                    let (ebpf, btf) = object.with_types().map_err(|error| error.to_string())?;
                    attach_trampoline(ebpf, btf, hook, function)
                }
                Mechanism::Kprobes => attach_kprobes(object, hook, function),
            }
            .map_err(|error| refusal(function, &error))?,
            (None, Some(cost)) => warnings.push(format!("{}, so {cost}", missing())),
            (None, None) => return Err(missing()),
        }
    }
    warnings.dedup();
    Ok(warnings)
}

/// The function's symbol. Link-time optimisation adds a suffix; a copy with any other suffix, such
/// as `.constprop` or `.isra`, may take other arguments, and is of no use.
fn find_symbol<'a>(symbols: &'a str, function: &str) -> Option<&'a str> {
    let is_it = |name: &&str| {
        name.strip_prefix(function)
            .is_some_and(|rest| rest.is_empty() || rest.starts_with(".llvm."))
    };
    symbols.lines().filter_map(|line| line.split(' ').nth(2)).find(is_it)
}

fn attach_trampoline(
    ebpf: &mut Ebpf,
    btf: &Btf,
    hook: &Hook,
    function: &str,
) -> Result<(), ProgramError> {
    let kind = if hook.moment == Moment::Entry { "fentry" } else { "fexit" };
    let program = ebpf.program_mut(&format!("{}_{kind}", hook.name));
    let program = program.expect("dcache.bpf.c has a program for each hook");
    if hook.moment == Moment::Entry {
        let program: &mut FEntry = program.try_into()?;
        program.load(function, btf)?;
        program.attach().map(drop)
    } else {
        let program: &mut FExit = program.try_into()?;
        program.load(function, btf)?;
        program.attach().map(drop)
    }
}

fn attach_kprobes(object: &mut Object, hook: &Hook, function: &str) -> Result<(), ProgramError> {
    let kinds: &[&str] = match hook.moment {
        Moment::Entry => &["kprobe"],
        Moment::Return => &["kretprobe"],
        Moment::ReturnWithArguments => &["kprobe", "kretprobe"],
    };
    for kind in kinds {
        let program: &mut KProbe = object.program(&format!("{}_{kind}", hook.name));
        program.load()?;
        program.attach(function, 0)?;
    }
    Ok(())
}

fn refusal(function: &str, error: &ProgramError) -> String {
    let mut chain = iter::successors(Some(error as &dyn Error), |&cause| cause.source());
    let cause = chain.find_map(|cause| cause.downcast_ref::<io::Error>());
    match cause.map(|cause| (cause.raw_os_error(), cause)) {
        Some((Some(libc::EPERM), _)) => "refused by lockdown or a security module".into(),
        Some((_, cause)) => format!("refused on {function}, {cause}"),
        None => format!("refused on {function}, {error}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_symbol_is_found_only_with_its_own_arguments() {
        let symbols = "0 t __pfx_putname\n0 t terminate_walk.isra.0\n0 T __d_lookup_rcu\n\
                       0 t __d_lookup_unhash.llvm.42\n0 T __d_lookup\n";
        assert_eq!(find_symbol(symbols, "__d_lookup"), Some("__d_lookup"));
        assert_eq!(find_symbol(symbols, "__d_lookup_unhash"), Some("__d_lookup_unhash.llvm.42"));
        assert_eq!(find_symbol(symbols, "terminate_walk"), None);
        assert_eq!(find_symbol(symbols, "putname"), None);
    }
}
