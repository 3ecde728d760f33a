//! AMX's instructions in plain Rust, as Intel's manual defines them, but on vectors of four lanes. It lets any machine
//! test the unit's kernels, and panics where the real unit would fault.

use std::array::from_fn;
use std::cell::RefCell;

use bytemuck::cast;
use half::bf16;

use super::{MatrixUnit, ROWS, STEP};
use crate::arithmetic::{WeightType, to_bf16};
use crate::gemm::contract::TermLayout;
use crate::gemm::scheme::Scheme;
use crate::memory::strided::Strided;
use crate::simd::portable::F32x4;
use crate::simd::vector::Vector;

const LANES: usize = F32x4::LANES;

thread_local! {
    /// `None` while the unit is released.
    static REGISTERS: RefCell<Option<Registers>> = const { RefCell::new(None) };
}

struct Registers {
    rows: usize,
    words: [[[f32; STEP]; ROWS]; 8],
}

impl Registers {
    fn with<T>(work: impl FnOnce(&mut Self) -> T) -> T {
        REGISTERS.with_borrow_mut(|registers| work(registers.as_mut().expect("the unit is configured")))
    }

    /// The rows of a register, and the words in each.
    fn shape(&self, register: usize) -> [usize; 2] {
        match register {
            0..4 => [self.rows, LANES],
            4..6 => [self.rows, STEP],
            _ => [STEP, LANES],
        }
    }
}

pub(crate) struct ModelUnit;

impl ModelUnit {
    /// Whether this thread has left it released.
    pub(crate) fn is_released() -> bool {
        REGISTERS.with_borrow(Option::is_none)
    }
}

impl MatrixUnit for ModelUnit {
    type Bf16 = Dot<2>;
    type Int8 = Dot<4>;

    unsafe fn configure(rows: usize) {
        assert!((1..=ROWS).contains(&rows), "a register cannot have {rows} rows");
        REGISTERS.set(Some(Registers { rows, words: [[[0.0; STEP]; ROWS]; 8] }));
    }

    unsafe fn release() {
        REGISTERS.set(None);
    }

    unsafe fn zero<const C: usize>() {
        Registers::with(|registers| registers.words[C] = [[0.0; STEP]; ROWS]);
    }

    unsafe fn load<const REGISTER: usize>(from: Strided) {
        Registers::with(|registers| {
            let [rows, words] = registers.shape(REGISTER);
            from.debug_assert_spans(rows, words);
            for (row, to) in registers.words[REGISTER][..rows].iter_mut().enumerate() {
                // SAFETY: the caller's promise.
                unsafe { from.at(row, 0).start.copy_to(to.as_mut_ptr(), words) };
            }
        });
    }

    unsafe fn store<const C: usize>(to: Strided) {
        Registers::with(|registers| {
            let [rows, words] = registers.shape(C);
            to.debug_assert_spans(rows, words);
            for (row, from) in registers.words[C][..rows].iter().enumerate() {
                // SAFETY: the caller's promise.
                unsafe { to.at(row, 0).start.copy_from(from.as_ptr(), words) };
            }
        });
    }

    unsafe fn mul_add<const INTEGER: bool, const C: usize, const A: usize, const B: usize>() {
        Registers::with(|Registers { rows, words }| {
            for (row, lane) in (0..*rows).flat_map(|row| (0..LANES).map(move |lane| (row, lane))) {
                let (sum, pairs) = (words[C][row][lane], (0..STEP).map(|k| (words[A][row][k], words[B][k][lane])));
                words[C][row][lane] = if INTEGER {
                    pairs.fold(sum, |sum, (codes, weights)| add_quad(sum, codes, weights))
                } else {
                    // The even and the odd terms are summed apart, each from zero.
                    let [even, odd] = pairs.fold([0.0; 2], |sums, (terms, weights)| {
                        let [terms, weights] = [terms, weights].map(cast::<_, [bf16; 2]>);
                        from_fn(|half| sums[half] + terms[half].to_f32() * weights[half].to_f32())
                    });
                    sum + (even + odd)
                };
            }
        });
    }
}

fn add_quad(sum: f32, codes: f32, weights: f32) -> f32 {
    let pairs = cast::<_, [u8; 4]>(codes).into_iter().zip(cast::<_, [i8; 4]>(weights));
    cast(pairs.fold(cast::<_, i32>(sum), |sum, (code, weight)| sum + i32::from(code) * i32::from(weight)))
}

/// The vector side of the model, with `TERMS` terms in a word: two of `bf16`, or four bytes. Only bytes are multiplied.
pub(crate) struct Dot<const TERMS: usize>;

impl<const TERMS: usize> Scheme for Dot<TERMS> {
    type Vector = F32x4;
    const LAYOUT: TermLayout =
        TermLayout::new("model", if TERMS == 2 { WeightType::Bf16 } else { WeightType::I8 }, TERMS, TERMS);

    fn mul_add(word: F32x4, weights: F32x4, sums: F32x4) -> F32x4 {
        F32x4::from_fn(|lane| add_quad(sums.0[lane], word.0[lane], weights.0[lane]))
    }

    unsafe fn store_terms(terms: F32x4, to: *mut f32) {
        // SAFETY: the caller's promise.
        unsafe {
            match TERMS {
                2 => to.cast::<[bf16; LANES]>().write(terms.0.map(to_bf16)),
                _ => to.cast::<[u8; LANES]>().write(terms.0.map(|term| term.to_bits() as u8)),
            }
        }
    }

    fn interleave(first: F32x4, second: F32x4) -> F32x4 {
        F32x4::from_fn(|lane| cast([first.0[lane], second.0[lane]].map(to_bf16)))
    }
}
