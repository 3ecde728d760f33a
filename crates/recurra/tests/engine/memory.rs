//! The size of packed weights and of the workspace.

use fastrand::Rng;
use recurra::{Convention, Rnn, Role, Workspace};
use recurra_reference::{Cell, CellKind, Direction, Spec};

use crate::support::random::Sizes;
use crate::support::translate::named_cells;
use crate::support::{Call, Irregular, Model, Sequences, assert_same_outcomes, isas, random};

/// The bytes of a stack's weights, counting both biases, which the engine keeps.
fn raw_bytes(rnn: &Rnn) -> usize {
    let convention = if rnn.spec().projection().is_some() { Convention::PyTorch } else { Convention::Onnx };
    let weights = rnn.weights(convention).unwrap();
    Role::ALL.iter().flat_map(|&role| weights.pieces(role)).map(size_of_val).sum()
}

#[test]
fn packed_weights_are_raw_plus_vector_padding() {
    /// The widest vector, in lanes.
    const LANES: usize = 16;
    let rng = &mut Rng::with_seed(1);
    let projected = Spec { projection: Some(48), ..Spec::new(Cell::new(CellKind::Lstm), 100, 1) };
    for spec in named_cells().into_iter().map(|cell| Spec::new(cell, 100, 1)).chain([projected]) {
        for hidden_size in [16, 40, 80, 129, 256] {
            let spec = Spec { hidden_size, layers: 2, direction: Direction::Concat, ..spec };
            let model = Model::random(rng, spec);
            for isa in isas() {
                let rnn = model.rnn(isa);
                let (raw, packed) = (raw_bytes(&rnn), rnn.packed_bytes());
                let padded_size = hidden_size.next_multiple_of(LANES);
                // Beside the two biases as given, there is room for their sum.
                let summed_biases = spec.slots() * 4 * padded_size * size_of::<f32>();
                let bound = raw * padded_size / hidden_size + summed_biases;
                assert!((raw..=bound).contains(&packed), "{raw} bytes packed into {packed} on {isa}, {spec:?}");
            }
        }
    }
}

#[test]
fn workspace_of_one_direction_stops_growing_with_steps() {
    let rng = &mut Rng::with_seed(2);
    for cell in named_cells() {
        for (direction, layers) in [(Direction::Forward, 1), (Direction::Forward, 3), (Direction::Reverse, 3)] {
            let model = Model::random(rng, Spec { direction, layers, ..Spec::new(cell, 20, 40) });
            for isa in isas() {
                let rnn = model.rnn(isa);
                for (rows, threads) in [(1, 1), (5, 1), (300, 1), (1, 4), (300, 4)] {
                    let [long, endless] =
                        [10_000, 200_000_000].map(|steps| rnn.workspace_size(steps, rows, threads).unwrap());
                    assert_eq!(long, endless, "{rows} rows, {threads} threads on {isa}, {:?}", model.spec);
                }
            }
        }
    }
}

#[test]
fn workspace_size_never_shrinks_as_the_batch_grows() {
    const SIZES: [usize; 19] = [0, 1, 2, 3, 5, 7, 8, 13, 31, 32, 33, 64, 85, 86, 128, 129, 256, 257, 600];
    let rng = &mut Rng::with_seed(3);
    for _ in 0..30 {
        let spec = Spec { hidden_size: random::pick(rng, &[3, 40, 200]), ..random::spec(rng) };
        let model = Model::random(rng, spec);
        for isa in isas() {
            let rnn = model.rnn(isa);
            for threads in [1, 2, 8] {
                let size = |steps, rows| rnn.workspace_size(steps, rows, threads).unwrap();
                for fixed in SIZES {
                    let context = format!("{threads} threads on {isa}, {spec:?}");
                    assert!(SIZES.map(|steps| size(steps, fixed)).is_sorted(), "{fixed} rows, {context}");
                    assert!(SIZES.map(|rows| size(fixed, rows)).is_sorted(), "{fixed} steps, {context}");
                }
            }
        }
    }
}

#[test]
fn a_workspace_serves_every_smaller_batch_and_keeps_nothing_from_the_last() {
    let rng = &mut Rng::with_seed(4);
    for _ in 0..25 {
        let spec = random::spec(rng);
        let model = Model::random(rng, spec);
        for isa in isas() {
            let (rnn, threads) = (model.rnn(isa), random::pick(rng, &[1, 2]));
            let mut memory = vec![0xff; rnn.workspace_size(40, 20, threads).unwrap()];
            let mut workspace = Workspace::borrowed(&mut memory).with_threads(threads);
            for (steps, rows) in [(40, 20), (1, 1), (40, 1), (1, 20), (39, 7), (13, 19)] {
                let (call, irregular) = (Call { threads: 1, ..Call::arbitrary(rng) }, Irregular::arbitrary(rng));
                let sequences = Sequences::random(rng, spec, steps, rows, irregular);
                let found = call.run_in(&rnn, &sequences, &mut workspace);
                assert_same_outcomes(
                    &found,
                    &call.run(&rnn, &sequences),
                    format_args!("{call:?} on {isa}, {sequences}"),
                );
            }
        }
    }
}

#[test]
fn an_owned_workspace_serves_any_stack() {
    let rng = &mut Rng::with_seed(5);
    let mut workspace = Workspace::new();
    for _ in 0..50 {
        let (spec, steps, rows) = (random::spec(rng), rng.size(1..9), rng.size(1..9));
        let (model, sequences) = (Model::random(rng, spec), Sequences::random(rng, spec, steps, rows, Irregular::ALL));
        for isa in isas() {
            let rnn = model.rnn(isa);
            let found = Call::PLAIN.run_in(&rnn, &sequences, &mut workspace);
            assert_same_outcomes(&found, &Call::PLAIN.run(&rnn, &sequences), format_args!("{isa}, {sequences}"));
        }
    }
}
