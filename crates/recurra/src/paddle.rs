//! Paddle's `lstm` operator and its gradient, with Paddle's names and layouts.
//!
//! Sequences are concatenated, and the input is already multiplied by `W`. Below, `T` is the sum of their lengths, and
//! gates are in the order g i f o.
//!
//! ```
//! use recurra::Workspace;
//! use recurra::paddle::{Attributes, Inputs, Lstm};
//!
//! // Two hidden units, and sequences of two and three tokens.
//! let mut lstm = Lstm::new(2, &Attributes::default(), &[0.1; 2 * 8], &[0.1; 14])?;
//! let inputs = Inputs { input: &[0.5; 5 * 8], lod: &[0, 2, 5], h0: None, c0: None };
//! let workspace = &mut Workspace::new();
//! let outputs = lstm.forward(&inputs, workspace)?;
//! let gradients = lstm.backward(&inputs, &outputs, &[1.0; 5 * 2], workspace)?;
//! assert_eq!(outputs.batch_rows, [2, 0, 3, 1, 4]);
//! assert_eq!(gradients.bias.len(), 14);
//! # Ok::<(), recurra::Error>(())
//! ```

use std::cmp::Reverse;

use recurra_cells::{Activation, CellKind};
use recurra_kernels::activate;

use crate::driver::training::{self, TapeEntry};
use crate::error::{Error, Result, check_len, volume, zeros};
use crate::spec::isa;
use crate::{Batch, Cell, Convention, Direction, Forward, Rnn, Role, Spec, Tape, Weights, Workspace};

/// The operator's attributes. The defaults are Paddle's.
///
/// An activation is `sigmoid`, `tanh`, `relu` or `identity`. The sigmoid is [`Activation::ClampedSigmoid`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Attributes<'a> {
    /// Whether the bias is followed by the peepholes of i, f and o.
    pub use_peepholes: bool,
    /// Whether each sequence runs from its end.
    pub is_reverse: bool,
    /// Whether to leave out the outputs that only backward needs.
    pub is_test: bool,
    /// Of i, f and o.
    pub gate_activation: &'a str,
    /// Of the cell state, on its way to the output.
    pub cell_activation: &'a str,
    /// Of g.
    pub candidate_activation: &'a str,
}

impl Default for Attributes<'_> {
    fn default() -> Self {
        Self {
            use_peepholes: true,
            is_reverse: false,
            is_test: false,
            gate_activation: "sigmoid",
            cell_activation: "tanh",
            candidate_activation: "tanh",
        }
    }
}

/// The operator's inputs, apart from its weights.
#[derive(Clone, Copy, Debug)]
pub struct Inputs<'a> {
    /// `[T, 4 H]`.
    pub input: &'a [f32],
    /// Sequence `n` is tokens `lod[n]..lod[n + 1]`. It may be empty.
    pub lod: &'a [usize],
    /// `[N, H]`, or zeros.
    pub h0: Option<&'a [f32]>,
    /// `[N, H]`, or zeros.
    pub c0: Option<&'a [f32]>,
}

/// The operator's outputs. With `is_test`, those named `batch_` are empty.
///
/// *Batch order* lists step 0 of every sequence, the longest first, then step 1, and so on.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Outputs {
    /// `[T, H]`, in the order of the input.
    pub hidden: Vec<f32>,
    /// `[T, H]`, in the order of the input.
    pub cell: Vec<f32>,
    /// `[T, 4 H]`, in batch order: the gates after their activations.
    pub batch_gate: Vec<f32>,
    /// `[T, H]`, in batch order: despite its name, the cell state after its activation.
    pub batch_cell_pre_act: Vec<f32>,
    /// Where each step starts in batch order, and then `T`. This and the next two are the LoD of `batch_gate`.
    pub batch_starts: Vec<usize>,
    /// The token of the input that each one in batch order is.
    pub batch_rows: Vec<usize>,
    /// The sequences, the longest first. Equal ones keep their order.
    pub batch_order: Vec<usize>,
}

/// The gradients of the operator's inputs, in their shapes.
#[derive(Clone, Debug, PartialEq)]
#[expect(missing_docs, reason = "each is named after its input")]
pub struct Gradients {
    pub input: Vec<f32>,
    pub h0: Vec<f32>,
    pub c0: Vec<f32>,
    pub weight: Vec<f32>,
    pub bias: Vec<f32>,
}

/// The operator, with its weights packed.
#[derive(Debug)]
pub struct Lstm {
    rnn: Rnn,
    is_test: bool,
    /// Only scratch: all that passes from forward to backward is in [`Outputs`].
    tape: Tape<'static>,
}

