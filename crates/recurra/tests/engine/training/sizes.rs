//! Gradients at sizes below, at and above each block of the kernels and the driver, against the reference.

use fastrand::Rng;
use recurra_reference::{Cell, CellKind, Direction, Spec, Stacking};

use super::step::Step;
use crate::support::{Irregular, Model, Sequences, around, cells};

fn check(rng: &mut Rng, spec: Spec, [steps, rows]: [usize; 2], irregular: Irregular, step: Step) {
    step.assert_matches_reference(&Model::random(rng, spec), &Sequences::random(rng, spec, steps, rows, irregular));
}

#[test]
fn around_vectors_and_tiles() {
    let rng = &mut Rng::with_seed(1);
    for cell in cells::structures() {
        for (hidden, rows) in around([1, 4, 6, 8, 16, 32, 48, 64]).into_iter().zip([1, 2, 5, 7, 13].into_iter().cycle())
        {
            check(rng, Spec::new(cell, 66 - hidden, hidden), [2, rows], Irregular::NONE, Step::PLAIN);
        }
    }
}

/// Around the inputs that a product for the weights takes at once, and the terms in a slab of a transpose.
#[test]
fn wide_layers() {
    let rng = &mut Rng::with_seed(2);
    for cell in cells::structures() {
        for hidden in around([128, 192, 256]).into_iter().chain([520]) {
            check(rng, Spec::new(cell, 600 - hidden, hidden), [2, 1 + hidden % 8], Irregular::NONE, Step::PLAIN);
        }
    }
}

#[test]
fn projections_and_premultiplied_input() {
    let rng = &mut Rng::with_seed(3);
    for size in around([1, 8, 16, 64]) {
        let lstm = Spec::new(Cell { peepholes: true, ..Cell::new(CellKind::Lstm) }, 3, 21);
        check(rng, Spec { projection: Some(size), layers: 2, ..lstm }, [3, 3], Irregular::NONE, Step::PLAIN);
        for cell in cells::structures() {
            let spec = Spec { direction: Direction::Concat, ..Spec::premultiplied(cell, size) };
            check(rng, spec, [3, 3], Irregular::NONE, Step::PLAIN);
        }
    }
}

#[test]
fn across_spans_bands_and_checkpoints() {
    let rng = &mut Rng::with_seed(4);
    let shapes = [[255, 1], [257, 1], [700, 1], [90, 7], [9, 95], [9, 97], [6, 200]];
    for (cell, direction) in
        cells::structures().zip([Direction::Sum, Direction::Concat, Direction::Reverse, Direction::Concat])
    {
        for shape in shapes {
            for (irregular, checkpoints) in
                [(Irregular::NONE, None), (Irregular::ALL, None), (Irregular::ALL, Some(shape[0] / 3))]
            {
                let step = Step { checkpoints, dropout: (0.25, 1), ..Step::PLAIN };
                check(rng, Spec { layers: 2, direction, ..Spec::new(cell, 3, 5) }, shape, irregular, step);
            }
        }
    }
}

/// Large enough for threads to split the rows, the directions, and the hidden units.
#[test]
fn on_several_threads() {
    let rng = &mut Rng::with_seed(5);
    for (cell, threads) in cells::structures().zip([2, 3, 4, 7]) {
        for (hidden, shape, direction) in
            [(20, [30, 40], Direction::Concat), (20, [8, 230], Direction::Sum), (330, [3, 5], Direction::Forward)]
        {
            for stacking in [Stacking::Merged, Stacking::Independent].into_iter().take(direction.count()) {
                let projection = (cell.kind == CellKind::Lstm).then_some(hidden - 3);
                let spec = Spec { layers: 3, direction, stacking, projection, ..Spec::new(cell, hidden + 9, hidden) };
                let step = Step { dropout: (0.25, 1), ..Step::PLAIN.with_threads(threads) };
                check(rng, spec, shape, Irregular::ALL, step);
            }
        }
    }
}

#[test]
fn a_long_sum_keeps_its_accuracy() {
    let rng = &mut Rng::with_seed(6);
    check(rng, Spec::new(Cell::new(CellKind::Lstm), 1, 2), [20_000, 5], Irregular::NONE, Step::PLAIN);
}
