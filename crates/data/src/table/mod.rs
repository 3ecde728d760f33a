//! Tables in text, with a step to a row: shape `[rows]` for one feature, else `[rows, features]`.
//!
//! The `csv` crate cuts the text into fields. What is worked out here is how the table was saved:
//!
//! | Module | Finds |
//! |---|---|
//! | `layout`, `headings` | The separator, the header and the first line of data, from the top of the file |
//! | `survey` | The number of rows and what each column holds, from all of it |
//! | `columns` | Which columns are features, and which are labels |
//!
//! The values are then read again. So a table's shape and faults are known up front, and it never has to fit in memory.

mod columns;
mod field;
mod headings;
mod layout;
mod marks;
mod records;
mod survey;
mod write;

use std::rc::Rc;

use anyhow::{Context, Result};

use self::columns::Roles;
use self::layout::TableLayout;
use self::records::RowReader;
use self::survey::Survey;
pub use self::write::{Labels, write};
use crate::input_file::InputFile;
use crate::source::Source;

const CHANGED: &str = "the file changed while it was being read";

/// The mark between a number's whole part and its fraction.
#[derive(Clone, Copy, PartialEq)]
pub enum Decimal {
    /// As in `1.5`.
    Point,
    /// As in `1,5`.
    Comma,
}

/// What is known about a table before reading it.
#[derive(Clone, Default)]
pub struct Options {
    /// Its decimal mark.
    pub decimal: Option<Decimal>,
    /// Whether a first row that could be either is the header.
    pub has_header: Option<bool>,
    /// The features, by name or by their places from 1. If there are none, all columns of numbers are.
    pub columns: Vec<String>,
    /// How many the model takes.
    pub features: Option<usize>,
}

/// The features of a table.
pub(crate) struct Reader {
    layout: Rc<TableLayout>,
    roles: Roles,
    records: RowReader,
    shape: Vec<usize>,
    is_unscaled: bool,
}

impl Reader {
    pub(crate) fn new(file: &InputFile, options: &Options, warn: impl Fn(&str)) -> Result<Self> {
        let layout = TableLayout::detect(file, options)?;
        let survey = Survey::new(&layout)?;
        let roles = Roles::assign(&layout, &survey, options)?;
        survey.check(&layout, &roles.features, options, &warn)?;
        layout.notice().iter().for_each(|notice| warn(notice));
        let features = roles.features.len();
        let shape = if features == 1 { vec![survey.rows] } else { vec![survey.rows, features] };
        let first = &survey.columns[roles.features[0]];
        let is_unscaled = features == 1 && !first.has_fractions() && first.peak > 1.0;
        Ok(Self { records: layout.data(), layout: Rc::new(layout), roles, shape, is_unscaled })
    }

    pub(crate) fn labels(&self) -> Option<Labels> {
        (!self.roles.labels.is_empty()).then(|| Labels::new(&self.layout, &self.roles.labels, self.shape[0]))
    }
}

impl Source for Reader {
    fn shape(&self) -> &[usize] {
        &self.shape
    }

    fn is_unscaled(&self) -> bool {
        self.is_unscaled
    }

    fn read(&mut self, values: &mut [f32]) -> Result<()> {
        for step in values.chunks_mut(self.roles.features.len()) {
            let row = self.records.next()?.context(CHANGED)?;
            for (value, &column) in step.iter_mut().zip(&self.roles.features) {
                let text = row.text(column);
                *value = field::number(&text).or_else(|| field::flag(&text)).context(CHANGED)?;
            }
        }
        Ok(())
    }
}
