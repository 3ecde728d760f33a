//! A fused layer that no stock cell computes, as a loop whose body has its equations.

use super::layer::{Gate, Layer};
use crate::Result;
use crate::formats::tflite::call::Call;
use crate::formats::tflite::operators::product::dense;
use crate::graph::ir::{Block, Id, Node, Setting, ints};

const NORM_EPSILON: f32 = 1e-8;

/// `x` has time first. Gives the output and the last states.
pub(super) fn run(call: &Call, layer: &Layer, x: Id, initial: &[Id], is_reverse: bool) -> Result<(Id, Vec<Id>)> {
    let (count, inputs) = (initial.len(), call.fresh(initial.len() + 1));
    let (nodes, mut outputs) = call.importer.apart(|| step(call, layer, inputs[count], &inputs[..count]))?;
    outputs.push(outputs[0]);
    let (branches, direction) = (vec![Block { nodes, outputs, inputs }], ints(&[is_reverse.into()]));
    let mut results = call.several("Scan", &[initial, &[x]].concat(), count + 1, |node| {
        Node { branches, ..node }
            .with("num_scan_inputs", Setting::Int(1))
            .with("scan_input_directions", direction.clone())
            .with("scan_output_directions", direction)
    });
    Ok((results.remove(count), results))
}

/// The next states.
fn step(call: &Call, layer: &Layer, x: Id, states: &[Id]) -> Result<Vec<Id>> {
    let (add, times) = (|a, b| call.node("Add", &[a, b]), |a, b| call.node("Mul", &[a, b]));
    let clip =
        |x, bound: Option<f32>| bound.map_or(x, |bound| call.node("Clip", &[x, call.float(-bound), call.float(bound)]));
    // `W x + R h + p c`, through any layer norm, plus `b`.
    let argument = |gate: &Gate, c: Id| {
        let recurrent = if layer.options.is_diagonal {
            times(states[0], gate.recurrent)
        } else {
            dense(call, states[0], gate.recurrent)
        };
        let sum = add(dense(call, x, gate.input), recurrent);
        let sum = gate.peephole.map_or(sum, |peephole| add(sum, times(c, peephole)));
        let normalize =
            |scale| call.node_with("LayerNormalization", &[sum, scale], &[("epsilon", Setting::Float(NORM_EPSILON))]);
        add(gate.norm.map_or(sum, normalize), gate.bias)
    };
    let sigmoid = |gate, c| call.node("Sigmoid", &[argument(gate, c)]);
    let ([i, Some(f), Some(g), Some(o)], &[_, c]) = (&layer.gates[..], states) else {
        return layer
            .gates
            .iter()
            .flatten()
            .map(|gate| call.apply(argument(gate, states[0]), layer.activation))
            .collect();
    };
    let f = sigmoid(f, c);
    let i = i.as_ref().map_or_else(|| call.node("Sub", &[call.float(1.0), f]), |i| sigmoid(i, c));
    let c = clip(add(times(f, c), times(i, call.apply(argument(g, c), layer.activation)?)), layer.options.cell_clip);
    let h = times(sigmoid(o, c), call.apply(c, layer.activation)?);
    let h = layer.projection.map_or(h, |(weights, bias)| {
        let product = dense(call, h, weights);
        clip(bias.map_or(product, |bias| add(product, bias)), layer.options.projection_clip)
    });
    Ok(vec![h, c])
}
