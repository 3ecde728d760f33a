//! The engine's schedule, for a device that takes padding through its steps like any other token.

use crate::batch::layout::Batch;
use crate::error::{Error, Result};
use crate::schedule::{Band, Schedule};
use crate::spec::stack::Spec;
use crate::workspace::arena::Arena;
use crate::workspace::scratch::Workspace;

/// The sizes of a call's arrays, which may lie on the device.
pub struct ArraySizes {
    pub input: usize,
    pub output: Option<usize>,
    pub output_strides: Option<[usize; 2]>,
    /// Those of a [`State`](crate::State), if the call has one.
    pub state_rows: Option<usize>,
}

/// A checked batch. A row is named by its place in the order that rows are run.
pub struct DeviceSchedule<'a> {
    spec: &'a Spec,
    batch: &'a Batch<'a>,
    band: Band<'a>,
    attention: Option<&'a [f32]>,
    output_strides: Option<[usize; 2]>,
    /// Of the longest row.
    pub steps: usize,
    pub rows: usize,
    /// Padding included.
    pub tokens: usize,
}

/// A token, as one direction meets it.
pub struct Token {
    /// The first value that the direction reads in the input.
    pub input: usize,
    /// Its first value in the output, and how far from there the direction's part starts.
    pub output: usize,
    pub column: usize,
    /// Its number among the batch's tokens.
    pub index: usize,
    pub is_real: bool,
    /// Whether its row starts from zero here.
    pub is_reset: bool,
    pub attention: f32,
}

impl<'a> DeviceSchedule<'a> {
    pub fn new(spec: &'a Spec, batch: &'a Batch<'a>, sizes: ArraySizes, workspace: &'a mut Workspace) -> Result<Self> {
        let ArraySizes { input, output, output_strides, state_rows } = sizes;
        let extent = batch.check_for(spec, input)?;
        batch.check_writable("the output", output, spec.output_size(), output_strides)?;
        let attention = batch.attention.map(|values| values.floats("the attention")).transpose()?;
        let state_rows = state_rows.unwrap_or(extent.rows);
        if batch.state_rows.is_none() && state_rows != extent.rows {
            return Err(Error::invalid("the rows of the state", extent.rows, state_rows));
        }
        let len = Band::scratch_len(extent.rows, batch.mask.map_or(0, <[bool]>::len));
        let mut arena = Arena(workspace.memory.get("the schedule", len)?);
        let band = Band::whole(batch, extent.rows, state_rows, &mut arena)?.with_times(batch, &mut arena);
        let (steps, rows, tokens) = (extent.steps, extent.rows, extent.tokens);
        Ok(Self { spec, batch, band, attention, output_strides, steps, rows, tokens })
    }

    /// Where row `index` is in the initial and final states.
    pub fn state_row(&self, index: usize) -> usize {
        self.band.rows[index].state
    }

    /// The tokens of row `index`, padding included, in the order of `direction`.
    pub fn row_tokens(&self, direction: usize, index: usize) -> impl Iterator<Item = Token> {
        let (&Self { spec, batch, attention, .. }, row) = (self, self.band.rows[index]);
        let schedule = Schedule::new(batch, self.band, spec.is_reverse(direction));
        let (inputs, outputs) =
            (batch.input_places(spec.input_size()), batch.places(spec.output_size(), self.output_strides));
        let token = move |time: usize, step: Option<usize>| {
            let number = schedule.flags.at(time, row.index);
            Token {
                input: inputs.at(time, row.index) + spec.input_column(direction),
                output: outputs.at(time, row.index),
                column: spec.output_column(direction),
                index: number,
                is_real: step.is_some(),
                is_reset: step.is_some_and(|step| schedule.is_reset(step, index)),
                attention: attention.map_or(0.0, |values| values[number]),
            }
        };
        (0..=row.real).flat_map(move |step| {
            let real = (step < row.real).then(|| token(schedule.time(step, index), Some(step)));
            schedule.gap(step, index).map(move |time| token(time, None)).chain(real)
        })
    }
}
