//! Following time through the ops of a whole run, to leave those of one step.
//!
//! Each op reads its signals through taps, and gets a clock of its own. Most of those turn out to do nothing, and are
//! [dropped](super::timetable) later.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::axis::{Digit, Section, expose, sectioned, steady};
use super::clock::{Clock, Clocks};
use super::{TimedTaps, refusal};
use crate::graph::dims::Dims;
use crate::graph::op::{Carry, Flow, Kind, Meaning, Op, Reach, Tap};
use crate::graph::tensor::{Tensor, Variable};
use crate::graph::trace::Planner;
use crate::graph::trace::copy::Placed;
use crate::limits::check_history;
use crate::{Error, Result};

/// A variable that has an axis of time.
#[derive(Clone)]
struct Signal {
    digit: Digit,
    /// It is dense, and holds the present step.
    token: Tensor,
    clock: usize,
    /// The constant steps before those of its clock, and after them, as `[steps, token]`.
    padding: [Tensor; 2],
}

/// One step of a model, for one row.
#[derive(Clone)]
pub(super) struct OneStep {
    pub(super) flow: Flow,
    /// What is computed from last steps and final states, once for each block.
    pub(super) closing: Flow,
    pub(super) clocks: Clocks,
    /// The steps that each clock has in the whole run.
    pub(super) lengths: Vec<usize>,
    pub(super) input_size: usize,
    pub(super) takes_integers: bool,
    /// The clock of the output, unless that is a last step.
    pub(super) output_clock: Option<usize>,
    /// The shape of the whole run's output, and its axis of time.
    pub(super) layout: (Vec<usize>, Option<usize>),
    pub(super) timed_taps: TimedTaps,
}

impl OneStep {
    /// The clocks that its output comes from: those of the last steps that it holds, or its own.
    pub(super) fn final_clocks(&self) -> impl Iterator<Item = usize> {
        let held = self.flow.carries.iter().filter(|carry| carry.last.is_some());
        held.map(|carry| carry.clock).chain(self.output_clock)
    }
}

pub(super) struct Follower<'a> {
    pub(super) planner: &'a mut Planner,
    pub(super) step: OneStep,
    signals: HashMap<Variable, Signal>,
    /// The variables that exist only once a block has ended.
    pub(super) closing: HashSet<Variable>,
}

impl<'a> Follower<'a> {
    /// The input has so many `steps`.
    pub(super) fn new(planner: &'a mut Planner, steps: usize) -> Self {
        let (flow, closing, layout) = Default::default();
        let step = OneStep {
            flow,
            closing,
            clocks: Clocks(vec![Clock::default()]),
            lengths: vec![steps],
            input_size: 0,
            takes_integers: false,
            output_clock: None,
            layout,
            timed_taps: Vec::new(),
        };
        Self { planner, step, signals: HashMap::new(), closing: HashSet::new() }
    }

    /// Says that `token` is one place along the first axis of `view`, which is all of a variable.
    pub(super) fn follow(&mut self, view: &Tensor, token: Tensor, clock: usize) {
        let padding = [(); 2].map(|()| token.led_by(0, 0));
        self.signals
            .extend(view.as_variable().map(|own| (own, Signal { digit: Digit::leading(view), token, clock, padding })));
    }

    pub(super) fn digit(&self, view: &Tensor) -> Option<Digit> {
        Some(self.signals.get(&view.as_variable()?)?.digit)
    }

    pub(super) fn needs_all(&self) -> Error {
        refusal(&self.planner.label, "needs the whole sequence")
    }

    pub(super) fn push(&mut self, op: Op, clock: usize) {
        self.step.flow.ops.push(Op { label: self.planner.label.clone(), clock, ..op });
    }

    /// Adds the ops that `plan` emits, on `clock`.
    pub(super) fn plan<T>(&mut self, clock: usize, plan: impl FnOnce(&mut Planner) -> Result<T>) -> Result<T> {
        let (result, ops) = self.planner.apart(plan)?;
        ops.into_iter().for_each(|op| self.push(op, clock));
        Ok(result)
    }

