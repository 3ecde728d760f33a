//! What a kernel needs from an instruction set.

use recurra_cells::Real;

/// A SIMD register of `f32`.
///
/// The implementing types are private to this crate, and their arithmetic runs only inside [`Vector::enter`], whose
/// caller vouches for the CPU. That is what lets the safe methods of [`Real`] use intrinsics.
pub(crate) trait Vector: Real {
    /// Values in a register.
    const LANES: usize;

    /// How many registers a tile may fill with sums, leaving enough for its operands.
    const ACCUMULATORS: usize;

    /// The width, in vectors, of the panel that suits a tile of many rows best.
    const PANEL: usize;

    /// Reads `LANES` values.
    ///
    /// # Safety
    /// They must be readable. They need not be aligned.
    unsafe fn load(from: *const f32) -> Self;

    /// Writes `LANES` values.
    ///
    /// # Safety
    /// They must be writable. They need not be aligned.
    unsafe fn store(self, to: *mut f32);

    /// Writes the first `count` values, which are fewer than `LANES`.
    ///
    /// # Safety
    /// They must be writable.
    #[inline(always)]
    unsafe fn store_first(self, to: *mut f32, count: usize) {
        // In pieces of fixed sizes: AVX2's masked store is microcoded on AMD's cores.
        macro_rules! pieces {
            ($($piece:literal)*) => {$(
                if const { $piece < Self::LANES } && count & $piece != 0 {
                    let start = count & !(2 * $piece - 1);
                    let from = (&raw const self).cast::<f32>();
                    // SAFETY: a vector is `LANES` values, and the pieces add up to `count`.
                    unsafe { to.add(start).cast::<[f32; $piece]>().write(from.add(start).cast::<[f32; $piece]>().read()) };
                }
            )*};
        }
        pieces!(8 4 2 1);
    }

    /// `self`, computed before any later load. In a tile that needs every register, a load that the compiler moved up
    /// would push a sum out to memory.
    #[inline(always)]
    fn settle(self) -> Self {
        self
    }

    /// Hints that the cache line at `address`, which may be anywhere, will be read soon.
    #[inline(always)]
    fn prefetch(_address: *const f32) {}

    /// Runs `K`, compiled for this instruction set.
    ///
    /// # Safety
    /// The CPU must have the instruction set, and `args` must meet `K`'s contract.
    unsafe fn enter<K: Kernel>(args: &K::Args);
}

/// A loop written once for all instruction sets.
///
/// Everything that `run` calls must be `#[inline(always)]`. A function or closure left out of line is compiled without
/// the target features, and each intrinsic in it becomes a call.
pub(crate) trait Kernel {
    /// The arguments, whose documentation is the kernel's contract.
    type Args;

    /// The loop.
    ///
    /// # Safety
    /// As for [`Vector::enter`].
    unsafe fn run<V: Vector>(args: &Self::Args);
}

/// A kernel's instance for one instruction set.
pub(crate) type Entry<Args> = unsafe fn(&Args);
