//! Pointwise functions.

/// The activations of ONNX and Paddle. All of them pass NaN on.
#[derive(Clone, Copy, Debug, PartialEq)]
#[expect(missing_docs, reason = "α and β are defined by each variant's formula")]
pub enum Activation {
    /// `1 / (1 + e^−x)`
    Sigmoid,
    /// `tanh x`
    Tanh,
    /// `max(x, 0)`
    Relu,
    /// `x`
    Identity,
    /// `x` above zero, else `αx`
    LeakyRelu { alpha: f64 },
    /// `αx + β`
    Affine { alpha: f64, beta: f64 },
    /// `x` from α up, else 0
    ThresholdedRelu { alpha: f64 },
    /// `α tanh(βx)`
    ScaledTanh { alpha: f64, beta: f64 },
    /// `αx + β`, clamped to `[0, 1]`
    HardSigmoid { alpha: f64, beta: f64 },
    /// `x` above zero, else `α(e^x − 1)`
    Elu { alpha: f64 },
    /// `x / (1 + |x|)`
    Softsign,
    /// `ln(1 + e^x)`
    Softplus,
    /// Paddle's sigmoid, whose argument is clamped to `[−40, 13]`
    ClampedSigmoid,
}

impl Activation {
    /// Every activation. The parameters are exact in f32, and α differs from β so that a swap shows.
    pub const SAMPLES: [Self; 13] = [
        Self::Sigmoid,
        Self::Tanh,
        Self::Relu,
        Self::Identity,
        Self::LeakyRelu { alpha: 0.125 },
        Self::Affine { alpha: 0.5, beta: 0.25 },
        Self::ThresholdedRelu { alpha: 0.1875 },
        Self::ScaledTanh { alpha: 0.75, beta: 1.5 },
        Self::HardSigmoid { alpha: 0.625, beta: 0.375 },
        Self::Elu { alpha: 0.75 },
        Self::Softsign,
        Self::Softplus,
        Self::ClampedSigmoid,
    ];

    /// The function's value at `x`.
    pub fn apply(self, x: f64) -> f64 {
        match self {
            Self::Sigmoid => 1.0 / (1.0 + (-x).exp()),
            Self::Tanh => x.tanh(),
            Self::Relu if x < 0.0 => 0.0,
            Self::LeakyRelu { alpha } if x < 0.0 => alpha * x,
            Self::ThresholdedRelu { alpha } if x < alpha => 0.0,
            Self::Elu { alpha } if x < 0.0 => alpha * x.exp_m1(),
            Self::Identity | Self::Relu | Self::LeakyRelu { .. } | Self::ThresholdedRelu { .. } | Self::Elu { .. } => x,
            Self::Affine { alpha, beta } => alpha * x + beta,
            Self::ScaledTanh { alpha, beta } => alpha * (beta * x).tanh(),
            Self::HardSigmoid { alpha, beta } => (alpha * x + beta).clamp(0.0, 1.0),
            Self::Softsign => x / (1.0 + x.abs()),
            // Rearranged so that the exponential cannot overflow.
            Self::Softplus => x.max(0.0) + (-x.abs()).exp().ln_1p(),
            Self::ClampedSigmoid => Self::Sigmoid.apply(x.clamp(-40.0, 13.0)),
        }
    }

    /// The function's derivative at `x`.
    pub fn slope(self, x: f64) -> f64 {
        let y = self.apply(x);
        match self {
            // Paddle's derivative ignores its clamp.
            Self::Sigmoid | Self::ClampedSigmoid => y * (1.0 - y),
            Self::Tanh => 1.0 - y * y,
            Self::Relu if x <= 0.0 => 0.0,
            Self::LeakyRelu { alpha } if x <= 0.0 => alpha,
            Self::ThresholdedRelu { alpha } if x < alpha => 0.0,
            Self::Elu { alpha } if x <= 0.0 => alpha * x.exp(),
            Self::Identity | Self::Relu | Self::LeakyRelu { .. } | Self::ThresholdedRelu { .. } | Self::Elu { .. } => {
                1.0
            }
            Self::HardSigmoid { .. } if y <= 0.0 || y >= 1.0 => 0.0,
            Self::Affine { alpha, .. } | Self::HardSigmoid { alpha, .. } => alpha,
            Self::ScaledTanh { alpha, beta } => alpha * beta / (beta * x).cosh().powi(2),
            Self::Softsign => (1.0 + x.abs()).powi(-2),
            Self::Softplus => Self::Sigmoid.apply(x),
        }
    }
}
