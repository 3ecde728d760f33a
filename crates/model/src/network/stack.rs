//! One recurrent stack behind the interface of `torch.nn.LSTM`, `GRU` and `RNN`.

use std::sync::Arc;

use recurra::{Batch, CellKind, Direction, Precision, Rnn, Workspace};

use super::sequential::{Layer, Sequential};
use super::{Network, Resources, Runner, View};
use crate::inputs::{Inputs, Lengths, SequenceSize};
use crate::layer_info::stack_flops;
use crate::recurrent::Recurrent;
use crate::{Array, Dim, ElementType, Error, LayerInfo, Port, Result, SequencePort};

pub(crate) struct Stack {
    pub(crate) layer: Recurrent,
    /// Whether its input and its output have the rows first. Its states never do.
    pub(crate) batch_first: bool,
}

impl Stack {
    pub(crate) fn new(layer: Recurrent) -> Self {
        Self { layer, batch_first: false }
    }

    pub(crate) fn batch_first(layer: Recurrent) -> Self {
        Self { layer, batch_first: true }
    }

    fn sequence_port(&self, name: &str, width: usize) -> Port {
        match self.batch_first {
            true => Port::new(name, ElementType::F32, [Dim::rows(), Dim::steps(), Dim::Fixed(width)]),
            false => Port::time_major(name, width),
        }
    }

    /// The ports of the hidden state and, in an LSTM, the cell state.
    fn state_ports(&self, [hidden, cell]: [&str; 2]) -> impl Iterator<Item = Port> {
        let spec = self.layer.rnn().spec();
        let states = spec.layers() * spec.direction().count();
        let port =
            |name, width| Port::new(name, ElementType::F32, [Dim::Fixed(states), Dim::rows(), Dim::Fixed(width)]);
        let cell = (spec.cell().kind() == CellKind::Lstm).then(|| port(cell, spec.hidden_size()));
        [port(hidden, spec.state_size())].into_iter().chain(cell)
    }
}

impl Network for Stack {
    fn inputs(&self) -> Vec<Port> {
        let mut ports = vec![self.sequence_port("input", self.layer.rnn().spec().input_size())];
        if self.layer.rnn().spec().cell().kind().has_attention() {
            let shape = if self.batch_first { [Dim::rows(), Dim::steps()] } else { [Dim::steps(), Dim::rows()] };
            ports.push(Port::new("attention", ElementType::F32, shape));
        }
        ports.extend(self.state_ports(["h_0", "c_0"]).map(Port::optional));
        ports.push(Port::new("lengths", ElementType::I64, [Dim::rows()]).optional());
        ports
    }

    fn outputs(&self) -> Vec<Port> {
        [self.sequence_port("output", self.layer.output_size())]
            .into_iter()
            .chain(self.state_ports(["h_n", "c_n"]))
            .collect()
    }

    fn sequence(&self) -> Option<SequencePort> {
        let port = SequencePort::time_major("input", self.layer.rnn().spec().input_size());
        Some(SequencePort { batch_first: self.batch_first, is_plain: !self.batch_first, ..port })
    }

    fn layers(&self) -> Vec<LayerInfo> {
        self.layer.describe()
    }

    fn rnns(&self) -> Vec<Rnn> {
        vec![self.layer.rnn().clone()]
    }

    fn runner(self: Arc<Self>, resources: Resources) -> Box<dyn Runner> {
        Box::new(StackRunner { stack: self, workspace: resources.workspace(), lengths: Lengths::default() })
    }

    fn sequential(&self) -> Result<Sequential> {
        let spec = self.layer.rnn().spec();
        if spec.direction() != Direction::Forward {
            let what = "streaming a bidirectional or reverse stack";
            return Err(Error::unsupported(what, "it needs the whole sequence at once"));
        }
        if spec.cell().kind().has_attention() {
            return Err(Error::unsupported("streaming an AUGRU as a model", "a model's stream takes no attention"));
        }
        Sequential::new(spec.input_size(), vec![Layer::Recurrent(self.layer.clone())])
    }

    fn with_precision(&self, precision: &Precision) -> Result<Arc<dyn Network>> {
        Ok(Arc::new(Self { layer: self.layer.with_precision(precision)?, ..*self }))
    }

    fn view(&self) -> View<'_> {
        View::Stack(self)
    }
}

struct StackRunner {
    stack: Arc<Stack>,
    workspace: Workspace<'static>,
    lengths: Lengths,
}

impl Runner for StackRunner {
    fn run(&mut self, inputs: Inputs<'_>, outputs: &mut [(String, Array)]) -> Result<u64> {
        let (rnn, input) = (self.stack.layer.rnn(), inputs.require("input")?);
        let (spec, batch_first) = (rnn.spec(), self.stack.batch_first && input.shape().len() == 3);
        let extent @ SequenceSize { steps, rows } = match *input.shape() {
            [rows, steps, width] if batch_first && width == spec.input_size() => {
                SequenceSize::new("input", input, steps, rows)?
            }
            ref shape if batch_first => {
                return Err(Error::shape("input `input`", format_args!("[N, T, {}]", spec.input_size()), shape));
            }
            _ => SequenceSize::time_major("input", input, spec.input_size())?,
        };

        // As in PyTorch, an input without a batch axis takes and gives everything else without one.
        let rank = input.shape().len().max(2);
        let shape = |outer, width| if rank == 3 { [outer, rows, width] } else { [outer, width, 1] };
        let states = spec.layers() * spec.direction().count();
        let output_shape =
            &if batch_first { [rows, steps, spec.output_size()] } else { shape(steps, spec.output_size()) }[..rank];
        let hidden_shape = &shape(states, spec.state_size())[..rank];
        let cell_shape = &shape(states, spec.hidden_size())[..rank];

        let values = input.floats("input `input`")?;
        let mut batch =
            if batch_first { Batch::batch_first(values, rows, steps) } else { Batch::time_major(values, steps, rows) };
        let mut tokens = extent.tokens();
        if let Some(lengths) = inputs.get("lengths") {
            let lengths = self.lengths.read("lengths", lengths, extent)?;
            tokens = lengths.iter().sum();
            batch = batch.with_lengths(lengths);
        }
        if let Some(attention) = inputs.get("attention") {
            batch = batch.with_attention(attention.floats_shaped("input `attention`", &output_shape[..rank - 1])?);
        }

        let mut forward = rnn.forward(&batch);
        if let Some(h_0) = inputs.get("h_0") {
            forward = forward.initial_hidden(h_0.floats_shaped("input `h_0`", hidden_shape)?);
        }
        if let Some(c_0) = inputs.get("c_0") {
            forward = forward.initial_cell(c_0.floats_shaped("input `c_0`", cell_shape)?);
        }
        for (name, array) in outputs {
            forward = match name.as_str() {
                "h_n" => forward.final_hidden(array.overwrite::<f32>(hidden_shape)?),
                "c_n" => forward.final_cell(array.overwrite::<f32>(cell_shape)?),
                _ => forward.output(array.overwrite::<f32>(output_shape)?),
            };
        }
        forward.run(&mut self.workspace)?;
        Ok(tokens as u64 * stack_flops(spec))
    }
}
