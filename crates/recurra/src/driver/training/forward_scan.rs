//! One direction of a band through the layers of a pass, forward in time. Backward also runs it, from a checkpoint.

use std::mem;
use std::ops::Range;

use recurra_kernels::{ForwardBlock, PackedLayer, Team, copy};

use super::job::TrainingCall;
use super::tape_layout::TapeSlots;
use crate::driver::ports::add;
use crate::driver::states::States;
use crate::schedule::{Band, Schedule};
use crate::spec::stack::{Direction, Spec};
use crate::workspace::arena::Arena;

pub(super) struct ForwardScan<'a> {
    pub(super) job: &'a TrainingCall<'a>,
    pub(super) spec: &'a Spec,
    pub(super) schedule: Schedule<'a>,
    pub(super) layers: Range<usize>,
    pub(super) direction: usize,
    /// The band's part of the tape, at least up to this pass.
    pub(super) tape: &'a [f32],
}

/// A span's tokens, as the kernels take them.
pub(super) struct Buffers<'a> {
    pub(super) input: &'a mut [f32],
    pub(super) attention: &'a mut [f32],
    /// Each has a row of `h` for each token.
    pub(super) hidden: [&'a mut [f32]; 2],
    pub(super) kernel: &'a mut [f32],
}

impl<'a> ForwardScan<'a> {
    pub(super) fn new(
        job: &'a TrainingCall<'a>,
        band: Band<'a>,
        layers: Range<usize>,
        direction: usize,
        tape: &'a [f32],
    ) -> Self {
        let spec = job.call.rnn.spec();
        let schedule = Schedule::new(job.call.batch, band, spec.is_reverse(direction));
        Self { job, spec, schedule, layers, direction, tape }
    }

