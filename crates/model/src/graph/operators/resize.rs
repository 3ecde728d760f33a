//! Resampling by the nearest value, linearly or by cubics, an axis at a time.

use recurra_kernels::Binary;

use super::generate::tabulate;
use super::{NodeCall, Operator, one};
use crate::graph::tensor::{Tensor, size};
use crate::graph::trace::Planner;
use crate::{Error, Result};

// The last attribute is for a mode that is refused.
const ATTRIBUTES: &str = "antialias axes coordinate_transformation_mode keep_aspect_ratio_policy mode nearest_mode \
                          cubic_coeff_a exclude_outside extrapolation_value";

pub(super) const OPERATORS: &[Operator] = &[one("Resize", 4, ATTRIBUTES, resize), one("Upsample", 2, "mode", resize)];

/// An axis and what becomes of it.
#[derive(Clone, Copy)]
struct Stretch {
    old: usize,
    new: usize,
    scale: f32,
}

/// From a place in the result to one in the input.
type Transform = fn(f32, Stretch) -> f32;
type NearestMode = fn(f32) -> f32;

const HALF_PIXEL: Transform = |x, axis| (x + 0.5) / axis.scale - 0.5;
const ASYMMETRIC: Transform = |x, axis| x / axis.scale;
const TRANSFORMS: [(&str, Transform); 6] = [
    ("half_pixel", HALF_PIXEL),
    ("pytorch_half_pixel", |x, axis| if axis.new > 1 { HALF_PIXEL(x, axis) } else { 0.0 }),
    ("align_corners", |x, axis| x * (axis.old - 1) as f32 / (axis.new - 1).max(1) as f32),
    ("asymmetric", ASYMMETRIC),
    ("tf_half_pixel_for_nn", |x, axis| (x + 0.5) / axis.scale),
    ("half_pixel_symmetric", |x, axis| HALF_PIXEL(x, axis) + (axis.old as f32 - axis.new as f32 / axis.scale) / 2.0),
];
const ROUNDINGS: [(&str, NearestMode); 4] = [
    ("round_prefer_floor", |x| (x - 0.5).ceil()),
    ("round_prefer_ceil", |x| (x + 0.5).floor()),
    ("floor", f32::floor),
    ("ceil", f32::ceil),
];

/// The usual slope of [`cubic`] at a distance of 1.
pub(super) const CUBIC_SLOPE: f32 = -0.75;

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    Nearest,
    Linear,
    Cubic,
}

fn resize(planner: &mut Planner, call: &NodeCall) -> Result<Tensor> {
    let (node, is_old) = (call.node, call.graph.opset < 11 || call.node.operator == "Upsample");
    let mode = node.choice("mode", &[("nearest", Mode::Nearest), ("linear", Mode::Linear), ("cubic", Mode::Cubic)])?;
    node.choice("keep_aspect_ratio_policy", &[("stretch", ())])?;
    let transform = if is_old { ASYMMETRIC } else { node.choice("coordinate_transformation_mode", &TRANSFORMS)? };

    let mut x = call.input(0)?.clone();
    for (axis, stretch @ Stretch { old, new, scale }) in stretches(planner, call, is_old)? {
        if (old, scale) == (new, 1.0) {
            continue;
        }
        let source = |place: usize| transform(place as f32, stretch).clamp(0.0, (old - 1) as f32);
        let mut take =
            |round: NearestMode| planner.take(&x, axis, &tabulate(planner, new, |place| round(source(place)) as i64)?);
        x = if mode == Mode::Cubic {
            resample_by_cubics(planner, call, (&x, axis), stretch, transform)?
        } else if mode == Mode::Linear {
            let (low, high) = (take(f32::floor)?, take(f32::ceil)?);
            let shape = [vec![new], vec![1; x.rank() - axis - 1]].concat();
            let mut weigh = |x: &Tensor, weight: fn(f32) -> f32| {
                let weights =
                    planner.reshape(&tabulate(planner, new, |place| weight(source(place).fract()))?, &shape)?;
                planner.zip(Binary::Mul, x, &weights)
            };
            let (low, high) = (weigh(&low, |share| 1.0 - share)?, weigh(&high, |share| share)?);
            planner.zip(Binary::Add, &low, &high)?
        } else if is_old {
            take(if scale < 1.0 { f32::ceil } else { f32::floor })?
        } else {
            take(node.choice("nearest_mode", &ROUNDINGS)?)?
        };
    }
    Ok(x)
}

