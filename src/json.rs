//! Pieces of JSON that several commands write.

use iotape_analyze::{Faults, Measure};
use iotape_model::{Audit, AuditCheck, Bytes, DeviceInfo, Nanos, Unit};
use serde::{Serialize, Serializer};
use serde_json::{Value, json};

/// A list whose items are made as they are written, since it can have a million.
pub struct Each<'a, T, U>(pub &'a [T], pub fn(&T) -> U);

impl<T, U: Serialize> Serialize for Each<'_, T, U> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0.iter().map(self.1))
    }
}

/// The object with a `path_hex` key, if its path is not UTF-8.
pub fn with_hex(mut object: Value, path: Option<&Bytes>) -> Value {
    if let Some(hex) = path.and_then(Bytes::hex_unless_utf8) {
        object["path_hex"] = hex.into();
    }
    object
}

/// The object with the keys `cgroup`, and `container` or `service`, as far as they are known.
pub fn with_unit(mut object: Value, cgroup: Option<&Bytes>) -> Value {
    let Some(cgroup) = cgroup else { return object };
    object["cgroup"] = cgroup.lossy().into();
    match Unit::of(cgroup) {
        Some(Unit::Container(id)) => object["container"] = id.lossy().into(),
        Some(Unit::Service(name)) => object["service"] = name.lossy().into(),
        None => {}
    }
    object
}

/// The totals and percentiles of some calls.
pub fn measure(measure: &Measure) -> Value {
    let micros = |percent| measure.percentile(percent).map(Nanos::micros);
    json!({
        "count": measure.count,
        "errors": measure.errors,
        "bytes": measure.bytes,
        "time_s": measure.time().seconds(),
        "p50_us": micros(50.0),
        "p99_us": micros(99.0),
        "max_us": micros(100.0),
    })
}

/// The sums of some page faults.
pub fn faults(faults: &Faults) -> Value {
    json!({
        "count": faults.all.count,
        "major": faults.major,
        "bytes_read": faults.bytes_read,
        "bytes_written": faults.bytes_written,
        "time_s": faults.all.time.seconds(),
    })
}

/// A recording's audit; null if the trace has none. `names` are the devices of its header.
pub fn audit(audit: &Audit, names: &[DeviceInfo]) -> Value {
    if *audit == Audit::default() {
        return Value::Null;
    }
    let tasks = audit.tasks.as_ref().map(|tasks| {
        let totals = json!({
            "threads": tasks.threads,
            "unchecked": tasks.unchecked,
            "bytes_dirtied": tasks.bytes_dirtied,
            "bytes_cancelled": tasks.bytes_cancelled,
            "cpu_s": tasks.cpu_time.seconds(),
        });
        with_checks(totals, &tasks.checks)
    });
    let devices = audit.devices.iter().map(|audited| {
        let known = names.iter().find(|known| known.device == audited.device);
        let name = known.map(|known| known.name.lossy());
        with_checks(json!({"device": audited.device.to_string(), "name": name}), &audited.checks)
    });
    json!({
        "shortfall": audit.has_shortfall(),
        "excerpt": audit.excerpt,
        "tasks": tasks,
        "devices": devices.collect::<Value>(),
    })
}

fn with_checks(mut object: Value, checks: &[AuditCheck]) -> Value {
    for AuditCheck { counter, kernel, recorded, missing } in checks {
        object[counter.id()] = json!({"kernel": kernel, "recorded": recorded, "missing": missing});
    }
    object
}
