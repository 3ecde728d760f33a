//! The few kinds of work that all operators come down to, on views of known shapes.
//!
//! The views of an op all begin with the same *outer* axes, and it does the same thing at each place along those. So
//! an op is batched by adding an outer axis, and made to serve one step of a stream by taking one away. Neither needs
//! to know the operator. A convolution is a product on a view whose windows overlap.

mod flow;
mod tap;

use std::sync::Arc;

use foldhash::HashMap;
use recurra::Padding;
use recurra_kernels::{Function, Instruction, PackedDense, Target, Unary};

pub(crate) use self::flow::{Carry, Flow, Loop};
pub(crate) use self::tap::{Reach, Tap};
use super::kernel::Kernel;
use super::tensor::{Tensor, Variable};
use crate::recurrent::Recurrent;

#[derive(Clone)]
pub(crate) struct Op {
    /// The node that it came from, for errors.
    pub(crate) label: Arc<str>,
    pub(crate) kind: Kind,
    /// The number of outer axes.
    pub(crate) outer: usize,
    pub(crate) reads: Vec<Tensor>,
    /// Together they cover its results, which no other op writes.
    pub(crate) writes: Vec<Tensor>,
    /// In a stream, the clock whose steps it takes.
    pub(crate) clock: usize,
}

#[derive(Clone)]
#[allow(clippy::large_enum_variant, reason = "ops are few, and last only while a plan is made")]
pub(crate) enum Kind {
    /// Each read goes to the write of its shape, in order. It has no outer axes.
    Copy,
    /// A fold has one more axis to read than to write.
    Function(Function),
    /// A chain of those. The outer axes are its rows, and each write is the result of the instruction that is listed.
    Fused(Arc<[Instruction]>, Vec<usize>),
    /// From `[outer.., taps.., channels]` to `[outer.., outputs]`. Each group of channels has a layer.
    Product(Arc<[Arc<PackedDense>]>),
    /// It writes `[N, T, outputs]`, and then `h` and any `c` as `[N, slots, size]`.
    Recur(Recurrence),
    /// It has no outer axes.
    Loop(Arc<Loop>),
    /// It has no outer axes, and only a stream has any.
    Tap(Arc<Tap>),
    Other(Meaning, Arc<Compile>),
}

/// Makes the kernel of an op, given that op with a first outer axis for its tokens.
pub(crate) type Compile = dyn Fn(&Op, Target) -> Kernel + Send + Sync;

/// What some ops compute, for those who rewrite them.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Meaning {
    Unknown,
    /// It reads one value along its first operand's inner axis for each that it writes.
    Lookup,
    Not,
    /// Each place along its outer axes is a row of a product, whose weights take so many words.
    Product {
        weights: usize,
    },
    /// It runs some other ops, a few lines at a time.
    Bands,
    /// A flag as the float 0 or 1.
    Indicator,
    /// Along its one inner axis, from the start.
    RunningSum {
        is_exclusive: bool,
    },
}

/// A call of a recurrent layer. It reads `x` as `[N, T, inputs]`, and the others at these places.
#[derive(Clone)]
pub(crate) struct Recurrence {
    pub(crate) layer: Recurrent,
    pub(crate) padding: Padding,
    /// `[N]`.
    pub(crate) lengths: Option<usize>,
    /// Whether a row of length 0 ends with zeros, as in ONNX Runtime, and not with its initial state.
    pub(crate) clears_empty_rows: bool,
    /// Each is `[N, T]`.
    pub(crate) mask: Option<usize>,
    pub(crate) attention: Option<usize>,
    /// `h` and `c`.
    pub(crate) states: [Option<usize>; 2],
    /// In a stream, the initial states of a file that stores one for each of its rows.
    pub(crate) stored: Box<[Option<Tensor>; 2]>,
}

impl Op {
    pub(crate) fn new(kind: Kind, outer: usize, reads: Vec<Tensor>, writes: Vec<Tensor>) -> Self {
        Self { label: "".into(), kind, outer, reads, writes, clock: 0 }
    }

    pub(crate) fn copy(from: Tensor, to: Tensor) -> Self {
        Self::new(Kind::Copy, 0, vec![from], vec![to])
    }

    /// One that `compile` knows how to run.
    pub(crate) fn other(
        outer: usize,
        reads: Vec<Tensor>,
        writes: Vec<Tensor>,
        compile: impl Fn(&Self, Target) -> Kernel + Send + Sync + 'static,
    ) -> Self {
        Self::new(Kind::Other(Meaning::Unknown, Arc::new(compile)), outer, reads, writes)
    }

    pub(crate) fn meaning(mut self, meaning: Meaning) -> Self {
        if let Kind::Other(own, _) = &mut self.kind {
            *own = meaning;
        }
        self
    }

    /// The variables that it reads, once for each use.
    pub(crate) fn operands(&self) -> impl Iterator<Item = Variable> {
        self.reads.iter().filter_map(Tensor::as_variable)
    }

    /// The variables that it writes, once each.
    pub(crate) fn results(&self) -> impl Iterator<Item = Variable> {
        let count = if matches!(self.kind, Kind::Copy) { 1 } else { usize::MAX };
        self.writes.iter().take(count).filter_map(Tensor::as_variable)
    }

    /// The words of its weights, if it is a product.
    pub(crate) fn weights(&self) -> Option<usize> {
        match &self.kind {
            Kind::Product(layers) => Some(layers.len() * layers[0].inputs() * layers[0].outputs()),
            Kind::Other(Meaning::Product { weights }, _) => Some(*weights),
            _ => None,
        }
    }

    /// Whether it is pointwise, and takes less time than storing its result and reading that back from beyond L1.
    pub(crate) fn is_cheap(&self) -> bool {
        let Kind::Function(function) = self.kind else { return false };
        matches!(function, Function::Zip(_) | Function::Select | Function::Map(Unary::Clip(..) | Unary::Abs))
    }

    pub(crate) fn outer_shape(&self) -> &[usize] {
        &self.writes[0].shape[..self.outer]
    }
}

/// Dense tensors that take the place of some variables.
#[derive(Default)]
pub(crate) struct Substitution(HashMap<Variable, Tensor>);

impl Substitution {
    pub(crate) fn insert(&mut self, variable: Option<Variable>, tensor: Tensor) {
        self.0.extend(variable.map(|variable| (variable, tensor)));
    }

    pub(crate) fn apply(&self, view: &mut Tensor) {
        while let Some(tensor) = view.as_variable().and_then(|variable| self.0.get(&variable)) {
            *view = view.moved_to(tensor);
        }
    }
}
