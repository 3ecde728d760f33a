//! The recurrent layers: their directions, stacks of cells, masks and states.
//!
//! A cell runs on the engine's [kernels](stock) if it can, and is otherwise [spelled](spelled) out as a loop.

mod spelled;
mod stock;

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use recurra::Direction;

use self::stock::CellWeights;
use super::call::{Call, expect_count, refusal};
use super::layers::family;
use super::literal::items;
use super::topology::LayerConfig;
use super::value::{Mask, Value};
use super::version::{Leading, Version};
use crate::graph::PackedNode;
use crate::graph::element::Type;
use crate::graph::ir::{ABSENT, Setting};
use crate::graph::operators::recurrent::{MASKED, STATEFUL};
use crate::{Dim, Error, Result};

const CLASSES: [&str; 6] = ["LSTM", "GRU", "SimpleRNN", "CuDNNLSTM", "CuDNNGRU", "ConvLSTMND"];

/// What a layer that is called again shares with its first call. Each goes by the path of its first kernel.
#[derive(Default)]
pub(crate) struct PackedCells {
    weights: RefCell<HashMap<String, Rc<CellWeights>>>,
    /// The place among the graph's layers.
    layers: RefCell<HashMap<String, u32>>,
}

struct Cell<'a> {
    /// One of the [`CLASSES`], and its spatial axes.
    class: String,
    rank: usize,
    layer: &'a LayerConfig<'a>,
    paths: &'a [String],
    stock: Option<Rc<CellWeights>>,
}

impl Cell<'_> {
    fn states(&self) -> usize {
        1 + usize::from(self.class.contains("LSTM"))
    }
}

/// What all the directions and cells of one call share.
struct Sweep<'a> {
    call: &'a Call<'a>,
    /// `[T, N]`.
    mask: Option<Value>,
    /// Whether a masked step repeats the last output, and does not give zeros.
    holds: bool,
    /// What the masked steps before a row's first real one then give, if that is known.
    leading: Option<Leading>,
    is_stateful: bool,
}

/// What one direction gives.
struct Pass {
    /// Time-major, and in the input's order.
    sequence: Value,
    states: Vec<Value>,
}

pub(super) fn apply(call: &Call) -> Result<Vec<Value>> {
    let (outer, is_bidirectional) = (call.layer, call.layer.class == "Bidirectional");
    let first = if is_bidirectional { LayerConfig::read(&outer.config.require("layer")?)? } else { outer.clone() };
    let second = outer.config.get("backward_layer").map_or(Ok(first.clone()), |entry| LayerConfig::read(&entry))?;
    let layers = [&first, &second].into_iter().take(1 + usize::from(is_bidirectional));
    let stacks = layers.map(cells_of).collect::<Result<Vec<_>>>()?;
    let paths = call.weights.of_cells(
        call.model.store,
        &Vec::from_iter(stacks.iter().map(|(cells, is_stack)| is_stack.then_some(&cells[..]))),
    );
    let sides = sides(call, &stacks, &paths)?;

    let (config, x, initial) = (&first.config, call.input()?, &call.inputs[1..]);
    let [gives_sequence, gives_state, goes_backward, is_time_major] =
        ["return_sequences", "return_state", "go_backwards", "time_major"].map(|key| config.flag(key, false));
    let (gives_sequence, gives_state, goes_backward, time) =
        (gives_sequence?, gives_state?, goes_backward?, i64::from(!is_time_major?));
    let (version, named) = (call.version(), call.mask.map(Mask::new));
    if sides.iter().any(|cells| cells.len() > 1) && version < Version(2, 3) && (gives_state || !initial.is_empty()) {
        return Err(refusal("the states of stacked cells, whose order changed within Keras 2.2"));
    }
    // Keras 3 finds the mask of a layer's input only if that is its one tensor.
    let mask = named.clone().or(x.mask.clone().filter(|_| initial.is_empty() || version.is_legacy()));
    if mask.as_ref().is_some_and(|mask| mask.is_handed_on) {
        call.version_for_mask();
    }
    let sweep = Sweep {
        call,
        mask: mask.map(|mask| steps_of(&mask.flags)?.move_axis(time, 0)).transpose()?,
        holds: !if is_bidirectional {
            gives_sequence && !call.model.dialect.is_standalone
        } else {
            config.flag("zero_output_for_mask", false)?
        },
        leading: if config.flag("unroll", false)? { Some(Leading::Zeros) } else { call.model.dialect.leading },
        is_stateful: config.flag("stateful", false)?,
    };
    let input = x.floats().of_rank(3 + sides[0][0].rank)?.move_axis(time, 0)?;
    let passes = sweep.passes(&input, &sides, goes_backward, initial)?;

    let mut outputs = Vec::new();
    for (index, Pass { sequence, .. }) in passes.iter().enumerate() {
        // A layer gives its steps as it ran them, and `Bidirectional` turns those of its second one round.
        outputs.push(match gives_sequence {
            false => sequence.pick(0, if goes_backward != (index == 1) { 0 } else { -1 })?,
            true => if goes_backward { sequence.flip(0)? } else { sequence.clone() }.move_axis(0, time)?,
        });
    }
    // A convolutional layer still hands its mask on where the others have stopped.
    let version =
        if first.class.starts_with("Conv") && !is_bidirectional { version.min(Version(3, 15)) } else { version };
    let mask = version.handed_on(x.mask.clone(), named).filter(|_| gives_sequence);
    let outputs = merge(outer, outputs)?.into_iter().map(|output| output.with_mask(mask.clone()));
    Ok(outputs.chain(passes.into_iter().filter(|_| gives_state).flat_map(|pass| pass.states)).collect())
}

