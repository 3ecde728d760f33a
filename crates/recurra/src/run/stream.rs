//! Sequences that arrive a piece at a time.

use crate::batch::element::Element;
use crate::batch::layout::{Batch, Extent};
use crate::batch::state::State;
use crate::driver::InferencePlan;
use crate::error::{Error, Result};
use crate::spec::stack::Direction;
use crate::weights::packed::Rnn;
use crate::workspace::accelerator::Accelerator;
use crate::workspace::scratch::{Limits, Workspace};

/// Some rows that are fed a step or a block at a time, with their state kept in between.
///
/// It shares the stack's weights, and allocates all that it needs when it is made. With one thread, as by default, its
/// calls are real-time safe whatever the size of the block.
#[derive(Debug)]
pub struct Stream {
    rnn: Rnn,
    state: State,
    workspace: Workspace<'static>,
}

impl Stream {
    /// `rows` independent streams, which start from zero and are stepped as one batch.
    ///
    /// # Errors
    /// If the stack is not [`Direction::Forward`], or memory runs out.
    pub fn new(rnn: &Rnn, rows: usize) -> Result<Self> {
        let direction = rnn.spec().direction();
        if direction != Direction::Forward {
            let what = format!("streaming a stack whose direction is {direction:?}");
            return Err(Error::unsupported(what, "its outputs depend on input that has not arrived"));
        }
        let state = State::new(rnn.spec(), rows)?;
        Self { rnn: rnn.clone(), state, workspace: Workspace::new() }.limited(Limits::DEFAULT)
    }

    /// Lets large blocks use up to `threads` threads; see [`Workspace::with_threads`].
    ///
    /// # Errors
    /// If memory runs out.
    pub fn with_threads(self, threads: usize) -> Result<Self> {
        let limits = Limits { threads, ..self.workspace.limits };
        self.limited(limits)
    }

    /// Keeps only the scratch that blocks of `steps` steps need. Longer blocks still work, though perhaps more slowly.
    ///
    /// # Errors
    /// If memory runs out.
    pub fn with_max_steps(self, steps: usize) -> Result<Self> {
        let limits = Limits { steps: steps.max(1), ..self.workspace.limits };
        self.limited(limits)
    }

    /// As [`Workspace::with_accelerator`]. The state stays on the host.
    #[must_use]
    pub fn with_accelerator(self, accelerator: impl Into<Option<Accelerator>>) -> Self {
        Self { workspace: self.workspace.with_accelerator(accelerator), ..self }
    }

    fn limited(mut self, limits: Limits) -> Result<Self> {
        self.workspace = Workspace::new().with_accelerator(self.workspace.accelerator.take());
        self.workspace.limits = limits;
        let plan = InferencePlan::new(&self.rnn, Extent::padded(usize::MAX, self.state.rows()), limits);
        self.workspace.memory.get("the workspace", plan.len())?;
        Ok(self)
    }

    /// Takes every row through the steps of `input`, which is `[T, N, I]` for any `T`, and writes `[T, N, P]`.
    ///
    /// # Errors
    /// If either slice has the wrong size or type. The state is unchanged then.
    pub fn process(&mut self, input: &[impl Element], output: &mut [impl Element]) -> Result<()> {
        let (rows, width) = (self.state.rows(), self.rnn.spec().input_size());
        let step = rows.saturating_mul(width);
        if !input.len().is_multiple_of(step) {
            let expected = format!("whole steps of {step} values, of shape [{rows}, {width}]");
            return Err(Error::invalid("the input", expected, format_args!("{} values", input.len())));
        }
        self.process_batch(&Batch::time_major(input, input.len().checked_div(step).unwrap_or(0), rows), output)
    }

    /// Like [`Stream::process`], for any layout, and for lengths, masks, resets and attention. To step only some of the
    /// rows, name them with [`Batch::with_state_rows`].
    ///
    /// # Errors
    /// As for [`Forward::run`](crate::Forward::run). The state is unchanged then.
    pub fn process_batch(&mut self, batch: &Batch, output: &mut [impl Element]) -> Result<()> {
        self.rnn.forward(batch).state(&mut self.state).output(output).run(&mut self.workspace)
    }

    /// The stack that it runs.
    pub fn rnn(&self) -> &Rnn {
        &self.rnn
    }

    /// The state after the last step.
    pub fn state(&self) -> &State {
        &self.state
    }

    /// The state, to reset or replace rows of.
    pub fn state_mut(&mut self) -> &mut State {
        &mut self.state
    }

    /// Goes on from a saved state, without allocating.
    ///
    /// # Errors
    /// If it has another shape.
    pub fn set_state(&mut self, state: &State) -> Result<()> {
        self.state.copy_from(state)
    }
}
