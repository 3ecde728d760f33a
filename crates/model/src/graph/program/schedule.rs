//! Cutting a flow into stages, so that only what lies on a cycle through the state goes step by step.

use std::mem::take;

use foldhash::HashMap;
use recurra::{Direction, Padding};

use super::fuse::{Uses, fuse};
use crate::graph::op::{Carry, Flow, Kind, Op, Recurrence, Substitution};
use crate::graph::tensor::{Tensor, Variable};

/// The values in a step from which a pointwise op takes longer than its dispatch, so that batching it gains nothing.
const LONG_VALUE: usize = 256;

pub(crate) struct Schedule {
    /// Each comes after those whose results or states it reads.
    pub(super) stages: Vec<Stage>,
    /// The next value of each is dense, and is the only one that lies in its variable.
    pub(super) carries: Vec<Carry>,
    pub(super) outputs: Vec<Tensor>,
}

pub(super) enum Stage {
    /// It takes all the tokens of a chunk at once.
    Batch(Op),
    /// A cycle, which takes one step at a time.
    Core(Vec<Op>),
    /// A cycle that is one recurrent layer, and the carries of its `h` and `c`. The engine takes its steps.
    Cell(Op, Vec<usize>),
}

impl Stage {
    pub(super) fn ops(&self) -> &[Op] {
        match self {
            Self::Batch(op) | Self::Cell(op, _) => std::slice::from_ref(op),
            Self::Core(ops) => ops,
        }
    }
}

impl Schedule {
    pub(crate) fn new(mut flow: Flow) -> Self {
        flow.prune();
        drop_idle_copies(&mut flow);
        settle_carries(&mut flow);
        let mut uses = Uses::default();
        flow.reads().filter_map(Tensor::as_variable).for_each(|variable| *uses.entry(variable).or_default() += 1);
        let Flow { ops, carries, outputs } = flow;
        let batch = |ops: Vec<Op>| fuse(ops, &uses).into_iter().map(Stage::Batch);
        if carries.is_empty() {
            return Self { stages: batch(ops).collect(), carries, outputs };
        }

        let sources = sources(&ops, &carries);
        let (mut ops, mut stages, mut waiting) = (Vec::from_iter(ops.into_iter().map(Some)), Vec::new(), Vec::new());
        for component in components(&sources) {
            let mut members = Vec::from_iter(component.iter().filter_map(|&index| ops[index].take()));
            if members.len() == 1 && !sources[component[0]].contains(&component[0]) {
                // Fusing follows only results, so it must not see an op together with one that reads its state.
                let is_waiting = |carry: &Carry| {
                    waiting.iter().flat_map(Op::results).any(|own| Some(own) == carry.next.as_variable())
                };
                let is_read = |carry: &&Carry| members[0].operands().any(|own| Some(own) == carry.state.as_variable());
                if carries.iter().filter(is_read).any(is_waiting) {
                    stages.extend(batch(take(&mut waiting)));
                }
                waiting.append(&mut members);
                continue;
            }
            let stage = match cell_carries(&members, &carries, &uses) {
                Some(states) => Stage::Cell(members.remove(0), states),
                None => Stage::Core(fuse(with_cheap_sources(members, &mut waiting, &uses), &uses)),
            };
            stages.extend(batch(take(&mut waiting)).chain([stage]));
        }
        stages.extend(batch(waiting));
        Self { stages, carries, outputs }
    }

    /// The fewest rows that any product outside the cores has for a token of each of `clocks`.
    pub(crate) fn product_rows(&self, clocks: usize) -> Vec<Option<usize>> {
        let mut fewest = vec![None; clocks];
        for stage in &self.stages {
            if let Stage::Batch(op) | Stage::Cell(op, _) = stage
                && (op.weights().is_some() || matches!(stage, Stage::Cell(..)))
            {
                let rows = op.outer_shape().iter().product::<usize>();
                fewest[op.clock] = Some(rows.min(fewest[op.clock].unwrap_or(rows)));
            }
        }
        fewest
    }
}

/// A `core`, with those of the ops `before` it that are cheap and long, and that only it reads. There they fuse with
/// their readers, and their results need not pass through memory. Each comes just before its first reader.
fn with_cheap_sources(mut core: Vec<Op>, before: &mut Vec<Op>, uses: &Uses) -> Vec<Op> {
    for index in (0..before.len()).rev() {
        let (op, result) = (&before[index], before[index].results().next());
        let reads = |reader: &Op| reader.operands().filter(|&operand| Some(operand) == result).count();
        let is_private = result.is_some_and(|result| uses[&result] == core.iter().map(reads).sum::<usize>());
        // Those would have to be stored in its place.
        let is_operand = |other: &&Op| op.operands().any(|operand| other.results().next() == Some(operand));
        let temporaries = before.iter().filter(|other| matches!(other.kind, Kind::Function(_))).filter(is_operand);
        let first = core.iter().position(|reader| reads(reader) > 0);
        if let Some(first) = first.filter(|&first| matches!(core[first].kind, Kind::Function(_)))
            && is_private
            && temporaries.count() < 2
            && op.is_cheap()
            && op.writes[0].len() >= LONG_VALUE
            && op.clock == core[first].clock
        {
            core.insert(first, before.remove(index));
        }
    }
    core
}

