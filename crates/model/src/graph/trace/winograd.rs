//! Winograd's convolution, as ops: a transform along each tiled axis, a product for each point, and the transforms
//! back.
//!
//! ```text
//! image [N, H, W, C] -> [N, H/4, W/4, 6, 6, C] -> 36 products -> [N, H/4, W/4, 6, 6, O] -> [N, H, W, O]
//! ```
//!
//! An output's rounding depends on its place in a tile. So only an axis that no stream cuts is tiled, and the choice
//! depends on no other size. A dilation of `d` interleaves `d` plain convolutions, each with tiles of its own.

use recurra::Activation;
use recurra_kernels::{Arithmetic, Binary, Rows, RowsMut, Target, TileTransform, Unary, Winograd};

use super::Planner;
use super::window::Window;
use crate::Result;
use crate::graph::element::Type;
use crate::graph::filter::Filter;
use crate::graph::forms::{Tiled, Tiling};
use crate::graph::kernel::Kernel;
use crate::graph::nest::Nest;
use crate::graph::op::Op;
use crate::graph::tensor::Tensor;

const TILE: usize = Winograd::TILE;
/// The channels, in and out, that fill the transforms' vectors.
const LEAST_CHANNELS: usize = 16;
/// The multiply-adds that take as long as a transform takes for one value.
const TRANSFORM_COST: f64 = 8.0;
/// The most that it may cost, as a share of the plain convolution's multiply-adds.
const WORTHWHILE: f64 = 0.8;
/// The tiles that repay reading the larger weights: if they stay in the cache, and if they do not.
const LEAST_TILES: [usize; 2] = [8, 32];
const CACHED_WEIGHTS: usize = 1 << 18;

impl Filter {
    /// Whether it could gain by tiles, on some input.
    pub(crate) fn suits_tiles(&self) -> bool {
        let is_plain = self.groups == 1 && self.packed_arithmetic() == Arithmetic::F32;
        is_plain && self.channels.min(self.outputs) >= LEAST_CHANNELS && self.taps.iter().any(|&taps| taps >= 3)
    }

    /// The cheapest tiling, if it is cheaper than none. `sizes` has the places of the result along each axis that is
    /// free.
    pub(crate) fn tiling(&self, window: &Window, sizes: &[Option<usize>]) -> Option<Tiling> {
        let way = |axis: usize| match (sizes[axis], window.strides[axis], self.taps[axis]) {
            (Some(_), 1, 3) => Some(Winograd::Three),
            (Some(_), 1, 4..) => Some(Winograd::Four),
            _ => None,
        };
        // Errors multiply from axis to axis, so only the better way is nested.
        let axes = || (0..sizes.len()).filter(|&axis| way(axis).is_some());
        let pairs =
            axes().flat_map(|first| axes().filter(move |&second| second >= first).map(move |second| [first, second]));
        let pairs =
            pairs.filter(|&[first, second]| first == second || [first, second].map(way) == [Some(Winograd::Three); 2]);
        let tilings = pairs
            .map(|pair| Tiling::from_iter((0..sizes.len()).map(|axis| way(axis).filter(|_| pair.contains(&axis)))));
        let costs = tilings.filter_map(|tiling| Some((self.cost(window, sizes, &tiling)?, tiling)));
        costs.filter(|&(cost, _)| cost <= WORTHWHILE).min_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, tiling)| tiling)
    }

    /// Its time as a share of the plain convolution's, unless there are too few tiles.
    fn cost(&self, window: &Window, sizes: &[Option<usize>], tiling: &Tiling) -> Option<f64> {
        // For each output of the plain convolution: the values in Winograd's domain, and those that transforms write.
        let (mut points, mut written, mut depth, mut tiles) = (1.0, 0.0, self.channels, 1_usize);
        for (axis, (winograd, size)) in tiling.iter().zip(sizes).enumerate() {
            let (size, dilation) = (size.unwrap_or(1), window.dilations[axis]);
            let own = winograd.map_or(size, |_| size.div_ceil(TILE * dilation) * dilation);
            (tiles, depth) =
                (tiles.saturating_mul(own), depth * self.taps[axis].div_ceil(winograd.map_or(1, Winograd::taps)));
            if let Some(winograd) = winograd {
                points *= (own * winograd.points()) as f64 / size as f64;
                written += points;
            }
        }
        let is_cached = tiling.iter().flatten().count() > 1 || self.depth() * self.outputs <= CACHED_WEIGHTS;
        let work =
            points * (depth * self.outputs) as f64 + TRANSFORM_COST * written * (self.channels + self.outputs) as f64;
        (tiles >= LEAST_TILES[usize::from(!is_cached)]).then(|| work / (self.depth() * self.outputs) as f64)
    }
}

