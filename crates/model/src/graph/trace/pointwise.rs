//! Functions of the values at one place. A result lies in memory as its largest operand does.

use std::sync::Arc;

use recurra_kernels::{Binary, Function, Unary};

use super::Planner;
use crate::graph::element::{Number, Type, Word};
use crate::graph::kernel::Kernel;
use crate::graph::nest::Nest;
use crate::graph::op::{Compile, Kind, Meaning, Op};
use crate::graph::tensor::{Tensor, common_shape};
use crate::graph::turn;
use crate::{Error, Result};

impl Planner {
    pub(crate) fn map(&mut self, unary: Unary, x: &Tensor) -> Result<Tensor> {
        self.pointwise(Kind::Function(Function::Map(unary)), Type::Float, &[x.expect_type(Type::Float)?])
    }

    /// Of floats, with broadcasting.
    pub(crate) fn zip(&mut self, binary: Binary, a: &Tensor, b: &Tensor) -> Result<Tensor> {
        let operands = [a.expect_type(Type::Float)?, b.expect_type(Type::Float)?];
        self.pointwise(Kind::Function(Function::Zip(binary)), Type::Float, &operands)
    }

    pub(crate) fn zip_scalar(&mut self, binary: Binary, a: &Tensor, b: f32) -> Result<Tensor> {
        self.zip(binary, a, &Tensor::scalar(b))
    }

    /// Of two operands of any one type.
    pub(crate) fn arithmetic(&mut self, binary: Binary, a: &Tensor, b: &Tensor) -> Result<Tensor> {
        let ty = b.expect_type(a.ty)?.ty;
        if ty.is_float() {
            return self.zip(binary, a, b);
        }
        if let Some(counter) = turn::arithmetic(binary, a, b) {
            return Ok(counter);
        }
        let result = self.try_each(ty, [a, b, b], move |a: i64, b: i64, _: i64| match (binary, b) {
            (Binary::Div, 0) => Err(Error::division_by_zero()),
            _ => Ok(a.apply(binary, b, ty)),
        })?;
        // A quantised model adds its bias to the sums of a product, before it casts those to floats.
        if (binary, ty) == (Binary::Add, Type::I32) && self.twin(a).or(self.twin(b)).is_some() {
            let (a, b) = (self.convert(a, Type::Float)?, self.convert(b, Type::Float)?);
            let sum = self.zip(binary, &a, &b)?;
            self.note_twin(&result, &sum);
        }
        Ok(result)
    }

    pub(crate) fn select(&mut self, condition: &Tensor, yes: &Tensor, no: &Tensor) -> Result<Tensor> {
        let (condition, ty) = (condition.expect_type(Type::Bool)?, no.expect_type(yes.ty)?.ty);
        if ty.is_float() {
            let indicator = self.convert(condition, ty)?;
            return self.choose(&indicator, yes, no);
        }
        self.try_each(ty, [condition, yes, no], |flag: i64, yes: i64, no: i64| Ok(if flag != 0 { yes } else { no }))
    }

    /// [`Planner::select`] of floats, by a flag that is the float 0 or 1.
    pub(crate) fn choose(&mut self, flag: &Tensor, yes: &Tensor, no: &Tensor) -> Result<Tensor> {
        let operands = [flag.expect_type(Type::Float)?, yes.expect_type(Type::Float)?, no.expect_type(Type::Float)?];
        self.pointwise(Kind::Function(Function::Select), Type::Float, &operands)
    }

    pub(crate) fn not(&mut self, x: &Tensor) -> Result<Tensor> {
        let kind = scalar(Meaning::Not, |x: i64, _: i64, _: i64| Ok(1 - x));
        turn::not(x.expect_type(Type::Bool)?).map_or_else(|| self.pointwise(kind, Type::Bool, &[x, x, x]), Ok)
    }

    pub(crate) fn convert(&mut self, x: &Tensor, ty: Type) -> Result<Tensor> {
        let ((least, greatest), (own_least, own_greatest)) = (ty.limits(), x.ty.limits());
        if let Some(known) = turn::convert(x, ty).or_else(|| self.twin(x).filter(|_| ty.is_float())) {
            return Ok(known);
        }
        match (x.ty, ty) {
            (Type::Float, Type::Float) | (Type::Bool, Type::Bool) => Ok(x.clone()),
            (Type::Float, Type::Bool) => self.each(ty, x, |x: f32| i64::from(x != 0.0)),
            (Type::Float, _) => self.each(ty, x, move |x: f32| ty.wrap(x as i64)),
            (own, Type::Float) => {
                let meaning = if own == Type::Bool { Meaning::Indicator } else { Meaning::Unknown };
                self.pointwise(scalar(meaning, |x: i64, _: i64, _: i64| Ok(x as f32)), ty, &[x, x, x])
            }
            _ if least <= own_least && own_greatest <= greatest => Ok(x.clone().retyped(ty)),
            (_, Type::Bool) => self.each(ty, x, |x: i64| i64::from(x != 0)),
            _ => self.each(ty, x, move |x: i64| ty.wrap(x)),
        }
    }

