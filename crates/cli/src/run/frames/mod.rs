//! Running a model once for each frame of a recording or an array, with its state carried from each to the next.

mod batches;
mod cutter;

use anyhow::{Context, Result, ensure};
use recurra_data::table::Labels;
use recurra_data::{Format, Source};
use recurra_model::{Array, Dim, ElementType, Framing, Model, Session};

use self::batches::Batches;
use self::cutter::Ends;
use super::pending::Pending;
use super::{ModelOutput, RunJob};
use crate::inputs::layout::fit;
use crate::inputs::{self, Data, Inputs, Opened};
use crate::options::count;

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

    /// Trim N samples from the start of the output, as the model gives its audio so late
    #[arg(long, value_name = "N", default_value_t = 0, hide_default_value = true, requires = "window")]
    delay: usize,
}

fn link(text: &str) -> Result<(String, String)> {
    let (output, input) = text.split_once('=').context("expected two names, such as stateN=state")?;
    Ok((output.to_owned(), input.to_owned()))
}

impl Args {
    /// The frames that it asks for, or else those that are `stored`, whose feedback and constants hold in any case.
    pub fn framing(&self, stored: Option<&Framing>) -> Option<Framing> {
        let Some(window) = self.window else { return stored.cloned() };
        let framing = Framing::new(window)
            .with_hop(self.hop.unwrap_or(window))
            .with_padding(!self.no_padding)
            .with_delay(self.delay);
        if let Some(stored) = stored.filter(|stored| (stored.window(), stored.hop()) != (window, framing.hop())) {
            crate::terminal::warn(format_args!(
                "these frames are not those that the file stores: {}",
                describe(stored)
            ));
        }
        let feedback = stored.iter().flat_map(|stored| stored.feedback()).chain(&self.feedback);
        let framing = feedback.fold(framing, |framing, (output, input)| framing.with_feedback(output, input));
        Some(
            stored
                .iter()
                .flat_map(|stored| stored.constants())
                .fold(framing, |framing, (input, value)| framing.with_constant(input, *value)),
        )
    }
}

/// A frame for each step, if the model has no axis of time and the `main` input is a series of its inputs.
pub fn of_calls(model: &Model, main: &Opened) -> Option<Framing> {
    let (shape, declared) = (main.source.shape(), main.port.shape()?);
    let fits = |(dim, size): (&Dim, &usize)| !matches!(dim, Dim::Fixed(own) if own != size);
    let is_one_call = declared.len() == shape.len() && declared.iter().zip(shape).all(fits);
    (model.takes_calls() && !is_one_call && fit(shape.get(1..)?, main.port).is_some()).then(|| Framing::new(1))
}

/// As the options that give it.
pub fn describe(framing: &Framing) -> String {
    let mut options = vec![format!("--window {} --hop {}", framing.window(), framing.hop())];
    options.extend((!framing.is_padded()).then(|| "--no-padding".to_owned()));
    options.extend((framing.delay() > 0).then(|| format!("--delay {}", framing.delay())));
    options.extend(framing.feedback().iter().map(|(output, input)| format!("--feedback {output}={input}")));
    options.extend(framing.constants().iter().map(|(input, value)| format!("--constant {input}={value}")));
    recurra_model::Printable(options.join(" ")).to_string()
}

#[derive(Clone, Copy)]
pub struct FrameOptions<'a> {
    pub(super) framing: &'a Framing,
}

impl<'a> FrameOptions<'a> {
    pub fn new(model: &Model, framing: &'a Framing) -> Result<Self> {
        let remembers =
            model.layers().iter().any(|layer| layer.hidden_size().is_some() || layer.kind().contains("conv"));
        ensure!(
            !(model.is_amp() && remembers),
            "--window would start an amp model's state again at every frame; without it, the model is played as a stream"
        );
        // A wrong name is better reported as such than as a missing input.
        model.with_framing(framing.clone())?;
        Ok(Self { framing })
    }

    /// The inputs that feedback gives.
    pub(super) fn carried(self) -> Vec<&'a str> {
        self.framing.feedback().iter().map(|(_, input)| input.as_str()).collect()
    }

    /// Each frame has the labels of its last row.
    pub(super) fn label(self, job: RunJob, labels: Labels) -> Labels {
        labels.every(self.ends(job).first_advance(self.framing.window(), self.framing.hop()) - 1, self.framing.hop())
    }

    /// Zeros are silence to audio, and a state needs every step once. To a series they would be invented values.
    fn ends(self, job: RunJob) -> Ends {
        match self.framing.is_padded() {
            false => Ends::Dropped,
            true if job.is_audio || job.model.is_stateful() || !self.framing.feedback().is_empty() => Ends::Padded,
            true => Ends::Overlapped,
        }
    }

    pub fn session(self, model: &Model, threads: usize) -> Result<Session> {
        let session = model.session(threads).with_stateful_layers()?;
        Ok(self.framing.feedback().iter().try_fold(session, |session, (from, to)| session.with_feedback(from, to))?)
    }

    /// Whether the frames' first outputs are joined into one signal, and not given an axis.
    fn joins(self, job: RunJob) -> bool {
        job.format == Format::Audio || self.framing.delay() > 0
    }

    /// The steps of the whole first output, if a batch of so many `frames` gave this one.
    fn steps(self, job: RunJob, batches: &Batches, first: &Array) -> usize {
        let all = first.shape()[0] / batches.done * batches.cutter.frames;
        if self.joins(job) { all.saturating_sub(self.framing.delay()).min(batches.cutter.source.steps()) } else { all }
    }
}

