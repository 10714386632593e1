//! Rings that grow with the load.
//!
//! All CPUs share one ring at first, which is all that a quiet target needs. Once it gets busy, a
//! thread makes a ring for each CPU, and one word then turns every program to those.

use super::ProbeError;
use super::records::MOST_RINGS;
use super::rings::{Ring, Rings};
use aya::maps::{ArrayOfMaps, Map, MapData};
use aya_obj::generated::bpf_map_type::BPF_MAP_TYPE_RINGBUF;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::thread::{self, JoinHandle};

const DOING: &str = "make the kernel's ring buffers";
/// It must hold what the busiest thread sends while the others are being made.
const SHARED_RING_BYTES: u64 = 16 << 20;
/// What the rings of the CPUs take together, unless the user says otherwise.
const GROWN_BYTES: u64 = 64 << 20;
const LARGEST_GROWN_RING: u64 = 32 << 20;
/// A pass that finds this much, about 2,000 calls, makes the rings grow.
const BUSY_BYTES: u64 = 256 << 10;

/// How many rings the CPUs have among them.
pub fn ring_count() -> u32 {
    (aya::util::nr_cpus().unwrap_or(1) as u32).next_power_of_two().min(MOST_RINGS)
}

/// An object's map `rings`.
#[derive(Clone)]
pub(super) struct Slots(Arc<OwnedFd>);

impl Slots {
    pub fn new(map: Option<&Map>) -> Result<Slots, ProbeError> {
        let Some(Map::ArrayOfMaps(map)) = map else { panic!("the BPF object lacks ring.h's map") };
        let fd = map.fd().as_fd().try_clone_to_owned().map_err(ProbeError::refused(DOING))?;
        Ok(Slots(Arc::new(fd)))
    }

    /// Puts a new ring in a slot. The kernel returns once no program uses the one that was there.
    fn fill(&self, slot: u32, bytes: u64) -> Result<Ring, ProbeError> {
        let bytes = bytes.clamp(rustix::param::page_size() as u64, 1 << 30).next_power_of_two();
        let shape =
            aya_obj::Map::new_from_params(BPF_MAP_TYPE_RINGBUF as u32, 0, 0, bytes as u32, 0);
        let ring = MapData::create(shape, "ring", None).map_err(ProbeError::refused(DOING))?;
        let fd = self.0.try_clone().map_err(ProbeError::refused(DOING))?;
        let map = MapData::from_fd(fd).map_err(ProbeError::refused(DOING))?;
        let mut slots = ArrayOfMaps::<_, MapData>::try_from(Map::ArrayOfMaps(map))
            .map_err(ProbeError::refused(DOING))?;
        slots.set(slot, &ring, 0).map_err(ProbeError::refused(DOING))?;
        Ring::new(ring.fd(), bytes as usize).map_err(ProbeError::refused(DOING))
    }

    /// Fills the slots of the CPUs. Each takes a grace period of RCU, so they wait side by side.
    pub fn fill_for_cpus(&self, bytes: u64) -> Result<Vec<Ring>, ProbeError> {
        thread::scope(|scope| {
            let start =
                |slot| thread::Builder::new().spawn_scoped(scope, move || self.fill(slot, bytes));
            let fillers: Vec<_> = (0..ring_count()).map(start).collect();
            let finish = |filler: std::io::Result<thread::ScopedJoinHandle<_>>| {
                filler.map_err(ProbeError::refused(DOING))?.join().expect("no panic")
            };
            fillers.into_iter().map(finish).collect()
        })
    }

    /// Fills the slot of the ring that all CPUs share.
    pub fn fill_shared(&self) -> Result<Ring, ProbeError> {
        self.fill(MOST_RINGS, SHARED_RING_BYTES)
    }
}

/// How far the rings have grown.
pub(super) enum Growth {
    Shared(Slots),
    Making(Slots, JoinHandle<Result<Vec<Ring>, ProbeError>>),
    /// The programs have turned to the new rings, but some may still be writing to the shared one.
    Turned(Slots),
    /// A thread is taking the shared ring out of its slot.
    Retiring(JoinHandle<()>),
    /// The next pass reads the last of the shared ring.
    Retired,
    /// They have grown, or have the size that the user chose, or the kernel had no memory for more.
    Over,
}

impl Growth {
    /// Takes the next step, if one is due. Call it between passes. `turn` must make the programs
    /// use the rings of the CPUs.
    pub fn advance(&mut self, rings: &mut Rings, turn: impl FnOnce()) {
        *self = match std::mem::replace(self, Growth::Over) {
            Growth::Shared(slots) if rings.unread_bytes() >= BUSY_BYTES => {
                let bytes = (GROWN_BYTES / u64::from(ring_count())).min(LARGEST_GROWN_RING);
                let own = slots.clone();
                match thread::Builder::new().spawn(move || own.fill_for_cpus(bytes)) {
                    Ok(maker) => Growth::Making(slots, maker),
                    Err(_) => Growth::Shared(slots),
                }
            }
            Growth::Making(slots, maker) if maker.is_finished() => match maker.join() {
                Ok(Ok(made)) => {
                    turn();
                    rings.succeed_with(made);
                    Growth::Turned(slots)
                }
                _ => Growth::Over,
            },
            Growth::Turned(slots) => {
                // A slot cannot be emptied through aya, so the least of rings takes its place.
                let remover = thread::Builder::new().spawn(move || _ = slots.fill(MOST_RINGS, 0));
                remover.map_or(Growth::Over, Growth::Retiring)
            }
            Growth::Retiring(remover) if remover.is_finished() => Growth::Retired,
            Growth::Retired => {
                rings.drop_superseded();
                Growth::Over
            }
            unchanged => unchanged,
        };
    }
}