impl Lstm {
    /// Packs a `weight` of `[H, 4 H]` and a `bias` of `[1, 4 H]`, or `[1, 7 H]` with peepholes.
    ///
    /// # Errors
    /// If an activation is unknown, or a size is wrong.
    pub fn new(hidden_size: usize, attributes: &Attributes, weight: &[f32], bias: &[f32]) -> Result<Self> {
        let cell = Cell::lstm()
            .with_gate_activation(activation("gate_activation", attributes.gate_activation)?)
            .with_cell_activation(activation("cell_activation", attributes.cell_activation)?)
            .with_candidate_activation(activation("candidate_activation", attributes.candidate_activation)?);
        let cell = if attributes.use_peepholes { cell.with_peepholes() } else { cell };
        let direction = if attributes.is_reverse { Direction::Reverse } else { Direction::Forward };
        let spec = Spec::premultiplied(cell, hidden_size).with_direction(direction);
        let rnn = Rnn::new(&spec, &weights(weight, bias))?.trainable()?;
        Ok(Self { rnn, is_test: attributes.is_test, tape: Tape::new() })
    }

    /// Replaces the weights.
    ///
    /// # Errors
    /// If a size is wrong.
    pub fn repack(&mut self, weight: &[f32], bias: &[f32]) -> Result<()> {
        self.rnn.repack(&weights(weight, bias))
    }

    /// The `lstm` operator.
    ///
    /// # Errors
    /// If the offsets do not rise from 0, or a size is wrong.
    pub fn forward(&mut self, inputs: &Inputs, workspace: &mut Workspace) -> Result<Outputs> {
        let (rnn, batch) = (&self.rnn, Batch::concatenated(inputs.input, inputs.lod));
        let (extent, width) = (batch.check(rnn.spec())?, rnn.spec().hidden_size());
        let array = |rows: usize| zeros(volume(&[rows, width]));
        let (mut hidden, mut cell, mut last_cell) = (array(extent.tokens)?, array(extent.tokens)?, array(extent.rows)?);
        let call = inputs.call(rnn, &batch).output(&mut hidden).final_cell(&mut last_cell);
        call.record(&mut self.tape).run(workspace)?;

        let order = Order { lod: inputs.lod, reverse: rnn.spec().is_reverse(0) };
        let mut outputs = if self.is_test { Outputs::default() } else { order.batch() };
        outputs.batch_gate = array(4 * outputs.batch_rows.len())?;
        let batched = invert(&outputs.batch_rows)?;
        training::edit(&inputs.call(rnn, &batch).check()?.0, &mut self.tape, workspace, |entry| {
            let TapeEntry { row, step, record, .. } = entry;
            let read = |index, to: &mut [f32]| {
                for (start, units) in rnn.slot(0, 0).saved_places(index) {
                    to[units.clone()].copy_from_slice(&record[start..][..units.len()]);
                }
            };
            // A record has the cell state that its step started from.
            if step > 0 {
                read(recurra_cells::Lstm::SAVED_CELL, &mut cell[order.token(row, step - 1) * width..]);
            }
            let token = order.token(row, step);
            if step + 1 == order.length(row) {
                cell[token * width..][..width].copy_from_slice(&last_cell[row * width..][..width]);
            }
            if let Some(batched) = batched.get(token) {
                gates().for_each(|(gate, place)| read(gate, &mut outputs.batch_gate[(4 * batched + place) * width..]));
            }
        })?;

        outputs.batch_cell_pre_act = array(batched.len())?;
        for (to, token) in outputs.batch_cell_pre_act.chunks_mut(width).zip(&outputs.batch_rows) {
            to.copy_from_slice(&cell[token * width..][..width]);
        }
        activate(isa::target(rnn.isa())?, rnn.spec().cell().options.cell, &mut outputs.batch_cell_pre_act);
        Ok(Outputs { hidden, cell, ..outputs })
    }

