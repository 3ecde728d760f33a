//! The walk itself, and the folding of what is constant.

use std::collections::VecDeque;
use std::sync::Arc;

use foldhash::HashMap;
use recurra::Precision;
use recurra_kernels::{Buffer, Target};

use super::codes::Provenance;
use super::looping::Level;
use super::{Answer, Question, Value};
use crate::array::zeros;
use crate::graph::Graph;
use crate::graph::element::{Type, Word};
use crate::graph::ir::{ABSENT, Block, Id, Node};
use crate::graph::kernel::{Engine, Kernel};
use crate::graph::op::{Flow, Kind, Meaning, Op};
use crate::graph::operators::{self, NodeCall};
use crate::graph::program::{Chunk, Program};
use crate::graph::tensor::{Storage, Tensor, Variable};
use crate::limits::Allowance;
use crate::{Array, Error, Result};

const CONSTANTS: &str = "the graph's constants";
/// An op on so few values, as arithmetic on shapes has, is folded without a program.
const FEW_WORDS: usize = 64;

/// Operators have one implementation, which folds constants and makes plans alike: see [`Planner::emit_all`].
pub(crate) struct Planner {
    pub(crate) target: Target,
    /// That of the weights which are packed only now.
    pub(crate) precision: Precision,
    /// For the constants that it computes.
    pub(crate) allowance: Allowance,
    /// Whether its ops will be made a stream, and so should not depend on the length where they need not.
    pub(crate) is_for_stream: bool,
    pub(crate) values: HashMap<Id, Value>,
    /// The number of the next variable.
    pub(crate) variables: usize,
    /// What only a run can tell. Planning has then failed, and goes on once that is among the `answers`.
    pub(crate) question: Option<Question>,
    pub(crate) answers: VecDeque<Answer>,
    /// The ops outside all loops, and then those of each loop that is being planned.
    pub(super) levels: Vec<Level>,
    /// Where ops go instead, while they are planned [apart](Planner::apart).
    diverted: Option<Vec<Op>>,
    pub(crate) label: Arc<str>,
    pub(super) provenance: Provenance,
}

impl Planner {
    pub(crate) fn new(target: Target, precision: Precision) -> Self {
        Self {
            target,
            precision,
            allowance: Allowance::unlimited(),
            is_for_stream: false,
            values: HashMap::default(),
            variables: 0,
            question: None,
            answers: VecDeque::new(),
            levels: vec![Level::default()],
            diverted: None,
            label: "".into(),
            provenance: Provenance::default(),
        }
    }

    /// The ops so far.
    pub(crate) fn take_ops(&mut self) -> Vec<Op> {
        std::mem::take(&mut self.levels[0].ops)
    }

    /// Has `plan` emit ops that join no loop, and gives them to the caller.
    pub(crate) fn apart<T>(&mut self, plan: impl FnOnce(&mut Self) -> Result<T>) -> Result<(T, Vec<Op>)> {
        let outer = self.diverted.replace(Vec::new());
        let outcome = plan(self);
        let ops = std::mem::replace(&mut self.diverted, outer).unwrap_or_default();
        Ok((outcome?, ops))
    }

    /// All of a new variable, unless the shape is empty.
    pub(crate) fn variable(&mut self, ty: Type, shape: &[usize]) -> Result<Tensor> {
        self.variable_in(0, ty, shape)
    }

    pub(super) fn variable_in(&mut self, depth: usize, ty: Type, shape: &[usize]) -> Result<Tensor> {
        self.variables += 1;
        Tensor::variable(ty, self.variables - 1, depth, shape)
    }

    /// [`Planner::emit_all`] for an op that writes one view.
    pub(crate) fn emit(&mut self, op: Op) -> Result<Tensor> {
        Ok(self.emit_all(op)?.swap_remove(0))
    }

    /// Runs `op` now if it reads only constants, and else adds it to the innermost loop that it depends on. Returns
    /// its writes, as views of what it gave.
    pub(crate) fn emit_all(&mut self, mut op: Op) -> Result<Vec<Tensor>> {
        if op.writes.iter().all(|view| view.len() == 0) {
            return Ok(op.writes);
        }
        if op.reads.iter().all(Tensor::is_constant) {
            return self.fold(op);
        }
        op.reads.iter_mut().try_for_each(|view| self.spell_out_turn(view))?;
        let depth = op.reads.iter().map(Tensor::depth).max().unwrap_or(0);
        for view in &mut op.writes {
            if let Storage::Variable(variable) = &mut view.storage {
                variable.depth = depth;
            }
        }
        let writes = op.writes.clone();
        let ops = self.diverted.as_mut().unwrap_or_else(|| &mut self.levels[depth].ops);
        ops.push(Op { label: self.label.clone(), ..op });
        Ok(writes)
    }