    pub(super) fn op(&mut self, op: &Op) -> Result<()> {
        self.planner.label = op.label.clone();
        let mut op = op.clone();
        op.reads.iter_mut().try_for_each(|view| self.hold_last(view))?;
        if op.reads.iter().all(|view| self.digit(view).is_none()) {
            self.closing.extend(op.results());
            self.step.closing.ops.push(op);
            return Ok(());
        }
        if op.operands().any(|operand| self.closing.contains(&operand)) {
            return Err(self.needs_all());
        }
        let is_along = |view: &Tensor, axis| {
            self.digit(view)
                .and_then(|digit| digit.main_axis(view, view.rank()))
                .is_some_and(|(found, _)| found == axis)
        };
        match &op.kind {
            Kind::Recur(recurrence) if op.reads.iter().any(|view| is_along(view, 1)) => self.recur(&op, recurrence),
            Kind::Loop(all) => self.unroll(all.opened(&op)),
            &Kind::Other(Meaning::RunningSum { is_exclusive }, _) if is_along(&op.reads[0], op.outer) => {
                self.sum(&op, is_exclusive)
            }
            _ => {
                let (op, digits) = expose(&op, &|view| self.digit(view)).ok_or_else(|| self.needs_all())?;
                if matches!(op.kind, Kind::Copy) { self.copy(&op, digits[0]) } else { self.stateless(&op) }
            }
        }
    }

    fn stateless(&mut self, op: &Op) -> Result<()> {
        self.note_timed_taps(op);
        let (clock, mut reads) = self.bind(&op.reads, op.writes[0].shape[0])?;
        let writes = op.writes.iter().map(|view| self.define(view, clock)).collect::<Result<_>>()?;
        // Such a kernel may count on inner axes that have no gaps.
        if matches!(op.kind, Kind::Other(Meaning::Unknown | Meaning::Product { .. } | Meaning::RunningSum { .. }, _)) {
            for (view, whole) in reads.iter_mut().zip(&op.reads) {
                if view.rank() >= op.outer
                    && view.strides[view.rank() - 1] != whole.strides[view.rank()]
                    && view.shape[view.rank() - 1] > 1
                {
                    *view = self.plan(clock, |planner| planner.contiguous(view))?;
                }
            }
        }
        let op = self.plan(clock, |planner| sectioned(planner, op, reads, writes))?;
        self.push(op, clock);
        Ok(())
    }

    /// Time is the op's first axis.
    fn note_timed_taps(&mut self, op: &Op) {
        let (Kind::Product(layers), windows) = (&op.kind, &op.reads[0]) else { return };
        let Some(section) = self.digit(windows).and_then(|digit| Section::new(windows, digit)) else { return };
        let taps = section.axes_along().filter_map(|axis| axis.checked_sub(op.outer));
        self.step.timed_taps.extend(taps.map(|axis| (Arc::clone(&layers[0]), axis)));
    }

    /// A new clock that takes so many `steps` along the first axis of the `views`, and what it reads of each in a step.
    pub(super) fn bind(&mut self, views: &[Tensor], steps: usize) -> Result<(usize, Vec<Tensor>)> {
        let clock = self.step.clocks.0.len();
        self.step.clocks.0.push(Clock::default());
        self.step.lengths.push(steps);
        let mut reads = Vec::new();
        for view in views {
            reads.push(match view.as_variable().and_then(|own| self.signals.get(&own)).cloned() {
                Some(signal) => self.tap(view, signal, clock)?,
                None => steady(self.planner, view)?
                    .ok_or_else(|| refusal(&self.planner.label, "has a constant for each step"))?,
            });
        }
        Ok((clock, reads))
    }

