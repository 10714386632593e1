//! Cuts the stream of operations into intervals.

use super::cells::{self, Cell, Cells};
use super::history::History;
use super::in_flight::InFlight;
use super::intervals::Intervals;
use super::{Alert, Interval, Report, Settings, SlowCall, alerts};
use crate::{Op, Rule, Sample, Sampler};
use iotape_model::{Header, Health, Nanos, Operation, Scope};

/// Takes a trace's operations, and gives [`Report`]s as they become due.
pub struct Monitor {
    settings: Settings,
    sampler: Sampler,
    cells: Cells,
    in_flight: InFlight,
    history: History,
    clock: Intervals,
    intervals: u64,
    lost: u64,
    /// The hangs of the open interval that were reported when they were first seen.
    hangs: Vec<Alert>,
    /// Whether there has been a tick, which only a live source has.
    is_live: bool,
    requests_can_hang: bool,
    used_rules: u128,
    timed: u64,
    untimed: u64,
    due: Vec<Report>,
}

impl Monitor {
    /// A monitor for the trace that has this header.
    pub fn new(header: &Header, mut settings: Settings) -> Monitor {
        settings.interval.take_if(|length| *length == Nanos::ZERO);
        Monitor {
            clock: Intervals::new(settings.interval),
            settings,
            sampler: Sampler::of_latencies(header),
            cells: Cells::default(),
            in_flight: InFlight::default(),
            history: History::default(),
            intervals: 0,
            lost: 0,
            hangs: Vec::new(),
            is_live: false,
            requests_can_hang: false,
            used_rules: 0,
            timed: 0,
            untimed: 0,
            due: Vec::new(),
        }
    }

    /// Makes a block request that took as long as a hang an alert too, once it has completed.
    pub fn with_hanging_requests(self, requests_can_hang: bool) -> Monitor {
        Monitor { requests_can_hang, ..self }
    }

    /// Takes the next operation, selected or not.
    #[inline]
    pub fn push(&mut self, operation: &Operation, scope: Scope) {
        let was_announced = scope == Scope::Selected && self.follow(operation);
        self.sampler.push(operation, scope, &mut |sample: &Sample| {
            let (Some(op), Some(path)) = (sample.op, sample.path) else { return };
            let Some(duration) = sample.duration else {
                // A recorder times minor faults only where they matter, and they all count.
                if op == Op::Fault {
                    return self.cells.add(&self.settings, op, path, sample);
                }
                return self.untimed += 1;
            };
            self.timed += 1;
            self.cells.add(&self.settings, op, path, sample);
            if self.settings.slower_than.is_some_and(|limit| duration > limit) {
                self.due.push(Report::Slow(SlowCall::of(op, path, sample)));
            }
            // A recorder looks for pending calls only twice a second, and never for page faults.
            if duration >= self.settings.hang
                && self.is_live
                && !was_announced
                && sample.busy().is_some()
                && (self.requests_can_hang || !sample.is_request)
                && self.hangs.len() < alerts::MOST_OF_A_KIND
            {
                let hang = SlowCall::of(op, path, sample).as_hang(false);
                self.due.push(Report::Hang(hang.clone()));
                self.hangs.push(hang);
            }
        });
    }

    /// Keeps up with the time, and with what is under way. Says whether this is the end of a call
    /// that had an alert as a hang.
    #[inline]
    fn follow(&mut self, operation: &Operation) -> bool {
        if let Some(now) = super::time_of(operation) {
            // A call that is pending now was so at the end of the interval that this closes.
            if let Operation::Pending(call) = *operation {
                self.in_flight.note(&self.settings.rules, &self.sampler, call);
            }
            while let Some(over) = self.clock.take_over(now, self.cells.is_empty()) {
                self.close(over.start, over.end, false);
            }
        }
        match *operation {
            Operation::Call(call) => return self.in_flight.end(call),
            Operation::Submit(call) => {
                self.in_flight.note(&self.settings.rules, &self.sampler, call)
            }
            Operation::Pending(_) => self.report_new_hangs(),
            Operation::Tick(now) => {
                self.is_live = true;
                self.in_flight.age_requests(now);
                self.report_new_hangs();
            }
            Operation::Exit { thread, last, .. } => self.in_flight.exit(thread, last),
            Operation::Mount(mount) => self.cells.mount(mount),
            Operation::Lost { count, .. } => {
                self.lost = self.lost.saturating_add(count);
                self.in_flight.clear();
            }
            _ => {}
        }
        false
    }

