//! What this kernel offers this user, and what each missing thing costs.
//!
//! The kernel is asked by trying, never by its version. Nothing is traced but iotape's own children.

mod confinement;

use crate::probe::{Kernel, ProbeError};
use crate::{bpf, dcache, probe, ptrace};
use serde::Serialize;
use std::fs;

/// One thing that iotape can use.
#[derive(Clone, Debug, Serialize)]
pub struct Check {
    /// Its name.
    pub id: &'static str,
    /// Whether iotape can use it; `None` if that cannot be told.
    pub ok: Option<bool>,
    /// What was found.
    pub detail: String,
    /// What does not work without it; only if it is missing.
    pub cost: Option<&'static str>,
    /// How to get it; only if it is missing.
    pub cure: Option<&'static str>,
}

/// What was found: `Ok` if it is of use, `Err` if not, `None` if it cannot be told.
type Finding = Option<Result<String, String>>;

fn check(id: &'static str, finding: Finding, cost: &'static str, cure: &'static str) -> Check {
    let ok = finding.as_ref().map(Result::is_ok);
    let detail = finding.map_or("cannot be told".into(), |found| found.unwrap_or_else(|why| why));
    let if_missing = |text| (ok == Some(false)).then_some(text);
    Check { id, ok, detail, cost: if_missing(cost), cure: if_missing(cure) }
}

fn either(ok: bool, yes: &str, no: &str) -> Finding {
    Some(if ok { Ok(yes.into()) } else { Err(no.into()) })
}

/// The answers.
#[derive(Clone, Debug, Serialize)]
pub struct Diagnosis {
    /// The kernel's release.
    pub kernel: String,
    /// The machine, as `uname -m` names it.
    pub architecture: String,
    /// The recorder that `--backend auto` picks, if either works.
    pub backend: Option<&'static str>,
    /// Each thing that was checked.
    pub checks: Vec<Check>,
}

/// Runs every check.
pub fn examine() -> Diagnosis {
    let mut checks = bpf_checks();
    checks.extend(ptrace_checks());
    checks.extend(replay_checks());
    let works = |id: &&str| checks.iter().any(|check| check.id == *id && check.ok == Some(true));
    let system = rustix::system::uname();
    Diagnosis {
        kernel: system.release().to_string_lossy().into(),
        architecture: system.machine().to_string_lossy().into(),
        backend: ["bpf", "ptrace"].into_iter().find(works),
        checks,
    }
}

/// Tracepoints that one feature needs.
struct Hooks {
    id: &'static str,
    tracepoints: &'static [&'static str],
    /// Loads the programs for them, since the kernel may have a hook and still refuse those.
    trial: Option<fn() -> Result<(), ProbeError>>,
    cost: &'static str,
    cure: &'static str,
}

const HOOKS: &[Hooks] = &[
    Hooks {
        id: "hooks-calls",
        tracepoints: &["sys_enter", "sys_exit"],
        trial: None,
        cost: "no BPF recorder",
        cure: "use a kernel built with CONFIG_FTRACE_SYSCALLS",
    },
    Hooks {
        id: "hooks-processes",
        tracepoints: &["task_newtask", "task_rename", "sched_process_exec", "sched_process_exit"],
        trial: None,
        cost: "no BPF recorder",
        cure: "use a kernel built with CONFIG_BPF_EVENTS",
    },
    Hooks {
        id: "hooks-scheduler",
        tracepoints: &["sched_waking", "sched_switch"],
        trial: None,
        cost: "a tape cannot say who woke whom, which replay needs to predict a run time",
        cure: "use a kernel built with CONFIG_BPF_EVENTS",
    },
    Hooks {
        id: "hooks-io_uring",
        tracepoints: &["io_uring_complete"],
        trial: None,
        cost: "io_uring requests are not recorded",
        cure: "use a kernel built with CONFIG_IO_URING",
    },
    Hooks {
        id: "hooks-faults",
        tracepoints: if cfg!(target_arch = "x86_64") {
            &["page_fault_user", "page_fault_kernel"]
        } else {
            &[]
        },
        trial: Some(|| bpf::check(bpf::Faults::Required).map(drop)),
        cost: "reads and writes of mapped files are not recorded",
        cure: "use a kernel built with CONFIG_BPF_EVENTS",
    },
    Hooks {
        id: "hooks-block",
        tracepoints: &["block_bio_queue", "block_rq_issue", "block_rq_complete"],
        trial: Some(crate::block::check),
        cost: "no --device, --with block or blktrace",
        cure: "use a kernel built with CONFIG_BLOCK and CONFIG_BPF_EVENTS",
    },
];

