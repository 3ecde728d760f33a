//! The normalising layers.

use crate::formats::keras::call::{Call, refusal};
use crate::formats::keras::literal::{constant, integer, integers};
use crate::formats::keras::value::{Size, Value};
use crate::formats::keras::version::Version;
use crate::graph::ir::Setting;
use crate::{Error, Result};

/// Keras's `epsilon()`.
pub(crate) const FUZZ: f32 = 1e-7;

/// The axes of `x` that the layer's `axis` names, in order.
fn axes(call: &Call, x: &Value) -> Result<Vec<usize>> {
    let given = call.config().get("axis").map_or(Ok(Vec::new()), |axes| integers(&axes))?;
    let axes = given.into_iter().map(|axis| x.axis(axis)).collect::<Result<Vec<_>>>()?;
    if axes.is_sorted_by(|a, b| a < b) { Ok(axes) } else { Err(refusal("axes that are not in order")) }
}

fn signed(axes: &[usize]) -> Vec<i64> {
    axes.iter().map(|&axis| axis as i64).collect()
}

/// A `parameter` that has a value for each place along those `axes`, in a shape that broadcasts with `x`.
fn along(parameter: &Value, axes: &[usize], x: &Value) -> Result<Value> {
    if parameter.rank()? >= x.rank()? {
        return Ok(parameter.clone());
    }
    let mut others = (axes.first().copied().unwrap_or(x.rank()?)..x.rank()?).filter(|axis| !axes.contains(axis));
    others.try_fold(parameter.widened(0, axes.len())?, |parameter, axis| parameter.expand_dims((axis - axes[0]) as i64))
}

fn rescaled(x: Value, scale: Option<Value>, shift: Option<Value>) -> Value {
    let x = scale.into_iter().fold(x, |x, scale| x * scale);
    shift.into_iter().fold(x, |x, shift| x + shift)
}

/// Whether it has a `gamma`, and a `beta`.
fn parameters(call: &Call) -> Result<[bool; 2]> {
    Ok([call.config().flag("scale", true)?, call.config().flag("center", true)?])
}

pub(super) fn batch(call: &Call, x: &Value) -> Result<Value> {
    let ([has_gamma, has_beta], axes) = (parameters(call)?, axes(call, x)?);
    // Renormalisation has more statistics after these, for training alone.
    let count = 2 + usize::from(has_gamma) + usize::from(has_beta);
    let paths = &call.weights.paths[..];
    let paths = if call.config().flag("renorm", false)? { paths.get(..count).unwrap_or(paths) } else { paths };
    let [gamma, beta, Some(mean), Some(variance)] = call.optional_tensors(paths, [has_gamma, has_beta, true, true])?
    else {
        unreachable!("it has the last two")
    };
    let scale = rescaled((variance + call.number(&["epsilon"], 1e-3)?).map("Sqrt").map("Reciprocal"), gamma, None);
    let shift = rescaled(mean.map("Neg"), Some(scale.clone()), beta);
    Ok(x.floats() * along(&scale, &axes, x)? + along(&shift, &axes, x)?)
}

pub(super) fn layer(call: &Call, x: &Value) -> Result<Value> {
    let (x, axes, epsilon) = (x.floats(), axes(call, x)?, call.number(&["epsilon"], 1e-3)?);
    // Early versions of Keras 3 do not save the option, but it leaves out `beta`.
    let lacks_beta = call.weights.paths.len() == 1 && parameters(call)? == [true; 2] && !call.version().is_legacy();
    if call.config().flag("rms_scaling", lacks_beta)? {
        // Despite its name, it divides by the deviation from the mean.
        let ([gamma], spread) = (call.tensors()?, variance(&x, &signed(&axes), true)?);
        return Ok(&x / (spread + epsilon).map("Sqrt") * along(&gamma, &axes, &x)?);
    }
    let [gamma, beta] = call.optional_tensors(&call.weights.paths, parameters(call)?)?;
    let order = Vec::from_iter((0..x.rank()?).filter(|axis| !axes.contains(axis)).chain(axes.iter().copied()));
    let back = Vec::from_iter((0..order.len()).filter_map(|axis| order.iter().position(|&own| own == axis)));
    let gamma = gamma.unwrap_or_else(|| x.graph.scalar(1.0));
    let attributes = [("axis", Setting::Int(-(axes.len() as i64))), ("epsilon", Setting::Float(epsilon))];
    x.transpose(&order)?
        .node("LayerNormalization", &Vec::from_iter([&gamma].into_iter().chain(&beta)), &attributes)
        .transpose(&back)
}

