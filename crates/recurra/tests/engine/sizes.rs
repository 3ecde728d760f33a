//! Sizes below, at and above each block of the kernels, against the reference.

use std::collections::BTreeSet;

use fastrand::Rng;
use recurra_reference::{Cell, CellKind, Direction, Spec};

use crate::support::random::DIRECTIONS;
use crate::support::translate::named_cells;
use crate::support::{Call, Irregular, Model, Sequences, around, assert_matches_reference, cells};

/// Around 1 to 12 vectors of 4, 8 and 16 lanes, the widest that a tile gets, and around the longest block of a sum.
fn widths() -> BTreeSet<usize> {
    around([4, 8, 16].into_iter().flat_map(|lanes| (1..=12).map(move |vectors| lanes * vectors)).chain([1, 256]))
}

fn check(rng: &mut Rng, model: &Model, steps: usize, rows: usize, irregular: Irregular) {
    assert_matches_reference(model, &Sequences::random(rng, model.spec, steps, rows, irregular), Call::PLAIN);
}

#[test]
fn hidden_sizes() {
    let rng = &mut Rng::with_seed(1);
    for cell in named_cells() {
        for hidden in widths() {
            let model = Model::random(rng, Spec::new(cell, 3, hidden));
            // Fewer rows get wider tiles.
            for rows in [1, 2, 3, 7] {
                check(rng, &model, 2, rows, Irregular::NONE);
            }
        }
    }
}

#[test]
fn premultiplied_hidden_sizes() {
    let rng = &mut Rng::with_seed(2);
    for cell in cells::structures() {
        for hidden in around([1, 4, 8, 16, 32, 48, 64]) {
            let model = Model::random(rng, Spec { direction: Direction::Concat, ..Spec::premultiplied(cell, hidden) });
            for rows in [1, 7] {
                check(rng, &model, 3, rows, Irregular::NONE);
            }
        }
    }
}

#[test]
fn projection_sizes() {
    let rng = &mut Rng::with_seed(3);
    let lstm = Cell { peepholes: true, ..Cell::new(CellKind::Lstm) };
    for width in widths() {
        for (hidden, projection) in [(21, width), (width, 5)] {
            let model = Model::random(rng, Spec { projection: Some(projection), ..Spec::new(lstm, 3, hidden) });
            for rows in [1, 2, 7] {
                check(rng, &model, 2, rows, Irregular::NONE);
            }
        }
    }
}

#[test]
fn input_sizes() {
    let rng = &mut Rng::with_seed(4);
    for cell in named_cells() {
        for input in around([1, 4, 8, 16, 64, 96, 128, 192, 256, 512]) {
            for hidden in [3, 35] {
                let model = Model::random(rng, Spec::new(cell, input, hidden));
                for (steps, rows) in [(1, 1), (5, 1), (2, 13)] {
                    check(rng, &model, steps, rows, Irregular::NONE);
                }
            }
        }
    }
}

#[test]
fn row_tiles() {
    let rng = &mut Rng::with_seed(5);
    for cell in named_cells() {
        for hidden in [3, 16, 67] {
            let model = Model::random(rng, Spec::new(cell, 5, hidden));
            for rows in 1..=19 {
                check(rng, &model, 2, rows, Irregular::NONE);
            }
        }
    }
}

#[test]
fn batch_bands() {
    let rng = &mut Rng::with_seed(6);
    for cell in cells::structures() {
        for rows in around([32, 48, 64, 96, 128, 192, 256]) {
            let direction = DIRECTIONS[rows % DIRECTIONS.len()];
            let model = Model::random(rng, Spec { layers: 2, direction, ..Spec::new(cell, 3, 9) });
            check(rng, &model, 2, rows, Irregular::NONE);
            check(rng, &model, 3, rows, Irregular::ALL);
        }
    }
}

#[test]
fn time_chunks() {
    let rng = &mut Rng::with_seed(7);
    for cell in cells::structures() {
        for rows in [1, 2, 5] {
            for steps in around([32, 64, 128, 256, 512].map(|tokens| tokens / rows)) {
                let direction = DIRECTIONS[steps % DIRECTIONS.len()];
                let model = Model::random(rng, Spec { layers: 2, direction, ..Spec::new(cell, 3, 9) });
                check(rng, &model, steps, rows, Irregular::NONE);
                check(rng, &model, steps, rows, Irregular::ALL);
            }
        }
    }
}

/// Layers whose weights outgrow the caches, and whose sums, rows and steps are all cut into blocks at once.
#[test]
fn large_layers() {
    let rng = &mut Rng::with_seed(8);
    for cell in cells::structures() {
        let model = Model::random(rng, Spec::new(cell, 259, 515));
        check(rng, &model, 4, 1, Irregular::NONE);
        check(rng, &model, 2, 35, Irregular::NONE);
    }
}