    /// The `lstm_grad` operator, from the gradient of `hidden`. The `outputs` may be Paddle's own, whatever order it
    /// gave to sequences of equal length. Their `batch_cell_pre_act` is only checked for its size, as it follows from
    /// the rest.
    ///
    /// An empty sequence's `h0` and `c0` get zeros, where Paddle leaves them undefined.
    ///
    /// # Errors
    /// As for [`Lstm::forward`], or with `is_test`, or if `batch_rows` does not name each token once.
    pub fn backward(
        &mut self,
        inputs: &Inputs,
        outputs: &Outputs,
        hidden_grad: &[f32],
        workspace: &mut Workspace,
    ) -> Result<Gradients> {
        if self.is_test {
            return Err(Error::unsupported("the gradient of `lstm`", "`is_test` leaves out the outputs that it needs"));
        }
        let (rnn, batch) = (&self.rnn, Batch::concatenated(inputs.input, inputs.lod));
        let (call, _) = inputs.call(rnn, &batch).check()?;
        let (tokens, width) = (call.extent.tokens, rnn.spec().hidden_size());
        check_len("`hidden`", &[tokens, width], outputs.hidden.len())?;
        check_len("`cell`", &[tokens, width], outputs.cell.len())?;
        check_len("`batch_gate`", &[tokens, 4 * width], outputs.batch_gate.len())?;
        check_len("`batch_cell_pre_act`", &[tokens, width], outputs.batch_cell_pre_act.len())?;
        check_len("`batch_rows`", &[tokens], outputs.batch_rows.len())?;

        let (order, batched) =
            (Order { lod: inputs.lod, reverse: rnn.spec().is_reverse(0) }, invert(&outputs.batch_rows)?);
        let zero = zeros(width)?;
        training::edit(&call, &mut self.tape, workspace, |TapeEntry { row, step, record, output, start }| {
            let mut write = |index, from: &[f32]| {
                for (start, units) in rnn.slot(0, 0).saved_places(index) {
                    record[start..][..units.len()].copy_from_slice(&from[units]);
                }
            };
            let [h0, c0] =
                [inputs.h0, inputs.c0].map(|state| state.map_or(&zero[..], |state| &state[row * width..][..width]));
            let token = order.token(row, step);
            gates().for_each(|(gate, place)| write(gate, &outputs.batch_gate[(4 * batched[token] + place) * width..]));
            if step == 0 {
                start.copy_from_slice(h0);
            }
            let cell = step.checked_sub(1).map_or(c0, |step| &outputs.cell[order.token(row, step) * width..]);
            write(recurra_cells::Lstm::SAVED_CELL, cell);
            output.copy_from_slice(&outputs.hidden[token * width..][..width]);
        })?;

        let array = |rows: usize| zeros(volume(&[rows, width]));
        let (mut input, mut h0, mut c0) = (array(4 * tokens)?, array(call.extent.rows)?, array(call.extent.rows)?);
        let (mut weight, mut bias) =
            (array(4 * width)?, array(if rnn.spec().cell().options.peepholes { 7 } else { 4 })?);
        let mut weights =
            crate::Gradients::new(Convention::Paddle).with(Role::Recurrent, &mut weight).with(Role::Bias, &mut bias);
        let backward = rnn.backward(&batch, &self.tape).output(hidden_grad).weights(&mut weights);
        backward.input(&mut input).initial_hidden(&mut h0).initial_cell(&mut c0).run(workspace)?;
        Ok(Gradients { input, h0, c0, weight, bias })
    }
}

impl<'a> Inputs<'a> {
    fn call(&self, rnn: &'a Rnn, batch: &'a Batch<'a>) -> Forward<'a> {
        let call = self.h0.into_iter().fold(rnn.forward(batch), Forward::initial_hidden);
        self.c0.into_iter().fold(call, Forward::initial_cell)
    }
}

/// The order in which the tokens of checked offsets are taken.
struct Order<'a> {
    lod: &'a [usize],
    reverse: bool,
}

impl Order<'_> {
    fn length(&self, row: usize) -> usize {
        self.lod[row + 1] - self.lod[row]
    }

    fn token(&self, row: usize, step: usize) -> usize {
        if self.reverse { self.lod[row + 1] - 1 - step } else { self.lod[row] + step }
    }

    /// Outputs that have only the three lists of batch order.
    fn batch(&self) -> Outputs {
        let mut batch_order: Vec<_> = (0..self.lod.len() - 1).collect();
        batch_order.sort_by_key(|&row| Reverse(self.length(row)));
        let (mut batch_starts, mut batch_rows) = (vec![0], Vec::new());
        for step in 0..batch_order.first().map_or(0, |&longest| self.length(longest)) {
            let live = batch_order.iter().take_while(|&&row| step < self.length(row));
            batch_rows.extend(live.map(|&row| self.token(row, step)));
            batch_starts.push(batch_rows.len());
        }
        Outputs { batch_starts, batch_rows, batch_order, ..Outputs::default() }
    }
}

/// The place of each token in `batch_rows`.
fn invert(batch_rows: &[usize]) -> Result<Vec<usize>> {
    let mut places = vec![usize::MAX; batch_rows.len()];
    for (place, &token) in batch_rows.iter().enumerate() {
        let Some(entry) = places.get_mut(token).filter(|entry| **entry == usize::MAX) else {
            let expected = format_args!("each token below {} once", batch_rows.len());
            return Err(Error::invalid("`batch_rows`", expected, format_args!("{token} at {place}")));
        };
        *entry = place;
    }
    Ok(places)
}

/// Each gate's number in a record, and its place in `batch_gate`. With Paddle's activations, a record has their values.
fn gates() -> impl Iterator<Item = (usize, usize)> {
    Convention::Paddle.gate_places(CellKind::Lstm).into_iter().enumerate()
}

fn weights<'a>(weight: &'a [f32], bias: &'a [f32]) -> Weights<'a> {
    Weights::new(Convention::Paddle).with(Role::Recurrent, weight).with(Role::Bias, bias)
}

fn activation(attribute: &str, name: &str) -> Result<Activation> {
    match name {
        "sigmoid" => Ok(Activation::ClampedSigmoid),
        // Paddle limits its argument to -20 and up, by when it is -1 anyway.
        "tanh" => Ok(Activation::Tanh),
        "relu" => Ok(Activation::Relu),
        "identity" => Ok(Activation::Identity),
        _ => Err(Error::invalid(
            format_args!("`{attribute}`"),
            "sigmoid, tanh, relu or identity",
            format_args!("{name:?}"),
        )),
    }
}
