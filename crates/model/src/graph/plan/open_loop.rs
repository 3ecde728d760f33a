//! A loop that decides its own end, or whose shapes change. Its body is a plan for the shapes of each turn, so a turn
//! whose shapes are those of the last plans nothing.
//!
//! The store has the number of the turn, and then the tensors of what is carried. The body's outputs come after those,
//! and change places with them.

use std::sync::Arc;

use super::runner::{Call, as_arguments};
use super::{Key, Pause, Plan, Runner, Start};
use crate::graph::element::Type;
use crate::graph::tensor::{Tensor, check_shape};
use crate::graph::trace::{OpenLoop, Value};
use crate::limits::{MAX_GROWING_TURNS, MAX_OPEN_TURNS, MAX_VALUES};
use crate::{Array, Error, Result};

/// About how many operations take as long as finding a turn's plan.
const TURN_WORK: u64 = 1 << 12;

impl Runner {
    /// Leaves the tensors of its results in the store, after the turn, and returns their shapes.
    pub(super) fn run_loop(&mut self, call: Call, pause: &Pause, open: &OpenLoop) -> Result<Vec<Value>> {
        let (body, count, base) = (&open.node.branches[0], open.carried.len(), call.stored(pause.rest.arguments));
        // PyTorch gives a `while` loop the greatest count.
        let stated = open.most_turns.filter(|&most| most <= MAX_VALUES as i64);
        // The runs of each stacked output.
        let mut stacks: Vec<Vec<(Type, Array)>> = vec![Vec::new(); body.outputs.len() - 1 - count];
        let mut last: Option<Arc<Plan>> = None;
        let (mut entry, mut changes): (Option<Arc<Plan>>, _) = (None, 0);
        for turn in (0..).take_while(|&turn| stated.is_none_or(|most| turn < most)) {
            if stated.is_none() && (turn == MAX_OPEN_TURNS || changes > MAX_GROWING_TURNS) {
                let reason = format_args!(
                    "one that states no count may take {MAX_OPEN_TURNS}, or {MAX_GROWING_TURNS} that change its shapes, \
                     and this had not ended"
                );
                return Err(Error::too_large("the turns of a loop", reason));
            }
            self.engine.poll(TURN_WORK)?;
            self.store[base].overwrite::<i64>(&[])?[0] = turn;
            let carried = last.as_ref().map_or(&open.carried[..], |plan| &plan.results()[1..=count]);
            let first = self.find(
                (call.planned, pause.body),
                |key| key.fits_shapes(carried),
                || {
                    let (values, arguments) = as_arguments(carried, pause.rest.arguments + 1)?;
                    let own =
                        [Tensor::variable(Type::I64, pause.rest.arguments, 0, &[])?, Tensor::number(Type::Bool, 1)];
                    let values = body.inputs.iter().copied().zip(own.map(Value::Tensor).into_iter().chain(values));
                    let start = Start {
                        node: 0,
                        values: values.chain(open.outer.iter().cloned()).collect(),
                        answers: Vec::new(),
                        arguments,
                    };
                    call.planned.plan(body, start, pause.body, Key::Shapes(carried.to_vec()))
                },
            )?;
            if entry.as_ref().is_none_or(|entry| !Arc::ptr_eq(entry, &first)) {
                (entry, changes) = (Some(Arc::clone(&first)), changes + 1);
            }
            let plan = last.insert(self.follow(call, body, first)?);
            self.keep_outputs(call, plan)?;
            if !self.end_turn(plan, [base, call.stored(plan.arguments)], count, &mut stacks)? {
                break;
            }
        }

        let mut results = last.as_ref().map_or(&open.carried[..], |plan| &plan.results()[1..=count]).to_vec();
        let mut place = base + 1 + results.iter().flat_map(Value::tensors).count();
        for stack in stacks {
            let mut runs = Vec::new();
            for (ty, run) in stack {
                runs.push(Tensor::variable(ty, 0, 0, run.shape())?);
                self.store.resize_with(self.store.len().max(place + 1), Array::empty);
                self.spare.push(std::mem::replace(&mut self.store[place], run));
                place += 1;
            }
            results.push(Value::Sequence(runs));
        }
        Ok(results)
    }

    /// Takes the outputs of a turn's last `plan`, which are in the store from `first` on. Returns whether to go on.
    fn end_turn(
        &mut self,
        plan: &Plan,
        [base, first]: [usize; 2],
        count: usize,
        stacks: &mut [Vec<(Type, Array)>],
    ) -> Result<bool> {
        let (results, goes_on) = match (plan.results(), self.store.get(first).and_then(Array::as_i64)) {
            ([Value::Tensor(_), results @ ..], Some(&[flag])) => (results, flag != 0),
            _ => return Err(Error::invalid("its condition", "one flag", "something else")),
        };
        let carried = results[..count].iter().flat_map(Value::tensors).count();
        for (index, (stack, result)) in stacks.iter_mut().zip(&results[count..]).enumerate() {
            let Value::Tensor(Tensor { ty, shape, .. }) = result else {
                return Err(Error::invalid(format_args!("its stacked output {index}"), "a tensor", "a sequence"));
            };
            if stack.last().is_none_or(|(own, run)| own != ty || run.shape()[1..] != shape[..]) {
                let mut run = self.spare.pop().unwrap_or_else(Array::empty);
                run.overwrite_words(ty.element_type(), &[&[0], &shape[..]].concat())?;
                stack.push((*ty, run));
            }
            let (_, run) = stack.last_mut().expect("there is a run");
            run.push(self.store[first + 1 + carried + index].view())?;
            check_shape(run.shape())?;
        }
        (1..=carried).for_each(|index| self.store.swap(base + index, first + index));
        Ok(goes_on)
    }
}
