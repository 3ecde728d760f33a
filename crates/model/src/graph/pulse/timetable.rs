//! Settling a stream's clocks: its delay, what each tap keeps, and which taps do nothing.
//!
//! Once every clock has started, all of them repeat with one period. So the start and one period show all that happens.

use std::sync::Arc;

use super::clock::{Clock, Clocks, Count};
use super::time::OneStep;
use crate::graph::op::{Kind, Op, Reach, Substitution, Tap};
use crate::graph::tensor::Tensor;
use crate::graph::tensor::gcd;
use crate::graph::trace::Planner;
use crate::limits::check_history;
use crate::{Error, Result};

/// The most steps of input in a stream's period, or before its first output.
const LONGEST: usize = 1 << 22;

pub(crate) struct Timetable {
    pub(crate) clocks: Clocks,
    /// The steps of input after which all repeats, from `settled` steps on.
    pub(crate) period: usize,
    pub(crate) settled: usize,
    /// The steps of each clock in a period, and the most that the start or the end adds to a chunk.
    pub(crate) steps: Vec<usize>,
    pub(crate) extra: Vec<usize>,
    /// The steps by which the output lags.
    pub(crate) delay: usize,
    /// The clock of the output, unless that is a last step.
    pub(crate) output: Option<usize>,
    /// Its steps, and the steps of input in which it takes them.
    pub(crate) rate: Option<[usize; 2]>,
}

impl Timetable {
    /// The least position that has the same future.
    #[inline]
    pub(crate) fn reduced(&self, position: usize) -> usize {
        match position.checked_sub(self.settled) {
            Some(_) if self.period == 1 => self.settled,
            Some(beyond) => self.settled + beyond % self.period,
            None => position,
        }
    }

    pub(super) fn new(planner: &mut Planner, step: &mut OneStep) -> Result<Self> {
        let (rates, period) = period(&step.clocks)?;
        let lag = |[own, inputs]: [usize; 2], position: usize, count: Count| {
            (position * own / inputs).saturating_sub(count.ready)
        };
        let mut delay = 0;
        each_position(&step.clocks, period, |position, counts, _| {
            let held = step.flow.carries.iter().filter(|carry| carry.last.is_some()).map(|carry| counts[carry.clock]);
            delay = match step.output_clock {
                Some(clock) => delay.max(lag(rates[clock], position, counts[clock])),
                None => held.map(|count| count.length - count.ready).fold(delay, usize::max),
            };
        })?;
        let rate = step.output_clock.map(|clock| rates[clock]);
        if let Some(clock) = step.output_clock {
            pace_output(planner, step, clock, rates[clock], delay)?;
        }
        merge_clocks(step, period)?;
        keep_history(planner, step, period)?;

        let steps = Vec::from_iter(self::period(&step.clocks)?.0.iter().map(|[own, inputs]| period / inputs * own));
        let (mut settled, mut extra) = (0, vec![0; steps.len()]);
        each_position(&step.clocks, period, |position, now, later| {
            for (clock, (now, later)) in now.iter().zip(later).enumerate() {
                extra[clock] = extra[clock]
                    .max(now.length - now.ready)
                    .max((later.ready - now.ready).saturating_sub(steps[clock]));
                if [later.ready - now.ready, later.length - now.length] != [steps[clock]; 2] {
                    settled = position + 1;
                }
            }
        })?;
        Ok(Self { clocks: step.clocks.clone(), period, settled, steps, extra, delay, output: step.output_clock, rate })
    }
}

/// The rate of each clock, and the steps of input in which all take whole steps.
pub(super) fn period(clocks: &Clocks) -> Result<(Vec<[usize; 2]>, usize)> {
    let rates = clocks.rates().map_err(|_| super::refusal("a part of it", "joins signals of different rates"))?;
    let period =
        rates.iter().fold(1_usize, |period, &[_, inputs]| (period / gcd(period, inputs)).saturating_mul(inputs));
    if period > LONGEST || rates.iter().any(|&[own, _]| own > LONGEST) {
        return Err(too_long("the period of a stream's strides"));
    }
    Ok((rates, period))
}

fn too_long(what: &str) -> Error {
    Error::too_large(what, format_args!("it may be at most {LONGEST} steps"))
}

