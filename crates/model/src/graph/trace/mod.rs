//! Walking a graph with given shapes, and collecting the ops that are left to do.
//!
//! What operators are made of is here too, as methods of the [`Planner`]. Each picks the layout of its result, and
//! leaves an [op](super::op).

pub(super) mod codes;
pub(super) mod copy;
#[cfg(feature = "operators")]
pub(super) mod fourier;
mod index;
mod late;
mod looping;
mod planner;
mod pointwise;
mod product;
mod question;
pub(crate) mod recurrent;
mod reduce;
pub(super) mod window;
pub(super) mod winograd;

pub(crate) use self::looping::LoopCall;
pub(crate) use self::planner::Planner;
pub(crate) use self::question::{Answer, OpenLoop, Question};
use super::tensor::Tensor;

/// What a node reads or gives.
#[derive(Clone)]
pub(crate) enum Value {
    /// An optional input that is left out.
    Absent,
    Tensor(Tensor),
    /// Its items, in *runs*. A run has one or more items of one shape along its first axis.
    Sequence(Vec<Tensor>),
}

impl Value {
    pub(crate) fn as_tensor(&self) -> Option<&Tensor> {
        if let Self::Tensor(tensor) = self { Some(tensor) } else { None }
    }

    /// The tensor, or the runs of the sequence.
    pub(crate) fn tensors(&self) -> &[Tensor] {
        match self {
            Self::Absent => &[],
            Self::Tensor(tensor) => std::slice::from_ref(tensor),
            Self::Sequence(runs) => runs,
        }
    }

    pub(crate) fn tensors_mut(&mut self) -> &mut [Tensor] {
        match self {
            Self::Absent => &mut [],
            Self::Tensor(tensor) => std::slice::from_mut(tensor),
            Self::Sequence(runs) => runs,
        }
    }
}
