//! Loading and describing models.

use std::ffi::{CStr, CString, c_char, c_void};
use std::ptr;

use recurra_model::{LoadOptions, Model};

use crate::array::{OwnedPort, RecurraPort};
use crate::pointer::{create, free, optional_text, slice, text};
use crate::status::{RecurraStatus, Result, c_string, check_reserved};

/// Packed weights, which never change.
pub struct RecurraModel {
    pub(crate) model: Model,
    inputs: Vec<OwnedPort>,
    outputs: Vec<OwnedPort>,
    /// Keys and values.
    metadata: Vec<[CString; 2]>,
    format: CString,
    warnings: CString,
}

impl RecurraModel {
    pub(crate) fn new(model: Model) -> Self {
        Self {
            inputs: model.inputs().iter().map(OwnedPort::of).collect(),
            outputs: model.outputs().iter().map(OwnedPort::of).collect(),
            metadata: model.metadata().iter().map(|(key, value)| [c_string(key), c_string(value)]).collect(),
            format: c_string(model.format()),
            warnings: c_string(&model.warnings().join("\n")),
            model,
        }
    }
}

/// How to load a file. Zeros are the defaults. A load that needs one of these fails, with a message that names it.
#[repr(C)]
pub struct RecurraOptions {
    /// Optional: "f32", "f16", "bf32", "bf16", "bf16-cell" or "int8".
    pub dtype: *const c_char,
    /// Optional: runs one recurrent stack alone, by the start of its keys in a checkpoint or by its name in a graph.
    pub prefix: *const c_char,
    /// A state dict's plain RNN was built with ReLU, which it does not record.
    pub relu: bool,
    /// Optional: for a Keras file of weights alone, the text of the model's `to_json()`.
    pub architecture: *const c_char,
    /// Optional: without that, how its recurrent layer was built: "defaults", or such as "activation=relu".
    pub keras_options: *const c_char,
    /// Optional: the back end to follow where Keras 3's differ: "tensorflow", "jax", "torch" or "numpy".
    pub keras_backend: *const c_char,
    /// Optional: the version of Keras to follow where they differ, such as "3.10".
    pub keras_version: *const c_char,
    /// A state dict's plain RNN was built with tanh, which is PyTorch's default.
    pub tanh: bool,
    /// A state dict's stack takes and gives its rows first in a session.
    pub batch_first: bool,
    /// Zeros: room for later options.
    pub reserved: [usize; 3],
}

// New options take the place of reserved words.
const _: () = assert!(size_of::<RecurraOptions>() == 11 * size_of::<usize>());

unsafe fn load(
    options: *const RecurraOptions,
    load: impl FnOnce(&LoadOptions) -> recurra_model::Result<Model>,
) -> Result<RecurraModel> {
    // SAFETY: the header's contract.
    let [given] = (unsafe { slice("the options", options, usize::from(!options.is_null()))? }) else {
        return Ok(RecurraModel::new(load(&LoadOptions::new())?));
    };
    check_reserved("the options", &given.reserved)?;
    let mut options =
        LoadOptions::new().with_relu(given.relu).with_tanh(given.tanh).with_batch_first(given.batch_first);
    let texts: [(_, _, fn(_, &str) -> _); 6] = [
        ("the dtype", given.dtype, LoadOptions::with_dtype_named),
        ("the prefix", given.prefix, LoadOptions::with_prefix),
        ("the architecture", given.architecture, |options, json| options.with_architecture(json)),
        ("the Keras options", given.keras_options, LoadOptions::with_keras_options),
        ("the Keras back end", given.keras_backend, LoadOptions::with_keras_backend),
        ("the Keras version", given.keras_version, LoadOptions::with_keras_version),
    ];
    for (what, text, set) in texts {
        // SAFETY: the header's contract.
        options = unsafe { optional_text(what, text)? }.into_iter().fold(options, set);
    }
    Ok(RecurraModel::new(load(&options)?))
}

/// Loads a model file of any format. `options` is optional.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn recurra_model_open(
    path: *const c_char,
    options: *const RecurraOptions,
    model: *mut *mut RecurraModel,
) -> RecurraStatus {
    // SAFETY: the header's contract.
    unsafe {
        create(model, || {
            let path = text("the path", path)?;
            load(options, |options| Model::open(path, options))
        })
    }
}

