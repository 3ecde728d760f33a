//! The way to multiply int8 in plain Rust.

use bytemuck::cast;

use crate::arithmetic::WeightType;
use crate::gemm::contract::TermLayout;
use crate::gemm::scheme::Scheme;
use crate::simd::portable::F32x4;

/// Exact for any weights, as they are widened to 16 bits.
pub(crate) struct Pairs;

impl Scheme for Pairs {
    type Vector = F32x4;
    const LAYOUT: TermLayout = TermLayout::new("int8 pairs", WeightType::I8, 2, 2);
    const ACCUMULATORS: usize = 8;

    #[inline]
    unsafe fn load(from: *const f32, _: usize) -> F32x4 {
        // SAFETY: the caller's promise.
        F32x4(cast(unsafe { from.cast::<[i8; 8]>().read() }.map(i16::from)))
    }

    #[inline]
    fn mul_add(word: F32x4, weights: F32x4, sums: F32x4) -> F32x4 {
        let products = multiply_pairs(cast(word.0), cast(weights.0));
        F32x4::from_fn(|i| cast(cast::<_, i32>(sums.0[i]).wrapping_add(products[i])))
    }

    #[inline]
    unsafe fn store_terms(terms: F32x4, to: *mut f32) {
        // SAFETY: the caller's promise.
        unsafe { to.cast::<[u16; 4]>().write(terms.0.map(|term| term.to_bits() as u16)) }
    }
}

/// The sums of the products of neighbours.
#[cfg(target_arch = "x86_64")]
#[inline]
fn multiply_pairs(a: [i16; 8], b: [i16; 8]) -> [i32; 4] {
    // SAFETY: x86-64 always has SSE2.
    cast(unsafe { std::arch::x86_64::_mm_madd_epi16(cast(a), cast(b)) })
}

#[cfg(not(target_arch = "x86_64"))]
#[inline]
fn multiply_pairs(a: [i16; 8], b: [i16; 8]) -> [i32; 4] {
    let product = |i: usize| i32::from(a[i]) * i32::from(b[i]);
    std::array::from_fn(|i| product(2 * i).wrapping_add(product(2 * i + 1)))
}
