//! Functions of one value or of two, over rows of any length.

use std::cell::Cell;

use recurra_cells::{Activation, math};

use crate::arithmetic::HAS_ALL_FUNCTIONS;
use crate::memory::rows::{Rows, RowsMut};
use crate::memory::strided::Strided;
use crate::ops::special::{self, LARGE_ANGLE};
use crate::simd::float_mode::FlushSubnormals;
use crate::simd::isa::Target;
use crate::simd::vector::{EntryPoint, Kernel, Vector};

/// A function of one value. All but `Nearest` pass NaN on.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Unary {
    /// Its sigmoid has a small relative error, where a gate's has only a small absolute one.
    Activation(Activation),
    /// An activation, with the bits that a cell would get.
    Gate(Activation),
    /// `min(max(x, low), high)`, of these two bounds.
    Clip(f32, f32),
    /// `|x|`.
    Abs,
    /// The square root.
    Sqrt,
    /// `e^x`.
    Exp,
    /// The natural logarithm.
    Log,
    /// The error function.
    Erf,
    /// `x σ(alpha x)`, of this `alpha`.
    Swish(f32),
    /// `x tanh(ln(1 + e^x))`.
    Mish,
    /// `x Φ(x)`, where `Φ` is the normal distribution.
    Gelu,
    /// The usual approximation of that by a tanh.
    GeluByTanh,
    /// `x` below 1, and 0 from there up.
    BelowOne,
    /// The sine.
    Sin,
    /// The cosine.
    Cos,
    /// The nearest whole number within ±2²¹, with ties to even. As in a cast to an integer, a NaN gives 0.
    Nearest,
}

impl Unary {
    /// `x`.
    pub const COPY: Self = Self::Activation(Activation::Identity);
}

/// A function of two values. A comparison with a NaN is false. The others pass on a NaN in either, except the slope of
/// `PRelu` where it is not used.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Binary {
    /// `a + b`.
    Add,
    /// `a - b`.
    Sub,
    /// `a * b`.
    Mul,
    /// `a / b`.
    Div,
    /// The smaller.
    Min,
    /// The larger.
    Max,
    /// `a` from 0 up, and `a * b` below.
    PRelu,
    /// 1 where `a < b`, and 0 elsewhere.
    Less,
    /// 1 where `a <= b`, and 0 elsewhere.
    AtMost,
    /// `a b (1 - b)`: the gradient `a`, back through a sigmoid that gave `b`.
    ThroughSigmoid,
    /// `a (1 - b²)`: likewise through a tanh.
    ThroughTanh,
}

impl Binary {
    #[inline(always)]
    pub(crate) fn apply<V: Vector>(self, a: V, b: V) -> V {
        let (zero, one) = (V::splat(0.0), V::splat(1.0));
        match self {
            Self::Add => a + b,
            Self::Sub => a - b,
            Self::Mul => a * b,
            Self::Div => a / b,
            // A bound's NaN is lost, so it is added again: the clamp is zero for any number.
            Self::Min => a.at_most(b) + b.clamp(0.0, 0.0),
            Self::Max => a.at_least(b) + b.clamp(0.0, 0.0),
            Self::PRelu => a.select_below(zero, a * b, a),
            Self::Less => a.select_below(b, one, zero),
            Self::AtMost => b.select_below(a, one, a.clamp(0.0, 0.0) + b.clamp(0.0, 0.0)).select_below(one, one, zero),
            Self::ThroughSigmoid => a * (b * b.complement()),
            Self::ThroughTanh => a * (b * b).complement(),
        }
    }
}

/// `to = formula(a, b)`, over `size` rows and columns. `to` is writable, and is `a` itself or overlaps neither.
#[derive(Clone, Copy)]
pub(crate) struct PointwiseOperands {
    pub(crate) size: [usize; 2],
    pub(crate) to: Strided,
    pub(crate) a: Strided,
    pub(crate) b: Strided,
}

impl PointwiseOperands {
    /// An operand that `REPEATS` has only its first column.
    ///
    /// # Safety
    /// The fields must be as documented.
    #[inline(always)]
    unsafe fn apply<V: Vector, const A_REPEATS: bool, const B_REPEATS: bool>(self, formula: impl Fn(V, V) -> V) {
        let [rows, width] = self.size;
        let (whole, rest) = (width / V::LANES, width % V::LANES);
        for row in 0..rows {
            let (to, a, b) = (self.to.at(row, 0).start, self.a.at(row, 0).start, self.b.at(row, 0).start);
            // SAFETY: every column is within the width.
            unsafe {
                for column in (0..whole).map(|vector| vector * V::LANES) {
                    let a = if A_REPEATS { V::splat(*a) } else { V::load(a.add(column)) };
                    let b = if B_REPEATS { V::splat(*b) } else { V::load(b.add(column)) };
                    formula(a, b).store(to.add(column));
                }
                if rest > 0 {
                    let column = width - rest;
                    let a = if A_REPEATS { V::splat(*a) } else { V::load_first(a.add(column), rest) };
                    let b = if B_REPEATS { V::splat(*b) } else { V::load_first(b.add(column), rest) };
                    formula(a, b).store_first(to.add(column), rest);
                }
            }
        }
    }

