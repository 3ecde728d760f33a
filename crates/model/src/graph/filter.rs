//! The packed weights of a convolution. A dense layer is one that has no spatial axes.

use std::sync::Arc;

use recurra::{Activation, Precision};
use recurra_kernels::{Arithmetic, PackedDense, Target};

use crate::array::zeros;
use crate::limits::packed_len;
use crate::{Error, Result};

/// A layer of fewer weights stays in `f32`: it fits the L1 cache, and rounding its input would take longer than it
/// saves.
const LEAST_NARROWED: usize = 4096;

const BF16: Arithmetic = Arithmetic::Bf16 { hidden: false, cell: false };

/// The types that a filter can have, by the names that packed files give them.
pub(crate) const TYPES: [(&str, Arithmetic); 4] =
    [("f32", Arithmetic::F32), ("f16", Arithmetic::F16), ("bf16", BF16), ("int8", Arithmetic::Int8)];

/// A filter, with its weights in the form `W`.
#[derive(Clone, PartialEq)]
pub(crate) struct Filter<W = Form> {
    /// Its size along each spatial axis.
    pub(crate) taps: Vec<usize>,
    pub(crate) groups: usize,
    /// What each group takes and gives at one place. No size is zero.
    pub(crate) channels: usize,
    pub(crate) outputs: usize,
    pub(crate) activation: Activation,
    pub(crate) form: W,
}

/// Weights that can still be changed.
#[derive(Clone, PartialEq)]
pub(crate) struct Plain {
    /// `[groups * outputs, taps.., channels]`.
    pub(crate) weights: Vec<f32>,
    pub(crate) bias: Vec<f32>,
}

/// A layer for each group.
pub(crate) type Layers = Arc<[Arc<PackedDense>]>;

#[derive(Clone)]
pub(crate) enum Form {
    Products(Layers),
    /// For groups of one channel: the bias and then each tap, as rows of `groups * outputs`.
    Depthwise(Arc<[f32]>),
}

impl<W> Filter<W> {
    /// The terms in each sum.
    pub(crate) fn depth(&self) -> usize {
        self.taps.iter().product::<usize>() * self.channels
    }

    pub(crate) fn is_depthwise(&self) -> bool {
        self.groups > 1 && self.channels == 1
    }

    /// The most values that it takes once it is packed.
    pub(crate) fn packed_len(&self) -> usize {
        if self.is_depthwise() {
            return packed_len(self.groups * self.outputs, self.depth());
        }
        packed_len(self.outputs, self.depth()).saturating_add(size_of::<PackedDense>()).saturating_mul(self.groups)
    }

    pub(crate) fn with_form<F>(&self, form: F) -> Filter<F> {
        let Self { groups, channels, outputs, activation, .. } = *self;
        Filter { taps: self.taps.clone(), groups, channels, outputs, activation, form }
    }

    /// What its products are computed in, in a model of `precision`.
    pub(crate) fn arithmetic(&self, precision: &Precision) -> Arithmetic {
        let wanted = match precision {
            Precision::F16 => Arithmetic::F16,
            Precision::Bf32 | Precision::Bf16 | Precision::Bf16Cell => BF16,
            Precision::Int8 | Precision::StaticInt8(_) => Arithmetic::Int8,
            _ => Arithmetic::F32,
        };
        if self.allows(wanted) && self.is_worth_narrowing() { wanted } else { Arithmetic::F32 }
    }

    pub(crate) fn is_worth_narrowing(&self) -> bool {
        self.depth() * self.outputs >= LEAST_NARROWED
    }

    pub(crate) fn allows(&self, arithmetic: Arithmetic) -> bool {
        let overflows = arithmetic.is_integer() && self.depth() > Arithmetic::MAX_INTEGER_DEPTH;
        arithmetic == Arithmetic::F32 || !self.is_depthwise() && !overflows
    }

