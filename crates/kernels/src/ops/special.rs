//! The sigmoid, its kin, the logarithm and the sine, for use outside a cell's gates.
//!
//! A gate needs only a small absolute error. A probability is divided by, and has its logarithm taken, so these keep a
//! small relative error wherever their value is a normal number.

use std::f32::consts::{FRAC_1_PI, FRAC_1_SQRT_2, FRAC_2_SQRT_PI, FRAC_PI_2};

use recurra_cells::Real;
use recurra_cells::math::{exp_nonpositive, polynomial};

use crate::arithmetic::ROUNDER;
use crate::memory::buffer::LINE;
use crate::simd::vector::Vector;

/// [`sinusoid`] takes angles below this.
pub(crate) const LARGE_ANGLE: f32 = 8192.0;

/// `1 / (1 + e^-x)`: within 5e-7.
#[inline(always)]
pub(crate) fn sigmoid<T: Real>(x: T) -> T {
    let (zero, one) = (T::splat(0.0), T::splat(1.0));
    let u = exp_nonpositive(zero - x.abs());
    x.select_below(zero, u, one) / (one + u)
}

/// `x σ(a)`: within 1e-6.
#[inline(always)]
pub(crate) fn times_sigmoid<T: Real>(x: T, a: T) -> T {
    let (zero, root) = (T::splat(0.0), root_of_exp(a.abs()));
    a.select_below(zero, x * root * root, x) / root.mul_add(root, T::splat(1.0))
}

/// `x tanh(ln(1 + e^x))`: within 2e-6.
#[inline(always)]
pub(crate) fn mish<T: Real>(x: T) -> T {
    // With u = e^-|x|, the tanh is u (u + 2) / (u (u + 2) + 2) below 0, and (2u + 1) / (2u (u + 1) + 1) above.
    let ([zero, one, two], root) = ([T::splat(0.0), T::splat(1.0), T::splat(2.0)], root_of_exp(x.abs()));
    let u = root * root;
    let numerator = x.select_below(zero, x * (u + two) * root * root, x * u.mul_add(two, one));
    numerator / x.select_below(zero, u.mul_add(u + two, two), (two * u).mul_add(u + one, one))
}

/// `x Φ(x)`, where `Φ` is the normal distribution: within 6e-6, most of which is the rounding of `x²`.
#[inline(always)]
pub(crate) fn gelu<T: Real>(x: T) -> T {
    let half = T::splat(0.5);
    // Φ(-|x|) = tail root².
    let (tail, root) = (half * scaled_erfc(x.abs() * T::splat(FRAC_1_SQRT_2)), root_of_exp(half * x * x));
    x.select_below(T::splat(0.0), x * tail * root * root, x * (tail * root * root).complement())
}

/// `x (1 + tanh(u)) / 2 = x σ(2u)`, with `u = √(2/π) (x + 0.044715 x³)`: within 1e-5.
#[inline(always)]
pub(crate) fn gelu_by_tanh<T: Real>(x: T) -> T {
    // In the tail `2u` nears -90, where each rounding costs 4e-6 of the result. So its largest part is made exact:
    // 9/128 of the cube of `whole`, a multiple of 1/4.
    const LINEAR: f32 = 2.0 * FRAC_1_SQRT_2 * FRAC_2_SQRT_PI;
    const CUBIC: [f32; 2] = [9.0 / 128.0, 1.042_316_3e-3];
    const QUARTERS: f32 = 3_145_728.0;
    let near = x.clamp(-16.0, 16.0);
    let whole = (near + T::splat(QUARTERS)) - T::splat(QUARTERS);
    // x³ - whole³ = (x - whole) (x² + x whole + whole²).
    let excess = (near - whole) * near.mul_add(near + whole, whole * whole);
    let rest = near.mul_add((near * near).mul_add(T::splat(CUBIC[1]), T::splat(LINEAR)), T::splat(CUBIC[0]) * excess);
    times_sigmoid(x, (whole * whole * whole).mul_add(T::splat(CUBIC[0]), rest))
}

/// The error function: within 6e-7.
#[inline(always)]
pub(crate) fn erf<T: Real>(x: T) -> T {
    // erf(x) / x in powers of x²: a minimax fit on |x| ≤ 1.
    const NEAR_ZERO: [f32; 7] =
        [FRAC_2_SQRT_PI, -0.376_126_26, 0.112_835_854, -2.685_381_1e-2, 5.188_326_4e-3, -8.010_18e-4, 7.853_811e-5];
    let (zero, square) = (T::splat(0.0), x * x);
    let far = (scaled_erfc(x.abs()) * exp_nonpositive(zero - square)).complement();
    square.select_below(T::splat(1.0), x * polynomial(square, NEAR_ZERO), x.select_below(zero, zero - far, far))
}

