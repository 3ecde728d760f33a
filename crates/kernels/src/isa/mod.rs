//! The list of instruction sets, and the choice among them at run time.

#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(target_arch = "x86_64")]
mod avx512;
mod portable;

use std::fmt;

use crate::tile::Tiles;
use crate::vector::{Entry, Kernel, Vector};

/// An instruction set that kernels may be written for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Isa {
    /// Plain Rust on four lanes, which the compiler vectorises for the build's target.
    Portable,
    /// x86-64 with AVX2 and FMA.
    Avx2,
    /// x86-64 with AVX-512F.
    Avx512,
    /// AArch64's NEON. It has no kernels of its own yet, so it is never available.
    Neon,
}

impl Isa {
    /// Every instruction set, the preferred ones last.
    pub const ALL: &[Self] = &[Self::Portable, Self::Neon, Self::Avx2, Self::Avx512];

    /// Those that this build can run on this CPU, the fastest last.
    pub fn available() -> impl Iterator<Item = Self> {
        Self::ALL.iter().copied().filter(|isa| isa.is_available())
    }

    /// Whether this build can run it on this CPU.
    pub fn is_available(self) -> bool {
        match self {
            Self::Portable => true,
            #[cfg(target_arch = "x86_64")]
            Self::Avx2 => is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma"),
            #[cfg(target_arch = "x86_64")]
            Self::Avx512 => is_x86_feature_detected!("avx512f") && Self::Avx2.is_available(),
            _ => false,
        }
    }

    /// Its name in the `RECURRA_ISA` environment variable.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Portable => "portable",
            Self::Avx2 => "avx2",
            Self::Avx512 => "avx512",
            Self::Neon => "neon",
        }
    }
}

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
            Isa::Avx2 => with_vector!(@ $V = avx2::F32x8, $body),
            #[cfg(target_arch = "x86_64")]
            Isa::Avx512 => with_vector!(@ $V = avx512::F32x16, $body),
            _ => with_vector!(@ $V = portable::F32x4, $body),
        }
    };
    (@ $V:ident = $vector:ty, $body:expr) => {{
        type $V = $vector;
        $body
    }};
}

/// An instruction set that this CPU has. It is the only source of kernels, so holding a kernel proves that it can run.
#[derive(Clone, Copy, Debug)]
pub struct Target(Isa);

impl Target {
    /// The target for `isa`, if it is available.
    pub fn new(isa: Isa) -> Option<Self> {
        isa.is_available().then_some(Self(isa))
    }

    /// The instruction set.
    pub fn isa(self) -> Isa {
        self.0
    }

    /// Values in a vector.
    pub fn lanes(self) -> usize {
        self.tiles().lanes
    }

    pub(crate) fn tiles(self) -> &'static Tiles {
        with_vector!(self.0, V => const { &Tiles::of::<V>() })
    }

    pub(crate) fn entry<K: Kernel>(self) -> Entry<K::Args> {
        with_vector!(self.0, V => V::enter::<K>)
    }
}

/// Implements `+`, `-`, `*` and `/` for a wrapped register from four intrinsics.
#[cfg(target_arch = "x86_64")]
macro_rules! operators {
    ($vector:ty: $($operator:ident $method:ident $intrinsic:ident),*) => {$(
        impl std::ops::$operator for $vector {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                // SAFETY: the CPU has the feature; see `Vector`.
                Self(unsafe { $intrinsic(self.0, other.0) })
            }
        }
    )*};
}
#[cfg(target_arch = "x86_64")]
use operators;
