//! Runs an ONNX node: from its layouts to the engine's, and back.

use std::sync::Arc;

use recurra::{Batch, Rnn, Spec, State, Workspace};

use super::{Node, Output};
use crate::array::{resize, swap_axes};
use crate::layer_info::stack_flops;
use crate::network::{Extent, Inputs, Lengths, Runner};
use crate::{Array, Error, Result};

pub(super) struct NodeRunner {
    node: Arc<Node>,
    /// The last weights that came as inputs, and their packed form.
    given: Option<(Vec<Option<Array>>, Rnn)>,
    workspace: Workspace<'static>,
    lengths: Lengths,
    /// The engine's output, where it is not in `Y`'s layout.
    sequence: Vec<f32>,
}

impl NodeRunner {
    pub(super) fn new(node: Arc<Node>, threads: usize) -> Self {
        let workspace = Workspace::new().with_threads(threads);
        Self { node, given: None, workspace, lengths: Lengths::default(), sequence: Vec::new() }
    }

    /// Weights that are inputs seldom change, so they are packed again only if they did.
    fn rnn(&mut self, inputs: Inputs) -> Result<Rnn> {
        let given = || self.node.operands.weights().map(|(_, operand)| inputs.get(&operand.name));
        if let Some(rnn) = self.node.rnn.as_ref().filter(|_| given().all(|array| array.is_none())) {
            return Ok(rnn.clone());
        }
        let is_same = |(now, last): (Option<&Array>, &Option<Array>)| match (now, last) {
            (Some(now), Some(last)) => now.same_bits(last),
            (now, last) => now.is_none() && last.is_none(),
        };
        if let Some((_, rnn)) = self.given.as_ref().filter(|(arrays, _)| given().zip(arrays).all(is_same)) {
            return Ok(rnn.clone());
        }
        let rnn = self.node.pack(inputs)?;
        self.given = Some((given().map(|array| array.cloned()).collect(), rnn.clone()));
        Ok(rnn)
    }
}

impl Runner for NodeRunner {
    fn run(&mut self, inputs: Inputs<'_>, outputs: &mut [(String, Array)]) -> Result<u64> {
        let rnn = self.rnn(inputs)?;
        let (node, spec) = (&*self.node, rnn.spec());
        let (directions, hidden, batch_first) =
            (spec.direction().count(), spec.hidden_size(), node.operator.batch_first);

        let (name, x) = (&node.operands.x.name, node.operands.x.value(inputs)?);
        let values = x.floats(format_args!("`{name}`"))?;
        let (extent, mut batch) = match *x.shape() {
            [rows, steps, width] if width == spec.input_size() && batch_first => {
                (Extent::new(name, x, steps, rows)?, Batch::batch_first(values, rows, steps))
            }
            [steps, rows, width] if width == spec.input_size() => {
                (Extent::new(name, x, steps, rows)?, Batch::time_major(values, steps, rows))
            }
            ref shape => {
                let expected = format!("[{}, {}]", if batch_first { "N, T" } else { "T, N" }, spec.input_size());
                return Err(Error::shape(format_args!("`{name}`"), expected, shape));
            }
        };
        let Extent { steps, rows } = extent;
        let lengths = match &node.operands.sequence_lens {
            Some(operand) => Some(self.lengths.read(&operand.name, operand.value(inputs)?, extent)?),
            None => None,
        };
        if let Some(lengths) = lengths {
            batch = batch.with_lengths(lengths);
        }

        let mut state = State::new(spec, rows)?;
        let [h, c] = node.operands.states().map(|operand| operand.map(|operand| operand.value(inputs)).transpose());
        load_state(node, [h?, c?], spec, &mut state)?;

        let mut forward = rnn.forward(&batch).state(&mut state);
        let y_shape = node.in_layout([steps, directions, rows, hidden]);
        // The engine puts a token's directions side by side, as layout 1 does. Layout 0 has the rows between them.
        let direct = batch_first || directions == 1 || rows == 1;
        if let Some(index) = node.outputs.iter().position(|(_, output)| *output == Output::Sequence) {
            if direct {
                forward = forward.output(outputs[index].1.overwrite(&y_shape)?);
            } else {
                resize(&mut self.sequence, &y_shape)?;
                forward = forward.output(&mut self.sequence);
            }
        }
        forward.run(&mut self.workspace)?;

        // ONNX Runtime and OpenVINO end an empty row with zeros, not with its initial state.
        for row in (0..rows).filter(|&row| lengths.is_some_and(|lengths| lengths[row] == 0)) {
            state.reset_row(row)?;
        }
        for ((_, array), (_, output)) in outputs.iter_mut().zip(&node.outputs) {
            let values = match output {
                Output::Sequence if direct => continue,
                Output::Sequence => {
                    swap_axes(&self.sequence, [rows, directions, hidden], array.overwrite(&y_shape)?);
                    continue;
                }
                Output::Hidden => state.hidden(),
                Output::Cell => state.cell(),
            };
            let to = array.overwrite(&node.in_layout([directions, rows, hidden]))?;
            if batch_first { swap_axes(values, [directions, rows, hidden], to) } else { to.copy_from_slice(values) }
        }
        Ok(lengths.map_or(extent.tokens(), |lengths| lengths.iter().sum()) as u64 * stack_flops(spec))
    }
}

/// Copies `initial_h` and `initial_c`, where they are given, into `state`.
pub(super) fn load_state(node: &Node, arrays: [Option<&Array>; 2], spec: &Spec, state: &mut State) -> Result<()> {
    let (directions, rows, hidden) = (spec.direction().count(), state.rows(), spec.hidden_size());
    let parts: [_; 2] = state.parts_mut().into();
    for ((operand, array), to) in node.operands.states().into_iter().zip(arrays).zip(parts) {
        let Some((operand, array)) = operand.zip(array) else { continue };
        let from =
            array.floats_shaped(format_args!("`{}`", operand.name), &node.in_layout([directions, rows, hidden]))?;
        if node.operator.batch_first {
            swap_axes(from, [rows, directions, hidden], to)
        } else {
            to.copy_from_slice(from)
        }
    }
    Ok(())
}
