//! The activation functions of ONNX and Paddle.

use crate::{Real, math};

/// A function applied to each value. All of them pass NaN on.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Activation {
    /// `1 / (1 + e^-x)`, to within 2.5e-7. Outside a cell, its relative error is within 5e-7 too.
    Sigmoid,
    /// The hyperbolic tangent, to within 4e-7, both absolutely and relatively.
    Tanh,
    /// `max(x, 0)`.
    Relu,
    /// `x`.
    Identity,
    /// `x` from 0 up, `alpha * x` below.
    LeakyRelu {
        /// The slope below zero.
        alpha: f32,
    },
    /// `alpha * x + beta`.
    Affine {
        /// The slope.
        alpha: f32,
        /// The value at zero.
        beta: f32,
    },
    /// `x` from `alpha` up, 0 below.
    ThresholdedRelu {
        /// The threshold.
        alpha: f32,
    },
    /// `alpha * tanh(beta * x)`.
    ScaledTanh {
        /// The scale of the result.
        alpha: f32,
        /// The scale of the argument.
        beta: f32,
    },
    /// `alpha * x + beta`, limited to `0..=1`.
    HardSigmoid {
        /// The slope: 0.2 by default in ONNX, and 1/6 in Keras 3.
        alpha: f32,
        /// The value at zero, usually 0.5.
        beta: f32,
    },
    /// `x` from 0 up, `alpha * (e^x - 1)` below.
    Elu {
        /// The magnitude of the lower asymptote.
        alpha: f32,
    },
    /// `x / (1 + |x|)`.
    Softsign,
    /// `ln(1 + e^x)`.
    Softplus,
    /// Paddle's sigmoid, which limits its argument to `-40..=13` and so peaks at 0.9999977. As in Paddle, its
    /// derivative ignores the limits.
    ClampedSigmoid,
}

impl Activation {
    /// The function's value at `x`.
    #[doc(hidden)]
    #[inline(always)]
    pub fn apply<T: Real>(self, x: T) -> T {
        let zero = T::splat(0.0);
        match self {
            Self::Sigmoid => math::sigmoid(x),
            Self::Tanh => math::tanh(x),
            Self::Relu => x.at_least(zero),
            Self::Identity => x,
            Self::LeakyRelu { alpha } => x.select_below(zero, T::splat(alpha) * x, x),
            Self::Affine { alpha, beta } => x.mul_add(T::splat(alpha), T::splat(beta)),
            Self::ThresholdedRelu { alpha } => x.select_below(T::splat(alpha), zero, x),
            Self::ScaledTanh { alpha, beta } => T::splat(alpha) * math::tanh(T::splat(beta) * x),
            Self::HardSigmoid { alpha, beta } => x.mul_add(T::splat(alpha), T::splat(beta)).clamp(0.0, 1.0),
            Self::Elu { alpha } => x.select_below(zero, T::splat(alpha) * math::exp_m1_nonpositive(x.at_most(zero)), x),
            Self::Softsign => {
                let x = x.clamp(-f32::MAX, f32::MAX); // or infinity would be divided by itself
                x / (T::splat(1.0) + x.abs())
            }
            Self::Softplus => math::softplus(x),
            Self::ClampedSigmoid => math::sigmoid(x.clamp(-40.0, 13.0)),
        }
    }

    /// The function's derivative at `x`, where its value is `y`. At a kink it is that of the flat or lower side,
    /// as in PyTorch, except that `ThresholdedRelu` passes its threshold on, and so has slope 1 there.
    #[doc(hidden)]
    #[inline(always)]
    pub fn slope<T: Real>(self, x: T, y: T) -> T {
        let (zero, one) = (T::splat(0.0), T::splat(1.0));
        match self {
            // As in Paddle, the clamp is ignored: beyond it the slope is below 2.3e-6.
            Self::Sigmoid | Self::ClampedSigmoid => math::sigmoid_slope(y),
            Self::Tanh => math::tanh_slope(y),
            Self::Relu => math::relu_slope(y),
            Self::Identity => one,
            Self::LeakyRelu { alpha } => zero.select_below(x, one, T::splat(alpha)),
            Self::Affine { alpha, .. } => T::splat(alpha),
            Self::ThresholdedRelu { alpha } => x.select_below(T::splat(alpha), zero, one),
            Self::ScaledTanh { alpha, beta } => {
                T::splat(alpha * beta) * math::tanh_slope(math::tanh(T::splat(beta) * x))
            }
            Self::HardSigmoid { alpha, .. } => zero.select_below(y * y.complement(), T::splat(alpha), zero),
            Self::Elu { alpha } => zero.select_below(x, one, y + T::splat(alpha)),
            Self::Softsign => {
                let root = one / (one + x.abs());
                root * root
            }
            Self::Softplus => math::sigmoid(x),
        }
    }

    /// Whether [`Activation::slope`] needs only `y`.
    #[inline(always)]
    pub(crate) fn slope_follows_value(self) -> bool {
        matches!(self, Self::Sigmoid | Self::ClampedSigmoid | Self::Tanh | Self::Relu | Self::Identity)
    }

    /// Whether `alpha` and `beta`, where the function has them, are finite.
    #[doc(hidden)]
    pub fn is_finite(self) -> bool {
        match self {
            Self::LeakyRelu { alpha } | Self::ThresholdedRelu { alpha } | Self::Elu { alpha } => alpha.is_finite(),
            Self::Affine { alpha, beta } | Self::ScaledTanh { alpha, beta } | Self::HardSigmoid { alpha, beta } => {
                alpha.is_finite() && beta.is_finite()
            }
            _ => true,
        }
    }
}
