//! The size of a tape and its workspace, and what a step allocates.

use allocation_counter::measure;
use fastrand::Rng;
use recurra::{Batch, Cell, Convention, Direction, Gradients, Rnn, Spec, Stacking, Tape, Weights, Workspace};

use super::step::trainable;
use crate::support::{Model, isas, noise, random, seeded};

const DIRECTIONS: [Direction; 3] = [Direction::Forward, Direction::Concat, Direction::Sum];

/// The values of tape, and of workspace, that one more token takes in a long batch.
fn per_token(rnn: &Rnn, checkpoints: Option<usize>) -> [f64; 2] {
    const TOKENS: usize = 10 * 5000;
    let [short, long] = [5000, 10_000].map(|steps| rnn.training_size(steps, 10, 4, checkpoints).unwrap());
    [long.tape - short.tape, long.workspace - short.workspace].map(|bytes| bytes as f64 / (4 * TOKENS) as f64)
}

#[test]
fn the_tape_follows_the_documented_formula() {
    let lstm = Spec::new(Cell::lstm().with_peepholes(), 3, 21).with_projection(10);
    for (spec, values) in
        [(lstm, 5 * 21 + 10), (Spec::new(Cell::gru(), 3, 21), 5 * 21), (Spec::new(Cell::augru_lbr(), 3, 21), 5 * 21)]
    {
        let rnn = seeded(spec.with_layers(3)).trainable().unwrap();
        assert_eq!(per_token(&rnn, None)[0], f64::from(3 * values), "{spec:?}");
    }
    assert_eq!(per_token(&seeded(lstm.with_layers(3)).trainable().unwrap(), Some(100))[0], 3.0 * 31.0 / 100.0);
}

#[test]
fn an_lstm_takes_at_most_seven_vectors_for_each_token_and_slot() {
    for hidden in [2, 3, 12, 17, 64] {
        for (layers, direction) in (1..=5).flat_map(|layers| DIRECTIONS.map(|direction| (layers, direction))) {
            let spec = Spec::new(Cell::lstm(), 200, hidden).with_layers(layers).with_direction(direction);
            let values: f64 = per_token(&seeded(spec).trainable().unwrap(), None).iter().sum();
            assert!(values <= (7 * hidden * layers * direction.count()) as f64, "{values} values, {spec:?}");
        }
    }
}

#[test]
#[cfg_attr(target_pointer_width = "32", ignore = "its sizes need 64 bits")]
fn checkpoints_make_a_long_step_small() {
    for direction in DIRECTIONS {
        let spec = Spec::new(Cell::lstm(), 8, 64).with_layers(3).with_direction(direction);
        let saving = |spec| {
            let rnn = seeded(spec).trainable().unwrap();
            let [whole, sparse] = [None, Some(300)].map(|every| rnn.training_size(100_000, 16, 1, every).unwrap());
            (whole.tape + whole.workspace) / (sparse.tape + sparse.workspace)
        };
        assert!(saving(spec.with_stacking(Stacking::Independent)) >= 100, "{spec:?}");
        assert!(saving(spec) >= 4, "{spec:?}");
    }
}

#[test]
#[cfg_attr(target_pointer_width = "32", ignore = "its sizes need 64 bits")]
fn sizes_never_shrink_as_the_batch_or_the_threads_grow() {
    const SIZES: [usize; 15] = [0, 1, 2, 3, 5, 8, 15, 16, 32, 33, 64, 96, 97, 257, 600];
    let rng = &mut Rng::with_seed(1);
    for _ in 0..30 {
        let spec = recurra_reference::Spec { hidden_size: random::pick(rng, &[3, 40, 200]), ..random::spec(rng) };
        let rnn = trainable(&Model::random(rng, spec), random::pick(rng, &isas()));
        let (every, threads) = (random::pick(rng, &[None, Some(1), Some(20)]), random::pick(rng, &[1, 2, 8]));
        let assert_sorted = |shape: &dyn Fn(usize) -> [usize; 3]| {
            let sizes =
                SIZES.map(shape).map(|[steps, rows, threads]| rnn.training_size(steps, rows, threads, every).unwrap());
            assert!(sizes.is_sorted_by(|a, b| a.tape <= b.tape && a.workspace <= b.workspace), "{sizes:?}, {spec:?}");
        };
        for fixed in SIZES {
            assert_sorted(&|steps| [steps, fixed, threads]);
            assert_sorted(&|rows| [fixed, rows, threads]);
            assert_sorted(&|threads| [100, fixed, threads]);
        }
    }
}

#[test]
fn a_ragged_batch_takes_tape_only_for_its_real_tokens() {
    let (rnn, input) = (seeded(Spec::new(Cell::lstm(), 1, 32)).trainable().unwrap(), noise(2000 * 20));
    let (lengths, mut workspace) =
        (Vec::from_iter((0..20).map(|row| if row == 0 { 2000 } else { 10 })), Workspace::new());
    let mut memory = vec![0; rnn.training_size(110, 20, 1, None).unwrap().tape];
    let batch = Batch::time_major(&input, 2000, 20).with_lengths(&lengths);
    assert_eq!(rnn.forward(&batch).record(&mut Tape::borrowed(&mut memory)).run(&mut workspace), Ok(()));
}

#[test]
fn a_whole_step_allocates_nothing() {
    let (steps, rows) = (9, 120);
    let (input, attention) = (noise(steps * rows * 5), noise(steps * rows));
    let flags = Vec::from_iter(attention.iter().map(|&value| value > -0.5));
    for (&(_, cell), convention) in Cell::NAMED.iter().zip([Convention::Keras, Convention::Onnx].into_iter().cycle()) {
        for (direction, every) in DIRECTIONS.into_iter().zip([Some(4), None, Some(1)]) {
            let spec = Spec::new(cell, 5, 20).with_layers(3).with_direction(direction);
            let mut weights = Weights::from_fn(&spec, convention, || 0.01).unwrap();
            let (mut rnn, mut gradients) =
                (seeded(spec).trainable().unwrap(), Gradients::zeros_like(&weights).unwrap());
            let size = rnn.training_size(steps, rows, 1, every).unwrap();
            let (mut tape, mut scratch) = (vec![0; size.tape], vec![0; size.workspace]);
            let (mut output, mut dx) = (vec![0.0; steps * rows * spec.output_size()], input.clone());
            let allocations = measure(|| {
                let (mut tape, workspace) = (Tape::borrowed(&mut tape), &mut Workspace::borrowed(&mut scratch));
                let batch = Batch::time_major(&input, steps, rows).with_mask(&flags);
                let batch = if cell.kind().has_attention() { batch.with_attention(&attention) } else { batch };
                let recording = rnn.forward(&batch).output(&mut output).record(&mut tape).dropout(0.5, 1);
                every.into_iter().fold(recording, |call, steps| call.checkpoint_every(steps)).run(workspace).unwrap();
                rnn.backward(&batch, &tape)
                    .output(&output)
                    .input(&mut dx)
                    .weights(&mut gradients)
                    .run(workspace)
                    .unwrap();
                weights.iter_mut().zip(gradients.iter()).for_each(|((_, values), (_, slopes))| values[0] -= slopes[0]);
                rnn.repack(&weights).unwrap();
            });
            assert_eq!(allocations.count_total, 0, "{spec:?}");
        }
    }
}
