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

    /// The most vectors across a tile. Eight independent sums hide the latency of two multiply-add units; the rest of
    /// the range lets any number of panels be shared out evenly.
    const SPAN: usize = 12;

    /// Whether the last compiler puts all the loads of a loop's turn before its arithmetic, as V8 does. Each load then
    /// takes a register, so turns must be short.
    const LOADS_FIRST: bool = false;

    /// Whether it has four lanes, and multiplies by any one of them as fast as by a whole vector.
    const BY_LANE: bool = false;

    /// Reads `LANES` values.
    ///
    /// # Safety
    /// They must be readable. They need not be aligned.
    unsafe fn load(from: *const f32) -> Self;

    /// Reads `count` values, which are fewer than `LANES`, and sets the rest to zero.
    ///
    /// # Safety
    /// They must be readable.
    unsafe fn load_first(from: *const f32, count: usize) -> Self;

    /// Likewise, into the last lanes.
    ///
    /// # Safety
    /// The values must be readable.
    #[inline(always)]
    unsafe fn load_last(from: *const f32, count: usize) -> Self {
        let mut vector = Self::splat(0.0);
        // SAFETY: the caller's promise, and a vector is `LANES` values.
        unsafe { from.copy_to_nonoverlapping((&raw mut vector).cast::<f32>().add(Self::LANES - count), count) };
        vector
    }

    /// Reads `LANES` finite values of `f16`.
    ///
    /// # Safety
    /// They must be readable.
    unsafe fn load_f16(from: *const f32) -> Self;

    /// Reads the first or the second `part` of `LANES` pairs of `bf16`.
    ///
    /// # Safety
    /// The pairs must be readable.
    unsafe fn load_bf16(from: *const f32, part: usize) -> Self;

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

    /// Reads `count` values, which may be all `LANES`, and sets the rest to zero.
    ///
    /// # Safety
    /// They must be readable.
    #[inline(always)]
    unsafe fn load_up_to(from: *const f32, count: usize) -> Self {
        // SAFETY: the caller's promise.
        unsafe { if count >= Self::LANES { Self::load(from) } else { Self::load_first(from, count) } }
    }

    /// Likewise writes them.
    ///
    /// # Safety
    /// They must be writable.
    #[inline(always)]
    unsafe fn store_up_to(self, to: *mut f32, count: usize) {
        // SAFETY: the caller's promise.
        unsafe { if count >= Self::LANES { self.store(to) } else { self.store_first(to, count) } }
    }

    /// The first lane.
    #[inline(always)]
    fn first(self) -> f32 {
        // SAFETY: a vector is `LANES` values.
        unsafe { (&raw const self).cast::<f32>().read() }
    }

    /// One of its lanes, in every lane. Only a vector that multiplies [by lane](Vector::BY_LANE) needs to be fast at
    /// it.
    #[inline(always)]
    fn spread<const LANE: usize>(self) -> Self {
        // SAFETY: a vector is `LANES` values.
        Self::splat(unsafe { (&raw const self).cast::<f32>().add(LANE % Self::LANES).read() })
    }

    /// The sum of the lanes of each. Rotating the lanes by a multiple of four changes no bit of it.
    fn totals(vectors: [Self; 4]) -> [f32; 4];

    /// The square root, correctly rounded.
    fn sqrt(self) -> Self;

    /// Lane by lane, the one whose bits are the larger as an unsigned integer. Of values without a sign bit that is the
    /// larger, or any NaN.
    fn larger_bits(self, other: Self) -> Self;

    /// Likewise of all its lanes, in every lane.
    fn largest_bits(self) -> Self;

    /// The nearest `bf16`, with ties to even, or a NaN for a NaN.
    fn round_to_bf16(self) -> Self;

    /// The values of lanes that hold the bits of `i32`.
    fn integers_to_floats(self) -> Self;

    /// `self`, computed before any later load. In a tile that needs every register, a load that the compiler moved up
    /// would push a sum out to memory.
    #[inline(always)]
    fn settle(self) -> Self {
        self
    }

    /// `a * b + self`, [settled](Vector::settle), and in the register of `self`. Given a factor that is not used again,
    /// the compiler would overwrite that, and then move or spill the sum.
    #[inline(always)]
    fn add_product(self, a: Self, b: Self) -> Self {
        a.mul_add(b, self)
    }

    /// Hints that the cache line at `address`, which may be anywhere, will be read soon.
    #[inline(always)]
    fn prefetch(_address: *const f32) {}

    /// Likewise, but so soon that it should go on to L1. Intel's cores would otherwise spend a second turn on the line.
    #[inline(always)]
    fn prefetch_near(address: *const f32) {
        Self::prefetch(address);
    }

    /// Evaluates a short `formula` that many kernels repeat, such as an activation.
    ///
    /// What is `#[inline(always)]` is copied into each kernel before it is simplified, and the time to compile a kernel
    /// grows with the square of that. This is a function with the target features, so the compiler simplifies the
    /// formula once, and inlines the few instructions that are left. The formula must itself be `#[inline(always)]`.
    ///
    /// # Safety
    /// The CPU must have the instruction set.
    #[inline]
    unsafe fn compile_once<T>(formula: impl FnOnce() -> T) -> T {
        formula()
    }

    /// Runs `K`, compiled for this instruction set.
    ///
    /// # Safety
    /// The CPU must have the instruction set, and `args` must meet `K`'s contract.
    unsafe fn enter<K: Kernel>(args: &K::Args);
}

#[repr(C, packed)]
struct Unaligned<T>(T);

/// Reads a register from any address. The intrinsics for that use a checked copy, which in a debug build is a call
/// that spills every sum, and makes the kernels several times as slow to compile and to run.
///
/// # Safety
/// Its bytes must be readable.
#[inline(always)]
#[allow(dead_code, reason = "some targets have only the portable vector")]
pub(crate) unsafe fn read_register<T: Copy>(from: *const f32) -> T {
    // SAFETY: the caller's promise.
    unsafe { from.cast::<Unaligned<T>>().read() }.0
}

/// Likewise writes one.
///
/// # Safety
/// Its bytes must be writable.
#[inline(always)]
#[allow(dead_code, reason = "likewise")]
pub(crate) unsafe fn write_register<T>(to: *mut f32, register: T) {
    // SAFETY: the caller's promise.
    unsafe { to.cast::<Unaligned<T>>().write(Unaligned(register)) }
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

/// [`Vector::compile_once`] for a formula of values of type `$V`.
macro_rules! compile_once {
    ($V:ty, $formula:expr) => {
        // SAFETY: a vector exists, so the CPU has its instruction set.
        unsafe {
            <$V>::compile_once(
                #[inline(always)]
                || $formula,
            )
        }
    };
}
pub(crate) use compile_once;

/// A kernel's instance for one instruction set.
pub(crate) type EntryPoint<Args> = unsafe fn(&Args);

/// Implements `+`, `-`, `*` and `/` for a wrapped register from four intrinsics.
#[allow(unused_macros, reason = "some targets have only the portable vector")]
macro_rules! operators {
    ($vector:ty: $($operator:ident $method:ident $intrinsic:ident),*) => {$(
        impl std::ops::$operator for $vector {
            type Output = Self;

            #[inline(always)]
            #[allow(unused_unsafe, reason = "WebAssembly's intrinsics are safe")]
            fn $method(self, other: Self) -> Self {
                // SAFETY: the CPU has the feature; see `Vector`.
                Self(unsafe { $intrinsic(self.0, other.0) })
            }
        }
    )*};
}
#[allow(unused_imports, reason = "likewise")]
pub(super) use operators;
