//! A matrix product, cut into tiles.

use std::ops::Range;

use crate::gemm::contract::{MicroKernelArgs, PanelHeader, TileTable};
use crate::gemm::matrix::Matrix;
use crate::memory::buffer::LINE;
use crate::memory::prefetch::Prefetch;
use crate::memory::strided::Strided;
use crate::simd::vector::EntryPoint;
use crate::threads::partition::Partition;

/// How far ahead a tile that is alone on its panel prefetches: a few hundred cycles.
const PREFETCH_WORDS: usize = 64;

/// `C = bias + A B`, for some of the blocks of a packed matrix `B`.
#[derive(Clone, Copy)]
pub(crate) struct Gemm {
    /// `rows` rows, as [`Matrix::encode`] gives them.
    pub(crate) a: Strided,
    /// Writable, and overlapping nothing else: `rows` rows of the blocks' columns.
    pub(crate) c: Strided,
    /// At least one.
    pub(crate) rows: usize,
    /// Whether the sums start from `c`, and not from the bias. Integer sums can, only if they were left unfinished.
    pub(crate) resume: bool,
    /// Whether to start with the last panels, because they were used last and are still cached. It changes no result.
    pub(crate) backwards: bool,
    /// What many rows prefetch in place of the weights.
    pub(crate) prefetch: Option<Prefetch>,
}

/// The order in which micro-kernels cover a product.
#[derive(Clone, Copy)]
pub(crate) enum Tiling {
    /// All rows fit one tile, so each weight is read once, and speed is that of the cache that holds them. A tile spans
    /// several panels to have enough independent sums.
    AcrossPanels,
    /// Row tiles take turns over one slice of one panel, which stays in L1, and between them prefetch the next slice.
    DownRows,
}

impl Tiling {
    /// The one for `rows` rows of `matrix`.
    #[inline(always)]
    pub(crate) fn choose(rows: usize, matrix: &Matrix) -> Self {
        let widest = matrix.columns.width.min(matrix.columns.vectors());
        if rows <= matrix.kernels.for_width(widest).max_rows() { Self::AcrossPanels } else { Self::DownRows }
    }
}

/// Neighbouring panels of one width.
struct Panels {
    kernels: TileTable,
    /// One row for each panel, starting after its header.
    b: Strided,
    /// Words from the start of a header to that of `b`.
    header: usize,
    count: usize,
    /// Columns across a panel.
    run: usize,
    /// Words in a row of the operand, and from one place where a sum may be paused to the next.
    depth: usize,
    step: usize,
    /// Words of a panel for each word of the operand, and in a slice.
    pace: usize,
    slice: usize,
    finishes: bool,
}

impl Gemm {
    /// One that starts from the bias and from the first panel.
    #[inline(always)]
    pub(crate) fn new(a: Strided, c: Strided, rows: usize) -> Self {
        Self { a, c, rows, resume: false, backwards: false, prefetch: None }
    }

    /// Computes the columns of `blocks`.
    ///
    /// # Safety
    /// `packed` must be the buffer that `matrix` was placed in. `blocks` must lie within the matrix, start at a
    /// multiple of its granule, and end at one or at its end. The fields must be as they are documented, and the
    /// thread in the kernels' mode.
    #[inline(always)]
    pub(crate) unsafe fn run(self, matrix: &Matrix, packed: &[f32], blocks: Range<usize>) {
        // SAFETY: the caller's promise.
        unsafe { self.run_as(Tiling::choose(self.rows, matrix), matrix, packed, blocks) }
    }

    /// [`Gemm::run`] with the tiling that was chosen for these rows and this matrix.
    ///
    /// # Safety
    /// As for that.
    pub(crate) unsafe fn run_as(self, tiling: Tiling, matrix: &Matrix, packed: &[f32], blocks: Range<usize>) {
        // SAFETY: the tiles cover the rows, the terms and the panels that `Matrix` packed for these blocks exactly, and
        // `c` has room for their columns.
        self.for_each_tile(tiling, matrix, packed, blocks, |tile, args| unsafe { tile(args) });
    }

