//! Convolutions, and the attributes that they share with pooling.

use std::borrow::Cow;

use recurra::Activation;

use super::{NodeCall, Operator, one, quantize};
use crate::array::zeros;
use crate::graph::element::Type;
use crate::graph::filter::{Filter, Plain};
use crate::graph::ir::{Node, invalid_attribute, required};
use crate::graph::tensor::{Tensor, check_shape, size, sizes};
use crate::graph::trace::Planner;
use crate::graph::trace::window::Window;
use crate::graph::trace::winograd::tiled_extent;
use crate::{Error, Result};

pub(crate) const ATTRIBUTES: &str = "auto_pad dilations group kernel_shape pads strides";

pub(super) const OPERATORS: &[Operator] = &[
    one("Conv", 3, ATTRIBUTES, |planner, call| convolve(planner, call, call.input(0)?)),
    one("ConvInteger", 4, ATTRIBUTES, |planner, call| {
        let x = quantize::centre(planner, call.input(0)?, call.optional(2), 1)?;
        let sums = convolve(planner, call, &x)?;
        planner.integers(&sums, Type::I32)
    }),
    one(
        "ConvTranspose",
        3,
        "auto_pad dilations group kernel_shape output_padding output_shape pads strides",
        transpose,
    ),
];

/// An attribute of `len` sizes, each of which is `least` by default.
pub(super) fn list(node: &Node, name: &str, len: usize, least: usize) -> Result<Vec<usize>> {
    let Some(given) = node.ints(name)?.filter(|given| !given.is_empty()) else { return Ok(vec![least; len]) };
    let valid = sizes(name, given).ok().filter(|sizes| sizes.len() == len && sizes.iter().all(|&size| size >= least));
    valid.ok_or_else(|| {
        invalid_attribute(name, format_args!("{len} sizes of at least {least}"), format_args!("{given:?}"))
    })
}

pub(super) fn window(node: &Node, taps: &[usize]) -> Result<Window> {
    let [strides, dilations] = ["strides", "dilations"].map(|name| list(node, name, taps.len(), 1));
    Ok(Window { taps: taps.to_vec(), strides: strides?, dilations: dilations? })
}

/// The window that the attributes alone describe.
pub(super) fn declared_window(node: &Node) -> Result<Window> {
    let rank = required("kernel_shape", node.ints("kernel_shape"))?.len();
    window(node, &list(node, "kernel_shape", rank, 1)?)
}

#[derive(Clone, Copy, PartialEq)]
enum AutoPad {
    Explicit,
    Valid,
    /// An odd place of padding goes at the end, or else at the start.
    Same {
        upper: bool,
    },
}

fn auto_pad(node: &Node) -> Result<AutoPad> {
    use AutoPad::{Explicit, Same, Valid};
    let modes = [
        ("NOTSET", Explicit),
        ("VALID", Valid),
        ("SAME_UPPER", Same { upper: true }),
        ("SAME_LOWER", Same { upper: false }),
    ];
    node.choice("auto_pad", &modes)
}

/// A transposed convolution's `total` is negative if its stride exceeds its window, and places are then added.
fn halves(total: i64, upper: bool) -> [i64; 2] {
    let half = total.div_euclid(2);
    if upper { [half, total - half] } else { [total - half, half] }
}

/// The size of each spatial axis of `x`, which must have as many as the window.
fn extents<'a>(x: &'a Tensor, window: &Window) -> Result<&'a [usize]> {
    let rank = window.taps.len();
    let extents = x.expect_type(Type::Float)?.shape.get(2..).filter(|extents| extents.len() == rank);
    extents.ok_or_else(|| Error::shape("its input", format_args!("of {} axes, to suit its window", rank + 2), &x.shape))
}

/// The padding before and after each spatial axis of `x`.
pub(super) fn margins(planner: &Planner, node: &Node, window: &Window, x: &Tensor) -> Result<Vec<[i64; 2]>> {
    let (extents, mode) = (extents(x, window)?, auto_pad(node)?);
    let pads = list(node, "pads", 2 * extents.len(), 0)?;
    let margin = |(axis, &extent): (usize, &usize)| match mode {
        AutoPad::Explicit => [pads[axis] as i64, pads[extents.len() + axis] as i64],
        AutoPad::Valid => [0; 2],
        AutoPad::Same { upper } => {
            let (extent, stride) = (extent as i64, window.strides[axis] as i64);
            let [before, after] = halves(((extent - 1) / stride * stride + window.reach(axis) - extent).max(0), upper);
            // With the most that any length needs, the windows are the same.
            [before, if planner.is_for_stream { window.reach(axis) - 1 - before } else { after }]
        }
    };
    Ok(extents.iter().enumerate().map(margin).collect())
}

