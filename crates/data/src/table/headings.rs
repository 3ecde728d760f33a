//! Telling titles and headers from the rows of data below them.

use anyhow::{Result, bail};

use super::records::{BLANKS, TableRow};
use super::{Options, field};

/// What most rows of numbers at the top of a file are like. Headings are what differs from that.
pub(super) struct Body<'a> {
    delimiter: u8,
    pub(super) width: usize,
    /// Those rows, and one of the usual width.
    rows: Vec<&'a TableRow>,
    typical: &'a TableRow,
    /// Whether they begin with a word, such as a name or a month.
    is_led_by_word: bool,
}

impl<'a> Body<'a> {
    pub(super) fn new(top: &'a [TableRow], delimiter: u8) -> Option<Self> {
        let rows = Vec::from_iter(top.iter().filter(|row| has_number(row) && !field::is_comment(&row.lead())));
        let widths = Vec::from_iter(rows.iter().map(|row| row.width()));
        let usual =
            (0..rows.len()).max_by_key(|&index| widths.iter().filter(|&&width| width == widths[index]).count())?;
        let is_led_by_word = 2 * rows.iter().filter(|row| field::is_word(&row.lead())).count() > rows.len();
        Some(Self { delimiter, width: widths[usual], typical: rows[usual], rows, is_led_by_word })
    }

    fn is_numeric(&self, column: usize) -> bool {
        field::number(&self.typical.text(column)).is_some()
    }

    /// The start of a row, for a message.
    fn quote(&self, row: &TableRow) -> String {
        Vec::from_iter(row.texts().take(20)).join(&char::from(self.delimiter).to_string())
    }

    /// Whether `row` begins with a word where the data does not.
    fn is_led_unusually(&self, row: &TableRow) -> bool {
        !self.is_led_by_word && field::is_word(&row.lead())
    }

    /// Whether the first of `rows`, which has a number, is a title such as `Station,123` even so.
    pub(super) fn is_title(&self, rows: &[TableRow]) -> bool {
        let (row, is_header) =
            (&rows[0], |row: &TableRow| !has_number(row) && self.is_heading(row) && row.width() >= self.width);
        let (is_odd, is_above_header) = (row.width() != self.width, rows.iter().take(50).any(is_header));
        field::is_comment(&row.lead())
            || self.is_led_unusually(row) && (is_odd || is_above_header || self.delimiter == BLANKS)
            || is_odd && is_above_header && (row.width() == 1 || field::is_word(&row.lead()))
    }

    /// Whether a row above the first with a value is text, and not a step whose values are missing.
    pub(super) fn is_heading(&self, row: &TableRow) -> bool {
        let is_dated = !self.is_numeric(0) && field::have_one_form(&row.text(0), &self.typical.text(0));
        has_number(row)
            || !is_dated
                && row.texts().enumerate().any(|(column, text)| self.is_numeric(column) && field::is_name(&text))
            || self.is_led_unusually(row)
            || field::is_name(&row.lead()) && row.len() < self.width
    }

    /// A heading as a name for each column, if it has those.
    pub(super) fn as_header(&self, row: &TableRow) -> Option<TableRow> {
        let header = if field::is_comment(&row.text(0)) { row.uncommented(self.delimiter) } else { row.clone() };
        match header.width() {
            width if width >= self.width => Some(header),
            width if width + 1 == self.width && header.len() == width && self.has_unnamed_index(&header) => {
                Some(header.indented())
            }
            // Under a header of several rows, pandas names its index in a row of its own.
            1 if row.len() == self.width && field::is_word(&row.lead()) && is_index_name(&row.lead()) => Some(header),
            _ => None,
        }
    }

    /// Fails if a row of plain words below the names could as well be a step whose values are faulty. Where the steps
    /// have dates or labels, those tell.
    pub(super) fn check_second_header(&self, row: &TableRow, above: &TableRow, options: &Options) -> Result<()> {
        let names = Vec::from_iter(above.texts());
        let names_all =
            names.iter().enumerate().all(|(index, name)| !name.is_empty() && !names[..index].contains(name));
        let is_unit = |text: &str| text.chars().count() <= 2 || text.contains(['(', '[', '/', '%', '°', '^']);
        let has_units = row.texts().any(|text| !text.is_empty() && is_unit(&text));
        if self.is_numeric(0) && names_all && !is_sentence(above) && !has_units && options.has_header != Some(true) {
            bail!(
                "line {}: `{:.40}` could be a second header, or a step whose values are not numbers; \
                 pass --header if it is a header",
                row.line,
                self.quote(row)
            );
        }
        Ok(())
    }

