//! Faults on file mappings: the hooks that they need, and their events.

use super::files::Described;
use super::records::{self, FAULT_MAJOR, FAULT_WRITE, Head};
use crate::probe::{Object, ProbeError};
use aya::programs::PerfEvent;
use aya::programs::perf_event::{PerfEventConfig, PerfEventScope, SamplePolicy, SoftwareEvent};
use iotape_model::constants::{MAP_PRIVATE, MAP_SHARED};
use iotape_model::{Device, Fault, Field, Fields, Mapping, Nanos};

/// The hooks exist on x86 alone.
const PAGE: u64 = 4096;
const VM_PROTECTION: u16 = 7;
const VM_MAYSHARE: u16 = 0x80;

pub fn attach(object: &mut Object) -> Result<(), ProbeError> {
    const DOING: &str = "trace page faults";
    object.attach("begin_user_fault", "page_fault_user")?;
    object.attach("begin_kernel_fault", "page_fault_kernel")?;
    let cpus = aya::util::online_cpus().map_err(|(_, error)| ProbeError::refused(DOING)(error))?;
    for (name, event) in [
        ("end_minor_fault", SoftwareEvent::PageFaultsMin),
        ("end_major_fault", SoftwareEvent::PageFaultsMaj),
    ] {
        let program: &mut PerfEvent = object.program(name);
        program.load().map_err(ProbeError::refused(DOING))?;
        for &cpu in &cpus {
            let scope = PerfEventScope::AllProcessesOneCpu { cpu };
            let link = program.attach(
                PerfEventConfig::Software(event),
                scope,
                SamplePolicy::Period(1),
                false,
            );
            link.map_err(ProbeError::refused(DOING))?;
        }
    }
    Ok(())
}

pub fn fault(record: &records::Fault) -> Fault {
    let around = (record.around_offset, u64::from(record.around_bytes));
    Fault {
        address: Some(record.address),
        file: Some((Device::from_kernel(record.device), record.inode)),
        offset: record.offset,
        bytes: PAGE,
        around: (around.1 > PAGE).then_some(around),
        write: record.head.has(FAULT_WRITE),
        major: Some(record.head.has(FAULT_MAJOR)),
        duration: Some(Nanos(record.head.time) - Nanos(record.start)),
    }
}

pub fn mapping(head: &Head, described: &Described) -> Option<Mapping> {
    let mut fields = Fields::default();
    described.put_facts(&mut fields);
    fields.remove(Field::Position);
    fields.remove(Field::OpenFlags);
    let (start, end) = (described.file.place, described.file.owner);
    fields.set(Field::Address, start as i64);
    fields.set(Field::Count, end.wrapping_sub(start) as i64);
    fields.set(Field::Offset, i64::from(head.number) * PAGE as i64);
    fields.set(Field::Mode, (head.small & VM_PROTECTION).into());
    fields.set(Field::Flags, if head.small & VM_MAYSHARE != 0 { MAP_SHARED } else { MAP_PRIVATE });
    Some(Mapping { path: described.path()?, fields })
}
