//! Running a model over whole arrays.
//!
//! It uses `stream`, `model` and what those do.

mod state;

use std::fmt;

use crate::error::quoted_list;
use crate::graph::element::{Word, with_word};
use crate::graph::frames::Link;
use crate::graph::plan::{Planned, Runner};
use crate::graph::tensor::Tensor;
use crate::inputs::{Carried, InputList, Inputs, SequenceSize, find_port};
use crate::{Array, ArrayView, Error, Model, ModelStream, Port, Result, StepProfile};

type Outputs = Vec<(String, Array)>;

/// Runs a [`Model`] over named arrays, reusing its memory from run to run.
///
/// No state carries over between runs, except through [feedback](Session::with_feedback). On one thread, a run on
/// inputs of the same shapes as the last allocates nothing and takes no lock.
pub struct Session {
    model: Model,
    runner: Runner,
    /// The model's, and then any state slots.
    outputs: Outputs,
    carried: Vec<Carried>,
    /// Whether it carries the states of stateful layers.
    has_slots: bool,
    /// The loop over frames, the names of the inputs that it was made for, and its outputs.
    frames: Option<(Planned, Vec<String>, Outputs)>,
    /// That of an amp model, which is kept while the number of rows stays the same.
    stream: Option<ModelStream>,
    flops: u64,
}

fn unwritten(ports: &[Port]) -> Outputs {
    ports.iter().map(|port| (port.name().to_owned(), Array::empty())).collect()
}

impl Model {
    /// Makes a session that runs whole arrays on at most `threads` threads.
    pub fn session(&self, threads: usize) -> Session {
        let (model, runner, outputs) = (self.clone(), Runner::new(self.engine(threads)), unwritten(self.outputs()));
        Session { model, runner, outputs, carried: Vec::new(), has_slots: false, frames: None, stream: None, flops: 0 }
    }
}

impl Session {
    /// Makes each run's `output` the next run's `input`, as a streaming model's state needs.
    ///
    /// The input starts as the model's default for it, or else as zeros. An open axis of those has the size of the
    /// axis of that name in another input, or else the rows of the main input. A run that is given the input uses that.
    pub fn with_feedback(mut self, output: &str, input: &str) -> Result<Self> {
        let (from, to) = ((self.model.outputs(), output), (self.model.inputs(), input));
        self.carried.push(Carried::new(from, to, self.model.sequence(), &self.carried)?);
        self.with_stateful_layers()
    }

    /// Carries the state of a [stateful](Model::is_stateful) model from run to run, as its own framework does. Any
    /// feedback implies it.
    pub fn with_stateful_layers(mut self) -> Result<Self> {
        self.frames = None;
        let Some((planned @ Planned { graph, .. }, links)) =
            self.model.network().stateful.as_ref().filter(|_| !self.has_slots)
        else {
            return Ok(self);
        };
        let inputs = Vec::from_iter(graph.inputs.iter().map(|input| input.port.clone()));
        for &Link { output, input } in links {
            let initial = graph.inputs[input].default.as_ref().map(|first| first_value(planned, first)).transpose()?;
            let carried =
                Carried::between((&graph.outputs, output), (&inputs, input), self.model.sequence(), &self.carried)?;
            self.carried.push(carried.starting_from(initial));
        }
        (self.outputs, self.has_slots) = (unwritten(&graph.outputs), true);
        Ok(self)
    }

    /// Has a long run call `should_stop` about once a millisecond, and fail with [`Error::Interrupted`] if it says so.
    #[must_use]
    pub fn with_interrupt(mut self, should_stop: impl FnMut() -> bool + Send + 'static) -> Self {
        self.runner.engine.interrupt = Some(Box::new(should_stop));
        self
    }

    /// Has each run time its steps, for [`Session::take_profile`]. That slows a run by about 0.1 µs a step.
    #[cfg(not(target_family = "wasm"))]
    #[must_use]
    pub fn with_profile(mut self) -> Self {
        self.runner.engine.profile = Some(Box::default());
        self
    }

    /// The steps of the runs since the last call, if it [times them](Session::with_profile), in the order they first
    /// ran.
    pub fn take_profile(&mut self) -> Vec<StepProfile> {
        self.runner.engine.profile.as_mut().map(|profile| std::mem::take(&mut **profile).steps).unwrap_or_default()
    }

    /// Forgets what feedback has carried, so that the next run is a first one.
    pub fn reset(&mut self) {
        self.carried.iter_mut().for_each(Carried::reset);
    }

    /// Runs the model, and lends its outputs by name in the order of [`Model::outputs`].
    ///
    /// An input that the model lacks, one given twice, and a missing required one are errors. A run that fails
    /// carries nothing over, so the stream goes on from the last that did not.
    pub fn run(&mut self, inputs: &[(&str, &Array)]) -> Result<&[(String, Array)]> {
        self.run_given(InputList::Arrays(inputs))
    }

    /// As [`Session::run`], on values that stay where they are.
    pub fn run_views(&mut self, inputs: &[(&str, ArrayView)]) -> Result<&[(String, Array)]> {
        self.run_given(InputList::Views(inputs))
    }

    fn run_given(&mut self, given: InputList) -> Result<&[(String, Array)]> {
        self.start(given)?;
        let inputs = Inputs { given, carried: &self.carried };
        if self.model.network().graph().is_chain() && self.model.framing().is_none() {
            let input = inputs.require(self.model.inputs()[0].name())?;
            self.flops = play(&self.model, &mut self.stream, &mut self.runner, input, &mut self.outputs[0].1)?;
        } else {
            self.runner.run(serving(&self.model, self.has_slots, inputs), inputs, &mut self.outputs)?;
            self.flops = self.runner.engine.flops;
        }
        self.carried.iter_mut().try_for_each(|carried| carried.carry(&self.outputs))?;
        Ok(&self.outputs[..self.model.outputs().len()])
    }