    fn tap(&mut self, view: &Tensor, mut signal: Signal, clock: usize) -> Result<Tensor> {
        let section = Section::new(view, signal.digit).ok_or_else(|| self.needs_all())?;
        let (split, len) = (section.digit.len / signal.digit.len, section.token_len(view));
        // The finer steps of a token go first, so that each is one run.
        let finer = |planner: &mut Planner, tokens: &Tensor| {
            let (steps, inner) = (tokens.len() / (split * len), section.digit.stride);
            let parts = planner.reshape(tokens, &[steps, len / inner, split, inner])?.move_axis(2, 1);
            let parts = planner.contiguous(&parts)?;
            planner.reshape(&parts, &[steps * split, len])
        };
        signal.token = self.plan(signal.clock, |planner| finer(planner, &signal.token))?;
        let padding = [finer(self.planner, &signal.padding[0])?, finer(self.planner, &signal.padding[1])?];

        let Section { first, step, .. } = section;
        let ([before, after], span) = (padding.each_ref().map(|steps| steps.shape[0]), section.span());
        // For now, the cut is all that this run leaves over.
        let cut = section.digit.len - (first + (view.shape[0] - 1) * step + span);
        let reach = Reach { clock: signal.clock, split, before, after, first, step, span, cut };
        self.step.clocks.0[clock].reaches.push(reach);

        let sizes = Vec::from_iter(section.window.iter().map(|[size, _]| *size).chain([len]));
        let (window, tap) =
            (self.planner.variable(view.ty, &sizes)?, Tap { reach, window: section.window.clone(), padding, kept: 0 });
        self.push(Op::new(Kind::Tap(Arc::new(tap)), 0, vec![signal.token], vec![window.clone()]), clock);
        self.plan(clock, |planner| section.view(planner, view, &window))
    }

    /// Makes a result whose first axis is time a signal on `clock`. Returns one step of it.
    pub(super) fn define(&mut self, view: &Tensor, clock: usize) -> Result<Tensor> {
        let section = Section::new(view, Digit::leading(view)).ok_or_else(|| self.needs_all())?;
        let token = self.planner.variable(view.ty, &[section.token_len(view)])?;
        self.follow(view, token.clone(), clock);
        section.view(self.planner, view, &token)
    }

    /// Signals must all lie at the same steps of the result. The constants before and after those are its padding.
    fn copy(&mut self, op: &Op, digit: Digit) -> Result<()> {
        let places = op.writes.iter().map(|view| Section::new(view, digit).filter(|section| section.is_plain(digit)));
        let places = places.collect::<Option<Vec<_>>>().ok_or_else(|| self.needs_all())?;
        let range = |index: usize| places[index].first..places[index].first + op.writes[index].shape[0];
        let main = op.reads.iter().position(|view| self.digit(view).is_some()).unwrap_or(0);
        let (body, len) = (range(main), places[main].token_len(&op.writes[main]));
        let token = self.planner.variable(op.writes[0].ty, &[len])?;

        let (mut reads, mut writes, mut padding) = (Vec::new(), Vec::new(), [Vec::new(), Vec::new()]);
        for (index, (from, section)) in op.reads.iter().zip(&places).enumerate() {
            let (own, to) = (range(index), section.view(self.planner, &op.writes[index], &token)?);
            let within = |steps: std::ops::Range<usize>| {
                let start = steps.start.clamp(own.start, own.end);
                (
                    start.saturating_sub(steps.start),
                    from.slice(0, start - own.start, steps.end.clamp(start, own.end) - start, 1),
                )
            };
            for (pieces, steps) in padding.iter_mut().zip([0..body.start, body.end..digit.len]) {
                let (start, source) = within(steps);
                pieces.push(Placed {
                    source,
                    start: start * len + to.offset,
                    strides: Dims::joined([&[len], &to.strides]),
                });
            }
            let (_, part) = within(body.clone());
            if !from.is_constant() && own != body || ![0, body.len()].contains(&part.shape[0]) {
                return Err(self.needs_all());
            }
            if part.shape[0] > 0 {
                reads.push(part);
                writes.push(to);
            }
        }
        let (clock, reads) = self.bind(&reads, body.len())?;
        self.push(Op::new(Kind::Copy, 0, reads, writes), clock);
        // The padding becomes a tap's first past, so it is counted before it is made.
        check_history(body.start.saturating_mul(len))?;
        let [before, after] = padding;
        let padding = [
            self.planner.assemble(token.ty, &[body.start, len], before)?,
            self.planner.assemble(token.ty, &[digit.len - body.end, len], after)?,
        ];
        self.signals.extend(
            op.results()
                .map(|result| (result, Signal { digit, token: token.clone(), clock, padding: padding.clone() })),
        );
        Ok(())
    }

