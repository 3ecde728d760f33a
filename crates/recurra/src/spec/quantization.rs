//! The scales of static int8.

use std::sync::Arc;

use recurra_kernels::{Affine, Scales};

use crate::error::{Error, Result};
use crate::spec::stack::Spec;

/// Scales whose reciprocals, and the products of those, are far from the limits of `f32`.
pub(crate) const SCALES: [f32; 2] = [1e-15, 1e15];

/// The scales of [static int8](crate::Precision::StaticInt8), as oneDNN has them. They are checked when they are used,
/// and a [`Calibration`](crate::Calibration) derives them.
///
/// The input and every layer's `h` become `round(saturate(value * scale + shift))`, and a weight becomes
/// `round(saturate(value * its scale))`, with ties to even. `W` and `R` share their scales, in all layers and
/// directions. Those are one for all outputs, or `[G, H]` with the gates in oneDNN's order: i f g o, or z r n.
///
/// The output of [`Direction::Sum`](crate::Direction::Sum) is the saturated sum of two codes, and so has twice the
/// shift.
#[derive(Clone, Debug, PartialEq)]
pub struct Quantization {
    pub(crate) affine: Affine,
    weights: Arc<[f32]>,
    projection: Arc<[f32]>,
}

impl Quantization {
    /// Data of `u8`, in which zero has the code `shift`.
    pub fn unsigned(scale: f32, shift: f32, weight_scales: &[f32]) -> Self {
        Self { affine: Affine { scale, shift, signed: false }, weights: weight_scales.into(), projection: [].into() }
    }

    /// Data of `i8`, which has no shift.
    pub fn signed(scale: f32, weight_scales: &[f32]) -> Self {
        Self { affine: Affine { scale, shift: 0.0, signed: true }, ..Self::unsigned(scale, 0.0, weight_scales) }
    }

    /// Gives a projection its scales: one for all outputs, or `[P]`.
    #[must_use]
    pub fn with_projection_scales(self, scales: &[f32]) -> Self {
        Self { projection: scales.into(), ..self }
    }

    /// Whether data is `i8`, and not `u8`.
    pub fn is_signed(&self) -> bool {
        self.affine.signed
    }

    /// The scale of data.
    pub fn scale(&self) -> f32 {
        self.affine.scale
    }

    /// The shift of data.
    pub fn shift(&self) -> f32 {
        self.affine.shift
    }

    /// The scales of `W` and `R`.
    pub fn weight_scales(&self) -> &[f32] {
        &self.weights
    }

    /// The scales of the projection, if there is one.
    pub fn projection_scales(&self) -> &[f32] {
        &self.projection
    }

    pub(crate) fn scales(&self) -> Scales<'_> {
        Scales { gates: &self.weights, projection: &self.projection }
    }

    pub(crate) fn check(&self, spec: &Spec) -> Result<()> {
        if !(0.0..=255.0).contains(&self.shift()) {
            return Err(Error::invalid("the data shift", "0 to 255", self.shift()));
        }
        let [least, most] = SCALES;
        for (what, scales, outputs) in [
            ("the data scale", &[self.scale()][..], Some(1)),
            ("the weight scales", &self.weights, Some(spec.cell().kind().gates() * spec.hidden_size())),
            ("the projection scales", &self.projection, spec.projection()),
        ] {
            match (outputs, scales.len()) {
                (None, 0) | (Some(_), 1) => {}
                (Some(outputs), len) if len == outputs => {}
                (Some(outputs), len) => return Err(Error::invalid(what, format_args!("1 or {outputs} values"), len)),
                (None, len) => return Err(Error::invalid(what, "none, as the stack has no projection", len)),
            }
            if let Some(scale) = scales.iter().find(|scale| !(least..=most).contains(scale)) {
                return Err(Error::invalid(what, format_args!("{least:e} to {most:e}"), scale));
            }
        }
        Ok(())
    }
}
