//! Operators that make a tensor from shapes and scalars.

use super::{NodeCall, Operator, one};
use crate::array::zeros;
use crate::graph::element::{Type, Word};
use crate::graph::op::Meaning;
use crate::graph::tensor::{Tensor, dense_strides, size, sizes};
use crate::graph::trace::Planner;
use crate::{Error, Result};

pub(super) const OPERATORS: &[Operator] = &[
    one("Shape", 1, "start end", shape),
    one("Size", 1, "", |_, call| Ok(Tensor::scalar(call.input(0)?.len() as i64))),
    // The attribute that holds the value of these two is made their last input on loading.
    one("Constant", 1, "", |_, call| call.input(0).cloned()),
    one("ConstantOfShape", 2, "", |planner, call| {
        let value = planner.reshape(call.optional(1).unwrap_or(&Tensor::scalar(0.0)), &[])?;
        value.broadcast(&sizes("a size", &planner.ints(call.input(0)?)?)?)
    }),
    one("Range", 3, "stash_type", range),
    one("NonZero", 1, "", |planner, call| non_zero(planner, call.input(0)?)),
    one("EyeLike", 1, "dtype k", identity_matrix),
];

fn shape(_: &mut Planner, call: &NodeCall) -> Result<Tensor> {
    let (x, rank) = (call.input(0)?, call.input(0)?.rank() as i64);
    let bound = |bound: i64| if bound < 0 { bound + rank } else { bound }.clamp(0, rank) as usize;
    let (start, end) = (bound(call.node.int("start")?.unwrap_or(0)), bound(call.node.int("end")?.unwrap_or(rank)));
    let sizes: Vec<_> = x.shape[start..end.max(start)].iter().map(|&size| size as i64).collect();
    Tensor::of(&[sizes.len()], sizes)
}

/// Only its length must be known. Its values may change from run to run.
fn range(planner: &mut Planner, call: &NodeCall) -> Result<Tensor> {
    let ty = call.input(0)?.ty;
    let [start, limit, delta] = [0, 1, 2].map(|index| planner.reshape(call.input(index)?.expect_type(ty)?, &[]));
    let (start, limit, delta) = (start?, limit?, delta?);
    let count = |steps: f64| match steps {
        _ if steps.is_finite() => Ok(steps.ceil().max(0.0) as i64),
        _ => Err(Error::invalid("its bounds", "finite ones, and a step other than 0", "others")),
    };
    let len = if ty.is_float() {
        // Rounding the difference to `f32` could add a value.
        let steps =
            move |start: f32, limit: f32, delta: f32| count((f64::from(limit) - f64::from(start)) / f64::from(delta));
        planner.try_each(Type::I64, [&start, &limit, &delta], steps)?
    } else {
        let steps = move |start: i64, limit: i64, delta: i64| {
            count((i128::from(limit) - i128::from(start)) as f64 / delta as f64)
        };
        planner.try_each(Type::I64, [&start, &limit, &delta], steps)?
    };
    let len = size("the length of the range", planner.int(&len)?)?;
    let indices = tabulate(planner, len, |index| index as i64)?;
    if ty.is_float() {
        return planner.try_each(ty, [&indices, &start, &delta], |index: i64, start: f32, delta: f32| {
            Ok(start + index as f32 * delta)
        });
    }
    planner.try_each(ty, [&indices, &start, &delta], |index: i64, start: i64, delta: i64| {
        Ok(start.wrapping_add(delta.wrapping_mul(index)))
    })
}

/// The vector whose value at each index is `value` of that.
pub(super) fn tabulate<T: Word>(planner: &Planner, len: usize, value: impl Fn(usize) -> T) -> Result<Tensor> {
    // No data in the file backs up its length. What is kept of it is counted by the ops that read it.
    let spent = planner.allowance.spent();
    planner.allowance.spend_on::<T>("the graph's constants", len)?;
    planner.allowance.rewind(spent);
    let mut values = zeros(&[len])?;
    values.iter_mut().enumerate().for_each(|(index, to)| *to = value(index));
    Tensor::of(&[len], values)
}

/// The index along `axis` of each place in `shape`.
pub(super) fn coordinates(planner: &Planner, shape: &[usize], axis: usize) -> Result<Tensor> {
    let strides: Vec<_> = (0..shape.len()).map(|other| usize::from(other == axis)).collect();
    Ok(tabulate(planner, shape[axis], |index| index as i64)?.view(0, shape.to_vec(), strides))
}

fn identity_matrix(planner: &mut Planner, call: &NodeCall) -> Result<Tensor> {
    let (x, diagonal) = (call.input(0)?, call.node.int("k")?.unwrap_or(0));
    if x.rank() != 2 {
        return Err(Error::shape("its input", "of two axes", &x.shape));
    }
    let is_on = move |row: i64, column: i64| i64::from(column - row == diagonal);
    let flags = planner.each_pair(
        Type::Bool,
        [&coordinates(planner, &x.shape, 0)?, &coordinates(planner, &x.shape, 1)?],
        is_on,
    )?;
    planner.convert(&flags, call.node.int("dtype")?.map_or(Ok(x.ty), Type::from_code)?)
}

/// The indices of the values that are not zero, as `[axes, count]`. Only their number must be known.
pub(super) fn non_zero(planner: &mut Planner, x: &Tensor) -> Result<Tensor> {
    let flags = planner.convert(x, Type::Bool)?;
    let shape = if flags.rank() == 0 { &[1] } else { &flags.shape[..] };
    let flags = planner.reshape(&flags, &[flags.len()])?;
    let count = planner.reduce_each(&flags.clone().retyped(Type::I64), &[0], 0, |count: i64, flag| count + flag)?;
    let count = planner.int(&count)? as usize;
    let places =
        planner.each_lane((&flags, 0), (Type::I64, count), Meaning::Unknown, |to: &mut [i64], flags: &[i64], _| {
            to.iter_mut()
                .zip((0..).zip(flags).filter(|&(_, &flag)| flag != 0))
                .for_each(|(to, (place, _))| *to = place);
        })?;
    let [strides, sizes] = [&dense_strides(shape)[..], shape]
        .map(|values| Tensor::of(&[values.len(), 1], values.iter().map(|&value| value as i64).collect()));
    planner.try_each(Type::I64, [&places, &strides?, &sizes?], |place: i64, stride: i64, size: i64| {
        Ok(place / stride % size)
    })
}
