//! The contract between a product's kernels and their callers. A [`GemmKernels`] is all that a way to multiply
//! supplies, whether it is a vector instruction or a matrix unit, and callers take every size from it.
//!
//! | The kernels own | As | Callers then |
//! |---|---|---|
//! | The packing of the weights | A [`TermLayout`] | Put each weight where this drawing says |
//! | The packing of the operand | Their [encoders](EncodeArgs) | Encode each row once, before its products |
//! | The block sizes | The tiles in their table, and [`GemmKernels::slice`] | Cut a product into those |
//! | The state of a thread | A [`ThreadMode`] | Enter it on each thread, around any number of calls |
//!
//! # Layout
//! Everything is counted in *words* of 32 bits. Pointers are to `f32`, and only carry the bits of other types.
//!
//! The weights `B` are cut into *panels*, each `width` vectors of columns wide. A panel has a [`PanelHeader`], and then
//! a line for each *group* of terms, in which a column's weights lie side by side. A row of the operand `A` has as many
//! terms in each word as one instruction takes. For 5 terms of `bf16` in groups of 2, with a depth step of 4 words:
//!
//! ```text
//!                                          column 0   column 1   ...
//!                               header   |   bias   |   bias   |
//!    a row of A                          +----------+----------+
//!    | a0 a1 |         times    group 0  |  w0 w1   |  w0 w1   |
//!    | a2 a3 |                  group 1  |  w2 w3   |  w2 w3   |
//!    | a4 0  |                  group 2  |  w4 0    |  w4 0    |
//!    | 0  0  |                  group 3  |  0  0    |  0  0    |
//!    | trailer, for integers |
//! ```
//!
//! # Results
//! A micro-kernel leaves `f32`. An output must have the same bits whichever tile computes it, and wherever its sum is
//! paused, since both depend on the batch. It reads and writes only the rows that it is given.

use crate::arithmetic::{Affine, WeightType};
use crate::gemm::thread_mode::ThreadMode;
use crate::memory::strided::{Strided, row_stride};
use crate::simd::vector::EntryPoint;

/// The widest panel, in vectors.
pub(crate) const MAX_WIDTH: usize = 4;
/// The words that follow the terms of an encoded row of integers: its scale, and minus its zero point. A term's value
/// is `(code - zero) * scale`.
pub(crate) const TRAILER: usize = 2;
/// The fewest rows for the second of the [encoders](GemmKernels::encoders).
pub(crate) const ENCODED_TOGETHER: usize = 4;

/// One way to multiply.
pub(crate) struct GemmKernels {
    /// Columns in a vector.
    pub(crate) lanes: usize,
    /// Vectors across a panel, unless a matrix has three gates or ends in a narrower one. The gate kernels share the
    /// order of the columns, so this and the lanes are the same for all the kernels of an instruction set.
    pub(crate) panel: usize,
    pub(crate) layout: TermLayout,
    /// The most words of a panel that many rows pass over before they move on, so that those stay in the L1 cache.
    /// It is at least the widest panel's words from one [pause](TermLayout::pause_step) to the next.
    pub(crate) slice: usize,
    /// Whether the codes of an integer operand run from -128 to 127, and not from 0 to 255.
    pub(crate) is_signed: bool,
    pub(crate) mode: ThreadMode,
    /// For a few rows and for more, if the layout [encodes](TermLayout::encodes).
    pub(crate) encoders: Option<[EntryPoint<EncodeArgs>; 2]>,
    pub(crate) by_width: [TileTable; MAX_WIDTH],
}

impl GemmKernels {
    /// The kernel that encodes `rows` rows of an operand, if they have to be.
    #[inline(always)]
    pub(crate) fn encoder(&self, rows: usize) -> Option<EntryPoint<EncodeArgs>> {
        self.encoders.as_ref().map(|encoders| encoders[usize::from(rows >= ENCODED_TOGETHER)])
    }

    /// Words from one encoded row of `depth` terms to the next, with room for a `trailer`. Encoders write whole
    /// vectors.
    pub(crate) fn encoded_stride(&self, depth: usize, trailer: usize) -> usize {
        let written = depth.next_multiple_of(self.lanes) / self.layout.word_terms;
        row_stride(written.max(self.layout.words(depth) + trailer).next_multiple_of(self.lanes))
    }

    /// The tiles for panels of `width` vectors.
    #[inline(always)]
    pub(crate) fn for_width(&self, width: usize) -> TileTable {
        self.by_width[width - 1]
    }
}

/// The micro-kernels for one width of panel: by their rows, and then by the panels that they span, both from 1.
///
/// Each number of rows has a tile of one panel, and a narrower panel has at least as many rows as a wider one.
#[derive(Clone, Copy)]
pub(crate) struct TileTable(pub(crate) &'static [&'static [Option<EntryPoint<MicroKernelArgs>>]]);

impl TileTable {
    #[inline(always)]
    pub(crate) fn max_rows(self) -> usize {
        self.0.len()
    }

    /// The most panels that a tile of `rows` rows can span.
    #[inline(always)]
    pub(crate) fn max_panels(self, rows: usize) -> usize {
        self.0[rows - 1].len()
    }

    #[inline(always)]
    pub(crate) fn get(self, rows: usize, panels: usize) -> EntryPoint<MicroKernelArgs> {
        self.0[rows - 1][panels - 1].expect("a listed tile is compiled")
    }
}

