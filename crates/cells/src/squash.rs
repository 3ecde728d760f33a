//! A clip and an activation, forward and backward.

use crate::{Activation, Adjoint, Real, Slot, Unit};

/// `activation(clip(a))`.
///
/// It saves one number for backward: its value if the slope follows from that, and otherwise its argument, from which
/// backward computes both.
#[derive(Clone, Copy)]
pub(crate) struct Squash {
    pub(crate) activation: Activation,
    pub(crate) clip: Option<f32>,
}

/// What a [`Squash`] gave, and the derivative of that by its argument.
#[derive(Clone, Copy)]
pub(crate) struct Squashed<T> {
    pub(crate) value: T,
    pub(crate) slope: T,
}

impl Squash {
    /// The value at `argument`, saved as number `index`.
    #[inline(always)]
    pub(crate) fn apply<T: Real, const N: usize>(self, argument: T, unit: &mut impl Unit<T>, index: Slot<N>) -> T {
        let value = clip(argument, self.clip).activate(self.activation);
        unit.save(index, if self.saves_value() { value } else { argument });
        value
    }

    /// What [`Squash::apply`] did for `index`.
    #[inline(always)]
    pub(crate) fn recall<T: Real, const N: usize>(self, unit: &impl Adjoint<T>, index: Slot<N>) -> Squashed<T> {
        let saved = unit.saved(index);
        let argument = clip(saved, self.clip);
        let value = if self.saves_value() { saved } else { argument.activate_compactly(self.activation) };
        Squashed { value, slope: through_clip(argument.slope(value, self.activation), argument, self.clip) }
    }

    #[inline(always)]
    fn saves_value(self) -> bool {
        self.clip.is_none() && self.activation.slope_follows_value()
    }
}

/// `x`, limited to `±bound` if there is one.
#[inline(always)]
pub(crate) fn clip<T: Real>(x: T, bound: Option<f32>) -> T {
    match bound {
        Some(bound) => x.clamp(-bound, bound),
        None => x,
    }
}

/// The part of `gradient` that passes a [`clip`] which gave `clipped`: none, at the bound.
#[inline(always)]
pub(crate) fn through_clip<T: Real>(gradient: T, clipped: T, bound: Option<f32>) -> T {
    match bound {
        Some(bound) => clipped.abs().select_below(T::splat(bound), gradient, T::splat(0.0)),
        None => gradient,
    }
}
