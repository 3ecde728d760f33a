//! What `recurra.torch` calls. Tensors arrive as DLPack capsules, and results are written into tensors of PyTorch's.

mod openmp;
mod recording;
mod scan;
mod sequences;
mod stack;
mod tensor;
mod threads;
mod unpacked;

pub(crate) use recording::Recording;
pub(crate) use scan::{Scan, ScanTape, StepGraph};
pub(crate) use stack::Stack;
pub(crate) use threads::share_openmp_threads;
pub(crate) use unpacked::UnpackedStack;
