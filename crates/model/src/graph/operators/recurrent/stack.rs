//! One recurrent stack behind the interface of `torch.nn.LSTM`, `GRU` and `RNN`.

use crate::graph::PackedNode;
use crate::graph::operators::{NodeCall, foreign_layer};
use crate::graph::tensor::Tensor;
use crate::graph::trace::Planner;
use crate::graph::trace::recurrent::{LayerOperands, state_shapes};
use crate::inputs::SequenceSize;
use crate::{Error, Result};

pub(super) fn lower(planner: &mut Planner, call: &NodeCall) -> Result<Vec<Tensor>> {
    let (layer, input) = (call.layer()?.and_then(PackedNode::recurrent).ok_or_else(foreign_layer)?, call.input(0)?);
    let (width, has_rows) = (layer.rnn().spec().input_size(), input.rank() == 3);
    let batch_first = call.node.flag("batch_first", false)? && has_rows;
    let SequenceSize { steps, rows } = match input.shape[..] {
        [rows, steps, found] if batch_first && found == width => SequenceSize::new("input", &input.shape, steps, rows)?,
        _ if batch_first => return Err(Error::shape("input `input`", format_args!("[N, T, {width}]"), &input.shape)),
        _ => SequenceSize::time_major("input", &input.shape, width)?,
    };

    // As in PyTorch, an input without a batch axis takes and gives everything else without one.
    let swap = |x: &Tensor| if batch_first { x.move_axis(1, 0) } else { x.clone() };
    let mut operand = |index: usize, name: &str, shape: &[usize]| {
        let Some(given) = call.optional(index) else { return Ok(None) };
        let expected = if has_rows { shape.to_vec() } else { [&shape[..1], &shape[2..]].concat() };
        planner.reshape(given.expect_shape(&format!("input `{name}`"), &expected)?, shape).map(Some)
    };
    let attention = operand(1, "attention", &if batch_first { [rows, steps] } else { [steps, rows] })?;
    let mut states = [None, None];
    for (kind, shape) in state_shapes(layer.rnn(), rows).enumerate() {
        states[kind] = operand(2 + kind, ["h_0", "c_0"][kind], &shape)?;
    }
    let lengths =
        call.optional(4).map(|lengths| lengths.expect_shape("input `lengths`", &[rows]).cloned()).transpose()?;
    let x = if has_rows { swap(input) } else { planner.reshape(input, &[steps, 1, width])? };
    let operands = LayerOperands { lengths, attention: attention.as_ref().map(swap), ..LayerOperands::new(x, states) };

    let mut results = planner.recur(layer, operands)?;
    results[0] = swap(&results[0]);
    Ok(if has_rows { results } else { results.iter().map(|result| result.permute(&[0, 2])).collect() })
}
