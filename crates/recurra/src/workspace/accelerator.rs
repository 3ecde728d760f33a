//! Handing calls to another device.

use std::fmt::Debug;
use std::sync::Arc;

use crate::batch::layout::{Batch, Padding};
use crate::batch::state::State;
use crate::error::Result;
use crate::weights::packed::Rnn;

/// A device that takes inference calls off the CPU. The `recurra-gpu` crate makes one, and
/// [`Workspace::with_accelerator`](crate::Workspace::with_accelerator) uses it. Clones share it.
///
/// A call that it takes is not real-time safe, has other last bits than the CPU's, and may have written some of its
/// results if the device fails.
#[derive(Clone, Debug)]
pub struct Accelerator(pub(crate) Arc<dyn Backend>);

/// What stands behind an [`Accelerator`].
#[doc(hidden)]
pub trait Backend: Debug + Send + Sync {
    /// Whether leaving recurrent work to the CPU would go against the user's choice.
    fn is_forced(&self) -> bool;

    /// Whether it wants a call. The CPU runs the others.
    fn takes(&self, rnn: &Rnn, load: Load) -> Result<bool>;

    /// Checks and runs a call that it has taken.
    fn run(&self, request: Request) -> Result<()>;
}

/// The size of a call.
#[derive(Clone, Copy, Debug)]
#[doc(hidden)]
pub struct Load {
    pub steps: usize,
    pub rows: usize,
    /// Those that the CPU could use.
    pub threads: usize,
    /// Multiply-adds for one token.
    pub token_work: usize,
}

/// The parts of a [`Forward`](crate::Forward) call, unchecked.
#[doc(hidden)]
pub struct Request<'a> {
    pub rnn: &'a Rnn,
    pub batch: &'a Batch<'a>,
    pub load: Load,
    pub padding: Padding,
    pub output_strides: Option<[usize; 2]>,
    pub state: Option<&'a mut State>,
    /// `h` and `c`.
    pub initial: [Option<&'a [f32]>; 2],
    /// The output, `h` and `c`.
    pub results: [Option<&'a mut [f32]>; 3],
}
