//! Planning whole runs of some lengths, and making sure that one step serves them all.
//!
//! A graph may use its length in any way, such as to divide by it. That shows as a difference between the steps that
//! two lengths leave.

use std::mem::discriminant;
use std::sync::Arc;

use super::refusal;
use super::time::OneStep;
use super::timetable::period;
use crate::graph::op::{Flow, Kind, Op, Reach};
use crate::graph::tensor::Tensor;
use crate::{Error, Result};

/// Lengths that many strides divide. A longer one is tried if a model fails on one.
const LENGTHS: [usize; 3] = [240, 7680, 161_280];
/// The most lengths that are tried after one of those.
const NEIGHBOURS: usize = 16;

/// The fewest steps in which an axis can be told from a window or from a last step.
const FEWEST_STEPS: usize = 2;

/// Why a length leaves no step.
pub(super) enum Failure {
    /// The model does not run on it.
    Length(Error),
    Refused(Error),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Refused(error)
    }
}

pub(super) type Outcome<T> = std::result::Result<T, Failure>;
pub(super) type Probe<'a> = &'a dyn Fn(usize) -> Outcome<OneStep>;

/// The step of a model whose file has this `declared` length, or leaves it open.
pub(super) fn agreed_step(probe: Probe, declared: Option<usize>) -> Outcome<OneStep> {
    // The graph may have that length built in. If it is too short to show what happens, a longer one may.
    let own = declared.filter(|&steps| steps > 1).map(|steps| Ok(reconcile(vec![probe(steps)?])?));
    match own {
        Some(Err(failure)) => for_any_length(probe).map_err(|_: Failure| failure),
        Some(Ok(step)) => match crop(&step) {
            // One length cannot tell "all but the last ten steps" from "the first forty".
            Some(label) => for_any_length(probe).map_err(|_| {
                refusal(&label, "crops the sequence, and the file shows how only for the length that it declares")
                    .into()
            }),
            None => confirmed(probe, step),
        },
        None => for_any_length(probe),
    }
}

/// A graph that runs on a slightly longer sequence too must leave the same step there.
fn confirmed(probe: Probe, step: OneStep) -> Outcome<OneStep> {
    match probe(step.lengths[0] + period(&step.clocks)?.1).ok().and_then(|other| differing_op(&step, &other)) {
        Some(label) => Err(varies(&label).into()),
        None => Ok(step),
    }
}

fn differing_op(a: &OneStep, b: &OneStep) -> Option<Arc<str>> {
    difference(&a.flow, &b.flow).or_else(|| difference(&a.closing, &b.closing))
}

/// The label of the first op that computes something else. A short run may lay its values out otherwise, so copies and
/// strides do not count.
fn differing_arithmetic(a: &OneStep, b: &OneStep) -> Option<Arc<str>> {
    fn computing(step: &OneStep) -> impl Iterator<Item = &Op> {
        step.flow.ops.iter().chain(&step.closing.ops).filter(|op| !matches!(op.kind, Kind::Copy | Kind::Tap(_)))
    }
    let scalars = |op: &Op| {
        let constants = op.reads.iter().filter(|view| view.is_constant()).map(Tensor::compact);
        Vec::from_iter(constants.filter(|view| view.len() == 1).map(|view| view.permute(&[])))
    };
    let is_same = |a: &Op, b: &Op| {
        let (own, other) = (scalars(a), scalars(b));
        a.label == b.label && own.len() == other.len() && own.iter().zip(&other).all(|(a, b)| a.has_values_of(b))
    };
    let mut others = computing(b);
    let found = computing(a).find(|own| !others.next().is_some_and(|other| is_same(own, other)));
    found.or_else(|| others.next()).map(|op| op.label.clone())
}

fn varies(label: &str) -> Error {
    refusal(label, "depends on the length of the sequence")
}

/// The label of an op that drops the end of a signal, if the output would otherwise have more steps ready. A chomp
/// after a padded convolution drops only steps that are not.
fn crop(step: &OneStep) -> Option<Arc<str>> {
    let mut uncut = step.clocks.clone();
    uncut.0.iter_mut().flat_map(|clock| &mut clock.reaches).for_each(|reach| reach.cut = 0);
    let counts = uncut.counts(step.lengths[0]);
    let is_cropped = |clock: usize| counts[clock].ready > step.lengths[clock];
    let first = step.flow.ops.iter().find(|op| is_cropped(op.clock))?;
    step.final_clocks().any(is_cropped).then(|| first.label.clone())
}

