//! Convolution and pooling over any number of spatial axes.
//!
//! Both work on a dense *image* of `[N, spatial.., C]`, with its padding in place, and give another. With the channels
//! innermost, the taps along the last spatial axis are one run of memory, and a window is a row of a matrix product.

use std::sync::Arc;

use recurra_kernels::{Map, PackedDense, Reduction, Rows, RowsMut, Stencil, Taps, Unary, row_stride};

use crate::graph::filter::{Filter, Form};
use crate::graph::nest::Nest;
use crate::graph::plan::{Planner, Work};
use crate::graph::tensor::{Tensor, check_shape};
use crate::{Error, Result};

/// Windows that are gathered for one product: whole tiles of rows, and enough of them to repay reading the weights.
const BAND: usize = 96;
/// A line of so many windows is multiplied where it lies, if each is one run.
const LONG_LINE: usize = 48;

/// Each has an entry, of at least 1, for each spatial axis.
pub(crate) struct Window {
    pub(crate) taps: Vec<usize>,
    pub(crate) strides: Vec<usize>,
    pub(crate) dilations: Vec<usize>,
}

/// The windows of one image.
struct ImageWindows {
    /// That of the result, without its channels.
    shape: Vec<usize>,
    /// Over the starts of the windows. Its rows are *lines*.
    starts: Nest<1>,
    /// From a window's start to each of its taps.
    offsets: Vec<usize>,
}

impl Window {
    /// The places that it covers along `axis`.
    pub(crate) fn reach(&self, axis: usize) -> i64 {
        (self.taps[axis] as i64 - 1) * self.dilations[axis] as i64 + 1
    }

    fn sweep(&self, image: &Tensor) -> Result<ImageWindows> {
        let (mut shape, mut strides, mut offsets) = (vec![image.shape[0]], vec![image.strides[0]], vec![0]);
        for (axis, &taps) in self.taps.iter().enumerate() {
            let (size, stride) = (image.shape[axis + 1], image.strides[axis + 1]);
            let Ok(room) = usize::try_from(size as i64 - self.reach(axis)) else {
                let expected = format_args!("at least {} places, which its window covers", self.reach(axis));
                return Err(Error::invalid(format_args!("axis {} of the padded input", axis + 2), expected, size));
            };
            shape.push(room / self.strides[axis] + 1);
            strides.push(stride * self.strides[axis].min(size));
            let step = stride * self.dilations[axis].min(size);
            offsets = offsets.iter().flat_map(|&outer| (0..taps).map(move |tap| outer + tap * step)).collect();
        }
        Ok(ImageWindows { starts: Nest::new(&shape, [&strides]), shape, offsets })
    }
}

impl Planner {
    /// The image has the filter's channels, and the window its taps.
    pub(crate) fn convolve(&mut self, image: &Tensor, window: &Window, filter: &Filter) -> Result<Tensor> {
        match &filter.form {
            Form::Products(layers) => self.convolve_by_products(image, window, Arc::clone(layers)),
            Form::Depthwise(weights) => {
                // Each channel is repeated for each of its outputs.
                let repeated = self.reshape(image, &[&image.shape[..], &[1]].concat())?;
                let repeated = repeated.broadcast(&[&image.shape[..], &[filter.outputs]].concat())?;
                let shape = [&image.shape[..image.rank() - 1], &[filter.groups * filter.outputs]].concat();
                let image = self.reshape(&repeated, &shape)?;
                let (image, weights) = (self.contiguous(&image)?, Arc::clone(weights));
                let activation = Some(Unary::Activation(filter.activation)).filter(|&unary| unary != Unary::COPY);
                self.stencil(
                    &image,
                    window,
                    StencilTaps::Weighted(weights, activation.map(|unary| Map::new(self.target, unary))),
                )
            }
        }
    }

    pub(crate) fn pool(&mut self, image: &Tensor, window: &Window, reduction: Reduction) -> Result<Tensor> {
        self.stencil(image, window, StencilTaps::Reduced(reduction))
    }

