//! The backward call of a training step: which gradients it takes and gives, and the checks before it runs.

use crate::batch::element::{TypedSlice, TypedSliceMut};
use crate::batch::layout::{Batch, Extent};
use crate::driver::training::tape::Tape;
use crate::driver::training::{self, Flow, TrainingSize};
use crate::driver::{CheckedCall, Ports, Sink};
use crate::error::Result;
use crate::run::forward::StateSlices;
use crate::weights::by_role::TensorContents;
use crate::weights::gradients::Gradients;
use crate::weights::packed::Rnn;
use crate::workspace::scratch::Workspace;

impl Rnn {
    /// Starts to describe the backward call for the `batch` that `tape` recorded. The tape does not copy the input or
    /// the attention, so they must be unchanged. A checksum guards against mistakes.
    pub fn backward<'a, 'g>(&'a self, batch: &'a Batch<'a>, tape: &'a Tape<'_>) -> Backward<'a, 'g> {
        let (output, output_strides, input, input_strides, hidden, cell, attention, weights) = Default::default();
        Backward {
            rnn: self,
            batch,
            tape,
            output,
            output_strides,
            input,
            input_strides,
            hidden,
            cell,
            attention,
            weights,
        }
    }

    /// The bytes that serve a training step on any batch of up to `steps` steps and `rows` rows, on up to `threads`
    /// threads, with or without [checkpoints](crate::Recording::checkpoint_every) so many steps apart.
    ///
    /// # Errors
    /// If the stack is not trainable, checkpoints are 0 steps apart, or the size is more than memory can hold.
    pub fn training_size(
        &self,
        steps: usize,
        rows: usize,
        threads: usize,
        checkpoints: Option<usize>,
    ) -> Result<TrainingSize> {
        training::size(self, Extent::padded(steps, rows), threads, checkpoints)
    }
}

/// A backward call that is being described. Each method names a value of the forward call, and takes its gradient, in
/// the same shape and always in `f32`. Gradients that are not given are zero, and those that have no place are not
/// computed.
///
/// ```
/// # use recurra::*;
/// let spec = Spec::new(Cell::lstm(), 4, 16);
/// let mut weights = Weights::from_fn(&spec, Convention::PyTorch, || 0.1)?;
/// let mut gradients = Gradients::zeros_like(&weights)?;
/// let mut rnn = Rnn::new(&spec, &weights)?.trainable()?;
/// let (mut tape, mut workspace) = (Tape::new(), Workspace::new());
///
/// // Drive the output towards zero: the gradient of half its sum of squares is the output itself.
/// let (input, mut output) = ([1.0; 10 * 2 * 4], [0.0; 10 * 2 * 16]);
/// let batch = Batch::time_major(&input, 10, 2);
/// for _ in 0..50 {
///     rnn.forward(&batch).output(&mut output).record(&mut tape).run(&mut workspace)?;
///     rnn.backward(&batch, &tape).output(&output).weights(&mut gradients).run(&mut workspace)?;
///     for ((_, values), (_, gradient)) in weights.iter_mut().zip(gradients.iter()) {
///         values.iter_mut().zip(gradient).for_each(|(value, slope)| *value -= 0.005 * slope);
///     }
///     rnn.repack(&weights)?;
/// }
/// assert!(output.iter().all(|value| value.abs() < 0.05));
/// # Ok::<(), Error>(())
/// ```
#[derive(Debug)]
#[must_use = "a call does nothing until it is run"]
pub struct Backward<'a, 'g> {
    rnn: &'a Rnn,
    batch: &'a Batch<'a>,
    tape: &'a Tape<'a>,
    output: Option<&'a [f32]>,
    output_strides: Option<[usize; 2]>,
    input: Option<&'a mut [f32]>,
    input_strides: Option<[usize; 2]>,
    /// These start from the final state, and end in the initial one.
    hidden: StateSlices<'a>,
    cell: StateSlices<'a>,
    attention: Option<&'a mut [f32]>,
    weights: Option<(&'a mut Gradients<'g>, bool)>,
}

impl<'a, 'g> Backward<'a, 'g> {
    /// Takes the gradient of the output, in the batch's layout but without its strides.
    ///
    /// At padding it is not read, unless the output was recorded with [`Padding::Hold`](crate::Padding::Hold). There it
    /// is a copy of `h`, and so its gradient counts.
    pub fn output(self, gradient: &'a [f32]) -> Self {
        Self { output: Some(gradient), ..self }
    }

