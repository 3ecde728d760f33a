//! Values that a model gives in pieces of its own, until they are asked for.

use anyhow::Result;

pub(super) struct Pending {
    piece: Vec<f32>,
    /// The values of the piece that are used up. At first that is those to pass over, which may be more.
    used: usize,
}

impl Pending {
    /// The first `count` values are left out.
    pub(super) fn skipping(count: usize) -> Self {
        Self { piece: Vec::new(), used: count }
    }

    /// Begins with a piece that is there already.
    pub(super) fn starting_with(self, piece: Vec<f32>) -> Self {
        Self { piece, ..self }
    }

    /// Fills `values`, and has `next` replace the piece whenever that is used up.
    pub(super) fn read(
        &mut self,
        mut values: &mut [f32],
        mut next: impl FnMut(&mut Vec<f32>) -> Result<()>,
    ) -> Result<()> {
        while !values.is_empty() {
            let Some(left @ 1..) = self.piece.len().checked_sub(self.used) else {
                self.used -= self.piece.len();
                next(&mut self.piece)?;
                continue;
            };
            let (taken, rest) = values.split_at_mut(left.min(values.len()));
            taken.copy_from_slice(&self.piece[self.used..][..taken.len()]);
            (self.used, values) = (self.used + taken.len(), rest);
        }
        Ok(())
    }
}
