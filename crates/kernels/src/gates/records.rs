//! What a recorded step keeps for backward.
//!
//! A token's *record* has the saved values of each stage in turn. Within a stage they go block by block, so that a gate
//! kernel touches one short run. The last block is only as wide as it has units, so a record holds no padding:
//!
//! ```text
//! 20 units in blocks of 8, and 2 saved values:   | a 0-7 | b 0-7 | a 8-15 | b 8-15 | a 16-19 | b 16-19 |
//! ```

use recurra_cells::Phase;

use crate::memory::strided::Strided;
use crate::simd::vector::Vector;

/// The most values that a phase saves for each unit.
pub(crate) const MAX_SAVED: usize = 5;

/// One stage's part of some records, from some block on.
#[derive(Clone, Copy)]
pub(crate) struct Records {
    /// A row for each token.
    pub(crate) values: Strided,
    /// Values for each unit.
    pub(crate) saved: usize,
    /// The units from the corner on.
    pub(crate) units: usize,
}

impl Records {
    pub(crate) const UNUSED: Self = Self { values: Strided::UNUSED, saved: 0, units: usize::MAX };

    /// The same from `row` and `unit`, which starts a block, on.
    #[inline(always)]
    pub(crate) fn at(self, row: usize, unit: usize) -> Self {
        Self { values: self.values.at(row, unit * self.saved), units: self.units.wrapping_sub(unit), ..self }
    }

    /// In a debug build, panics unless it has `rows` rows of up to `units` units, and then `beyond` more values.
    #[inline(always)]
    pub(crate) fn debug_assert_spans(self, rows: usize, units: usize, beyond: usize) {
        self.values.debug_assert_spans(rows, self.saved * self.units.min(units) + beyond);
    }

    /// Writes the block at the corner: the first `P::SAVED` of `values`.
    ///
    /// # Safety
    /// The block must be writable, and the records must be those of phase `P`.
    #[inline(always)]
    #[expect(clippy::needless_range_loop, reason = "the indices address registers and memory alike")]
    pub(crate) unsafe fn store<V: Vector, P: Phase>(self, values: [V; MAX_SAVED]) {
        const { assert!(P::SAVED <= MAX_SAVED) };
        // SAFETY: the caller's promise.
        unsafe {
            if self.units >= V::LANES {
                for index in 0..P::SAVED {
                    values[index].store(self.values.at(0, index * V::LANES).start);
                }
            } else {
                for index in 0..P::SAVED {
                    values[index].store_first(self.values.at(0, index * self.units).start, self.units);
                }
            }
        }
    }
}
