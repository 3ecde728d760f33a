//! Copying a stream's state out, and going on from such a copy.

use super::advance::Compiled;
use super::{ModelStream, POSITION, StreamState};
use crate::graph::element::Type;
use crate::{Array, Error, Result};

impl ModelStream {
    /// Whether rows can be at different positions.
    fn has_positions(&self) -> bool {
        self.pulse().timetable.settled + self.pulse().timetable.period > 1
    }

    /// Copies the state out.
    pub fn state(&self) -> StreamState {
        let (Compiled { program, names, .. }, mut arrays) = (&*self.compiled, Vec::new());
        for (slot, name) in program.slots.iter().zip(names).filter_map(|(slot, name)| Some((slot, name.clone()?))) {
            let mut array = Array::empty();
            let values = array.overwrite_words(slot.ty.element_type(), &[&[self.rows()], &slot.shape[..]].concat());
            let rows = values.expect("the stream holds as much").chunks_exact_mut(slot.len());
            rows.zip(self.state.chunks_exact(program.state_len))
                .for_each(|(to, state)| to.copy_from_slice(slot.read(state)));
            arrays.push((name, array));
        }
        let positions =
            Array::from_i64([self.rows()], self.positions.iter().map(|&position| position as i64).collect());
        arrays
            .extend(positions.ok().filter(|_| self.has_positions()).map(|positions| (POSITION.to_owned(), positions)));
        StreamState::new(arrays)
    }

    /// Continues from a state saved by a stream of the same model and number of rows.
    pub fn set_state(&mut self, state: &StreamState) -> Result<()> {
        self.check_state(state, Some(self.rows()))?;
        (0..self.rows()).for_each(|row| self.take_row(row, state, row));
        Ok(())
    }

    /// Has `row` continue from the row `source` of a state that any stream of the same model saved.
    pub fn set_row(&mut self, row: usize, state: &StreamState, source: usize) -> Result<()> {
        self.check_row(row).and(self.check_state(state, None))?;
        if state.arrays().iter().any(|(_, array)| source >= array.shape()[0]) {
            return Err(Error::invalid("the row of the state", "one that it has", source));
        }
        self.take_row(row, state, source);
        Ok(())
    }

    fn check_state(&self, state: &StreamState, rows: Option<usize>) -> Result<()> {
        let Compiled { program, names, pulse, .. } = &*self.compiled;
        let named = || {
            program
                .slots
                .iter()
                .zip(names)
                .filter_map(|(slot, name)| Some((name.as_deref()?, slot.ty, &slot.shape[..])))
        };
        let all = || named().chain(self.has_positions().then_some((POSITION, Type::I64, &[][..])));
        if all().count() != state.arrays().len() || all().any(|(name, ..)| state.get(name).is_none()) {
            return Err(state.mismatch(all().map(|(name, ..)| name)));
        }
        for ((name, ty, shape), array) in all().filter_map(|own| Some((own, state.get(own.0)?))) {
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
        let limit = (pulse.timetable.settled + pulse.timetable.period) as i64;
        match state
            .get(POSITION)
            .and_then(Array::as_i64)
            .unwrap_or_default()
            .iter()
            .find(|position| !(0..limit).contains(position))
        {
            Some(position) => {
                Err(Error::invalid("the position in the stream state", format_args!("0 to {}", limit - 1), position))
            }
            None => Ok(()),
        }
    }

    /// The state has been checked.
    fn take_row(&mut self, row: usize, state: &StreamState, source: usize) {
        let Compiled { program, names, .. } = &*self.compiled;
        for (slot, name) in program.slots.iter().zip(names) {
            let values = name.as_deref().and_then(|name| state.get(name)).map_or(&[][..], |array| array.view().words());
            slot.overwrite(&mut self.state[row * program.state_len..])
                .copy_from_slice(&values[source * slot.len()..][..slot.len()]);
        }
        self.positions[row] =
            state.get(POSITION).and_then(Array::as_i64).map_or(0, |positions| positions[source] as usize);
    }
}