/// `[N, C, spatial..]` as a padded image.
pub(super) fn image(planner: &mut Planner, x: &Tensor, margins: &[[i64; 2]], fill: f32) -> Result<Tensor> {
    planner.pad(&x.move_axis(1, x.rank() - 1), &image_margins(margins), &Tensor::scalar(fill))
}

fn image_margins(spatial: &[[i64; 2]]) -> Vec<[i64; 2]> {
    [&[[0; 2]], spatial, &[[0; 2]]].concat()
}

pub(super) fn channels_first(image: &Tensor) -> Tensor {
    image.move_axis(image.rank() - 1, 1)
}

fn check_channels(x: &Tensor, filter: &Filter) -> Result<()> {
    let channels = filter.groups * filter.channels;
    if x.shape[1] == channels {
        return Ok(());
    }
    Err(Error::shape("its input", format_args!("with the {channels} channels of its weights"), &x.shape))
}

fn convolve(planner: &mut Planner, call: &NodeCall, x: &Tensor) -> Result<Tensor> {
    let filter = call.filter(planner, weights)?;
    let window = window(call.node, &filter.taps)?;
    let margins = margins(planner, call.node, &window, x)?;
    check_channels(x, &filter)?;
    let result = filtered(planner, call, (x, margins), &window, &filter)?;
    let shape = [&result.shape[..x.rank() - 1], &[filter.groups * filter.outputs]].concat();
    Ok(channels_first(&planner.reshape(&result, &shape)?))
}

/// Pads `x` and convolves it, in the fastest way that suits them. The result is `[N, positions..]`, and then its
/// channels along one axis or two.
fn filtered(
    planner: &mut Planner,
    call: &NodeCall,
    (x, mut margins): (&Tensor, Vec<[i64; 2]>),
    window: &Window,
    filter: &Filter,
) -> Result<Tensor> {
    // No amp model takes the first two ways, so a build for those alone leaves them out.
    if cfg!(feature = "operators")
        && let Some((codes, layers)) = call.integer_factors(planner, &x.move_axis(1, x.rank() - 1), filter)?
    {
        return planner.convolve_codes(&codes, &image_margins(&margins), window, &layers);
    }
    let (forms, layer) = (&call.graph.forms, call.node.layer.unwrap_or(u32::MAX));
    if cfg!(feature = "operators")
        && let Some(free) = forms.free_axes.get(&layer)
    {
        let room = |axis: usize| x.shape[axis + 2] as i64 + margins[axis][0] + margins[axis][1] - window.reach(axis);
        let size = |axis: usize| Some(usize::try_from(room(axis)).ok()? / window.strides[axis] + 1);
        let is_free = |axis: usize| free[axis] && (!forms.may_be_fed || margins[axis].iter().all(|&margin| margin > 0));
        let sizes = Vec::from_iter((0..free.len()).map(|axis| size(axis).filter(|_| is_free(axis))));
        if let Some(tiling) = filter.tiling(window, &sizes) {
            let (sizes, tiled) = (
                Vec::from_iter(sizes.iter().map(|size| size.unwrap_or(0))),
                forms.tiled(layer, filter, &tiling, planner.target)?,
            );
            for (axis, winograd) in tiling.iter().enumerate().filter_map(|(axis, own)| Some((axis, (*own)?))) {
                margins[axis][1] = tiled_extent(window, axis, winograd, sizes[axis]) as i64
                    - x.shape[axis + 2] as i64
                    - margins[axis][0];
            }
            let image = image(planner, x, &margins, 0.0)?;
            return planner.convolve_tiles((&image, &sizes), window, (&tiling, &tiled), filter.activation);
        }
    }
    let image = image(planner, x, &margins, 0.0)?;
    planner.convolve(&image, window, filter)
}

