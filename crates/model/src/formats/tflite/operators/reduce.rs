//! Reductions, and other operators that work along an axis.

use super::{Builtin, one, same, several};
use crate::Result;
use crate::formats::tflite::call::Call;
use crate::graph::ir::{Id, Setting, ints};

/// The type of `ReducerOptions`.
const REDUCER: u8 = 27;

pub(super) const OPERATORS: &[Builtin] = &[
    one("MEAN", |call| reduce(call, "ReduceMean")).options(REDUCER, 1),
    one("SUM", |call| reduce(call, "ReduceSum")).options(REDUCER, 1),
    one("REDUCE_PROD", |call| reduce(call, "ReduceProd")).options(REDUCER, 1),
    one("REDUCE_MAX", |call| reduce(call, "ReduceMax")).options(REDUCER, 1),
    one("REDUCE_MIN", |call| reduce(call, "ReduceMin")).options(REDUCER, 1),
    one("REDUCE_ANY", |call| reduce(call, "ReduceMax")).options(REDUCER, 1),
    one("REDUCE_ALL", |call| reduce(call, "ReduceMin")).options(REDUCER, 1),
    // Their option repeats the type of the result.
    one("ARG_MAX", |call| extreme_index(call, "ArgMax")).options(40, 1),
    one("ARG_MIN", |call| extreme_index(call, "ArgMin")).options(57, 1),
    several("TOPK_V2", |call| {
        let results = call.several("TopK", &call.all()?, 2, |node| node);
        Ok(vec![results[0], call.cast(results[1], call.result(1)?.ty()?)])
    }),
    one("CUMSUM", |call| {
        let flag = |field| call.options.flag(field).map(|flag| Setting::Int(flag.into()));
        Ok(call.node_with("CumSum", &call.all()?, &[("exclusive", flag(0)?), ("reverse", flag(1)?)]))
    })
    .options(102, 2),
    one("SOFTMAX", |call| {
        let (x, beta) = (call.input(0)?, call.options.float(0)?);
        Ok(call.node("Softmax", &[if beta == 1.0 { x } else { call.node("Mul", &[x, call.float(beta)]) }]))
    })
    .options(9, 1),
    same("LOG_SOFTMAX", "LogSoftmax"),
    one("L2_NORMALIZATION", |call| {
        let norm = call.node_with("ReduceL2", &call.all()?, &[("axes", ints(&[-1]))]);
        call.activate(call.node("Div", &[call.input(0)?, call.node("Max", &[norm, call.float(1e-6)])]), 0)
    })
    .options(12, 1),
];

fn reduce(call: &Call, operator: &str) -> Result<Id> {
    let attributes =
        [("keepdims", Setting::Int(call.options.flag(0)?.into())), ("noop_with_empty_axes", Setting::Int(1))];
    Ok(call.node_with(operator, &call.inputs::<2>()?, &attributes))
}

fn extreme_index(call: &Call, operator: &str) -> Result<Id> {
    let attributes = [("axis", Setting::Int(call.axis(1)?)), ("keepdims", Setting::Int(0))];
    Ok(call.cast(call.node_with(operator, &[call.input(0)?], &attributes), call.result(0)?.ty()?))
}
