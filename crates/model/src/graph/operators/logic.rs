//! Comparing, choosing, and changing type.

use half::{bf16, f16};

use super::{NodeCall, Operator, one, several};
use crate::graph::element::{BFLOAT16, FLOAT16, Type, with_word};
use crate::graph::ir::required;
use crate::graph::plan::Planner;
use crate::graph::tensor::Tensor;
use crate::{Error, Result};

/// An operator that gives `$test` of two operands of one type.
macro_rules! relation {
    ($name:literal, |$a:ident, $b:ident| $test:expr) => {
        one($name, 2, "", |planner, call| {
            let (a, b) = (call.input(0)?, call.input(1)?);
            let ty = b.expect_type(a.ty)?.ty;
            with_word!(ty, T => planner.each_pair(Type::Bool, [a, b], |$a: T, $b: T| i64::from($test)))
        })
    };
}

pub(super) const OPERATORS: &[Operator] = &[
    relation!("Equal", |a, b| a == b),
    relation!("Greater", |a, b| a > b),
    relation!("GreaterOrEqual", |a, b| a >= b),
    relation!("Less", |a, b| a < b),
    relation!("LessOrEqual", |a, b| a <= b),
    one("And", 2, "", |planner, call| connect(planner, call, |a, b| a & b)),
    one("Or", 2, "", |planner, call| connect(planner, call, |a, b| a | b)),
    one("Xor", 2, "", |planner, call| connect(planner, call, |a, b| a ^ b)),
    one("Not", 1, "", |planner, call| {
        planner.each(Type::Bool, call.input(0)?.expect_type(Type::Bool)?, |x: i64| 1 - x)
    }),
    one("IsNaN", 1, "", |planner, call| {
        planner.each(Type::Bool, call.input(0)?.expect_type(Type::Float)?, |x: f32| i64::from(x.is_nan()))
    }),
    one("IsInf", 1, "detect_negative detect_positive", |planner, call| {
        let detects = [call.node.flag("detect_negative", true)?, call.node.flag("detect_positive", true)?];
        let test = move |x: f32| i64::from(x.is_infinite() && detects[usize::from(x > 0.0)]);
        planner.each(Type::Bool, call.input(0)?.expect_type(Type::Float)?, test)
    }),
    one("Where", 3, "", |planner, call| select(planner, call.input(0)?, call.input(1)?, call.input(2)?)),
    // `saturate` and `round_mode` are for 8-bit floats.
    one("Cast", 1, "to saturate round_mode", cast),
    one("CastLike", 2, "saturate round_mode", |planner, call| convert(planner, call.input(0)?, call.input(1)?.ty)),
    several("If", 1, "", |planner, call| {
        let condition = planner.int(call.input(0)?.expect_type(Type::Bool)?)?;
        let [yes, no] = &call.node.branches[..] else { return Err(Error::missing("a branch")) };
        planner.block(call.graph, if condition != 0 { yes } else { no })
    }),
];

fn connect(planner: &mut Planner, call: &NodeCall, connective: fn(i64, i64) -> i64) -> Result<Tensor> {
    let operands = [call.input(0)?.expect_type(Type::Bool)?, call.input(1)?.expect_type(Type::Bool)?];
    planner.each_pair(Type::Bool, operands, connective)
}

pub(super) fn select(planner: &mut Planner, condition: &Tensor, yes: &Tensor, no: &Tensor) -> Result<Tensor> {
    let operands = [condition.expect_type(Type::Bool)?, yes, no.expect_type(yes.ty)?];
    with_word!(yes.ty, T => {
        planner.try_each(yes.ty, operands, |flag: i64, yes: T, no: T| Ok(if flag != 0 { yes } else { no }))
    })
}

fn cast(planner: &mut Planner, call: &NodeCall) -> Result<Tensor> {
    let code = required("to", call.node.int("to"))?;
    let ty = Type::from_code(code)?;
    let x = convert(planner, call.input(0)?, ty)?;
    match code {
        FLOAT16 => planner.each(ty, &x, |x: f32| f16::from_f32(x).to_f32()),
        BFLOAT16 => planner.each(ty, &x, |x: f32| bf16::from_f32(x).to_f32()),
        _ => Ok(x),
    }
}

pub(super) fn convert(planner: &mut Planner, x: &Tensor, ty: Type) -> Result<Tensor> {
    let ((least, greatest), (own_least, own_greatest)) = (ty.limits(), x.ty.limits());
    match (x.ty, ty) {
        (Type::Float, Type::Float) => Ok(x.clone()),
        (Type::Float, Type::Bool) => planner.each(ty, x, |x: f32| i64::from(x != 0.0)),
        (Type::Float, _) => planner.each(ty, x, move |x: f32| ty.wrap(x as i64)),
        (_, Type::Float) => planner.each(ty, x, |x: i64| x as f32),
        _ if least <= own_least && own_greatest <= greatest => Ok(x.clone().retyped(ty)),
        (_, Type::Bool) => planner.each(ty, x, |x: i64| i64::from(x != 0)),
        _ => planner.each(ty, x, move |x: i64| ty.wrap(x)),
    }
}