    /// Whether a `header` that is one field short lacks the first. R has no field above its row names, nor pandas above
    /// its index in a table of blanks. But a title above two columns is as short.
    fn has_unnamed_index(&self, header: &TableRow) -> bool {
        let is_spaced = matches!(self.delimiter, BLANKS | b'\t');
        match (self.is_numeric(0), header.width()) {
            (false, _) => is_spaced && !is_index_name(&header.lead()),
            (true, 1) => is_spaced && self.is_indexed(&self.rows, 1),
            (true, _) => self.is_indexed(&self.rows, u64::MAX),
        }
    }

    /// Whether `rows` begin with whole numbers that rise by no more than `largest_step`.
    fn is_indexed(&self, rows: &[&TableRow], largest_step: u64) -> bool {
        let indices = rows.iter().filter(|row| row.width() == self.width).map(|row| row.text(0).parse::<u64>().ok());
        indices.collect::<Option<Vec<_>>>().is_some_and(|indices| {
            indices.windows(2).all(|pair| pair[0] < pair[1] && pair[1] - pair[0] <= largest_step)
        })
    }

    /// Whether the first row with a number is the header, as `date,0,1` is. Fails if it could as well be data.
    pub(super) fn is_header_of_numbers(&self, row: &TableRow, options: &Options) -> Result<bool> {
        let numbers = Vec::from_iter(row.texts().filter(|text| field::number(text).is_some()));
        let first = numbers.first().and_then(|text| text.parse::<usize>().ok()).unwrap_or(usize::MAX / 2);
        let counts = (first..).zip(&numbers).all(|(count, text)| count.to_string() == *text)
            && (first == 0 || numbers.len() > 1 && (1900..2100).contains(&first));
        let has_labels = !self.is_numeric(0) && !self.typical.text(0).is_empty();
        let below = Vec::from_iter(self.rows.iter().copied().filter(|other| other.line > row.line));
        let has_index = counts || has_labels || below.len() > 1 && self.is_indexed(&below, 1);
        let names_index = row.text(0).is_empty() && !self.typical.text(0).is_empty() && has_index
            || has_labels && is_index_name(&row.text(0));
        // Sensors and such are named by distinct whole numbers, and pandas writes every float with a mark.
        let wholes =
            numbers.iter().map(|text| text.parse::<u64>().ok()).collect::<Option<Vec<_>>>().unwrap_or_default();
        let has_fractions =
            |row: &&TableRow| row.texts().all(|text| field::number(&text).is_none() || text.contains(['.', ',']));
        let could_be_names = wholes.len() > 1
            && wholes.windows(2).all(|pair| pair[0] < pair[1] || has_labels && pair[0] != pair[1])
            && below.len() > 1
            && below.iter().all(has_fractions);
        let is_all_names = row.texts().all(|text| field::number(&text).is_some() || field::is_word(&text));
        match options.has_header {
            Some(has_header) => Ok(has_header),
            None if self.is_led_unusually(row) && (counts || has_labels) || names_index => Ok(true),
            None if (counts || could_be_names) && is_all_names => bail!(
                "line {}: `{:.40}` could be data, or the names of the columns; pass --header or --no-header",
                row.line,
                self.quote(row)
            ),
            None => Ok(false),
        }
    }
}

fn is_index_name(text: &str) -> bool {
    field::TIMES.iter().any(|name| text.eq_ignore_ascii_case(name))
}

pub(super) fn has_number(row: &TableRow) -> bool {
    row.texts().any(|text| field::number(&text).is_some())
}

/// Whether a heading of one field is a title, and not the name of a column.
pub(super) fn is_sentence(row: &TableRow) -> bool {
    let text = row.lead();
    field::is_comment(&text) || text.ends_with(':') || text.split_whitespace().count() >= 3
}

/// Whether a line of one field, such as `about 1.5`, is a value below the column's name, and no second heading.
pub(super) fn is_faulty_value(row: &TableRow, above: &TableRow) -> bool {
    let has_digit = |word: &str| word.contains(char::is_numeric) && !word.contains(char::is_alphabetic);
    row.gap == 0 && above.width() == 1 && !is_sentence(above) && row.lead().split_whitespace().any(has_digit)
}
