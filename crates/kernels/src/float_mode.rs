//! The floating-point mode that kernels run in.

/// While this lives, the thread rounds to nearest, traps nothing, and treats subnormal numbers as zero.
///
/// States decay into the subnormal range during silence, where some x86 cores take a hundred times as long for each
/// operation. Fixing the whole mode also makes results independent of the caller's, and equal on every thread.
///
/// The compiler assumes the default mode, so only kernels run under this guard. They read their operands from memory
/// after it is set, write their results before it is dropped, and never branch on a subnormal.
pub(crate) struct FlushSubnormals {
    #[cfg(target_arch = "x86_64")]
    saved: u32,
}

#[cfg(not(target_arch = "x86_64"))]
impl FlushSubnormals {
    /// Other architectures handle subnormals at full speed.
    pub(crate) fn new() -> Self {
        Self {}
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
            write(KERNEL_MODE | saved & FLAGS);
            Self { saved }
        }
    }

    impl Drop for FlushSubnormals {
        fn drop(&mut self) {
            write(self.saved);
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
