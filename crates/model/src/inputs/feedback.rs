//! Carrying a model's outputs over to its inputs, from one run to the next.

use super::list::InputList;
use crate::error::quoted_list;
use crate::{Array, ArrayView, Dim, ElementType, Error, Port, Result, SequencePort};

/// An input that an output feeds.
pub(crate) struct Carried {
    input: Port,
    /// Its place among the model's outputs.
    pub(crate) output: usize,
    value: Array,
    holds: Holds,
    /// The first value of one of the model's own states.
    initial: Option<Array>,
    /// The input that has the rows, and the axis.
    rows: Option<(String, usize)>,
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
    /// From the model's `outputs` to its `inputs`. Its `sequence`, if it has one, says where the rows are.
    pub(crate) fn new(
        (outputs, output): (&[Port], &str),
        (inputs, input): (&[Port], &str),
        sequence: Option<SequencePort>,
        others: &[Self],
    ) -> Result<Self> {
        let (output, input) = (find_port("output", outputs, output)?, find_port("input", inputs, input)?);
        Self::between((outputs, output), (inputs, input), sequence, others)
    }

    /// The same, by their places.
    pub(crate) fn between(
        (outputs, output): (&[Port], usize),
        (inputs, input): (&[Port], usize),
        sequence: Option<SequencePort>,
        others: &[Self],
    ) -> Result<Self> {
        let (from, to) = (&outputs[output], &inputs[input]);
        let what = format_args!("the feedback to `{to}`");
        if others.iter().any(|other| other.input == *to) {
            return Err(Error::invalid(what, "one output", "two"));
        }
        // Exporters get the sizes of outputs wrong, so those are checked only when they come back.
        if from.element_type() != to.element_type() {
            return Err(Error::invalid(what, "an output of its type", format_args!("`{from}`")));
        }
        let is_open = |port: &&Port| !matches!(port.shape(), Some([Dim::Fixed(_), ..]));
        let rows = sequence.map(|port| (port.input_name, usize::from(!port.batch_first)));
        let rows = rows.or_else(|| inputs.first().filter(is_open).map(|port| (port.name().to_owned(), 0)));
        let (value, shape) = (Array::empty(), Vec::new());
        Ok(Self { input: to.clone(), output, rows, value, holds: Holds::Nothing, initial: None, shape })
    }

    /// Has it hold `initial` until the first run.
    pub(crate) fn starting_from(self, initial: Option<Array>) -> Self {
        Self { initial, ..self }
    }

    pub(crate) fn initial(&self) -> Option<&Array> {
        self.initial.as_ref()
    }

    pub(crate) fn name(&self) -> &str {
        self.input.name()
    }

    pub(crate) fn value_for(&self, name: &str) -> Option<ArrayView<'_>> {
        let value = if self.holds == Holds::Nothing { self.initial()? } else { &self.value };
        (self.input.name() == name).then(|| value.view())
    }

    /// What the last run left, or else the model's own first value.
    pub(crate) fn value(&self) -> Option<&Array> {
        (self.holds == Holds::Output).then_some(&self.value).or(self.initial())
    }

    pub(crate) fn set(&mut self, value: ArrayView) -> Result<()> {
        self.holds = Holds::Output;
        self.value.assign(value)
    }

    pub(crate) fn port(&self) -> &Port {
        &self.input
    }

    pub(crate) fn reset(&mut self) {
        self.holds = Holds::Nothing;
    }

    /// Before a first run, makes it zeros, unless it is `given` or the model has a default for it.
    pub(crate) fn start(&mut self, ports: &[Port], given: InputList) -> Result<()> {
        let name = self.input.name();
        if self.holds == Holds::Output || !self.input.is_required() || given.get(name).is_some() {
            return Ok(());
        }
        let unknown =
            || Error::missing(format_args!("the first value of input `{name}`, whose shape is not declared,"));
        let rows = self.rows.as_ref().and_then(|(input, axis)| given.get(input)?.shape().get(*axis).copied());
        self.shape.clear();
        self.shape.extend(
            self.input.shape().ok_or_else(unknown)?.iter().map(|dim| size(dim, ports, given).or(rows).unwrap_or(1)),
        );
        match self.input.element_type() {
            ElementType::F32 => self.value.overwrite::<f32>(&self.shape)?.fill(0.0),
            ElementType::I64 => self.value.overwrite::<i64>(&self.shape)?.fill(0),
        }
        self.holds = Holds::Zeros;
        Ok(())
    }

    pub(crate) fn carry(&mut self, outputs: &[(String, Array)]) -> Result<()> {
        self.set(outputs[self.output].1.view())
    }
}

pub(crate) fn find_port(kind: &str, ports: &[Port], name: &str) -> Result<usize> {
    ports.iter().position(|port| port.name() == name).ok_or_else(|| {
        let known = quoted_list(ports.iter().map(Port::name));
        Error::invalid(format_args!("the name of an {kind}"), format_args!("one of {known}"), format_args!("`{name}`"))
    })
}

/// The size of an axis, if it is fixed or a given input has an axis of its name.
fn size(dim: &Dim, ports: &[Port], given: InputList) -> Option<usize> {
    let shapes = ports.iter().filter_map(|port| Some((port.shape()?, given.get(port.name())?.shape())));
    let mut axes = shapes.flat_map(|(declared, found)| declared.iter().zip(found));
    match dim {
        Dim::Fixed(size) => Some(*size),
        Dim::Symbol(_) => axes.find(|(other, _)| *other == dim).map(|(_, &size)| size),
        Dim::Free => None,
    }
}
