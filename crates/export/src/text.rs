//! CSV and JSON Lines.

use crate::Exporter;
use crate::row::{COLUMNS, Cell, Origin, Row, Type};
use iotape_model::{Operation, escape};
use std::fmt::Write as _;
use std::io::{self, BufWriter, Write};

/// Comma-separated values that are safe to open in a spreadsheet.
pub struct Csv<W: Write> {
    out: BufWriter<W>,
    origin: Origin,
    text: String,
}

impl<W: Write> Csv<W> {
    /// Starts with the row of column names.
    pub fn new(out: W, origin: Origin) -> io::Result<Csv<W>> {
        let mut out = BufWriter::new(out);
        let names: Vec<&str> = COLUMNS.iter().map(|column| column.0).collect();
        writeln!(out, "{}", names.join(","))?;
        Ok(Csv { out, origin, text: String::new() })
    }
}

/// Writes text so that no spreadsheet takes it for a formula. One that splits at semicolons or
/// tabs ignores quotes in mid-line, so what follows a semicolon is guarded as well; `escape`
/// has already taken out tabs and line ends.
fn write_guarded(out: &mut impl Write, text: &str) -> io::Result<()> {
    out.write_all(b"\"")?;
    for part in text.split_inclusive(';') {
        if part.trim_start_matches([' ', '"']).starts_with(['=', '+', '-', '@']) {
            out.write_all(b"'")?;
        }
        for piece in part.split_inclusive('"') {
            write!(out, "{piece}{}", if piece.ends_with('"') { "\"" } else { "" })?;
        }
    }
    out.write_all(b"\"")
}

impl<W: Write> Exporter for Csv<W> {
    fn write(&mut self, operation: &Operation) -> io::Result<()> {
        let Some(row) = Row::of(operation) else { return Ok(()) };
        for (index, (_, column_type, cell)) in COLUMNS.iter().enumerate() {
            self.out.write_all(if index == 0 { b"" } else { b"," })?;
            match cell(&self.origin, &row) {
                Cell::Null => {}
                Cell::Number(micros) if *column_type == Type::Timestamp => {
                    write_time(&mut self.out, micros)?
                }
                Cell::Number(number) => {
                    self.out.write_all(itoa::Buffer::new().format(number).as_bytes())?
                }
                Cell::Text(text) => {
                    self.text.clear();
                    write!(self.text, "{}", escape(&text)).map_err(io::Error::other)?;
                    write_guarded(&mut self.out, &self.text)?;
                }
            }
        }
        self.out.write_all(b"\n")
    }

    fn finish(mut self) -> io::Result<()> {
        self.out.flush()
    }
}

/// A JSON object a line, without the keys whose value is null.
pub struct JsonLines<W: Write> {
    out: BufWriter<W>,
    origin: Origin,
}

impl<W: Write> JsonLines<W> {
    /// Writes to `out`.
    pub fn new(out: W, origin: Origin) -> JsonLines<W> {
        JsonLines { out: BufWriter::new(out), origin }
    }
}

impl<W: Write> Exporter for JsonLines<W> {
    fn write(&mut self, operation: &Operation) -> io::Result<()> {
        let Some(row) = Row::of(operation) else { return Ok(()) };
        let mut before = "{";
        for (name, column_type, cell) in COLUMNS {
            let mut key = |out: &mut BufWriter<W>| {
                write!(out, "{}\"{name}\":", std::mem::replace(&mut before, ","))
            };
            match cell(&self.origin, &row) {
                Cell::Null => {}
                Cell::Number(number) => {
                    key(&mut self.out)?;
                    match column_type {
                        Type::Timestamp => write_time(&mut self.out, number)?,
                        _ => self.out.write_all(itoa::Buffer::new().format(number).as_bytes())?,
                    }
                }
                Cell::Text(text) => {
                    key(&mut self.out)?;
                    serde_json::to_writer(&mut self.out, &String::from_utf8_lossy(&text))?;
                }
            }
        }
        self.out.write_all(b"}\n")
    }

    fn finish(mut self) -> io::Result<()> {
        self.out.flush()
    }
}

/// Writes a time in RFC 3339, in quotes.
fn write_time(out: &mut impl Write, micros: i64) -> io::Result<()> {
    let time = std::time::UNIX_EPOCH + std::time::Duration::from_micros(micros.unsigned_abs());
    write!(out, "\"{}\"", humantime::format_rfc3339_micros(time))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_cell_starts_a_formula_wherever_a_spreadsheet_splits() {
        for (text, expected) in [
            ("=1+1", r#""'=1+1""#),
            (" @SUM(A1)", r#""' @SUM(A1)""#),
            ("/a;=cmd|x", r#""/a;'=cmd|x""#),
            (r#"say "a,b""#, r#""say ""a,b""""#),
        ] {
            let mut out = Vec::new();
            write_guarded(&mut out, text).unwrap();
            assert_eq!(String::from_utf8(out).unwrap(), expected);
        }
    }
}
