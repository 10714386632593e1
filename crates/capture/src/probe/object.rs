//! Loading a BPF object and attaching its programs.

use super::btf::Types;
use super::growth::{self, Growth, Slots};
use super::kernel::{self, Kernel};
use super::records::{COUNTER_GROWN, COUNTER_LOST};
use super::rings::{Rings, SharedWords};
use super::{ProbeError, Session, Stream, Target, is_privileged, preemption, syscalls};
use aya::maps::Map;
use aya::programs::{BtfTracePoint, Iter, Program, ProgramError, TracePoint};
use aya::{Btf, Ebpf, EbpfLoader};
use foldhash::HashMap;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::Ordering;
use std::{io, thread};

/// A loaded object that includes `ring.h`. Dropping it detaches its programs.
pub struct Object {
    /// Its maps and programs.
    pub ebpf: Ebpf,
    /// What the kernel has.
    pub kernel: &'static Kernel,
    pub(super) rings: Rings,
    pub(super) session: Session,
    pub(super) target: Option<Target>,
    growth: Growth,
    own_types: Types,
    /// The kernel's types, while programs are being loaded.
    btf: Option<Btf>,
    counters: SharedWords,
    /// Only where `tp_btf` programs can be preempted: tracefs, which has the tracepoints' ids.
    tracefs: Option<io::Result<OwnedFd>>,
    perf_events: Vec<OwnedFd>,
    exposed: Option<String>,
}

impl Object {
    /// Loads the object, with values for its `SETTING`s, and attaches nothing yet.
    ///
    /// An object that includes `follow.h` needs a `target`, and any other takes none.
    pub fn load(
        object: &[u8],
        settings: &[(&str, &[u8])],
        target: Option<&Target>,
        session: &Session,
    ) -> Result<Object, ProbeError> {
        let mut object = Object::load_without_rings(object, settings, target, session)?;
        object.make_rings().map(|()| object)
    }

    /// The same for a caller that calls [`Object::make_rings`] once it has freed the kernel's types,
    /// so that the two never take memory together.
    pub(crate) fn load_without_rings(
        object: &[u8],
        settings: &[(&str, &[u8])],
        target: Option<&Target>,
        session: &Session,
    ) -> Result<Object, ProbeError> {
        if !is_privileged() {
            return Err(ProbeError::NotPermitted);
        }
        // A new loader reads all of the kernel's types. They go before the reduced ones come.
        let mut loader = EbpfLoader::new();
        loader.btf(None);
        let kernel = Kernel::running()?;
        let object = kernel.fit(object);
        let own_types = kernel::types_of(&object);
        let btf = kernel.types_for(&own_types)?;

        let mut numbers = target.map(Target::settings).transpose()?.unwrap_or_default();
        numbers.push(("ring_mask", growth::ring_count() - 1));
        let is_preemptible = preemption::preempts_tracepoints(kernel);
        let preemptible = u8::from(is_preemptible);
        let of_kernel = kernel.settings();
        loader.override_global("is_preemptible", &preemptible, false);
        loader.btf(Some(&btf)).allow_unsupported_maps();
        for (name, value) in &of_kernel {
            loader.override_global(name, value.as_slice(), false);
        }
        if kernel.is_old() {
            kernel::allow_locked_memory();
            loader.map_max_entries("thread_table", kernel::table_threads());
        }
        for (name, value) in &numbers {
            loader.override_global(name, value, true);
        }
        for &(name, value) in settings {
            loader.override_global(name, value, true);
        }
        let ebpf = loader.load(&object).map_err(ProbeError::refused("load the BPF object"))?;

        // What loading took must not add to the rings.
        drop((loader, object));
        crate::heap::trim();

        Ok(Object {
            counters: shared_words(&ebpf, "counters")?,
            tracefs: is_preemptible.then(syscalls::open_tracefs),
            perf_events: Vec::new(),
            exposed: None,
            ebpf,
            btf: Some(btf),
            own_types,
            kernel,
            rings: Rings::default(),
            growth: Growth::Over,
            session: session.clone(),
            target: target.cloned(),
        })
    }

    /// Makes the rings. Nothing that the programs tried to send before then counts as lost.
    pub(crate) fn make_rings(&mut self) -> Result<(), ProbeError> {
        let (slots, rings) = (Slots::new(self.ebpf.map("rings"))?, &mut self.rings);
        match self.session.ring_bytes {
            None => {
                (*rings, self.growth) =
                    (Rings::new(vec![slots.fill_shared()?]), Growth::Shared(slots))
            }
            Some(bytes) => {
                *rings = Rings::new(slots.fill_for_cpus(bytes)?);
                self.set_counter(COUNTER_GROWN, 1);
            }
        }
        self.set_counter(COUNTER_LOST, 0);
        Ok(())
    }

