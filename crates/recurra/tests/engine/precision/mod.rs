//! bf16, f16 and int8, on every tier of kernels that this CPU has.

mod arrays;
mod calibration;
mod errors;
mod faults;
#[cfg(not(target_family = "wasm"))] // It reads files.
mod golden;
mod products;
mod stacks;
mod training;

use recurra::{Convention, Isa, PackOptions, Precision, Quantization, Rnn, Spec, Weights};

/// Every precision but f32. The static ones hold data in `±2` and weights in `±1`, and one has no whole shift.
fn precisions(spec: &Spec) -> Vec<Precision> {
    let per_output = |outputs: usize| Vec::from_iter((0..outputs).map(|output| 127.0 - (output % 7) as f32));
    let gates = per_output(spec.cell().kind().gates() * spec.hidden_size());
    let projection = spec.projection().map_or(Vec::new(), per_output);
    let fixed = [Quantization::unsigned(63.5, 127.25, &gates), Quantization::signed(63.5, &[127.0])];
    let fixed = fixed.map(|quantization| quantization.with_projection_scales(&projection).into());
    Precision::PLAIN[1..].iter().cloned().chain(fixed).collect()
}

fn pack(spec: &Spec, weights: &Weights, precision: &Precision, isa: Isa) -> Rnn {
    let options = PackOptions::new().with_precision(precision.clone()).with_isa(isa);
    Rnn::with_options(spec, weights, options).unwrap_or_else(|error| panic!("{error}: {precision} for {spec:?}"))
}

/// Seeded weights in PyTorch's initial range.
fn initial_weights(spec: &Spec) -> Weights<'static> {
    let (mut rng, bound) = (fastrand::Rng::with_seed(7), (spec.hidden_size() as f32).sqrt().recip());
    Weights::from_fn(spec, Convention::OneDnn, || bound * (2.0 * rng.f32() - 1.0)).unwrap()
}

fn largest_difference(found: &[f32], expected: &[f32]) -> f32 {
    assert!(found.len() == expected.len() && found.iter().all(|value| value.is_finite()));
    found.iter().zip(expected).fold(0.0, |largest, (found, expected)| largest.max((found - expected).abs()))
}
