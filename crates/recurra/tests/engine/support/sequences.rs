//! The content of a batch, apart from any layout.

use std::fmt;
use std::ops::Range;

use fastrand::Rng;
use recurra_reference::{Spec, State, Token};

use super::random::{Sizes, one_in, values};
use super::{Outcome, translate};

/// The ways in which a batch departs from a full rectangle of ordinary steps.
#[derive(Clone, Copy, Debug)]
pub struct Irregular {
    pub lengths: bool,
    pub mask: bool,
    pub resets: bool,
}

impl Irregular {
    pub const NONE: Self = Self { lengths: false, mask: false, resets: false };
    pub const ALL: Self = Self { lengths: true, mask: true, resets: true };

    pub fn arbitrary(rng: &mut Rng) -> Self {
        Self { lengths: rng.bool(), mask: one_in(rng, 3), resets: one_in(rng, 3) }
    }
}

#[derive(Clone)]
pub struct Row {
    pub tokens: Vec<Token>,
    /// One state per layer and direction.
    pub initial: Vec<State>,
}

#[derive(Clone)]
pub struct Sequences {
    /// The stack that they are shaped for.
    pub spec: Spec,
    /// The length that shorter rows are padded to.
    pub steps: usize,
    pub rows: Vec<Row>,
}

impl Sequences {
    /// Masked tokens hold NaN, which must never reach a result. Lengths are unsorted; some, but not all, may be zero.
    pub fn random(rng: &mut Rng, spec: Spec, steps: usize, rows: usize, irregular: Irregular) -> Self {
        let token = |rng: &mut Rng| {
            let reset = irregular.resets && one_in(rng, 5);
            if irregular.mask && one_in(rng, 4) {
                Token { input: vec![f64::NAN; spec.token_size()], attention: f64::NAN, masked: true, reset }
            } else {
                Token { input: values(rng, spec.token_size(), 1.0), attention: rng.f32().into(), masked: false, reset }
            }
        };
        let state = |rng: &mut Rng| State {
            hidden: values(rng, spec.state_size(), 1.0),
            cell: values(rng, spec.cell_size(), 1.0),
        };
        let never_empty = rng.size(..rows);
        let row = |row: usize| {
            let length = if irregular.lengths { rng.size(usize::from(row == never_empty)..=steps) } else { steps };
            let tokens = (0..length).map(|_| token(rng)).collect();
            Row { tokens, initial: (0..spec.slots()).map(|_| state(rng)).collect() }
        };
        Self { spec, steps, rows: (0..rows).map(row).collect() }
    }

    pub fn lengths(&self) -> Vec<usize> {
        self.rows.iter().map(|row| row.tokens.len()).collect()
    }

    pub fn clear_initial_states(&mut self) {
        for row in &mut self.rows {
            row.initial.fill(self.spec.zero_state());
        }
    }

    /// The initial h and c, each `[L·D, N, ..]`.
    pub fn initial_states(&self) -> (Vec<f32>, Vec<f32>) {
        let states = || (0..self.spec.slots()).flat_map(|slot| self.rows.iter().map(move |row| &row.initial[slot]));
        let hidden = states().flat_map(|state| translate::narrow(&state.hidden)).collect();
        (hidden, states().flat_map(|state| translate::narrow(&state.cell)).collect())
    }

    /// The given rows, in the given order.
    pub fn select(&self, rows: &[usize]) -> Self {
        Self { rows: rows.iter().map(|&row| self.rows[row].clone()).collect(), ..*self }
    }

    /// Their versions with no steps, with empty rows, with every token masked, and with no rows.
    pub fn without_real_steps(&self) -> [Self; 4] {
        let (no_steps, mut all_masked) = (self.window(0..0, None), self.clone());
        all_masked.rows.iter_mut().flat_map(|row| &mut row.tokens).for_each(|token| token.masked = true);
        [no_steps.clone(), Self { steps: self.steps, ..no_steps }, all_masked, self.select(&[])]
    }

    /// A range of steps, starting from the states in which `before` left each row.
    pub fn window(&self, steps: Range<usize>, before: Option<&[Outcome<f32>]>) -> Self {
        let part = |values: &[f32], slot: usize| {
            let width = values.len() / self.spec.slots();
            values[slot * width..][..width].iter().map(|&value| value.into()).collect()
        };
        let row = |(index, row): (usize, &Row)| {
            let tokens = row.tokens.iter().take(steps.end).skip(steps.start).cloned().collect();
            let Some(before) = before else { return Row { tokens, initial: row.initial.clone() } };
            let Outcome { hidden, cell, .. } = &before[index];
            let state = |slot| State { hidden: part(hidden, slot), cell: part(cell, slot) };
            Row { tokens, initial: (0..self.spec.slots()).map(state).collect() }
        };
        Self { spec: self.spec, steps: steps.len(), rows: self.rows.iter().enumerate().map(row).collect() }
    }
}

/// Draws each row: `x` a step, `r` a step with a reset, `.` a masked one.
impl fmt::Display for Sequences {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let glyph = |token: &Token| match token {
            Token { masked: true, .. } => '.',
            Token { reset: true, .. } => 'r',
            _ => 'x',
        };
        write!(f, "{} steps of {} rows", self.steps, self.rows.len())?;
        if self.steps * self.rows.len() <= 200 {
            let rows: Vec<String> = self.rows.iter().map(|row| row.tokens.iter().map(glyph).collect()).collect();
            write!(f, " {rows:?}")?;
        }
        write!(f, " for {:?}", self.spec)
    }
}
