//! A prepared graph in a packed file. Its nodes are checked when it is planned, as those of any graph are.

use std::collections::HashSet;
use std::sync::Arc;

use recurra::{Convention, Direction, Precision, Spec};
use recurra_kernels::{PackedDense, Target};

use super::stack::{read_activation, read_recurrent, write_activation, write_recurrent};
use super::{damaged, proto, size};
use crate::array::zeros;
use crate::graph::default_target;
use crate::graph::element::Type;
use crate::graph::filter::{Filter, Form, TYPES};
use crate::graph::quantized_lstm::QuantizedLstm;
use crate::graph::state::State;
use crate::graph::tensor::{Storage, Tensor, check_shape};
use crate::graph::{Graph, Input, PackedNode, TimeAxis};
use crate::{Array, Dim, ElementType, Error, Port, Result, SequencePort};

pub(super) fn write(graph: &Graph, precision: &Precision) -> Result<Box<proto::Graph>> {
    let input = |Input { id, port, ty, default }: &Input| proto::Input {
        id: *id,
        port: write_port(port, *ty),
        default: default.as_ref().map(write_tensor),
        is_optional: !port.is_required(),
    };
    let output =
        |port: &Port| write_port(port, if port.element_type() == ElementType::F32 { Type::Float } else { Type::I64 });
    let state = |State { port, id, next }: &State| proto::State { port: output(port), id: *id, next: *next };
    Ok(Box::new(proto::Graph {
        opset: graph.opset,
        inputs: graph.inputs.iter().map(input).collect(),
        outputs: graph.outputs.iter().map(output).collect(),
        body: graph.body.clone(),
        constants: graph.constants.iter().map(|(&id, constant)| (id, write_tensor(constant))).collect(),
        layers: graph.layers.iter().map(|layer| write_layer(layer, precision)).collect::<Result<_>>()?,
        sequence: graph.sequence.as_ref().map(|port| proto::Sequence {
            input: port.input_name.clone(),
            input_size: port.input_size.map(|size| size as u64),
            batch_first: port.batch_first,
            gives_sequence: port.gives_sequence,
            is_plain: port.is_plain,
        }),
        states: graph.states.iter().map(state).collect(),
        takes_calls: graph.takes_calls,
        time_axis: graph.time_axis.map(|TimeAxis { input, time, rows }| proto::TimeAxis {
            input: input as u64,
            time: time as u64,
            rows: rows.map(|axis| axis as u64),
        }),
    }))
}

pub(super) fn read(stored: proto::Graph, precision: &Precision) -> Result<Graph> {
    let proto::Graph { opset, inputs, outputs, body, constants, layers, sequence, states, takes_calls, time_axis } =
        stored;
    if outputs.is_empty() || outputs.len() != body.outputs.len() {
        return Err(damaged("its graph does not describe each of its outputs"));
    }
    if !body.keeps_scopes() {
        return Err(damaged("its graph gives two values one number, or reads one where it does not exist"));
    }
    let input = |proto::Input { id, port, default, is_optional }| {
        let ((port, ty), default) = (read_port(port)?, default.map(read_tensor).transpose()?);
        Ok(Input { id, port: if is_optional || default.is_some() { port.optional() } else { port }, ty, default })
    };
    let state = |proto::State { port, id, next }| Ok(State { port: read_port(port)?.0.optional(), id, next });
    let target = default_target()?;
    check_states(Graph {
        states: states.into_iter().map(state).collect::<Result<_>>()?,
        takes_calls,
        time_axis: time_axis.map(|own| TimeAxis {
            input: size(own.input),
            time: size(own.time),
            rows: own.rows.map(size),
        }),
        forms: Arc::default(),
        cells: Arc::default(),
        opset,
        inputs: inputs.into_iter().map(input).collect::<Result<_>>()?,
        outputs: outputs.into_iter().map(|port| Ok(read_port(port)?.0)).collect::<Result<_>>()?,
        body,
        constants: constants
            .into_iter()
            .map(|(id, constant)| Ok((id, read_tensor(constant)?)))
            .collect::<Result<_>>()?,
        layers: layers.into_iter().map(|layer| read_layer(layer, target, precision)).collect::<Result<_>>()?,
        sequence: sequence.map(|proto::Sequence { input, input_size, batch_first, gives_sequence, is_plain }| {
            SequencePort { input_name: input, input_size: input_size.map(size), batch_first, gives_sequence, is_plain }
        }),
    })
}

