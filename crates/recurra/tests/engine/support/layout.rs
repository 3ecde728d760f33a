//! Lays sequences out in memory, with poison wherever the engine must not look.

use std::cmp::Reverse;

use fastrand::Rng;
use recurra::{Batch, Packing};

use super::random::Sizes;
use super::{Sequences, translate};

/// A padded `[T, N, width]` or `[N, T, width]` array, perhaps a view into a larger one.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Grid {
    pub batch_first: bool,
    /// Unused values after each token.
    pub inner_gap: usize,
    /// Further unused values after each run of the inner axis.
    pub outer_gap: usize,
}

impl Grid {
    pub fn arbitrary(rng: &mut Rng) -> Self {
        Self { batch_first: rng.bool(), inner_gap: rng.size(..4), outer_gap: rng.size(..4) }
    }

    /// The step and row strides.
    pub fn strides(self, steps: usize, rows: usize, width: usize) -> (usize, usize) {
        let inner = width + self.inner_gap;
        let outer = |count: usize| count * inner + self.outer_gap;
        if self.batch_first { (inner, outer(steps)) } else { (outer(rows), inner) }
    }

    fn is_dense(self) -> bool {
        self.inner_gap + self.outer_gap == 0
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Layout {
    Padded(Grid),
    /// PyTorch's `PackedSequence`: time-major, longest row first, empty rows left out.
    Packed,
    /// Paddle's: one row after another.
    Concatenated,
}

impl Layout {
    pub const TIME_MAJOR: Self = Self::Padded(Grid { batch_first: false, inner_gap: 0, outer_gap: 0 });
    pub const BATCH_FIRST: Self = Self::Padded(Grid { batch_first: true, inner_gap: 0, outer_gap: 0 });
    pub const DENSE: [Self; 4] = [Self::TIME_MAJOR, Self::BATCH_FIRST, Self::Packed, Self::Concatenated];

    pub fn is_padded(self) -> bool {
        matches!(self, Self::Padded(_))
    }
}

/// The arrays behind one [`Batch`].
pub struct Arranged<'s> {
    sequences: &'s Sequences,
    layout: Layout,
    /// The step and row of each token, in the layout's dense order.
    pub order: Vec<(usize, usize)>,
    input: Vec<f32>,
    lengths: Vec<usize>,
    offsets: Vec<usize>,
    /// The rows that are not empty, longest first.
    sorted: Vec<usize>,
    packing: Option<Packing>,
    mask: Option<Vec<bool>>,
    resets: Option<Vec<bool>>,
    attention: Option<Vec<f32>>,
}

impl<'s> Arranged<'s> {
    pub fn new(sequences: &'s Sequences, layout: Layout) -> Self {
        let (steps, rows, lengths) = (sequences.steps, sequences.rows.len(), sequences.lengths());
        let mut sorted: Vec<_> = (0..rows).filter(|&row| lengths[row] > 0).collect();
        sorted.sort_by_key(|&row| Reverse(lengths[row]));
        let live = |t: usize| sorted.iter().take_while(|&&row| t < lengths[row]).count();
        let batch_sizes: Vec<_> = (0..steps).map(live).take_while(|&size| size > 0).collect();
        let offsets = (0..=rows).map(|row| lengths[..row].iter().sum()).collect();

        let order: Vec<_> = match layout {
            Layout::Padded(grid) if grid.batch_first => (0..steps * rows).map(|k| (k % steps, k / steps)).collect(),
            Layout::Padded(_) => (0..steps * rows).map(|k| (k / rows, k % rows)).collect(),
            Layout::Packed => (0..steps).flat_map(|t| sorted[..live(t)].iter().map(move |&row| (t, row))).collect(),
            Layout::Concatenated => (0..rows).flat_map(|row| (0..lengths[row]).map(move |t| (t, row))).collect(),
        };
        let tokens: Vec<_> = order.iter().map(|&(t, row)| sequences.rows[row].tokens.get(t)).collect();

        let width = sequences.spec.token_size();
        let strides = if let Layout::Padded(grid) = layout { Some(grid.strides(steps, rows, width)) } else { None };
        let (starts, mut input) = poisoned_array(&order, width, strides);
        for (start, token) in starts.into_iter().zip(&tokens) {
            if let Some(token) = token {
                input[start..][..width].copy_from_slice(&translate::narrow(&token.input));
            }
        }

        // Past a row's end the flags claim a real step with a reset: the length must overrule them.
        let mask = tokens.iter().flatten().any(|token| token.masked);
        let mask = mask.then(|| tokens.iter().map(|token| token.is_none_or(|token| !token.masked)).collect());
        let resets = tokens.iter().flatten().any(|token| token.reset);
        let resets = resets.then(|| tokens.iter().map(|token| token.is_none_or(|token| token.reset)).collect());
        let attention = (sequences.spec.cell.kind.has_attention())
            .then(|| tokens.iter().map(|token| token.map_or(f32::NAN, |token| token.attention as f32)).collect());
        let packing = (layout == Layout::Packed).then(|| Packing::new(&batch_sizes).unwrap());
        Self { sequences, layout, order, input, lengths, offsets, sorted, packing, mask, resets, attention }
    }

    /// Uses only the options that the sequences need, so that the engine's plainer paths are tested too.
    pub fn batch(&self) -> Batch<'_> {
        let mut batch = match self.layout {
            Layout::Padded(grid) => self.padded_batch(grid),
            Layout::Packed => Batch::packed(&self.input, self.packing.as_ref().unwrap()).with_state_rows(&self.sorted),
            Layout::Concatenated => Batch::concatenated(&self.input, &self.offsets),
        };
        if let Some(mask) = &self.mask {
            batch = batch.with_mask(mask);
        }
        if let Some(resets) = &self.resets {
            batch = batch.with_resets(resets);
        }
        if let Some(attention) = &self.attention {
            batch = batch.with_attention(attention);
        }
        batch
    }

    fn padded_batch(&self, grid: Grid) -> Batch<'_> {
        let (steps, rows) = (self.sequences.steps, self.lengths.len());
        let mut batch = if grid.batch_first {
            Batch::batch_first(&self.input, rows, steps)
        } else {
            Batch::time_major(&self.input, steps, rows)
        };
        if !grid.is_dense() {
            let (step, row) = grid.strides(steps, rows, self.sequences.spec.token_size());
            batch = batch.with_strides(step, row);
        }
        if self.lengths.iter().any(|&length| length < steps) {
            batch = batch.with_lengths(&self.lengths);
        }
        batch
    }
}

/// Where each token starts, and the shortest array of NaN that holds them all. Without strides, tokens are adjacent.
pub fn poisoned_array(
    order: &[(usize, usize)],
    width: usize,
    strides: Option<(usize, usize)>,
) -> (Vec<usize>, Vec<f32>) {
    let starts: Vec<_> = match strides {
        Some((step_stride, row_stride)) => order.iter().map(|(t, row)| t * step_stride + row * row_stride).collect(),
        None => (0..order.len()).map(|token| token * width).collect(),
    };
    let length = starts.iter().max().map_or(0, |last| last + width);
    (starts, vec![f32::NAN; length])
}
