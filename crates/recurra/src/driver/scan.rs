//! One direction of a band of rows, through the layers of a pass.

use std::mem;
use std::ops::Range;

use recurra_kernels::{Block, Crew, copy, row_stride};

use super::pass::Pass;
use super::plan::Arena;
use super::rows::Row;
use super::walk::Walk;
use super::{Ports, Sink};
use crate::forward::Padding;
use crate::places::Places;
use crate::spec::Direction;

pub(super) fn run(
    pass: &Pass,
    direction: usize,
    rows: &[Row],
    ports: &mut Ports,
    scratch: &mut [f32],
    crew: &mut Crew,
) {
    let (rnn, batch, sizes) = (pass.call.rnn, pass.call.batch, &pass.plan.scan);
    let (spec, bottom) = (rnn.spec(), rnn.slot(pass.layers.start, direction));
    let stride = bottom.state_stride();

    let mut arena = Arena(scratch);
    let mut hidden = States { values: arena.take(sizes.hidden), rows: rows.len(), stride, width: spec.state_size() };
    let mut carry = States {
        values: arena.take(sizes.carry),
        rows: rows.len(),
        stride: bottom.carry_stride(),
        width: spec.cell_size(),
    };
    let gathered = arena.take(sizes.input);
    let [mut above, mut below] = sizes.outputs.map(|len| arena.take::<f32>(len));
    let attention = arena.take(sizes.attention);
    let reverse = direction == 1 || spec.direction() == Direction::Reverse;
    let mut walk = Walk::new(batch, reverse, rows, arena.take(sizes.trail));

    // Where row `row` of the pass's `depth`th layer is in the caller's states.
    let state_row = |depth: usize, row: &Row| {
        ((pass.layers.start + depth) * spec.direction().count() + direction) * pass.call.state_rows + row.state
    };
    let layers = pass.layers.len();
    for (states, port) in [(&mut hidden, &ports.hidden), (&mut carry, &ports.cell)] {
        states
            .for_each(layers, |depth, index, values| port.load(state_row(depth, &rows[index]) * values.len(), values));
    }

    let mut output = ports.output.as_mut().map(|sink| Output {
        sink,
        places: pass.output_places,
        padding: pass.padding,
        width: spec.state_size(),
        column: if spec.direction() == Direction::Concat { direction * spec.state_size() } else { 0 },
        adds: spec.direction() == Direction::Sum && direction == 1,
    });
    if let Some(output) = output.as_mut().filter(|_| walk.is_irregular()) {
        for (index, row) in rows.iter().enumerate() {
            output.pad(&walk, row, 0..walk.position(0, index), hidden.row(layers - 1, index));
        }
    }

    let width = bottom.shape().token_size();
    let column = if spec.is_premultiplied() && pass.layers.start == 0 { direction * width } else { 0 };
    let mut backwards = pass.backwards;
    loop {
        for index in (0..walk.rows.len()).filter(|&index| walk.is_reset(walk.steps, index)) {
            for depth in 0..layers {
                hidden.row(depth, index).fill(0.0);
                carry.row(depth, index).fill(0.0);
            }
        }
        if !walk.advance(|rows| pass.plan.chunk_steps(rows)) {
            break;
        }
        let (input, input_stride) = gather(&walk, &pass.input[column..], pass.input_places, width, gathered);
        if let Some(values) = batch.attention {
            walk.for_each_token(walk.flags, |token, place| attention[token] = values[place]);
        }

        for (depth, layer) in pass.layers.clone().enumerate() {
            if depth > 0 {
                mem::swap(&mut above, &mut below);
            }
            let (input, input_stride) = if depth == 0 { (input, input_stride) } else { (&*below, stride) };
            let (steps, rows, hidden, carry) = (walk.steps, walk.rows.len(), hidden.layer(depth), carry.layer(depth));
            let block = Block { steps, rows, input, input_stride, attention, hidden, carry, output: above, backwards };
            rnn.slot(layer, direction).run(block, arena.0, crew);
        }
        backwards ^= walk.steps % 2 == 1;
        if let Some(output) = &mut output {
            output.scatter(&walk, above, stride);
        }
    }

    for (states, port) in [(&mut hidden, &mut ports.hidden), (&mut carry, &mut ports.cell)] {
        states
            .for_each(layers, |depth, index, values| port.store(state_row(depth, &rows[index]) * values.len(), values));
    }
}

/// The `h` or `c` of a band: `[layers, rows, stride]`. The lanes past `width` are computed on, but reach no result.
struct States<'a> {
    values: &'a mut [f32],
    rows: usize,
    stride: usize,
    width: usize,
}

impl States<'_> {
    fn layer(&mut self, depth: usize) -> &mut [f32] {
        &mut self.values[depth * self.rows * self.stride..]
    }

    fn row(&mut self, depth: usize, index: usize) -> &mut [f32] {
        &mut self.values[(depth * self.rows + index) * self.stride..][..self.width]
    }

    #[inline]
    fn for_each(&mut self, layers: usize, mut visit: impl FnMut(usize, usize, &mut [f32])) {
        for depth in 0..if self.width > 0 { layers } else { 0 } {
            (0..self.rows).for_each(|index| visit(depth, index, self.row(depth, index)));
        }
    }
}

/// The chunk's tokens as a matrix, and its stride. They are copied to `buffer` unless they can be used where they lie.
#[inline]
fn gather<'a>(
    walk: &Walk,
    input: &'a [f32],
    places: Places,
    width: usize,
    buffer: &'a mut [f32],
) -> (&'a [f32], usize) {
    match walk.even(places) {
        Some((start, stride)) if row_stride(stride) == stride || walk.steps * walk.rows.len() == 1 => {
            (&input[start..], stride)
        }
        _ => {
            let stride = row_stride(width);
            walk.for_each_token(places, |token, place| {
                copy(&mut buffer[token * stride..][..width], &input[place..][..width]);
            });
            (buffer, stride)
        }
    }
}

/// One direction's part of the output.
struct Output<'s, 'a> {
    sink: &'s mut Sink<'a>,
    places: Places<'s>,
    padding: Option<Padding>,
    width: usize,
    /// Where the part starts in a token.
    column: usize,
    adds: bool,
}

impl Output<'_, '_> {
    /// Writes the chunk's `tokens`, and the padding that follows each.
    #[inline]
    fn scatter(&mut self, walk: &Walk, tokens: &[f32], stride: usize) {
        let (rows, width) = (walk.rows.len(), self.width);
        match walk.even(self.places) {
            Some((start, even)) if even == width && stride == width => {
                self.put(start, &tokens[..walk.steps * rows * width])
            }
            _ => walk.for_each_token(self.places, |token, place| self.put(place, &tokens[token * stride..][..width])),
        }
        for step in 0..if walk.is_irregular() { walk.steps } else { 0 } {
            for (index, row) in walk.rows.iter().enumerate() {
                let gap = walk.position(step, index) + 1..walk.position(step + 1, index);
                self.pad(walk, row, gap, &tokens[(step * rows + index) * stride..][..width]);
            }
        }
    }

    /// Writes the padding at `positions` of a row whose `h` is `held`.
    #[inline]
    fn pad(&mut self, walk: &Walk, row: &Row, positions: Range<usize>, held: &[f32]) {
        let (places, column) = (self.places, self.column);
        let places = positions.map(|position| walk.place(places, row, position));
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
