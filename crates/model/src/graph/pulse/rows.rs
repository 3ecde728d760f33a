//! Taking one row out of a graph whose file fixes several. A stream then batches its own.

use std::collections::HashMap;

use super::axis::{Digit, Section, expose, sectioned, steady};
use super::refusal;
use crate::Result;
use crate::graph::op::{Carry, Flow, Kind, Loop, Op};
use crate::graph::tensor::{Tensor, Variable};
use crate::graph::trace::Planner;

pub(super) struct OneRow<'a> {
    planner: &'a mut Planner,
    rows: usize,
    /// Each variable that has rows, with the one that takes its place.
    followed: HashMap<Variable, (Digit, Tensor)>,
    ops: Vec<Op>,
}

impl<'a> OneRow<'a> {
    pub(super) fn new(planner: &'a mut Planner, rows: usize) -> Self {
        Self { planner, rows, followed: HashMap::new(), ops: Vec::new() }
    }

    /// Says that the first axis of `view`, which is all of a variable, is the rows. Returns one of them.
    pub(super) fn follow(&mut self, view: &Tensor) -> Result<Tensor> {
        self.define(view, Digit::leading(view))
    }

    fn define(&mut self, view: &Tensor, digit: Digit) -> Result<Tensor> {
        if let Some(variable) = view.as_variable().filter(|variable| !self.followed.contains_key(variable)) {
            self.followed.insert(variable, (digit, self.planner.variable(view.ty, &[variable.len / digit.len])?));
        }
        self.row(view)
    }

    fn digit(&self, view: &Tensor) -> Option<Digit> {
        Some(self.followed.get(&view.as_variable()?)?.0)
    }

    fn mixes(&self) -> crate::Error {
        refusal(&self.planner.label, "does not treat its rows alike and apart")
    }

    /// One place along the first axis of `view`, which is the rows.
    fn row(&mut self, view: &Tensor) -> Result<Tensor> {
        let Some((digit, token)) = view.as_variable().and_then(|variable| self.followed.get(&variable)).cloned() else {
            return steady(self.planner, view)?.ok_or_else(|| self.mixes());
        };
        let section = Section::new(view, digit)
            .filter(|section| section.is_plain(digit) && [view.shape[0], digit.len] == [self.rows; 2]);
        let section = section.ok_or_else(|| self.mixes())?;
        let (mut row, ops) = self.planner.apart(|planner| section.view(planner, view, &token))?;
        // Where a copy writes, even the stride of an axis of size 1 shows how the whole is laid out.
        for axis in (0..row.rank()).filter(|&axis| view.shape[axis + 1] == 1) {
            row.strides[axis] = digit.rest(view.strides[axis + 1]);
        }
        self.ops.extend(ops);
        Ok(row)
    }

    /// The axis of `view` that is the rows, if it has them.
    fn axis(&self, view: &Tensor) -> Result<Option<usize>> {
        let find = |digit: Digit| digit.main_axis(view, view.rank()).map(|(axis, _)| axis).ok_or_else(|| self.mixes());
        self.digit(view).map(find).transpose()
    }

    /// One row of `view`, with an axis of size 1 where the rows were.
    fn narrowed(&mut self, view: &Tensor, axis: Option<usize>) -> Result<Tensor> {
        let Some(axis) = axis else { return Ok(view.clone()) };
        let main = self.digit(view).and_then(|digit| digit.main_axis(view, view.rank()));
        let factors = main.map_or([1, view.shape[axis], 1], |(_, factors)| factors);
        let (row, mut shape) = (self.row(&view.split_axis(axis, &factors).move_axis(axis + 1, 0))?, view.shape.clone());
        shape[axis] /= self.rows;
        let (row, ops) = self.planner.apart(|planner| planner.reshape(&row, &shape))?;
        self.ops.extend(ops);
        Ok(row)
    }

    /// The same of a variable that has not been followed yet.
    fn introduced(&mut self, whole: &Tensor, axis: Option<usize>) -> Result<Tensor> {
        axis.map(|axis| self.follow(&whole.move_axis(axis, 0))).transpose()?;
        self.narrowed(whole, axis)
    }

