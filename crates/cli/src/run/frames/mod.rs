//! Running a model once for each frame of a recording or an array, with its state carried from each to the next.

mod cutter;
mod stacked;

use anyhow::{Context, Result, ensure};
use recurra_data::table::Labels;
use recurra_data::{Format, Source};
use recurra_model::{Array, Model, Port, SequencePort, Session};

use self::cutter::{Cutter, Ends};
use self::stacked::Stacked;
use super::{ModelOutput, RunJob, whole};
use crate::inputs::layout::{array_of, fit, transposed};
use crate::inputs::signal::Signal;
use crate::inputs::{self, Opened};
use crate::options::count;
use crate::terminal::Progress;

#[derive(clap::Args)]
#[group(id = "frames")]
#[command(next_help_heading = "Frames")]
pub struct Args {
    /// Cut the first input into frames of N samples or rows, and run the model on each
    #[arg(long, value_name = "N", value_parser = count)]
    window: Option<usize>,

    /// Start a frame every N samples or rows [default: the window]
    #[arg(long, value_name = "N", value_parser = count, requires = "window")]
    hop: Option<usize>,

    /// Take only the frames that lie within the input at whole hops. Otherwise zeros go around audio and around the
    /// input of a model with feedback, and a series gets a last frame that ends with its last row
    #[arg(long, requires = "window")]
    no_padding: bool,

    /// Make an output of each frame an input of the next; it starts as zeros, unless it is given
    #[arg(long, value_name = "OUTPUT=INPUT", num_args = 1.., value_parser = link, requires = "window")]
    feedback: Vec<(String, String)>,
}

fn link(text: &str) -> Result<(String, String)> {
    let (output, input) = text.split_once('=').context("expected two names, such as stateN=state")?;
    Ok((output.to_owned(), input.to_owned()))
}

impl Args {
    /// There are none without `--window`.
    pub(super) fn check(&self, model: &Model) -> Result<Option<FrameOptions<'_>>> {
        let Some(window) = self.window else { return Ok(None) };
        model.check_frames()?;
        let remembers =
            model.layers().iter().any(|layer| layer.hidden_size().is_some() || layer.kind().contains("conv"));
        ensure!(
            !(model.is_amp() && remembers),
            "--window would start an amp model's state again at every frame; without it, the model is played as a stream"
        );
        let options = FrameOptions { window, hop: self.hop.unwrap_or(window), args: self };
        // A wrong name is better reported as such than as a missing input.
        options.session(model, 1)?;
        Ok(Some(options))
    }
}

#[derive(Clone, Copy)]
pub(super) struct FrameOptions<'a> {
    pub(super) window: usize,
    hop: usize,
    args: &'a Args,
}

impl<'a> FrameOptions<'a> {
    /// The inputs that feedback gives.
    pub(super) fn carried(self) -> Vec<&'a str> {
        self.args.feedback.iter().map(|(_, input)| input.as_str()).collect()
    }

    /// Each frame has the labels of its last row.
    pub(super) fn label(self, job: RunJob, labels: Labels) -> Labels {
        labels.every(self.ends(job).first_advance(self.window, self.hop) - 1, self.hop)
    }

    /// Zeros are silence to audio, and a state needs every step once. To a series they would be invented values.
    fn ends(self, job: RunJob) -> Ends {
        match self.args.no_padding {
            true => Ends::Dropped,
            false if job.is_audio || !self.args.feedback.is_empty() => Ends::Padded,
            false => Ends::Overlapped,
        }
    }

    fn session(self, model: &Model, threads: usize) -> Result<Session> {
        let mut feedback = self.args.feedback.iter();
        Ok(feedback.try_fold(model.session(threads), |session, (from, to)| session.with_feedback(from, to))?)
    }
}

