//! Softmax, and the normalising layers.

use recurra_kernels::{Binary, Reduction, Unary};

use super::{NodeCall, Operator, one, reduce, several};
use crate::graph::element::Type;
use crate::graph::ir::{invalid_attribute, required};
use crate::graph::tensor::{Tensor, size};
use crate::graph::trace::Planner;
use crate::graph::trace::window::Window;
use crate::{Error, Result};

pub(super) const OPERATORS: &[Operator] = &[
    one("Softmax", 1, "axis", |planner, call| softmax(planner, call, false)),
    one("LogSoftmax", 1, "axis", |planner, call| softmax(planner, call, true)),
    one("BatchNormalization", 5, "epsilon momentum spatial training_mode", |planner, call| {
        let (x, terms) = (call.input(0)?, batch_norm_terms(planner, call)?);
        let [scale, shift] = [per_channel(planner, &terms[0], x)?, per_channel(planner, &terms[1], x)?];
        rescale(planner, x, &scale, Some(&shift))
    }),
    several("LayerNormalization", 3, "axis epsilon stash_type", |planner, call| {
        let (x, axes) = (call.input(0)?, Vec::from_iter(call.axis(-1)?..call.input(0)?.rank()));
        let [standard, mean, deviation] = standardize(planner, call, x, &axes)?;
        let y = rescale(planner, &standard, call.input(1)?, call.optional(2))?;
        Ok(vec![y, mean, planner.zip(Binary::Div, &Tensor::scalar(1.0), &deviation)?])
    }),
    one("RMSNormalization", 2, "axis epsilon stash_type", |planner, call| {
        let (x, axes) = (call.input(0)?, Vec::from_iter(call.axis(-1)?..call.input(0)?.rank()));
        let root = root_mean_square(planner, call, x, &axes)?;
        let standard = planner.zip(Binary::Div, x, &root)?;
        rescale(planner, &standard, call.input(1)?, None)
    }),
    one("InstanceNormalization", 3, "epsilon", |planner, call| {
        group_norm(planner, call, call.input(0)?.expect_rank(2)?.shape[1].max(1))
    }),
    one("GroupNormalization", 3, "epsilon num_groups stash_type", |planner, call| {
        group_norm(planner, call, size("attribute `num_groups`", required("num_groups", call.node.int("num_groups"))?)?)
    }),
    one("MeanVarianceNormalization", 1, "axes epsilon", mean_variance_norm),
    one("LRN", 1, "alpha beta bias size", local_response_norm),
    one("LpNormalization", 1, "axis p", |planner, call| {
        let (x, p) = (call.input(0)?.expect_type(Type::Float)?, call.node.int("p")?.unwrap_or(2));
        if p != 1 && p != 2 {
            return Err(invalid_attribute("p", "1 or 2", p));
        }
        let norm = reduce::norm(planner, x, &[call.axis(-1)?], p == 2)?;
        let divisor = planner.each(Type::Float, &norm, |norm: f32| if norm == 0.0 { 1.0 } else { norm })?;
        planner.zip(Binary::Div, x, &divisor)
    }),
];

fn softmax(planner: &mut Planner, call: &NodeCall, takes_log: bool) -> Result<Tensor> {
    let x = call.input(0)?;
    // Before version 13, it took the axis and all that follow as one.
    let axes = if call.graph.opset < 13 { Vec::from_iter(call.axis(1)?..x.rank()) } else { vec![call.axis(-1)?] };
    let largest = planner.reduce(Reduction::Max, x, &axes)?;
    let shifted = planner.zip(Binary::Sub, x, &largest)?;
    let terms = planner.map(Unary::Exp, &shifted)?;
    let sum = planner.reduce(Reduction::Sum, &terms, &axes)?;
    if !takes_log {
        return planner.zip(Binary::Div, &terms, &sum);
    }
    // The largest term is 1, and would round the others away. They are all there is to a likely class's logarithm.
    let others = planner.map(Unary::BelowOne, &terms)?;
    let others = planner.reduce(Reduction::Sum, &others, &axes)?;
    let log = |sum: f32, others: f32| if sum < 1.5 { others.ln_1p() } else { sum.ln() };
    let log = planner.each_pair(Type::Float, [&sum, &others], log)?;
    planner.zip(Binary::Sub, &shifted, &log)
}

fn epsilon(call: &NodeCall) -> Result<f32> {
    Ok(call.node.float("epsilon")?.unwrap_or(1e-5))
}

/// The scale and the shift that a batch normalisation comes to, for each channel.
pub(crate) fn batch_norm_terms(planner: &mut Planner, call: &NodeCall) -> Result<[Tensor; 2]> {
    let gain = call.input(1)?;
    let [bias, mean, variance] = [2, 3, 4].map(|index| call.input(index)?.expect_shape("a parameter", &[gain.len()]));
    let variance = planner.zip_scalar(Binary::Add, variance?, epsilon(call)?)?;
    let deviation = planner.map(Unary::Sqrt, &variance)?;
    let scale = planner.zip(Binary::Div, gain.expect_shape("its scale", &[gain.len()])?, &deviation)?;
    let offset = planner.zip(Binary::Mul, mean?, &scale)?;
    Ok([scale, planner.zip(Binary::Sub, bias?, &offset)?])
}

