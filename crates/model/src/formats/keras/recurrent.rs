//! `LSTM`, `GRU`, `SimpleRNN` and `Bidirectional`, as nodes.

use recurra::Direction;

use super::builder::{Mask, Value, ints};
use super::cell::{self, CLASSES, Side};
use super::layers::{Arguments, Translator, expect_count};
use super::topology::Layer;
use crate::graph::element::Type;
use crate::graph::ir::{ABSENT, Id, Setting};
use crate::graph::operators::recurrent::MASKED;
use crate::{Dim, Error, Result};

/// What all the directions of one call share.
#[derive(Clone, Copy)]
struct Sweep {
    /// `[T, N, I]` and `[T, N]`.
    x: Id,
    mask: Id,
    /// Whether a masked step repeats the last output, and does not give zeros.
    holds: bool,
    /// Whether the masked steps before a row's first real one give zeros even so, and not the initial state.
    leads_with_zeros: bool,
}

/// What one direction gives.
struct Pass {
    /// `[N, T, H]`, in the input's order.
    sequence: Id,
    states: Vec<Id>,
    is_backward: bool,
    hidden: usize,
}

impl Translator<'_> {
    pub(super) fn recurrent(&mut self, layer: &Layer, weights: &[String], arguments: &Arguments) -> Result<Vec<Value>> {
        let is_bidirectional = layer.class == "Bidirectional";
        let inner = is_bidirectional.then(|| Layer::read(&layer.config.require("layer")?)).transpose()?;
        let backward = layer.config.get("backward_layer").map(|entry| Layer::read(&entry)).transpose()?;
        let first = inner.as_ref().unwrap_or(layer);
        let layers = [first, backward.as_ref().unwrap_or(first)];
        let sides = self.sides(&layers[..1 + usize::from(is_bidirectional)], weights)?;

        let (config, x, initial) = (&first.config, &arguments.inputs[0], &arguments.inputs[1..]);
        let gives_sequence = config.flag("return_sequences", false)?;
        if config.flag("stateful", false)? {
            self.warnings.push(format!("`{}` is stateful, but starts from zeros in every run", layer.name));
        }
        // Keras 3 finds the mask of a layer's input only if that is its one tensor.
        let implicit = x.mask.filter(|_| initial.is_empty() || self.version.is_legacy());
        if arguments.mask.is_none() && implicit.is_some_and(|mask| mask.is_handed_on) {
            self.warnings.extend(self.version.mask_warning(layer.name));
        }
        let mask =
            arguments.mask.as_ref().map(|mask| self.builder.cast(mask, Type::Bool)).or(implicit.map(|mask| mask.id));
        let floats = self.builder.cast(x, Type::Float);
        let sweep = Sweep {
            x: self.builder.node("Transpose", &[floats], &[("perm", ints(&[1, 0, 2]))]),
            mask: mask.map_or(ABSENT, |mask| self.builder.node("Transpose", &[mask], &[])),
            holds: !if is_bidirectional { gives_sequence } else { config.flag("zero_output_for_mask", false)? },
            leads_with_zeros: mask.is_some()
                && !initial.is_empty()
                && (self.version.is_legacy() || config.flag("unroll", false)?),
        };
        let passes = self.passes(sweep, &sides, config.flag("go_backwards", false)?, initial)?;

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
        let mask =
            mask.filter(|_| gives_sequence && self.version.hands_mask_on()).map(|id| Mask { id, is_handed_on: true });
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

    fn sides(&self, layers: &[&Layer], mut weights: &[String]) -> Result<Vec<Side>> {
        let mut cells = Vec::new();
        for &layer in layers {
            // `RNN` holds a cell, which has the options of the layer that it is named after.
            let cell = (layer.class == "RNN").then(|| Layer::read(&layer.config.require("cell")?)).transpose()?;
            let Layer { class, config, is_custom, .. } = cell.as_ref().unwrap_or(layer);
            let Some(class) =
                Some(class.trim_end_matches("Cell")).filter(|class| CLASSES.contains(class) && !is_custom)
            else {
                return Err(Error::unsupported(format_args!("recurrent layer of {class}"), "it is not a standard one"));
            };
            let count = 2 + usize::from(config.flag("use_bias", true)?);
            cells.push((cell::configured(class, config, self.version)?, count, config.require("units")?.size()?));
        }
        expect_count(weights, cells.iter().map(|(_, count, _)| count).sum())?;
        let side = |(cell, count, units)| {
            let side = Side::read(cell, self.store, weights.split_off(..count).unwrap_or_default())?;
            match side.spec().hidden_size() {
                found if found != units => Err(Error::invalid("its weights", format_args!("{units} units"), found)),
                _ => Ok(side),
            }
        };
        cells.into_iter().map(side).collect()
    }

    /// Two sides run in opposite directions: as one layer of the engine, where it has such a one.
    fn passes(&mut self, sweep: Sweep, sides: &[Side], goes_backward: bool, initial: &[Value]) -> Result<Vec<Pass>> {
        let states = |side: &Side| 1 + usize::from(side.spec().cell().kind().has_cell_state());
        let expected = sides.iter().map(states).sum::<usize>();
        if !initial.is_empty() && initial.len() != expected {
            return Err(Error::invalid("its initial state", format_args!("{expected} tensors"), initial.len()));
        }
        let direction = match sides {
            [forward, backward] if !goes_backward && forward.pairs_with(backward) => Direction::Concat,
            [first, _] => {
                let (own, others) = initial.split_at(states(first).min(initial.len()));
                let mut passes = self.passes(sweep, &sides[..1], goes_backward, own)?;
                passes.extend(self.passes(sweep, &sides[1..], !goes_backward, others)?);
                return Ok(passes);
            }
            _ if goes_backward => Direction::Reverse,
            _ => Direction::Forward,
        };

        let (builder, count, mut operands) = (&mut self.builder, states(&sides[0]), vec![sweep.x, sweep.mask]);
        for kind in 0..count.min(initial.len()) {
            let parts =
                Vec::from_iter(initial[kind..].iter().step_by(count).map(|state| builder.unsqueeze(state.id, 0)));
            operands.push(builder.concat(&parts, 0));
        }
        builder.node(MASKED, &operands, &[("hold", Setting::Int(sweep.holds.into()))]);
        let results = builder.attach(cell::pack(sides, direction)?, 1 + count);
        let pass = |(index, side): (i64, &Side)| {
            let (mut y, is_backward) = (builder.pick(results[0], 2, index), goes_backward != (index == 1));
            if sweep.leads_with_zeros {
                let (counts, time) =
                    (builder.node("Cast", &[sweep.mask], &[("to", Setting::Int(Type::I64 as i64))]), builder.index(0));
                let seen = builder.node("CumSum", &[counts, time], &[("reverse", Setting::Int(is_backward.into()))]);
                let has_begun = builder.node("Greater", &[seen, time], &[]);
                y = builder.keep(y, has_begun);
            }
            let states = results[1..].iter().map(|&state| builder.pick(state, 0, index)).collect();
            let sequence = builder.node("Transpose", &[y], &[("perm", ints(&[1, 0, 2]))]);
            Pass { sequence, states, is_backward, hidden: side.spec().hidden_size() }
        };
        Ok((0..).zip(sides).map(pass).collect())
    }

    /// Each output comes with its width.
    fn merge(&mut self, layer: &Layer, outputs: Vec<(Id, usize)>) -> Result<Vec<(Id, usize)>> {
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