/// How the terms of a sum are packed.
#[derive(Clone, Copy)]
pub(crate) struct TermLayout {
    /// For people to read.
    pub(crate) name: &'static str,
    pub(crate) weight: WeightType,
    /// Terms whose weights lie side by side in a column.
    pub(crate) group: usize,
    /// Terms in a word of the operand.
    pub(crate) word_terms: usize,
    /// Words of the operand that one instruction takes, a power of two. Both factors are padded with zeros to a
    /// multiple of it. It is 1 unless a word has several terms.
    pub(crate) depth_step: usize,
    /// Whether a word of two integer terms holds their bytes twice over, and not each as an `i16`.
    pub(crate) repeats_bytes: bool,
}

impl TermLayout {
    /// That of a vector instruction, which takes one word.
    pub(crate) const fn new(name: &'static str, weight: WeightType, group: usize, word_terms: usize) -> Self {
        Self { name, weight, group, word_terms, depth_step: 1, repeats_bytes: false }
    }

    pub(crate) const fn is_integer(self) -> bool {
        matches!(self.weight, WeightType::I8)
    }

    /// Whether an operand is encoded, and not used as it is.
    pub(crate) const fn encodes(self) -> bool {
        matches!(self.weight, WeightType::Bf16 | WeightType::I8)
    }

    /// Words of the operand that one group takes.
    pub(crate) const fn parts(self) -> usize {
        if self.group > self.word_terms { 2 } else { 1 }
    }

    /// A sum is paused only after a multiple of this many words.
    pub(crate) const fn pause_step(self) -> usize {
        self.parts() * self.depth_step
    }

    /// Words in a row of the operand that has `depth` terms, without the trailer.
    #[inline(always)]
    pub(crate) const fn words(self, depth: usize) -> usize {
        depth.div_ceil(self.word_terms).next_multiple_of(self.depth_step)
    }

    /// Words that a column of `depth` weights takes, its header included.
    pub(crate) const fn height(self, depth: usize) -> usize {
        let weights = self.words(depth) * self.word_terms;
        PanelHeader::rows(self) + weights.div_ceil(size_of::<f32>() / self.weight.bytes())
    }

    /// Words that hold a group's weights for `lanes` outputs.
    pub(crate) const fn group_words(self, lanes: usize) -> usize {
        lanes * self.group * self.weight.bytes() / size_of::<f32>()
    }
}

/// The rows of `f32` that lead a panel. Only integer weights have more than the first.
pub(crate) struct PanelHeader;

impl PanelHeader {
    pub(crate) const BIAS: usize = 0;
    /// The value of a weight of 1.
    pub(crate) const STEP: usize = 1;
    /// The sum of the column's weights, which compensates for the zero point of an operand.
    pub(crate) const TOTAL: usize = 2;

    pub(crate) const fn rows(layout: TermLayout) -> usize {
        1 + if layout.is_integer() { Self::TOTAL } else { Self::BIAS }
    }
}

/// Encodes `rows` rows of `depth` terms.
pub(crate) struct EncodeArgs {
    pub(crate) from: Strided,
    /// Writable: each row for the words of whole vectors of terms, and for its padded words and any trailer.
    pub(crate) to: Strided,
    pub(crate) rows: usize,
    pub(crate) depth: usize,
    /// The quantisation of every row. If there is none, each has its own.
    pub(crate) affine: Option<Affine>,
}

/// `C = start + A B` for `count` tiles, one below the other. The kernel fixes the rows and the panels of a tile.
#[derive(Clone, Copy)]
pub(crate) struct MicroKernelArgs {
    /// A row of `depth` words for each row of the tiles, from a [pause](TermLayout::pause_step) on. To finish integer
    /// sums, each row's trailer follows.
    pub(crate) a: Strided,
    /// One row for each panel, holding the weights for those words.
    pub(crate) b: Strided,
    /// The first panel's header. The others are as far apart as the rows of `b`.
    pub(crate) header: *mut f32,
    /// Writable: the panels' columns for each row of the tiles, overlapping neither `a` nor `b`.
    pub(crate) c: Strided,
    /// A multiple of the [depth step](TermLayout::depth_step).
    pub(crate) depth: usize,
    /// 1, unless a tile has several rows and one panel.
    pub(crate) count: usize,
    /// Whether the sums continue from `c`, and not from the bias. Integer sums can, only if they were left unfinished.
    pub(crate) resume: bool,
    /// Whether these are the last terms, so that integer sums become `f32` and get their bias.
    pub(crate) finish: bool,
    /// Where to prefetch, moving on by one stride with each word. It need not point to anything.
    pub(crate) ahead: Strided,
}

impl MicroKernelArgs {
    /// Checks the contract for tiles of `rows` rows by `panels` panels of `run` columns. One copy serves all of them.
    #[inline(never)]
    pub(crate) fn check(&self, [rows, panels, run]: [usize; 3], layout: TermLayout) {
        let Self { a, b, header, c, depth, count, finish, .. } = *self;
        assert!(count == 1 || rows > 1 && panels == 1, "this tile does not repeat");
        assert!(depth.is_multiple_of(if finish { layout.depth_step } else { layout.pause_step() }), "a step is cut");
        a.debug_assert_spans(count * rows, depth + if finish && layout.is_integer() { TRAILER } else { 0 });
        b.debug_assert_spans(panels, depth.div_ceil(layout.parts()) * layout.group_words(run));
        Strided { start: header, ..b }.debug_assert_spans(panels, PanelHeader::rows(layout) * run);
        c.debug_assert_spans(count * rows, panels * run);
    }
}
