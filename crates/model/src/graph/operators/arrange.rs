//! Operators that put values in new places, which shapes alone decide.

use super::generate::{coordinates, tabulate};
use super::{ANY, NodeCall, Operator, one};
use crate::graph::element::Type;
use crate::graph::ir::required;
use crate::graph::tensor::{Tensor, size, sizes};
use crate::graph::trace::Planner;
use crate::{Error, Result};

pub(super) const OPERATORS: &[Operator] = &[
    one("Concat", ANY, "axis", concat),
    one("Tile", 2, "", tile),
    one("Pad", 4, "mode pads value", pad),
    one("Trilu", 2, "upper", triangle),
];

fn concat(planner: &mut Planner, call: &NodeCall) -> Result<Tensor> {
    let mut parts = call.all()?;
    // As in ONNX Runtime and PyTorch, an empty vector joins anything.
    if parts.iter().any(|part| part.shape[..] != [0]) {
        parts.retain(|part| part.shape[..] != [0]);
    }
    let axis = parts[0].axis(required("axis", call.node.int("axis"))?)?;
    parts.iter().try_for_each(|part| part.expect_rank(parts[0].rank()).map(drop))?;
    planner.concat(&parts, axis)
}

fn tile(planner: &mut Planner, call: &NodeCall) -> Result<Tensor> {
    let x = call.input(0)?;
    let repeats = sizes("a count", &planner.ints(call.input(1)?.expect_shape("its repeats", &[x.rank()])?)?)?;
    let pairs = |repeats: &[usize]| -> Vec<_> {
        repeats.iter().zip(&x.shape).flat_map(|(&count, &size)| [count, size]).collect()
    };
    let tiles = planner.reshape(x, &pairs(&vec![1; x.rank()]))?.broadcast(&pairs(&repeats))?;
    planner.reshape(&tiles, &Vec::from_iter(repeats.iter().zip(&x.shape).map(|(count, size)| count * size)))
}

/// The place in an axis of the given size, which is not empty, that a place outside it repeats.
type Extension = fn(i64, i64) -> i64;

fn pad(planner: &mut Planner, call: &NodeCall) -> Result<Tensor> {
    let (x, pads) = (call.input(0)?, call.required_list(planner, "pads", 1)?);
    let axes = call.list(planner, "axes", 3)?.map_or(Ok((0..x.rank()).collect()), |axes| x.axes(&axes))?;
    if pads.len() != 2 * axes.len() {
        return Err(Error::invalid("its pads", format_args!("two for each of {} axes", axes.len()), pads.len()));
    }
    let mut margins = vec![[0; 2]; x.rank()];
    axes.iter().enumerate().for_each(|(index, &axis)| margins[axis] = [pads[index], pads[axes.len() + index]]);

    let reflect: Extension = |place, size| size - 1 - (size - 1 - place.rem_euclid((2 * size - 2).max(1))).abs();
    let edge: Extension = |place, size| place.clamp(0, size - 1);
    let modes =
        [("constant", None), ("reflect", Some(reflect)), ("edge", Some(edge)), ("wrap", Some(i64::rem_euclid as _))];
    let fill = match (call.node.float("value")?, call.optional(2).filter(|value| value.len() > 0)) {
        (Some(value), _) => planner.convert(&Tensor::scalar(value), x.ty)?,
        (None, Some(value)) => planner.reshape(value, &[])?,
        (None, None) => Tensor::number(x.ty, 0),
    };
    let extension = call.node.choice("mode", &modes)?;
    let first: Vec<_> = margins
        .iter()
        .map(|margins| margins.map(|margin| if extension.is_some() { margin.min(0) } else { margin }))
        .collect();
    let order = x.order();
    let mut x = match first.iter().all(|&margins| margins == [0; 2]) {
        true => x.clone(),
        false => planner
            .pad(&x.permute(&order), &Vec::from_iter(order.iter().map(|&axis| first[axis])), &fill)?
            .unpermute(&order),
    };
    let Some(extension) = extension else { return Ok(x) };
    for (axis, &[before, after]) in margins.iter().enumerate().filter(|(_, margins)| margins[0].max(margins[1]) > 0) {
        let len = x.shape[axis] as i64;
        if len == 0 {
            return Err(Error::shape("its input", format_args!("with values along axis {axis}, to repeat"), &x.shape));
        }
        let mut border = |start: i64, margin: i64| {
            let places =
                tabulate(planner, size("a pad", margin.max(0))?, |index| extension(start + index as i64, len))?;
            planner.take(&x, axis, &places)
        };
        let parts = [border(before.saturating_neg(), before)?, x.clone(), border(len, after)?];
        x = planner.concat(&parts, axis)?;
    }
    Ok(x)
}

fn triangle(planner: &mut Planner, call: &NodeCall) -> Result<Tensor> {
    let (x, is_upper) = (call.input(0)?.expect_rank(2)?, call.node.flag("upper", true)?);
    let (matrix, diagonal) = (&x.shape[x.rank() - 2..], call.optional(1).map_or(Ok(0), |k| planner.int(k))?);
    let is_kept = move |row: i64, column: i64| {
        i64::from(if is_upper { column - row >= diagonal } else { column - row <= diagonal })
    };
    let kept = planner.each_pair(
        Type::Bool,
        [&coordinates(planner, matrix, 0)?, &coordinates(planner, matrix, 1)?],
        is_kept,
    )?;
    planner.select(&kept, x, &Tensor::number(x.ty, 0))
}
