//! Running a model block by block, in real time.

use std::{fmt, mem};

use recurra::{Accelerator, State, Stream};
use recurra_kernels::flushing;

use crate::array::zeros;
use crate::network::conv::{CausalConv, History};
use crate::network::sequential::{Layer, Mix, Sequential};
use crate::network::stateless::Stateless;
use crate::recurrent::Recurrent;
use crate::{Error, Result};

/// Values passed from one layer to the next at a time: 16 KiB, which leaves most of an L1 cache to the weights.
const BLOCK_VALUES: usize = 4096;
/// Fewest tokens (steps times rows) in a block, so that wide layers still reuse each weight they load.
const MIN_BLOCK_TOKENS: usize = 64;

/// A model's state for some independent rows, and the memory to advance it.
///
/// On one thread, [`process`](Self::process), [`reset`](Self::reset), [`reset_row`](Self::reset_row) and
/// [`set_state`](Self::set_state) allocate nothing and take no lock. A row's output has the same bits however its
/// input is cut into calls, and whatever the other rows hold.
pub struct ModelStream {
    stages: Vec<StreamLayer>,
    mix: Mix,
    rows: usize,
    input_size: usize,
    output_size: usize,
    block_steps: usize,
    /// Layers read one and write the other, in turn.
    buffers: [Vec<f32>; 2],
}

/// A snapshot of everything a [`ModelStream`] remembers.
#[derive(Clone, Debug, PartialEq)]
pub struct StreamState {
    recurrent: Vec<State>,
    histories: Vec<History>,
}

impl ModelStream {
    pub(crate) fn new(model: &Sequential, rows: usize, accelerator: Option<&Accelerator>) -> Result<Self> {
        if rows == 0 {
            return Err(Error::invalid("rows of a stream", "at least 1", rows));
        }
        let (buffer_width, block_width) = model.scratch_widths();
        // A lone layer works straight between the caller's slices, so there is no reason to cut its input.
        let block_tokens = BLOCK_VALUES.checked_div(block_width).unwrap_or(usize::MAX);
        let block_steps = (block_tokens.max(MIN_BLOCK_TOKENS) / rows).max(1);
        let buffer = || zeros(&[buffer_width, block_steps, rows]);
        let stages = model.chain().iter().map(|layer| StreamLayer::new(layer, block_steps, rows, accelerator));
        let mut stream = Self {
            buffers: [buffer()?, buffer()?],
            stages: stages.collect::<Result<_>>()?,
            mix: model.mix(),
            rows,
            input_size: model.input_size(),
            output_size: model.output_size(),
            block_steps,
        };
        (0..rows).try_for_each(|row| stream.reset_row(row))?;
        Ok(stream)
    }

    /// Lets the recurrent layers use up to `threads` threads. The results keep their bits.
    pub fn with_threads(mut self, threads: usize) -> Result<Self> {
        let with_threads = |stage| match stage {
            StreamLayer::Recurrent(layer, stream) => {
                Ok(StreamLayer::Recurrent(layer, Box::new(stream.with_threads(threads)?)))
            }
            other => Ok(other),
        };
        self.stages = self.stages.into_iter().map(with_threads).collect::<Result<_>>()?;
        Ok(self)
    }

    /// The number of independent sequences.
    pub fn rows(&self) -> usize {
        self.rows
    }

    /// The values that one row takes at each step. In an amp model the first is audio and the rest are knobs.
    pub fn input_size(&self) -> usize {
        self.input_size
    }

    /// The values that one row gives at each step.
    pub fn output_size(&self) -> usize {
        self.output_size
    }

    /// Advances by any number of steps, from `[steps, rows, input_size]` to `[steps, rows, output_size]`.
    pub fn process(&mut self, input: &[f32], output: &mut [f32]) -> Result<()> {
        let steps = self.count_steps(input.len(), output.len())?;
        if steps == 0 {
            return Ok(());
        }
        let tokens = steps.min(self.block_steps) * self.rows;
        let mut blocks = input.chunks(tokens * self.input_size).zip(output.chunks_mut(tokens * self.output_size));
        flushing(|| blocks.try_for_each(|(input, output)| self.process_block(input, output)))
    }

    /// Returns every row to the model's initial state: zero, unless the file holds a trained one.
    pub fn reset(&mut self) {
        (0..self.rows).try_for_each(|row| self.reset_row(row)).expect("every row was reset when the stream was made");
    }

    /// Returns one row to the model's initial state.
    pub fn reset_row(&mut self, row: usize) -> Result<()> {
        if row >= self.rows {
            return Err(Error::invalid("row", format_args!("an index below {}", self.rows), row));
        }
        self.stages.iter_mut().try_for_each(|stage| stage.reset_row(row))
    }

    /// Copies the state out.
    pub fn state(&self) -> StreamState {
        StreamState { recurrent: self.recurrent().cloned().collect(), histories: self.histories().cloned().collect() }
    }