    /// Makes a view of a signal's last step one of a state that holds it.
    fn hold_last(&mut self, view: &mut Tensor) -> Result<()> {
        let Some(digit) = self.digit(view).and_then(|digit| digit.fixed_in(view)) else { return Ok(()) };
        let place = digit.place(view.offset);
        let steps =
            Tensor { offset: view.offset - place * digit.stride, ..view.clone() }.led_by(place + 1, digit.stride);
        let (clock, mut reads) = self.bind(&[steps], place + 1)?;
        // A chomp after a padded convolution leaves over steps that are not ready. No others may be.
        let mut clocks = self.step.clocks.clone();
        clocks.0[clock].reaches[0].cut = 0;
        let ready = clocks.counts(self.step.lengths[0])[clock].ready;
        if place + 1 != digit.len && place + 1 != ready {
            return Err(self.needs_all());
        }
        let next = reads.remove(0).compact();
        let last = self.planner.variable(next.ty, &next.shape)?;
        *view = last.broadcast(&view.shape)?;
        self.carry(
            format!("last input of {}", self.planner.label),
            &Tensor::number(next.ty, 0).broadcast(&next.shape)?,
            Some(last),
            clock,
        )?;
        self.set_next(next);
        Ok(())
    }

    /// Adds a carry, and returns its state. Its `initial` value is a constant, which has the shape.
    pub(super) fn carry(
        &mut self,
        name: String,
        initial: &Tensor,
        last: Option<Tensor>,
        clock: usize,
    ) -> Result<Tensor> {
        if !initial.is_constant() {
            return Err(self.needs_all());
        }
        let state = self.planner.variable(initial.ty, &initial.shape)?;
        let initial = self.planner.contiguous(&initial.led_by(1, 0))?;
        self.closing.extend(last.as_ref().and_then(Tensor::as_variable));
        self.step.flow.carries.push(Carry {
            name: name.into(),
            state: state.clone(),
            next: state.clone(),
            initial,
            last,
            clock,
        });
        Ok(state)
    }

    /// That of the last carry.
    pub(super) fn set_next(&mut self, next: Tensor) {
        self.step.flow.carries.last_mut().expect("there is a carry").next = next;
    }

    /// Ends with the model's `output`, as floats in the order of its axes.
    pub(super) fn finish(mut self, output: &Tensor) -> Result<OneStep> {
        let (mut output, shape) = (output.clone(), output.shape.to_vec());
        self.hold_last(&mut output)?;
        let floats = |planner: &mut Planner, view: &Tensor| {
            let view = planner.convert(view, crate::graph::element::Type::Float)?;
            planner.contiguous(&view)
        };
        if let Some(digit) = self.digit(&output) {
            let (axis, [above, len, below]) =
                digit.main_axis(&output, output.rank()).ok_or_else(|| self.needs_all())?;
            let steps = output.split_axis(axis, &[above, len * below]).move_axis(axis + 1, 0);
            let (clock, reads) = self.bind(&[steps], len * below)?;
            self.step.flow.outputs = vec![self.plan(clock, |planner| floats(planner, &reads[0]))?];
            (self.step.output_clock, self.step.layout) = (Some(clock), (shape, (above == 1).then_some(axis)));
        } else if output.is_constant() {
            return Err(refusal("its first output", "does not depend on the sequence"));
        } else {
            let (output, ops) = self.planner.apart(|planner| floats(planner, &output))?;
            self.step.closing.ops.extend(ops);
            (self.step.closing.outputs, self.step.layout) = (vec![output], (shape, None));
        }
        let OneStep { flow, closing, .. } = &mut self.step;
        closing.prune();
        for carry in &mut flow.carries {
            carry.last.take_if(|last| closing.reads().all(|view| view.as_variable() != last.as_variable()));
        }
        flow.prune();
        Ok(self.step)
    }
}