    /// Its maps and programs, and the kernel's types, which loading a program takes.
    pub(crate) fn with_types(&mut self) -> Result<(&mut Ebpf, &Btf), ProbeError> {
        let btf = self.btf.take().map_or_else(|| self.kernel.types_for(&self.own_types), Ok)?;
        Ok((&mut self.ebpf, self.btf.insert(btf)))
    }

    /// Frees the kernel's types. They are read again if another program is loaded.
    pub(crate) fn release_types(&mut self) {
        self.btf = None;
        crate::heap::trim();
    }

    /// Lets the rings grow if they are busy. Call it between passes.
    pub(super) fn grow_rings(&mut self) {
        let grown = &self.counters.words()[COUNTER_GROWN as usize];
        self.growth.advance(&mut self.rings, || grown.store(1, Ordering::SeqCst));
    }

    /// Has the kernel verify these programs side by side, which is most of the time that a start
    /// takes. Each is named with its tracepoint, as for [`Object::attach`], which reports a refusal.
    pub fn preload(&mut self, programs: &[(&str, &str)]) -> Result<(), ProbeError> {
        let uses_twins = matches!(self.tracefs, Some(Ok(_)));
        let (ebpf, btf) = self.with_types()?;
        let with_twin = |&(name, tracepoint): &(&str, _)| {
            let twin = format!("{name}_perf");
            (
                if uses_twins && ebpf.program(&twin).is_some() { twin } else { name.into() },
                tracepoint,
            )
        };
        let wanted: HashMap<String, &str> = programs.iter().map(with_twin).collect();
        thread::scope(|scope| {
            for (name, program) in ebpf.programs_mut() {
                let Some(&tracepoint) = wanted.get(name) else { continue };
                _ = thread::Builder::new().spawn_scoped(scope, move || match program {
                    Program::BtfTracePoint(program) => _ = program.load(tracepoint, btf),
                    Program::TracePoint(program) => _ = program.load(),
                    _ => {}
                });
            }
        });
        Ok(())
    }

    /// Whether the kernel has this tracepoint.
    pub fn has_tracepoint(&self, name: &str) -> bool {
        self.kernel.has_tracepoint(name)
    }

    /// Whether the kernel can preempt a `tp_btf` program.
    pub fn is_preemptible(&self) -> bool {
        self.tracefs.is_some()
    }

