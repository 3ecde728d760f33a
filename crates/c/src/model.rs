//! Loading and describing models.

use std::ffi::{CString, c_char, c_void};
use std::ptr;

use recurra_model::{LoadOptions, Model, Port};

use crate::pointer::{create, free, optional_text, slice, text};
use crate::status::{RecurraStatus, Result, c_string, check_reserved};

/// Packed weights, which never change.
pub struct RecurraModel {
    pub(crate) model: Model,
    inputs: Vec<CString>,
    outputs: Vec<CString>,
    warnings: CString,
}

impl RecurraModel {
    pub(crate) fn new(model: Model) -> Self {
        let names = |ports: &[Port]| ports.iter().map(|port| c_string(port.name())).collect();
        let warnings = c_string(&model.warnings().join("\n"));
        Self { inputs: names(model.inputs()), outputs: names(model.outputs()), warnings, model }
    }
}

/// How to load a file. Zeros are the defaults.
#[repr(C)]
pub struct RecurraOptions {
    /// Optional: "f32", "f16", "bf32", "bf16", "bf16-cell" or "int8".
    pub dtype: *const c_char,
    /// Optional: picks one recurrent stack, by the start of its keys in a checkpoint or by its name in a graph.
    pub prefix: *const c_char,
    /// A checkpoint's plain RNN was built with ReLU, which PyTorch does not save.
    pub relu: bool,
    /// Zeros: room for later options.
    pub reserved: [usize; 8],
}

unsafe fn load(
    options: *const RecurraOptions,
    load: impl FnOnce(&LoadOptions) -> recurra_model::Result<Model>,
) -> Result<RecurraModel> {
    // SAFETY: the header's contract.
    let (dtype, prefix, relu) = unsafe {
        match slice("the options", options, usize::from(!options.is_null()))? {
            [all] => {
                check_reserved("the options", &all.reserved)?;
                (optional_text("the dtype", all.dtype)?, optional_text("the prefix", all.prefix)?, all.relu)
            }
            _ => (None, None, false),
        }
    };
    let mut model = load(&prefix.into_iter().fold(LoadOptions::new().with_relu(relu), LoadOptions::with_prefix))?;
    if let Some(dtype) = dtype.filter(|&dtype| dtype != model.precision().name()) {
        model = model.with_precision(&dtype.parse()?)?;
    }
    Ok(RecurraModel::new(model))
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

/// The rate that it was trained at, in hertz, or 0 if the file does not say.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn recurra_model_sample_rate(model: *const RecurraModel) -> f64 {
    // SAFETY: the header's contract.
    unsafe { model.as_ref() }.and_then(|model| model.model.sample_rate()).unwrap_or(0.0)
}

/// What the user should know about the load, such as tensors that are not run: a line for each, or "". Like the names
/// below, it lasts as long as the model.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn recurra_model_warnings(model: *const RecurraModel) -> *const c_char {
    // SAFETY: the header's contract.
    unsafe { model.as_ref() }.map_or(c"", |model| &model.warnings).as_ptr()
}

/// The name of an input, or null after the last.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn recurra_model_input_name(model: *const RecurraModel, index: usize) -> *const c_char {
    // SAFETY: the header's contract.
    unsafe { model.as_ref() }.and_then(|model| model.inputs.get(index)).map_or(ptr::null(), |name| name.as_ptr())
}

/// The name of an output, or null after the last.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn recurra_model_output_name(model: *const RecurraModel, index: usize) -> *const c_char {
    // SAFETY: the header's contract.
    unsafe { model.as_ref() }.and_then(|model| model.outputs.get(index)).map_or(ptr::null(), |name| name.as_ptr())
}

/// Frees a model. Its streams and sessions keep the weights that they need.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn recurra_model_free(model: *mut RecurraModel) {
    // SAFETY: the header's contract.
    unsafe { free(model) }
}
