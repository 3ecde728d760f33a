//! Matrix products.

use super::{Builtin, one};
use crate::formats::tflite::call::Call;
use crate::graph::ir::Id;
use crate::{Error, Result};

// Their other options say how LiteRT rounds the activations of a dynamic-range file, which are not rounded here.
pub(super) const OPERATORS: &[Builtin] = &[
    one("FULLY_CONNECTED", fully_connected).options(8, 5),
    one("BATCH_MATMUL", |call| Ok(call.node("MatMul", &[factor(call, 0)?, factor(call, 1)?]))).options(101, 3),
];

/// `x Wᵀ`.
pub(super) fn dense(call: &Call, x: Id, w: Id) -> Id {
    call.node("MatMul", &[x, call.transpose(w, &[1, 0])])
}

fn fully_connected(call: &Call) -> Result<Id> {
    let (mut x, w, keeps_axes) = (call.input(0)?, call.weights(1)?, call.options.flag(2)?);
    if call.options.byte(1)? != 0 {
        return Err(Error::unsupported("a shuffled `weights_format`", "convert the model without it"));
    }
    if !keeps_axes {
        x = call.reshape(x, &[call.vector(&[-1]), call.size(w, 1)]);
    }
    call.activate(call.biased(dense(call, x, w), 2)?, 0)
}

/// The option of the same number says whether it is transposed.
fn factor(call: &Call, index: usize) -> Result<Id> {
    let (x, rank) = (call.weights(index)?, call.info(index)?.shape.len().max(2) as i64);
    let order = Vec::from_iter((0..rank - 2).chain([rank - 1, rank - 2]));
    Ok(if call.options.flag(index)? { call.transpose(x, &order) } else { x })
}
