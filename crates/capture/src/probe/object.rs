//! Loading a BPF object and attaching its programs.

use super::records::{COUNTER_LOST, MOST_RINGS};
use super::rings::Rings;
use super::{ProbeError, Session, Stream, Target, is_privileged};
use aya::maps::{Array, ArrayOfMaps, MapData};
use aya::programs::{BtfTracePoint, Iter, Program, ProgramError};
use aya::{Btf, Ebpf, EbpfLoader};
use aya_obj::btf::BtfKind;
use std::io;

/// What all of an object's rings may take together, unless the user says otherwise.
const DEFAULT_RING_BYTES: u64 = 64 << 20;

/// A loaded object that includes `ring.h`. Dropping it detaches its programs.
pub struct Object {
    /// Its maps and programs.
    pub ebpf: Ebpf,
    /// The kernel's types.
    pub btf: Btf,
    pub(super) rings: Rings,
    pub(super) session: Session,
    pub(super) target: Option<Target>,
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
        if !is_privileged() {
            return Err(ProbeError::NotPermitted);
        }
        let btf = Btf::from_sys_fs().map_err(|_| ProbeError::NoBtf)?;
        let cast = btf.id_by_type_name_kind("bpf_rdonly_cast", BtfKind::Func).ok();
        let object = link_casts(object, cast);
        let cpus = aya::util::nr_cpus().unwrap_or(1) as u32;
        let ring_count = cpus.next_power_of_two().min(MOST_RINGS);

        let mut numbers = target.map(Target::settings).transpose()?.unwrap_or_default();
        numbers.push(("ring_mask", ring_count - 1));
        let can_cast = u8::from(cast.is_some());
        let mut loader = EbpfLoader::new();
        loader.allow_unsupported_maps().override_global("can_cast", &can_cast, false);
        for (name, value) in &numbers {
            loader.override_global(name, value, true);
        }
        for &(name, value) in settings {
            loader.override_global(name, value, true);
        }
        let mut ebpf = loader.load(&object).map_err(ProbeError::refused("load the BPF object"))?;

        let default = (DEFAULT_RING_BYTES / u64::from(ring_count)).min(32 << 20);
        let rings = make_rings(&mut ebpf, ring_count, session.ring_bytes.unwrap_or(default))?;
        Ok(Object { ebpf, btf, rings, session: session.clone(), target: target.cloned() })
    }

    /// Whether the kernel has this tracepoint.
    pub fn has_tracepoint(&self, name: &str) -> bool {
        self.btf.id_by_type_name_kind(&format!("btf_trace_{name}"), BtfKind::Typedef).is_ok()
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

    /// Attaches a `tp_btf` program.
    pub fn attach(&mut self, name: &str, tracepoint: &str) -> Result<(), ProbeError> {
        if !self.has_tracepoint(tracepoint) {
            return Err(ProbeError::NoHook(tracepoint.into()));
        }
        let program: &mut BtfTracePoint = program(&mut self.ebpf, name);
        let attached = program.load(tracepoint, &self.btf).and_then(|()| program.attach());
        attached.map(drop).map_err(ProbeError::refused(&format!("attach to {tracepoint}")))
    }

    /// Runs an `iter/task` program on every thread of this PID namespace.
    pub fn visit_tasks(&mut self, name: &str) -> Result<(), ProbeError> {
        const DOING: &str = "visit the running threads";
        let program: &mut Iter = program(&mut self.ebpf, name);
        if program.fd().is_err() {
            program.load("task", &self.btf).map_err(ProbeError::refused(DOING))?;
        }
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
        let counters = self.ebpf.map("counters").and_then(|map| Array::try_from(map).ok());
        counters.and_then(|counters| counters.get(&index, 0).ok()).expect("ring.h's counters")
    }

    pub(super) fn set_counter(&mut self, index: u32, value: u64) {
        let counters = self.ebpf.map_mut("counters").and_then(|map| Array::try_from(map).ok());
        counters
            .and_then(|mut counters| counters.set(index, value, 0).ok())
            .expect("ring.h's counters");
    }

    pub(super) fn detach(&mut self) {
        // A program that was never loaded refuses, which is as good.
        for (_, program) in self.ebpf.programs_mut() {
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

/// An aligned copy of the object, whose calls of `rdonly_cast` (see `base.h`) go to the kernel
/// function with this id.
fn link_casts(object: &[u8], function: Option<u32>) -> Vec<u8> {
    const PLACEHOLDER: [u8; 8] = [0x85, 0, 0, 0, 0x57, 0xca, 0x10, 0];
    const KERNEL_FUNCTION_CALL: u8 = 2 << 4;
    let mut object = object.to_vec();
    if let Some(function) = function {
        for instruction in object.chunks_exact_mut(8).filter(|bytes| **bytes == PLACEHOLDER) {
            instruction[1] = KERNEL_FUNCTION_CALL;
            instruction[4..].copy_from_slice(&function.to_le_bytes());
        }
    }
    object
}

fn make_rings(ebpf: &mut Ebpf, count: u32, bytes: u64) -> Result<Rings, ProbeError> {
    const DOING: &str = "make the kernel's ring buffers";
    let bytes = bytes.clamp(rustix::param::page_size() as u64, 1 << 30).next_power_of_two();
    let map = ebpf.map_mut("rings").expect("ring.h's rings");
    let mut slots: ArrayOfMaps<_, MapData> = map.try_into().map_err(ProbeError::refused(DOING))?;
    let mut rings = Rings::default();
    for index in 0..count {
        let kind = aya_obj::generated::bpf_map_type::BPF_MAP_TYPE_RINGBUF as u32;
        let shape = aya_obj::Map::new_from_params(kind, 0, 0, bytes as u32, 0);
        let ring = MapData::create(shape, "ring", None).map_err(ProbeError::refused(DOING))?;
        slots.set(index, &ring, 0).map_err(ProbeError::refused(DOING))?;
        rings.add(ring.fd(), bytes as usize).map_err(ProbeError::refused(DOING))?;
    }
    Ok(rings)
}
