//! The body of a packed file: a Protocol Buffers message, as `docs/packed-file.md` describes it.
//!
//! Stored files must stay readable, so no tag or name may change. A decoder skips fields that it does not know, so a
//! new one that affects results needs a new version of the format.

use std::collections::BTreeMap;

use prost::{Message, Oneof};

use crate::graph::ir::Block;

#[derive(Message)]
pub(super) struct Model {
    #[prost(message, required, tag = 1)]
    pub(super) precision: Precision,
    #[prost(oneof = "Network", tags = "2, 3, 4")]
    pub(super) network: Option<Network>,
    #[prost(bool, tag = 5)]
    pub(super) is_amp: bool,
    #[prost(double, optional, tag = 6)]
    pub(super) sample_rate: Option<f64>,
    #[prost(string, repeated, tag = 7)]
    pub(super) warnings: Vec<String>,
    #[prost(string, optional, tag = 8)]
    pub(super) prefix: Option<String>,
    #[prost(message, optional, tag = 9)]
    pub(super) framing: Option<Framing>,
    #[prost(bool, tag = 10)]
    pub(super) is_mixed: bool,
    #[prost(btree_map = "string, string", tag = 11)]
    pub(super) metadata: BTreeMap<String, String>,
    #[prost(message, optional, boxed, tag = 12)]
    pub(super) open: Option<Box<Graph>>,
}

#[derive(Message)]
pub(super) struct Framing {
    #[prost(uint64, tag = 1)]
    pub(super) window: u64,
    #[prost(uint64, tag = 2)]
    pub(super) hop: u64,
    #[prost(bool, tag = 3)]
    pub(super) is_padded: bool,
    #[prost(uint64, tag = 4)]
    pub(super) delay: u64,
    #[prost(message, repeated, tag = 5)]
    pub(super) feedback: Vec<Feedback>,
    #[prost(message, repeated, tag = 6)]
    pub(super) constants: Vec<Constant>,
}

#[derive(Message)]
pub(super) struct Feedback {
    #[prost(string, tag = 1)]
    pub(super) output: String,
    #[prost(string, tag = 2)]
    pub(super) input: String,
}

#[derive(Message)]
pub(super) struct Constant {
    #[prost(string, tag = 1)]
    pub(super) input: String,
    #[prost(double, tag = 2)]
    pub(super) value: f64,
}

#[derive(Message)]
pub(super) struct Precision {
    #[prost(string, tag = 1)]
    pub(super) name: String,
    #[prost(bool, tag = 2)]
    pub(super) signed: bool,
    #[prost(float, tag = 3)]
    pub(super) scale: f32,
    #[prost(float, tag = 4)]
    pub(super) shift: f32,
    #[prost(float, repeated, tag = 5)]
    pub(super) weight_scales: Vec<f32>,
    #[prost(float, repeated, tag = 6)]
    pub(super) projection_scales: Vec<f32>,
}

/// Only version 1 has the first two.
#[derive(Oneof)]
pub(super) enum Network {
    #[prost(message, boxed, tag = 2)]
    Stack(Box<Recurrent>),
    #[prost(message, tag = 3)]
    Chain(Chain),
    #[prost(message, boxed, tag = 4)]
    Graph(Box<Graph>),
}

#[derive(Message)]
pub(super) struct Recurrent {
    #[prost(message, required, tag = 1)]
    pub(super) stack: Stack,
    #[prost(uint64, tag = 2)]
    pub(super) biases: u64,
    #[prost(uint64, tag = 3)]
    pub(super) initial_rows: u64,
    #[prost(float, repeated, tag = 4)]
    pub(super) initial_hidden: Vec<f32>,
    #[prost(float, repeated, tag = 5)]
    pub(super) initial_cell: Vec<f32>,
    #[prost(bool, tag = 6)]
    pub(super) batch_first: bool,
    #[prost(message, optional, tag = 7)]
    pub(super) precision: Option<Precision>,
}

