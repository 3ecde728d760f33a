//! Functions of one value.

use recurra::Activation;
use recurra_kernels::{Binary, Unary};

use super::{NodeCall, Operator, one};
use crate::graph::element::Type;
use crate::graph::ir::{Node, invalid_attribute};
use crate::graph::tensor::Tensor;
use crate::graph::trace::Planner;
use crate::{Error, Result};

/// Operators that are a function of the standard library, taken a value at a time.
macro_rules! scalar {
    ($name:literal, $function:expr) => {
        one($name, 1, "", |planner, call| {
            planner.each(Type::Float, call.input(0)?.expect_type(Type::Float)?, $function)
        })
    };
}

pub(super) const OPERATORS: &[Operator] = &[
    one("Sigmoid", 1, "", activate),
    one("Tanh", 1, "", activate),
    one("Relu", 1, "", |planner, call| match call.input(0)? {
        x if x.ty.is_float() => activate(planner, call),
        x => planner.arithmetic(Binary::Max, x, &Tensor::number(x.ty, 0)),
    }),
    one("LeakyRelu", 1, "alpha", activate),
    one("Elu", 1, "alpha", activate),
    one("HardSigmoid", 1, "alpha beta", activate),
    one("Softplus", 1, "", activate),
    one("Softsign", 1, "", activate),
    one("ThresholdedRelu", 1, "alpha", activate),
    one("Selu", 1, "alpha gamma", |planner, call| {
        let alpha = call.node.float("alpha")?.unwrap_or(1.673_263_2);
        let elu = planner.map(Unary::Activation(Activation::Elu { alpha }), call.input(0)?)?;
        planner.zip_scalar(Binary::Mul, &elu, call.node.float("gamma")?.unwrap_or(1.050_701))
    }),
    one("Celu", 1, "alpha", |planner, call| {
        let alpha = call.node.float("alpha")?.unwrap_or(1.0);
        let celu = move |x: f32| if x > 0.0 { x } else { (alpha * (x / alpha).exp_m1()).clamp(f32::NEG_INFINITY, 0.0) };
        planner.each(Type::Float, call.input(0)?.expect_type(Type::Float)?, celu)
    }),
    one("HardSwish", 1, "", |planner, call| {
        let (x, function) = (call.input(0)?, Activation::HardSigmoid { alpha: 1.0 / 6.0, beta: 0.5 });
        let gate = planner.map(Unary::Activation(function), x)?;
        planner.zip(Binary::Mul, x, &gate)
    }),
    one("Mish", 1, "", |planner, call| planner.map(Unary::Mish, call.input(0)?)),
    one("Swish", 1, "alpha", |planner, call| planner.map(swish(call.node)?, call.input(0)?)),
    one("Gelu", 1, "approximate", |planner, call| planner.map(gelu(call.node)?, call.input(0)?)),
    one("SwiGLU", 2, "alpha", |planner, call| gated(planner, call, swish(call.node)?)),
    one("GeGLU", 2, "approximate", |planner, call| gated(planner, call, gelu(call.node)?)),
    one("Shrink", 1, "bias lambd", |planner, call| {
        let (bias, bound) = (call.node.float("bias")?.unwrap_or(0.0), call.node.float("lambd")?.unwrap_or(0.5));
        let shrink = move |x: f32| match x {
            _ if x < -bound => x + bias,
            _ if x > bound => x - bias,
            _ => 0.0,
        };
        planner.each(Type::Float, call.input(0)?.expect_type(Type::Float)?, shrink)
    }),
    one("Sqrt", 1, "", |planner, call| planner.map(Unary::Sqrt, call.input(0)?)),
    one("Exp", 1, "", |planner, call| planner.map(Unary::Exp, call.input(0)?)),
    one("Sin", 1, "", |planner, call| planner.map(Unary::Sin, call.input(0)?)),
    one("Cos", 1, "", |planner, call| planner.map(Unary::Cos, call.input(0)?)),
    one("Log", 1, "", |planner, call| planner.map(Unary::Log, call.input(0)?)),
    one("Erf", 1, "", |planner, call| planner.map(Unary::Erf, call.input(0)?)),
    one("Abs", 1, "", |planner, call| absolute(planner, call.input(0)?)),
    one("Neg", 1, "", |planner, call| {
        planner.arithmetic(Binary::Mul, call.input(0)?, &Tensor::number(call.input(0)?.ty, -1))
    }),
    one("Reciprocal", 1, "", |planner, call| planner.zip(Binary::Div, &Tensor::scalar(1.0), call.input(0)?)),
    one("Sign", 1, "", |planner, call| match call.input(0)? {
        x if x.ty.is_float() => planner.each(x.ty, x, |x: f32| if x == 0.0 { 0.0 } else { x.signum() }),
        x => planner.each(x.ty, x, i64::signum),
    }),
    scalar!("Floor", f32::floor),
    scalar!("Ceil", f32::ceil),
    scalar!("Round", f32::round_ties_even),
    scalar!("Tan", f32::tan),
    scalar!("Asin", f32::asin),
    scalar!("Acos", f32::acos),
    scalar!("Atan", f32::atan),
    scalar!("Sinh", f32::sinh),
    scalar!("Cosh", f32::cosh),
    // The standard library's formulas for these three lose digits in `f32`, or overflow.
    scalar!("Asinh", |x: f32| f64::from(x).asinh() as f32),
    scalar!("Acosh", |x: f32| f64::from(x).acosh() as f32),
    scalar!("Atanh", |x: f32| f64::from(x).atanh() as f32),
    scalar!("Expm1", f32::exp_m1),
    scalar!("Log1p", f32::ln_1p),
];

