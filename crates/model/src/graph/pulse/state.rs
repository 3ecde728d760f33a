//! The ops that run along time. Each becomes one step, with a state that is carried.

use recurra::Direction;
use recurra_kernels::Binary;

use super::refusal;
use super::time::Follower;
use crate::Result;
use crate::graph::op::{Kind, Loop, Op, Recurrence, Substitution};
use crate::graph::tensor::Tensor;

impl Follower<'_> {
    pub(super) fn recur(&mut self, op: &Op, recurrence: &Recurrence) -> Result<()> {
        let (label, steps) = (op.label.clone(), op.reads[0].shape[1]);
        if recurrence.layer.rnn().spec().direction() != Direction::Forward {
            return Err(refusal(&label, "runs in reverse, and so needs the whole sequence"));
        }
        let is_full = |lengths: &Tensor| {
            Ok::<_, crate::Error>(
                lengths.has_values_of(&Tensor::number(lengths.ty, steps as i64).broadcast(&lengths.shape)?),
            )
        };
        if recurrence.lengths.map(|index| is_full(&op.reads[index])).transpose()? == Some(false) {
            return Err(refusal(&label, "takes the lengths of whole sequences"));
        }

        let mut step = Recurrence { lengths: None, stored: Box::default(), ..recurrence.clone() };
        let mut sequences = vec![op.reads[0].move_axis(1, 0)];
        for index in [&mut step.mask, &mut step.attention].into_iter().flatten() {
            sequences.push(op.reads[std::mem::replace(index, sequences.len())].move_axis(1, 0));
        }
        let (clock, reads) = self.bind(&sequences, steps)?;
        let one_step = |view: &Tensor| view.led_by(1, view.len()).move_axis(0, 1);
        let mut reads = Vec::from_iter(reads.iter().map(one_step));
        let mut writes = vec![one_step(&self.define(&op.writes[0].move_axis(1, 0), clock)?)];
        for (kind, last) in op.writes[1..].iter().enumerate() {
            let zeros = Tensor::scalar(0.0).broadcast(&last.shape)?;
            let (initial, last) = (
                recurrence.states[kind].map_or(&zeros, |index| &op.reads[index]).move_axis(1, 0),
                last.move_axis(1, 0),
            );
            let name =
                if label.is_empty() { ["h", "c"][kind].to_owned() } else { format!("{} of {label}", ["h", "c"][kind]) };
            let (state, next) =
                (self.carry(name, &initial, Some(last), clock)?, self.planner.variable(initial.ty, &initial.shape)?);
            if let (Some(stored), Some(carry)) = (&recurrence.stored[kind], self.step.flow.carries.last_mut()) {
                carry.initial = self.planner.contiguous(stored)?;
            }
            step.states[kind] = Some(reads.len());
            reads.push(state.move_axis(1, 0));
            writes.push(next.move_axis(1, 0));
            self.set_next(next);
        }
        self.push(Op::new(Kind::Recur(step), 1, reads, writes), clock);
        Ok(())
    }

    /// A loop's body becomes a part of the step.
    pub(super) fn unroll(&mut self, Loop { turns, mut body, scanned, captured, stacked }: Loop) -> Result<()> {
        let wholes = Vec::from_iter(scanned.iter().map(|[_, whole]| whole.clone()));
        if !captured.is_empty() || turns < 2 {
            return Err(self.needs_all());
        }
        let (clock, reads) = self.bind(&wholes, turns)?;
        reads.into_iter().zip(scanned).for_each(|(from, [step, _])| self.push(Op::copy(from, step), clock));

        let (mut states, first) = (Substitution::default(), self.step.flow.carries.len());
        for carry in &body.carries {
            states.insert(
                carry.state.as_variable(),
                self.carry(carry.name.to_string(), &carry.initial, carry.last.clone(), clock)?,
            );
        }
        body.substitute(&states);
        self.step.flow.carries[first..].iter_mut().zip(body.carries).for_each(|(carry, own)| carry.next = own.next);
        self.step.flow.ops.extend(body.ops.into_iter().map(|op| Op { clock, ..op }));
        for (output, whole) in body.outputs.into_iter().zip(&stacked) {
            let step = self.define(whole, clock)?;
            self.push(Op::copy(output, step), clock);
        }
        Ok(())
    }

    pub(super) fn sum(&mut self, op: &Op, is_exclusive: bool) -> Result<()> {
        let [x, sums] = [&op.reads[0], &op.writes[0]].map(|view| view.move_axis(op.outer, 0));
        let (clock, reads) = self.bind(std::slice::from_ref(&x), x.shape[0])?;
        let zeros = Tensor::number(x.ty, 0).broadcast(&x.shape[1..])?;
        let before = self.carry(format!("sum of {}", op.label), &zeros, None, clock)?;
        let after = self.plan(clock, |planner| planner.arithmetic(Binary::Add, &before, &reads[0]))?;
        self.set_next(after.clone());
        let step = self.define(&sums, clock)?;
        self.push(Op::copy(if is_exclusive { before } else { after }, step), clock);
        Ok(())
    }
}
