//! The micro-kernel: a few rows of a matrix product, summed in registers.
//!
//! Every sum starts from its bias and adds its terms in order, one multiply-add each. So a result has the same bits
//! whichever tile computes it, and wherever the sum is paused.

use crate::buffer::LINE;
use crate::strided::Strided;
use crate::vector::{Entry, Kernel, Vector};

/// The widest panel, in vectors.
const MAX_WIDTH: usize = 4;
/// The most rows in a tile: each takes a general register.
pub(crate) const MAX_ROWS: usize = 8;
/// The most panels in a tile.
const MAX_PANELS: usize = 6;
/// The most vectors across a tile. Eight independent sums hide the latency of two multiply-add units; the rest of the
/// range lets any number of panels be shared out evenly.
const MAX_VECTORS: usize = 12;
/// Terms in one turn of the loop of a tile of many rows, whose addressing would otherwise be a third of its
/// instructions.
const UNROLL: usize = 4;

/// `C = start + A B` for `count` tiles, one below the other, of `ROWS` rows by `PANELS` panels of `WIDTH` vectors.
pub(crate) struct TileArgs {
    /// `count * ROWS` rows of `depth` values.
    pub(crate) a: Strided,
    /// One row for each panel, holding `depth` runs of `WIDTH` vectors.
    pub(crate) b: Strided,
    /// Writable: `count * ROWS` rows of `PANELS * WIDTH` vectors, overlapping neither `a` nor `b`.
    pub(crate) c: Strided,
    pub(crate) depth: usize,
    pub(crate) count: usize,
    /// Whether the sums continue from `c`. If not, they start from the bias: the `WIDTH` vectors before each row of
    /// `b`.
    pub(crate) resume: bool,
    /// Where to prefetch, moving on by one stride with each term. It need not point to anything.
    pub(crate) ahead: Strided,
}

struct Tile<const ROWS: usize, const PANELS: usize, const WIDTH: usize>;

impl<const ROWS: usize, const PANELS: usize, const WIDTH: usize> Kernel for Tile<ROWS, PANELS, WIDTH> {
    type Args = TileArgs;

