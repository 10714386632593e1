//! The parts of btt's report that are meant for a plotting program.

use super::analysis::Analysis;
use super::device::DeviceState;
use super::measures::{Measures, seconds};
use crate::block::put;

/// When each of the system, the devices and the processes was queueing and completing, as boxes
/// that are stacked one above the other.
pub fn activity(analysis: &Analysis, devices: &[&DeviceState]) -> Vec<u8> {
    let mut out = b"# Total System\n".to_vec();
    let mut level = u32::from(boxes(&mut out, "Total System", &analysis.system, 0));
    if analysis.devices.len() > 1 {
        put!(out, "# Per device\n");
        for state in devices {
            level += u32::from(boxes(&mut out, &state.device.to_string(), &state.measures, level));
        }
    }
    put!(out, "# Per process\n");
    for (level, (name, measures)) in (level..).zip(analysis.chosen_processes()) {
        boxes(&mut out, &name.lossy(), measures, level);
    }
    out
}

/// Says whether there was anything to draw.
fn boxes(out: &mut Vec<u8>, name: &str, measures: &Measures, level: u32) -> bool {
    let kinds = [('q', &measures.queueing.0, 0.0), ('c', &measures.completing.0, 0.5)];
    if kinds.iter().all(|(_, stretches, _)| stretches.is_empty()) {
        return false;
    }
    for (letter, stretches, lift) in kinds {
        put!(out, "# {name:>16} : {letter} activity\n");
        let bottom = f64::from(level) + lift;
        for &(start, end) in stretches {
            for (time, height) in [(start, 0.0), (start, 0.4), (end, 0.4), (end, 0.0)] {
                put!(out, "{:13.9} {:5.1}\n", seconds(time), bottom + height);
            }
        }
        out.push(b'\n');
    }
    true
}

/// The histograms of sizes at queueing and at issue.
pub fn sizes(analysis: &Analysis) -> [Vec<u8>; 2] {
    let kinds = [
        ("# BTT histogram data\n", 'Q', &analysis.queued_sizes),
        ("", 'D', &analysis.issued_sizes),
    ];
    kinds.map(|(title, letter, sizes)| {
        let mut out = format!("{title}# {letter} buckets\n").into_bytes();
        let most = sizes.0.len() - 1;
        for (sectors, count) in (1..).zip(&sizes.0[..most]) {
            put!(out, "{sectors:4} {count}\n");
        }
        put!(out, "\n# {letter} bucket for > {most}\n{most:4} {}\n", sizes.0[most]);
        out
    })
}
