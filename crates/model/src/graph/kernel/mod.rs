//! Ops as code. A kernel settles its loops and strides once, and leaves a closure that only runs them.
//!
//! A *token* is one step of one row of a loop or a stream. Kernels are given their op with a first axis for the most
//! tokens that a call has, and each call says how many it does have. A plan without state has one.

mod cell;
mod context;
mod copy;
mod fused;
pub(super) mod product;
mod profile;
mod recurrent;
mod threads;

use bytemuck::cast_slice_mut;
use recurra::Rnn;
use recurra_kernels::{Buffer, Target};

pub(crate) use self::cell::CellKernel;
pub(crate) use self::context::{Address, Arguments, Context, Engine, Place, Reads, Source};
pub(crate) use self::copy::{Move, SharedCopy};
pub use self::profile::StepProfile;
pub(crate) use self::profile::{Origin, Profile};
pub(crate) use self::threads::Units;
use super::element::Word;
use super::op::{Kind, Op};
use super::program;
use super::tensor::{Storage, Tensor, Variable};
use crate::{Array, Error, Result};

/// Fills the results of its tokens, which it is given as `f32` whatever their type.
type Action = Box<dyn Fn(&mut [f32], Context) -> Result<()> + Send + Sync>;

pub(crate) struct Kernel {
    pub(crate) action: Action,
    pub(crate) needs: Needs,
    /// The operations in the products of one token.
    pub(crate) flops: u64,
}

/// What must be there before a kernel runs, if it is not to allocate.
#[derive(Clone, Default)]
pub(crate) struct Needs {
    /// In `f32`. It starts on a cache line.
    pub(crate) scratch: usize,
    /// Each recurrent layer that it calls, with the most steps and rows.
    pub(crate) layers: Vec<(Rnn, [usize; 2])>,
}

impl Needs {
    pub(crate) fn include(&mut self, other: &Self) {
        self.scratch = self.scratch.max(other.scratch);
        self.layers.extend_from_slice(&other.layers);
    }
}

impl Kernel {
    /// `T` is the word of its results.
    pub(crate) fn new<T: Word>(action: impl Fn(&mut [T], Context) -> Result<()> + Send + Sync + 'static) -> Self {
        let action = Box::new(move |result: &mut [f32], context: Context| action(cast_slice_mut(result), context));
        Self { action, needs: Needs::default(), flops: 0 }
    }

    /// One whose `action` takes a token at a time.
    pub(crate) fn for_each_token(action: impl Fn(&mut [f32], Context) -> Result<()> + Send + Sync + 'static) -> Self {
        Self::new(move |result: &mut [f32], Context { tokens, reads, scratch, engine }| {
            let mut results = result.chunks_exact_mut(result.len() / tokens).enumerate();
            results.try_for_each(|(token, to)| {
                action(to, Context { tokens: 1, reads: reads.skip(token), scratch, engine })
            })
        })
    }

    pub(crate) fn with_scratch(self, scratch: usize) -> Self {
        Self { needs: Needs { scratch, ..self.needs }, ..self }
    }

    /// Each token takes as many multiply-adds as the product of `sizes`.
    pub(crate) fn with_products(self, sizes: &[usize]) -> Self {
        Self { flops: sizes.iter().fold(2_u64, |flops, &size| flops.saturating_mul(size as u64)), ..self }
    }

    /// The one `result` of an op that reads only constants, and needs no fusing.
    pub(crate) fn evaluate(mut op: Op, result: Variable, target: Target) -> Result<Array> {
        let operand = |view: &Tensor| {
            let Storage::Constant(array) = &view.storage else { unreachable!("it reads only constants") };
            (Source::Constant(array.clone()), Address { start: view.start_in_words(), ..Address::default() })
        };
        let operands = Vec::from_iter(op.reads.iter().map(operand));
        op.reads.iter_mut().chain(&mut op.writes).for_each(|view| *view = view.led_by(1, 0));
        let (kernel, mut array) = (Self::compile(&Op { outer: op.outer + 1, ..op }, target), Array::empty());
        let (place, scratch) = (Place { step: 0, rows: 1, token: 0 }, Buffer::zeroed(kernel.needs.scratch));
        let reads = Reads { operands: &operands, arguments: &[], place, below: &[], above: (0, &[]) };
        let context = Context {
            tokens: 1,
            reads,
            scratch: &mut scratch.map_err(Error::out_of_memory)?,
            engine: &mut Engine::default(),
        };
        (kernel.action)(array.overwrite_words(result.whole().ty.element_type(), &[result.len])?, context)?;
        Ok(array)
    }

    /// The op's reads start where their operands do, and its writes where they lie among the results.
    pub(crate) fn compile(op: &Op, target: Target) -> Self {
        match &op.kind {
            Kind::Copy => copy::compile(op, target),
            Kind::Function(function) => fused::fold_columns(op, *function, target),
            Kind::Fused(instructions, results) => fused::compile(op, instructions, results, target),
            Kind::Product(layers) => product::compile(op, layers.clone(), target),
            Kind::Recur(recurrence) => recurrent::compile(op, recurrence, target),
            Kind::Loop(body) => program::looping::compile(op, body, target),
            Kind::Tap(_) => unreachable!("a tap is a stage of its own"),
            Kind::Other(_, compile) => compile(op, target),
        }
    }
}
