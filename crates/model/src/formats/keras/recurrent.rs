//! `LSTM`, `GRU`, `SimpleRNN` and `Bidirectional`, as nodes.

use recurra::Direction;

use super::builder::Value;
use super::cell::{self, CLASSES, CellWeights};
use super::layers::{Arguments, Translator, expect_count};
use super::topology::LayerConfig;
use super::version::Leading;
use crate::graph::PackedNode;
use crate::graph::element::Type;
use crate::graph::ir::{ABSENT, Id, Setting};
use crate::graph::operators::recurrent::{MASKED, STATEFUL};
use crate::graph::tensor::Tensor;
use crate::{Dim, Error, Question, Result};

/// What all the directions of one call share.
#[derive(Clone, Copy)]
struct SharedInputs {
    /// `[T, N, I]` and `[T, N]`.
    x: Id,
    mask: Id,
    /// Whether a masked step repeats the last output, and does not give zeros.
    holds: bool,
    /// What the masked steps before a row's first real one then give, if that is known.
    leading: Option<Leading>,
    is_stateful: bool,
}

/// What one direction gives.
struct DirectionResults {
    /// `[N, T, H]`, in the input's order.
    sequence: Id,
    states: Vec<Id>,
    is_backward: bool,
    hidden: usize,
}

impl Translator<'_> {
    pub(super) fn recurrent(
        &mut self,
        layer: &LayerConfig,
        weights: &[String],
        arguments: &Arguments,
    ) -> Result<Vec<Value>> {
        let is_bidirectional = layer.class == "Bidirectional";
        let inner = is_bidirectional.then(|| LayerConfig::read(&layer.config.require("layer")?)).transpose()?;
        let backward = layer.config.get("backward_layer").map(|entry| LayerConfig::read(&entry)).transpose()?;
        let first = inner.as_ref().unwrap_or(layer);
        let layers = [first, backward.as_ref().unwrap_or(first)];
        let sides = self.sides(&layers[..1 + usize::from(is_bidirectional)], weights)?;

        let (config, x, initial) = (&first.config, &arguments.inputs[0], &arguments.inputs[1..]);
        let gives_sequence = config.flag("return_sequences", false)?;
        // Keras 3 finds the mask of a layer's input only if that is its one tensor.
        let (version, named) = (self.dialect.version, self.named_mask(arguments));
        let mask = named.or(x.mask.filter(|_| initial.is_empty() || version.is_legacy()));
        if mask.is_some_and(|mask| mask.is_handed_on) && !self.dialect.is_version_known {
            let text = format_args!(
                "whether `{}` sees the mask of an earlier layer depends on the version of Keras 3, which `to_json` \
                 does not record; set the `keras_version` option, as in 3.10",
                layer.name
            );
            self.ask(Question::new("keras_version", text));
        }
        let floats = self.builder.cast(x, Type::Float);
        let shared = SharedInputs {
            x: self.builder.transpose(floats, &[1, 0, 2]),
            mask: mask.map_or(ABSENT, |mask| self.builder.node("Transpose", &[mask.id], &[])),
            holds: !if is_bidirectional { gives_sequence } else { config.flag("zero_output_for_mask", false)? },
            leading: if config.flag("unroll", false)? { Some(Leading::Zeros) } else { self.dialect.leading },
            is_stateful: config.flag("stateful", false)?,
        };
        let passes = self.passes(shared, &sides, config.flag("go_backwards", false)?, initial)?;

        let mut outputs = Vec::new();
        for (index, pass) in passes.iter().enumerate() {
            // A layer gives its steps as it ran them, and `Bidirectional` turns those of its second one round.
            let id = match (gives_sequence, pass.is_backward != (index == 1)) {
                (false, _) => self.builder.pick(pass.sequence, 1, if pass.is_backward { 0 } else { -1 }),
                (true, false) => pass.sequence,
                (true, true) => {
                    let bounds = [-1, i64::MIN, 1, -1].map(|bound| self.builder.index(bound));
                    self.builder.node("Slice", &[&[pass.sequence], &bounds[..]].concat(), &[])
                }
            };
            outputs.push((id, pass.hidden));
        }
        let mask = version.handed_on(x.mask, named).filter(|_| gives_sequence);
        let value =
            |(id, width)| Value::floats(id, x.shape_ending(if gives_sequence { 1 } else { 2 }, width)).with_mask(mask);
        let mut results: Vec<_> = self.merge(layer, outputs)?.into_iter().map(value).collect();
        for pass in passes.iter().filter(|_| config.flag("return_state", false).unwrap_or(false)) {
            results.extend(
                pass.states.iter().map(|&id| Value::floats(id, Some(vec![Dim::rows(), Dim::Fixed(pass.hidden)]))),
            );
        }
        Ok(results)
    }

    fn sides(&self, layers: &[&LayerConfig], mut weights: &[String]) -> Result<Vec<CellWeights>> {
        let mut cells = Vec::new();
        for &layer in layers {
            // `RNN` holds a cell, which has the options of the layer that it is named after.
            let cell = (layer.class == "RNN").then(|| LayerConfig::read(&layer.config.require("cell")?)).transpose()?;
            let LayerConfig { class, config, is_custom, .. } = cell.as_ref().unwrap_or(layer);
            let Some(class) =
                Some(class.trim_end_matches("Cell")).filter(|class| CLASSES.contains(class) && !is_custom)
            else {
                return Err(Error::unsupported(format_args!("recurrent layer of {class}"), "it is not a standard one"));
            };
            let count = 2 + usize::from(config.flag("use_bias", true)?);
            cells.push((
                cell::configured(class, config, self.dialect.version)?,
                count,
                config.require("units")?.size()?,
            ));
        }
        expect_count(weights, cells.iter().map(|(_, count, _)| count).sum())?;
        let side = |(cell, count, units)| {
            let side = CellWeights::read(cell, self.store, weights.split_off(..count).unwrap_or_default())?;
            match side.spec().hidden_size() {
                found if found != units => Err(Error::invalid("its weights", format_args!("{units} units"), found)),
                _ => Ok(side),
            }
        };
        cells.into_iter().map(side).collect()
    }

    /// Two sides run in opposite directions: as one layer of the engine, where it has such a one.
    fn passes(
        &mut self,
        shared: SharedInputs,
        sides: &[CellWeights],
        goes_backward: bool,
        initial: &[Value],
    ) -> Result<Vec<DirectionResults>> {
        let states = |side: &CellWeights| 1 + usize::from(side.spec().cell().kind().has_cell_state());
        let expected = sides.iter().map(states).sum::<usize>();
        if !initial.is_empty() && initial.len() != expected {
            return Err(Error::invalid("its initial state", format_args!("{expected} tensors"), initial.len()));
        }
        let direction = match sides {
            [forward, backward] if !goes_backward && forward.pairs_with(backward) => Direction::Concat,
            [first, _] => {
                let (own, others) = initial.split_at(states(first).min(initial.len()));
                let mut passes = self.passes(shared, &sides[..1], goes_backward, own)?;
                passes.extend(self.passes(shared, &sides[1..], !goes_backward, others)?);
                return Ok(passes);
            }
            _ if goes_backward => Direction::Reverse,
            _ => Direction::Forward,
        };

        let (builder, count, mut operands) = (&mut self.builder, states(&sides[0]), vec![shared.x, shared.mask]);
        for kind in 0..count.min(initial.len()) {
            let parts =
                Vec::from_iter(initial[kind..].iter().step_by(count).map(|state| builder.unsqueeze(state.id, 0)));
            operands.push(builder.concat(&parts, 0));
        }
        let stateful = shared.is_stateful.then_some((STATEFUL, Setting::Int(1)));
        builder.node(
            MASKED,
            &operands,
            &Vec::from_iter([("hold", Setting::Int(shared.holds.into()))].into_iter().chain(stateful)),
        );
        let results = builder.attach(PackedNode::Recurrent(cell::pack(sides, direction)?), 1 + count);
        let pass = |(index, side): (i64, &CellWeights)| {
            let (mut y, is_backward) = (self.builder.pick(results[0], 2, index), goes_backward != (index == 1));
            if let Some(state) = initial.get(index as usize * count).filter(|_| shared.holds && shared.mask != ABSENT) {
                y = self.lead(shared, y, state.id, is_backward);
            }
            let builder = &mut self.builder;
            let states = results[1..].iter().map(|&state| builder.pick(state, 0, index)).collect();
            let sequence = builder.transpose(y, &[1, 0, 2]);
            DirectionResults { sequence, states, is_backward, hidden: side.spec().hidden_size() }
        };
        Ok((0..).zip(sides).map(pass).collect())
    }

    /// Sets the masked steps before each row's first real one, for which `y` has the initial `state`.
    fn lead(&mut self, shared: SharedInputs, y: Id, state: Id, is_backward: bool) -> Id {
        if shared.leading == Some(Leading::InitialState) {
            return y;
        }
        let builder = &mut self.builder;
        let (counts, time) =
            (builder.node("Cast", &[shared.mask], &[("to", Setting::Int(Type::I64 as i64))]), builder.index(0));
        let seen = builder.node("CumSum", &[counts, time], &[("reverse", Setting::Int(is_backward.into()))]);
        let has_begun = builder.node("Greater", &[seen, time], &[]);
        if shared.leading == Some(Leading::Zeros) {
            return builder.keep(y, has_begun);
        }

        // Where the back ends differ it gives NaN, which shows whether those steps reach an output of the model.
        let is_set = self.differs(&Value::floats(state, None), 0.0);
        let (has_state, builder) = (self.any(is_set), &mut self.builder);
        let is_leading = builder.node("Not", &[has_begun], &[]);
        let differs = builder.node("And", &[is_leading, has_state], &[]);
        let doubt = builder.node("ReduceMax", &[differs], &[("keepdims", Setting::Int(0))]);
        self.doubt = Some(self.doubt.map_or(doubt, |earlier| builder.node("Or", &[earlier, doubt], &[])));
        let [nan, nothing] = [f32::NAN, -0.0].map(|value| builder.constant(Tensor::scalar(value)));
        let marks = builder.node("Where", &[differs, nan, nothing], &[]);
        let marks = builder.unsqueeze(marks, -1);
        builder.node("Add", &[y, marks], &[])
    }

    /// Each output comes with its width.
    fn merge(&mut self, layer: &LayerConfig, outputs: Vec<(Id, usize)>) -> Result<Vec<(Id, usize)>> {
        let (&[(a, width), (b, other)], Some(mode)) = (&outputs[..], layer.config.get("merge_mode")) else {
            return Ok(outputs);
        };
        let operator = match mode.text()? {
            "concat" => return Ok(vec![(self.builder.concat(&[a, b], -1), width + other)]),
            "sum" => "Add",
            "mul" => "Mul",
            "ave" => "Mean",
            _ => return Err(mode.invalid("concat, sum, mul or ave")),
        };
        Ok(vec![(self.builder.node(operator, &[a, b], &[]), width)])
    }
}