    /// A layer for each group, which `fill` is given with the number of the group.
    pub(crate) fn products(
        &self,
        target: Target,
        arithmetic: Arithmetic,
        mut fill: impl FnMut(usize, &mut PackedDense) -> Result<()>,
    ) -> Result<Layers> {
        if arithmetic != Arithmetic::F32 && !Arithmetic::HAS_LOW_PRECISION {
            return Err(Error::left_out("a layer that is not in f32", "low-precision"));
        }
        let layers = (0..self.groups).map(|group| {
            let layer = PackedDense::zeroed(target, arithmetic, [self.depth(), self.outputs], self.activation);
            let mut layer = layer.map_err(Error::out_of_memory)?;
            fill(group, &mut layer).map(|()| Arc::new(layer))
        });
        layers.collect()
    }
}

impl Filter<Plain> {
    pub(crate) fn pack(&self, target: Target, arithmetic: Arithmetic) -> Result<Filter> {
        let (Plain { weights, bias }, depth) = (&self.form, self.depth());
        if self.is_depthwise() {
            let taps = (0..depth).flat_map(|tap| weights.iter().skip(tap).step_by(depth));
            return Ok(self.with_form(Form::Depthwise(bias.iter().chain(taps).copied().collect())));
        }
        let limit = match arithmetic {
            Arithmetic::F16 => Some(half::f16::MAX.to_f32()),
            _ => arithmetic.is_integer().then_some(f32::MAX),
        };
        if let Some(limit) = limit
            && let Some(value) = weights.iter().find(|value| value.is_nan() || value.abs() > limit)
        {
            return Err(Error::invalid(
                "the weights",
                format_args!("values within ±{limit:e}, as the type holds no others"),
                value,
            ));
        }
        Ok(self.with_form(Form::Products(self.pack_products(target, arithmetic)?)))
    }

    /// As a layer for each group, even if it is depthwise.
    pub(crate) fn pack_products(&self, target: Target, arithmetic: Arithmetic) -> Result<Layers> {
        let (Plain { weights, bias }, depth, outputs) = (&self.form, self.depth(), self.outputs);
        self.products(target, arithmetic, |group, layer| {
            layer.pack(&weights[group * outputs * depth..], Some(&bias[group * outputs..]));
            Ok(())
        })
    }

    /// Makes it give `y * scale + shift` for each of its outputs `y`, before the activation. Each has a value for each
    /// output.
    pub(crate) fn absorb(&mut self, scale: &[f32], shift: &[f32]) {
        let depth = self.depth();
        let Plain { weights, bias } = &mut self.form;
        for (output, (row, bias)) in weights.chunks_exact_mut(depth).zip(bias).enumerate() {
            row.iter_mut().for_each(|weight| *weight *= scale[output]);
            *bias = *bias * scale[output] + shift[output];
        }
    }
}

impl Filter {
    /// What its products are computed in.
    pub(crate) fn packed_arithmetic(&self) -> Arithmetic {
        if let Form::Products(layers) = &self.form { layers[0].arithmetic() } else { Arithmetic::F32 }
    }

    pub(crate) fn type_name(&self) -> &'static str {
        TYPES
            .into_iter()
            .find(|&(_, arithmetic)| arithmetic == self.packed_arithmetic())
            .expect("it has one of the types")
            .0
    }

    /// The values that its weights stand for.
    pub(crate) fn unpack(&self) -> Result<Filter<Plain>> {
        let (width, depth) = (self.groups * self.outputs, self.depth());
        let Plain { mut weights, mut bias } = Plain { weights: zeros(&[width, depth])?, bias: zeros(&[width])? };
        match &self.form {
            Form::Products(layers) => (0..).step_by(self.outputs).zip(layers.iter()).for_each(|(first, layer)| {
                layer.unpack(&mut weights[first * depth..], &mut bias[first..]);
            }),
            Form::Depthwise(rows) => {
                bias.copy_from_slice(&rows[..width]);
                weights
                    .iter_mut()
                    .enumerate()
                    .for_each(|(at, weight)| *weight = rows[(1 + at % depth) * width + at / depth]);
            }
        }
        Ok(self.with_form(Plain { weights, bias }))
    }

    /// The same filter in `arithmetic`.
    pub(crate) fn convert(&self, target: Target, arithmetic: Arithmetic) -> Result<Self> {
        if arithmetic == self.packed_arithmetic() { Ok(self.clone()) } else { self.unpack()?.pack(target, arithmetic) }
    }
}
