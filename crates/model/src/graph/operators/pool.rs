//! Pooling.

use recurra_kernels::{Binary, Reduction};

use super::conv::{channels_first, declared_window, image, margins};
use super::{NodeCall, Operator, one};
use crate::Result;
use crate::graph::tensor::Tensor;
use crate::graph::trace::Planner;
use crate::graph::trace::window::Window;

pub(super) const OPERATORS: &[Operator] = &[
    // `storage_order` is for the indices, which are not given.
    one("MaxPool", 1, "auto_pad ceil_mode dilations kernel_shape pads storage_order strides", |planner, call| {
        let (window, _, margins) = geometry(planner, call)?;
        let image = image(planner, call.input(0)?, &margins, f32::NEG_INFINITY)?;
        Ok(channels_first(&planner.pool(&image, &window, Reduction::Max)?))
    }),
    one("AveragePool", 1, "auto_pad ceil_mode count_include_pad dilations kernel_shape pads strides", average),
    one("GlobalMaxPool", 1, "", |planner, call| {
        let x = call.input(0)?.expect_rank(2)?;
        planner.reduce(Reduction::Max, x, &Vec::from_iter(2..x.rank()))
    }),
    one("GlobalAveragePool", 1, "", |planner, call| {
        let x = call.input(0)?.expect_rank(2)?;
        planner.mean(x, &Vec::from_iter(2..x.rank()))
    }),
];

type Margins = Vec<[i64; 2]>;

/// The window, the padding that was asked for, and that with the room for a last window which hangs over.
fn geometry(planner: &Planner, call: &NodeCall) -> Result<(Window, Margins, Margins)> {
    let (x, window) = (call.input(0)?, declared_window(call.node)?);
    let pads = margins(planner, call.node, &window, x)?;
    let mut margins = pads.clone();
    if call.node.flag("ceil_mode", false)? {
        for (axis, [before, after]) in margins.iter_mut().enumerate() {
            let (end, stride) = (*before + x.shape[axis + 2] as i64, window.strides[axis] as i64);
            let room = end + *after - window.reach(axis);
            let overhang = (-room).rem_euclid(stride);
            // No window starts in the padding at the end.
            if planner.is_for_stream {
                *after = (*after + stride - 1).min(window.reach(axis) - 1).max(*after);
            } else if room + overhang < end {
                *after += overhang;
            }
        }
    }
    Ok((window, pads, margins))
}

fn average(planner: &mut Planner, call: &NodeCall) -> Result<Tensor> {
    let (x, (window, pads, margins)) = (call.input(0)?, geometry(planner, call)?);
    let padded = image(planner, x, &margins, 0.0)?;
    let sums = planner.pool(&padded, &window, Reduction::Sum)?;

    let counts_padding = call.node.flag("count_include_pad", false)?;
    if margins == pads && (counts_padding || pads.iter().all(|&pads| pads == [0; 2])) {
        let taps = window.taps.iter().product::<usize>();
        return Ok(channels_first(&planner.zip_scalar(Binary::Div, &sums, taps as f32)?));
    }
    // Pooling ones gives the divisors. They are a constant, but for a stream, where they must follow the signal.
    let ones = match planner.is_for_stream && x.len() > 0 {
        true => planner.each(x.ty, &x.slice(1, 0, 1, 1), |_: f32| 1.0_f32)?,
        false => Tensor::scalar(1.0).broadcast(&[&[1, 1], &x.shape[2..]].concat())?,
    };
    let counted = image(planner, &ones, &pads, counts_padding.into())?;
    let overhangs: Margins = margins.iter().zip(&pads).map(|(margin, pad)| [0, margin[1] - pad[1]]).collect();
    let counted = image(planner, &channels_first(&counted), &overhangs, 0.0)?;
    let counts = planner.pool(&counted, &window, Reduction::Sum)?;
    Ok(channels_first(&planner.zip(Binary::Div, &sums, &counts)?))
}
