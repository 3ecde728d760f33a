//! Cutting a workspace into parts that each start on a cache line.

use bytemuck::Pod;
use recurra_kernels::LINE;

/// The values that `parts` take when each starts on a cache line.
#[inline]
pub(crate) fn total<const N: usize>(parts: [usize; N]) -> usize {
    parts.into_iter().fold(0_usize, |lines, part| lines.saturating_add(part.div_ceil(LINE))).saturating_mul(LINE)
}

/// The values that hold `len` of `T`.
pub(crate) fn values_for<T>(len: usize) -> usize {
    len.saturating_mul(size_of::<T>() / size_of::<f32>())
}

/// What is left of a workspace. It starts on a cache line.
pub(crate) struct Arena<'a>(pub(crate) &'a mut [f32]);

impl<'a> Arena<'a> {
    /// The next `len` of `T`, holding whatever they held before.
    #[inline]
    pub(crate) fn take<T: Pod>(&mut self, len: usize) -> &'a mut [T] {
        let values = values_for::<T>(len);
        let part = self.0.split_off_mut(..values.next_multiple_of(LINE)).expect("the plan has room for each part");
        bytemuck::cast_slice_mut(&mut part[..values])
    }
}