/// The places that an image needs along `axis`, for whole tiles that cover so many of the result.
pub(crate) fn tiled_extent(window: &Window, axis: usize, winograd: Winograd, size: usize) -> usize {
    let (dilation, pieces) = (window.dilations[axis], window.taps[axis].div_ceil(winograd.taps()));
    ((size.div_ceil(TILE * dilation) + pieces - 2) * TILE + winograd.points()) * dilation
}

impl Planner {
    /// [`Planner::convolve`] on an image that is [padded to whole tiles](tiled_extent), for a result of these `sizes`.
    pub(crate) fn convolve_tiles(
        &mut self,
        (image, sizes): (&Tensor, &[usize]),
        window: &Window,
        (tiling, tiled): (&Tiling, &Tiled),
        activation: Activation,
    ) -> Result<Tensor> {
        let tiled_axes = Vec::from_iter(
            (1..).zip(tiling).filter_map(|(axis, own)| Some((axis, (*own)?, window.dilations[axis - 1]))),
        );
        let (mut x, spatial) = (image.clone(), image.rank() - 1);
        for &(axis, winograd, dilation) in &tiled_axes {
            let (points, stride, last) = (winograd.points(), x.strides[axis], x.rank() - 1);
            let (mut shape, mut strides) = (x.shape.clone(), x.strides.clone());
            shape.insert(last, points);
            strides.insert(last, stride * dilation);
            shape.replace(axis, &[(x.shape[axis] / dilation - points) / TILE + 1, dilation]);
            strides.replace(axis, &[TILE * dilation * stride, stride]);
            let result = self.variable(Type::Float, &shape)?;
            x = self.transform(x.view(0, shape, strides), result, move |target| {
                TileTransform::of_inputs(target, winograd)
            })?;
            x = self.merge_axes(&x, axis..axis + 2)?;
        }

        let (points, x) = (x.shape[spatial..x.rank() - 1].to_vec(), self.merge_axes(&x, spatial..x.rank())?);
        let pieces = Window {
            taps: tiled.filter.taps.clone(),
            strides: window.strides.clone(),
            dilations: window.dilations.clone(),
        };
        let y = self.convolve(&x, &pieces, &tiled.filter)?;
        let mut y = self.reshape(&y, &[&y.shape[..spatial], &points, &[tiled.filter.outputs]].concat())?;

        for &(axis, winograd, dilation) in tiled_axes.iter().rev() {
            let from = y.split_axis(axis, &[y.shape[axis] / dilation, dilation]);
            let (mut shape, place) = (from.shape.clone(), from.rank() - 2);
            shape.remove(place);
            shape.insert(axis + 1, TILE);
            let result = self.variable(Type::Float, &shape)?.move_axis(axis + 1, place);
            y = self.transform(from, result, move |target| TileTransform::to_outputs(target, winograd))?;
            y = self.merge_axes(&y.move_axis(place, axis + 1), axis..axis + 3)?;
            // The first axis is cropped last, so that its lines stay whole tiles for as long as they can.
            if axis != tiled_axes[0].0 {
                y = y.slice(axis, 0, sizes[axis - 1], 1);
            }
        }
        if tiled.bias.iter().any(|&bias| bias != 0.0) {
            y = self.zip(Binary::Add, &y, &Tensor::of(&[tiled.bias.len()], tiled.bias.clone())?)?;
        }
        if activation != Activation::Identity {
            y = self.map(Unary::Activation(activation), &y)?;
        }
        Ok(y.slice(tiled_axes[0].0, 0, sizes[tiled_axes[0].0 - 1], 1))
    }

    fn merge_axes(&mut self, x: &Tensor, axes: std::ops::Range<usize>) -> Result<Tensor> {
        self.reshape(
            x,
            &[&x.shape[..axes.start], &[x.shape[axes.clone()].iter().product()], &x.shape[axes.end..]].concat(),
        )
    }

    /// Both end with the places of a tile, and the channels.
    fn transform(
        &mut self,
        from: Tensor,
        to: Tensor,
        kernel: impl Fn(Target) -> TileTransform + Send + Sync + 'static,
    ) -> Result<Tensor> {
        self.emit(Op::other(from.rank() - 2, vec![from], vec![to], move |op, target| {
            let (from, to, kernel) = (&op.reads[0], &op.writes[0], kernel(target));
            let (nest, channels) =
                (Nest::new(op.outer_shape(), [&to.strides, &from.strides]), from.shape[op.outer + 1]);
            let ([to_step, step], [to_stride, stride]) =
                ([to, from].map(|view| view.strides[op.outer]), nest.columns.strides);
            Kernel::new(move |result: &mut [f32], context| {
                let (x, size) = (context.reads.get(0), [nest.columns.turns(context.tokens), channels]);
                nest.for_each_row(context.tokens, |[i, j]| {
                    kernel.run(
                        size,
                        (RowsMut::new(&mut result[i..], to_stride), to_step),
                        (Rows::new(&x[j..], stride), step),
                    );
                });
                Ok(())
            })
        }))
    }
}
