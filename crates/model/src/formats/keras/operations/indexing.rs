//! Operations that pick from a tensor, as `x[:, -1, 2:]` does.

use super::Form::General;
use super::numeric::along;
use super::{Operation, Table};
use crate::formats::keras::call::refusal;
use crate::formats::keras::literal::{bare, class, integer, items};
use crate::formats::keras::value::{Size, Value};
use crate::graph::element::Type;
use crate::graph::ir::Setting;
use crate::{Dim, Error, Result};

pub(super) const OPERATIONS: Table = &[
    ("get_item getitem", General(subscript)),
    ("strided_slice", General(strided_slice)),
    ("slice", General(block)),
    ("take gather gather_v2", General(take)),
    ("take_along_axis", General(take_along_axis)),
    ("one_hot", General(one_hot)),
];

/// What stands between two commas of a subscript.
enum Index {
    NewAxis,
    Ellipsis,
    Range([Option<Size>; 2], i64),
    At(Value),
}

fn pick(x: &Value, indices: &[Index]) -> Result<Value> {
    let named = indices.iter().filter(|index| matches!(index, Index::Range(..) | Index::At(_))).count();
    let (mut result, mut axis) = (x.clone(), 0);
    let picks =
        Vec::from_iter(indices.iter().filter_map(|index| if let Index::At(at) = index { Some(at) } else { None }));
    if picks.iter().any(|at| at.ty == Type::Bool || picks.len() > 1 && at.rank().ok() != Some(0)) {
        return Err(refusal("a mask, or an array among several indices"));
    }
    for index in indices {
        let (next, axes) = match index {
            Index::NewAxis => (result.expand_dims(axis)?, 1),
            Index::Ellipsis => (result, x.rank()?.saturating_sub(named)),
            Index::Range([None, None], 1) => (result, 1),
            Index::Range(ends, step) => (result.slice(axis, ends.clone(), *step)?, 1),
            Index::At(at) => (result.take(axis, at)?, at.rank()?),
        };
        (result, axis) = (next, axis + axes as i64);
    }
    Ok(result)
}

fn subscript(op: &Operation, x: &Value) -> Result<Value> {
    let Some(key) = op.get(1, &["slice_spec", "key"]) else { return x.expand_dims(0) };
    let mut indices = Vec::new();
    for item in items(&key).unwrap_or_else(|| vec![key]).iter().map(bare) {
        let range = if class(&item) == Some("__slice__") { item.require("config")? } else { item.clone() };
        indices.push(match class(&item) {
            Some("__ellipsis__") => Index::Ellipsis,
            _ if item.is_null() => Index::NewAxis,
            _ if op.call.tensor(&item).is_none() && range.members().is_ok() => {
                let [start, stop] = ["start", "stop"].map(|end| range.get(end).map(|end| op.size(&end)).transpose());
                Index::Range([start?, stop?], range.get("step").map_or(Ok(1), |step| integer(&step))?)
            }
            _ => Index::At(op.value(&item)?),
        });
    }
    pick(x, &indices)
}

/// A subscript as a node of TensorFlow's graph: three vectors, and a bit for each entry in each of five masks.
fn strided_slice(op: &Operation, x: &Value) -> Result<Value> {
    let [starts, stops] = [(1, "begin"), (2, "end")].map(|(place, name)| op.sizes(&op.require(place, &[name])?, 0));
    let (starts, stops, steps) = (starts?, stops?, op.integers(3, &["strides"])?.unwrap_or_default());
    if stops.len() != starts.len() || steps.len() != starts.len() || starts.len() > 32 {
        return Err(Error::invalid("its bounds and strides", "as many of each", starts.len()));
    }
    let names = ["ellipsis_mask", "new_axis_mask", "shrink_axis_mask", "begin_mask", "end_mask"];
    let masks =
        names.iter().map(|name| Ok(op.integer(usize::MAX, &[name])?.unwrap_or(0))).collect::<Result<Vec<_>>>()?;
    let index = |(place, (start, stop)): (usize, (Size, Size))| {
        Ok(match [0, 1, 2, 3, 4].map(|mask| masks[mask] >> place & 1 == 1) {
            [true, ..] => Index::Ellipsis,
            [_, true, ..] => Index::NewAxis,
            [_, _, true, ..] => Index::At(x.vector(&[start])?.squeeze(0)?),
            [_, _, _, from_start, to_end] => {
                Index::Range([(!from_start).then_some(start), (!to_end).then_some(stop)], steps[place])
            }
        })
    };
    pick(x, &starts.into_iter().zip(stops).enumerate().map(index).collect::<Result<Vec<_>>>()?)
}

/// A start and a size along each axis. A size of -1 is the rest.
fn block(op: &Operation, x: &Value) -> Result<Value> {
    let starts = op.sizes(&op.require(1, &["start_indices", "begin"])?, 0)?;
    let sizes = op.sizes(&op.require(2, &["shape", "size"])?, -1)?;
    (0..).zip(starts.into_iter().zip(sizes)).try_fold(x.clone(), |x, (axis, (start, size))| {
        let rest = x.slice(axis, [Some(start).filter(|start| !matches!(start, Size::Known(0))), None], 1)?;
        rest.slice(axis, [None, Some(size).filter(|size| !matches!(size, Size::Known(-1)))], 1)
    })
}

fn take(op: &Operation, x: &Value) -> Result<Value> {
    op.named(&["validate_indices"]);
    let (x, axis) = along(op, 2, x)?;
    x.take(axis, &op.operand(1, &["indices"])?)
}

fn take_along_axis(op: &Operation, x: &Value) -> Result<Value> {
    let ((x, axis), indices) = (along(op, 2, x)?, op.operand(1, &["indices"])?.cast(Type::I64));
    // The two broadcast along the other axes.
    let first = |value: &Value| value.slice(axis, [None, Some(Size::Known(1))], 1);
    let (all, indices) = (x.broadcast_like(&first(&indices)?), indices.broadcast_like(&first(&x)?));
    Ok(all.node("GatherElements", &[&indices], &[("axis", Setting::Int(axis))]).with_shape(indices.shape))
}

/// A negative index gives zeros.
fn one_hot(op: &Operation, x: &Value) -> Result<Value> {
    let depth =
        op.integer(1, &["num_classes", "depth"])?.filter(|&depth| depth > 0).ok_or_else(|| refusal("no depth"))?;
    let (zero, one) = (x.graph.integer(0), x.graph.integer(1));
    let classes =
        zero.node("Range", &[&x.graph.integer(depth), &one], &[]).with_shape(vec![Dim::Fixed(depth as usize)]);
    let flags =
        x.cast(Type::I64).expand_dims(-1)?.compare("Equal", classes).cast(op.element_type()?.unwrap_or(Type::Float));
    flags.move_axis(-1, op.integer(usize::MAX, &["axis"])?.unwrap_or(-1))
}
