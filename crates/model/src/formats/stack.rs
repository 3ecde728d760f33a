//! The graph of one recurrent stack, with the interface of `torch.nn.LSTM`, `GRU` and `RNN`.

use crate::graph::builder::Builder;
use crate::graph::element::Type;
use crate::graph::ir::{ABSENT, Setting};
use crate::graph::operators::recurrent::STACK;
use crate::graph::trace::recurrent::state_shapes;
use crate::graph::{Graph, Input, PackedNode};
use crate::recurrent::Recurrent;
use crate::{Dim, ElementType, Port, SequencePort};

/// With `batch_first`, its input and its output have the rows first. Its states never do.
pub(super) fn graph(layer: Recurrent, batch_first: bool) -> Graph {
    let (spec, mut builder) = (*layer.rnn().spec(), Builder::new());
    let tokens = if batch_first { [Dim::rows(), Dim::steps()] } else { [Dim::steps(), Dim::rows()] };
    let sequence = |name, width| Port::new(name, ElementType::F32, [&tokens[..], &[Dim::Fixed(width)]].concat());
    let states = |names: [&'static str; 2]| {
        let port = |(name, [slots, _, size]): (_, [usize; 3])| {
            Port::new(name, ElementType::F32, [Dim::Fixed(slots), Dim::rows(), Dim::Fixed(size)])
        };
        Vec::from_iter(names.into_iter().zip(state_shapes(layer.rnn(), 1)).map(port))
    };
    let mut initial = states(["h_0", "c_0"]).into_iter().map(Port::optional);
    let ports = [
        Some(sequence("input", spec.input_size())),
        spec.cell().kind().has_attention().then(|| Port::new("attention", ElementType::F32, tokens.clone())),
        initial.next(),
        initial.next(),
        Some(Port::new("lengths", ElementType::I64, [Dim::rows()]).optional()),
    ];
    let inputs = ports.map(|port| {
        let Some(port) = port else { return ABSENT };
        let (id, ty) = (builder.fresh(), if port.element_type() == ElementType::F32 { Type::Float } else { Type::I64 });
        builder.graph.inputs.push(Input { id, port, ty, default: None });
        id
    });
    let outputs = [vec![sequence("output", spec.output_size())], states(["h_n", "c_n"])].concat();
    builder.node(STACK, &inputs, &[("batch_first", Setting::Int(batch_first.into()))]);
    builder.graph.body.outputs = builder.attach(PackedNode::Recurrent(layer), outputs.len());
    let sequence =
        SequencePort { batch_first, is_plain: !batch_first, ..SequencePort::time_major("input", spec.input_size()) };
    Graph { outputs, sequence: Some(sequence), ..builder.graph }
}
