//! Where a table's data begins, and what separates its fields.

use std::collections::BTreeMap;

use anyhow::{Result, bail};

use super::headings::{Body, has_number, is_faulty_value, is_sentence};
use super::records::{BLANKS, RowReader, TableRow};
use super::{Decimal, Options, field};
use crate::input_file::InputFile;

/// In order of precedence: a comma beside any of the others is a decimal comma.
const DELIMITERS: [u8; 4] = [b';', b'\t', b'|', b','];
/// The top of a file is this many rows with numbers, unless it reaches the most rows or bytes first.
const SAMPLE: usize = 200;
const MOST_ROWS: usize = 5000;
const MOST_BYTES: u64 = 1 << 20;

/// How a table is written.
pub(super) struct TableLayout {
    file: InputFile,
    pub(super) delimiter: u8,
    /// The rows that name the columns. A second may give their units.
    pub(super) headers: Vec<TableRow>,
    /// The rows of text above the data, titles included.
    headings: Vec<TableRow>,
    pub(super) first_line: usize,
}

impl TableLayout {
    pub(super) fn detect(file: &InputFile, options: &Options) -> Result<Self> {
        let (delimiter, top) = choose_delimiter(file)?;
        let layout = Self::from_top(file, delimiter, &top, options);
        let is_one_column = match (delimiter, options.decimal, &layout) {
            (b',', Some(Decimal::Comma), _) => top.iter().filter(|row| has_number(row)).all(could_be_one_number),
            // A header with two names shows that `1,5` is two fields.
            (b',', None, Ok(layout)) if layout.headers.iter().all(|header| header.width() != 2) => {
                layout.has_decimal_commas(options)?
            }
            _ => false,
        };
        if is_one_column { Self::from_top(file, b';', &sample(file, b';')?, options) } else { layout }
    }

    /// Its rows, from the first of the data.
    pub(super) fn data(&self) -> RowReader {
        RowReader::new(&self.file, self.delimiter, self.first_line)
    }

    /// The names that the headers give a column, without those that are empty.
    pub(super) fn names(&self, column: usize) -> impl Iterator<Item = String> {
        self.headers.iter().map(move |header| header.text(column).into_owned()).filter(|name| !name.is_empty())
    }

    /// A column, for a message.
    pub(super) fn describe(&self, column: usize) -> String {
        let name = self.names(column).next().map(|name| format!(" (`{name:.40}`)"));
        format!("column {}{}", column + 1, name.unwrap_or_default())
    }

    /// Says where the data begins, if more than a header is above it.
    pub(super) fn notice(&self) -> Option<String> {
        let first = self.headings.first().filter(|_| self.headings.len() > 1)?;
        Some(format!(
            "the data begins on line {}, below {} lines of text such as `{:.40}`",
            self.first_line,
            self.headings.len(),
            first.lead()
        ))
    }

    fn from_top(file: &InputFile, delimiter: u8, top: &[TableRow], options: &Options) -> Result<Self> {
        let Some(body) = Body::new(top, delimiter) else {
            match top.iter().rfind(|row| row.width() > 0) {
                Some(row) => bail!(
                    "expected rows of numbers, found only text such as `{:.40}` on line {}; \
                     write plain numbers, without units or thousands separators",
                    row.text(row.width() - 1),
                    row.line
                ),
                None => bail!("expected rows of numbers, found an empty file"),
            }
        };
        // Rows that lack all their values are data too, so they are counted back from the first that has one.
        let numbered = (0..top.len()).find(|&index| has_number(&top[index]) && !body.is_title(&top[index..]));
        let numbered = numbered.unwrap_or(top.len() - 1);
        let mut start = top[..numbered].iter().rposition(|row| body.is_heading(row)).map_or(0, |last| last + 1);
        if body.width == 1 && start > 1 && is_faulty_value(&top[start - 1], &top[start - 2]) {
            start -= 1;
        }
        let mut headers = Vec::from_iter(top[..start].iter().rev().map_while(|row| body.as_header(row)));
        // A title may have as many commas as a header, but is told by a number, or by having more.
        let is_title = |row: &TableRow| has_number(row) || row.width() > headers[0].width().max(body.width);
        headers.truncate(headers.iter().skip(1).position(is_title).map_or(usize::MAX, |count| count + 1));
        headers.reverse();
        if let [.., above, last] = &headers[..] {
            body.check_second_header(last, above, options)?;
        }
        if headers.is_empty() && start > 0 {
            start += top[start..numbered].iter().take_while(|row| row.width() == 0).count();
        }
        let could_be_header = headers.is_empty() || body.width == 1 && is_sentence(&top[start - 1]);
        if could_be_header && start == numbered && body.is_header_of_numbers(&top[start], options)? {
            headers = vec![top[start].clone()];
            start += 1;
        }
        let Some(first) = top.get(start) else { bail!("expected rows of numbers, found only a header") };
        if body.width == 1 && first.gap > 0 && headers.last().is_some_and(|header| !is_sentence(header)) {
            let is_spaced = top.get(start + 1).is_some_and(|second| second.gap > 0);
            is_spaced.then_some(()).ok_or_else(|| super::survey::empty_line(first.line - first.gap))?;
        }
        let headings = top[..start].iter().filter(|row| row.width() > 0).cloned().collect();
        Ok(Self { file: file.clone(), delimiter, headers, headings, first_line: first.line })
    }

