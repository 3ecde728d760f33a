//! Telling decimal marks from the separators of thousands.

use anyhow::{Result, bail};

use super::{Decimal, field};

/// The points and commas seen inside numbers.
#[derive(Default)]
pub(super) struct Marks {
    point: Mark,
    comma: Mark,
    /// Whether a number has neither. After a merge, it must be in a column that has points too.
    has_bare: bool,
}

#[derive(Default)]
struct Mark {
    /// The first line and value with this mark.
    first: Option<(usize, String)>,
    /// Whether some value has it where a thousands separator cannot be.
    surely_decimal: bool,
}

impl Marks {
    pub(super) fn is_empty(&self) -> bool {
        self.point.first.is_none() && self.comma.first.is_none()
    }

    pub(super) fn record(&mut self, line: usize, text: &str) {
        self.has_bare = self.has_bare || field::all_digits(text) && text != "0";
        for (symbol, mark) in [('.', &mut self.point), (',', &mut self.comma)] {
            if !mark.surely_decimal && text.contains(symbol) {
                mark.first.get_or_insert_with(|| (line, text.to_owned()));
                mark.surely_decimal = !field::could_group_thousands(text, symbol);
            }
        }
    }

    /// Adds those of another column.
    pub(super) fn merge(mut self, other: &Self) -> Self {
        for (own, other) in [(&mut self.point, &other.point), (&mut self.comma, &other.comma)] {
            own.first = own.first.take().into_iter().chain(other.first.clone()).min_by_key(|(line, _)| *line);
            own.surely_decimal |= other.surely_decimal;
        }
        self.has_bare |= other.has_bare && other.point.first.is_some();
        self
    }

    /// Fails unless every mark is known to be a decimal one.
    pub(super) fn check(&self, decimal: Option<Decimal>, delimiter: u8) -> Result<()> {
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
            (Some(first), None, None) if !self.point.surely_decimal && delimiter == b';' => first,
            // Tabs come from anywhere, but a fixed number of decimals would have written `987` as `987.000`.
            (Some(first), None, None) if !self.point.surely_decimal && delimiter == b'\t' && self.has_bare => first,
            _ => return Ok(()),
        };
        let mark = if text.contains(',') { "comma" } else { "point" };
        bail!(
            "line {line}: the {mark} in `{text}` could mark decimals or thousands; \
             pass --decimal {mark}, or remove thousands separators"
        )
    }
}