#[derive(Message)]
pub(super) struct Stack {
    #[prost(message, repeated, tag = 1)]
    pub(super) cells: Vec<Cell>,
    #[prost(uint64, optional, tag = 2)]
    pub(super) input_size: Option<u64>,
    #[prost(uint64, tag = 3)]
    pub(super) hidden_size: u64,
    #[prost(uint64, optional, tag = 4)]
    pub(super) projection: Option<u64>,
    #[prost(uint64, tag = 5)]
    pub(super) layers: u64,
    #[prost(string, tag = 6)]
    pub(super) direction: String,
    #[prost(string, tag = 7)]
    pub(super) stacking: String,
    #[prost(string, tag = 8)]
    pub(super) convention: String,
    #[prost(bytes = "vec", tag = 9)]
    pub(super) weights: Vec<u8>,
}

#[derive(Message)]
pub(super) struct Cell {
    #[prost(string, tag = 1)]
    pub(super) kind: String,
    #[prost(message, optional, tag = 2)]
    pub(super) gate: Option<Activation>,
    #[prost(message, required, tag = 3)]
    pub(super) candidate: Activation,
    #[prost(message, optional, tag = 4)]
    pub(super) cell: Option<Activation>,
    #[prost(float, optional, tag = 5)]
    pub(super) gate_clip: Option<f32>,
    #[prost(float, optional, tag = 6)]
    pub(super) cell_clip: Option<f32>,
    #[prost(bool, tag = 7)]
    pub(super) peepholes: bool,
    #[prost(string, optional, tag = 8)]
    pub(super) coupling: Option<String>,
}

#[derive(Message)]
pub(super) struct Activation {
    #[prost(string, tag = 1)]
    pub(super) name: String,
    #[prost(float, repeated, tag = 2)]
    pub(super) parameters: Vec<f32>,
}

#[derive(Message)]
pub(super) struct Chain {
    #[prost(uint64, tag = 1)]
    pub(super) input_size: u64,
    #[prost(message, repeated, tag = 2)]
    pub(super) layers: Vec<Layer>,
    #[prost(uint64, tag = 3)]
    pub(super) skip: u64,
    #[prost(float, required, tag = 4)]
    pub(super) input_gain: f32,
    #[prost(float, required, tag = 5)]
    pub(super) output_gain: f32,
}

#[derive(Message)]
pub(super) struct Layer {
    #[prost(oneof = "Operation", tags = "1, 2, 3, 4, 5")]
    pub(super) operation: Option<Operation>,
}

#[derive(Oneof)]
pub(super) enum Operation {
    #[prost(message, boxed, tag = 1)]
    Recurrent(Box<Recurrent>),
    #[prost(message, tag = 2)]
    Dense(Dense),
    #[prost(message, tag = 3)]
    Conv(Conv),
    #[prost(message, tag = 4)]
    Activation(Pointwise),
    #[prost(message, tag = 5)]
    Softmax(()),
}

#[derive(Message)]
pub(super) struct Dense {
    #[prost(uint64, tag = 1)]
    pub(super) outputs: u64,
    #[prost(float, repeated, tag = 2)]
    pub(super) weights: Vec<f32>,
    #[prost(float, repeated, tag = 3)]
    pub(super) bias: Vec<f32>,
    #[prost(message, required, tag = 4)]
    pub(super) activation: Activation,
}

#[derive(Message)]
pub(super) struct Conv {
    #[prost(message, required, tag = 1)]
    pub(super) kernel: Dense,
    #[prost(uint64, tag = 2)]
    pub(super) taps: u64,
    #[prost(uint64, tag = 3)]
    pub(super) dilation: u64,
}

#[derive(Message)]
pub(super) struct Pointwise {
    #[prost(string, tag = 1)]
    pub(super) label: String,
    #[prost(message, required, tag = 2)]
    pub(super) activation: Activation,
}

#[derive(Message)]
pub(super) struct Graph {
    #[prost(int64, tag = 1)]
    pub(super) opset: i64,
    #[prost(message, repeated, tag = 2)]
    pub(super) inputs: Vec<Input>,
    #[prost(message, repeated, tag = 3)]
    pub(super) outputs: Vec<Port>,
    #[prost(message, required, tag = 4)]
    pub(super) body: Block,
    #[prost(btree_map = "uint32, message", tag = 5)]
    pub(super) constants: BTreeMap<u32, Tensor>,
    #[prost(message, repeated, tag = 6)]
    pub(super) layers: Vec<Weights>,
    #[prost(message, optional, tag = 7)]
    pub(super) sequence: Option<Sequence>,
    #[prost(message, repeated, tag = 8)]
    pub(super) states: Vec<State>,
    #[prost(bool, tag = 9)]
    pub(super) takes_calls: bool,
    #[prost(message, optional, tag = 10)]
    pub(super) time_axis: Option<TimeAxis>,
}

