//! A streaming model's output, computed as it is asked for.

use anyhow::Result;
use recurra_data::Format;
use recurra_data::source::{Source, block_steps};
use recurra_model::{Dim, ElementType, ModelStream, Port, SequencePort};

use super::RunJob;
use super::pending::Pending;
use crate::inputs::signal::{self, Signal};
use crate::inputs::{Opened, layout};
use crate::terminal::{self, Progress};

/// A stream for a run, and the shapes in which its output is read and stored.
pub(super) struct Playback {
    stream: ModelStream,
    shapes: [Vec<usize>; 2],
}

impl Playback {
    /// There is none if the run needs more than a signal in and the first output out, if the model needs the whole
    /// sequence, or if the output does not lie in its file step after step.
    pub(super) fn new(job: RunJob, inputs: &[Opened]) -> Result<Option<Self>> {
        let (model, [Opened { port, source, .. }]) = (job.model, inputs) else { return Ok(None) };
        // An .npz holds every output in the model's own layout, which is what an amp model's stream gives.
        let suffices =
            (job.format != Format::Npz || model.is_amp()) && model.outputs()[0].element_type() == ElementType::F32;
        let (sequence, is_recording) = (model.sequence(), source.sample_rate().is_some());
        let is_signal = match &sequence {
            Some(main) => main.input_name() == port.name() && signal::accepts(main, source.shape()),
            None => {
                is_recording
                    || source.shape().len() <= 2 && port.shape().is_some_and(|own| own.len() > source.shape().len())
            }
        };
        if !suffices || !is_signal || model.framing().is_some() || model.takes_calls() {
            return Ok(None);
        }
        // A file for one step and any number of rows may mean the steps of a signal as its rows, unless it is a bare
        // layer.
        let sizes = sequence.as_ref().map(|main| fixed_sizes(main, port));
        if sizes == Some([Some(1), None]) && !model.is_stateful() && model.layers().len() > 1 {
            return Ok(None);
        }
        let mut rows = signal::rows(source.as_ref());
        if sequence.is_none() && model.stream(1).is_ok_and(|stream| stream.input_size() == source.width()) {
            rows = None;
        }
        let stream = match model.stream(rows.unwrap_or(1)) {
            Ok(stream) if sequence.is_some() || stream.input_size() * stream.rows() == source.width() => stream,
            Err(error) if model.is_amp() => return Err(error.into()),
            _ => return Ok(None),
        };

        let ((own, time), features) = (stream.whole_output(source.steps()), stream.output_size());
        let steps = time.map_or(1, |axis| own[axis]);
        // A forecaster that is built for one length would give nonsense for another.
        let has_length = sizes.map_or_else(
            || layout::fit(&[source.width(), source.steps()], port).or(layout::fit(source.shape(), port)).is_some(),
            |[length, _]| length.is_none_or(|length| length == source.steps()),
        );
        let by_step = signal::Axes::of(source.as_ref(), steps, rows).shape(features);
        let leading = own.windows(3).take_while(|sizes| sizes[0] == 1).count();
        let shapes = match (time, job.format) {
            _ if steps == 0 || stream.rate().is_some() && time.is_none() => return Ok(None),
            (Some(_), Format::Audio) if steps == source.steps() => [by_step.clone(), by_step],
            (_, Format::Audio) => return Ok(None),
            (Some(_), _) if sequence.as_ref().map_or(!is_recording, |main| main.gives_sequence()) => {
                [by_step.clone(), by_step]
            }
            // Any other output has the model's own layout.
            _ if rows.is_some() => return Ok(None),
            (Some(axis), format)
                if own[..axis].iter().all(|&size| size == 1) && (format == Format::Npy || axis == leading) =>
            {
                [own[axis..].to_vec(), own]
            }
            (None, Format::Table) if has_length => [own[leading..].to_vec(), own],
            (None, _) if has_length => [own.clone(), own],
            _ => return Ok(None),
        };
        if !has_length && !model.is_stateful() {
            terminal::warn(format_args!(
                "the model's file declares another length, and all {} steps run as one sequence; \
                 pass --window to run frames of its own length",
                source.steps()
            ));
        }
        Ok(Some(Self { stream: stream.with_threads(job.threads)?, shapes }))
    }