    #[inline(always)]
    #[expect(clippy::needless_range_loop, reason = "the indices address registers and memory alike")]
    unsafe fn run<V: Vector>(args: &TileArgs) {
        let TileArgs { mut a, b, mut c, depth, count, resume, mut ahead } = *args;
        let run = WIDTH * V::LANES;
        // SAFETY: every index stays within the extents that `TileArgs` states.
        unsafe {
            for _ in 0..count {
                let mut sums = [[[V::splat(0.0); WIDTH]; PANELS]; ROWS];
                if resume {
                    for row in 0..ROWS {
                        sums[row] = load_runs(Strided { stride: run, ..c.at(row, 0) });
                    }
                } else {
                    sums = [load_runs(Strided { start: b.start.sub(run), ..b }); ROWS];
                }

                let unrolled = if PANELS == 1 { depth - depth % UNROLL } else { 0 };
                if PANELS == 1 && ahead.stride == run {
                    // A tile that is alone on its panel fetches every line itself.
                    add_terms(&mut sums, a, b, unrolled, &mut ahead, ((UNROLL * run).div_ceil(LINE), LINE));
                } else if PANELS == 1 {
                    // Two or more share the work, so two prefetches cover four runs of one line.
                    let every = if run > LINE { 1 } else { 2 };
                    let spacing = every * ahead.stride;
                    add_terms(&mut sums, a, b, unrolled, &mut ahead, (UNROLL / every, spacing));
                }
                for k in unrolled..depth {
                    add_term(&mut sums, a.at(0, k), b.at(0, k * run));
                }

                for row in 0..ROWS {
                    for panel in 0..PANELS {
                        for vector in 0..WIDTH {
                            sums[row][panel][vector].store(c.at(row, panel * run + vector * V::LANES).start);
                        }
                    }
                }
                (a, c) = (a.at(ROWS, 0), c.at(ROWS, 0));
            }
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

/// Adds `depth` terms, [`UNROLL`] at a time. Each turn prefetches at `prefetches` places, `spacing` values apart.
///
/// # Safety
/// `depth` must be a multiple of [`UNROLL`], and `a` and `b` must have as many terms.
#[inline(always)]
unsafe fn add_terms<V: Vector, const ROWS: usize, const PANELS: usize, const WIDTH: usize>(
    sums: &mut [[[V; WIDTH]; PANELS]; ROWS],
    a: Strided,
    b: Strided,
    depth: usize,
    ahead: &mut Strided,
    (prefetches, spacing): (usize, usize),
) {
    for turn in 0..depth / UNROLL {
        for k in 0..UNROLL {
            for index in (k * prefetches).div_ceil(UNROLL)..((k + 1) * prefetches).div_ceil(UNROLL) {
                V::prefetch(ahead.at(0, index * spacing).start);
            }
            let term = turn * UNROLL + k;
            // SAFETY: the caller's promise.
            unsafe { add_term(sums, a.at(0, term), b.at(0, term * WIDTH * V::LANES)) };
        }
        *ahead = ahead.at(UNROLL, 0);
    }
}

/// Adds the outer product of the first column of `a` and the first run of each panel of `b`.
///
/// # Safety
/// Those must be readable.
#[inline(always)]
#[expect(clippy::needless_range_loop, reason = "the indices address registers and memory alike")]
pub(crate) unsafe fn add_term<V: Vector, const ROWS: usize, const PANELS: usize, const WIDTH: usize>(
    sums: &mut [[[V; WIDTH]; PANELS]; ROWS],
    a: Strided,
    b: Strided,
) {
    // The shorter side is held in registers while the longer passes through one.
    // SAFETY: the caller's promise.
    unsafe {
        if ROWS < PANELS * WIDTH {
            let mut column = [V::splat(0.0); ROWS];
            for row in 0..ROWS {
                column[row] = V::splat(*a.at(row, 0).start);
            }
            for panel in 0..PANELS {
                for vector in 0..WIDTH {
                    let weights = V::load(b.at(panel, vector * V::LANES).start);
                    for row in 0..ROWS {
                        sums[row][panel][vector] = column[row].mul_add(weights, sums[row][panel][vector]);
                    }
                }
            }
        } else {
            let weights = load_runs::<V, PANELS, WIDTH>(b);
            for row in 0..ROWS {
                let value = V::splat(*a.at(row, 0).start);
                for panel in 0..PANELS {
                    for vector in 0..WIDTH {
                        let sum = value.mul_add(weights[panel][vector], sums[row][panel][vector]);
                        sums[row][panel][vector] =
                            if ROWS * WIDTH == V::ACCUMULATORS && WIDTH > 2 { sum.settle() } else { sum };
                    }
                }
            }
        }
    }
}

/// The tiles of one instruction set.
pub(crate) struct Tiles {
    pub(crate) lanes: usize,
    /// See [`Vector::PANEL`].
    pub(crate) panel: usize,
    by_width: [TileSet; MAX_WIDTH],
}

impl Tiles {
    pub(crate) const fn of<V: Vector>() -> Self {
        let by_width = [TileSet::of::<V, 1>(), TileSet::of::<V, 2>(), TileSet::of::<V, 3>(), TileSet::of::<V, 4>()];
        Self { lanes: V::LANES, panel: V::PANEL, by_width }
    }

    /// The tiles for panels of `width` vectors.
    pub(crate) fn for_width(&self, width: usize) -> &TileSet {
        &self.by_width[width - 1]
    }
}

/// Every tile that fits the registers, for one panel width.
pub(crate) struct TileSet {
    pub(crate) max_rows: usize,
    by_rows: [TileRow; MAX_ROWS],
}

impl TileSet {
    const fn of<V: Vector, const WIDTH: usize>() -> Self {
        macro_rules! by_rows {
            ($($rows:literal)*) => { [$(TileRow::of::<V, $rows, WIDTH>()),*] };
        }
        Self { max_rows: min(V::ACCUMULATORS / WIDTH, MAX_ROWS), by_rows: by_rows!(1 2 3 4 5 6 7 8) }
    }

    /// The most panels that a tile of `rows` rows can span.
    pub(crate) fn max_panels(&self, rows: usize) -> usize {
        self.by_rows[rows - 1].max_panels
    }

    pub(crate) fn get(&self, rows: usize, panels: usize) -> Entry<TileArgs> {
        self.by_rows[rows - 1].by_panels[panels - 1].expect("the tile fits the registers")
    }
}

struct TileRow {
    max_panels: usize,
    by_panels: [Option<Entry<TileArgs>>; MAX_PANELS],
}

impl TileRow {
    /// Only the tiles that end up in the table are compiled.
    const fn of<V: Vector, const ROWS: usize, const WIDTH: usize>() -> Self {
        let fitting = min(V::ACCUMULATORS / ROWS, MAX_VECTORS) / WIDTH;
        // Any other width is only ever a matrix's last panel.
        let max_panels = min(fitting, if WIDTH == V::PANEL || WIDTH == 3 { MAX_PANELS } else { 1 });
        macro_rules! by_panels {
            ($($panels:literal)*) => {
                [$(if $panels <= max_panels { Some(V::enter::<Tile<ROWS, $panels, WIDTH>> as _) } else { None }),*]
            };
        }
        Self { max_panels, by_panels: by_panels!(1 2 3 4 5 6) }
    }
}

const fn min(a: usize, b: usize) -> usize {
    if a < b { a } else { b }
}