/// Keys's kernel of cubic convolution.
pub(super) fn cubic(distance: f32, slope: f32) -> f32 {
    match distance.abs() {
        d if d <= 1.0 => ((slope + 2.0) * d - (slope + 3.0)) * d * d + 1.0,
        d => (((d - 5.0) * d + 8.0) * d - 4.0) * slope,
    }
}

fn resample_by_cubics(
    planner: &mut Planner,
    call: &NodeCall,
    (x, axis): (&Tensor, usize),
    stretch: Stretch,
    transform: Transform,
) -> Result<Tensor> {
    let slope = call.node.float("cubic_coeff_a")?.unwrap_or(CUBIC_SLOPE);
    let (excludes, last) = (call.node.flag("exclude_outside", false)?, (stretch.old - 1) as f32);
    // One of the four places that a new one mixes, and its weight. Those outside repeat the edge, or count for nothing.
    let neighbour = |place: usize, tap: usize| {
        let source = transform(place as f32, stretch);
        let at = source.floor() + tap as f32 - 1.0;
        let inside = at.clamp(0.0, last);
        (inside as i64, if excludes && inside != at { 0.0 } else { cubic(source - at, slope) })
    };
    let total = |place| if excludes { (0..4).map(|tap| neighbour(place, tap).1).sum() } else { 1.0 };
    let (shape, mut sum) = ([vec![stretch.new], vec![1; x.rank() - axis - 1]].concat(), Tensor::scalar(0.0));
    for tap in 0..4 {
        let values = planner.take(x, axis, &tabulate(planner, stretch.new, |place| neighbour(place, tap).0)?)?;
        let weights = tabulate(planner, stretch.new, |place| neighbour(place, tap).1 / total(place))?;
        let weights = planner.reshape(&weights, &shape)?;
        let term = planner.zip(Binary::Mul, &values, &weights)?;
        sum = planner.zip(Binary::Add, &sum, &term)?;
    }
    Ok(sum)
}

/// An empty axis stays so.
fn stretches(planner: &mut Planner, call: &NodeCall, is_old: bool) -> Result<Vec<(usize, Stretch)>> {
    let x = call.input(0)?;
    let axes = call.node.ints("axes")?.map_or(Ok((0..x.rank()).collect()), |axes| x.axes(axes))?;
    let given = |index| call.optional(index).filter(|tensor| tensor.len() > 0);
    let (scales, sizes) = match (given(if is_old { 1 } else { 2 }), given(3)) {
        (Some(scales), None) => (planner.floats(scales.expect_shape("its scales", &[axes.len()])?)?, Vec::new()),
        (None, Some(sizes)) => (Vec::new(), planner.ints(sizes.expect_shape("its sizes", &[axes.len()])?)?),
        _ => return Err(Error::invalid("its scales and sizes", "one of the two", "both or neither")),
    };
    let stretch = |(index, axis): (usize, usize)| {
        let (old, scale) = (x.shape[axis], scales.get(index).copied());
        let new = size("a new size", scale.map_or_else(|| sizes[index], |scale| (old as f32 * scale) as i64))?;
        match scale.unwrap_or(new as f32 / old as f32) {
            _ if (old, new) == (0, 0) => Ok((axis, Stretch { old, new, scale: 1.0 })),
            scale if scale > 0.0 && scale.is_finite() => Ok((axis, Stretch { old, new, scale })),
            scale => Err(Error::invalid("a scale", "a positive one", scale)),
        }
    };
    axes.into_iter().enumerate().map(stretch).collect()
}
