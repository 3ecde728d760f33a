//! The forward call of a training step.

use crate::driver::training::dropout::Dropout;
use crate::driver::training::tape::Tape;
use crate::driver::training::{self, RecordingOptions};
use crate::error::Result;
use crate::run::forward::Forward;
use crate::workspace::scratch::Workspace;

impl<'a> Forward<'a> {
    /// Makes this the first half of a training step, which leaves on `tape` what
    /// [`Rnn::backward`](crate::Rnn::backward) needs.
    pub fn record<'t>(self, tape: &'a mut Tape<'t>) -> Recording<'a, 't> {
        Recording { forward: self, tape, settings: Default::default() }
    }
}

/// A [`Forward`] call that also fills a [`Tape`]. Without dropout, its results have the same bits as an ordinary
/// call's.
#[derive(Debug)]
#[must_use = "a call does nothing until it is run"]
pub struct Recording<'a, 't> {
    forward: Forward<'a>,
    tape: &'a mut Tape<'t>,
    settings: RecordingOptions,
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
        self.tape.header = None;
        workspace.require_cpu("training")?;
        let (call, ports) = self.forward.check()?;
        training::record(&call, self.settings, ports, self.tape, workspace)
    }
}
