//! One direction's part of the output.

use std::ops::Range;

use recurra_kernels::Prefetch;

use super::sink::Sink;
use crate::batch::layout::Padding;
use crate::batch::offsets::TokenOffsets;
use crate::spec::stack::{Direction, Spec};

pub(super) struct Output<'s, 'a> {
    sink: &'s mut Sink<'a>,
    pub(super) places: TokenOffsets<'s>,
    /// `None` if the output is not read at padding.
    padding: Option<Padding>,
    /// Where the part starts in a token.
    column: usize,
    adds: bool,
}

impl<'s, 'a> Output<'s, 'a> {
    #[inline]
    pub(super) fn new(
        sink: &'s mut Sink<'a>,
        places: TokenOffsets<'s>,
        padding: Option<Padding>,
        spec: &Spec,
        direction: usize,
    ) -> Self {
        let adds = spec.direction() == Direction::Sum && direction == 1;
        Self { sink, places, padding, column: spec.output_column(direction), adds }
    }

    #[inline]
    pub(super) fn prefetch(&self, places: Range<usize>) -> Option<Prefetch> {
        self.sink.prefetch(places)
    }

    /// Writes the padding at `places` of a row whose `h` is `held`.
    #[inline]
    pub(super) fn pad(&mut self, places: impl Iterator<Item = usize>, held: &[f32]) {
        let column = self.column;
        match self.padding {
            Some(Padding::Hold) => places.for_each(|place| self.put(place, held)),
            Some(Padding::Zero) if !self.adds => places.for_each(|place| self.sink.zero(place + column, held.len())),
            _ => {}
        }
    }

    #[inline]
    pub(super) fn put(&mut self, place: usize, values: &[f32]) {
        if self.adds {
            self.sink.add(place + self.column, values)
        } else {
            self.sink.write(place + self.column, values)
        }
    }
}
