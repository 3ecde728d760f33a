//! Layers that move, repeat, add and drop values.

use super::convolution::sizes;
use super::pooling::spatial_axes;
use crate::Result;
use crate::formats::keras::call::{Call, refusal};
use crate::formats::keras::literal::integers;
use crate::formats::keras::value::{Size, Value};
use crate::formats::keras::version::Version;
use crate::graph::ir::{Setting, ints};

/// What a member gives for the two ends of each spatial axis.
fn ends(call: &Call, key: &str, rank: usize) -> Result<Vec<(i64, [i64; 2])>> {
    let ends = match sizes(call.config(), key, 2 * rank, 0) {
        Ok(Some(ends)) => ends,
        _ => {
            call.config().require(key)?;
            sizes(call.config(), key, rank, 0)?.unwrap_or_default().into_iter().flat_map(|both| [both; 2]).collect()
        }
    };
    Ok(spatial_axes(call, rank).into_iter().zip(ends.as_chunks().0.iter().copied()).collect())
}

pub(super) fn pad(call: &Call, x: &Value, rank: usize) -> Result<Value> {
    let mut margins = vec![[0; 2]; rank + 2];
    ends(call, "padding", rank)?.into_iter().for_each(|(axis, ends)| margins[axis as usize] = ends);
    x.pad(&margins, "constant", &x.graph.scalar(0.0))
}

pub(super) fn crop(call: &Call, x: &Value, rank: usize) -> Result<Value> {
    ends(call, "cropping", rank)?.into_iter().try_fold(x.clone(), |x, (axis, [before, after])| {
        x.slice(axis, [before, -after].map(|bound| (bound != 0).then_some(Size::Known(bound))), 1)
    })
}

pub(super) fn upsample(call: &Call, x: &Value, rank: usize) -> Result<Value> {
    call.config().require("size")?;
    let (axes, factors) = (spatial_axes(call, rank), sizes(call.config(), "size", rank, 1)?.unwrap_or_default());
    let mut pairs = axes.iter().copied().zip(factors.iter().copied());
    let repeated = pairs.try_fold(x.clone(), |x, (axis, times)| x.repeat(axis, times as usize))?;
    match call.config().get("interpolation").map_or(Ok("nearest"), |name| name.text())? {
        "nearest" => Ok(repeated),
        // Before that, it depended on the version of TensorFlow where a pixel's centre lay.
        "bilinear" if call.version() >= Version(2, 4) => {
            let scales = Vec::from_iter(factors.iter().map(|&times| x.graph.scalar(times as f32)));
            let attributes = [("mode", Setting::Text("linear".to_owned())), ("axes", ints(&axes))];
            let unused = x.graph.integers(&[]).floats();
            Ok(x.floats()
                .node("Resize", &[&unused, &Value::stack(&scales, 0)?], &attributes)
                .with_shape(repeated.shape))
        }
        other => Err(refusal(format_args!("the interpolation {other}"))),
    }
}

pub(super) fn flatten(call: &Call, x: &Value) -> Result<Value> {
    let x = if call.is_channels_first() && x.rank()? > 1 { x.move_axis(1, -1)? } else { x.clone() };
    if x.shape.is_some() { x.merge_axes(1..x.rank()?) } else { x.reshape(1, &[Size::Known(-1)]) }
}

pub(super) fn permute(call: &Call, x: &Value) -> Result<Value> {
    let order = integers(&call.config().require("dims")?)?;
    x.transpose(&Vec::from_iter([0].into_iter().chain(order.into_iter().map(|axis| axis as usize))))
}

pub(super) fn repeat(call: &Call, x: &Value) -> Result<Value> {
    x.of_rank(2)?.expand_dims(1)?.expand(&[Size::Known(call.config().require("n")?.size()? as i64), Size::Known(1)])
}

pub(super) fn reshape(call: &Call, x: &Value) -> Result<Value> {
    x.reshape(1, &Vec::from_iter(integers(&call.config().require("target_shape")?)?.into_iter().map(Size::Known)))
}
