//! Seeded choices of values, cells and stacks.

use std::ops::RangeBounds;

use fastrand::Rng;
use recurra_reference::{Activation, Cell, CellKind, Coupling, Direction, Spec, Stacking};

use super::translate::named_cells;

pub const DIRECTIONS: [Direction; 4] = [Direction::Forward, Direction::Reverse, Direction::Concat, Direction::Sum];

pub trait Sizes {
    /// Unlike `Rng::usize`, it draws the same on every target.
    fn size(&mut self, range: impl RangeBounds<usize>) -> usize;
}

impl Sizes for Rng {
    fn size(&mut self, range: impl RangeBounds<usize>) -> usize {
        let [start, end] = [range.start_bound(), range.end_bound()].map(|bound| bound.map(|&size| size as u64));
        self.u64((start, end)) as usize
    }
}

/// Uniform in `±bound`, and exact in f32 so that the engine and the reference start from the same numbers.
pub fn values(rng: &mut Rng, count: usize, bound: f32) -> Vec<f64> {
    (0..count).map(|_| f64::from((2.0 * rng.f32() - 1.0) * bound)).collect()
}

pub fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.size(..choices.len())]
}

pub fn one_in(rng: &mut Rng, n: usize) -> bool {
    rng.size(..n) == 0
}

/// A small stack with any mix of options.
pub fn spec(rng: &mut Rng) -> Spec {
    // The LSTM has most of the options, so it gets more than its share of draws.
    let named = if one_in(rng, 4) { Cell::new(CellKind::Lstm) } else { pick(rng, &named_cells()) };
    let cell = if one_in(rng, 3) { named } else { with_options(rng, named) };
    let direction = pick(rng, &DIRECTIONS);
    let largest = pick(rng, &[4, 18, 50]);
    Spec {
        cell,
        reverse_cell: (direction.count() == 2 && one_in(rng, 4)).then(|| with_activations(rng, cell)),
        input_size: (!one_in(rng, 5)).then(|| rng.size(1..=largest)),
        hidden_size: rng.size(1..=largest),
        projection: (cell.kind == CellKind::Lstm && one_in(rng, 3)).then(|| rng.size(1..=largest)),
        layers: pick(rng, &[1, 1, 2, 3]),
        direction,
        stacking: pick(rng, &[Stacking::Merged, Stacking::Independent]),
    }
}

fn with_options(rng: &mut Rng, cell: Cell) -> Cell {
    let lstm = cell.kind == CellKind::Lstm;
    Cell {
        gate_clip: one_in(rng, 3).then_some(0.75),
        cell_clip: (lstm && one_in(rng, 3)).then_some(0.375),
        peepholes: lstm && rng.bool(),
        coupling: (lstm && one_in(rng, 3)).then(|| pick(rng, &[Coupling::ForgetFromInput, Coupling::InputFromForget])),
        ..with_activations(rng, cell)
    }
}

fn with_activations(rng: &mut Rng, cell: Cell) -> Cell {
    let mut vary = |used: bool, current| if used && one_in(rng, 3) { pick(rng, &Activation::SAMPLES) } else { current };
    Cell {
        gate_activation: vary(cell.kind != CellKind::Rnn, cell.gate_activation),
        candidate_activation: vary(true, cell.candidate_activation),
        cell_activation: vary(cell.kind == CellKind::Lstm, cell.cell_activation),
        ..cell
    }
}