/// The engine's activation that `node` is, if it is one.
pub(crate) fn activation(node: &Node) -> Result<Option<Activation>> {
    let get = |name, default| match node.float(name)?.unwrap_or(default) {
        value if f32::is_finite(value) => Ok(value),
        value => Err(invalid_attribute(name, "a finite number", value)),
    };
    Ok(Some(match node.operator.as_str() {
        "Sigmoid" => Activation::Sigmoid,
        "Tanh" => Activation::Tanh,
        "Relu" => Activation::Relu,
        "Softplus" => Activation::Softplus,
        "Softsign" => Activation::Softsign,
        "LeakyRelu" => Activation::LeakyRelu { alpha: get("alpha", 0.01)? },
        "Elu" => Activation::Elu { alpha: get("alpha", 1.0)? },
        "HardSigmoid" => Activation::HardSigmoid { alpha: get("alpha", 0.2)?, beta: get("beta", 0.5)? },
        // The operator cuts its threshold off, and the recurrent layers' function keeps it.
        "ThresholdedRelu" => Activation::ThresholdedRelu { alpha: f32::next_up(get("alpha", 1.0)?) },
        _ => return Ok(None),
    }))
}

fn activate(planner: &mut Planner, call: &NodeCall) -> Result<Tensor> {
    let activation = activation(call.node)?.ok_or_else(|| Error::missing("its function"))?;
    planner.map(Unary::Activation(activation), call.input(0)?)
}

fn swish(node: &Node) -> Result<Unary> {
    Ok(Unary::Swish(node.float("alpha")?.unwrap_or(1.0)))
}

fn gelu(node: &Node) -> Result<Unary> {
    node.choice("approximate", &[("none", Unary::Gelu), ("tanh", Unary::GeluByTanh)])
}

/// `function(a) b`.
fn gated(planner: &mut Planner, call: &NodeCall, function: Unary) -> Result<Tensor> {
    let gate = planner.map(function, call.input(0)?)?;
    planner.zip(Binary::Mul, &gate, call.input(1)?.expect_shape("its second input", &gate.shape)?)
}

pub(super) fn absolute(planner: &mut Planner, x: &Tensor) -> Result<Tensor> {
    let ty = x.ty;
    if ty.is_float() {
        planner.map(Unary::Abs, x)
    } else {
        planner.each(ty, x, move |x: i64| ty.wrap(x.wrapping_abs()))
    }
}
