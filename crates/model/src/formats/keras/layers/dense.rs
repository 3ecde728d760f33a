//! Dense layers, embeddings, and the two layers that make masks.

use super::activation;
use crate::Result;
use crate::formats::keras::call::{Call, expect_count, expect_shape};
use crate::formats::keras::value::{Mask, Value, contract};

pub(super) fn dense(call: &Call, x: &Value) -> Result<Value> {
    let (([kernel], bias), units) = (call.kernels(&call.weights.paths)?, call.config().require("units")?.size()?);
    expect_shape("its kernel", &kernel, &[None, Some(units)])?;
    activation::configured(call, "activation", &biased(x.matmul(&kernel), bias, units)?)
}

pub(super) fn biased(sums: Value, bias: Option<Value>, units: usize) -> Result<Value> {
    let Some(bias) = bias else { return Ok(sums) };
    expect_shape("its bias", &bias, &[Some(units)])?;
    Ok(sums + bias)
}

pub(super) fn einsum(call: &Call, x: &Value) -> Result<Value> {
    let paths = &call.weights.paths;
    expect_count(paths, 1 + usize::from(call.config().get("bias_axes").is_some()))?;
    let sums = contract(call.config().require("equation")?.text()?, &[x.clone(), call.model.tensor(&paths[0])?])?;
    let sums = paths[1..].iter().try_fold(sums, |sums, bias| call.model.tensor(bias).map(|bias| sums + bias))?;
    activation::configured(call, "activation", &sums)
}

pub(super) fn embedding(call: &Call) -> Result<Vec<Value>> {
    let (x, [table]) = (call.input()?, call.tensors()?);
    expect_shape("its table", &table, &[None, Some(call.config().require("output_dim")?.size()?)])?;
    let mask = call.config().flag("mask_zero", false)?.then(|| Mask::new(&x.differs(0.0)));
    Ok(vec![table.take(0, x)?.with_mask(mask)])
}

pub(super) fn masking(call: &Call) -> Result<Vec<Value>> {
    let x = call.input()?.floats();
    let flags = x.differs(call.number(&["mask_value"], 0.0)?).any()?;
    Ok(vec![x.keep(&flags)?.with_mask(Some(Mask::new(&flags)))])
}
