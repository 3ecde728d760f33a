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
//! Each call's sum starts from zero, and is then added to the gradient. That keeps the rounding error of a long
//! sequence near that of a short one.

use std::ops::Range;

use crate::buffer::LINE;
use crate::matrix::Matrix;
use crate::product::Shares;
use crate::strided::Strided;
use crate::tile::{MAX_ROWS, add_term};
use crate::vector::{Entry, Kernel, Vector};

/// The most inputs that are copied at once.
const INPUTS: usize = 192;
/// The most deltas that are copied at once.
const SLICE: usize = 6144;
/// Tokens in one turn of a tile's loop.
const UNROLL: usize = 4;
/// Values that may be read, though not used, after the end of a row of the operand.
pub(crate) const OVERREAD: usize = MAX_ROWS;

/// The gradient of `blocks` of `matrix`, over `tokens` tokens.
pub(crate) struct OuterArgs {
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

/// The scratch for up to `tokens` tokens of a matrix of up to `depth` inputs.
pub(crate) fn scratch_len(tokens: usize, depth: usize) -> usize {
    (tokens.saturating_mul(depth.min(INPUTS)).saturating_add(SLICE + OVERREAD)).div_ceil(LINE).saturating_mul(LINE)
}

pub(crate) struct Outer;

impl Kernel for Outer {
    type Args = OuterArgs;

