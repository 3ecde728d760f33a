//! Carrying a model's outputs over to its inputs, from one run to the next.

use crate::error::quoted_list;
use crate::network::Inputs;
use crate::{Array, Dim, ElementType, Error, Model, Port, Result};

/// An input that an output feeds.
pub(crate) struct Carried {
    input: Port,
    /// Its place among the model's outputs.
    output: usize,
    value: Array,
    holds: Holds,
    /// Where the shape of its zeros is worked out, so that starting again allocates nothing.
    shape: Vec<usize>,
}

#[derive(PartialEq)]
enum Holds {
    Nothing,
    /// For a first run. If that fails, they are made again to suit the next.
    Zeros,
    Output,
}

impl Carried {
    pub(crate) fn new(model: &Model, output: &str, input: &str, others: &[Self]) -> Result<Self> {
        let (output, input) = (find("output", model.outputs(), output)?, find("input", model.inputs(), input)?);
        let (from, to) = (&model.outputs()[output], &model.inputs()[input]);
        let what = format_args!("the feedback to `{to}`");
        if others.iter().any(|other| other.input == *to) {
            return Err(Error::invalid(what, "one output", "two"));
        }
        // Exporters get the sizes of outputs wrong, so those are checked only when they come back.
        if from.element_type() != to.element_type() {
            return Err(Error::invalid(what, "an output of its type", format_args!("`{from}`")));
        }
        Ok(Self { input: to.clone(), output, value: Array::empty(), holds: Holds::Nothing, shape: Vec::new() })
    }

    pub(crate) fn name(&self) -> &str {
        self.input.name()
    }

    pub(crate) fn value_for(&self, name: &str) -> Option<&Array> {
        (self.holds != Holds::Nothing && self.input.name() == name).then_some(&self.value)
    }

    pub(crate) fn reset(&mut self) {
        self.holds = Holds::Nothing;
    }

    /// Before a first run, makes it zeros, unless it is `given` or the model has a default for it.
    pub(crate) fn start(&mut self, ports: &[Port], given: Inputs) -> Result<()> {
        let name = self.input.name();
        if self.holds == Holds::Output || !self.input.is_required() || given.get(name).is_some() {
            return Ok(());
        }
        let unknown =
            || Error::missing(format_args!("the first value of input `{name}`, whose shape is not declared,"));
        self.shape.clear();
        self.shape.extend(self.input.shape().ok_or_else(unknown)?.iter().map(|dim| size(dim, ports, given)));
        match self.input.element_type() {
            ElementType::F32 => self.value.overwrite::<f32>(&self.shape)?.fill(0.0),
            ElementType::I64 => self.value.overwrite::<i64>(&self.shape)?.fill(0),
        }
        self.holds = Holds::Zeros;
        Ok(())
    }

    pub(crate) fn carry(&mut self, outputs: &[(String, Array)]) -> Result<()> {
        self.holds = Holds::Output;
        self.value.assign(&outputs[self.output].1)
    }
}

fn find(kind: &str, ports: &[Port], name: &str) -> Result<usize> {
    ports.iter().position(|port| port.name() == name).ok_or_else(|| {
        let known = quoted_list(ports.iter().map(Port::name));
        Error::invalid(
            format_args!("the {kind} of a feedback"),
            format_args!("one of {known}"),
            format_args!("`{name}`"),
        )
    })
}

/// An open axis of a state has the size of the given axis of its name. Failing that it is taken for the rows, which
/// come first in the first input: as many as that has if it leaves them open, and otherwise 1.
fn size(dim: &Dim, ports: &[Port], given: Inputs) -> usize {
    let axes = || {
        let shapes = ports.iter().filter_map(|port| Some((port.shape()?, given.get(port.name())?.shape())));
        shapes.flat_map(|(declared, found)| declared.iter().zip(found))
    };
    let named = || axes().find(|(other, _)| matches!(dim, Dim::Symbol(_)) && *other == dim);
    let rows = || axes().next().filter(|(first, _)| !matches!(first, Dim::Fixed(_)));
    if let Dim::Fixed(size) = dim { *size } else { named().or_else(rows).map_or(1, |(_, &size)| size) }
}
