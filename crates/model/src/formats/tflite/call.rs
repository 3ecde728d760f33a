//! An operator with its operands, and the means to add its nodes.

use super::flatbuffer::Table;
use super::import::{Importer, Scope};
use super::schema::{Operator, TensorInfo};
use crate::graph::element::Type;
use crate::graph::ir::{ABSENT, Id, Node, Setting, ints};
use crate::graph::tensor::{Storage, Tensor};
use crate::limits::MAX_RANK;
use crate::{Error, Result};

#[derive(Clone, Copy)]
pub(super) struct Call<'a> {
    pub(super) importer: &'a Importer<'a>,
    pub(super) scope: &'a Scope<'a>,
    pub(super) operator: &'a Operator<'a>,
    pub(super) options: Table<'a>,
}

/// What it reads.
impl<'a> Call<'a> {
    pub(super) fn new(importer: &'a Importer<'a>, scope: &'a Scope<'a>, operator: &'a Operator<'a>) -> Self {
        Self { importer, scope, operator, options: operator.options.1 }
    }

    /// The place of an input among the subgraph's tensors.
    pub(super) fn tensor(&self, index: usize) -> Result<usize> {
        self.operator.input(index).ok_or_else(|| Error::missing(format_args!("input {index}")))
    }

    pub(super) fn info(&self, index: usize) -> Result<&'a TensorInfo<'a>> {
        Ok(&self.scope.subgraph.tensors[self.tensor(index)?])
    }

    pub(super) fn result(&self, index: usize) -> Result<&'a TensorInfo<'a>> {
        let tensor = self.operator.outputs.get(index).ok_or_else(|| Error::missing(format_args!("output {index}")))?;
        Ok(&self.scope.subgraph.tensors[*tensor])
    }

    pub(super) fn has(&self, index: usize) -> bool {
        self.operator.input(index).is_some()
    }

    pub(super) fn input(&self, index: usize) -> Result<Id> {
        self.importer.value(self.scope, self.tensor(index)?, false)
    }

    pub(super) fn optional(&self, index: usize) -> Result<Id> {
        if self.has(index) { self.input(index) } else { Ok(ABSENT) }
    }

    /// The first so many inputs.
    pub(super) fn inputs<const COUNT: usize>(&self) -> Result<[Id; COUNT]> {
        let all = (0..COUNT).map(|index| self.input(index)).collect::<Result<Vec<_>>>()?;
        Ok(all.try_into().expect("there are so many"))
    }

    pub(super) fn all(&self) -> Result<Vec<Id>> {
        (0..self.operator.inputs.len()).map(|index| self.input(index)).collect()
    }

    /// An input that a dynamic-range file may have quantised.
    pub(super) fn weights(&self, index: usize) -> Result<Id> {
        self.importer.value(self.scope, self.tensor(index)?, true)
    }

    /// An input of integers, as `i64`.
    pub(super) fn sizes(&self, index: usize) -> Result<Id> {
        Ok(self.cast(self.input(index)?, Type::I64))
    }

    /// The tensor that `id` is, if the file stores it.
    pub(super) fn stored(&self, id: Id) -> Option<Tensor> {
        self.importer.builder.borrow().graph.constants.get(&id).cloned()
    }

    /// An input that lists axes, or something for each axis, and must be constant.
    pub(super) fn list(&self, index: usize, what: &str) -> Result<Vec<i64>> {
        let Some(Tensor { storage: Storage::Constant(array), .. }) = self.stored(self.input(index)?) else {
            return Err(Error::unsupported(format_args!("computing its {what}"), "that input must be a constant"));
        };
        let values = array.as_i64().filter(|values| values.len() <= MAX_RANK).map(<[i64]>::to_vec);
        values.ok_or_else(|| {
            Error::invalid(format_args!("its {what}"), format_args!("up to {MAX_RANK} integers"), "others")
        })
    }

    pub(super) fn axis(&self, index: usize) -> Result<i64> {
        match self.list(index, "axis")?[..] {
            [axis] => Ok(axis),
            ref axes => Err(Error::invalid("its axis", "one number", axes.len())),
        }
    }

    /// An option that lists something for each axis.
    pub(super) fn listed_option(&self, field: usize) -> Result<Vec<i64>> {
        match self.options.ints(field)? {
            values if values.len() <= MAX_RANK => Ok(values.collect()),
            values => Err(Error::invalid("its options", format_args!("at most {MAX_RANK} axes"), values.len())),
        }
    }
}

