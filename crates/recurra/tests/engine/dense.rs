//! The dense layer.

use fastrand::Rng;
use recurra::{Activation, Dense};

use crate::support::translate::narrow;
use crate::support::{TOLERANCE, assert_close, assert_refused, assert_same_bits, isas, random};

#[test]
fn matches_plain_loops_with_the_same_bits_for_any_batch() {
    let rng = &mut Rng::with_seed(1);
    for outputs in [1, 3, 4, 5, 8, 15, 16, 17, 63, 64, 65, 200, 3100] {
        for (inputs, rows) in [(1, 1), (5, 7), (16, 400), (300, 13)] {
            let weights = random::values(rng, outputs * inputs, (inputs as f32).sqrt().recip());
            let (bias, input) = (random::values(rng, outputs, 1.0), random::values(rng, rows * inputs, 1.0));
            let unit =
                |x: &[f64], (w, b): (&[f64], &f64)| (b + x.iter().zip(w).map(|(x, w)| x * w).sum::<f64>()).tanh();
            let row = |x| weights.chunks(inputs).zip(&bias).map(move |weights| unit(x, weights));
            let expected: Vec<_> = input.chunks(inputs).flat_map(row).collect();

            for isa in isas() {
                let context = format!("{rows} rows of {inputs} to {outputs} on {isa}");
                let (weights, bias, input) = (narrow(&weights), narrow(&bias), narrow(&input));
                let dense = Dense::with_isa(inputs, outputs, &weights, Some(&bias), Activation::Tanh, isa).unwrap();
                let (mut all, mut first) = (vec![f32::NAN; rows * outputs], vec![f32::NAN; outputs]);
                dense.apply(&input, &mut all).unwrap();
                dense.apply(&input[..inputs], &mut first).unwrap();
                assert_close(&all, &expected, TOLERANCE, &context);
                assert_same_bits(&first, &all[..outputs], &context);
            }
        }
    }
}

#[test]
fn wrong_sizes_are_errors() {
    assert_refused(Dense::new(0, 1, &[], None, Activation::Relu), &["sizes", "0 inputs"]);
    assert_refused(Dense::new(2, 3, &[0.0; 5], None, Activation::Relu), &["weights", "[3, 2]", "found 5"]);
    assert_refused(Dense::new(2, 3, &[0.0; 6], Some(&[0.0]), Activation::Relu), &["bias", "[3]", "found 1"]);
    let dense = Dense::new(2, 3, &[0.0; 6], None, Activation::Relu).unwrap();
    assert_refused(dense.apply(&[0.0; 3], &mut [0.0; 3]), &["input", "found 3"]);
    assert_refused(dense.apply(&[0.0; 4], &mut [0.0; 3]), &["output", "[2, 3]"]);
    dense.apply(&[], &mut []).unwrap();
}
