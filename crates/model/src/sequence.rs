//! Converting between plain time-major data and a model's own layout.

use crate::array::swap_axes;
use crate::{Array, Error, Result};

/// How `[steps, rows, features]` data, such as a recording or a table, maps to a model's main input and first output.
#[derive(Clone, Debug)]
pub struct SequencePort {
    pub(crate) input_name: String,
    pub(crate) input_size: Option<usize>,
    pub(crate) batch_first: bool,
    pub(crate) gives_sequence: bool,
    pub(crate) is_plain: bool,
}

impl SequencePort {
    pub(crate) fn time_major(input_name: &str, input_size: usize) -> Self {
        Self {
            input_name: input_name.to_owned(),
            input_size: Some(input_size),
            batch_first: false,
            gives_sequence: true,
            is_plain: true,
        }
    }

    /// The name of the input that takes the sequence.
    pub fn input_name(&self) -> &str {
        &self.input_name
    }

    /// The features of one step, unless they depend on weights that are themselves inputs.
    pub fn input_size(&self) -> Option<usize> {
        self.input_size
    }

    /// Whether the first output has a value for every step, as opposed to being a final state.
    pub fn gives_sequence(&self) -> bool {
        self.gives_sequence
    }

    /// Whether the main input has its rows before its steps.
    pub fn is_batch_first(&self) -> bool {
        self.batch_first
    }

    /// Whether the main input and the first output need no arranging, and may both lack the axis of rows.
    pub fn is_plain(&self) -> bool {
        self.is_plain
    }

    /// Rearranges `[steps, rows, features]` into the layout of the main input.
    pub fn arrange_input(&self, sequence: Array) -> Result<Array> {
        let &[steps, rows, features] = sequence.shape() else {
            return Err(Error::shape("sequence", "[steps, rows, features]", sequence.shape()));
        };
        if self.batch_first {
            swapped(&sequence, [steps, rows, features], [rows, steps, features])
        } else {
            Ok(sequence)
        }
    }

    /// Rearranges the first output, from a run on an [arranged](Self::arrange_input) input, into
    /// `[steps, rows, features]`. A bidirectional model's two directions lie side by side in the features.
    pub fn arrange_output(&self, output: &Array) -> Result<Array> {
        if !self.gives_sequence {
            return Err(Error::invalid("the model's first output", "a value for every step", "a final state"));
        }
        match (output.shape(), self.batch_first) {
            ([_, _, _], false) => Ok(output.clone()),
            (&[rows, steps, features], true) => swapped(output, [rows, steps, features], [steps, rows, features]),
            (&[steps, directions @ 1..=2, rows @ (1..), hidden], false) if steps > 0 => {
                swapped(output, [directions, rows, hidden], [steps, rows, directions * hidden])
            }
            (&[rows @ (1..), steps @ (1..), directions @ 1..=2, hidden], true) => {
                swapped(output, [rows, steps, directions * hidden], [steps, rows, directions * hidden])
            }
            (shape, _) => Err(Error::shape("sequence", "of the model's first output", shape)),
        }
    }
}

fn swapped(array: &Array, axes: [usize; 3], shape: [usize; 3]) -> Result<Array> {
    let mut result = Array::empty();
    swap_axes(array.view().floats("sequence")?, axes, result.overwrite(&shape)?);
    Ok(result)
}
