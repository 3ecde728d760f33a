//! One direction of a band of rows, through the layers of a pass.

use std::mem;
use std::ops::Range;

use recurra_kernels::{ForwardBlock, Team, row_stride};

use super::output::SequenceWriter;
use super::pass::Pass;
use super::ports::Ports;
use super::states::States;
use crate::batch::element::TypedSlice;
use crate::batch::offsets::TokenOffsets;
use crate::schedule::{Band, Lookahead, Schedule};
use crate::workspace::arena::Arena;

pub(super) fn run(pass: &Pass, direction: usize, band: Band, ports: &mut Ports, scratch: &mut [f32], team: &mut Team) {
    let (rnn, batch, sizes) = (pass.call.rnn, pass.call.batch, &pass.plan.scan);
    let (spec, bottom) = (rnn.spec(), rnn.slot(pass.layers.start, direction));
    let stride = bottom.state_stride();

    let mut arena = Arena(scratch);
    let mut states = States::new(rnn, pass.layers.clone(), direction, band.rows, &mut arena);
    let gathered = arena.take(sizes.input);
    let (mut above, mut below) = (arena.take::<f32>(sizes.outputs[0]), arena.take(sizes.outputs[1]));
    let attention = arena.take(sizes.attention);
    let mut lookahead = Lookahead::new(batch, band, spec.is_reverse(direction), arena.take(sizes.times));
    states.load(pass.call, ports);

    let layers = pass.layers.len();
    let mut output =
        ports.output.as_mut().map(|sink| SequenceWriter::new(sink, pass.output_places, pass.padding, spec, direction));
    if let Some(output) = &mut output {
        output.start(&lookahead.over(&(0..0)), &mut states);
    }

    let width = bottom.shape().token_size();
    let column = if pass.layers.start == 0 { spec.input_column(direction) } else { 0 };
    let mut step = 0;
    while let Some(chunk) = band.chunk(step, |rows| pass.plan.chunk_steps(rows)) {
        let schedule = &lookahead.over(&chunk);
        for index in schedule.resets(step) {
            (0..layers).for_each(|depth| states.reset(depth, index));
        }
        let (steps, rows) = (&schedule.first_block(chunk), band.live(step));
        let columns = column..column + width;
        let (input, input_stride) = gather(schedule, steps, (pass.input, pass.input_places), columns, gathered);
        if let Some(values) = batch.attention {
            schedule.for_each_run(steps, schedule.flags, [1, 1], |run, place| values.read(place, &mut attention[run]));
        }

        for (depth, layer) in pass.layers.clone().enumerate() {
            if depth > 0 {
                mem::swap(&mut above, &mut below);
            }
            let (input, input_stride) = if depth == 0 { (input, input_stride) } else { (&*below, stride) };
            let ([hidden, carry], top_output) = (states.layer(depth), output.as_ref().filter(|_| depth + 1 == layers));
            let block = ForwardBlock {
                steps: steps.len(),
                rows,
                input,
                input_stride,
                attention,
                hidden,
                carry,
                output: above,
                records: None,
                destination: top_output.and_then(|output| output.destination(schedule, steps, stride)),
                backwards: pass.backwards ^ (step % 2 == 1),
            };
            let layer = rnn.slot(layer, direction);
            layer.run(block, arena.0, team);
            if let Some(observe) = pass.call.observer {
                for row in 0..rows {
                    observe(&input[row * input_stride..][..layer.shape().features()]);
                    observe(&above[row * stride..][..spec.state_size()]);
                }
                layer.second_operands(arena.0, rows).for_each(observe);
            }
        }
        if let Some(output) = &mut output {
            output.scatter(schedule, steps, above, stride);
        }
        step = steps.end;
    }

    states.store(pass.call, ports);
}

/// The `columns` of the tokens of `steps` as a matrix, and its stride. They go to `buffer` unless they can be used
/// where they lie.
#[inline]
fn gather<'a>(
    schedule: &Schedule,
    steps: &Range<usize>,
    (input, places): (TypedSlice<'a>, TokenOffsets),
    columns: Range<usize>,
    buffer: &'a mut [f32],
) -> (&'a [f32], usize) {
    match (input, schedule.even(steps, places)) {
        (TypedSlice::F32(input), Some((start, even)))
            if row_stride(even) == even || steps.len() * schedule.band.rows.len() == 1 =>
        {
            (&input[columns.start + start..], even)
        }
        _ => {
            let stride = row_stride(columns.len());
            schedule.for_each_run(steps, places, [columns.len(), stride], |run, place| {
                input.read(columns.start + place, &mut buffer[run]);
            });
            (buffer, stride)
        }
    }
}
