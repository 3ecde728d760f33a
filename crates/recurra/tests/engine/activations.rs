//! The accuracy of the activations, as the kernels compute them.

use recurra::{Activation, Batch, Cell, Convention, Dense, Isa, PackOptions, Rnn, Role, Spec, Weights};

use crate::support::{isas, translate};

const SAMPLES: [recurra_reference::Activation; 13] = recurra_reference::Activation::SAMPLES;

/// As a cell has it.
fn apply(isa: Isa, activation: Activation, input: &[f32]) -> Vec<f32> {
    let weights = Weights::new(Convention::PyTorch).with(Role::Input, vec![1.0]).with(Role::Recurrent, vec![0.0]);
    let rnn = Rnn::with_options(&Spec::new(Cell::rnn(activation), 1, 1), &weights, PackOptions::new().with_isa(isa));
    rnn.unwrap().run(&Batch::time_major(input, 1, input.len())).unwrap().0
}

/// As a tiny layer has the sigmoid or tanh: with its other gates saturated, an LSTM's first `c` is one of them.
fn apply_in_lstm(isa: Isa, activation: Activation, input: &[f32]) -> Vec<f32> {
    let (weights, bias) = match activation {
        Activation::Sigmoid => ([1.0, 0.0, 0.0, 0.0], [0.0, 0.0, 100.0, 0.0]),
        _ => ([0.0, 0.0, 1.0, 0.0], [100.0, 0.0, 0.0, 0.0]),
    };
    let weights = Weights::new(Convention::PyTorch)
        .with(Role::Input, weights.to_vec())
        .with(Role::Recurrent, vec![0.0; 4])
        .with(Role::Bias, bias.to_vec())
        .with(Role::RecurrentBias, vec![0.0; 4]);
    let rnn = Rnn::with_options(&Spec::new(Cell::lstm(), 1, 1), &weights, PackOptions::new().with_isa(isa));
    rnn.unwrap().run(&Batch::time_major(input, 1, input.len())).unwrap().1.cell().to_vec()
}

/// Every 1009th normal number, of both signs.
fn sweep() -> Vec<f32> {
    (f32::MIN_POSITIVE.to_bits()..=f32::MAX.to_bits()).step_by(1009).map(f32::from_bits).flat_map(|x| [x, -x]).collect()
}

#[test]
fn sigmoid_and_tanh_are_within_their_bounds_everywhere() {
    // The tables' terms cancel most just above 2, so every number is tried there.
    let input = [sweep(), (2.17_f32.to_bits()..2.18_f32.to_bits()).map(f32::from_bits).collect()].concat();
    for (isa, apply) in isas().into_iter().flat_map(|isa| [(isa, apply as fn(_, _, &_) -> _), (isa, apply_in_lstm)]) {
        let (sigmoid, tanh) = (apply(isa, Activation::Sigmoid, &input), apply(isa, Activation::Tanh, &input));
        for ((&x, sigmoid), tanh) in input.iter().zip(sigmoid).zip(tanh) {
            let [x, sigmoid, tanh] = [x, sigmoid, tanh].map(f64::from);
            assert!((sigmoid - 1.0 / (1.0 + (-x).exp())).abs() < 2.5e-7, "sigmoid({x}) = {sigmoid} on {isa}");
            assert!((tanh - x.tanh()).abs() < 4e-7 * x.tanh().abs(), "tanh({x}) = {tanh} on {isa}");
            assert!((0.0..=1.0).contains(&sigmoid) && tanh.abs() <= 1.0, "out of range at {x} on {isa}");
        }
    }
}

#[test]
fn a_dense_layers_sigmoid_keeps_its_relative_error() {
    let input = Vec::from_iter((-87_330..20_000).map(|x| x as f32 / 1000.0));
    for isa in isas() {
        let mut output = vec![0.0; input.len()];
        Dense::with_isa(1, 1, &[1.0], None, Activation::Sigmoid, isa).unwrap().apply(&input, &mut output).unwrap();
        for (&x, y) in input.iter().zip(output) {
            assert!((f64::from(y) * (1.0 + f64::from(-x).exp()) - 1.0).abs() < 5e-7, "sigmoid({x}) = {y} on {isa}");
        }
    }
}

#[test]
fn sigmoid_and_tanh_saturate_exactly() {
    let input = [20.0, 100.0, 1e30, f32::MAX, f32::INFINITY];
    for isa in isas() {
        for (activation, least) in [(Activation::Sigmoid, 0.0), (Activation::Tanh, -1.0)] {
            assert_eq!(apply_in_lstm(isa, activation, &[20.0, f32::MAX, -20.0, f32::MIN]), [1.0, 1.0, least, least]);
        }
        assert_eq!(apply(isa, Activation::Sigmoid, &input), [1.0; 5]);
        assert_eq!(apply(isa, Activation::Tanh, &input), [1.0; 5]);
        assert_eq!(apply(isa, Activation::Sigmoid, &input.map(|x| -x)), [0.0; 5]);
        assert_eq!(apply(isa, Activation::Tanh, &input.map(|x| -x)), [-1.0; 5]);
    }
}

#[test]
fn every_activation_matches_the_reference() {
    let input: Vec<_> = sweep().into_iter().step_by(51).filter(|x| x.abs() < 1e30).collect();
    for (isa, activation) in isas().into_iter().flat_map(|isa| SAMPLES.map(|activation| (isa, activation))) {
        for (&x, found) in input.iter().zip(apply(isa, translate::activation(activation), &input)) {
            let expected = activation.apply(x.into());
            let error = (f64::from(found) - expected).abs();
            assert!(error < 5e-7 * expected.abs().max(1.0), "{activation:?}({x}) = {found} on {isa}");
        }
    }
}

#[test]
fn every_activation_passes_nan_on() {
    for (isa, activation) in isas().into_iter().flat_map(|isa| SAMPLES.map(|activation| (isa, activation))) {
        let output = apply(isa, translate::activation(activation), &[f32::NAN, -f32::NAN, 0.5]);
        assert!(output[0].is_nan() && output[1].is_nan() && !output[2].is_nan(), "{activation:?} on {isa}");
    }
}
