//! Spectra, windows and mel filters. A last axis of 1 or 2 holds the real and any imaginary part.

use std::f64::consts::TAU;

use recurra_kernels::Binary;

use super::generate::{coordinates, tabulate};
use super::logic::cast;
use super::{NodeCall, Operator, one};
use crate::graph::element::Type;
use crate::graph::tensor::{Tensor, check_shape, size};
use crate::graph::trace::Planner;
use crate::graph::trace::fourier::Transform;
use crate::{Error, Result};

pub(super) const OPERATORS: &[Operator] = &[
    one("DFT", 3, "axis inverse onesided", dft),
    one("STFT", 4, "onesided", stft),
    one("HannWindow", 1, "output_datatype periodic", |planner, call| window(planner, call, [0.5, 0.5, 0.0])),
    one("BlackmanWindow", 1, "output_datatype periodic", |planner, call| window(planner, call, [0.42, 0.5, 0.08])),
    one("HammingWindow", 1, "alpha beta output_datatype periodic", |planner, call| {
        let [alpha, beta] = if call.graph.opset < 29 { [25.0 / 46.0, 21.0 / 46.0] } else { [0.54, 0.46] };
        let get = |name, default| Ok::<_, Error>(call.node.float(name)?.map_or(default, f64::from));
        window(planner, call, [get("alpha", alpha)?, get("beta", beta)?, 0.0])
    }),
    one("MelWeightMatrix", 5, "output_datatype", mel_filters),
];

/// The size that input `index` gives, if it is there.
fn length(planner: &mut Planner, call: &NodeCall, index: usize, what: &str) -> Result<Option<usize>> {
    call.optional(index).map(|len| size(what, planner.int(len)?)).transpose()
}

fn check_parts(x: &Tensor, transform: Transform) -> Result<()> {
    match (x.shape[x.rank() - 1], transform.is_one_sided, transform.is_inverse) {
        (1 | 2, false, _) | (1, true, false) | (2, true, true) => Ok(()),
        (_, false, _) => Err(Error::shape("its input", "that ends in 1 or 2, for real or complex values", &x.shape)),
        (_, true, false) => Err(Error::shape("its input", "that ends in 1, as `onesided` takes real values", &x.shape)),
        (_, true, true) => Err(Error::shape("its input", "that ends in 2, as a spectrum is complex", &x.shape)),
    }
}

fn dft(planner: &mut Planner, call: &NodeCall) -> Result<Tensor> {
    let x = call.input(0)?.expect_rank(2)?;
    // Version 20 made the axis an input, and changed its default.
    let given = match call.optional(2) {
        Some(axis) => planner.int(axis)?,
        None => call.node.int("axis")?.unwrap_or(if call.graph.opset < 20 { 1 } else { -2 }),
    };
    let (axis, last) = (x.axis(given)?, x.rank() - 2);
    if axis > last {
        return Err(Error::invalid("its axis", "any but the last, which holds the parts of a value", given));
    }
    let (is_inverse, is_one_sided) = (call.node.flag("inverse", false)?, call.node.flag("onesided", false)?);
    let whole = if is_inverse && is_one_sided { 2 * x.shape[axis].saturating_sub(1) } else { x.shape[axis] };
    let transform =
        Transform { len: length(planner, call, 1, "its length")?.unwrap_or(whole), is_inverse, is_one_sided };
    check_parts(x, transform)?;
    Ok(planner.fourier(&x.move_axis(axis, last), None, transform)?.move_axis(last, axis))
}

