//! Products on a matrix unit, which multiplies whole *tile registers* in one instruction.
//!
//! [`amx`] is the real unit, and `model` one in plain Rust for the tests. The kernels of a [product] and of the
//! [gradient] of the weights are written once for both. The weights are packed as for a vector dot product, since 16
//! lines of one vector of a panel are just what a register takes:
//!
//! ```text
//!   C: rows x one vector  +=  A: rows x 16 words  times  B: 16 lines x one vector
//!   registers 0 to 3          4 and 5                    6 and 7
//! ```
//!
//! The unit sums the 32 `bf16` terms of an instruction before it adds them to `C`. That rounds otherwise than vectors
//! do, so a matrix that uses it does so for any number of rows. Integer sums are exact, so few rows stay on vectors.

#![cfg(any(target_arch = "x86_64", feature = "conformance"))]

#[cfg(target_arch = "x86_64")]
pub(crate) mod amx;
pub(crate) mod gradient;
#[cfg(feature = "conformance")]
pub(crate) mod model;
pub(crate) mod product;

use std::marker::PhantomData;

use crate::gemm::contract::TermLayout;
use crate::gemm::scheme::Scheme;
use crate::memory::strided::Strided;
use crate::simd::vector::Kernel;

/// The most rows of a register.
pub(crate) const ROWS: usize = 16;
/// Words of the operand that one instruction takes.
pub(crate) const STEP: usize = 16;

/// The instructions of a unit. Its registers belong to the thread, and are numbered as drawn [above](self).
///
/// # Safety
/// Every method needs the unit to be there and permitted. All but the first two need it to be configured, and the
/// memory that they name to have the register's rows.
pub(crate) trait MatrixUnit {
    /// The vector dot products whose packing it shares.
    type Bf16: Scheme;
    type Int8: Scheme;

    /// Gives the registers of `A` and `C` so many `rows`, unless they have them. That may clear every register.
    unsafe fn configure(rows: usize);

    /// Undoes that, if it was done, so that the core may sleep and the system has less to save.
    unsafe fn release();

    unsafe fn zero<const C: usize>();

    unsafe fn load<const REGISTER: usize>(from: Strided);

    unsafe fn store<const C: usize>(to: Strided);

    /// `C += A B`, on pairs of `bf16`, or if `INTEGER` on quads of unsigned codes and signed weights.
    unsafe fn mul_add<const INTEGER: bool, const C: usize, const A: usize, const B: usize>();
}

/// The packing of `S`, padded to whole instructions of the unit. It only encodes.
pub(crate) struct Padded<S>(PhantomData<S>);

impl<S: Scheme> Scheme for Padded<S> {
    type Vector = S::Vector;
    const LAYOUT: TermLayout = TermLayout { name: "bf16 tiles", depth_step: STEP, ..S::LAYOUT };

    #[inline(always)]
    unsafe fn store_terms(terms: S::Vector, to: *mut f32) {
        // SAFETY: the caller's promise.
        unsafe { S::store_terms(terms, to) }
    }

    #[inline(always)]
    unsafe fn enter<K: Kernel>(args: &K::Args) {
        // SAFETY: the caller's promise.
        unsafe { S::enter::<K>(args) }
    }
}