    /// Shows `visit` the calls that make up the product, in order.
    #[inline(always)]
    pub(crate) fn for_each_tile(
        self,
        tiling: Tiling,
        matrix: &Matrix,
        packed: &[f32],
        blocks: Range<usize>,
        mut visit: impl CallVisitor,
    ) {
        let Matrix { ref columns, kernels, words: depth, height, pace, skipped, finishes, offset, .. } = *matrix;
        let (lanes, step, slice) = (columns.lanes, kernels.layout.pause_step(), kernels.slice);
        let mut over = |done: usize, width: usize, count: usize| {
            let (run, first_column) = (width * lanes, columns.span(blocks.start) + done);
            let header = PanelHeader::rows(kernels.layout) * run + skipped * width * pace;
            let b = Strided::reading(packed, height * run).at(0, offset + first_column * height + header);
            let panels = Panels {
                kernels: kernels.for_width(width),
                b,
                header,
                count,
                run,
                depth,
                step,
                pace: width * pace,
                slice,
                finishes,
            };
            let product = Self { c: self.c.at(0, done), ..self };
            match tiling {
                Tiling::AcrossPanels => product.across_panels(&panels, &mut visit),
                Tiling::DownRows => product.down_rows(&panels, &mut visit),
            }
        };
        let vectors = blocks.len() * columns.gates;
        let (whole, narrow) = (vectors / columns.width, vectors % columns.width);
        // A narrow panel is bound by latency. It goes first, so that the core overlaps it with the next tile.
        if narrow > 0 {
            over(whole * columns.width * lanes, narrow, 1);
        }
        if whole > 0 {
            over(0, columns.width, whole);
        }
    }

    #[inline(always)]
    fn across_panels(self, panels: &Panels, visit: &mut impl CallVisitor) {
        let Panels { kernels, b, header, count, run, depth, pace, finishes: finish, .. } = *panels;
        let max_panels = kernels.max_panels(self.rows);
        // A tile of one panel prefetches on into the next, so that is where it must go.
        for share in Partition::new(count, max_panels).in_turn(self.backwards && max_panels > 1) {
            let (b, c) = (b.at(share.start, 0), self.c.at(0, share.start * run));
            let ahead = Strided { stride: pace, ..b.at(0, PREFETCH_WORDS * pace) };
            let header = b.start.wrapping_sub(header);
            let args = MicroKernelArgs { a: self.a, b, header, c, depth, count: 1, resume: self.resume, finish, ahead };
            visit(kernels.get(self.rows, share.len()), &args);
        }
    }

    fn down_rows(self, panels: &Panels, visit: &mut impl CallVisitor) {
        let Panels { kernels, b, header, count, run, depth: words, step, pace, slice, finishes } = *panels;
        let row_tiles = Partition::new(self.rows, kernels.max_rows());
        let slices = Partition::new(words.div_ceil(step).max(1), slice / (pace * step));
        let stride = pace.div_ceil(row_tiles.count).min(LINE);
        let mut prefetch = self.prefetch.map(|prefetch| prefetch.spread(count * words * row_tiles.count));
        for panel in 0..count {
            let header = b.at(panel, 0).start.wrapping_sub(header);
            for steps in slices.iter() {
                let (first, end) = (steps.start * step, words.min(steps.end * step));
                let (b, depth) = (b.at(panel, first * pace), end - first);
                let ahead = prefetch.unwrap_or(Strided { stride, ..b.at(0, depth * pace) });
                let (a, c) = (self.a.at(0, first), self.c.at(0, panel * run));
                let (resume, finish) = (self.resume || first > 0, finishes && end == words);
                let mut args = MicroKernelArgs { a, b, header, c, depth, count: 0, resume, finish, ahead };
                for (rows, count) in row_tiles.by_size() {
                    if count > 0 {
                        args.count = count;
                        visit(kernels.get(rows, 1), &args);
                        (args.a, args.c) = (args.a.at(rows * count, 0), args.c.at(rows * count, 0));
                        args.ahead = args.ahead.at(depth * count, 0);
                    }
                }
                prefetch = prefetch.and(Some(args.ahead));
            }
        }
    }
}

/// What is done with a tile and its arguments.
pub(crate) trait CallVisitor: FnMut(EntryPoint<MicroKernelArgs>, &MicroKernelArgs) {}

impl<F: FnMut(EntryPoint<MicroKernelArgs>, &MicroKernelArgs)> CallVisitor for F {}
