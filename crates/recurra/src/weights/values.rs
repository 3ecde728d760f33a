//! A stack's weights as a framework holds them.

use std::borrow::Cow;

use half::f16;
use recurra_kernels::{PackedLayer, Placement, WeightRole};

use crate::error::{Error, Result, zeros};
use crate::spec::precision::Precision;
use crate::spec::quantization::Quantization;
use crate::spec::stack::Spec;
use crate::weights::by_role::TensorsByRole;
use crate::weights::convention::{Convention, Role, TensorLayout};

/// A stack's tensors, borrowed or owned, in the layout of one [`Convention`].
///
/// A role is given either as one piece for each slot that has it, in the order `layer * D + direction`, or as a single
/// piece that holds those end to end, as in ONNX and oneDNN.
#[derive(Clone, Debug, PartialEq)]
pub struct Weights<'a>(pub(crate) TensorsByRole<Cow<'a, [f32]>>);

impl<'a> Weights<'a> {
    /// No tensors yet.
    pub fn new(convention: Convention) -> Self {
        Self(TensorsByRole::new(convention))
    }

    /// Adds the next piece of `role`.
    #[must_use]
    pub fn with(mut self, role: Role, values: impl Into<Cow<'a, [f32]>>) -> Self {
        self.0.of_mut(role).push(values.into());
        self
    }

    /// Adds a copy of the next piece of `role`, from a narrower type such as [`bf16`](crate::bf16). Packing it in that
    /// type again loses nothing.
    #[must_use]
    pub fn with_widened<T: Copy + Into<f32>>(self, role: Role, values: &[T]) -> Self {
        self.with(role, values.iter().map(|&value| value.into()).collect::<Vec<_>>())
    }

    /// Every tensor of a stack, filled by calling `value`.
    ///
    /// # Errors
    /// As for [`Convention::shape`].
    pub fn from_fn(spec: &Spec, convention: Convention, mut value: impl FnMut() -> f32) -> Result<Self> {
        Self::build(spec, convention, |_, _, values| {
            values.fill_with(&mut value);
            Ok(())
        })
    }

    /// Their layout.
    pub fn convention(&self) -> Convention {
        self.0.convention
    }

    /// The pieces of `role`, in order.
    pub fn pieces(&self, role: Role) -> impl ExactSizeIterator<Item = &[f32]> {
        self.0.of(role).iter().map(|piece| &**piece)
    }

    /// The pieces of `role` end to end, if there are any.
    pub fn stacked(&self, role: Role) -> Option<Vec<f32>> {
        Some(self.0.of(role)).filter(|pieces| !pieces.is_empty()).map(|pieces| pieces.concat())
    }

    /// Every piece, in the order of [`Role::ALL`], for an optimiser to change. Borrowed pieces are copied first.
    pub fn iter_mut(&mut self) -> impl Iterator<Item = (Role, &mut [f32])> {
        self.0.iter_mut().map(|(role, piece)| (role, &mut piece.to_mut()[..]))
    }

    /// Checks that the type of `precision` has a value for each of the matrices' weights.
    pub(crate) fn check_range(&self, precision: &Precision) -> Result<()> {
        let limit = match precision {
            Precision::F16 => f16::MAX.to_f32(),
            Precision::Int8 | Precision::StaticInt8(_) => f32::MAX,
            _ => return Ok(()),
        };
        for role in [Role::Input, Role::Recurrent, Role::Projection] {
            if let Some(value) = self.pieces(role).flatten().find(|value| value.is_nan() || value.abs() > limit) {
                let expected = format_args!("values within ±{limit:e}, as {precision} holds no others");
                return Err(Error::invalid(format_args!("the {role}"), expected, value));
            }
        }
        Ok(())
    }

    /// Packs the checked tensors of `slot`.
    pub(crate) fn pack(&self, spec: &Spec, precision: &Precision, slot: usize, layer: &mut PackedLayer) {
        let tensors = Role::ALL.iter().filter_map(|&role| self.0.get(spec, role, slot));
        let parts = tensors.flat_map(|(tensor, values)| tensor.placements().map(move |placement| (placement, values)));
        layer.pack(parts, precision.quantization().map(Quantization::scales));
    }

    /// The weights of `slots`, one piece for each.
    pub(crate) fn unpack(spec: &Spec, convention: Convention, slots: &[PackedLayer]) -> Result<Self> {
        Self::build(spec, convention, |slot, tensor, values| {
            tensor.placements().for_each(|placement| slots[slot].unpack(placement, values));
            if let Some(places) = tensor.summed {
                let placement = Placement { part: WeightRole::RecurrentBias, start: 0, places, transposed: false };
                let mut second = zeros(values.len())?;
                slots[slot].unpack(placement, &mut second);
                // Adding a zero could change the sign of another.
                values.iter_mut().zip(second).filter(|&(_, term)| term != 0.0).for_each(|(sum, term)| *sum += term);
            }
            Ok(())
        })
    }

    /// A piece for each slot and role, which starts as zeros and is given to `fill`.
    fn build(
        spec: &Spec,
        convention: Convention,
        mut fill: impl FnMut(usize, TensorLayout, &mut [f32]) -> Result<()>,
    ) -> Result<Self> {
        convention.check(spec)?;
        let mut weights = Self::new(convention);
        for slot in 0..spec.slots() {
            for &role in Role::ALL {
                let Some(tensor) = convention.tensor(spec, role, slot / spec.direction().count()) else { continue };
                let mut values = zeros(tensor.len())?;
                fill(slot, tensor, &mut values)?;
                weights = weights.with(role, values);
            }
        }
        Ok(weights)
    }
}
