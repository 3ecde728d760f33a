//! Attention.

use super::activation::{Masking, softmax};
use super::dense::biased;
use super::masks;
use crate::formats::keras::call::{Call, expect_shape, refusal};
use crate::formats::keras::literal::{constant, integers};
use crate::formats::keras::value::{Mask, Size, Value};
use crate::formats::keras::version::Version;
use crate::{Error, Result};

/// How far each step of the `query` is after each of the `value`, as `[query, value]`. The steps are axis 1.
fn distances(query: &Value, value: &Value) -> Result<Value> {
    Ok(query.places(1)?.expand_dims(1)? - value.places(1)?)
}

fn causal_mask(call: &Call, query: &Value, value: &Value) -> Result<Option<Value>> {
    let is_causal = call.flag("use_causal_mask")? || call.config().flag("causal", false)?;
    is_causal.then(|| Ok(distances(query, value)?.compare("GreaterOrEqual", 0.0))).transpose()
}

fn with_scores(call: &Call, result: Value, weights: Value) -> Result<Vec<Value>> {
    Ok([result].into_iter().chain(call.flag("return_attention_scores")?.then_some(weights)).collect())
}

/// `Attention` and `AdditiveAttention`, of a query, a value and perhaps a key.
pub(super) fn dense(call: &Call) -> Result<Vec<Value>> {
    let ([query, value, rest @ ..], masks) = (call.inputs, masks(call)) else {
        return Err(Error::invalid("its inputs", "two or three", call.inputs.len()));
    };
    let key = rest.first().unwrap_or(value);
    let is_additive = call.layer.class == "AdditiveAttention";
    let is_concat = call.config().get("score_mode").is_some_and(|mode| matches!(mode.text(), Ok("concat")));
    let [scale, weight] =
        call.optional_tensors(&call.weights.paths, [call.config().flag("use_scale", false)?, is_concat])?;
    let times = |x: Value, factor: &Option<Value>| factor.iter().fold(x, |x, factor| x * factor);
    let pairs = || Ok::<_, Error>(query.expand_dims(-2)? + key.expand_dims(-3)?);
    let scores = match (is_additive, is_concat) {
        (true, _) => times(pairs()?.map("Tanh"), &scale).reduce("ReduceSum", &[-1], false)?,
        (_, true) => times(times(pairs()?, &scale).map("Tanh").reduce("ReduceSum", &[-1], false)?, &weight),
        _ => times(query.matmul(&key.move_axis(-1, -2)?), &scale),
    };

    let of_value = masks[1].as_ref().map(|mask| mask.flags.expand_dims(-2)).transpose()?;
    let causal = causal_mask(call, &query.move_axis(-2, 1)?, &value.move_axis(-2, 1)?)?;
    let is_recent = masks.iter().any(Option::is_some) && call.version_for_mask() >= Version(3, 16);
    let weights = match of_value.into_iter().chain(causal).reduce(|a, b| a & b) {
        Some(mask) => Masking { replaces: is_recent, clears: is_recent }.softmax(&scores, &[-1], &mask)?,
        None => softmax(&scores, &[-1])?,
    };
    let result = weights.matmul(value);
    let result = masks[0].as_ref().map_or(Ok(result.clone()), |mask| result.keep(&mask.flags))?;
    with_scores(call, result.with_mask(masks[0].clone().filter(|_| call.version().masks_through_lists())), weights)
}

/// An argument of `MultiHeadAttention`, which may be given at this place or by name.
fn argument(call: &Call, place: usize, name: &str) -> Result<Option<Value>> {
    let field = call.arguments.positional.get(place).filter(|field| !field.is_null()).cloned();
    let Some(field) = field.or_else(|| call.arguments.keyword(name)) else { return Ok(None) };
    call.tensor(&field).cloned().map_or_else(|| constant(call.graph(), &field), Ok).map(Some)
}

/// The kernel and the bias of one of its projections.
fn projection(call: &Call, name: &str, legacy: &str) -> Result<([Value; 1], Option<Value>)> {
    call.kernels(&call.weights.part(call.model.store, &[legacy, &format!("{name}_dense"), &format!("_{name}_dense")]))
}

/// From `[N, T, features]` to `[N, heads, T, size]`.
fn heads(call: &Call, name: &str, x: &Value) -> Result<Value> {
    let ([kernel], bias) = projection(call, name, name)?;
    expect_shape("a kernel", &kernel, &[None, Some(call.config().require("num_heads")?.size()?), None])?;
    let (matrix, bias) = (kernel.merge_axes(1..3)?, bias.map(|bias| bias.merge_axes(0..2)).transpose()?);
    let sizes = [kernel.size(1)?, kernel.size(2)?].map(|size| Size::Known(size as i64));
    biased(x.matmul(&matrix), bias, matrix.size(1)?)?.reshape(2, &sizes)?.move_axis(2, 1)
}

