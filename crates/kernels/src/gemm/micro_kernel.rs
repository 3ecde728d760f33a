//! The micro-kernel: a few rows of a matrix product, summed in registers.
//!
//! Every floating-point sum starts from its bias and adds its terms in order, and integer sums are exact. So a result
//! has the same bits whichever tile computes it, and wherever the sum is paused.

use std::marker::PhantomData;

use recurra_cells::Real;

use crate::gemm::contract::{MicroKernelArgs, PanelHeader};
use crate::gemm::scheme::Scheme;
use crate::memory::buffer::LINE;
use crate::memory::strided::Strided;
use crate::simd::vector::{Kernel, Vector};

/// Words in one turn of the loop of a tile of many rows, whose addressing would otherwise be a third of its
/// instructions. They are the lanes of a vector that multiplies [by lane](Scheme::BY_LANE).
const UNROLL: usize = 4;

type Accumulators<S, const ROWS: usize, const PANELS: usize, const WIDTH: usize> =
    [[[<S as Scheme>::Vector; WIDTH]; PANELS]; ROWS];

/// A tile of `ROWS` rows by `PANELS` panels of `WIDTH` vectors.
pub(crate) struct MicroKernel<S, const ROWS: usize, const PANELS: usize, const WIDTH: usize>(PhantomData<S>);

impl<S: Scheme, const ROWS: usize, const PANELS: usize, const WIDTH: usize> Kernel
    for MicroKernel<S, ROWS, PANELS, WIDTH>
{
    type Args = MicroKernelArgs;

    #[inline(always)]
    #[expect(clippy::needless_range_loop, reason = "the indices address registers and memory alike")]
    unsafe fn run<V: Vector>(args: &MicroKernelArgs) {
        if cfg!(debug_assertions) {
            args.check([ROWS, PANELS, WIDTH * V::LANES], S::LAYOUT);
        }
        let MicroKernelArgs { mut a, b, header, mut c, depth, count, resume, finish, mut ahead } = *args;
        let (header, run) = (Strided { start: header, ..b }, WIDTH * V::LANES);
        let (parts, pace) = const { (S::LAYOUT.parts(), Self::PACE) };
        // SAFETY: every index stays within the extents that `MicroKernelArgs` states.
        unsafe {
            for _ in 0..if const { ROWS > 1 && PANELS == 1 } { count } else { 1 } {
                let mut sums: Accumulators<S, ROWS, PANELS, WIDTH> = [[[S::Vector::splat(0.0); WIDTH]; PANELS]; ROWS];
                if resume {
                    for row in 0..ROWS {
                        sums[row] = load_runs(Strided { stride: run, ..c.at(row, 0) });
                    }
                } else if const { !S::LAYOUT.is_integer() } {
                    sums = [load_runs(header); ROWS];
                }

                let unrolled = if Self::UNROLLS { depth - depth % UNROLL } else { 0 };
                if const { PANELS > 1 && S::BY_LANE } {
                    Self::add_turns::<false>(&mut sums, a, b, unrolled, &mut ahead, (0, 0));
                } else if Self::UNROLLS {
                    // A tile that is alone on its panel fetches every line itself. Two or more share the work.
                    let lines = const { (UNROLL * Self::PACE).div_ceil(LINE) };
                    if const { Self::PACE > LINE } && ahead.stride == pace {
                        Self::add_turns::<true>(&mut sums, a, b, unrolled, &mut ahead, (lines, LINE));
                    } else {
                        let prefetches = lines.min(UNROLL);
                        let spacing = UNROLL * ahead.stride / prefetches;
                        Self::add_turns::<false>(&mut sums, a, b, unrolled, &mut ahead, (prefetches, spacing));
                    }
                }
                for word in (unrolled / parts..depth / parts).map(|group| group * parts) {
                    Self::add(&mut sums, a, b, word, 0);
                    if const { S::LAYOUT.parts() == 2 } {
                        Self::add(&mut sums, a, b, word + 1, 1);
                    }
                }
                if const { S::LAYOUT.parts() == 2 } && depth % 2 == 1 {
                    Self::add(&mut sums, a, b, depth - 1, 0);
                }

                let header = Strided { stride: run, ..header };
                for row in 0..ROWS {
                    for panel in 0..PANELS {
                        for vector in 0..WIDTH {
                            let (mut sum, column) = (sums[row][panel][vector], vector * V::LANES);
                            if const { S::LAYOUT.is_integer() && Self::FINISHES_IN_REGISTERS } && finish {
                                sum = dequantize(sum, header.at(0, panel * b.stride + column), a.at(row, depth).start);
                            }
                            sum.store(c.at(row, panel * run + column).start);
                        }
                    }
                }
                if const { S::LAYOUT.is_integer() && !Self::FINISHES_IN_REGISTERS } && finish {
                    for row in 0..ROWS {
                        for panel in 0..PANELS {
                            for vector in 0..WIDTH {
                                let (column, trailer) = (vector * V::LANES, a.at(row, depth).start);
                                let place = c.at(row, panel * run + column).start;
                                dequantize(S::Vector::load(place), header.at(0, panel * b.stride + column), trailer)
                                    .store(place);
                            }
                        }
                    }
                }
                (a, c) = (a.at(ROWS, 0), c.at(ROWS, 0));
            }
        }
    }
}

