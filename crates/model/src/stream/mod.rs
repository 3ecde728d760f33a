//! Running a model block by block, in real time.
//!
//! It uses `model`, `graph` and what those do.

mod advance;
mod groups;
mod open;
mod resampling;
mod sinc;
mod snapshot;
mod state;

use std::fmt;
use std::sync::Arc;

use recurra_kernels::{Buffer, flushing};

use self::advance::{Compiled, Group, Scratch};
use self::groups::Groups;
use self::resampling::Resampling;
pub use self::state::StreamState;
use crate::array::{count, zeros};
use crate::error::check_row;
use crate::graph::kernel::Engine;
use crate::graph::pulse::{Pulse, Timetable};
use crate::{Error, Model, Result};

/// The array of a state that says how far each row is into the stream's start or its strides.
const POSITION: &str = "position";

/// A model's state for some independent rows, and the memory to advance it.
///
/// On one thread, [`process`](Self::process), [`process_rows`](Self::process_rows), [`reset`](Self::reset),
/// [`reset_row`](Self::reset_row) and [`set_state`](Self::set_state) allocate nothing and take no lock. A row's output
/// has the bits of a whole run, however its input is cut into calls, and whatever the other rows hold.
pub struct ModelStream {
    model: Model,
    compiled: Arc<Compiled>,
    /// Row after row.
    state: Buffer,
    /// The steps that each row has taken, less any whole periods.
    positions: Vec<usize>,
    scratch: Scratch,
    /// The state before a call that may be stopped, or in whose input a value may turn out to be at fault.
    backup: Vec<f32>,
    /// The numbers of all rows.
    all: Vec<usize>,
    groups: Groups,
    /// What lies around all that, at another rate than the model's.
    resampling: Option<Box<Resampling>>,
}

impl ModelStream {
    fn new(model: &Model, compiled: Arc<Compiled>, rows: usize, threads: usize) -> Result<Self> {
        let len = count(&[rows, compiled.program.state_len]).unwrap_or(usize::MAX);
        let mut stream = Self {
            model: model.clone(),
            state: Buffer::zeroed(len).map_err(Error::out_of_memory)?,
            scratch: compiled.scratch(rows, model.engine(threads))?,
            backup: zeros(&[if compiled.pulse.takes_integers { len } else { 0 }])?,
            positions: zeros(&[rows])?,
            all: (0..rows).collect(),
            groups: Groups::new(rows),
            compiled,
            resampling: None,
        };
        stream.reset();
        Ok(stream)
    }

    /// Lets it use up to `threads` threads. The results keep their bits.
    pub fn with_threads(self, threads: usize) -> Result<Self> {
        let mut scratch = self.compiled.scratch(self.rows(), self.model.engine(threads))?;
        scratch.engine.interrupt = self.scratch.engine.interrupt;
        Ok(Self { scratch, ..self })
    }

    /// As [`Session::with_interrupt`](crate::Session::with_interrupt). A long block then keeps a copy of the state,
    /// which it may allocate, and changes nothing if it is stopped.
    #[must_use]
    pub fn with_interrupt(mut self, should_stop: impl FnMut() -> bool + Send + 'static) -> Self {
        self.scratch.engine.interrupt = Some(Box::new(should_stop));
        self
    }

    /// The model that it runs.
    pub fn model(&self) -> &Model {
        &self.model
    }

    /// Another stream that goes on from where this one is.
    pub fn try_clone(&self) -> Result<Self> {
        let mut copy = Self::new(&self.model, Arc::clone(&self.compiled), self.rows(), self.scratch.engine.threads)?;
        copy.resampling.clone_from(&self.resampling);
        copy.set_state(&self.state()).map(|()| copy)
    }

    fn pulse(&self) -> &Pulse {
        &self.compiled.pulse
    }

    pub(crate) fn engine(&mut self) -> &mut Engine {
        &mut self.scratch.engine
    }

    /// The number of independent sequences.
    pub fn rows(&self) -> usize {
        self.positions.len()
    }

    /// The values that one row takes at each step. In an amp model the first is audio and the rest are knobs.
    pub fn input_size(&self) -> usize {
        self.pulse().input_size
    }

    /// The values that one row gives at each step.
    pub fn output_size(&self) -> usize {
        self.pulse().output_size
    }

    /// The steps that it gives, and the steps of input that it gives them for. That is `(1, 1)` unless the model has
    /// strides or frames. There is none if the model gives only its last step, and so one for each block.
    pub fn rate(&self) -> Option<(usize, usize)> {
        let own = self.pulse().timetable.rate?;
        Some(self.resampling.as_ref().map_or(own, |resampling| resampling.rate(own)).into())
    }

    /// The steps by which its output lags, as the model or a resampler looks ahead. A sequence begins with so many
    /// steps of zeros, and [`finish`](Self::finish) gives the last ones.
    pub fn delay(&self) -> usize {
        self.resampling.as_ref().and_then(|resampling| resampling.delay()).unwrap_or(self.pulse().timetable.delay)
    }