/// A cell that is called as a layer, on one step and its states. It gives its output, and then the next states.
pub(super) fn step(call: &Call) -> Result<Vec<Value>> {
    let stacks = [cells_of(call.layer)?];
    let sides = sides(call, &stacks, &call.weights.paths)?;
    let sweep = Sweep { call, mask: None, holds: false, leading: None, is_stateful: false };
    let x = call.input()?.floats().of_rank(2)?.expand_dims(0)?;
    let Pass { sequence, states } = sweep.passes(&x, &sides, false, &call.inputs[1..])?.remove(0);
    Ok([sequence.squeeze(0)?].into_iter().chain(states).collect())
}

/// A mask as two axes. One may have a last axis of size 1 besides.
fn steps_of(flags: &Value) -> Result<Value> {
    if matches!(flags.shape.as_deref(), Some([_, _, Dim::Fixed(1)])) { flags.squeeze(2) } else { flags.of_rank(2) }
}

/// The cells of a layer, from the first, and whether it has them as a stack. `RNN` holds a cell, which has the options
/// of the layer that it is named after.
fn cells_of<'a>(layer: &LayerConfig<'a>) -> Result<(Vec<LayerConfig<'a>>, bool)> {
    let is_standard = layer.class == "RNN" && !layer.is_custom;
    let cell = if is_standard { LayerConfig::read(&layer.config.require("cell")?)? } else { layer.clone() };
    if cell.class != "StackedRNNCells" || cell.is_custom {
        return Ok((vec![cell], false));
    }
    let cells = cell.config.require("cells")?;
    let entries = items(&cells).filter(|cells| !cells.is_empty()).ok_or_else(|| cells.invalid("a list of cells"))?;
    Ok((entries.iter().map(LayerConfig::read).collect::<Result<_>>()?, true))
}