    /// Continues from a state saved by a stream of the same model and number of rows.
    pub fn set_state(&mut self, state: &StreamState) -> Result<()> {
        let sizes = |state: &State| [state.rows(), state.hidden().len(), state.cell().len()];
        let fits = self.recurrent().map(sizes).eq(state.recurrent.iter().map(sizes))
            && self.histories().map(History::shape).eq(state.histories.iter().map(History::shape));
        if !fits {
            let expected = format_args!("one saved from the same model with {} rows", self.rows);
            return Err(Error::invalid("stream state", expected, "one of other sizes"));
        }
        let (mut recurrent, mut histories) = (state.recurrent.iter(), state.histories.iter());
        for stage in &mut self.stages {
            match stage {
                StreamLayer::Recurrent(_, stream) => {
                    recurrent.next().map_or(Ok(()), |saved| stream.set_state(saved))?
                }
                StreamLayer::Conv(_, history, _) => {
                    histories.next().into_iter().for_each(|saved| history.copy_from(saved))
                }
                StreamLayer::Stateless(_) => {}
            }
        }
        Ok(())
    }

    fn recurrent(&self) -> impl Iterator<Item = &State> {
        self.stages.iter().filter_map(|stage| match stage {
            StreamLayer::Recurrent(_, stream) => Some(stream.state()),
            _ => None,
        })
    }

    fn histories(&self) -> impl Iterator<Item = &History> {
        self.stages.iter().filter_map(|stage| match stage {
            StreamLayer::Conv(_, history, _) => Some(history),
            _ => None,
        })
    }

    fn count_steps(&self, input_len: usize, output_len: usize) -> Result<usize> {
        let Self { rows, input_size, output_size, .. } = *self;
        let step_len = rows.saturating_mul(input_size);
        if !input_len.is_multiple_of(step_len) {
            let expected = format_args!("whole steps of {rows} x {input_size} values");
            return Err(Error::invalid("stream input", expected, format_args!("{input_len} values")));
        }
        let steps = input_len / step_len;
        if (steps * rows).checked_mul(output_size) != Some(output_len) {
            let expected = format_args!("{steps} x {rows} x {output_size} values");
            return Err(Error::invalid("stream output", expected, output_len));
        }
        Ok(steps)
    }

    fn process_block(&mut self, input: &[f32], output: &mut [f32]) -> Result<()> {
        let tokens = input.len() / self.input_size;
        let last = self.stages.len() - 1;
        let [mut read, mut write] = self.buffers.each_mut();
        let mut width = self.input_size;
        for (index, stage) in self.stages.iter_mut().enumerate() {
            let from = if index == 0 { input } else { &read[..tokens * width] };
            width = stage.output_size();
            let to = if index == last { &mut *output } else { &mut write[..tokens * width] };
            stage.process(from, to)?;
            mem::swap(&mut read, &mut write);
        }
        self.mix.apply(input, self.input_size, output, self.output_size);
        Ok(())
    }
}

impl fmt::Debug for ModelStream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ModelStream")
            .field("rows", &self.rows)
            .field("input_size", &self.input_size)
            .field("output_size", &self.output_size)
            .finish_non_exhaustive()
    }
}

/// A layer, whose weights are shared, with this stream's own state and scratch for it.
enum StreamLayer {
    Stateless(Stateless),
    Conv(CausalConv, History, Vec<f32>),
    Recurrent(Recurrent, Box<Stream>),
}

impl StreamLayer {
    fn new(layer: &Layer, block_steps: usize, rows: usize, accelerator: Option<&Accelerator>) -> Result<Self> {
        Ok(match layer {
            Layer::Stateless(layer) => Self::Stateless(layer.clone()),
            Layer::Conv(conv) => {
                Self::Conv(conv.clone(), conv.history(rows)?, zeros(&[block_steps, rows, conv.window_size()])?)
            }
            Layer::Recurrent(layer) => {
                Self::Recurrent(layer.clone(), Box::new(layer.stream(rows)?.with_accelerator(accelerator.cloned())))
            }
        })
    }

    fn output_size(&self) -> usize {
        match self {
            Self::Stateless(layer) => layer.output_size(),
            Self::Conv(conv, ..) => conv.output_size(),
            Self::Recurrent(layer, _) => layer.output_size(),
        }
    }

    fn process(&mut self, input: &[f32], output: &mut [f32]) -> Result<()> {
        match self {
            Self::Stateless(layer) => layer.apply(input, output),
            Self::Conv(conv, history, windows) => conv.apply(history, windows, input, output),
            Self::Recurrent(_, stream) => Ok(stream.process(input, output)?),
        }
    }

    fn reset_row(&mut self, row: usize) -> Result<()> {
        match self {
            Self::Stateless(_) => {}
            Self::Conv(_, history, _) => history.reset_row(row),
            Self::Recurrent(layer, stream) => layer.reset_row(stream.state_mut(), row)?,
        }
        Ok(())
    }
}