#[derive(Message)]
pub(super) struct TimeAxis {
    #[prost(uint64, tag = 1)]
    pub(super) input: u64,
    #[prost(uint64, tag = 2)]
    pub(super) time: u64,
    #[prost(uint64, optional, tag = 3)]
    pub(super) rows: Option<u64>,
}

#[derive(Message)]
pub(super) struct State {
    #[prost(message, required, tag = 1)]
    pub(super) port: Port,
    #[prost(uint32, tag = 2)]
    pub(super) id: u32,
    #[prost(uint32, tag = 3)]
    pub(super) next: u32,
}

#[derive(Message)]
pub(super) struct Input {
    #[prost(uint32, tag = 1)]
    pub(super) id: u32,
    #[prost(message, required, tag = 2)]
    pub(super) port: Port,
    #[prost(message, optional, tag = 3)]
    pub(super) default: Option<Tensor>,
    #[prost(bool, tag = 4)]
    pub(super) is_optional: bool,
}

#[derive(Message)]
pub(super) struct Port {
    #[prost(string, tag = 1)]
    pub(super) name: String,
    #[prost(int64, tag = 2)]
    pub(super) data_type: i64,
    #[prost(bool, tag = 3)]
    pub(super) has_shape: bool,
    #[prost(message, repeated, tag = 4)]
    pub(super) shape: Vec<Dim>,
}

#[derive(Message)]
pub(super) struct Dim {
    #[prost(uint64, optional, tag = 1)]
    pub(super) size: Option<u64>,
    #[prost(string, optional, tag = 2)]
    pub(super) symbol: Option<String>,
}

#[derive(PartialEq, Message)]
pub(super) struct Tensor {
    #[prost(int64, tag = 1)]
    pub(super) data_type: i64,
    #[prost(uint64, repeated, tag = 2)]
    pub(super) shape: Vec<u64>,
    #[prost(uint64, repeated, tag = 3)]
    pub(super) stored_shape: Vec<u64>,
    #[prost(float, repeated, tag = 4)]
    pub(super) floats: Vec<f32>,
    #[prost(sint64, repeated, tag = 5)]
    pub(super) integers: Vec<i64>,
}

#[derive(Message)]
pub(super) struct Weights {
    #[prost(oneof = "Kind", tags = "1, 2, 3")]
    pub(super) kind: Option<Kind>,
}

#[derive(Oneof)]
pub(super) enum Kind {
    #[prost(message, tag = 1)]
    Filter(Filter),
    #[prost(message, boxed, tag = 2)]
    Recurrent(Box<Recurrent>),
    #[prost(message, boxed, tag = 3)]
    QuantizedLstm(Box<Recurrent>),
}

#[derive(Message)]
pub(super) struct Filter {
    #[prost(uint64, repeated, tag = 1)]
    pub(super) taps: Vec<u64>,
    #[prost(uint64, tag = 2)]
    pub(super) groups: u64,
    #[prost(uint64, tag = 3)]
    pub(super) channels: u64,
    #[prost(uint64, tag = 4)]
    pub(super) outputs: u64,
    #[prost(message, required, tag = 5)]
    pub(super) activation: Activation,
    #[prost(string, tag = 6)]
    pub(super) arithmetic: String,
    #[prost(bytes = "vec", tag = 7)]
    pub(super) weights: Vec<u8>,
}

#[derive(Message)]
pub(super) struct Sequence {
    #[prost(string, tag = 1)]
    pub(super) input: String,
    #[prost(uint64, optional, tag = 2)]
    pub(super) input_size: Option<u64>,
    #[prost(bool, tag = 3)]
    pub(super) batch_first: bool,
    #[prost(bool, tag = 4)]
    pub(super) gives_sequence: bool,
    #[prost(bool, tag = 5)]
    pub(super) is_plain: bool,
}
