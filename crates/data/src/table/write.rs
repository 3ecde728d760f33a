//! Writing a table, with the labels of the rows that it was computed from.

use std::fmt::{Debug, Write as _};
use std::io::{self, Write};
use std::rc::Rc;

use anyhow::{Context, Result};
use csv::{ByteRecord, WriterBuilder};

use super::layout::TableLayout;
use super::records::{RowReader, TableRow};
use super::{CHANGED, field};
use crate::source::{Source, Value, drain};

/// The columns of a table that are not features. They are read from its file again as the output is written.
#[derive(Clone)]
pub struct Labels {
    layout: Rc<TableLayout>,
    columns: Vec<usize>,
    rows: usize,
    /// Row `k` of the output has the labels of row `first + k hop`, or of the last.
    first: usize,
    hop: usize,
}

impl Labels {
    pub(super) fn new(layout: &Rc<TableLayout>, columns: &[usize], rows: usize) -> Self {
        Self { layout: Rc::clone(layout), columns: columns.to_vec(), rows, first: 0, hop: 1 }
    }

    /// The rows of their table.
    pub fn rows(&self) -> usize {
        self.rows
    }

    /// Only those of row `first` and of every `hop` rows after it. Beyond the end, they are those of the last row.
    pub fn every(self, first: usize, hop: usize) -> Self {
        Self { first, hop, ..self }
    }

    fn copy(&self, from: &TableRow, to: &mut ByteRecord) {
        self.columns.iter().for_each(|&column| push_text(to, from.bytes(column)));
    }
}

/// A spreadsheet takes a cell that begins with one of these for a formula, unless an apostrophe comes first.
fn push_text(record: &mut ByteRecord, text: &[u8]) {
    let is_formula =
        matches!(text, [b'=' | b'+' | b'-' | b'@', ..]) && field::number(&String::from_utf8_lossy(text)).is_none();
    record.push_field(&[if is_formula { &b"'"[..] } else { &[] }, text].concat());
}

/// Writes a row for each step of `source`. With `labels`, there is a header too, in which the values are called `name`.
pub fn write(out: impl Write, source: &mut dyn Source, name: &str, labels: Option<&Labels>) -> Result<()> {
    if source.is_integer() {
        write_as::<i64>(out, source, name, labels)
    } else {
        write_as::<f32>(out, source, name, labels)
    }
}

fn write_as<T: Value + Debug>(
    out: impl Write,
    source: &mut dyn Source,
    name: &str,
    labels: Option<&Labels>,
) -> Result<()> {
    let (mut writer, mut record, width) = (WriterBuilder::new().from_writer(out), ByteRecord::new(), source.width());
    if let Some(Labels { layout, columns, .. }) = labels {
        for &column in columns {
            let mut names = layout.headers.iter().map(|header| header.bytes(column)).filter(|name| !name.is_empty());
            push_text(&mut record, names.next_back().unwrap_or(if layout.headers.is_empty() { b"label" } else { b"" }));
        }
        let name = recurra_model::Printable(name);
        let names = (0..width).map(|index| if width == 1 { name.to_string() } else { format!("{name}_{index}") });
        names.for_each(|name| push_text(&mut record, name.as_bytes()));
        writer.write_byte_record(&record).map_err(unwrap_io)?;
    }

    let mut cursor =
        labels.map(|labels| Cursor { labels, records: labels.layout.data(), read: 0, fields: ByteRecord::new() });
    let (mut steps, mut text) = (0.., String::new());
    drain::<T>(source, |block| {
        for (values, step) in block.chunks(width).zip(&mut steps) {
            record.clear();
            if let Some(cursor) = &mut cursor {
                record.extend(cursor.of_step(step)?);
            }
            for value in values {
                // It has the fewest digits that read back as the same value, and an exponent where that is shorter.
                text.clear();
                write!(text, "{value:?}")?;
                record.push_field(text.as_bytes());
            }
            writer.write_byte_record(&record).map_err(unwrap_io)?;
        }
        Ok(())
    })?;
    Ok(writer.flush()?)
}

/// The program looks at the kind of a failed write.
fn unwrap_io(error: csv::Error) -> io::Error {
    match error.into_kind() {
        csv::ErrorKind::Io(error) => error,
        other => io::Error::other(format!("{other:?}")),
    }
}

struct Cursor<'a> {
    labels: &'a Labels,
    records: RowReader,
    /// The rows so far, and the labels of the last.
    read: usize,
    fields: ByteRecord,
}

impl Cursor<'_> {
    fn of_step(&mut self, step: usize) -> Result<&ByteRecord> {
        let Labels { rows, first, hop, .. } = *self.labels;
        while self.read <= first.saturating_add(step.saturating_mul(hop)).min(rows - 1) {
            self.fields.clear();
            self.labels.copy(self.records.next()?.context(CHANGED)?, &mut self.fields);
            self.read += 1;
        }
        Ok(&self.fields)
    }
}
