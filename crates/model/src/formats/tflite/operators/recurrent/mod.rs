//! The fused recurrent operators. Each keeps its states in variable tensors, which are among its inputs.

mod layer;
mod spelled;
mod stock;

use self::layer::{Layer, LstmOptions};
use super::product::dense;
use super::{Builtin, one, several};
use crate::formats::tflite::call::Call;
use crate::graph::ir::{Id, Setting, ints};
use crate::{Error, Result};

// Each has an option that says how LiteRT rounds the activations of a dynamic-range file, which are not rounded here.
pub(super) const OPERATORS: &[Builtin] = &[
    one("UNIDIRECTIONAL_SEQUENCE_LSTM", |call| {
        let options = LstmOptions { is_diagonal: call.options.flag(5)?, ..LstmOptions::read(call)? };
        let layer = Layer::lstm(call, options, 1, 18)?.with_norms(call, 20)?;
        Sequence::new(call, call.options.flag(3)?).run(&layer, call.input(0)?, false)
    })
    .options(71, 6),
    several("BIDIRECTIONAL_SEQUENCE_LSTM", |call| {
        let options = LstmOptions::read(call)?;
        let layers = [(Layer::lstm(call, options, 1, 35)?, 40), (Layer::lstm(call, options, 18, 37)?, 44)];
        Sequence::new(call, call.options.flag_or(4, true)?).both_ways(layers, 39, call.options.flag(3)?)
    })
    .options(69, 6),
    one("LSTM", |call| {
        if call.options.byte(3)? != 0 {
            return Err(Error::unsupported("the `kernel_type` BASIC", "it must be FULL"));
        }
        step(call, &Layer::lstm(call, LstmOptions::read(call)?, 1, 18)?.with_norms(call, 20)?)
    })
    .options(14, 5),
    one("UNIDIRECTIONAL_SEQUENCE_RNN", |call| {
        let layer = Layer::rnn(call, call.options.byte(1)?, 1)?;
        Sequence::new(call, call.options.flag(0)?).run(&layer, call.input(0)?, false)
    })
    .options(31, 3),
    several("BIDIRECTIONAL_SEQUENCE_RNN", |call| {
        if call.has(9) && !call.has(10) && !call.options.flag(0)? {
            let what = "an auxiliary input without weights, unless `time_major` is set,";
            return Err(Error::unsupported(what, "LiteRT's answer for it is not that of the layer's equations"));
        }
        let activation = call.options.byte(1)?;
        let layers = [(Layer::rnn(call, activation, 1)?, 10), (Layer::rnn(call, activation, 5)?, 11)];
        Sequence::new(call, call.options.flag(0)?).both_ways(layers, 9, call.options.flag(2)?)
    })
    .options(70, 4),
    one("RNN", |call| step(call, &Layer::rnn(call, call.options.byte(0)?, 1)?)).options(7, 2),
    one("SVDF", svdf).options(6, 3),
];

struct Sequence<'a> {
    call: &'a Call<'a>,
    is_time_major: bool,
    /// Whether it may have more than one.
    has_steps: bool,
}

impl<'a> Sequence<'a> {
    fn new(call: &'a Call<'a>, is_time_major: bool) -> Self {
        let steps = call.info(0).ok().and_then(|x| x.signature.get(usize::from(!is_time_major)));
        Self { call, is_time_major, has_steps: steps != Some(&Some(1)) }
    }

    /// Gives the output of every step, and leaves the last states in their variables.
    fn run(&self, layer: &Layer, x: Id, is_reverse: bool) -> Result<Id> {
        let (call, swap) = (self.call, |x| if self.is_time_major { x } else { self.call.transpose(x, &[1, 0, 2]) });
        let (x, before) = (swap(x), layer.states.iter().map(|&index| call.input(index)).collect::<Result<Vec<_>>>()?);
        // A file whose batch is open has states of one row.
        let shape = call.concat(&[call.size(x, 1), call.vector(&[1])], 0);
        let initial = Vec::from_iter(before.iter().map(|&state| call.node("Expand", &[state, shape])));
        let (y, last) = match stock::pack(call, layer, is_reverse)? {
            Some(packed) => stock::run(call, packed, x, &initial),
            None => spelled::run(call, layer, x, &initial, is_reverse)?,
        };
        for ((&index, before), after) in layer.states.iter().zip(before).zip(last) {
            call.importer.write_state(call.scope, call.tensor(index)?, after)?;
            call.importer.variables.borrow_mut().recurrences.extend(self.has_steps.then_some([before, after]));
        }
        Ok(swap(y))
    }

    /// Each layer comes with the first input that may have weights for the `auxiliary` input. If none has, that is the
    /// reverse layer's own input.
    fn both_ways(&self, layers: [(Layer, usize); 2], auxiliary: usize, merges: bool) -> Result<Vec<Id>> {
        let (call, mut outputs) = (self.call, Vec::new());
        for ((mut layer, first), is_reverse) in layers.into_iter().zip([false, true]) {
            let x = match call.has(auxiliary) {
                true if layer.widen(call, first)? => call.concat(&[call.input(0)?, call.input(auxiliary)?], -1),
                true if is_reverse => call.input(auxiliary)?,
                _ => call.input(0)?,
            };
            outputs.push(self.run(&layer, x, is_reverse)?);
        }
        Ok(if merges { vec![call.concat(&outputs, -1)] } else { outputs })
    }
}

/// One step, on `[N, I]`.
fn step(call: &Call, layer: &Layer) -> Result<Id> {
    let sequence = Sequence { call, is_time_major: true, has_steps: false };
    Ok(call.squeeze(sequence.run(layer, call.unsqueeze(call.input(0)?, 0), false)?, 0))
}

/// Each filter projects the input, and weighs its last few projections. A unit sums `rank` filters.
fn svdf(call: &Call) -> Result<Id> {
    let (features, times, state, rank) = (call.weights(1)?, call.weights(2)?, call.input(4)?, call.options.int(0)?);
    let (latest, open) = (call.unsqueeze(dense(call, call.input(0)?, features), -1), call.vector(&[-1]));
    let past = call.slice(call.reshape(state, &[open, call.node("Shape", &[times])]), 2, [1, i64::MAX]);
    let past = call.node("Expand", &[past, call.node("Shape", &[call.slice(latest, 1, [0, 1])])]);
    let (memory, rows) = (call.concat(&[past, latest], 2), call.size(latest, 0));
    call.importer.write_state(call.scope, call.tensor(4)?, call.reshape(memory, &[rows, open]))?;
    let terms =
        call.reshape(call.node("Mul", &[memory, times]), &[rows, open, call.vector(&[rank]), call.size(times, 1)]);
    let sums = call.node_with("ReduceSum", &[terms], &[("axes", ints(&[2, 3])), ("keepdims", Setting::Int(0))]);
    call.apply(call.biased(sums, 3)?, call.options.byte(1)?)
}
