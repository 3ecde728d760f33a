//! The dense layer that usually follows a recurrent one.

use std::fmt;
use std::sync::Arc;

use recurra_cells::Activation;
use recurra_kernels::{Arithmetic, Isa, PackedDense, Rows, RowsMut};

use crate::error::{Error, Result, check_len, zeros};
use crate::spec::cell::check_activation;
use crate::spec::isa::{default_isa, target};

/// `y = activation(W x + b)`, on the cells' kernels and with their guarantees. Clones share its weights.
#[derive(Clone)]
pub struct Dense(Arc<PackedDense>, Activation);

impl Dense {
    /// Packs `weights` of `[outputs, inputs]`, and perhaps a `bias` of `[outputs]`, for the [`default_isa`].
    ///
    /// # Errors
    /// If a size is zero, or a slice has the wrong one.
    pub fn new(
        inputs: usize,
        outputs: usize,
        weights: &[f32],
        bias: Option<&[f32]>,
        activation: Activation,
    ) -> Result<Self> {
        Self::with_isa(inputs, outputs, weights, bias, activation, default_isa()?)
    }

    /// Packs the layer for `isa`.
    ///
    /// # Errors
    /// As for [`Dense::new`], or if this CPU lacks `isa`.
    pub fn with_isa(
        inputs: usize,
        outputs: usize,
        weights: &[f32],
        bias: Option<&[f32]>,
        activation: Activation,
        isa: Isa,
    ) -> Result<Self> {
        if inputs == 0 || outputs == 0 {
            let found = format!("{inputs} inputs and {outputs} outputs");
            return Err(Error::invalid("the sizes of a dense layer", "at least 1", found));
        }
        check_len("the weights of a dense layer", &[outputs, inputs], weights.len())?;
        bias.map_or(Ok(()), |bias| check_len("the bias of a dense layer", &[outputs], bias.len()))?;
        check_activation("the activation of a dense layer", activation)?;
        let packed = PackedDense::zeroed(target(isa)?, Arithmetic::F32, [inputs, outputs], activation);
        let mut packed = packed.map_err(Error::out_of_memory)?;
        packed.pack(weights, bias);
        Ok(Self(Arc::new(packed), activation))
    }

    /// Values in a row of input.
    pub fn input_size(&self) -> usize {
        self.0.inputs()
    }

    /// Values in a row of output.
    pub fn output_size(&self) -> usize {
        self.0.outputs()
    }

    /// Its activation.
    pub fn activation(&self) -> Activation {
        self.1
    }

    /// The weights and the bias that it was made from, with the same bits. A bias that was left out is zeros.
    ///
    /// # Errors
    /// If memory runs out.
    pub fn weights(&self) -> Result<(Vec<f32>, Vec<f32>)> {
        let (mut weights, mut bias) = (zeros(self.input_size() * self.output_size())?, zeros(self.output_size())?);
        self.0.unpack(&mut weights, &mut bias);
        Ok((weights, bias))
    }

    /// Applies the layer to each of any number of rows.
    ///
    /// # Errors
    /// If `input` is not whole rows, or `output` does not have as many.
    pub fn apply(&self, input: &[f32], output: &mut [f32]) -> Result<()> {
        let rows = input.len().div_ceil(self.input_size());
        check_len("the input of a dense layer", &[rows, self.input_size()], input.len())?;
        check_len("the output of a dense layer", &[rows, self.output_size()], output.len())?;
        self.0.run(rows, RowsMut::new(output, self.output_size()), Rows::new(input, self.input_size()), &mut []);
        Ok(())
    }
}

impl fmt::Debug for Dense {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Dense").field("inputs", &self.input_size()).field("outputs", &self.output_size()).finish()
    }
}
