//! Matrix products. One by a constant matrix is a dense layer.

use recurra::Activation;
use recurra_kernels::Binary;

use super::shape::without;
use super::{NodeCall, Operator, foreign_layer, one, quantize};
use crate::array::zeros;
use crate::graph::element::Type;
use crate::graph::filter::{Filter, Form, Plain};
use crate::graph::tensor::Tensor;
use crate::graph::trace::Planner;
use crate::{Error, Result};

/// The attribute of a product whose weights were its first factor. It is computed as `W x = (xᵀ Wᵀ)ᵀ`, and has `x`
/// first.
pub(crate) const ON_LEFT: &str = "on_left";

pub(super) const OPERATORS: &[Operator] = &[
    one("MatMul", 2, ON_LEFT, |planner, call| match call.node.flag(ON_LEFT, false)? {
        true => Ok(transposed(&product(planner, call, &transposed(call.input(0)?))?)),
        false => product(planner, call, call.input(0)?),
    }),
    one("MatMulInteger", 4, "", |planner, call| {
        let a = call.input(0)?;
        let a = quantize::centre(planner, a, call.optional(2), a.rank().saturating_sub(2))?;
        let sums = product(planner, call, &a)?;
        planner.integers(&sums, Type::I32)
    }),
    one("Gemm", 3, "alpha beta transA transB", |planner, call| {
        let a = gemm_factor(call, 0, "transA")?;
        let y = product(planner, call, &a)?;
        let Some(c) = gemm_addend(planner, call)? else { return Ok(y) };
        planner.zip(Binary::Add, &y, &c.broadcast(&y.shape)?)
    }),
];

/// With its last two axes swapped, if it has two.
fn transposed(x: &Tensor) -> Tensor {
    if x.rank() < 2 { x.clone() } else { x.move_axis(x.rank() - 1, x.rank() - 2) }
}

fn gemm_factor(call: &NodeCall, index: usize, transposes: &str) -> Result<Tensor> {
    let (x, transposes) = (call.input(index)?, call.node.int(transposes)?.is_some_and(|flag| flag != 0));
    match x.rank() {
        2 if transposes => Ok(x.permute(&[1, 0])),
        2 => Ok(x.clone()),
        // From version 29, the first factor is any tensor of rows.
        1.. if index == 0 && !transposes && call.graph.opset >= 29 => Ok(x.clone()),
        _ => Err(Error::shape("a factor", "of two axes", &x.shape)),
    }
}

/// `beta C`.
pub(crate) fn gemm_addend(planner: &mut Planner, call: &NodeCall) -> Result<Option<Tensor>> {
    match (call.optional(2), call.node.float("beta")?.unwrap_or(1.0)) {
        (None, _) | (_, 0.0) => Ok(None),
        (Some(c), 1.0) => Ok(Some(c.clone())),
        (Some(c), beta) => planner.zip_scalar(Binary::Mul, c, beta).map(Some),
    }
}

/// The second factor as it is multiplied: in floats, and with any `alpha`.
fn second(planner: &mut Planner, call: &NodeCall) -> Result<Tensor> {
    let b = call.input(1)?;
    match (call.node.operator.as_str(), call.node.float("alpha")?.unwrap_or(1.0)) {
        ("MatMulInteger", _) => quantize::centre(planner, b, call.optional(3), b.rank().saturating_sub(1)),
        ("Gemm", 1.0) => gemm_factor(call, 1, "transB"),
        ("Gemm", alpha) => planner.zip_scalar(Binary::Mul, &gemm_factor(call, 1, "transB")?, alpha),
        _ if call.node.flag(ON_LEFT, false)? => Ok(transposed(b)),
        _ => Ok(b.clone()),
    }
}

/// Whether a constant second factor makes a dense layer.
pub(crate) fn is_layer(b: &Tensor) -> bool {
    b.rank() == 2 && b.len() > 0
}

/// The second factor [is a layer](is_layer).
pub(crate) fn weights(planner: &mut Planner, call: &NodeCall) -> Result<Filter<Plain>> {
    let b = second(planner, call)?;
    let (channels, outputs) = (b.shape[0], b.shape[1]);
    let form = Plain { weights: planner.floats(&b.permute(&[1, 0]))?, bias: zeros(&[outputs])? };
    Ok(Filter { taps: Vec::new(), groups: 1, channels, outputs, activation: Activation::Identity, form })
}

fn product(planner: &mut Planner, call: &NodeCall, a: &Tensor) -> Result<Tensor> {
    if call.node.layer.is_some() || call.optional(1).is_some_and(|b| b.is_constant() && is_layer(b)) {
        let filter = call.filter(planner, weights)?;
        return match &filter.form {
            Form::Products(layers) if layers.len() == 1 && filter.taps.is_empty() => {
                match call.integer_factors(planner, a, &filter)? {
                    Some((codes, layers)) => planner.dense_codes(&codes, &layers),
                    None => planner.dense(a, &layers[0]),
                }
            }
            _ => Err(foreign_layer()),
        };
    }
    // A vector is a row on the left and a column on the right, and the result lacks that axis.
    let b = second(planner, call)?;
    let left = if a.expect_rank(1)?.rank() == 1 { planner.reshape(a, &[1, a.len()])? } else { a.clone() };
    let right = if b.expect_rank(1)?.rank() == 1 { planner.reshape(&b, &[b.len(), 1])? } else { b.clone() };
    let y = planner.multiply(&left, &right)?;
    let added = [(a, y.rank() - 2), (&b, y.rank() - 1)].into_iter().filter(|(factor, _)| factor.rank() == 1);
    Ok(without(&y, &Vec::from_iter(added.map(|(_, axis)| axis))))
}