/// The cells of each direction, with their weights.
fn sides<'a>(
    call: &Call,
    stacks: &'a [(Vec<LayerConfig<'a>>, bool)],
    mut paths: &'a [String],
) -> Result<Vec<Vec<Cell<'a>>>> {
    let count = |layer: &LayerConfig| Ok::<_, Error>(2 + usize::from(layer.config.flag("use_bias", true)?));
    let kind = |layer: &LayerConfig| {
        let known =
            Some(family(layer.class.trim_end_matches("Cell"))).filter(|(class, _)| CLASSES.contains(&&class[..]));
        known.filter(|_| !layer.is_custom).ok_or_else(|| refusal(format_args!("the custom cell {}", layer.class)))
    };
    let all = stacks.iter().flat_map(|(cells, _)| cells);
    expect_count(paths, all.map(|layer| kind(layer).and(count(layer))).sum::<Result<_>>()?)?;
    let mut cell = |layer: &'a LayerConfig<'a>| {
        let ((class, rank), paths) = (kind(layer)?, paths.split_off(..count(layer)?).unwrap_or_default());
        let Some(cell) = stock::configured(&class, &layer.config, call.version())? else {
            return Ok(Cell { class, rank, layer, paths, stock: None });
        };
        let known = call.model.cells.weights.borrow().get(&paths[0]).cloned();
        let weights = known.map_or_else(|| CellWeights::read(cell, call.model.store, paths).map(Rc::new), Ok)?;
        let (units, found) = (layer.config.require("units")?.size()?, weights.spec().hidden_size());
        if found != units {
            return Err(Error::invalid("its weights", format_args!("{units} units"), found));
        }
        call.model.cells.weights.borrow_mut().insert(paths[0].clone(), Rc::clone(&weights));
        Ok(Cell { class, rank, layer, paths, stock: Some(weights) })
    };
    stacks.iter().map(|(cells, _)| cells.iter().map(&mut cell).collect()).collect()
}