/// The checked weights of any convolution, and its groups.
fn kernel<'a>(call: &'a NodeCall) -> Result<(&'a Tensor, usize)> {
    let (w, groups) =
        (call.input(1)?.expect_rank(3)?, size("attribute `group`", call.node.int("group")?.unwrap_or(1))?);
    if w.len() == 0 || !w.shape[0].is_multiple_of(groups) {
        return Err(Error::shape(
            "its weights",
            format_args!("with no empty axis, that makes {groups} groups"),
            &w.shape,
        ));
    }
    match call.node.ints("kernel_shape")?.filter(|taps| !taps.is_empty()) {
        Some(taps) if sizes("a size", taps)? != w.shape[2..] => {
            Err(Error::shape("its weights", format_args!("that ends in its `kernel_shape`, {taps:?}"), &w.shape))
        }
        _ => Ok((w, groups)),
    }
}

fn bias(planner: &mut Planner, bias: Option<&Tensor>, outputs: usize) -> Result<Vec<f32>> {
    bias.map_or_else(|| zeros(&[outputs]), |bias| planner.floats(bias.expect_shape("its bias", &[outputs])?))
}

pub(crate) fn weights(planner: &mut Planner, call: &NodeCall) -> Result<Filter<Plain>> {
    let (w, groups) = kernel(call)?;
    let (w, b) = match call.node.operator.as_str() {
        "ConvInteger" => (quantize::centre(planner, w, call.optional(3), 0)?, None),
        _ => (w.clone(), call.optional(2)),
    };
    let form = Plain { weights: planner.floats(&w.move_axis(1, w.rank() - 1))?, bias: bias(planner, b, w.shape[0])? };
    let (taps, channels, outputs) = (w.shape[2..].to_vec(), w.shape[1], w.shape[0] / groups);
    Ok(Filter { taps, groups, channels, outputs, activation: Activation::Identity, form })
}

/// A transposed convolution of stride `s` is an ordinary one of stride 1, whose outputs are the `s` *phases* of the
/// result: place `q s + p` sums input `q - u` times the tap that lies `u s + p` from the first. This is that one's
/// window. Nothing is scattered, and no zeros are put between the inputs.
fn phase_window(window: &Window) -> Result<Window> {
    let (mut taps, mut dilations) = (window.taps.clone(), window.dilations.clone());
    for (axis, &stride) in window.strides.iter().enumerate().filter(|&(_, &stride)| stride > 1) {
        (taps[axis], dilations[axis]) = (size("the reach of its window", window.reach(axis))?.div_ceil(stride), 1);
    }
    Ok(Window { strides: vec![1; taps.len()], taps, dilations })
}

/// Each group's outputs are `[phases.., channels]`.
pub(crate) fn transposed_weights(planner: &mut Planner, call: &NodeCall) -> Result<Filter<Plain>> {
    let (w, groups) = kernel(call)?;
    let (window, channels, members) = (window(call.node, &w.shape[2..])?, w.shape[0] / groups, w.shape[1]);
    let taps = phase_window(&window)?.taps;
    let shape = [&[groups], &window.strides[..], &[members], &taps, &[channels]].concat();
    check_shape(&shape)?;

    // The phase that each of its taps belongs to, and its place there.
    let mut places = vec![(0, 0)];
    for (axis, (&stride, &len)) in window.strides.iter().zip(&taps).enumerate() {
        let step = if stride > 1 { window.dilations[axis] } else { 1 };
        let along = |(phase, place): (usize, usize)| {
            let offsets = (0..window.taps[axis]).map(move |tap| tap * step);
            offsets.map(move |offset| (phase * stride + offset % stride, place * len + len - 1 - offset / stride))
        };
        places = places.into_iter().flat_map(along).collect();
    }
    let (phases, area) = (window.strides.iter().product::<usize>(), taps.iter().product::<usize>());
    let mut weights = zeros(&shape)?;
    for (index, kernel) in planner.floats(w)?.chunks_exact(places.len()).enumerate() {
        let (group, channel, member) = (index / members / channels, index / members % channels, index % members);
        for (&weight, &(phase, place)) in kernel.iter().zip(&places) {
            weights[(((group * phases + phase) * members + member) * area + place) * channels + channel] = weight;
        }
    }
    let bias = in_each_phase(&bias(planner, call.optional(2), groups * members)?, groups, phases);
    let form = Plain { weights, bias };
    Ok(Filter { taps, groups, channels, outputs: phases * members, activation: Activation::Identity, form })
}

