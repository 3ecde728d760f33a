//! The packed layout of a weight matrix and its bias.
//!
//! A matrix has `gates * units` outputs. The units are cut into *blocks* of one vector, the last padded with zeros, and
//! a block's gates lie side by side, so that neighbouring columns hold all that a gate kernel needs:
//!
//! ```text
//! columns, in vectors:   | i0 f0 g0 o0 | i1 f1 g1 o1 | ...
//! ```
//!
//! The columns are then cut into *panels* of `width` vectors, of which the last may be narrower. A panel is contiguous,
//! and is read once from start to end:
//!
//! ```text
//! | bias: width vectors | weights of input 0: width vectors | ... | weights of input depth - 1 |
//! ```

use std::ops::Range;

use crate::isa::Target;
use crate::tile::Tiles;

/// How a matrix's outputs are laid out as columns.
#[derive(Clone, Copy)]
pub(crate) struct Columns {
    pub(crate) tiles: &'static Tiles,
    pub(crate) gates: usize,
    pub(crate) units: usize,
    /// Vectors of units.
    pub(crate) blocks: usize,
    /// Vectors across a whole panel.
    pub(crate) width: usize,
    /// The fewest blocks that fill whole panels. Work is divided only at multiples of this power of two.
    pub(crate) granule: usize,
}

impl Columns {
    pub(crate) fn new(target: Target, gates: usize, units: usize) -> Self {
        let tiles = target.tiles();
        let width = panel_width(gates, tiles.panel);
        let granule = (1..width).find(|blocks| (blocks * gates).is_multiple_of(width)).unwrap_or(width);
        Self { tiles, gates, units, blocks: units.div_ceil(tiles.lanes), width, granule }
    }

    /// The columns, padding included, that `blocks` blocks take.
    pub(crate) fn span(&self, blocks: usize) -> usize {
        blocks * self.gates * self.tiles.lanes
    }

    /// How many granules there are. The last may be short.
    pub(crate) fn granules(&self) -> usize {
        self.blocks.div_ceil(self.granule)
    }

    /// The blocks of `granules`.
    pub(crate) fn blocks_of(&self, granules: Range<usize>) -> Range<usize> {
        granules.start * self.granule..self.blocks.min(granules.end * self.granule)
    }

    /// The units that fill `block`.
    pub(crate) fn units_of(&self, block: usize) -> Range<usize> {
        block * self.tiles.lanes..self.units.min((block + 1) * self.tiles.lanes)
    }
}

/// Vectors across a panel. Three gates get panels of three, which leave no narrow one.
#[inline(always)]
pub(crate) const fn panel_width(gates: usize, preferred: usize) -> usize {
    if gates == 3 { 3 } else { preferred }
}

/// Where one packed matrix lies in its owner's buffer.
#[derive(Clone, Copy)]
pub(crate) struct Matrix {
    pub(crate) columns: Columns,
    /// Inputs: the length of each sum. A matrix of depth 0 is only a bias.
    pub(crate) depth: usize,
    pub(crate) offset: usize,
}

impl Matrix {
    /// Places a matrix at `*end`, and moves that past it.
    pub(crate) fn place(columns: Columns, depth: usize, end: &mut usize) -> Self {
        let len = columns.span(columns.blocks).saturating_mul(depth.saturating_add(1));
        let offset = std::mem::replace(end, end.saturating_add(len));
        Self { columns, depth, offset }
    }

    /// Packs row-major `weights` of `[gates * units, depth]` and a `bias` of `[gates * units]`, or none.
    pub(crate) fn pack(&self, packed: &mut [f32], weights: &[f32], bias: Option<&[f32]>) {
        for (output, start, stride) in self.outputs() {
            packed[start] = bias.map_or(0.0, |bias| bias[output]);
            for (k, &weight) in weights[output * self.depth..][..self.depth].iter().enumerate() {
                packed[start + (k + 1) * stride] = weight;
            }
        }
    }

    /// The inverse of [`Matrix::pack`].
    pub(crate) fn unpack(&self, packed: &[f32], weights: &mut [f32], mut bias: Option<&mut [f32]>) {
        for (output, start, stride) in self.outputs() {
            if let Some(bias) = &mut bias {
                bias[output] = packed[start];
            }
            for (k, weight) in weights[output * self.depth..][..self.depth].iter_mut().enumerate() {
                *weight = packed[start + (k + 1) * stride];
            }
        }
    }

    /// Each output's row in the unpacked matrix, the place of its bias, and the stride at which its weights follow.
    fn outputs(&self) -> impl Iterator<Item = (usize, usize, usize)> {
        let Self { columns, depth, offset } = *self;
        let Columns { gates, units, width, .. } = columns;
        let (lanes, vectors) = (columns.tiles.lanes, columns.blocks * gates);
        (0..vectors).flat_map(move |vector| {
            let panel = vector - vector % width;
            let start = offset + (panel * (depth + 1) + vector % width) * lanes;
            let stride = width.min(vectors - panel) * lanes;
            let lanes = columns.units_of(vector / gates).enumerate();
            lanes.map(move |(lane, unit)| (vector % gates * units + unit, start + lane, stride))
        })
    }
}
