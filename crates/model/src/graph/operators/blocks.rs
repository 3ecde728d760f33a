//! Moving blocks of an image between its channels and its spatial axes.

use super::conv::{channels_first, list, window};
use super::generate::tabulate;
use super::{NodeCall, Operator, one};
use crate::graph::element::Type;
use crate::graph::ir::{invalid_attribute, required};
use crate::graph::tensor::{Tensor, check_shape, size, sizes};
use crate::graph::trace::Planner;
use crate::{Error, Result};

pub(super) const OPERATORS: &[Operator] = &[
    one("DepthToSpace", 1, "blocksize mode", depth_to_space),
    one("SpaceToDepth", 1, "blocksize mode", space_to_depth),
    one("Col2Im", 3, "dilations pads strides", fold),
];

/// The shape of the image, the side of a block, and whether a block's places lie outside the channels in the depth.
fn geometry(call: &NodeCall) -> Result<([usize; 4], usize, bool)> {
    let x = call.input(0)?;
    let shape = x.shape[..].try_into().map_err(|_| Error::shape("its input", "of 4 axes", &x.shape))?;
    match size("attribute `blocksize`", required("blocksize", call.node.int("blocksize"))?)? {
        0 => Err(invalid_attribute("blocksize", "at least 1", 0)),
        side => Ok((shape, side, call.node.choice("mode", &[("DCR", true), ("CRD", false)])?)),
    }
}

fn depth_to_space(planner: &mut Planner, call: &NodeCall) -> Result<Tensor> {
    let (x, ([rows, depth, height, width], side, is_block_first)) = (call.input(0)?, geometry(call)?);
    let channels = depth / side / side;
    if channels * side * side != depth {
        return Err(Error::shape(
            "its input",
            format_args!("whose channels make blocks of {side} by {side}"),
            &x.shape,
        ));
    }
    let blocks = match is_block_first {
        true => planner.reshape(x, &[rows, side, side, channels, height, width])?.move_axis(3, 1),
        false => planner.reshape(x, &[rows, channels, side, side, height, width])?,
    };
    // The channels go innermost, where a convolution wants them.
    let image =
        planner.reshape(&blocks.permute(&[0, 4, 2, 5, 3, 1]), &[rows, height * side, width * side, channels])?;
    Ok(channels_first(&image))
}

fn space_to_depth(planner: &mut Planner, call: &NodeCall) -> Result<Tensor> {
    let (x, ([rows, channels, height, width], side, is_block_first)) = (call.input(0)?, geometry(call)?);
    if !height.is_multiple_of(side) || !width.is_multiple_of(side) {
        return Err(Error::shape("its input", format_args!("whose image makes blocks of {side} by {side}"), &x.shape));
    }
    let blocks = planner.reshape(x, &[rows, channels, height / side, side, width / side, side])?;
    let order = if is_block_first { [0, 2, 4, 3, 5, 1] } else { [0, 2, 4, 1, 3, 5] };
    let shape = [rows, height / side, width / side, channels * side * side];
    Ok(channels_first(&planner.reshape(&blocks.permute(&order), &shape)?))
}

/// Adds each window of `[N, C taps, positions]` to its place in an image.
fn fold(planner: &mut Planner, call: &NodeCall) -> Result<Tensor> {
    let x = call.input(0)?.expect_type(Type::Float)?;
    let extents = sizes("a size of the image", &planner.ints(call.input(1)?)?)?;
    let taps = sizes("a size of the block", &planner.ints(call.input(2)?)?)?;
    if taps.len() != extents.len() || taps.contains(&0) {
        return Err(Error::shape("its block", format_args!("of {} axes, none empty", extents.len()), &taps));
    }
    let (rank, pads) = (taps.len(), list(call.node, "pads", 2 * taps.len(), 0)?);
    let padded = Vec::from_iter((0..rank).map(|axis| extents[axis] + pads[axis] + pads[rank + axis]));
    check_shape(&padded)?;
    check_shape(&taps)?;

    let (area, block) = (padded.iter().product(), taps.iter().product::<usize>());
    let image =
        planner.reshape(&tabulate(planner, area, |place| place as i64)?, &[&[1], &padded[..], &[1]].concat())?;
    let places = window(call.node, &taps)?.over(&image)?;
    let positions = places.shape[..=rank].iter().product();
    let (rows, channels) = match x.shape[..] {
        [rows, depth, len] if len == positions && depth.is_multiple_of(block) => (rows, depth / block),
        _ => return Err(Error::shape("its input", format_args!("[N, C * {block}, {positions}]"), &x.shape)),
    };
    let places = planner.reshape(&places, &[positions, block])?;
    let terms = planner.reshape(x, &[rows, channels, block, positions])?.permute(&[3, 2, 0, 1]);
    let zeros = Tensor::scalar(0.0).broadcast(&[area, rows, channels])?;
    let sums = planner.merge(&zeros, &places, &terms, |sum: f32, term| sum + term)?.move_axis(0, 2);
    let image = planner.reshape(&sums, &[&[rows, channels], &padded[..]].concat())?;
    Ok((0..rank).fold(image, |image, axis| image.slice(axis + 2, pads[axis], extents[axis], 1)))
}
