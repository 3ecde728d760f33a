//! The input of a call, with its layout and whatever else it has for each token.

use pyo3::prelude::*;
use recurra::{Batch, Element, Packing, Spec};

use super::tensor::{Capsule, Loans, Reals, TorchTensor};
use crate::error::{Result, wrong_value};

/// The input, a packed sequence's batch sizes and sorted indices, the resets and the attention.
#[derive(FromPyObject)]
pub(crate) struct BatchArguments<'py>(
    Capsule<'py>,
    Option<Capsule<'py>>,
    Option<Capsule<'py>>,
    Option<Capsule<'py>>,
    Option<Capsule<'py>>,
);

pub(crate) struct Sequences<'a> {
    input: Reals<'a>,
    /// The axes of the input, without its last.
    pub(crate) tokens: Vec<usize>,
    pub(crate) steps: usize,
    pub(crate) rows: usize,
    packing: Option<Packing>,
    state_rows: Option<Vec<usize>>,
    resets: Option<Vec<bool>>,
    attention: Option<&'a [f32]>,
}

impl<'a> Sequences<'a> {
    pub(crate) fn new(given: &'a BatchArguments, spec: &Spec, loans: &'a Loans) -> Result<Self> {
        let BatchArguments(input, batch_sizes, sorted_indices, resets, attention) = given;
        let indices = |what, capsule: &'a Option<Capsule>| {
            let values =
                capsule.as_ref().map(|capsule| loans.read::<i64>(&TorchTensor::new(what, capsule)?)).transpose();
            // The engine refuses what a negative one becomes.
            values.map(|values| values.map(|values| Vec::from_iter(values.iter().map(|&value| value as usize))))
        };
        let packing = indices("the batch sizes", batch_sizes)?.map(|sizes| Packing::new(&sizes)).transpose()?;
        let (input, width) = (TorchTensor::new("the input", input)?, spec.input_size());
        let [steps, rows] = match (&packing, &input.shape[..]) {
            (Some(packing), &[_, found]) if found == width => [packing.steps(), packing.rows()],
            (None, &[steps, rows, found]) if found == width => [steps, rows],
            (_, found) => {
                let axes = if packing.is_some() { "tokens" } else { "T, N" };
                return Err(wrong_value(
                    "the input",
                    format_args!("shape [{axes}, {width}]"),
                    format_args!("{found:?}"),
                ));
            }
        };
        let tokens = input.shape[..input.shape.len() - 1].to_vec();
        let flags = resets.as_ref().map(|flags| loans.read::<u8>(&TorchTensor::shaped("the resets", flags, &tokens)?));
        Ok(Self {
            input: loans.reals(&input)?,
            state_rows: indices("the sorted indices", sorted_indices)?,
            resets: flags.transpose()?.map(|flags| flags.iter().map(|&flag| flag != 0).collect()),
            attention: loans.floats("the attention", attention, &tokens)?,
            tokens,
            steps,
            rows,
            packing,
        })
    }

    /// The shape of an array with `width` values for each token.
    pub(crate) fn shape(&self, width: usize) -> Vec<usize> {
        [&self.tokens[..], &[width]].concat()
    }

    /// The shapes of `h` and `c`.
    pub(crate) fn state_shapes(&self, spec: &Spec) -> [[usize; 3]; 2] {
        [spec.state_size(), spec.hidden_size()]
            .map(|width| [spec.layers() * spec.direction().count(), self.rows, width])
    }

    pub(crate) fn batch(&self) -> Batch<'_> {
        let batch = match self.input {
            Reals::F32(input) => self.laid_out(input),
            Reals::Bf16(input) => self.laid_out(input),
        };
        let batch = self.state_rows.as_deref().into_iter().fold(batch, Batch::with_state_rows);
        let batch = self.resets.as_deref().into_iter().fold(batch, Batch::with_resets);
        self.attention.into_iter().fold(batch, Batch::with_attention)
    }

    fn laid_out<'s>(&'s self, input: &'s [impl Element]) -> Batch<'s> {
        match &self.packing {
            Some(packing) => Batch::packed(input, packing),
            None => Batch::time_major(input, self.steps, self.rows),
        }
    }
}
