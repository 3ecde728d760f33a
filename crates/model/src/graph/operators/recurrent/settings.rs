//! The attributes of the `RNN`, `GRU` and `LSTM` operators.

use recurra::{Activation, Cell, CellKind, Coupling, Direction, Spec};

use crate::Result;
use crate::graph::ir::{Node, invalid_attribute as invalid};
use crate::limits::MAX_SIZE;

/// What a node's attributes say of its layer.
pub(crate) struct LayerAttributes {
    /// For each direction, without peepholes.
    cells: Vec<Cell>,
    direction: Direction,
    hidden_size: Option<usize>,
    pub(crate) warnings: Vec<String>,
}

impl LayerAttributes {
    pub(crate) fn read(node: &Node) -> Result<Self> {
        let mut cell = match node.operator.as_str() {
            "RNN" => Cell::rnn(Activation::Tanh),
            "GRU" if node.int("linear_before_reset")?.is_some_and(|value| value != 0) => Cell::gru_lbr(),
            "GRU" => Cell::gru(),
            _ if node.flag("input_forget", false)? => Cell::lstm().with_coupling(Coupling::ForgetFromInput),
            _ => Cell::lstm(),
        };
        if let Some(bound) = node.float("clip")? {
            if bound <= 0.0 || bound.is_nan() {
                return Err(invalid("clip", "a positive bound", bound));
            }
            cell = cell.with_gate_clip(bound);
        }
        let directions =
            [("forward", Direction::Forward), ("reverse", Direction::Reverse), ("bidirectional", Direction::Concat)];
        let direction = node.choice("direction", &directions)?;
        let size = |size: i64| {
            let valid = usize::try_from(size).ok().filter(|size| (1..=MAX_SIZE).contains(size));
            valid.ok_or_else(|| invalid("hidden_size", format_args!("1 to {MAX_SIZE}"), size))
        };
        let hidden_size = node.int("hidden_size")?.map(size).transpose()?;
        node.flag("layout", false)?;
        let mut settings = Self { cells: vec![cell; direction.count()], direction, hidden_size, warnings: Vec::new() };
        settings.read_activations(node)?;
        Ok(settings)
    }

    /// The layer for weights whose last axes have these sizes.
    pub(crate) fn spec(&self, input_size: usize, state_size: usize, has_peepholes: bool) -> Spec {
        let cell = |cell: Cell| if has_peepholes { cell.with_peepholes() } else { cell };
        let spec = Spec::new(cell(self.cells[0]), input_size, self.hidden_size.unwrap_or(state_size));
        match self.cells[..] {
            [forward, reverse] if forward != reverse => spec.with_reverse_cell(cell(reverse)),
            _ => spec,
        }
        .with_direction(self.direction)
    }

    fn read_activations(&mut self, node: &Node) -> Result<()> {
        let kind = self.cells[0].kind();
        let setters: &[fn(Cell, Activation) -> Cell] = match kind {
            CellKind::Rnn => &[Cell::with_candidate_activation],
            CellKind::Lstm => {
                &[Cell::with_gate_activation, Cell::with_candidate_activation, Cell::with_cell_activation]
            }
            _ => &[Cell::with_gate_activation, Cell::with_candidate_activation],
        };
        let (names, wanted) = (node.texts("activations")?.unwrap_or_default(), self.cells.len() * setters.len());
        // An RNN's default list has two entries whatever its direction, and exporters write it out.
        if !(names.is_empty() || names.len() == wanted || kind == CellKind::Rnn && names.len() == 2) {
            return Err(invalid("activations", format_args!("{wanted} names"), names.len()));
        }
        let mut lists = [
            ActivationParameters::read("activation_alpha", node)?,
            ActivationParameters::read("activation_beta", node)?,
        ];
        for (index, name) in names.iter().take(wanted).enumerate() {
            let cell = &mut self.cells[index / setters.len()];
            *cell = setters[index % setters.len()](*cell, activation(name, &mut lists)?);
        }
        for ActivationParameters { name, values } in lists.iter().filter(|list| !list.values.is_empty()) {
            self.warnings.push(format!(
                "{node}: `{name}` ends with {values:?}, which no activation takes; \
                 those that need one take the next in turn"
            ));
        }
        Ok(())
    }
}

/// What is left of `activation_alpha` or `activation_beta`. Only functions that have the parameter take an entry.
struct ActivationParameters<'a> {
    name: &'static str,
    values: &'a [f32],
}

impl<'a> ActivationParameters<'a> {
    fn read(name: &'static str, node: &'a Node) -> Result<Self> {
        Ok(Self { name, values: node.floats(name)?.unwrap_or_default() })
    }

    /// A function has no `default` if the specification and ONNX Runtime disagree on it.
    fn next(&mut self, function: &str, default: Option<f32>) -> Result<f32> {
        let value = self.values.split_off_first().copied().or(default);
        value.ok_or_else(|| invalid(self.name, format_args!("a value for {function}"), "none"))
    }
}

fn activation(name: &str, [alpha, beta]: &mut [ActivationParameters; 2]) -> Result<Activation> {
    Ok(match name.to_ascii_lowercase().as_str() {
        "sigmoid" => Activation::Sigmoid,
        "tanh" => Activation::Tanh,
        "relu" => Activation::Relu,
        "softsign" => Activation::Softsign,
        "softplus" => Activation::Softplus,
        "leakyrelu" => Activation::LeakyRelu { alpha: alpha.next(name, Some(0.01))? },
        "elu" => Activation::Elu { alpha: alpha.next(name, Some(1.0))? },
        "thresholdedrelu" => Activation::ThresholdedRelu { alpha: alpha.next(name, None)? },
        "hardsigmoid" => {
            Activation::HardSigmoid { alpha: alpha.next(name, Some(0.2))?, beta: beta.next(name, Some(0.5))? }
        }
        "affine" => Activation::Affine { alpha: alpha.next(name, None)?, beta: beta.next(name, None)? },
        "scaledtanh" => Activation::ScaledTanh { alpha: alpha.next(name, None)?, beta: beta.next(name, None)? },
        _ => {
            let expected = "Relu, Tanh, Sigmoid, Affine, LeakyRelu, ThresholdedRelu, ScaledTanh, HardSigmoid, Elu, \
                            Softsign or Softplus";
            return Err(invalid("activations", expected, format_args!("`{name}`")));
        }
    })
}
