//! The gradient of a packed matrix: the sum, over tokens, of the outer product of an operand and its deltas.
//!
//! The gradient has the matrix's own layout, so a tile of a few inputs by one panel is contiguous. Here the sum runs
//! over tokens, along which neither factor is contiguous, so both are copied first:
//!
//! ```text
//! operand, to stay in L2:   | tile 0: token 0's inputs, token 1's, ... | tile 1: ...
//! deltas, to stay in L1:    | token 0's run of the panel | token 1's | ...
//! ```
//!
//! If a word holds two terms, each copy pairs neighbouring tokens.
//!
//! Each call's sum starts from zero, and is then added to the gradient. That keeps the rounding error of a long
//! sequence near that of a short one.

use std::marker::PhantomData;
use std::ops::Range;

use recurra_cells::Real;

use crate::gemm::matrix::Matrix;
use crate::gemm::micro_kernel::{LANE_OF_ROW, add_lanes, add_word};
use crate::gemm::scheme::Scheme;
use crate::gemm::table::{MAX_ROWS, max_rows};
use crate::memory::buffer::LINE;
use crate::memory::strided::Strided;
use crate::simd::vector::{EntryPoint, Kernel, Vector};
use crate::threads::partition::Partition;

/// The most inputs that are copied at once.
pub(super) const INPUTS: usize = 192;
/// The most deltas that are copied at once.
pub(super) const SLICE: usize = 6144;
/// Words in one turn of a tile's loop.
const UNROLL: usize = 4;
/// Values that may be read, though not used, after the end of a row of the operand.
pub(crate) const OVERREAD: usize = LINE;

/// The gradient of `blocks` of `matrix`, over `tokens` tokens.
pub(crate) struct WeightGradientArgs {
    /// Of `f32`.
    pub(crate) matrix: Matrix,
    /// Whole granules.
    pub(crate) blocks: Range<usize>,
    /// Writable: laid out as the buffer that the matrix was placed in.
    pub(crate) gradient: Strided,
    /// A row of the matrix's depth, and [`OVERREAD`], for each token. If `None`, only the bias gets its gradient.
    pub(crate) operand: Option<Strided>,
    /// A row of all the matrix's columns for each token.
    pub(crate) deltas: Strided,
    /// At least one.
    pub(crate) tokens: usize,
    /// Whether to add to the gradient, instead of replacing it.
    pub(crate) adds: bool,
    /// Writable, for [`scratch_len`] values.
    pub(crate) scratch: Strided,
}

impl WeightGradientArgs {
    /// The inputs that get a gradient, and the vectors of the blocks. A debug build also checks the memory for those.
    #[inline(always)]
    pub(super) fn extent(&self) -> (usize, Range<usize>) {
        let Self { ref matrix, ref blocks, tokens, .. } = *self;
        let (depth, gates) = (if self.operand.is_some() { matrix.depth } else { 0 }, matrix.columns.gates);
        self.gradient.at(0, matrix.offset).debug_assert_spans(1, matrix.len());
        self.operand.filter(|_| depth > 0).inspect(|operand| operand.debug_assert_spans(tokens, depth + OVERREAD));
        self.deltas.debug_assert_spans(tokens, matrix.columns.span(blocks.end));
        self.scratch.debug_assert_spans(1, scratch_len(tokens, depth));
        (depth, blocks.start * gates..blocks.end * gates)
    }
}

/// The scratch for up to `tokens` tokens of a matrix of up to `depth` inputs.
pub(crate) fn scratch_len(tokens: usize, depth: usize) -> usize {
    // A matrix unit pads its pairs of tokens to whole lines.
    let words = tokens.max(LINE);
    (words.saturating_mul(depth.min(INPUTS)).saturating_add(SLICE + OVERREAD)).div_ceil(LINE).saturating_mul(LINE)
}

/// `S` is not of integers, and has a word for each group.
pub(crate) struct WeightGradient<S>(PhantomData<S>);

impl<S: Scheme> Kernel for WeightGradient<S> {
    type Args = WeightGradientArgs;

    #[inline(always)]
    unsafe fn run<V: Vector>(args: &WeightGradientArgs) {
        let WeightGradientArgs { ref matrix, tokens, .. } = *args;
        let (columns, (depth, vectors)) = (&matrix.columns, args.extent());
        for inputs in Partition::new(depth, INPUTS).iter() {
            let tiles = Partition::new(inputs.len(), max_rows::<S>(columns.width));
            let operand = args.scratch.at(0, SLICE);
            // SAFETY: the inputs and the panels are within the matrix, and the scratch has room for both copies.
            unsafe {
                if let Some(from) = args.operand.filter(|_| depth > 0) {
                    copy_operand::<S>(operand, from.at(0, inputs.start), tokens, tiles);
                }
                for vector in vectors.clone().step_by(columns.width) {
                    let panel = GradientPanel {
                        gradient: matrix.vector(args.gradient, vector),
                        deltas: args.deltas.at(0, vector * V::LANES),
                        operand,
                        inputs: inputs.clone(),
                        tiles,
                    };
                    match columns.width.min(vectors.end - vector) {
                        1 => panel.run::<S, 1>(args),
                        2 => panel.run::<S, 2>(args),
                        3 => panel.run::<S, 3>(args),
                        _ => panel.run::<S, 4>(args),
                    }
                }
            }
        }
    }
}

