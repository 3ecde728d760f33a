//! Operations that compute.

use super::Form::{Binary, General, Map, Reduce, Several, Unary, Zip};
use super::{Operation, Table};
use crate::Result;
use crate::formats::keras::call::refusal;
use crate::formats::keras::layers::activation::{softmax, with_alpha};
use crate::formats::keras::layers::normalization::{FUZZ, to_unit_length, variance};
use crate::formats::keras::literal::number;
use crate::formats::keras::value::{Size, Value, contract};
use crate::formats::keras::version::Version;
use crate::graph::element::Type;
use crate::graph::ir::Setting;

pub(super) const OPERATIONS: Table = &[
    ("add add_v2 bias_add", Zip("Add")),
    ("subtract sub", Zip("Sub")),
    ("multiply mul", Zip("Mul")),
    ("power pow", Zip("Pow")),
    ("maximum", Zip("Max")),
    ("minimum", Zip("Min")),
    ("mod floormod floor_mod", Zip("Mod")),
    ("divide true_divide truediv real_div realdiv", Binary(|a, b| a / b)),
    ("divide_no_nan div_no_nan", Binary(|a, b| b.differs(0.0).select(a / b, 0.0))),
    ("floor_divide floor_div floordiv", Binary(floor_divide)),
    ("squared_difference", Binary(|a, b| square(&(a - b)))),
    ("equal eq", Binary(|a, b| a.compare("Equal", b))),
    ("not_equal ne", Binary(|a, b| a.differs(b))),
    ("greater", Binary(|a, b| a.compare("Greater", b))),
    ("greater_equal", Binary(|a, b| a.compare("GreaterOrEqual", b))),
    ("less", Binary(|a, b| a.compare("Less", b))),
    ("less_equal", Binary(|a, b| a.compare("LessOrEqual", b))),
    ("logical_and", Binary(|a, b| a & b)),
    ("logical_or", Binary(|a, b| a | b)),
    ("logical_xor", Binary(|a, b| a.cast(Type::Bool).zip("Xor", b.cast(Type::Bool)))),
    ("logical_not", Unary(Value::not)),
    ("identity copy stop_gradient", Unary(Value::clone)),
    ("abs absolute", Unary(|x| x.node("Abs", &[], &[]))),
    ("negative neg", Unary(|x| x.node("Neg", &[], &[]))),
    ("sign", Unary(|x| x.node("Sign", &[], &[]))),
    ("square", Unary(square)),
    ("rsqrt", Unary(|x| x.map("Sqrt").map("Reciprocal"))),
    ("log2", Unary(|x| x.map("Log") * std::f32::consts::LOG2_E)),
    ("log10", Unary(|x| x.map("Log") * std::f32::consts::LOG10_E)),
    ("log1p", Unary(log1p)),
    ("isnan is_nan", Unary(|x| x.map("IsNaN").with_type(Type::Bool))),
    ("isinf is_inf", Unary(|x| x.map("IsInf").with_type(Type::Bool))),
    ("exp", Map("Exp")),
    ("log", Map("Log")),
    ("sqrt", Map("Sqrt")),
    ("reciprocal", Map("Reciprocal")),
    ("erf", Map("Erf")),
    ("floor", Map("Floor")),
    ("ceil", Map("Ceil")),
    ("round rint", Map("Round")),
    ("sin", Map("Sin")),
    ("cos", Map("Cos")),
    ("tan", Map("Tan")),
    ("sinh", Map("Sinh")),
    ("cosh", Map("Cosh")),
    ("arcsin asin", Map("Asin")),
    ("arccos acos", Map("Acos")),
    ("arctan atan", Map("Atan")),
    ("elu", General(|op, x| Ok(with_alpha(x, "Elu", op.number(&["alpha"])?.unwrap_or(1.0))))),
    ("celu", General(|op, x| Ok(with_alpha(x, "Celu", op.number(&["alpha"])?.unwrap_or(1.0))))),
    (
        "leaky_relu",
        General(|op, x| Ok(with_alpha(x, "LeakyRelu", op.number(&["alpha", "negative_slope"])?.unwrap_or(0.2)))),
    ),
    ("gelu", General(gelu)),
    ("softmax", General(|op, x| softmax(x, &op.integers(1, &["axis"])?.unwrap_or_else(|| vec![-1])))),
    ("log_softmax", General(|op, x| Ok(x.floats().node("LogSoftmax", &[], &[("axis", Setting::Int(axis(op, -1)?))])))),
    ("clip clip_by_value", General(clip)),
    (
        "where where_v2 select_v2",
        General(|op, x| Ok(x.select(op.operand(1, &["x", "x1"])?, op.operand(2, &["y", "x2"])?))),
    ),
    ("cast convert_to_tensor", General(|op, x| Ok(x.cast(op.element_type()?.unwrap_or(x.ty))))),
    ("sum reduce_sum", Reduce("ReduceSum")),
    ("mean reduce_mean", Reduce("ReduceMean")),
    ("max amax reduce_max", Reduce("ReduceMax")),
    ("min amin reduce_min", Reduce("ReduceMin")),
    ("prod reduce_prod", Reduce("ReduceProd")),
    ("logsumexp reduce_logsumexp", Reduce("ReduceLogSumExp")),
    ("any reduce_any", General(|op, x| reduce(op, &x.cast(Type::Bool), "ReduceMax"))),
    ("all reduce_all", General(|op, x| reduce(op, &x.cast(Type::Bool), "ReduceMin"))),
    ("var reduce_variance", General(|op, x| variance(x, &axes(op, x)?, keeps_axes(op)?))),
    ("std reduce_std", General(|op, x| Ok(variance(x, &axes(op, x)?, keeps_axes(op)?)?.map("Sqrt")))),
    ("norm", General(norm)),
    ("normalize l2_normalize", General(normalize)),
    ("argmax arg_max", General(|op, x| extreme(op, x, "ArgMax"))),
    ("argmin arg_min", General(|op, x| extreme(op, x, "ArgMin"))),
    ("cumsum", General(running_sum)),
    ("matmul mat_mul batch_mat_mul batch_mat_mul_v2", General(matmul)),
    ("add_n", Several(|op| Ok(Vec::from_iter(op.parts(0)?.into_iter().reduce(|a, b| a + b))))),
    ("einsum", Several(einsum)),
];