    pub(super) fn layer(&self, depth: usize) -> &'a PackedLayer {
        self.job.call.rnn.slot(self.layers.start + depth, self.direction)
    }

    pub(super) fn is_top(&self) -> bool {
        self.layers.end == self.spec.layers()
    }

    pub(super) fn states<'s>(&'s self, arena: &mut Arena<'s>) -> States<'s> {
        States::new(self.job.call.rnn, self.layers.clone(), self.direction, self.schedule.band.rows, arena)
    }

    /// Buffers that take all that is left of `arena`.
    pub(super) fn buffers<'s>(&self, mut arena: Arena<'s>) -> Buffers<'s> {
        let sizes = &self.job.plan.scan;
        let (input, attention) = (arena.take(sizes.input), arena.take(sizes.tokens));
        Buffers { input, attention, hidden: [(); 2].map(|()| arena.take(sizes.hidden)), kernel: arena.0 }
    }

    /// The slots on the tape of one direction of the pass from `layer`.
    pub(super) fn slots(&self, layer: usize, direction: usize) -> TapeSlots<&'a [f32]> {
        let (start, tracks) = self.job.plan.format.pass(&self.schedule.band, layer, direction);
        TapeSlots { values: &self.tape[start..], tracks, first_token: 0 }
    }

    /// Takes `states` through `span`, and fills whichever tracks `slots` has. The top layer's output is left in the
    /// first buffer of `h`.
    pub(super) fn advance(
        &self,
        span: &Range<usize>,
        states: &mut States,
        slots: &mut TapeSlots<&mut [f32]>,
        buffers: &mut Buffers,
        team: &mut Team,
    ) {
        let (band, width) = (&self.schedule.band, self.spec.state_size());
        let (tokens, first_token) = (band.tokens_of(span), slots.first_token);
        self.gather_input(span, buffers.input);
        self.gather_attention(span, buffers.attention);

        let [above, below] = &mut buffers.hidden;
        for depth in 0..self.layers.len() {
            let (layer, [starts, records, outputs]) = (self.layer(depth), slots.slot_mut(depth));
            let stride = layer.state_stride();
            let (input, input_stride) = if depth == 0 {
                (&*buffers.input, self.job.plan.scan.input_stride)
            } else {
                mem::swap(above, below);
                self.drop_out(depth, span, below, stride);
                (&**below, stride)
            };

            let mut step = span.start;
            while step < span.end {
                let end = span.end.min(self.save_start(step, depth, states, starts));
                self.schedule.resets(step).for_each(|index| states.reset(depth, index));

                let (steps, token, [hidden, carry]) =
                    (self.schedule.first_block(step..end), band.token(step), states.layer(depth));
                let within = token - tokens.start;
                let block = ForwardBlock {
                    steps: steps.len(),
                    rows: band.live(step),
                    input: &input[within * input_stride..],
                    input_stride,
                    attention: &buffers.attention[within..],
                    hidden,
                    carry,
                    output: &mut above[within * stride..],
                    records: (!records.is_empty()).then(|| &mut records[(token - first_token) * layer.record_len()..]),
                    destination: None,
                    backwards: step % 2 == 1,
                };
                layer.run(block, buffers.kernel, team);
                step = steps.end;
            }
            if !outputs.is_empty() {
                copy_rows(
                    (&mut outputs[(tokens.start - first_token) * width..], width),
                    (above, stride),
                    [tokens.len(), width],
                );
            }
        }
    }

    /// Saves the states at `depth` if `step` is a start and there is a track for it. Returns the step of the next
    /// start.
    fn save_start(&self, step: usize, depth: usize, states: &mut States, starts: &mut [f32]) -> usize {
        let (band, format) = (&self.schedule.band, &self.job.plan.format);
        if starts.is_empty() {
            return usize::MAX;
        }
        let past = step % format.interval;
        if past == 0 {
            for index in 0..band.live(step) {
                let [hidden, cell] = states.row(depth, index);
                let (start_hidden, start_cell) = starts[format.start(band, step, index)].split_at_mut(hidden.len());
                start_hidden.copy_from_slice(hidden);
                start_cell.copy_from_slice(&cell[..start_cell.len()]);
            }
        }
        (step - past).saturating_add(format.interval)
    }

    /// Copies the input of the pass's first layer, with its dropout, to `buffer`.
    pub(super) fn gather_input(&self, span: &Range<usize>, buffer: &mut [f32]) {
        let (band, batch, stride) = (&self.schedule.band, self.job.call.batch, self.job.plan.scan.input_stride);
        let Some(below) = self.layers.start.checked_sub(1) else {
            let (places, width) = (batch.input_places(self.spec.input_size()), self.layer(0).shape().token_size());
            let (input, column) = (self.job.call.input, self.spec.input_column(self.direction));
            return self.schedule.for_each_run(span, places, [width, stride], |run, place| {
                input.read(column + place, &mut buffer[run]);
            });
        };
        let width = self.spec.state_size();
        for direction in 0..2 {
            let ([_, _, outputs], column) = (self.slots(below, direction).slot(0), self.spec.output_column(direction));
            let adds = direction == 1 && self.spec.direction() == Direction::Sum;
            band.for_each_token(span, |token, step, index| {
                let from = &outputs[self.token_in(direction, step, index) * width..][..width];
                let to = &mut buffer[token * stride + column..][..width];
                if adds { add(to, from) } else { copy(to, from) }
            });
        }
        self.drop_out(0, span, buffer, stride);
    }

    pub(super) fn gather_attention(&self, span: &Range<usize>, buffer: &mut [f32]) {
        if let Some(attention) = self.job.call.batch.attention {
            self.schedule.for_each_run(span, self.schedule.flags, [1, 1], |run, place| {
                attention.read(place, &mut buffer[run]);
            });
        }
    }

    /// The number that `direction` gives to a token of this schedule.
    #[inline]
    pub(super) fn token_in(&self, direction: usize, step: usize, index: usize) -> usize {
        self.schedule.band.token(if direction == self.direction { step } else { self.schedule.opposite(step, index) })
            + index
    }

    /// Applies dropout to a span's tokens of the input of the layer at `depth`, or to their gradients.
    pub(super) fn drop_out(&self, depth: usize, span: &Range<usize>, tokens: &mut [f32], stride: usize) {
        let (band, layer, width) =
            (&self.schedule.band, self.layers.start + depth, self.layer(depth).shape().token_size());
        if layer > 0 && self.job.dropout.is_active() {
            let side = if self.spec.merges_layers() { 0 } else { self.direction };
            band.for_each_token(span, |token, step, index| {
                let place = [layer, side, band.rows[index].state, self.schedule.time(step, index)];
                self.job.dropout.apply(place, &mut tokens[token * stride..][..width]);
            });
        }
    }
}

/// Copies `rows` rows of `width` between matrices, each given with its stride.
#[inline]
pub(super) fn copy_rows(
    (to, to_stride): (&mut [f32], usize),
    (from, from_stride): (&[f32], usize),
    [rows, width]: [usize; 2],
) {
    if to_stride == width && from_stride == width {
        return copy(&mut to[..rows * width], &from[..rows * width]);
    }
    for row in 0..rows {
        copy(&mut to[row * to_stride..][..width], &from[row * from_stride..][..width]);
    }
}