/// # Safety
/// `from` must have `tokens` rows of the tiles' inputs, and `to` room for them, each with [`OVERREAD`] values more.
#[inline(always)]
unsafe fn copy_operand<S: Scheme>(to: Strided, from: Strided, tokens: usize, tiles: Partition) {
    let words = tokens.div_ceil(S::LAYOUT.word_terms);
    for inputs in tiles.iter() {
        let to = Strided { stride: inputs.len(), ..to.at(0, inputs.start * words) };
        for word in 0..words {
            for input in (0..MAX_ROWS).step_by(S::Vector::LANES) {
                // SAFETY: the caller's promise. What is copied beyond the tile's inputs, the next copy replaces.
                unsafe {
                    let [first, second] = load_terms::<S>(from.at(0, inputs.start + input), word, tokens);
                    S::interleave(first, second).store(to.at(word, input).start);
                }
            }
        }
    }
}

/// Reads a vector from each of the rows that go into `word`, and gives zeros for the rest.
///
/// # Safety
/// `from` must have `tokens` rows of a vector, and the word's first must be among them.
#[inline(always)]
pub(super) unsafe fn load_terms<S: Scheme>(from: Strided, word: usize, tokens: usize) -> [S::Vector; 2] {
    let token = word * S::LAYOUT.word_terms;
    let paired = S::LAYOUT.word_terms == 2 && token + 1 < tokens;
    // SAFETY: the caller's promise.
    unsafe {
        let second = if paired { S::Vector::load(from.at(token + 1, 0).start) } else { S::Vector::splat(0.0) };
        [S::Vector::load(from.at(token, 0).start), second]
    }
}

/// Some inputs of one panel.
struct GradientPanel {
    /// A row for the bias, and then one for each input of the matrix.
    gradient: Strided,
    deltas: Strided,
    /// The copy of `inputs`.
    operand: Strided,
    inputs: Range<usize>,
    tiles: Partition,
}

impl GradientPanel {
    /// # Safety
    /// The panel must be `WIDTH` vectors wide, and as [`WeightGradient`] makes it from `args`.
    #[inline(always)]
    unsafe fn run<S: Scheme, const WIDTH: usize>(&self, args: &WeightGradientArgs) {
        let (b, terms) = (Strided { stride: WIDTH * S::Vector::LANES, ..args.scratch }, S::LAYOUT.word_terms);
        let depth = args.tokens.div_ceil(terms);
        for words in Partition::new(depth, SLICE / b.stride).iter() {
            let (adds, tokens) =
                (args.adds || words.start > 0, words.start * terms..args.tokens.min(words.end * terms));
            // SAFETY: the words fit the slice, and the tiles cover the inputs exactly.
            unsafe {
                let bias = copy_deltas::<S, WIDTH>(b, self.deltas.at(tokens.start, 0), tokens.len());
                if self.inputs.start == 0 {
                    put(self.gradient, bias, adds);
                }
                for inputs in self.tiles.iter().filter(|inputs| !inputs.is_empty()) {
                    let a = self.operand.at(0, inputs.start * depth + words.start * inputs.len());
                    let c = self.gradient.at(1 + self.inputs.start + inputs.start, 0);
                    let tile = const { &tiles::<S, WIDTH>() }[inputs.len() - 1].expect("the tile fits the registers");
                    tile(&GradientTileArgs { a, b, c, words: words.len(), adds });
                }
            }
        }
    }
}

/// Copies the first `WIDTH` vectors of `tokens` rows, and returns their sums. It prefetches the next panel's.
///
/// # Safety
/// They must be readable in `from`, and writable in `to`.
#[inline(always)]
pub(super) unsafe fn copy_deltas<S: Scheme, const WIDTH: usize>(
    to: Strided,
    from: Strided,
    tokens: usize,
) -> [S::Vector; WIDTH] {
    let (lanes, terms) = (S::Vector::LANES, S::LAYOUT.word_terms);
    let mut sums = [S::Vector::splat(0.0); WIDTH];
    for word in 0..tokens.div_ceil(terms) {
        for token in 0..terms {
            for line in 1..=(WIDTH * lanes).div_ceil(LINE) {
                S::Vector::prefetch(from.at(word * terms + token, WIDTH * lanes + line * LINE - 1).start);
            }
        }
        for (vector, sum) in sums.iter_mut().enumerate() {
            // SAFETY: the caller's promise.
            unsafe {
                let [first, second] = load_terms::<S>(from.at(0, vector * lanes), word, tokens);
                S::interleave(first, second).store(to.at(word, vector * lanes).start);
                *sum = *sum + if terms == 2 { first + second } else { first };
            }
        }
    }
    sums
}

