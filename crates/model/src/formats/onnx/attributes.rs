//! The attributes of the `RNN`, `GRU` and `LSTM` operators.

use std::borrow::Cow;

use recurra::{Activation, Cell, CellKind, Coupling, Direction};

use super::proto::{AttributeProto, NodeProto};
use crate::array::MAX_SIZE;
use crate::network::onnx::Operator;
use crate::{Error, Result};

/// The `AttributeType`s that these operators use.
#[derive(Clone, Copy, Debug)]
enum Type {
    Float = 1,
    Int = 2,
    String = 3,
    Floats = 6,
    Strings = 8,
}

/// The attributes that have not been read yet.
struct Attributes<'a>(Vec<&'a AttributeProto>);

impl<'a> Attributes<'a> {
    fn take(&mut self, name: &str, expected: Type) -> Result<Option<&'a AttributeProto>> {
        let Some(index) = self.0.iter().position(|attribute| attribute.name == name) else { return Ok(None) };
        match self.0.remove(index) {
            // The first version of the format had no type field.
            attribute if attribute.r#type == expected as i32 || attribute.r#type == 0 => Ok(Some(attribute)),
            attribute => Err(invalid(name, format!("type {expected:?}"), format!("type {}", attribute.r#type))),
        }
    }

    fn int(&mut self, name: &str) -> Result<Option<i64>> {
        Ok(self.take(name, Type::Int)?.map(|attribute| attribute.i))
    }

    fn flag(&mut self, name: &str) -> Result<bool> {
        match self.int(name)?.unwrap_or(0) {
            value @ (0 | 1) => Ok(value == 1),
            other => Err(invalid(name, "0 or 1", other)),
        }
    }

    fn floats(&mut self, name: &str) -> Result<&'a [f32]> {
        Ok(self.take(name, Type::Floats)?.map_or(&[], |attribute| &attribute.floats))
    }
}

fn invalid(name: &str, expected: impl ToString, found: impl ToString) -> Error {
    Error::invalid(format_args!("attribute `{name}`"), expected, found)
}

/// Reads every attribute of a recurrent node, and refuses any that it does not know.
pub(super) fn read(node: &NodeProto, warnings: &mut Vec<String>) -> Result<Operator> {
    let mut attributes = Attributes(node.attribute.iter().collect());
    let mut cell = match node.op_type.as_str() {
        "LSTM" if attributes.flag("input_forget")? => Cell::lstm().with_coupling(Coupling::ForgetFromInput),
        "LSTM" => Cell::lstm(),
        "GRU" if attributes.int("linear_before_reset")?.is_some_and(|value| value != 0) => Cell::gru_lbr(),
        "GRU" => Cell::gru(),
        _ => Cell::rnn(Activation::Tanh),
    };
    if let Some(&AttributeProto { f: bound, .. }) = attributes.take("clip", Type::Float)? {
        if bound <= 0.0 || bound.is_nan() {
            return Err(invalid("clip", "a positive bound", bound));
        }
        cell = cell.with_gate_clip(bound);
    }
    let direction = match attributes.take("direction", Type::String)?.map(|attribute| &attribute.s[..]) {
        None | Some(b"forward") => Direction::Forward,
        Some(b"reverse") => Direction::Reverse,
        Some(b"bidirectional") => Direction::Concat,
        Some(other) => return Err(invalid("direction", "forward, reverse or bidirectional", other.escape_ascii())),
    };
    let size = |size: i64| {
        let valid = usize::try_from(size).ok().filter(|size| (1..=MAX_SIZE).contains(size));
        valid.ok_or_else(|| invalid("hidden_size", format_args!("1 to {MAX_SIZE}"), size))
    };
    let hidden_size = attributes.int("hidden_size")?.map(size).transpose()?;
    let batch_first = attributes.flag("layout")?;
    // Before opset 7, this said whether `Y` may be left out. The list of outputs says so too.
    attributes.flag("output_sequence")?;
    let cells = with_activations(cell, direction.count(), &mut attributes, warnings)?;

    match attributes.0.first() {
        None => Ok(Operator { cells, direction, hidden_size, batch_first }),
        Some(other) => {
            let reason = format!("the {} operator has no such attribute, or has it once only", node.op_type);
            Err(Error::unsupported(format_args!("attribute `{}`", other.name), reason))
        }
    }
}

/// The cell of each direction.
fn with_activations(
    cell: Cell,
    directions: usize,
    attributes: &mut Attributes,
    warnings: &mut Vec<String>,
) -> Result<Vec<Cell>> {
    let setters: &[fn(Cell, Activation) -> Cell] = match cell.kind() {
        CellKind::Rnn => &[Cell::with_candidate_activation],
        CellKind::Lstm => &[Cell::with_gate_activation, Cell::with_candidate_activation, Cell::with_cell_activation],
        _ => &[Cell::with_gate_activation, Cell::with_candidate_activation],
    };
    let names = attributes.take("activations", Type::Strings)?.map_or(&[][..], |attribute| &attribute.strings);
    let (plain, wanted) = (cell.kind() == CellKind::Rnn, directions * setters.len());
    // An RNN's default list has two entries whatever its direction, and exporters write it out.
    if !(names.is_empty() || names.len() == wanted || plain && names.len() == 2) {
        return Err(invalid("activations", format_args!("{wanted} names"), names.len()));
    }
    let mut lists =
        [Parameters::read("activation_alpha", attributes)?, Parameters::read("activation_beta", attributes)?];

    let mut cells = vec![cell; directions];
    for (index, name) in names.iter().take(wanted).enumerate() {
        let activation = activation(String::from_utf8_lossy(name), &mut lists)?;
        let cell = &mut cells[index / setters.len()];
        *cell = setters[index % setters.len()](*cell, activation);
    }
    for Parameters { name, values } in lists.iter().filter(|list| !list.values.is_empty()) {
        warnings.push(format!(
            "`{name}` ends with {values:?}, which no activation takes; those that need one take the next in turn"
        ));
    }
    Ok(cells)
}

/// What is left of `activation_alpha` or `activation_beta`. Only functions that have the parameter take an entry.
struct Parameters<'a> {
    name: &'static str,
    values: &'a [f32],
}

