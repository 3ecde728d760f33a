//! The general call: where its results go, and the checks before it runs.

use std::fmt;

use crate::batch::element::{Content, Element, TypedSlice, TypedSliceMut};
use crate::batch::layout::{Batch, Extent, Padding};
use crate::batch::state::State;
use crate::driver::{self, CheckedCall, InferencePlan, Initial, Ports, Sink, StatePort};
use crate::error::{Error, Result, check_len, volume, zeros};
use crate::spec::stack::Direction;
use crate::weights::packed::Rnn;
use crate::workspace::accelerator::{Backend, Load, Request};
use crate::workspace::scratch::{Limits, Workspace};

impl Rnn {
    /// Starts to describe a call on `batch`.
    pub fn forward<'a>(&'a self, batch: &'a Batch<'a>) -> Forward<'a> {
        let (output, output_strides, state, hidden, cell) = Default::default();
        Forward { rnn: self, batch, padding: Padding::Zero, output, output_strides, state, hidden, cell }
    }

    /// Runs `batch` from a zero state on this thread. Allocates and returns the output, which is laid out like the
    /// input, and the final state.
    ///
    /// # Errors
    /// As for [`Forward::run`].
    pub fn run(&self, batch: &Batch) -> Result<(Vec<f32>, State)> {
        let Extent { rows, tokens, .. } = batch.check(self.spec())?;
        let mut output = zeros(volume(&[tokens, self.spec().output_size()]))?;
        let mut state = State::new(self.spec(), rows)?;
        self.forward(batch).output(&mut output).state(&mut state).run(&mut Workspace::new())?;
        Ok((output, state))
    }

    /// The bytes of [`Workspace`] that serve any batch of up to `steps` steps and `rows` rows on up to `threads`
    /// threads. It has a bound that is independent of `steps`, unless two directions merge between layers.
    ///
    /// # Errors
    /// If that is more than memory can hold.
    pub fn workspace_size(&self, steps: usize, rows: usize, threads: usize) -> Result<usize> {
        let plan = InferencePlan::new(self, Extent::padded(steps, rows), Limits { threads, ..Limits::DEFAULT });
        Workspace::bytes_for(plan.len())
    }
}

impl Workspace<'_> {
    /// Grows it now to what calls of `rnn` on up to `steps` steps and `rows` rows need.
    #[doc(hidden)]
    pub fn reserve(&mut self, rnn: &Rnn, steps: usize, rows: usize) -> Result<()> {
        let plan = InferencePlan::new(rnn, Extent::padded(steps, rows), self.limits);
        self.memory.get("the workspace", plan.len()).map(drop)
    }
}

/// A call that is being described. Initial states default to zero, and results that have no place are not written.
///
/// ```
/// # use recurra::*;
/// # let spec = Spec::new(Cell::gru_lbr(), 4, 16);
/// # let rnn = Rnn::new(&spec, &Weights::from_fn(&spec, Convention::PyTorch, || 0.1)?)?;
/// let mut memory = vec![0; rnn.workspace_size(10, 2, 1)?];
/// let (input, mut summary) = ([1.0; 2 * 10 * 4], [0.0; 2 * 16]);
/// let batch = Batch::batch_first(&input, 2, 10).with_lengths(&[7, 10]);
/// rnn.forward(&batch).final_hidden(&mut summary).run(&mut Workspace::borrowed(&mut memory))?;
/// # Ok::<(), Error>(())
/// ```
#[derive(Debug)]
#[must_use = "a call does nothing until it is run"]
pub struct Forward<'a> {
    rnn: &'a Rnn,
    batch: &'a Batch<'a>,
    padding: Padding,
    output: Option<TypedSliceMut<'a>>,
    output_strides: Option<[usize; 2]>,
    state: Option<&'a mut State>,
    hidden: StateSlices<'a>,
    cell: StateSlices<'a>,
}

/// The slices that `h` or `c` starts from and ends in.
#[derive(Debug, Default)]
pub(crate) struct StateSlices<'a> {
    pub(crate) from: Option<TypedSlice<'a>>,
    pub(crate) to: Option<TypedSliceMut<'a>>,
}

impl<'a> Forward<'a> {
    /// Writes [`output_size`](crate::Spec::output_size) values for every token, in the batch's layout but without its
    /// strides.
    pub fn output<E: Element>(self, output: &'a mut [E]) -> Self {
        Self { output: Some(E::erase_mut(output)), ..self }
    }

    /// Has the token of step `t` and row `n` start at `output[t * step + n * row]`, in a padded layout. Values between
    /// tokens are left as they are.
    pub fn output_strides(self, step: usize, row: usize) -> Self {
        Self { output_strides: Some([step, row]), ..self }
    }

    /// Sets what the output holds at padding.
    pub fn padding(self, padding: Padding) -> Self {
        Self { padding, ..self }
    }

    /// Starts from `state`, and leaves the final state in it. This takes the place of the four calls below.
    pub fn state(self, state: &'a mut State) -> Self {
        Self { state: Some(state), ..self }
    }

    /// Starts from this `h`, of shape `[L D, N, P]`.
    pub fn initial_hidden<E: Element>(mut self, hidden: &'a [E]) -> Self {
        self.hidden.from = Some(E::erase(hidden));
        self
    }

    /// Starts an LSTM from this `c`, of shape `[L D, N, H]`.
    pub fn initial_cell<E: Element>(mut self, cell: &'a [E]) -> Self {
        self.cell.from = Some(E::erase(cell));
        self
    }

    /// Writes each row's `h` after its last real token, or its initial one if it has none, as `[L D, N, P]`.
    pub fn final_hidden<E: Element>(mut self, hidden: &'a mut [E]) -> Self {
        self.hidden.to = Some(E::erase_mut(hidden));
        self
    }

