//! The states of a band of rows, or their gradients, as the kernels take them.

use std::ops::Range;

use super::call::CheckedCall;
use super::ports::Ports;
use crate::error::volume;
use crate::schedule::Row;
use crate::weights::packed::Rnn;
use crate::workspace::arena::Arena;

/// `h` and `c` in one direction of some layers. A layer's *depth* counts from the first of them.
pub(super) struct States<'a> {
    hidden: StateRows<'a>,
    carry: StateRows<'a>,
    rows: &'a [Row],
    layers: Range<usize>,
    direction: usize,
}

/// `[layers, rows, stride]`. The lanes past `width` are computed on, but reach no result.
struct StateRows<'a> {
    values: &'a mut [f32],
    stride: usize,
    width: usize,
}

impl<'a> States<'a> {
    /// The lengths of the two parts.
    #[inline]
    pub(super) fn sizes(rnn: &Rnn, layers: usize, rows: usize) -> [usize; 2] {
        let layer = rnn.slot(0, 0);
        [volume(&[layers, rows, layer.state_stride()]), volume(&[layers, rows, layer.carry_stride()])]
    }

    /// States that hold whatever the arena held.
    #[inline]
    pub(super) fn new(
        rnn: &Rnn,
        layers: Range<usize>,
        direction: usize,
        rows: &'a [Row],
        arena: &mut Arena<'a>,
    ) -> Self {
        let (spec, layer) = (rnn.spec(), rnn.slot(0, 0));
        let mut part =
            |stride, width| StateRows { values: arena.take(layers.len() * rows.len() * stride), stride, width };
        let hidden = part(layer.state_stride(), spec.state_size());
        Self { hidden, carry: part(layer.carry_stride(), spec.cell_size()), rows, layers, direction }
    }

    /// Every row's `h` and carry at `depth`, at the kernels' strides.
    #[inline]
    pub(super) fn layer(&mut self, depth: usize) -> [&mut [f32]; 2] {
        let first = depth * self.rows.len();
        [&mut self.hidden.values[first * self.hidden.stride..], &mut self.carry.values[first * self.carry.stride..]]
    }

    /// The `h` and `c` of row `index`.
    #[inline]
    pub(super) fn row(&mut self, depth: usize, index: usize) -> [&mut [f32]; 2] {
        let row = depth * self.rows.len() + index;
        [self.hidden.row(row), self.carry.row(row)]
    }

    /// The `h` of row `index` in the last of the layers.
    #[inline]
    pub(super) fn top(&mut self, index: usize) -> &mut [f32] {
        self.hidden.row((self.layers.len() - 1) * self.rows.len() + index)
    }

    #[inline]
    pub(super) fn reset(&mut self, depth: usize, index: usize) {
        self.row(depth, index).into_iter().for_each(|values| values.fill(0.0));
    }

    /// Reads them from where the ports start.
    #[inline]
    pub(super) fn load(&mut self, call: &CheckedCall, ports: &Ports) {
        self.for_each(call, |part, start, values| [&ports.hidden, &ports.cell][part].load(start, values));
    }

    /// Writes them where the ports end.
    #[inline]
    pub(super) fn store(&mut self, call: &CheckedCall, ports: &mut Ports) {
        self.for_each(call, |part, start, values| [&mut ports.hidden, &mut ports.cell][part].store(start, values));
    }

    /// Visits runs of `h` (part 0) and of `c` (part 1), each with its start in the caller's array.
    #[inline]
    fn for_each(&mut self, call: &CheckedCall, mut visit: impl FnMut(usize, usize, &mut [f32])) {
        let (rows, in_order) = (self.rows, call.batch.is_regular() && call.batch.state_rows.is_none());
        for (number, part) in
            [&mut self.hidden, &mut self.carry].into_iter().enumerate().filter(|(_, part)| part.width > 0)
        {
            // Rows that are neighbours on both sides make one run.
            let run = if in_order && part.stride == part.width { rows.len().max(1) } else { 1 };
            for (depth, layer) in self.layers.clone().enumerate() {
                let slot = layer * call.rnn.spec().direction().count() + self.direction;
                let mut index = 0;
                while let Some(row) = rows.get(index) {
                    let values = &mut part.values[(depth * rows.len() + index) * part.stride..][..run * part.width];
                    visit(number, (slot * call.state_rows + row.state) * part.width, values);
                    index += run;
                }
            }
        }
    }
}

impl StateRows<'_> {
    #[inline]
    fn row(&mut self, row: usize) -> &mut [f32] {
        &mut self.values[row * self.stride..][..self.width]
    }
}
