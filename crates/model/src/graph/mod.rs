//! Whole models: a graph of operators, which is compiled for given input shapes, or for a stream.
//!
//! | When | Module | What it does |
//! |---|---|---|
//! | On loading | [`prepare`] | Folds constants, simplifies loops, fuses what follows a product, and packs the weights |
//! | On new shapes | [`operators`], [`trace`] | Lower each node to views and [ops](op), and run those that are constant |
//! | | [`cell`] | Finds the stock cells that loops spell out |
//! | | [`program`], [`kernel`] | Schedule and fuse the ops, and place their results in one arena |
//! | On each call | [`plan`] | Runs the programs, and plans the rest where a size depends on the data |
//! | For a stream | [`pulse`] | Follows time through the ops, and leaves those of one step |
//! | For a user's cell | [`scan`] | Makes a traced step a loop forward and a loop back |
//!
//! It uses `recurrent`, `inputs` and what those do, and knows no format.

pub(crate) mod builder;
pub(crate) mod cell;
pub(crate) mod dims;
pub(crate) mod element;
pub(crate) mod filter;
pub(crate) mod forms;
pub(crate) mod frames;
pub(crate) mod ir;
pub(crate) mod kernel;
mod nest;
mod op;
pub(crate) mod operators;
pub(crate) mod plan;
pub(crate) mod prepare;
pub(crate) mod program;
pub(crate) mod pulse;
pub(crate) mod quantized_lstm;
pub(crate) mod scan;
pub(crate) mod state;
pub(crate) mod tensor;
pub(crate) mod trace;
mod turn;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use recurra_kernels::Target;

use self::cell::Cells;
use self::element::Type;
use self::filter::Filter;
use self::forms::Forms;
use self::ir::{Block, Id, Node, Setting};
use self::quantized_lstm::QuantizedLstm;
use self::state::State;
use self::tensor::{Storage, Tensor};
use crate::recurrent::Recurrent;
use crate::{Error, Port, Printable, Result, SequencePort};

/// The newest version of ONNX's operators whose changes are known.
pub(crate) const NEWEST_OPSET: i64 = 29;
/// The attribute in which a format says what to do about a node that cannot run.
pub(crate) const ADVICE: &str = "advice";

/// The instruction set that the engine packs for.
pub(crate) fn default_target() -> Result<Target> {
    Ok(Target::new(recurra::default_isa()?).expect("the default instruction set is one that the CPU has"))
}

#[derive(Clone)]
pub(crate) struct Graph {
    /// The version of ONNX's operators that its nodes follow.
    pub(crate) opset: i64,
    pub(crate) inputs: Vec<Input>,
    /// One for each output of the body.
    pub(crate) outputs: Vec<Port>,
    pub(crate) body: Block,
    pub(crate) constants: BTreeMap<Id, Tensor>,
    /// The packed weights that nodes refer to.
    pub(crate) layers: Vec<PackedNode>,
    pub(crate) forms: Arc<Forms>,
    /// The stock cells that its loops have turned out to be.
    pub(crate) cells: Arc<Cells>,
    pub(crate) sequence: Option<SequencePort>,
    pub(crate) states: Vec<State>,
    /// Whether each step of a stream is one call on the whole input. If not, a stream follows an axis of time, and so a
    /// graph that has `states` must give for a long sequence what it gives for its pieces in turn.
    pub(crate) takes_calls: bool,
    pub(crate) time_axis: Option<TimeAxis>,
}

/// Where a graph has time, if its source has said so. A stream then tries no other axis.
#[derive(Clone, Copy)]
pub(crate) struct TimeAxis {
    /// The place of the main input, and its axes.
    pub(crate) input: usize,
    pub(crate) time: usize,
    pub(crate) rows: Option<usize>,
}

impl Graph {
    /// It is empty.
    pub(crate) fn new(opset: i64) -> Self {
        let (inputs, outputs, body, constants, layers, forms, cells, states) = Default::default();
        Self {
            opset,
            inputs,
            outputs,
            body,
            constants,
            layers,
            forms,
            cells,
            sequence: None,
            states,
            takes_calls: false,
            time_axis: None,
        }
    }

    /// Makes constants of the inputs that have defaults, among those that `picks` is true for.
    pub(crate) fn freeze(&mut self, picks: impl Fn(&Input) -> bool) {
        let frozen = self.inputs.extract_if(.., |input| input.default.is_some() && picks(input));
        self.constants.extend(frozen.filter_map(|input| Some((input.id, input.default?))));
    }

    /// What keeps any of its nodes from running, once each.
    pub(crate) fn unsupported(&self) -> Vec<String> {
        Vec::from_iter(BTreeSet::from_iter(
            self.body.walk().filter_map(operators::obstacle).map(|name| Printable(name).to_string()),
        ))
    }

    /// Whether it is one stack with PyTorch's interface, which checks its inputs itself.
    pub(crate) fn is_stack(&self) -> bool {
        matches!(&self.body.nodes[..], [node] if node.operator == operators::recurrent::STACK)
    }

    /// Whether it is an amp model's chain of layers, from one plain sequence to another.
    pub(crate) fn is_chain(&self) -> bool {
        self.outputs.len() == 1 && self.sequence.as_ref().is_some_and(SequencePort::is_plain)
    }

    /// The packed weights of `node`.
    pub(crate) fn layer_of(&self, node: &Node) -> Option<&PackedNode> {
        self.layers.get(node.layer? as usize)
    }

    /// Whether it has a bound or an epsilon that is subnormal, as in `log(x + 1e-38)`, and so must not count as zero.
    pub(crate) fn has_subnormal_scalar(&self) -> bool {
        let is_such = |tensor: &Tensor| match &tensor.storage {
            Storage::Constant(array) => matches!(array.as_f32(), Some([value]) if value.is_subnormal()),
            _ => false,
        };
        let mut settings = self.body.walk().flat_map(|node| &node.attributes).flat_map(|attribute| &attribute.setting);
        self.constants.values().any(is_such)
            || settings.any(|setting| matches!(setting, Setting::Float(value) if value.is_subnormal()))
    }

    fn cannot_run(&self) -> Error {
        let mut layers = self.body.walk().filter(|node| self.layer_of(node).and_then(PackedNode::recurrent).is_some());
        let reason = match layers.next() {
            Some(Node { name, .. }) => {
                format!("only its recurrent layers can run, such as `{name}`, each picked with the `prefix` option")
            }
            None => "it has no recurrent layer that could run alone".to_owned(),
        };
        let advice = self.body.walk().find_map(|node| node.text(ADVICE).ok()?);
        let reason = advice.map_or_else(|| reason.clone(), |advice| format!("{reason}; {advice}"));
        Error::unsupported(format_args!("a graph with {}", self.unsupported().join(", ")), reason)
    }
}

#[derive(Clone)]
pub(crate) struct Input {
    pub(crate) id: Id,
    pub(crate) port: Port,
    pub(crate) ty: Type,
    /// The constant that stands in for it when it is not given. An optional input without one is left out.
    pub(crate) default: Option<Tensor>,
}

/// A node's weights, packed. Clones share them.
#[derive(Clone)]
pub(crate) enum PackedNode {
    Filter(Filter),
    Recurrent(Recurrent),
    QuantizedLstm(QuantizedLstm),
}

impl PackedNode {
    pub(crate) fn recurrent(&self) -> Option<&Recurrent> {
        match self {
            Self::Filter(_) => None,
            Self::Recurrent(layer) | Self::QuantizedLstm(QuantizedLstm { whole: layer, .. }) => Some(layer),
        }
    }
}
