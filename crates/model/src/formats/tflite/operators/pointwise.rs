//! Arithmetic, activations, comparisons and casts.

use super::{Builtin, one, same};
use crate::formats::tflite::call::{Call, RELU_N1_TO_1, RELU6};
use crate::formats::tflite::tensor::{BFLOAT16, FLOAT16};
use crate::graph::element::{self, Type};
use crate::graph::ir::{Id, Setting, ints};
use crate::{Error, Result};

pub(super) const OPERATORS: &[Builtin] = &[
    one("ADD", |call| activated(call, "Add")).options(11, 2),
    one("SUB", |call| activated(call, "Sub")).options(28, 2),
    one("MUL", |call| activated(call, "Mul")).options(21, 1),
    one("DIV", |call| activated(call, "Div")).options(29, 1),
    same("ADD_N", "Sum"),
    same("MAXIMUM", "Max"),
    same("MINIMUM", "Min"),
    same("POW", "Pow"),
    same("FLOOR_MOD", "Mod"),
    one("FLOOR_DIV", floor_divide),
    one("SQUARE", |call| Ok(call.node("Mul", &[call.input(0)?; 2]))),
    one("SQUARED_DIFFERENCE", |call| Ok(call.node("Mul", &[call.node("Sub", &call.all()?); 2]))),
    same("SQRT", "Sqrt"),
    one("RSQRT", |call| Ok(call.node("Reciprocal", &[call.node("Sqrt", &call.all()?)]))),
    same("ABS", "Abs"),
    same("NEG", "Neg"),
    same("SIGN", "Sign"),
    same("EXP", "Exp"),
    same("LOG", "Log"),
    same("SIN", "Sin"),
    same("COS", "Cos"),
    same("FLOOR", "Floor"),
    same("CEIL", "Ceil"),
    same("ROUND", "Round"),
    same("LOGISTIC", "Sigmoid"),
    same("TANH", "Tanh"),
    same("RELU", "Relu"),
    one("RELU6", |call| call.apply(call.input(0)?, RELU6)),
    one("RELU_N1_TO_1", |call| call.apply(call.input(0)?, RELU_N1_TO_1)),
    one("RELU_0_TO_1", |call| Ok(call.clip(call.input(0)?, Type::Float, [0, 1]))),
    one("LEAKY_RELU", |call| {
        Ok(call.node_with("LeakyRelu", &call.all()?, &[("alpha", Setting::Float(call.options.float(0)?))]))
    })
    .options(75, 1),
    same("PRELU", "PRelu"),
    same("ELU", "Elu"),
    same("HARD_SWISH", "HardSwish"),
    one("GELU", |call| {
        let approximation = if call.options.flag(0)? { "tanh" } else { "none" };
        Ok(call.node_with("Gelu", &call.all()?, &[("approximate", Setting::Text(approximation.to_owned()))]))
    })
    .options(116, 1),
    same("EQUAL", "Equal"),
    one("NOT_EQUAL", |call| Ok(call.node("Not", &[call.node("Equal", &call.all()?)]))),
    same("LESS", "Less"),
    same("LESS_EQUAL", "LessOrEqual"),
    same("GREATER", "Greater"),
    same("GREATER_EQUAL", "GreaterOrEqual"),
    same("LOGICAL_AND", "And"),
    same("LOGICAL_OR", "Or"),
    same("LOGICAL_NOT", "Not"),
    same("SELECT_V2", "Where"),
    one("SELECT", select),
    // The options repeat the types of its tensors.
    one("CAST", cast).options(37, 2),
    one("DEQUANTIZE", |call| match call.info(0)? {
        // It has become floats already.
        info if info.ty()?.is_float() => call.input(0),
        info => Err(Error::missing(format_args!("the scale of tensor `{}`", info.name))),
    }),
];

fn activated(call: &Call, operator: &str) -> Result<Id> {
    call.activate(call.node(operator, &call.all()?), 0)
}

fn floor_divide(call: &Call) -> Result<Id> {
    let [a, b] = call.inputs()?;
    if call.result(0)?.ty()?.is_float() {
        return Ok(call.node("Floor", &[call.node("Div", &[a, b])]));
    }
    Ok(call.node("Div", &[call.node("Sub", &[a, call.node("Mod", &[a, b])]), b]))
}

/// A vector of conditions picks along the first axis, and not the last.
fn select(call: &Call) -> Result<Id> {
    let ([mut condition, a, b], flags, values) = (call.inputs()?, call.info(0)?, call.info(1)?);
    if flags.shape.len() == 1 && values.shape.len() != 1 {
        if !values.has_rank {
            return Err(Error::unsupported("picking among values of unknown rank", "the file must give their shape"));
        }
        let axes = Vec::from_iter(1..values.shape.len() as i64);
        condition = call.node_with("Unsqueeze", &[condition], &[("axes", ints(&axes))]);
    }
    Ok(call.node("Where", &[condition, a, b]))
}

fn cast(call: &Call) -> Result<Id> {
    let code = match call.result(0)?.code {
        FLOAT16 => element::FLOAT16,
        BFLOAT16 => element::BFLOAT16,
        _ => call.result(0)?.ty()? as i64,
    };
    Ok(call.node_with("Cast", &call.all()?, &[("to", Setting::Int(code))]))
}