    fn fold(&mut self, op: Op) -> Result<Vec<Tensor>> {
        let (mut writes, results) = (op.writes.clone(), Vec::from_iter(op.results()));
        let words = results.iter().map(|result| result.len * result.width()).sum();
        self.allowance.spend_on::<f32>(CONSTANTS, words)?;
        // A broadcast operand takes no memory, but it does take time.
        let skips = matches!(op.kind, Kind::Other(Meaning::Lookup, _));
        let read = op.reads.iter().map(|view| if skips { view.compact().len() } else { view.len() } as u64);
        let turns = if let Kind::Loop(all) = &op.kind { all.turns as u64 * 1024 } else { 0 };
        self.allowance.spend_time(CONSTANTS, read.fold(turns, u64::saturating_add).saturating_mul(4))?;

        if words <= FEW_WORDS
            && results.len() == 1
            && matches!(op.kind, Kind::Copy | Kind::Other(..))
            && op.reads.iter().all(|view| view.len() <= FEW_WORDS)
        {
            let storage = Storage::Constant(Arc::new(Kernel::evaluate(op, results[0], self.target)?));
            writes.iter_mut().for_each(|view| view.storage = storage.clone());
            return Ok(writes);
        }
        let outputs = results.iter().copied().map(Variable::whole).collect();
        let (program, mut memory) = (Program::single(Flow::new(vec![op], outputs), self.target), Buffer::default());
        self.allowance.spend_time(CONSTANTS, program.flops() / 8)?;
        let spent = self.allowance.spent();
        self.allowance.spend_on::<f32>(CONSTANTS, program.memory_len())?;
        program.provide(&mut memory)?;
        program.run(Chunk::SINGLE, &mut [], &mut program.frame(&[], &mut memory, &mut Engine::default()))?;
        self.allowance.rewind(spent);
        for (result, output) in results.into_iter().zip(&program.outputs) {
            let mut array = Array::empty();
            output.export(&[], &memory, &mut array, &mut Engine::default())?;
            let storage = Storage::Constant(Arc::new(array));
            let views = writes.iter_mut().filter(|view| view.as_variable() == Some(result));
            views.for_each(|view| view.storage = storage.clone());
        }
        Ok(writes)
    }

    /// The values of a tensor that decides shapes, branches or weights. `T` is the word of its type.
    pub(crate) fn known<T: Word>(&mut self, tensor: &Tensor) -> Result<Vec<T>> {
        let tensor = if tensor.is_constant() { tensor.clone() } else { self.ask_values(tensor)? };
        let tensor = self.contiguous(&tensor)?;
        let Storage::Constant(array) = &tensor.storage else { unreachable!("a copy of a constant is folded") };
        self.allowance.spend_on::<T>(CONSTANTS, tensor.len())?;
        let mut values = zeros(&tensor.shape)?;
        values.copy_from_slice(&T::of(array.view())[tensor.offset..][..tensor.len()]);
        Ok(values)
    }

    pub(crate) fn ints(&mut self, tensor: &Tensor) -> Result<Vec<i64>> {
        self.known(tensor.expect_integers()?)
    }

    pub(crate) fn floats(&mut self, tensor: &Tensor) -> Result<Vec<f32>> {
        self.known(tensor.expect_type(Type::Float)?)
    }

    /// The one value of a tensor of integers.
    pub(crate) fn int(&mut self, tensor: &Tensor) -> Result<i64> {
        self.reshape(tensor, &[])?;
        Ok(self.ints(tensor)?[0])
    }

    /// The one value of a tensor of floats.
    pub(crate) fn float(&mut self, tensor: &Tensor) -> Result<f32> {
        self.reshape(tensor, &[])?;
        Ok(self.floats(tensor)?[0])
    }

    pub(crate) fn block(&mut self, graph: &Graph, block: &Block) -> Result<Vec<Value>> {
        block.nodes.iter().try_for_each(|node| self.define(graph, node))?;
        block.outputs.iter().map(|&id| self.value(graph, id)).collect()
    }

    /// Plans a node, and keeps its results for those that read them.
    pub(crate) fn define(&mut self, graph: &Graph, node: &Node) -> Result<()> {
        let results = self.node(graph, node)?;
        self.name(&node.outputs, results);
        Ok(())
    }

    /// Keeps each of the `values` under its number, unless it is left out.
    pub(super) fn name(&mut self, ids: &[Id], values: impl IntoIterator<Item = Value>) {
        self.values.extend(ids.iter().copied().zip(values).filter(|&(id, _)| id != ABSENT));
    }

    /// The results of a node, up to the last that is used.
    pub(crate) fn node(&mut self, graph: &Graph, node: &Node) -> Result<Vec<Value>> {
        let label: Arc<str> = node.label().into();
        let inputs = node.inputs.iter().map(|&id| self.value(graph, id)).collect::<Result<_>>();
        let call = NodeCall { graph, node, inputs: inputs.map_err(|error| error.within(&label))? };
        let outer = std::mem::replace(&mut self.label, label.clone());
        let results =
            if operators::has_late_weights(&call) { self.pack_late(&call) } else { operators::lower(self, &call) };
        self.label = outer;
        results.map_err(|error| error.within(label))
    }

    pub(crate) fn value(&self, graph: &Graph, id: Id) -> Result<Value> {
        if id == ABSENT {
            return Ok(Value::Absent);
        }
        let value = self.values.get(&id).cloned().or_else(|| graph.constants.get(&id).cloned().map(Value::Tensor));
        value.ok_or_else(|| Error::missing(format_args!("value {id} of the graph")))
    }
}
