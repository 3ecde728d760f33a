//! A product with row-major weights, for a single step: packing them would take longer than using them.
//!
//! Here the lanes run along the sum, and are added up at its end. So the bits differ from those of a packed product.

use crate::memory::buffer::LINE;
use crate::memory::strided::Strided;
use crate::simd::vector::{Kernel, Vector};
use crate::threads::partition::Partition;

/// Outputs in a tile: as many as [`Vector::totals`] adds up at once. They divide every vector's lanes.
const OUTPUTS: usize = 4;
/// The most rows in a tile.
const MAX_ROWS: usize = 4;
/// The most values of the operand that stay in the L1 cache while all the weights pass.
const BAND: usize = 6144;

/// `C = bias + A Wᵀ` for one gate.
#[derive(Clone, Copy)]
pub(crate) struct UnpackedArgs {
    /// `rows` rows of `depth`.
    pub(crate) a: Strided,
    /// `units` rows of `depth`, end to end.
    pub(crate) weights: Strided,
    /// `rows` rows of `units`. The stride may be 0.
    pub(crate) bias: Strided,
    /// Writable: `rows` rows, each with a whole vector for each block of units, `block_stride` values apart.
    pub(crate) c: Strided,
    pub(crate) block_stride: usize,
    /// None is zero.
    pub(crate) rows: usize,
    pub(crate) units: usize,
    pub(crate) depth: usize,
}

impl UnpackedArgs {
    /// The same from `row` on.
    #[inline(always)]
    fn at(self, row: usize) -> Self {
        Self { a: self.a.at(row, 0), bias: self.bias.at(row, 0), c: self.c.at(row, 0), ..self }
    }
}

pub(crate) struct UnpackedGemm;

impl Kernel for UnpackedGemm {
    type Args = UnpackedArgs;

    #[inline(always)]
    unsafe fn run<V: Vector>(args: &UnpackedArgs) {
        const { assert!(V::ACCUMULATORS >= 2 * OUTPUTS, "only a single row may take the tile of one") };
        args.a.debug_assert_spans(args.rows, args.depth);
        args.weights.debug_assert_spans(args.units, args.depth);
        args.bias.debug_assert_spans(args.rows, args.units);
        args.c.debug_assert_spans(args.rows, (args.units.div_ceil(V::LANES) - 1) * args.block_stride + V::LANES);
        let most = MAX_ROWS.min(V::ACCUMULATORS / OUTPUTS);
        for rows in Partition::new(args.rows, most * (BAND / most / args.depth).max(4)).iter() {
            let band = &UnpackedArgs { rows: rows.len(), ..args.at(rows.start) };
            // SAFETY: the band has at least the rows of its tiles.
            unsafe {
                match Partition::new(band.rows, most).get(0).len() {
                    4 if most == 4 => V::enter::<RowBand<4>>(band),
                    3 if most >= 3 => V::enter::<RowBand<3>>(band),
                    2 => V::enter::<RowBand<2>>(band),
                    _ => V::enter::<RowBand<1>>(band),
                }
            }
        }
    }
}

/// One pass over the weights, for at least `ROWS` rows, and for only one if that is 1.
struct RowBand<const ROWS: usize>;

impl<const ROWS: usize> Kernel for RowBand<ROWS> {
    type Args = UnpackedArgs;

    #[inline(always)]
    unsafe fn run<V: Vector>(&args: &UnpackedArgs) {
        // The last tile may overlap the one before.
        let last = if ROWS == 1 { 0 } else { args.rows - ROWS };
        let (tiles, whole) = (last.div_ceil(ROWS) + 1, args.units - args.units % OUTPUTS);
        // SAFETY: the rows and the units exist.
        unsafe {
            for unit in (0..whole / OUTPUTS).map(|index| index * OUTPUTS) {
                for index in 0..tiles {
                    tile::<V, ROWS, OUTPUTS>(args.at(last.min(index * ROWS)), unit);
                }
            }
            for unit in whole..args.units {
                for index in 0..tiles {
                    tile::<V, ROWS, 1>(args.at(last.min(index * ROWS)), unit);
                }
            }
        }
    }
}

/// The terms to take first, so that later loads of weights do not straddle cache lines. That only rotates the lanes by
/// a multiple of four, so no result depends on where the weights lie.
#[inline(always)]
fn head<V: Vector>(args: &UnpackedArgs) -> usize {
    let terms = (args.weights.start.addr() / size_of::<f32>()).wrapping_neg() % V::LANES;
    if terms.is_multiple_of(4) && args.depth.is_multiple_of(V::LANES) { terms } else { 0 }
}

/// # Safety
/// There must be `ROWS` rows, and `UNITS` units of one block from `unit` on.
#[inline(always)]
#[expect(clippy::needless_range_loop, reason = "the indices address registers and memory alike")]
unsafe fn tile<V: Vector, const ROWS: usize, const UNITS: usize>(args: UnpackedArgs, unit: usize) {
    let (weights, head) = (args.weights.at(unit, 0), head::<V>(&args));
    let (vectors, rest) = ((args.depth - head) / V::LANES, (args.depth - head) % V::LANES);
    let mut sums = [[V::splat(0.0); OUTPUTS]; ROWS];
    macro_rules! add {
        ($term:expr, $load:ident $(, $count:expr)?) => {{
            let mut terms = [V::splat(0.0); ROWS];
            for row in 0..ROWS {
                terms[row] = V::$load(args.a.at(row, $term).start $(, $count)?);
            }
            for output in 0..UNITS {
                let weights = V::$load(weights.at(output, $term).start $(, $count)?);
                for row in 0..ROWS {
                    sums[row][output] = terms[row].mul_add(weights, sums[row][output]);
                }
            }
        }};
    }
    // SAFETY: every term is within the depth, and the rest is the caller's promise.
    unsafe {
        if head > 0 {
            add!(0, load_last, head);
        }
        for term in (0..vectors).map(|vector| vector * V::LANES) {
            // The core's own prefetcher loses four short streams, so the next tile's weights are asked for as one.
            for line in 0..UNITS * V::LANES / LINE {
                V::prefetch(weights.at(UNITS, UNITS * term + line * LINE).start);
            }
            add!(head + term, load);
        }
        if rest > 0 {
            add!(args.depth - rest, load_first, rest);
        }
        for row in 0..ROWS {
            let (totals, mut results) =
                (V::totals(sums[row]), args.bias.at(row, unit).start.cast::<[f32; UNITS]>().read());
            for output in 0..UNITS {
                results[output] += totals[output];
            }
            let column = unit / V::LANES * args.block_stride + unit % V::LANES;
            args.c.at(row, column).start.cast::<[f32; UNITS]>().write(results);
        }
    }
}