/// Shows `visit` each position up to where all repeats, with the counts there and one period later.
fn each_position(clocks: &Clocks, period: usize, mut visit: impl FnMut(usize, &[Count], &[Count])) -> Result<()> {
    let has_started = |&steps: &usize| clocks.counts(steps).iter().all(|count| count.ready > 0);
    let started = (0..=LONGEST.ilog2())
        .map(|power| 1 << power)
        .find(has_started)
        .ok_or_else(|| too_long("the delay of a stream"))?;
    let [mut now, mut later] = [(); 2].map(|()| clocks.counts(0));
    for position in 0..=started + period {
        clocks.count(position, &mut now);
        clocks.count(position + period, &mut later);
        visit(position, &now, &later);
    }
    Ok(())
}

/// Has the output begin with `delay` steps of zeros, and then keep to its `rate`.
fn pace_output(planner: &mut Planner, step: &mut OneStep, source: usize, rate: [usize; 2], delay: usize) -> Result<()> {
    let (token, clock) = (step.flow.outputs.remove(0), step.clocks.len());
    let (reach, output) = (Reach { before: delay, ..Reach::direct(source) }, planner.variable(token.ty, &token.shape)?);
    let zeros = |steps| Tensor::scalar(0.0).broadcast(&[steps, token.len()]);
    let tap = Tap { reach, window: Vec::new(), padding: [zeros(delay)?, zeros(0)?], kept: 0 };
    let op = Op::new(Kind::Tap(Arc::new(tap)), 0, vec![token.clone()], vec![output.clone()]);
    step.flow.ops.push(Op { label: "the output".into(), clock, ..op });
    step.flow.outputs.push(output);
    step.clocks.0.push(Clock { reaches: vec![reach], pace: Some(rate) });
    step.output_clock = Some(clock);
    Ok(())
}

/// Makes clocks that always have the same count one, and drops the taps that then only pass on the present step.
fn merge_clocks(step: &mut OneStep, period: usize) -> Result<()> {
    // For each clock, the first that has been like it so far.
    let mut twins = vec![0; step.clocks.len()];
    each_position(&step.clocks, period, |_, counts, _| {
        for clock in (0..twins.len()).rev() {
            let is_twin = |&other: &usize| twins[other] == twins[clock] && counts[other] == counts[clock];
            twins[clock] = (twins[clock]..clock).find(is_twin).unwrap_or(clock);
        }
    })?;
    let kept = Vec::from_iter((0..twins.len()).filter(|&clock| twins[clock] == clock));
    let renumbered = |clock: &mut usize| *clock = kept.partition_point(|&other| other < twins[*clock]);

    step.clocks = Clocks(kept.iter().map(|&clock| step.clocks.0[clock].clone()).collect());
    step.clocks.0.iter_mut().flat_map(|clock| &mut clock.reaches).for_each(|reach| renumbered(&mut reach.clock));
    step.flow.carries.iter_mut().map(|carry| &mut carry.clock).chain(&mut step.output_clock).for_each(renumbered);
    let mut substitution = Substitution::default();
    step.flow.ops.retain_mut(|op| {
        renumbered(&mut op.clock);
        let Kind::Tap(tap) = &mut op.kind else { return true };
        let reach = &mut Arc::make_mut(tap).reach;
        renumbered(&mut reach.clock);
        let is_idle = Reach { after: 0, cut: 0, ..*reach } == Reach::direct(op.clock);
        substitution.insert(op.writes[0].as_variable().filter(|_| is_idle), op.reads[0].clone());
        !is_idle
    });
    step.flow.substitute(&substitution);
    Ok(())
}

/// Finds the past steps that each tap keeps. Its padding before the source becomes the first value of those.
fn keep_history(planner: &mut Planner, step: &mut OneStep, period: usize) -> Result<()> {
    let taps = step.flow.ops.iter_mut().filter_map(|op| match &mut op.kind {
        Kind::Tap(tap) => Some((op.clock, Arc::make_mut(tap))),
        _ => None,
    });
    let mut taps = Vec::from_iter(taps);
    each_position(&step.clocks, period, |_, counts, _| {
        for (clock, Tap { reach, kept, .. }) in &mut taps {
            let needed = reach.first + counts[*clock].ready * reach.step;
            *kept = reach.padded(counts[reach.clock].ready).saturating_sub(needed).max(*kept);
        }
    })?;
    let values = taps.iter().map(|(_, tap)| tap.kept.saturating_mul(tap.padding[0].shape[1]));
    check_history(values.fold(0, usize::saturating_add))?;
    for (_, Tap { padding: [before, _], kept, .. }) in taps {
        let margins = [[*kept as i64 - before.shape[0] as i64, 0], [0; 2]];
        *before = planner.pad(before, &margins, &Tensor::number(before.ty, 0))?.led_by(1, 0);
    }
    Ok(())
}