    /// The sine or the cosine of `a`. The rare angles that are too large for the vector formula go to the library.
    ///
    /// # Safety
    /// The fields must be as documented.
    #[inline(always)]
    unsafe fn sinusoid<V: Vector, const IS_COSINE: bool>(self) {
        let largest = Cell::new(V::splat(0.0));
        // SAFETY: the caller's promise, and no vector is longer than a line.
        unsafe {
            self.apply::<V, false, false>(
                #[inline(always)]
                |x, _| {
                    largest.set(largest.get().larger_bits(x.abs()));
                    // Such an angle is kept, as `to` may be `a`. No sine is so large.
                    x.abs().select_below(V::splat(LARGE_ANGLE), special::sinusoid::<V, IS_COSINE>(x), x)
                },
            );
            if largest.get().largest_bits().first() < LARGE_ANGLE {
                return;
            }
            for row in 0..self.size[0] {
                let values = std::slice::from_raw_parts_mut(self.to.at(row, 0).start, self.size[1]);
                let angles = values.iter_mut().filter(|value| value.abs() >= LARGE_ANGLE);
                angles.for_each(|angle| *angle = if IS_COSINE { angle.cos() } else { angle.sin() });
            }
        }
    }
}

/// A [`Unary`], compiled for one instruction set.
#[derive(Clone, Copy)]
pub struct Map(Unary, EntryPoint<MapArgs>);

pub(crate) struct MapArgs(pub(crate) Unary, pub(crate) PointwiseOperands);

impl Map {
    /// The kernel for `unary`.
    pub fn new(target: Target, unary: Unary) -> Self {
        Self(unary, target.entry::<Self>())
    }

    #[inline]
    pub(crate) fn is_copy(self) -> bool {
        matches!(self.0, Unary::COPY)
    }

    /// `to = f(from)`, over `size` rows and columns.
    ///
    /// # Panics
    /// If a slice is too short.
    #[inline]
    pub fn run(self, size: [usize; 2], to: RowsMut, from: Rows) {
        // SAFETY: both were checked, and `to` is borrowed exclusively.
        unsafe { self.run_unchecked(size, to.checked(size), from.checked(size)) }
    }

    /// Replaces each of `values` by its function.
    #[inline]
    pub fn run_in_place(self, values: &mut [f32]) {
        let (size, values) = ([1, values.len()], Strided::writing(values, 0));
        // SAFETY: the one row is borrowed exclusively.
        unsafe { self.run_unchecked(size, values, values) }
    }

    /// # Safety
    /// Both must have `size`. `to` must be writable, and be `from` itself or not overlap it.
    #[inline]
    pub(crate) unsafe fn run_unchecked(self, size: [usize; 2], to: Strided, from: Strided) {
        [to, from].iter().for_each(|view| view.debug_assert_spans(size[0], size[1]));
        // SAFETY: the target vouched for the CPU, and the rest is the caller's promise.
        unsafe { self.1(&MapArgs(self.0, PointwiseOperands { size, to, a: from, b: from })) }
    }
}

impl Kernel for Map {
    type Args = MapArgs;