fn bpf_checks() -> Vec<Check> {
    const NO_BPF: &str = "recording falls back to ptrace, which is slow and cannot see io_uring, \
        mapped files, block requests, cgroups or the whole system";
    let privileged = probe::is_privileged();
    let kernel = Kernel::running().ok();
    let rights =
        either(privileged, "may trace with BPF", "neither root nor CAP_BPF and CAP_PERFMON");
    let types = either(kernel.is_some(), "/sys/kernel/btf/vmlinux", "no /sys/kernel/btf/vmlinux");
    let loaded = bpf::check(bpf::Faults::Off);
    let exposed = loaded.as_ref().ok().map(|loaded| match loaded.exposed_to_preemption() {
        None => Ok("the recorder's programs cannot be preempted".into()),
        Some(cause) => Err(cause.into()),
    });
    let causes = loaded.as_ref().ok().map(|loaded| match loaded.lacks_causes() {
        None => Ok("the stacks of waiting threads can be taken and named".into()),
        Some(cause) => Err(reason(cause)),
    });
    let recorder = loaded.map(|_| "the recorder loads".into()).map_err(reason);
    let loads = recorder.is_ok();
    let mut checks = vec![
        check("privileges", rights, NO_BPF, "run iotape with sudo"),
        check("btf", types, NO_BPF, "use a kernel built with CONFIG_DEBUG_INFO_BTF"),
        lockdown(),
        check(
            "bpf",
            Some(recorder),
            NO_BPF,
            "run as root, outside a container or in a privileged one",
        ),
        check(
            "bpf-features",
            kernel.and_then(|kernel| {
                either(!kernel.is_old(), "task storage and bpf_loop", "no bpf_loop")
            }),
            "recording works, but each call of every process costs a lookup in a hash table, which takes \
             about 12 MiB; at most 16,384 new threads are followed at once",
            "use Linux 5.17 or later",
        ),
        check(
            "preemption",
            exposed,
            "on a busy CPU the kernel skips some calls, which are counted as lost",
            "run as root, or mount tracefs on /sys/kernel/tracing so that iotape can read it",
        ),
        check(
            "kernel-stacks",
            causes,
            "explain cannot tell a lock from a frozen file system or a throttled writer",
            "run as root with kernel.kptr_restrict below 2, on a kernel built with CONFIG_KALLSYMS and CONFIG_STACKTRACE",
        ),
    ];
    checks.extend(HOOKS.iter().map(|hooks| {
        let mut found = kernel.map(|kernel| find_tracepoints(kernel, hooks.tracepoints));
        if let Some(trial) = hooks.trial.filter(|_| loads && matches!(found, Some(Ok(_)))) {
            found = trial().err().map(|error| Err(reason(error))).or(found);
        }
        check(hooks.id, found, hooks.cost, hooks.cure)
    }));
    checks.push(function_hooks());
    checks
}

/// An error's cause, without the advice that follows it.
fn reason(error: impl ToString) -> String {
    let message = error.to_string();
    message.rsplit_once("; ").map_or(&*message, |(cause, _)| cause).to_owned()
}

