//! The micro-kernel of a matrix unit: up to 16 rows by one panel, summed in a register for each of its vectors.

use std::marker::PhantomData;

use super::{MatrixUnit, Padded, ROWS, STEP};
use crate::gemm::contract::{GemmKernels, MAX_WIDTH, MicroKernelArgs, TermLayout, TileTable};
use crate::gemm::encode::encoders;
use crate::gemm::micro_kernel::dequantize;
use crate::gemm::scheme::Scheme;
use crate::gemm::table::by_panels;
use crate::gemm::thread_mode::ThreadMode;
use crate::memory::buffer::LINE;
use crate::memory::strided::Strided;
use crate::simd::vector::{EntryPoint, Kernel, Vector};

/// Two thirds of the L1 cache, in words. Pausing costs a store and a load of every sum, so slices are long.
const SLICE: usize = 8192;

/// The kernels of `U`, in `bf16` or for integers.
pub(crate) struct UnitKernels<U, const INTEGER: bool>(PhantomData<U>);

type Entries = &'static [Option<EntryPoint<MicroKernelArgs>>];

impl<U: MatrixUnit, const INTEGER: bool> UnitKernels<U, INTEGER> {
    const LAYOUT: TermLayout = match INTEGER {
        true => TermLayout { name: "int8 tiles", ..U::Int8::LAYOUT },
        false => Padded::<U::Bf16>::LAYOUT,
    };

    pub(crate) const TABLE: GemmKernels = GemmKernels {
        lanes: <U::Bf16 as Scheme>::Vector::LANES,
        panel: <U::Bf16 as Scheme>::Vector::PANEL,
        layout: Self::LAYOUT,
        slice: SLICE,
        is_signed: false,
        // SAFETY: whoever selects this table vouches for the unit.
        mode: ThreadMode { tear_down: Some(|| unsafe { U::release() }) },
        encoders: if INTEGER { encoders::<U::Int8>() } else { encoders::<Padded<U::Bf16>>() },
        by_width: [Self::by_rows::<1>(), Self::by_rows::<2>(), Self::by_rows::<3>(), Self::by_rows::<4>()],
    };

    const fn by_rows<const WIDTH: usize>() -> TileTable {
        macro_rules! by_rows {
            ($($few:literal)*; $($many:literal)*) => {
                const {
                    &[
                        $(if INTEGER { by_panels::<U::Int8, $few, WIDTH>() } else { Self::entries::<$few, WIDTH>() },)*
                        $(Self::entries::<$many, WIDTH>(),)*
                    ]
                }
            };
        }
        TileTable(by_rows!(1 2; 3 4 5 6 7 8 9 10 11 12 13 14 15 16))
    }

    /// Panels are taken in turn. An entry for two lets a product start from its last ones.
    const fn entries<const HEIGHT: usize, const WIDTH: usize>() -> Entries {
        const { &[Some(Self::entry::<HEIGHT, 1, WIDTH> as _), Some(Self::entry::<HEIGHT, 2, WIDTH> as _)] }
    }

    /// # Safety
    /// `args` must keep the contract.
    unsafe fn entry<const HEIGHT: usize, const PANELS: usize, const WIDTH: usize>(args: &MicroKernelArgs) {
        // SAFETY: the caller's promise.
        unsafe { U::Bf16::enter::<UnitKernel<U, INTEGER, WIDTH>>(&UnitArgs { args, rows: HEIGHT, panels: PANELS }) }
    }
}

/// A call of the contract, with the size of its tile.
pub(super) struct UnitArgs {
    pub(super) args: *const MicroKernelArgs,
    pub(super) rows: usize,
    pub(super) panels: usize,
}

pub(super) struct UnitKernel<U, const INTEGER: bool, const WIDTH: usize>(PhantomData<U>);

/// The last words of an integer sum, if they do not fill an instruction, with zeros after them. Padding the weights
/// instead would slow the few rows that stay on vectors.
#[repr(align(64))]
struct Remainder {
    a: [f32; ROWS * STEP],
    b: [f32; STEP * MAX_WIDTH * LINE],
}

/// Evaluates `$body` for each vector `$c` of a panel, which is also the number of its register.
macro_rules! for_each_vector {
    (|$c:ident| $body:expr) => {
        for_each_vector!(@ $c, $body, 0 1 2 3)
    };
    (@ $c:ident, $body:expr, $($index:literal)*) => {$(
        if const { $index < WIDTH } {
            const $c: usize = $index;
            $body;
        }
    )*};
}

impl<U: MatrixUnit, const INTEGER: bool, const WIDTH: usize> Kernel for UnitKernel<U, INTEGER, WIDTH> {
    type Args = UnitArgs;

