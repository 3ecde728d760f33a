//! The gradients of every option, alone and in random mixes, against the reference.

use fastrand::Rng;
use recurra::{Convention, Gradients, Tape, Workspace};
use recurra_reference::{Cell, CellKind, Padding, Spec, Stacking};

use super::step::{Step, assert_same_gradients, trainable};
use crate::support::layout::Arranged;
use crate::support::random::{self, DIRECTIONS, Sizes};
use crate::support::translate::named_cells;
use crate::support::{Call, Irregular, Layout, Model, Sequences, assert_same_bits, cells, holds, isas, noise};

#[test]
fn random_mixes() {
    const CASES: u64 = 2000;
    let mut unbounded = 0;
    for seed in 0..CASES {
        let rng = &mut Rng::with_seed(seed);
        let spec = random::spec(rng);
        let model = Model::arbitrary(rng, spec);
        let (steps, rows, irregular) = (rng.size(1..=7), rng.size(1..=8), Irregular::arbitrary(rng));
        let sequences = Sequences::random(rng, spec, steps, rows, irregular);
        if model.stays_bounded(&sequences) {
            Step::arbitrary(rng).assert_matches_reference(&model, &sequences);
        } else {
            unbounded += 1;
        }
    }
    assert!(unbounded < CASES / 20, "{unbounded} cases were not compared");
}

#[test]
fn each_activation_and_option() {
    let rng = &mut Rng::with_seed(1);
    for (cell, projection) in cells::activated().chain(cells::clipped()).chain(cells::lstm_mixes()) {
        // Narrower than any vector, and two whole vectors of the widest with a part of a third.
        for hidden in [3, 37] {
            let spec = Spec { projection, ..Spec::new(cell, 5, hidden) };
            let (model, sequences) = (Model::random(rng, spec), Sequences::random(rng, spec, 2, 3, Irregular::NONE));
            Step::PLAIN.assert_matches_reference(&model, &sequences);
        }
    }
}

#[test]
fn every_stack_in_every_layout() {
    let rng = &mut Rng::with_seed(2);
    for cell in named_cells() {
        for direction in DIRECTIONS {
            for stacking in [Stacking::Merged, Stacking::Independent] {
                let spec = Spec { layers: 4, direction, stacking, ..Spec::new(cell, 4, 6) };
                let (model, sequences) = (Model::random(rng, spec), Sequences::random(rng, spec, 6, 5, Irregular::ALL));
                for layout in Layout::DENSE {
                    for padding in [Padding::Zero, Padding::Hold] {
                        let step =
                            Step { call: Call { layout, padding, ..Call::PLAIN }, dropout: (0.25, 3), ..Step::PLAIN };
                        step.assert_matches_reference(&model, &sequences);
                    }
                }
            }
        }
    }
}

#[test]
fn batches_without_a_real_step() {
    let rng = &mut Rng::with_seed(3);
    for direction in DIRECTIONS {
        let spec = Spec { layers: 2, direction, ..Spec::new(Cell::new(CellKind::Lstm), 4, 6) };
        let (model, full) = (Model::random(rng, spec), Sequences::random(rng, spec, 3, 2, Irregular::NONE));
        for sequences in full.without_real_steps() {
            for (padding, checkpoints) in [(Padding::Zero, None), (Padding::Hold, Some(2))] {
                let step = Step { call: Call { padding, ..Call::PLAIN }, checkpoints, ..Step::PLAIN };
                if sequences.rows.is_empty() {
                    let found = step.run(&trainable(&model, isas()[0]), &model.weights(), &sequences);
                    assert!(found.iter().flat_map(|(_, values)| values).all(|&value| value == 0.0));
                } else {
                    step.assert_matches_reference(&model, &sequences);
                }
            }
        }
    }
}

