//! ONNX's operators, in terms of views and ops. A new one is a function and a line in its module's list.
//!
//! Where an operand moved from an attribute to an input between versions, either is taken.

mod arithmetic;
mod arrange;
mod attention;
mod bitwise;
mod blocks;
pub(crate) mod control;
pub(crate) mod conv;
mod einsum;
mod function;
mod generate;
mod index;
mod logic;
pub(super) mod matmul;
mod normalize;
mod pool;
pub(crate) mod quantize;
pub(crate) mod recurrent;
mod reduce;
mod resize;
mod sample;
pub(crate) mod sequence;
mod shape;
#[cfg(feature = "operators")]
mod signal;
mod training;

use std::borrow::Cow;

use super::element::Type;
use super::filter::{Filter, Plain};
use super::forms::IntegerLayers;
use super::ir::{ABSENT, Node};
use super::tensor::Tensor;
use super::trace::codes::Codes;
use super::trace::{Planner, Value};
use super::{Graph, PackedNode};
use crate::{Error, Result};

pub(crate) use self::function::activation;
pub(super) use self::normalize::batch_norm_terms;

const LISTS: &[&[Operator]] = &[
    arithmetic::OPERATORS,
    arrange::OPERATORS,
    attention::OPERATORS,
    bitwise::OPERATORS,
    blocks::OPERATORS,
    control::OPERATORS,
    conv::OPERATORS,
    einsum::OPERATORS,
    function::OPERATORS,
    generate::OPERATORS,
    index::OPERATORS,
    logic::OPERATORS,
    matmul::OPERATORS,
    normalize::OPERATORS,
    pool::OPERATORS,
    quantize::OPERATORS,
    recurrent::OPERATORS,
    reduce::OPERATORS,
    resize::OPERATORS,
    sample::OPERATORS,
    sequence::OPERATORS,
    shape::OPERATORS,
    #[cfg(feature = "operators")]
    signal::OPERATORS,
    training::OPERATORS,
];

/// Those of amp models and of lone stacks. A build without the `operators` feature links no others.
const BASIC: [Operator; 12] = {
    const fn named(name: &str) -> Operator {
        let (mut list, mut index) = (0, 0);
        while !LISTS[list][index].name.eq_ignore_ascii_case(name) {
            (list, index) = if index + 1 < LISTS[list].len() { (list, index + 1) } else { (list + 1, 0) };
        }
        LISTS[list][index]
    }
    [
        named(recurrent::STACK),
        named("Add"),
        named("Conv"),
        named("Elu"),
        named("MatMul"),
        named("Mul"),
        named("Relu"),
        named("Sigmoid"),
        named("Slice"),
        named("Softmax"),
        named("Tanh"),
        named("Transpose"),
    ]
};

/// Attributes that none of ONNX's operators takes with any other value.
const ONLY_AT_DEFAULT: [(&str, i64); 4] = [("antialias", 0), ("block_size", 0), ("spatial", 1), ("training_mode", 0)];

/// Any number of inputs.
const ANY: usize = usize::MAX;

#[derive(Clone, Copy)]
struct Operator {
    name: &'static str,
    most_inputs: usize,
    /// Those that it honours, or that cannot change a result, with spaces between them.
    attributes: &'static str,
    lowering: Lowering,
}

#[derive(Clone, Copy)]
enum Lowering {
    One(fn(&mut Planner, &NodeCall) -> Result<Tensor>),
    Several(fn(&mut Planner, &NodeCall) -> Result<Vec<Tensor>>),
    /// It may take and give sequences.
    Values(fn(&mut Planner, &NodeCall) -> Result<Vec<Value>>),
}

/// An operator of one output.
const fn one(
    name: &'static str,
    most_inputs: usize,
    attributes: &'static str,
    lower: fn(&mut Planner, &NodeCall) -> Result<Tensor>,
) -> Operator {
    Operator { name, most_inputs, attributes, lowering: Lowering::One(lower) }
}

const fn several(
    name: &'static str,
    most_inputs: usize,
    attributes: &'static str,
    lower: fn(&mut Planner, &NodeCall) -> Result<Vec<Tensor>>,
) -> Operator {
    Operator { name, most_inputs, attributes, lowering: Lowering::Several(lower) }
}

const fn of_values(
    name: &'static str,
    most_inputs: usize,
    attributes: &'static str,
    lower: fn(&mut Planner, &NodeCall) -> Result<Vec<Value>>,
) -> Operator {
    Operator { name, most_inputs, attributes, lowering: Lowering::Values(lower) }
}

pub(super) type ReadFilter = fn(&mut Planner, &NodeCall) -> Result<Filter<Plain>>;

/// A node with its operands.
pub(crate) struct NodeCall<'a> {
    pub(super) graph: &'a Graph,
    pub(super) node: &'a Node,
    pub(super) inputs: Vec<Value>,
}