/// A graph that is not prepared. Its constants are whole arrays too, as they come straight from a file.
pub(super) fn write_open(graph: &Graph) -> Result<Box<proto::Graph>> {
    for constant in graph.constants.values() {
        if !read_tensor(write_tensor(constant)).is_ok_and(|stored| stored.has_values_of(constant)) {
            return Err(super::unstorable("a view among the constants of a graph"));
        }
    }
    write(graph, &Precision::F32)
}

/// It stands in for the `prepared` graph, so it must give the same outputs, and take the same inputs and more.
pub(super) fn read_open(stored: proto::Graph, prepared: &Graph) -> Result<Graph> {
    let open = read(stored, &Precision::F32)?;
    let is_taken = |input: &Input| open.inputs.iter().any(|own| own.port == input.port);
    let agrees = open.outputs == prepared.outputs && prepared.inputs.iter().all(is_taken) && !prepared.is_chain();
    if agrees && open.layers.is_empty() && open.states.is_empty() {
        Ok(open)
    } else {
        Err(damaged("its two graphs differ"))
    }
}

fn check_states(graph: Graph) -> Result<Graph> {
    let mut names = HashSet::<&str>::from_iter(graph.inputs.iter().map(|input| input.port.name()));
    let mut ids = HashSet::new();
    let is_sound = graph.states.iter().all(|State { port, id, .. }| {
        let has_value = graph.constants.get(id).is_some_and(|first| first.ty.element_type() == port.element_type());
        has_value && names.insert(port.name()) && ids.insert(*id)
    });
    if is_sound { Ok(graph) } else { Err(damaged("a state lacks a name or a first value of its own")) }
}

fn write_port(port: &Port, ty: Type) -> proto::Port {
    let dim = |dim: &Dim| match dim {
        Dim::Fixed(size) => proto::Dim { size: Some(*size as u64), symbol: None },
        Dim::Symbol(name) => proto::Dim { size: None, symbol: Some(name.clone()) },
        Dim::Free => proto::Dim::default(),
    };
    let shape = port.shape().unwrap_or_default().iter().map(dim).collect();
    proto::Port { name: port.name().to_owned(), data_type: ty as i64, has_shape: port.shape().is_some(), shape }
}

fn read_port(stored: proto::Port) -> Result<(Port, Type)> {
    let dim = |dim: proto::Dim| dim.size.map(size).map(Dim::Fixed).or(dim.symbol.map(Dim::Symbol)).unwrap_or(Dim::Free);
    let (ty, shape) = (Type::from_code(stored.data_type)?, stored.shape.into_iter().map(dim).collect());
    Ok((Port::declared(&stored.name, ty.element_type(), stored.has_shape.then_some(shape)), ty))
}

/// A prepared graph's constant is a whole array, which may be broadcast.
fn write_tensor(tensor: &Tensor) -> proto::Tensor {
    let Storage::Constant(array) = &tensor.storage else { unreachable!("a graph holds only constants") };
    let sizes = |shape: &[usize]| shape.iter().map(|&size| size as u64).collect();
    proto::Tensor {
        data_type: tensor.ty as i64,
        shape: sizes(&tensor.shape),
        stored_shape: sizes(if tensor.len() == 0 { &tensor.shape } else { array.shape() }),
        floats: array.as_f32().unwrap_or_default().to_vec(),
        integers: array.as_i64().unwrap_or_default().to_vec(),
    }
}

fn read_tensor(stored: proto::Tensor) -> Result<Tensor> {
    let [shape, stored_shape] =
        [stored.shape, stored.stored_shape].map(|shape| Vec::from_iter(shape.into_iter().map(size)));
    let array = match Type::from_code(stored.data_type)? {
        Type::Float => Tensor::constant(Type::Float, Array::from_f32(stored_shape, stored.floats)?),
        ty if stored.integers.iter().all(|&value| ty.wrap(value) == value) => {
            Tensor::constant(ty, Array::from_i64(stored_shape, stored.integers)?)
        }
        ty => Err(damaged(format_args!("a constant has values that {ty} does not"))),
    };
    array?.broadcast(&shape)
}