    #[inline(always)]
    unsafe fn run<V: Vector>(&MapArgs(unary, operands): &MapArgs) {
        use Activation::{Identity, LeakyRelu, Relu, Sigmoid, Tanh};
        let (zero, one) = (V::splat(0.0), V::splat(1.0));
        // Each usual function gets a loop of its own.
        macro_rules! loops {
            ($x:ident: $($unary:pat => $formula:expr,)*) => {
                match unary {
                    $($unary => operands.apply::<V, false, false>(#[inline(always)] |$x, _| $formula),)*
                    Unary::Sin => operands.sinusoid::<V, false>(),
                    Unary::Cos => operands.sinusoid::<V, true>(),
                }
            };
        }
        assert!(
            HAS_ALL_FUNCTIONS || matches!(unary, Unary::Activation(_) | Unary::Gate(_) | Unary::Exp),
            "it is left out"
        );
        // SAFETY: the kernel's contract.
        unsafe {
            loops! { x:
                Unary::Activation(Identity) => x,
                Unary::Activation(Relu) => x.at_least(zero),
                Unary::Activation(LeakyRelu { alpha }) => x.select_below(zero, V::splat(alpha) * x, x),
                Unary::Activation(Sigmoid) => special::sigmoid(x),
                Unary::Activation(Tanh) => math::tanh(x),
                Unary::Activation(other) | Unary::Gate(other) => other.apply(x),
                Unary::Clip(low, high) => x.clamp(low, high),
                // Adding zero drops the sign of -0.
                Unary::Abs => x.abs() + zero,
                Unary::Sqrt => x.sqrt(),
                Unary::Exp => math::exp(x),
                Unary::Log => special::log(x),
                Unary::Erf => special::erf(x),
                Unary::Swish(alpha) => special::times_sigmoid(x, V::splat(alpha) * x),
                Unary::Mish => special::mish(x),
                Unary::Gelu => special::gelu(x),
                Unary::GeluByTanh => special::gelu_by_tanh(x),
                Unary::BelowOne => x * x.select_below(one, one, zero),
                Unary::Nearest => special::nearest(x),
            }
        }
    }
}

/// Replaces each of `values` by its `activation`, with the bits that a cell would get.
pub fn activate(target: Target, activation: Activation, values: &mut [f32]) {
    let _mode = FlushSubnormals::new();
    Map::new(target, Unary::Gate(activation)).run_in_place(values);
}

/// A [`Binary`], compiled for one instruction set.
#[derive(Clone, Copy)]
pub(crate) struct Zip(Binary, EntryPoint<ZipArgs>);

/// The flags say which operand repeats. Both do not.
pub(crate) struct ZipArgs(pub(crate) Binary, pub(crate) PointwiseOperands, pub(crate) [bool; 2]);

impl Zip {
    /// The kernel for `binary`.
    pub(crate) fn new(target: Target, binary: Binary) -> Self {
        Self(binary, target.entry::<Self>())
    }

    /// `to = f(to, from)`, over `size` rows and columns.
    ///
    /// # Panics
    /// If a slice is too short.
    #[inline]
    pub(crate) fn accumulate(self, size: [usize; 2], to: RowsMut, from: Rows) {
        let (to, b) = (to.checked(size), from.checked(size));
        // SAFETY: the target vouched for the CPU, both were checked, and `to` is borrowed exclusively.
        unsafe { self.1(&ZipArgs(self.0, PointwiseOperands { size, to, a: to, b }, [false; 2])) }
    }
}

impl Kernel for Zip {
    type Args = ZipArgs;

    #[inline(always)]
    unsafe fn run<V: Vector>(&ZipArgs(binary, operands, repeats): &ZipArgs) {
        macro_rules! loops {
            ($($kind:ident)*) => {
                match (binary, repeats) {$(
                    (Binary::$kind, [false, false]) => operands.apply::<V, false, false>(#[inline(always)] |a, b| Binary::$kind.apply(a, b)),
                    (Binary::$kind, [false, true]) => operands.apply::<V, false, true>(#[inline(always)] |a, b| Binary::$kind.apply(a, b)),
                    (Binary::$kind, [true, _]) => operands.apply::<V, true, false>(#[inline(always)] |a, b| Binary::$kind.apply(a, b)),
                )*}
            };
        }
        use Binary::{Add, Div, Max, Mul, Sub};
        assert!(HAS_ALL_FUNCTIONS || matches!(binary, Add | Sub | Mul | Div | Max), "it is left out");
        // SAFETY: the kernel's contract.
        unsafe { loops!(Add Sub Mul Div Min Max PRelu Less AtMost ThroughSigmoid ThroughTanh) }
    }
}

/// The second operand where the first is 1, and the third where it is 0.
pub(crate) struct Select;

/// All have `size`, but an operand whose flag is set has only its first column. `to` is writable.
pub(crate) struct SelectArgs {
    pub(crate) size: [usize; 2],
    pub(crate) to: Strided,
    pub(crate) from: [(Strided, bool); 3],
}

impl Kernel for Select {
    type Args = SelectArgs;

    #[inline(always)]
    unsafe fn run<V: Vector>(&SelectArgs { size: [rows, width], to, from }: &SelectArgs) {
        for row in 0..rows {
            // SAFETY: the kernel's contract.
            unsafe {
                if let (condition, true) = from[0]
                    && let (chosen, false) = from[if *condition.at(row, 0).start < 0.5 { 2 } else { 1 }]
                {
                    to.at(row, 0).start.copy_from(chosen.at(row, 0).start, width);
                    continue;
                }
            }
            for column in (0..width.div_ceil(V::LANES)).map(|vector| vector * V::LANES) {
                let (left, mut operands) = (width - column, [V::splat(0.0); 3]);
                // SAFETY: every column is within the width.
                unsafe {
                    for (operand, (from, repeats)) in operands.iter_mut().zip(from) {
                        *operand = match repeats {
                            true => V::splat(*from.at(row, 0).start),
                            false if left >= V::LANES => V::load(from.at(row, column).start),
                            false => V::load_first(from.at(row, column).start, left),
                        };
                    }
                    let (to, value) =
                        (to.at(row, column).start, operands[0].select_below(V::splat(0.5), operands[2], operands[1]));
                    if left >= V::LANES { value.store(to) } else { value.store_first(to, left) }
                }
            }
        }
    }
}
