//! Copying a stream's state out, and going on from such a copy.

use std::ops::Range;

use super::advance::Compiled;
use super::{ModelStream, POSITION, StreamState};
use crate::error::check_row;
use crate::graph::element::Type;
use crate::{Array, Error, Result};

/// An array of a state: its name, its type and the shape of a row.
pub(super) type Carried<'a> = (&'a str, Type, &'a [usize]);

impl ModelStream {
    /// The positions that a row can have. The state has them only if there are several.
    fn position_limit(&self) -> usize {
        self.pulse().timetable.settled + self.pulse().timetable.period
    }

    fn carried(&self) -> impl Iterator<Item = Carried<'_>> {
        let Compiled { program, names, .. } = &*self.compiled;
        let slots = program.slots.iter().zip(names);
        slots
            .filter_map(|(slot, name)| Some((name.as_deref()?, slot.ty, &slot.shape[..])))
            .chain((self.position_limit() > 1).then_some((POSITION, Type::I64, &[][..])))
            .chain(self.resampling.iter().flat_map(|resampling| resampling.carried()))
    }

    /// Copies the state out.
    pub fn state(&self) -> StreamState {
        self.state_of(0..self.rows())
    }

    /// Copies out the state of one row, as that of a stream of one row.
    pub fn row_state(&self, row: usize) -> Result<StreamState> {
        check_row(row, self.rows()).map(|()| self.state_of(row..row + 1))
    }

    fn state_of(&self, rows: Range<usize>) -> StreamState {
        let (Compiled { program, names, .. }, mut arrays) = (&*self.compiled, Vec::new());
        let (shaped, held) = (|shape: &[usize]| [&[rows.len()], shape].concat(), "the stream holds as much");
        for (slot, name) in program.slots.iter().zip(names).filter_map(|(slot, name)| Some((slot, name.clone()?))) {
            let mut array = Array::empty();
            let values = array.overwrite_words(slot.ty.element_type(), &shaped(&slot.shape)).expect(held);
            for (to, row) in values.chunks_exact_mut(slot.len()).zip(rows.clone()) {
                to.copy_from_slice(slot.read(&self.state[row * program.state_len..]));
            }
            arrays.push((name, array));
        }
        let counts = |name: &str, all: &[usize]| {
            let values = all[rows.clone()].iter().map(|&position| position as i64).collect();
            (name.to_owned(), Array::from_i64(shaped(&[]), values).expect(held))
        };
        arrays.extend((self.position_limit() > 1).then(|| counts(POSITION, &self.positions)));
        if let Some(resampling) = &self.resampling {
            arrays.push(counts(resampling.position_name(), &resampling.positions));
            for filter in resampling.filters() {
                let past = filter.past[filter.of_rows(rows.clone())].to_vec();
                arrays.push((filter.name.clone(), Array::from_f32(shaped(&filter.shape), past).expect(held)));
            }
        }
        StreamState::new(arrays)
    }

    /// Continues from a state saved by a stream of the same model, sample rate and number of rows.
    pub fn set_state(&mut self, state: &StreamState) -> Result<()> {
        self.check_state(state, Some(self.rows()))?;
        (0..self.rows()).for_each(|row| self.take_row(row, state, row));
        Ok(())
    }

    /// Has `row` continue from the row `source` of a state that any stream of the same model and sample rate saved.
    pub fn set_row(&mut self, row: usize, state: &StreamState, source: usize) -> Result<()> {
        check_row(row, self.rows()).and(self.check_state(state, None))?;
        if state.arrays().iter().any(|(_, array)| source >= array.shape()[0]) {
            return Err(Error::invalid("the row of the state", "one that it has", source));
        }
        self.take_row(row, state, source);
        Ok(())
    }

    fn check_state(&self, state: &StreamState, rows: Option<usize>) -> Result<()> {
        if self.carried().count() != state.arrays().len() || self.carried().any(|(name, ..)| state.get(name).is_none())
        {
            return Err(state.mismatch(self.carried().map(|(name, ..)| name)));
        }
        for ((name, ty, shape), array) in self.carried().filter_map(|own| Some((own, state.get(own.0)?))) {
            let fits = array
                .shape()
                .split_first()
                .is_some_and(|(&found, rest)| rest == shape && rows.is_none_or(|rows| rows == found));
            if !fits || array.element_type() != ty.element_type() {
                let expected = format_args!("one saved from the same model with {} rows", self.rows());
                return Err(Error::invalid(
                    "stream state",
                    expected,
                    format_args!("`{name}` of shape {:?}", array.shape()),
                ));
            }
        }
        let outer = self.resampling.as_ref().map(|own| (own.position_name(), own.position_limit()));
        for (name, limit) in [(POSITION, self.position_limit())].into_iter().chain(outer) {
            if let Some(position) = positions(state, name).iter().find(|position| !(0..limit as i64).contains(position))
            {
                let expected = format_args!("0 to {}", limit - 1);
                return Err(Error::invalid(format_args!("the {name} in the stream state"), expected, position));
            }
        }
        Ok(())
    }

    /// The state has been checked.
    fn take_row(&mut self, row: usize, state: &StreamState, source: usize) {
        let Compiled { program, names, .. } = &*self.compiled;
        let words =
            |name: Option<&str>| name.and_then(|name| state.get(name)).map_or(&[][..], |array| array.view().words());
        let position = |name: &str| positions(state, name).get(source).map_or(0, |&position| position as usize);
        for (slot, name) in program.slots.iter().zip(names) {
            slot.overwrite(&mut self.state[row * program.state_len..])
                .copy_from_slice(&words(name.as_deref())[source * slot.len()..][..slot.len()]);
        }
        self.positions[row] = position(POSITION);
        if let Some(resampling) = &mut self.resampling {
            resampling.positions[row] = position(resampling.position_name());
            for filter in resampling.filters_mut() {
                let [to, from] = [row, source].map(|row| filter.of_rows(row..row + 1));
                filter.past[to].copy_from_slice(&words(Some(&filter.name))[from]);
            }
        }
    }
}

fn positions<'a>(state: &'a StreamState, name: &str) -> &'a [i64] {
    state.get(name).and_then(Array::as_i64).unwrap_or_default()
}