impl Sweep<'_> {
    /// Two sides run in opposite directions: as one layer of the engine, where it has such a one.
    fn passes(&self, x: &Value, sides: &[Vec<Cell>], goes_backward: bool, mut initial: &[Value]) -> Result<Vec<Pass>> {
        let expected = sides.iter().flatten().map(Cell::states).sum::<usize>();
        if !initial.is_empty() && initial.len() != expected {
            return Err(Error::invalid("its initial state", format_args!("{expected} tensors"), initial.len()));
        }
        if let [forward, backward] = sides
            && let ([forward], [backward], false) = (&forward[..], &backward[..], goes_backward)
            && forward.stock.as_ref().zip(backward.stock.as_ref()).is_some_and(|(own, other)| own.pairs_with(other))
        {
            let passes = self.on_kernels(x, &[forward, backward], Direction::Concat, initial)?.into_iter().enumerate();
            return passes
                .map(|(side, pass)| self.lead(pass, initial.get(side * forward.states()), side == 1))
                .collect();
        }
        let mut passes = Vec::new();
        for (side, cells) in sides.iter().enumerate() {
            let (is_backward, mut top) = (goes_backward != (side == 1), None);
            let mut pass = Pass { sequence: x.clone(), states: Vec::new() };
            for cell in cells {
                let own = initial.split_off(..cell.states()).unwrap_or_default();
                let direction = if is_backward { Direction::Reverse } else { Direction::Forward };
                let Pass { sequence, states } = match cell.stock {
                    Some(_) => self.on_kernels(&pass.sequence, &[cell], direction, own)?.remove(0),
                    None => self.as_loop(&pass.sequence, cell, is_backward, own)?,
                };
                (pass, top) = (Pass { sequence, states: [pass.states, states].concat() }, own.first());
            }
            passes.push(self.lead(pass, top, is_backward)?);
        }
        Ok(passes)
    }

    /// Stock `cells`, one for each direction, as one node.
    fn on_kernels(&self, x: &Value, cells: &[&Cell], direction: Direction, initial: &[Value]) -> Result<Vec<Pass>> {
        let (graph, count) = (self.call.graph(), cells[0].states());
        let mut operands = vec![x.id, self.mask.as_ref().map_or(ABSENT, |mask| mask.id)];
        for kind in 0..count.min(initial.len()) {
            operands
                .push(Value::stack(&Vec::from_iter(initial[kind..].iter().step_by(count).map(Value::floats)), 0)?.id);
        }
        let stateful = self.is_stateful.then_some((STATEFUL, Setting::Int(1)));
        let attributes = Vec::from_iter([("hold", Setting::Int(self.holds.into()))].into_iter().chain(stateful));
        let weights = Vec::from_iter(cells.iter().filter_map(|cell| cell.stock.as_deref()));

        let (mut builder, mut layers) = (graph.builder(), self.call.model.cells.layers.borrow_mut());
        builder.node(MASKED, &operands, &attributes);
        let more = Vec::from_iter((0..count).map(|_| builder.fresh()));
        if !layers.contains_key(&cells[0].paths[0]) {
            layers.insert(cells[0].paths[0].clone(), builder.graph.layers.len() as u32);
            builder.graph.layers.push(PackedNode::Recurrent(stock::pack(&weights, direction)?));
        }
        let node = builder.last_node();
        node.layer = layers.get(&cells[0].paths[0]).copied();
        node.outputs.extend(more);
        let results = node.outputs.clone();
        drop(builder);

        let [directions, hidden] = [cells.len(), weights[0].spec().hidden_size()].map(Dim::Fixed);
        let (steps, rows) = (x.dims()?[0].clone(), x.dims()?[1].clone());
        let y =
            graph.value(results[0], Type::Float, Some(vec![steps, rows.clone(), directions.clone(), hidden.clone()]));
        let state = |&id| graph.value(id, Type::Float, Some(vec![directions.clone(), rows.clone(), hidden.clone()]));
        let pass = |side: i64| {
            let states = results[1..].iter().map(|id| state(id).pick(0, side)).collect::<Result<_>>()?;
            Ok(Pass { sequence: y.pick(2, side)?, states })
        };
        (0..cells.len() as i64).map(pass).collect()
    }

    /// Sets the masked steps before each row's first real one, for which the sequence has the initial `state`.
    fn lead(&self, pass: Pass, state: Option<&Value>, is_backward: bool) -> Result<Pass> {
        let (Some(state), Some(mask), true) = (state, &self.mask, self.holds) else { return Ok(pass) };
        let (y, attributes) = (&pass.sequence, [("reverse", Setting::Int(is_backward.into()))]);
        let has_begun = mask.cast(Type::I64).node("CumSum", &[&y.graph.integer(0)], &attributes).cast(Type::Bool);
        let has_begun = has_begun.widened(-1, y.rank()?)?;
        let sequence = match self.leading {
            Some(Leading::InitialState) => y.clone(),
            Some(Leading::Zeros) => has_begun.select(y, 0.0),
            // Where the back ends differ it gives NaN, which shows whether those steps reach an output of the model.
            None => {
                let (state, all) = (state.of_rank(y.rank()? - 1)?, Vec::from_iter(0..y.rank()? as i64));
                let differs = has_begun.not() & state.differs(0.0).reduce("ReduceMax", &all[1..all.len() - 1], true)?;
                let (doubt, earlier) = (differs.reduce("ReduceMax", &all, false)?, self.call.model.doubt.take());
                self.call.model.doubt.replace(Some(earlier.into_iter().fold(doubt, |doubt, earlier| doubt | earlier)));
                y + differs.select(f32::NAN, -0.0)
            }
        };
        Ok(Pass { sequence: sequence.with_shape(y.shape.clone()), ..pass })
    }
}

fn merge(layer: &LayerConfig, outputs: Vec<Value>) -> Result<Vec<Value>> {
    let ([a, b], Some(mode)) = (&outputs[..], layer.config.get("merge_mode")) else { return Ok(outputs) };
    Ok(vec![match mode.text()? {
        "concat" => Value::concat(&outputs, -1)?,
        "sum" => a + b,
        "mul" => a * b,
        "ave" => a.zip("Mean", b),
        _ => return Err(mode.invalid("concat, sum, mul or ave")),
    }])
}