/// Writes or adds `sums` to the first vectors of `to`.
///
/// # Safety
/// Those must be writable.
#[inline(always)]
pub(super) unsafe fn put<V: Vector, const WIDTH: usize>(to: Strided, sums: [V; WIDTH], adds: bool) {
    for (vector, sum) in sums.into_iter().enumerate() {
        let to = to.at(0, vector * V::LANES).start;
        // SAFETY: the caller's promise.
        unsafe { if adds { V::load(to) + sum } else { sum }.store(to) };
    }
}

/// `C = Aᵀ B`, or `C += Aᵀ B`.
struct GradientTileArgs {
    /// `ROWS` words for each of `words`, end to end, and then [`OVERREAD`].
    a: Strided,
    /// `WIDTH` vectors for each of `words`, end to end.
    b: Strided,
    /// Writable: `ROWS` rows of `WIDTH` vectors, end to end.
    c: Strided,
    words: usize,
    adds: bool,
}

/// The tiles that fit the registers, by their rows. Each is a function of its own, as it needs all the registers.
const fn tiles<S: Scheme, const WIDTH: usize>() -> [Option<EntryPoint<GradientTileArgs>>; MAX_ROWS] {
    macro_rules! by_rows {
        ($($rows:literal)*) => {
            [$(if $rows <= max_rows::<S>(WIDTH) { Some(S::enter::<GradientTile<S, $rows, WIDTH>> as _) } else { None }),*]
        };
    }
    by_rows!(1 2 3 4 5 6 7 8)
}

struct GradientTile<S, const ROWS: usize, const WIDTH: usize>(PhantomData<S>);

impl<S: Scheme, const ROWS: usize, const WIDTH: usize> Kernel for GradientTile<S, ROWS, WIDTH> {
    type Args = GradientTileArgs;

    #[inline(always)]
    unsafe fn run<V: Vector>(&GradientTileArgs { a, b, c, words, adds }: &GradientTileArgs) {
        let (a, run) = (Strided { stride: 1, ..a }, WIDTH * V::LANES);
        a.debug_assert_spans(1, words * ROWS);
        b.debug_assert_spans(1, words * run);
        c.debug_assert_spans(1, ROWS * run);
        for line in 0..(ROWS * run).div_ceil(LINE) {
            V::prefetch(c.at(0, line * LINE).start);
        }
        let mut sums = [[[S::Vector::splat(0.0); WIDTH]]; ROWS];
        // SAFETY: every index stays within the extents that `GradientTileArgs` states.
        unsafe {
            let turns = if V::LOADS_FIRST { 0 } else { words / UNROLL };
            for turn in 0..turns {
                for word in 0..UNROLL {
                    let word = turn * UNROLL + word;
                    Self::add(&mut sums, a.at(0, word * ROWS), b.at(0, word * run));
                }
            }
            for word in turns * UNROLL..words {
                Self::add(&mut sums, a.at(0, word * ROWS), b.at(0, word * run));
            }
            for (row, [sums]) in sums.into_iter().enumerate() {
                put(c.at(0, row * run), sums, adds);
            }
        }
    }
}

impl<S: Scheme, const ROWS: usize, const WIDTH: usize> GradientTile<S, ROWS, WIDTH> {
    /// Adds the outer product of the first `ROWS` words of `a` and the first `WIDTH` vectors of `b`.
    ///
    /// # Safety
    /// They must be readable, and so must the rest of the last vector of those words.
    #[inline(always)]
    unsafe fn add(sums: &mut [[[S::Vector; WIDTH]; 1]; ROWS], a: Strided, b: Strided) {
        // SAFETY: the caller's promise.
        unsafe {
            if const { !S::BY_LANE } {
                return add_word::<S, ROWS, 1, WIDTH>(sums, a, b, 0);
            }
            let mut column = [S::Vector::splat(0.0); ROWS];
            for (row, words) in column.iter_mut().enumerate() {
                *words = S::Vector::load(a.at(0, row - row % S::Vector::LANES).start);
            }
            add_lanes::<S, ROWS, 1, WIDTH, LANE_OF_ROW>(sums, column, b, 0);
        }
    }
}