/// The weights come in one convention and the gradients go out in another, as pieces or stacked.
#[test]
fn gradients_in_every_convention() {
    let rng = &mut Rng::with_seed(4);
    for cell in named_cells().into_iter().chain([Cell { peepholes: true, ..Cell::new(CellKind::Lstm) }]) {
        let spec = Spec { layers: 2, direction: DIRECTIONS[2], ..Spec::new(cell, 5, 7) };
        let sequences = Sequences::random(rng, spec, 3, 2, Irregular::NONE);
        for &convention in Convention::ALL.iter().filter(|&&convention| holds(convention, &spec)) {
            let model = Model::random_in(rng, spec, convention);
            Step::PLAIN.assert_matches_reference(&model, &sequences);
            let rnn = trainable(&model, isas()[0]);
            let expected = Step::PLAIN.run(&rnn, &model.weights(), &sequences);

            // These two hold both biases, so no sum is rounded on the way.
            let other =
                if convention == Convention::Onnx && !cell.peepholes { Convention::PyTorch } else { Convention::Onnx };
            let other = rnn.weights(if holds(other, &spec) { other } else { Convention::Onnx }).unwrap();
            let rnn = recurra::Rnn::with_options(rnn.spec(), &other, rnn.isa()).unwrap().trainable().unwrap();
            let found = Step::PLAIN.run(&rnn, &model.stacked_weights(), &sequences);
            assert_same_gradients(&found, &expected, format_args!("{convention:?}, {spec:?}"));
        }
    }
}

#[test]
fn any_gradient_can_be_had_alone_or_accumulated() {
    let rng = &mut Rng::with_seed(5);
    let peeping =
        Spec { projection: Some(4), ..Spec::new(Cell { peepholes: true, ..Cell::new(CellKind::Lstm) }, 5, 7) };
    let of_kind = |kind| Spec::new(Cell::new(kind), 5, 7);
    for (spec, convention) in [
        (peeping, Convention::OneDnn),
        (of_kind(CellKind::GruLbr), Convention::PyTorch),
        (of_kind(CellKind::Gru), Convention::Onnx),
    ] {
        let spec = Spec { layers: 2, ..spec };
        let (model, sequences) =
            (Model::random_in(rng, spec, convention), Sequences::random(rng, spec, 4, 3, Irregular::ALL));
        let (arranged, dy) = (Arranged::new(&sequences, Layout::TIME_MAJOR), noise(12 * spec.output_size()));
        for isa in isas() {
            let (rnn, batch, mut tape, workspace) =
                (trainable(&model, isa), arranged.batch(), Tape::new(), &mut Workspace::new());
            rnn.forward(&batch).record(&mut tape).run(workspace).unwrap();
            let (mut all, mut dx) = (Gradients::zeros_like(&model.stacked_weights()).unwrap(), [0.0; 12 * 5]);
            rnn.backward(&batch, &tape).output(&dy).input(&mut dx).weights(&mut all).run(workspace).unwrap();

            let mut alone = [f32::NAN; 12 * 5];
            rnn.backward(&batch, &tape).output(&dy).input(&mut alone).run(workspace).unwrap();
            assert_same_bits(&alone, &dx, "the input alone");
            for (role, expected) in all.iter() {
                let mut found = vec![1.0; expected.len()];
                let mut one = Gradients::new(convention).with(role, &mut found);
                let workspace = &mut Workspace::new();
                rnn.backward(&batch, &tape).output(&dy).accumulate_weights(&mut one).run(workspace).unwrap();
                assert_same_bits(&found, &Vec::from_iter(expected.iter().map(|value| 1.0 + value)), role);
                assert!(expected.iter().any(|&value| value != 0.0));
            }
        }
    }
}

#[test]
fn a_stride_of_zero_repeats_the_gradient_of_the_output() {
    let rnn = crate::support::seeded(recurra::Spec::new(recurra::Cell::gru(), 2, 3)).trainable().unwrap();
    let (input, mut tape, workspace) = (noise(4 * 5 * 2), Tape::new(), &mut Workspace::new());
    let (batch, [mut found, mut expected]) = (recurra::Batch::time_major(&input, 4, 5), [[0.0; 40]; 2]);
    rnn.forward(&batch).record(&mut tape).run(workspace).unwrap();
    rnn.backward(&batch, &tape).output(&[1.0, 2.0, 3.0].repeat(20)).input(&mut expected).run(workspace).unwrap();
    rnn.backward(&batch, &tape).output(&[1.0, 2.0, 3.0]).output_strides(0, 0).input(&mut found).run(workspace).unwrap();
    assert_same_bits(&found, &expected, "the gradient of the input");
}
