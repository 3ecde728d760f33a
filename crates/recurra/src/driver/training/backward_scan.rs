//! One direction of a band through the layers of a pass, back in time.

use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::AtomicU32;

use recurra_kernels::{BackwardBlock, Deltas, Factors, Team, WeightRole, copy};

use super::forward_scan::{Buffers, ForwardScan, copy_rows};
use super::plan::SPAN_TOKENS;
use super::sums::GradientSums;
use super::tape_layout::TapeSlots;
use crate::batch::layout::Padding;
use crate::batch::offsets::TokenOffsets;
use crate::driver::ports::{Ports, add};
use crate::driver::sink::{Sink, Slots};
use crate::driver::states::States;
use crate::weights::gradients::WeightRoles;
use crate::workspace::arena::Arena;

/// The gradients that the caller asked for, besides those of the ports.
pub(super) struct Wanted<'a> {
    pub(super) input_places: TokenOffsets<'a>,
    pub(super) attention: Option<&'a [AtomicU32]>,
    pub(super) parts: WeightRoles,
}

pub(super) struct BackwardScan<'a> {
    pub(super) scan: ForwardScan<'a>,
    /// The gradient of the pass's output: the caller's or, below the top, that of the band's tokens as the first
    /// direction numbers them. That of its input is laid out likewise.
    pub(super) output: Option<&'a [f32]>,
    pub(super) wanted: &'a Wanted<'a>,
    /// Held while adding to the gradient of the input, if the other direction runs at once. Two terms have the same sum
    /// in either order.
    pub(super) lock: Option<&'a Mutex<()>>,
}

/// What goes back from span to span, and the scratch for one.
struct BackwardBuffers<'a> {
    /// The gradients of the states.
    states: States<'a>,
    sums: GradientSums<'a>,
    deltas: &'a mut [f32],
    attention: &'a mut [f32],
    /// The two of `h` hold the gradient of a layer's output, and the `h` that each token started from.
    buffers: Buffers<'a>,
}

