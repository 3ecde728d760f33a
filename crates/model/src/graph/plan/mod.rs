//! A graph compiled for given shapes.
//!
//! A plan goes as far as shapes alone can take it. Where a size depends on values, it ends with a
//! [question](super::trace::Question), and hands on what is still needed as further arguments. The rest is another
//! plan, which is kept for that answer.

mod cache;
mod key;
mod open_loop;
mod runner;

use std::collections::BTreeSet;

use foldhash::HashMap;
use recurra::Precision;
use recurra_kernels::Target;

use self::cache::{PlanCache, Site};
use self::key::Key;
pub(crate) use self::runner::Runner;
use super::Graph;
use super::ir::{Block, Id};
use super::op::Flow;
use super::operators::obstacle;
use super::program::Program;
use super::tensor::Tensor;
use super::trace::{Answer, Planner, Question, Value};
use crate::Result;

/// About what a step holds.
const STEP_BYTES: u64 = 1 << 10;

/// A graph, and the plans that all its sessions share.
pub(crate) struct Planned {
    pub(crate) graph: Graph,
    pub(crate) target: Target,
    /// That of its layers.
    pub(crate) precision: Precision,
    plans: PlanCache,
    start: Site,
}

/// It is immutable.
struct Plan {
    site: Site,
    /// About how many it holds, in its steps and in the constants that it computed.
    bytes: u64,
    key: Key,
    program: Program,
    /// The arguments that it is given. Its outputs come next.
    arguments: usize,
    end: End,
}

enum End {
    /// The block's results. Their tensors are the program's outputs, in order.
    Results(Vec<Value>),
    Pause(Box<Pause>),
}

/// The program's outputs are what the rest needs. After those come the values that are asked for, or a loop's turn and
/// what it carries.
struct Pause {
    question: Question,
    rest: Start,
    /// Where the plans of the rest begin, and those of a loop's body.
    after: Site,
    body: Site,
}

/// The place in a block where a plan begins.
#[derive(Clone)]
struct Start {
    node: usize,
    /// They are constants and arguments.
    values: HashMap<Id, Value>,
    /// Those to the questions that this node has asked so far.
    answers: Vec<Answer>,
    arguments: usize,
}

impl Planned {
    pub(crate) fn new(graph: Graph, target: Target, precision: Precision) -> Self {
        Self { graph, target, precision, plans: PlanCache::default(), start: Site::default() }
    }

    pub(crate) fn planner(&self) -> Planner {
        Planner::new(self.target, self.precision.clone())
    }

    pub(crate) fn check_operators(&self) -> Result<()> {
        if self.graph.body.nodes.iter().any(|node| obstacle(node).is_some()) {
            Err(self.graph.cannot_run())
        } else {
            Ok(())
        }
    }

    fn plan(&self, block: &Block, start: Start, site: Site, key: Key) -> Result<Plan> {
        let (mut planner, arguments) = (self.planner(), start.arguments);
        (planner.values, planner.variables) = (start.values, arguments);
        planner.answers.extend(start.answers.iter().cloned());
        let mut nodes = block.nodes.iter().enumerate().skip(start.node);
        let failure = nodes.find_map(|(index, node)| Some((index, planner.define(&self.graph, node).err()?)));
        let (outputs, end) = match failure {
            None => {
                let results =
                    block.outputs.iter().map(|&id| planner.value(&self.graph, id)).collect::<Result<Vec<_>>>()?;
                (results.iter().flat_map(Value::tensors).cloned().collect(), End::Results(results))
            }
            Some((node, error)) => {
                let question = planner.question.take().ok_or(error)?;
                let answers = if node == start.node { start.answers } else { Vec::new() };
                let values = live_values(block, node, std::mem::take(&mut planner.values));
                pause(question, Start { node, values, answers, arguments })?
            }
        };
        let ops = planner.take_ops();
        let bytes = planner.allowance.spent().saturating_add(STEP_BYTES * (1 + ops.len() as u64));
        let program = Program::single(Flow::new(ops, outputs), self.target);
        Ok(Plan { site, bytes, key, program, arguments, end })
    }
}

/// Those of the `values` that the nodes from `first` on, or the block's outputs, read.
fn live_values(block: &Block, first: usize, mut values: HashMap<Id, Value>) -> HashMap<Id, Value> {
    let read = block.nodes[first..].iter().flat_map(|node| node.inputs.iter().copied().chain(node.captures()));
    let read = BTreeSet::from_iter(read.chain(block.outputs.iter().copied()));
    values.retain(|id, _| read.contains(id));
    values
}

/// Makes the results that are still needed outputs of the plan so far, and arguments of the `rest`.
fn pause(mut question: Question, mut rest: Start) -> Result<(Vec<Tensor>, End)> {
    let (first, mut outputs) = (rest.arguments, Vec::<Tensor>::new());
    let (outer, asked) = match &mut question {
        Question::Values(tensor) => (&mut [][..], vec![tensor.clone()]),
        Question::Loop(open) => {
            let carried = open.carried.iter().flat_map(Value::tensors).cloned();
            (&mut open.outer[..], [Tensor::scalar(0_i64)].into_iter().chain(carried).collect())
        }
    };
    let values = rest.values.values_mut().chain(outer.iter_mut().map(|(_, value)| value));
    for view in
        values.flat_map(Value::tensors_mut).filter(|view| view.as_variable().is_some_and(|own| own.number >= first))
    {
        // It keeps its layout.
        let order = view.order();
        let (permuted, stored) = (view.permute(&order), view.permute(&order).compact());
        let index = outputs.iter().position(|other| other.is_same(&stored)).unwrap_or(outputs.len());
        *view =
            Tensor::variable(view.ty, first + index, 0, &stored.shape)?.broadcast(&permuted.shape)?.unpermute(&order);
        outputs.extend((index == outputs.len()).then_some(stored));
    }
    rest.arguments += outputs.len();
    outputs.extend(asked);
    let (after, body) = Default::default();
    Ok((outputs, End::Pause(Box::new(Pause { question, rest, after, body }))))
}