    /// `warm_up` steps of silence go before the input.
    pub(super) fn play(self, job: RunJob, main: Opened, warm_up: usize) -> Result<Player> {
        let signal = match job.model.sequence() {
            Some(port) => Box::new(
                Signal::new(main.source, job.knobs, &port, job.model.is_amp())
                    .map_err(|error| error.context(main.origin))?,
            ),
            None => {
                anyhow::ensure!(job.knobs.is_empty(), "--knobs needs a model whose input is a sequence of steps");
                main.source
            }
        };
        let (Self { stream, shapes }, unread) = (self, signal.steps());
        let late = if stream.rate().is_some() { stream.delay() * stream.rows() * stream.output_size() } else { 0 };
        let progress = Progress::new(unread.saturating_add(warm_up));
        let blocks = Blocks { stream, signal, unread, block: Vec::new(), warm_up, progress };
        Ok(Player { blocks, shapes, pending: Pending::skipping(late) })
    }
}

/// The steps and the rows of the main input, where the file fixes them.
pub(super) fn fixed_sizes(main: &SequencePort, port: &Port) -> [Option<usize>; 2] {
    let axes = if main.is_batch_first() { [1, 0] } else { [0, 1] };
    axes.map(|axis| if let &Dim::Fixed(size) = port.shape()?.get(axis)? { Some(size) } else { None })
}

/// Plays a signal through a model, holding one block of it at a time.
pub(super) struct Player {
    blocks: Blocks,
    shapes: [Vec<usize>; 2],
    pending: Pending,
}

struct Blocks {
    stream: ModelStream,
    signal: Box<dyn Source>,
    /// The steps that the signal still has.
    unread: usize,
    block: Vec<f32>,
    /// Steps of silence still to be played before the signal.
    warm_up: usize,
    progress: Progress,
}

impl Blocks {
    fn process(&mut self, input: &[f32], output: &mut Vec<f32>) -> Result<()> {
        let steps = input.len() / self.signal.width();
        output.resize(self.stream.output_steps(0, steps) * self.stream.rows() * self.stream.output_size(), 0.0);
        self.progress.advance(steps);
        Ok(self.stream.process(input, output)?)
    }

    /// Makes `output` what the next block gives, or after the last what the model still owes.
    fn next(&mut self, output: &mut Vec<f32>) -> Result<()> {
        let (width, mut block) = (self.signal.width(), std::mem::take(&mut self.block));
        let most = block_steps(width.max(self.stream.rows() * self.stream.output_size()));
        if self.unread == 0 {
            *output = self.stream.finish()?;
            anyhow::ensure!(!output.is_empty(), "the model gave fewer steps than it should");
            return Ok(());
        }
        block.resize(most.min(self.unread) * width, 0.0);
        self.signal.read(&mut block)?;
        self.unread -= block.len() / width;
        if self.warm_up > 0 {
            // The knobs are where the first step has them.
            let mut step = block[..width].to_vec();
            step.iter_mut().step_by(self.stream.input_size()).for_each(|audio| *audio = 0.0);
            let silence = step.repeat(most);
            while let steps @ 1.. = self.warm_up.min(most) {
                self.process(&silence[..steps * width], output)?;
                self.warm_up -= steps;
            }
        }
        self.process(&block, output)?;
        self.block = block;
        // Of a model that gives its last step, only that of the whole signal counts.
        if self.stream.rate().is_none() && (self.unread > 0 || self.stream.delay() > 0) {
            output.clear();
        }
        Ok(())
    }
}

impl Source for Player {
    fn shape(&self) -> &[usize] {
        &self.shapes[0]
    }

    fn stored_shape(&self) -> &[usize] {
        &self.shapes[1]
    }

    fn read(&mut self, values: &mut [f32]) -> Result<()> {
        self.pending.read(values, |output| self.blocks.next(output))
    }
}
