//! The floating-point mode that kernels run in.

/// While this lives, the thread rounds to nearest and traps nothing. On x86-64 it treats subnormal numbers as zero.
///
/// States decay into the subnormal range during silence, where some x86 cores take a hundred times as long for each
/// operation. Fixing the whole mode also makes results independent of the caller's, and equal on every thread.
///
/// The compiler assumes the default mode, so only kernels and the steps between them run under this guard. They read
/// their operands from memory after it is set, and write their results before it is dropped. No address depends on a
/// subnormal.
pub(crate) struct FlushSubnormals {
    #[cfg(target_arch = "x86_64")]
    saved: u32,
    #[cfg(target_arch = "aarch64")]
    saved: u64,
}

/// Runs `steps` in the kernels' floating-point mode.
///
/// Pointwise, fold and stencil kernels are too short to set it themselves, so their caller does, once for all of them.
/// Other kernels then find it set, which saves them the change.
#[inline]
pub fn flushing<T>(steps: impl FnOnce() -> T) -> T {
    let _mode = FlushSubnormals::new();
    steps()
}

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
impl FlushSubnormals {
    /// WebAssembly has only one mode, and the kernels set none elsewhere.
    pub(crate) fn new() -> Self {
        Self {}
    }
}

/// Arm's cores take subnormals at full speed, so the kernels' mode is the default one, with every bit clear. Audio
/// hosts often set another on their own threads.
#[cfg(target_arch = "aarch64")]
mod fpcr {
    use std::arch::asm;

    use super::FlushSubnormals;

    fn read() -> u64 {
        let value;
        // SAFETY: it only reads the register.
        unsafe { asm!("mrs {}, fpcr", out(reg) value, options(nomem, nostack, preserves_flags)) };
        value
    }

    fn write(value: u64) {
        // SAFETY: the mode is the default or the caller's own. The block may touch memory as far as the compiler knows,
        // so no kernel's loads or stores move across it.
        unsafe { asm!("msr fpcr, {}", in(reg) value, options(nostack)) };
    }

    impl FlushSubnormals {
        pub(crate) fn new() -> Self {
            let saved = read();
            if saved != 0 {
                write(0);
            }
            Self { saved }
        }
    }

    impl Drop for FlushSubnormals {
        fn drop(&mut self) {
            if self.saved != 0 {
                write(self.saved);
            }
        }
    }

    #[test]
    fn the_callers_mode_is_left_inside_and_restored_after() {
        const FLUSH_TO_ZERO: u64 = 1 << 24;
        write(FLUSH_TO_ZERO);
        let guard = FlushSubnormals::new();
        let inside = read();
        drop(guard);
        assert_eq!((inside, read()), (0, FLUSH_TO_ZERO));
        write(0);
    }
}

#[cfg(target_arch = "x86_64")]
mod mxcsr {
    use std::arch::asm;

    use super::FlushSubnormals;

    /// Flush to zero (bit 15), all six exceptions masked (7 to 12), and denormals are zero (6).
    const KERNEL_MODE: u32 = 0x9fc0;
    /// The sticky exception flags. Keeping them when the mode changes avoids a pipeline flush.
    const FLAGS: u32 = 0x3f;

    pub(super) fn read() -> u32 {
        let mut value = 0;
        // SAFETY: stores the register in a local.
        unsafe { asm!("stmxcsr [{}]", in(reg) &raw mut value, options(nostack, preserves_flags)) };
        value
    }

    fn write(value: u32) {
        // SAFETY: no reserved bit is set, and the type's documentation limits what runs in the changed mode. The block
        // may touch memory as far as the compiler knows, so no kernel's loads or stores move across it.
        unsafe { asm!("ldmxcsr [{}]", in(reg) &raw const value, options(nostack)) };
    }

    impl FlushSubnormals {
        pub(crate) fn new() -> Self {
            let saved = read();
            if saved & !FLAGS != KERNEL_MODE {
                write(KERNEL_MODE | saved & FLAGS);
            }
            Self { saved }
        }
    }

    impl Drop for FlushSubnormals {
        fn drop(&mut self) {
            if self.saved & !FLAGS != KERNEL_MODE {
                write(self.saved);
            }
        }
    }
}

#[cfg(all(test, target_arch = "x86_64"))]
mod tests {
    use std::hint::black_box;

    use super::*;

    #[test]
    fn flushes_inside_and_restores_after() {
        let halve = || black_box(black_box(f32::MIN_POSITIVE) * black_box(0.5)).to_bits();
        let before = mxcsr::read();
        let guard = FlushSubnormals::new();
        let inside = halve();
        drop(guard);
        assert_eq!(mxcsr::read(), before);
        assert_eq!((inside, halve()), (0, 0x0040_0000));
    }
}
