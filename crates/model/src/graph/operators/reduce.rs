//! Reductions, and other operators that work along an axis.

use std::cmp::Ordering;

use recurra_kernels::{Binary, Reduction, Unary};

use super::shape::without;
use super::{NodeCall, Operator, function, index, one, several};
use crate::graph::element::{Number, Type, Word, with_word};
use crate::graph::op::Meaning;
use crate::graph::tensor::{Tensor, size};
use crate::graph::trace::Planner;
use crate::{Error, Result};

/// An operator that reduces `$x` along `$axes`, and keeps them.
macro_rules! reduction {
    ($name:literal, |$planner:ident, $x:ident, $axes:ident| $body:expr) => {
        one($name, 2, "axes keepdims noop_with_empty_axes", |planner, call| {
            over_axes(planner, call, |$planner, $x, $axes| $body)
        })
    };
}

pub(super) const OPERATORS: &[Operator] = &[
    reduction!("ReduceSum", |planner, x, axes| reduce(planner, Reduction::Sum, x, axes)),
    reduction!("ReduceMin", |planner, x, axes| reduce(planner, Reduction::Min, x, axes)),
    reduction!("ReduceMax", |planner, x, axes| reduce(planner, Reduction::Max, x, axes)),
    reduction!("ReduceMean", |planner, x, axes| {
        // The specification leaves the mean of nothing open. ONNX Runtime gives 0.
        let count = axes.iter().map(|&axis| x.shape[axis]).product::<usize>().max(1);
        let sum = reduce(planner, Reduction::Sum, x, axes)?;
        planner.arithmetic(Binary::Div, &sum, &Tensor::number(x.ty, count as i64))
    }),
    reduction!("ReduceProd", |planner, x, axes| {
        let ty = x.ty;
        with_word!(ty, T => planner.reduce_each(x, axes, T::from(1_u8), move |a: T, b| a.apply(Binary::Mul, b, ty)))
    }),
    reduction!("ReduceSumSquare", |planner, x, axes| sum_of_squares(planner, x, axes)),
    reduction!("ReduceL1", |planner, x, axes| norm(planner, x, axes, false)),
    reduction!("ReduceL2", |planner, x, axes| norm(planner, x, axes, true)),
    reduction!("ReduceLogSum", |planner, x, axes| {
        let sum = planner.reduce(Reduction::Sum, x, axes)?;
        planner.each(Type::Float, &sum, f32::ln)
    }),
    reduction!("ReduceLogSumExp", |planner, x, axes| log_sum_exp(planner, x, axes)),
    one("ArgMax", 1, "axis keepdims select_last_index", |planner, call| extreme_index(planner, call, true)),
    one("ArgMin", 1, "axis keepdims select_last_index", |planner, call| extreme_index(planner, call, false)),
    several("TopK", 2, "axis k largest sorted", top_k),
    one("CumSum", 2, "exclusive reverse", |planner, call| accumulate(planner, call, Binary::Add)),
    one("CumProd", 2, "exclusive reverse", |planner, call| accumulate(planner, call, Binary::Mul)),
    one("Hardmax", 1, "axis", hardmax),
];

fn over_axes(
    planner: &mut Planner,
    call: &NodeCall,
    reduce: fn(&mut Planner, &Tensor, &[usize]) -> Result<Tensor>,
) -> Result<Tensor> {
    let x = call.input(0)?;
    let mut axes = x.axes(&call.list(planner, "axes", 1)?.unwrap_or_default())?;
    if axes.is_empty() && !call.node.flag("noop_with_empty_axes", false)? {
        axes.extend(0..x.rank());
    }
    let result = reduce(planner, x, &axes)?;
    Ok(if call.node.flag("keepdims", true)? { result } else { without(&result, &axes) })
}

/// Of any type.
fn reduce(planner: &mut Planner, reduction: Reduction, x: &Tensor, axes: &[usize]) -> Result<Tensor> {
    let identity = match (x.ty, reduction) {
        (Type::Float, _) => return planner.reduce(reduction, x, axes),
        (_, Reduction::Sum) => 0,
        (ty, Reduction::Min) => ty.limits().1,
        (ty, Reduction::Max) => ty.limits().0,
    };
    let ty = x.ty;
    planner.reduce_each(x, axes, identity, move |a: i64, b| a.apply(reduction.binary(), b, ty))
}

fn sum_of_squares(planner: &mut Planner, x: &Tensor, axes: &[usize]) -> Result<Tensor> {
    let squares = planner.arithmetic(Binary::Mul, x, x)?;
    reduce(planner, Reduction::Sum, &squares, axes)
}

pub(super) fn norm(planner: &mut Planner, x: &Tensor, axes: &[usize], is_euclidean: bool) -> Result<Tensor> {
    if !is_euclidean {
        let magnitudes = function::absolute(planner, x)?;
        return reduce(planner, Reduction::Sum, &magnitudes, axes);
    }
    let floats = planner.convert(x, Type::Float)?;
    let sum = sum_of_squares(planner, &floats, axes)?;
    let root = planner.map(Unary::Sqrt, &sum)?;
    planner.convert(&root, x.ty)
}

