//! The table of kernels for one way to multiply.
//!
//! Products reach their tiles only through this, so it is all that a matrix unit such as AMX would have to supply.

use crate::gemm::encode::{Encode, EncodeArgs, TOGETHER};
use crate::gemm::micro_kernel::{MicroKernel, MicroKernelArgs};
use crate::gemm::scheme::{Scheme, TermLayout};
use crate::simd::vector::{Entry, Vector};

/// The widest panel, in vectors.
pub(crate) const MAX_WIDTH: usize = 4;
/// The most rows in a tile: each takes a general register.
pub(crate) const MAX_ROWS: usize = 8;
/// The most panels in a tile.
const MAX_PANELS: usize = 6;

pub(crate) struct GemmKernels {
    pub(crate) lanes: usize,
    /// See [`Vector::PANEL`].
    pub(crate) panel: usize,
    pub(crate) layout: TermLayout,
    /// For a few rows and for more. `None` if operands are used as they are.
    encoders: Option<[Entry<EncodeArgs>; 2]>,
    by_width: [WidthKernels; MAX_WIDTH],
}

impl GemmKernels {
    pub(crate) const fn of<S: Scheme>() -> Self {
        Self {
            lanes: S::Vector::LANES,
            panel: S::Vector::PANEL,
            layout: S::LAYOUT,
            encoders: if S::LAYOUT.encodes() {
                Some([S::enter::<Encode<S, 1>>, S::enter::<Encode<S, TOGETHER>>])
            } else {
                None
            },
            by_width: [
                WidthKernels::of::<S, 1>(),
                WidthKernels::of::<S, 2>(),
                WidthKernels::of::<S, 3>(),
                WidthKernels::of::<S, 4>(),
            ],
        }
    }

    /// The kernel that encodes `rows` rows of an operand, if they have to be.
    #[inline(always)]
    pub(crate) fn encoder(&self, rows: usize) -> Option<Entry<EncodeArgs>> {
        self.encoders.as_ref().map(|encoders| encoders[usize::from(rows >= TOGETHER)])
    }

    /// The tiles for panels of `width` vectors.
    pub(crate) fn for_width(&self, width: usize) -> &WidthKernels {
        &self.by_width[width - 1]
    }
}

/// Every tile that fits the registers, for one panel width.
pub(crate) struct WidthKernels {
    pub(crate) max_rows: usize,
    by_rows: [RowKernels; MAX_ROWS],
}

impl WidthKernels {
    const fn of<S: Scheme, const WIDTH: usize>() -> Self {
        macro_rules! by_rows {
            ($($rows:literal)*) => { [$(RowKernels::of::<S, $rows, WIDTH>()),*] };
        }
        Self { max_rows: max_rows::<S>(WIDTH), by_rows: by_rows!(1 2 3 4 5 6 7 8) }
    }

    /// The most panels that a tile of `rows` rows can span.
    pub(crate) fn max_panels(&self, rows: usize) -> usize {
        self.by_rows[rows - 1].max_panels
    }

    pub(crate) fn get(&self, rows: usize, panels: usize) -> Entry<MicroKernelArgs> {
        self.by_rows[rows - 1].by_panels[panels - 1].expect("the tile fits the registers")
    }
}

/// The most rows in a tile that is `width` vectors wide.
pub(crate) const fn max_rows<S: Scheme>(width: usize) -> usize {
    min(S::ACCUMULATORS / width, MAX_ROWS)
}

struct RowKernels {
    max_panels: usize,
    by_panels: [Option<Entry<MicroKernelArgs>>; MAX_PANELS],
}

impl RowKernels {
    /// Only the tiles that end up in the table are compiled.
    const fn of<S: Scheme, const ROWS: usize, const WIDTH: usize>() -> Self {
        let span = S::Vector::SPAN;
        // A single row has only one word to hold, so it has registers to spare.
        let fitting = if ROWS == 1 { span } else { min(S::ACCUMULATORS / ROWS, span) } / WIDTH;
        // A narrower panel is only ever a matrix's last, and there is no wider one.
        let usual = WIDTH == S::Vector::PANEL || WIDTH == 3;
        let max_panels = min(fitting, if usual { MAX_PANELS } else { (WIDTH < S::Vector::PANEL) as usize });
        macro_rules! by_panels {
            ($($panels:literal)*) => {
                [$(if $panels <= max_panels { Some(S::enter::<MicroKernel<S, ROWS, $panels, WIDTH>> as _) } else { None }),*]
            };
        }
        Self { max_panels, by_panels: by_panels!(1 2 3 4 5 6) }
    }
}

const fn min(a: usize, b: usize) -> usize {
    if a < b { a } else { b }
}
