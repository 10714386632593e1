//! The report as one HTML file that needs no network.
//!
//! Its data is JSON, a line feed, and the tables' columns, all compressed and in Base64. So no text
//! from a trace is ever read as HTML; the scripts put it into text nodes only.

mod changes;
mod columns;
mod description;

use crate::Collected;
use base64::engine::general_purpose::STANDARD;
use base64::write::EncoderWriter;
use flate2::Compression;
use flate2::write::ZlibEncoder;
use std::io::{self, Write};

macro_rules! web {
    ($($name:literal),* $(,)?) => { [$(include_str!(concat!("../../web/", $name))),*] };
}

const TEMPLATE: &str = include_str!("../../web/page.html");
const STYLES: &[&str] = &web!["styles/theme.css", "styles/layout.css", "styles/tables.css"];
const LIBRARY: &[&str] = &web!["vendor/d3.min.js"];
const LICENCE: &[&str] = &web!["vendor/d3.LICENSE"];
/// Modules that become one, so each comes after those whose values it uses as it loads.
const SCRIPTS: &[&str] = &web![
    "src/format.js",
    "src/dom.js",
    "src/data.js",
    "src/address.js",
    "src/state.js",
    "src/controls.js",
    "src/range-control.js",
    "src/sums.js",
    "src/figures.js",
    "src/save.js",
    "src/axes.js",
    "src/plot.js",
    "src/gestures.js",
    "src/time-plots.js",
    "src/scatter.js",
    "src/histogram.js",
    "src/table.js",
    "src/views/overview.js",
    "src/views/file-detail.js",
    "src/views/files.js",
    "src/views/directories.js",
    "src/views/threads.js",
    "src/views/slow-calls.js",
    "src/views/code.js",
    "src/views/device-tables.js",
    "src/views/devices.js",
    "src/views/compare.js",
    "src/views/what-if.js",
    "src/masthead.js",
    "src/main.js",
];

#[derive(serde::Serialize)]
struct Data<'a> {
    version: &'static str,
    traces: Vec<description::Description<'a>>,
}

/// Whether a file that starts so is a page that [`write`](fn@write) made.
pub fn detect(head: &[u8]) -> bool {
    const TITLE: &[u8] = b"<title>iotape report</title>";
    head.windows(TITLE.len()).any(|part| part == TITLE)
}

/// Writes the page for one trace, or for several side by side.
pub fn write(traces: &[Collected], out: &mut impl Write) -> io::Result<()> {
    // The template's slots are written `@name@`, so every other piece is a slot.
    for (at, piece) in TEMPLATE.split('@').enumerate() {
        match piece {
            _ if at % 2 == 0 => out.write_all(piece.as_bytes())?,
            "styles" => out.write_all(STYLES.concat().as_bytes())?,
            "licence" => out.write_all(LICENCE.concat().as_bytes())?,
            "library" => out.write_all(LIBRARY.concat().as_bytes())?,
            "scripts" => out.write_all(joined_scripts().as_bytes())?,
            _ => write_data(traces, out)?,
        }
    }
    out.flush()
}

/// The modules as one, without the statements by which they import each other.
fn joined_scripts() -> String {
    let mut importing = false;
    let lines = SCRIPTS.iter().flat_map(|script| script.split_inclusive('\n'));
    let is_kept = |line: &&str| {
        let dropped = importing || line.starts_with("import ");
        importing = dropped && !line.trim_end().ends_with(';');
        !dropped
    };
    lines.filter(is_kept).collect()
}

fn write_data(traces: &[Collected], out: &mut impl Write) -> io::Result<()> {
    let mut tables = Vec::new();
    let data = Data {
        version: env!("CARGO_PKG_VERSION"),
        traces: traces.iter().map(|trace| description::of(trace, &mut tables)).collect(),
    };
    let mut packed = ZlibEncoder::new(EncoderWriter::new(out, &STANDARD), Compression::new(2));
    packed.write_all(&serde_json::to_vec(&data)?)?;
    packed.write_all(b"\n")?;
    packed.write_all(&tables)?;
    packed.finish()?.finish()?;
    Ok(())
}
