//! One ONNX `RNN`, `GRU` or `LSTM` node, any of whose operands may be stored in the file or given to a run.

mod runner;

use std::borrow::Cow;
use std::sync::Arc;

use recurra::{Cell, Convention, Direction, Precision, Rnn, Role, Spec, State, Weights};

use self::runner::NodeRunner;
use super::sequential::{Layer, Recurrent, Sequential};
use super::{Inputs, Network, Runner, View, convert};
use crate::array::MAX_SIZE;
use crate::{Array, Dim, ElementType, Error, LayerInfo, Port, Result, SequencePort};

/// What the node's attributes say.
#[derive(Clone)]
pub(crate) struct Operator {
    /// For each direction, without peepholes.
    pub(crate) cells: Vec<Cell>,
    pub(crate) direction: Direction,
    pub(crate) hidden_size: Option<usize>,
    pub(crate) batch_first: bool,
}

/// One input of the node. If it is both stored and an input of the graph, the stored value is its default.
#[derive(Clone)]
pub(crate) struct Operand {
    pub(crate) name: String,
    pub(crate) stored: Option<Array>,
    pub(crate) is_input: bool,
    /// The sizes that the graph fixes for the input's axes. Empty if it gives no shape.
    pub(crate) declared: Vec<Option<usize>>,
    /// The size of its last axis, if the file says.
    pub(crate) last_dim: Option<usize>,
}

impl Operand {
    fn value<'a>(&'a self, inputs: Inputs<'a>) -> Result<&'a Array> {
        let given = match (inputs.get(&self.name), &self.stored) {
            (None, Some(stored)) => return Ok(stored),
            _ => inputs.require(&self.name)?,
        };
        // A wrong rank is reported where the value is used.
        let differs = |(declared, found): (&Option<usize>, &usize)| declared.is_some_and(|size| size != *found);
        if self.declared.len() == given.shape().len() && self.declared.iter().zip(given.shape()).any(differs) {
            let sizes: Vec<_> =
                self.declared.iter().map(|size| size.map_or("any".to_owned(), |size| size.to_string())).collect();
            let expected = format_args!("[{}], as the graph declares", sizes.join(", "));
            return Err(Error::shape(format_args!("input `{}`", self.name), expected, given.shape()));
        }
        Ok(given)
    }
}

/// Named as in the specification.
#[derive(Clone)]
pub(crate) struct Operands {
    pub(crate) x: Operand,
    pub(crate) w: Operand,
    pub(crate) r: Operand,
    pub(crate) b: Option<Operand>,
    pub(crate) sequence_lens: Option<Operand>,
    pub(crate) initial_h: Option<Operand>,
    pub(crate) initial_c: Option<Operand>,
    pub(crate) p: Option<Operand>,
}

impl Operands {
    fn states(&self) -> [Option<&Operand>; 2] {
        [self.initial_h.as_ref(), self.initial_c.as_ref()]
    }

    fn weights(&self) -> impl Iterator<Item = (Role, &Operand)> {
        let optional = [(Role::Bias, &self.b), (Role::Peephole, &self.p)];
        let optional = optional.into_iter().filter_map(|(role, operand)| Some((role, operand.as_ref()?)));
        [(Role::Input, &self.w), (Role::Recurrent, &self.r)].into_iter().chain(optional)
    }
}

/// `Y`, `Y_h` or `Y_c`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Output {
    Sequence,
    Hidden,
    Cell,
}

#[derive(Clone)]
pub(crate) struct Node {
    pub(crate) operator: Operator,
    pub(crate) operands: Operands,
    pub(crate) outputs: Vec<(String, Output)>,
    /// The stored weights, if they all are. It is then the only copy of `W` and `R`.
    pub(crate) rnn: Option<Rnn>,
    /// That of `rnn`, and of any weights that a run is given.
    pub(crate) precision: Precision,
}

impl Node {
    pub(crate) fn new(operator: Operator, operands: Operands, outputs: Vec<(String, Output)>) -> Result<Self> {
        let mut node = Self { operator, operands, outputs, rnn: None, precision: Precision::F32 };
        if node.operands.weights().all(|(_, operand)| operand.stored.is_some()) {
            node.rnn = Some(node.pack(Inputs(&[]))?);
            (node.operands.w.stored, node.operands.r.stored) = (None, None);
        }
        Ok(node)
    }

    pub(crate) fn spec(&self, input_size: usize, hidden_size: usize) -> Spec {
        let cell = |cell: Cell| if self.operands.p.is_some() { cell.with_peepholes() } else { cell };
        let spec =
            Spec::new(cell(self.operator.cells[0]), input_size, hidden_size).with_direction(self.operator.direction);
        match self.operator.cells[..] {
            [forward, reverse] if forward != reverse => spec.with_reverse_cell(cell(reverse)),
            _ => spec,
        }
    }

