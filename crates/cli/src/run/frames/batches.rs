//! Giving a model its frames, many at a time.

use anyhow::{Context, Result, ensure};
use recurra_data::Source;
use recurra_model::{Array, Port, SequencePort, Session};

use super::FrameOptions;
use super::cutter::Cutter;
use crate::inputs::Opened;
use crate::inputs::layout::{array_of, fit, transposed};
use crate::inputs::signal::Signal;
use crate::run::{RunJob, whole};
use crate::terminal::Progress;

/// The values of input in a batch, and the most frames.
const BATCH_VALUES: usize = 1 << 18;
const BATCH_FRAMES: usize = 384;

pub(super) struct Batches {
    pub(super) cutter: Cutter,
    port: Port,
    layout: FrameAxes,
    session: Session,
    others: Vec<(String, Array)>,
    /// The inputs that feedback gives.
    carried: Vec<String>,
    /// The frames so far.
    pub(super) done: usize,
    progress: Progress,
}

/// How a frame, which has time first, becomes the model's input.
enum FrameAxes {
    /// As `[window, rows, features]`, for the model to arrange.
    Sequence(SequencePort, [usize; 3]),
    /// As this shape. The channels of audio come first in it.
    Plain(Vec<usize>),
}

impl FrameAxes {
    /// Also returns the source as the frames are cut from it.
    fn new(job: RunJob, window: usize, port: &Port, source: Box<dyn Source>) -> Result<(Self, Box<dyn Source>)> {
        if let Some(main) = job.model.sequence().filter(|main| main.input_name() == port.name()) {
            let signal = Signal::new(source, job.knobs, &main, job.model.is_amp())?;
            let shape = [window, signal.axes().rows(), signal.width() / signal.axes().rows()];
            return Ok((Self::Sequence(main, shape), Box::new(signal)));
        }
        ensure!(job.knobs.is_empty(), "--knobs needs a model whose input is a sequence of steps");
        let mut sizes = [&[window], source.shape().get(1..).unwrap_or_default()].concat();
        if source.sample_rate().is_some() {
            sizes.reverse();
        }
        let misfit =
            || format!("a frame of {sizes:?} does not fit `{port}`; in a table, pick the features with --columns");
        Ok((Self::Plain(fit(&sizes, port).with_context(misfit)?), source))
    }
}

impl Batches {
    /// The first of the `inputs` is cut into frames.
    pub(super) fn new(job: RunJob, options: FrameOptions, inputs: Vec<Opened>) -> Result<Self> {
        let (mut inputs, framing) = (inputs.into_iter(), options.framing);
        let Opened { port, source, origin, .. } =
            inputs.next().context("expected an array to cut into frames, found none")?;
        let (layout, source) = FrameAxes::new(job, framing.window(), port, source).context(origin.clone())?;
        let cutter = Cutter::new(source, [framing.window(), framing.hop(), framing.delay()], options.ends(job))
            .context(origin)?;
        Ok(Self {
            progress: Progress::new(cutter.frames),
            cutter,
            port: port.clone(),
            layout,
            session: options.session(job.model, job.threads)?,
            others: inputs.map(Opened::into_named_array).collect::<Result<_>>()?,
            carried: options.carried().into_iter().map(str::to_owned).collect(),
            done: 0,
        })
    }

    /// The outputs of the next frames, of which there are some. With `as_audio`, the first is `[samples, channels]`.
    pub(super) fn next(&mut self, as_audio: bool) -> Result<Vec<Array>> {
        let len = self.cutter.window * self.cutter.source.width();
        let count = (BATCH_VALUES / len.max(1)).clamp(1, BATCH_FRAMES).min(self.cutter.frames - self.done);
        let frames = self.read(count, len)?;
        let others = self.others.iter().map(|(name, array)| (&name[..], array.view()));
        let inputs = Vec::from_iter([(self.port.name(), frames.view())].into_iter().chain(others));
        let outputs = self
            .session
            .run_frames(&inputs)
            .with_context(|| format!("frames {} to {}", self.done, self.done + count - 1))?;
        let mut outputs = Vec::from_iter(outputs.iter().map(|(_, array)| array.clone()));
        if as_audio {
            outputs[0] = self.samples(&outputs[0])?;
        }
        // A state that was given is only the first.
        self.others.retain(|(name, _)| !self.carried.contains(name));
        self.done += count;
        self.progress.advance(count);
        Ok(outputs)
    }

    /// The inputs of one run over all the frames.
    pub(super) fn into_inputs(mut self) -> Result<Vec<(String, Array)>> {
        let frames = self.read(self.cutter.frames, self.cutter.window * self.cutter.source.width())?;
        Ok([(self.port.name().to_owned(), frames)].into_iter().chain(self.others).collect())
    }

    /// So many frames of `len` values, each in the layout of the model's input.
    fn read(&mut self, count: usize, len: usize) -> Result<Array> {
        let (shape, runs) = match &self.layout {
            &FrameAxes::Sequence(ref port, [window, rows, features]) if port.is_batch_first() => {
                (vec![rows, window, features], [rows, features])
            }
            FrameAxes::Sequence(_, shape) => (shape.to_vec(), [1, len]),
            FrameAxes::Plain(shape) => (shape.clone(), [self.audio_channels(), 1]),
        };
        let mut values = Vec::with_capacity(count * len);
        for _ in 0..count {
            match (self.cutter.next()?, runs) {
                (frame, [1, _]) => values.extend_from_slice(frame),
                (frame, [rows, 1]) => values.extend(transposed(frame, rows)),
                (frame, [rows, width]) => {
                    values.extend((0..rows).flat_map(|row| frame.chunks(width).skip(row).step_by(rows).flatten()))
                }
            }
        }
        array_of(self.port.element_type(), &[&[count], &shape[..]].concat(), values)
    }

    fn audio_channels(&self) -> usize {
        self.cutter.source.sample_rate().map_or(1, |_| self.cutter.source.width())
    }

    /// The output of some frames, each of which gives a hop of samples, joined.
    fn samples(&self, output: &Array) -> Result<Array> {
        let (Cutter { window, hop, .. }, (count, shape)) = (&self.cutter, (output.shape()[0], &output.shape()[1..]));
        let misfit =
            || format!("a WAV file needs a hop of {hop} samples from each frame, but the model gives {shape:?}");
        let (values, mut joined, mut sizes) = (output.as_f32().with_context(misfit)?, Vec::new(), Vec::new());
        for frame in values.chunks((values.len() / count).max(1)) {
            let frame = Array::from_f32(shape, frame.to_vec())?;
            let samples = match &self.layout {
                FrameAxes::Sequence(port, _) if port.gives_sequence() && window == hop => {
                    Some(port.arrange_output(&frame)?)
                }
                FrameAxes::Sequence(..) => None,
                FrameAxes::Plain(_) => whole::samples(&frame, [*hop, self.audio_channels()]),
            };
            let samples = samples.with_context(misfit)?;
            joined.extend_from_slice(samples.as_f32().unwrap_or_default());
            sizes = [&[count * samples.shape()[0]], &samples.shape()[1..]].concat();
        }
        Array::from_f32(sizes, joined).with_context(misfit)
    }
}
