//! Weights go in and come out exactly, in every convention.

use fastrand::Rng;
use recurra::{Activation, Cell, Convention, Direction, Rnn, Role, Spec, Stacking, Weights};
use recurra_reference as reference;

use crate::support::random::Sizes;
use crate::support::{
    Call, Irregular, Model, Sequences, assert_close, assert_same_bits, assert_same_outcomes, holds, isas, random,
    translate,
};

#[track_caller]
fn assert_same_weights(found: &Weights, expected: &Weights, context: &str) {
    assert_eq!(found.convention(), expected.convention());
    for &role in Role::ALL.iter() {
        let [found, expected] = [found, expected].map(|weights| weights.pieces(role).collect::<Vec<_>>());
        assert_eq!(found.len(), expected.len(), "pieces of {role:?}, {context}");
        for (slot, (found, expected)) in found.iter().zip(expected).enumerate() {
            assert_same_bits(found, expected, format_args!("{role:?} of slot {slot}, {context}"));
        }
    }
}

/// Values that any arithmetic on the way, even adding zero, would give away.
fn awkward_value(rng: &mut Rng) -> f32 {
    let ordinary = rng.f32() - 0.5;
    random::pick(rng, &[-0.0, 0.0, 1e-41, f32::MAX, 1e-20 * ordinary, 1e20 * ordinary, ordinary, ordinary])
}

#[test]
fn round_trip_is_exact() {
    let rng = &mut Rng::with_seed(1);
    for &convention in Convention::ALL.iter() {
        let specs: Vec<_> =
            (0..400).map(|_| random::spec(rng)).filter(|spec| holds(convention, spec)).take(60).collect();
        assert!(specs.len() >= 3, "{convention:?} holds too few stacks");
        for spec in specs.iter().map(translate::spec) {
            let weights = Weights::from_fn(&spec, convention, || awkward_value(rng)).unwrap();
            for isa in isas() {
                let back = Rnn::with_options(&spec, &weights, isa).unwrap().weights(convention).unwrap();
                assert_same_weights(&back, &weights, &format!("{convention:?} on {isa}, {spec:?}"));
            }
        }
    }
}

#[test]
fn stacked_and_separate_pieces_are_the_same_weights() {
    let rng = &mut Rng::with_seed(2);
    for _ in 0..50 {
        let spec = random::spec(rng);
        let model = Model::random(rng, spec);
        let rnn = Rnn::new(&translate::spec(&spec), &model.stacked_weights()).unwrap();
        assert_same_weights(&rnn.weights(model.convention).unwrap(), &model.weights(), &format!("{spec:?}"));
    }
}

#[test]
fn converting_keeps_the_results() {
    let rng = &mut Rng::with_seed(3);
    for _ in 0..150 {
        // Premultiplied input is left to the next test: its gate order changes with the convention.
        let spec = reference::Spec { input_size: Some(rng.size(1..9)), ..random::spec(rng) };
        let (model, sequences) = (Model::arbitrary(rng, spec), Sequences::random(rng, spec, 3, 2, Irregular::NONE));
        for isa in isas() {
            let rnn = model.rnn(isa);
            let expected = Call::PLAIN.run(&rnn, &sequences);
            for &target in Convention::ALL.iter() {
                let context = format!("{:?} to {target:?} on {isa}, {sequences}", model.convention);
                let converted = rnn.weights(target);
                assert_eq!(converted.is_ok(), holds(target, &spec), "{context}");
                let Ok(converted) = converted else { continue };
                let converted = Rnn::with_options(rnn.spec(), &converted, isa).unwrap();
                let found = Call::PLAIN.run(&converted, &sequences);
                if matches!(target, Convention::PyTorch | Convention::Onnx | Convention::MegEngine) {
                    assert_same_outcomes(&found, &expected, context);
                    continue;
                }
                // The others may hold the sum of the two biases, which is rounded.
                for (found, expected) in found.iter().zip(&expected) {
                    let expected: Vec<_> = expected.output.iter().copied().map(f64::from).collect();
                    assert_close(&found.output, &expected, 2e-6, &context);
                }
            }
        }
    }
}

