//! Faults on file mappings: the hooks that they need, and their events.

use super::files::Described;
use super::records::{
    self, FAULT_HAS_FETCHED, FAULT_MAJOR, FAULT_POPULATED, FAULT_UNTIMED, FAULT_WRITE, Head,
};
use crate::probe::{Object, ProbeError};
use aya::programs::PerfEvent;
use aya::programs::perf_event::{PerfEventConfig, PerfEventScope, SamplePolicy, SoftwareEvent};
use iotape_model::constants::{MAP_PRIVATE, MAP_SHARED};
use iotape_model::{Device, Fault, Field, Fields, Mapping, Nanos};
use rustix::param::page_size;

const VM_PROTECTION: u16 = 7;
const VM_MAYSHARE: u16 = 0x80;

const DOING: &str = "trace page faults";

/// Attaches the hooks that every fault needs to be seen, or none. Minor faults have no duration
/// until [`time_minor_ones`].
pub fn attach(object: &mut Object) -> Result<(), ProbeError> {
    attach_each(object).inspect_err(|_| {
        object.detach_named("begin_");
        object.detach_named("end_");
    })
}

fn attach_each(object: &mut Object) -> Result<(), ProbeError> {
    attach_on_each_cpu(object, "end_major_fault", SoftwareEvent::PageFaultsMaj)?;
    if cfg!(target_arch = "aarch64") {
        return attach_on_each_cpu(object, "begin_arm64_fault", SoftwareEvent::PageFaults);
    }
    object.attach("begin_user_fault", "page_fault_user")?;
    object.attach("begin_kernel_fault", "page_fault_kernel")
}

/// Attaches the hook for the end of minor faults. It costs each fault of every process more than
/// the other hooks together, which a build would feel and has no use for.
pub fn time_minor_ones(object: &mut Object) -> Result<(), ProbeError> {
    attach_on_each_cpu(object, "end_minor_fault", SoftwareEvent::PageFaultsMin)
}

fn attach_on_each_cpu(
    object: &mut Object,
    name: &str,
    event: SoftwareEvent,
) -> Result<(), ProbeError> {
    let cpus = aya::util::online_cpus().map_err(|(_, error)| ProbeError::refused(DOING)(error))?;
    let program: &mut PerfEvent = object.program(name);
    program.load().map_err(ProbeError::refused(DOING))?;
    for cpu in cpus {
        let scope = PerfEventScope::AllProcessesOneCpu { cpu };
        let link =
            program.attach(PerfEventConfig::Software(event), scope, SamplePolicy::Period(1), false);
        link.map_err(ProbeError::refused(DOING))?;
    }
    Ok(())
}

pub fn fault(record: &records::Fault) -> Fault {
    let around = (record.around_offset, u64::from(record.around_bytes));
    let (head, is_range) = (&record.head, record.head.has(FAULT_POPULATED));
    let fetched = head.has(FAULT_HAS_FETCHED).then(|| u64::from(head.number) * 512);
    Fault {
        address: Some(record.address),
        file: Some((Device::from_kernel(record.device), record.inode)),
        offset: record.offset,
        bytes: record.bytes,
        around: (around.1 > page_size() as u64).then_some(around),
        write: head.has(FAULT_WRITE),
        major: if is_range { fetched.map(|bytes| bytes > 0) } else { Some(head.has(FAULT_MAJOR)) },
        fetched,
        duration: (!is_range && !head.has(FAULT_UNTIMED))
            .then(|| Nanos(head.time) - Nanos(record.start)),
    }
}

pub fn mapping(head: &Head, described: &Described) -> Option<Mapping> {
    let mut fields = Fields::default();
    described.put_attributes(&mut fields);
    fields.remove(Field::Position);
    fields.remove(Field::OpenFlags);
    let (start, end) = (described.file.place, described.file.owner);
    fields.set(Field::Address, start as i64);
    fields.set(Field::Count, end.wrapping_sub(start) as i64);
    fields.set(Field::Offset, i64::from(head.number) * page_size() as i64);
    fields.set(Field::Mode, (head.small & VM_PROTECTION).into());
    fields.set(Field::Flags, if head.small & VM_MAYSHARE != 0 { MAP_SHARED } else { MAP_PRIVATE });
    Some(Mapping { path: described.path()?, fields })
}
