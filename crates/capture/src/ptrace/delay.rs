//! Tells a thread's own time from the time that being traced costs it.
//!
//! A stop takes tens of microseconds, and most calls and gaps take one or two. So at each stop the
//! tracer reads the scheduler's account of the thread. If it has not slept since its last stop, its
//! own time is its CPU time. If it has, that is the wall time less its waits for a CPU.
//!
//! A stop also costs the thread some CPU time, which varies from moment to moment. To follow that,
//! the tracer now and then stops a thread twice in a row, with nothing in between: a probe.

use crate::snapshot;
use foldhash::HashMap;
use iotape_model::{Call, Field, Nanos, Sys, Tid};
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

/// A probe follows one call in this many; in a rehearsal, one in four.
const PROBE_PERIOD: u64 = 16;
/// Further threads open their account anew at each stop, to leave descriptors for other uses.
const MOST_OPEN: usize = 128;
/// An estimate can exceed what a short interval took. Up to this much of that is taken from the next.
const MOST_DEBT: f64 = 200_000.0;

/// What a thread has stopped for.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Reason {
    Entry,
    Exit,
    Other,
}

/// What stops cost on this machine.
#[derive(Clone, Copy)]
pub(super) struct Calibration {
    /// The CPU time of a probe, and the rest of its wall time but for waits for a CPU; in nanoseconds.
    cpu: f64,
    latency: f64,
    /// The CPU time of an empty gap and of an empty call, as multiples of a probe's.
    factors: [f64; 2],
}

/// A line of `/proc/TID/schedstat`.
#[derive(Clone, Copy, Default)]
struct Account {
    cpu: u64,
    queued: u64,
    slices: u64,
}

/// The time of one thread.
#[derive(Default)]
pub(super) struct Meter {
    file: Option<(File, Arc<()>)>,
    last: Option<Account>,
    /// How often it has left its CPU of its own accord, if that is known. Each stop is one such time.
    switches: Option<u64>,
    resumed: Nanos,
    /// When the gap or the call that is under way began, and the thread's own time in it so far.
    since: Nanos,
    own: f64,
    debt: f64,
    /// Its own CPU time since its last call.
    cpu: f64,
    /// Whether its next stop is a probe's.
    pub(super) is_probed: bool,
}

/// What the meters of all threads share.
#[derive(Default)]
pub(super) struct Meters {
    /// Absent in a rehearsal, and where the kernel keeps no accounts.
    calibration: Option<Calibration>,
    /// In a rehearsal: the CPU times of the gaps, the calls and the probes, and the probes' latencies.
    samples: Option<[Vec<f64>; 4]>,
    calls: u64,
    /// Calls have their own debts, since a replay keeps the time of only some.
    debts: HashMap<Sys, f64>,
    /// Each open account holds a copy.
    open: Arc<()>,
}

impl Meter {
    /// For a thread that was made at `time`, and whose account is therefore empty.
    pub(super) fn born(time: Nanos) -> Meter {
        let (last, switches) = (Some(Account::default()), Some(0));
        Meter { last, switches, resumed: time, since: time, ..Meter::default() }
    }

    /// Notes that the thread goes on.
    pub(super) fn resume(&mut self, now: Nanos) {
        self.resumed = now;
    }

    /// Notes that the thread has another id from now on.
    pub(super) fn renumber(&mut self) {
        self.file = None;
    }

    fn read(&mut self, tid: Tid, open: &Arc<()>) -> Option<Account> {
        let opened = || Some((File::open(format!("/proc/{tid}/schedstat")).ok()?, open.clone()));
        let (file, mut line) = (self.file.take().or_else(opened)?, [0; 64]);
        let length = file.0.read_at(&mut line, 0).ok()?;
        self.file = Some(file).filter(|_| Arc::strong_count(open) <= MOST_OPEN);
        let mut numbers = str::from_utf8(&line[..length]).ok()?.split_ascii_whitespace();
        let mut next = || numbers.next()?.parse().ok();
        Some(Account { cpu: next()?, queued: next()?, slices: next()? }).filter(|it| it.slices > 0)
    }

    /// Whether the thread has slept since its last stop, or has at most been preempted. The count is
    /// slow to read, so that is done only for a thread that did not run `in_one_piece`.
    fn has_slept(&mut self, tid: Tid, in_one_piece: bool) -> bool {
        let expected = self.switches.map(|switches| switches + 1);
        self.switches = match in_one_piece {
            true => expected,
            false => {
                snapshot::status(tid, "voluntary_ctxt_switches").and_then(|it| it.parse().ok())
            }
        };
        !in_one_piece && (self.switches.is_none() || self.switches != expected)
    }