    fn pack(&self, inputs: Inputs) -> Result<Rnn> {
        let arrays = self.operands.weights().map(|(role, operand)| self.weight(role, operand, inputs));
        let arrays = arrays.collect::<Result<Vec<_>>>()?;
        let last_dim = |operand: &Operand, array: &Array, layout: &str| match *array.shape() {
            [_, _, size @ 1..=MAX_SIZE] => Ok(size),
            ref shape => Err(Error::shape(format_args!("`{}`", operand.name), layout, shape)),
        };
        let input_size = last_dim(&self.operands.w, &arrays[0], "[directions, gates * hidden_size, input_size]")?;
        let hidden_size = last_dim(&self.operands.r, &arrays[1], "[directions, gates * hidden_size, hidden_size]")?;
        let spec = self.spec(input_size, self.operator.hidden_size.unwrap_or(hidden_size));

        let mut weights = Weights::new(Convention::Onnx);
        for ((role, operand), array) in self.operands.weights().zip(&arrays) {
            let shape = stacked_shape(&spec, role)?;
            weights = weights.with(role, array.floats_shaped(format_args!("`{}`", operand.name), &shape)?);
        }
        Ok(Rnn::with_options(&spec, &weights, self.precision.clone())?)
    }

    /// The weights of `role` that a run uses.
    fn weight<'a>(&'a self, role: Role, operand: &'a Operand, inputs: Inputs<'a>) -> Result<Cow<'a, Array>> {
        let Some(rnn) = self.rnn.as_ref().filter(|_| operand.stored.is_none() && inputs.get(&operand.name).is_none())
        else {
            return operand.value(inputs).map(Cow::Borrowed);
        };
        let values = rnn.weights(Convention::Onnx)?.stacked(role).unwrap_or_default();
        Array::from_f32(stacked_shape(rnn.spec(), role)?, values).map(Cow::Owned)
    }

    fn input_size(&self) -> Option<usize> {
        self.operands.w.last_dim.or(self.operands.x.last_dim)
    }

    fn hidden_size(&self) -> Option<usize> {
        self.operator.hidden_size.or(self.operands.r.last_dim)
    }

    /// Runs of hidden size in one direction's `B` and `P`.
    fn bias_runs(&self) -> [usize; 2] {
        let gates = self.operator.cells[0].kind().gates();
        [self.operands.b.as_ref().map_or(0, |_| 2 * gates), self.operands.p.as_ref().map_or(0, |_| 3)]
    }

    fn biases(&self, hidden_size: usize) -> usize {
        hidden_size.saturating_mul(self.bias_runs().iter().sum())
    }

    /// An axis of `runs` times the hidden size.
    fn hidden_dim(&self, runs: usize) -> Dim {
        match self.hidden_size() {
            Some(size) => Dim::Fixed(size.saturating_mul(runs)),
            None if runs == 1 => Dim::symbol("H"),
            None => Dim::Symbol(format!("{runs}H")),
        }
    }

    fn directions(&self) -> Dim {
        Dim::Fixed(self.operator.direction.count())
    }

    fn state_shape(&self) -> Vec<Dim> {
        self.in_layout(vec![self.directions(), Dim::rows(), self.hidden_dim(1)])
    }

    /// Layout 1 moves the rows, which are otherwise the last axis but one, to the front.
    fn in_layout<T, S: AsMut<[T]>>(&self, mut shape: S) -> S {
        if let (true, [outer @ .., _]) = (self.operator.batch_first, shape.as_mut()) {
            outer.rotate_right(1);
        }
        shape
    }

    /// The state that a stream starts from. One that is an input, and so is not stored, starts from zero.
    pub(crate) fn stored_state(&self, spec: &Spec) -> Result<Option<State>> {
        let stored = self.operands.states().map(|operand| operand?.stored.as_ref());
        let Some(first) = stored.into_iter().flatten().next() else { return Ok(None) };
        let rows = first.floats("the initial state")?.len() / spec.output_size();
        let mut state = State::new(spec, rows.max(1))?;
        runner::load_state(self, stored, spec, &mut state)?;
        Ok(Some(state))
    }
}

/// The shape of the operand that holds `role`.
fn stacked_shape(spec: &Spec, role: Role) -> Result<Vec<usize>> {
    Ok([spec.direction().count()]
        .into_iter()
        .chain(Convention::Onnx.shape(spec, role, 0)?.into_iter().flatten())
        .collect())
}

