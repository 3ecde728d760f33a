//! A recurrent layer over whole sequences.

use recurra::{Padding, Rnn};

use super::Planner;
use crate::graph::element::Type;
use crate::graph::op::{Kind, Op, Recurrence};
use crate::graph::tensor::Tensor;
use crate::recurrent::Recurrent;
use crate::{Error, Result};

/// The operands of a layer, with time first. They may lie in memory in any way.
pub(crate) struct LayerOperands {
    /// `[T, N, I]`.
    pub(crate) x: Tensor,
    /// `[N]`.
    pub(crate) lengths: Option<Tensor>,
    /// Whether a row of length 0 ends with zeros, as in ONNX Runtime, and not with its initial state.
    pub(crate) clears_empty_rows: bool,
    /// Each is `[T, N]`. The mask is true at real tokens.
    pub(crate) mask: Option<Tensor>,
    pub(crate) attention: Option<Tensor>,
    pub(crate) padding: Padding,
    /// `h` and `c`, each `[L D, N, size]`.
    pub(crate) states: [Option<Tensor>; 2],
}

impl LayerOperands {
    pub(crate) fn new(x: Tensor, states: [Option<Tensor>; 2]) -> Self {
        Self { x, lengths: None, clears_empty_rows: false, mask: None, attention: None, padding: Padding::Zero, states }
    }

    /// Checks them against the layer, and returns the steps and the rows.
    pub(crate) fn check(&self, rnn: &Rnn) -> Result<[usize; 2]> {
        let (spec, x) = (rnn.spec(), self.x.expect_type(Type::Float)?);
        let (steps, rows) = match x.shape[..] {
            [steps, rows, width] if width == spec.input_size() => (steps, rows),
            _ => {
                let expected = format_args!("[T, N, {}]", spec.input_size());
                return Err(Error::shape("the input, with time first", expected, &x.shape));
            }
        };
        for ((state, name), shape) in self.states.iter().zip(["initial_h", "initial_c"]).zip(state_shapes(rnn, rows)) {
            state.iter().try_for_each(|state| state.expect_type(Type::Float)?.expect_shape(name, &shape).map(drop))?;
        }
        if let Some(lengths) = &self.lengths {
            lengths.expect_integers()?.expect_shape("sequence_lens", &[rows])?;
        }
        if let Some(mask) = &self.mask {
            mask.expect_type(Type::Bool)?.expect_shape("the mask, with time first", &[steps, rows])?;
        }
        if let Some(attention) = &self.attention {
            attention.expect_type(Type::Float)?.expect_shape("the attention, with time first", &[steps, rows])?;
        }
        Ok([steps, rows])
    }
}

/// Those of `h` and of any `c`.
pub(crate) fn state_shapes(rnn: &Rnn, rows: usize) -> impl Iterator<Item = [usize; 3]> + use<> {
    let spec = rnn.spec();
    let (slots, cell) = (spec.layers() * spec.direction().count(), spec.cell().kind().has_cell_state());
    [spec.state_size()].into_iter().chain(cell.then(|| spec.hidden_size())).map(move |size| [slots, rows, size])
}

impl Planner {
    /// Gives the output as `[T, N, outputs]`, and then `h` and any `c`.
    pub(crate) fn recur(&mut self, layer: &Recurrent, operands: LayerOperands) -> Result<Vec<Tensor>> {
        let (rnn, [steps, rows]) = (layer.rnn(), operands.check(layer.rnn())?);
        let LayerOperands { x, lengths, clears_empty_rows, mask, attention, padding, states } = operands;
        // The output has its tokens in the order of the input's.
        let (x, width) = (self.in_rows(&x)?, rnn.spec().output_size());
        let mut writes = vec![match steps > 1 && rows > 1 && x.strides[0] < x.strides[1] {
            true => self.variable(Type::Float, &[rows, steps, width])?,
            false => self.variable(Type::Float, &[steps, rows, width])?.move_axis(1, 0),
        }];
        let mut reads = vec![x.move_axis(1, 0)];
        let mut add = |operand: Option<Tensor>| {
            reads.push(operand.map(|view| if view.rank() > 1 { view.move_axis(1, 0) } else { view })?);
            Some(reads.len() - 1)
        };
        let [lengths, mask, attention] = [lengths, mask, attention].map(&mut add);
        let mut initial = [None; 2];
        for (kind, (given, shape)) in states.into_iter().zip(state_shapes(rnn, rows)).enumerate() {
            let stored = layer.initial_state().filter(|_| given.is_none()).map(|state| {
                let values = if kind == 0 { state.hidden() } else { state.cell() };
                Tensor::of(&[shape[0], state.rows(), shape[2]], values.to_vec())?.broadcast(&shape)
            });
            initial[kind] = add(given.or(stored.transpose()?));
            writes.push(self.variable(Type::Float, &shape)?.move_axis(1, 0));
        }
        let (layer, stored) = (layer.clone(), Box::default());
        let recurrence =
            Recurrence { layer, padding, lengths, clears_empty_rows, mask, attention, states: initial, stored };
        let results = self.emit_all(Op::new(Kind::Recur(recurrence), 1, reads, writes))?;
        Ok(results.iter().map(|view| view.move_axis(1, 0)).collect())
    }
}
