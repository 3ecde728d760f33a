//! The forward call of a training step.

use crate::backend::require_cpu;
use crate::driver::training::{self, Settings};
use crate::dropout::Dropout;
use crate::error::Result;
use crate::forward::Forward;
use crate::tape::Tape;
use crate::workspace::Workspace;

/// A [`Forward`] call that also fills a [`Tape`]. Without dropout, its results have the same bits as an ordinary
/// call's.
#[derive(Debug)]
#[must_use = "a call does nothing until it is run"]
pub struct Recording<'a, 't> {
    pub(crate) forward: Forward<'a>,
    pub(crate) tape: &'a mut Tape<'t>,
    pub(crate) settings: Settings,
}

impl Recording<'_, '_> {
    /// Zeroes each input of every layer but the first with this `probability`, and divides the rest by
    /// `1 - probability`, as PyTorch does. A single layer is therefore not affected.
    ///
    /// Which values are dropped depends only on the seed and on their layer, step, column and row of the state. Use a
    /// new seed for each step of training.
    pub fn dropout(mut self, probability: f32, seed: u64) -> Self {
        self.settings.dropout = Dropout { probability, seed };
        self
    }

    /// Saves only the states before every `steps`th real token of each row. Backward computes the rest again, and gives
    /// gradients with the same bits. The square root of the sequence's length takes least memory.
    pub fn checkpoint_every(mut self, steps: usize) -> Self {
        self.settings.checkpoints = Some(steps);
        self
    }

    /// Makes the call.
    ///
    /// # Errors
    /// As for [`Forward::run`], or if the stack is not [trainable](crate::Rnn::trainable), the tape is too small, the
    /// probability is not from 0 to 1, or checkpoints are 0 steps apart. The tape is then empty.
    pub fn run(self, workspace: &mut Workspace) -> Result<()> {
        self.tape.stamp = None;
        require_cpu(workspace, "training")?;
        let (call, ports) = self.forward.check()?;
        training::record(&call, self.settings, ports, self.tape, workspace)
    }
}
