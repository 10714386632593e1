//! Tables as columns of variable-length numbers, which `web/src/data.js` reads back.

use crate::bins::{Cell, Detail, Layer, Table};
use foldhash::HashMap;
use serde::Serialize;

/// Where a table's columns are in the page's data, one after another.
#[derive(Serialize)]
pub struct Stored {
    name: &'static str,
    rows: usize,
    /// The width of its bins in time; 0 if it has none.
    width: u64,
    /// The unit of the columns `start`, `last` and `end`.
    unit: u64,
    columns: Vec<&'static str>,
}

type Column = (&'static str, fn(&Cell, u64) -> u64);

/// The columns after `start`, each relative to what the page would assume without it.
const COLUMNS: [Column; 14] = [
    ("place", |cell, _| cell.place.into()),
    ("actor", |cell, _| cell.actor.into()),
    ("op", |cell, _| cell.op.into()),
    ("count", |cell, _| cell.count - 1),
    ("bytes", |cell, _| cell.bytes),
    ("duration", |cell, _| cell.duration),
    ("wait", |cell, _| cell.wait),
    ("flushing", |cell, _| cell.flushing),
    ("seeks", |cell, _| cell.seeks),
    ("load", |cell, _| cell.load),
    ("last", |cell, unit| cell.last / unit - cell.start / unit),
    ("end", |cell, unit| if cell.count == 1 { 0 } else { (cell.end - cell.last) / unit }),
    ("low", |cell, _| if cell.has_offset() { cell.low.saturating_add(1) } else { 0 }),
    ("high", |cell, _| if cell.count == 1 { 0 } else { cell.high.saturating_sub(cell.low) }),
];

/// Appends a layer's tables to `out`.
pub fn store(layer: &Layer, span: u64, out: &mut Vec<u8>) -> Vec<Stored> {
    let samples = || layer.samples.iter().map(Cell::from);
    let mut stored = vec![store_cells("samples", samples, (0, 1), &[], out)];
    let has_files = layer.tables.iter().any(|table| table.layout.name == "files");
    for table in &layer.tables {
        let Table { layout, cells, .. } = table;
        let unused: &[&str] = match (layout.name, layout.detail) {
            ("files", _) | (_, Detail::Offset) => &["end"],
            (_, Detail::Shape) => &["end", "low", "high"],
            _ => &["low", "high"],
        };
        // A series of one cell says nothing that the table of files does not.
        let redundant = has_files && layout.place && layout.name != "files";
        let mut lengths = HashMap::<_, u32>::default();
        if redundant {
            cells.iter().for_each(|cell| *lengths.entry((cell.place, cell.op)).or_default() += 1);
        }
        let needed = |cell: &&Cell| !redundant || lengths[&(cell.place, cell.op)] > 1;
        let kept: Vec<&Cell> = cells.iter().filter(needed).collect();
        let times = (table.width, (span >> 18).max(1));
        stored.push(store_cells(
            layout.name,
            || kept.iter().map(|cell| **cell),
            times,
            unused,
            out,
        ));
    }
    stored
}

/// Stores cells that are in the order of their starts.
fn store_cells<I: ExactSizeIterator<Item = Cell>>(
    name: &'static str,
    cells: impl Fn() -> I,
    (width, unit): (u64, u64),
    unused: &[&str],
    out: &mut Vec<u8>,
) -> Stored {
    let mut before = 0;
    for cell in cells() {
        put(cell.start / unit - std::mem::replace(&mut before, cell.start / unit), out);
    }
    let mut columns = vec!["start"];
    for (column, value) in COLUMNS.into_iter().filter(|column| !unused.contains(&column.0)) {
        if cells().any(|cell| value(&cell, unit) != 0) {
            cells().for_each(|cell| put(value(&cell, unit), out));
            columns.push(column);
        }
    }
    Stored { name, rows: cells().len(), width, unit, columns }
}

/// Seven bits a byte, the lowest first.
#[inline]
fn put(mut number: u64, out: &mut Vec<u8>) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}
