//! `replay --alert`: the rules of `latency`, checked on the calls that a replay made.

use crate::commands::latency::alert_settings;
use anyhow::{Result, ensure};
use iotape_analyze::Rule;
use iotape_analyze::latency::{self, Alert, Monitor, Settings};
use iotape_model::{Damage, Header, Health, Nanos, Operation, Scope};
use iotape_replay::{Logged, ReplayError};
use iotape_resolve::Resolver;

/// Some rules, and what the runs so far made of them.
#[derive(Clone)]
pub struct Verdicts {
    settings: Settings,
    /// By rule, whether any call came under it.
    is_used: Vec<bool>,
    /// Of each broken rule, those of the first run that broke it.
    pub alerts: Vec<Alert>,
}

impl Verdicts {
    /// Reads the values of `--alert`.
    pub fn new(texts: &[String]) -> Result<Verdicts> {
        let settings = alert_settings(texts, None, Nanos(u64::MAX))?;
        ensure!(
            !settings.auto,
            "--alert auto compares intervals, and a replay is judged as a whole; write it with -o, and give that tape to `iotape latency --interval`"
        );
        Ok(Verdicts { is_used: vec![false; settings.rules.len()], settings, alerts: Vec::new() })
    }

    pub fn has_rules(&self) -> bool {
        !self.settings.rules.is_empty()
    }

    /// A monitor for the operations of one run, which [`Verdicts::conclude`] takes back.
    pub fn monitor(&self, header: &Header) -> Monitor {
        Monitor::new(header, self.settings.clone())
    }

    pub fn conclude(&mut self, mut monitor: Monitor, health: &Health) {
        monitor.finish(health);
        for (rule, is_used) in self.settings.rules.iter().zip(&mut self.is_used) {
            *is_used |= monitor.idle_rules().all(|idle| idle != rule);
        }
        for report in monitor.reports() {
            if let latency::Report::Interval(mut interval) = report {
                interval.alerts.retain(|new| self.alerts.iter().all(|old| old.rule != new.rule));
                self.alerts.append(&mut interval.alerts);
            }
        }
    }

    /// Checks the calls of one run of the trace that has this header.
    pub fn check(&mut self, logged: &Logged, recorded: &Header) -> Result<(), ReplayError> {
        let header = logged.header(recorded);
        let (mut resolver, mut monitor) = (Resolver::new(&header), self.monitor(&header));
        let mut sink = |operation: &Operation| monitor.push(operation, Scope::Selected);
        logged.events(&mut |event| {
            resolver.push(event, &mut sink);
            Ok(())
        })?;
        resolver.finish(&mut sink);
        self.conclude(monitor, &resolver.health(Damage::default()));
        Ok(())
    }

    fn is_broken(&self, rule: &Rule) -> bool {
        self.alerts.iter().any(|alert| alert.rule == rule.to_string())
    }

    /// Each rule, and whether it was broken; nothing if no call came under it.
    pub fn each(&self) -> impl Iterator<Item = (&Rule, Option<bool>)> {
        self.settings.rules.iter().zip(&self.is_used).map(|(rule, &is_used)| {
            let is_broken = self.is_broken(rule);
            (rule, (is_used || is_broken).then_some(is_broken))
        })
    }
}
