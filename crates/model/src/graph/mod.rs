//! Whole models: a graph of operators, which is compiled for given input shapes into a flat plan.
//!
//! | When | Module | What it does |
//! |---|---|---|
//! | On loading | [`prepare`] | Folds constants, fuses what follows a product into it, and packs the weights |
//! | On new shapes | [`operators`] | Lowers each node to views, and to the few steps that [`compute`] has |
//! | | [`plan`] | Runs the steps whose operands are known, and places the results of the others in one arena |
//! | On each call | [`plan`] | Runs the steps that are left |
//!
//! It uses `recurrent`, `inputs` and what those do, and knows no format.

mod compute;
pub(crate) mod element;
pub(crate) mod filter;
pub(crate) mod ir;
mod nest;
pub(crate) mod operators;
pub(crate) mod plan;
pub(crate) mod prepare;
pub(crate) mod quantized_lstm;
pub(crate) mod tensor;

use std::collections::{BTreeMap, BTreeSet};

use self::element::Type;
use self::filter::Filter;
use self::ir::{Block, Id, Node, Setting};
use self::quantized_lstm::QuantizedLstm;
use self::tensor::{Storage, Tensor};
use crate::recurrent::Recurrent;
use crate::{Error, Port, Printable, SequencePort};

/// The newest version of ONNX's operators whose changes are known.
pub(crate) const NEWEST_OPSET: i64 = 29;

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
    pub(crate) sequence: Option<SequencePort>,
}

impl Graph {
    /// It is empty.
    pub(crate) fn new(opset: i64) -> Self {
        let (body, constants) = Default::default();
        Self { opset, inputs: Vec::new(), outputs: Vec::new(), body, constants, layers: Vec::new(), sequence: None }
    }

    /// What keeps any of its nodes from running, once each.
    pub(crate) fn unsupported(&self) -> Vec<String> {
        Vec::from_iter(BTreeSet::from_iter(
            self.body.walk().filter_map(operators::obstacle).map(|name| Printable(name).to_string()),
        ))
    }

    /// The packed weights of `node`.
    pub(crate) fn layer_of(&self, node: &Node) -> Option<&PackedNode> {
        self.layers.get(node.layer? as usize)
    }

    /// Whether it has a bound or an epsilon that is subnormal, as in `log(x + 1e-38)`, and so must not count as zero.
    fn has_subnormal_scalar(&self) -> bool {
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
        Error::unsupported(format_args!("a graph with {}", self.unsupported().join(", ")), reason)
    }
}

#[derive(Clone)]
pub(crate) struct Input {
    pub(crate) id: Id,
    pub(crate) port: Port,
    pub(crate) ty: Type,
    /// The constant that stands in for it when it is not given.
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
