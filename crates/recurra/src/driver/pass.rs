//! A pass through some layers: what it reads, and where it writes.

use std::ops::Range;

use super::call::CheckedCall;
use super::plan::InferencePlan;
use crate::batch::element::TypedSlice;
use crate::batch::layout::Padding;
use crate::batch::offsets::TokenOffsets;

pub(super) struct Pass<'a> {
    pub(super) call: &'a CheckedCall<'a>,
    pub(super) plan: &'a InferencePlan,
    pub(super) layers: Range<usize>,
    pub(super) input: TypedSlice<'a>,
    pub(super) input_places: TokenOffsets<'a>,
    pub(super) output_places: TokenOffsets<'a>,
    /// `None` if the output is not read at padding.
    pub(super) padding: Option<Padding>,
    /// See [`recurra_kernels::ForwardBlock::backwards`].
    pub(super) backwards: bool,
}
