//! Cuts the stream of operations into intervals.

use super::cells::{self, Cell, Cells};
use super::history::History;
use super::in_flight::InFlight;
use super::{Alert, Interval, Report, Settings, SlowCall, alerts};
use crate::Rule;
use crate::sample::Sampler;
use iotape_model::{Header, Nanos, Operation};

/// A longer silence is one interval, since a damaged trace can jump by centuries.
const MOST_EMPTY_INTERVALS: u64 = 1000;

/// Takes a trace's operations, and gives [`Report`]s as they become due.
pub struct Monitor {
    settings: Settings,
    sampler: Sampler,
    cells: Cells,
    in_flight: InFlight,
    history: History,
    /// The start of the open interval; absent until there is a time.
    start: Option<Nanos>,
    now: Nanos,
    intervals: u64,
    lost: u64,
    /// The hangs of the open interval that were reported when they were first seen.
    hangs: Vec<Alert>,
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
            settings,
            sampler: Sampler::new(header),
            cells: Cells::default(),
            in_flight: InFlight::default(),
            history: History::default(),
            start: None,
            now: Nanos::ZERO,
            intervals: 0,
            lost: 0,
            hangs: Vec::new(),
            used_rules: 0,
            timed: 0,
            untimed: 0,
            due: Vec::new(),
        }
    }

    /// Takes the next operation.
    #[inline]
    pub fn push(&mut self, operation: &Operation) {
        match *operation {
            Operation::Call(call) => {
                self.advance(call.start, call.finish);
                self.in_flight.end(call);
            }
            Operation::Submit(call) => {
                self.advance(call.start, call.start);
                self.in_flight.note(&self.settings, &self.sampler, call);
            }
            Operation::Pending(call) => {
                self.in_flight.note(&self.settings, &self.sampler, call);
                self.advance(call.start, call.finish);
                self.report_new_hangs();
            }
            Operation::Tick(now) => {
                self.advance(now, now);
                self.in_flight.age_requests(now);
                self.report_new_hangs();
            }
            Operation::Request(request) => {
                self.advance(request.start(), request.completed.unwrap_or(request.start()));
            }
            Operation::Fault { time, .. } => self.advance(time, time),
            Operation::Exit { thread, last, .. } => self.in_flight.exit(thread, last),
            Operation::Mount(mount) => self.cells.mount(mount),
            Operation::Lost { count, .. } => {
                self.lost = self.lost.saturating_add(count);
                self.in_flight.clear();
            }
            _ => {}
        }
        self.sampler.finished(operation, |sample| {
            let Some(duration) = sample.duration else { return self.untimed += 1 };
            self.timed += 1;
            self.cells.add(&self.settings, sample, duration.0 / self.settings.unit.0.max(1));
            if self.settings.slower_than.is_some_and(|limit| duration > limit) {
                self.due.push(Report::Slow(SlowCall::of(sample)));
            }
        });
    }

    /// Ends the last interval.
    pub fn finish(&mut self) {
        let start = self.start.unwrap_or_default();
        self.close(start, self.now.max(start), self.intervals > 0);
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

    #[inline]
    fn advance(&mut self, began: Nanos, now: Nanos) {
        self.now = self.now.max(now);
        let Some(length) = self.settings.interval else {
            return self.start = Some(self.start.map_or(began, |start| start.min(began)));
        };
        let mut start = *self.start.get_or_insert_with(|| Nanos(now.0 - now.0 % length.0));
        while now - start >= length {
            let passed = (now - start).0 / length.0;
            let jump = passed > MOST_EMPTY_INTERVALS && self.cells.is_empty();
            let end = start + Nanos(if jump { passed * length.0 } else { length.0 });
            self.close(start, end, false);
            (start, self.start) = (end, Some(end));
        }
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
