//! Convolutions, pooling and resizing. TFLite has its channels last and ONNX second, but a transpose moves nothing.

use super::{Builtin, one};
use crate::formats::tflite::call::Call;
use crate::graph::element::Type;
use crate::graph::ir::{ABSENT, Id, Setting, ints};
use crate::{Error, Result};

/// Where an operator has each setting among its options. The first is always the padding.
pub(super) struct Convolution {
    /// For each spatial axis, outermost first.
    pub(super) strides: &'static [usize],
    pub(super) dilations: &'static [usize],
    activation: usize,
    /// The axes of its weights, in ONNX's order.
    pub(super) order: &'static [i64],
}

pub(super) const CONV: Convolution =
    Convolution { strides: &[2, 1], dilations: &[5, 4], activation: 3, order: &[0, 3, 1, 2] };
pub(super) const DEPTHWISE: Convolution =
    Convolution { dilations: &[6, 5], activation: 4, order: &[3, 0, 1, 2], ..CONV };
const TRANSPOSED: Convolution = Convolution { dilations: &[], order: &[3, 0, 1, 2], ..CONV };
const VOLUME: Convolution =
    Convolution { strides: &[1, 3, 2], dilations: &[5, 7, 6], activation: 4, order: &[4, 3, 0, 1, 2] };

pub(super) const OPERATORS: &[Builtin] = &[
    one("CONV_2D", |call| CONV.lower(call)).options(1, 7),
    one("DEPTHWISE_CONV_2D", |call| DEPTHWISE.lower(call)).options(2, 7),
    one("CONV_3D", |call| VOLUME.lower(call)).options(106, 8),
    one("TRANSPOSE_CONV", |call| TRANSPOSED.lower_transposed(call)).options(49, 5),
    one("CONV_3D_TRANSPOSE", |call| VOLUME.lower_transposed(call)).options(106, 8),
    one("MAX_POOL_2D", |call| pool(call, "MaxPool")).options(5, 6),
    one("AVERAGE_POOL_2D", |call| pool(call, "AveragePool")).options(5, 6),
    one("RESIZE_BILINEAR", resize_bilinear).options(15, 4),
    one("RESIZE_NEAREST_NEIGHBOR", resize_nearest).options(74, 2),
];

/// The members of `Padding`.
const SAME: u8 = 0;
pub(super) const VALID: u8 = 1;

fn channels_second(call: &Call, x: Id, axes: usize) -> Id {
    call.transpose(x, &Vec::from_iter([0, axes as i64 + 1].into_iter().chain(1..=axes as i64)))
}

fn channels_last(call: &Call, x: Id, axes: usize) -> Id {
    call.transpose(x, &Vec::from_iter([0].into_iter().chain(2..axes as i64 + 2).chain([1])))
}

/// These fields of the options, each of which is `default` if it is left out.
pub(super) fn settings(call: &Call, fields: &[usize], default: i32) -> Result<Vec<i64>> {
    fields.iter().map(|&field| call.options.int_or(field, default)).collect()
}

fn auto_pad(call: &Call) -> Result<(&'static str, Setting)> {
    match call.options.byte(0)? {
        SAME => Ok(("auto_pad", Setting::Text("SAME_UPPER".to_owned()))),
        VALID => Ok(("auto_pad", Setting::Text("VALID".to_owned()))),
        other => Err(Error::invalid("its padding", "SAME or VALID", other)),
    }
}

impl Convolution {
    fn lower(&self, call: &Call) -> Result<Id> {
        self.convolve(call, call.input(0)?, &settings(call, self.dilations, 1)?)
    }

    /// Applies the operator to `x`, with these `dilations` in the place of its own.
    pub(super) fn convolve(&self, call: &Call, x: Id, dilations: &[i64]) -> Result<Id> {
        // The groups follow from the shapes. If the file lacks that of the input, planning finds any mismatch.
        let (axes, kernel) = (self.strides.len(), &call.info(1)?.shape);
        let [outputs, members] =
            [0, 1].map(|axis| kernel.get(self.order[axis] as usize).map_or(1, |&size| size.max(1)));
        let groups = match call.info(0)?.signature.last() {
            Some(Some(channels)) => channels / members,
            _ if call.operator.name == "DEPTHWISE_CONV_2D" => outputs / call.options.int(3)?.max(1) as usize,
            _ => 1,
        };
        let attributes = [
            auto_pad(call)?,
            ("strides", ints(&settings(call, self.strides, 0)?)),
            ("dilations", ints(dilations)),
            ("group", Setting::Int(groups as i64)),
        ];
        let inputs = [channels_second(call, x, axes), call.transpose(call.weights(1)?, self.order), call.optional(2)?];
        Ok(channels_last(call, call.activate(call.node_with("Conv", &inputs, &attributes), self.activation)?, axes))
    }

