//! Planning a step and its derivative together, and dividing their ops between the two passes.

use foldhash::HashSet;
use recurra::Precision;
use recurra_kernels::Target;

use super::step::{PassPorts, StepGraph, Term};
use super::total::Total;
use crate::graph::element::Type;
use crate::graph::ir::Id;
use crate::graph::op::{Carry, Flow, Op};
use crate::graph::tensor::{Tensor, Variable};
use crate::graph::trace::{Planner, Value};
use crate::{Error, Result};

/// One pass, before it is compiled.
pub(super) struct Half {
    /// Its outputs are the stacked ones, and then the factors of the totals.
    pub(super) flow: Flow,
    pub(super) scanned: Vec<Variable>,
    pub(super) totals: Vec<Total>,
}

pub(super) struct Split {
    /// The inputs that are the same in all steps. They are numbered in order, from 0.
    pub(super) fixed: Vec<Variable>,
    /// What is computed from those alone, and those of its results that a pass reads.
    pub(super) prologue: Vec<Op>,
    pub(super) prepared: Vec<Variable>,
    pub(super) forward: Half,
    pub(super) backward: Half,
    /// What the way back reads of the way forward.
    pub(super) saved: Vec<Variable>,
}

impl Split {
    pub(super) fn new(step: &StepGraph, ports: [&PassPorts; 2], target: Target) -> Result<Self> {
        if step.inputs.iter().any(|(_, shape)| shape.contains(&0)) {
            return Err(Error::unsupported("an empty tensor in a step", "it has nothing to compute"));
        }
        let changes =
            |id: &Id| ports.iter().any(|own| own.scanned.contains(id) || own.carried.iter().any(|pair| pair[0] == *id));
        let (mut planner, mut fixed) = (Planner::new(target, Precision::F32), Vec::new());
        for (id, shape) in step.inputs.iter().filter(|(id, _)| !changes(id)) {
            let input = planner.variable(Type::Float, shape)?;
            fixed.extend(input.as_variable());
            planner.values.insert(*id, Value::Tensor(input));
        }
        let ([mut forward, mut backward], ops) = planner.plan_step(|planner| {
            for (id, shape) in step.inputs.iter().filter(|(id, _)| changes(id)) {
                let input = planner.step_variable(shape)?;
                planner.values.insert(*id, Value::Tensor(input));
            }
            planner.block(step.graph(), &step.graph().body)?;
            Ok([Half::new(planner, step, ports[0])?, Half::new(planner, step, ports[1])?])
        })?;

        // An op that only the way back needs runs there, even if it follows from the way forward.
        forward.flow.ops.clone_from(&ops);
        forward.flow.prune();
        let mut made = forward.made();
        backward.take_ops(&ops, &made);
        backward.repeat_cheap_ops(&ops, &mut made);

        let saved = Vec::from_iter(backward.needs().filter(|variable| made.contains(variable)));
        let is_missing = |half: &Half, given: &[&[Variable]]| {
            half.needs().any(|variable| variable.depth > 0 && !given.iter().any(|list| list.contains(&variable)))
        };
        if is_missing(&forward, &[&forward.scanned])
            || is_missing(&backward, &[&forward.scanned, &backward.scanned, &saved])
        {
            return Err(Error::invalid("a step", "one whose results do not read its gradients", "another"));
        }
        let mut seen = HashSet::from_iter(fixed.iter().copied());
        let needs = forward.needs().chain(backward.needs());
        let prepared = needs.filter(|&variable| variable.depth == 0 && seen.insert(variable)).collect();
        Ok(Self { fixed, prologue: planner.take_ops(), prepared, forward, backward, saved })
    }
}

impl Half {
    /// It has no ops yet.
    fn new(planner: &mut Planner, step: &StepGraph, ports: &PassPorts) -> Result<Self> {
        let tensor = |planner: &Planner, id: Id| match planner.value(step.graph(), id)? {
            Value::Tensor(tensor) if tensor.ty.is_float() && tensor.len() > 0 => Ok(tensor),
            _ => Err(Error::invalid("a value of a step", "floats", "something else")),
        };
        let mut flow =
            Flow::new(Vec::new(), ports.outputs.iter().map(|&id| tensor(planner, id)).collect::<Result<_>>()?);
        for &[state, next] in &ports.carried {
            let (state, next) = (tensor(planner, state)?, tensor(planner, next)?);
            next.expect_shape("the next state", &state.shape)?;
            let (initial, last) = (state.clone(), Some(state.clone()));
            flow.carries.push(Carry { name: "state".into(), state, next, initial, last, clock: 0 });
        }
        let mut totals = Vec::new();
        for term in &ports.totals {
            let total = match *term {
                Term::Rows(a, b) => {
                    let [rows, width] = shape_of(&tensor(planner, a)?)?;
                    let factors = [Some(a), b].into_iter().flatten().map(|id| {
                        let factor = tensor(planner, id)?;
                        Ok(planner
                            .in_rows(factor.expect_shape("a factor", &[rows, width])?)?
                            .split_axis(1, &[1, width]))
                    });
                    Total::of_rows(factors.collect::<Result<_>>()?, planner.target)
                }
                Term::Outer(a, b) => {
                    let (a, b) = (tensor(planner, a)?, tensor(planner, b)?);
                    let ([rows, groups, _], [.., width]) = (shape_of::<3>(&a)?, shape_of::<3>(&b)?);
                    b.expect_shape("a factor", &[rows, groups, width])?;
                    Total::of_outer_products([planner.in_rows(&a)?, planner.in_rows(&b)?], planner.target)
                }
            };
            flow.outputs.extend_from_slice(&total.factors);
            totals.push(total);
        }
        let scanned = ports.scanned.iter().map(|&id| tensor(planner, id)).collect::<Result<Vec<_>>>()?;
        Ok(Self { flow, scanned: scanned.iter().filter_map(Tensor::as_variable).collect(), totals })
    }

    /// Takes those of `ops` that it needs, apart from any whose results are `given`.
    fn take_ops(&mut self, ops: &[Op], given: &HashSet<Variable>) {
        self.flow.ops = ops.iter().filter(|op| op.results().all(|result| !given.contains(&result))).cloned().collect();
        self.flow.prune();
    }

    /// Shortens the tape: it computes again each of the `given` values that follows cheaply from others that it reads.
    fn repeat_cheap_ops(&mut self, ops: &[Op], given: &mut HashSet<Variable>) {
        let mut known = HashSet::from_iter(self.needs());
        for op in ops.iter().filter(|op| op.is_cheap()) {
            if op.operands().all(|operand| operand.depth == 0 || known.contains(&operand)) {
                known.extend(op.results());
                op.results().for_each(|result| _ = given.remove(&result));
            }
        }
        self.take_ops(ops, given);
    }

    /// Its states, and the results of its ops.
    fn made(&self) -> HashSet<Variable> {
        let states = self.flow.carries.iter().filter_map(|carry| carry.state.as_variable());
        self.flow.ops.iter().flat_map(Op::results).chain(states).collect()
    }

    /// The other variables that it reads, once each.
    fn needs(&self) -> impl Iterator<Item = Variable> {
        let mut seen = self.made();
        self.flow.reads().filter_map(Tensor::as_variable).filter(move |&variable| seen.insert(variable))
    }
}

fn shape_of<const RANK: usize>(factor: &Tensor) -> Result<[usize; RANK]> {
    factor.shape[..].try_into().map_err(|_| Error::shape("a factor", format_args!("of {RANK} axes"), &factor.shape))
}
