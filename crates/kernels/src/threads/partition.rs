//! Cutting work evenly.

use std::ops::Range;

/// A total cut into as few shares as a limit allows, whose sizes differ by at most one. An even cut leaves no small
/// last tile, which would be bound by latency.
#[derive(Clone, Copy)]
pub struct Partition {
    /// How many shares there are.
    pub(crate) count: usize,
    size: usize,
    /// How many of the first shares have one more than `size`.
    larger: usize,
}

impl Partition {
    /// A total cut into shares of at most `limit`.
    #[inline]
    pub fn new(total: usize, limit: usize) -> Self {
        if total <= limit {
            Self { count: 1, size: total, larger: 0 }
        } else {
            Self::among(total, total.div_ceil(limit))
        }
    }

    /// A total cut into `count` shares.
    pub fn among(total: usize, count: usize) -> Self {
        Self { count, size: total / count, larger: total % count }
    }

    /// The part of the total that share `index` has.
    #[inline]
    pub fn get(self, index: usize) -> Range<usize> {
        let start = index * self.size + index.min(self.larger);
        start..start + self.size + usize::from(index < self.larger)
    }

    /// Every share, in order.
    #[inline]
    pub fn iter(self) -> impl Iterator<Item = Range<usize>> {
        self.in_turn(false)
    }

    /// Every share, from the first or from the last.
    #[inline]
    pub fn in_turn(self, backwards: bool) -> impl Iterator<Item = Range<usize>> {
        (0..self.count).map(move |turn| self.get(if backwards { self.count - 1 - turn } else { turn }))
    }

    /// The two sizes, each with the number of shares that have it.
    pub(crate) fn by_size(self) -> [(usize, usize); 2] {
        [(self.size + 1, self.larger), (self.size, self.count - self.larger)]
    }
}
