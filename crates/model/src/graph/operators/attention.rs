//! Scaled dot-product attention, and the rotary embedding of its queries and keys.

use recurra::Activation;
use recurra_kernels::{Binary, Reduction, Unary};

use super::generate::coordinates;
use super::{NodeCall, Operator, one, several};
use crate::graph::element::Type;
use crate::graph::ir::{Node, invalid_attribute, required};
use crate::graph::tensor::{Tensor, size};
use crate::graph::trace::Planner;
use crate::{Error, Result};

// All floats are computed in `f32`, whatever `softmax_precision` says.
const ATTRIBUTES: &str = "is_causal kv_num_heads left_window_size q_num_heads qk_matmul_output_mode right_window_size \
                          scale softcap softmax_precision";

pub(super) const OPERATORS: &[Operator] = &[
    several("Attention", 7, ATTRIBUTES, attention),
    one("RotaryEmbedding", 4, "interleaved num_heads rotary_embedding_dim", rotate),
];

/// `x` as `[N, heads, steps, size]`. If it is `[N, steps, heads size]`, the attribute `name` has its heads.
fn split_heads(planner: &mut Planner, node: &Node, x: &Tensor, name: &str) -> Result<Tensor> {
    match x.expect_type(Type::Float)?.shape[..] {
        [_, _, _, _] => Ok(x.clone()),
        [rows, steps, width] => match size(name, required(name, node.int(name))?)? {
            heads @ 1.. if width.is_multiple_of(heads) => {
                Ok(planner.reshape(x, &[rows, steps, heads, width / heads])?.move_axis(2, 1))
            }
            heads => Err(invalid_attribute(name, format_args!("a divisor of {width}"), heads)),
        },
        _ => Err(Error::shape("an operand", "of 3 or 4 axes", &x.shape)),
    }
}

/// Undoes [`split_heads`] for an input of this `rank`.
fn join_heads(planner: &mut Planner, y: Tensor, rank: usize) -> Result<Tensor> {
    match y.shape[..] {
        [rows, heads, steps, size] if rank == 3 => planner.reshape(&y.move_axis(1, 2), &[rows, steps, heads * size]),
        _ => Ok(y),
    }
}

fn attention(planner: &mut Planner, call: &NodeCall) -> Result<Vec<Tensor>> {
    let node = call.node;
    let queries = split_heads(planner, node, call.input(0)?, "q_num_heads")?;
    let [keys, values] = [1, 2].map(|index| {
        let new = split_heads(planner, node, call.input(index)?, "kv_num_heads")?;
        match call.optional(index + 3) {
            Some(past) => planner.concat(&[past.expect_rank(4)?.clone(), new], 2),
            None => Ok(new),
        }
    });
    let (keys, values) = (keys?, values?);
    let [rows, heads, steps, depth] = [0, 1, 2, 3].map(|axis| queries.shape[axis]);
    let (groups, places, width) = (keys.shape[1], keys.shape[2], values.shape[3]);
    keys.expect_shape("its keys", &[rows, groups, places, depth])?;
    values.expect_shape("its values", &[rows, groups, places, width])?;
    if groups == 0 || !heads.is_multiple_of(groups) {
        return Err(Error::shape(
            "its keys",
            format_args!("whose heads divide the {heads} of its queries"),
            &keys.shape,
        ));
    }
    // Neighbouring heads of the queries share one of the keys and values.
    let multiply = |planner: &mut Planner, a: &Tensor, b: &Tensor| {
        let product = planner.multiply(&a.split_axis(1, &[groups, heads / groups]), &b.split_axis(1, &[groups, 1]))?;
        planner.reshape(&product, &[rows, heads, steps, b.shape[3]])
    };

    let scale = node.float("scale")?.unwrap_or_else(|| (depth as f32).sqrt().recip());
    let queries = planner.zip_scalar(Binary::Mul, &queries, scale)?;
    let scores = multiply(planner, &queries, &keys.move_axis(3, 2))?;
    let capped = match node.float("softcap")?.filter(|&cap| cap > 0.0) {
        Some(cap) => {
            let ratios = planner.zip_scalar(Binary::Div, &scores, cap)?;
            let bounded = planner.map(Unary::Activation(Activation::Tanh), &ratios)?;
            planner.zip_scalar(Binary::Mul, &bounded, cap)?
        }
        None => scores.clone(),
    };
    let mut masked = capped.clone();
    for bias in [mask(planner, call, places)?, visibility(planner, call, &scores.shape)?].into_iter().flatten() {
        masked = planner.zip(Binary::Add, &masked, &bias.broadcast(&scores.shape)?)?;
    }
    let weights = softmax(planner, &masked)?;
    let y = multiply(planner, &weights, &values)?;

    let mode = node.int("qk_matmul_output_mode")?.unwrap_or(0);
    let stage = usize::try_from(mode).ok().and_then(|mode| [scores, capped, masked, weights].into_iter().nth(mode));
    let stage = stage.ok_or_else(|| invalid_attribute("qk_matmul_output_mode", "0 to 3", mode))?;
    Ok(vec![join_heads(planner, y, call.input(0)?.rank())?, keys, values, stage])
}

