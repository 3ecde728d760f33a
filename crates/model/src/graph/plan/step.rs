//! One step of a plan, and the memory that it sees.

use std::sync::Arc;

use bytemuck::cast_slice;
use recurra::Workspace;

use crate::Result;
use crate::graph::element::Word;
use crate::graph::tensor::{Storage, Tensor};
use crate::inputs::Inputs;

/// Fills its result, which it is given as `f32` whatever its type.
pub(super) type Action = Box<dyn Fn(&mut [f32], StepContext) -> Result<()> + Send + Sync>;

/// Each step writes one result and reads only others, so splitting the arena around it needs no `unsafe`.
pub(super) struct Step {
    /// The node that it came from, for errors.
    pub(super) label: Arc<str>,
    pub(super) reads: Vec<Operand>,
    /// Where its result starts in the arena, once that is laid out.
    pub(super) start: usize,
    /// The size of its result and of its scratch, in `f32`.
    pub(super) len: usize,
    pub(super) scratch: usize,
    pub(super) flops: u64,
    pub(super) action: Action,
}

/// Where a tensor starts.
pub(super) struct Operand {
    pub(super) storage: Storage,
    offset: usize,
}

impl From<&Tensor> for Operand {
    fn from(tensor: &Tensor) -> Self {
        Self { storage: tensor.storage.clone(), offset: tensor.offset }
    }
}

/// What a step has besides its result.
pub(crate) struct StepContext<'a> {
    pub(crate) reads: Reads<'a>,
    pub(crate) scratch: &'a mut [f32],
    pub(crate) engine: &'a mut Engine,
}

/// What recurrent steps keep from call to call, so as not to allocate.
#[derive(Default)]
pub(crate) struct Engine {
    pub(crate) workspace: Workspace<'static>,
    pub(crate) lengths: Vec<usize>,
    pub(crate) mask: Vec<bool>,
}

/// A step's operands.
#[derive(Clone, Copy)]
pub(crate) struct Reads<'a> {
    pub(super) operands: &'a [Operand],
    pub(super) inputs: Inputs<'a>,
    /// The arena up to the step's result, and from the given place after it.
    pub(super) below: &'a [f32],
    pub(super) above: (usize, &'a [f32]),
}

impl<'a> Reads<'a> {
    /// The values from the start of an operand on.
    #[inline]
    pub(crate) fn get<T: Word>(self, index: usize) -> &'a [T] {
        let Operand { storage, offset } = &self.operands[index];
        let values = match *storage {
            Storage::Constant(ref array) => T::of(array.view()),
            Storage::Input(ref name) => T::of(self.inputs.get(name).expect("the plan is for these inputs")),
            Storage::Arena(start) if start < self.below.len() => cast_slice(&self.below[start..]),
            Storage::Arena(start) => cast_slice(&self.above.1[start - self.above.0..]),
        };
        &values[*offset..]
    }
}