impl<S: Scheme, const ROWS: usize, const PANELS: usize, const WIDTH: usize> MicroKernel<S, ROWS, PANELS, WIDTH> {
    /// Words of a panel for each word of the operand.
    const PACE: usize = S::LAYOUT.group_words(WIDTH * S::Vector::LANES) / S::LAYOUT.parts();
    const UNROLLS: bool = !S::Vector::LOADS_FIRST && (PANELS == 1 || S::BY_LANE);
    /// The compiler would not unroll the finish of more integer sums, and would then keep all of them in memory.
    const FINISHES_IN_REGISTERS: bool = ROWS * PANELS * WIDTH <= 12;

    /// Adds `word`, which is word `part` of its group.
    ///
    /// # Safety
    /// `a` and `b` must have it.
    #[inline(always)]
    unsafe fn add(sums: &mut Accumulators<S, ROWS, PANELS, WIDTH>, a: Strided, b: Strided, word: usize, part: usize) {
        // SAFETY: the caller's promise.
        unsafe { add_word::<S, ROWS, PANELS, WIDTH>(sums, a.at(0, word), b.at(0, (word - part) * Self::PACE), part) };
    }

    /// Adds `depth` words, [`UNROLL`] at a time. Each turn prefetches at `prefetches` places, `spacing` words apart,
    /// which are `NEAR` if this tile itself will read them.
    ///
    /// # Safety
    /// `depth` must be a multiple of [`UNROLL`], and `a` and `b` must have as many words.
    #[inline(always)]
    unsafe fn add_turns<const NEAR: bool>(
        sums: &mut Accumulators<S, ROWS, PANELS, WIDTH>,
        a: Strided,
        b: Strided,
        depth: usize,
        ahead: &mut Strided,
        (prefetches, spacing): (usize, usize),
    ) {
        for turn in 0..depth / UNROLL {
            let mut column = [S::Vector::splat(0.0); ROWS];
            for (row, words) in column.iter_mut().enumerate().take(if S::BY_LANE { ROWS } else { 0 }) {
                // SAFETY: the caller's promise.
                *words = unsafe { S::Vector::load(a.at(row, turn * UNROLL).start) };
            }
            // Written out, as the compiler leaves a large loop rolled, and then `part` is no constant.
            macro_rules! words {
                ($($k:literal)*) => {$(
                    for index in ($k * prefetches).div_ceil(UNROLL)..(($k + 1) * prefetches).div_ceil(UNROLL) {
                        let line = ahead.at(0, index * spacing).start;
                        if NEAR { S::Vector::prefetch_near(line) } else { S::Vector::prefetch(line) }
                    }
                    let (word, part) = (turn * UNROLL + $k, const { $k % S::LAYOUT.parts() });
                    // SAFETY: the caller's promise.
                    unsafe {
                        if const { S::BY_LANE } {
                            let b = b.at(0, (word - part) * Self::PACE);
                            add_lanes::<S, ROWS, PANELS, WIDTH, $k>(sums, column, b, part);
                        } else {
                            Self::add(sums, a, b, word, part);
                        }
                    }
                )*};
            }
            words!(0 1 2 3);
            *ahead = ahead.at(UNROLL, 0);
        }
    }
}

/// Reads the first `WIDTH` vectors of `PANELS` rows.
///
/// # Safety
/// They must be readable.
#[inline(always)]
unsafe fn load_runs<V: Vector, const PANELS: usize, const WIDTH: usize>(from: Strided) -> [[V; WIDTH]; PANELS] {
    let mut runs = [[V::splat(0.0); WIDTH]; PANELS];
    for (panel, run) in runs.iter_mut().enumerate() {
        for (index, vector) in run.iter_mut().enumerate() {
            // SAFETY: the caller's promise.
            *vector = unsafe { V::load(from.at(panel, index * V::LANES).start) };
        }
    }
    runs
}

