//! Walking a subgraph's operators, each of which adds its nodes to the graph.

use std::cell::{Cell, RefCell};
use std::collections::{HashMap, HashSet};
use std::mem::{replace, take};

use super::call::Call;
use super::flatbuffer::damaged;
use super::operators;
use super::schema::{File, Operator, Subgraph, place};
use super::variables::Variables;
use crate::graph::builder::Builder;
use crate::graph::ir::{Id, Node};
use crate::limits::Allowance;
use crate::{Error, Result};

/// The most subgraphs within each other. One that calls itself ends here too.
const MOST_DEPTH: usize = 16;
/// The most characters in a node's name.
const LONGEST_NAME: usize = 200;
const NODES: &str = "the graph of the TFLite file";

/// It is shared, so that calls which add nodes can be nested as formulas are.
pub(super) struct Importer<'a> {
    pub(super) file: &'a File<'a>,
    pub(super) allowance: &'a Allowance,
    pub(super) builder: RefCell<Builder>,
    pub(super) variables: RefCell<Variables>,
    /// The real and the imaginary part of each complex tensor.
    pub(super) complex: RefCell<HashMap<Id, [Id; 2]>>,
    /// The subgraphs that are being read.
    pub(super) depth: Cell<usize>,
    /// By subgraph and tensor, and by whether they were read as hybrid weights.
    constants: RefCell<HashMap<(usize, usize, bool), Id>>,
    /// Those of the operators so far.
    names: RefCell<HashSet<String>>,
}

/// One call of a subgraph.
pub(super) struct Scope<'a> {
    pub(super) subgraph: &'a Subgraph<'a>,
    index: usize,
    pub(super) values: RefCell<HashMap<usize, Id>>,
}

impl<'a> Importer<'a> {
    pub(super) fn new(file: &'a File<'a>, allowance: &'a Allowance) -> Self {
        let (variables, complex, depth, constants, names) = Default::default();
        Self { file, allowance, builder: RefCell::new(Builder::new()), variables, complex, depth, constants, names }
    }

    pub(super) fn subgraph(&self, index: i64) -> Result<&'a Subgraph<'a>> {
        Ok(&self.file.subgraphs[place("subgraph", index, self.file.subgraphs.len())?])
    }

    /// Adds the nodes of a subgraph that takes these `inputs`.
    pub(super) fn inline(&self, index: i64, inputs: &[Id]) -> Result<Scope<'a>> {
        let subgraph = self.subgraph(index)?;
        if subgraph.inputs.len() != inputs.len() {
            return Err(Error::invalid(
                format_args!("the inputs of subgraph {index}"),
                inputs.len(),
                subgraph.inputs.len(),
            ));
        }
        if self.depth.replace(self.depth.get() + 1) > MOST_DEPTH {
            return Err(Error::too_large(
                "nesting",
                format_args!("at most {MOST_DEPTH} subgraphs may be in each other"),
            ));
        }
        self.allowance.spend_on::<(usize, Id)>(NODES, inputs.len() + subgraph.outputs.len())?;
        let values = RefCell::new(subgraph.inputs.iter().copied().zip(inputs.iter().copied()).collect());
        let (scope, outer) = (Scope { subgraph, index: index as usize, values }, self.builder.borrow().name.clone());
        for operator in &subgraph.operators {
            let name = self.name(subgraph, operator);
            self.builder.borrow_mut().name.clone_from(&name);
            self.lower(&scope, operator, name.len())
                .map_err(|error| error.within(format_args!("the {} operator `{name}`", operator.name)))?;
        }
        self.builder.borrow_mut().name = outer;
        self.depth.update(|depth| depth - 1);
        Ok(scope)
    }

    /// [`Importer::inline`], which gives the subgraph's outputs.
    pub(super) fn call(&self, index: i64, inputs: &[Id]) -> Result<Vec<Id>> {
        let scope = self.inline(index, inputs)?;
        scope.subgraph.outputs.iter().map(|&tensor| self.value(&scope, tensor, false)).collect()
    }

    /// Gives the nodes that `build` adds, in place of adding them to the present block.
    pub(super) fn apart<T>(&self, build: impl FnOnce() -> Result<T>) -> Result<(Vec<Node>, T)> {
        let outer = take(&mut self.builder.borrow_mut().graph.body.nodes);
        let result = build()?;
        Ok((replace(&mut self.builder.borrow_mut().graph.body.nodes, outer), result))
    }

    /// An operator has no name, so it takes that of its result. That lists all that were fused, between semicolons.
    fn name(&self, subgraph: &Subgraph, operator: &Operator) -> String {
        let whole = operator.outputs.first().map_or("", |&output| &subgraph.tensors[output].name);
        let name = String::from_iter(whole.chars().take_while(|&letter| letter != ';').take(LONGEST_NAME));
        let mut names = self.names.borrow_mut();
        let name = if name.is_empty() || names.contains(&name) { format!("{name}#{}", names.len()) } else { name };
        names.insert(name.clone());
        name
    }

    fn lower(&self, scope: &Scope<'a>, operator: &'a Operator<'a>, name_len: usize) -> Result<()> {
        let spend = |nodes: usize| self.allowance.spend(NODES, nodes as u64 * (size_of::<Node>() + name_len) as u64);
        let count = || self.builder.borrow().graph.body.nodes.len();
        // Some operators add a node or two for each operand, and the others only a few.
        spend(1 + operator.inputs.len() + operator.outputs.len())?;
        let (before, results) = (count(), operators::lower(Call::new(self, scope, operator))?);
        spend(count() - before)?;
        if results.len() != operator.outputs.len() {
            return Err(Error::invalid("its outputs", results.len(), operator.outputs.len()));
        }
        for (&tensor, id) in operator.outputs.iter().zip(results) {
            let (info, stored) =
                (&scope.subgraph.tensors[tensor], self.builder.borrow().graph.constants.get(&id).cloned());
            match stored {
                // LiteRT dequantises a constant only once, so this is no more than the state's first value.
                Some(initial) if info.is_variable => self.start_state(tensor, info, initial)?,
                _ => _ = scope.values.borrow_mut().insert(tensor, id),
            }
        }
        Ok(())
    }

    /// With `is_hybrid`, a quantised constant is read as the weights of an operator on floats.
    pub(super) fn value(&self, scope: &Scope, tensor: usize, is_hybrid: bool) -> Result<Id> {
        let info = &scope.subgraph.tensors[tensor];
        let key = (scope.index, tensor, is_hybrid && info.is_quantized());
        if let Some(&id) = scope.values.borrow().get(&tensor).or(self.constants.borrow().get(&key)) {
            return Ok(id);
        }
        if info.is_variable {
            return self.read_state(tensor, info);
        }
        if !info.is_constant() {
            return Err(damaged(format_args!("tensor `{}` is read before it is written", info.name)));
        }
        let id = self.builder.borrow_mut().constant(info.read(key.2, self.allowance)?);
        self.constants.borrow_mut().insert(key, id);
        Ok(id)
    }
}
