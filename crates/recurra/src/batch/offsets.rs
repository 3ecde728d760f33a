//! Where each token lies in an array.

/// Maps a step and a row to the index of a token's first value.
#[derive(Clone, Copy, Debug)]
pub(crate) enum TokenOffsets<'a> {
    /// The strides of a padded array.
    Grid { step: usize, row: usize },
    /// `starts` has each step's first token.
    Packed { starts: &'a [usize], width: usize },
    /// `offsets` has each row's first token.
    Concatenated { offsets: &'a [usize], width: usize },
}

impl TokenOffsets<'_> {
    #[inline]
    pub(crate) fn at(self, t: usize, n: usize) -> usize {
        match self {
            Self::Grid { step, row } => t * step + n * row,
            Self::Packed { starts, width } => (starts[t] + n) * width,
            Self::Concatenated { offsets, width } => (offsets[n] + t) * width,
        }
    }

    /// The stride from token to token, if `steps` steps of `rows` neighbouring rows, taken step by step, have just one.
    #[inline]
    pub(crate) fn even_stride(self, steps: usize, rows: usize) -> Option<usize> {
        match self {
            Self::Grid { step, .. } if rows == 1 => Some(step),
            Self::Grid { step, row } if steps == 1 || Some(step) == row.checked_mul(rows) => Some(row),
            _ => None,
        }
    }
}
