//! Static plots: SVG, and PNG made from it. Their size does not grow with the trace.

mod axis;
mod graphs;
mod panel;
mod svg;

use crate::Collected;
use graphs::Plotter;
use iotape_model::Nanos;
use iotape_model::units::counted;
use resvg::{tiny_skia, usvg};
use svg::{Figure, Note};

/// How many findings an overview lists.
const FINDINGS: usize = 3;

/// A plot of block requests against time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Graph {
    /// Their offsets, a plot for each device.
    Offsets,
    /// Their sizes.
    Sizes,
    /// Bytes a second.
    Throughput,
    /// Requests a second.
    Iops,
    /// The mean time from queue to completion.
    Latency,
    /// The mean number of requests at the device when one was issued.
    QueueDepth,
    /// Requests a second that do not follow on from the one before.
    Seeks,
}

/// The moment of a request's life at which its offset is drawn.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Stage {
    /// When it was queued.
    #[default]
    Queued,
    /// When it went to the driver.
    Issued,
    /// When it was done.
    Completed,
}

/// How to draw.
#[derive(Clone, Debug)]
pub struct Options {
    /// The heading; safe to print.
    pub title: Option<String>,
    /// The width and height of each plot, in pixels.
    pub size: (u32, u32),
    /// How many plots stand side by side.
    pub columns: u32,
    /// Each point of a line is the mean over this much time before it.
    pub rolling: Nanos,
    /// When offsets are drawn.
    pub stage: Stage,
    /// Whether offsets are coloured by program.
    pub by_program: bool,
    /// The time axis's start and end, where not those of the traces.
    pub times: (Option<Nanos>, Option<Nanos>),
    /// The offset axis's start and end in bytes, where not those of the requests.
    pub offsets: (Option<u64>, Option<u64>),
}

impl Default for Options {
    fn default() -> Options {
        Options {
            title: None,
            size: (900, 190),
            columns: 1,
            rolling: Nanos::ZERO,
            stage: Stage::default(),
            by_program: false,
            times: (None, None),
            offsets: (None, None),
        }
    }
}

/// Why there is no PNG.
#[derive(Debug, thiserror::Error)]
pub enum PngError {
    /// There is nothing to draw the labels with.
    #[error("no font is installed; install one, such as fonts-dejavu-core, or write an .svg file")]
    NoFont,
    /// The picture has too many pixels.
    #[error("the picture is too large for a PNG; make it smaller, or write an .svg file")]
    TooLarge,
    /// The renderer refused.
    #[error("cannot draw the picture: {0}")]
    Render(String),
}

/// The block requests of some traces, overlaid, as SVG.
pub fn requests(traces: &[Collected], graphs: &[Graph], options: &Options) -> String {
    let plotter = Plotter::new(traces, options);
    let panels = graphs.iter().flat_map(|&graph| plotter.requests(graph)).collect();
    let notes = traces.iter().flat_map(|trace| gaps(trace, traces.len() > 1)).collect();
    Figure { options, notes, panels }.to_string()
}

/// The report's first screen as SVG.
pub fn overview(traces: &[Collected]) -> String {
    let labels: Vec<&str> = traces.iter().map(|trace| &trace.label[..]).collect();
    let command = traces.first().and_then(Collected::command).filter(|_| traces.len() == 1);
    let title = Some(command.unwrap_or_else(|| labels.join(" against ")));
    let options = Options { title, size: (900, 150), ..Options::default() };
    let plotter = Plotter::new(traces, &options);
    let mut panels = Vec::new();
    if traces.iter().any(Collected::has_calls) {
        panels.extend(plotter.calls());
    }
    if traces.iter().any(Collected::has_requests) {
        let graphs =
            [Graph::Offsets, Graph::Throughput, Graph::Iops, Graph::Latency, Graph::QueueDepth];
        panels.extend(graphs.into_iter().flat_map(|graph| plotter.requests(graph)));
    }
    let notes = traces.iter().flat_map(|trace| {
        std::iter::once(headline(trace)).chain(gaps(trace, traces.len() > 1)).chain(findings(trace))
    });
    Figure { options: &options, notes: notes.collect(), panels }.to_string()
}

fn headline(trace: &Collected) -> Note {
    let summary = &trace.summary;
    let mut text = format!("{}: {}", trace.label, counted(summary.health.events, "event"));
    if summary.storage_busy > Nanos::ZERO && summary.header.times == iotape_model::Times::Full {
        let (busy, whole) = (summary.storage_busy, Nanos(trace.span.1 - trace.span.0));
        let share = 100.0 * busy.seconds() / whole.seconds();
        text += &format!("; {busy} of {whole} in I/O ({share:.0}%), {} elsewhere", whole - busy);
    }
    if let Some(selection) = &trace.selection {
        text += &format!("; only {selection}");
    }
    Note { text, warning: false }
}

fn gaps(trace: &Collected, name_it: bool) -> impl Iterator<Item = Note> {
    let label = if name_it { format!("{}: ", trace.label) } else { String::new() };
    let note = move |gap| Note { text: format!("Warning: {label}{gap}"), warning: true };
    trace.gaps().into_iter().map(note)
}

fn findings(trace: &Collected) -> impl Iterator<Item = Note> {
    trace.summary.findings.iter().take(FINDINGS).map(|finding| Note {
        text: format!("{} ({} at stake): {}", finding.title, finding.time, finding.subject()),
        warning: false,
    })
}

/// One of this module's SVG pictures as PNG, with the fonts of this machine.
pub fn png(svg: &str) -> Result<Vec<u8>, PngError> {
    const MOST_PIXELS: u64 = 1 << 27;
    let mut options = usvg::Options::default();
    let fonts = options.fontdb_mut();
    fonts.load_system_fonts();
    let families = fonts.faces().filter_map(|face| Some(face.families.first()?.0.clone()));
    let plainest = families.min_by_key(|name| (!name.contains("Sans"), name.len()));
    fonts.set_sans_serif_family(plainest.ok_or(PngError::NoFont)?);
    let tree =
        usvg::Tree::from_str(svg, &options).map_err(|error| PngError::Render(error.to_string()))?;
    let size = tree.size().to_int_size();
    let fits = u64::from(size.width()) * u64::from(size.height()) <= MOST_PIXELS;
    let pixmap = fits.then(|| tiny_skia::Pixmap::new(size.width(), size.height())).flatten();
    let mut pixmap = pixmap.ok_or(PngError::TooLarge)?;
    resvg::render(&tree, tiny_skia::Transform::identity(), &mut pixmap.as_mut());
    pixmap.encode_png().map_err(|error| PngError::Render(error.to_string()))
}
