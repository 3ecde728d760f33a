//! Loads recurrent model files and runs them on [`recurra`].
//!
//! A [`Model`] is a file's weights, packed once and immutable. A [`Session`] runs it over whole named [`Array`]s,
//! and can [feed](Session::with_feedback) outputs back to inputs. A [`ModelStream`] runs any model that is causal along
//! time block by block, carrying state and allocating nothing.
//!
//! Files are recognised by content: ONNX graphs, Keras models, PyTorch checkpoints (also as safetensors or JSON), and
//! the amp models of Neural Amp Modeler, RTNeural, AIDA-X and GuitarML. [`Model::with_precision`] gives one in bf16,
//! f16 or int8, and [`Model::save`] writes it to a `.recurra` file, which loads as it is.
//!
//! ```
//! use recurra_model::{Array, LoadOptions, Model};
//!
//! let file = br#"{"weight_ih_l0": [[1.0]], "weight_hh_l0": [[1.0]]}"#;
//! let model = Model::from_bytes(file, &LoadOptions::new().with_tanh(true))?;
//!
//! let input = Array::from_f32([2], vec![1.0, 1.0])?;
//! let mut session = model.session(1);
//! let (name, whole) = &session.run(&[("input", &input)])?[0];
//! assert_eq!((name.as_str(), whole.shape()), ("output", &[2, 1][..]));
//!
//! let mut stream = model.stream(1)?;
//! let mut pieces = [0.0; 2];
//! stream.process(&[1.0], &mut pieces[..1])?;
//! stream.process(&[1.0], &mut pieces[1..])?;
//! assert_eq!(whole.as_f32(), Some(&pieces[..]));
//! # Ok::<(), recurra_model::Error>(())
//! ```

// What only a feature that is left out would call is dropped by the linker.
#![cfg_attr(
    not(all(
        feature = "amp",
        feature = "keras",
        feature = "onnx",
        feature = "packed",
        feature = "pytorch",
        feature = "resample",
        feature = "tflite"
    )),
    allow(dead_code, unused_imports)
)]

// Each group may use those above it.
mod text;

mod error;

mod array;
mod limits;
mod options;

mod encoding;
mod file;
mod framing;
mod layer_info;
mod port;
mod sequence;

mod inputs;
mod recurrent;

mod graph;

mod network;

mod formats;

mod model;

mod calibration;
mod stream;

mod session;

// WebAssembly has no clock.
#[cfg(not(target_family = "wasm"))]
mod tuning;

pub use array::view::ArrayView;
pub use array::{Array, ElementType};
#[doc(hidden)] // for the front ends
pub use encoding::narrow;
pub use error::{Error, Result};
#[doc(hidden)]
pub use file::{draft_beside, spare};
pub use framing::Framing;
#[doc(hidden)] // for the program
pub use framing::RATE_INPUTS;
pub use graph::kernel::StepProfile;
#[doc(hidden)] // for the Python package
pub use graph::scan::{Attribute, PassPorts, Scan, ScanArrays, ScanMemory, StepGraph, Term};
pub use layer_info::LayerInfo;
pub use model::Model;
pub use options::LoadOptions;
#[doc(hidden)] // for the program
pub use options::Question;
pub use port::{Dim, Port};
pub use sequence::SequencePort;
pub use session::Session;
pub use stream::{ModelStream, StreamState};
#[doc(hidden)] // for the front ends
pub use text::Printable;
#[cfg(not(target_family = "wasm"))]
pub use tuning::{LayerType, Tuning};

/// The version of the library.
pub const VERSION: &str = env!("CARGO_PKG_VERSION");