/// What it adds.
impl Call<'_> {
    pub(super) fn constant(&self, tensor: Tensor) -> Id {
        self.importer.builder.borrow_mut().constant(tensor)
    }

    pub(super) fn number(&self, ty: Type, value: i64) -> Id {
        self.constant(Tensor::number(ty, value))
    }

    pub(super) fn float(&self, value: f32) -> Id {
        self.constant(Tensor::scalar(value))
    }

    pub(super) fn vector(&self, values: &[i64]) -> Id {
        self.constant(Tensor::of(&[values.len()], values.to_vec()).expect("they fill it"))
    }

    pub(super) fn fresh(&self, count: usize) -> Vec<Id> {
        (0..count).map(|_| self.importer.builder.borrow_mut().fresh()).collect()
    }

    pub(super) fn node(&self, operator: &str, inputs: &[Id]) -> Id {
        self.node_with(operator, inputs, &[])
    }

    pub(super) fn node_with(&self, operator: &str, inputs: &[Id], attributes: &[(&str, Setting)]) -> Id {
        self.importer.builder.borrow_mut().node(operator, inputs, attributes)
    }

    /// Adds a node of so many results, as `finish` leaves it.
    pub(super) fn several(
        &self,
        operator: &str,
        inputs: &[Id],
        count: usize,
        finish: impl FnOnce(Node) -> Node,
    ) -> Vec<Id> {
        let outputs = self.fresh(count);
        let builder = &mut *self.importer.builder.borrow_mut();
        builder.graph.body.nodes.push(finish(Node::new(&builder.name, operator, inputs, &outputs)));
        outputs
    }

    pub(super) fn along(&self, operator: &str, inputs: &[Id], axis: i64) -> Id {
        self.node_with(operator, inputs, &[("axis", Setting::Int(axis))])
    }

    pub(super) fn cast(&self, x: Id, ty: Type) -> Id {
        self.node_with("Cast", &[x], &[("to", Setting::Int(ty as i64))])
    }

    pub(super) fn transpose(&self, x: Id, order: &[i64]) -> Id {
        self.importer.builder.borrow_mut().transpose(x, order)
    }

    pub(super) fn unsqueeze(&self, x: Id, axis: i64) -> Id {
        self.importer.builder.borrow_mut().unsqueeze(x, axis)
    }

    pub(super) fn concat(&self, parts: &[Id], axis: i64) -> Id {
        self.importer.builder.borrow_mut().concat(parts, axis)
    }

    pub(super) fn squeeze(&self, x: Id, axis: i64) -> Id {
        self.node_with("Squeeze", &[x], &[("axes", ints(&[axis]))])
    }

    /// `shape` is made of these vectors.
    pub(super) fn reshape(&self, x: Id, shape: &[Id]) -> Id {
        self.node_with("Reshape", &[x, self.concat(shape, 0)], &[("allowzero", Setting::Int(1))])
    }

    /// The places from `start` to `end` along an axis.
    pub(super) fn slice(&self, x: Id, axis: i64, [start, end]: [i64; 2]) -> Id {
        self.node_with("Slice", &[x], &[("starts", ints(&[start])), ("ends", ints(&[end])), ("axes", ints(&[axis]))])
    }

    /// The size of an axis, as a vector.
    pub(super) fn size(&self, x: Id, axis: i64) -> Id {
        self.node("Gather", &[self.node("Shape", &[x]), self.vector(&[axis])])
    }

    pub(super) fn clip(&self, x: Id, ty: Type, [low, high]: [i64; 2]) -> Id {
        let (least, greatest) = ty.limits();
        self.node("Clip", &[x, self.number(ty, low.max(least)), self.number(ty, high.min(greatest))])
    }

    /// `x` plus an input that may be left out.
    pub(super) fn biased(&self, x: Id, index: usize) -> Result<Id> {
        Ok(if self.has(index) { self.node("Add", &[x, self.input(index)?]) } else { x })
    }

    /// Applies the `ActivationFunctionType` in this field of its options. Only a recurrent operator applies tanh.
    pub(super) fn activate(&self, x: Id, field: usize) -> Result<Id> {
        match self.options.byte(field)? {
            code @ ..TANH => self.apply(x, code),
            code => Err(unknown_activation(code)),
        }
    }

    /// Applies an `ActivationFunctionType`.
    pub(super) fn apply(&self, x: Id, code: u8) -> Result<Id> {
        Ok(match code {
            NONE => x,
            RELU => self.node("Relu", &[x]),
            RELU_N1_TO_1 => self.clip(x, self.result(0)?.ty()?, [-1, 1]),
            RELU6 => self.clip(x, self.result(0)?.ty()?, [0, 6]),
            TANH => self.node("Tanh", &[x]),
            _ => return Err(unknown_activation(code)),
        })
    }
}

pub(super) const NONE: u8 = 0;
pub(super) const RELU: u8 = 1;
pub(super) const RELU_N1_TO_1: u8 = 2;
pub(super) const RELU6: u8 = 3;
pub(super) const TANH: u8 = 4;

fn unknown_activation(code: u8) -> Error {
    let name = ["TANH", "SIGN_BIT"].get(usize::from(code - TANH)).map_or_else(|| code.to_string(), ToString::to_string);
    Error::unsupported(format_args!("the fused activation {name}"), "it must be NONE, RELU, RELU_N1_TO_1 or RELU6")
}
