//! Operators that only view their operand in another way.

use recurra_kernels::Binary;

use super::{NodeCall, Operator, of_values, one, several};
use crate::graph::element::Type;
use crate::graph::ir::invalid_attribute;
use crate::graph::tensor::{Tensor, common_shape, distinct_axes, size, sizes};
use crate::graph::trace::Planner;
use crate::graph::turn;
use crate::{Error, Result};

pub(super) const OPERATORS: &[Operator] = &[
    of_values("Identity", 1, "", |_, call| Ok(call.inputs.clone())),
    several("Dropout", 3, "ratio seed", dropout),
    one("Reshape", 2, "allowzero", reshape),
    one("Flatten", 1, "axis", flatten),
    one("Squeeze", 2, "axes", squeeze),
    one("Unsqueeze", 2, "axes", unsqueeze),
    one("Transpose", 1, "perm", transpose),
    one("Expand", 2, "", expand),
    one("Slice", 5, "starts ends axes", slice),
    several("Split", 2, "axis split num_outputs", split),
];

fn dropout(planner: &mut Planner, call: &NodeCall) -> Result<Vec<Tensor>> {
    if call.optional(2).map(|training| planner.int(training)).transpose()?.is_some_and(|training| training != 0) {
        return Err(Error::unsupported("training mode", "export the model for inference"));
    }
    let x = call.input(0)?;
    Ok(vec![x.clone(), Tensor::number(Type::Bool, 1).broadcast(&x.shape)?])
}

fn reshape(planner: &mut Planner, call: &NodeCall) -> Result<Tensor> {
    let (x, wanted, allows_zero) = (call.input(0)?, planner.ints(call.input(1)?)?, call.node.flag("allowzero", false)?);
    let refuse = || Error::shape("its input", format_args!("that can become {wanted:?}"), &x.shape);
    let resolve = |(axis, &value): (usize, &i64)| match value {
        0 if !allows_zero => x.shape.get(axis).copied().ok_or_else(refuse),
        -1 => Ok(1),
        _ => size("a size", value),
    };
    let mut shape = wanted.iter().enumerate().map(resolve).collect::<Result<Vec<_>>>()?;
    let free: Vec<_> = (0..wanted.len()).filter(|&axis| wanted[axis] == -1).collect();
    let known = shape.iter().copied().fold(1, usize::saturating_mul);
    match free[..] {
        [] => {}
        [axis] if known > 0 => shape[axis] = x.len() / known,
        // As in ONNX Runtime, an empty tensor has the size that is left among its other axes.
        [axis] if x.len() == 0 => {
            let others = |shape: &[usize]| shape.iter().map(|&size| size.max(1)).fold(1, usize::saturating_mul);
            shape[axis] = others(&x.shape) / others(&shape);
        }
        _ => return Err(refuse()),
    }
    planner.reshape(x, &shape).map_err(|_| refuse())
}

fn flatten(planner: &mut Planner, call: &NodeCall) -> Result<Tensor> {
    let x = call.input(0)?;
    let axis = if call.node.int("axis")?.unwrap_or(1) == x.rank() as i64 { x.rank() } else { call.axis(1)? };
    planner.reshape(x, &[x.shape[..axis].iter().product(), x.shape[axis..].iter().product()])
}

fn squeeze(planner: &mut Planner, call: &NodeCall) -> Result<Tensor> {
    let x = call.input(0)?;
    let axes = match call.list(planner, "axes", 1)?.filter(|axes| !axes.is_empty()) {
        Some(axes) => x.axes(&axes)?,
        None => (0..x.rank()).filter(|&axis| x.shape[axis] == 1).collect(),
    };
    if axes.iter().any(|&axis| x.shape[axis] != 1) {
        return Err(Error::shape("its input", format_args!("of size 1 along the axes {axes:?}"), &x.shape));
    }
    Ok(without(x, &axes))
}

/// Drops axes of size 1.
pub(super) fn without(x: &Tensor, axes: &[usize]) -> Tensor {
    x.permute(&Vec::from_iter((0..x.rank()).filter(|axis| !axes.contains(axis))))
}

fn unsqueeze(planner: &mut Planner, call: &NodeCall) -> Result<Tensor> {
    let (x, axes) = (call.input(0)?, call.required_list(planner, "axes", 1)?);
    let (mut axes, mut shape) = (distinct_axes(&axes, x.rank() + axes.len())?, x.shape.clone());
    axes.sort_unstable();
    axes.into_iter().for_each(|axis| shape.insert(axis, 1));
    planner.reshape(x, &shape)
}