    #[inline(always)]
    unsafe fn run<V: Vector>(args: &OuterArgs) {
        let OuterArgs { ref matrix, tokens, .. } = *args;
        let (columns, depth) = (&matrix.columns, if args.operand.is_some() { matrix.depth } else { 0 });
        let vectors = args.blocks.start * columns.gates..args.blocks.end * columns.gates;
        for inputs in Shares::new(depth, INPUTS).iter() {
            let tiles = Shares::new(inputs.len(), columns.tiles.for_width(columns.width).max_rows);
            let operand = args.scratch.at(0, SLICE);
            // SAFETY: the inputs and the panels are within the matrix, and the scratch has room for both copies.
            unsafe {
                if let Some(from) = args.operand.filter(|_| depth > 0) {
                    copy_operand(operand, from.at(0, inputs.start), tokens, tiles);
                }
                for vector in vectors.clone().step_by(columns.width) {
                    let panel = Panel {
                        gradient: matrix.vector(args.gradient, vector),
                        deltas: args.deltas.at(0, vector * V::LANES),
                        operand,
                        inputs: inputs.clone(),
                        tiles,
                    };
                    match columns.width.min(vectors.end - vector) {
                        1 => panel.run::<V, 1>(args),
                        2 => panel.run::<V, 2>(args),
                        3 => panel.run::<V, 3>(args),
                        _ => panel.run::<V, 4>(args),
                    }
                }
            }
        }
    }
}

/// # Safety
/// `from` must have `tokens` rows of the tiles' inputs, and `to` room for them, each with [`OVERREAD`] values more.
#[inline(always)]
unsafe fn copy_operand(to: Strided, from: Strided, tokens: usize, tiles: Shares) {
    for inputs in tiles.iter() {
        let to = Strided { stride: inputs.len(), ..to.at(0, inputs.start * tokens) };
        for token in 0..tokens {
            // SAFETY: the caller's promise. What is copied beyond the tile's inputs, the next copy replaces.
            unsafe { to.at(token, 0).start.copy_from_nonoverlapping(from.at(token, inputs.start).start, MAX_ROWS) };
        }
    }
}

/// Some inputs of one panel.
struct Panel {
    /// A row for the bias, and then one for each input of the matrix.
    gradient: Strided,
    deltas: Strided,
    /// The copy of `inputs`.
    operand: Strided,
    inputs: Range<usize>,
    tiles: Shares,
}

impl Panel {
    /// # Safety
    /// The panel must be `WIDTH` vectors wide, and as [`Outer`] makes it from `args`.
    #[inline(always)]
    unsafe fn run<V: Vector, const WIDTH: usize>(&self, args: &OuterArgs) {
        let b = Strided { stride: WIDTH * V::LANES, ..args.scratch };
        for tokens in Shares::new(args.tokens, SLICE / b.stride).iter() {
            let adds = args.adds || tokens.start > 0;
            // SAFETY: the tokens fit the slice, and the tiles cover the inputs exactly.
            unsafe {
                let bias = copy_deltas::<V, WIDTH>(b, self.deltas.at(tokens.start, 0), tokens.len());
                if self.inputs.start == 0 {
                    put(self.gradient, bias, adds);
                }
                for inputs in self.tiles.iter().filter(|inputs| !inputs.is_empty()) {
                    let a = self.operand.at(0, inputs.start * args.tokens + tokens.start * inputs.len());
                    let c = self.gradient.at(1 + self.inputs.start + inputs.start, 0);
                    let tile = const { &tiles::<V, WIDTH>() }[inputs.len() - 1].expect("the tile fits the registers");
                    tile(&TileArgs { a, b, c, tokens: tokens.len(), adds });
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
unsafe fn copy_deltas<V: Vector, const WIDTH: usize>(to: Strided, from: Strided, tokens: usize) -> [V; WIDTH] {
    let mut sums = [V::splat(0.0); WIDTH];
    for token in 0..tokens {
        for line in 1..=(WIDTH * V::LANES).div_ceil(LINE) {
            V::prefetch(from.at(token, WIDTH * V::LANES + line * LINE - 1).start);
        }
        for (vector, sum) in sums.iter_mut().enumerate() {
            // SAFETY: the caller's promise.
            unsafe {
                let delta = V::load(from.at(token, vector * V::LANES).start);
                delta.store(to.at(token, vector * V::LANES).start);
                *sum = *sum + delta;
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
unsafe fn put<V: Vector, const WIDTH: usize>(to: Strided, sums: [V; WIDTH], adds: bool) {
    for (vector, sum) in sums.into_iter().enumerate() {
        let to = to.at(0, vector * V::LANES).start;
        // SAFETY: the caller's promise.
        unsafe { if adds { V::load(to) + sum } else { sum }.store(to) };
    }
}

/// `C = Aᵀ B`, or `C += Aᵀ B`.
struct TileArgs {
    /// `ROWS` values for each token, end to end.
    a: Strided,
    /// `WIDTH` vectors for each token, end to end.
    b: Strided,
    /// Writable: `ROWS` rows of `WIDTH` vectors, end to end.
    c: Strided,
    tokens: usize,
    adds: bool,
}

/// The tiles that fit the registers, by their rows. Each is a function of its own, as it needs all the registers.
const fn tiles<V: Vector, const WIDTH: usize>() -> [Option<Entry<TileArgs>>; MAX_ROWS] {
    macro_rules! by_rows {
        ($($rows:literal)*) => {
            [$(if $rows * WIDTH <= V::ACCUMULATORS { Some(V::enter::<Tile<$rows, WIDTH>> as _) } else { None }),*]
        };
    }
    by_rows!(1 2 3 4 5 6 7 8)
}

struct Tile<const ROWS: usize, const WIDTH: usize>;

impl<const ROWS: usize, const WIDTH: usize> Kernel for Tile<ROWS, WIDTH> {
    type Args = TileArgs;

    #[inline(always)]
    unsafe fn run<V: Vector>(&TileArgs { a, b, c, tokens, adds }: &TileArgs) {
        let (a, run) = (Strided { stride: 1, ..a }, WIDTH * V::LANES);
        for line in 0..(ROWS * run).div_ceil(LINE) {
            V::prefetch(c.at(0, line * LINE).start);
        }
        let mut sums = [[[V::splat(0.0); WIDTH]]; ROWS];
        // SAFETY: every index stays within the extents that `TileArgs` states.
        unsafe {
            for turn in 0..tokens / UNROLL {
                for token in 0..UNROLL {
                    let token = turn * UNROLL + token;
                    add_term(&mut sums, a.at(0, token * ROWS), b.at(0, token * run));
                }
            }
            for token in tokens - tokens % UNROLL..tokens {
                add_term(&mut sums, a.at(0, token * ROWS), b.at(0, token * run));
            }
            for (row, [sums]) in sums.into_iter().enumerate() {
                put(c.at(0, row * run), sums, adds);
            }
        }
    }
}
