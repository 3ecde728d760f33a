//! Between floats and their integer codes. A product takes [codes](crate::graph::trace::codes) to the integer tiles if
//! it can, and otherwise multiplies them as floats. Either way its sums are exact below 2^24.

use recurra_kernels::{Binary, Reduction, Unary};

use super::generate::tabulate;
use super::{NodeCall, Operator, one, several};
use crate::Result;
use crate::graph::element::Type;
use crate::graph::ir::{invalid_attribute, required};
use crate::graph::tensor::{Tensor, size};
use crate::graph::trace::Planner;
use crate::graph::trace::codes::Codes;

/// `codes - zero`, as floats. A vector of zeros runs along `axis`.
pub(crate) const CENTRE: &str = "recurra.Centre";
/// Takes the sums of a product of centred codes, and the scales of its two factors. It gives floats, or codes if it
/// also takes their scale and zero. A vector of the second factor's scales runs along `axis`.
pub(crate) const RESCALE: &str = "recurra.Rescale";
/// Takes the codes, scales and any zeros of ONNX Runtime's `MatMulNBits`, and gives its second factor.
pub(crate) const UNPACK: &str = "recurra.Unpack";

pub(super) const OPERATORS: &[Operator] = &[
    // `saturate` is for 8-bit floats.
    one("QuantizeLinear", 3, "axis block_size output_dtype saturate", |planner, call| {
        let (x, axis) = (call.input(0)?, parameter_axis(call)?);
        let declared = call.node.int("output_dtype")?.filter(|&code| code != 0).map(Type::from_code).transpose()?;
        let ty = call.optional(2).map(|zero| zero.ty).or(declared).unwrap_or(Type::U8);
        let scale = along(planner, call.input(1)?, x, axis)?;
        let zero = along(planner, call.optional(2).unwrap_or(&Tensor::number(ty, 0)), x, axis)?;
        quantize(planner, x, &scale, &zero)
    }),
    one("DequantizeLinear", 3, "axis block_size output_dtype", |planner, call| {
        let axis = parameter_axis(call)?;
        dequantize(planner, call.input(0)?, call.input(1)?, call.optional(2), axis)
    }),
    several("DynamicQuantizeLinear", 1, "", |planner, call| {
        let (x, axes) = (call.input(0)?, Vec::from_iter(0..call.input(0)?.rank()));
        let [low, high] = [Reduction::Min, Reduction::Max].map(|reduction| {
            let bound = planner.reduce(reduction, x, &axes)?;
            planner.reshape(&bound, &[])
        });
        let (low, high) = (low?, high?);
        let scale = planner.each_pair(Type::Float, [&low, &high], |low, high| levels(low, high).0)?;
        let zero = planner.each_pair(Type::U8, [&low, &high], |low, high| levels(low, high).1 as i64)?;
        Ok(vec![quantize(planner, x, &scale, &zero)?, scale, zero])
    }),
    one(CENTRE, 2, "axis", |planner, call| {
        let axis = if call.optional(1).is_some() { parameter_axis(call)? } else { 0 };
        centre(planner, call.input(0)?, call.optional(1), axis)
    }),
    one(RESCALE, 5, "alpha axis", rescale),
    one(UNPACK, 3, "K N bits block_size", unpack),
];

/// The step and the code of zero, for 256 levels that span zero and the values from `low` to `high`.
pub(crate) fn levels(low: f32, high: f32) -> (f32, f32) {
    let (low, high) = (low.min(0.0), high.max(0.0));
    let scale = if high == low { 1.0 } else { (high - low) / 255.0 };
    (scale, f32::from((-low / scale).round_ties_even() as u8))
}

/// The axis that a scale of several values runs along.
fn parameter_axis(call: &NodeCall) -> Result<usize> {
    if call.input(1)?.len() == 1 { Ok(0) } else { call.axis(1) }
}

/// A parameter in the shape of `x`. A vector runs along `axis`.
fn along(planner: &mut Planner, parameter: &Tensor, x: &Tensor, axis: usize) -> Result<Tensor> {
    let shape = match (parameter.len(), parameter.rank()) {
        (1, _) => Vec::new(),
        (len, 1) => [vec![len], vec![1; x.rank().saturating_sub(axis + 1)]].concat(),
        _ => parameter.shape.to_vec(),
    };
    planner.reshape(parameter, &shape)?.broadcast(&x.shape)
}

/// The scales become one factor first, as in ONNX Runtime, so that a sum rounds to the same code.
fn rescale(planner: &mut Planner, call: &NodeCall) -> Result<Tensor> {
    let sums = call.input(0)?;
    let (rows, columns) = (sums.rank().saturating_sub(2), if call.input(2)?.len() == 1 { 0 } else { call.axis(-1)? });
    // Only a product of matrices, which names no axis, may have a scale for each row.
    if call.node.int("axis")?.is_some() {
        [1, 3].into_iter().try_for_each(|index| planner.reshape(call.input(index)?, &[]).map(drop))?;
    }
    let first = planner.zip_scalar(Binary::Mul, call.input(1)?, call.node.float("alpha")?.unwrap_or(1.0))?;
    let [first, second] = [along(planner, &first, sums, rows)?, along(planner, call.input(2)?, sums, columns)?];
    let factor = planner.zip(Binary::Mul, &first, &second)?;
    if call.optional(3).or(call.optional(4)).is_none() {
        return planner.zip(Binary::Mul, sums, &factor);
    }
    let [scale, zero] = [along(planner, call.input(3)?, sums, rows)?, along(planner, call.input(4)?, sums, rows)?];
    let factor = planner.zip(Binary::Div, &factor, &scale)?;
    let steps = planner.zip(Binary::Mul, sums, &factor)?;
    encode(planner, &steps, &zero)
}