fn transpose(_: &mut Planner, call: &NodeCall) -> Result<Tensor> {
    let x = call.input(0)?;
    match call.node.ints("perm")? {
        None => Ok(x.permute(&Vec::from_iter((0..x.rank()).rev()))),
        Some(order) if order.len() == x.rank() => Ok(x.permute(&x.axes(order)?)),
        Some(order) => Err(invalid_attribute("perm", format_args!("{} axes", x.rank()), format_args!("{order:?}"))),
    }
}

fn expand(planner: &mut Planner, call: &NodeCall) -> Result<Tensor> {
    let (x, shape) = (call.input(0)?, sizes("a size", &planner.ints(call.input(1)?)?)?);
    x.broadcast(&common_shape([&x.shape[..], &shape])?)
}

fn slice(planner: &mut Planner, call: &NodeCall) -> Result<Tensor> {
    if let Some(part) = slice_by_turn(planner, call)? {
        return Ok(part);
    }
    let mut x = call.input(0)?.clone();
    let (starts, ends) = (call.required_list(planner, "starts", 1)?, call.required_list(planner, "ends", 2)?);
    let axes = x.axes(&call.list(planner, "axes", 3)?.unwrap_or_else(|| (0..starts.len() as i64).collect()))?;
    let steps = call.list(planner, "steps", 4)?.unwrap_or_else(|| vec![1; starts.len()]);
    if [ends.len(), axes.len(), steps.len()] != [starts.len(); 3] || steps.contains(&0) {
        let found = format_args!("{starts:?}, {ends:?}, {axes:?} and {steps:?}");
        return Err(Error::invalid("its starts, ends, axes and steps", "as many of each, and no step of 0", found));
    }
    for (index, axis) in axes.into_iter().enumerate() {
        let (size, step) = (x.shape[axis] as i64, steps[index]);
        let [start, end] = [starts[index], ends[index]].map(|bound| if bound < 0 { bound + size } else { bound });
        // A backward slice is a forward one of the flipped axis.
        let (start, end) = if step > 0 || size == 0 {
            (start.clamp(0, size), end.clamp(0, size))
        } else {
            x = planner.flip(&x, axis)?;
            (size - 1 - start.clamp(0, size - 1), size - 1 - end.clamp(-1, size - 1))
        };
        let step = step.unsigned_abs().min(size.max(1) as u64) as usize;
        x = x.slice(axis, start as usize, ((end - start).max(0) as usize).div_ceil(step), step);
    }
    Ok(x)
}

/// A slice of one length along one axis, whose start counts the turns of a loop.
fn slice_by_turn(planner: &mut Planner, call: &NodeCall) -> Result<Option<Tensor>> {
    let (Some(start), Some(end)) = (call.optional(1).filter(|start| start.as_turn().is_some()), call.optional(2))
    else {
        return Ok(None);
    };
    let len = turn::arithmetic(Binary::Sub, end, start).and_then(|len| len.as_linear());
    let (Some([len @ (1..), 0]), Some([(0..), (0..)])) = (len, start.as_linear()) else { return Ok(None) };
    let (x, axes, steps) = (call.input(0)?, call.list(planner, "axes", 3)?, call.list(planner, "steps", 4)?);
    match (axes.as_deref().unwrap_or(&[0]), steps.as_deref().unwrap_or(&[1])) {
        (&[axis], [1]) => planner.cut(x, x.axis(axis)?, start, len as usize),
        _ => Ok(None),
    }
}

fn split(planner: &mut Planner, call: &NodeCall) -> Result<Vec<Tensor>> {
    let (x, axis, count) = (call.input(0)?, call.axis(0)?, call.node.outputs.len());
    let whole = x.shape[axis];
    let parts = match (call.list(planner, "split", 1)?.filter(|parts| !parts.is_empty()), call.node.int("num_outputs")?)
    {
        (Some(parts), _) => sizes("the size of a part", &parts)?,
        (None, Some(declared)) if declared != count as i64 => {
            return Err(invalid_attribute("num_outputs", count, declared));
        }
        // Only the last part may be smaller.
        (None, Some(_)) => (0..count)
            .map(|part| whole.saturating_sub(part * whole.div_ceil(count)).min(whole.div_ceil(count)))
            .collect(),
        (None, None) => vec![whole / count.max(1); count],
    };
    if parts.len() != count || parts.iter().copied().fold(0, usize::saturating_add) != whole {
        return Err(Error::invalid(
            "its parts",
            format_args!("{count} that add up to {whole}"),
            format_args!("{parts:?}"),
        ));
    }
    let starts = parts.iter().scan(0, |start, &len| Some(std::mem::replace(start, *start + len)));
    Ok(starts.zip(&parts).map(|(start, &len)| x.slice(axis, start, len, 1)).collect())
}