impl NodeCall<'_> {
    pub(super) fn optional(&self, index: usize) -> Option<&Tensor> {
        self.inputs.get(index)?.as_tensor()
    }

    pub(super) fn input(&self, index: usize) -> Result<&Tensor> {
        self.optional(index).ok_or_else(|| Error::missing(format_args!("input {index}")))
    }

    /// Every input, of which there is at least one.
    fn all(&self) -> Result<Vec<Tensor>> {
        (0..self.inputs.len().max(1)).map(|index| self.input(index).cloned()).collect()
    }

    /// Integers that are the attribute `name`, or else input `index`.
    fn list(&self, planner: &mut Planner, name: &str, index: usize) -> Result<Option<Vec<i64>>> {
        match (self.node.ints(name)?, self.optional(index)) {
            (Some(list), _) => Ok(Some(list.to_vec())),
            (None, tensor) => tensor.map(|tensor| planner.ints(tensor)).transpose(),
        }
    }

    fn required_list(&self, planner: &mut Planner, name: &str, index: usize) -> Result<Vec<i64>> {
        self.list(planner, name, index)?.ok_or_else(|| Error::missing(format_args!("`{name}`")))
    }

    /// The axis of its first input that the attribute `axis` names.
    fn axis(&self, default: i64) -> Result<usize> {
        self.input(0)?.axis(self.node.int("axis")?.unwrap_or(default))
    }

    /// Its weights, if they were packed on loading.
    fn layer(&self) -> Result<Option<&PackedNode>> {
        let find = |index| self.graph.layers.get(index as usize).ok_or_else(foreign_layer);
        self.node.layer.map(find).transpose()
    }

    /// Its filter. One that was not packed on loading is `read` and packed now.
    fn filter(&self, planner: &mut Planner, read: ReadFilter) -> Result<Cow<'_, Filter>> {
        match self.layer()? {
            Some(PackedNode::Filter(filter)) => Ok(Cow::Borrowed(filter)),
            Some(_) => Err(foreign_layer()),
            None => {
                let filter = read(planner, self)?;
                filter.pack(planner.target, filter.arithmetic(&planner.precision)).map(Cow::Owned)
            }
        }
    }

    /// The codes of `x` and of its `filter`, if both are quantised and the integer tiles suit them.
    fn integer_factors(
        &self,
        planner: &Planner,
        x: &Tensor,
        filter: &Filter,
    ) -> Result<Option<(Codes, IntegerLayers)>> {
        let (Some(codes), Some(layer)) = (planner.codes(x), self.node.layer) else { return Ok(None) };
        Ok(self.graph.forms.integers(layer, filter, planner.target)?.map(|layers| (codes, layers)))
    }
}

/// Only a damaged packed file can have one.
fn foreign_layer() -> Error {
    Error::invalid("its packed weights", "ones that suit it", "others")
}

fn find(name: &str) -> Option<&'static Operator> {
    let lists: &[&[Operator]] = if cfg!(feature = "operators") { LISTS } else { &[&BASIC] };
    lists.iter().copied().flatten().find(|operator| operator.name == name)
}

/// What keeps `node` from running whatever its operands are: its operator, an attribute or an output.
pub(crate) fn obstacle(node: &Node) -> Option<String> {
    let Some(operator) = find(&node.operator) else {
        let cause = if cfg!(feature = "operators") { "" } else { " without the `operators` feature" };
        return Some(format!("{}{cause}", node.operator));
    };
    let is_known = |name: &str| operator.attributes.split(' ').any(|known| known == name);
    if let Some(attribute) = node.attributes.iter().find(|attribute| !is_known(&attribute.name)) {
        return Some(format!("{} with the attribute {}", operator.name, attribute.name));
    }
    let is_set =
        |(name, usual): &(&str, i64)| node.int(name).is_ok_and(|value| value.is_some_and(|value| value != *usual));
    if let Some((name, usual)) = ONLY_AT_DEFAULT.into_iter().find(is_set).filter(|_| operator.name != quantize::UNPACK)
    {
        return Some(format!("{} with {name} other than {usual}", operator.name));
    }
    if let ("Cast", Ok(Some(code))) = (operator.name, node.int("to"))
        && Type::from_onnx(code).is_none()
    {
        return Some(format!("Cast to {}", Type::onnx_name(code)));
    }
    // A packed file of version 1 has no inputs for a body.
    if matches!(operator.name, "Loop" | "SequenceMap") && node.branches.iter().any(|body| body.inputs.is_empty()) {
        return Some(format!("{} without the inputs of its body", operator.name));
    }
    let extra = node.outputs.iter().skip(1).position(|&id| id != ABSENT);
    let extra = extra.filter(|_| matches!(operator.lowering, Lowering::One(_)))?;
    Some(format!("{} with its output {}", operator.name, extra + 1))
}

/// The inputs that a node packs, if it must have them before it can run.
pub(super) fn weight_inputs(node: &Node) -> &'static [usize] {
    match node.operator.as_str() {
        _ if node.layer.is_some() => &[],
        "Conv" | "ConvTranspose" => &[1, 2],
        "ConvInteger" => &[1, 3],
        operator if recurrent::is_standard(operator) => &recurrent::WEIGHT_INPUTS,
        _ => &[],
    }
}

pub(super) fn has_late_weights(call: &NodeCall) -> bool {
    weight_inputs(call.node).iter().any(|&index| call.optional(index).is_some_and(|weight| !weight.is_constant()))
}

pub(super) fn lower(planner: &mut Planner, call: &NodeCall) -> Result<Vec<Value>> {
    let node = call.node;
    let (Some(operator), None) = (find(&node.operator), obstacle(node)) else {
        return Err(call.graph.cannot_run());
    };
    if call.inputs.iter().skip(operator.most_inputs).any(|input| !matches!(input, Value::Absent)) {
        return Err(Error::invalid("its inputs", format_args!("at most {}", operator.most_inputs), call.inputs.len()));
    }
    let results = match operator.lowering {
        Lowering::Values(lower) => lower(planner, call)?,
        _ if call.inputs.iter().any(|input| matches!(input, Value::Sequence(_))) => {
            return Err(Error::invalid("its inputs", "tensors", "a sequence"));
        }
        Lowering::One(lower) => vec![Value::Tensor(lower(planner, call)?)],
        Lowering::Several(lower) => lower(planner, call)?.into_iter().map(Value::Tensor).collect(),
    };
    if node.outputs.iter().skip(results.len()).any(|&id| id != ABSENT) {
        return Err(Error::invalid("its outputs", format_args!("at most {}", results.len()), node.outputs.len()));
    }
    Ok(results)
}