pub(crate) fn variance(x: &Value, axes: &[i64], keeps_axes: bool) -> Result<Value> {
    let centred = x.floats() - x.floats().reduce("ReduceMean", axes, true)?;
    (&centred * &centred).reduce("ReduceMean", axes, keeps_axes)
}

pub(super) fn root_mean_square(call: &Call, x: &Value) -> Result<Value> {
    let (x, axes, [scale]) = (x.floats(), axes(call, x)?, call.tensors()?);
    let mean = (&x * &x).reduce("ReduceMean", &signed(&axes), true)?;
    Ok(x / (mean + call.number(&["epsilon"], 1e-6)?).map("Sqrt") * scale)
}

pub(super) fn group(call: &Call, x: &Value) -> Result<Value> {
    if call.version().is_legacy() && call.input_mask().is_some() {
        return Err(refusal("a mask"));
    }
    let (axis, [gamma, beta]) =
        (integer(&call.config().require("axis")?)?, call.optional_tensors(&call.weights.paths, parameters(call)?)?);
    let channels = gamma.iter().chain(&beta).next().map_or_else(|| x.size(axis), |parameter| parameter.size(0))? as i64;
    let groups = Some(integer(&call.config().require("groups")?)?).filter(|&groups| groups != -1).unwrap_or(channels);
    let or_all =
        |given: Option<Value>, value| given.map_or_else(|| x.graph.scalar(value).expand(&[Size::Known(channels)]), Ok);
    let attributes =
        [("num_groups", Setting::Int(groups)), ("epsilon", Setting::Float(call.number(&["epsilon"], 1e-3)?))];
    let image = x.floats().move_axis(axis, 1)?;
    image.node("GroupNormalization", &[&or_all(gamma, 1.0)?, &or_all(beta, 0.0)?], &attributes).move_axis(1, axis)
}

/// `x` over its length along some `axes`, or over the root of `least` if that is more.
pub(crate) fn to_unit_length(x: &Value, axes: &[i64], least: f32) -> Result<Value> {
    let x = x.floats();
    Ok(&x / (&x * &x).reduce("ReduceSum", axes, true)?.zip("Max", least).map("Sqrt"))
}

pub(super) fn unit(call: &Call, x: &Value) -> Result<Value> {
    to_unit_length(
        x,
        &integers(&call.config().require("axis")?)?,
        if call.version() < Version(3, 6) { 1e-12 } else { 1e-24 },
    )
}

/// The two preprocessing layers hand a mask on only in Keras 3.
fn preprocessed(call: &Call, result: Value) -> Result<Vec<Value>> {
    Ok(vec![result.with_mask(call.input()?.mask.clone().filter(|_| !call.version().is_legacy()))])
}

/// `Normalization`, whose statistics were given, or were found by `adapt`. Its third tensor only counts the samples.
pub(super) fn adapted(call: &Call) -> Result<Vec<Value>> {
    let x = call.input()?;
    let statistic = |index: usize, key: &str| match (call.config().get(key), call.weights.paths.get(index)) {
        (Some(given), _) => constant(call.graph(), &given),
        (None, Some(path)) => call.model.tensor(path),
        (None, None) => Err(Error::missing(format_args!("its {key}"))),
    };
    let (mean, variance, axes) = (statistic(0, "mean")?.floats(), statistic(1, "variance")?, axes(call, x)?);
    let (mean, deviation) = (along(&mean, &axes, x)?, along(&variance.map("Sqrt").zip("Max", FUZZ), &axes, x)?);
    preprocessed(call, if call.config().flag("invert", false)? { x * deviation + mean } else { (x - mean) / deviation })
}

pub(super) fn rescaling(call: &Call) -> Result<Vec<Value>> {
    let [scale, offset] =
        ["scale", "offset"].map(|key| call.config().get(key).map(|given| constant(call.graph(), &given)));
    preprocessed(call, rescaled(call.input()?.floats(), scale.transpose()?, offset.transpose()?))
}