/// Along the keys. A query that sees none gets zeros.
fn softmax(planner: &mut Planner, scores: &Tensor) -> Result<Tensor> {
    let largest = planner.reduce(Reduction::Max, scores, &[3])?;
    let shift = planner.map(Unary::Clip(f32::MIN, f32::INFINITY), &largest)?;
    let shifted = planner.zip(Binary::Sub, scores, &shift)?;
    let terms = planner.map(Unary::Exp, &shifted)?;
    let sum = planner.reduce(Reduction::Sum, &terms, &[3])?;
    let divisor = planner.map(Unary::Clip(f32::MIN_POSITIVE, f32::INFINITY), &sum)?;
    planner.zip(Binary::Div, &terms, &divisor)
}

fn bias_of(is_seen: bool) -> f32 {
    if is_seen { 0.0 } else { f32::NEG_INFINITY }
}

/// What its mask adds to the scores. One that is shorter than the `places` of the keys hides the rest.
fn mask(planner: &mut Planner, call: &NodeCall, places: usize) -> Result<Option<Tensor>> {
    let Some(mask) = call.optional(3) else { return Ok(None) };
    let bias = match mask.ty {
        Type::Bool => planner.each(Type::Float, mask, |flag: i64| bias_of(flag != 0))?,
        _ => mask.expect_type(Type::Float)?.clone(),
    };
    let Some(&len) = bias.shape.last().filter(|&&len| len < places) else { return Ok(Some(bias)) };
    let margins = [vec![[0; 2]; bias.rank() - 1], vec![[0, (places - len) as i64]]].concat();
    planner.pad(&bias, &margins, &Tensor::scalar(f32::NEG_INFINITY)).map(Some)
}

/// What causality, a window and the lengths of the rows add to scores of this `shape`.
fn visibility(planner: &mut Planner, call: &NodeCall, shape: &[usize]) -> Result<Option<Tensor>> {
    let [behind, ahead] = ["left_window_size", "right_window_size"].map(|name| match call.node.int(name)? {
        None | Some(-1) => Ok(i64::MAX),
        Some(reach @ 0..) => Ok(reach),
        Some(other) => Err(invalid_attribute(name, "at least -1", other)),
    });
    let (behind, ahead) = (behind?, if call.node.flag("is_causal", false)? { ahead?.min(0) } else { ahead? });
    // The place among the keys of each row's first query, and the keys that the row has.
    let (first, lengths) = match (call.optional(4), call.optional(6)) {
        (Some(_), Some(_)) => return Err(Error::invalid("its past keys and its lengths", "one of the two", "both")),
        (_, None) if [behind, ahead] == [i64::MAX; 2] => return Ok(None),
        (past, None) => (Tensor::scalar(past.map_or(0, |past| past.shape[2] as i64)), Tensor::scalar(i64::MAX)),
        (None, Some(lengths)) => {
            let lengths = lengths.expect_type(Type::I64)?.expect_shape("its lengths", &shape[..1])?;
            let lengths = planner.reshape(lengths, &[shape[0], 1, 1, 1])?;
            (planner.arithmetic(Binary::Sub, &lengths, &Tensor::scalar(shape[2] as i64))?, lengths)
        }
    };
    let queries = planner.arithmetic(Binary::Add, &coordinates(planner, &shape[2..], 0)?, &first)?;
    let bias = move |query: i64, key: i64, length: i64| {
        Ok(bias_of(key < length && (-behind..=ahead).contains(&key.saturating_sub(query))))
    };
    planner.try_each(Type::Float, [&queries, &coordinates(planner, &shape[2..], 1)?, &lengths], bias).map(Some)
}

/// Turns pairs of each head's first values, by angles that depend on the step.
fn rotate(planner: &mut Planner, call: &NodeCall) -> Result<Tensor> {
    let x = split_heads(planner, call.node, call.input(0)?, "num_heads")?;
    let [rows, steps, width] = [0, 2, 3].map(|axis| x.shape[axis]);
    let name = "rotary_embedding_dim";
    let turned = size(name, call.node.int(name)?.filter(|&len| len != 0).unwrap_or(width as i64))?;
    if turned > width || !turned.is_multiple_of(2) {
        return Err(invalid_attribute(name, format_args!("an even number of at most {width}"), turned));
    }
    let pairs = turned / 2;
    let [cos, sin] = [1, 2].map(|index| {
        let table = call.input(index)?.expect_rank(2)?;
        let angles = call.optional(3).map_or(Ok(table.clone()), |places| planner.take(table, 0, places))?;
        angles.broadcast(&[rows, steps, pairs]).map(|angles| angles.split_axis(0, &[rows, 1]))
    });
    let (cos, sin) = (cos?, sin?);
    // The two of a pair are neighbours, or lie in the two halves.
    let (sizes, axis) = if call.node.flag("interleaved", false)? { ([pairs, 2], 4) } else { ([2, pairs], 3) };
    let both = x.slice(3, 0, turned, 1).split_axis(3, &sizes).move_axis(axis, 0);
    let mut mix = |binary, [first, second]: [&Tensor; 2]| {
        let terms =
            [planner.zip(Binary::Mul, &both.entry(0), first)?, planner.zip(Binary::Mul, &both.entry(1), second)?];
        planner.zip(binary, &terms[0], &terms[1]).map(|part| part.led_by(1, 0).move_axis(0, axis))
    };
    let parts = [mix(Binary::Sub, [&cos, &sin])?, mix(Binary::Add, [&sin, &cos])?];
    let both = planner.concat(&parts, axis)?;
    let start = planner.reshape(&both, &[&x.shape[..3], &[turned]].concat())?;
    let y = planner.concat(&[start, x.slice(3, turned, width - turned, 1)], 3)?;
    join_heads(planner, y, call.input(0)?.rank())
}
