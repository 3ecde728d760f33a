//! Arithmetic on two or more operands, with broadcasting.

use recurra_kernels::{Binary, Unary};

use super::{ANY, NodeCall, Operator, one};
use crate::graph::element::Type;
use crate::graph::tensor::Tensor;
use crate::graph::trace::Planner;
use crate::{Error, Result};

pub(super) const OPERATORS: &[Operator] = &[
    one("Add", 2, "", |planner, call| pair(planner, call, Binary::Add)),
    one("Sub", 2, "", |planner, call| pair(planner, call, Binary::Sub)),
    one("Mul", 2, "", |planner, call| pair(planner, call, Binary::Mul)),
    one("Div", 2, "", |planner, call| pair(planner, call, Binary::Div)),
    one("PRelu", 2, "", |planner, call| pair(planner, call, Binary::PRelu)),
    one("Sum", ANY, "", |planner, call| chain(planner, call, Binary::Add)),
    one("Min", ANY, "", |planner, call| chain(planner, call, Binary::Min)),
    one("Max", ANY, "", |planner, call| chain(planner, call, Binary::Max)),
    one("Mean", ANY, "", |planner, call| {
        let sum = chain(planner, call, Binary::Add)?;
        planner.zip_scalar(Binary::Div, &sum, call.inputs.len() as f32)
    }),
    one("Pow", 2, "", power),
    one("Mod", 2, "fmod", remainder),
    one("Clip", 3, "min max", clip),
];

fn pair(planner: &mut Planner, call: &NodeCall, binary: Binary) -> Result<Tensor> {
    planner.arithmetic(binary, call.input(0)?, call.input(1)?)
}

fn chain(planner: &mut Planner, call: &NodeCall, binary: Binary) -> Result<Tensor> {
    let operands = call.all()?;
    operands[1..].iter().try_fold(operands[0].clone(), |result, operand| planner.arithmetic(binary, &result, operand))
}

fn power(planner: &mut Planner, call: &NodeCall) -> Result<Tensor> {
    let (x, exponent) = (call.input(0)?, call.input(1)?);
    let ty = x.ty;
    if !ty.is_float() && !exponent.ty.is_float() {
        return planner.each_pair(ty, [x, exponent], move |x: i64, exponent: i64| match u32::try_from(exponent) {
            Ok(exponent) => ty.wrap(x.wrapping_pow(exponent)),
            Err(_) => (x as f64).powf(exponent as f64) as i64,
        });
    }
    let exponent = planner.convert(exponent, Type::Float)?;
    if !ty.is_float() {
        return planner.each_pair(ty, [x, &exponent], move |x: i64, y: f32| ty.wrap((x as f64).powf(y.into()) as i64));
    }
    let is_fixed = exponent.is_constant() && exponent.len() == 1 && exponent.rank() <= x.rank();
    match is_fixed.then(|| planner.float(&exponent)).transpose()? {
        Some(0.5) => planner.map(Unary::Sqrt, x),
        Some(2.0) => planner.zip(Binary::Mul, x, x),
        Some(3.0) => {
            let square = planner.zip(Binary::Mul, x, x)?;
            planner.zip(Binary::Mul, &square, x)
        }
        _ => planner.each_pair(ty, [x, &exponent], f32::powf),
    }
}

/// It has the sign of the dividend with `fmod`, and otherwise that of the divisor.
fn remainder(planner: &mut Planner, call: &NodeCall) -> Result<Tensor> {
    let (a, truncates) = (call.input(0)?, call.node.flag("fmod", false)?);
    let b = call.input(1)?.expect_type(a.ty)?;
    if a.ty.is_float() {
        return planner.each_pair(a.ty, [a, b], move |a: f32, b: f32| match a % b {
            rest if truncates => rest,
            rest if rest != 0.0 && (rest < 0.0) != (b < 0.0) => rest + b,
            rest => rest.copysign(b),
        });
    }
    planner.try_each(a.ty, [a, b, b], move |a: i64, b: i64, _: i64| {
        let rest = if b == 0 { return Err(Error::division_by_zero()) } else { a.wrapping_rem(b) };
        Ok(if !truncates && rest != 0 && (rest < 0) != (b < 0) { rest + b } else { rest })
    })
}

fn clip(planner: &mut Planner, call: &NodeCall) -> Result<Tensor> {
    let x = call.input(0)?;
    let mut bound = |name, index| match call.node.float(name)? {
        Some(value) => Ok(Some(Tensor::scalar(value))),
        None => call.optional(index).map(|bound| planner.reshape(bound, &[])).transpose(),
    };
    let bounds = [bound("min", 1)?, bound("max", 2)?];
    if x.ty.is_float() && bounds.iter().flatten().all(Tensor::is_constant) {
        let [low, high] = bounds.map(|bound| bound.map(|bound| planner.float(&bound)).transpose());
        return planner.map(Unary::Clip(low?.unwrap_or(f32::NEG_INFINITY), high?.unwrap_or(f32::INFINITY)), x);
    }
    let mut steps =
        bounds.iter().zip([Binary::Max, Binary::Min]).filter_map(|(bound, binary)| Some((binary, bound.as_ref()?)));
    steps.try_fold(x.clone(), |x, (binary, bound)| planner.arithmetic(binary, &x, bound))
}
