//! Reading and setting what a session feeds back, as a whole or by row.
//!
//! The rows of such an array lie along the first axis that its input leaves open. With none, it is one row.

use std::ops::Range;

use super::Session;
use crate::error::check_row;
use crate::graph::tensor::Tensor;
use crate::inputs::Carried;
use crate::{Array, ArrayView, Dim, Error, Result, StreamState};

/// An array as `[outer, rows, inner]`, where the last counts `f32`.
struct ByRow {
    axis: Option<usize>,
    sizes: [usize; 3],
}

impl ByRow {
    fn new(carried: &Carried, value: &Array) -> Self {
        let open = carried.port().shape().unwrap_or_default().iter().position(|dim| !matches!(dim, Dim::Fixed(_)));
        let (axis, shape) = (open.filter(|&axis| axis < value.shape().len()), value.shape());
        let [outer, rows] = axis.map_or([1, 1], |axis| [shape[..axis].iter().product(), shape[axis]]);
        Self { axis, sizes: [outer, rows, value.view().words().len().checked_div(outer * rows).unwrap_or(0)] }
    }

    /// Where a row's values are.
    fn runs(&self, row: usize) -> impl Iterator<Item = Range<usize>> + use<> {
        let [outer, rows, inner] = self.sizes;
        (0..outer).map(move |index| (index * rows + row) * inner..(index * rows + row + 1) * inner)
    }
}

/// An array of so many `rows`, each of which is that row of an array or else zeros. `like` has the other sizes.
fn assembled<'a>(
    carried: &Carried,
    like: &Array,
    rows: usize,
    source: impl Fn(usize) -> Option<(&'a Array, usize)>,
) -> Result<Array> {
    let (ByRow { axis, sizes: [outer, _, inner] }, mut shape) = (ByRow::new(carried, like), like.shape().to_vec());
    match axis {
        Some(axis) => shape[axis] = rows,
        None if rows == 1 => {}
        None => {
            return Err(Error::invalid(
                format_args!("the rows of `{}`", carried.port()),
                "one, as it has no open axis",
                rows,
            ));
        }
    }
    let (mut array, own) = (Array::empty(), ByRow { axis, sizes: [outer, rows, inner] });
    let values = array.overwrite_words(like.element_type(), &shape)?;
    for (row, (from, place)) in (0..rows).filter_map(|row| Some((row, source(row)?))) {
        let layout = ByRow::new(carried, from);
        if [layout.sizes[0], layout.sizes[2]] != [outer, inner] {
            return Err(Error::shape(
                format_args!("the state `{}`", carried.name()),
                "that differs from the last only in its rows",
                like.shape(),
            ));
        }
        for (to, run) in own.runs(row).zip(layout.runs(place)).filter(|_| place < layout.sizes[1]) {
            values[to].copy_from_slice(&from.view().words()[run]);
        }
    }
    Ok(array)
}

/// The first value of a state of the model's own that is one row.
fn only_row(carried: &Carried) -> Option<&Array> {
    carried.initial().filter(|initial| ByRow::new(carried, initial).axis.is_none())
}

impl Session {
    /// Copies out what it feeds back, by the names of the inputs and in their layout. Before a first run there is only
    /// what the model stores.
    pub fn state(&self) -> StreamState {
        StreamState::new(
            self.carried
                .iter()
                .filter_map(|carried| Some((carried.name().to_owned(), carried.value()?.clone())))
                .collect(),
        )
    }

    /// Continues from a state that a session with the same feedback saved. The next run checks its sizes.
    pub fn set_state(&mut self, state: &StreamState) -> Result<()> {
        if !state.arrays().iter().all(|(name, _)| self.carried.iter().any(|carried| carried.name() == name)) {
            return Err(state.mismatch(self.carried.iter().map(Carried::name)));
        }
        for (port, value) in self.carried.iter().filter_map(|own| Some((own.port(), state.get(own.name())?))) {
            if port.shape().is_some_and(|declared| declared.len() != value.shape().len()) {
                let expected = format_args!("the axes of `{port}`, as it is saved where each call is one run");
                return Err(Error::invalid("stream state", expected, format_args!("shape {:?}", value.shape())));
            }
        }
        self.reset();
        self.carried
            .iter_mut()
            .try_for_each(|carried| state.get(carried.name()).map_or(Ok(()), |value| carried.set(value.view())))
    }

    /// Copies out one row of what it feeds back, as the state of a session of one row.
    pub fn row_state(&self, row: usize) -> Result<StreamState> {
        let mut arrays = Vec::new();
        for (carried, value) in self.carried.iter().filter_map(|carried| Some((carried, carried.value()?))) {
            check_row(row, ByRow::new(carried, value).sizes[1])?;
            arrays.push((carried.name().to_owned(), assembled(carried, value, 1, |_| Some((value, row)))?));
        }
        Ok(StreamState::new(arrays))
    }

