//! Choosing the axis of time of a graph's main input.
//!
//! Where the file does not say, each axis is tried, and the one along which the model most plainly remembers is taken.

use super::probe::{Failure, Outcome, agreed_step};
use super::refusal;
use super::signal::Layout;
use super::time::OneStep;
use crate::Dim;
use crate::graph::op::Kind;
use crate::graph::plan::Planned;
use crate::graph::{Graph, Input, TimeAxis};

/// Finds the axis of time, unless the file says which it is.
pub(super) fn along_time(planned: &Planned, graph: &Graph) -> Outcome<OneStep> {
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
        |input: &Input| input.port.is_required() && input.port.shape().is_some_and(|shape| !shape.is_empty());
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
        Ok(step) if recurs_along(step) => 5,
        Ok(step) if may_be_features(&shape, *time, step) => -1,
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

/// Whether a step reads a state that the one before left.
fn recurs_along(step: &OneStep) -> bool {
    let is_read = |state| step.flow.reads().any(|view| view.as_variable() == state);
    step.flow.carries.iter().any(|carry| is_read(carry.state.as_variable()))
}

/// A layer that takes all the features at once looks like a window along them. So a fixed axis that lies behind other
/// values of a step is taken for time only if the model, at the declared length, ends with several steps along it.
fn may_be_features(shape: &[Dim], time: usize, step: &OneStep) -> bool {
    let size = |dim: &Dim| if let Dim::Fixed(size) = dim { Some(*size) } else { None };
    let is_behind = step.input_size > shape[time + 1..].iter().filter_map(size).product();
    let Some(declared) = size(&shape[time]).filter(|_| is_behind) else { return false };
    let counts = step.clocks.counts(declared);
    step.final_clocks().all(|clock| counts[clock].length < 2)
}
