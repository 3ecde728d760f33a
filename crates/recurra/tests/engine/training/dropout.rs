//! Dropout between layers.

use recurra::{Activation, Batch, Cell, Convention, Rnn, Role, Spec, Tape, Weights, Workspace};

use super::step::dropout_factor;
use crate::support::{assert_close, assert_same_bits};

const WIDTH: usize = 33;
const STEPS: usize = 50;
const ROWS: usize = 40;

/// The output of `layers` layers that pass their input on, given ones: the product of their masks.
fn masks(layers: usize, probability: f32, seed: u64, threads: usize) -> Vec<f32> {
    let identity = Vec::from_iter((0..WIDTH * WIDTH).map(|at| f32::from(at % (WIDTH + 1) == 0)));
    let weights = Weights::new(Convention::PyTorch).with(Role::Input, identity.repeat(layers));
    let weights = weights.with(Role::Recurrent, vec![0.0; layers * WIDTH * WIDTH]);
    let spec = Spec::new(Cell::rnn(Activation::Identity), WIDTH, WIDTH).with_layers(layers);
    let (rnn, input) = (Rnn::new(&spec, &weights).unwrap().trainable().unwrap(), vec![1.0; STEPS * ROWS * WIDTH]);
    let (batch, mut output, mut tape) = (Batch::time_major(&input, STEPS, ROWS), input.clone(), Tape::new());
    let recording = rnn.forward(&batch).output(&mut output).record(&mut tape).dropout(probability, seed);
    recording.run(&mut Workspace::new().with_threads(threads)).unwrap();
    output
}

/// The count must be within five standard deviations of its mean.
#[track_caller]
fn assert_share(trials: impl Iterator<Item = bool>, probability: f64) {
    let (count, total) = trials.fold((0.0, 0.0), |(count, total), hit| (count + f64::from(hit), total + 1.0));
    let deviation = (total * probability * (1.0 - probability)).sqrt();
    assert!((count - total * probability).abs() <= 5.0 * deviation, "{count} of {total}, for {probability}");
}

#[test]
fn drops_its_share_and_scales_the_rest() {
    for probability in [0.0, 0.1, 0.5, 0.9, 1.0] {
        let found = masks(2, probability, 7, 1);
        assert_share(found.iter().map(|&value| value == 0.0), probability.into());
        let factor =
            |at: usize| dropout_factor((probability, 7), [1, 0, at / WIDTH % ROWS, at / WIDTH / ROWS], at % WIDTH);
        assert_close(&found, &Vec::from_iter((0..found.len()).map(factor)), 1e-6, probability);
    }
}

#[test]
fn masks_are_independent() {
    let found = masks(2, 0.5, 0, 1);
    for neighbour in [1, 2, WIDTH, WIDTH * ROWS] {
        assert_share(found.iter().zip(&found[neighbour..]).map(|(a, b)| a == b), 0.5);
    }
    assert_share(found.iter().zip(&masks(2, 0.5, 1, 1)).map(|(a, b)| a == b), 0.5);
    assert_share(masks(3, 0.5, 0, 1).iter().map(|&value| value != 0.0), 0.25);
}

#[test]
fn threads_change_nothing() {
    for threads in [2, 3, 8] {
        assert_same_bits(&masks(3, 0.3, 5, threads), &masks(3, 0.3, 5, 1), threads);
    }
}

#[test]
fn a_single_layer_has_none() {
    assert!(masks(1, 0.9, 0, 1).iter().all(|&value| value == 1.0));
}
