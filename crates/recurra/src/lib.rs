//! A fast engine for recurrent neural networks: RNN, LSTM, GRU and AUGRU.
//!
//! A [`Spec`] describes a stack of layers, and [`Weights`] hold its parameters as some framework lays them out.
//! [`Rnn::new`] packs the two, once, into an immutable object that any number of threads can share.
//!
//! ```
//! use recurra::{Batch, Cell, Convention, Rnn, Role, Spec, Stream, Weights};
//!
//! let spec = Spec::new(Cell::lstm(), 3, 8); // 3 inputs, 8 hidden units
//! let weights = Weights::new(Convention::PyTorch)
//!     .with(Role::Input, vec![0.1; 4 * 8 * 3]) // weight_ih_l0
//!     .with(Role::Recurrent, vec![-0.1; 4 * 8 * 8]); // weight_hh_l0
//! let rnn = Rnn::new(&spec, &weights)?;
//!
//! // Five steps of one sequence, all at once...
//! let input = [0.5; 5 * 3];
//! let (output, state) = rnn.run(&Batch::time_major(&input, 5, 1))?;
//!
//! // ...or as they arrive, with the same bits and no allocation.
//! let (mut stream, mut hidden) = (Stream::new(&rnn, 1)?, [0.0; 8]);
//! for token in input.chunks(3) {
//!     stream.process(token, &mut hidden)?;
//! }
//! assert_eq!(hidden, output[4 * 8..]);
//! assert_eq!(stream.state(), &state);
//! # Ok::<(), recurra::Error>(())
//! ```
//!
//! [`Rnn::forward`] is the general call: it takes your own output, states and [`Workspace`]. To train, have it
//! [record](Forward::record) on a [`Tape`], and call [`Rnn::backward`]: [`Backward`] shows a whole loop. For bf16, f16
//! and int8, give [`Rnn::with_options`] a [`Precision`]. A [`SingleStep`] runs one step on weights that are not packed.
//!
//! # Guarantees
//! - **Same bits.** On one instruction set and in one precision, a row's results do not depend on the batch around it,
//!   on how its sequence is cut into calls, or on the number of threads.
//! - **Real-time safe.** Once its workspace is sized, a single-threaded call that succeeds allocates nothing, locks
//!   nothing and makes no system call.
//! - **Never silently wrong.** Every option is honoured or refused by name. A call that fails has written nothing.
//!
//! On x86-64, subnormal numbers count as zero inside a call. The caller's floating-point mode has no effect on a call,
//! and is restored.
//!
//! # Notation
//! | | | | |
//! |---|---|---|---|
//! | `T` | steps | `I` | values in a token of input |
//! | `N` | rows (sequences) | `H` | hidden units |
//! | `L` | layers | `P` | values in `h`: the projection's size, or else `H` |
//! | `D` | directions | `G` | gates: 1 in an RNN, 3 in a GRU, 4 in an LSTM |

// Each module may use those above it.
mod error;

mod spec;

mod weights;

mod batch;

mod workspace;

mod schedule;

mod driver;

mod run;

mod train;

pub mod paddle;

#[doc(hidden)]
pub mod backend;

pub use batch::element::Element;
pub use batch::layout::{Batch, Padding};
pub use batch::packed_sequence::Packing;
pub use batch::state::State;
#[doc(hidden)]
pub use driver::ShortCalls;
pub use driver::training::TrainingSize;
pub use driver::training::tape::Tape;
pub use error::Error;
pub use half::bf16;
pub use recurra_cells::{Activation, CellKind, Coupling};
pub use recurra_kernels::Isa;
pub use run::calibration::Calibration;
pub use run::dense::Dense;
pub use run::forward::Forward;
pub use run::single_step::{Bias, SingleStep, StepInputs, StepOutputs};
pub use run::stream::Stream;
pub use spec::cell::Cell;
pub use spec::isa::default_isa;
pub use spec::pack_options::PackOptions;
pub use spec::precision::Precision;
pub use spec::quantization::Quantization;
pub use spec::stack::{Direction, Spec, Stacking};
pub use train::backward::Backward;
pub use train::recording::Recording;
pub use weights::convention::{Convention, Role};
pub use weights::gradients::Gradients;
pub use weights::packed::Rnn;
pub use weights::values::Weights;
pub use workspace::accelerator::Accelerator;
pub use workspace::scratch::Workspace;
