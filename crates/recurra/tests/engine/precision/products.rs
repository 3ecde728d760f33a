//! The products alone, at sizes around every block size. One step of a linear RNN is `W x + R h + b`.

use fastrand::Rng;
use recurra::{Activation, Batch, Cell, Convention, Precision, Quantization, Role, Spec, Weights, Workspace, bf16};

use super::{initial_weights, pack};
use crate::support::random::Sizes;
use crate::support::{around, assert_close, assert_same_bits, noise, tiers};

/// Inputs, outputs and rows: around groups, vectors, panels, the slices of a sum, and the rows of a tile.
fn sizes() -> Vec<[usize; 3]> {
    let depths = around([2, 4, 16, 64, 256, 512, 1024]).into_iter().flat_map(|depth| [[depth, 70, 1], [depth, 35, 13]]);
    let widths = (1..=13).flat_map(|vectors| (1..=9).map(move |rows| [11, 16 * vectors - 9, rows]));
    depths.chain(widths).collect()
}

/// What a row stands for once it is an operand.
fn operand(row: &[f32], precision: &Precision) -> Vec<f64> {
    let (low, high) = row.iter().fold((0.0_f32, 0.0_f32), |(low, high), &value| (low.min(value), high.max(value)));
    let factor = 255.0 / (high - low);
    let zero = (-low * factor).round_ties_even();
    let value = |&value: &f32| match precision {
        Precision::Bf32 => bf16::from_f32(value).to_f64(),
        Precision::Int8 => f64::from((value * factor + zero).round_ties_even().min(255.0) - zero) / f64::from(factor),
        _ => value.into(),
    };
    row.iter().map(value).collect()
}

#[test]
fn sums_are_those_of_the_rounded_factors() {
    for [inputs, outputs, rows] in sizes() {
        let spec = Spec::new(Cell::rnn(Activation::Identity), inputs, outputs);
        let (weights, values) = (initial_weights(&spec), noise(rows * (inputs + outputs)));
        let (x, h) = values.split_at(rows * inputs);
        for (precision, step) in [(Precision::F16, 5e-4), (Precision::Bf32, 4e-3), (Precision::Int8, 1.6e-2)] {
            for isa in tiers() {
                let rnn = pack(&spec, &weights, &precision, isa);
                let rounded = rnn.weights(Convention::OneDnn).unwrap();
                let mut expected =
                    Vec::from_iter(weights.stacked(Role::Bias).unwrap().repeat(rows).into_iter().map(f64::from));
                for (role, values) in [(Role::Input, x), (Role::Recurrent, h)] {
                    let (matrix, original) = (rounded.stacked(role).unwrap(), weights.stacked(role).unwrap());
                    assert!(super::largest_difference(&matrix, &original) <= step / (outputs as f32).sqrt());
                    for (sums, row) in expected.chunks_mut(outputs).zip(values.chunks(values.len() / rows)) {
                        for (term, weights) in operand(row, &precision).into_iter().zip(matrix.chunks(outputs)) {
                            sums.iter_mut().zip(weights).for_each(|(sum, &weight)| *sum += term * f64::from(weight));
                        }
                    }
                }
                let (batch, mut found) = (Batch::time_major(x, 1, rows), vec![f32::NAN; rows * outputs]);
                rnn.forward(&batch).initial_hidden(h).output(&mut found).run(&mut Workspace::new()).unwrap();
                assert_close(&found, &expected, 2e-5, format_args!("{precision} on {isa}, {inputs} {outputs} {rows}"));
            }
        }
    }
}

/// A matrix unit takes these, and rounds otherwise than vectors do.
#[test]
fn deep_sums_in_bf16_keep_their_bits_in_any_batch() {
    let (spec, values) = (Spec::new(Cell::lstm(), 300, 70), noise(3 * 35 * 300));
    for isa in tiers() {
        let rnn = pack(&spec, &initial_weights(&spec), &Precision::Bf32, isa);
        let run = |rows: usize| rnn.run(&Batch::batch_first(&values[..rows * 3 * 300], rows, 3)).unwrap().0;
        let all = run(35);
        for rows in [1, 2, 3, 16, 17] {
            assert_same_bits(&run(rows), &all[..rows * 3 * 70], format_args!("{rows} rows on {isa}"));
        }
    }
}