    /// Any function, a value at a time and with broadcasting: for integers, and for the rare functions of floats.
    /// `A`, `B` and `C` are the words of the operands' types, and `R` that of `ty`.
    pub(crate) fn try_each<A: Word, B: Word, C: Word, R: Word>(
        &mut self,
        ty: Type,
        operands: [&Tensor; 3],
        function: impl Fn(A, B, C) -> Result<R> + Copy + Send + Sync + 'static,
    ) -> Result<Tensor> {
        self.pointwise(scalar(Meaning::Unknown, function), ty, &operands)
    }

    /// [`Planner::try_each`] for a function of two values that cannot fail.
    pub(crate) fn each_pair<A: Word, B: Word, R: Word>(
        &mut self,
        ty: Type,
        [a, b]: [&Tensor; 2],
        function: impl Fn(A, B) -> R + Copy + Send + Sync + 'static,
    ) -> Result<Tensor> {
        self.try_each(ty, [a, b, b], move |a, b, _: B| Ok(function(a, b)))
    }

    /// Likewise of one value.
    pub(crate) fn each<A: Word, R: Word>(
        &mut self,
        ty: Type,
        x: &Tensor,
        function: impl Fn(A) -> R + Copy + Send + Sync + 'static,
    ) -> Result<Tensor> {
        self.each_pair(ty, [x, x], move |x, _: A| function(x))
    }

    /// An op all of whose axes are outer ones.
    fn pointwise(&mut self, kind: Kind, ty: Type, operands: &[&Tensor]) -> Result<Tensor> {
        let shape = common_shape(operands.iter().map(|operand| &operand.shape[..]))?;
        let operands = operands.iter().map(|operand| operand.broadcast(&shape)).collect::<Result<Vec<_>>>()?;
        // Moving a constant costs nothing in a run, so it does not lead.
        let lead = operands.iter().rev().max_by_key(|operand| (operand.compact().len(), !operand.is_constant()));
        let order = lead.expect("there is an operand").order();
        let operands = Vec::from_iter(operands.iter().map(|operand| operand.permute(&order).compact()));
        // Along an axis where all repeat, so does the result.
        let own = common_shape(operands.iter().map(|operand| &operand.shape[..]))?;

        let mut reads = Vec::new();
        for operand in operands {
            // Vector kernels need neighbours next to each other.
            let has_gaps = own
                .iter()
                .rposition(|&size| size > 1)
                .is_some_and(|axis| operand.shape[axis] > 1 && operand.strides[axis] > 1);
            let operand =
                if has_gaps && matches!(kind, Kind::Function(_)) { self.contiguous(&operand)? } else { operand };
            reads.push(operand.broadcast(&own)?);
        }
        let result = self.variable(ty, &own)?;
        self.emit(Op::new(kind, own.len(), reads, vec![result]))?.unpermute(&order).broadcast(&shape)
    }
}

/// The kind of an op that has three operands, and takes a value at a time.
fn scalar<A: Word, B: Word, C: Word, R: Word>(
    meaning: Meaning,
    function: impl Fn(A, B, C) -> Result<R> + Copy + Send + Sync + 'static,
) -> Kind {
    let compile: Arc<Compile> = Arc::new(move |op, _| {
        let nest = Nest::new(op.outer_shape(), [0, 1, 2].map(|index| &op.reads[index].strides[..]));
        Kernel::new(move |result: &mut [R], context| {
            let (a, b, c) = (context.reads.get(0), context.reads.get(1), context.reads.get(2));
            let (mut place, mut outcome) = (0, Ok(()));
            nest.for_each_value(context.tokens, |[i, j, k]| {
                if outcome.is_ok() {
                    outcome = function(a[i], b[j], c[k]).map(|value| result[place] = value);
                }
                place += 1;
            });
            outcome
        })
    });
    Kind::Other(meaning, compile)
}