/// A copy that puts a sequence in another order may move nothing within one step.
fn drop_idle_copies(flow: &mut Flow) {
    let mut substitution = Substitution::default();
    flow.ops.retain(|op| match (&op.kind, &op.reads[..], &op.writes[..]) {
        (Kind::Copy, [from], [to]) if from.is_dense() && to.is_dense() => {
            substitution.insert(to.as_variable(), from.clone());
            false
        }
        _ => true,
    });
    flow.substitute(&substitution);
}

/// Copies each next value that could not be read, where it lies, as the state of the step after.
fn settle_carries(flow: &mut Flow) {
    // One step of a lone layer gives its `h` twice. Only the carry reads the second, so the engine can keep it.
    let mut substitution = Substitution::default();
    for op in flow.ops.iter().filter(|op| is_single_step(op) && op.writes[1].len() == op.writes[0].len()) {
        substitution.insert(op.writes[1].as_variable(), op.writes[0].clone());
        let Kind::Recur(Recurrence { states: [Some(h), _], .. }) = op.kind else { continue };
        let is_its = |carry: &&mut Carry| {
            carry.state.as_variable() == op.reads[h].as_variable()
                && carry.next.as_variable() == op.writes[0].as_variable()
        };
        flow.carries.iter_mut().filter(is_its).for_each(|carry| carry.next = carry.next.moved_to(&op.writes[1]));
    }
    let reads = flow.ops.iter_mut().flat_map(|op| &mut op.reads);
    reads.chain(&mut flow.outputs).for_each(|view| substitution.apply(view));

    let mut unclaimed =
        HashMap::<Variable, _>::from_iter(flow.ops.iter().flat_map(|op| op.results().map(|result| (result, op.clock))));
    for (index, carry) in flow.carries.iter_mut().enumerate() {
        let clock = carry.next.as_variable().filter(|_| carry.next.is_dense()).and_then(|next| unclaimed.remove(&next));
        if clock != Some(carry.clock) {
            // No other variable has a number so high.
            let copy =
                Tensor::variable(carry.state.ty, usize::MAX - index, 0, &carry.state.shape).expect("the state has it");
            let op = Op::copy(std::mem::replace(&mut carry.next, copy.clone()), copy);
            flow.ops.push(Op { clock: carry.clock, ..op });
        }
    }
}

fn is_single_step(op: &Op) -> bool {
    let Kind::Recur(Recurrence { layer, lengths: None, mask, padding, .. }) = &op.kind else { return false };
    let gives_state = mask.is_none() || *padding == Padding::Hold;
    op.reads[0].shape[1] == 1 && layer.rnn().spec().direction() == Direction::Forward && gives_state
}

/// The carries of the states of a cycle that is one step of one layer, if nothing else reads them.
fn cell_carries(members: &[Op], carries: &[Carry], uses: &Uses) -> Option<Vec<usize>> {
    let [op @ Op { kind: Kind::Recur(recurrence @ Recurrence { lengths: None, .. }), .. }] = members else {
        return None;
    };
    if op.reads[0].shape[1] != 1 || recurrence.layer.rnn().spec().direction() != Direction::Forward {
        return None;
    }
    let is_private =
        |view: &Tensor| view.as_variable().is_some_and(|own| own.len == view.len() && uses.get(&own) == Some(&1));
    let carry = |(operand, written): (&Option<usize>, &Tensor)| {
        let read = op.reads.get((*operand)?).filter(|read| is_private(read) && is_private(written))?;
        let is_its = |carry: &Carry| {
            carry.state.as_variable() == read.as_variable() && carry.next.as_variable() == written.as_variable()
        };
        carries.iter().position(is_its).filter(|_| read.move_axis(0, 1).is_dense())
    };
    recurrence.states.iter().zip(&op.writes[1..]).map(carry).collect()
}

/// For each op, those that it reads in this step or, through a carry, in the last.
fn sources(ops: &[Op], carries: &[Carry]) -> Vec<Vec<usize>> {
    let mut makers = HashMap::default();
    for (index, op) in ops.iter().enumerate() {
        makers.extend(op.results().map(|result| (result, index)));
    }
    for Carry { state, next, .. } in carries {
        makers.extend(state.as_variable().zip(next.as_variable().and_then(|next| makers.get(&next).copied())));
    }
    ops.iter().map(|op| op.operands().filter_map(|operand| makers.get(&operand).copied()).collect()).collect()
}

/// The strongly connected components, each after those that it reads, by Gabow's path-based search.
fn components(sources: &[Vec<usize>]) -> Vec<Vec<usize>> {
    // Each op has its place on the path, while it is there.
    let (mut places, mut is_done) = (vec![None; sources.len()], vec![false; sources.len()]);
    let (mut path, mut starts, mut found) = (Vec::new(), Vec::new(), Vec::new());
    let mut calls = Vec::from_iter((0..sources.len()).rev().map(|root| (root, 0)));
    while let Some((op, edge)) = calls.pop() {
        if edge == 0 {
            if let Some(place) = places[op] {
                while !is_done[op] && starts.pop_if(|start| *start > place).is_some() {}
                continue;
            }
            places[op] = Some(path.len());
            starts.push(path.len());
            path.push(op);
        }
        if let Some(&source) = sources[op].get(edge) {
            calls.extend([(op, edge + 1), (source, 0)]);
        } else if let Some(start) = starts.pop_if(|start| Some(*start) == places[op]) {
            let mut component = path.split_off(start);
            component.iter().for_each(|&member| is_done[member] = true);
            component.sort_unstable();
            found.push(component);
        }
    }
    found
}