/// `bias + (sums - zero * total) * scale * step`: the value of integer sums.
///
/// # Safety
/// `header` must have a vector in each of its rows, and `trailer` must be that of an encoded row.
#[inline(always)]
pub(crate) unsafe fn dequantize<V: Vector>(sums: V, header: Strided, trailer: *const f32) -> V {
    // SAFETY: the caller's promise.
    unsafe {
        let (scale, minus_zero) = (V::splat(trailer.read()), V::splat(trailer.wrapping_add(1).read()));
        let centred = minus_zero.mul_add(V::load(header.at(PanelHeader::TOTAL, 0).start), sums.integers_to_floats());
        centred.mul_add(
            scale * V::load(header.at(PanelHeader::STEP, 0).start),
            V::load(header.at(PanelHeader::BIAS, 0).start),
        )
    }
}

/// As the `LANE` of [`add_lanes`], it gives the rows the lanes in turn.
pub(crate) const LANE_OF_ROW: usize = UNROLL;

/// [`add_word`], with each row's word in a `LANE` of its vector.
///
/// # Safety
/// The first group of each panel of `b` must be readable.
#[inline(always)]
#[expect(clippy::needless_range_loop, reason = "the indices address registers and memory alike")]
pub(crate) unsafe fn add_lanes<
    S: Scheme,
    const ROWS: usize,
    const PANELS: usize,
    const WIDTH: usize,
    const LANE: usize,
>(
    sums: &mut Accumulators<S, ROWS, PANELS, WIDTH>,
    column: [S::Vector; ROWS],
    b: Strided,
    part: usize,
) {
    let words = const { S::LAYOUT.group_words(S::Vector::LANES) };
    for panel in 0..PANELS {
        // All are loaded before one is used, as a core that runs in order would otherwise wait for each.
        let mut run = [S::Vector::splat(0.0); WIDTH];
        for (vector, weights) in run.iter_mut().enumerate() {
            // SAFETY: the caller's promise.
            *weights = unsafe { S::load(b.at(panel, vector * words).start, part) };
        }
        for (vector, weights) in run.into_iter().enumerate() {
            // Written out, as a lane is part of the instruction.
            macro_rules! rows {
                ($($row:literal)*) => {$(
                    if const { $row < ROWS } {
                        let sum = &mut sums[$row][panel][vector];
                        *sum = match const { LANE == LANE_OF_ROW } {
                            true => S::mul_add_lane::<{ $row % UNROLL }>(column[$row], weights, *sum),
                            false => S::mul_add_lane::<LANE>(column[$row], weights, *sum),
                        };
                    }
                )*};
            }
            rows!(0 1 2 3 4 5 6 7);
        }
    }
}

/// Adds the outer product of the first column of `a`, which is word `part` of its group, and the first group of each
/// panel of `b`.
///
/// # Safety
/// Those must be readable.
#[inline(always)]
#[expect(clippy::needless_range_loop, reason = "the indices address registers and memory alike")]
pub(crate) unsafe fn add_word<S: Scheme, const ROWS: usize, const PANELS: usize, const WIDTH: usize>(
    sums: &mut Accumulators<S, ROWS, PANELS, WIDTH>,
    a: Strided,
    b: Strided,
    part: usize,
) {
    let (zero, words) = (S::Vector::splat(0.0), const { S::LAYOUT.group_words(S::Vector::LANES) });
    // The shorter side is held in registers while the longer passes through one.
    // SAFETY: the caller's promise.
    unsafe {
        if const { ROWS < PANELS * WIDTH } {
            let mut column = [zero; ROWS];
            for row in 0..ROWS {
                column[row] = S::Vector::splat(a.at(row, 0).start.read());
            }
            for panel in 0..PANELS {
                for vector in 0..WIDTH {
                    let weights = S::load(b.at(panel, vector * words).start, part);
                    for row in 0..ROWS {
                        sums[row][panel][vector] = S::mul_add(column[row], weights, sums[row][panel][vector]);
                    }
                }
            }
        } else {
            let mut weights = [[zero; WIDTH]; PANELS];
            for panel in 0..PANELS {
                for vector in 0..WIDTH {
                    weights[panel][vector] = S::load(b.at(panel, vector * words).start, part);
                }
            }
            for row in 0..ROWS {
                let word = S::Vector::splat(a.at(row, 0).start.read());
                for panel in 0..PANELS {
                    for vector in 0..WIDTH {
                        let sum = S::mul_add(word, weights[panel][vector], sums[row][panel][vector]);
                        sums[row][panel][vector] =
                            if const { ROWS * WIDTH == S::ACCUMULATORS && WIDTH > 2 } { sum.settle() } else { sum };
                    }
                }
            }
        }
    }
}
