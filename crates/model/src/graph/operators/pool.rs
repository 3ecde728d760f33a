//! Pooling.

use recurra_kernels::{Binary, Reduction, Unary};

use super::conv::{channels_first, declared_window, image, margins};
use super::generate::tabulate;
use super::reduce::first_greatest;
use super::shape::without;
use super::{NodeCall, Operator, one, several};
use crate::Result;
use crate::graph::element::Type;
use crate::graph::ir::{ABSENT, invalid_attribute};
use crate::graph::op::Meaning;
use crate::graph::tensor::{Tensor, size, sizes};
use crate::graph::trace::Planner;
use crate::graph::trace::window::Window;

pub(super) const OPERATORS: &[Operator] = &[
    several("MaxPool", 1, "auto_pad ceil_mode dilations kernel_shape pads storage_order strides", maximum),
    one("MaxUnpool", 3, "kernel_shape pads strides", unpool),
    one("AveragePool", 1, "auto_pad ceil_mode count_include_pad dilations kernel_shape pads strides", average),
    one("LpPool", 1, "auto_pad ceil_mode dilations kernel_shape p pads strides", |planner, call| {
        lp_norm(planner, call, |planner, powers| {
            let (window, _, margins) = geometry(planner, call, powers)?;
            let image = image(planner, powers, &margins, 0.0)?;
            Ok(channels_first(&planner.pool(&image, &window, Reduction::Sum)?))
        })
    }),
    one("GlobalLpPool", 1, "p", |planner, call| {
        lp_norm(planner, call, |planner, powers| {
            planner.reduce(Reduction::Sum, powers, &Vec::from_iter(2..powers.expect_rank(2)?.rank()))
        })
    }),
    one("GlobalMaxPool", 1, "", |planner, call| {
        let x = call.input(0)?.expect_rank(2)?;
        planner.reduce(Reduction::Max, x, &Vec::from_iter(2..x.rank()))
    }),
    one("GlobalAveragePool", 1, "", |planner, call| {
        let x = call.input(0)?.expect_rank(2)?;
        planner.mean(x, &Vec::from_iter(2..x.rank()))
    }),
];

type Margins = Vec<[i64; 2]>;

/// The window, the padding that was asked for, and that with the room for a last window which hangs over.
fn geometry(planner: &Planner, call: &NodeCall, x: &Tensor) -> Result<(Window, Margins, Margins)> {
    let window = declared_window(call.node)?;
    let pads = margins(planner, call.node, &window, x)?;
    let mut margins = pads.clone();
    if call.node.flag("ceil_mode", false)? {
        for (axis, [before, after]) in margins.iter_mut().enumerate() {
            let (end, stride) = (*before + x.shape[axis + 2] as i64, window.strides[axis] as i64);
            let room = end + *after - window.reach(axis);
            let overhang = (-room).rem_euclid(stride);
            // No window starts in the padding at the end.
            if planner.is_for_stream {
                *after = (*after + stride - 1).min(window.reach(axis) - 1).max(*after);
            } else if room + overhang < end {
                *after += overhang;
            }
        }
    }
    Ok((window, pads, margins))
}

/// The codes of a quantised model are compared as floats, which hold them exactly.
fn maximum(planner: &mut Planner, call: &NodeCall) -> Result<Vec<Tensor>> {
    let ty = call.input(0)?.ty;
    let (x, least) = match ty {
        Type::U8 | Type::I8 => (planner.convert(call.input(0)?, Type::Float)?, ty.limits().0 as f32),
        _ => (call.input(0)?.clone(), f32::NEG_INFINITY),
    };
    let (window, _, margins) = geometry(planner, call, &x)?;
    let image = image(planner, &x, &margins, least)?;
    let largest = planner.pool(&image, &window, Reduction::Max)?;
    let largest = channels_first(&largest);
    let mut results = vec![if ty.is_float() { largest } else { planner.integers(&largest, ty)? }];
    if call.node.output(1) != ABSENT {
        results.push(places_of_maxima(planner, call, &x)?);
    }
    Ok(results)
}

