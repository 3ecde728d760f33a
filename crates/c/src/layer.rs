//! Building a model from the caller's weights.

use std::ffi::c_char;

use recurra::{Cell, Precision, Rnn, Role, Spec, Weights};
use recurra_model::Model;

use crate::model::RecurraModel;
use crate::pointer::{create, optional_text, shared, slice, text};
use crate::status::{RecurraStatus, Result, check_reserved};

/// One kind of tensor, for every layer and direction end to end. A length of 0 leaves it out.
#[repr(C)]
pub struct RecurraFloats {
    /// The values, in row-major order.
    pub data: *const f32,
    /// How many there are.
    pub length: usize,
}

/// A stack of recurrent layers. Zeros are the defaults of all that is optional.
#[repr(C)]
pub struct RecurraLayer {
    /// "lstm", "gru" (reset before the product), "gru-lbr" (PyTorch's), "augru", "augru-lbr", "rnn-tanh", "rnn-relu" or
    /// "rnn-sigmoid".
    pub cell: *const c_char,
    /// Whose layout the weights have: "pytorch", "onnx", "keras", "onednn", "paddle", "megengine" or "openvino".
    pub convention: *const c_char,
    /// Optional: "forward", "reverse", or both ways with the outputs joined by "concat" or "sum".
    pub direction: *const c_char,
    /// Optional, as in RecurraOptions.
    pub dtype: *const c_char,
    /// The values in a step of input, or 0 if the input is already multiplied by its weights, as in Paddle.
    pub input_size: usize,
    /// The units in a layer.
    pub hidden_size: usize,
    /// Optional: the number of layers.
    pub layers: usize,
    /// Optional: the size that an LSTM projects its output to.
    pub projection_size: usize,
    /// Whether an LSTM has peepholes.
    pub peepholes: bool,
    /// The weights of the input.
    pub input_weights: RecurraFloats,
    /// The weights of the state.
    pub recurrent_weights: RecurraFloats,
    /// Optional: the input bias, or the one tensor that holds all the biases.
    pub bias: RecurraFloats,
    /// Optional: the recurrent bias, where it is a tensor of its own.
    pub recurrent_bias: RecurraFloats,
    /// The peepholes, where they are a tensor of their own.
    pub peephole_weights: RecurraFloats,
    /// The weights of the projection, if there is one.
    pub projection_weights: RecurraFloats,
    /// Zeros: room for later options.
    pub reserved: [usize; 16],
}

impl RecurraLayer {
    /// Its pointers must keep the header's contract.
    unsafe fn pack(&self) -> Result<Rnn> {
        check_reserved("the layer", &self.reserved)?;
        // SAFETY: the caller's promise.
        let (cell, convention, direction, dtype) = unsafe {
            (
                text("the cell", self.cell)?.parse::<Cell>()?,
                text("the convention", self.convention)?.parse()?,
                optional_text("the direction", self.direction)?.unwrap_or("forward").parse()?,
                optional_text("the dtype", self.dtype)?.unwrap_or("f32").parse::<Precision>()?,
            )
        };
        let cell = if self.peepholes { cell.with_peepholes() } else { cell };
        let spec = match self.input_size {
            0 => Spec::premultiplied(cell, self.hidden_size),
            size => Spec::new(cell, size, self.hidden_size),
        };
        let spec = if self.projection_size > 0 { spec.with_projection(self.projection_size) } else { spec };

        let mut weights = Weights::new(convention);
        for (role, floats) in [
            (Role::Input, &self.input_weights),
            (Role::Recurrent, &self.recurrent_weights),
            (Role::Bias, &self.bias),
            (Role::RecurrentBias, &self.recurrent_bias),
            (Role::Peephole, &self.peephole_weights),
            (Role::Projection, &self.projection_weights),
        ] {
            if floats.length > 0 {
                // SAFETY: the caller's promise.
                weights = weights.with(role, unsafe { slice(&format!("the {role}"), floats.data, floats.length)? });
            }
        }
        Ok(Rnn::with_options(&spec.with_layers(self.layers.max(1)).with_direction(direction), &weights, dtype)?)
    }
}

/// Packs a copy of the weights. The model's inputs are "input" [T, N, I], an AUGRU's "attention" [T, N], and the
/// optional "h_0", "c_0" and "lengths". Its outputs are "output", "h_n" and an LSTM's "c_n".
#[unsafe(no_mangle)]
pub unsafe extern "C" fn recurra_model_from_layer(
    layer: *const RecurraLayer,
    model: *mut *mut RecurraModel,
) -> RecurraStatus {
    // SAFETY: the header's contract.
    unsafe { create(model, || Ok(RecurraModel::new(Model::from_rnn(&shared("the layer", layer)?.pack()?)))) }
}
