//! The text that goes beside a tape: why it was written, and what `explain` says of it.

use super::writer::Job;
use crate::commands::explain;
use crate::input::{Pass, ReadArgs};
use anyhow::Result;
use iotape_model::units::counted;
use std::io::Write;

/// The summary. A tape is worth having without one, so a failure only becomes a line of it.
pub fn of(job: &Job) -> Vec<u8> {
    let mut text = Vec::new();
    if let Err(error) = write(&mut text, job) {
        text.extend(format!("\nThe tape could not be explained: {error:#}\n").as_bytes());
    }
    text
}

fn write(out: &mut impl Write, job: &Job) -> Result<()> {
    let Job { clip, incident, .. } = job;
    let host = clip.header.host.clone().unwrap_or_default();
    let (start, end) = (job.on_tape(incident.start), job.on_tape(clip.span().end));
    writeln!(out, "Incident on {host} at {:.0}, {start} into a tape of {end}\n", job.began())?;
    let seconds = |time| job.on_tape(time).seconds();
    if let Some(time) = incident.requested {
        writeln!(out, "{:>9.3} s  SIGUSR1 asked for a tape", seconds(time))?;
    }
    for (time, alert) in &incident.alerts {
        writeln!(out, "{:>9.3} s  ALERT [{}] {}", seconds(*time), alert.rule, alert.message)?;
    }
    if incident.unlisted > 0 {
        writeln!(out, "{:>11}  and {}", "", counted(incident.unlisted, "other alert"))?;
    }
    if incident.is_cut_off {
        writeln!(out, "\nThe tape ends before the trouble was seen to be over.")?;
    }
    if job.is_short() {
        writeln!(out, "\nThe tape starts later than --keep asks, since --memory was used up.")?;
    }
    let pass = Pass::over(Box::new(clip.play()), &ReadArgs::default())?;
    let summary = explain::summarize(pass, explain::TOP)?;
    if let lost @ 1.. = summary.health.lost {
        writeln!(out, "\nThe tape lacks {}, which were lost.", counted(lost, "event"))?;
    }
    writeln!(out)?;
    Ok(explain::write(out, &summary, explain::TOP)?)
}
