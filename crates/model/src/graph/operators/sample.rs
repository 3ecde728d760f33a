//! Sampling an image at computed places, as the spatial transformer before a text recogniser does.

use recurra_kernels::Binary;

use super::generate::coordinates;
use super::index::take_along;
use super::resize::{CUBIC_SLOPE, cubic};
use super::{NodeCall, Operator, one};
use crate::graph::element::Type;
use crate::graph::tensor::{Tensor, check_shape, sizes};
use crate::graph::trace::Planner;
use crate::{Error, Result};

pub(super) const OPERATORS: &[Operator] = &[
    one("GridSample", 2, "align_corners mode padding_mode", grid_sample),
    one("AffineGrid", 2, "align_corners", affine_grid),
];

/// The places that a sample mixes along an axis, counted from the one before it, and the weight at some distance.
type Interpolation = (&'static [i64], fn(f32) -> f32);

const LINEAR: Interpolation = (&[0, 1], |distance| 1.0 - distance.abs());
const CUBIC: Interpolation = (&[-1, 0, 1, 2], |distance| cubic(distance, CUBIC_SLOPE));
const NEAREST: Interpolation = (&[0], |_| 1.0);
/// Version 20 renamed two of them.
const MODES: [(&str, Interpolation); 5] =
    [("linear", LINEAR), ("bilinear", LINEAR), ("cubic", CUBIC), ("bicubic", CUBIC), ("nearest", NEAREST)];

/// The place that stands for any place along an axis of some size, where that size stands for a zero. The flag is
/// `align_corners`.
type Border = fn(i64, i64, bool) -> i64;

const BORDERS: [(&str, Border); 3] = [
    ("zeros", |place, size, _| if (0..size).contains(&place) { place } else { size }),
    ("border", |place, size, _| place.clamp(0, size - 1)),
    ("reflection", |place, size, aligns| {
        // The mirror is the middle of the last pixel, or else its outer edge.
        let period = if aligns { 2 * size - 2 } else { 2 * size }.max(1);
        let place = place.rem_euclid(period);
        if place < size { place } else { period - place - i64::from(!aligns) }
    }),
];

fn grid_sample(planner: &mut Planner, call: &NodeCall) -> Result<Tensor> {
    let (x, grid) = (call.input(0)?.expect_type(Type::Float)?, call.input(1)?.expect_type(Type::Float)?);
    let Some(extents) = x.shape.get(2..).filter(|extents| (1..=3).contains(&extents.len()) && !extents.contains(&0))
    else {
        return Err(Error::shape("its input", "with 1 to 3 spatial axes, none empty", &x.shape));
    };
    let (rank, [rows, channels]) = (extents.len(), [x.shape[0], x.shape[1]]);
    let samples = &grid.expect_rank(x.rank())?.shape[1..=rank];
    let grid = grid.expect_shape("its grid", &[&[rows], samples, &[rank]].concat())?;
    let grid = planner.reshape(grid, &[rows, 1, samples.iter().product(), rank])?.move_axis(3, 0);
    let ((offsets, weigh), border) = (call.node.choice("mode", &MODES)?, call.node.choice("padding_mode", &BORDERS)?);
    let aligns = call.node.flag("align_corners", false)?;

    // Each tap has a place in the flat image for each sample, and a weight.
    let mut taps = vec![(Tensor::scalar(0_i64), Tensor::scalar(1.0))];
    for (axis, &extent) in extents.iter().enumerate() {
        let (size, len) = (extent as i64, extent as f32);
        let locate = move |at: f32| {
            let at = if aligns { (at + 1.0) / 2.0 * (len - 1.0) } else { ((at + 1.0) * len - 1.0) / 2.0 };
            if offsets.len() == 1 { at.round_ties_even() } else { at }
        };
        // A grid lists the last axis first.
        let at = planner.each(Type::Float, &grid.entry(rank - 1 - axis), locate)?;
        for (places, weights) in std::mem::take(&mut taps) {
            for &offset in offsets {
                let place = move |outer: i64, at: f32| {
                    outer * (size + 1) + border((at.floor() as i64).saturating_add(offset), size, aligns)
                };
                let weight = move |outer: f32, at: f32| outer * weigh(at - at.floor() - offset as f32);
                let places = planner.each_pair(Type::I64, [&places, &at], place)?;
                taps.push((places, planner.each_pair(Type::Float, [&weights, &at], weight)?));
            }
        }
    }
    let image = planner.pad(x, &[vec![[0; 2]; 2], vec![[0, 1]; rank]].concat(), &Tensor::scalar(0.0))?;
    let image = planner.reshape(&image, &[rows, channels, image.shape[2..].iter().product()])?;
    let mut sum = Tensor::scalar(0.0);
    for (places, weights) in taps {
        let values = take_along(planner, &image, 2, &places.broadcast(&[rows, channels, grid.shape[3]])?)?;
        let term = planner.zip(Binary::Mul, &values, &weights)?;
        sum = planner.zip(Binary::Add, &sum, &term)?;
    }
    planner.reshape(&sum, &[&[rows, channels], samples].concat())
}

fn affine_grid(planner: &mut Planner, call: &NodeCall) -> Result<Tensor> {
    let (shape, aligns) = (sizes("a size", &planner.ints(call.input(1)?)?)?, call.node.flag("align_corners", false)?);
    let Some(extents) = shape.get(2..).filter(|extents| matches!(extents.len(), 2 | 3)) else {
        return Err(Error::shape("its image", "of 4 or 5 axes", &shape));
    };
    check_shape(extents)?;
    let (rank, area) = (extents.len(), extents.iter().product());
    let theta = call.input(0)?.expect_shape("its matrices", &[shape[0], rank, rank + 1])?;
    // Each place as `(x, y, 1)` or `(x, y, z, 1)`, where the image spans -1 to 1.
    let mut columns = Vec::new();
    for axis in (0..rank).rev() {
        let len = extents[axis] as f32;
        let scaled = move |place: i64| match aligns {
            true => 2.0 * place as f32 / (len - 1.0).max(1.0) - 1.0,
            false => (2.0 * place as f32 + 1.0) / len - 1.0,
        };
        let column = planner.each(Type::Float, &coordinates(planner, extents, axis)?, scaled)?;
        columns.push(planner.reshape(&column, &[area, 1])?);
    }
    columns.push(Tensor::scalar(1.0).broadcast(&[area, 1])?);
    let places = planner.concat(&columns, 1)?;
    let grid = planner.multiply(&places, &theta.move_axis(2, 1))?;
    planner.reshape(&grid, &[&shape[..1], extents, &[rank]].concat())
}
