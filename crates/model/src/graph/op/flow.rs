//! What one step computes, and what it carries to the next. A plan without state is a flow of one step.

use std::sync::Arc;

use foldhash::HashSet;

use super::{Kind, Op, Substitution};
use crate::graph::tensor::{Tensor, Variable};

#[derive(Clone, Default)]
pub(crate) struct Flow {
    /// Each comes after those that it reads.
    pub(crate) ops: Vec<Op>,
    pub(crate) carries: Vec<Carry>,
    pub(crate) outputs: Vec<Tensor>,
}

/// A value that each step leaves for the next.
#[derive(Clone)]
pub(crate) struct Carry {
    pub(crate) name: Arc<str>,
    /// All of a variable, which stands for what the last step left.
    pub(crate) state: Tensor,
    /// These two have the shape of the state. In a stream, `initial` has a first axis more, for the rows that differ.
    pub(crate) next: Tensor,
    pub(crate) initial: Tensor,
    /// All of a variable that stands for the state after the last step, if that is wanted.
    pub(crate) last: Option<Tensor>,
    pub(crate) clock: usize,
}

impl Flow {
    pub(crate) fn new(ops: Vec<Op>, outputs: Vec<Tensor>) -> Self {
        Self { ops, carries: Vec::new(), outputs }
    }

    /// Every view that it reads, once for each use.
    pub(crate) fn reads(&self) -> impl Iterator<Item = &Tensor> {
        let nexts = self.carries.iter().map(|carry| &carry.next);
        self.ops.iter().flat_map(|op| &op.reads).chain(nexts).chain(&self.outputs)
    }

    pub(crate) fn substitute(&mut self, substitution: &Substitution) {
        let nexts = self.carries.iter_mut().map(|carry| &mut carry.next);
        let reads = self.ops.iter_mut().flat_map(|op| &mut op.reads);
        reads.chain(nexts).chain(&mut self.outputs).for_each(|view| substitution.apply(view));
    }

    /// Drops the ops and the carries that no output and no last state needs.
    pub(crate) fn prune(&mut self) {
        let mut needed = HashSet::<Variable>::from_iter(self.outputs.iter().filter_map(Tensor::as_variable));
        let is_needed = |carry: &Carry, needed: &HashSet<_>| {
            carry.last.is_some() || carry.state.as_variable().is_some_and(|state| needed.contains(&state))
        };
        let mut live_carries = None;
        loop {
            let nexts = self.carries.iter().filter(|carry| is_needed(carry, &needed)).map(|carry| &carry.next);
            let nexts = Vec::from_iter(nexts);
            if live_carries.replace(nexts.len()) == Some(nexts.len()) {
                break;
            }
            needed.extend(nexts.into_iter().filter_map(Tensor::as_variable));
            for op in self.ops.iter().rev() {
                if op.results().any(|result| needed.contains(&result)) {
                    needed.extend(op.operands());
                }
            }
        }
        self.ops.retain(|op| op.results().any(|result| needed.contains(&result)));
        self.carries.retain(|carry| is_needed(carry, &needed));
    }
}

/// A loop whose turns and shapes are known.
#[derive(Clone)]
pub(crate) struct Loop {
    pub(crate) turns: usize,
    pub(crate) body: Flow,
    /// All of a variable of the body, and the outer tensor that has its value for each turn along the first axis.
    pub(crate) scanned: Vec<[Tensor; 2]>,
    /// The outer variables that the body reads as they are.
    pub(crate) captured: Vec<Variable>,
    /// For each output of the body, the outer tensor that stacks it.
    pub(crate) stacked: Vec<Tensor>,
}

impl Loop {
    pub(crate) fn new(turns: usize, mut body: Flow, mut scanned: Vec<[Tensor; 2]>, stacked: Vec<Tensor>) -> Self {
        body.prune();
        let read = HashSet::<Variable>::from_iter(body.reads().filter_map(Tensor::as_variable));
        scanned.retain(|[step, _]| step.as_variable().is_some_and(|step| read.contains(&step)));

        let inputs = scanned.iter().map(|[step, _]| step).chain(body.carries.iter().map(|carry| &carry.state));
        let mut seen = HashSet::<Variable>::from_iter(inputs.filter_map(Tensor::as_variable));
        seen.extend(body.ops.iter().flat_map(Op::results));
        let captured = body.reads().filter_map(Tensor::as_variable).filter(|&outer| seen.insert(outer)).collect();
        Self { turns, body, scanned, captured, stacked }
    }

    /// It reads the initial states, the scanned tensors and the captured ones. It writes the stacked outputs, and then
    /// the last states that are wanted.
    pub(crate) fn into_op(self) -> Op {
        let (carries, captured) = (&self.body.carries, self.captured.iter().map(|variable| variable.whole()));
        let reads = carries.iter().map(|carry| &carry.initial).chain(self.scanned.iter().map(|[_, whole]| whole));
        let writes = self.stacked.iter().chain(carries.iter().flat_map(|carry| &carry.last));
        let (reads, writes) = (reads.cloned().chain(captured).collect(), writes.cloned().collect());
        Op::new(Kind::Loop(Arc::new(self)), 0, reads, writes)
    }

    /// The loop of `op`, with the operands that the op has now.
    pub(crate) fn opened(&self, op: &Op) -> Self {
        let (mut all, mut reads, mut writes) = (self.clone(), op.reads.iter().cloned(), op.writes.iter().cloned());
        let initial = all.body.carries.iter_mut().map(|carry| &mut carry.initial);
        initial.chain(all.scanned.iter_mut().map(|[_, whole]| whole)).zip(&mut reads).for_each(|(old, new)| *old = new);
        let last = all.body.carries.iter_mut().flat_map(|carry| &mut carry.last);
        all.stacked.iter_mut().chain(last).zip(&mut writes).for_each(|(old, new)| *old = new);

        let mut substitution = Substitution::default();
        for (&old, new) in self.captured.iter().zip(reads).filter(|(old, new)| new.as_variable() != Some(**old)) {
            substitution.insert(Some(old), new);
        }
        all.body.substitute(&substitution);
        Self::new(all.turns, all.body, all.scanned, all.stacked)
    }
}