    /// Ends a gap or a call at `now`, and gives the part of it that was not the thread's own.
    fn close(&mut self, now: Nanos, debt: &mut f64) -> i64 {
        let own = std::mem::take(&mut self.own) - *debt;
        *debt = (-own).clamp(0.0, MOST_DEBT);
        (now - std::mem::replace(&mut self.since, now) - Nanos(own as u64)).0 as i64
    }
}

impl Meters {
    pub(super) fn new(calibration: Option<Calibration>) -> Meters {
        Meters { calibration, ..Meters::default() }
    }

    /// For a child whose calls and gaps are empty.
    pub(super) fn for_rehearsal() -> Meters {
        Meters { samples: Some(Default::default()), ..Meters::default() }
    }

    /// What a rehearsal has shown.
    pub(super) fn calibrate(&mut self) -> Option<Calibration> {
        let median = |mut samples: Vec<f64>| {
            samples.sort_by(f64::total_cmp);
            samples.get(samples.len() / 2).copied()
        };
        let [gap, call, cpu, latency] = self.samples.take()?.map(median);
        let cpu = cpu.filter(|&cpu| cpu > 0.0)?;
        let factors = [gap?, call?].map(|time| (time / cpu).clamp(1.0, 1.5));
        Some(Calibration { cpu, latency: latency?, factors })
    }

    fn is_on(&self) -> bool {
        self.calibration.is_some() || self.samples.is_some()
    }

    /// Accounts for what a thread did up to a stop that was seen at `now`. It must be off its CPU,
    /// as it is after any ptrace request.
    pub(super) fn stopped(&mut self, meter: &mut Meter, tid: Tid, reason: Reason, now: Nanos) {
        let is_probe = std::mem::take(&mut meter.is_probed);
        let account = self.is_on().then(|| meter.read(tid, &self.open)).flatten();
        let wall = (now - meter.resumed).0 as f64;
        let (Some(last), Some(account)) = (std::mem::replace(&mut meter.last, account), account)
        else {
            // The first stop only gives the account's starting point.
            meter.own += if meter.resumed > Nanos::ZERO { wall } else { 0.0 };
            meter.has_slept(tid, account.is_none());
            return;
        };
        let cpu = account.cpu.saturating_sub(last.cpu) as f64;
        let asleep = (wall - account.queued.saturating_sub(last.queued) as f64 - cpu).max(0.0);
        let in_one_piece = account.slices <= last.slices + 1;
        let has_slept = meter.has_slept(tid, in_one_piece);
        if let Some([gaps, calls, probes, latencies]) = &mut self.samples {
            match reason {
                _ if !in_one_piece => {}
                Reason::Other if is_probe => _ = (probes.push(cpu), latencies.push(asleep)),
                Reason::Entry => gaps.push(cpu),
                Reason::Exit => calls.push(cpu),
                Reason::Other => {}
            }
        }
        let Some(cost) = &mut self.calibration else { return };
        if is_probe && reason == Reason::Other && in_one_piece {
            // An interrupt during a probe says nothing of the stops to come.
            let follow =
                |mean: &mut f64, new: f64| *mean += (new.min(*mean * 3.0 + 1e3) - *mean) / 8.0;
            follow(&mut cost.cpu, cpu);
            return follow(&mut cost.latency, asleep);
        }
        let own = cpu - cost.cpu * cost.factors[usize::from(reason == Reason::Exit)];
        meter.cpu += own;
        meter.own += own + if has_slept { (asleep - cost.latency).max(0.0) } else { 0.0 };
    }

    /// Notes on a call that starts at `now` how much of the gap before it was the tracer's.
    pub(super) fn entered(&self, meter: &mut Meter, call: &mut Call, now: Nanos) {
        if self.calibration.is_some() {
            let mut debt = meter.debt;
            call.set(Field::DelayBefore, meter.close(now, &mut debt));
            meter.debt = debt;
        }
    }

    /// Notes on a call that ends at `now` how much of it was the tracer's, and the thread's CPU time.
    pub(super) fn returned(&mut self, meter: &mut Meter, call: &mut Call, now: Nanos) {
        if self.calibration.is_some() {
            call.set(Field::DelayWithin, meter.close(now, self.debts.entry(call.sys).or_default()));
            let cpu = meter.cpu.max(0.0).floor();
            call.set(Field::CpuTime, cpu as i64);
            meter.cpu = (meter.cpu - cpu).max(-MOST_DEBT);
        }
    }

    /// Whether to probe a thread whose call has just returned.
    pub(super) fn probes(&mut self, meter: &mut Meter) -> bool {
        self.calls += 1;
        let period = if self.samples.is_some() { PROBE_PERIOD / 4 } else { PROBE_PERIOD };
        meter.is_probed = self.is_on() && self.calls.is_multiple_of(period);
        meter.is_probed
    }
}
