//! The rows of a table, with the line numbers that an editor would show for them.

use std::borrow::Cow;
use std::io::{self, Read};

use anyhow::{Result, ensure};
use csv::{ByteRecord, ReaderBuilder, Terminator};
use encoding_rs_io::DecodeReaderBytesBuilder;

use crate::input_file::InputFile;

/// The separator that stands for any run of blanks.
pub(super) const BLANKS: u8 = b' ';

/// A line that is not blank, or several within quotes.
#[derive(Clone, Default)]
pub(super) struct TableRow {
    pub(super) line: usize,
    /// The blank lines just above it.
    pub(super) gap: usize,
    fields: ByteRecord,
}

impl TableRow {
    /// Its fields, including the empty ones with which spreadsheets pad short rows.
    pub(super) fn len(&self) -> usize {
        self.fields.len()
    }

    /// Its fields up to the last that is not empty.
    pub(super) fn width(&self) -> usize {
        (0..self.len()).rfind(|&column| !self.bytes(column).is_empty()).map_or(0, |last| last + 1)
    }

    /// A field without its spaces and quotes. One beyond the end is empty.
    pub(super) fn bytes(&self, column: usize) -> &[u8] {
        let field = self.fields.get(column).unwrap_or_default().trim_ascii();
        // Quotes count for the parser only if no space comes before them.
        field.strip_prefix(b"\"").and_then(|rest| rest.strip_suffix(b"\"")).map_or(field, <[u8]>::trim_ascii)
    }

    /// Older encodings differ from UTF-8 only in names and labels, and those are copied as bytes.
    pub(super) fn text(&self, column: usize) -> Cow<'_, str> {
        match String::from_utf8_lossy(self.bytes(column)) {
            Cow::Borrowed(text) => text.trim().into(),
            Cow::Owned(text) => text.into(),
        }
    }

    pub(super) fn texts(&self) -> impl Iterator<Item = Cow<'_, str>> {
        (0..self.width()).map(|column| self.text(column))
    }

    /// Its first field that is not empty.
    pub(super) fn lead(&self) -> Cow<'_, str> {
        self.texts().find(|text| !text.is_empty()).unwrap_or_default()
    }

    /// The same row, without the `#` of a comment.
    pub(super) fn uncommented(&self, delimiter: u8) -> Self {
        let first = self.bytes(0).strip_prefix(b"#").unwrap_or(self.bytes(0)).trim_ascii();
        let first = (delimiter != BLANKS || !first.is_empty()).then_some(first);
        Self { fields: first.into_iter().chain(self.fields.iter().skip(1)).collect(), ..*self }
    }

    /// The same row, after an empty field.
    pub(super) fn indented(&self) -> Self {
        Self { fields: [&b""[..]].into_iter().chain(&self.fields).collect(), ..*self }
    }
}

pub(super) struct RowReader {
    reader: csv::Reader<Lines>,
    delimiter: u8,
    /// Rows above this line are passed over.
    first_line: usize,
    row: TableRow,
}

impl RowReader {
    /// A byte-order mark selects UTF-16, and is dropped.
    pub(super) fn new(file: &InputFile, delimiter: u8, first_line: usize) -> Self {
        let text = DecodeReaderBytesBuilder::new().strip_bom(true).build(file.clone()).chain(&b"\n"[..]);
        let lines = Lines { text: Box::new(text), is_after_return: false, tabs_are_blanks: delimiter == BLANKS };
        let mut builder = ReaderBuilder::new();
        builder.has_headers(false).flexible(true).delimiter(delimiter).terminator(Terminator::Any(b'\n'));
        Self { reader: builder.from_reader(lines), delimiter, first_line, row: TableRow::default() }
    }

    pub(super) fn bytes_read(&self) -> u64 {
        self.reader.position().byte()
    }

    pub(super) fn next(&mut self) -> Result<Option<&TableRow>> {
        let mut after_last = self.reader.position().line() as usize;
        loop {
            let TableRow { line, gap, fields } = &mut self.row;
            if !self.reader.read_byte_record(fields)? {
                return Ok(None);
            }
            let (after, breaks) = (self.reader.position().line() as usize, count(fields.as_slice(), b'\n'));
            *line = after.saturating_sub(1 + breaks).max(after_last);
            *gap = *line - after_last;
            ensure!(
                !fields.as_slice().contains(&0),
                "line {line}: expected text, found a zero byte; save it as CSV in UTF-8"
            );
            // A quote that is never closed would take all later rows into one label.
            let swallows = |field: &[u8]| {
                let mut lines = field.split(|&byte| byte == b'\n').skip(1);
                self.delimiter != BLANKS && lines.any(|line| count(line, self.delimiter) >= fields.len().max(2) - 1)
            };
            ensure!(
                breaks == 0 || self.first_line == 0 || *line < self.first_line || !fields.iter().any(swallows),
                "line {line}: a quote is not closed"
            );

            let is_quoted_empty = fields.len() == 1 && fields.as_slice().is_empty();
            if self.delimiter == BLANKS && !is_quoted_empty {
                *fields = fields.iter().filter(|field| !field.is_empty()).collect();
            }
            if !is_quoted_empty && fields.len() <= 1 && fields.as_slice().trim_ascii().is_empty() {
                continue;
            }
            if *line >= self.first_line {
                return Ok(Some(&self.row));
            }
            after_last = after;
        }
    }
}

fn count(bytes: &[u8], wanted: u8) -> usize {
    bytes.iter().filter(|&&byte| byte == wanted).count()
}

/// Text in which every line ends with LF, which is all that the parser counts. Files also have CRLF, CR, and the CRCRLF
/// that Python's `csv` writes on Windows.
struct Lines {
    text: Box<dyn Read>,
    is_after_return: bool,
    tabs_are_blanks: bool,
}

impl Read for Lines {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        loop {
            let (count, mut kept) = (self.text.read(bytes)?, 0);
            for place in 0..count {
                let byte = bytes[place];
                bytes[kept] = match byte {
                    b'\r' => b'\n',
                    b'\t' if self.tabs_are_blanks => BLANKS,
                    other => other,
                };
                kept += usize::from(!(self.is_after_return && matches!(byte, b'\r' | b'\n')));
                self.is_after_return = byte == b'\r';
            }
            if kept > 0 || count == 0 {
                return Ok(kept);
            }
        }
    }
}