    /// The ops and the outputs of `flow`, for one row.
    pub(super) fn flow(&mut self, flow: &Flow) -> Result<Flow> {
        flow.ops.iter().try_for_each(|op| self.op(op))?;
        let outputs = flow.outputs.iter().map(|view| self.narrowed(view, self.axis(view)?)).collect::<Result<_>>()?;
        Ok(Flow::new(std::mem::take(&mut self.ops), outputs))
    }

    fn op(&mut self, op: &Op) -> Result<()> {
        self.planner.label = op.label.clone();
        let narrowed = match &op.kind {
            _ if op.reads.iter().all(|view| self.digit(view).is_none()) => op.clone(),
            Kind::Loop(all) => {
                // Nothing says which axis of a constant initial state is the rows, but the wrong one soon shows.
                let (all, known, ops) = (all.opened(op), self.followed.clone(), std::mem::take(&mut self.ops));
                let narrowed = self.looped(&all, 0).or_else(|_| {
                    (self.followed, self.ops) = (known, Vec::new());
                    self.looped(&all, 1)
                })?;
                self.ops.splice(..0, ops);
                Op { label: op.label.clone(), ..narrowed.into_op() }
            }
            _ => self.plain(op)?,
        };
        self.ops.push(narrowed);
        Ok(())
    }

    fn plain(&mut self, op: &Op) -> Result<Op> {
        let (mut op, digits) = expose(op, &|view| self.digit(view)).ok_or_else(|| self.mixes())?;
        if let Kind::Recur(recurrence) = &mut op.kind {
            for (stored, index) in recurrence.stored.iter_mut().zip(recurrence.states) {
                let Some(state) = index.map(|index| &mut op.reads[index]).filter(|state| state.is_constant()) else {
                    continue;
                };
                if steady(self.planner, state)?.is_none() {
                    *stored = Some(std::mem::replace(state, state.slice(0, 0, 1, 1)));
                }
            }
        }
        let reads = op.reads.iter().map(|view| self.row(view)).collect::<Result<_>>()?;
        let writes =
            op.writes.iter().zip(digits).map(|(view, digit)| self.define(view, digit)).collect::<Result<_>>()?;
        let (op, ops) = self.planner.apart(|planner| sectioned(planner, &op, reads, writes))?;
        self.ops.extend(ops);
        Ok(op)
    }

    /// A state whose rows are not known has them along the axis of their size that has this `rank` among such axes.
    fn looped(&mut self, all: &Loop, rank: usize) -> Result<Loop> {
        let (mut scanned, mut carries) = (Vec::new(), Vec::new());
        for [step, whole] in &all.scanned {
            let axis = self.axis(whole)?;
            let inner = axis.map(|axis| axis.checked_sub(1).ok_or_else(|| self.mixes())).transpose()?;
            scanned.push([self.introduced(step, inner)?, self.narrowed(whole, axis)?]);
        }
        for carry in &all.body.carries {
            let sized = (0..carry.state.rank()).filter(|&axis| carry.state.shape[axis] == self.rows);
            let axis = self.axis(&carry.initial)?.or(sized.take(rank + 1).last());
            let (state, initial) = (self.introduced(&carry.state, axis)?, self.narrowed(&carry.initial, axis)?);
            let last = carry.last.as_ref().map(|last| self.introduced(last, axis)).transpose()?;
            carries.push((Carry { state, initial, last, ..carry.clone() }, axis));
        }
        let outer = std::mem::take(&mut self.ops);
        let mut body = self.flow(&all.body)?;
        for (mut carry, axis) in carries {
            if self.axis(&carry.next)?.is_some_and(|found| Some(found) != axis) {
                return Err(self.mixes());
            }
            carry.next = self.narrowed(&carry.next, axis)?;
            body.carries.push(carry);
        }
        body.ops.extend(std::mem::replace(&mut self.ops, outer));
        let pairs = all.stacked.iter().zip(&all.body.outputs);
        let stacked = pairs
            .map(|(whole, output)| self.introduced(whole, self.axis(output)?.map(|axis| axis + 1)))
            .collect::<Result<_>>()?;
        Ok(Loop::new(all.turns, body, scanned, stacked))
    }
}