#[test]
fn paddle_converts_to_onnx_and_back() {
    let spec = Spec::premultiplied(Cell::lstm().with_peepholes(), 1);
    // g i f o, then the peepholes i f o.
    let paddle = Weights::new(Convention::Paddle)
        .with(Role::Recurrent, vec![1.0, 2.0, 3.0, 4.0])
        .with(Role::Bias, vec![5.0, 6.0, 7.0, 8.0, 9.0, 10.0, 11.0]);
    let onnx = Rnn::new(&spec, &paddle).unwrap().weights(Convention::Onnx).unwrap();
    assert_eq!(onnx.stacked(Role::Input), None);
    assert_eq!(onnx.stacked(Role::Recurrent).unwrap(), [2.0, 4.0, 3.0, 1.0]);
    assert_eq!(onnx.stacked(Role::Bias).unwrap(), [6.0, 8.0, 7.0, 5.0, 0.0, 0.0, 0.0, 0.0]);
    assert_eq!(onnx.stacked(Role::Peephole).unwrap(), [9.0, 11.0, 10.0]);
    assert_same_weights(&Rnn::new(&spec, &onnx).unwrap().weights(Convention::Paddle).unwrap(), &paddle, "Paddle");
}

#[test]
fn both_biases_survive_a_convention_that_has_two() {
    let rng = &mut Rng::with_seed(4);
    for cell in [Cell::rnn(Activation::Tanh), Cell::lstm(), Cell::gru_lbr()] {
        let spec = Spec::new(cell, 3, 5).with_layers(2).with_direction(Direction::Concat);
        let pytorch = Weights::from_fn(&spec, Convention::PyTorch, || awkward_value(rng)).unwrap();
        let onnx = Rnn::new(&spec, &pytorch).unwrap().weights(Convention::Onnx).unwrap();
        let back = Rnn::new(&spec, &onnx).unwrap().weights(Convention::PyTorch).unwrap();
        assert_same_weights(&back, &pytorch, &cell.to_string());
    }
}

#[test]
fn shapes_are_each_systems_own() {
    use Convention::{Keras, MegEngine, OneDnn, Onnx, OpenVino, Paddle, PyTorch};
    let (lstm, lbr) = (Spec::new(Cell::lstm(), 3, 5), Spec::new(Cell::gru_lbr(), 3, 5));
    let projected = Spec::new(Cell::lstm(), 3, 5).with_projection(2);
    let peephole = Spec::premultiplied(Cell::lstm().with_peepholes(), 5);
    let table: [(Convention, &Spec, Role, Option<&[usize]>); 22] = [
        (PyTorch, &lstm, Role::Input, Some(&[20, 3])),
        (PyTorch, &lstm, Role::RecurrentBias, Some(&[20])),
        (PyTorch, &lstm, Role::Projection, None),
        (PyTorch, &projected, Role::Recurrent, Some(&[20, 2])),
        (PyTorch, &projected, Role::Projection, Some(&[2, 5])),
        (Onnx, &lstm, Role::Bias, Some(&[40])),
        (Onnx, &lstm, Role::RecurrentBias, None),
        (Onnx, &peephole, Role::Peephole, Some(&[15])),
        (Keras, &lstm, Role::Input, Some(&[3, 20])),
        (Keras, &lstm, Role::Bias, Some(&[20])),
        (Keras, &lbr, Role::Bias, Some(&[2, 15])),
        (OneDnn, &lstm, Role::Input, Some(&[3, 4, 5])),
        (OneDnn, &lbr, Role::Bias, Some(&[4, 5])),
        (OneDnn, &projected, Role::Projection, Some(&[5, 2])),
        (OneDnn, &peephole, Role::Peephole, Some(&[3, 5])),
        (Paddle, &peephole, Role::Input, None),
        (Paddle, &peephole, Role::Recurrent, Some(&[5, 20])),
        (Paddle, &peephole, Role::Bias, Some(&[1, 35])),
        (Paddle, &peephole, Role::Peephole, None),
        (MegEngine, &lstm, Role::Recurrent, Some(&[20, 5])),
        (OpenVino, &lbr, Role::Input, Some(&[15, 3])),
        (OpenVino, &lbr, Role::Bias, Some(&[20])),
    ];
    for (convention, spec, role, expected) in table {
        assert_eq!(convention.shape(spec, role, 0).unwrap().as_deref(), expected, "{convention:?}'s {role:?}");
    }
}

#[test]
fn upper_layers_take_what_the_stacking_gives_them() {
    for (direction, stacking, inputs) in [
        (Direction::Concat, Stacking::Merged, 10),
        (Direction::Sum, Stacking::Merged, 5),
        (Direction::Concat, Stacking::Independent, 5),
    ] {
        let spec = Spec::new(Cell::lstm(), 3, 5).with_layers(2).with_direction(direction).with_stacking(stacking);
        assert_eq!(Convention::PyTorch.shape(&spec, Role::Input, 1).unwrap(), Some(vec![20, inputs]));
    }
}
