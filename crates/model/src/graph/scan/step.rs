//! A traced step and its derivative as one graph, and what its values stand for.

use crate::Result;
use crate::graph::Graph;
use crate::graph::builder::Builder;
use crate::graph::ir::{Id, Setting, ints};
use crate::graph::tensor::Tensor;

/// The nodes of a step, and of its vector-Jacobian product. All its inputs and results are floats.
pub struct StepGraph {
    builder: Builder,
    /// The shape of each input.
    pub(super) inputs: Vec<(Id, Vec<usize>)>,
}

/// A setting of a node.
pub enum Attribute {
    /// One integer.
    Int(i64),
    /// One float.
    Float(f32),
    /// Several integers.
    Ints(Vec<i64>),
    /// A string.
    Text(String),
}

/// The values that one pass through time takes and gives.
#[derive(Default)]
pub struct PassPorts {
    /// Inputs that are new in each step.
    pub scanned: Vec<Id>,
    /// Each input that the step before gave, and the result that the next step gets for it.
    pub carried: Vec<[Id; 2]>,
    /// Results that are stacked.
    pub outputs: Vec<Id>,
    /// Results that are summed over all steps.
    pub totals: Vec<Term>,
}

/// What one step adds to a total.
pub enum Term {
    /// The rows of a matrix of `[K, N]`, or of the product of two such, value by value. The total is `[N]`.
    Rows(Id, Option<Id>),
    /// The outer products of the rows of `[K, G, M]` and `[K, G, N]`, in each group. The total is `[G, M, N]`.
    Outer(Id, Id),
}

impl Default for StepGraph {
    fn default() -> Self {
        Self { builder: Builder::new(), inputs: Vec::new() }
    }
}

impl StepGraph {
    /// Adds an input. One that no pass lists is the same in all steps.
    pub fn input(&mut self, shape: Vec<usize>) -> Id {
        let id = self.builder.fresh();
        self.inputs.push((id, shape));
        id
    }

    /// Adds a constant number.
    pub fn number(&mut self, value: f32) -> Id {
        self.builder.constant(Tensor::scalar(value))
    }

    /// Adds a constant vector, such as a shape.
    pub fn integers(&mut self, values: Vec<i64>) -> Result<Id> {
        Ok(self.builder.constant(Tensor::of(&[values.len()], values)?))
    }

    /// Adds a node of one result.
    pub fn node(&mut self, operator: &str, inputs: &[Id], attributes: Vec<(&str, Attribute)>) -> Id {
        let setting = |attribute| match attribute {
            Attribute::Int(value) => Setting::Int(value),
            Attribute::Float(value) => Setting::Float(value),
            Attribute::Ints(values) => ints(&values),
            Attribute::Text(text) => Setting::Text(text),
        };
        self.builder.node(
            operator,
            inputs,
            &Vec::from_iter(attributes.into_iter().map(|(name, own)| (name, setting(own)))),
        )
    }

    pub(super) fn graph(&self) -> &Graph {
        &self.builder.graph
    }
}
