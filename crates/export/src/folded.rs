//! Folded stacks, which flame graph tools read: a line for each stack, with its weight.

use iotape_analyze::{CallSites, StackWeight};
use iotape_model::escape;
use std::collections::BTreeMap;
use std::io::{self, BufWriter, Write};

/// Writes the sites, each with its thread's name as the outermost frame.
pub fn write_folded(
    sites: &CallSites,
    measure: impl Fn(&StackWeight) -> f64,
    out: impl Write,
) -> io::Result<()> {
    let mut lines: BTreeMap<String, f64> = BTreeMap::new();
    for (site, weight) in sites.all() {
        let frames = std::iter::once(&site.thread[..]).chain(site.frames());
        // The format has no way to quote its separator.
        let frames: Vec<_> =
            frames.map(|name| escape(name).to_string().replace(';', ":")).collect();
        *lines.entry(frames.join(";")).or_default() += measure(weight);
    }
    let mut out = BufWriter::new(out);
    for (frames, value) in lines.iter().filter(|(_, value)| **value > 0.0) {
        writeln!(out, "{frames} {}", value.round().max(1.0) as u64)?;
    }
    out.flush()
}
