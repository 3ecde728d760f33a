//! Several vectors that go through one formula in step.

use std::ops::{Add, Div, Mul, Sub};

use recurra_cells::{Activation, PIECES, Real, math};

use crate::simd::vector::{Kernel, Vector, compile_once};

/// `N` vectors, with each operation issued for all of them before the next.
///
/// The gate equations are long dependency chains, and a core's scheduler holds little more than one of them.
/// Interleaving gives it independent work. Where there is none, [`Real::SHORT_CHAINS`] helps instead.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(crate) struct Interleaved<V, const N: usize, const SHORT_CHAINS: bool = false>(pub(crate) [V; N]);

/// Evaluates `$body` for each `$i` below `N`, in straight code. A closure would risk losing the target features, and
/// a loop for every operation multiplies the time that the kernels take to compile.
macro_rules! unrolled {
    ($i:ident from $first:literal => $body:expr) => {{
        const { assert!(N <= 3) };
        unrolled!(@ $i, $first, $body, 0 1 2);
    }};
    (@ $i:ident, $first:literal, $body:expr, $($index:literal)*) => {$(
        if const { $first <= $index && $index < N } {
            let $i: usize = $index;
            $body;
        }
    )*};
}
pub(crate) use unrolled;

/// An [`Interleaved`] whose vector `$i` is `$value`.
macro_rules! each {
    ($i:ident => $value:expr) => {{
        let $i = 0;
        let mut vectors: [V; N] = [$value; N];
        unrolled!($i from 1 => vectors[$i] = $value);
        Interleaved(vectors)
    }};
}
pub(crate) use each;

macro_rules! operators {
    ($($operator:ident $method:ident),*) => {$(
        impl<V: Vector, const N: usize, const SHORT_CHAINS: bool> $operator for Interleaved<V, N, SHORT_CHAINS> {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                each!(i => self.0[i].$method(other.0[i]))
            }
        }
    )*};
}
operators!(Add add, Sub sub, Mul mul, Div div);

impl<V: Vector, const N: usize, const SHORT_CHAINS: bool> Interleaved<V, N, SHORT_CHAINS> {
    #[inline(always)]
    fn sigmoid(self) -> Self {
        compile_once!(V, math::sigmoid(self))
    }

    #[inline(always)]
    fn tanh(self) -> Self {
        compile_once!(V, math::tanh(self))
    }
}

impl<V: Vector, const N: usize, const SHORT_CHAINS: bool> Real for Interleaved<V, N, SHORT_CHAINS> {
    const LOOKS_UP: bool = V::LOOKS_UP;
    const SHORT_CHAINS: bool = SHORT_CHAINS;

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

    #[inline(always)]
    fn abs(self) -> Self {
        each!(i => self.0[i].abs())
    }

    #[inline(always)]
    fn look_up(self, table: &[f32; PIECES]) -> Self {
        each!(i => self.0[i].look_up(table))
    }

    #[inline(always)]
    fn with_sign_of(self, other: Self) -> Self {
        each!(i => self.0[i].with_sign_of(other.0[i]))
    }

    /// The usual functions are inlined. The rest share one copy, or each gate would carry a dozen.
    #[inline(always)]
    fn activate(self, activation: Activation) -> Self {
        match activation {
            Activation::Sigmoid => self.sigmoid(),
            Activation::Tanh => self.tanh(),
            Activation::Relu => self.at_least(Self::splat(0.0)),
            Activation::Identity => self,
            _ => self.activate_compactly(activation),
        }
    }

    #[inline(always)]
    fn activate_compactly(mut self, activation: Activation) -> Self {
        // SAFETY: a `V` exists, so the CPU has its instruction set, and `self` is `N` vectors.
        unsafe { V::enter::<Activate<N>>(&((&raw mut self).cast(), activation)) };
        self
    }

    /// As in `activate`, only the usual ones are inlined.
    #[inline(always)]
    fn slope(self, value: Self, activation: Activation) -> Self {
        match activation {
            Activation::Sigmoid | Activation::ClampedSigmoid => math::sigmoid_slope(value),
            Activation::Tanh => math::tanh_slope(value),
            Activation::Relu => math::relu_slope(value),
            _ => {
                let mut values = [self, value];
                // SAFETY: a `V` exists, so the CPU has its instruction set, and `values` is twice `N` vectors.
                unsafe { V::enter::<Slope<N>>(&((&raw mut values).cast(), activation)) };
                values[0]
            }
        }
    }
}

/// Applies any activation, in place, to the `N` aligned vectors at the pointer.
struct Activate<const N: usize>;

impl<const N: usize> Kernel for Activate<N> {
    type Args = (*mut f32, Activation);

    #[inline(always)]
    unsafe fn run<V: Vector>(&(values, activation): &Self::Args) {
        let values = values.cast::<Interleaved<V, N>>();
        // SAFETY: the kernel's contract.
        unsafe { *values = activation.apply(*values) };
    }
}

/// Replaces the `N` aligned vectors at the pointer by any activation's slope there. The next `N` are its values.
struct Slope<const N: usize>;

impl<const N: usize> Kernel for Slope<N> {
    type Args = (*mut f32, Activation);

    #[inline(always)]
    unsafe fn run<V: Vector>(&(values, activation): &Self::Args) {
        // SAFETY: the kernel's contract.
        let [x, y] = unsafe { &mut *values.cast::<[Interleaved<V, N>; 2]>() };
        *x = activation.slope(*x, *y);
    }
}