/// The natural logarithm: within 2e-7.
#[inline(always)]
pub(crate) fn log<V: Vector>(x: V) -> V {
    // The first part of ln 2 has 9 bits, so its multiples are exact.
    const LN_2_PARTS: [f32; 2] = [355.0 / 512.0, -2.121_944_4e-4];
    let ([zero, one, two], least) = ([V::splat(0.0), V::splat(1.0), V::splat(2.0)], V::splat(f32::MIN_POSITIVE));
    let (normal, shift) =
        (x.select_below(least, x * V::splat(16_777_216.0), x), x.select_below(least, V::splat(24.0), zero));
    // x = m 2^e, with m from √½ to √2. The compiler makes these lanes vectors again.
    let (mut bits, mut exponents) = ([0_i32; LINE], [0_i32; LINE]);
    // SAFETY: no vector is longer than a line.
    let (m, e) = unsafe {
        normal.store(bits.as_mut_ptr().cast());
        for lane in 0..V::LANES {
            exponents[lane] = bits[lane].wrapping_sub(FRAC_1_SQRT_2.to_bits().cast_signed()) >> 23;
            bits[lane] = bits[lane].wrapping_sub(exponents[lane] << 23);
        }
        (V::load(bits.as_ptr().cast()), V::load(exponents.as_ptr().cast()).integers_to_floats() - shift)
    };
    // ln(1 + f) = 2 atanh(s) = f - s (f - 2 s² / 3 - 2 s⁴ / 5 - ...), with s = f / (2 + f).
    let (f, s) = (m - one, (m - one) / (m + one));
    let series = (zero - two * s * s).mul_add(polynomial(s * s, [1.0 / 3.0, 1.0 / 5.0, 1.0 / 7.0, 1.0 / 9.0]), f);
    let log = e.mul_add(V::splat(LN_2_PARTS[0]), f + e.mul_add(V::splat(LN_2_PARTS[1]), zero - s * series));
    let not_positive = x.select_below(zero, V::splat(f32::NAN), V::splat(f32::NEG_INFINITY));
    x.select_below(V::splat(f32::INFINITY), zero.select_below(x, log, not_positive), x)
}

/// The sine or the cosine: within 3e-7.
#[inline(always)]
pub(crate) fn sinusoid<T: Real, const IS_COSINE: bool>(x: T) -> T {
    // All but the last have 11 bits, so their multiples are exact with or without a fused multiply-add.
    const PI_PARTS: [f32; 4] = [3.140_625, 9.675_026e-4, 1.509_906_7e-7, 5.126_688e-12];
    // (sin(r) / r - 1) / r² in powers of r²: a minimax fit on |r| ≤ π/2.
    const SERIES: [f32; 4] = [-0.166_666_6, 8.333_062e-3, -1.980_925_9e-4, 2.604_979_3e-6];
    let ([zero, half, one], rounder) = ([T::splat(0.0), T::splat(0.5), T::splat(1.0)], T::splat(ROUNDER));
    // sin(x) = (-1)^k sin(x - k π), and cos(x) = (-1)^k sin(x - (k - 1/2) π).
    let k = x.mul_add(T::splat(FRAC_1_PI), if IS_COSINE { half } else { zero }) + rounder - rounder;
    let (turns, mut r) = (if IS_COSINE { half - k } else { zero - k }, x);
    for part in PI_PARTS {
        r = turns.mul_add(T::splat(part), r);
    }
    let is_odd = (k.mul_add(half, rounder) - rounder).mul_add(T::splat(-2.0), k).abs();
    let (r, square) = (r * is_odd.mul_add(T::splat(-2.0), one), r * r);
    // The peaks are exact, and nothing passes them.
    let sine = (r * square).mul_add(polynomial(square, SERIES), r);
    (r.abs() - T::splat(FRAC_PI_2)).abs().select_below(T::splat(2.4e-4), r, sine).clamp(-1.0, 1.0)
}

/// See [`Unary::Nearest`](crate::Unary::Nearest).
#[inline(always)]
pub(crate) fn nearest<T: Real>(x: T) -> T {
    let (bounded, rounder) = (x.clamp(-2_097_152.0, 2_097_152.0), T::splat(ROUNDER));
    bounded.select_below(rounder, bounded, T::splat(0.0)) + rounder - rounder
}

/// `e^(z²) erfc(z)`, for `z ≥ 0`, as `t P(t)` with `t = 1 / (1 + 0.45 z)`: a minimax fit that is within 4e-7 up to 10.
#[inline(always)]
fn scaled_erfc<T: Real>(z: T) -> T {
    const P: [f32; 8] = [
        0.253_909_38,
        0.253_629,
        0.228_125_02,
        0.188_497_74,
        4.054_933_8e-2,
        0.208_602_89,
        -0.240_160_67,
        6.684_761_5e-2,
    ];
    let t = T::splat(1.0) / z.mul_add(T::splat(0.45), T::splat(1.0));
    t * polynomial(t, P)
}

/// `√(e^-x)`, for `x ≥ 0`. Multiplying by it twice reaches normal numbers where `e^-x` itself is not one.
#[inline(always)]
fn root_of_exp<T: Real>(x: T) -> T {
    exp_nonpositive(T::splat(-0.5) * x)
}