fn for_any_length(probe: Probe) -> Outcome<OneStep> {
    let mut failure = None;
    for length in LENGTHS {
        let first = match (probe(length), failure.take()) {
            (Ok(first), _) => first,
            (Err(_), Some(refused @ Failure::Refused(_))) => return Err(refused),
            (Err(new), _) => {
                failure = Some(new);
                continue;
            }
        };
        let (_, period) = period(&first.clocks)?;
        let mut steps = vec![first, probe(2 * length)?];
        for other in (1..=period.min(NEIGHBOURS))
            .chain((period > NEIGHBOURS).then_some(period - 1))
            .map(|more| length + more)
            .chain([LENGTHS[2]])
        {
            match probe(other) {
                Ok(step) => steps.push(step),
                Err(Failure::Length(_)) => {}
                Err(refused) => return Err(refused),
            }
        }
        // A graph may branch on its length. Parts of a very short run vanish, so this is the shortest in which none
        // can.
        let short = (0..).map(|doublings| (FEWEST_STEPS * period) << doublings).take_while(|&short| short < length);
        let mut short = short.filter_map(|short| probe(short).ok());
        if let Some(short) = short.find(|short| short.lengths.iter().all(|&steps| steps >= FEWEST_STEPS)) {
            differing_arithmetic(&steps[0], &short).map_or(Ok(()), |label| Err(varies(&label)))?;
        }
        return Ok(reconcile(steps)?);
    }
    Err(failure.expect("a length was tried"))
}

/// The step that all of `steps` are, with the cuts that give each its lengths.
fn reconcile(mut steps: Vec<OneStep>) -> Result<OneStep> {
    for other in &steps[1..] {
        if let Some(op) = differing_op(&steps[0], other) {
            return Err(varies(&op));
        }
        let reaches = |step: &OneStep| Vec::from_iter(step.clocks.0.iter().map(|clock| clock.reaches.len()));
        if reaches(&steps[0]) != reaches(other) {
            return Err(varies("its output"));
        }
    }
    let mut clocks = steps[0].clocks.clone();
    for (index, clock) in clocks.0.iter_mut().enumerate() {
        for (place, reach) in clock.reaches.iter_mut().enumerate() {
            // What a stride leaves over is not cut.
            let slack = steps.iter().map(|step| step.clocks.0[index].reaches[place].cut);
            reach.cut = slack
                .clone()
                .fold(0, usize::max)
                .saturating_sub(reach.step - 1)
                .min(slack.fold(usize::MAX, usize::min));
        }
    }
    // A model may crop a signal to the length of its input, whatever its strides have left.
    let rates = period(&clocks)?.0;
    for (index, clock) in clocks.0.iter_mut().enumerate().skip(1) {
        let is_cropped = steps.iter().all(|step| step.lengths[index] == step.lengths[0]);
        clock.reaches.extend((is_cropped && rates[index] == [1; 2] && steps.len() > 1).then_some(Reach::direct(0)));
    }
    for step in &steps {
        let counts = clocks.counts(step.lengths[0]);
        let is_wrong = |op: &&Op| counts[op.clock].length != step.lengths[op.clock];
        step.flow.ops.iter().find(is_wrong).map_or(Ok(()), |op| Err(varies(&op.label)))?;
    }
    Ok(OneStep { clocks, ..steps.swap_remove(0) })
}

/// The label of the first op in which two flows differ.
fn difference(a: &Flow, b: &Flow) -> Option<Arc<str>> {
    let all_alike = |a: &[Tensor], b: &[Tensor]| a.len() == b.len() && a.iter().zip(b).all(|(a, b)| is_alike(a, b));
    let differs = |(a, b): &(&Op, &Op)| {
        let kinds_agree = match (&a.kind, &b.kind) {
            (Kind::Function(a), Kind::Function(b)) => a == b,
            (Kind::Loop(a), Kind::Loop(b)) => a.turns == b.turns && difference(&a.body, &b.body).is_none(),
            (Kind::Tap(a), Kind::Tap(b)) => {
                Reach { cut: b.reach.cut, ..a.reach } == b.reach
                    && a.window == b.window
                    && all_alike(&a.padding, &b.padding)
            }
            (a, b) => discriminant(a) == discriminant(b),
        };
        !(kinds_agree
            && a.label == b.label
            && a.clock == b.clock
            && all_alike(&a.reads, &b.reads)
            && all_alike(&a.writes, &b.writes))
    };
    let ends = |flow: &Flow| {
        Vec::from_iter(
            flow.carries.iter().flat_map(|carry| [&carry.next, &carry.initial]).chain(&flow.outputs).cloned(),
        )
    };
    let found = a.ops.iter().zip(&b.ops).find(differs).map(|(op, _)| op.label.clone());
    found.or_else(|| (a.ops.len() != b.ops.len() || !all_alike(&ends(a), &ends(b))).then(|| "its output".into()))
}

/// Whether two views are the same, apart from axes of size 1 and the numbers of their variables.
fn is_alike(a: &Tensor, b: &Tensor) -> bool {
    let [a, b] =
        [a, b].map(|view| view.permute(&Vec::from_iter((0..view.rank()).filter(|&axis| view.shape[axis] != 1))));
    match (a.as_variable(), b.as_variable()) {
        (Some(own), Some(other)) => {
            own.len == other.len && (a.offset, a.shape, a.strides) == (b.offset, b.shape, b.strides)
        }
        _ => a.has_values_of(&b),
    }
}