    /// The steps of input that a [resampler](Model::stream_at) holds back. A result that is not audio comes so much
    /// later than its [rate](Self::rate) says. For audio, the [delay](Self::delay) includes them.
    pub fn input_delay(&self) -> usize {
        self.resampling.as_ref().map_or(0, |resampling| resampling.input_delay())
    }

    /// The steps that `row` gives for its next `steps` steps of input.
    ///
    /// # Panics
    /// If there is no such row.
    #[inline]
    pub fn output_steps(&self, row: usize, steps: usize) -> usize {
        let position = self.positions[row];
        match &self.resampling {
            Some(resampling) => resampling.output_steps(self, row, steps),
            None => self.steps_from(position, steps),
        }
    }

    /// The steps that the model gives for so many of its own, from a `position` on.
    #[inline]
    fn steps_from(&self, position: usize, steps: usize) -> usize {
        let (position, steps) = (position as u128, steps as u128);
        match self.pulse().timetable.rate.map(|rate| rate.map(|term| term as u128)) {
            Some([1, 1]) => steps as usize,
            Some([own, inputs]) => {
                ((position + steps) * own / inputs - position * own / inputs).try_into().unwrap_or(usize::MAX)
            }
            None => (steps > 0).into(),
        }
    }

    /// The shape of a whole run's first output, for one row of so many `steps`, and the axis that has its steps.
    #[doc(hidden)]
    pub fn whole_output(&self, steps: usize) -> (Vec<usize>, Option<usize>) {
        let (Timetable { clocks, output, delay, .. }, (mut shape, axis)) =
            (&self.pulse().timetable, self.pulse().layout.clone());
        if let (Some(clock), Some(axis)) = (output, axis) {
            shape[axis] = clocks.counts(steps)[*clock].length - delay;
        }
        (shape, axis)
    }

    /// Advances by any number of steps, from `[steps, rows, input_size]` to `[steps, rows, output_size]`. The output's
    /// steps are as many, unless the [rate](Self::rate) is another: see [`output_steps`](Self::output_steps).
    ///
    /// A call that fails because of its input changes nothing.
    pub fn process(&mut self, input: &[f32], output: &mut [f32]) -> Result<()> {
        let all = std::mem::take(&mut self.all);
        let outcome = self.run(&all, input, output);
        self.all = all;
        outcome
    }

    /// As [`process`](Self::process), for only these `rows`, in this order. The others stay as they are.
    pub fn process_rows(&mut self, rows: &[usize], input: &[f32], output: &mut [f32]) -> Result<()> {
        self.groups.restart();
        for &row in rows {
            check_row(row, self.rows())?;
            if !self.groups.take(row) {
                return Err(Error::invalid("the rows", "distinct ones", format_args!("{row} twice")));
            }
        }
        self.run(rows, input, output)
    }

    #[inline]
    fn run(&mut self, rows: &[usize], input: &[f32], output: &mut [f32]) -> Result<()> {
        let steps = self.count_steps(rows, input.len(), output.len())?;
        if steps == 0 {
            return Ok(());
        }
        if self.resampling.is_none() && self.scratch.engine.interrupt.is_none() && !self.pulse().takes_integers {
            return self.advance(rows, Some(steps), input, output);
        }
        // A short block is not worth stopping, and so needs no copy for that.
        let held = self.scratch.engine.interrupt.take_if(|_| steps <= self.compiled.chunk);
        let outcome = self.advance_or_undo(rows, steps, input, output);
        self.scratch.engine.interrupt = self.scratch.engine.interrupt.take().or(held);
        outcome
    }

    /// A call that is stopped, or whose input turns out to be at fault, leaves the state as it was.
    fn advance_or_undo(&mut self, rows: &[usize], steps: usize, input: &[f32], output: &mut [f32]) -> Result<()> {
        let may_fail = self.scratch.engine.interrupt.is_some() || self.pulse().takes_integers;
        if self.resampling.is_some() {
            let backup = may_fail.then(|| self.state());
            let outcome = self.through_resampling(|filters, own| filters.advance(own, rows, steps, (input, output)));
            return outcome.or_else(|error| backup.map_or(Ok(()), |backup| self.set_state(&backup)).and(Err(error)));
        }
        if may_fail {
            self.state[..].clone_into(&mut self.backup);
        }
        let outcome = self.advance(rows, Some(steps), input, output);
        if outcome.is_err() && may_fail {
            self.state.copy_from_slice(&self.backup);
        }
        outcome
    }

    /// Lends `action` the resampling, and the stream at the model's own rate.
    fn through_resampling(&mut self, action: impl FnOnce(&mut Resampling, &mut Self) -> Result<()>) -> Result<()> {
        let mut resampling = self.resampling.take().expect("it resamples");
        let outcome = action(&mut resampling, self);
        self.resampling = Some(resampling);
        outcome
    }

