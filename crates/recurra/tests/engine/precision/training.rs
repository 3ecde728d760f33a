//! Training in bf16 and f16.

use fastrand::Rng;
use recurra::{Batch, Cell, Gradients, Precision, Rnn, Spec, Tape, Workspace, bf16};
use recurra_reference::{Activation, CellKind};

use super::{initial_weights, largest_difference, pack};
use crate::support::random::{self, Sizes, pick};
use crate::support::{Irregular, Model, Sequences, assert_refused, noise, tiers, translate};
use crate::training::step::{Step, assert_same_gradients};

const TRAINABLE: [Precision; 4] = [Precision::F16, Precision::Bf32, Precision::Bf16, Precision::Bf16Cell];

/// Compares each gradient with that of f32 on the rounded weights, relative to its largest value.
fn compare(model: &Model, sequences: &Sequences, step: Step) {
    let (spec, weights) = (translate::spec(&model.spec), model.weights());
    for (precision, isa) in TRAINABLE.iter().flat_map(|precision| tiers().into_iter().map(move |isa| (precision, isa)))
    {
        let rnn = pack(&spec, &weights, precision, isa).trainable().unwrap();
        let wide = pack(&spec, &rnn.weights(model.convention).unwrap(), &Precision::F32, isa).trainable().unwrap();
        let [found, expected] = [&rnn, &wide].map(|rnn| step.run(rnn, &weights, sequences));
        let context = format!("{precision} on {isa}, {step:?}, {sequences}");
        if *precision == Precision::F16 {
            assert_same_gradients(&found, &expected, &context);
        }
        for ((name, found), (_, expected)) in found.iter().zip(&expected) {
            let largest = expected.iter().fold(0.1_f32, |largest, value| largest.max(value.abs()));
            let error = largest_difference(found, expected) / largest;
            assert!(error < 0.03, "{error} in the gradient of {name}, {context}");
        }
        assert_same_gradients(&Step { checkpoints: Some(2), ..step }.run(&rnn, &weights, sequences), &found, &context);
    }
}

#[test]
fn gradients_of_any_smooth_stack_stay_near_f32() {
    let rng = &mut Rng::with_seed(50);
    for _ in 0..40 {
        // At a kink, a rounding error changes the slope.
        let spec = random::spec(rng);
        let smooth = recurra_reference::Cell::new(spec.cell.kind);
        let cell = recurra_reference::Cell {
            peepholes: spec.cell.peepholes,
            candidate_activation: Activation::Tanh,
            ..smooth
        };
        let spec = recurra_reference::Spec { cell, reverse_cell: None, ..spec };
        let (steps, rows, irregular) = (rng.size(1..6), pick(rng, &[1, 3, 14]), Irregular::arbitrary(rng));
        let (model, sequences) = (Model::arbitrary(rng, spec), Sequences::random(rng, spec, steps, rows, irregular));
        compare(&model, &sequences, Step::arbitrary(rng));
    }
}

#[test]
fn gradients_across_slabs_spans_and_threads() {
    let rng = &mut Rng::with_seed(51);
    for (kind, inputs, hidden, steps, rows) in [(CellKind::Lstm, 197, 135, 3, 7), (CellKind::GruLbr, 9, 35, 41, 7)] {
        let spec = recurra_reference::Spec::new(recurra_reference::Cell::new(kind), inputs, hidden);
        let (model, sequences) = (Model::random(rng, spec), Sequences::random(rng, spec, steps, rows, Irregular::NONE));
        compare(&model, &sequences, Step::PLAIN.with_threads(2));
    }
}

#[test]
fn gradients_of_deep_sums_on_one_thread() {
    let rng = &mut Rng::with_seed(52);
    for (kind, inputs, hidden, steps, rows) in [(CellKind::Lstm, 65, 70, 3, 19), (CellKind::Gru, 5, 64, 4, 1)] {
        let spec = recurra_reference::Spec::new(recurra_reference::Cell::new(kind), inputs, hidden);
        let (model, sequences) = (Model::random(rng, spec), Sequences::random(rng, spec, steps, rows, Irregular::NONE));
        compare(&model, &sequences, Step::PLAIN);
    }
}

#[test]
fn a_loop_on_bf16_arrays_learns_and_allocates_nothing() {
    let spec = Spec::new(Cell::lstm(), 4, 16);
    let mut weights = initial_weights(&spec);
    let mut gradients = Gradients::zeros_like(&weights).unwrap();
    let mut rnn = Rnn::with_options(&spec, &weights, Precision::Bf16).unwrap().trainable().unwrap();
    let mut input = Vec::from_iter(noise(10 * 3 * 4).into_iter().map(bf16::from_f32));
    let (mut output, mut slopes) = ([bf16::NAN; 10 * 3 * 16], [0.0; 10 * 3 * 16]);
    let (mut tape, mut workspace) = (Tape::new(), Workspace::new());
    for step in 0..300 {
        let allocations = allocation_counter::measure(|| {
            let batch = Batch::time_major(&input, 10, 3);
            rnn.forward(&batch).output(&mut output).record(&mut tape).run(&mut workspace).unwrap();
            slopes = output.map(|value| value.to_f32() - 0.25);
            rnn.backward(&batch, &tape).output(&slopes).weights(&mut gradients).run(&mut workspace).unwrap();
            for ((_, values), (_, gradient)) in weights.iter_mut().zip(gradients.iter()) {
                values.iter_mut().zip(gradient).for_each(|(value, slope)| *value -= 0.05 * slope);
            }
            rnn.repack(&weights).unwrap();
        });
        assert!(step == 0 || allocations.count_total == 0);
    }
    assert!(slopes.iter().map(|error| error * error).sum::<f32>() < 1.0, "{slopes:?}");

    rnn.forward(&Batch::time_major(&input, 10, 3)).record(&mut tape).run(&mut workspace).unwrap();
    input[7] = -input[7];
    assert_refused(rnn.backward(&Batch::time_major(&input, 10, 3), &tape).run(&mut workspace), &["other values"]);
}
