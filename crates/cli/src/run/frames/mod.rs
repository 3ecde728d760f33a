//! Running a model once for each frame of a recording or an array, with its state carried from each to the next.

mod cutter;
mod stacked;

use anyhow::{Context, Result, bail, ensure};
use recurra_model::{Array, Dim, Model, Port, SequencePort};

use self::cutter::Cutter;
use self::stacked::Stacked;
use crate::data::source::Source;
use crate::data::{Format, array_of};
use crate::inputs::{self, Opened};
use crate::options::count;
use crate::signal::Signal;
use crate::terminal::{self, Progress};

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

    /// Take only frames that lie within the input, where otherwise zeros fill the first overlap and the last frame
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

/// A model's inputs, of which one is read a frame at a time.
pub struct Frames<'a> {
    cutter: Cutter,
    port: &'a Port,
    layout: Layout,
    others: Vec<(String, Array)>,
    feedback: &'a [(String, String)],
}

/// How a frame, which has time first, becomes the model's input.
enum Layout {
    /// As `[window, rows, features]`, for the model to arrange.
    Sequence(SequencePort, [usize; 3]),
    /// As this shape. The channels of audio come first in it.
    Plain(Vec<usize>),
}

impl<'a> Frames<'a> {
    /// There are none without `--window`.
    pub fn open(args: &'a Args, data: &inputs::Args, model: &'a Model) -> Result<Option<Self>> {
        let Some(window) = args.window else { return Ok(None) };
        // A wrong name is better reported as such than as a missing input.
        args.feedback
            .iter()
            .try_fold(model.session(1), |session, (output, input)| session.with_feedback(output, input))?;
        let carried: Vec<_> = args.feedback.iter().map(|(_, input)| input.as_str()).collect();
        let mut opened = data.open(model, &carried)?.into_iter();
        let Opened { port, values, origin } =
            opened.next().context("expected an array to cut into frames, found none")?;

        let source = values.into_source();
        let (source, layout): (Box<dyn Source>, _) =
            match model.sequence().filter(|main| main.input_name() == port.name()) {
                Some(main) => {
                    let signal = Signal::new(source, data.knobs(), &main).context(origin.clone())?;
                    let shape = [window, signal.axes().rows(), signal.width() / signal.axes().rows()];
                    (Box::new(signal), Layout::Sequence(main, shape))
                }
                None => {
                    ensure!(data.knobs().is_empty(), "--knobs needs a model whose input is a sequence of steps");
                    let mut sizes = [&[window], source.shape().get(1..).unwrap_or_default()].concat();
                    if source.sample_rate().is_some() {
                        sizes.reverse();
                    }
                    let shape = fit(&sizes, port)
                        .with_context(|| format!("{origin}: a frame of {sizes:?} does not fit `{port}`"))?;
                    (source, Layout::Plain(shape))
                }
            };
        let cutter = Cutter::new(source, window, args.hop.unwrap_or(window), !args.no_padding).context(origin)?;
        let others = opened.map(Opened::into_named_array).collect::<Result<_>>()?;
        let frames = Self { cutter, port, layout, others, feedback: &args.feedback };
        frames.warn(model);
        Ok(Some(frames))
    }

    fn warn(&self, model: &Model) {
        if model.is_amp() {
            terminal::warn("each frame starts an amp model's state again; without --window it is played as a stream");
        }
        let rates = self.others.iter().filter(|(name, _)| matches!(&name[..], "sr" | "sample_rate" | "sampling_rate"));
        for (name, array) in rates {
            if let (Some(&[given]), Some(own)) = (array.as_i64(), self.source().sample_rate())
                && given != i64::from(own)
            {
                terminal::warn(format_args!(
                    "`{name}` is {given}, but the recording is at {own} Hz, and is not resampled"
                ));
            }
        }
    }

    pub fn source(&self) -> &dyn Source {
        self.cutter.source.as_ref()
    }

