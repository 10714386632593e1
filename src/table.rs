//! Tables for the terminal.

use std::fmt;

/// A table whose columns are as wide as their cells.
pub struct Table {
    right: Vec<bool>,
    rows: Vec<Vec<String>>,
}

impl Table {
    /// A heading that starts with `>` is a column of figures, set flush right.
    pub fn new(headings: &[&str]) -> Table {
        let right = headings.iter().map(|heading| heading.starts_with('>')).collect();
        let first = headings.iter().map(|heading| heading.trim_start_matches('>').into());
        Table { right, rows: vec![first.collect()] }
    }

    /// Adds a row. Text from a trace must be escaped already, as `Bytes` does when shown.
    pub fn row(&mut self, cells: &[&dyn fmt::Display]) {
        self.rows.push(cells.iter().map(ToString::to_string).collect());
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let width = |column: usize| {
            let cells = self.rows.iter().filter_map(|row| row.get(column));
            // A format width cannot exceed 16 bits, and a path can.
            cells.map(|cell| cell.chars().count()).max().unwrap_or(0).min(200)
        };
        let widths: Vec<usize> = (0..self.right.len()).map(width).collect();
        for row in &self.rows {
            let mut line = String::new();
            for ((cell, &right), &width) in row.iter().zip(&self.right).zip(&widths) {
                line +=
                    &if right { format!("  {cell:>width$}") } else { format!("  {cell:<width$}") };
            }
            writeln!(f, "{}", line.trim_end())?;
        }
        Ok(())
    }
}