    #[inline]
    fn count_steps(&self, rows: &[usize], input_len: usize, output_len: usize) -> Result<usize> {
        let (count, input_size, output_size) = (rows.len(), self.input_size(), self.output_size());
        let steps =
            if count * input_size == 1 { input_len } else { input_len.checked_div(count * input_size).unwrap_or(0) };
        if steps * count * input_size != input_len {
            let expected = format_args!("whole steps of {count} x {input_size} values");
            return Err(Error::invalid("stream input", expected, format_args!("{input_len} values")));
        }
        let given = self.same_for_all(rows, |row| self.output_steps(row, steps))?;
        if given.checked_mul(count * output_size) != Some(output_len) {
            return Err(Error::invalid(
                "stream output",
                format_args!("{given} x {count} x {output_size} values"),
                output_len,
            ));
        }
        Ok(steps)
    }

    /// The `steps` that each of the `rows` gives.
    #[inline]
    fn same_for_all(&self, rows: &[usize], steps: impl Fn(usize) -> usize) -> Result<usize> {
        let Some((&first, others)) = rows.split_first() else { return Ok(0) };
        let may_differ = |row: usize| self.positions[row] != self.positions[first] || self.resampling.is_some();
        match others.iter().find(|&&row| may_differ(row) && steps(row) != steps(first)) {
            Some(row) => Err(Error::invalid(
                format_args!("rows {first} and {row}, which are at different places within a stride or a delay"),
                "calls that step them separately, or a block that gives both as many steps",
                format_args!("one that gives {} and {}", steps(first), steps(*row)),
            )),
            None => Ok(steps(first)),
        }
    }

    /// Rows that are at one position go together.
    #[inline]
    fn advance(&mut self, rows: &[usize], steps: Option<usize>, input: &[f32], output: &mut [f32]) -> Result<()> {
        let Self { compiled, state, positions, scratch, groups, .. } = self;
        let (position, flushes) = (positions[rows[0]], scratch.engine.flushes);
        let mut run = || {
            if rows.iter().all(|&row| positions[row] == position) {
                return compiled.advance(Group { rows, position, among: None }, steps, (input, output), state, scratch);
            }
            groups.restart();
            while groups.take_next(rows, |row| positions[row]) {
                let (own, among) = (groups.rows(), Some((groups.places(), rows.len())));
                let group = Group { rows: own, position: positions[own[0]], among };
                compiled.advance(group, steps, (input, output), state, scratch)?;
            }
            Ok(())
        };
        if flushes { flushing(run) } else { run() }?;
        rows.iter()
            .for_each(|&row| positions[row] = compiled.pulse.timetable.reduced(positions[row] + steps.unwrap_or(0)));
        Ok(())
    }

    /// The steps that [`finish`](Self::finish) would give now. It fails if the rows would not give as many each.
    pub fn final_steps(&self) -> Result<usize> {
        self.same_for_all(&self.all, |row| match &self.resampling {
            Some(resampling) => resampling.final_steps(self, row),
            None => self.owed_at(self.positions[row]),
        })
    }

    /// The steps that the model owes if its input ends at this `position`.
    fn owed_at(&self, position: usize) -> usize {
        let timetable = &self.pulse().timetable;
        match timetable.output.map(|clock| timetable.clocks.counts(position)[clock]) {
            Some(count) => count.length - count.ready,
            None => (timetable.delay > 0).into(),
        }
    }

    /// Ends the sequence of every row, and returns the steps that the model still owes, as
    /// `[steps, rows, output_size]`. The stream then starts again. A model that neither looks ahead nor pads its end
    /// owes none.
    pub fn finish(&mut self) -> Result<Vec<f32>> {
        let mut output = zeros(&[self.final_steps()?, self.rows(), self.output_size()])?;
        match self.resampling {
            Some(_) => self.through_resampling(|resampling, own| resampling.finish(own, &mut output))?,
            None => self.advance(&self.all.clone(), None, &[], &mut output)?,
        }
        self.reset();
        Ok(output)
    }

    /// Returns every row to the model's initial state: zero, unless the file holds a trained one.
    pub fn reset(&mut self) {
        (0..self.rows()).try_for_each(|row| self.reset_row(row)).expect("it has those rows");
    }

    /// Returns one row to the model's initial state.
    pub fn reset_row(&mut self, row: usize) -> Result<()> {
        check_row(row, self.rows())?;
        let program = &self.compiled.program;
        program.slots.iter().for_each(|slot| slot.reset(&mut self.state[row * program.state_len..], row));
        self.positions[row] = 0;
        self.resampling.iter_mut().for_each(|resampling| resampling.reset_row(row));
        Ok(())
    }
}

impl fmt::Debug for ModelStream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ModelStream")
            .field("rows", &self.rows())
            .field("input_size", &self.input_size())
            .field("output_size", &self.output_size())
            .finish_non_exhaustive()
    }
}
