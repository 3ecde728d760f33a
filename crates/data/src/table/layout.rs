//! Where a table's data begins, and what separates its fields.

use anyhow::{Result, bail};

use super::records::{BLANKS, Records, Row};
use super::{Decimal, Options, field};
use crate::input_file::InputFile;

/// In order of precedence: a comma beside any of the others is a decimal comma.
const DELIMITERS: [u8; 4] = [b';', b'\t', b'|', b','];
/// The top of a file is this many rows with numbers, unless it reaches the most rows or bytes first.
const SAMPLE: usize = 200;
const MOST_ROWS: usize = 5000;
const MOST_BYTES: u64 = 1 << 20;

/// How a table is written.
pub(super) struct Layout {
    file: InputFile,
    pub(super) delimiter: u8,
    /// The rows that name the columns. A second may give their units.
    pub(super) headers: Vec<Row>,
    /// The rows of text above the data, titles included.
    headings: Vec<Row>,
    pub(super) first_line: usize,
}

impl Layout {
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
    pub(super) fn data(&self) -> Records {
        Records::new(&self.file, self.delimiter, self.first_line)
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

    fn from_top(file: &InputFile, delimiter: u8, top: &[Row], options: &Options) -> Result<Self> {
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
        let is_title = |row: &Row| has_number(row) || row.width() > headers[0].width().max(body.width);
        headers.truncate(headers.iter().skip(1).position(is_title).map_or(usize::MAX, |count| count + 1));
        headers.reverse();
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

fn has_number(row: &Row) -> bool {
    row.texts().any(|text| field::number(&text).is_some())
}

/// Whether its fields, if they were cut at a comma, read as one number.
fn could_be_one_number(row: &Row) -> bool {
    let text = Vec::from_iter(row.texts()).join(",");
    row.len() == row.width() && !text.contains('.') && field::number(&text).is_some()
}

/// Whether a heading of one field is a title, and not the name of a column.
fn is_sentence(row: &Row) -> bool {
    let text = row.lead();
    field::is_comment(&text) || text.ends_with(':') || text.split_whitespace().count() >= 3
}

/// Whether a line of one field, such as `about 1.5`, is a value below the column's name, and no second heading.
fn is_faulty_value(row: &Row, above: &Row) -> bool {
    let has_digit = |word: &str| word.contains(char::is_numeric) && !word.contains(char::is_alphabetic);
    row.gap == 0 && above.width() == 1 && !is_sentence(above) && row.lead().split_whitespace().any(has_digit)
}

fn sample(file: &InputFile, delimiter: u8) -> Result<Vec<Row>> {
    let (mut records, mut rows, mut numbered) = (Records::new(file, delimiter, 0), Vec::new(), 0);
    while numbered < SAMPLE && rows.len() < MOST_ROWS && (rows.len() < 3 || records.bytes_read() < MOST_BYTES) {
        let Some(row) = records.next()? else { break };
        numbered += usize::from(has_number(row));
        rows.push(row.clone());
    }
    Ok(rows)
}

/// The first separator that finds numbers in about as many rows as any does. Returns the top of the file too.
fn choose_delimiter(file: &InputFile) -> Result<(u8, Vec<Row>)> {
    // `1, 2` is not separated by its blank.
    let is_cut = |row: &Row| row.len() > 1 && has_number(row) && row.texts().all(|text| !text.ends_with(','));
    let all_numbers = |row: &Row| is_cut(row) && row.texts().all(|text| field::number(&text).is_some());
    let has_no_other = |row: &Row| {
        is_cut(row)
            && row
                .texts()
                .all(|text| field::number(&text).is_some() || !text.bytes().any(|byte| DELIMITERS.contains(&byte)))
    };
    let candidates = [
        (b';', &is_cut as &dyn Fn(&Row) -> bool),
        (b'\t', &is_cut),
        (b'|', &is_cut),
        (BLANKS, &all_numbers),
        (b',', &is_cut),
        (b',', &has_number),
        (BLANKS, &has_no_other),
    ];
    let mut votes = Vec::new();
    for (delimiter, suits) in candidates {
        votes.push((delimiter, sample(file, delimiter)?.iter().filter(|row| suits(row)).count()));
    }
    let most = votes.iter().map(|&(_, votes)| votes).max().unwrap_or(0);
    let delimiter = votes.into_iter().find(|&(_, votes)| 2 * votes > most).map_or(b',', |(delimiter, _)| delimiter);
    Ok((delimiter, sample(file, delimiter)?))
}

/// What most rows of numbers at the top of a file are like. Headings are what differs from that.
struct Body<'a> {
    delimiter: u8,
    width: usize,
    typical: &'a Row,
    /// Whether they begin with a word, such as a name or a month.
    is_led_by_word: bool,
}

impl<'a> Body<'a> {
    fn new(top: &'a [Row], delimiter: u8) -> Option<Self> {
        let rows = Vec::from_iter(top.iter().filter(|row| has_number(row) && !field::is_comment(&row.lead())));
        let widths = Vec::from_iter(rows.iter().map(|row| row.width()));
        let usual =
            (0..rows.len()).max_by_key(|&index| widths.iter().filter(|&&width| width == widths[index]).count())?;
        let is_led_by_word = 2 * rows.iter().filter(|row| field::is_word(&row.lead())).count() > rows.len();
        Some(Self { delimiter, width: widths[usual], typical: rows[usual], is_led_by_word })
    }

    fn is_numeric(&self, column: usize) -> bool {
        field::number(&self.typical.text(column)).is_some()
    }

    /// Whether `row` begins with a word where the data does not.
    fn is_led_unusually(&self, row: &Row) -> bool {
        !self.is_led_by_word && field::is_word(&row.lead())
    }

    /// Whether the first of `rows`, which has a number, is a title such as `Station,123` even so.
    fn is_title(&self, rows: &[Row]) -> bool {
        let (row, is_header) =
            (&rows[0], |row: &Row| !has_number(row) && self.is_heading(row) && row.width() >= self.width);
        let (is_odd, is_above_header) = (row.width() != self.width, rows.iter().take(50).any(is_header));
        field::is_comment(&row.lead())
            || self.is_led_unusually(row) && (is_odd || is_above_header || self.delimiter == BLANKS)
            || is_odd && is_above_header && (row.width() == 1 || field::is_word(&row.lead()))
    }

    /// Whether a row above the first with a value is text, and not a step whose values are missing.
    fn is_heading(&self, row: &Row) -> bool {
        has_number(row)
            || row.texts().enumerate().any(|(column, text)| self.is_numeric(column) && field::is_name(&text))
            || self.is_led_unusually(row)
            || field::is_name(&row.lead()) && row.len() < self.width
    }

    /// A heading as a name for each column, if it has those.
    fn as_header(&self, row: &Row) -> Option<Row> {
        let header = if field::is_comment(&row.text(0)) { row.uncommented(self.delimiter) } else { row.clone() };
        let names = header.texts().filter(|text| !text.is_empty()).count();
        match header.width() {
            width if width >= self.width => Some(header),
            // R has no field above its row names, nor pandas above its index in a table of blanks.
            width if width + 1 == self.width && header.len() == width && names > 0 && self.counts_rows() => {
                Some(header.indented())
            }
            // Under a header of several rows, pandas names its index in a row of its own.
            1 if row.len() == self.width && field::is_word(&row.lead()) && is_index_name(&row.lead()) => Some(header),
            _ => None,
        }
    }

    fn counts_rows(&self) -> bool {
        field::all_digits(&self.typical.text(0))
    }

    /// Whether the first row with a number is the header, as `date,0,1` is. Fails if it could as well be data.
    fn is_header_of_numbers(&self, row: &Row, options: &Options) -> Result<bool> {
        let numbers = Vec::from_iter(row.texts().filter(|text| field::number(text).is_some()));
        let first = numbers.first().and_then(|text| text.parse::<usize>().ok()).unwrap_or(usize::MAX / 2);
        let counts = (first..).zip(&numbers).all(|(count, text)| count.to_string() == *text)
            && (first == 0 || numbers.len() > 1 && (1900..2100).contains(&first));
        let has_dates = !self.is_numeric(0) && !self.typical.text(0).is_empty();
        let names_index = row.text(0).is_empty() && !self.typical.text(0).is_empty();
        let is_all_names = row.texts().all(|text| field::number(&text).is_some() || field::is_word(&text));
        match options.has_header {
            Some(has_header) => Ok(has_header),
            None if self.is_led_unusually(row) && (counts || has_dates) || names_index && counts => Ok(true),
            None if counts && is_all_names => bail!(
                "line {}: `{:.40}` could be data, or the names that pandas gives to columns; pass --header or --no-header",
                row.line,
                Vec::from_iter(row.texts().take(20)).join(&char::from(self.delimiter).to_string())
            ),
            None => Ok(false),
        }
    }
}

fn is_index_name(text: &str) -> bool {
    super::columns::TIMES.iter().any(|name| text.eq_ignore_ascii_case(name))
}