/// Loads the contents of a model file, which are not needed afterwards. `options` is optional.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn recurra_model_from_bytes(
    bytes: *const c_void,
    length: usize,
    options: *const RecurraOptions,
    model: *mut *mut RecurraModel,
) -> RecurraStatus {
    // SAFETY: the header's contract.
    unsafe {
        create(model, || {
            let bytes = slice("the bytes", bytes.cast(), length)?;
            load(options, |options| Model::from_bytes(bytes, options))
        })
    }
}

/// The rate that it runs at, in hertz, or 0 if its file does not say and its format has no usual one.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn recurra_model_sample_rate(model: *const RecurraModel) -> f64 {
    // SAFETY: the header's contract.
    unsafe { model.as_ref() }.and_then(|model| model.model.sample_rate()).unwrap_or(0.0)
}

/// What the user should know about the load, such as tensors that are not run: a line for each, or "". Like all that
/// describes a model below, it lasts as long as the model.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn recurra_model_warnings(model: *const RecurraModel) -> *const c_char {
    // SAFETY: the header's contract.
    unsafe { model.as_ref() }.map_or(c"", |model| &model.warnings).as_ptr()
}

/// Its file's format, such as "onnx" or "nam".
#[unsafe(no_mangle)]
pub unsafe extern "C" fn recurra_model_format(model: *const RecurraModel) -> *const c_char {
    // SAFETY: the header's contract.
    unsafe { model.as_ref() }.map_or(c"", |model| &model.format).as_ptr()
}

/// Whether it models an amplifier or a pedal: its first input is audio, and any others are knobs.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn recurra_model_is_amp(model: *const RecurraModel) -> bool {
    // SAFETY: the header's contract.
    unsafe { model.as_ref() }.is_some_and(|model| model.model.is_amp())
}

/// An input's name, type and shape, or null after the last.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn recurra_model_input(model: *const RecurraModel, index: usize) -> *const RecurraPort {
    // SAFETY: the header's contract.
    OwnedPort::pick(unsafe { model.as_ref() }.map(|model| &model.inputs[..]), index)
}

/// The name of an input, or null after the last.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn recurra_model_input_name(model: *const RecurraModel, index: usize) -> *const c_char {
    // SAFETY: the header's contract.
    unsafe { recurra_model_input(model, index).as_ref() }.map_or(ptr::null(), |port| port.name)
}

/// An output's name, type and shape, or null after the last.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn recurra_model_output(model: *const RecurraModel, index: usize) -> *const RecurraPort {
    // SAFETY: the header's contract.
    OwnedPort::pick(unsafe { model.as_ref() }.map(|model| &model.outputs[..]), index)
}

/// The name of an output, or null after the last.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn recurra_model_output_name(model: *const RecurraModel, index: usize) -> *const c_char {
    // SAFETY: the header's contract.
    unsafe { recurra_model_output(model, index).as_ref() }.map_or(ptr::null(), |port| port.name)
}

/// What its file says under this key, such as a .nam file's "loudness", or null. A value that is not text there is
/// JSON.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn recurra_model_metadata(model: *const RecurraModel, key: *const c_char) -> *const c_char {
    // SAFETY: the header's contract.
    let Some((model, key)) = (unsafe { model.as_ref().zip((!key.is_null()).then(|| CStr::from_ptr(key))) }) else {
        return ptr::null();
    };
    model.metadata.iter().find(|[own, _]| **own == *key).map_or(ptr::null(), |[_, value]| value.as_ptr())
}

/// A key of its metadata, or null after the last.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn recurra_model_metadata_key(model: *const RecurraModel, index: usize) -> *const c_char {
    // SAFETY: the header's contract.
    unsafe { model.as_ref() }.and_then(|model| model.metadata.get(index)).map_or(ptr::null(), |[key, _]| key.as_ptr())
}

/// Frees a model. Its streams and sessions keep the weights that they need.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn recurra_model_free(model: *mut RecurraModel) {
    // SAFETY: the header's contract.
    unsafe { free(model) }
}
