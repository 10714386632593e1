//! Groups a monitor's alerts into incidents, so that one stall makes one tape.
//!
//! An incident opens at an alert, takes in all that follow, and is over once there has been none
//! for a while. One that goes on and on is cut off. Its causes are then known, and open no other
//! incident until they have ceased, though a new cause still does.

use super::{Alert, Interval};
use foldhash::HashMap;
use iotape_model::{Bytes, Nanos};

/// An incident is cut off this long after its first alert. While a call hangs it gets longer, since
/// the call's end is what explains it.
const LONGEST: Nanos = Nanos(10 * Nanos::SECOND.0);
const LONGEST_HANG: Nanos = Nanos(60 * Nanos::SECOND.0);
const MOST_LISTED: usize = 50;

/// A stretch of trouble.
#[derive(Debug, Default)]
pub struct Incident {
    /// When the trouble began, which is before it was noticed.
    pub start: Nanos,
    /// When it was noticed.
    pub noticed: Nanos,
    /// The worst alert of each rule on each operation and file, with the time of the first.
    pub alerts: Vec<(Nanos, Alert)>,
    /// The alerts that there was no room for in that list.
    pub unlisted: u64,
    /// When the user first asked for it.
    pub requested: Option<Nanos>,
    /// Whether the trouble was still going on at its end.
    pub is_cut_off: bool,
}

/// A rule, or for a hang the file too.
type Cause = (String, Option<Bytes>);

/// Takes alerts, and says when an [`Incident`] is over.
pub struct Incidents {
    after: Nanos,
    open: Option<Incident>,
    /// When each cause that has not ceased was last seen, and whether a past incident has it.
    causes: HashMap<Cause, (Nanos, bool)>,
    /// The latest of the open incident's requests, and of its hangs.
    last_request: Option<Nanos>,
    last_hang: Option<Nanos>,
    /// The end of the last interval.
    judged: Nanos,
}

impl Incidents {
    /// An incident is over when there has been no trouble for the time `after`.
    pub fn new(after: Nanos) -> Incidents {
        let (open, causes, judged) = (None, HashMap::default(), Nanos::ZERO);
        Incidents { after, open, causes, last_request: None, last_hang: None, judged }
    }

    /// The incident that is not over yet.
    pub fn open(&self) -> Option<&Incident> {
        self.open.as_ref()
    }

    /// Takes a hang when it is first seen. Says whether its cause is a new one.
    pub fn hang(&mut self, alert: &Alert, now: Nanos) -> bool {
        self.alert(alert, now - alert.longest, now)
    }

    /// Takes an interval, and gives those of its alerts whose cause is a new one.
    pub fn interval<'a>(&mut self, interval: &'a Interval) -> Vec<&'a Alert> {
        self.judged = interval.start + interval.length;
        let is_new = |alert: &&Alert| {
            let start = if alert.is_hang() { self.judged } else { interval.start };
            self.alert(alert, start - alert.longest, self.judged)
        };
        interval.alerts.iter().filter(is_new).collect()
    }

    /// Takes the user's wish for a tape.
    pub fn request(&mut self, now: Nanos) {
        self.last_request = Some(now);
        self.extend(now, now).requested.get_or_insert(now);
    }

    /// The open incident, if it is over by now or has gone on for too long.
    pub fn take_if_over(&mut self, now: Nanos) -> Option<Incident> {
        // A rule is judged at the end of an interval, so only that can show that it has ceased.
        let (after, judged) = (self.after, self.judged);
        self.causes.retain(|_, (seen, _)| now < *seen + after || judged <= *seen);
        let noticed = self.open.as_ref()?.noticed;
        let is_recent = |time: Option<Nanos>| time.is_some_and(|time| now < time + after);
        // The rules that a hang breaks are judged only after it has ended.
        let hung = self.last_hang.map_or(Nanos::ZERO, |last| last - noticed);
        let longest = (hung + LONGEST).min(LONGEST_HANG);
        let goes_on = self.has_trouble() || is_recent(self.last_request);
        if goes_on && now < noticed + after + longest { None } else { self.take() }
    }

    /// The open incident, whether it is over or not.
    pub fn take(&mut self) -> Option<Incident> {
        let incident = Incident { is_cut_off: self.has_trouble(), ..self.open.take()? };
        self.causes.values_mut().for_each(|(_, is_known)| *is_known = true);
        (self.last_request, self.last_hang) = (None, None);
        Some(incident)
    }

    fn has_trouble(&self) -> bool {
        self.causes.values().any(|&(_, is_known)| !is_known)
    }

    fn alert(&mut self, alert: &Alert, start: Nanos, now: Nanos) -> bool {
        let cause = (alert.rule.clone(), alert.path.clone().filter(|_| alert.is_hang()));
        let is_new = !self.causes.contains_key(&cause);
        let (seen, is_known) = self.causes.entry(cause).or_default();
        *seen = now.max(*seen);
        if *is_known {
            return false;
        }
        if alert.is_hang() {
            self.last_hang = Some(now);
        }
        self.extend(start, now).list(alert, now);
        is_new
    }

    fn extend(&mut self, start: Nanos, now: Nanos) -> &mut Incident {
        let incident = self.open.get_or_insert_with(|| Incident {
            start,
            noticed: now,
            ..Incident::default()
        });
        incident.start = incident.start.min(start);
        incident
    }
}

