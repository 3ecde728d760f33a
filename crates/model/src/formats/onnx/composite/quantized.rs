//! Operators on integer codes. A product sums centred codes, and scales the sums. All others work on the floats that
//! the codes stand for.

use super::{Composite, Expansion, Outcome, composite};
use crate::graph::element::Type;
use crate::graph::ir::{ABSENT, Id, Node, Setting};
use crate::graph::operators::conv;
use crate::graph::operators::quantize::{CENTRE, RESCALE, UNPACK};

const PRODUCT: &str = "a a_scale a_zero_point b b_scale b_zero_point y_scale y_zero_point";
const CONVOLUTION: &str = "x x_scale x_zero_point w w_scale w_zero_point y_scale y_zero_point B?";
const GEMM: &str = "A a_scale a_zero_point B b_scale b_zero_point C? y_scale? y_zero_point?";
const TO_FLOAT: &str = "A B a_scale b_scale a_zero_point? b_zero_point? bias?";
const BLOCKS: &str = "A B scales zero_points? g_idx? bias?";
const UNARY: &str = "X X_scale X_zero_point? Y_scale Y_zero_point?";
const BINARY: &str = "A A_scale A_zero_point? B B_scale B_zero_point? C_scale C_zero_point?";
const WHERE: &str = "condition X x_scale x_zero_point Y y_scale y_zero_point z_scale z_zero_point";
const POOL: &str = "auto_pad ceil_mode channels_last count_include_pad kernel_shape pads strides";

pub(super) const OPERATORS: &[Composite] = &[
    composite("QLinearMatMul", PRODUCT, "", |e| {
        let [a, a_scale, a_zero, b, b_scale, b_zero, scale, zero] = e.inputs();
        let factors = [centre(e, a, a_zero, -2), centre(e, b, b_zero, -1)];
        let sums = e.add("MatMul", &factors, &[]);
        Ok(e.add(RESCALE, &[sums, a_scale, b_scale, scale, zero], &[]))
    }),
    composite("QLinearConv", CONVOLUTION, conv::ATTRIBUTES, |e| {
        let [x, x_scale, x_zero, w, w_scale, w_zero, scale, zero, bias] = e.inputs();
        let operands = [centre(e, x, x_zero, 1), centre(e, w, w_zero, 0), as_floats(e, bias)];
        let sums = e.inherit("Conv", &operands, conv::ATTRIBUTES);
        Ok(e.add(RESCALE, &[sums, x_scale, w_scale, scale, zero], &[("axis", Setting::Int(1))]))
    }),
    composite("com.microsoft.QGemm", GEMM, "alpha transA transB", |e| {
        let [a, a_scale, a_zero, b, b_scale, b_zero, bias, scale, zero] = e.inputs();
        let [rows, columns] = [i64::from(e.flag("transA")?), i64::from(!e.flag("transB")?)];
        let operands = [centre(e, a, a_zero, rows), centre(e, b, b_zero, columns), as_floats(e, bias)];
        let sums = e.inherit("Gemm", &operands, "transA transB");
        Ok(e.inherit(RESCALE, &[sums, a_scale, b_scale, scale, zero], "alpha"))
    }),
    composite("com.microsoft.MatMulIntegerToFloat", TO_FLOAT, "", |e| Ok(product_to_floats(e, e.inputs()))),
    composite("com.microsoft.DynamicQuantizeMatMul", "A B b_scale b_zero_point? bias?", "", |e| {
        let ([x, b, b_scale, b_zero, bias], [a, a_scale, a_zero]) = (e.inputs(), [(); 3].map(|()| e.builder.fresh()));
        e.nodes.push(Node::new(&e.node.name, "DynamicQuantizeLinear", &[x], &[a, a_scale, a_zero]));
        Ok(product_to_floats(e, [a, b, a_scale, b_scale, a_zero, b_zero, bias]))
    }),
    // `accuracy_level` only allows the input to be rounded.
    composite("com.microsoft.MatMulNBits", BLOCKS, "K N accuracy_level bits block_size", product_by_blocks),
    composite("com.microsoft.QuantizeLinear", "x y_scale y_zero_point?", "axis", |e| {
        Ok(e.inherit("QuantizeLinear", &e.inputs::<3>(), "axis"))
    }),
    composite("com.microsoft.DequantizeLinear", "x x_scale x_zero_point?", "axis", |e| {
        Ok(e.inherit("DequantizeLinear", &e.inputs::<3>(), "axis"))
    }),
    composite("com.microsoft.QLinearAdd", BINARY, "", |e| through_floats::<2>(e, "Add", "")),
    composite("com.microsoft.QLinearMul", BINARY, "", |e| through_floats::<2>(e, "Mul", "")),
    composite("com.microsoft.QLinearSigmoid", UNARY, "", |e| through_floats::<1>(e, "Sigmoid", "")),
    composite("com.microsoft.QLinearLeakyRelu", UNARY, "alpha", |e| through_floats::<1>(e, "LeakyRelu", "alpha")),
    composite("com.microsoft.QLinearAveragePool", UNARY, POOL, |e| {
        through_floats::<1>(e, "AveragePool", "auto_pad ceil_mode count_include_pad kernel_shape pads strides")
    }),
    composite("com.microsoft.QLinearGlobalAveragePool", UNARY, "channels_last", |e| {
        through_floats::<1>(e, "GlobalAveragePool", "")
    }),
    composite("com.microsoft.QLinearSoftmax", UNARY, "axis opset", softmax),
    composite("com.microsoft.QLinearWhere", WHERE, "", |e| {
        let inputs = e.inputs::<9>();
        let operands = [inputs[0], dequantize(e, &inputs[1..4]), dequantize(e, &inputs[4..7])];
        let y = e.add("Where", &operands, &[]);
        Ok(quantize(e, y, [inputs[7], inputs[8]]))
    }),
    composite("com.microsoft.QLinearConcat", "Y_scale Y_zero_point X ..", "axis", |e| {
        let parts = Vec::from_iter(e.node.inputs[2..].chunks(3).map(|part| dequantize(e, part)));
        let y = e.inherit("Concat", &parts, "axis");
        Ok(quantize(e, y, e.inputs()))
    }),
];

