//! A matrix unit in plain Rust, shaped as AMX is: tiles of 16 rows, a depth in steps of 16 words, and a configuration
//! that each thread must load. The tests run whole layers on it, which shows that the
//! [contract](crate::gemm::contract) is all that callers rely on.

use std::cell::Cell;

use half::bf16;
use recurra_cells::Real;

use crate::arithmetic::{WeightType, to_bf16};
use crate::gemm::contract::{GemmKernels, MicroKernelArgs, TermLayout, TileTable};
use crate::gemm::encode::encoders;
use crate::gemm::micro_kernel::dequantize;
use crate::gemm::scheme::Scheme;
use crate::gemm::thread_mode::ThreadMode;
use crate::memory::strided::Strided;
use crate::simd::portable::F32x4;
use crate::simd::vector::Vector;

const LANES: usize = F32x4::LANES;

thread_local! {
    static IS_CONFIGURED: Cell<bool> = const { Cell::new(false) };
}

/// It multiplies `TERMS` terms in a word: two of `bf16`, or four bytes.
pub(crate) struct MockUnit<const TERMS: usize>;

impl<const TERMS: usize> Scheme for MockUnit<TERMS> {
    type Vector = F32x4;
    const LAYOUT: TermLayout = TermLayout {
        depth_step: 16,
        ..TermLayout::new("mock unit", if TERMS == 2 { WeightType::Bf16 } else { WeightType::I8 }, TERMS, TERMS)
    };

    unsafe fn store_terms(terms: F32x4, to: *mut f32) {
        // SAFETY: the caller's promise.
        unsafe {
            match TERMS {
                2 => to.cast::<[bf16; LANES]>().write(terms.0.map(to_bf16)),
                _ => to.cast::<[u8; LANES]>().write(terms.0.map(|term| term.to_bits() as u8)),
            }
        }
    }
}

impl<const TERMS: usize> MockUnit<TERMS> {
    pub(crate) const KERNELS: GemmKernels = GemmKernels {
        lanes: LANES,
        panel: F32x4::PANEL,
        layout: Self::LAYOUT,
        // So short that the tests' sums are paused.
        slice: 512,
        is_signed: false,
        mode: ThreadMode { set_up: Some(|| (!IS_CONFIGURED.replace(true)).then_some(|| IS_CONFIGURED.set(false))) },
        encoders: encoders::<Self>(),
        by_width: [Self::tiles::<1>(), Self::tiles::<2>(), Self::tiles::<3>(), Self::tiles::<4>()],
    };

    const fn tiles<const WIDTH: usize>() -> TileTable {
        macro_rules! by_rows {
            ($($rows:literal)*) => {
                // SAFETY: whoever calls an entry keeps the contract.
                const { &[$(&[Some(|args| unsafe { Self::multiply(args, $rows, WIDTH) })]),*] }
            };
        }
        TileTable(by_rows!(1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16))
    }

    /// # Safety
    /// `args` must keep the contract, for tiles of `rows` rows by one panel of `width` vectors.
    #[inline(never)]
    unsafe fn multiply(args: &MicroKernelArgs, rows: usize, width: usize) {
        let (MicroKernelArgs { a, b, header, c, depth, count, resume, finish, .. }, run) = (*args, width * LANES);
        assert!(IS_CONFIGURED.get(), "the thread has not been set up");
        args.check([rows, 1, run], Self::LAYOUT);
        let header = Strided { start: header, stride: run, ..b };
        for row in 0..count * rows {
            for column in (0..run).step_by(LANES) {
                // SAFETY: the caller's promise.
                unsafe {
                    let mut sums = match resume {
                        true => F32x4::load(c.at(row, column).start),
                        false if Self::LAYOUT.is_integer() => F32x4::splat(0.0),
                        false => F32x4::load(header.at(0, column).start),
                    };
                    for word in 0..depth {
                        let (terms, weights) =
                            (*a.at(row, word).start, F32x4::load(b.at(0, word * run + column).start));
                        sums = F32x4::from_fn(|lane| Self::add_word(sums.0[lane], terms, weights.0[lane]));
                    }
                    if Self::LAYOUT.is_integer() && finish {
                        sums = dequantize(sums, header.at(0, column), a.at(row, depth).start);
                    }
                    sums.store(c.at(row, column).start);
                }
            }
        }
    }

    fn add_word(sum: f32, terms: f32, weights: f32) -> f32 {
        use bytemuck::cast;
        if Self::LAYOUT.is_integer() {
            let pairs = cast::<_, [u8; 4]>(terms).into_iter().zip(cast::<_, [i8; 4]>(weights));
            cast(pairs.fold(cast::<_, i32>(sum), |sum, (term, weight)| sum + i32::from(term) * i32::from(weight)))
        } else {
            let pairs = cast::<_, [bf16; 2]>(terms).into_iter().zip(cast::<_, [bf16; 2]>(weights));
            pairs.fold(sum, |sum, (term, weight)| sum + term.to_f32() * weight.to_f32())
        }
    }
}