fn square(x: &Value) -> Value {
    x * x
}

/// The second factor undoes the rounding of `1 + x`.
fn log1p(x: &Value) -> Value {
    let sum = x + 1.0;
    let is_plain = sum.compare("Equal", 1.0) | sum.compare("Equal", f32::INFINITY);
    is_plain.select(x, sum.map("Log") * (x / (&sum - 1.0)))
}

fn floor_divide(a: &Value, b: &Value) -> Value {
    if a.ty.is_float() || b.ty.is_float() { (a / b).map("Floor") } else { (a - a.zip("Mod", b)).zip("Div", b) }
}

fn gelu(op: &Operation, x: &Value) -> Result<Value> {
    let form = if op.flag(&["approximate"])? { "tanh" } else { "none" };
    Ok(x.floats().node("Gelu", &[], &[("approximate", Setting::Text(form.to_owned()))]))
}

fn clip(op: &Operation, x: &Value) -> Result<Value> {
    Ok(x.zip("Max", op.operand(1, &["x_min", "clip_value_min"])?)
        .zip("Min", op.operand(2, &["x_max", "clip_value_max"])?))
}

pub(super) fn axis(op: &Operation, default: i64) -> Result<i64> {
    Ok(op.integer(1, &["axis", "dim", "dimension"])?.unwrap_or(default))
}

/// Those that it is given, or else all.
pub(super) fn axes(op: &Operation, x: &Value) -> Result<Vec<i64>> {
    op.integers(1, &["axis", "axes"])?.map_or_else(|| Ok((0..x.rank()? as i64).collect()), Ok)
}

/// Keras 3 takes an operand without an axis as flat, where TensorFlow takes its first axis.
pub(super) fn along(op: &Operation, place: usize, x: &Value) -> Result<(Value, i64)> {
    match op.integer(place, &["axis", "dimension"])? {
        None if !op.call.version().is_legacy() => Ok((x.reshape(0, &[Size::Known(-1)])?, 0)),
        axis => Ok((x.clone(), axis.unwrap_or(0))),
    }
}

