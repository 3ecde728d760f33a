//! One direction's part of the output.

use std::ops::Range;

use recurra_kernels::Prefetch;

use super::sink::Sink;
use super::states::States;
use crate::batch::layout::Padding;
use crate::batch::offsets::TokenOffsets;
use crate::schedule::Schedule;
use crate::spec::stack::{Direction, Spec};

pub(super) struct SequenceWriter<'s, 'a> {
    sink: &'s mut Sink<'a>,
    places: TokenOffsets<'s>,
    /// `None` if the output is not read at padding, or has none.
    padding: Option<Padding>,
    /// Where the part starts in a token, and its values.
    column: usize,
    width: usize,
    adds: bool,
}

impl<'s, 'a> SequenceWriter<'s, 'a> {
    #[inline]
    pub(super) fn new(
        sink: &'s mut Sink<'a>,
        places: TokenOffsets<'s>,
        padding: Option<Padding>,
        spec: &Spec,
        direction: usize,
    ) -> Self {
        let adds = spec.direction() == Direction::Sum && direction == 1;
        Self { sink, places, padding, column: spec.output_column(direction), width: spec.state_size(), adds }
    }

    /// Writes the padding that comes before each row's first token, while `states` are the initial ones.
    #[inline]
    pub(super) fn start(&mut self, schedule: &Schedule, states: &mut States) {
        self.padding = self.padding.filter(|_| schedule.has_padding());
        for index in 0..self.padding.map_or(0, |_| schedule.band.rows.len()) {
            self.pad(schedule, 0, index, states.top(index));
        }
    }

    /// Writes the `tokens` of `steps`, which are `stride` apart, and the padding that follows each.
    #[inline]
    pub(super) fn scatter(&mut self, schedule: &Schedule, steps: &Range<usize>, tokens: &[f32], stride: usize) {
        let width = self.width;
        schedule.for_each_run(steps, self.places, [width, stride], |run, place| self.put(place, &tokens[run]));
        if self.padding.is_some() {
            schedule.band.for_each_token(steps, |token, step, index| {
                self.pad(schedule, step + 1, index, &tokens[token * stride..][..width]);
            });
        }
    }

    /// The memory that the tokens of `steps` go to, if at about `stride` each they fill half of it or more.
    #[inline]
    pub(super) fn destination(&self, schedule: &Schedule, steps: &Range<usize>, stride: usize) -> Option<Prefetch> {
        let (start, even) = schedule.even(steps, self.places).filter(|&(_, even)| even <= 2 * stride)?;
        self.sink.prefetch(start..start + steps.len() * schedule.band.rows.len() * even)
    }

    /// Writes the padding before `step` of row `index`, whose `h` is `held`.
    #[inline]
    fn pad(&mut self, schedule: &Schedule, step: usize, index: usize, held: &[f32]) {
        let (column, places) = (self.column, schedule.padding(self.places, step, index));
        match self.padding {
            Some(Padding::Hold) => places.for_each(|place| self.put(place, held)),
            Some(Padding::Zero) if !self.adds => places.for_each(|place| self.sink.zero(place + column, held.len())),
            _ => {}
        }
    }

    #[inline]
    fn put(&mut self, place: usize, values: &[f32]) {
        if self.adds {
            self.sink.add(place + self.column, values)
        } else {
            self.sink.write(place + self.column, values)
        }
    }
}