    /// Checks the names of a run's inputs, and gives its feedback a first value.
    fn start(&mut self, given: InputList) -> Result<()> {
        let ports = self.model.inputs();
        check_names(ports, given)?;
        self.carried.iter_mut().try_for_each(|carried| carried.start(ports, given))?;
        let inputs = Inputs { given, carried: &self.carried };
        ports.iter().filter(|port| port.is_required()).try_for_each(|port| inputs.require(port.name()).map(drop))
    }

    /// Does the work of one [run](Session::run) for each frame, with the same bits, but faster: what does not depend on
    /// the feedback takes many frames at once.
    ///
    /// The first of the `inputs` has the frames along a first axis more, and the others are the same for all. Each
    /// output gets that axis too, but one that is fed back has only its last value, unless it is the first output.
    pub fn run_frames(&mut self, inputs: &[(&str, ArrayView)]) -> Result<&[(String, Array)]> {
        let &(main, frames) = inputs.first().ok_or_else(|| Error::missing("the input that has the frames"))?;
        let first = frames
            .first()
            .ok_or_else(|| Error::shape(format_args!("input `{main}`"), "with a frame", frames.shape()))?;
        self.start(InputList::Views(&[&[(main, first)], &inputs[1..]].concat()))?;

        let inputs = Inputs { given: InputList::Views(inputs), carried: &self.carried };
        if self.frames.as_ref().is_none_or(|(_, names, _)| !inputs.given.names().eq(names)) {
            let planned @ Planned { graph, target, precision, .. } = serving(&self.model, self.has_slots, inputs);
            let ports = Vec::from_iter(graph.inputs.iter().map(|input| input.port.clone()));
            let link = |carried: &Carried| {
                Ok(Link { output: carried.output, input: find_port("input", &ports, carried.name())? })
            };
            let (main, links) =
                (find_port("input", &ports, main)?, self.carried.iter().map(link).collect::<Result<Vec<_>>>()?);
            if links.iter().any(|link| link.input == main) {
                return Err(Error::invalid(
                    "the input that has the frames",
                    "one that is not fed back",
                    ports[main].name(),
                ));
            }
            planned.check_operators()?;
            let graph = graph.over_frames(&[main], &links);
            let (names, outputs) = (inputs.given.names().map(str::to_owned).collect(), unwritten(&graph.outputs));
            self.frames = Some((Planned::new(graph, *target, precision.clone()), names, outputs));
        }
        let (planned, _, outputs) = self.frames.as_mut().expect("it was made");
        self.runner.run(planned, inputs, outputs)?;
        self.flops = self.runner.engine.flops;
        self.carried.iter_mut().try_for_each(|carried| carried.carry(outputs))?;
        let all_of_first = outputs.len() - 1;
        outputs.swap(0, all_of_first);
        Ok(&outputs[..self.model.outputs().len()])
    }

    /// The floating-point operations in the matrix products of the last successful run, two to a multiply-add.
    pub fn flops(&self) -> u64 {
        self.flops
    }
}

impl fmt::Debug for Session {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Session").field("model", &self.model).finish_non_exhaustive()
    }
}

fn first_value(planned: &Planned, constant: &Tensor) -> Result<Array> {
    with_word!(constant.ty, T => T::array(&constant.shape, planned.planner().known(constant)?))
}

/// The graph for a run on these `inputs`.
fn serving<'m>(model: &'m Model, has_slots: bool, inputs: Inputs) -> &'m Planned {
    match &model.network().stateful {
        Some((planned, _)) if has_slots => planned,
        _ => model.network().serving(inputs),
    }
}

/// Runs an amp model as one call of a fresh stream, so that a long recording needs no memory between its layers.
/// Returns the operations.
fn play(
    model: &Model,
    stream: &mut Option<ModelStream>,
    runner: &mut Runner,
    input: ArrayView,
    output: &mut Array,
) -> Result<u64> {
    let width = model.network().graph().sequence.as_ref().and_then(|port| port.input_size()).unwrap_or(1);
    let SequenceSize { steps, rows } = SequenceSize::time_major("input", input.shape(), width)?;
    let stream = match stream {
        Some(stream) if stream.rows() == rows => stream,
        other => other.insert(model.stream(rows)?.with_threads(runner.engine.threads)?),
    };
    let shape: &[usize] = match (input.shape().len(), stream.output_size()) {
        (1, 1) => &[steps],
        (3, width) => &[steps, rows, width],
        (_, width) => &[steps, width],
    };
    let (input, output) = (input.floats("input `input`")?, output.overwrite(shape)?);
    stream.reset();
    stream.engine().flops = 0;
    stream.engine().swap_observers(&mut runner.engine);
    let outcome = stream.process(input, output);
    stream.engine().swap_observers(&mut runner.engine);
    outcome.map(|()| stream.engine().flops)
}

fn check_names(ports: &[Port], inputs: InputList) -> Result<()> {
    for (index, name) in inputs.names().enumerate() {
        if ports.iter().all(|port| port.name() != name) {
            let known = quoted_list(ports.iter().map(Port::name));
            return Err(Error::invalid("input name", format_args!("one of {known}"), format_args!("`{name}`")));
        }
        if inputs.names().take(index).any(|other| other == name) {
            return Err(Error::invalid(format_args!("input `{name}`"), "one array", "two"));
        }
    }
    Ok(())
}