pub(super) fn multi_head(call: &Call) -> Result<Vec<Value>> {
    let query = argument(call, 0, "query").ok().flatten().map_or_else(|| call.input().cloned(), Ok)?;
    let value = argument(call, 1, "value")?.ok_or_else(|| Error::missing("its value"))?;
    let key = argument(call, 2, "key")?.unwrap_or_else(|| value.clone());
    let rank = query.rank().unwrap_or(3);
    let (query, value, key) = (query.of_rank(rank)?, value.of_rank(rank)?, key.of_rank(rank)?);

    // From 3.8 it takes the masks off its inputs themselves, and ignores one that is named for the query.
    let takes_masks = call.version() >= Version(3, 8);
    call.model
        .changed_masks
        .borrow_mut()
        .extend([&query, &value, &key].map(|x| (x.id, None)).into_iter().filter(|_| takes_masks));

    // Each flag has the axes `[N, query, value]`.
    let (mut flags, query_mask) = (Vec::new(), query.mask.clone());
    for (place, name, x, axis) in
        [(3, "query_mask", &query, -1), (4, "value_mask", &value, -2), (5, "key_mask", &key, -2)]
    {
        let named = argument(call, place, name)?.filter(|_| !(takes_masks && name == "query_mask"));
        let mask = named.as_ref().map(Mask::new).or_else(|| x.mask.clone());
        flags.extend(mask.map(|mask| mask.flags.expand_dims(axis)).transpose()?);
    }
    let given = argument(call, 6, "attention_mask")?;
    let version = if flags.is_empty() && given.is_none() { call.version() } else { call.version_for_mask() };
    flags.extend(causal_mask(call, &query, &value)?);
    if let Some(window) = call.config().get("sliding_window") {
        flags.push(distances(&query, &value)?.map("Abs").compare("Less", window.size()? as f32));
    }
    let mask =
        flags.into_iter().chain(given).map(|flags| Mask::new(&flags).flags.as_ref().clone()).reduce(|a, b| a & b);
    let gives_scores = call.flag("return_attention_scores")?;
    if rank != 3 && (mask.is_some() || gives_scores) {
        return Err(refusal("a mask or scores, on an input that does not have three axes"));
    }

    // The axes that it does not attend along join the rows, and the others become one.
    let along = call.config().get("attention_axes").map(|axes| integers(&axes)).transpose()?;
    let along = along.unwrap_or_else(|| (1..rank as i64 - 1).collect());
    let along = along.into_iter().map(|axis| query.axis(axis)).collect::<Result<Vec<_>>>()?;
    let mut order = Vec::from_iter((0..rank.saturating_sub(1)).filter(|axis| !along.contains(axis)));
    let rows = order.len();
    order.extend(along.iter().copied().chain([rank - 1]));
    let as_sequences = |x: &Value| match rank {
        3 if rows == 1 => x.transpose(&order),
        _ => x.transpose(&order)?.merge_axes(rows..rank - 1)?.merge_axes(0..rows),
    };
    let sequences = as_sequences(&query)?;
    let (q, k) = (heads(call, "query", &sequences)?, heads(call, "key", &as_sequences(&key)?)?);
    let scores = (&q * (q.size(-1)? as f32).sqrt().recip()).matmul(&k.move_axis(-1, -2)?);
    let weights = match mask {
        Some(mask) => {
            // From 3.7 a fused function does the work, unless there is dropout or the scores are wanted.
            let is_fused = version >= Version(3, 7) && !gives_scores && call.number(&["dropout"], 0.0)? == 0.0;
            let masking = match is_fused {
                true => Masking { replaces: true, clears: false },
                false => Masking::of_layer(version, call.config().flag("softmax_robust_masking", false)?),
            };
            masking.softmax(&scores, &[-1], &mask.widened(-3, 4)?)?
        }
        None => softmax(&scores, &[-1])?,
    };
    let mut attended = weights.matmul(&heads(call, "value", &as_sequences(&value)?)?);
    if call.config().flag("use_gate", false)? {
        attended = attended * heads(call, "gate", &sequences)?.map("Sigmoid");
    }

    let mut joined = attended.move_axis(1, 2)?.merge_axes(2..4)?;
    if (rank, rows) != (3, 1) {
        let like = query.transpose(&order)?;
        joined = joined.split_axis(1, &like, rows..rank - 1)?.split_axis(0, &like, 0..rows)?;
    }
    let back = Vec::from_iter((0..rank).filter_map(|axis| order.iter().position(|&own| own == axis)));
    let ([kernel], bias) = projection(call, "output", "attention_output")?;
    let matrix = kernel.merge_axes(2..kernel.rank()?)?.merge_axes(0..2)?;
    let bias = bias.map(|bias| bias.merge_axes(0..bias.rank()?)).transpose()?;
    let mut result = biased(joined.transpose(&back)?.matmul(&matrix), bias, matrix.size(1)?)?;
    if kernel.rank()? > 3 {
        result = result.split_axis(rank - 1, &kernel, 2..kernel.rank()?)?;
    }
    with_scores(call, result.with_mask(query_mask), weights)
}
