//! Laying panels out as SVG.

use super::Options;
use super::panel::{Marks, Panel, Raster};
use std::fmt::{self, Display, Formatter, Write};

/// Okabe and Ito's colours, which colour-blind readers can tell apart, in the order of the kinds.
pub const COLOURS: [&str; 8] =
    ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#7a8491", "#000000"];
const MARGIN: u32 = 20;
const LABELS: u32 = 78;
const LINE: u32 = 20;
/// The width of a character, on the generous side.
const CHARACTER: u32 = 7;
const SHADES: usize = 8;

/// A line of text above the panels.
pub struct Note {
    pub text: String,
    pub warning: bool,
}

pub struct Figure<'a> {
    pub options: &'a Options,
    pub notes: Vec<Note>,
    pub panels: Vec<Panel>,
}

impl Display for Figure<'_> {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let (width, height) = self.options.size;
        let columns = (self.options.columns as usize).clamp(1, self.panels.len().max(1));
        let whole_width = columns as u32 * (LABELS + width + MARGIN) + 2 * MARGIN;
        let mut body = String::new();
        let mut y = self.heading(&mut body, whole_width - 2 * MARGIN)?;
        for row in self.panels.chunks(columns) {
            let legend_lines =
                row.iter().filter_map(|panel| legend(panel, width).last()).map(|at| at.1);
            let top = y + LINE * (legend_lines.max().unwrap_or(0) + 1) + 10;
            for (column, panel) in (0..).zip(row) {
                let x = MARGIN + LABELS + column * (LABELS + width + MARGIN);
                writeln!(body, r#"<g transform="translate({x} {})">"#, y + LINE)?;
                caption(&mut body, panel, width)?;
                writeln!(body, r#"</g><g transform="translate({x} {top})">"#)?;
                plot(&mut body, panel, width.into(), height.into())?;
                writeln!(body, "</g>")?;
            }
            y = top + height + LINE + 10;
        }
        let whole_height = y + MARGIN / 2;
        writeln!(
            f,
            r##"<svg xmlns="http://www.w3.org/2000/svg" width="{whole_width}" height="{whole_height}" viewBox="0 0 {whole_width} {whole_height}" font-family="sans-serif" font-size="12" fill="#1c2430">"##
        )?;
        writeln!(f, "<rect width=\"100%\" height=\"100%\" fill=\"#fff\"/>\n{body}</svg>")
    }
}

impl Figure<'_> {
    /// Writes the title and the notes, and gives the height that they take.
    fn heading(&self, out: &mut String, width: u32) -> Result<u32, fmt::Error> {
        let mut y = MARGIN / 2;
        if let Some(title) = &self.options.title {
            y += LINE + 4;
            let title = Text(&shortened(title, width as usize / 11));
            writeln!(
                out,
                r#"<text x="{MARGIN}" y="{y}" font-size="17" font-weight="bold">{title}</text>"#
            )?;
        }
        for note in &self.notes {
            let fill = if note.warning { "#9a4a00" } else { "#46505e" };
            for line in wrapped(&note.text, (width / CHARACTER) as usize) {
                y += LINE;
                writeln!(
                    out,
                    r#"<text x="{MARGIN}" y="{y}" fill="{fill}">{}</text>"#,
                    Text(&line)
                )?;
            }
        }
        Ok(y + 4)
    }
}

fn text_width(text: &str) -> u32 {
    text.chars().count() as u32 * CHARACTER
}

/// The x and the line of each series' key; they follow the title, and wrap.
fn legend(panel: &Panel, width: u32) -> impl Iterator<Item = (u32, u32)> {
    let (mut x, mut line) = (text_width(&panel.title) * 8 / 7 + 24, 0);
    panel.series.iter().map(move |series| {
        let needed = text_width(&series.label) + 30;
        if x > 0 && x + needed > width {
            (x, line) = (0, line + 1);
        }
        x += needed;
        (x - needed, line)
    })
}

