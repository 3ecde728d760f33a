//! A call whose arguments have been checked.

use crate::batch::element::TypedSlice;
use crate::batch::layout::{Batch, Extent, Padding};
use crate::batch::offsets::TokenOffsets;
use crate::weights::packed::Rnn;

/// The read-only part of a call, all checked except for the batch's state rows.
pub(crate) struct CheckedCall<'a> {
    pub(crate) rnn: &'a Rnn,
    pub(crate) batch: &'a Batch<'a>,
    pub(crate) input: TypedSlice<'a>,
    pub(crate) extent: Extent,
    pub(crate) padding: Padding,
    pub(crate) output_places: TokenOffsets<'a>,
    /// The rows that the initial and final states have.
    pub(crate) state_rows: usize,
    /// It needs chunks of one step.
    pub(crate) observer: Option<&'a Observer<'a>>,
}

/// Is shown every row that a product multiplies, and every `h`.
pub(crate) type Observer<'a> = dyn Fn(&[f32]) + Sync + 'a;