fn write_layer(layer: &PackedNode, precision: &Precision) -> Result<proto::Weights> {
    let kind = match layer {
        PackedNode::Filter(filter) => proto::Kind::Filter(write_filter(filter)?),
        PackedNode::Recurrent(layer) => proto::Kind::Recurrent(write_recurrent(layer, precision)?),
        PackedNode::QuantizedLstm(layer) => proto::Kind::QuantizedLstm(write_recurrent(&layer.whole, &Precision::F32)?),
    };
    Ok(proto::Weights { kind: Some(kind) })
}

fn read_layer(stored: proto::Weights, target: Target, precision: &Precision) -> Result<PackedNode> {
    match stored.kind.ok_or_else(|| damaged("a layer is empty"))? {
        proto::Kind::Filter(filter) => read_filter(&filter, target).map(PackedNode::Filter),
        proto::Kind::Recurrent(layer) => read_recurrent(*layer, precision).map(PackedNode::Recurrent),
        proto::Kind::QuantizedLstm(layer) => match read_recurrent(*layer, &Precision::F32)? {
            layer
                if layer.rnn().spec().cell().kind().has_cell_state()
                    && is_one_layer(layer.rnn().spec())
                    && layer.rnn().convention() == Convention::Onnx =>
            {
                QuantizedLstm::new(layer, target).map(PackedNode::QuantizedLstm)
            }
            _ => Err(damaged("its quantised LSTM has another cell")),
        },
    }
}

fn is_one_layer(spec: &Spec) -> bool {
    spec.layers() == 1 && spec.projection().is_none() && spec.direction() != Direction::Sum && !spec.is_premultiplied()
}

fn write_filter(filter: &Filter) -> Result<proto::Filter> {
    let weights = match &filter.form {
        Form::Depthwise(values) => values.iter().flat_map(|value| value.to_le_bytes()).collect(),
        Form::Products(layers) => {
            let len = PackedDense::stored_len(filter.packed_arithmetic(), [filter.depth(), filter.outputs]);
            let mut bytes = zeros(&[layers.len(), len])?;
            layers.iter().zip(bytes.chunks_exact_mut(len)).for_each(|(layer, bytes)| layer.store(bytes));
            bytes
        }
    };
    Ok(proto::Filter {
        taps: filter.taps.iter().map(|&size| size as u64).collect(),
        groups: filter.groups as u64,
        channels: filter.channels as u64,
        outputs: filter.outputs as u64,
        activation: write_activation(filter.activation)?,
        arithmetic: filter.type_name().to_owned(),
        weights,
    })
}

fn read_filter(stored: &proto::Filter, target: Target) -> Result<Filter> {
    let [groups, channels, outputs] = [stored.groups, stored.channels, stored.outputs].map(size);
    let (taps, activation) =
        (Vec::from_iter(stored.taps.iter().copied().map(size)), read_activation(&stored.activation)?);
    let sizes = [&taps[..], &[groups, channels, outputs]].concat();
    check_shape(&sizes)?;
    let filter = Filter { taps, groups, channels, outputs, activation, form: () };
    let arithmetic =
        TYPES.into_iter().find(|&(name, arithmetic)| name == stored.arithmetic && filter.allows(arithmetic));
    let (Some((_, arithmetic)), false) = (arithmetic, sizes.contains(&0)) else {
        return Err(damaged("a filter has a size of 0, or a type that it cannot have"));
    };
    let len = PackedDense::stored_len(arithmetic, [filter.depth(), outputs]);
    if len.checked_mul(groups) != Some(stored.weights.len()) {
        return Err(damaged("a filter's weights do not suit its sizes"));
    }
    if filter.is_depthwise() {
        let values: Arc<[f32]> = stored.weights.as_chunks().0.iter().copied().map(f32::from_le_bytes).collect();
        return Ok(filter.with_form(Form::Depthwise(values)));
    }
    let broken = |_| -> Error { damaged("a filter's weights break the rules of their type") };
    let restore = |group: usize, layer: &mut PackedDense| layer.restore(&stored.weights[group * len..]).map_err(broken);
    Ok(filter.with_form(Form::Products(filter.products(target, arithmetic, restore)?)))
}
