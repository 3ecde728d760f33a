//! Layers whose output at a step depends on that step alone.

use recurra::{Activation, Dense};

use crate::{LayerInfo, Result};

#[derive(Clone)]
pub(crate) enum Stateless {
    Dense {
        dense: Dense,
        has_bias: bool,
    },
    /// Runs as a 1 x 1 identity layer over every value, which has the engine's vector activations.
    Activation {
        name: String,
        unit: Dense,
        width: usize,
    },
    Softmax {
        width: usize,
    },
    /// Scales the first feature, the audio, and passes the knobs through.
    Gain {
        gain: f32,
        width: usize,
    },
}

impl Stateless {
    /// `weight` is `[outputs, inputs]`.
    pub(crate) fn dense(
        [inputs, outputs]: [usize; 2],
        weight: &[f32],
        bias: Option<&[f32]>,
        activation: Activation,
    ) -> Result<Self> {
        Ok(Self::Dense { dense: Dense::new(inputs, outputs, weight, bias, activation)?, has_bias: bias.is_some() })
    }

    pub(crate) fn activation(name: &str, activation: Activation, width: usize) -> Result<Self> {
        Ok(Self::Activation { name: name.to_owned(), unit: Dense::new(1, 1, &[1.0], None, activation)?, width })
    }

    pub(crate) fn output_size(&self) -> usize {
        match self {
            Self::Dense { dense, .. } => dense.output_size(),
            Self::Activation { width, .. } | Self::Softmax { width } | Self::Gain { width, .. } => *width,
        }
    }

    pub(crate) fn describe(&self) -> LayerInfo {
        let outputs = self.output_size();
        let kind = match self {
            Self::Dense { dense, has_bias } => {
                let (inputs, biases) = (dense.input_size(), if *has_bias { outputs } else { 0 });
                return LayerInfo::feed_forward("dense", [inputs, outputs], inputs * outputs, biases);
            }
            Self::Activation { name, .. } => name.as_str(),
            Self::Softmax { .. } => "softmax",
            Self::Gain { .. } => "gain",
        };
        LayerInfo::feed_forward(kind, [outputs, outputs], 0, 0)
    }

    pub(crate) fn apply(&self, input: &[f32], output: &mut [f32]) -> Result<()> {
        match self {
            Self::Dense { dense, .. } | Self::Activation { unit: dense, .. } => dense.apply(input, output)?,
            Self::Softmax { width } => {
                output.copy_from_slice(input);
                output.chunks_exact_mut(*width).for_each(softmax);
            }
            Self::Gain { gain, width } => {
                output.copy_from_slice(input);
                output.iter_mut().step_by(*width).for_each(|audio| *audio *= gain);
            }
        }
        Ok(())
    }
}

fn softmax(values: &mut [f32]) {
    // Subtracting the largest value keeps the exponentials from overflowing.
    let largest = values.iter().copied().fold(f32::NEG_INFINITY, f32::max);
    values.iter_mut().for_each(|value| *value = (*value - largest).exp());
    let sum: f32 = values.iter().sum();
    values.iter_mut().for_each(|value| *value /= sum);
}
