//! Planning a loop. If its turns and shapes are known, its body is planned once and becomes one op.

use std::sync::Arc;

use recurra_kernels::Binary;

use super::{OpenLoop, Planner, Value};
use crate::graph::element::Type;
use crate::graph::ir::{ABSENT, Block, Node};
use crate::graph::op::{Carry, Flow, Loop, Op};
use crate::graph::tensor::{Storage, Tensor, position};
use crate::graph::turn::{self, Formula, Turn};
use crate::graph::{Graph, cell};
use crate::limits::MAX_VALUES;
use crate::{Error, Result};

/// What belongs to the body of one loop, or to no loop.
#[derive(Default)]
pub(super) struct Level {
    pub(super) ops: Vec<Op>,
    cuts: Vec<Cut>,
    /// The number of the turn as a state, once an op reads it.
    counter: Option<Carry>,
}

/// The places of an outer tensor that each turn reads: `len` from `start + step * turn`, along its first axis.
struct Cut {
    whole: Tensor,
    start: i64,
    step: i64,
    len: usize,
    /// What stands for them in the body.
    part: Tensor,
}

/// A `Loop` node with its operands.
pub(crate) struct LoopCall<'a> {
    pub(crate) graph: &'a Graph,
    pub(crate) node: &'a Node,
    pub(crate) body: &'a Block,
    pub(crate) most_turns: Option<i64>,
    pub(crate) carried: &'a [Value],
    /// Whether a stock cell may take the place of its arithmetic, which changes the last bits.
    pub(crate) may_become_cell: bool,
}

impl Planner {
    /// The carried values, and then each other output as a sequence. With no turns, such a one may have an empty run.
    pub(crate) fn plan_loop(&mut self, call: &LoopCall) -> Result<Vec<Value>> {
        self.levels.push(Level::default());
        let body = self.plan_body(call);
        let level = self.levels.pop().expect("it was pushed");
        match body.and_then(|(turns, body)| self.close_loop(call, turns, body, level)) {
            Err(error) if self.question.is_some() || self.is_for_stream => Err(error),
            // Any fault in the body shows when a turn reaches it.
            Err(_) => {
                let outer = call.node.captures().into_iter().filter_map(|id| Some((id, self.values.get(&id)?.clone())));
                let (node, outer) = (Arc::new(call.node.clone()), outer.collect());
                self.ask_loop(OpenLoop { node, most_turns: call.most_turns, carried: call.carried.to_vec(), outer })
            }
            results => results,
        }
    }

    /// Has `plan` emit the body of a loop whose turns its caller takes. Returns the ops that change from turn to turn.
    pub(crate) fn plan_step<T>(&mut self, plan: impl FnOnce(&mut Self) -> Result<T>) -> Result<(T, Vec<Op>)> {
        self.levels.push(Level::default());
        let outcome = plan(self);
        Ok((outcome?, self.levels.pop().expect("it was pushed").ops))
    }

    /// Floats that are new in each turn of that body.
    pub(crate) fn step_variable(&mut self, shape: &[usize]) -> Result<Tensor> {
        self.variable_in(self.levels.len() - 1, Type::Float, shape)
    }

    /// The turns, and the body without its ops.
    fn plan_body(&mut self, call: &LoopCall) -> Result<(usize, Flow)> {
        let (depth, open) = (self.levels.len() - 1, |what| Error::unsupported(what, "a stream needs fixed ones"));
        let turn = Turn { depth, formula: Formula::Linear { start: 0, step: 1 } }.tensor(Type::I64, 0);
        let mut inputs = vec![turn, Tensor::number(Type::Bool, 1)];
        for value in call.carried {
            let initial = value.as_tensor().ok_or_else(|| open("a loop whose values are sequences"))?;
            inputs.push(self.variable_in(depth, initial.ty, &initial.shape)?);
        }
        self.name(&call.body.inputs, inputs.iter().cloned().map(Value::Tensor));
        let results = self.block(call.graph, call.body)?;
        let results = results.iter().map(|value| value.as_tensor().cloned()).collect::<Option<Vec<_>>>();
        let mut results = results.ok_or_else(|| open("a loop whose values are sequences"))?;

        let goes_on = turn::true_turns(results[0].expect_type(Type::Bool)?);
        let goes_on = goes_on.ok_or_else(|| open("a loop whose turns depend on the data"))?;
        let turns = goes_on.saturating_add(1).min(call.most_turns.unwrap_or(i64::MAX)).max(0);
        let turns = usize::try_from(turns).ok().filter(|&turns| turns <= MAX_VALUES);
        results[1..].iter_mut().try_for_each(|result| self.spell_out_turn(result))?;

        let mut body = Flow::new(Vec::new(), results.split_off(1 + call.carried.len()));
        for (index, (state, next)) in inputs.drain(2..).zip(results.drain(1..)).enumerate() {
            if (next.ty, &next.shape) != (state.ty, &state.shape) {
                return Err(open("a loop whose shapes change"));
            }
            let names = call.node.texts("state_names")?.unwrap_or_default();
            let name = names.get(index).cloned().unwrap_or_else(|| format!("state {index} of {}", call.node)).into();
            body.carries.push(Carry {
                name,
                state,
                next,
                initial: call.carried[index].tensors()[0].clone(),
                last: None,
                clock: 0,
            });
        }
        Ok((turns.ok_or_else(|| open("a loop whose turns have no end"))?, body))
    }

