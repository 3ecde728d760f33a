//! The shape of PyTorch's packed sequences.

use crate::error::{Error, Result};

/// The layout of a PyTorch `PackedSequence`: step after step, each with only the rows that are still running, the
/// longest row first.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Packing {
    /// The first token of each step, then the number of tokens.
    pub(crate) starts: Vec<usize>,
}

impl Packing {
    /// The layout in which step `t` has `batch_sizes[t]` rows.
    ///
    /// # Errors
    /// If a size is zero, or larger than the one before.
    pub fn new(batch_sizes: &[usize]) -> Result<Self> {
        let (mut starts, mut limit) = (vec![0_usize], isize::MAX.cast_unsigned());
        for (step, &size) in batch_sizes.iter().enumerate() {
            if !(1..=limit).contains(&size) {
                let expected = format!("1 to {limit}, as sizes are positive and never grow");
                return Err(Error::invalid(format_args!("batch_sizes[{step}]"), expected, size));
            }
            // No input is as long as a total that saturates, so it is refused later.
            starts.push(starts[step].saturating_add(size));
            limit = size;
        }
        Ok(Self { starts })
    }

    /// The length of the longest row.
    pub fn steps(&self) -> usize {
        self.starts.len() - 1
    }

    /// The number of rows.
    pub fn rows(&self) -> usize {
        self.starts.get(1).copied().unwrap_or(0)
    }

    /// The sum of the rows' lengths.
    pub fn tokens(&self) -> usize {
        self.starts[self.steps()]
    }

    /// The length of `row`, by bisection.
    pub(crate) fn length(&self, row: usize) -> usize {
        let (mut low, mut high) = (0, self.steps());
        while low < high {
            let step = low.midpoint(high);
            if row < self.starts[step + 1] - self.starts[step] { low = step + 1 } else { high = step }
        }
        low
    }
}
