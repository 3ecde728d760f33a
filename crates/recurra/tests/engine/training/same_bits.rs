//! What must not change a training step's bits.

use fastrand::Rng;
use recurra::{Gradients, Tape, Workspace};
use recurra_reference::{Cell, CellKind, Direction, Spec};

use super::step::{Step, assert_same_gradients, trainable};
use crate::support::layout::Arranged;
use crate::support::random::Sizes;
use crate::support::{
    Call, Irregular, Layout, Model, Sequences, assert_same_bits, assert_same_outcomes, isas, noise, random,
};

#[test]
fn a_recording_gives_what_an_ordinary_call_does() {
    let rng = &mut Rng::with_seed(1);
    for _ in 0..300 {
        let (spec, call, irregular) = (random::spec(rng), Call::arbitrary(rng), Irregular::arbitrary(rng));
        let [steps, rows] = random::pick(rng, &[[1, 1], [5, 1], [7, 6], [30, 11], [4, 110]]);
        let (model, sequences) = (Model::arbitrary(rng, spec), Sequences::random(rng, spec, steps, rows, irregular));
        let every = random::one_in(rng, 3).then_some(3);
        for isa in isas() {
            let rnn = trainable(&model, isa);
            let found = call.run_with(&rnn, &sequences, |forward| {
                let (mut tape, workspace) = (Tape::new(), &mut Workspace::new().with_threads(call.threads));
                every
                    .into_iter()
                    .fold(forward.record(&mut tape), |call, steps| call.checkpoint_every(steps))
                    .run(workspace)
            });
            assert_same_outcomes(&found, &call.run(&rnn, &sequences), format_args!("{call:?} on {isa}, {sequences}"));
        }
    }
}

#[test]
fn checkpoints_change_no_gradient() {
    let rng = &mut Rng::with_seed(2);
    for _ in 0..40 {
        let (spec, irregular) = (Spec { hidden_size: rng.size(1..20), ..random::spec(rng) }, Irregular::arbitrary(rng));
        let [steps, rows] = random::pick(rng, &[[600, 1], [100, 9], [20, 100]]);
        let (model, sequences) = (Model::random(rng, spec), Sequences::random(rng, spec, steps, rows, irregular));
        let (step, isa) = (Step { checkpoints: None, ..Step::arbitrary(rng) }, random::pick(rng, &isas()));
        let rnn = trainable(&model, isa);
        let expected = step.run(&rnn, &model.weights(), &sequences);
        for every in [1, 7, steps / 2, steps, usize::MAX] {
            let found = Step { checkpoints: Some(every), ..step }.run(&rnn, &model.weights(), &sequences);
            assert_same_gradients(&found, &expected, format_args!("every {every}, {step:?} on {isa}, {sequences}"));
        }
    }
}

#[test]
fn runs_on_several_threads_repeat() {
    let rng = &mut Rng::with_seed(3);
    for (kind, hidden, rows) in [(CellKind::Lstm, 67, 24), (CellKind::Augru, 67, 24), (CellKind::GruLbr, 260, 4)] {
        let spec = Spec { layers: 2, direction: Direction::Concat, ..Spec::new(Cell::new(kind), 30, hidden) };
        let (model, sequences) = (Model::random(rng, spec), Sequences::random(rng, spec, 24, rows, Irregular::ALL));
        let (rnn, weights) = (trainable(&model, *isas().last().unwrap()), model.weights());
        for threads in [2, 3, 8] {
            let step = Step { dropout: (0.5, 1), ..Step::PLAIN.with_threads(threads) };
            let expected = step.run(&rnn, &weights, &sequences);
            // Backward keeps the recording's division of the rows, whatever threads it has.
            for backward_threads in [threads, threads, 1, 5] {
                let found = Step { backward_threads, ..step }.run(&rnn, &weights, &sequences);
                assert_same_gradients(
                    &found,
                    &expected,
                    format_args!("{threads} then {backward_threads} threads, {spec:?}"),
                );
            }
        }
    }
}

#[test]
fn backward_leaves_the_tape_as_it_is() {
    let rng = &mut Rng::with_seed(4);
    let (mut tapes, workspace) = ([Tape::new(), Tape::new()], &mut Workspace::new());
    for _ in 0..50 {
        let spec = random::spec(rng);
        let (model, steps, rows) = (Model::random(rng, spec), rng.size(1..9), rng.size(1..9));
        let sequences = [(); 2].map(|()| Sequences::random(rng, spec, steps, rows, Irregular::ALL));
        let arranged = sequences.each_ref().map(|sequences| Arranged::new(sequences, Layout::BATCH_FIRST));
        let (rnn, batches) = (trainable(&model, random::pick(rng, &isas())), arranged.each_ref().map(Arranged::batch));
        let dy = noise(steps * rows * spec.output_size());
        let backward = |tape: &Tape, workspace: &mut Workspace| {
            let mut gradients = Gradients::zeros_like(&model.weights()).unwrap();
            rnn.backward(&batches[0], tape).output(&dy).weights(&mut gradients).run(workspace).unwrap();
            Vec::from_iter(gradients.iter().flat_map(|(_, values)| values).copied())
        };

        rnn.forward(&batches[0]).record(&mut tapes[0]).run(workspace).unwrap();
        let expected = backward(&tapes[0], workspace);
        rnn.forward(&batches[1]).record(&mut tapes[1]).run(workspace).unwrap();
        assert_same_bits(&backward(&tapes[0], workspace), &expected, &sequences[0]);
    }
}
