//! A frame as a plain table.

use super::rows::{self, Column, Context, View};
use super::{Args, TEXT_TOP};
use crate::table::Table;
use iotape_analyze::latency::{Frame, Subject, Usage};
use std::fmt::Display;
use std::io::{Result, Write};

pub fn table(out: &mut impl Write, frame: &Frame, context: &Context, args: &Args) -> Result<()> {
    writeln!(out, "--- {}: {}", context.when(frame), context.headline(frame))?;
    let figures = Column::ALL.map(|column| format!(">{}", column.heading()));
    let mut headings: Vec<&str> = figures.iter().map(String::as_str).collect();
    match args.by {
        View::Process => headings.extend([">pid", "process", View::Container.heading()]),
        view => headings.push(view.heading()),
    }
    let mut table = Table::new(&headings);
    let mut add = |usage: &Usage, [pid, unit]: [String; 2], label: String| {
        let names = if args.by == View::Process { vec![pid, label, unit] } else { vec![label] };
        let figures = Column::ALL.map(|column| column.show(usage, frame.length));
        table.row(
            &figures.iter().chain(&names).map(|cell| cell as &dyn Display).collect::<Vec<_>>(),
        );
    };
    let top = args.top.unwrap_or(TEXT_TOP);
    let all = rows::sorted(frame, args.by, &[], args.sort);
    let (mut rest, mut more) = (Usage::default(), 0);
    for (rank, (subject, usage)) in all.iter().enumerate() {
        // Requests are the effect of calls, and a sum of both would count I/O twice.
        if rank < top || matches!(subject, Subject::Requests(_)) {
            add(usage, rows::pid_and_unit(subject), context.label(subject, frame));
        } else {
            rest.merge(usage);
            more += 1;
        }
    }
    if more > 0 {
        add(&rest, Default::default(), format!("({more} more)"));
    }
    if !all.is_empty() {
        write!(out, "{table}")?;
    }
    for call in frame.hanging.iter().take(top) {
        writeln!(out, "  hangs for {}{}", rows::hang(call), call.path)?;
    }
    if let more @ 1.. = frame.hanging.len().saturating_sub(top) {
        writeln!(out, "  and {more} more that hang")?;
    }
    writeln!(out)
}
