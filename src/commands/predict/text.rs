//! The result of `predict` as text.

use super::{Answers, Row, Sized};
use crate::table::Table;
use iotape_analyze::Rule;
use iotape_model::Nanos;
use iotape_model::units::{Size, count, counted};
use iotape_predict::{Basis, CriticalPath, Sizing, Verdict};
use std::fmt::Display;
use std::io::{self, Write};

pub fn write(answers: &Answers, out: &mut impl Write) -> io::Result<()> {
    let basis = match answers.basis {
        Basis::Block if answers.has_calls => "from its calls and block requests",
        Basis::Block => "from its block requests",
        Basis::Calls => "with block requests modelled from its calls",
    };
    writeln!(out, "Recorded in {}; simulated {basis}.", answers.recorded)?;
    if answers.is_without_syncs {
        writeln!(
            out,
            "Without those syncs it would have taken {} on the recorded storage.",
            answers.simulated
        )?;
    }
    if !answers.rows.is_empty() {
        write!(out, "\n{}", table(answers))?;
        notes(answers, out)?;
    }
    if let Some((size, misses)) = &answers.memory {
        let (ratio, read) = (100.0 * misses.ratio(), counted(misses.pages_read, "page"));
        let fetched = Size(misses.fetched_bytes);
        writeln!(
            out,
            "\nWith a page cache of {size}, {ratio:.1}% of the {read} read miss, and {fetched} is fetched."
        )?;
    }
    if let Some((goal, all)) = &answers.goal {
        writeln!(out, "\nSized for '{goal}':")?;
        all.iter().try_for_each(|one| writeln!(out, "  {}: {}", one.like, sized(goal, one)))?;
    }
    match answers.first_path.as_ref().zip(answers.rows.first()) {
        // The clients' pauses set the length of a server's run, and not its calls.
        Some((_, Row { prediction, .. })) if prediction.server.is_some_and(|s| s.keeps_up) => {}
        Some((path, row)) => critical_path(path, &format!("on {}", row.name), out)?,
        None => critical_path(&answers.recorded_path, "in the recording", out)?,
    }
    if answers.rows.is_empty() && answers.goal.is_none() {
        writeln!(
            out,
            "\nFor the time on another disk, give one such as --disk gp3 or --disk iops=3000,latency=1ms."
        )?;
    }
    Ok(())
}

fn table(answers: &Answers) -> Table {
    let mut headings = vec!["disk", ">time", "range", "limit", ">mean IOPS", ">throughput"];
    if answers.is_without_syncs {
        headings.push(">with the syncs");
    }
    if answers.rows.iter().any(|row| row.prediction.server.is_some()) {
        headings.extend(["keeps up", ">headroom", ">p50", ">p99"]);
    }
    let mut table = Table::new(&headings);
    for Row { name, disk, prediction, with_syncs } in &answers.rows {
        let (outcome, [low, high]) = (&prediction.outcome, prediction.range);
        let each_second = |total: u64| (total as f64 / outcome.time.seconds().max(1e-9)) as u64;
        let traffic = outcome.traffic.first().filter(|_| disk.is_some());
        let bytes = traffic.map(|traffic| traffic.read_bytes.saturating_add(traffic.written_bytes));
        let mut cells = vec![
            name.clone(),
            outcome.time.to_string(),
            format!("{low} to {high}"),
            outcome.limit.name().into(),
            traffic
                .map_or("-".into(), |traffic| count(each_second(traffic.operations)).to_string()),
            bytes.map_or("-".into(), |bytes| format!("{}/s", Size(each_second(bytes)))),
        ];
        cells.extend(with_syncs.map(|time| time.to_string()));
        if let Some(server) = prediction.server {
            let keeps_up = if server.keeps_up { "yes" } else { "no" };
            cells.extend([keeps_up.into(), format!("{:.2}x", server.headroom)]);
            cells.extend([server.p50, server.p99].map(|time| time.to_string()));
        }
        table.row(&Vec::from_iter(cells.iter().map(|cell| cell as &dyn Display)));
    }
    table
}

fn notes(answers: &Answers, out: &mut impl Write) -> io::Result<()> {
    let mut notes = Vec::new();
    for (directory, spec) in &answers.places {
        notes.push(format!("{directory} is on a disk of its own: {spec}."));
    }
    for Row { name, disk, prediction, .. } in &answers.rows {
        if let Some(disk) = disk
            && let Some(assumptions) = &disk.assumptions
        {
            notes.push(format!("{name} is {disk}: {assumptions}."));
        }
        if prediction.outcome.has_burst {
            notes.push(format!(
                "{name} spends burst credit on this run, so a longer one would be slower."
            ));
        }
    }
    if !answers.patterns.is_empty() {
        notes.push(format!("Patterns of its threads: {}.", answers.patterns.join(", ")));
    }
    let is_wide = |row: &Row| row.prediction.range[1].0 / 2 > row.prediction.range[0].0;
    if let Some(file) = answers.open_file.as_ref().filter(|_| answers.rows.iter().any(is_wide)) {
        notes.push(format!("The trace does not show whether threads share their syncs of {file} or take turns. To narrow the range, record under more load or on slower storage, or give --assume."));
    }
    if !notes.is_empty() {
        writeln!(out)?;
    }
    notes.iter().try_for_each(|note| writeln!(out, "{note}"))
}

fn sized(goal: &Rule, one: &Sized) -> String {
    let shortfall = |best: &Verdict| match best.is_behind {
        true => "the server falls behind its clients".into(),
        false => format!("it has {}", goal.show(best.value)),
    };
    match &one.sizing {
        Sizing::Found(disk, verdict) | Sizing::NotSold(disk, verdict) => {
            let iops = disk.iops.map_or("any".into(), |iops| count(iops.ceil() as u64).to_string());
            let rate = disk.throughput.map(|rate| format!("{}/s", Size(rate as u64)));
            let rate = rate.unwrap_or_else(|| "any throughput".into());
            let value = goal.show(verdict.value);
            match one.sizing {
                Sizing::Found(..) => format!("{iops} IOPS and {rate} give {value}"),
                _ => format!("it would need {iops} IOPS and {rate}, and is not sold with that"),
            }
        }
        Sizing::PlaceForbids(best) => format!(
            "the disk of a --place forbids it; even if this one takes no time, {}",
            shortfall(best)
        ),
        Sizing::LatencyForbids(best) => {
            format!(
                "latency forbids it; even without a limit on IOPS or throughput, {}",
                shortfall(best)
            )
        }
        Sizing::ProgramForbids(best) => {
            format!("no disk is enough; even on one that takes no time, {}", shortfall(best))
        }
    }
}

fn critical_path(path: &CriticalPath, place: &str, out: &mut impl Write) -> io::Result<()> {
    if path.calls.is_empty() {
        return Ok(());
    }
    let mut table = Table::new(&[">time", ">share", ">saved without", "call", "path"]);
    let share = |time: Nanos| format!("{:.0}%", 100.0 * time.seconds() / path.time.seconds());
    for call in path.calls.iter().take_while(|call| call.time.0 >= path.time.0 / 200) {
        let saved = call.saved.map_or(String::new(), |saved| saved.to_string());
        let file = call.path.as_ref().map_or(String::new(), ToString::to_string);
        table.row(&[&call.time, &share(call.time), &saved, &call.what, &file]);
    }
    table.row(&[&path.think_time, &share(path.think_time), &"", &"think time"]);
    write!(out, "\nCritical path {place}:\n{table}")
}