fn stft(planner: &mut Planner, call: &NodeCall) -> Result<Tensor> {
    let (x, window) = (call.input(0)?, call.optional(2));
    let x = match x.rank() {
        // PyTorch leaves out the last axis of a real signal, and ONNX Runtime takes that.
        2 => x.split_axis(1, &[x.shape[1], 1]),
        3 => x.clone(),
        _ => return Err(Error::shape("its signal", "[rows, samples, parts]", &x.shape)),
    };
    let (hop, samples) = (size("its step", planner.int(call.input(1)?)?)?, x.shape[1]);
    let len = length(planner, call, 3, "its frame's length")?.or(window.map(Tensor::len)).unwrap_or(samples);
    let window = window.map(|window| window.expect_shape("its window", &[len])).transpose()?;
    let transform = Transform { len, is_inverse: false, is_one_sided: call.node.flag("onesided", true)? };
    check_parts(&x, transform)?;
    let Some(room) = samples.checked_sub(len) else {
        return Err(Error::shape("its signal", format_args!("with the {len} samples of a frame"), &x.shape));
    };
    let hops = room.checked_div(hop).ok_or_else(|| Error::invalid("its step", "at least 1", 0))?;
    // The frames are a view, so a stream finds in them a window along time.
    let strides = vec![x.strides[0], x.strides[1] * hop.min(samples), x.strides[1], x.strides[2]];
    planner.fourier(&x.view(0, vec![x.shape[0], hops + 1, len, x.shape[2]], strides), window, transform)
}

fn in_output_type(planner: &mut Planner, call: &NodeCall, y: &Tensor) -> Result<Tensor> {
    cast(planner, y, call.node.int("output_datatype")?.unwrap_or(Type::Float as i64))
}

/// `a - b cos φ + c cos 2φ`, over one period.
fn window(planner: &mut Planner, call: &NodeCall, [a, b, c]: [f64; 3]) -> Result<Tensor> {
    let len = size("its size", planner.int(call.input(0)?)?)?;
    planner.allowance.spend_on::<f32>("a window", len)?;
    let period = len as f64 - if call.node.flag("periodic", true)? { 0.0 } else { 1.0 };
    let window = tabulate(planner, len, |place| {
        let phase = TAU * place as f64 / period;
        (a - b * phase.cos() + c * (2.0 * phase).cos()) as f32
    })?;
    in_output_type(planner, call, &window)
}

/// `[bins, bands]`: triangles whose corners are evenly spaced in mels, and rounded down to bins.
fn mel_filters(planner: &mut Planner, call: &NodeCall) -> Result<Tensor> {
    let bands = size("its number of bands", planner.int(call.input(0)?)?)?;
    let len = size("the length of its transform", planner.int(call.input(1)?)?)?;
    let (rate, bins) = (planner.int(call.input(2)?)? as f64, len / 2 + 1);
    let [low, high] = [planner.float(call.input(3)?)?, planner.float(call.input(4)?)?].map(f64::from);
    let bin = |hertz: f64| ((len + 1) as f64 * hertz / rate).floor();
    if !(rate > 0.0 && 0.0 <= low && low <= high && bin(high) <= bins as f64) {
        let expected = format_args!("in order, from 0 to half the rate of {rate}");
        return Err(Error::invalid("its edges", expected, format_args!("{low} and {high}")));
    }
    check_shape(&[bins, bands])?;

    let [low, high] = [low, high].map(|hertz| 2595.0 * (1.0 + hertz / 700.0).log10());
    // As in ONNX's reference, the last corner stops one step short of the upper edge.
    let mel = |corner: usize| low + corner as f64 * ((high - low) / (bands + 2) as f64);
    let corners = tabulate(planner, bands + 2, |corner| bin(700.0 * (10_f64.powf(mel(corner) / 2595.0) - 1.0)) as i64)?;
    let (places, peaks) = (coordinates(planner, &[bins, 1], 0)?, corners.slice(0, 1, bands, 1));
    // One side of each triangle, which is 1 from the peak on. `towards` is the sign of its slope.
    let mut side = |foot: usize, towards: i64| {
        let ramp = move |bin: i64, foot: i64, peak: i64| match [bin - foot, peak - foot].map(|way| way * towards) {
            [risen, whole] if risen >= whole => Ok(1.0),
            [..=0, _] => Ok(0.0),
            [risen, whole] => Ok(risen as f32 / whole as f32),
        };
        planner.try_each(Type::Float, [&places, &corners.slice(0, foot, bands, 1), &peaks], ramp)
    };
    let (rising, falling) = (side(0, 1)?, side(2, -1)?);
    let filters = planner.zip(Binary::Min, &rising, &falling)?;
    in_output_type(planner, call, &filters)
}
