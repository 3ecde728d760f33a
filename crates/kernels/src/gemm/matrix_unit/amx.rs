//! Intel's AMX. Stable Rust has neither its intrinsics nor a test for it, but assembles its instructions.

use std::arch::asm;
use std::mem::{MaybeUninit, transmute};
use std::sync::LazyLock;

use super::{MatrixUnit, ROWS, STEP};
use crate::gemm::schemes::avx512::{Bf16, Vnni};
use crate::memory::strided::Strided;

/// Whether the system lets this process use the registers. The first call asks.
///
/// It is asked only when weights are packed for the unit. Linux then gives every signal frame room for the registers,
/// and refuses if some thread's signal stack is too small for that.
pub(crate) fn is_permitted() -> bool {
    static IS_PERMITTED: LazyLock<bool> = LazyLock::new(request_permission);
    *IS_PERMITTED
}

#[cfg(target_os = "linux")]
fn request_permission() -> bool {
    const ARCH_REQ_XCOMP_PERM: libc::c_long = 0x1023;
    const XFEATURE_XTILEDATA: libc::c_long = 18;
    // SAFETY: this request reads and writes no memory.
    unsafe { libc::syscall(libc::SYS_arch_prctl, ARCH_REQ_XCOMP_PERM, XFEATURE_XTILEDATA) == 0 }
}

/// Windows grants them at a thread's first use.
#[cfg(not(target_os = "linux"))]
fn request_permission() -> bool {
    cfg!(windows)
}

/// The operand of `ldtilecfg`.
#[derive(Clone, Copy)]
#[repr(C, align(64))]
struct Configuration {
    /// 0 if the unit is released.
    palette: u8,
    start_row: u8,
    reserved: [u8; 14],
    row_bytes: [u16; 16],
    rows: [u8; 16],
}

impl Configuration {
    /// For each number of rows, from 1.
    const BY_ROWS: [Self; ROWS] = {
        let mut all = [Self { palette: 1, start_row: 0, reserved: [0; 14], row_bytes: [0; 16], rows: [0; 16] }; ROWS];
        let mut index = 0;
        while index < 8 * ROWS {
            let (configuration, register) = (&mut all[index / 8], index % 8);
            configuration.row_bytes[register] = 64;
            configuration.rows[register] = if register < 6 { index / 8 + 1 } else { STEP } as u8;
            index += 1;
        }
        all
    };

    /// The thread's. Reading it is much faster than loading it, and sees what other libraries have left.
    ///
    /// # Safety
    /// The CPU must have the unit.
    #[inline(always)]
    unsafe fn current() -> Self {
        let mut current = MaybeUninit::uninit();
        // SAFETY: it writes all 64 bytes, and any bytes are valid.
        unsafe {
            asm!("sttilecfg [{}]", in(reg) current.as_mut_ptr(), options(nostack, preserves_flags));
            current.assume_init()
        }
    }
}

pub(crate) struct Amx;

// The compiler never allocates a tile register, and keeps these blocks in order, as none is `pure`.
impl MatrixUnit for Amx {
    type Bf16 = Bf16;
    type Int8 = Vnni;

    #[inline(always)]
    unsafe fn configure(rows: usize) {
        let wanted = &const { &Configuration::BY_ROWS }[rows - 1];
        // SAFETY: the caller's promise, and the configuration is a valid one of 64 bytes, with no padding.
        unsafe {
            let [found, bytes] =
                [Configuration::current(), *wanted].map(|own| transmute::<Configuration, [u64; 8]>(own));
            if found != bytes {
                asm!("ldtilecfg [{}]", in(reg) wanted, options(nostack, preserves_flags, readonly));
            }
        }
    }

    #[inline(always)]
    unsafe fn release() {
        // SAFETY: the caller's promise.
        unsafe {
            if Configuration::current().palette != 0 {
                asm!("tilerelease", options(nostack, preserves_flags, nomem));
            }
        }
    }

    #[inline(always)]
    unsafe fn zero<const C: usize>() {
        // SAFETY: the caller's promise.
        unsafe { asm!("tilezero tmm{}", const C, options(nostack, preserves_flags, nomem)) }
    }

    #[inline(always)]
    unsafe fn load<const REGISTER: usize>(from: Strided) {
        // SAFETY: the caller's promise.
        unsafe {
            asm!(
                "tileloadd tmm{}, [{} + 4 * {}]", const REGISTER, in(reg) from.start, in(reg) from.stride,
                options(nostack, preserves_flags, readonly),
            );
        }
    }

    #[inline(always)]
    unsafe fn store<const C: usize>(to: Strided) {
        // SAFETY: the caller's promise.
        unsafe {
            asm!(
                "tilestored [{} + 4 * {}], tmm{}", in(reg) to.start, in(reg) to.stride, const C,
                options(nostack, preserves_flags),
            );
        }
    }

    #[inline(always)]
    unsafe fn mul_add<const INTEGER: bool, const C: usize, const A: usize, const B: usize>() {
        // SAFETY: the caller's promise.
        unsafe {
            if INTEGER {
                asm!("tdpbusd tmm{}, tmm{}, tmm{}", const C, const A, const B, options(nostack, preserves_flags, nomem));
            } else {
                asm!("tdpbf16ps tmm{}, tmm{}, tmm{}", const C, const A, const B, options(nostack, preserves_flags, nomem));
            }
        }
    }
}