impl<'a> Parameters<'a> {
    fn read(name: &'static str, attributes: &mut Attributes<'a>) -> Result<Self> {
        Ok(Self { name, values: attributes.floats(name)? })
    }

    /// A function has no `default` if the specification and ONNX Runtime disagree on it.
    fn next(&mut self, function: &str, default: Option<f32>) -> Result<f32> {
        let value = self.values.split_off_first().copied().or(default);
        value.ok_or_else(|| invalid(self.name, format_args!("a value for {function}"), "none"))
    }
}

fn activation(name: Cow<str>, [alpha, beta]: &mut [Parameters; 2]) -> Result<Activation> {
    Ok(match name.to_ascii_lowercase().as_str() {
        "sigmoid" => Activation::Sigmoid,
        "tanh" => Activation::Tanh,
        "relu" => Activation::Relu,
        "softsign" => Activation::Softsign,
        "softplus" => Activation::Softplus,
        "leakyrelu" => Activation::LeakyRelu { alpha: alpha.next(&name, Some(0.01))? },
        "elu" => Activation::Elu { alpha: alpha.next(&name, Some(1.0))? },
        "thresholdedrelu" => Activation::ThresholdedRelu { alpha: alpha.next(&name, None)? },
        "hardsigmoid" => {
            Activation::HardSigmoid { alpha: alpha.next(&name, Some(0.2))?, beta: beta.next(&name, Some(0.5))? }
        }
        "affine" => Activation::Affine { alpha: alpha.next(&name, None)?, beta: beta.next(&name, None)? },
        "scaledtanh" => Activation::ScaledTanh { alpha: alpha.next(&name, None)?, beta: beta.next(&name, None)? },
        _ => {
            let expected = "Relu, Tanh, Sigmoid, Affine, LeakyRelu, ThresholdedRelu, ScaledTanh, HardSigmoid, Elu, \
                            Softsign or Softplus";
            return Err(invalid("activations", expected, format_args!("`{name}`")));
        }
    })
}
