//! Arrays of bf16 and of integers give the results that arrays of f32 do.

use recurra::{Batch, Cell, Direction, Element, Padding, Precision, Quantization, Rnn, Spec, Stream, Workspace, bf16};

use super::initial_weights;
use crate::support::noise;

const STEPS: usize = 40;
const ROWS: usize = 50;

/// The output and the final `h`.
fn run<E: Element>(rnn: &Rnn, [x, h]: &[Vec<E>; 2], (ragged, threads): (bool, usize)) -> [Vec<E>; 2] {
    let lengths = Vec::from_iter((0..ROWS).map(|row| row % STEPS));
    let batch = if ragged {
        Batch::batch_first(x, ROWS, STEPS).with_lengths(&lengths)
    } else {
        Batch::time_major(x, STEPS, ROWS)
    };
    let (mut y, mut last) = (vec![x[0]; STEPS * ROWS * rnn.spec().output_size()], vec![x[0]; h.len()]);
    let padding = if threads == 1 { Padding::Zero } else { Padding::Hold };
    let call = rnn.forward(&batch).padding(padding).initial_hidden(h).output(&mut y).final_hidden(&mut last);
    call.run(&mut Workspace::new().with_threads(threads)).unwrap();
    [y, last]
}

/// `narrow` and `widen` convert a value that is the sum of so many directions.
fn compare<E: Element + PartialEq>(precision: Precision, narrow: impl Fn(f32, f32) -> E, widen: impl Fn(E) -> f32) {
    for direction in [Direction::Forward, Direction::Reverse, Direction::Concat, Direction::Sum] {
        let spec = Spec::new(Cell::gru(), 7, 24).with_layers(2).with_direction(direction);
        let rnn = Rnn::with_options(&spec, &initial_weights(&spec), precision.clone()).unwrap();
        let arrays = [STEPS * ROWS * 7, 2 * direction.count() * ROWS * 24]
            .map(|len| Vec::from_iter(noise(len).into_iter().map(|value| narrow(value, 1.0))));
        let wide = arrays.each_ref().map(|values| Vec::from_iter(values.iter().copied().map(&widen)));
        for how in [(false, 1), (true, 1), (true, 3)] {
            let terms = [if direction == Direction::Sum { 2.0 } else { 1.0 }, 1.0];
            for ((found, expected), terms) in run(&rnn, &arrays, how).into_iter().zip(run(&rnn, &wide, how)).zip(terms)
            {
                assert!(
                    found.into_iter().eq(expected.into_iter().map(|value| narrow(value, terms))),
                    "{direction:?} {how:?}"
                );
            }
        }
    }
}

#[test]
fn of_bf16() {
    compare(Precision::Bf16, |value, _| bf16::from_f32(value), bf16::to_f32);
}

#[test]
fn of_u8() {
    let precision = Quantization::unsigned(100.0, 110.0, &[500.0]).into();
    compare(
        precision,
        |value, terms| (value * 100.0 + terms * 110.0).round() as u8,
        |code| (f32::from(code) - 110.0) / 100.0,
    );
}

#[test]
fn of_i8() {
    compare(
        Quantization::signed(127.0, &[500.0]).into(),
        |value, _| (value * 127.0).round() as i8,
        |code| f32::from(code) / 127.0,
    );
}

#[test]
fn a_stream_takes_bf16_input_and_attention() {
    let spec = Spec::new(Cell::augru(), 3, 9);
    let rnn = Rnn::with_options(&spec, &initial_weights(&spec), Precision::Bf16).unwrap();
    let [x, s] = [18, 6].map(|len| Vec::from_iter(noise(len).into_iter().map(bf16::from_f32)));
    let [wide_x, wide_s] = [&x, &s].map(|values| Vec::from_iter(values.iter().map(|value| value.to_f32())));
    let (expected, state) = rnn.run(&Batch::time_major(&wide_x, 6, 1).with_attention(&wide_s)).unwrap();

    let (mut stream, mut found) = (Stream::new(&rnn, 1).unwrap(), [bf16::NAN; 6 * 9]);
    for ((x, s), y) in x.chunks(6).zip(s.chunks(2)).zip(found.chunks_mut(18)) {
        stream.process_batch(&Batch::time_major(x, 2, 1).with_attention(s), y).unwrap();
    }
    assert_eq!((found.map(bf16::to_f32).to_vec(), stream.state()), (expected, &state));
}
