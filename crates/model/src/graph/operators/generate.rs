//! Operators that make a tensor from shapes and scalars.

use super::{NodeCall, Operator, one};
use crate::array::zeros;
use crate::graph::element::{Type, Word};
use crate::graph::plan::Planner;
use crate::graph::tensor::{Tensor, dense_strides, size, sizes};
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
    one("NonZero", 1, "", non_zero),
];

fn shape(_: &mut Planner, call: &NodeCall) -> Result<Tensor> {
    let (x, rank) = (call.input(0)?, call.input(0)?.rank() as i64);
    let bound = |bound: i64| if bound < 0 { bound + rank } else { bound }.clamp(0, rank) as usize;
    let (start, end) = (bound(call.node.int("start")?.unwrap_or(0)), bound(call.node.int("end")?.unwrap_or(rank)));
    let sizes: Vec<_> = x.shape[start..end.max(start)].iter().map(|&size| size as i64).collect();
    Tensor::of(&[sizes.len()], sizes)
}

fn range(planner: &mut Planner, call: &NodeCall) -> Result<Tensor> {
    let (start, limit, delta) = (call.input(0)?, call.input(1)?, call.input(2)?);
    let count = |steps: f64| match steps {
        _ if steps.is_finite() => size("the length of the range", steps.ceil().max(0.0) as i64),
        _ => Err(Error::invalid("its bounds", "finite ones, and a step other than 0", "others")),
    };
    if start.ty.is_float() {
        let [start, limit, delta] = [planner.float(start)?, planner.float(limit)?, planner.float(delta)?];
        // Rounding the difference to `f32` could add a value.
        let len = count((f64::from(limit) - f64::from(start)) / f64::from(delta))?;
        return tabulate(len, |index| start + index as f32 * delta);
    }
    let (ty, [start, limit, delta]) = (start.ty, [planner.int(start)?, planner.int(limit)?, planner.int(delta)?]);
    let len = count((i128::from(limit) - i128::from(start)) as f64 / delta as f64)?;
    Ok(tabulate(len, |index| start.wrapping_add(delta.wrapping_mul(index as i64)))?.retyped(ty))
}

/// The vector whose value at each index is `value` of that.
pub(super) fn tabulate<T: Word>(len: usize, value: impl Fn(usize) -> T) -> Result<Tensor> {
    let mut values = zeros(&[len])?;
    values.iter_mut().enumerate().for_each(|(index, to)| *to = value(index));
    Tensor::of(&[len], values)
}

/// The index along `axis` of each place in `shape`.
pub(super) fn coordinates(shape: &[usize], axis: usize) -> Result<Tensor> {
    let strides = (0..shape.len()).map(|other| usize::from(other == axis)).collect();
    Ok(tabulate(shape[axis], |index| index as i64)?.view(0, shape.to_vec(), strides))
}

fn non_zero(planner: &mut Planner, call: &NodeCall) -> Result<Tensor> {
    let flags = super::logic::convert(planner, call.input(0)?, Type::Bool)?;
    let shape = if flags.rank() == 0 { &[1] } else { &flags.shape[..] };
    let places: Vec<_> = planner.ints(&flags)?.into_iter().zip(0..).filter(|&(flag, _)| flag != 0).collect();
    let axes = dense_strides(shape).into_iter().zip(shape);
    let indices = axes.flat_map(|(stride, size)| places.iter().map(move |(_, place)| (place / stride % size) as i64));
    Tensor::of(&[shape.len(), places.len()], indices.collect())
}
