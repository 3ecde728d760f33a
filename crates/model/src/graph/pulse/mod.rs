//! Making a stream of a model that is causal along time.
//!
//! A whole run is planned, and time is followed through its ops. So an operator needs no rule of its own here.
//!
//! | Module | What it does |
//! |---|---|
//! | [`signal`], [`framed`] | Plan a whole run of some length |
//! | [`rows`] | Leaves one row, if the file fixes several |
//! | [`time`], [`state`] | Leave one step: windows become taps, and recurrences become carries |
//! | [`probe`] | Checks that other lengths leave the same step |
//! | [`timetable`] | Works out the delay, and what each tap keeps |

mod axis;
mod clock;
mod framed;
mod probe;
mod rows;
mod signal;
mod state;
mod time;
mod timetable;

use std::sync::Arc;

use recurra_kernels::PackedDense;

pub(crate) use self::clock::Count;
use self::framed::Framed;
use self::probe::{Failure, Outcome, agreed_step};
use self::signal::Layout;
use self::time::OneStep;
pub(crate) use self::timetable::Timetable;
use super::op::{Flow, Kind};
use super::plan::Planned;
use super::trace::Planner;
use super::{Graph, TimeAxis};
use crate::limits::Allowance;
use crate::{Dim, Error, Framing, Result};

/// The number of the variable that is a step of the stream's input. No planner reaches it.
pub(crate) const INPUT: usize = usize::MAX / 4;

/// One step of one row of a model.
pub(crate) struct Pulse {
    /// Its output is the model's, unless that is a last step.
    pub(crate) flow: Flow,
    /// In that case, this gives it from the last states of the flow's carries.
    pub(crate) closing: Flow,
    pub(crate) timetable: Timetable,
    pub(crate) input_size: usize,
    pub(crate) output_size: usize,
    /// Whether a value of its input may be at fault, as an index may.
    pub(crate) takes_integers: bool,
    /// The shape of the output of a whole run of one row, and the axis that has its steps.
    pub(crate) layout: (Vec<usize>, Option<usize>),
    pub(crate) timed_taps: TimedTaps,
}

/// Each convolution whose window spans several steps, by its first layer, with the spatial axis along which it does.
pub(crate) type TimedTaps = Vec<(Arc<PackedDense>, usize)>;

fn refusal(label: &str, reason: &str) -> Error {
    let subject = if label.is_empty() { "its recurrent stack" } else { label };
    Error::unsupported("streaming this model", format_args!("{subject} {reason}"))
}

fn planner(planned: &Planned) -> Planner {
    let mut planner = planned.planner();
    // A long probe may ask for a mask of its length squared.
    (planner.is_for_stream, planner.allowance) = (true, Allowance::for_file(1 << 20));
    planner
}

impl Pulse {
    pub(crate) fn new(planned: &Planned, framing: Option<&Framing>) -> Result<Self> {
        let mut graph = planned.graph.clone();
        planned.check_operators()?;
        let step = match framing {
            Some(framing) => {
                let framed = Framed::new(&graph, framing)?;
                agreed_step(&|steps| framed.probe(planned, steps), None)
            }
            None => {
                graph.body.outputs.truncate(1);
                graph.prune();
                along_time(planned, &graph)
            }
        };
        let mut step = step.map_err(|failure| match failure {
            Failure::Refused(error) => error,
            Failure::Length(error) if framing.is_some() => error,
            Failure::Length(error) => {
                Error::unsupported("streaming this model", format_args!("it takes no other length: {error}"))
            }
        })?;
        let mut planner = planner(planned);
        planner.variables = INPUT + 1;
        let timetable = Timetable::new(&mut planner, &mut step)?;
        let OneStep { flow, closing, input_size, takes_integers, layout, timed_taps, .. } = step;
        let output_size = flow.outputs.iter().chain(&closing.outputs).map(|output| output.len()).sum();
        Ok(Self { flow, closing, timetable, input_size, output_size, takes_integers, layout, timed_taps })
    }
}

