//! Descriptions of a model's layers.

use std::fmt::{self, Display};

use recurra::{Direction, Rnn, Spec, Stacking};

use crate::Printable;

/// One layer of a model. It displays as `lstm 8 -> 32, hidden 16, bidirectional, 3328 parameters`, between its name
/// and its kernel.
#[derive(Clone, Debug, PartialEq)]
pub struct LayerInfo {
    name: Option<String>,
    kind: String,
    input_size: usize,
    output_size: usize,
    recurrence: Option<(usize, Direction)>,
    /// Values in matrices, each of which costs a multiply and an add per step and row.
    weights: usize,
    /// Values in vectors: biases and peepholes.
    biases: usize,
    kernel: Option<String>,
}

impl LayerInfo {
    pub(crate) fn feed_forward(
        kind: &str,
        [input_size, output_size]: [usize; 2],
        weights: usize,
        biases: usize,
    ) -> Self {
        Self {
            name: None,
            kind: kind.to_owned(),
            input_size,
            output_size,
            recurrence: None,
            weights,
            biases,
            kernel: None,
        }
    }

    /// Describes every layer of a stack that has `biases` bias and peephole values in each direction of each layer.
    /// `rnn` is absent while the weights are unknown; the sizes are then only a file's claim, so counts saturate.
    pub(crate) fn stack(spec: &Spec, biases: usize, rnn: Option<&Rnn>) -> Vec<Self> {
        let directions = spec.direction().count();
        let describe = |layer| Self {
            name: None,
            kind: spec.cell().to_string(),
            input_size: layer_input_size(spec, layer),
            output_size: if layer + 1 == spec.layers() {
                spec.output_size()
            } else {
                layer_input_size(spec, layer + 1)
            },
            recurrence: Some((spec.hidden_size(), spec.direction())),
            weights: layer_weights(spec, layer),
            biases: biases.saturating_mul(directions),
            kernel: rnn.and_then(|rnn| rnn.kernel(layer)),
        };
        (0..spec.layers()).map(describe).collect()
    }

    pub(crate) fn named(self, name: &str) -> Self {
        Self { name: Some(name.to_owned()), ..self }
    }

    pub(crate) fn with_kernel(self, kernel: String) -> Self {
        Self { kernel: Some(kernel), ..self }
    }

    /// Its name in an ONNX or Keras file, or its prefix in a state dict.
    /// [`with_prefix`](crate::LoadOptions::with_prefix) picks a recurrent layer by it.
    pub fn name(&self) -> Option<&str> {
        self.name.as_deref()
    }

    /// The cell with its options, such as `lstm` or `gru-lbr`; or `dense`, `conv1d`, `conv2d`, `embedding`, an
    /// activation or `gain`.
    pub fn kind(&self) -> &str {
        &self.kind
    }

    /// The features it takes at each step.
    pub fn input_size(&self) -> usize {
        self.input_size
    }

    /// The features it gives at each step, over all directions.
    pub fn output_size(&self) -> usize {
        self.output_size
    }

    /// The hidden size of a recurrent layer.
    pub fn hidden_size(&self) -> Option<usize> {
        self.recurrence.map(|(hidden_size, _)| hidden_size)
    }

    /// The direction of a recurrent layer.
    pub fn direction(&self) -> Option<Direction> {
        self.recurrence.map(|(_, direction)| direction)
    }

    /// The number of weights and biases.
    pub fn parameters(&self) -> usize {
        self.weights.saturating_add(self.biases)
    }

    /// The kernel that a recurrent layer, or a product in a graph, runs on. Unknown where the weights are inputs of the
    /// model.
    pub fn kernel(&self) -> Option<&str> {
        self.kernel.as_deref()
    }
}

impl Display for LayerInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.name.iter().try_for_each(|name| write!(f, "{}: ", Printable(name)))?;
        write!(f, "{} {} -> {}", self.kind, self.input_size, self.output_size)?;
        if let Some((hidden_size, direction)) = self.recurrence {
            let direction = match direction {
                Direction::Forward => "",
                Direction::Reverse => ", reverse",
                _ => ", bidirectional",
            };
            write!(f, ", hidden {hidden_size}{direction}")?;
        }
        write!(f, ", {} parameters", self.parameters())?;
        self.kernel.iter().try_for_each(|kernel| write!(f, ", kernel {kernel}"))
    }
}

/// Floating-point operations in a stack's matrix products, per step and row.
pub(crate) fn stack_flops(spec: &Spec) -> u64 {
    (0..spec.layers()).map(|layer| 2 * layer_weights(spec, layer) as u64).sum()
}

fn layer_input_size(spec: &Spec, layer: usize) -> usize {
    match (layer, spec.stacking()) {
        (0, _) => spec.input_size(),
        (_, Stacking::Merged) => spec.output_size(),
        _ => spec.state_size(),
    }
}

fn layer_weights(spec: &Spec, layer: usize) -> usize {
    let features = if layer == 0 && spec.is_premultiplied() { 0 } else { layer_input_size(spec, layer) };
    let per_gate = features.saturating_add(spec.state_size());
    let per_unit = per_gate.saturating_mul(spec.cell().kind().gates()).saturating_add(spec.projection().unwrap_or(0));
    per_unit.saturating_mul(spec.hidden_size()).saturating_mul(spec.direction().count())
}