fn keeps_axes(op: &Operation) -> Result<bool> {
    op.flag(&["keepdims", "keep_dims"])
}

pub(super) fn reduce(op: &Operation, x: &Value, operator: &str) -> Result<Value> {
    let x = match operator {
        "ReduceMean" if op.call.version().is_legacy() => x.clone(),
        "ReduceSum" | "ReduceProd" if x.ty == Type::Bool => x.cast(Type::I64),
        "ReduceSum" | "ReduceProd" | "ReduceMax" | "ReduceMin" => x.clone(),
        _ => x.floats(),
    };
    x.reduce(operator, &axes(op, &x)?, keeps_axes(op)?)
}

fn norm(op: &Operation, x: &Value) -> Result<Value> {
    let (order, axes) = (op.named(&["ord"]), axes(op, x)?);
    let operator = match order.map(|order| order.text().map_err(|_| number(&order).ok())) {
        None | Some(Ok("euclidean" | "fro")) => "ReduceL2",
        Some(Err(Some(2.0))) if axes.len() == 1 => "ReduceL2",
        Some(Err(Some(1.0))) if axes.len() == 1 => "ReduceL1",
        _ => return Err(refusal("that order")),
    };
    x.floats().reduce(operator, &axes, keeps_axes(op)?)
}

fn normalize(op: &Operation, x: &Value) -> Result<Value> {
    let (axes, epsilon) = (axes(op, x)?, op.number(&["epsilon"])?);
    match op.number(&["order"])?.unwrap_or(2.0) {
        // TensorFlow's bound is on the square.
        _ if op.call.version() < Version(3, 0) => to_unit_length(x, &axes, epsilon.unwrap_or(1e-12)),
        2.0 => to_unit_length(x, &axes, epsilon.unwrap_or(FUZZ).powi(2)),
        1.0 => Ok(x / x.floats().reduce("ReduceL1", &axes, true)?.zip("Max", epsilon.unwrap_or(FUZZ))),
        _ => Err(refusal("that order")),
    }
}

fn extreme(op: &Operation, x: &Value, operator: &str) -> Result<Value> {
    let ((x, axis), keeps_axis) = (along(op, 1, x)?, keeps_axes(op)?);
    let attributes = [("axis", Setting::Int(axis)), ("keepdims", Setting::Int(keeps_axis.into()))];
    let shape = x.reduce("ReduceMax", &[axis], keeps_axis)?.shape;
    Ok(x.node(operator, &[], &attributes)
        .with_type(Type::I64)
        .with_shape(shape)
        .cast(op.element_type()?.unwrap_or(Type::I64)))
}

fn running_sum(op: &Operation, x: &Value) -> Result<Value> {
    let own = if x.ty == Type::Bool { Type::I64 } else { x.ty };
    let (x, axis) = along(op, 1, &x.cast(op.element_type()?.unwrap_or(own)))?;
    let [exclusive, reverse] =
        ["exclusive", "reverse"].map(|name| op.flag(&[name]).map(|flag| (name, Setting::Int(flag.into()))));
    Ok(x.node("CumSum", &[&x.graph.integer(axis)], &[exclusive?, reverse?]))
}

fn matmul(op: &Operation, a: &Value) -> Result<Value> {
    let turned = |x: Value, names: &[&str]| {
        let flags = names.iter().map(|name| op.flag(&[name])).collect::<Result<Vec<_>>>()?;
        if flags.contains(&true) { x.move_axis(-1, -2) } else { Ok(x) }
    };
    let a = turned(a.clone(), &["transpose_a", "adjoint_a", "adj_x"])?;
    Ok(a.matmul(&turned(op.operand(1, &["b", "x2"])?, &["transpose_b", "adjoint_b", "adj_y"])?))
}

/// Keras 2 does not save its operands.
fn einsum(op: &Operation) -> Result<Vec<Value>> {
    let equation = op.named(&["subscripts"]).ok_or_else(|| refusal("no operands in the file"))?;
    Ok(vec![contract(
        equation.text()?,
        &op.positional.iter().map(|operand| op.value(operand)).collect::<Result<Vec<_>>>()?,
    )?])
}
