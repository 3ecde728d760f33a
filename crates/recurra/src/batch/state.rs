//! What a stack remembers between calls.

use crate::error::{Error, Result, check_len, volume, zeros};
use crate::spec::stack::Spec;

/// The `h` and `c` of some rows, in every layer and direction. It is a plain value: clone it to save it.
#[derive(Clone, Debug, PartialEq)]
pub struct State {
    shape: RowShape,
    rows: usize,
    hidden: Vec<f32>,
    cell: Vec<f32>,
}

/// The sizes of one row's state.
#[derive(Clone, Copy, Debug, PartialEq)]
struct RowShape {
    slots: usize,
    hidden: usize,
    cell: usize,
}

impl RowShape {
    fn of(spec: &Spec) -> Self {
        Self { slots: spec.slots(), hidden: spec.state_size(), cell: spec.cell_size() }
    }

    fn check(self, found: Self) -> Result<()> {
        let describe =
            |Self { slots, hidden, cell }| format!("h of [{slots}, N, {hidden}] and c of [{slots}, N, {cell}]");
        if self == found { Ok(()) } else { Err(Error::invalid("the state", describe(self), describe(found))) }
    }
}

impl State {
    /// Zeros, for `rows` rows.
    ///
    /// # Errors
    /// If the spec is invalid, or memory runs out.
    pub fn new(spec: &Spec, rows: usize) -> Result<Self> {
        spec.check()?;
        let shape = RowShape::of(spec);
        let part = |width| zeros(volume(&[shape.slots, rows, width]));
        Ok(Self { shape, rows, hidden: part(shape.hidden)?, cell: part(shape.cell)? })
    }

    /// The state with `hidden` of `[L D, rows, P]`, and `cell` of `[L D, rows, H]` for an LSTM and empty otherwise.
    ///
    /// # Errors
    /// If the spec is invalid, or a part has the wrong size.
    pub fn from_parts(spec: &Spec, rows: usize, hidden: Vec<f32>, cell: Vec<f32>) -> Result<Self> {
        spec.check()?;
        let shape = RowShape::of(spec);
        check_len("the hidden state", &[shape.slots, rows, shape.hidden], hidden.len())?;
        check_len("the cell state", &[shape.slots, rows, shape.cell], cell.len())?;
        Ok(Self { shape, rows, hidden, cell })
    }

    /// `N`.
    pub fn rows(&self) -> usize {
        self.rows
    }

    /// `h`, of shape `[L D, N, P]`.
    pub fn hidden(&self) -> &[f32] {
        &self.hidden
    }

    /// An LSTM's `c`, of shape `[L D, N, H]`. For other cells it is empty.
    pub fn cell(&self) -> &[f32] {
        &self.cell
    }

    /// `h` and `c`, to change in place.
    pub fn parts_mut(&mut self) -> (&mut [f32], &mut [f32]) {
        (&mut self.hidden, &mut self.cell)
    }

    /// Sets every row to zero.
    pub fn reset(&mut self) {
        self.hidden.fill(0.0);
        self.cell.fill(0.0);
    }

    /// Sets one row to zero.
    ///
    /// # Errors
    /// If there is no such row.
    pub fn reset_row(&mut self, row: usize) -> Result<()> {
        self.check_row(row)?;
        for (values, width) in [(&mut self.hidden, self.shape.hidden), (&mut self.cell, self.shape.cell)] {
            (0..self.shape.slots).for_each(|slot| values[(slot * self.rows + row) * width..][..width].fill(0.0));
        }
        Ok(())
    }

    /// Replaces `row` with `source_row` of `source`, to move a stream into or out of a batch.
    ///
    /// # Errors
    /// If either row does not exist, or the states are of different stacks.
    pub fn copy_row(&mut self, row: usize, source: &Self, source_row: usize) -> Result<()> {
        self.shape.check(source.shape)?;
        self.check_row(row)?;
        source.check_row(source_row)?;
        let RowShape { slots, hidden, cell } = self.shape;
        for (to, from, width) in [(&mut self.hidden, &source.hidden, hidden), (&mut self.cell, &source.cell, cell)] {
            for slot in 0..slots {
                let from = &from[(slot * source.rows + source_row) * width..][..width];
                to[(slot * self.rows + row) * width..][..width].copy_from_slice(from);
            }
        }
        Ok(())
    }

    /// Takes the values of a state of the same shape, without allocating.
    pub(crate) fn copy_from(&mut self, source: &Self) -> Result<()> {
        self.shape.check(source.shape)?;
        if source.rows != self.rows {
            return Err(Error::invalid("the rows of the state", self.rows, source.rows));
        }
        self.hidden.copy_from_slice(&source.hidden);
        self.cell.copy_from_slice(&source.cell);
        Ok(())
    }

    pub(crate) fn check_fits(&self, spec: &Spec) -> Result<()> {
        RowShape::of(spec).check(self.shape)
    }

    fn check_row(&self, row: usize) -> Result<()> {
        if row < self.rows { Ok(()) } else { Err(Error::invalid("the row", format!("less than {}", self.rows), row)) }
    }
}
