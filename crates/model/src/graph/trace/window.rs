//! Convolution and pooling over any number of spatial axes.
//!
//! Both work on a dense *image* of `[N, spatial.., C]`, with its padding in place, and give another. With the channels
//! innermost, the taps along the last spatial axis are one run of memory, and a window is a row of a matrix product.

use std::sync::Arc;

use recurra_kernels::{Arithmetic, LINE, Map, Reduction, Rows, RowsMut, Stencil, Taps, Target, Unary};

use super::Planner;
use crate::graph::element::Type;
use crate::graph::filter::{Filter, Form};
use crate::graph::kernel::Kernel;
use crate::graph::nest::Nest;
use crate::graph::op::Op;
use crate::graph::tensor::Tensor;
use crate::{Error, Result};

/// Each has an entry, of at least 1, for each spatial axis.
pub(crate) struct Window {
    pub(crate) taps: Vec<usize>,
    pub(crate) strides: Vec<usize>,
    pub(crate) dilations: Vec<usize>,
}

impl Window {
    /// The places that it covers along `axis`.
    pub(crate) fn reach(&self, axis: usize) -> i64 {
        (self.taps[axis] as i64 - 1) * self.dilations[axis] as i64 + 1
    }

    /// All its places in `image`, as `[N, positions.., taps.., C]`.
    pub(crate) fn over(&self, image: &Tensor) -> Result<Tensor> {
        let (mut shape, mut strides, mut steps) = (vec![image.shape[0]], vec![image.strides[0]], Vec::new());
        for axis in 0..self.taps.len() {
            let (size, stride) = (image.shape[axis + 1], image.strides[axis + 1]);
            let Ok(room) = usize::try_from(size as i64 - self.reach(axis)) else {
                let expected = format_args!("at least {} places, which its window covers", self.reach(axis));
                return Err(Error::invalid(format_args!("axis {} of the padded input", axis + 2), expected, size));
            };
            shape.push(room / self.strides[axis] + 1);
            strides.push(stride * self.strides[axis].min(size));
            steps.push(stride * self.dilations[axis].min(size));
        }
        let channels = image.shape[image.rank() - 1];
        Ok(image.view(0, [&shape[..], &self.taps, &[channels]].concat(), [strides, steps, vec![1]].concat()))
    }
}

impl Planner {
    /// Gives `[N, positions.., groups, outputs]`. The image has the filter's channels, and the window its taps.
    pub(crate) fn convolve(&mut self, image: &Tensor, window: &Window, filter: &Filter) -> Result<Tensor> {
        let (outer, sizes) = (image.rank() - 1, [filter.groups, filter.outputs]);
        match &filter.form {
            Form::Products(layers) => {
                Ok(self.products(window.over(image)?, outer, Arc::clone(layers))?.split_axis(outer, &sizes))
            }
            // The outputs of one channel fill a vector.
            Form::Depthwise(_) if filter.outputs >= LINE => {
                self.allowance.spend_on::<f32>("the packed weights", 2 * filter.packed_len())?;
                let layers = filter.unpack()?.pack_products(self.target, Arithmetic::F32)?;
                self.convolve(image, window, &filter.with_form(Form::Products(layers)))
            }
            Form::Depthwise(rows) => {
                // The lanes go across the channels, once for each of a channel's outputs.
                let of_output = |output| rows.iter().skip(output).step_by(filter.outputs).copied();
                let rows = if filter.outputs == 1 {
                    Arc::clone(rows)
                } else {
                    (0..filter.outputs).flat_map(of_output).collect()
                };
                let taps = StencilTaps::Weighted(rows, Unary::Activation(filter.activation));
                Ok(self.stencil(image, window, taps, &[filter.outputs])?.move_axis(outer, outer + 1))
            }
        }
    }

    pub(crate) fn pool(&mut self, image: &Tensor, window: &Window, reduction: Reduction) -> Result<Tensor> {
        self.stencil(image, window, StencilTaps::Reduced(reduction), &[])
    }

    /// The result has any `outputs` as an axis before the channels.
    fn stencil(&mut self, image: &Tensor, window: &Window, taps: StencilTaps, outputs: &[usize]) -> Result<Tensor> {
        let (windows, outer) = (window.over(image)?, image.rank() - 1);
        let result = self.variable(Type::Float, &[&windows.shape[..outer], outputs, &image.shape[outer..]].concat())?;
        self.emit(Op::other(outer, vec![windows], vec![result], move |op, target| taps.clone().compile(op, target)))
    }
}

/// What a stencil makes of a window.
#[derive(Clone)]
enum StencilTaps {
    /// The rows of each of a channel's outputs in turn.
    Weighted(Arc<[f32]>, Unary),
    Reduced(Reduction),
}

impl StencilTaps {
    fn compile(self, op: &Op, target: Target) -> Kernel {
        let (x, mut offsets) = (&op.reads[0], Vec::new());
        let (last, starts) = (x.rank() - 1, Nest::new(op.outer_shape(), [&x.strides]));
        let window = Nest::new(&[&[1], &x.shape[op.outer..last]].concat(), [&x.strides[op.outer - 1..]]);
        window.for_each_value(1, |[offset]| offsets.push(offset));
        let (products, activation) = match self {
            Self::Weighted(_, unary) => (offsets.len(), (unary != Unary::COPY).then(|| Map::new(target, unary))),
            Self::Reduced(_) => (0, None),
        };
        let (channels, width) = (x.shape[last], op.writes[0].shape[op.outer..].iter().product::<usize>());
        let stencil = Stencil::new(target, offsets, channels);
        Kernel::new(move |result: &mut [f32], context| {
            let (image, positions, [stride]) =
                (context.reads.get(0), starts.columns.turns(context.tokens), starts.columns.strides);
            let mut lines = result.chunks_exact_mut(positions * width);
            starts.for_each_row(context.tokens, |[start]| {
                let line = lines.next().expect("the result has each line");
                for first in (0..width).step_by(channels) {
                    let taps = match &self {
                        Self::Weighted(rows, _) => Taps::Weighted(&rows[first * (products + 1)..]),
                        Self::Reduced(reduction) => Taps::Reduced(*reduction),
                    };
                    stencil.run(
                        taps,
                        positions,
                        RowsMut::new(&mut line[first..], width),
                        Rows::new(&image[start..], stride),
                    );
                }
                activation.iter().for_each(|activation| activation.run_in_place(line));
            });
            Ok(())
        })
        .with_products(&[&op.writes[0].shape[1..], &[products]].concat())
    }
}