    #[inline(always)]
    unsafe fn run<V: Vector>(&UnitArgs { args, rows, panels }: &UnitArgs) {
        // SAFETY: the caller lends the arguments for this call.
        let (args, run) = (unsafe { &*args }, WIDTH * V::LANES);
        if cfg!(debug_assertions) {
            args.check([rows, panels, run], UnitKernels::<U, INTEGER>::LAYOUT);
        }
        let MicroKernelArgs { depth, count, resume, finish, mut ahead, .. } = *args;
        let (steps, rest) = (depth / STEP, if INTEGER { depth % STEP } else { 0 });
        let mut remainder = std::mem::MaybeUninit::<Remainder>::uninit();
        // SAFETY: every index stays within the extents that `MicroKernelArgs` states, the registers have the tile's
        // rows, and the remainder is written before it is read.
        unsafe {
            let last_a = Strided::new((&raw mut (*remainder.as_mut_ptr()).a).cast(), ROWS * STEP, STEP);
            let last_b = Strided::new((&raw mut (*remainder.as_mut_ptr()).b).cast(), STEP * run, run);
            U::configure(rows);
            for panel in 0..panels {
                let b = Strided { stride: run, ..args.b.at(panel, 0) };
                let header = Strided { stride: run, ..Strided { start: args.header, ..args.b }.at(panel, 0) };
                if rest > 0 {
                    copy_padded::<V>(last_b, [STEP, run], b.at(depth - rest, 0), [rest, run]);
                }
                for tile in 0..count {
                    let (a, c) = (args.a.at(tile * rows, 0), args.c.at(tile * rows, panel * run));
                    if rest > 0 {
                        copy_padded::<V>(last_a, [rows, STEP], a.at(0, depth - rest), [rows, rest]);
                    }
                    for_each_vector!(|C| match (resume, INTEGER) {
                        (true, _) => U::load::<C>(c.at(0, C * V::LANES)),
                        (false, true) => U::zero::<C>(),
                        (false, false) => U::load::<C>(Strided { stride: 0, ..header.at(0, C * V::LANES) }),
                    });
                    // Registers are not renamed, so steps take turns at those of `A`, as vectors do at those of `B`.
                    for word in (0..steps / 2).map(|pair| 2 * pair * STEP) {
                        Self::add::<V, 4>(a.at(0, word), b.at(word, 0), &mut ahead);
                        Self::add::<V, 5>(a.at(0, word + STEP), b.at(word + STEP, 0), &mut ahead);
                    }
                    if steps % 2 == 1 {
                        Self::add::<V, 4>(a.at(0, (steps - 1) * STEP), b.at((steps - 1) * STEP, 0), &mut ahead);
                    }
                    if rest > 0 {
                        Self::add::<V, 5>(last_a, last_b, &mut ahead);
                    }
                    for_each_vector!(|C| U::store::<C>(c.at(0, C * V::LANES)));
                }
                // After all the tiles, so that it does not wait for their stores.
                for row in 0..if INTEGER && finish { count * rows } else { 0 } {
                    let (c, trailer) = (args.c.at(row, panel * run), args.a.at(row, depth).start);
                    let sums: [V; WIDTH] = std::array::from_fn(|vector| {
                        let column = vector * V::LANES;
                        dequantize(V::load(c.at(0, column).start), header.at(0, column), trailer)
                    });
                    for (vector, sum) in sums.into_iter().enumerate() {
                        sum.store(c.at(0, vector * V::LANES).start);
                    }
                }
            }
        }
    }
}

impl<U: MatrixUnit, const INTEGER: bool, const WIDTH: usize> UnitKernel<U, INTEGER, WIDTH> {
    /// Adds one step of words, through register `A`.
    ///
    /// # Safety
    /// The unit must be configured, and `a` and `b` must have the step.
    #[inline(always)]
    unsafe fn add<V: Vector, const A: usize>(a: Strided, b: Strided, ahead: &mut Strided) {
        // SAFETY: the caller's promise.
        unsafe {
            U::load::<A>(a);
            for_each_vector!(|C| {
                U::load::<{ 6 + C % 2 }>(b.at(0, C * V::LANES));
                U::mul_add::<INTEGER, C, A, { 6 + C % 2 }>();
            });
        }
        if ahead.stride <= LINE {
            (0..STEP).for_each(|word| V::prefetch(ahead.at(word, 0).start));
        }
        *ahead = ahead.at(STEP, 0);
    }
}

/// Fills `to`, of `size` in whole vectors, with the `known` rows and words of `from`, and with zeros.
///
/// # Safety
/// Those must be readable, and `to` writable.
#[inline(always)]
unsafe fn copy_padded<V: Vector>(to: Strided, size: [usize; 2], from: Strided, known: [usize; 2]) {
    for row in 0..size[0] {
        for word in (0..size[1] / V::LANES).map(|vector| vector * V::LANES) {
            // SAFETY: the caller's promise.
            unsafe {
                let words = match known[1].saturating_sub(word) {
                    count if row >= known[0] || count == 0 => V::splat(0.0),
                    count => V::load_up_to(from.at(row, word).start, count),
                };
                words.store(to.at(row, word).start);
            }
        }
    }
}