    /// Likewise writes an LSTM's `c`, as `[L D, N, H]`.
    pub fn final_cell<E: Element>(mut self, cell: &'a mut [E]) -> Self {
        self.cell.to = Some(E::erase_mut(cell));
        self
    }

    /// Makes the call.
    ///
    /// # Errors
    /// If a slice has the wrong size or type, an option does not fit the stack or the layout, or the workspace is
    /// too small. Nothing has been written then.
    pub fn run(self, workspace: &mut Workspace) -> Result<()> {
        if let Some(accelerator) = &workspace.accelerator
            && let Some(load) = self.offer(&*accelerator.0, workspace.limits.threads)?
        {
            return self.hand_over(&*accelerator.0, load);
        }
        let (call, ports) = self.check()?;
        driver::run(&call, ports, workspace)
    }

    /// The size of the call, if `device` takes it.
    #[cold]
    fn offer(&self, device: &dyn Backend, threads: usize) -> Result<Option<Load>> {
        let extent = self.batch.check(self.rnn.spec())?;
        let load = Load { steps: extent.steps, rows: extent.rows, threads, token_work: self.rnn.work() };
        Ok(device.takes(self.rnn, load)?.then_some(load))
    }

    #[cold]
    fn hand_over(self, device: &dyn Backend, load: Load) -> Result<()> {
        let Self { rnn, batch, padding, output, output_strides, state, hidden, cell } = self;
        let read =
            |values: Option<_>| values.map(|values: TypedSlice<'a>| values.floats("an initial state")).transpose();
        let written = |values: Option<_>| values.map(|values: TypedSliceMut<'a>| values.floats("a result")).transpose();
        let initial = [read(hidden.from)?, read(cell.from)?];
        let results = [written(output)?, written(hidden.to)?, written(cell.to)?];
        device.run(Request { rnn, batch, load, padding, output_strides, state, initial, results })
    }

    #[inline(always)]
    pub(crate) fn check(self) -> Result<(CheckedCall<'a>, Ports<'a>)> {
        let Self { rnn, batch, padding, output, output_strides, state, hidden, cell } = self;
        let spec = rnn.spec();
        let (extent, width) = (batch.check(spec)?, spec.output_size());
        batch.check_writable(
            "the output",
            output.as_ref().map(|output| output.source().len()),
            width,
            output_strides,
        )?;
        let input = batch.input_for(rnn)?;
        let mut output =
            output.map(|output| output.checked("the output", Content::Data, rnn)).transpose()?.map(Sink::new);
        if let (Direction::Sum, Some(quantization)) = (spec.direction(), rnn.precision().quantization()) {
            output = output.map(|output| output.for_sum(&quantization.affine));
        }

        let (state_rows, [hidden, cell]) = if let Some(state) = state {
            if hidden.is_given() || cell.is_given() {
                return Err(Error::unsupported("a `State` beside initial or final slices", "give one or the other"));
            }
            state.check_fits(spec)?;
            if batch.state_rows.is_none() && state.rows() != extent.rows {
                return Err(Error::invalid("the rows of the state", extent.rows, state.rows()));
            }
            let (rows, (hidden, cell)) = (state.rows(), state.parts_mut());
            let in_place = |values| StatePort { initial: Initial::InPlace, last: Some(Sink::floats(values)) };
            (rows, [in_place(hidden), in_place(cell)])
        } else {
            (extent.rows, StateSlices::ports([hidden, cell], ["initial", "final"], rnn, extent.rows)?)
        };

        let output_places = batch.places(width, output_strides);
        let call = CheckedCall { rnn, batch, input, extent, padding, output_places, state_rows, observer: None };
        Ok((call, Ports { output, hidden, cell }))
    }
}

impl<'a> StateSlices<'a> {
    fn is_given(&self) -> bool {
        self.from.is_some() || self.to.is_some()
    }

    /// Checks the ends of `h` and `c`, for states of `rows` rows. Errors call the two ends by `names`.
    #[inline(always)]
    pub(crate) fn ports(
        [hidden, cell]: [Self; 2],
        names: [&str; 2],
        rnn: &'a Rnn,
        rows: usize,
    ) -> Result<[StatePort<'a>; 2]> {
        let spec = rnn.spec();
        if cell.is_given() && spec.cell_size() == 0 {
            return Err(Error::unsupported("a cell state", format!("the cell is {}, not an LSTM", spec.cell())));
        }
        let shape = |width| [spec.slots(), rows, width];
        let hidden = hidden.port(names, ("hidden", Content::Data), shape(spec.state_size()), rnn)?;
        Ok([hidden, cell.port(names, ("cell", Content::Cell), shape(spec.cell_size()), rnn)?])
    }

    #[inline(always)]
    fn port(
        self,
        [first, last]: [&str; 2],
        (state, content): (&str, Content),
        shape: [usize; 3],
        rnn: &'a Rnn,
    ) -> Result<StatePort<'a>> {
        let mut port = StatePort { initial: Initial::Zero, last: None };
        if let Some(from) = self.from {
            check_len(StateName(first, state), &shape, from.len())?;
            port.initial = Initial::From(from.checked(StateName(first, state), content, rnn)?);
        }
        if let Some(to) = self.to {
            check_len(StateName(last, state), &shape, to.source().len())?;
            port.last = Some(Sink::new(to.checked(StateName(last, state), content, rnn)?));
        }
        Ok(port)
    }
}

/// An end and a part of the state, as in "the final cell state".
struct StateName<'a>(&'a str, &'a str);

impl fmt::Display for StateName<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the {} {} state", self.0, self.1)
    }
}