/// `W x` for `[inputs, outputs]` integers, from an LSTM whose gates are 1, so that `c` is the candidate's sum.
pub fn integer_sums(weights: &[f32], x: &[f32], [inputs, outputs]: [usize; 2], precision: &Precision) -> Vec<f32> {
    let one = Activation::Affine { alpha: 0.0, beta: 1.0 };
    let spec = Spec::new(
        Cell::lstm().with_gate_activation(one).with_candidate_activation(Activation::Identity),
        inputs,
        outputs,
    );
    let input = Vec::from_iter(weights.chunks(outputs).flat_map(|row| row.repeat(4)));
    let weights = Weights::new(Convention::OneDnn)
        .with(Role::Input, input)
        .with(Role::Recurrent, vec![0.0; 4 * outputs * outputs]);
    let batch = Batch::time_major(x, 1, x.len() / inputs);
    let sums =
        Vec::from_iter(tiers().into_iter().map(|isa| pack(&spec, &weights, precision, isa).run(&batch).unwrap().1));
    sums.iter().for_each(|state| assert_same_bits(state.cell(), sums[0].cell(), format_args!("{precision}")));
    sums[0].cell().to_vec()
}

#[test]
fn integer_sums_are_exact_and_equal_on_every_tier() {
    let rng = &mut Rng::with_seed(3);
    let fixed = [(Quantization::unsigned(1.0, 0.0, &[1.0]), 0), (Quantization::signed(1.0, &[1.0]), -128)];
    let precisions = fixed.map(|(quantization, lowest)| (quantization.into(), lowest)).into_iter();
    for (precision, lowest) in precisions.chain([(Precision::Int8, 0)]) {
        for [inputs, outputs, rows] in [[2, 3, 1], [64, 40, 1], [255, 33, 4], [500, 17, 13]] {
            // Half of all values are at their limits.
            let mut draw = |low: i32, high: i32| [low, high, rng.i32(low..=high), rng.i32(low..=high)][rng.size(..4)];
            let mut x = Vec::from_iter((0..rows * inputs).map(|_| draw(lowest, lowest + 255)));
            let mut w = Vec::from_iter((0..inputs * outputs).map(|_| draw(-128, 127)));
            if precision == Precision::Int8 {
                // Each row and each output gets a step of 1.
                x.iter_mut().step_by(inputs).for_each(|value| *value = 255);
                for index in 0..w.len() {
                    w[index] = match index / outputs {
                        0 => 64,
                        1 => 63,
                        input if input % 2 == 0 => w[index].max(-127),
                        _ => (w[index].max(-127) + w[index - outputs]).clamp(-127, 127) - w[index - outputs],
                    };
                }
            }
            let sum = |row: &[i32], output: usize| {
                row.iter().zip(w[output..].iter().step_by(outputs)).map(|(x, w)| x * w).sum::<i32>()
            };
            let expected = Vec::from_iter(
                x.chunks(inputs).flat_map(|row| (0..outputs).map(move |output| sum(row, output) as f32)),
            );
            let [w, x] = [&w, &x].map(|values| Vec::from_iter(values.iter().map(|&value| value as f32)));
            assert_eq!(integer_sums(&w, &x, [inputs, outputs], &precision), expected, "{precision}, {inputs}");
        }
    }
}

#[test]
fn every_f16_is_widened_exactly() {
    let values = Vec::from_iter(
        (0..=u16::MAX).map(|bits| half::f16::from_bits(bits).to_f32()).filter(|value| value.is_finite()),
    );
    let spec = Spec::new(Cell::rnn(Activation::Identity), 1, 256);
    for (isa, chunk) in tiers().into_iter().flat_map(|isa| values.chunks(256).map(move |chunk| (isa, chunk))) {
        let weights =
            Weights::new(Convention::OneDnn).with(Role::Input, chunk).with(Role::Recurrent, vec![0.0; 256 * 256]);
        assert_eq!(pack(&spec, &weights, &Precision::F16, isa).run(&Batch::time_major(&[1.0], 1, 1)).unwrap().0, chunk);
    }
}

#[test]
fn a_pair_at_the_limit_has_no_weight_beyond_it() {
    // The step is 1 and the sum rounds to -127, but the first weight rounds to 1.
    let spec = Spec::new(Cell::rnn(Activation::Identity), 2, 1);
    let weights = Weights::new(Convention::OneDnn).with(Role::Input, vec![0.502, -127.003]);
    let rnn = pack(&spec, &weights.with(Role::Recurrent, vec![0.0]), &Precision::Int8, tiers()[0]);
    assert_eq!(rnn.weights(Convention::OneDnn).unwrap().stacked(Role::Input).unwrap(), [1.0, -127.0]);
}
