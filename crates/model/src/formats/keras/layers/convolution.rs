//! Convolutions. Keras's kernels are `[taps.., inputs, outputs]`, and the graph's images have their channels second.

use super::activation;
use crate::formats::json::Field;
use crate::formats::keras::call::{Call, expect_shape, refusal};
use crate::formats::keras::literal::integers;
use crate::formats::keras::value::{Size, Value};
use crate::graph::ir::{Setting, ints};
use crate::{Dim, Result};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Padding {
    Valid,
    Same,
    Causal,
}

/// How a kernel or a pool slides over each spatial axis.
pub(crate) struct Window {
    pub(crate) taps: Vec<i64>,
    pub(crate) strides: Vec<i64>,
    pub(crate) dilations: Vec<i64>,
    pub(crate) padding: Padding,
}

/// A member that has a size of at least `least` for each of the `rank` axes, or one for all.
pub(super) fn sizes(config: &Field, key: &str, rank: usize, least: i64) -> Result<Option<Vec<i64>>> {
    let Some(field) = config.get(key) else { return Ok(None) };
    let given = integers(&field)?;
    let all = if given.len() == 1 { vec![given[0]; rank] } else { given };
    match all.len() == rank && all.iter().all(|size| (least..1 << 24).contains(size)) {
        true => Ok(Some(all)),
        false => Err(field.invalid(format_args!("{rank} sizes of at least {least}"))),
    }
}

impl Window {
    /// `key` is the member that has its taps.
    pub(crate) fn read(config: &Field, key: &str, rank: usize) -> Result<Self> {
        config.require(key)?;
        let [taps, strides, dilations] = [key, "strides", "dilation_rate"].map(|key| sizes(config, key, rank, 1));
        let taps = taps?.unwrap_or_default();
        let padding = match config.get("padding").map_or(Ok("valid"), |padding| padding.text())? {
            "valid" => Padding::Valid,
            "same" => Padding::Same,
            "causal" => Padding::Causal,
            other => return Err(refusal(format_args!("the padding {other}"))),
        };
        let strides = strides?.unwrap_or_else(|| if key == "pool_size" { taps.clone() } else { vec![1; rank] });
        Ok(Self { taps, strides, dilations: dilations?.unwrap_or_else(|| vec![1; rank]), padding })
    }

    /// One that keeps the size of an image.
    pub(crate) fn centred(taps: Vec<i64>) -> Self {
        Self { strides: vec![1; taps.len()], dilations: vec![1; taps.len()], taps, padding: Padding::Same }
    }

    fn reach(&self, axis: usize) -> i64 {
        (self.taps[axis] - 1) * self.dilations[axis] + 1
    }

    fn attributes(&self) -> Vec<(&'static str, Setting)> {
        vec![("kernel_shape", ints(&self.taps)), ("strides", ints(&self.strides)), ("dilations", ints(&self.dilations))]
    }

    /// A convolution or a pool of an `image`. Its result has that image's rows and channels, until they are changed.
    pub(crate) fn slide(
        &self,
        operator: &str,
        image: &Value,
        operands: &[&Value],
        groups: Option<usize>,
    ) -> Result<Value> {
        let (rank, mut attributes) = (self.taps.len(), self.attributes());
        attributes.extend(groups.map(|groups| ("group", Setting::Int(groups as i64))));
        attributes.extend(match self.padding {
            Padding::Valid => None,
            Padding::Same => Some(("auto_pad", Setting::Text("SAME_UPPER".to_owned()))),
            Padding::Causal => {
                Some(("pads", ints(&Vec::from_iter((0..rank).map(|axis| self.reach(axis) - 1).chain(vec![0; rank])))))
            }
        });
        let mut shape = image.of_rank(rank + 2)?.shape.unwrap_or_default();
        for (axis, dim) in shape[2..].iter_mut().enumerate() {
            let (lost, stride) =
                (if self.padding == Padding::Valid { self.reach(axis) - 1 } else { 0 }, self.strides[axis]);
            if (lost, stride) != (0, 1) {
                *dim = dim.changed(|size| (size - lost + stride - 1) / stride);
            }
        }
        Ok(image.floats().node(operator, operands, &attributes).with_shape(shape))
    }

    /// Checks that a `kernel` has its taps, and gives that as `[last, second last, taps..]`.
    fn arrange(&self, kernel: &Value) -> Result<Value> {
        let taps = self.taps.iter().map(|&taps| Some(taps as usize));
        expect_shape("its kernel", kernel, &Vec::from_iter(taps.chain([None; 2])))?;
        kernel.move_axis(-2, 0)?.move_axis(-1, 0)
    }