    fn stencil(&mut self, image: &Tensor, window: &Window, owned: StencilTaps) -> Result<Tensor> {
        let (ImageWindows { mut shape, starts, offsets }, channels) =
            (window.sweep(image)?, image.shape[image.rank() - 1]);
        shape.push(channels);
        let products = if matches!(owned, StencilTaps::Weighted(..)) { offsets.len() } else { 0 };
        let work = Work::floats(&shape).with_passes(offsets.len()).with_products(&[&shape[..], &[products]].concat());
        let stencil = Stencil::new(self.target, offsets, channels);
        self.emit(work, &[image], move |result, context| {
            let (taps, activation) = match &owned {
                StencilTaps::Weighted(weights, activation) => (Taps::Weighted(weights), *activation),
                StencilTaps::Reduced(reduction) => (Taps::Reduced(*reduction), None),
            };
            let (image, positions, [stride]) = (context.reads.get(0), starts.columns.size, starts.columns.strides);
            let mut lines = result.chunks_exact_mut(positions * channels);
            starts.for_each_row(|[start]| {
                let line = lines.next().expect("the result has each line");
                stencil.run(taps, positions, RowsMut::new(line, channels), Rows::new(&image[start..], stride));
                activation.iter().for_each(|activation| activation.run_in_place(line));
            });
            Ok(())
        })
    }

    /// Each group of channels has a layer.
    fn convolve_by_products(
        &mut self,
        image: &Tensor,
        window: &Window,
        layers: Arc<[Arc<PackedDense>]>,
    ) -> Result<Tensor> {
        let ImageWindows { mut shape, starts, offsets } = window.sweep(image)?;
        let (positions, depth, outputs) = (shape.iter().product::<usize>(), layers[0].inputs(), layers[0].outputs());
        let (channels, width) = (depth / offsets.len(), layers.len() * outputs);
        shape.push(width);
        check_shape(&shape)?;

        // Each has its offset from the window's start, its length, and its place in the row.
        let mut runs: Vec<[usize; 3]> = Vec::new();
        for (tap, &offset) in offsets.iter().enumerate() {
            match runs.last_mut() {
                Some([start, len, _]) if *start + *len == offset => *len += channels,
                _ => runs.push([offset, channels, tap * channels]),
            }
        }
        let (line, [stride]) = (starts.columns.size, starts.columns.strides);
        let in_place = runs.len() == 1 && (line == positions || line >= LONG_LINE);
        let (band, pitch) = (positions.min(BAND), row_stride(depth));
        let gathered = if in_place { 0 } else { band * pitch };
        let scratch = gathered + layers[0].scratch_len(positions);

        let copy = Map::new(self.target, Unary::COPY);
        let work = Work::floats(&shape).with_scratch(scratch).with_products(&[positions, depth, width]);
        self.emit(work, &[image], move |result, context| {
            let (windows, scratch) = context.scratch.split_at_mut(gathered);
            for (group, layer) in layers.iter().enumerate() {
                let image = &context.reads.get(0)[group * channels..];
                let (mut done, mut waiting) = (0, 0);
                let mut multiply = |done: &mut usize, rows: usize, from: Rows| {
                    layer.run(rows, RowsMut::new(&mut result[*done * width + group * outputs..], width), from, scratch);
                    *done += rows;
                };
                starts.for_each_row(|[mut start]| {
                    if in_place {
                        return multiply(&mut done, line, Rows::new(&image[start..], stride));
                    }
                    let mut left = line;
                    while left > 0 {
                        let rows = left.min(band - waiting);
                        for &[offset, len, column] in &runs {
                            let to = RowsMut::new(&mut windows[waiting * pitch + column..], pitch);
                            copy.run([rows, len], to, Rows::new(&image[start + offset..], stride));
                        }
                        (waiting, left, start) = (waiting + rows, left - rows, start + rows * stride);
                        if waiting == band || done + waiting == positions {
                            multiply(&mut done, std::mem::take(&mut waiting), Rows::new(windows, pitch));
                        }
                    }
                });
            }
            Ok(())
        })
    }
}

/// What a stencil step owns.
enum StencilTaps {
    Weighted(Arc<[f32]>, Option<Map>),
    Reduced(Reduction),
}
