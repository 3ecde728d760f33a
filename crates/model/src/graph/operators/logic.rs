//! Comparing, choosing, and changing type.

use std::cmp::Ordering;

use half::{bf16, f16};

use super::{NodeCall, Operator, one};
use crate::Result;
use crate::graph::element::{BFLOAT16, FLOAT16, Type, with_word};
use crate::graph::ir::required;
use crate::graph::tensor::Tensor;
use crate::graph::trace::Planner;
use crate::graph::turn;

/// An operator that gives `$test` of two operands of one type, where `$holds` says the same of their order.
macro_rules! relation {
    ($name:literal, $holds:expr, |$a:ident, $b:ident| $test:expr) => {
        one($name, 2, "", |planner, call| {
            let (a, b) = (call.input(0)?, call.input(1)?);
            let (ty, holds): (_, Option<fn(Ordering) -> bool>) = (b.expect_type(a.ty)?.ty, $holds);
            if let Some(flag) = holds.and_then(|holds| turn::compare(a, b, holds)) {
                return Ok(flag);
            }
            with_word!(ty, T => planner.each_pair(Type::Bool, [a, b], |$a: T, $b: T| i64::from($test)))
        })
    };
}

pub(super) const OPERATORS: &[Operator] = &[
    relation!("Equal", None, |a, b| a == b),
    relation!("Greater", Some(Ordering::is_gt), |a, b| a > b),
    relation!("GreaterOrEqual", Some(Ordering::is_ge), |a, b| a >= b),
    relation!("Less", Some(Ordering::is_lt), |a, b| a < b),
    relation!("LessOrEqual", Some(Ordering::is_le), |a, b| a <= b),
    one("And", 2, "", |planner, call| {
        let [a, b] = [call.input(0)?.expect_type(Type::Bool)?, call.input(1)?.expect_type(Type::Bool)?];
        turn::and(a, b).map_or_else(|| connect(planner, call, |a, b| a & b), Ok)
    }),
    one("Or", 2, "", |planner, call| connect(planner, call, |a, b| a | b)),
    one("Xor", 2, "", |planner, call| connect(planner, call, |a, b| a ^ b)),
    one("Not", 1, "", |planner, call| planner.not(call.input(0)?)),
    one("IsNaN", 1, "", |planner, call| {
        planner.each(Type::Bool, call.input(0)?.expect_type(Type::Float)?, |x: f32| i64::from(x.is_nan()))
    }),
    one("IsInf", 1, "detect_negative detect_positive", |planner, call| {
        let detects = [call.node.flag("detect_negative", true)?, call.node.flag("detect_positive", true)?];
        let test = move |x: f32| i64::from(x.is_infinite() && detects[usize::from(x > 0.0)]);
        planner.each(Type::Bool, call.input(0)?.expect_type(Type::Float)?, test)
    }),
    one("Where", 3, "", |planner, call| planner.select(call.input(0)?, call.input(1)?, call.input(2)?)),
    // `saturate` and `round_mode` are for 8-bit floats.
    one("Cast", 1, "to saturate round_mode", |planner, call| {
        cast(planner, call.input(0)?, required("to", call.node.int("to"))?)
    }),
    one("CastLike", 2, "saturate round_mode", |planner, call| planner.convert(call.input(0)?, call.input(1)?.ty)),
];

fn connect(planner: &mut Planner, call: &NodeCall, connective: fn(i64, i64) -> i64) -> Result<Tensor> {
    let operands = [call.input(0)?.expect_type(Type::Bool)?, call.input(1)?.expect_type(Type::Bool)?];
    planner.each_pair(Type::Bool, operands, connective)
}

/// `x` in the type that has this `code`.
pub(super) fn cast(planner: &mut Planner, x: &Tensor, code: i64) -> Result<Tensor> {
    let ty = Type::from_code(code)?;
    let x = planner.convert(x, ty)?;
    match code {
        FLOAT16 => planner.each(ty, &x, |x: f32| f16::from_f32(x).to_f32()),
        BFLOAT16 => planner.each(ty, &x, |x: f32| bf16::from_f32(x).to_f32()),
        _ => Ok(x),
    }
}