    /// The program of that name, as the type that its section gives it.
    ///
    /// # Panics
    /// If the object has no such program.
    pub fn program<'a, P>(&'a mut self, name: &str) -> &'a mut P
    where
        &'a mut P: TryFrom<&'a mut Program, Error = ProgramError>,
    {
        program(&mut self.ebpf, name)
    }

    /// Attaches a `tp_btf` program, or where that could be preempted, its twin (see `base.h`).
    pub fn attach(&mut self, name: &str, tracepoint: &str) -> Result<(), ProbeError> {
        if !self.has_tracepoint(tracepoint) {
            return Err(ProbeError::NoHook(tracepoint.into()));
        }
        if self.session.left_out == Some(tracepoint) {
            return Ok(());
        }
        match self.attach_twin(name, tracepoint) {
            Some(Ok(event)) => {
                self.perf_events.push(event);
                return Ok(());
            }
            Some(Err(cause)) => self.exposed = Some(cause),
            None => {}
        }
        let (ebpf, btf) = self.with_types()?;
        let program: &mut BtfTracePoint = program(ebpf, name);
        let loaded = if program.fd().is_ok() { Ok(()) } else { program.load(tracepoint, btf) };
        let attached = loaded.and_then(|()| program.attach());
        attached.map(drop).map_err(ProbeError::refused(&format!("attach to {tracepoint}")))
    }

    /// `None` if the program needs no twin, or has none.
    fn attach_twin(&mut self, name: &str, tracepoint: &str) -> Option<Result<OwnedFd, String>> {
        let twin: &mut TracePoint =
            self.ebpf.program_mut(&format!("{name}_perf"))?.try_into().ok()?;
        let tracefs = match self.tracefs.as_ref()? {
            Ok(tracefs) => tracefs,
            Err(error) => return Some(Err(format!("cannot read tracefs: {error}"))),
        };
        let mut attach = || -> Result<OwnedFd, ProgramError> {
            if twin.fd().is_err() {
                twin.load()?;
            }
            Ok(syscalls::attach_through_perf(twin.fd()?.as_fd(), tracefs, tracepoint)?)
        };
        let refused = |error| format!("cannot open a perf event for {tracepoint}: {error}");
        Some(attach().map_err(|error| super::last_lines(&refused(error))))
    }

    /// Why some of the attached programs can be preempted, and so skipped, if any can.
    pub fn exposed_to_preemption(&self) -> Option<&str> {
        self.exposed.as_deref()
    }

    /// Runs an `iter/task` program on every thread of this PID namespace.
    pub fn visit_tasks(&mut self, name: &str) -> Result<(), ProbeError> {
        self.visit(name, "task")
    }

    /// Runs an iterator of this kind, such as `task_file`, over those threads.
    pub fn visit(&mut self, name: &str, kind: &str) -> Result<(), ProbeError> {
        const DOING: &str = "visit the running threads";
        if self.program::<Iter>(name).fd().is_err() {
            let (ebpf, btf) = self.with_types()?;
            program::<Iter>(ebpf, name).load(kind, btf).map_err(ProbeError::refused(DOING))?;
        }
        let program: &mut Iter = self.program(name);
        let link = program.attach().and_then(|id| program.take_link(id));
        let link = link.map_err(ProbeError::refused(DOING))?;
        let mut visit = link.into_file().map_err(ProbeError::refused(DOING))?;
        io::copy(&mut visit, &mut io::sink()).map(drop).map_err(ProbeError::refused(DOING))
    }

    /// Hands over each record sent so far, and forgets the losses so far.
    pub fn drain(&mut self, mut each: impl FnMut(&[u8])) {
        self.rings.look(u64::MAX);
        while self.rings.advance() {
            each(self.rings.record());
        }
        self.set_counter(COUNTER_LOST, 0);
    }

    /// Takes over the session's new time 0.
    pub(crate) fn set_session(&mut self, session: &Session) {
        self.session = session.clone();
    }

    /// Its records, until the session stops or the followed processes have all ended.
    pub fn into_stream(self) -> Stream {
        Stream::new(self)
    }

    pub(super) fn counter(&self, index: u32) -> u64 {
        self.counters.words()[index as usize].load(Ordering::Acquire)
    }

    pub(super) fn set_counter(&mut self, index: u32, value: u64) {
        self.counters.words()[index as usize].store(value, Ordering::Release);
    }

    /// The values of an array map that has `BPF_F_MMAPABLE`. While the programs run, a map must be
    /// read in this way; `ring.h` says why.
    pub(crate) fn shared_words(&self, name: &str) -> Result<SharedWords, ProbeError> {
        shared_words(&self.ebpf, name)
    }

    /// How often the kernel has skipped a program. A copy, whose name ends in `_copy` and a digit,
    /// is there to be skipped, and is left out. So is a program whose name starts with `explain_`,
    /// which sends nothing that the target did.
    pub(super) fn skipped_runs(&self) -> u64 {
        let is_copy = |name: &str| name.trim_end_matches(char::is_numeric).ends_with("_copy");
        let names = self
            .ebpf
            .programs()
            .map(|(name, _)| name)
            .filter(|name| !is_copy(name) && !name.starts_with("explain_"));
        names.map(|name| self.skipped_runs_of(name)).sum()
    }

    /// How often the kernel has skipped this program; 0 if it is not loaded.
    pub(crate) fn skipped_runs_of(&self, name: &str) -> u64 {
        let fd = self.ebpf.program(name).and_then(|program| program.fd().ok());
        fd.map_or(0, |fd| syscalls::recursion_misses(fd.as_fd()))
    }

    /// Detaches the programs whose names start so, but for the twins that perf events run.
    pub(crate) fn detach_named(&mut self, prefix: &str) {
        // A program that was never loaded refuses, which is as good.
        for (_, program) in self.ebpf.programs_mut().filter(|(name, _)| name.starts_with(prefix)) {
            let _ = match program {
                Program::BtfTracePoint(program) => program.unload(),
                Program::RawTracePoint(program) => program.unload(),
                Program::PerfEvent(program) => program.unload(),
                Program::KProbe(program) => program.unload(),
                Program::FEntry(program) => program.unload(),
                Program::FExit(program) => program.unload(),
                _ => Ok(()),
            };
        }
    }
}

fn program<'a, P>(ebpf: &'a mut Ebpf, name: &str) -> &'a mut P
where
    &'a mut P: TryFrom<&'a mut Program, Error = ProgramError>,
{
    let program = ebpf.program_mut(name).and_then(|program| program.try_into().ok());
    program.unwrap_or_else(|| panic!("the BPF object lacks the program {name}"))
}

fn shared_words(ebpf: &Ebpf, name: &str) -> Result<SharedWords, ProbeError> {
    const DOING: &str = "map the recorder's counters";
    let Some(Map::Array(map)) = ebpf.map(name) else {
        panic!("the BPF object lacks the array {name}")
    };
    let info = map.info().map_err(ProbeError::refused(DOING))?;
    let words = info.max_entries() * info.value_size().div_ceil(8);
    SharedWords::new(map.fd(), words as usize).map_err(ProbeError::refused(DOING))
}
