//! The list of instruction sets, and the choice among them at run time.

use std::fmt;

use crate::simd::vector::{EntryPoint, Kernel, Vector};

/// An instruction set that kernels may be written for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Isa {
    /// Plain Rust on four lanes, which the compiler vectorises for the build's target.
    Portable,
    /// x86-64 with AVX2, FMA and F16C.
    Avx2,
    /// [`Isa::Avx2`] with AVX-VNNI's dot product for int8.
    Avx2Vnni,
    /// x86-64 with AVX-512 F and BW.
    Avx512,
    /// [`Isa::Avx512`] with the dot product for int8.
    Avx512Vnni,
    /// [`Isa::Avx512Vnni`] with the dot product for bf16.
    Avx512Bf16,
    /// [`Isa::Avx512Bf16`] with AMX's matrix unit for bf16 and int8. If the system refuses a process the unit, this
    /// runs the kernels of that set.
    Amx,
    /// AArch64's NEON.
    Neon,
    /// [`Isa::Neon`] with the dot product for int8.
    NeonDot,
    /// [`Isa::NeonDot`] with the dot product for bf16. Builds for Apple's systems leave it out, as on their cores it
    /// is slower than widening.
    NeonBf16,
    /// WebAssembly's 128-bit SIMD. A module cannot test for it, so every build for `wasm32` needs it.
    Simd128,
}

impl Isa {
    /// Every instruction set, the preferred ones last.
    pub const ALL: &[Self] = &[
        Self::Portable,
        Self::Simd128,
        Self::Neon,
        Self::NeonDot,
        Self::NeonBf16,
        Self::Avx2,
        Self::Avx2Vnni,
        Self::Avx512,
        Self::Avx512Vnni,
        Self::Avx512Bf16,
        Self::Amx,
    ];

    /// Those that this build can run on this CPU, the fastest last.
    pub fn available() -> impl Iterator<Item = Self> {
        Self::ALL.iter().copied().filter(|isa| isa.is_available())
    }

    /// Whether this build can run it on this CPU.
    pub fn is_available(self) -> bool {
        #[cfg(target_arch = "aarch64")]
        use std::arch::is_aarch64_feature_detected as has;
        #[cfg(target_arch = "x86_64")]
        use std::arch::is_x86_feature_detected as has;
        match self {
            #[cfg(target_arch = "x86_64")]
            Self::Avx2 => has!("avx2") && has!("fma") && has!("f16c"),
            #[cfg(target_arch = "x86_64")]
            Self::Avx2Vnni => has!("avxvnni") && Self::Avx2.is_available(),
            #[cfg(target_arch = "x86_64")]
            Self::Avx512 => has!("avx512f") && has!("avx512bw") && Self::Avx2.is_available(),
            #[cfg(target_arch = "x86_64")]
            Self::Avx512Vnni => has!("avx512vnni") && Self::Avx512.is_available(),
            #[cfg(target_arch = "x86_64")]
            Self::Avx512Bf16 => has!("avx512bf16") && Self::Avx512Vnni.is_available(),
            #[cfg(target_arch = "x86_64")]
            Self::Amx => Self::Avx512Bf16.is_available() && *HAS_AMX,
            #[cfg(target_arch = "aarch64")]
            Self::NeonDot => has!("dotprod"),
            #[cfg(all(target_arch = "aarch64", not(target_vendor = "apple")))]
            Self::NeonBf16 => has!("bf16") && has!("dotprod"),
            Self::Neon => cfg!(target_arch = "aarch64"),
            Self::Simd128 => cfg!(target_arch = "wasm32"),
            _ => self == Self::Portable && cfg!(feature = "portable"),
        }
    }

    /// Its name in the `RECURRA_ISA` environment variable.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Portable => "portable",
            Self::Avx2 => "avx2",
            Self::Avx2Vnni => "avx2-vnni",
            Self::Avx512 => "avx512",
            Self::Avx512Vnni => "avx512-vnni",
            Self::Avx512Bf16 => "avx512-bf16",
            Self::Amx => "amx",
            Self::Neon => "neon",
            Self::NeonDot => "neon-dot",
            Self::NeonBf16 => "neon-bf16",
            Self::Simd128 => "simd128",
        }
    }
}

/// Whether a CPU with AVX-512 has AMX, and the system has turned it on. Stable Rust has no test for that, and `cpuid`
/// takes microseconds in a virtual machine.
#[cfg(target_arch = "x86_64")]
static HAS_AMX: std::sync::LazyLock<bool> = std::sync::LazyLock::new(|| {
    use std::arch::x86_64::{__cpuid_count, _xgetbv};
    // AMX-BF16, AMX-TILE and AMX-INT8; and the state of the configuration and of the registers.
    let (features, states) = (1 << 22 | 1 << 24 | 1 << 25, 1 << 17 | 1 << 18);
    // SAFETY: AVX-512 is found through the same instruction.
    __cpuid_count(7, 0).edx & features == features && unsafe { _xgetbv(0) } & states == states
});

impl fmt::Display for Isa {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// Evaluates `$body` with `$V` naming the vector type of `$isa`.
macro_rules! with_vector {
    ($isa:expr, $V:ident => $body:expr) => {
        match $isa {
            #[cfg(target_arch = "x86_64")]
            Isa::Avx2 | Isa::Avx2Vnni => with_vector!(@ $V = $crate::simd::avx2::F32x8, $body),
            #[cfg(target_arch = "x86_64")]
            Isa::Avx512 | Isa::Avx512Vnni | Isa::Avx512Bf16 | Isa::Amx => {
                with_vector!(@ $V = $crate::simd::avx512::F32x16, $body)
            }
            #[cfg(target_arch = "aarch64")]
            Isa::Neon | Isa::NeonDot | Isa::NeonBf16 => with_vector!(@ $V = $crate::simd::neon::F32x4, $body),
            #[cfg(target_arch = "wasm32")]
            Isa::Simd128 => with_vector!(@ $V = $crate::simd::simd128::F32x4, $body),
            _ if const { !cfg!(feature = "portable") } => unreachable!("no target has it"),
            _ => with_vector!(@ $V = $crate::simd::portable::F32x4, $body),
        }
    };
    (@ $V:ident = $vector:ty, $body:expr) => {{
        type $V = $vector;
        $body
    }};
}
pub(crate) use with_vector;

/// An instruction set that this CPU has. It is the only source of kernels, so holding a kernel proves that it can run.
#[derive(Clone, Copy, Debug)]
pub struct Target {
    isa: Isa,
    #[cfg(feature = "conformance")]
    pub(crate) has_model_unit: bool,
}

#[cfg(feature = "conformance")]
impl Target {
    pub(crate) const PORTABLE: Self = Self { isa: Isa::Portable, has_model_unit: false };
    pub(crate) const MODEL_UNIT: Self = Self { has_model_unit: true, ..Self::PORTABLE };
}

impl Target {
    /// The target for `isa`, if it is available.
    pub fn new(isa: Isa) -> Option<Self> {
        isa.is_available().then_some(Self {
            isa,
            #[cfg(feature = "conformance")]
            has_model_unit: false,
        })
    }

    /// The instruction set.
    pub fn isa(self) -> Isa {
        self.isa
    }

    /// Values in a vector.
    pub fn lanes(self) -> usize {
        with_vector!(self.isa, V => V::LANES)
    }

    pub(crate) fn entry<K: Kernel>(self) -> EntryPoint<K::Args> {
        with_vector!(self.isa, V => V::enter::<K>)
    }
}