    /// It takes the shape of its result, the weights, `x` and a bias. Of what the whole result has too much, the
    /// smaller half is cut from the start. What it has too little is added at the end.
    fn lower_transposed(&self, call: &Call) -> Result<Id> {
        auto_pad(call)?;
        let (axes, strides, dilations) =
            (self.strides.len(), settings(call, self.strides, 0)?, settings(call, self.dilations, 1)?);
        let inputs = [channels_second(call, call.input(2)?, axes), call.transpose(call.weights(1)?, self.order)];
        let whole =
            call.node_with("ConvTranspose", &inputs, &[("strides", ints(&strides)), ("dilations", ints(&dilations))]);
        let whole = channels_last(call, whole, axes);

        let [found, wanted] = [call.node("Shape", &[whole]), call.sizes(0)?].map(|all| call.slice(all, 0, [1, -1]));
        let lack = call.node("Sub", &[wanted, found]);
        let before = call.node("Div", &[call.node("Min", &[lack, call.vector(&[0])]), call.vector(&[2])]);
        let margins = call.concat(&[before, call.node("Sub", &[lack, before])], 0);
        let y = call.node("Pad", &[whole, margins, ABSENT, call.vector(&Vec::from_iter(1..=axes as i64))]);
        call.activate(call.biased(y, 3)?, self.activation)
    }
}

fn pool(call: &Call, operator: &str) -> Result<Id> {
    let [strides, taps] = [settings(call, &[2, 1], 0)?, settings(call, &[4, 3], 0)?].map(|sizes| ints(&sizes));
    let attributes = [auto_pad(call)?, ("strides", strides), ("kernel_shape", taps)];
    let y = call.node_with(operator, &[channels_second(call, call.input(0)?, 2)], &attributes);
    call.activate(channels_last(call, y, 2), 5)
}

/// `align_corners` and `half_pixel_centers`, from this field on.
fn alignment(call: &Call, field: usize) -> Result<[bool; 2]> {
    match [call.options.flag(field)?, call.options.flag(field + 1)?] {
        [true, true] => Err(Error::invalid("its options", "`align_corners` or `half_pixel_centers`", "both")),
        flags => Ok(flags),
    }
}

fn resize_bilinear(call: &Call) -> Result<Id> {
    let transform = match alignment(call, 2)? {
        [true, _] => "align_corners",
        [_, true] => "half_pixel",
        _ => "asymmetric",
    };
    let [mode, transform] = ["linear", transform].map(|text| Setting::Text(text.to_owned()));
    let attributes = [("mode", mode), ("coordinate_transformation_mode", transform), ("axes", ints(&[1, 2]))];
    Ok(call.node_with("Resize", &[call.input(0)?, ABSENT, ABSENT, call.input(1)?], &attributes))
}

/// The places are computed as in LiteRT, since another order of rounding would pick other neighbours at ties.
fn resize_nearest(call: &Call) -> Result<Id> {
    let ([aligns_corners, is_centred], mut x) = (alignment(call, 0)?, call.input(0)?);
    let (zero, one) = (call.float(0.0), call.float(1.0));
    for axis in 1..=2 {
        let sizes = [call.size(x, axis), call.slice(call.input(1)?, 0, [axis - 1, axis])];
        let [old, new] = sizes.map(|size| call.cast(size, Type::Float));
        let [last, new_last] = [old, new].map(|size| call.node("Sub", &[size, one]));
        let ratio = if aligns_corners { [last, call.node("Max", &[new_last, one])] } else { [old, new] };
        let [before, after] = [is_centred, aligns_corners].map(|is_set| if is_set { call.float(0.5) } else { zero });
        let centres = call.node("Add", &[call.node("Range", &[zero, new, one]), before]);
        let places = call.node("Add", &[call.node("Mul", &[centres, call.node("Div", &ratio)]), after]);
        x = call.along("Gather", &[x, call.cast(call.node("Min", &[places, last]), Type::I64)], axis);
    }
    Ok(x)
}
