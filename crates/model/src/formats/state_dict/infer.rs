//! Working out a stack from the names and shapes of its tensors, which are all that PyTorch saves.

use std::collections::BTreeSet;

use recurra::{Activation, Cell, CellKind, Direction, Role, Spec};

use super::{Key, Recorded, StateDict, Tensor, describe};
use crate::error::{CONVERT, abridged_list, quoted_list};
use crate::{Error, LoadOptions, Question, Result};

impl<T: Tensor> StateDict<T> {
    /// The prefix of the stack that was asked for, or else of the only one.
    pub(crate) fn choose_prefix(&self, wanted: Option<&str>) -> Result<String> {
        let prefixes: BTreeSet<_> = self.keys().map(|key| key.prefix).collect();
        let Some(&first) = prefixes.first() else {
            let found = if self.0.is_empty() { "no tensors".to_owned() } else { abridged_list(self.0.keys()) };
            return Err(Error::invalid("state dict", "a recurrent stack, with keys such as `weight_ih_l0`", found));
        };
        match wanted {
            Some(wanted) => prefixes.get(wanted).map(|&prefix| prefix.to_owned()).ok_or_else(|| {
                let expected = match (first, prefixes.len()) {
                    ("", 1) => "none, as the keys of the file's only stack have none".to_owned(),
                    _ => format!("one of {}", quoted_list(&prefixes)),
                };
                Error::invalid("prefix", expected, format_args!("`{wanted}`"))
            }),
            None if prefixes.len() == 1 => Ok(first.to_owned()),
            None => Err(Error::SeveralStacks {
                prefixes: prefixes.into_iter().map(str::to_owned).collect(),
                advice: CONVERT,
            }),
        }
    }

    /// Any one tensor of a layer or a direction counts as all of it, so that the others are reported as missing.
    pub(super) fn infer_spec(
        &self,
        prefix: &str,
        recorded: Recorded,
        options: &LoadOptions,
    ) -> Result<(Spec, Option<Question>)> {
        let keys = || self.keys_of(prefix);
        let first = |role| self.first_key(prefix, role);
        let [_, input_size] = self.matrix_shape(first(Role::Input))?;
        let [rows, state_size] = self.matrix_shape(first(Role::Recurrent))?;
        let projects = keys().any(|key| key.role == Role::Projection);
        let hidden_size = if projects { self.matrix_shape(first(Role::Projection))?[1] } else { state_size };

        let relu = recorded.relu.or((options.relu || options.tanh).then_some(options.relu));
        let plain = Cell::rnn(if relu == Some(true) { Activation::Relu } else { Activation::Tanh });
        let gru = if recorded.has_attention { Cell::augru_lbr() } else { Cell::gru_lbr() };
        let cells: &[Cell] = if projects { &[Cell::lstm()] } else { &[Cell::lstm(), gru, plain] };
        let Some(&cell) = cells.iter().find(|cell| hidden_size.checked_mul(cell.kind().gates()) == Some(rows)) else {
            let expected = if projects {
                format!("[4 x {hidden_size}, P], to match `{}`", first(Role::Projection))
            } else {
                "[4H, H] for an LSTM, [3H, H] for a GRU or [H, H] for an RNN".to_owned()
            };
            return Err(Error::shape(describe(first(Role::Recurrent)), expected, &[rows, state_size]));
        };
        for (name, is_set, function) in
            [("relu", options.relu, Activation::Relu), ("tanh", options.tanh, Activation::Tanh)]
        {
            if is_set && cell != Cell::rnn(function) {
                let reason = format_args!("it is for a plain RNN with that function, and this stack's cell is {cell}");
                return Err(Error::unsupported(format_args!("the `{name}` option"), reason));
            }
        }
        let question = (cell.kind() == CellKind::Rnn && relu.is_none()).then(|| {
            let text = "a state dict does not record the nonlinearity of a plain RNN; \
                        set the `tanh` option, which is PyTorch's default, or the `relu` option";
            Question::new("tanh", text)
        });

        let layers = keys().filter_map(|key| key.layer).max().unwrap_or(0) + 1;
        let direction = if keys().any(|key| key.reverse) { Direction::Concat } else { Direction::Forward };
        let spec = Spec::new(cell, input_size, hidden_size).with_layers(layers).with_direction(direction);
        Ok((if projects { spec.with_projection(state_size) } else { spec }, question))
    }

    fn matrix_shape(&self, key: Key) -> Result<[usize; 2]> {
        let tensor = self.0.get(key.to_string().as_str()).ok_or_else(|| Error::missing(describe(key)))?;
        match tensor.shape()[..] {
            [rows @ (1..), columns @ (1..)] => Ok([rows, columns]),
            ref shape => Err(Error::shape(describe(key), "with two axes, neither of them empty", shape)),
        }
    }
}