    /// Has the output's gradient at step `t` and row `n` start at `t * step + n * row`, in a padded layout. A stride of
    /// 0 repeats it.
    pub fn output_strides(self, step: usize, row: usize) -> Self {
        Self { output_strides: Some([step, row]), ..self }
    }

    /// Takes the gradient of the final `h`.
    pub fn final_hidden(mut self, gradient: &'a [f32]) -> Self {
        self.hidden.from = Some(TypedSlice::F32(gradient));
        self
    }

    /// Takes the gradient of an LSTM's final `c`.
    pub fn final_cell(mut self, gradient: &'a [f32]) -> Self {
        self.cell.from = Some(TypedSlice::F32(gradient));
        self
    }

    /// Writes the gradient of the input, in the batch's layout but without its strides. At padding it is zero.
    pub fn input(self, gradient: &'a mut [f32]) -> Self {
        Self { input: Some(gradient), ..self }
    }

    /// Has the input's gradient at step `t` and row `n` start at `t * step + n * row`, in a padded layout. Values
    /// between tokens are left as they are.
    pub fn input_strides(self, step: usize, row: usize) -> Self {
        Self { input_strides: Some([step, row]), ..self }
    }

    /// Writes the gradient of the initial `h`, whether or not one was given.
    pub fn initial_hidden(mut self, gradient: &'a mut [f32]) -> Self {
        self.hidden.to = Some(TypedSliceMut::F32(gradient));
        self
    }

    /// Likewise for an LSTM's initial `c`.
    pub fn initial_cell(mut self, gradient: &'a mut [f32]) -> Self {
        self.cell.to = Some(TypedSliceMut::F32(gradient));
        self
    }

    /// Writes the gradient of an AUGRU's attention. At padding it is zero.
    pub fn attention(self, gradient: &'a mut [f32]) -> Self {
        Self { attention: Some(gradient), ..self }
    }

    /// Writes the gradients of the weights.
    pub fn weights(self, gradients: &'a mut Gradients<'g>) -> Self {
        Self { weights: Some((gradients, false)), ..self }
    }

    /// Adds the gradients of the weights to those that `gradients` hold. This takes the place of [`Backward::weights`].
    pub fn accumulate_weights(self, gradients: &'a mut Gradients<'g>) -> Self {
        Self { weights: Some((gradients, true)), ..self }
    }

    /// Makes the call. The same inputs and the same bound on threads give the same bits.
    ///
    /// # Errors
    /// If the tape is not a recording of this batch by this stack with its present weights, a slice has the wrong size,
    /// an option does not fit the stack or the layout, or the workspace is too small. Nothing has been written then.
    pub fn run(self, workspace: &mut Workspace) -> Result<()> {
        let Self { rnn, batch, tape, output, output_strides, input, input_strides, hidden, cell, attention, weights } =
            self;
        workspace.require_cpu("training")?;
        let spec = rnn.spec();
        let extent = batch.check(spec)?;
        let header = training::TapeHeader::expect(tape.header, rnn, extent)?;

        batch.check_optional(
            "the gradient of the output",
            output.map(<[_]>::len),
            spec.output_size(),
            output_strides,
        )?;
        batch.check_writable(
            "the gradient of the input",
            input.as_deref().map(<[_]>::len),
            spec.input_size(),
            input_strides,
        )?;
        if attention.is_some() {
            spec.cell().check_attention("the gradient of the attention")?;
        }
        batch.check_optional("the gradient of the attention", attention.as_deref().map(<[_]>::len), 1, None)?;
        let names = ["gradient of the final", "gradient of the initial"];
        let [hidden, cell] = StateSlices::ports([hidden, cell], names, rnn, header.state_rows)?;
        if let Some((gradients, _)) = &weights {
            gradients.0.check(spec, TensorContents::Gradients)?;
        }

        let output_places = batch.places(spec.output_size(), output_strides);
        let call = CheckedCall {
            rnn,
            batch,
            input: batch.input_for(rnn)?,
            extent,
            padding: header.padding,
            output_places,
            state_rows: header.state_rows,
            observer: None,
        };
        let flow = Flow { output, input_places: batch.places(spec.input_size(), input_strides), attention, weights };
        training::backward(
            &call,
            (tape, header),
            flow,
            Ports { output: input.map(Sink::floats), hidden, cell },
            workspace,
        )
    }
}
