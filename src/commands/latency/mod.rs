//! `latency`: histograms by interval, with alerts.

pub mod json;
pub mod metrics;
mod text;

use super::gate::Gated;
use crate::Status;
use crate::input::{self, Pass, ReadArgs};
use crate::output;
use crate::target::TargetArgs;
use anyhow::{Context, Result, bail, ensure};
use iotape_analyze::Rule;
use iotape_analyze::latency::{self, Interval, MOST_RULES, Monitor, Report, Settings};
use iotape_model::units::counted;
use iotape_model::{Nanos, Times};
use metrics::Metrics;
use std::io::Write;
use std::path::PathBuf;

const LIVE_INTERVAL: Nanos = Nanos(10 * Nanos::SECOND.0);
const TEXT_TOP: usize = 10;
const NO_DURATIONS: &str = "the trace does not say how long its calls took; record with \
                            `iotape record`, add -T to strace, or keep blktrace's completions";

/// Show latency histograms for each operation and file, live or from a trace, with alerts
#[derive(clap::Args)]
#[command(after_help = "Example:
  iotape latency -p 1234 --unit ms --alert 'fsync p99 > 20ms' --alert auto

A rule is OPERATION [GLOB] MEASURE >|>=|<|<= LIMIT. The measures are p50, p99 or any other
percentile, max, mean, time, count, errors, bytes, throughput and iops.")]
pub struct Args {
    /// A saved trace, or - for standard input; or else give a target
    trace: Option<PathBuf>,
    /// How often to print [default: 10s; for a saved trace, the whole of it]
    #[arg(long, value_name = "TIME")]
    interval: Option<Nanos>,
    /// The unit of the buckets
    #[arg(long, default_value = "us")]
    unit: Unit,
    /// What each histogram stands for, beside its operation [default: file; for --prometheus, mount]
    #[arg(long)]
    by: Option<By>,
    /// Show the N histograms with the most time, and sum the rest [default: 10; in JSON, all]
    #[arg(long, value_name = "N")]
    top: Option<usize>,
    /// List each call that takes longer than this
    #[arg(long, value_name = "TIME")]
    slower_than: Option<Nanos>,
    /// Alert, and exit with 1, when the rule is true of an interval; `auto` compares each file
    /// with its own history; repeatable
    #[arg(long, value_name = "RULE")]
    alert: Vec<String>,
    /// Alert when a call on storage is still under way after this long
    #[arg(long, value_name = "TIME", default_value = "1s")]
    hang: Nanos,
    /// Rewrite this file each interval, for node_exporter's textfile collector
    #[arg(long, value_name = "FILE")]
    prometheus: Option<PathBuf>,
    /// Print a line of JSON an interval
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    read: ReadArgs,
    #[command(flatten)]
    target: TargetArgs,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Unit {
    Ns,
    Us,
    Ms,
}

impl Unit {
    fn name_and_length(self) -> (&'static str, Nanos) {
        match self {
            Unit::Ns => ("ns", Nanos(1)),
            Unit::Us => ("us", Nanos::MICROSECOND),
            Unit::Ms => ("ms", Nanos::MILLISECOND),
        }
    }
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum By {
    File,
    Mount,
    Process,
    /// The container or systemd service
    #[value(aliases = ["service", "cgroup"])]
    Container,
    Op,
}

impl From<By> for latency::By {
    fn from(by: By) -> latency::By {
        match by {
            By::File => latency::By::File,
            By::Mount => latency::By::Mount,
            By::Process => latency::By::Process,
            By::Container => latency::By::Container,
            By::Op => latency::By::Op,
        }
    }
}

pub fn run(args: Args) -> Result<Status> {
    let settings = args.settings()?;
    if let Some(path) = &args.prometheus {
        metrics::check(path, args.trace.as_deref().as_slice())?;
    }
    match (&args.trace, args.target.is_given()) {
        (Some(trace), false) => watch(&args, settings, Pass::open(trace, &args.read)?),
        (None, true) => {
            let mut live = args.target.start(false)?;
            let status = watch(&args, settings, Pass::over(Box::new(&mut live), &args.read)?);
            live.finish_with_warning()?;
            status
        }
        (Some(_), true) => bail!("give a trace or a target, not both"),
        (None, false) => bail!("give a trace, or a target such as `-p PID` or `-- CMD`"),
    }
}

impl Args {
    fn settings(&self) -> Result<Settings> {
        let interval = self.interval.or(self.trace.is_none().then_some(LIVE_INTERVAL));
        Ok(Settings {
            unit: self.unit.name_and_length().1,
            by: self.by.unwrap_or(By::File).into(),
            slower_than: self.slower_than,
            ..alert_settings(&self.alert, interval, self.hang)?
        })
    }
}

/// The settings of a monitor that only judges, from the flags `--alert`, `--interval` and `--hang`.
pub fn alert_settings(alerts: &[String], interval: Option<Nanos>, hang: Nanos) -> Result<Settings> {
    let (auto, rules): (Vec<_>, Vec<_>) = alerts.iter().partition(|rule| rule.trim() == "auto");
    ensure!(rules.len() <= MOST_RULES, "--alert: at most {MOST_RULES} rules can be checked");
    let rules = rules.into_iter().map(|rule| Rule::alert(rule).context("--alert"));
    ensure!(interval != Some(Nanos::ZERO), "--interval must be more than 0");
    ensure!(hang > Nanos::ZERO, "--hang must be more than 0");
    Ok(Settings {
        interval,
        unit: Nanos::MICROSECOND,
        by: latency::By::File,
        slower_than: None,
        hang,
        rules: rules.collect::<Result<_>>()?,
        auto: !auto.is_empty(),
    })
}

/// Warns of the rules that could not have fired.
pub fn warn_of_idle_rules(monitor: &Monitor) {
    for rule in monitor.idle_rules() {
        output::warn(format_args!("no call came under the rule '{rule}'"));
    }
    if monitor.auto_is_idle() {
        output::warn("--alert auto needs a file that is used in 4 intervals; shorten --interval");
    }
}

fn watch(args: &Args, settings: Settings, pass: Pass) -> Result<Status> {
    let header = pass.header();
    ensure!(
        header.times != Times::None || args.interval.is_none(),
        "the trace has no times to cut into intervals; leave out --interval, or add -ttt to strace"
    );
    let (by, is_live) = (args.by.unwrap_or(By::Mount).into(), args.trace.is_none());
    let metrics = args.prometheus.as_ref();
    let metrics = metrics.map(|path| Metrics::new(path, header, &settings, by, is_live));
    let mut monitor = Monitor::new(header, settings);
    let mut view = View {
        args,
        clock: header.wall_clock,
        slow: json::SlowCalls::default(),
        metrics,
        alerted: false,
    };
    // A live view has no end to go on to.
    let mut out = Gated::new(output::stdout(), args.trace.is_some() && !args.alert.is_empty());
    let health = pass.scoped(|operation, scope| {
        monitor.push(operation, scope);
        view.show(&mut out, &mut monitor)?;
        if let Some(metrics) = &mut view.metrics {
            metrics.push(operation, scope);
        }
        Ok(())
    })?;
    let (timed, untimed) = monitor.timed_and_untimed();
    ensure!(timed > 0 || untimed == 0, NO_DURATIONS);
    monitor.finish(&health);
    view.show(&mut out, &mut monitor)?;
    view.metrics.map_or(Ok(()), |metrics| metrics.finish(&health))?;
    out.flush()?;
    input::warn_about(&health);
    if untimed > 0 {
        output::warn(format_args!("left out {} of unknown duration", counted(untimed, "call")));
    }
    warn_of_idle_rules(&monitor);
    Ok(if view.alerted { Status::Found } else { Status::Done })
}

struct View<'a> {
    args: &'a Args,
    clock: Option<Nanos>,
    slow: json::SlowCalls,
    metrics: Option<Metrics>,
    alerted: bool,
}

impl View<'_> {
    #[inline]
    fn show(&mut self, out: &mut impl Write, monitor: &mut Monitor) -> Result<()> {
        let reports = monitor.reports();
        if reports.len() == 0 {
            return Ok(());
        }
        for report in reports {
            match report {
                Report::Interval(interval) => self.interval(out, interval)?,
                Report::Slow(call) if self.args.json => self.slow.push(call),
                Report::Slow(call) => text::slow_call(out, &call)?,
                // Its line of JSON can be ten seconds off.
                Report::Hang(alert) if self.args.json => output::warn(&alert.message),
                Report::Hang(alert) => text::alert(out, &alert)?,
            }
        }
        Ok(out.flush()?)
    }

    fn interval(&mut self, out: &mut impl Write, mut interval: Interval) -> Result<()> {
        let args = self.args;
        self.alerted |= !interval.alerts.is_empty();
        if let Some(metrics) = &mut self.metrics {
            metrics.add_alerts(&interval.alerts);
        }
        if let Some(top) = args.top.or((!args.json).then_some(TEXT_TOP)) {
            interval.keep_top(top);
        }
        let unit = args.unit.name_and_length().0;
        if args.json {
            json::line(out, &interval, unit, self.clock, std::mem::take(&mut self.slow))
        } else {
            Ok(text::interval(out, &interval, unit, self.clock)?)
        }
    }
}
