//! Finding which axis of the main input is time. The file does not say, but a recurrence does.

use super::schema::{File, Operator, Subgraph};
use crate::graph::Graph;
use crate::{Dim, SequencePort};

/// The most operators that are followed back from a recurrence.
const FARTHEST: usize = 1024;

pub(super) fn port(file: &File, graph: &Graph) -> Option<SequencePort> {
    let main = &file.subgraphs[0];
    let (mut tensor, mut time) = main.operators.iter().find_map(|operator| steps_of(main, operator))?;
    for _ in 0..FARTHEST {
        let Some(maker) = main.tensors[tensor].maker else { break };
        (tensor, time) = step_back(main, &main.operators[maker], tensor, time)?;
    }
    let input = &graph.inputs[main.inputs.iter().position(|&input| input == tensor)?];
    let (&[_, _, Dim::Fixed(width)], true) = (input.port.shape()?, input.ty.is_float() && time < 2) else {
        return None;
    };
    let gives_sequence = match (input.port.shape(), graph.outputs[0].shape()) {
        (Some(input), Some(output @ [_, _, _])) => input[..2] == output[..2],
        _ => false,
    };
    let input_name = input.port.name().to_owned();
    Some(SequencePort { input_name, input_size: Some(width), batch_first: time == 1, gives_sequence, is_plain: false })
}

/// The tensor that a recurrence steps through, and its axis of time.
fn steps_of(main: &Subgraph, operator: &Operator) -> Option<(usize, usize)> {
    let (field, default) = match operator.name {
        "UNIDIRECTIONAL_SEQUENCE_LSTM" => (3, false),
        "BIDIRECTIONAL_SEQUENCE_LSTM" => (4, true),
        "UNIDIRECTIONAL_SEQUENCE_RNN" | "BIDIRECTIONAL_SEQUENCE_RNN" => (0, false),
        // Keras transposes its input for a loop, which the converter may write as a reshape.
        "WHILE" => {
            let is_input = |&tensor: &usize| {
                let info = &main.tensors[tensor];
                info.shape.len() == 3
                    && info.ty().is_ok_and(|ty| ty.is_float())
                    && main.maker(tensor, &["TRANSPOSE", "RESHAPE", "REVERSE_V2"]).is_some()
            };
            return Some((operator.inputs.iter().flatten().copied().find(is_input)?, 0));
        }
        _ => return None,
    };
    Some((operator.input(0)?, usize::from(!operator.options.1.flag_or(field, default).ok()?)))
}

/// The input of `operator` that its `result` has its steps from, and the axis that has them there.
fn step_back(main: &Subgraph, operator: &Operator, result: usize, time: usize) -> Option<(usize, usize)> {
    let source = operator.inputs.iter().flatten().copied().find(|&input| !main.tensors[input].is_constant())?;
    let [from, to] = [source, result].map(|tensor| &main.tensors[tensor].signature);
    let time = match operator.name {
        "TRANSPOSE" => usize::try_from(*main.tensors[operator.input(1)?].indices()?.get(time)?).ok()?,
        // Only axes of size 1 may come and go.
        "RESHAPE" | "EXPAND_DIMS" | "SQUEEZE" | "FULLY_CONNECTED"
            if from.len() != to.len() || operator.name == "RESHAPE" =>
        {
            let place = long_axes(to).position(|axis| axis == time)?;
            let pairs = Vec::from_iter(long_axes(from).zip(long_axes(to)).take(place + 1));
            pairs.get(place).filter(|_| pairs.iter().all(|&(old, new)| from[old] == to[new]))?.0
        }
        _ if from.len() == to.len() => time,
        _ => return None,
    };
    Some((source, time))
}

fn long_axes(shape: &[Option<usize>]) -> impl Iterator<Item = usize> {
    (0..shape.len()).filter(|&axis| shape[axis] != Some(1))
}