impl Network for Node {
    fn inputs(&self) -> Vec<Port> {
        let Operands { x, w, r, b, sequence_lens, initial_h, initial_c, p } = &self.operands;
        let features = self.input_size().map_or(Dim::symbol("I"), Dim::Fixed);
        let outputs = self.hidden_dim(self.operator.cells[0].kind().gates());
        let [bias, peepholes] = self.bias_runs().map(|runs| vec![self.directions(), self.hidden_dim(runs)]);
        let operands = [
            (Some(x), ElementType::F32, self.in_layout(vec![Dim::steps(), Dim::rows(), features.clone()])),
            (Some(w), ElementType::F32, vec![self.directions(), outputs.clone(), features]),
            (Some(r), ElementType::F32, vec![self.directions(), outputs, self.hidden_dim(1)]),
            (b.as_ref(), ElementType::F32, bias),
            (sequence_lens.as_ref(), ElementType::I64, vec![Dim::rows()]),
            (initial_h.as_ref(), ElementType::F32, self.state_shape()),
            (initial_c.as_ref(), ElementType::F32, self.state_shape()),
            (p.as_ref(), ElementType::F32, peepholes),
        ];
        let mut ports: Vec<Port> = Vec::new();
        for (operand, element_type, mut shape) in operands {
            // One input may feed several operands, as when both states start from the same zeros.
            let is_new = |operand: &&Operand| operand.is_input && ports.iter().all(|port| port.name() != operand.name);
            if let Some(operand) = operand.filter(is_new) {
                for (dim, size) in shape.iter_mut().zip(&operand.declared) {
                    if let (Dim::Symbol(_), &Some(size)) = (&dim, size) {
                        *dim = Dim::Fixed(size);
                    }
                }
                let port = Port::new(&operand.name, element_type, shape);
                let is_packed = self.rnn.is_some() && [&w.name, &r.name].contains(&&operand.name);
                ports.push(if operand.stored.is_some() || is_packed { port.optional() } else { port });
            }
        }
        ports
    }

    fn outputs(&self) -> Vec<Port> {
        let shape = |output| match output {
            Output::Sequence => self.in_layout(vec![Dim::steps(), self.directions(), Dim::rows(), self.hidden_dim(1)]),
            Output::Hidden | Output::Cell => self.state_shape(),
        };
        self.outputs.iter().map(|(name, output)| Port::new(name, ElementType::F32, shape(*output))).collect()
    }

    fn sequence(&self) -> Option<SequencePort> {
        self.operands.x.is_input.then(|| SequencePort {
            input_name: self.operands.x.name.clone(),
            input_size: self.input_size(),
            batch_first: self.operator.batch_first,
            gives_sequence: self.outputs[0].1 == Output::Sequence,
        })
    }

    fn layers(&self) -> Vec<LayerInfo> {
        let Some((input_size, hidden_size)) = self.input_size().zip(self.hidden_size()) else { return Vec::new() };
        LayerInfo::stack(&self.spec(input_size, hidden_size), self.biases(hidden_size), self.rnn.as_ref())
    }

    fn rnns(&self) -> Vec<Rnn> {
        self.rnn.iter().cloned().collect()
    }

    fn runner(self: Arc<Self>, threads: usize) -> Box<dyn Runner> {
        Box::new(NodeRunner::new(self, threads))
    }

    fn sequential(&self) -> Result<Sequential> {
        let refuse = |reason| Err(Error::unsupported("streaming this ONNX node", reason));
        let Some(rnn) = &self.rnn else { return refuse("its weights are inputs") };
        if self.operator.direction != Direction::Forward {
            return refuse("it needs the whole sequence at once");
        }
        if self.operands.sequence_lens.is_some() {
            return refuse("it takes the lengths of whole sequences");
        }
        if self.outputs[0].1 != Output::Sequence {
            return refuse("its first output is a final state");
        }
        let spec = rnn.spec();
        let mut layer = Recurrent::new(rnn.clone(), self.biases(spec.hidden_size()));
        if let Some(state) = self.stored_state(spec)? {
            layer = layer.with_initial_state(state);
        }
        Ok(Sequential::new(spec.input_size(), vec![Layer::Recurrent(layer)]))
    }

    fn with_precision(&self, precision: &Precision) -> Result<Arc<dyn Network>> {
        let rnn = self.rnn.as_ref().map(|rnn| convert(rnn, precision)).transpose()?;
        Ok(Arc::new(Self { rnn, precision: precision.clone(), ..self.clone() }))
    }

    fn view(&self) -> View<'_> {
        View::Node(self)
    }
}