impl Incident {
    fn list(&mut self, alert: &Alert, now: Nanos) {
        let has_room = self.alerts.len() < MOST_LISTED;
        let is_alike = |other: &Alert| {
            (&other.rule, other.op, &other.path) == (&alert.rule, alert.op, &alert.path)
        };
        match self.alerts.iter_mut().find(|(_, listed)| is_alike(listed)) {
            Some((_, listed)) if alert.longest > listed.longest => *listed = alert.clone(),
            Some(_) => {}
            None if has_room => self.alerts.push((now, alert.clone())),
            None => self.unlisted += 1,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn alert(rule: &str, path: &str, longest: Nanos) -> Alert {
        let (rule, path) = (rule.into(), Some(path.into()));
        Alert { rule, op: None, path, value: 0.0, longest, message: String::new() }
    }

    fn seconds(count: u64) -> Nanos {
        Nanos(count * Nanos::SECOND.0)
    }

    /// The start and end of each incident in 200 intervals of a second.
    fn incidents(alerts_at: impl Fn(u64) -> Vec<Alert>) -> Vec<(u64, u64, bool)> {
        let mut incidents = Incidents::new(seconds(2));
        let mut at = |end| {
            let (start, length, alerts) = (seconds(end - 1), seconds(1), alerts_at(end));
            incidents.interval(&Interval { start, length, lost: 0, rows: Vec::new(), alerts });
            let over = incidents.take_if_over(seconds(end))?;
            Some((over.start.0 / Nanos::SECOND.0, end, over.is_cut_off))
        };
        (1..=200).filter_map(&mut at).collect()
    }

    #[test]
    fn a_hang_and_the_rules_that_it_breaks_are_one_incident_from_the_calls_start() {
        let found = incidents(|second| match second {
            11..=40 => vec![alert("hang", "/wal", seconds(second - 10))],
            41 => vec![alert("max > 1s", "/wal", seconds(30))],
            42 | 50 => vec![alert("max > 1s", "/data", seconds(1))],
            _ => Vec::new(),
        });
        assert_eq!(found, [(10, 44, false), (48, 52, false)]);
    }

    #[test]
    fn lasting_trouble_is_one_incident_and_hides_no_other() {
        let found = incidents(|second| {
            let stuck = (second > 5).then(|| alert("hang", "/nfs", seconds(second - 5)));
            let slow = matches!(second, 100..=150 | 160)
                .then(|| alert("p99 > 1ms", &format!("/{second}"), Nanos::ZERO));
            stuck.into_iter().chain(slow).collect()
        });
        assert_eq!(found, [(5, 68, true), (99, 112, true), (159, 162, false)]);
    }
}
