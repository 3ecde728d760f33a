//! The loops of a dense layer or a convolution around the [GEMM](crate::gemm), whatever its number type.
//!
//! Rows go in *bands*, which pass over a panel together. Each block of a band's sums is finished while it is in the L1
//! cache, where the result is wanted if no column of it is padding.

use std::mem::MaybeUninit;
use std::ops::Range;

use crate::gemm::matrix::Matrix;
use crate::gemm::tiling::Gemm;
use crate::memory::buffer::LINE;
use crate::memory::prefetch::Prefetch;
use crate::memory::rows::Rows;
use crate::memory::strided::Strided;
use crate::ops::direct::{DirectArgs, DirectTiles};
use crate::threads::partition::Partition;
use crate::threads::pool::Team;

/// The most rows in a band: whole tiles of any height, and enough to repay reading the weights.
pub(crate) const BAND: usize = 96;
/// The words in a run that repay pausing the sums after it.
pub(crate) const LONG_RUN: usize = 16;
/// The sums that are finished together, unless one panel of a band has more.
const BLOCK: usize = 3072;
/// A band's sums for the widest panel.
const TILE: usize = BAND * 64;

#[repr(align(64))]
struct AlignedTile(MaybeUninit<[f32; TILE]>);

/// The operand of a convolution, where it lies. Each row is a window, whose terms are some runs of one length.
#[derive(Clone, Copy)]
pub struct Windows<'a> {
    /// Where the windows of the first group of channels start.
    pub starts: Rows<'a>,
    /// Where each run starts in a window. There is at least one.
    pub runs: &'a [usize],
    /// From one group's window to the next's.
    pub group_stride: usize,
}

impl<'a> From<Rows<'a>> for Windows<'a> {
    #[inline]
    fn from(starts: Rows<'a>) -> Self {
        Self { starts, runs: &[0], group_stride: 0 }
    }
}

impl Windows<'_> {
    /// Panics unless it has so many `rows` for each of `groups`, each of `depth` words in all its runs.
    #[inline]
    pub(crate) fn checked(self, [rows, groups, depth]: [usize; 3]) -> Strided {
        let last = *self.runs.iter().max().expect("there is a run");
        assert!(depth.is_multiple_of(self.runs.len()), "the runs differ in length");
        let reach = self.group_stride.saturating_mul(groups - 1).saturating_add(last);
        self.starts.checked([rows, reach.saturating_add(depth / self.runs.len())])
    }
}

/// At most [`BAND`] rows of a product, and at least one.
#[derive(Clone, Copy)]
pub(crate) struct Band<'a> {
    /// The operand, as the matrix takes it. Each of the `runs` has an equal part of its words, and is a pause.
    pub(crate) a: Strided,
    pub(crate) runs: &'a [usize],
    /// Writable, for all the matrix's outputs.
    pub(crate) to: Strided,
    pub(crate) rows: usize,
    /// See [`Gemm::backwards`].
    pub(crate) backwards: bool,
    /// Tiles for its runs, which the matrix must be in `f32` for.
    pub(super) direct: Option<&'a DirectTiles>,
    /// The weights that come next, if they are few and lie elsewhere.
    pub(crate) next: Option<Prefetch>,
}

impl<'a> Band<'a> {
    #[inline(always)]
    pub(crate) fn new(a: Strided, runs: &'a [usize], to: Strided, rows: usize) -> Self {
        Self { a, runs, to, rows, backwards: false, direct: None, next: None }
    }
}

/// Some columns of a band, once they are summed.
#[derive(Clone, Copy)]
pub(crate) struct Block {
    pub(crate) first: usize,
    /// The rows, and the columns that are no padding.
    pub(crate) size: [usize; 2],
    /// It has whole vectors, and is either `to` itself or apart from it.
    pub(crate) sums: Strided,
    pub(crate) to: Strided,
}

impl Block {
    #[inline(always)]
    pub(crate) fn is_in_place(&self) -> bool {
        self.sums.start == self.to.start
    }
}

impl Band<'_> {
    /// Sums the columns of `granules`, and has `finish` make the results of each block.
    ///
    /// # Safety
    /// The fields must be as documented, `packed` the buffer of `matrix`, the granules within it, and the thread in the
    /// mode of its kernels.
    #[inline]
    pub(crate) unsafe fn multiply(
        self,
        matrix: &Matrix,
        packed: &[f32],
        granules: Range<usize>,
        finish: impl Fn(Block),
    ) {
        let (Self { a, runs, to, rows, backwards, direct, next }, columns) = (self, &matrix.columns);
        let mut tile = AlignedTile(MaybeUninit::uninit());
        let most = (BLOCK / (rows * columns.span(columns.granule))).max(1);
        let (shares, len) = (Partition::new(granules.len(), most), matrix.words / runs.len());
        for (number, share) in shares.in_turn(backwards).enumerate() {
            let blocks = columns.blocks_of(granules.start + share.start..granules.start + share.end);
            let (first, span) = (columns.span(blocks.start), columns.span(blocks.len()));
            let (to, width) = (to.at(0, first), span.min(columns.units - first));
            let sums = if width == span { to } else { Strided::new(tile.0.as_mut_ptr().cast(), TILE, span) };
            let product = |run: usize| {
                let prefetch = next.map(|next| next.part(number * runs.len() + run, shares.count * runs.len()));
                // Each tile of rows fetches a line for each term. Fewer tiles than a panel has lines leave a part.
                let (tiles, lines) = (
                    rows.div_ceil(matrix.kernels.for_width(columns.width).max_rows()),
                    matrix.pace * columns.width / LINE,
                );
                prefetch
                    .into_iter()
                    .for_each(|prefetch| (tiles..lines).for_each(|part| prefetch.part(part, lines).fetch()));
                Gemm { backwards, prefetch, resume: run > 0, ..Gemm::new(a.at(0, runs[run]), sums, rows) }
            };
            // SAFETY: the caller's promise. A share fits the tile, which the product fills before it is read.
            unsafe {
                if let Some(DirectTiles(tiles)) = direct.filter(|_| rows >= DirectTiles::LEAST_ROWS) {
                    for vector in blocks.clone().step_by(columns.width) {
                        let (panel, c) = (
                            matrix.vector(Strided::reading(packed, 0), vector),
                            sums.at(0, columns.span(vector) - first),
                        );
                        tiles[panel.stride / columns.lanes - 1](&DirectArgs { a, runs, len, panel, c, rows });
                    }
                } else if runs.len() == 1 {
                    product(0).run(matrix, packed, blocks);
                } else {
                    (0..runs.len()).for_each(|run| {
                        product(run).run(&matrix.part(run * len..(run + 1) * len), packed, blocks.clone())
                    });
                }
            }
            finish(Block { first, size: [rows, width], sums, to });
        }
    }
}

/// Divides the granules of so many `groups` like `matrix` among a team. `job` gets each group with those of its thread.
///
/// The calling thread must be in the mode of the matrix's kernels.
#[inline]
pub(crate) fn share_columns(team: &mut Team, matrix: &Matrix, groups: usize, job: impl Fn(usize, Range<usize>) + Sync) {
    let each = matrix.columns.granules();
    let parts = team.size().min(groups * each);
    if parts == 1 {
        return (0..groups).for_each(|group| job(group, 0..each));
    }
    matrix.kernels.mode.spread(team, parts, |part| {
        let Range { start, end } = Partition::among(groups * each, parts).get(part);
        for group in start / each..end.div_ceil(each) {
            job(group, start.saturating_sub(group * each)..each.min(end - group * each));
        }
    });
}