fn log_sum_exp(planner: &mut Planner, x: &Tensor, axes: &[usize]) -> Result<Tensor> {
    // Taking out the largest keeps the exponentials in range. An infinite one would leave NaN.
    let largest = planner.reduce(Reduction::Max, x, axes)?;
    let shift = planner.map(Unary::Clip(f32::MIN, f32::MAX), &largest)?;
    let shifted = planner.zip(Binary::Sub, x, &shift)?;
    let terms = planner.map(Unary::Exp, &shifted)?;
    let sum = planner.reduce(Reduction::Sum, &terms, axes)?;
    planner.each_pair(Type::Float, [&sum, &shift], |sum: f32, shift: f32| sum.ln() + shift)
}

fn extreme_index(planner: &mut Planner, call: &NodeCall, is_max: bool) -> Result<Tensor> {
    let (x, axis, takes_last) = (call.input(0)?, call.axis(0)?, call.node.flag("select_last_index", false)?);
    if x.shape[axis] == 0 {
        return Err(Error::shape("its input", format_args!("with values along axis {axis}"), &x.shape));
    }
    let result = (Type::I64, 1);
    let indices = with_word!(x.ty, T => planner.each_lane((x, axis), result, Meaning::Unknown, move |to: &mut [i64], lane: &[T], _| {
        let beats = |new: T, best: T| if is_max { new > best } else { new < best } || takes_last && new == best;
        to[0] = (1..lane.len()).fold(0, |best, index| if beats(lane[index], lane[best]) { index } else { best }) as i64;
    }))?;
    Ok(if call.node.flag("keepdims", true)? { indices } else { without(&indices, &[axis]) })
}

/// Its place in a lane that is not empty.
pub(super) fn first_greatest(lane: &[f32]) -> usize {
    (1..lane.len()).fold(0, |best, index| if lane[index] > lane[best] { index } else { best })
}

fn hardmax(planner: &mut Planner, call: &NodeCall) -> Result<Tensor> {
    let x = call.input(0)?.expect_type(Type::Float)?;
    // Before version 13, it took the axis and all that follow as one.
    let (lanes, axis) = if call.graph.opset < 13 {
        let (outer, inner) = x.shape.split_at(call.axis(1)?);
        (planner.reshape(x, &[outer, &[inner.iter().product()]].concat())?, outer.len())
    } else {
        (x.clone(), call.axis(-1)?)
    };
    let mark = |to: &mut [f32], lane: &[f32], _: &mut [u32]| {
        to.fill(0.0);
        to[first_greatest(lane)] = 1.0;
    };
    let marks = planner.each_lane((&lanes, axis), (Type::Float, lanes.shape[axis]), Meaning::Unknown, mark)?;
    planner.reshape(&marks, &x.shape)
}

fn top_k(planner: &mut Planner, call: &NodeCall) -> Result<Vec<Tensor>> {
    let (x, axis, takes_largest) = (call.input(0)?, call.axis(-1)?, call.node.flag("largest", true)?);
    let count = size("k", call.node.int("k")?.map_or_else(|| planner.int(call.input(1)?), Ok)?)?;
    if count > x.shape[axis] {
        return Err(Error::invalid("k", format_args!("at most {}", x.shape[axis]), count));
    }
    let result = (Type::I64, count);
    let indices = with_word!(x.ty, T => planner.each_lane((x, axis), result, Meaning::Unknown, move |to: &mut [i64], lane: &[T], order| {
        // Equal values keep their order.
        let compare = |&a: &u32, &b: &u32| {
            let by_value = rank(lane[a as usize], lane[b as usize]);
            if takes_largest { by_value.reverse() } else { by_value }.then(a.cmp(&b))
        };
        order.iter_mut().zip(0..).for_each(|(place, index)| *place = index);
        order.select_nth_unstable_by(count - 1, compare);
        order[..count].sort_unstable_by(compare);
        to.iter_mut().zip(order).for_each(|(to, index)| *to = i64::from(*index));
    }))?;
    Ok(vec![index::take_along(planner, x, axis, &indices)?, indices])
}

/// An order in which NaN is the greatest.
fn rank<T: Word>(a: T, b: T) -> Ordering {
    let is_nan = |value: T| value.partial_cmp(&value).is_none();
    a.partial_cmp(&b).unwrap_or_else(|| is_nan(a).cmp(&is_nan(b)))
}

/// A running sum or product.
fn accumulate(planner: &mut Planner, call: &NodeCall, binary: Binary) -> Result<Tensor> {
    let (x, is_exclusive, reverses) =
        (call.input(0)?, call.node.flag("exclusive", false)?, call.node.flag("reverse", false)?);
    let (ty, axis) = (x.ty, x.axis(planner.int(call.input(1)?)?)?);
    let meaning =
        if reverses || binary != Binary::Add { Meaning::Unknown } else { Meaning::RunningSum { is_exclusive } };
    with_word!(ty, T => planner.each_lane((x, axis), (ty, x.shape[axis]), meaning, move |to: &mut [T], lane: &[T], _| {
        let mut total = T::from(u8::from(binary == Binary::Mul));
        for index in (0..lane.len()).map(|turn| if reverses { lane.len() - 1 - turn } else { turn }) {
            let before = total;
            total = before.apply(binary, lane[index], ty);
            to[index] = if is_exclusive { before } else { total };
        }
    }))
}