impl BackwardScan<'_> {
    pub(super) fn run<'s>(&'s self, mut ports: Ports, sums: GradientSums<'s>, mut arena: Arena<'s>, team: &mut Team) {
        let (scan, band, plan) = (&self.scan, &self.scan.schedule.band, self.scan.job.plan);
        let (states, mut replayed) = (scan.states(&mut arena), scan.states(&mut arena));
        let mut window =
            TapeSlots { values: arena.take(plan.scan.window_len), tracks: plan.scan.window, first_token: usize::MAX };
        let (deltas, attention) = (arena.take(plan.scan.deltas), arena.take(plan.scan.tokens));
        let mut work = BackwardBuffers { states, sums, deltas, attention, buffers: scan.buffers(arena) };
        work.states.load(scan.job.call, &ports);

        let mut end = band.steps();
        while let Some(span) = band.span(0..end, SPAN_TOKENS, true) {
            let slots = if plan.format.has_checkpoints() {
                if band.token(span.start) < window.first_token {
                    self.replay(&span, &mut replayed, &mut window, &mut work.buffers, team);
                }
                window.read()
            } else {
                scan.slots(scan.layers.start, scan.direction)
            };
            self.unwind(&span, slots, &mut work, ports.output.as_mut(), team);
            end = span.start;
        }

        for index in 0..band.rows.len() {
            self.add_held(0, index, work.states.top(index));
        }
        work.states.store(scan.job.call, &mut ports);
    }

    /// Fills `window` from the last checkpoint before `span` to the end of that.
    fn replay(
        &self,
        span: &Range<usize>,
        states: &mut States,
        window: &mut TapeSlots<&mut [f32]>,
        buffers: &mut Buffers,
        team: &mut Team,
    ) {
        let (scan, band, format) = (&self.scan, &self.scan.schedule.band, &self.scan.job.plan.format);
        let mut step = span.start - span.start % format.interval;
        for depth in 0..scan.layers.len() {
            let [starts, ..] = scan.slots(scan.layers.start, scan.direction).slot(depth);
            for index in 0..band.live(step) {
                let [hidden, cell] = states.row(depth, index);
                let (start_hidden, start_cell) = starts[format.start(band, step, index)].split_at(hidden.len());
                hidden.copy_from_slice(start_hidden);
                cell.copy_from_slice(start_cell);
            }
        }
        window.first_token = band.token(step);
        while let Some(next) = band.span(step..span.end, SPAN_TOKENS, false) {
            scan.advance(&next, states, window, buffers, team);
            step = next.end;
        }
    }

    /// Takes a span back through every layer, from the top.
    fn unwind(
        &self,
        span: &Range<usize>,
        slots: TapeSlots<&[f32]>,
        work: &mut BackwardBuffers,
        input: Option<&mut Sink>,
        team: &mut Team,
    ) {
        let (scan, band) = (&self.scan, &self.scan.schedule.band);
        let (tokens, input_stride) = (band.tokens_of(span).len(), scan.job.plan.scan.input_stride);
        self.gather_output(span, work.buffers.hidden[0]);
        scan.gather_attention(span, work.buffers.attention);
        work.attention[..tokens].fill(0.0);

        for depth in (0..scan.layers.len()).rev() {
            let layer = scan.layer(depth);
            self.gather_previous(span, depth, slots, work.buffers.hidden[1]);
            self.unwind_states(span, depth, slots, work, team);
            if !self.wanted.parts.is_empty() {
                self.add_to_weights(span, depth, slots, work, team);
            }
            let deltas = Deltas { tokens, values: work.deltas };
            if self.wanted.attention.is_some() {
                layer.add_attention_gradient(deltas, work.attention);
            }
            if depth > 0 || input.is_some() {
                let Buffers { input, hidden: [output, _], kernel, .. } = &mut work.buffers;
                let (gradient, stride) =
                    if depth > 0 { (&mut **output, layer.state_stride()) } else { (&mut **input, input_stride) };
                layer.input_gradient(deltas, (gradient, stride), kernel, team);
                scan.drop_out(depth, span, gradient, stride);
            }
        }

        if let Some(input) = input {
            self.scatter_input(span, work.buffers.input, input);
        }
        if let Some(mut attention) = self.wanted.attention.map(|values| Sink::F32(Slots::Shared(values))) {
            scan.schedule.for_each_run(span, scan.schedule.flags, [1, 1], |run, place| {
                attention.add(place, &work.attention[run])
            });
        }
    }

    /// The sequential part, which leaves the span's deltas.
    fn unwind_states(
        &self,
        span: &Range<usize>,
        depth: usize,
        slots: TapeSlots<&[f32]>,
        work: &mut BackwardBuffers,
        team: &mut Team,
    ) {
        let (schedule, layer, [_, records, _]) = (&self.scan.schedule, self.scan.layer(depth), slots.slot(depth));
        let Buffers { attention, hidden: [output, previous], kernel, .. } = &mut work.buffers;
        let (first, stride, mut end) = (schedule.band.token(span.start), layer.state_stride(), span.end);
        while span.start < end {
            let steps = schedule.last_block(span.start..end);
            let (token, [hidden, carry]) = (schedule.band.token(steps.start), work.states.layer(depth));
            let within = token - first;
            let block = BackwardBlock {
                steps: steps.len(),
                rows: schedule.band.live(steps.start),
                records: &records[(token - slots.first_token) * layer.record_len()..],
                previous: &previous[within * stride..],
                attention: &attention[within..],
                output: &mut output[within * stride..],
                hidden,
                carry,
                deltas: &mut work.deltas[within * layer.delta_stride()..],
            };
            layer.backward(block, kernel, team);
            schedule.resets(steps.start).for_each(|index| work.states.reset(depth, index));
            end = steps.start;
        }
    }

    fn add_to_weights(
        &self,
        span: &Range<usize>,
        depth: usize,
        slots: TapeSlots<&[f32]>,
        work: &mut BackwardBuffers,
        team: &mut Team,
    ) {
        let (scan, layer, parts) = (&self.scan, self.scan.layer(depth), self.wanted.parts);
        let (tokens, input_stride) = (scan.schedule.band.tokens_of(span), scan.job.plan.scan.input_stride);
        let Buffers { input, hidden: [_, previous], kernel, .. } = &mut work.buffers;
        if parts.contains(WeightRole::Input) && layer.shape().features() > 0 {
            if let Some(below) = depth.checked_sub(1) {
                let ([_, _, outputs], width) = (slots.slot(below), scan.spec.state_size());
                let outputs = &outputs[(tokens.start - slots.first_token) * width..];
                copy_rows((input, input_stride), (outputs, width), [tokens.len(), width]);
                scan.drop_out(depth, span, input, input_stride);
            } else {
                scan.gather_input(span, input);
            }
        }
        let terms = (Deltas { tokens: tokens.len(), values: work.deltas }, Factors { input, input_stride, previous });
        let sum = work.sums.open(scan.job.call.rnn, scan.layers.start + depth);
        layer.weight_gradient(terms, |part| parts.contains(part), sum, kernel, team);
    }

    /// Copies the `h` that each token of the span started from to `buffer`.
    fn gather_previous(&self, span: &Range<usize>, depth: usize, slots: TapeSlots<&[f32]>, buffer: &mut [f32]) {
        let (scan, band, width) = (&self.scan, &self.scan.schedule.band, self.scan.spec.state_size());
        let ([starts, ..], [_, _, outputs]) =
            (scan.slots(scan.layers.start, scan.direction).slot(depth), slots.slot(depth));
        let (first, stride) = (band.token(span.start), scan.layer(depth).state_stride());
        for step in span.clone() {
            let (token, rows) = (band.token(step), band.live(step));
            let buffer = &mut buffer[(token - first) * stride..];
            if token == slots.first_token {
                for index in 0..rows {
                    let start = &starts[scan.job.plan.format.start(band, step, index)];
                    buffer[index * stride..][..width].copy_from_slice(&start[..width]);
                }
            } else {
                let outputs = &outputs[(band.token(step - 1) - slots.first_token) * width..];
                copy_rows((buffer, stride), (outputs, width), [rows, width]);
            }
            scan.schedule.resets(step).for_each(|index| buffer[index * stride..][..width].fill(0.0));
        }
    }

    /// Copies the gradient of the span's output to `buffer`.
    fn gather_output(&self, span: &Range<usize>, buffer: &mut [f32]) {
        let (scan, band) = (&self.scan, &self.scan.schedule.band);
        let (width, stride) = (scan.spec.state_size(), scan.layer(0).state_stride());
        let Some(output) = self.output else { return buffer[..band.tokens_of(span).len() * stride].fill(0.0) };
        let column = scan.spec.output_column(scan.direction);
        self.for_each_run(span, scan.is_top().then_some(scan.job.call.output_places), [width, stride], |run, place| {
            copy(&mut buffer[run.clone()], &output[place + column..][..run.len()]);
        });
        if scan.job.call.padding == Padding::Hold {
            band.for_each_token(span, |token, step, index| {
                self.add_held(step + 1, index, &mut buffer[token * stride..][..width])
            });
        }
    }

    /// Adds the gradient of the padding before `step` to that of the `h` that the output holds there, if it does.
    #[inline]
    fn add_held(&self, step: usize, index: usize, gradient: &mut [f32]) {
        let (scan, call) = (&self.scan, self.scan.job.call);
        if let Some(output) = self.output.filter(|_| call.padding == Padding::Hold && scan.is_top()) {
            let column = scan.spec.output_column(scan.direction);
            scan.schedule
                .padding(call.output_places, step, index)
                .for_each(|place| add(gradient, &output[place + column..]));
        }
    }

    fn scatter_input(&self, span: &Range<usize>, buffer: &[f32], input: &mut Sink) {
        let (scan, bottom) = (&self.scan, self.scan.layers.start == 0);
        let (width, stride) = (scan.layer(0).shape().token_size(), scan.job.plan.scan.input_stride);
        let column = if bottom { scan.spec.input_column(scan.direction) } else { 0 };
        let _guard = self.lock.map(Mutex::lock);
        let adds = scan.spec.direction().count() == 2;
        self.for_each_run(span, bottom.then_some(self.wanted.input_places), [width, stride], |run, place| {
            if adds { input.add(place + column, &buffer[run]) } else { input.write(place + column, &buffer[run]) }
        });
    }

    /// [`Schedule::for_each_run`](crate::schedule::Schedule::for_each_run) in one of the caller's arrays or, without
    /// `places`, in the gradient between two passes.
    #[inline]
    fn for_each_run(
        &self,
        span: &Range<usize>,
        places: Option<TokenOffsets>,
        [width, stride]: [usize; 2],
        mut visit: impl FnMut(Range<usize>, usize),
    ) {
        let scan = &self.scan;
        match places {
            Some(places) => scan.schedule.for_each_run(span, places, [width, stride], visit),
            None => scan.schedule.band.for_each_token(span, |token, step, index| {
                visit(token * stride..token * stride + width, scan.token_in(0, step, index) * scan.spec.output_size());
            }),
        }
    }
}
