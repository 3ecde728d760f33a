//! A pass over a whole table that finds its size and its faults before anything is run.

use anyhow::{Context, Result, bail, ensure};

use super::{Decimal, Rows, field};

/// What a table holds.
pub struct Survey {
    pub rows: usize,
    pub columns: usize,
    /// Things that are allowed but probably not meant.
    pub warnings: Vec<String>,
}

impl Survey {
    pub fn new(mut table: Rows, decimal: Option<Decimal>) -> Result<Self> {
        let (first_line, delimiter) = (table.first_line, table.delimiter);
        let mut survey = Self { rows: 0, columns: 0, warnings: Vec::new() };
        let mut marks = Marks::default();
        let mut not_finite = None;
        let mut gap = None;
        let mut column_numbers = false;

        while let Some((line, row)) = table.next()? {
            if line > first_line + survey.rows {
                gap.get_or_insert(first_line + survey.rows);
            }
            let mut columns = 0;
            for text in field::split(row, delimiter) {
                columns += 1;
                let value = field::number(text).with_context(|| not_a_number(line, columns, text, first_line))?;
                if !value.is_finite() {
                    not_finite.get_or_insert_with(|| format!("line {line} holds `{text}`, which the state carries on"));
                }
                marks.record(line, text);
            }
            if survey.rows == 0 {
                survey.columns = columns;
                column_numbers = field::split(row, delimiter).enumerate().all(|(at, text)| text == at.to_string());
            }
            ensure!(
                columns == survey.columns,
                "line {line}: expected as many values as on line {first_line} ({}), found {columns} in `{row:.60}`",
                survey.columns
            );
            survey.rows += 1;
        }
        marks.check(decimal, delimiter)?;

        survey.warnings.extend(not_finite);
        if let (1, None, Some((line, text))) = (survey.columns, decimal, &marks.comma.first) {
            survey.warnings.push(format!("line {line}: `{text}` is read as one number; for two, pass --decimal point"));
        }
        survey.warnings.extend(gap.map(|line| {
            format!("line {line} is empty, and empty lines are skipped; if it is a missing step, fill it in")
        }));
        if column_numbers && marks.point.first.is_some() {
            survey.warnings.push(format!(
                "line {first_line} counts the columns from 0, and is read as data; if it is pandas' header, save with header=False"
            ));
        }
        Ok(survey)
    }
}

fn not_a_number(line: usize, column: usize, text: &str, first_line: usize) -> String {
    let found = if text.is_empty() { "an empty field".to_owned() } else { format!("`{text:.40}`") };
    let fix = if line == first_line {
        "correct it, or start the line with # if it is a heading"
    } else {
        "write plain numbers, without units or thousands separators, and nothing below them"
    };
    format!("line {line}, column {column}: expected a number that fits f32, found {found}; {fix}")
}

/// The points and commas seen inside numbers.
#[derive(Default)]
struct Marks {
    point: Mark,
    comma: Mark,
}

#[derive(Default)]
struct Mark {
    /// The first line and value with this mark.
    first: Option<(usize, String)>,
    /// Whether some value has it where a thousands separator cannot be.
    surely_decimal: bool,
}

impl Marks {
    fn record(&mut self, line: usize, text: &str) {
        for (symbol, mark) in [('.', &mut self.point), (',', &mut self.comma)] {
            if !mark.surely_decimal && text.contains(symbol) {
                mark.first.get_or_insert_with(|| (line, text.to_owned()));
                mark.surely_decimal = !field::could_group_thousands(text, symbol);
            }
        }
    }

    /// Fails unless every mark is known to be a decimal one.
    fn check(&self, decimal: Option<Decimal>, delimiter: char) -> Result<()> {
        let (line, text) = match (&self.point.first, &self.comma.first, decimal) {
            (_, Some((line, text)), Some(Decimal::Point)) | (Some((line, text)), _, Some(Decimal::Comma)) => {
                bail!("line {line}: expected the mark given by --decimal, found `{text}`; remove thousands separators")
            }
            (Some((point_line, point)), Some((comma_line, comma)), _) => bail!(
                "expected one kind of decimal mark, found `{point}` on line {point_line} and `{comma}` on line \
                 {comma_line}; use one throughout, and remove thousands separators"
            ),
            (None, Some(first), None) if !self.comma.surely_decimal => first,
            // Semicolons come from the countries that separate thousands with points.
            (Some(first), None, None) if !self.point.surely_decimal && delimiter == ';' => first,
            _ => return Ok(()),
        };
        let mark = if text.contains(',') { "comma" } else { "point" };
        bail!(
            "line {line}: the {mark} in `{text}` could mark decimals or thousands; \
             pass --decimal {mark}, or remove thousands separators"
        )
    }
}