/// A value for each channel of a result, as one for each output of its filter.
pub(crate) fn in_each_phase(values: &[f32], groups: usize, phases: usize) -> Vec<f32> {
    values.chunks(values.len() / groups).flat_map(|group| group.repeat(phases)).collect()
}

fn transpose(planner: &mut Planner, call: &NodeCall) -> Result<Tensor> {
    let (node, x, filter): (_, _, Cow<Filter>) = (call.node, call.input(0)?, call.filter(planner, transposed_weights)?);
    // Packing records the size of the weights in the attribute.
    let window =
        call.optional(1).map_or_else(|| declared_window(node), |_| window(node, &kernel(call)?.0.shape[2..]))?;
    let (phased, extents) = (phase_window(&window)?, extents(x, &window)?);
    check_channels(x, &filter)?;
    let (rank, phases) = (extents.len(), window.strides.iter().copied().fold(1, usize::saturating_mul));
    if phased.taps != filter.taps || !filter.outputs.is_multiple_of(phases) {
        return Err(super::foreign_layer());
    }

    let (mode, pads, extra) =
        (auto_pad(node)?, list(node, "pads", 2 * rank, 0)?, list(node, "output_padding", rank, 0)?);
    // Some writers put the rows and the channels in it too.
    let wanted = node.ints("output_shape")?.filter(|shape| !shape.is_empty());
    let wanted = wanted.map(|shape| if shape.len() == rank + 2 { &shape[2..] } else { shape });
    if let Some(shape) = wanted.filter(|shape| shape.len() != rank) {
        return Err(invalid_attribute("output_shape", format_args!("{rank} sizes"), format_args!("{shape:?}")));
    }
    let (mut margins, mut crops) = (Vec::new(), Vec::new());
    for (axis, &extent) in extents.iter().enumerate() {
        let (extent, stride) = (extent as i64, window.strides[axis] as i64);
        let whole = ((extent - 1) * stride + extra[axis] as i64).saturating_add(window.reach(axis));
        let (start, len) = match (wanted.map(|shape| shape[axis]), mode) {
            (wanted, AutoPad::Same { upper }) => {
                let len = wanted.unwrap_or(extent * stride);
                (halves(whole.saturating_sub(len), upper)[0], len)
            }
            // Places that are added go at the end, as in ONNX Runtime and in ONNX's reference.
            (Some(len), _) => (halves(whole.saturating_sub(len).max(0), false)[0], len),
            (None, AutoPad::Valid) => (0, whole),
            (None, AutoPad::Explicit) => (pads[axis] as i64, whole - pads[axis] as i64 - pads[rank + axis] as i64),
        };
        crops.push((start.rem_euclid(stride) as usize, size("a size of its result", len)?));
        let [first, last] = [start, start + len.max(1) - 1].map(|place| place.div_euclid(stride));
        margins.push([phased.reach(axis) - 1 - first, last + 1 - extent]);
    }

    let result = filtered(planner, call, (x, margins), &phased, &filter)?;
    // From [N, q.., group, p.., channel] to [N, (q p).., (group channel)].
    let (outer, members) = (&result.shape[..=rank], filter.outputs / phases);
    let split = planner.reshape(&result, &[outer, &[filter.groups], &window.strides, &[members]].concat())?;
    let pairs = (1..=rank).flat_map(|axis| [axis, rank + 1 + axis]);
    let order: Vec<_> = [0].into_iter().chain(pairs).chain([rank + 1, 2 * rank + 2]).collect();
    let places = outer[1..].iter().zip(&window.strides).map(|(len, stride)| len * stride);
    let shape: Vec<_> = [outer[0]].into_iter().chain(places).chain([filter.groups * members]).collect();
    let whole = planner.reshape(&split.permute(&order), &shape)?;
    let cropped = (1..).zip(crops).fold(whole, |image, (axis, (start, len))| image.slice(axis, start, len, 1));
    Ok(channels_first(&cropped))
}
