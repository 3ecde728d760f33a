//! Every option, alone and in random mixes, against the reference.

use fastrand::Rng;
use recurra::Convention;
use recurra_reference::{Cell, CellKind, Padding, Spec, Stacking};

use crate::support::random::{self, DIRECTIONS, Sizes};
use crate::support::translate::named_cells;
use crate::support::{Call, Irregular, Layout, Model, Sequences, assert_matches_reference, cells, holds};

#[test]
fn random_mixes() {
    const CASES: u64 = 3000;
    let mut unbounded = 0;
    for seed in 0..CASES {
        let rng = &mut Rng::with_seed(seed);
        let spec = random::spec(rng);
        let model = Model::arbitrary(rng, spec);
        let (steps, rows, irregular) = (rng.size(1..=7), rng.size(1..=10), Irregular::arbitrary(rng));
        let mut sequences = Sequences::random(rng, spec, steps, rows, irregular);
        if random::one_in(rng, 4) {
            sequences.clear_initial_states();
        }
        if model.stays_bounded(&sequences) {
            assert_matches_reference(&model, &sequences, Call::arbitrary(rng));
        } else {
            unbounded += 1;
        }
    }
    assert!(unbounded < CASES / 20, "{unbounded} cases were not compared");
}

#[test]
fn every_activation_in_every_place() {
    let rng = &mut Rng::with_seed(1);
    cells::activated().for_each(|cell| check_cell(rng, cell));
}

#[test]
fn gate_clip_on_every_cell() {
    let rng = &mut Rng::with_seed(2);
    cells::clipped().for_each(|cell| check_cell(rng, cell));
}

#[test]
fn every_mix_of_lstm_options() {
    let rng = &mut Rng::with_seed(3);
    cells::lstm_mixes().for_each(|cell| check_cell(rng, cell));
}

/// Tries a layer narrower than any vector and one wider than all, since they may get different kernels.
fn check_cell(rng: &mut Rng, (cell, projection): (Cell, Option<usize>)) {
    for hidden in [3, 19, 70] {
        let spec = Spec { projection, ..Spec::new(cell, 5, hidden) };
        let model = Model::random(rng, spec);
        for rows in [1, 3] {
            assert_matches_reference(&model, &Sequences::random(rng, spec, 2, rows, Irregular::NONE), Call::PLAIN);
        }
    }
}

#[test]
fn every_cell_in_every_convention() {
    let rng = &mut Rng::with_seed(4);
    let peephole_lstm = Cell { peepholes: true, ..Cell::new(CellKind::Lstm) };
    for &convention in Convention::ALL.iter() {
        let mut held = 0;
        for cell in named_cells().into_iter().chain([peephole_lstm]) {
            for (input_size, projection) in [(Some(5), None), (None, None), (Some(5), Some(3)), (None, Some(3))] {
                let spec = Spec { input_size, projection, ..Spec::premultiplied(cell, 7) };
                if (projection.is_none() || cell.kind == CellKind::Lstm) && holds(convention, &spec) {
                    let model = Model::random_in(rng, spec, convention);
                    assert_matches_reference(&model, &Sequences::random(rng, spec, 3, 2, Irregular::NONE), Call::PLAIN);
                    held += 1;
                }
            }
        }
        assert!(held > 0, "{convention:?} holds nothing");
    }
}

#[test]
fn every_stack_in_every_layout() {
    let rng = &mut Rng::with_seed(5);
    for cell in named_cells() {
        for direction in DIRECTIONS {
            for stacking in [Stacking::Merged, Stacking::Independent] {
                let spec = Spec { layers: 3, direction, stacking, ..Spec::new(cell, 4, 6) };
                let (model, sequences) = (Model::random(rng, spec), Sequences::random(rng, spec, 6, 5, Irregular::ALL));
                for layout in Layout::DENSE {
                    for padding in [Padding::Zero, Padding::Hold] {
                        assert_matches_reference(&model, &sequences, Call { layout, padding, ..Call::PLAIN });
                    }
                }
            }
        }
    }
}

#[test]
fn batches_without_a_real_step() {
    let rng = &mut Rng::with_seed(6);
    for direction in DIRECTIONS {
        let spec = Spec { layers: 2, direction, ..Spec::new(Cell::new(CellKind::Lstm), 4, 6) };
        let (model, full) = (Model::random(rng, spec), Sequences::random(rng, spec, 3, 2, Irregular::NONE));
        for sequences in full.without_real_steps() {
            for layout in [Layout::TIME_MAJOR, Layout::BATCH_FIRST, Layout::Concatenated] {
                for padding in [Padding::Zero, Padding::Hold] {
                    assert_matches_reference(&model, &sequences, Call { layout, padding, ..Call::PLAIN });
                }
            }
        }
    }
}
