//! Logic on the bits of integers.

use super::{NodeCall, Operator, one};
use crate::Result;
use crate::graph::ir::required;
use crate::graph::tensor::Tensor;
use crate::graph::trace::Planner;

pub(super) const OPERATORS: &[Operator] = &[
    one("BitwiseAnd", 2, "", |planner, call| combine(planner, call, |a, b| a & b)),
    one("BitwiseOr", 2, "", |planner, call| combine(planner, call, |a, b| a | b)),
    one("BitwiseXor", 2, "", |planner, call| combine(planner, call, |a, b| a ^ b)),
    one("BitwiseNot", 1, "", |planner, call| {
        let x = call.input(0)?.expect_integers()?;
        let ty = x.ty;
        planner.each(ty, x, move |x: i64| ty.wrap(!x))
    }),
    one("BitShift", 2, "direction", |planner, call| {
        required("direction", call.node.text("direction"))?;
        // A count that is negative or too large shifts every bit out.
        let left: BitFunction = |x, count| if (0..64).contains(&count) { x << count } else { 0 };
        let right: BitFunction = |x, count| x >> if (0..64).contains(&count) { count } else { 63 };
        combine(planner, call, call.node.choice("direction", &[("LEFT", left), ("RIGHT", right)])?)
    }),
];

type BitFunction = fn(i64, i64) -> i64;

fn combine(planner: &mut Planner, call: &NodeCall, function: BitFunction) -> Result<Tensor> {
    let a = call.input(0)?.expect_integers()?;
    let ty = a.ty;
    planner.each_pair(ty, [a, call.input(1)?.expect_type(ty)?], move |a: i64, b: i64| ty.wrap(function(a, b)))
}
