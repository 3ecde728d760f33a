//! Operations that compute.

use std::f32::consts::PI;

use super::Form::{Binary, General, Map, Reduce, Several, Unary, Zip};
use super::{Operation, Table};
use crate::Result;
use crate::formats::keras::call::refusal;
use crate::formats::keras::layers::activation::{softmax, with_alpha};
use crate::formats::keras::layers::normalization::{FUZZ, to_unit_length, variance};
use crate::formats::keras::literal::{number, type_name};
use crate::formats::keras::value::{Size, Value, contract};
use crate::formats::keras::version::Version;
use crate::graph::element::Type;
use crate::graph::ir::Setting;

pub(super) const CASTS: &str = "cast convert_to_tensor";

pub(super) const OPERATIONS: Table = &[
    ("add add_v2", Zip("Add")),
    ("bias_add", General(add_bias)),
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
    ("log1p", Map("Log1p")),
    ("expm1", Map("Expm1")),
    ("arcsinh asinh", Map("Asinh")),
    ("arccosh acosh", Map("Acosh")),
    ("arctanh atanh", Map("Atanh")),
    ("arctan2 atan2", Binary(angle)),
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
    ("softmax", General(|op, x| softmax(x, &softmax_axes(op, x)?))),
    ("log_softmax", General(log_softmax)),
    ("clip clip_by_value", General(clip)),
    (
        "where where_v2 select_v2",
        General(|op, x| Ok(x.select(op.operand(1, &["x", "x1"])?, op.operand(2, &["y", "x2"])?))),
    ),
    (CASTS, General(cast)),
    ("nan_to_num", General(replace_non_finite)),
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
    ("dot", General(dot)),
    ("tensordot", General(tensordot)),
    ("average", General(|op, x| reduce(op, &x.floats(), "ReduceMean"))),
    ("moments", Several(moments)),
    ("top_k top_kv2 top_k_v2", Several(top_k)),
    ("diff", General(difference)),
    ("add_n", Several(|op| Ok(Vec::from_iter(op.parts(0)?.into_iter().reduce(|a, b| a + b))))),
    ("einsum", Several(einsum)),
];

fn square(x: &Value) -> Value {
    x * x
}

fn cast(op: &Operation, x: &Value) -> Result<Value> {
    let is_same = op.peek("dtype").is_none_or(|name| type_name(&name) == Some("float32")) && x.ty.is_float();
    Ok(x.cast(op.element_type()?.unwrap_or(x.ty)).with_mask(x.mask.clone().filter(|_| is_same)))
}

fn replace_non_finite(op: &Operation, x: &Value) -> Result<Value> {
    let (nan, high, low) = (op.number(&["nan"])?, op.number(&["posinf"])?, op.number(&["neginf"])?);
    let bounded = x.compare("Equal", f32::NEG_INFINITY).select(low.unwrap_or(f32::MIN), x);
    let bounded = x.compare("Equal", f32::INFINITY).select(high.unwrap_or(f32::MAX), bounded);
    Ok(x.differs(x).select(nan.unwrap_or(0.0), bounded))
}

/// That of the point `(x, y)`. The reciprocal tells the two zeros apart.
fn angle(y: &Value, x: &Value) -> Value {
    let is_negative = |x: &Value| (x + x.map("Reciprocal")).compare("Less", 0.0);
    let turn = is_negative(x).select(is_negative(y).select(-PI, PI), 0.0);
    y.compare("Equal", 0.0).select(y, (y / x).map("Atan")) + turn
}

fn add_bias(op: &Operation, x: &Value) -> Result<Value> {
    // A graph's node has the name of the format in Base64.
    match op.named(&["data_format"]).map_or(Ok("NHWC"), |format| format.text())? {
        "NHWC" | "N...C" | "TkhXQw==" => Ok(x + op.operand(1, &["bias"])?),
        _ => Err(refusal("its channels first")),
    }
}

/// Without an axis, Keras 3 takes all of them and TensorFlow the last.
fn softmax_axes(op: &Operation, x: &Value) -> Result<Vec<i64>> {
    if op.call.version().is_legacy() { Ok(vec![axis(op, -1)?]) } else { axes(op, x) }
}

fn log_softmax(op: &Operation, x: &Value) -> Result<Value> {
    Ok(match &softmax_axes(op, x)?[..] {
        &[axis] => x.floats().node("LogSoftmax", &[], &[("axis", Setting::Int(axis))]),
        axes => x - x.floats().reduce("ReduceLogSumExp", axes, true)?,
    })
}

fn moments(op: &Operation) -> Result<Vec<Value>> {
    let x = op.first()?.floats();
    let (axes, keeps_axes) = (axes(op, &x)?, keeps_axes(op)?);
    Ok(vec![x.reduce("ReduceMean", &axes, keeps_axes)?, variance(&x, &axes, keeps_axes)?])
}

fn top_k(op: &Operation) -> Result<Vec<Value>> {
    let (x, count) = (op.first()?, op.integer(1, &["k"])?.unwrap_or(1));
    op.named(&["sorted", "is_stable"]);
    let shape = x.part(-1, 0, count.max(0) as usize)?.shape;
    let values = x.node("TopK", &[&x.graph.integers(&[count])], &[]).with_shape(shape.clone());
    let indices = x.graph.builder().fresh();
    x.graph.builder().last_node().outputs.push(indices);
    Ok(vec![values, x.graph.value(indices, Type::I64, shape)])
}

fn difference(op: &Operation, x: &Value) -> Result<Value> {
    let (times, axis) = (op.integer(usize::MAX, &["n"])?.unwrap_or(1), axis(op, -1)?);
    if times > 64 {
        return Err(refusal("so high an order"));
    }
    let [later, earlier] = [[Some(Size::Known(1)), None], [None, Some(Size::Known(-1))]];
    (0..times).try_fold(x.clone(), |x, _| Ok(x.slice(axis, later.clone(), 1)? - x.slice(axis, earlier.clone(), 1)?))
}

/// The sums of the products along pairs of `axes`. The result has the other axes of both.
fn sum_over(a: &Value, b: &Value, axes: [&[i64]; 2]) -> Result<Value> {
    let mut terms = [('a'..='h').take(a.rank()?), ('i'..='p').take(b.rank()?)].map(Vec::from_iter);
    for ((term, x), axes) in terms.iter_mut().zip([a, b]).zip(axes) {
        for (&axis, letter) in axes.iter().zip('q'..='z') {
            *term.get_mut(x.axis(axis)?).ok_or_else(|| refusal("over eight axes"))? = letter;
        }
    }
    let kept = String::from_iter(terms.iter().flatten().filter(|&&letter| letter < 'q'));
    let [left, right] = terms.map(String::from_iter);
    contract(&format!("{left},{right}->{kept}"), &[a.clone(), b.clone()])
}

fn dot(op: &Operation, a: &Value) -> Result<Value> {
    let b = op.operand(1, &["x2"])?;
    match (a.rank()?, b.rank()?) {
        (0, _) | (_, 0) => Ok(a * b),
        (_, 1 | 2) => Ok(a.matmul(&b)),
        _ => sum_over(a, &b, [&[-1], &[-2]]),
    }
}

fn tensordot(op: &Operation, a: &Value) -> Result<Value> {
    let (b, axes) = (op.operand(1, &["b", "x2"])?, op.integers(2, &["axes"])?.unwrap_or_else(|| vec![2]));
    match axes[..] {
        [count @ (0..=8)] => sum_over(a, &b, [&Vec::from_iter(-count..0), &Vec::from_iter(0..count)]),
        _ => sum_over(a, &b, axes.split_at(axes.len() / 2).into()),
    }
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