fn caption(out: &mut String, panel: &Panel, width: u32) -> fmt::Result {
    writeln!(out, r#"<text font-size="13" font-weight="bold">{}</text>"#, Text(&panel.title))?;
    for (series, (x, line)) in panel.series.iter().zip(legend(panel, width)) {
        let (y, colour) = (i64::from(line * LINE), COLOURS[series.colour % COLOURS.len()]);
        write!(
            out,
            r#"<rect x="{x}" y="{}" width="10" height="10" rx="2" fill="{colour}"/>"#,
            y - 9
        )?;
        writeln!(out, r#"<text x="{}" y="{y}">{}</text>"#, x + 14, Text(&series.label))?;
    }
    Ok(())
}

fn plot(out: &mut String, panel: &Panel, width: f64, height: f64) -> fmt::Result {
    writeln!(out, r##"<g fill="#5b6675" font-size="11">"##)?;
    for (place, label) in panel.y.ticks((height as u32 / 36).max(2)) {
        let y = height * (1.0 - place);
        write!(out, r##"<path d="M0 {y:.0}.5H{width}" stroke="#e4e8ee"/>"##)?;
        writeln!(out, r#"<text x="-8" y="{:.0}" text-anchor="end">{label}</text>"#, y + 4.0)?;
    }
    for (place, label) in panel.x.ticks((width as u32 / 80).max(2)) {
        let x = width * place;
        write!(out, r##"<path d="M{x:.0}.5 0V{height}" stroke="#e4e8ee"/>"##)?;
        writeln!(
            out,
            r#"<text x="{x:.0}" y="{}" text-anchor="middle">{label}</text>"#,
            height + 16.0
        )?;
    }
    if panel.series.is_empty() {
        let (x, y) = (width / 2.0, height / 2.0);
        writeln!(out, r#"<text x="{x}" y="{y}" text-anchor="middle">nothing to show</text>"#)?;
    }
    writeln!(out, r##"</g><path d="M0.5 0V{height}.5H{width}" fill="none" stroke="#98a2b0"/>"##)?;
    for series in &panel.series {
        let colour = COLOURS[series.colour % COLOURS.len()];
        write!(out, r#"<g fill="none" stroke="{colour}">"#)?;
        match &series.marks {
            Marks::Line(values) => {
                line(out, values, width, |value| height * (1.0 - panel.y.place(value)))?
            }
            Marks::Dots(raster) => dots(out, raster, width, height)?,
        }
        writeln!(out, "</g>")?;
    }
    Ok(())
}

fn line(
    out: &mut String,
    values: &[Option<f64>],
    width: f64,
    y: impl Fn(f64) -> f64,
) -> fmt::Result {
    write!(out, r#"<path stroke-width="1.5" stroke-linejoin="round" stroke-linecap="round" d=""#)?;
    let mut drawing = false;
    for (at, value) in values.iter().enumerate() {
        if let Some(value) = *value {
            let (x, y) = ((at as f64 + 0.5) * width / values.len() as f64, y(value));
            // A stroke of its own keeps a lone point visible.
            match drawing {
                true => write!(out, "L{x:.1} {y:.1}")?,
                false => write!(out, "M{:.1} {y:.1}h1", x - 1.0)?,
            }
        }
        drawing = value.is_some();
    }
    write!(out, r#""/>"#)
}

/// Draws runs of cells, the fuller the darker.
fn dots(out: &mut String, raster: &Raster, width: f64, height: f64) -> fmt::Result {
    let most = raster.counts.iter().fold(1f32, |most, &count| most.max(count));
    let shade = |count: f32| {
        let fullness = count.ln_1p() / most.ln_1p();
        (count > 0.0).then(|| ((fullness * SHADES as f32) as usize).min(SHADES - 1))
    };
    let mut paths = [const { String::new() }; SHADES];
    for (row, counts) in raster.counts.chunks(raster.columns).enumerate() {
        let mut column = 0;
        for run in counts.chunk_by(|a, b| shade(*a) == shade(*b)) {
            if let Some(shade) = shade(run[0]) {
                write!(paths[shade], "M{column} {}.5h{}", raster.rows - 1 - row, run.len())?;
            }
            column += run.len();
        }
    }
    let (x, y) = (width / raster.columns as f64, height / raster.rows as f64);
    for (shade, path) in paths.iter().enumerate().filter(|(_, path)| !path.is_empty()) {
        let opacity = 0.3 + 0.1 * shade as f64;
        write!(
            out,
            r#"<path transform="scale({x:.4} {y:.4})" opacity="{opacity:.1}" d="{path}"/>"#
        )?;
    }
    Ok(())
}

fn shortened(text: &str, most: usize) -> String {
    match text.char_indices().nth(most) {
        Some((at, _)) => format!("{}…", &text[..at]),
        None => text.into(),
    }
}

fn wrapped(text: &str, most: usize) -> Vec<String> {
    let mut lines: Vec<String> = Vec::new();
    for word in text.split(' ').map(|word| shortened(word, most)) {
        match lines.last_mut() {
            Some(line) if line.chars().count() + word.chars().count() < most => {
                line.push(' ');
                line.push_str(&word);
            }
            _ => lines.push(word),
        }
    }
    lines
}

/// Shows text as XML's character data.
struct Text<'a>(&'a str);

impl Display for Text<'_> {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        self.0.chars().try_for_each(|character| match character {
            '<' => f.write_str("&lt;"),
            '>' => f.write_str("&gt;"),
            '&' => f.write_str("&amp;"),
            // XML has no way to write these.
            ..' ' | '\u{fffe}' | '\u{ffff}' => f.write_char(char::REPLACEMENT_CHARACTER),
            _ => f.write_char(character),
        })
    }
}