/// The files of `data` in memory, and the model that takes them. If that has frames, the main input is cut into those.
pub fn read(model: &Model, data: &inputs::Args) -> Result<(Model, Vec<(String, Array)>)> {
    let Data { all, rates } = data.open(model, model.framing())?;
    let of_calls = || of_calls(model, all.first().filter(|_| !data.starts_with_npz())?);
    let Some(framing) = model.framing().cloned().or_else(of_calls) else {
        return Ok((model.clone(), Inputs::new(all, data.knobs(), model)?.into_arrays()?));
    };
    let job =
        RunJob { model, threads: 1, knobs: data.knobs(), format: Format::Npz, is_audio: rates.of_data().is_some() };
    let inputs = Batches::new(job, FrameOptions::new(model, &framing)?, all)?.into_inputs()?;
    Ok((model.with_framing(framing)?, inputs))
}

/// The first output, computed as it is asked for.
pub(super) struct FrameStream {
    batches: Batches,
    joins: bool,
    shape: Vec<usize>,
    pending: Pending,
}

pub(super) fn can_stream(job: RunJob) -> bool {
    job.format != Format::Npz && job.model.outputs()[0].element_type() == ElementType::F32
}

pub(super) fn stream(job: RunJob, options: FrameOptions, inputs: Vec<Opened>) -> Result<FrameStream> {
    let (mut batches, joins) = (Batches::new(job, options, inputs)?, options.joins(job));
    let first = batches.next(joins)?.swap_remove(0);
    let shape = [&[options.steps(job, &batches, &first)], &first.shape()[1..]].concat();
    let pending = Pending::skipping(options.framing.delay() * shape[1..].iter().product::<usize>());
    Ok(FrameStream { batches, joins, shape, pending: pending.starting_with(floats(&first)?.to_vec()) })
}

fn floats(array: &Array) -> Result<&[f32]> {
    array.as_f32().context("expected floats, as the model declares, found integers")
}

fn check_alike(expected: &[usize], found: &Array) -> Result<()> {
    let (expected, found) = (&expected[1..], &found.shape()[1..]);
    ensure!(expected == found, "expected shape {expected:?}, as in the frames before, found {found:?}");
    Ok(())
}

impl Source for FrameStream {
    fn shape(&self) -> &[usize] {
        &self.shape
    }

    fn read(&mut self, values: &mut [f32]) -> Result<()> {
        self.pending.read(values, |piece| {
            let output = self.batches.next(self.joins)?.swap_remove(0);
            check_alike(&self.shape, &output)?;
            floats(&output)?.clone_into(piece);
            Ok(())
        })
    }
}

/// The outputs that a file of the job's format holds, with the frames along a new first axis. Of one that is fed back,
/// an `.npz` holds only the last value.
pub(super) fn run(job: RunJob, options: FrameOptions, inputs: Vec<Opened>) -> Result<Vec<ModelOutput>> {
    let (mut batches, mut all) = (Batches::new(job, options, inputs)?, Vec::<Vec<Array>>::new());
    let is_state =
        |name: &str| job.format == Format::Npz && options.framing.feedback().iter().any(|(from, _)| from == name);
    let ports = if job.format == Format::Npz { job.model.outputs() } else { &job.model.outputs()[..1] };
    let mut steps = None;
    while batches.done < batches.cutter.frames {
        all.push(Vec::from_iter(batches.next(options.joins(job))?.into_iter().take(ports.len())));
        steps.get_or_insert_with(|| options.steps(job, &batches, &all[0][0]));
    }
    let output = |(index, port): (usize, &recurra_model::Port)| {
        let (pieces, frames) = (Vec::from_iter(all.iter().map(|batch| &batch[index])), batches.cutter.frames);
        let array = match (index, is_state(port.name())) {
            (0, true) => joined(&pieces, frames - 1, None)?,
            (_, true) => pieces[pieces.len() - 1].clone(),
            (0, false) => joined(&pieces, options.framing.delay(), steps)?,
            (_, false) => joined(&pieces, 0, Some(frames))?,
        };
        Ok(ModelOutput { array, has_time_first: !is_state(port.name()) })
    };
    ports
        .iter()
        .enumerate()
        .map(|port| output(port).map_err(|error: anyhow::Error| error.context(format!("output `{}`", port.1.name()))))
        .collect()
}

/// So many `steps` of the pieces from the `first` on, or with none that step alone, without its axis.
fn joined(pieces: &[&Array], first: usize, steps: Option<usize>) -> Result<Array> {
    fn values<T: Copy>(
        pieces: impl Iterator<Item = impl IntoIterator<Item = T>>,
        [first, steps, width]: [usize; 3],
    ) -> Vec<T> {
        pieces.flatten().skip(first * width).take(steps * width).collect()
    }
    pieces.iter().try_for_each(|piece| check_alike(pieces[0].shape(), piece))?;
    let inner = &pieces[0].shape()[1..];
    let (shape, range) = ([steps.as_slice(), inner].concat(), [first, steps.unwrap_or(1), inner.iter().product()]);
    Ok(match pieces[0].as_i64() {
        Some(_) => Array::from_i64(
            shape,
            values(pieces.iter().filter_map(|piece| Some(piece.as_i64()?.iter().copied())), range),
        )?,
        None => Array::from_f32(
            shape,
            values(pieces.iter().filter_map(|piece| Some(piece.as_f32()?.iter().copied())), range),
        )?,
    })
}
