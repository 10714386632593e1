//! The explanations as text: the sentence, the groups, and then each call.

use crate::table::Table;
use iotape_analyze::Summary;
use iotape_analyze::explain::{Competitor, Culprit, Explanation, Group};
use iotape_model::units::{Size, counted};
use iotape_model::{Bytes, Nanos, Pid, Stack, Unit, escape};
use std::io::{self, Write};

/// The most frames of a stack, and competitors of a call, that are shown.
const FRAMES: usize = 8;
const COMPETITORS: usize = 3;

/// Writes what `explain` prints, with the `top` slowest calls.
pub fn write(out: &mut impl Write, summary: &Summary, top: usize) -> io::Result<()> {
    writeln!(out, "{}", super::opening(summary))?;
    let has_durations =
        summary.explanations.first().is_some_and(|call| call.duration() > Nanos::ZERO);
    if has_durations && summary.why_slow().is_some() {
        groups(out, &Group::all(&summary.explanations, &summary.neighbours))?;
    }
    if has_durations && top > 0 {
        writeln!(out, "\nThe slowest calls")?;
        summary.explanations.iter().take(top).try_for_each(|one| call(out, one))?;
    }
    let gaps = super::gaps(summary);
    if !gaps.is_empty() {
        writeln!(out, "\n{}", gaps.join("\n"))?;
    }
    Ok(())
}

fn groups(out: &mut impl Write, groups: &[Group]) -> io::Result<()> {
    let mut table = Table::new(&[">time", ">calls", ">longest", "main cause", "culprit and code"]);
    for group in groups {
        let culprit = group.culprit.map(|culprit| match culprit {
            Culprit::Neighbour(neighbour) => {
                format!("{}, which {}", culprit.who(), neighbour.load())
            }
            Culprit::Holder(_) => culprit.who(),
        });
        let code =
            group.main_stack().map(|(stack, calls)| format!("{calls} from {}", frames(stack)));
        let mut lines = culprit.into_iter().chain(code);
        let (time, longest) = (group.parts.total(), group.calls[0].duration());
        let (cause, first) = (group.parts.main_cause().id(), lines.next().unwrap_or("-".into()));
        table.row(&[&time, &group.calls.len(), &longest, &cause, &first]);
        lines.for_each(|line| table.row(&[&"", &"", &"", &"", &line]));
    }
    let calls = groups.iter().map(|group| group.calls.len() as u64).sum();
    write!(out, "\nBy cause, for the {} on storage\n{table}", counted(calls, "slowest call"))
}

fn call(out: &mut impl Write, call: &Explanation) -> io::Result<()> {
    let path = call.path.as_ref().map(|path| format!(" {path}")).unwrap_or_default();
    let (time, who) = (call.duration().to_string(), process(call.process.as_ref(), call.pid));
    let unit = call.cgroup.as_ref().and_then(|path| Unit::of(path));
    let who = unit.map_or_else(|| who.clone(), |unit| format!("{who} in {unit}"));
    let unfinished = if call.is_unfinished { ", still running at the end" } else { "" };
    let start = call.during.start.seconds();
    writeln!(out, "  {time:>7}  {}{path}, by {who} at {start:.3} s{unfinished}", call.name)?;
    let percent = |time: Nanos| 100.0 * time.seconds() / call.duration().seconds();
    for (cause, time) in call.parts.ranked().into_iter().filter(|(_, time)| percent(*time) >= 1.0) {
        write!(out, "{:11}{:3.0}% {}", "", percent(time), cause.id())?;
        if let Some(function) = call.place(cause).and_then(|place| place.function.as_ref()) {
            write!(out, ", in {function}")?;
        }
        if let Some(holder) = call.place(cause).and_then(|place| place.holder.as_ref()) {
            write!(out, ", for {}", Culprit::Holder(holder).who())?;
        }
        writeln!(out)?;
    }
    let verb = if call.behind.is_some() { "behind" } else { "beside" };
    for Competitor { pid, name, cgroup, bytes, requests, .. } in
        call.competitors.iter().take(COMPETITORS)
    {
        let place =
            |path: &Bytes| Unit::of(path).map_or_else(|| path.to_string(), |unit| unit.to_string());
        let cgroup = cgroup
            .as_ref()
            .filter(|path| path.len() > 1)
            .map(|path| format!(" in {}", place(path)));
        let (who, cgroup) = (process(name.as_ref(), *pid), cgroup.unwrap_or_default());
        writeln!(
            out,
            "{:11}{verb} {who}{cgroup}: {} in {}",
            "",
            Size(*bytes),
            counted(*requests, "request")
        )?;
    }
    match &call.stack {
        Some(stack) => writeln!(out, "{:11}from {}", "", frames(stack)),
        None => Ok(()),
    }
}

fn process(name: Option<&Bytes>, pid: Pid) -> String {
    name.map_or_else(|| format!("process {pid}"), |name| format!("{name} ({pid})"))
}

fn frames(stack: &Stack) -> String {
    let mut names: Vec<String> =
        stack.frames().take(FRAMES).map(|name| escape(name).to_string()).collect();
    names.extend(stack.frames().nth(FRAMES).map(|_| "…".into()));
    names.join(" ← ")
}