fn centre(e: &mut Expansion, codes: Id, zero: Id, axis: i64) -> Id {
    e.add(CENTRE, &[codes, zero], &[("axis", Setting::Int(axis))])
}

/// An optional bias of integers, which is on the scale of the sums.
fn as_floats(e: &mut Expansion, bias: Id) -> Id {
    if bias == ABSENT { ABSENT } else { e.add("Cast", &[bias], &[("to", Setting::Int(Type::Float as i64))]) }
}

fn product_to_floats(e: &mut Expansion, [a, b, a_scale, b_scale, a_zero, b_zero, bias]: [Id; 7]) -> Id {
    let factors = [centre(e, a, a_zero, -2), centre(e, b, b_zero, -1)];
    let (sums, scale) = (e.add("MatMul", &factors, &[]), e.add("Mul", &[a_scale, b_scale], &[]));
    let y = e.add("Mul", &[sums, scale], &[]);
    e.plus(y, bias)
}

fn product_by_blocks(e: &mut Expansion) -> Outcome {
    let [a, codes, scales, zeros, ABSENT, bias] = e.inputs() else { return Err("with the input g_idx".into()) };
    let b = e.inherit(UNPACK, &[codes, scales, zeros], "K N bits block_size");
    let y = e.add("MatMul", &[a, b], &[]);
    Ok(e.plus(y, bias))
}

/// The `operand` is codes, their scale and any zero.
fn dequantize(e: &mut Expansion, operand: &[Id]) -> Id {
    e.add("DequantizeLinear", operand, &[])
}

/// Without a zero, the codes have the type of the node's first input.
fn quantize(e: &mut Expansion, y: Id, [scale, mut zero]: [Id; 2]) -> Id {
    if zero == ABSENT {
        let operands = [e.scalar(0.0), e.node.input(0)];
        zero = e.add("CastLike", &operands, &[]);
    }
    e.add("QuantizeLinear", &[y, scale, zero], &[])
}

/// The node's inputs are `N` operands, and then the scale and the zero of its result.
fn through_floats<const N: usize>(e: &mut Expansion, operator: &str, attributes: &str) -> Outcome {
    if e.flag("channels_last")? {
        return Err("with channels_last other than 0".into());
    }
    let inputs = e.inputs::<8>();
    let operands: [_; N] = std::array::from_fn(|index| dequantize(e, &inputs[3 * index..][..3]));
    let y = e.inherit(operator, &operands, attributes);
    Ok(quantize(e, y, [inputs[3 * N], inputs[3 * N + 1]]))
}

fn softmax(e: &mut Expansion) -> Outcome {
    // Version 13 changed what the axis means, and a graph has one version.
    if e.read("opset", Node::int)?.is_none_or(|opset| (opset < 13) != (e.builder.graph.opset < 13)) {
        return Err("with an opset other than the model's".into());
    }
    let [x, x_scale, x_zero, scale, zero] = e.inputs();
    let x = dequantize(e, &[x, x_scale, x_zero]);
    let y = e.inherit("Softmax", &[x], "axis");
    // ONNX Runtime cuts 1 into a whole number of steps.
    let steps = e.add("Reciprocal", &[scale], &[]);
    let steps = e.add("Floor", &[steps], &[]);
    let scale = e.add("Reciprocal", &[steps], &[]);
    Ok(quantize(e, y, [scale, zero]))
}
