//! Parquet.

use crate::Exporter;
use crate::row::{COLUMNS, Cell, Origin, Row, Type};
use ::parquet::basic::Compression;
use ::parquet::data_type::{ByteArray, ByteArrayType, Int64Type};
use ::parquet::errors::ParquetError;
use ::parquet::file::properties::WriterProperties;
use ::parquet::file::writer::SerializedFileWriter;
use ::parquet::schema::parser::parse_message_type;
use iotape_model::Operation;
use std::io::{self, Write};
use std::sync::Arc;

/// Rows are held until there are this many, or this much text, and then written as a row group.
const GROUP_ROWS: usize = 1 << 17;
const GROUP_TEXT: usize = 32 << 20;

/// The values of one column in the current row group.
#[derive(Default)]
struct Values {
    /// 1 for each row that has a value, 0 for each null.
    present: Vec<i16>,
    numbers: Vec<i64>,
    texts: Vec<ByteArray>,
}

/// A Parquet file, compressed with zstd.
pub struct Parquet<W: Write + Send> {
    file: SerializedFileWriter<W>,
    origin: Origin,
    columns: Vec<Values>,
    text_bytes: usize,
}

fn io_error(error: ParquetError) -> io::Error {
    match error {
        ParquetError::External(cause) => {
            cause.downcast().map_or_else(io::Error::other, |cause| *cause)
        }
        error => io::Error::other(error),
    }
}

impl<W: Write + Send> Parquet<W> {
    /// Writes to `out`.
    pub fn new(out: W, origin: Origin) -> io::Result<Parquet<W>> {
        let field = |(name, column_type, _): &crate::row::Column| match column_type {
            Type::Text => format!("OPTIONAL BYTE_ARRAY {name} (STRING);"),
            Type::Number => format!("OPTIONAL INT64 {name};"),
            Type::Timestamp => format!("OPTIONAL INT64 {name} (TIMESTAMP(MICROS,true));"),
        };
        let fields: String = COLUMNS.iter().map(field).collect();
        let schema =
            parse_message_type(&format!("message operation {{ {fields} }}")).map_err(io_error)?;
        let properties =
            WriterProperties::builder().set_compression(Compression::ZSTD(Default::default()));
        let file = SerializedFileWriter::new(out, Arc::new(schema), Arc::new(properties.build()))
            .map_err(io_error)?;
        Ok(Parquet {
            file,
            origin,
            columns: COLUMNS.iter().map(|_| Values::default()).collect(),
            text_bytes: 0,
        })
    }

    fn write_group(&mut self) -> Result<(), ParquetError> {
        let mut group = self.file.next_row_group()?;
        for (values, (_, column_type, _)) in self.columns.iter_mut().zip(COLUMNS) {
            let Values { present, numbers, texts } = std::mem::take(values);
            let Some(mut column) = group.next_column()? else { break };
            match column_type {
                Type::Text => {
                    column.typed::<ByteArrayType>().write_batch(&texts, Some(&present), None)?
                }
                _ => column.typed::<Int64Type>().write_batch(&numbers, Some(&present), None)?,
            };
            column.close()?;
        }
        self.text_bytes = 0;
        group.close().map(drop)
    }
}

impl<W: Write + Send> Exporter for Parquet<W> {
    fn write(&mut self, operation: &Operation) -> io::Result<()> {
        let Some(row) = Row::of(operation) else { return Ok(()) };
        for (values, (_, _, cell)) in self.columns.iter_mut().zip(COLUMNS) {
            let cell = cell(&self.origin, &row);
            values.present.push(i16::from(!matches!(cell, Cell::Null)));
            match cell {
                Cell::Null => {}
                Cell::Number(number) => values.numbers.push(number),
                Cell::Text(text) => {
                    // Most cells repeat the one above, and can share its memory.
                    let above =
                        values.texts.last().filter(|above| above.data() == &text[..]).cloned();
                    values.texts.push(above.unwrap_or_else(|| {
                        self.text_bytes += text.len();
                        String::from_utf8_lossy(&text).as_ref().into()
                    }));
                }
            }
        }
        if self.columns[0].present.len() >= GROUP_ROWS || self.text_bytes >= GROUP_TEXT {
            self.write_group().map_err(io_error)?;
        }
        Ok(())
    }

    fn finish(mut self) -> io::Result<()> {
        if !self.columns[0].present.is_empty() {
            self.write_group().map_err(io_error)?;
        }
        self.file.into_inner().map_err(io_error)?.flush()
    }
}
