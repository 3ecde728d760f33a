//! Moving blocks of places to the rows and back. TensorFlow does so around a convolution, to dilate it.

use super::shape::margins;
use super::window::{CONV, DEPTHWISE, VALID, settings};
use super::{Builtin, one};
use crate::formats::tflite::call::Call;
use crate::formats::tflite::schema::Subgraph;
use crate::graph::ir::{ABSENT, Id};
use crate::{Error, Result};

pub(super) const OPERATORS: &[Builtin] = &[
    one("SPACE_TO_BATCH_ND", space_to_batch),
    one("BATCH_TO_SPACE_ND", |call| dilated(call)?.map_or_else(|| batch_to_space(call), Ok)),
];

/// The size of a block along each axis after the rows.
fn block(call: &Call) -> Result<Vec<i64>> {
    match call.list(1, "block shape")? {
        block if !block.is_empty() && block.iter().all(|&size| size > 0) => Ok(block),
        block => Err(Error::invalid("its block shape", "positive sizes", format_args!("{block:?}"))),
    }
}

/// Pads those axes by a pair for each, which crops where it is negative.
fn pad(call: &Call, x: Id, pairs: Id, axes: i64) -> Id {
    call.node("Pad", &[x, margins(call, pairs), ABSENT, call.vector(&Vec::from_iter(1..=axes))])
}

/// From `[N, (q b).., C]` to `[(b.. N), q.., C]`.
fn space_to_batch(call: &Call) -> Result<Id> {
    let (block, sizes) = (block(call)?, call.sizes(1)?);
    let axes = block.len() as i64;
    let x = pad(call, call.input(0)?, call.input(2)?, axes);
    let counts = call.node("Div", &[call.slice(call.node("Shape", &[x]), 0, [1, -1]), sizes]);
    let pairs = (0..axes).flat_map(|axis| [counts, sizes].map(|all| call.slice(all, 0, [axis, axis + 1])));
    let parts = call.reshape(x, &Vec::from_iter([call.size(x, 0)].into_iter().chain(pairs).chain([call.size(x, -1)])));
    let order = (1..=axes).map(|axis| 2 * axis).chain([0]).chain((0..=axes).map(|axis| 2 * axis + 1));
    Ok(call.reshape(call.transpose(parts, &Vec::from_iter(order)), &[call.vector(&[-1]), counts, call.size(x, -1)]))
}

fn batch_to_space(call: &Call) -> Result<Id> {
    let (x, axes, sizes, open) = (call.input(0)?, block(call)?.len() as i64, call.sizes(1)?, call.vector(&[-1]));
    let (counts, channels) = (call.slice(call.node("Shape", &[x]), 0, [1, -1]), call.size(x, -1));
    let parts = call.reshape(x, &[sizes, open, counts, channels]);
    let order = [axes].into_iter().chain((0..axes).flat_map(|axis| [axes + 1 + axis, axis])).chain([2 * axes + 1]);
    let shape = [open, call.node("Mul", &[counts, sizes]), channels];
    let whole = call.reshape(call.transpose(parts, &Vec::from_iter(order)), &shape);
    Ok(pad(call, whole, call.node("Neg", &[call.input(2)?]), axes))
}

/// The dilated convolution that this operator ends, if it ends one. That can stream, which rows made of steps cannot.
fn dilated(call: &Call) -> Result<Option<Id>> {
    let (subgraph, mut dilations, result) = (call.scope.subgraph, block(call)?, call.tensor(0)?);
    // A sequence is convolved as an image of height 1.
    let is_sequence = dilations.len() == 1;
    let source = |tensor| if is_sequence { as_sequence(subgraph, tensor) } else { Some(tensor) };
    let chain = || {
        let middle = subgraph.maker(source(result)?, &["CONV_2D", "DEPTHWISE_CONV_2D"])?;
        Some([subgraph.maker(source(middle.input(0)?)?, &["SPACE_TO_BATCH_ND"])?, middle])
    };
    let Some([first, middle]) = chain() else { return Ok(None) };
    let [first, middle] = [first, middle].map(|operator| Call::new(call.importer, call.scope, operator));
    let (convolution, ty) = if middle.operator.name == "CONV_2D" { (CONV, 1) } else { (DEPTHWISE, 2) };
    let steps = [settings(&middle, convolution.strides, 0)?, settings(&middle, convolution.dilations, 1)?];
    let is_plain = middle.operator.options.0 == ty && middle.options.byte(0)? == VALID && steps.concat() == [1; 4];
    if !is_plain || block(&first)? != dilations {
        return Ok(None);
    }
    // Both include what fills the last block, which depends on the length and cancels.
    let pairs = call.node("Sub", &[first.sizes(2)?, call.sizes(2)?]);
    let x = pad(call, first.input(0)?, pairs, dilations.len() as i64);
    if !is_sequence {
        return convolution.convolve(&middle, x, &dilations).map(Some);
    }
    dilations.insert(0, 1);
    Ok(Some(call.squeeze(convolution.convolve(&middle, call.unsqueeze(x, 1), &dilations)?, 1)))
}

/// The tensor that `tensor` is made from, if one is `[N, T, C]` and the other the same values as `[N, 1, T, C]`.
fn as_sequence(subgraph: &Subgraph, tensor: usize) -> Option<usize> {
    let operator = subgraph.maker(tensor, &["RESHAPE", "EXPAND_DIMS", "SQUEEZE"])?;
    let source = operator.input(0)?;
    let mut shapes = [source, tensor].map(|tensor| &subgraph.tensors[tensor].signature[..]);
    shapes.sort_by_key(|shape| shape.len());
    let [sequence, &[rows, Some(1), steps, channels]] = shapes else { return None };
    let is_certain = operator.name != "RESHAPE" || sequence.iter().flatten().count() >= 2;
    (is_certain && sequence == [rows, steps, channels]).then_some(source)
}