    /// The outputs that a file of this format holds, with the frames along a new first axis. Of one that is fed back,
    /// an `.npz` holds only the last value.
    pub fn run(mut self, model: &Model, threads: usize, format: Format) -> Result<Vec<(&str, Array)>> {
        let mut feedback = self.feedback.iter();
        let mut session =
            feedback.try_fold(model.session(threads), |session, (from, to)| session.with_feedback(from, to))?;
        let ports = if format == Format::Npz { model.outputs() } else { &model.outputs()[..1] };
        let is_state = |port: &Port| format == Format::Npz && self.feedback.iter().any(|(from, _)| from == port.name());
        let mut stacks: Vec<_> = ports.iter().map(|port| Stacked::new(is_state(port))).collect();

        let mut progress = Progress::new(self.cutter.frames);
        for index in 0..self.cutter.frames {
            let frame = self.next()?;
            let inputs = [&[(self.port.name(), &frame)], &inputs::borrow(&self.others)[..]].concat();
            let outputs = session.run(&inputs).with_context(|| format!("frame {index}"))?;
            for (stack, (name, array)) in stacks.iter_mut().zip(outputs) {
                let array = if format == Format::Wav { &self.samples(array)? } else { array };
                stack.push(array).with_context(|| format!("output `{name}` of frame {index}"))?;
            }
            // A state that was given is only the first.
            self.others.retain(|(name, _)| self.feedback.iter().all(|(_, to)| to != name));
            progress.advance(1);
        }
        let audio = (format == Format::Wav).then(|| self.source().steps());
        ports.iter().zip(stacks).map(|(port, stack)| Ok((port.name(), stack.finish(audio)?))).collect()
    }

    fn next(&mut self) -> Result<Array> {
        let (channels, ty) = (self.audio_channels(), self.port.element_type());
        let frame = self.cutter.next()?;
        match &self.layout {
            Layout::Sequence(port, shape) => Ok(port.arrange_input(array_of(ty, shape, frame.to_vec())?)?),
            Layout::Plain(shape) => array_of(ty, shape, transposed(frame, channels)),
        }
    }

    fn audio_channels(&self) -> usize {
        self.source().sample_rate().map_or(1, |_| self.source().width())
    }

    /// A frame's output as `[hop, channels]`.
    fn samples(&self, output: &Array) -> Result<Array> {
        let (hop, channels) = (self.cutter.hop, self.audio_channels());
        match (&self.layout, output.as_f32()) {
            (Layout::Sequence(port, _), _) if port.gives_sequence() && self.cutter.window == hop => {
                Ok(port.arrange_output(output)?)
            }
            (Layout::Plain(_), Some(values)) if values.len() == hop * channels => {
                Ok(Array::from_f32([hop, channels], transposed(values, hop))?)
            }
            _ => bail!(
                "a WAV file needs a hop of {hop} samples from each frame, but the model gives {:?}",
                output.shape()
            ),
        }
    }
}

/// The columns of a matrix of this width, one after the other.
fn transposed(values: &[f32], width: usize) -> Vec<f32> {
    (0..width).flat_map(|column| values[column..].iter().step_by(width)).copied().collect()
}

/// The shape of `port` that holds `sizes` in order, and otherwise axes of size 1. Open axes are filled from the last.
fn fit(sizes: &[usize], port: &Port) -> Option<Vec<usize>> {
    let Some(declared) = port.shape() else { return Some(sizes.to_vec()) };
    let mut left: Vec<_> = sizes.iter().copied().filter(|&size| size > 1).collect();
    let mut shape = vec![1; declared.len()];
    for (axis, dim) in declared.iter().enumerate().rev() {
        let claimed = declared[..axis].iter().filter(|dim| matches!(dim, Dim::Fixed(2..))).count();
        match dim {
            Dim::Fixed(1) => {}
            Dim::Fixed(size) => shape[axis] = left.pop_if(|found| found == size)?,
            _ if left.len() > claimed => shape[axis] = left.pop()?,
            _ => {}
        }
    }
    left.is_empty().then_some(shape)
}
