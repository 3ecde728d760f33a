//! The [kernels](GemmKernels) of a vector [`Scheme`]: every instance of the micro-kernel that fits the registers.

use crate::gemm::contract::{GemmKernels, MicroKernelArgs, TileTable};
use crate::gemm::encode::encoders;
use crate::gemm::micro_kernel::MicroKernel;
use crate::gemm::scheme::Scheme;
use crate::gemm::thread_mode::ThreadMode;
use crate::simd::vector::{EntryPoint, Vector};

/// The most rows in a tile: each takes a general register.
pub(crate) const MAX_ROWS: usize = 8;
/// The most panels in a tile.
const MAX_PANELS: usize = 6;
/// Half of a small L1 cache, in words.
const SLICE: usize = 4096;

pub(crate) const fn vector_kernels<S: Scheme>() -> GemmKernels {
    const { assert!(S::LAYOUT.depth_step == 1) };
    GemmKernels {
        lanes: S::Vector::LANES,
        panel: S::Vector::PANEL,
        layout: S::LAYOUT,
        slice: SLICE,
        is_signed: S::SIGNED,
        mode: ThreadMode::VECTORS,
        encoders: encoders::<S>(),
        by_width: [by_rows::<S, 1>(), by_rows::<S, 2>(), by_rows::<S, 3>(), by_rows::<S, 4>()],
    }
}

/// The most rows in a tile that is `width` vectors wide.
pub(crate) const fn max_rows<S: Scheme>(width: usize) -> usize {
    min(S::ACCUMULATORS / width, MAX_ROWS)
}

/// The most panels in a tile of `rows` rows, if each is `width` vectors wide.
const fn max_panels<S: Scheme>(rows: usize, width: usize) -> usize {
    let span = S::Vector::SPAN;
    // A single row has only one word to hold, so it has registers to spare.
    let fitting = if rows == 1 { span } else { min(S::ACCUMULATORS / rows, span) } / width;
    // A narrower panel is only ever a matrix's last, and there is no wider one.
    let usual = width == S::Vector::PANEL || width == 3;
    min(fitting, if usual { MAX_PANELS } else { (width < S::Vector::PANEL) as usize })
}

const fn by_rows<S: Scheme, const WIDTH: usize>() -> TileTable {
    macro_rules! by_rows {
        ($($rows:literal)*) => { const { &[$(by_panels::<S, $rows, WIDTH>()),*] } };
    }
    TileTable(by_rows!(1 2 3 4 5 6 7 8).split_at(max_rows::<S>(WIDTH)).0)
}

/// Only the tiles that end up in the table are compiled.
pub(crate) const fn by_panels<S: Scheme, const ROWS: usize, const WIDTH: usize>()
-> &'static [Option<EntryPoint<MicroKernelArgs>>] {
    macro_rules! by_panels {
        ($($panels:literal)*) => {
            const {
                &[$(match $panels <= max_panels::<S>(ROWS, WIDTH) {
                    true => Some(S::enter::<MicroKernel<S, ROWS, $panels, WIDTH>> as _),
                    false => None,
                }),*]
            }
        };
    }
    by_panels!(1 2 3 4 5 6).split_at(max_panels::<S>(ROWS, WIDTH)).0
}

const fn min(a: usize, b: usize) -> usize {
    if a < b { a } else { b }
}
