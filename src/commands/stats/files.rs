//! The tables of files and of directories.

use super::cells::{number, share, size, time};
use crate::table::Table;
use iotape_analyze::{FileSummary, Summary};
use iotape_model::units::count;
use iotape_model::{Bytes, FileKind, Nanos};
use std::fmt::Display;
use std::io::{self, Write};

/// Leads with the directories when no few files stand out, as in a build or a checkout.
pub fn write(out: &mut impl Write, summary: &Summary, top: usize) -> io::Result<()> {
    let files = summary.storage_files();
    if files.clone().next().is_none() {
        return Ok(());
    }
    let total: Nanos = files.clone().map(FileSummary::time).sum();
    let (mut rest, mut more) = (FileSummary::new(&Bytes::default(), FileKind::Regular), 0);
    for file in files.clone().skip(top) {
        rest.merge(file);
        more += u64::from(file.paths);
    }
    if rest.time().0 > total.0 / 3 {
        let directories = summary.directories();
        let mut table = table(summary, total, directories.iter().take(top).map(|one| &one.sum));
        if directories.len() > top {
            table.push_str(&format!(
                "  and {} more; --json lists them all\n",
                count((directories.len() - top) as u64)
            ));
        }
        write!(out, "\nDirectories, each with everything under it\n{table}")?;
    }
    rest.path = format!("({} more)", count(more)).into_bytes().into();
    let rows = summary.storage_files().take(top).chain((more > 0).then_some(&rest));
    write!(out, "\nFiles\n{}", table(summary, total, rows))
}

/// Leaves out the columns that are empty in the whole trace.
fn table<'a>(
    summary: &Summary,
    total: Nanos,
    rows: impl Iterator<Item = &'a FileSummary>,
) -> String {
    let columns = [
        (">time", true),
        (">share", true),
        (">reads", true),
        (">read", true),
        (">mapped", summary.totals.faults.all.count > 0),
        (">fetched", summary.totals.fetched > 0),
        (">writes", true),
        (">written", true),
        (">syncs", true),
        (">other", true),
        (">slowest", true),
        ("path", true),
    ];
    let heads: Vec<_> = columns.iter().filter(|(_, shown)| *shown).map(|(head, _)| *head).collect();
    let mut table = Table::new(&heads);
    for file in rows {
        let cells: [&dyn Display; 12] = [
            &time(summary, file.time()),
            &share(file.time(), total),
            &number(file.reads.count),
            &size(file.bytes_read),
            &size(file.mapped().bytes()),
            &size(file.fetched),
            &number(file.writes.count),
            &size(file.bytes_written),
            &number(file.syncs.count),
            &number(file.other.count),
            &time(summary, file.slowest),
            &file.path,
        ];
        let shown = cells.into_iter().zip(columns).filter(|(_, (_, shown))| *shown);
        table.row(&shown.map(|(cell, _)| cell).collect::<Vec<_>>());
    }
    table.to_string()
}
