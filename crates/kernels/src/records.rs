//! What a recorded step keeps for backward.
//!
//! A token's *record* has the saved values of each stage in turn. Within a stage they go block by block, so that a gate
//! kernel touches one short run. The last block is only as wide as it has units, so a record holds no padding:
//!
//! ```text
//! 20 units in blocks of 8, and 2 saved values:   | a 0-7 | b 0-7 | a 8-15 | b 8-15 | a 16-19 | b 16-19 |
//! ```

use crate::strided::Strided;
use crate::vector::Vector;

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
        Self { values: self.values.at(row, unit * self.saved), units: self.units - unit, ..self }
    }

    /// Writes saved value `index` of the block at the corner.
    ///
    /// # Safety
    /// The block must be writable, and `index` less than `saved`.
    #[inline(always)]
    pub(crate) unsafe fn store<V: Vector>(self, index: usize, value: V) {
        // SAFETY: the caller's promise.
        unsafe {
            if self.units >= V::LANES {
                value.store(self.values.at(0, index * V::LANES).start);
            } else {
                value.store_first(self.values.at(0, index * self.units).start, self.units);
            }
        }
    }
}