/// The index in all of `x` of each window's first greatest value.
fn places_of_maxima(planner: &mut Planner, call: &NodeCall, x: &Tensor) -> Result<Tensor> {
    let ((window, _, margins), rank) = (geometry(planner, call, x)?, x.rank());
    let mut order = Vec::from_iter(0..rank);
    if call.node.flag("storage_order", false)? {
        order[2..].reverse();
    }
    let places = planner.reshape(&tabulate(planner, x.len(), |place| place as i64)?, &x.permute(&order).shape)?;
    let places = places.unpermute(&order).move_axis(1, rank - 1);
    let places = planner.pad(&places, &[&[[0; 2]], &margins[..], &[[0; 2]]].concat(), &Tensor::scalar(-1_i64))?;
    // Each becomes `[N, C, positions.., taps]`.
    let [values, places] = [image(planner, x, &margins, f32::NEG_INFINITY)?, places].map(|image| {
        let windows = window.over(&image)?;
        let windows = windows.move_axis(windows.rank() - 1, 1);
        let taps = window.taps.iter().copied().fold(1, usize::saturating_mul);
        planner.reshape(&windows, &[&windows.shape[..rank], &[taps]].concat())
    });
    let taps = planner.each_lane((&values?, rank), (Type::I64, 1), Meaning::Unknown, |to: &mut [i64], lane, _| {
        to[0] = first_greatest(lane) as i64;
    })?;
    planner.look_up(places?, without(&taps, &[rank]))
}

/// Puts each value back at its index, among zeros.
fn unpool(planner: &mut Planner, call: &NodeCall) -> Result<Tensor> {
    let (x, window) = (call.input(0)?.expect_type(Type::Float)?, declared_window(call.node)?);
    let mut shape = x.shape.to_vec();
    for (axis, [before, after]) in margins(planner, call.node, &window, x)?.into_iter().enumerate() {
        let covered = (x.shape[axis + 2] as i64 - 1) * window.strides[axis] as i64 + window.reach(axis);
        shape[axis + 2] = size("a size of its result", covered - before - after)?;
    }
    // As in ONNX Runtime and PyTorch, the indices count in the shape that is asked for.
    if let Some(wanted) = call.optional(2) {
        shape = sizes("a size of its result", &planner.ints(wanted.expect_shape("its output's shape", &[x.rank()])?)?)?;
    }
    let zeros = Tensor::scalar(0.0).broadcast(&shape)?;
    let zeros = planner.reshape(&zeros, &[zeros.len()])?;
    let y = planner.put(&zeros, call.input(1)?, x)?;
    planner.reshape(&y, &shape)
}

/// `sum(|x|^p)^(1/p)`.
fn lp_norm(
    planner: &mut Planner,
    call: &NodeCall,
    sum: impl FnOnce(&mut Planner, &Tensor) -> Result<Tensor>,
) -> Result<Tensor> {
    let x = call.input(0)?.expect_type(Type::Float)?;
    match call.node.int("p")?.unwrap_or(2) {
        p @ ..=0 => Err(invalid_attribute("p", "at least 1", p)),
        2 => {
            let squares = planner.zip(Binary::Mul, x, x)?;
            let sums = sum(planner, &squares)?;
            planner.map(Unary::Sqrt, &sums)
        }
        p => {
            let powers = planner.each(Type::Float, x, move |x: f32| x.abs().powf(p as f32))?;
            let sums = sum(planner, &powers)?;
            planner.each(Type::Float, &sums, move |sum: f32| sum.powf(1.0 / p as f32))
        }
    }
}

fn average(planner: &mut Planner, call: &NodeCall) -> Result<Tensor> {
    let (x, (window, pads, margins)) = (call.input(0)?, geometry(planner, call, call.input(0)?)?);
    let padded = image(planner, x, &margins, 0.0)?;
    let sums = planner.pool(&padded, &window, Reduction::Sum)?;

    let counts_padding = call.node.flag("count_include_pad", false)?;
    if margins == pads && (counts_padding || pads.iter().all(|&pads| pads == [0; 2])) {
        let taps = window.taps.iter().product::<usize>();
        return Ok(channels_first(&planner.zip_scalar(Binary::Div, &sums, taps as f32)?));
    }
    // Pooling ones gives the divisors. They are a constant, but for a stream, where they must follow the signal.
    let ones = match planner.is_for_stream && x.len() > 0 {
        true => planner.each(x.ty, &x.slice(1, 0, 1, 1), |_: f32| 1.0_f32)?,
        false => Tensor::scalar(1.0).broadcast(&[&[1, 1], &x.shape[2..]].concat())?,
    };
    let counted = image(planner, &ones, &pads, counts_padding.into())?;
    let overhangs: Margins = margins.iter().zip(&pads).map(|(margin, pad)| [0, margin[1] - pad[1]]).collect();
    let counted = image(planner, &channels_first(&counted), &overhangs, 0.0)?;
    let counts = planner.pool(&counted, &window, Reduction::Sum)?;
    Ok(channels_first(&planner.zip(Binary::Div, &sums, &counts)?))
}
