//! A pass over a whole table that finds its size, what each column holds, and its faults, before anything is run.

use anyhow::{Error, Result, anyhow, bail, ensure};

use super::layout::TableLayout;
use super::marks::Marks;
use super::records::TableRow;
use super::{Options, field};

/// What a row below the data is called, when it sums it up.
const FOOTERS: [&str; 9] = ["all", "average", "max", "mean", "median", "min", "subtotal", "sum", "totals"];

pub(super) struct Survey {
    pub(super) rows: usize,
    pub(super) columns: Vec<Column>,
}

/// How many of a column's fields are of each kind. The rest are missing.
#[derive(Default)]
pub(super) struct Column {
    pub(super) numbers: usize,
    pub(super) quantities: usize,
    pub(super) texts: usize,
    /// Among the texts.
    flags: usize,
    with_digits: usize,
    /// Among the numbers: those without a sign or a fraction, those that are their row's place from 0, and dates.
    pub(super) naturals: usize,
    pub(super) places: usize,
    pub(super) compact_dates: usize,
    /// The line and the text of the first that is no number, and of the first that is NaN or infinite.
    fault: Option<(usize, String)>,
    not_finite: Option<(usize, String)>,
    marks: Marks,
    /// Its last number, and whether any was above or below the one before it.
    last: Option<f32>,
    rises: bool,
    falls: bool,
    /// The largest magnitude.
    pub(super) peak: f32,
}

impl Column {
    pub(super) fn is_monotonic(&self) -> bool {
        !(self.rises && self.falls)
    }

    pub(super) fn has_fractions(&self) -> bool {
        !self.marks.is_empty()
    }

    fn record(&mut self, line: usize, place: usize, text: &str) {
        let Some(value) = field::number(text) else {
            self.fault.get_or_insert_with(|| (line, text.to_owned()));
            if field::is_quantity(text) {
                self.quantities += 1;
            } else if !field::is_missing(text) {
                self.texts += 1;
                self.flags += usize::from(field::flag(text).is_some());
                self.with_digits += usize::from(text.contains(|c: char| c.is_ascii_digit()));
            }
            return;
        };
        self.numbers += 1;
        let before = self.last.replace(value).unwrap_or(value);
        self.rises |= value > before;
        self.falls |= value < before;
        self.peak = self.peak.max(value.abs());
        self.marks.record(line, text);
        if field::all_digits(text) {
            self.naturals += 1;
            self.places += usize::from(text.parse() == Ok(place));
            self.compact_dates += usize::from(field::is_compact_date(text));
        }
        if !value.is_finite() {
            self.not_finite.get_or_insert_with(|| (line, text.to_owned()));
        }
    }
}

impl Survey {
    pub(super) fn new(layout: &TableLayout) -> Result<Self> {
        let (mut survey, mut records) = (Self { rows: 0, columns: Vec::new() }, layout.data());
        let (mut first_width, mut last, mut first_empty) = (0, (0, String::new()), None);
        // The first blank line within the data, and whether they all follow a row, as in a double-spaced file.
        let (mut first_gap, mut is_spaced) = (None, true);
        while let Some(row) = records.next()? {
            let (line, width) = (row.line, row.width());
            if width == 0 {
                first_empty.get_or_insert(line);
                continue;
            }
            if let Some(line) = first_empty {
                bail!(
                    "line {line}: expected numbers, found an empty row, which is a missing step; fill it in or delete it"
                );
            }
            if survey.rows == 0 {
                let named = layout.headers.iter().map(TableRow::width).max().unwrap_or(0);
                first_width = width;
                survey.columns.resize_with(named.max(row.len()), Column::default);
            } else {
                first_gap = first_gap.or((row.gap > 0).then_some(line - row.gap));
                is_spaced &= row.gap == 1;
            }
            ensure!(
                row.len() >= first_width && width <= survey.columns.len(),
                "line {line}: expected as many values as on line {} ({first_width}), found {width}",
                layout.first_line
            );
            for (index, column) in survey.columns.iter_mut().enumerate() {
                column.record(line, survey.rows, &row.text(index));
            }
            last.0 = line;
            row.text(0).as_ref().clone_into(&mut last.1);
            survey.rows += 1;
        }
        // With one column, a spreadsheet writes an empty cell as a blank line.
        if let Some(line) = first_gap.filter(|_| survey.columns.len() == 1 && !(is_spaced && survey.rows > 2)) {
            return Err(empty_line(line));
        }
        survey.check_footer(last)?;
        Ok(survey)
    }

    /// A row that sums the others up has numbers too, and only its label shows that it is no step.
    fn check_footer(&self, (line, label): (usize, String)) -> Result<()> {
        let Some(first) = self.columns.first().filter(|_| self.rows > 1) else { return Ok(()) };
        let has_digit = label.contains(|c: char| c.is_ascii_digit());
        let ends_dates = !has_digit
            && self.rows > 2
            && first.with_digits + first.naturals == self.rows - 1
            && first.naturals != self.rows - 1;
        let name = label.trim_end_matches(':').to_ascii_lowercase();
        ensure!(
            !ends_dates && !FOOTERS.contains(&&name[..]) && !name.split_whitespace().any(|word| word == "total"),
            "line {line}: the row `{label:.40}` seems to sum up the others, and is no step; delete it"
        );
        Ok(())
    }

    /// Fails unless every field of the `features` is a number that can be read in only one way.
    pub(super) fn check(
        &self,
        layout: &TableLayout,
        features: &[usize],
        options: &Options,
        warn: impl Fn(&str),
    ) -> Result<()> {
        let columns = || features.iter().map(|&index| (index, &self.columns[index]));
        let faults = columns().filter(|(_, column)| column.flags < self.rows);
        if let Some(((line, text), index)) =
            faults.filter_map(|(index, column)| Some((column.fault.as_ref()?, index))).min()
        {
            let found = if text.is_empty() { "an empty field".to_owned() } else { format!("`{text:.40}`") };
            let fix = match (field::is_missing(text), *line == layout.first_line && layout.headers.is_empty()) {
                (true, _) => "fill it in",
                (_, true) => "correct it, or pass --header if that line names the columns",
                _ => "write plain numbers, without units or thousands separators, and nothing below them",
            };
            let others = if features.len() > 1 { ", or leave the column out with --columns" } else { "" };
            bail!(
                "line {line}, {}: expected a number that fits f32, found {found}; {fix}{others}",
                layout.describe(index)
            );
        }
        columns()
            .fold(Marks::default(), |all, (_, column)| all.merge(&column.marks))
            .check(options.decimal, layout.delimiter)?;
        if let Some((line, text)) = columns().filter_map(|(_, column)| column.not_finite.as_ref()).min() {
            warn(&format!("line {line} holds `{text}`, which the state carries on"));
        }
        Ok(())
    }
}

pub(super) fn empty_line(line: usize) -> Error {
    anyhow!("line {line} is empty, which in a table of one column may be a missing step; fill it in or delete it")
}