    /// Decides whether rows such as `1,5` are one number each or two, or fails if nothing in the file tells.
    fn has_decimal_commas(&self, options: &Options) -> Result<bool> {
        let (mut records, mut doubt) = (self.data(), None);
        while let Some(row) = records.next()? {
            if row.width() > 0 && !could_be_one_number(row) {
                return Ok(false);
            }
            if row.width() == 2 && field::must_be_one_number(&row.text(0), &row.text(1)) {
                return Ok(options.features.is_none_or(|features| features == 1));
            }
            if row.width() == 2 && doubt.is_none() {
                doubt = Some(row.clone());
            }
        }
        match doubt {
            Some(row) if options.features == Some(1) && options.columns.is_empty() => bail!(
                "line {}: `{:.20},{:.20}` could be two numbers or one with a decimal comma, and the model takes one; \
                 pass --decimal comma if it is one, or pick a column with --columns",
                row.line,
                row.text(0),
                row.text(1)
            ),
            _ => Ok(false),
        }
    }
}

/// Whether its fields, if they were cut at a comma, read as one number.
fn could_be_one_number(row: &TableRow) -> bool {
    let text = Vec::from_iter(row.texts()).join(",");
    row.len() == row.width() && !text.contains('.') && field::number(&text).is_some()
}

fn sample(file: &InputFile, delimiter: u8) -> Result<Vec<TableRow>> {
    let (mut records, mut rows, mut numbered) = (RowReader::new(file, delimiter, 0), Vec::new(), 0);
    while numbered < SAMPLE && rows.len() < MOST_ROWS && (rows.len() < 3 || records.bytes_read() < MOST_BYTES) {
        let Some(row) = records.next()? else { break };
        numbered += usize::from(has_number(row));
        rows.push(row.clone());
    }
    Ok(rows)
}

/// The first separator that finds numbers in about as many rows as any does. Returns the top of the file too.
fn choose_delimiter(file: &InputFile) -> Result<(u8, Vec<TableRow>)> {
    // `1, 2` is not separated by its blank.
    let is_whole = |text: &str| !text.ends_with(',') && !field::spans_a_comma(text);
    let is_cut = |row: &TableRow| row.len() > 1 && has_number(row) && row.texts().all(|text| is_whole(&text));
    let all_numbers = |row: &TableRow| is_cut(row) && row.texts().all(|text| field::number(&text).is_some());
    let has_no_other = |row: &TableRow| {
        is_cut(row)
            && row
                .texts()
                .all(|text| field::number(&text).is_some() || !text.bytes().any(|byte| DELIMITERS.contains(&byte)))
    };
    let candidates = [
        (b';', &is_cut as &dyn Fn(&TableRow) -> bool),
        (b'\t', &is_cut),
        (b'|', &is_cut),
        (BLANKS, &all_numbers),
        (b',', &is_cut),
        (b',', &has_number),
        (BLANKS, &has_no_other),
    ];
    let mut samples = BTreeMap::new();
    for delimiter in DELIMITERS.into_iter().chain([BLANKS]) {
        samples.insert(delimiter, sample(file, delimiter)?);
    }
    let votes =
        candidates.map(|(delimiter, suits)| (delimiter, samples[&delimiter].iter().filter(|row| suits(row)).count()));
    let most = votes.iter().map(|&(_, votes)| votes).max().unwrap_or(0);
    let delimiter = votes.into_iter().find(|&(_, votes)| 2 * votes > most).map_or(b',', |(delimiter, _)| delimiter);
    Ok((delimiter, samples.remove(&delimiter).unwrap_or_default()))
}
