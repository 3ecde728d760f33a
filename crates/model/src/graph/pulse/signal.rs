//! Giving a graph a sequence of some length along one axis of its main input.

use super::probe::{Failure, Outcome};
use super::rows::OneRow;
use super::time::{Follower, OneStep};
use super::{INPUT, refusal};
use crate::graph::element::Type;
use crate::graph::op::{Flow, Kind, Op, Substitution};
use crate::graph::plan::Planned;
use crate::graph::tensor::Tensor;
use crate::graph::trace::{Planner, Value};
use crate::graph::{Graph, Input};
use crate::{Dim, Error, Result};

/// A reading of a graph's inputs.
#[derive(Clone)]
pub(super) struct Layout {
    pub(super) main: usize,
    /// The declared shape of the main input, and its axes.
    pub(super) shape: Vec<Dim>,
    pub(super) time: usize,
    pub(super) rows: Option<usize>,
}

impl Layout {
    /// The rows that the file fixes, if there are several.
    fn fixed_rows(&self) -> Option<(usize, usize)> {
        if let (axis, &Dim::Fixed(rows @ 2..)) = (self.rows?, &self.shape[self.rows?]) {
            Some((axis, rows))
        } else {
            None
        }
    }

    /// The axis of time of an input. Those besides the main one have the same name for it.
    fn time_of(&self, index: usize, input: &Input) -> Option<usize> {
        let is_time = |dim: &Dim| matches!(dim, Dim::Symbol(_)) && *dim == self.shape[self.time];
        if index == self.main {
            Some(self.time)
        } else {
            input.port.shape().filter(|_| input.port.is_required())?.iter().position(is_time)
        }
    }

    /// The step that a run of so many `steps` leaves. The `graph` has one output.
    pub(super) fn probe(&self, planned: &Planned, graph: &Graph, steps: usize) -> Outcome<OneStep> {
        let (mut planner, mut signals, mut unset) = (super::planner(planned), Vec::new(), Vec::new());
        let rows = self.fixed_rows().map_or(1, |(_, rows)| rows);
        for (index, input) in graph.inputs.iter().enumerate() {
            let time = self.time_of(index, input);
            if time.is_none() && !input.port.is_required() {
                planner.values.insert(input.id, input.default.clone().map_or(Value::Absent, Value::Tensor));
                continue;
            }
            let declared = if index == self.main { &self.shape[..] } else { input.port.shape().unwrap_or_default() };
            let size = |(axis, dim): (usize, &Dim)| match dim {
                _ if Some(axis) == time => steps,
                Dim::Fixed(size) => *size,
                _ if index == self.main => 1,
                _ => rows,
            };
            let tensor = planner
                .variable(input.ty, &Vec::from_iter(declared.iter().enumerate().map(size)))
                .map_err(Failure::Length)?;
            planner.values.insert(input.id, Value::Tensor(tensor.clone()));
            match time {
                Some(axis) => signals.push((tensor, axis)),
                None => unset.push((tensor, input.port.name())),
            }
        }
        let output = trace(&mut planner, graph, 0).map_err(|failure| match (failure, unset.first()) {
            (Failure::Refused(_), Some((_, name))) if planner.question.is_some() => Failure::Refused(needs_input(name)),
            (failure, _) => failure,
        })?;
        if output.len() == 0 {
            let found = format_args!("none for {steps} steps of input");
            return Err(Failure::Length(Error::invalid("its first output", "some values", found)));
        }
        let mut flow = Flow::new(planner.take_ops(), vec![output]);
        flow.prune();
        start_from_zeros(&mut flow, &unset)?;

        if let Some((axis, rows)) = self.fixed_rows() {
            let mut one = OneRow::new(&mut planner, rows);
            for (signal, time) in signals.iter_mut().filter(|(signal, _)| signal.shape.get(axis) == Some(&rows)) {
                (*signal, *time) = (one.follow(&signal.move_axis(axis, 0))?, *time - usize::from(*time > axis));
            }
            flow = one.flow(&flow)?;
        }
        Ok(one_step(
            &mut planner,
            &flow,
            &Vec::from_iter(signals.iter().map(|(signal, time)| signal.move_axis(*time, 0))),
        )?)
    }
}

/// Plans the graph, and gives its output of this `index`.
pub(super) fn trace(planner: &mut Planner, graph: &Graph, index: usize) -> Outcome<Tensor> {
    match planner.block(graph, &graph.body) {
        Ok(outputs) => {
            Ok(outputs[index].as_tensor().ok_or_else(|| refusal("its first output", "is not a tensor"))?.clone())
        }
        Err(Error::Node { node, error }) if matches!(*error, Error::Unsupported { .. }) => {
            let Error::Unsupported { what, .. } = *error else { unreachable!("it was matched") };
            Err(Failure::Refused(refusal(&node, &format!("has {what}"))))
        }
        Err(error) => Err(Failure::Length(error)),
    }
}

fn needs_input(name: &str) -> Error {
    Error::unsupported(
        "streaming this model",
        format_args!("it needs its input `{name}` too, as a constant or by feedback"),
    )
}

/// An input that is only ever an initial state is zeros in a stream, which then carries that state itself.
fn start_from_zeros(flow: &mut Flow, unset: &[(Tensor, &str)]) -> Result<()> {
    let mut zeros = Substitution::default();
    for (input, name) in unset {
        let is_state = |op: &Op, index: usize| match &op.kind {
            Kind::Recur(recurrence) => recurrence.states.contains(&Some(index)),
            Kind::Loop(all) => index < all.body.carries.len(),
            _ => false,
        };
        let is_misread = |op: &Op| {
            op.reads
                .iter()
                .enumerate()
                .any(|(index, view)| view.as_variable() == input.as_variable() && !is_state(op, index))
        };
        if input.len() > 0 && flow.ops.iter().any(is_misread) {
            return Err(needs_input(name));
        }
        let all = crate::graph::element::with_word!(input.ty, T => Tensor::of(&[input.len()], crate::array::zeros::<T>(&[input.len()])?)?);
        zeros.insert(input.as_variable(), all);
    }
    flow.substitute(&zeros);
    Ok(())
}

/// Follows time from the `signals`, which have it first. The stream's input has their features side by side.
pub(super) fn one_step(planner: &mut Planner, flow: &Flow, signals: &[Tensor]) -> Result<OneStep> {
    let (steps, mut start) = (signals[0].shape[0], 0);
    let input = Tensor::variable(Type::Float, INPUT, 0, &[signals.iter().map(|signal| signal.len() / steps).sum()])?;
    let mut follower = Follower::new(planner, steps);
    follower.step.input_size = input.len();
    for signal in signals {
        let (mut token, ty) = (input.slice(0, start, signal.len() / steps, 1), signal.ty);
        start += token.len();
        if !ty.is_float() {
            let whole = move |value: f32, _: f32, _: f32| match value as i64 {
                whole if whole as f32 == value && ty.wrap(whole) == whole => Ok(whole),
                _ => Err(Error::invalid("the input", format_args!("whole numbers of type {ty}"), value)),
            };
            token = follower.plan(0, |planner| planner.try_each(ty, [&token; 3], whole))?;
            follower.step.takes_integers = true;
        }
        follower.follow(signal, token, 0);
    }
    flow.ops.iter().try_for_each(|op| follower.op(op))?;
    follower.finish(&flow.outputs[0])
}
