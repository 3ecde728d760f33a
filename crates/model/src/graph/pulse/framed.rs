//! Giving a graph the frames of a sequence, with the loop over them as what is streamed.

use super::probe::{Failure, Outcome};
use super::signal::{one_step, trace};
use super::time::OneStep;
use crate::graph::element::Type;
use crate::graph::frames::Link;
use crate::graph::op::Flow;
use crate::graph::plan::Planned;
use crate::graph::tensor::Tensor;
use crate::graph::trace::{Planner, Value};
use crate::graph::{Graph, Input};
use crate::{Dim, Error, Framing, Result};

pub(super) struct Framed<'a> {
    framing: &'a Framing,
    /// The loop over the frames, and the values of the inputs that have none.
    graph: Graph,
    values: Vec<(usize, Value)>,
    main: usize,
    /// The other inputs of a model that takes calls, each with the shape of one step.
    others: Vec<(usize, Vec<usize>)>,
    /// The shape of one step, and the axis at which a frame has its steps among those. Without one, it is one step.
    step: Vec<usize>,
    axis: Option<usize>,
}

/// The declared shape of an input, with 1 for each open axis.
fn least_shape(input: &Input) -> Vec<usize> {
    input
        .port
        .shape()
        .unwrap_or_default()
        .iter()
        .map(|dim| if let Dim::Fixed(size) = dim { *size } else { 1 })
        .collect()
}

impl<'a> Framed<'a> {
    pub(super) fn new(graph: &Graph, framing: &'a Framing) -> Result<Self> {
        let (graph, mut links) = graph.with_state_slots();
        let ports = Vec::from_iter(graph.inputs.iter().map(|input| input.port.clone()));
        for (output, input) in framing.feedback() {
            let (output, input) = (
                crate::inputs::find_port("output", &graph.outputs, output)?,
                crate::inputs::find_port("input", &ports, input)?,
            );
            links.push(Link { output, input });
        }
        let (mut values, mut open) = (Vec::new(), Vec::new());
        for (index, input) in graph.inputs.iter().enumerate() {
            let constant =
                framing.constants().iter().find(|(name, _)| name == input.port.name()).map(|&(_, value)| value);
            let is_fed = links.iter().any(|link| link.input == index);
            let value = match constant.or((is_fed && input.default.is_none()).then_some(0.0)) {
                Some(value) => {
                    let value = if input.ty.is_float() {
                        Tensor::scalar(value as f32)
                    } else {
                        Tensor::number(input.ty, value as i64)
                    };
                    Value::Tensor(value.broadcast(&least_shape(input))?)
                }
                None if input.port.is_required() => {
                    open.push(index);
                    continue;
                }
                None => input.default.clone().map_or(Value::Absent, Value::Tensor),
            };
            values.push((index, value));
        }
        let takes_all = graph.takes_calls && *framing == Framing::new(1).with_padding(framing.is_padded());
        let Some((&main, others)) = open.split_first().filter(|(_, others)| others.is_empty() || takes_all) else {
            let names = crate::error::quoted_list(open.iter().map(|&index| ports[index].name()));
            return Err(Error::invalid(
                "the inputs that are neither constant nor fed back",
                "one, for the frames",
                if open.is_empty() { "none" } else { &names },
            ));
        };

        let (window, port, mut step) = (framing.window(), &ports[main], least_shape(&graph.inputs[main]));
        let declared = port.shape().unwrap_or_default();
        let known = graph
            .sequence
            .as_ref()
            .filter(|own| own.input_name() == port.name())
            .map(|own| usize::from(own.is_batch_first()));
        let axis = known
            .or_else(|| declared.iter().position(|dim| window > 1 && *dim == Dim::Fixed(window)))
            .or_else(|| declared.iter().rposition(|dim| window > 1 && !matches!(dim, Dim::Fixed(_))));
        match axis.filter(|&axis| axis < step.len() && !matches!(declared[axis], Dim::Fixed(size) if size != window)) {
            Some(axis) => _ = step.remove(axis),
            None if window == 1 && axis.is_none() => {}
            None => return Err(Error::invalid("the window", format_args!("one that fits `{port}`"), window)),
        }
        let others = others.iter().map(|&index| (index, least_shape(&graph.inputs[index]))).collect();
        Ok(Self { framing, graph: graph.over_frames(&open, &links), values, main, others, step, axis })
    }

    /// The step that a run of so many `steps` leaves. They must fill two frames.
    pub(super) fn probe(&self, planned: &Planned, steps: usize) -> Outcome<OneStep> {
        let (mut planner, inputs) = (super::planner(planned), &self.graph.inputs);
        let signal =
            planner.variable(inputs[self.main].ty, &[&[steps], &self.step[..]].concat()).map_err(Failure::Length)?;
        let frames = self.frames(&mut planner, &signal).map_err(Failure::Length)?;
        planner.values.extend(self.values.iter().map(|(index, value)| (inputs[*index].id, value.clone())));
        planner.values.insert(inputs[self.main].id, Value::Tensor(frames));
        let mut signals = vec![signal];
        for (index, step) in &self.others {
            let signal =
                planner.variable(inputs[*index].ty, &[&[steps], &step[..]].concat()).map_err(Failure::Length)?;
            planner.values.insert(inputs[*index].id, Value::Tensor(signal.clone()));
            signals.push(signal);
        }
        let output = trace(&mut planner, &self.graph, self.graph.outputs.len() - 1)?;
        let output = self.aligned(&mut planner, &output, steps).map_err(Failure::Length)?;
        let mut flow = Flow::new(planner.take_ops(), vec![output]);
        flow.prune();
        Ok(one_step(&mut planner, &flow, &signals)?)
    }

    fn frames(&self, planner: &mut Planner, signal: &Tensor) -> Result<Tensor> {
        let (window, hop) = (self.framing.window(), self.framing.hop());
        let mut margins = vec![[0; 2]; signal.rank()];
        if self.framing.is_padded() {
            margins[0] =
                [window.saturating_sub(hop), hop.min(window) - 1 + self.framing.delay()].map(|steps| steps as i64);
        }
        let padded = planner.pad(signal, &margins, &Tensor::number(signal.ty, 0))?;
        let count = (padded.shape[0] - window) / hop + 1;
        let frames = padded.slice(0, 0, window, 1).led_by(count, hop * padded.strides[0]);
        Ok(self.axis.map_or_else(|| frames.move_axis(1, 0).entry(0), |axis| frames.move_axis(1, 1 + axis)))
    }

    /// If each frame gives a hop of samples, they are joined into a signal that is aligned with the input.
    fn aligned(&self, planner: &mut Planner, output: &Tensor, steps: usize) -> Result<Tensor> {
        let (hop, delay, width) = (self.framing.hop(), self.framing.delay(), self.step.iter().product::<usize>());
        if width > 1 && hop > 1 || output.ty != Type::Float || hop > 1 && output.len() != output.shape[0] * hop {
            return match delay {
                0 => Ok(output.clone()),
                _ => Err(Error::invalid(
                    "a delay",
                    format_args!("a model that gives a hop of {hop} samples for each frame"),
                    "another",
                )),
            };
        }
        let samples = planner.reshape(output, &[output.shape[0] * hop, output.len() / output.shape[0] / hop])?;
        let len = samples.shape[0].saturating_sub(delay);
        Ok(samples.slice(0, delay, len.min(steps), 1))
    }
}