fn find_tracepoints(kernel: &Kernel, names: &[&str]) -> Result<String, String> {
    let lacks = |name: &&str| !kernel.has_tracepoint(name);
    let missing: Vec<_> = names.iter().copied().filter(lacks).collect();
    if names.is_empty() {
        Ok("perf events".into())
    } else if missing.is_empty() {
        Ok(names.join(", "))
    } else {
        Err(format!("no {}", missing.join(", ")))
    }
}

fn lockdown() -> Check {
    let modes = fs::read_to_string("/sys/kernel/security/lockdown").ok();
    let mode = modes.as_deref().and_then(|modes| Some(modes.split_once('[')?.1.split_once(']')?.0));
    let found = mode.and_then(|mode| either(mode != "confidentiality", mode, mode));
    let cost = "BPF may not read the kernel's memory, so only ptrace can record";
    let mut check = check("lockdown", found, cost, "boot with lockdown=integrity");
    if mode.is_none() {
        check.detail = "/sys/kernel/security/lockdown is not there to read".into();
    }
    check
}

fn function_hooks() -> Check {
    let found = match dcache::check() {
        Ok(mechanism) => Some(Ok(mechanism.name().into())),
        Err(dcache::Error::NoFunctionHooks { trampolines, kprobes }) => {
            Some(Err(format!("fentry: {trampolines}; kprobes: {kprobes}")))
        }
        Err(dcache::Error::Probe(_)) => None,
    };
    let is_known = found.is_some();
    let cost = "no dcsnoop, dcstat or --with dcache";
    let check = check("hooks-functions", found, cost, "use a kernel that allows fentry or kprobes");
    if is_known { check } else { Check { detail: "cannot be tried without BPF".into(), ..check } }
}

fn ptrace_checks() -> [Check; 3] {
    let support = ptrace::probe();
    let filter = support.as_ref().ok().and_then(|support| {
        either(support.filter, "only recorded calls stop", "the kernel refuses a filter")
    });
    let works = support.map(|_| "can trace a command".into()).map_err(|error| error.to_string());
    let is_root = rustix::process::geteuid().is_root();
    let scope = match ptrace::attach::scope() {
        None => Some(Ok("no Yama, so any process of yours".into())),
        Some(scope) => either(
            scope == 0 || (is_root && scope < 3),
            &format!("kernel.yama.ptrace_scope is {scope}"),
            &format!("kernel.yama.ptrace_scope is {scope}"),
        ),
    };
    [
        check(
            "ptrace",
            Some(works),
            "nothing can be recorded without BPF",
            "record as root with BPF",
        ),
        check(
            "ptrace-scope",
            scope,
            "-p cannot attach with ptrace",
            "use sudo, or `sysctl kernel.yama.ptrace_scope=0` (3 lasts until a reboot)",
        ),
        check(
            "seccomp",
            filter,
            "under ptrace every system call stops, not only the recorded ones",
            "use a kernel built with CONFIG_SECCOMP_FILTER",
        ),
    ]
}

fn replay_checks() -> [Check; 4] {
    let found = |result: std::io::Result<String>| Some(result.map_err(|error| error.to_string()));
    [
        check(
            "openat2",
            found(
                confinement::try_descriptors().map(|()| "can keep paths inside a directory".into()),
            ),
            "only root can replay under --root",
            "use Linux 5.8 or later with /proc mounted, and a container profile that allows openat2",
        ),
        check(
            "user-namespaces",
            found(confinement::try_user_namespace().map(|()| "allowed; iotape needs none".into())),
            "nothing, as iotape makes no user namespace",
            "none is needed",
        ),
        check(
            "landlock",
            found(confinement::landlock_version().map(|version| format!("version {version}"))),
            "replay has one fence around its directory, not two",
            "use Linux 5.19 or later, with landlock in the boot option lsm=",
        ),
        check(
            "io_uring",
            found(confinement::try_io_uring().map(|()| "allowed".into())),
            "io_uring requests cannot be replayed through io_uring",
            "`sysctl kernel.io_uring_disabled=0`, or a container profile that allows it",
        ),
    ]
}