/// The outputs that a file of the job's format holds, with the frames along a new first axis. Of one that is fed back,
/// an `.npz` holds only the last value.
pub(super) fn run(job: RunJob, options: FrameOptions, inputs: Vec<Opened>) -> Result<Vec<ModelOutput>> {
    let mut inputs = inputs.into_iter();
    let Opened { port, source, origin, .. } =
        inputs.next().context("expected an array to cut into frames, found none")?;
    let mut frames = Frames::new(job, options, port, source).context(origin)?;
    let mut others = inputs.map(Opened::into_named_array).collect::<Result<Vec<_>>>()?;

    let (RunJob { model, format, .. }, feedback) = (job, &options.args.feedback);
    let ports = if format == Format::Npz { model.outputs() } else { &model.outputs()[..1] };
    let is_state = |port: &Port| format == Format::Npz && feedback.iter().any(|(from, _)| from == port.name());
    let mut stacks: Vec<_> = ports.iter().map(|port| Stacked::new(is_state(port))).collect();

    let (mut session, mut progress) = (options.session(model, job.threads)?, Progress::new(frames.cutter.frames));
    for index in 0..frames.cutter.frames {
        let frame = frames.next()?;
        let inputs = [&[(port.name(), &frame)], &inputs::borrow(&others)[..]].concat();
        let outputs = session.run(&inputs).with_context(|| format!("frame {index}"))?;
        for (stack, (name, array)) in stacks.iter_mut().zip(outputs) {
            let array = if format == Format::Audio { &frames.samples(array)? } else { array };
            stack.push(array).with_context(|| format!("output `{name}` of frame {index}"))?;
        }
        // A state that was given is only the first.
        others.retain(|(name, _)| feedback.iter().all(|(_, to)| to != name));
        progress.advance(1);
    }
    let audio = (format == Format::Audio).then(|| frames.cutter.source.steps());
    let finish =
        |(port, stack): (_, Stacked)| Ok(ModelOutput { array: stack.finish(audio)?, has_time_first: !is_state(port) });
    ports.iter().zip(stacks).map(finish).collect()
}

/// The input that is read a frame at a time.
struct Frames<'a> {
    cutter: Cutter,
    port: &'a Port,
    layout: FrameAxes,
}

/// How a frame, which has time first, becomes the model's input.
enum FrameAxes {
    /// As `[window, rows, features]`, for the model to arrange.
    Sequence(SequencePort, [usize; 3]),
    /// As this shape. The channels of audio come first in it.
    Plain(Vec<usize>),
}

impl<'a> Frames<'a> {
    fn new(job: RunJob, options: FrameOptions, port: &'a Port, source: Box<dyn Source>) -> Result<Self> {
        let sequence = job.model.sequence().filter(|main| main.input_name() == port.name());
        let (source, layout): (Box<dyn Source>, _) = match sequence {
            Some(main) => {
                let signal = Signal::new(source, job.knobs, &main, job.model.is_amp())?;
                let shape = [options.window, signal.axes().rows(), signal.width() / signal.axes().rows()];
                (Box::new(signal), FrameAxes::Sequence(main, shape))
            }
            None => {
                ensure!(job.knobs.is_empty(), "--knobs needs a model whose input is a sequence of steps");
                let mut sizes = [&[options.window], source.shape().get(1..).unwrap_or_default()].concat();
                if source.sample_rate().is_some() {
                    sizes.reverse();
                }
                let shape = fit(&sizes, port).with_context(|| {
                    format!("a frame of {sizes:?} does not fit `{port}`; in a table, pick the features with --columns")
                })?;
                (source, FrameAxes::Plain(shape))
            }
        };
        Ok(Self { cutter: Cutter::new(source, options.window, options.hop, options.ends(job))?, port, layout })
    }

    fn next(&mut self) -> Result<Array> {
        let (channels, ty) = (self.audio_channels(), self.port.element_type());
        let frame = self.cutter.next()?;
        match &self.layout {
            FrameAxes::Sequence(port, shape) => Ok(port.arrange_input(array_of(ty, shape, frame.to_vec())?)?),
            FrameAxes::Plain(shape) => array_of(ty, shape, transposed(frame, channels)),
        }
    }

    fn audio_channels(&self) -> usize {
        self.cutter.source.sample_rate().map_or(1, |_| self.cutter.source.width())
    }

    /// A frame's output as `[hop, channels]`.
    fn samples(&self, output: &Array) -> Result<Array> {
        let Cutter { window, hop, .. } = self.cutter;
        let samples = match &self.layout {
            FrameAxes::Sequence(port, _) if port.gives_sequence() && window == hop => {
                Some(port.arrange_output(output)?)
            }
            FrameAxes::Sequence(..) => None,
            FrameAxes::Plain(_) => whole::samples(output, [hop, self.audio_channels()]),
        };
        let shape = output.shape();
        samples.with_context(|| {
            format!("a WAV file needs a hop of {hop} samples from each frame, but the model gives {shape:?}")
        })
    }
}
