//! What the running kernel has, as its description of its own types (BTF) tells.
//!
//! The kernel is never asked for its version, since distributions bring new features to old ones.
//! `bpf/compat.h` is the other half of this file.

use super::ProbeError;
use super::btf::{Types, kind};
use aya::Btf;
use std::sync::LazyLock;

const CAST: &str = "bpf_rdonly_cast";

/// The kernel's types.
pub struct Kernel {
    types: Types,
    is_old: bool,
}

impl Kernel {
    /// The running kernel.
    pub fn running() -> Result<&'static Kernel, ProbeError> {
        static KERNEL: LazyLock<Option<Kernel>> = LazyLock::new(|| {
            let types = Types::parse(std::fs::read("/sys/kernel/btf/vmlinux").ok()?)?;
            Some(Kernel { is_old: types.find(kind::FUNCTION, "bpf_loop").is_none(), types })
        });
        KERNEL.as_ref().ok_or(ProbeError::NoBtf)
    }

    /// The id of a function's type.
    pub fn function(&self, name: &str) -> Option<u32> {
        self.types.find(kind::FUNCTION, name)
    }

    /// Whether it has this struct.
    pub fn has_struct(&self, name: &str) -> bool {
        self.types.find(kind::STRUCT, name).is_some()
    }

    /// How many arguments the tracepoint has, if the kernel has it.
    pub fn tracepoint_arguments(&self, name: &str) -> Option<u8> {
        let types = &self.types;
        let typedef = types.get(types.find(kind::TYPEDEF, &format!("btf_trace_{name}"))?)?;
        let prototype = types.get(types.get(typedef.target())?.target())?;
        // The first is not the tracepoint's own.
        (prototype.count() as u8).checked_sub(1)
    }

    /// Its types as aya wants them, with the members of only those that the object reads.
    pub(super) fn types_for(&self, object: &Types) -> Result<Btf, ProbeError> {
        Btf::parse(&self.types.reduced_for(object), Default::default())
            .map_err(ProbeError::refused("read the kernel's types"))
    }

    /// Whether it has this tracepoint.
    pub fn has_tracepoint(&self, name: &str) -> bool {
        self.tracepoint_arguments(name).is_some()
    }

    /// Whether it needs the objects that were built with `OLD_KERNEL`. `bpf_loop`, of Linux 5.17,
    /// is the newest thing that the others cannot do without.
    pub fn is_old(&self) -> bool {
        self.is_old
    }

    /// The values of the `SETTING`s in `base.h` and `compat.h`.
    pub(super) fn settings(&self) -> Vec<(String, Vec<u8>)> {
        let changed = [
            "sched_switch",
            "block_bio_queue",
            "block_rq_issue",
            "io_uring_submit_sqe",
            "io_uring_complete",
        ];
        let arguments = |name| vec![self.tracepoint_arguments(name).unwrap_or(0)];
        let mut settings =
            changed.map(|name| (format!("{name}_arguments"), arguments(name))).to_vec();
        let stack_bytes = rustix::param::page_size().max(16 << 10) as u32;
        settings.push(("stack_bytes".into(), stack_bytes.to_ne_bytes().into()));
        settings.push(("page_shift".into(), vec![rustix::param::page_size().ilog2() as u8]));
        settings.push(("can_cast".into(), vec![self.function(CAST).is_some().into()]));
        settings
    }

    /// An aligned copy of the build of the object that suits this kernel. Its calls of made-up
    /// helpers (see `base.h`) go to those of the kernel's functions that it has.
    pub(super) fn fit(&self, object: &[u8]) -> Vec<u8> {
        const CALL: u8 = 0x85;
        const FIRST_HELPER: u64 = 0x10_ca57;
        const KERNEL_FUNCTION_CALL: u8 = 2 << 4;
        let mut object = object.to_vec();
        if self.is_old {
            return section(&object, ".old_kernel")
                .expect("tools/build-bpf adds a build for old kernels")
                .into();
        }
        for (helper, name) in (FIRST_HELPER..).zip([CAST, "bpf_task_from_pid", "bpf_task_release"])
        {
            let Some(function) = self.function(name) else { continue };
            let placeholder = (helper << 32 | u64::from(CALL)).to_le_bytes();
            for instruction in object.chunks_exact_mut(8).filter(|bytes| **bytes == placeholder) {
                instruction[1] = KERNEL_FUNCTION_CALL;
                instruction[4..].copy_from_slice(&function.to_le_bytes());
            }
        }
        object
    }
}

/// A section of an object that is aligned in memory.
pub(super) fn section<'a>(object: &'a [u8], name: &str) -> Option<&'a [u8]> {
    use object::{Object, ObjectSection};
    object::File::parse(object).ok()?.section_by_name(name)?.data().ok()
}

/// The types of an object that is aligned in memory.
pub(super) fn types_of(object: &[u8]) -> Types {
    let types = section(object, ".BTF").and_then(|types| Types::parse(types.into()));
    types.expect("tools/build-bpf compiles with -g")
}

/// Before Linux 5.11, maps and programs count against the limit on locked memory, of often 64 KiB.
pub(super) fn allow_locked_memory() {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    let maximum = getrlimit(Resource::Memlock).maximum;
    // If both are refused, so is the first map that does not fit.
    _ = setrlimit(Resource::Memlock, Rlimit { current: None, maximum: None })
        .or_else(|_| setrlimit(Resource::Memlock, Rlimit { current: maximum, maximum }));
}

/// How many threads can be followed at once where their state is in a table, which is allocated
/// whole: those that the machine has now, and room for more.
pub(super) fn table_threads() -> u32 {
    let load = std::fs::read_to_string("/proc/loadavg").unwrap_or_default();
    let running = load.split(['/', ' ']).nth(4).and_then(|threads| threads.parse().ok());
    running.unwrap_or(0) + 16384
}
