//! Pooling.

use super::convolution::{Window, on_image, sizes};
use crate::Result;
use crate::formats::keras::call::Call;
use crate::formats::keras::value::Value;

/// The most results along an axis of an adaptive pool, each of which takes nodes of its own.
const MAX_PIECES: usize = 256;

/// The spatial axes of an image that has `rank` of them.
pub(super) fn spatial_axes(call: &Call, rank: usize) -> Vec<i64> {
    (1..=rank as i64).map(|axis| axis + i64::from(call.is_channels_first())).collect()
}

/// An average leaves the padding out, as on TensorFlow and JAX.
pub(super) fn windows(call: &Call, x: &Value, rank: usize, operator: &str) -> Result<Value> {
    let window = Window::read(call.config(), "pool_size", rank)?;
    on_image(call, x, |image| window.slide(operator, image, &[], None))
}

/// Of `n` places, result `i` of `m` takes those from `floor(i n / m)` up to `ceil((i + 1) n / m)`.
pub(super) fn adaptive(call: &Call, x: &Value, rank: usize, operator: &str) -> Result<Value> {
    let field = call.config().require("output_size")?;
    let wanted = sizes(call.config(), "output_size", rank, 1)?.unwrap_or_default();
    if wanted.iter().any(|&size| size as usize > MAX_PIECES) {
        return Err(field.invalid(format_args!("at most {MAX_PIECES}")));
    }
    spatial_axes(call, rank).into_iter().zip(wanted).try_fold(x.floats(), |x, (axis, m)| {
        let (n, m) = (x.size(axis)? as u64, m as u64);
        let window = |i: u64| {
            let (start, end) = (i * n / m, ((i + 1) * n).div_ceil(m));
            x.part(axis, start as usize, (end - start) as usize)?.reduce(operator, &[axis], true)
        };
        Value::concat(&(0..m).map(window).collect::<Result<Vec<_>>>()?, axis)
    })
}

pub(super) fn global(call: &Call, x: &Value, rank: usize, operator: &str) -> Result<Value> {
    x.floats().reduce(operator, &spatial_axes(call, rank), call.config().flag("keepdims", false)?)
}

/// Along one axis, it takes only the steps that are not masked.
pub(super) fn global_average(call: &Call, x: &Value, rank: usize) -> Result<Value> {
    let Some(mask) = call.input_mask().filter(|_| rank == 1) else { return global(call, x, rank, "ReduceMean") };
    if mask.is_handed_on {
        call.version_for_mask();
    }
    let flags = mask.flags.expand_dims(if call.is_channels_first() { 1 } else { 2 })?;
    Ok(global(call, &flags.select(x, 0.0), rank, "ReduceSum")? / global(call, &flags, rank, "ReduceSum")?)
}
