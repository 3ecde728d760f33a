//! A fused layer as one of the engine's cells.

use recurra::{Activation, Cell, Convention, Coupling, Direction, Rnn, Role, Spec, Weights};

use super::layer::{Gate, Layer};
use crate::Result;
use crate::array::zeros;
use crate::formats::tflite::call::{Call, NONE, RELU, TANH};
use crate::graph::PackedNode;
use crate::graph::element::Type;
use crate::graph::ir::{ABSENT, Id};
use crate::graph::operators::recurrent::STACK;
use crate::graph::tensor::{Storage, Tensor};
use crate::limits::{MAX_SIZE, packed_len};
use crate::recurrent::Recurrent;

/// The engine's cell that has the layer's equations, if there is one.
fn cell(layer: &Layer) -> Option<Cell> {
    let activation = match layer.activation {
        NONE => Activation::Identity,
        RELU => Activation::Relu,
        TANH => Activation::Tanh,
        _ => return None,
    };
    let [input_gate, _, _, _] = &layer.gates[..] else { return Some(Cell::rnn(activation)) };
    let (has, options) =
        (|part: fn(&Gate) -> Option<Id>| layer.gates.iter().flatten().any(|gate| part(gate).is_some()), layer.options);
    let is_linear = layer.projection.is_none_or(|(_, bias)| bias.is_none() && options.projection_clip.is_none());
    let mut cell = Cell::lstm().with_candidate_activation(activation).with_cell_activation(activation);
    cell = options.cell_clip.map_or(cell, |bound| cell.with_cell_clip(bound));
    if input_gate.is_none() {
        cell = cell.with_coupling(Coupling::InputFromForget);
    }
    if has(|gate| gate.peephole) {
        cell = cell.with_peepholes();
    }
    (is_linear && !options.is_diagonal && !has(|gate| gate.norm)).then_some(cell)
}

/// Packs the layer, if it is such a cell and the file stores its weights.
pub(super) fn pack(call: &Call, layer: &Layer, is_reverse: bool) -> Result<Option<Recurrent>> {
    let stored = |id: Id| call.stored(id).filter(|tensor| tensor.ty == Type::Float);
    let parts = layer
        .gates
        .iter()
        .flatten()
        .flat_map(|gate| [Some(gate.input), Some(gate.recurrent), Some(gate.bias), gate.peephole]);
    let is_stored = parts.flatten().chain(layer.projection.map(|(weights, _)| weights)).all(|id| stored(id).is_some());
    let last = layer.gates.iter().flatten().next_back().and_then(|gate| stored(gate.input).zip(stored(gate.recurrent)));
    let (Some(cell), Some((w, r)), true) = (cell(layer), last, is_stored) else { return Ok(None) };
    let (&[hidden @ 1..=MAX_SIZE, inputs @ 1..=MAX_SIZE], &[_, state @ 1..=MAX_SIZE]) = (&w.shape[..], &r.shape[..])
    else {
        return Ok(None);
    };
    let spec = Spec::new(cell, inputs, hidden).with_direction(if is_reverse {
        Direction::Reverse
    } else {
        Direction::Forward
    });
    let spec = if layer.projection.is_some() { spec.with_projection(state) } else { spec };
    // One part more than the gates covers a projection, and each is held twice.
    let len = packed_len(hidden, inputs + state).saturating_mul(2 * (layer.gates.len() + 1));
    call.importer.allowance.spend_on::<f32>("the packed weights", len)?;

    let gates =
        |part: fn(&Gate) -> Option<Id>| Vec::from_iter(layer.gates.iter().map(|gate| stored(part(gate.as_ref()?)?)));
    let mut weights = Weights::new(Convention::OneDnn)
        .with(Role::Input, side_by_side(&gates(|gate| Some(gate.input)), &[hidden, inputs])?)
        .with(Role::Recurrent, side_by_side(&gates(|gate| Some(gate.recurrent)), &[hidden, spec.state_size()])?)
        .with(Role::Bias, side_by_side(&gates(|gate| Some(gate.bias)), &[hidden])?);
    let mut biases = hidden * layer.gates.iter().flatten().count();
    if cell.has_peepholes() {
        let mut peepholes = gates(|gate| gate.peephole);
        peepholes.remove(2);
        (weights, biases) = (weights.with(Role::Peephole, side_by_side(&peepholes, &[hidden])?), biases + 3 * hidden);
    }
    if let Some((projection, _)) = layer.projection {
        weights = weights.with(Role::Projection, side_by_side(&[stored(projection)], &[state, hidden])?);
    }
    Ok(Some(Recurrent::new(Rnn::new(&spec, &weights)?, biases)))
}

/// From `G` parts of `[H, I]` or `[H]`, to `[I, G, H]`. One that is left out is zeros.
fn side_by_side(parts: &[Option<Tensor>], shape: &[usize]) -> Result<Vec<f32>> {
    let (units, width) = (shape[0], shape.get(1).copied().unwrap_or(1));
    let mut whole = zeros(&[width, parts.len(), units])?;
    for (place, part) in parts.iter().enumerate() {
        let Some(part @ Tensor { storage: Storage::Constant(array), .. }) = part else { continue };
        part.expect_shape("its weights", shape)?;
        for (index, &value) in array.as_f32().unwrap_or_default().iter().enumerate() {
            whole[(index % width * parts.len() + place) * units + index / width] = value;
        }
    }
    Ok(whole)
}

/// `x` has time first. Gives the output and the last states.
pub(super) fn run(call: &Call, layer: Recurrent, x: Id, initial: &[Id]) -> (Id, Vec<Id>) {
    let states = initial.iter().map(|&state| call.unsqueeze(state, 0));
    call.node(STACK, &Vec::from_iter([x, ABSENT].into_iter().chain(states)));
    let results = call.importer.builder.borrow_mut().attach(PackedNode::Recurrent(layer), 1 + initial.len());
    (results[0], results[1..].iter().map(|&state| call.squeeze(state, 0)).collect())
}