fn quantize(planner: &mut Planner, x: &Tensor, scale: &Tensor, zero: &Tensor) -> Result<Tensor> {
    let steps = planner.zip(Binary::Div, x, scale)?;
    encode(planner, &steps, zero)
}

/// The code that is nearest to so many `steps` from `zero`.
fn encode(planner: &mut Planner, steps: &Tensor, zero: &Tensor) -> Result<Tensor> {
    let (least, greatest) = zero.expect_integers()?.ty.limits();
    if is_narrow(zero.ty) {
        let (steps, offset) = (planner.map(Unary::Nearest, steps)?, planner.convert(zero, Type::Float)?);
        let codes = planner.zip(Binary::Add, &steps, &offset)?;
        let codes = planner.map(Unary::Clip(least as f32, greatest as f32), &codes)?;
        return planner.integers(&codes, zero.ty);
    }
    let code =
        move |steps: f32, zero: i64| (steps.round_ties_even() as i64).saturating_add(zero).clamp(least, greatest);
    planner.each_pair(zero.ty, [steps, zero], code)
}

/// Whether floats hold its values, and their differences.
fn is_narrow(ty: Type) -> bool {
    matches!(ty, Type::U8 | Type::I8 | Type::U16 | Type::I16)
}

/// `codes - zero`, as floats.
pub(super) fn centre(planner: &mut Planner, codes: &Tensor, zero: Option<&Tensor>, axis: usize) -> Result<Tensor> {
    decode(planner, codes, None, zero, axis)
}

pub(super) fn dequantize(
    planner: &mut Planner,
    codes: &Tensor,
    scale: &Tensor,
    zero: Option<&Tensor>,
    axis: usize,
) -> Result<Tensor> {
    decode(planner, codes, Some(scale), zero, axis)
}

fn decode(
    planner: &mut Planner,
    codes: &Tensor,
    scale: Option<&Tensor>,
    zero: Option<&Tensor>,
    axis: usize,
) -> Result<Tensor> {
    let ty = codes.expect_integers()?.ty;
    let zero = along(planner, zero.unwrap_or(&Tensor::number(ty, 0)).expect_type(ty)?, codes, axis)?;
    let scale = scale.map(|scale| along(planner, scale, codes, axis)).transpose()?;
    let scaled = |planner: &mut Planner, steps: Tensor| {
        scale.iter().try_fold(steps, |steps, scale| planner.zip(Binary::Mul, &steps, scale))
    };
    if !is_narrow(ty) || codes.is_constant() {
        let steps =
            planner.each_pair(Type::Float, [codes, &zero], |code: i64, zero: i64| code.wrapping_sub(zero) as f32)?;
        return scaled(planner, steps);
    }
    let (values, zero) = (planner.convert(codes, Type::Float)?, planner.convert(&zero, Type::Float)?);
    let steps = planner.zip(Binary::Sub, &values, &zero)?;
    let result = scaled(planner, steps)?;
    let only = |term: &Tensor| (term.compact().len() == 1).then(|| term.view(0, Vec::new(), Vec::new()));
    if let (Type::U8 | Type::I8, Some(zero), Some(scale)) =
        (ty, only(&zero), only(&scale.unwrap_or(Tensor::scalar(1.0))))
    {
        planner.note_codes(&result, Codes { zero, scale, values, is_signed: ty == Type::I8 });
    }
    Ok(result)
}

/// Each of the `N` columns is cut into blocks, which have a scale and a zero each. Bytes are filled from their lowest
/// bit, and a column's zeros start a new one.
fn unpack(planner: &mut Planner, call: &NodeCall) -> Result<Tensor> {
    let [depth, width, block] = ["K", "N", "block_size"].map(|name| size(name, required(name, call.node.int(name))?));
    let (depth, width, block, bits) = (depth?, width?, block?, call.node.int("bits")?.unwrap_or(4));
    if !matches!(bits, 2 | 4 | 8) {
        return Err(invalid_attribute("bits", "2, 4 or 8", bits));
    }
    if block < 16 || !block.is_power_of_two() {
        return Err(invalid_attribute("block_size", "a power of two from 16", block));
    }
    let (blocks, per_byte) = (depth.div_ceil(block), 8 / bits as usize);
    let shifts = tabulate(planner, per_byte, |place| place as i64 * bits)?;
    // The first `len` codes of each column, as floats.
    let columns = |planner: &mut Planner, bytes: &Tensor, len: usize| {
        let bytes = planner.reshape(bytes.expect_type(Type::U8)?, &[width, len.div_ceil(per_byte), 1])?;
        let code = move |byte: i64, shift: i64| (byte >> shift & ((1 << bits) - 1)) as f32;
        let codes = planner.each_pair(Type::Float, [&bytes, &shifts], code)?;
        planner.reshape(&codes, &[width, len.next_multiple_of(per_byte)]).map(|codes| codes.slice(1, 0, len, 1))
    };
    let codes = columns(planner, call.input(0)?, blocks * block)?.split_axis(1, &[blocks, block]);
    let zeros = match call.optional(2) {
        None => Tensor::scalar((1 << (bits - 1)) as f32).broadcast(&[width, blocks])?,
        Some(zeros) if zeros.ty.is_float() => zeros.clone(),
        Some(zeros) => columns(planner, zeros, blocks)?,
    };
    let [scales, zeros] = [call.input(1)?, &zeros].map(|values| planner.reshape(values, &[width, blocks, 1]));
    let steps = planner.zip(Binary::Sub, &codes, &zeros?)?;
    let weights = planner.zip(Binary::Mul, &steps, &scales?)?;
    Ok(planner.reshape(&weights, &[width, blocks * block])?.slice(1, 0, depth, 1).permute(&[1, 0]))
}