    /// Ends the last interval. If that is the only one, it is as long as `health` says the run was.
    pub fn finish(&mut self, health: &Health) {
        if self.settings.interval.is_none() {
            return self.close(health.start, health.start + health.duration, false);
        }
        let open = self.clock.open();
        self.close(open.start, open.end, self.intervals > 0);
    }

    /// Takes out the reports that are due.
    #[inline]
    pub fn reports(&mut self) -> impl ExactSizeIterator<Item = Report> {
        self.due.drain(..)
    }

    /// How many calls had a duration, and how many had none and are in no row.
    pub fn timed_and_untimed(&self) -> (u64, u64) {
        (self.timed, self.untimed)
    }

    /// The rules that no call has come under, which may be misspelt.
    pub fn idle_rules(&self) -> impl Iterator<Item = &Rule> {
        let rules = self.settings.rules.iter().zip(0..u128::BITS);
        rules.filter(|(_, bit)| self.used_rules & 1 << bit == 0).map(|(rule, _)| rule)
    }

    /// Whether `auto` was asked for, but no file has had enough history to be judged.
    pub fn auto_is_idle(&self) -> bool {
        self.settings.auto && !self.history.has_judged
    }

    fn report_new_hangs(&mut self) {
        for hang in alerts::first_few(self.in_flight.hangs(self.settings.hang, true)) {
            self.due.push(Report::Hang(hang.clone()));
            self.hangs.push(hang);
        }
    }

    #[cold]
    fn close(&mut self, start: Nanos, end: Nanos, cut_short: bool) {
        self.intervals += 1;
        self.in_flight.age_requests(end);
        self.report_new_hangs();
        let cells = self.cells.take();
        let mut alerts = self.hangs();
        alerts.extend(self.check_rules(&cells, end - start, cut_short));
        if self.settings.auto {
            alerts.extend(self.history.check(&cells));
        }
        let rows = cells::merged(cells.into_iter().map(|cell| cell.row));
        let lost = std::mem::take(&mut self.lost);
        self.due.push(Report::Interval(Interval {
            start,
            length: end - start,
            lost,
            rows,
            alerts,
        }));
    }

    /// The calls that still hang, and those that began to in this interval and have returned.
    fn hangs(&mut self) -> Vec<Alert> {
        let mut hangs = self.in_flight.hangs(self.settings.hang, false);
        let is_listed =
            |new: &Alert| hangs.iter().any(|hang| (hang.op, &hang.path) == (new.op, &new.path));
        self.hangs.retain(|new| !is_listed(new));
        hangs.append(&mut self.hangs);
        alerts::first_few(hangs)
    }

    fn check_rules(&mut self, cells: &[Cell], length: Nanos, cut_short: bool) -> Vec<Alert> {
        let in_use = cells.iter().map(|cell| cell.rules);
        let in_use = in_use.chain(self.in_flight.all().map(|unfinished| unfinished.rules));
        self.used_rules = in_use.fold(self.used_rules, |used, rules| used | rules);
        let mut alerts = Vec::new();
        for (rule, bit) in self.settings.rules.iter().zip((0..u128::BITS).map(|bit| 1 << bit)) {
            if rule.metric.is_latency() {
                alerts.extend(alerts::check_each_file(rule, bit, cells, &self.in_flight));
            } else if !cut_short {
                alerts.extend(alerts::check_sum(rule, bit, cells, length));
            } else if rule.is_ceiling() {
                // The scrap of an interval at the end can have too much, but not too little,
                // and a rate over a few microseconds of it would mean nothing.
                let length = self.settings.interval.unwrap_or(length);
                alerts.extend(alerts::check_sum(rule, bit, cells, length));
            }
        }
        alerts
    }
}
