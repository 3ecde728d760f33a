//! A call: its arrays, their checks, and their way to the device and back.

use recurra::backend::{self, ArraySizes, DeviceSchedule, Request};
use recurra::{Batch, Padding, State};
use wgpu::BufferSlice;

use crate::array::{Input, Output, check_apart};
use crate::context::Context;
use crate::device::Gpu;
use crate::driver::DeviceCall;
use crate::error::{Result, invalid, unsupported};
use crate::workspace::Workspace;

const READ: [&str; 3] = ["the input", "the initial hidden state", "the initial cell state"];
const WRITTEN: [&str; 3] = ["the output", "the final hidden state", "the final cell state"];

/// A call that is being described, as in [`recurra::Forward`]. Initial states default to zero, and results that have no
/// place are not written.
#[derive(Debug)]
#[must_use = "a call does nothing until it is run"]
pub struct Forward<'a> {
    context: &'a Context,
    batch: &'a Batch<'a>,
    padding: Padding,
    output_strides: Option<[usize; 2]>,
    state: Option<&'a mut State>,
    /// In the order of [`READ`] and of [`WRITTEN`].
    read: [Option<Input<'a>>; 3],
    written: [Option<Output<'a>>; 3],
}

impl Context {
    /// Starts to describe a call on `batch`.
    pub fn forward<'a>(&'a self, batch: &'a Batch<'a>) -> Forward<'a> {
        let (read, written) = Default::default();
        Forward { context: self, batch, padding: Padding::Zero, output_strides: None, state: None, read, written }
    }
}

impl<'a> Forward<'a> {
    /// Takes all but the stack and the batch from a call of the engine's.
    pub(crate) fn like<'r: 'a>(self, request: Request<'r>) -> Self {
        let Request { padding, output_strides, state, initial: [hidden, cell], results, .. } = request;
        let read = [None, hidden, cell].map(|values| values.map(Input::from));
        Self { padding, output_strides, state, read, written: results.map(|values| values.map(Output::from)), ..self }
    }

    /// Reads the input from a buffer. The batch, which must be of [`ON_DEVICE`](crate::ON_DEVICE), gives its layout.
    pub fn input(mut self, input: BufferSlice<'a>) -> Self {
        self.read[0] = Some(input.into());
        self
    }

    /// Writes the output for every token, in the batch's layout but without its strides.
    pub fn output(mut self, output: impl Into<Output<'a>>) -> Self {
        self.written[0] = Some(output.into());
        self
    }

    /// Has the token of step `t` and row `n` start at `output[t * step + n * row]`, in a padded layout.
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
    pub fn initial_hidden(mut self, hidden: impl Into<Input<'a>>) -> Self {
        self.read[1] = Some(hidden.into());
        self
    }

    /// Starts an LSTM from this `c`, of shape `[L D, N, H]`.
    pub fn initial_cell(mut self, cell: impl Into<Input<'a>>) -> Self {
        self.read[2] = Some(cell.into());
        self
    }

    /// Writes the final `h`. To keep a stream's state on the device, give the buffer of the initial one.
    pub fn final_hidden(mut self, hidden: impl Into<Output<'a>>) -> Self {
        self.written[1] = Some(hidden.into());
        self
    }

    /// Likewise writes an LSTM's `c`.
    pub fn final_cell(mut self, cell: impl Into<Output<'a>>) -> Self {
        self.written[2] = Some(cell.into());
        self
    }

    /// Submits the call. It waits only if a result goes to the host.
    ///
    /// # Errors
    /// If an array has the wrong size, two overlap, an option does not fit, or the device fails.
    pub fn run(self, workspace: &mut Workspace) -> Result<()> {
        let Self { context, batch, padding, output_strides, state, mut read, mut written } = self;
        let (gpu, spec) = (context.gpu(), context.spec());
        workspace.check(gpu)?;
        match (backend::input(batch)?, read[0]) {
            (input, None) => read[0] = Some(input.into()),
            ([], Some(_)) => {}
            (input, _) => return invalid("the batch's own input", "none, as a buffer is given", input.len()),
        }
        let (state_rows, has_cell) = (state.as_ref().map(|state| state.rows()), spec.cell().kind().has_cell_state());
        if let Some(state) = state {
            if read[1..].iter().any(Option::is_some) || written[1..].iter().any(Option::is_some) {
                return unsupported("a `State` beside initial or final arrays", "give one or the other");
            }
            let (hidden, cell) = state.parts_mut();
            (written[1], written[2]) = (Some(hidden.into()), (has_cell || !cell.is_empty()).then(|| cell.into()));
        }

        let results = written.each_ref().map(|array| array.as_ref().map(Output::as_input));
        let (lens_read, lens_written) = (lens(gpu, read, READ)?, lens(gpu, results, WRITTEN)?);
        // Only a final state may overlap anything, and then only by being its own initial one.
        let [sources, targets] =
            [(READ, read), (WRITTEN, results)].map(|(names, all)| [0, 1, 2].map(|i| (names[i], all[i])));
        check_apart(&sources, &targets, |source, target| source == target && source > 0)?;
        let Workspace { queue, mirrors, between, staging, host } = workspace;
        let sizes =
            ArraySizes { input: lens_read[0].unwrap_or(0), output: lens_written[0], output_strides, state_rows };
        let schedule = DeviceSchedule::new(spec, batch, sizes, host)?;
        let (in_place, state_rows) = (state_rows.is_some(), state_rows.unwrap_or(schedule.rows));
        if !has_cell && lens_read[2].or(lens_written[2]).is_some() {
            return unsupported("a cell state", format_args!("the cell is {}, not an LSTM", spec.cell()));
        }
        for (part, width) in [(1, spec.state_size()), (2, spec.hidden_size())] {
            let shape = [spec.layers() * spec.direction().count(), state_rows, width];
            for (what, len) in [(READ[part], lens_read[part]), (WRITTEN[part], lens_written[part])] {
                len.map_or(Ok(()), |len| backend::check_len(what, &shape, len))?;
            }
        }

        let (sources, destinations) = mirrors.split_at_mut(3);
        gpu.scoped(|| {
            let (mut from, mut to): ([_; 3], [_; 3]) = Default::default();
            for part in 0..3 {
                // What the call does not write must come back as it was.
                let is_kept = if part == 0 { output_strides.is_some() } else { in_place };
                to[part] = destinations[part].windows(gpu, results[part], is_kept)?;
                from[part] = if in_place && part > 0 {
                    to[part].clone()
                } else {
                    sources[part].windows(gpu, read[part], true)?
                };
            }
            DeviceCall { context, schedule, padding, state_rows, from, to }.run(queue, between)
        })?;
        let mut results = written.into_iter().zip(destinations).filter_map(|(array, mirror)| Some((array?, mirror)));
        results.try_for_each(|(array, mirror)| mirror.download(gpu, staging, array))
    }
}

fn lens(gpu: &Gpu, arrays: [Option<Input>; 3], names: [&str; 3]) -> Result<[Option<usize>; 3]> {
    let [a, b, c] = [0, 1, 2].map(|part| arrays[part].map(|array| array.checked_len(names[part], gpu)).transpose());
    Ok([a?, b?, c?])
}
