//! The audit, as entries of the end frame.

use super::header::{Entries, number};
use iotape_model::{Audit, AuditCheck, Device, DeviceAudit, KernelCounter, Nanos, TaskAudit};

pub fn encode(audit: &Audit, out: &mut Entries) {
    let Audit { tasks, devices, excerpt } = audit;
    out.number("audit_excerpt", excerpt.then_some(1u64));
    if let Some(tasks) = tasks {
        let TaskAudit { threads, unchecked, checks, bytes_dirtied, bytes_cancelled, cpu_time } =
            tasks;
        out.number("audit_threads", Some(*threads));
        out.number("audit_unchecked", Some(*unchecked));
        out.number("audit_bytes_dirtied", Some(*bytes_dirtied));
        out.number("audit_bytes_cancelled", Some(*bytes_cancelled));
        out.number("audit_cpu_time", Some(cpu_time.0));
        encode_checks(checks, out);
    }
    for DeviceAudit { device, checks } in devices {
        out.number("audit_device", Some(device.to_kernel()));
        encode_checks(checks, out);
    }
}

fn encode_checks(checks: &[AuditCheck], out: &mut Entries) {
    for AuditCheck { counter, kernel, recorded, missing } in checks {
        let value = format!("{} {kernel} {recorded} {missing}", counter.id());
        out.put("audit_check", value.as_bytes());
    }
}

/// Takes in one entry, if it is the audit's.
pub fn apply(audit: &mut Audit, key: &[u8], value: &[u8]) {
    let count = || number(value).unwrap_or(0);
    match (key, &mut audit.tasks) {
        (b"audit_excerpt", _) => audit.excerpt = value == b"1",
        (b"audit_threads", tasks) => tasks.get_or_insert_default().threads = count(),
        (b"audit_unchecked", Some(tasks)) => tasks.unchecked = count(),
        (b"audit_bytes_dirtied", Some(tasks)) => tasks.bytes_dirtied = count(),
        (b"audit_bytes_cancelled", Some(tasks)) => tasks.bytes_cancelled = count(),
        (b"audit_cpu_time", Some(tasks)) => tasks.cpu_time = Nanos(count()),
        (b"audit_device", _) => {
            let device = Device::from_kernel(number(value).unwrap_or(0));
            audit.devices.push(DeviceAudit { device, checks: Vec::new() });
        }
        (b"audit_check", tasks) => match (audit.devices.last_mut(), tasks) {
            (Some(device), _) => device.checks.extend(decode_check(value)),
            (None, Some(tasks)) => tasks.checks.extend(decode_check(value)),
            (None, None) => {}
        },
        _ => {}
    }
}

/// `None` for a counter that only a newer iotape knows.
fn decode_check(value: &[u8]) -> Option<AuditCheck> {
    let mut words = value.split(|&byte| byte == b' ');
    let name = words.next()?;
    let counter = KernelCounter::ALL.into_iter().find(|known| known.id().as_bytes() == name)?;
    let mut next = || number(words.next()?);
    Some(AuditCheck { counter, kernel: next()?, recorded: next()?, missing: next()? })
}
