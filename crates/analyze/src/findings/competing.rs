//! The finding that another program kept the device busy.

use super::Finding;
use crate::explain::Neighbour;
use iotape_model::Nanos;
use iotape_model::units::counted;

/// The least time that is worth a reader's attention, however short the run.
const LEAST: Nanos = Nanos(20_000_000);
/// Beyond that, it takes this share of the run, or this share of the calls' time on storage.
const SHARE_OF_RUN: f64 = 0.02;
const SHARE_OF_STORAGE: f64 = 0.1;

/// Adds a finding for each neighbour that matters, in its place by time.
pub(crate) fn add_competing_io(
    findings: &mut Vec<Finding>,
    neighbours: &[Neighbour],
    on_storage: Nanos,
    run: Nanos,
) {
    let share = (SHARE_OF_RUN * run.seconds()).min(SHARE_OF_STORAGE * on_storage.seconds());
    for neighbour in
        neighbours.iter().filter(|one| one.time >= LEAST && one.time.seconds() >= share)
    {
        let Neighbour { program, pids, paths, .. } = neighbour;
        let cgroup = program.cgroup.as_ref().filter(|path| path.len() > 1);
        let cgroup = cgroup.map(|path| format!(", in the cgroup {path},")).unwrap_or_default();
        let (load, calls) = (neighbour.load(), counted(neighbour.calls, "call"));
        let finding = Finding {
            id: "competing-io",
            path: paths.first().unwrap_or(&neighbour.device).clone(),
            pattern: None,
            files: paths.len() as u64,
            paths: paths.clone(),
            during: neighbour.during.clone(),
            pid: pids.first().copied(),
            pids: pids.clone(),
            more_pids: neighbour.more_pids,
            process: program.name.clone(),
            // Threads overlap, and no cure saves more than the whole run.
            time: neighbour.time.min(run),
            title: "Competing I/O",
            evidence: format!(
                "That program{cgroup} {load}, and {calls} waited behind its requests."
            ),
            advice: "Move one of the two to another device or time, or limit the competitor with its cgroup's io.max.",
        };
        findings.insert(findings.partition_point(|other| other.time > finding.time), finding);
    }
}
