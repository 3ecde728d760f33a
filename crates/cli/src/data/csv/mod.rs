//! Tables of numbers in text, a step to a row: shape `[rows]` for one column, else `[rows, columns]`.
//!
//! A file is read three times: its top to find the dialect, all of it to check and count the rows, and again for
//! the values. So its shape is known up front and it never has to fit in memory.

mod dialect;
mod field;
mod lines;
mod survey;

use std::fmt::Debug;
use std::fs::File;
use std::io::Write;

use anyhow::{Context, Result};
use clap::ValueEnum;

use self::dialect::Dialect;
use self::lines::Lines;
use self::survey::Survey;
use super::source::{Source, drain};

/// The mark between a number's whole part and its fraction.
#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Decimal {
    Point,
    Comma,
}

/// What is known about a table before reading it.
#[derive(Clone, Copy)]
pub struct Options {
    pub decimal: Option<Decimal>,
    /// Whether the model takes one value a step, which makes a row such as `1,5` doubtful.
    pub one_column: bool,
}

/// The values of a table.
pub struct Reader {
    rows: Rows,
    shape: Vec<usize>,
}

impl Reader {
    /// Checks the whole table, and passes `warn` whatever the user should know about how it is read.
    pub fn new(file: &File, options: Options, warn: impl Fn(&str)) -> Result<Self> {
        let dialect = Dialect::detect(file, options)?;
        let survey = Survey::new(Rows::new(file, &dialect)?, options.decimal)?;
        if let Some(heading) = &dialect.heading {
            warn(&format!("the data begins on line {}, below the heading `{heading:.40}`", dialect.first_line));
        }
        survey.warnings.iter().for_each(|warning| warn(warning));
        let shape = if survey.columns == 1 { vec![survey.rows] } else { vec![survey.rows, survey.columns] };
        Ok(Self { rows: Rows::new(file, &dialect)?, shape })
    }
}

impl Source for Reader {
    fn shape(&self) -> &[usize] {
        &self.shape
    }

    fn read(&mut self, values: &mut [f32]) -> Result<()> {
        const CHANGED: &str = "the file changed while it was being read";
        let delimiter = self.rows.delimiter;
        for step in values.chunks_mut(self.width()) {
            let mut fields = field::split(self.rows.next()?.context(CHANGED)?.1, delimiter);
            for value in step {
                *value = fields.next().and_then(field::number).context(CHANGED)?;
            }
        }
        Ok(())
    }
}

/// The lines of a table that hold data.
struct Rows {
    lines: Lines,
    first_line: usize,
    delimiter: char,
}

impl Rows {
    fn new(file: &File, dialect: &Dialect) -> Result<Self> {
        Ok(Self { lines: Lines::new(file)?, first_line: dialect.first_line, delimiter: dialect.delimiter })
    }

    fn next(&mut self) -> Result<Option<(usize, &str)>> {
        while let Some((number, line)) = self.lines.next()? {
            if number >= self.first_line && !field::is_blank(line) {
                return Ok(Some(self.lines.current()));
            }
        }
        Ok(None)
    }
}

/// Writes a row for each step of `source`, with the fewest digits that read back as the same values.
pub fn write(out: &mut dyn Write, source: &mut dyn Source) -> Result<()> {
    let width = source.width();
    match source.integers() {
        Some(integers) => write_rows(out, integers, width),
        None => drain(source, |block| write_rows(out, block, width)),
    }
}

fn write_rows(out: &mut dyn Write, values: &[impl Debug], width: usize) -> Result<()> {
    for (index, value) in values.iter().enumerate() {
        let end = if (index + 1) % width == 0 { '\n' } else { ',' };
        // Unlike Display, Debug switches to an exponent for very small and large values.
        write!(out, "{value:?}{end}")?;
    }
    Ok(())
}
