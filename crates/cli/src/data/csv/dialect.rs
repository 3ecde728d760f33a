//! Works out where a table's numbers begin and what separates them.

use std::fs::File;

use anyhow::{Result, bail};

use super::field;
use super::lines::Lines;
use super::{Decimal, Options};

/// In order of precedence: a comma beside any of the others is a decimal comma.
const DELIMITERS: [char; 4] = [';', '\t', '|', ','];

/// How a table is written.
pub struct Dialect {
    /// The number of the first line of data.
    pub first_line: usize,
    pub delimiter: char,
    /// The last line of text above the data.
    pub heading: Option<String>,
}

impl Dialect {
    pub fn detect(file: &File, options: Options) -> Result<Self> {
        let mut lines = Lines::new(file)?;
        let mut heading = None;
        let (first_line, row) = loop {
            match (lines.next()?, &heading) {
                (Some((_, line)), _) if field::is_blank(line) => {}
                (Some((_, line)), _) if is_heading(line) => heading = Some(line.to_owned()),
                (Some((number, line)), _) => break (number, line.to_owned()),
                (None, Some(heading)) => bail!("expected rows of numbers, found only text such as `{heading:.40}`"),
                (None, None) => bail!("expected rows of numbers, found an empty file"),
            }
        };

        let mut delimiter = delimiter_of(&row);
        if delimiter == ',' {
            let columns_named = heading.as_deref().is_some_and(|heading| field::split(heading, ',').count() == 2);
            let decimal_commas = match options.decimal {
                Some(decimal) => decimal == Decimal::Comma && field::could_be_one_number(&row),
                None if columns_named => false,
                None => is_column_of_decimal_commas(file, first_line, options)?,
            };
            if decimal_commas {
                delimiter = ';';
            }
        }
        Ok(Self { first_line, delimiter, heading })
    }
}

/// Whether `line` is a title, a comment or the columns' names, as opposed to data with a mistake in it.
fn is_heading(line: &str) -> bool {
    let mut fields = field::split(line, delimiter_of(line)).peekable();
    if fields.peek().is_some_and(|first| first.starts_with('#') && !field::resembles_number(first)) {
        return true;
    }
    let mut filled = fields.filter(|field| !field.is_empty());
    filled.next().is_some_and(|first| !field::resembles_number(first))
        && filled.all(|field| field::number(field).is_none())
}

fn delimiter_of(line: &str) -> char {
    let words = || field::split(line, ' ');
    let spaced = words().count() > 1 && words().all(|word| field::number(word).is_some() && !word.ends_with(','));
    let splits = |&delimiter: &char| field::split(line, delimiter).count() > 1;
    match DELIMITERS.into_iter().find(splits) {
        Some(',') | None if spaced => ' ',
        Some(delimiter) => delimiter,
        None if line.contains(';') => ';',
        None => ',',
    }
}

/// Decides whether rows such as `1,5` are one number each or two, or fails if nothing in the file tells.
fn is_column_of_decimal_commas(file: &File, first_line: usize, options: Options) -> Result<bool> {
    let mut lines = Lines::new(file)?;
    let mut doubt = None;
    while let Some((number, line)) = lines.next()? {
        if number < first_line || field::is_blank(line) {
            continue;
        }
        if !field::could_be_one_number(line) {
            return Ok(false);
        }
        if field::must_be_one_number(line) {
            return Ok(true);
        }
        if doubt.is_none() && line.contains(',') {
            doubt = Some((number, line.trim().to_owned()));
        }
    }
    match doubt {
        Some((number, row)) if options.one_column => bail!(
            "line {number}: `{row:.40}` could be two numbers or one with a decimal comma, and the model takes one; \
             pass --decimal comma if it is one"
        ),
        _ => Ok(false),
    }
}