/// Finds the axis of time, unless the file says which it is.
fn along_time(planned: &Planned, graph: &Graph) -> Outcome<OneStep> {
    let attempt = |layout: &Layout| {
        let declared = if let Dim::Fixed(steps) = layout.shape[layout.time] { Some(steps) } else { None };
        agreed_step(&|steps| layout.probe(planned, graph, steps), declared)
    };
    if let Some(TimeAxis { input: main, time, rows }) = graph.time_axis {
        let shape = graph.inputs.get(main).and_then(|input| input.port.shape()).unwrap_or_default().to_vec();
        if rows == Some(time) || rows.unwrap_or(0).max(time) >= shape.len() {
            return Err(refusal("its main input", "lacks the axes that it is said to have").into());
        }
        // Its source takes other lengths, so the graph is fixed because it would differ from the source on those.
        if matches!(shape[time], Dim::Fixed(_)) {
            return Err(refusal("it", "was captured for one length only").into());
        }
        return attempt(&Layout { main, shape, time, rows });
    }
    let place = |name: &str| graph.inputs.iter().position(|input| input.port.name() == name);
    if let Some((port, main)) = graph.sequence.as_ref().and_then(|port| Some((port, place(port.input_name())?))) {
        let (time, declared) = (usize::from(port.is_batch_first()), graph.inputs[main].port.shape());
        let mut shape = declared.filter(|shape| shape.len() == 3).map_or(vec![Dim::Free; 3], <[Dim]>::to_vec);
        shape[2] = port.input_size().map_or(Dim::Free, Dim::Fixed);
        return attempt(&Layout { main, shape, time, rows: Some(1 - time) });
    }

    let has_axes =
        |input: &super::Input| input.port.is_required() && input.port.shape().is_some_and(|shape| !shape.is_empty());
    let main =
        graph.inputs.iter().position(has_axes).ok_or_else(|| refusal("it", "has no input whose axes are declared"))?;
    let shape = graph.inputs[main].port.shape().unwrap_or_default().to_vec();
    let is_open = |axis: &usize| !matches!(shape[*axis], Dim::Fixed(_));
    // If the file leaves open any axis after the first, which is usually the rows, time is among those.
    let has_open = (1..shape.len()).any(|axis| is_open(&axis));
    let axes = (1..shape.len()).chain([0]).filter(|axis| !has_open || is_open(axis));
    let outcomes = axes.map(|time| {
        let layout = Layout {
            main,
            shape: shape.clone(),
            time,
            rows: Some(usize::from(time == 0)).filter(|&rows| shape.len() > rows + 1),
        };
        // What looked like rows may be channels.
        let outcome = attempt(&layout).or_else(|failure| match layout.rows.map(|rows| &shape[rows]) {
            Some(Dim::Fixed(2..)) => attempt(&Layout { rows: None, ..layout }).map_err(|_| failure),
            _ => Err(failure),
        });
        (time, outcome)
    });
    // Along the rows, anything would pass for a stream that remembers nothing.
    let recurs = graph
        .body
        .walk()
        .any(|node| node.operator == "Loop" || graph.layer_of(node).is_some_and(|layer| layer.recurrent().is_some()));
    let merit = |(time, outcome): &(usize, Outcome<OneStep>)| match outcome {
        Ok(step)
            if step
                .flow
                .carries
                .iter()
                .any(|carry| step.flow.reads().any(|view| view.as_variable() == carry.state.as_variable())) =>
        {
            5
        }
        Ok(step) if remembers(step) && (!recurs || is_open(time) && *time > 0) => 4,
        Ok(_) if !recurs && (shape.len() == 1 || !has_open && *time == 1 && shape.len() > 2) => 3,
        Err(Failure::Refused(_)) => 2,
        Ok(_) if is_open(time) && *time > 0 => 1,
        Err(Failure::Length(_)) => 0,
        Ok(_) => -1,
    };
    // The first axis cannot be trusted for time if a later open one, which would then be the rows, mixes its places.
    let is_doubtful = |best: &(usize, Outcome<OneStep>), (time, _): &(usize, _)| {
        has_open && *time == 0 && matches!(best.1, Err(Failure::Refused(_)))
    };
    let best = outcomes
        .reduce(|best, other| if merit(&other) > merit(&best) && !is_doubtful(&best, &other) { other } else { best })
        .expect("there is an axis");
    if merit(&best) < 0 {
        Err(refusal("its main input", "has no axis that can be told for time").into())
    } else {
        best.1
    }
}

/// Whether a step reads any but the present one.
fn remembers(step: &OneStep) -> bool {
    let is_held = step.flow.carries.iter().any(|carry| carry.last.is_some());
    is_held
        || step
            .flow
            .ops
            .iter()
            .any(|op| matches!(&op.kind, Kind::Tap(tap) if tap.reach.span > 1 || tap.reach.before > 0))
}
