//! Several vectors that go through one formula in step.

use std::ops::{Add, Div, Mul, Sub};

use recurra_cells::Real;

/// `N` vectors, with each operation issued for all of them before the next.
///
/// The gate equations are long dependency chains, and a core's scheduler holds little more than one of them.
/// Interleaving gives it independent work.
#[derive(Clone, Copy)]
pub(crate) struct Interleaved<V, const N: usize>(pub(crate) [V; N]);

/// An [`Interleaved`] whose vector `$i` is `$value`. A closure would risk losing the target features.
macro_rules! each {
    ($i:ident => $value:expr) => {{
        let mut vectors = [V::splat(0.0); N];
        let mut $i = 0;
        while $i < N {
            vectors[$i] = $value;
            $i += 1;
        }
        Interleaved(vectors)
    }};
}
pub(crate) use each;

macro_rules! operators {
    ($($operator:ident $method:ident),*) => {$(
        impl<V: Real, const N: usize> $operator for Interleaved<V, N> {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                each!(i => self.0[i].$method(other.0[i]))
            }
        }
    )*};
}
operators!(Add add, Sub sub, Mul mul, Div div);

impl<V: Real, const N: usize> Real for Interleaved<V, N> {
    #[inline(always)]
    fn splat(value: f32) -> Self {
        Self([V::splat(value); N])
    }

    #[inline(always)]
    fn mul_add(self, factor: Self, addend: Self) -> Self {
        each!(i => self.0[i].mul_add(factor.0[i], addend.0[i]))
    }

    #[inline(always)]
    fn at_most(self, bound: Self) -> Self {
        each!(i => self.0[i].at_most(bound.0[i]))
    }

    #[inline(always)]
    fn at_least(self, bound: Self) -> Self {
        each!(i => self.0[i].at_least(bound.0[i]))
    }

    #[inline(always)]
    fn select_below(self, bound: Self, below: Self, otherwise: Self) -> Self {
        each!(i => self.0[i].select_below(bound.0[i], below.0[i], otherwise.0[i]))
    }

    #[inline(always)]
    fn exp2_integer(self) -> Self {
        each!(i => self.0[i].exp2_integer())
    }
}