    fn close_loop(&mut self, call: &LoopCall, turns: usize, mut body: Flow, level: Level) -> Result<Vec<Value>> {
        let is_wanted = |index| call.node.output(index) != ABSENT;
        let mut results = Vec::new();
        for (index, carry) in body.carries.iter_mut().enumerate() {
            // An empty state is a constant.
            let changes = is_wanted(index) && turns > 0 && carry.state.len() > 0;
            carry.last = changes.then(|| self.variable(carry.state.ty, &carry.state.shape)).transpose()?;
            results.push(Value::Tensor(carry.last.clone().unwrap_or_else(|| carry.initial.clone())));
        }
        let (mut stacked, first) = (Vec::new(), results.len());
        for (index, output) in std::mem::take(&mut body.outputs).into_iter().enumerate() {
            let whole = self.variable(output.ty, &[&[turns], &output.shape[..]].concat())?;
            results.push(Value::Sequence(vec![whole.clone()]));
            if is_wanted(first + index) && whole.len() > 0 {
                stacked.push(whole);
                body.outputs.push(output);
            }
        }
        if turns == 0 {
            return Ok(results);
        }

        body.ops = level.ops;
        body.carries.extend(level.counter);
        let scanned =
            level.cuts.iter().map(|cut| Ok([cut.part.clone(), self.all_turns(cut, turns)?])).collect::<Result<_>>()?;
        if call.may_become_cell {
            cell::recognise(self, &mut body, &call.graph.cells, &call.node.name)?;
        }
        let op = Loop::new(turns, body, scanned, stacked).into_op();
        let (planned, written) = (op.writes.clone(), self.emit_all(op)?);
        for view in results.iter_mut().flat_map(Value::tensors_mut) {
            if let Some(index) = planned.iter().position(|other| other.is_same(view)) {
                *view = written[index].clone();
            }
        }
        Ok(results)
    }

    /// The places that each of so many `turns` reads, as `[turns, len, ..]`.
    fn all_turns(&mut self, &Cut { ref whole, start, step, len, .. }: &Cut, turns: usize) -> Result<Tensor> {
        let (size, last) = (whole.shape[0], start + step * (turns as i64 - 1));
        let room = (size + 1).saturating_sub(len);
        // Negative places count from the end, so all must be of one sign.
        let [first, end] =
            [start, last].map(|place| position("an index", place, size).ok().filter(|&place| place < room));
        let (Some(first), Some(end), true) = (first, end, (start < 0) == (last < 0)) else {
            return Err(Error::invalid(
                "the places that a loop reads",
                format_args!("0 to {size}"),
                format_args!("{start} to {last}"),
            ));
        };
        let parts =
            whole.slice(0, first.min(end), len, 1).led_by(turns, step.unsigned_abs() as usize * whole.strides[0]);
        if step < 0 { self.flip(&parts, 0) } else { Ok(parts) }
    }

    /// `len` places of `x` along `axis` from `start`, if that counts the turns of a loop that `x` is outside of.
    pub(crate) fn cut(&mut self, x: &Tensor, axis: usize, start: &Tensor, len: usize) -> Result<Option<Tensor>> {
        let (Some([start, step]), depth) = (start.as_linear(), start.depth()) else { return Ok(None) };
        if x.depth() >= depth {
            return Ok(None);
        }
        let whole = x.move_axis(axis, 0);
        let is_same = |cut: &&Cut| cut.whole.is_same(&whole) && (cut.start, cut.step, cut.len) == (start, step, len);
        let part = match self.levels[depth].cuts.iter().find(is_same) {
            Some(cut) => cut.part.clone(),
            None => {
                let part = self.variable_in(depth, x.ty, &[&[len], &whole.shape[1..]].concat())?;
                self.levels[depth].cuts.push(Cut { whole, start, step, len, part: part.clone() });
                part
            }
        };
        Ok(Some(part.move_axis(0, axis)))
    }

    /// Makes a value that follows from the turn one that is computed, as an op is about to read it.
    pub(super) fn spell_out_turn(&mut self, view: &mut Tensor) -> Result<()> {
        let Storage::Turn(Turn { depth, formula }) = view.storage else { return Ok(()) };
        let number = match &self.levels[depth].counter {
            Some(counter) => counter.state.clone(),
            None => {
                let state = self.variable_in(depth, Type::I64, &[])?;
                let next = self.arithmetic(Binary::Add, &state, &Tensor::scalar(1_i64))?;
                let (name, initial) = (format!("turn of {}", self.label).into(), Tensor::scalar(0_i64));
                self.levels[depth].counter =
                    Some(Carry { name, state: state.clone(), next, initial, last: None, clock: 0 });
                state
            }
        };
        // The terms are operands, so that two plans can be compared.
        let (ty, scalar) = (view.ty, Tensor::scalar::<i64>);
        let value = match formula {
            Formula::Until { end, first } => {
                self.each_pair(ty, [&number, &scalar(end)], move |turn: i64, end: i64| {
                    i64::from((turn < end) == first)
                })?
            }
            Formula::Linear { start, step } => {
                let terms = [&number, &scalar(start), &scalar(step)];
                let value = self.try_each(Type::I64, terms, |turn: i64, start: i64, step: i64| {
                    Ok(start.wrapping_add(step.wrapping_mul(turn)))
                })?;
                self.convert(&value, ty)?
            }
        };
        *view = view.moved_to(&value);
        Ok(())
    }
}