/// A value for each channel of `x`, in a shape that broadcasts with it.
fn per_channel(planner: &mut Planner, values: &Tensor, x: &Tensor) -> Result<Tensor> {
    let channels = x.shape.get(1).copied().unwrap_or(1);
    let shape = [&[channels][..], &vec![1; x.rank().saturating_sub(2)]].concat();
    planner.reshape(values.expect_shape("a parameter", &[channels])?, &shape)
}

fn rescale(planner: &mut Planner, x: &Tensor, scale: &Tensor, shift: Option<&Tensor>) -> Result<Tensor> {
    let scaled = planner.zip(Binary::Mul, x, &scale.broadcast(&x.shape)?)?;
    shift.map_or(Ok(scaled.clone()), |shift| planner.zip(Binary::Add, &scaled, &shift.broadcast(&x.shape)?))
}

fn root_mean_square(planner: &mut Planner, call: &NodeCall, x: &Tensor, axes: &[usize]) -> Result<Tensor> {
    let squares = planner.zip(Binary::Mul, x, x)?;
    let mean = planner.mean(&squares, axes)?;
    let padded = planner.zip_scalar(Binary::Add, &mean, epsilon(call)?)?;
    planner.map(Unary::Sqrt, &padded)
}

/// `(x - mean) / deviation`, and those two.
fn standardize(planner: &mut Planner, call: &NodeCall, x: &Tensor, axes: &[usize]) -> Result<[Tensor; 3]> {
    let mean = planner.mean(x, axes)?;
    let centred = planner.zip(Binary::Sub, x, &mean)?;
    let deviation = root_mean_square(planner, call, &centred, axes)?;
    Ok([planner.zip(Binary::Div, &centred, &deviation)?, mean, deviation])
}

fn group_norm(planner: &mut Planner, call: &NodeCall, groups: usize) -> Result<Tensor> {
    let x = call.input(0)?.expect_rank(2)?;
    let Some(members) = x.shape[1].checked_div(groups).filter(|members| members * groups == x.shape[1]) else {
        return Err(Error::shape("its input", format_args!("whose channels make {groups} groups"), &x.shape));
    };
    let grouped = planner.reshape(x, &[&[x.shape[0], groups, members], &x.shape[2..]].concat())?;
    let [standard, ..] = standardize(planner, call, &grouped, &Vec::from_iter(2..grouped.rank()))?;
    // Before version 21, a parameter has a value for each group.
    let [scale, shift] = [1, 2].map(|index| {
        let parameter = call.input(index)?;
        let shape = [groups, if parameter.len() == groups { 1 } else { members }];
        planner.reshape(parameter, &[&shape[..], &vec![1; x.rank() - 2]].concat())
    });
    let y = rescale(planner, &standard, &scale?, Some(&shift?))?;
    planner.reshape(&y, &x.shape)
}

/// Its epsilon is added to the deviation, and not to the variance.
fn mean_variance_norm(planner: &mut Planner, call: &NodeCall) -> Result<Tensor> {
    let x = call.input(0)?;
    let axes = match call.node.ints("axes")?.unwrap_or(&[0, 2, 3]) {
        [] => Vec::from_iter(0..x.rank()),
        axes => x.axes(axes)?,
    };
    let mean = planner.mean(x, &axes)?;
    let centred = planner.zip(Binary::Sub, x, &mean)?;
    let squares = planner.zip(Binary::Mul, &centred, &centred)?;
    let variance = planner.mean(&squares, &axes)?;
    let deviation = planner.map(Unary::Sqrt, &variance)?;
    let padded = planner.zip_scalar(Binary::Add, &deviation, call.node.float("epsilon")?.unwrap_or(1e-9))?;
    planner.zip(Binary::Div, &centred, &padded)
}

/// `x / (bias + alpha mean(x²))^beta`, with the mean over a window of channels.
fn local_response_norm(planner: &mut Planner, call: &NodeCall) -> Result<Tensor> {
    let (node, x) = (call.node, call.input(0)?.expect_rank(2)?.expect_type(Type::Float)?);
    let taps = required("size", node.int("size"))?;
    if taps < 1 {
        return Err(invalid_attribute("size", "at least 1", taps));
    }
    if x.len() == 0 {
        return Ok(x.clone());
    }
    let squares = planner.zip(Binary::Mul, x, x)?.move_axis(1, x.rank() - 1);
    let channels = x.shape[1];
    // The channels are the one spatial axis of an image. Padding beyond their number would add only zeros.
    let margins = [(taps - 1) / 2, taps / 2].map(|margin| margin.min(channels as i64));
    let lanes = planner.reshape(&squares, &[x.len() / channels, channels, 1])?;
    let image = planner.pad(&lanes, &[[0; 2], margins, [0; 2]], &Tensor::scalar(0.0))?;
    let window = Window { taps: vec![(margins[0] + margins[1] + 1) as usize], strides: vec![1], dilations: vec![1] };
    let sums = planner.pool(&image, &window, Reduction::Sum)?;
    let sums = planner.reshape(&sums, &squares.shape)?.move_axis(x.rank() - 1, 1);

    let scale = node.float("alpha")?.unwrap_or(1e-4) / taps as f32;
    let (bias, beta) = (node.float("bias")?.unwrap_or(1.0), node.float("beta")?.unwrap_or(0.75));
    planner.each_pair(Type::Float, [x, &sums], move |x: f32, sum: f32| x / (bias + scale * sum).powf(beta))
}