    /// Has `row` continue from the row `source` of a state that a session with the same feedback saved. Any rows before
    /// it that are new start as zeros.
    pub fn set_row(&mut self, row: usize, state: &StreamState, source: usize) -> Result<()> {
        let mismatch = || state.mismatch(self.carried.iter().map(Carried::name));
        // That is the state before a first run.
        if state.arrays().is_empty() && self.carried.iter().all(|carried| carried.initial().is_none()) {
            return self.reset_row(row);
        }
        if state.arrays().len() != self.carried.len() {
            return Err(mismatch());
        }
        let merged = |carried: &Carried| {
            let (new, all) = (state.get(carried.name()).ok_or_else(mismatch)?, carried.value());
            check_row(source, ByRow::new(carried, new).sizes[1])?;
            self.check_starts_at_zero(carried)?;
            let rows = all.map_or(0, |all| ByRow::new(carried, all).sizes[1]).max(row.saturating_add(1));
            assembled(carried, new, rows, |own| if own == row { Some((new, source)) } else { Some((all?, own)) })
                .map(Some)
        };
        let values = self.carried.iter().map(merged).collect::<Result<Vec<_>>>()?;
        self.replace(&values)
    }

    /// Sets one row of what it feeds back to zeros, or to what the model stores.
    pub fn reset_row(&mut self, row: usize) -> Result<()> {
        let cleared = |carried: &Carried| {
            let Some(value) = carried.value() else { return Ok(None) };
            let rows = ByRow::new(carried, value).sizes[1];
            check_row(row, rows)?;
            self.check_starts_at_zero(carried)?;
            if let Some(initial) = only_row(carried) {
                return Ok(Some(initial.clone()));
            }
            assembled(carried, value, rows, |own| (own != row).then_some((value, own))).map(Some)
        };
        let values = self.carried.iter().map(cleared).collect::<Result<Vec<_>>>()?;
        self.replace(&values)
    }

    /// A [run](Session::run_views) whose inputs have only these `rows` of the feedback, in this order. The others stay
    /// as they are, and one that is new starts as zeros.
    pub fn run_rows(&mut self, rows: &[usize], inputs: &[(&str, ArrayView)]) -> Result<&[(String, Array)]> {
        if rows.is_empty() || (1..rows.len()).any(|index| rows[..index].contains(&rows[index])) {
            return Err(Error::invalid("the rows", "distinct ones", format_args!("{rows:?}")));
        }
        self.carried.iter().try_for_each(|carried| self.check_starts_at_zero(carried))?;
        let before = Vec::from_iter(self.carried.iter().map(|carried| carried.value().cloned()));
        let outcome = self.run_some(rows, inputs, &before);
        self.replace(outcome.as_ref().unwrap_or(&before))?;
        outcome.map(|_| &self.outputs[..self.model.outputs().len()])
    }

    /// Returns the feedback of all rows.
    fn run_some(
        &mut self,
        rows: &[usize],
        inputs: &[(&str, ArrayView)],
        before: &[Option<Array>],
    ) -> Result<Vec<Option<Array>>> {
        for (carried, all) in self.carried.iter_mut().zip(before) {
            let Some(all) = all else { continue };
            carried.set(assembled(carried, all, rows.len(), |index| Some((all, rows[index])))?.view())?;
        }
        self.run_views(inputs)?;
        let merged = |(carried, all): (&Carried, &Option<Array>)| {
            let Some(new) = carried.value() else { return Ok(None) };
            let found = ByRow::new(carried, new).sizes[1];
            if found != rows.len() {
                return Err(Error::invalid(
                    "the inputs",
                    format_args!("{} rows, as many as were named", rows.len()),
                    found,
                ));
            }
            let count = rows
                .iter()
                .map(|row| row.saturating_add(1))
                .chain(all.iter().map(|all| ByRow::new(carried, all).sizes[1]))
                .fold(0, usize::max);
            let source = |row| {
                rows.iter().position(|&own| own == row).map(|index| (new, index)).or(all.as_ref().map(|all| (all, row)))
            };
            assembled(carried, new, count, source).map(Some)
        };
        self.carried.iter().zip(before).map(merged).collect()
    }

    fn replace(&mut self, values: &[Option<Array>]) -> Result<()> {
        self.reset();
        self.carried
            .iter_mut()
            .zip(values)
            .try_for_each(|(carried, value)| value.iter().try_for_each(|value| carried.set(value.view())))
    }

    /// Fails if the model has another first value than zeros for an input.
    fn check_starts_at_zero(&self, carried: &Carried) -> Result<()> {
        match self.model.network().default_of(carried.name()).filter(|_| only_row(carried).is_none()) {
            Some(default) if !default.has_values_of(&Tensor::number(default.ty, 0).broadcast(&default.shape)?) => {
                let what = format_args!("starting one row of `{}` alone", carried.name());
                Err(Error::unsupported(what, "the model has a first value for all its rows together"))
            }
            _ => Ok(()),
        }
    }
}
