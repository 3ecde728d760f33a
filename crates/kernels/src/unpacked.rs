//! A product with row-major weights, for a single step: packing them would take longer than using them.
//!
//! Here the lanes run along the sum, and are added up at its end. So the bits differ from those of a packed product.

use crate::product::Shares;
use crate::strided::Strided;
use crate::vector::{Kernel, Vector};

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
    /// `units` rows of `depth`.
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

pub(crate) struct Unpacked;

impl Kernel for Unpacked {
    type Args = UnpackedArgs;

    #[inline(always)]
    unsafe fn run<V: Vector>(&args: &UnpackedArgs) {
        let most = const { if V::ACCUMULATORS / OUTPUTS < MAX_ROWS { V::ACCUMULATORS / OUTPUTS } else { MAX_ROWS } };
        for band in Shares::new(args.rows, most * (BAND / most / args.depth).max(4)).iter() {
            let tiles = Shares::new(band.len(), most);
            for unit in (0..args.units).step_by(OUTPUTS) {
                for rows in tiles.iter() {
                    let row = band.start + rows.start;
                    // SAFETY: the rows and the unit exist.
                    unsafe {
                        match rows.len() {
                            4 if most == 4 => tile::<V, 4>(args, row, unit),
                            3 if most >= 3 => tile::<V, 3>(args, row, unit),
                            2 => tile::<V, 2>(args, row, unit),
                            _ => tile::<V, 1>(args, row, unit),
                        }
                    }
                }
            }
        }
    }
}

/// # Safety
/// `ROWS` rows from `first` on must exist, and so must `unit`, which is a multiple of [`OUTPUTS`].
#[inline(always)]
#[expect(clippy::needless_range_loop, reason = "the indices address registers and memory alike")]
unsafe fn tile<V: Vector, const ROWS: usize>(args: UnpackedArgs, first: usize, unit: usize) {
    let UnpackedArgs { units, depth, .. } = args;
    // Beyond the last unit, that one is computed again, into the padding of its vector.
    let mut outputs = [unit; OUTPUTS];
    for output in 0..OUTPUTS {
        outputs[output] = (unit + output).min(units - 1);
    }
    let (a, mut sums) = (args.a.at(first, 0), [[V::splat(0.0); OUTPUTS]; ROWS]);
    macro_rules! add {
        ($term:expr, $load:ident $(, $count:expr)?) => {{
            let mut terms = [V::splat(0.0); ROWS];
            for row in 0..ROWS {
                terms[row] = V::$load(a.at(row, $term).start $(, $count)?);
            }
            for output in 0..OUTPUTS {
                let weights = V::$load(args.weights.at(outputs[output], $term).start $(, $count)?);
                for row in 0..ROWS {
                    sums[row][output] = terms[row].mul_add(weights, sums[row][output]);
                }
            }
        }};
    }
    // SAFETY: every term is within the depth, and the rest is the caller's promise.
    unsafe {
        let rest = depth % V::LANES;
        for vector in 0..depth / V::LANES {
            add!(vector * V::LANES, load);
        }
        if rest > 0 {
            add!(depth - rest, load_first, rest);
        }
        for row in 0..ROWS {
            let (mut totals, bias) = (V::totals(sums[row]), args.bias.at(first + row, 0).start);
            for output in 0..OUTPUTS {
                totals[output] += *bias.add(outputs[output]);
            }
            let column = unit / V::LANES * args.block_stride + unit % V::LANES;
            args.c.at(first + row, column).start.cast::<[f32; OUTPUTS]>().write(totals);
        }
    }
}
