//! One direction of a band of rows, through the layers of a pass.

use std::mem;
use std::ops::Range;

use recurra_kernels::{ForwardBlock, Prefetch, Team, row_stride};

use super::arena::Arena;
use super::output::Output;
use super::pass::Pass;
use super::ports::Ports;
use super::rows::Row;
use super::states::States;
use super::walk::Walk;
use crate::batch::element::Source;
use crate::batch::offsets::TokenOffsets;

pub(super) fn run(
    pass: &Pass,
    direction: usize,
    rows: &[Row],
    ports: &mut Ports,
    scratch: &mut [f32],
    team: &mut Team,
) {
    let (rnn, batch, sizes) = (pass.call.rnn, pass.call.batch, &pass.plan.scan);
    let (spec, bottom) = (rnn.spec(), rnn.slot(pass.layers.start, direction));
    let stride = bottom.state_stride();

    let mut arena = Arena(scratch);
    let mut states = States::new(rnn, pass.layers.clone(), direction, rows, &mut arena);
    let gathered = arena.take(sizes.input);
    let (mut above, mut below) = (arena.take::<f32>(sizes.outputs[0]), arena.take(sizes.outputs[1]));
    let attention = arena.take(sizes.attention);
    let mut walk = Walk::new(batch, spec.is_reverse(direction), rows, arena.take(sizes.trail));
    states.load(pass.call, ports);

    let layers = pass.layers.len();
    let mut output =
        ports.output.as_mut().map(|sink| Output::new(sink, pass.output_places, pass.padding, spec, direction));
    if let Some(output) = output.as_mut().filter(|_| walk.is_irregular()) {
        for (index, row) in rows.iter().enumerate() {
            pad(output, &walk, row, 0..walk.position(0, index), states.row(layers - 1, index)[0]);
        }
    }

    let width = bottom.shape().token_size();
    let column = if pass.layers.start == 0 { spec.input_column(direction) } else { 0 };
    let mut backwards = pass.backwards;
    loop {
        for index in (0..walk.rows.len()).filter(|&index| walk.is_reset(walk.steps, index)) {
            (0..layers).for_each(|depth| states.reset(depth, index));
        }
        if !walk.advance(|rows| pass.plan.chunk_steps(rows)) {
            break;
        }
        let (input, input_stride) = gather(&walk, pass.input, pass.input_places, column..column + width, gathered);
        if let Some(values) = batch.attention {
            copy_tokens(&walk, values, walk.flags, 0..1, attention, 1);
        }

        for (depth, layer) in pass.layers.clone().enumerate() {
            if depth > 0 {
                mem::swap(&mut above, &mut below);
            }
            let (input, input_stride) = if depth == 0 { (input, input_stride) } else { (&*below, stride) };
            let (steps, rows, [hidden, carry]) = (walk.steps, walk.rows.len(), states.layer(depth));
            let block = ForwardBlock {
                steps,
                rows,
                input,
                input_stride,
                attention,
                hidden,
                carry,
                output: above,
                records: None,
                destination: output
                    .as_ref()
                    .filter(|_| depth + 1 == layers)
                    .and_then(|to| destination(to, &walk, stride)),
                backwards,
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
        backwards ^= walk.steps % 2 == 1;
        if let Some(output) = &mut output {
            scatter(output, &walk, above, spec.state_size(), stride);
        }
    }

    states.store(pass.call, ports);
}

/// The `columns` of the chunk's tokens as a matrix, and its stride. They go to `buffer` unless they can be used where
/// they lie.
#[inline]
fn gather<'a>(
    walk: &Walk,
    input: Source<'a>,
    places: TokenOffsets,
    columns: Range<usize>,
    buffer: &'a mut [f32],
) -> (&'a [f32], usize) {
    let (tokens, stride) = (walk.steps * walk.rows.len(), row_stride(columns.len()));
    match (input, walk.even(places)) {
        (Source::F32(input), Some((start, even))) if row_stride(even) == even || tokens == 1 => {
            (&input[columns.start + start..], even)
        }
        _ => {
            copy_tokens(walk, input, places, columns, buffer, stride);
            (buffer, stride)
        }
    }
}

/// Copies the `columns` of the chunk's tokens to `buffer`, `stride` apart.
#[inline]
fn copy_tokens(
    walk: &Walk,
    from: Source,
    places: TokenOffsets,
    columns: Range<usize>,
    buffer: &mut [f32],
    stride: usize,
) {
    let (tokens, width) = (walk.steps * walk.rows.len(), columns.len());
    match walk.even(places) {
        Some((start, even)) if even == width && stride == width => {
            from.read(columns.start + start, &mut buffer[..tokens * width]);
        }
        _ => walk.for_each_token(places, |token, place| {
            from.read(columns.start + place, &mut buffer[token * stride..][..width]);
        }),
    }
}

/// The part of the output that the chunk's tokens go to, if at about `stride` each they fill half of it or more.
#[inline]
fn destination(output: &Output, walk: &Walk, stride: usize) -> Option<Prefetch> {
    let (start, even) = walk.even(output.places).filter(|&(_, even)| even <= 2 * stride)?;
    output.prefetch(start..start + walk.steps * walk.rows.len() * even)
}

/// Writes the chunk's `tokens` of `width`, and the padding that follows each.
#[inline]
fn scatter(output: &mut Output, walk: &Walk, tokens: &[f32], width: usize, stride: usize) {
    let rows = walk.rows.len();
    match walk.even(output.places) {
        Some((start, even)) if even == width && stride == width => {
            output.put(start, &tokens[..walk.steps * rows * width])
        }
        Some((start, even)) => (0..walk.steps * rows)
            .for_each(|token| output.put(start + token * even, &tokens[token * stride..][..width])),
        None => {
            walk.for_each_token(output.places, |token, place| output.put(place, &tokens[token * stride..][..width]))
        }
    }
    for step in 0..if walk.is_irregular() { walk.steps } else { 0 } {
        for (index, row) in walk.rows.iter().enumerate() {
            let gap = walk.position(step, index) + 1..walk.position(step + 1, index);
            pad(output, walk, row, gap, &tokens[(step * rows + index) * stride..][..width]);
        }
    }
}

/// Writes the padding at `positions` of a row whose `h` is `held`.
#[inline]
fn pad(output: &mut Output, walk: &Walk, row: &Row, positions: Range<usize>, held: &[f32]) {
    let places = output.places;
    output.pad(positions.map(|position| walk.place(places, row, position)), held);
}