    pub(crate) fn convolve(&self, image: &Value, kernel: &Value, bias: Option<&Value>, groups: usize) -> Result<Value> {
        let (weights, outputs) = (self.arrange(kernel)?, kernel.size(-1)?);
        let result = self.slide("Conv", image, &Vec::from_iter([&weights].into_iter().chain(bias)), Some(groups))?;
        result.edited(1, |shape, axis| shape[axis] = Dim::Fixed(outputs))
    }

    /// The kernel is `[taps.., channels, multiplier]`.
    fn convolve_each(&self, image: &Value, kernel: &Value, bias: Option<&Value>) -> Result<Value> {
        let merged = kernel.reshape(self.taps.len(), &[Size::Known(1), Size::Known(-1)])?;
        self.convolve(image, &merged, bias, kernel.size(-2)?)
    }
}

/// Gives `layer` its input with the channels second, and puts them back in its result.
pub(super) fn on_image(call: &Call, x: &Value, layer: impl FnOnce(&Value) -> Result<Value>) -> Result<Value> {
    if call.is_channels_first() { layer(x) } else { layer(&x.move_axis(-1, 1)?)?.move_axis(1, -1) }
}

/// As [`on_image`], and then the activation. That follows the product at once where it can, so that the two fuse.
fn activated(call: &Call, x: &Value, layer: impl FnOnce(&Value) -> Result<Value>) -> Result<Value> {
    let activate = |sums: Value| activation::configured(call, "activation", &sums);
    match activation::is_pointwise(call) {
        true => on_image(call, x, |image| activate(layer(image)?)),
        false => activate(on_image(call, x, layer)?),
    }
}

pub(super) fn plain(call: &Call, x: &Value, rank: usize) -> Result<Value> {
    let (window, ([kernel], bias)) =
        (Window::read(call.config(), "kernel_size", rank)?, call.kernels(&call.weights.paths)?);
    let groups = call.config().get("groups").map_or(Ok(1), |groups| groups.size())?;
    activated(call, x, |image| window.convolve(image, &kernel, bias.as_ref(), groups))
}

pub(super) fn depthwise(call: &Call, x: &Value, rank: usize) -> Result<Value> {
    let (window, ([kernel], bias)) =
        (Window::read(call.config(), "kernel_size", rank)?, call.kernels(&call.weights.paths)?);
    activated(call, x, |image| window.convolve_each(image, &kernel, bias.as_ref()))
}

pub(super) fn separable(call: &Call, x: &Value, rank: usize) -> Result<Value> {
    let window = Window::read(call.config(), "kernel_size", rank)?;
    let ([each, across], bias) = call.kernels(&call.weights.paths)?;
    let point = Window::centred(vec![1; rank]);
    activated(call, x, |image| point.convolve(&window.convolve_each(image, &each, None)?, &across, bias.as_ref(), 1))
}

/// Its kernel is `[taps.., outputs, inputs]`.
pub(super) fn transposed(call: &Call, x: &Value, rank: usize) -> Result<Value> {
    let (window, ([kernel], bias)) =
        (Window::read(call.config(), "kernel_size", rank)?, call.kernels(&call.weights.paths)?);
    let extra = sizes(call.config(), "output_padding", rank, 0)?;
    // What is cut from the two ends of the whole result together. If that is negative, places are added at the end.
    let cut = |axis: usize| match (window.padding, extra.as_ref().map(|extra| extra[axis])) {
        (Padding::Same, Some(extra)) => window.reach(axis) / 2 * 2 - extra,
        (Padding::Same, None) => window.reach(axis) - window.strides[axis],
        (_, Some(extra)) => -extra,
        (_, None) => (window.reach(axis) - window.strides[axis]).min(0),
    };
    let list = |part: fn(i64) -> i64| Vec::from_iter((0..rank).map(|axis| part(cut(axis))));
    let pads = [list(|cut| cut.max(0) / 2), list(|cut| (cut.max(0) + 1) / 2)].concat();
    let mut attributes = window.attributes();
    attributes.extend([("pads", ints(&pads)), ("output_padding", ints(&list(|cut| (-cut).max(0))))]);
    activated(call, x, |image| {
        let (weights, mut shape) = (window.arrange(&kernel)?, image.dims()?.to_vec());
        shape[1] = Dim::Fixed(kernel.size(-2)?);
        for (axis, dim) in shape[2..].iter_mut().enumerate() {
            *dim = dim.changed(|size| (size - 1) * window.strides[axis] + window.reach(axis) - cut(axis));
        }
        let operands = Vec::from_iter([&weights].into_iter().chain(&bias));
        Ok(image.floats().node("ConvTranspose", &operands, &attributes).with_shape(shape))
    })
}
