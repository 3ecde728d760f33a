//! One direction of a fused operator: which of its inputs are what.

use crate::formats::tflite::call::{Call, NONE};
use crate::graph::ir::Id;
use crate::{Error, Result};

pub(super) struct Layer {
    /// An RNN has one. An LSTM has `i f g o`, without `i` if that is `1 - f`.
    pub(super) gates: Vec<Option<Gate>>,
    /// Its weights, and any bias.
    pub(super) projection: Option<(Id, Option<Id>)>,
    /// The `ActivationFunctionType` of an RNN, or of an LSTM's `g` and `c`.
    pub(super) activation: u8,
    pub(super) options: LstmOptions,
    /// The inputs that are `h` and any `c`.
    pub(super) states: Vec<usize>,
}

/// Each matrix has a row for each unit.
pub(super) struct Gate {
    pub(super) input: Id,
    pub(super) recurrent: Id,
    pub(super) bias: Id,
    pub(super) peephole: Option<Id>,
    /// The scales of a layer norm, which comes before the bias.
    pub(super) norm: Option<Id>,
}

#[derive(Clone, Copy, Default)]
pub(super) struct LstmOptions {
    pub(super) cell_clip: Option<f32>,
    /// It applies only to a projection.
    pub(super) projection_clip: Option<f32>,
    /// Whether the recurrent weights are vectors, which multiply pointwise.
    pub(super) is_diagonal: bool,
}

impl LstmOptions {
    /// All three operators have these in the same fields.
    pub(super) fn read(call: &Call) -> Result<Self> {
        let clip = |field, name| match call.options.float(field)? {
            0.0 => Ok(None),
            bound @ 0.0.. => Ok(Some(bound).filter(|bound| bound.is_finite())),
            other => Err(Error::invalid(format_args!("its `{name}`"), "a bound of zero or more", other)),
        };
        Ok(Self { cell_clip: clip(1, "cell_clip")?, projection_clip: clip(2, "proj_clip")?, is_diagonal: false })
    }
}

fn optional(call: &Call, index: usize) -> Result<Option<Id>> {
    call.has(index).then(|| call.weights(index)).transpose()
}

impl Layer {
    /// From input `first` on, it has `W`, `R`, `b` and `h`.
    pub(super) fn rnn(call: &Call, activation: u8, first: usize) -> Result<Self> {
        let (input, recurrent, bias) = (call.weights(first)?, call.weights(first + 1)?, call.input(first + 2)?);
        let gates = vec![Some(Gate { input, recurrent, bias, peephole: None, norm: None })];
        Ok(Self { gates, projection: None, activation, options: LstmOptions::default(), states: vec![first + 3] })
    }

    /// From input `first` on, it has four each of `W` and `R`, three peepholes, four biases, and a projection with its
    /// bias. From `state` on, it has `h` and `c`.
    pub(super) fn lstm(call: &Call, options: LstmOptions, first: usize, state: usize) -> Result<Self> {
        if call.options.byte(0)? == NONE {
            return Err(Error::unsupported(
                "the activation NONE",
                "LiteRT does not compute the output of such an LSTM",
            ));
        }
        let gate = |(gate, peephole): (usize, Option<usize>)| {
            if gate == 0 && !call.has(first) {
                return Ok(None);
            }
            let (input, recurrent) = (call.weights(first + gate)?, call.weights(first + 4 + gate)?);
            let peephole = peephole.map_or(Ok(None), |place| optional(call, first + 8 + place))?;
            Ok(Some(Gate { input, recurrent, bias: call.input(first + 11 + gate)?, peephole, norm: None }))
        };
        let gates = [Some(0), Some(1), None, Some(2)].into_iter().enumerate().map(gate).collect::<Result<_>>()?;
        let projection = optional(call, first + 15)?.zip(Some(optional(call, first + 16)?));
        Ok(Self { gates, projection, activation: call.options.byte(0)?, options, states: vec![state, state + 1] })
    }

    /// The gates that it has, each with its place.
    fn gates_mut(&mut self) -> impl Iterator<Item = (usize, &mut Gate)> {
        self.gates.iter_mut().enumerate().filter_map(|(place, gate)| Some((place, gate.as_mut()?)))
    }

    /// With any layer norms, which are the inputs from `first` on.
    pub(super) fn with_norms(mut self, call: &Call, first: usize) -> Result<Self> {
        for (place, gate) in self.gates_mut() {
            gate.norm = optional(call, first + place)?;
        }
        Ok(self)
    }

    /// Adds the weights for more features, which are the inputs from `first` on. Returns whether there are any.
    pub(super) fn widen(&mut self, call: &Call, first: usize) -> Result<bool> {
        let has_any = call.has(first + self.gates.len() - 1);
        for (place, gate) in self.gates_mut().filter(|_| has_any) {
            gate.input = call.concat(&[gate.input, call.weights(first + place)?], 1);
        }
        Ok(has_any)
    }
}
