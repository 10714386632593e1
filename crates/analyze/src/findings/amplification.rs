//! Write amplification: far more bytes reach a device than the program wrote to the files on it.

use super::counters::Counters;
use super::rank::{Candidate, Verdict};
use super::{kinds, pattern};
use crate::summary::DeviceBytes;
use crate::{Class, FileSummary, Tally};
use iotape_model::units::Size;
use iotape_model::{Device, FileKind, Nanos};
use std::cmp::Reverse;
use std::collections::BTreeMap;

const FACTOR: f64 = 3.0;

fn bytes_written(file: &FileSummary) -> u64 {
    file.bytes_written.saturating_add(file.mapped().bytes_written)
}

/// Judges one device by what it wrote for the files that the trace writes. What it wrote for other
/// files was dirty before the trace began, or is another program's.
pub(super) fn judge<'a>(
    (device, traffic): (&Device, &BTreeMap<u32, DeviceBytes>),
    watched: &[Counters],
    files: &'a [FileSummary],
) -> Option<Candidate<'a>> {
    let (mut asked, mut data, mut overhead, mut requests) = (0u64, 0u64, 0u64, 0);
    let (mut counters, mut costs) = (Counters::default(), Vec::new());
    for (&at, bytes) in traffic.iter().filter(|(_, bytes)| bytes.writes > 0) {
        let file = &files[at as usize];
        // A sync of a directory is part of making the files in it durable.
        if bytes_written(file) == 0 && file.kind != FileKind::Directory {
            continue;
        }
        asked = asked.saturating_add(bytes_written(file));
        overhead = overhead.saturating_add(bytes.overhead);
        if file.kind != FileKind::Directory {
            // A write dirties at most two pages more than it fills, or one large folio.
            let dirtied =
                bytes_written(file).saturating_add(file.writes.count.saturating_mul(2 << 20));
            data = data.saturating_add(bytes.data.min(dirtied));
        }
        requests += bytes.writes;
        let mut cost = file.writes.time + file.syncs.time;
        if let Some(own) = watched.get((file.watched as usize).wrapping_sub(1)) {
            cost = cost - own.stalled(Class::Write) - own.stalled(Class::Sync);
            counters.merge(own);
        }
        costs.push((file, cost));
    }
    let factor = data.saturating_add(overhead) as f64 / asked as f64;
    if asked == 0 || factor < FACTOR {
        return None;
    }
    costs.sort_by_key(|&(file, cost)| (file.kind == FileKind::Directory, Reverse(cost)));
    let cost: Nanos = costs.iter().map(|(_, cost)| *cost).sum();
    let evidence = format!(
        "The program wrote {} to its files on device {device}, which got {factor:.1} times that: {} \
         of their contents and {} of journal and metadata.",
        Size(asked),
        Size(data),
        Size(overhead)
    );
    let synced = counters.syncers.leaders();
    let verdict = Verdict {
        calls: Tally {
            count: requests,
            time: Nanos((cost.0 as f64 * (1.0 - 1.0 / factor)) as u64),
        },
        who: if synced.pids.is_empty() { counters.writes.by.leaders() } else { synced },
        during: counters.during,
        evidence,
    };
    let written = costs.iter().filter(|(file, _)| file.kind != FileKind::Directory);
    let is_mostly_journal = overhead > data.saturating_sub(asked);
    Some(Candidate {
        kind: if is_mostly_journal {
            &kinds::AMPLIFIED_BY_JOURNAL
        } else {
            &kinds::AMPLIFIED_BY_PAGES
        },
        verdict,
        path: costs.first()?.0.path.clone(),
        pattern: pattern::of_leading(written.map(|(file, cost)| (&file.path, *cost))),
        paths: costs.iter().map(|(file, _)| &file.path).collect(),
    })
}
