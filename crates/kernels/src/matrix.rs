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
use crate::strided::Strided;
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

    /// Vectors across the matrix.
    pub(crate) fn vectors(&self) -> usize {
        self.blocks * self.gates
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
        let matrix = Self { columns, depth, offset: *end };
        *end = end.saturating_add(matrix.len());
        matrix
    }

    /// Its values, padding included.
    pub(crate) fn len(&self) -> usize {
        self.columns.span(self.columns.blocks).saturating_mul(self.depth.saturating_add(1))
    }

    /// The columns from `vector` to the end of its panel, in a `buffer` that holds the matrix. They have a row for the
    /// bias, and then one for each input.
    #[inline(always)]
    pub(crate) fn vector(&self, buffer: Strided, vector: usize) -> Strided {
        let (width, lanes) = (self.columns.width, self.columns.tiles.lanes);
        let panel = vector - vector % width;
        let start = self.offset + (panel * (self.depth + 1) + vector % width) * lanes;
        Strided { stride: width.min(self.columns.vectors() - panel) * lanes, ..buffer.at(0, start) }
    }

    /// Sets the bias to zero, in a buffer that holds the matrix.
    pub(crate) fn clear_bias(&self, packed: &mut [f32]) {
        let run = self.columns.width * self.columns.tiles.lanes;
        for panel in packed[self.offset..][..self.len()].chunks_mut(run * (self.depth + 1)) {
            let run = panel.len() / (self.depth + 1);
            panel[..run].fill(0.0);
        }
    }
}
