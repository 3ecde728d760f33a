//! Transcendental functions, without branches. The bounds hold with and without fused multiply-add.

use crate::{Real, piecewise};

/// `tanh(x) ≈ x P(x²) / Q(x²)`, lowest power first: a minimax fit of the relative error on `|x| ≤ 8.2`, where it is
/// 9e-9. A quotient has a shorter dependency chain than `exp` and a division, and no cancellation near zero.
const TANH_P: [f32; 5] = [1.0, 0.134_345_41, 3.559_531_4e-3, 2.168_325_2e-5, 1.490_329_5e-8];
const TANH_Q: [f32; 5] = [1.0, 0.467_678_7, 2.611_919e-2, 3.391_054_3e-4, 8.396_449e-7];

/// The fit has passed 1 by `x = 9`. With `x²` held there it goes on rising, so clamping saturates it exactly.
const TANH_SQUARE_LIMIT: f32 = 81.0;

/// The hyperbolic tangent: within 4e-7, both absolutely and relatively, and exactly ±1 from ±9 on.
#[inline(always)]
pub fn tanh<T: Real>(x: T) -> T {
    if const { T::LOOKS_UP } {
        return piecewise::tanh(x);
    }
    let square = (x * x).at_most(T::splat(TANH_SQUARE_LIMIT));
    if const { T::SHORT_CHAINS } {
        return short_quotient(x, square, TANH_P, TANH_Q).clamp(-1.0, 1.0);
    }
    (x * (polynomial(square, TANH_P) / polynomial(square, TANH_Q))).clamp(-1.0, 1.0)
}

/// The logistic function: within 2.5e-7 absolutely, and exactly 0 or 1 from ±18 on.
#[inline(always)]
pub fn sigmoid<T: Real>(x: T) -> T {
    // σ(x) = 1/2 + tanh(x/2)/2, with the halves folded into the coefficients.
    const P: [f32; 5] = at_half_argument(TANH_P, 0.25);
    const Q: [f32; 5] = at_half_argument(TANH_Q, 1.0);
    if const { T::LOOKS_UP } {
        return piecewise::sigmoid(x);
    }
    let square = (x * x).at_most(T::splat(4.0 * TANH_SQUARE_LIMIT));
    if const { T::SHORT_CHAINS } {
        return (short_quotient(x, square, P, Q) + T::splat(0.5)).clamp(0.0, 1.0);
    }
    x.mul_add(polynomial(square, P) / polynomial(square, Q), T::splat(0.5)).clamp(0.0, 1.0)
}

/// `x P(s) / Q(s)`, in three more operations but a chain of two fewer: each quartic is summed in halves, which `x`
/// joins.
#[inline(always)]
fn short_quotient<T: Real>(x: T, s: T, [p0, p1, p2, p3, p4]: [f32; 5], [q0, q1, q2, q3, q4]: [f32; 5]) -> T {
    let square = s * s;
    let numerator = polynomial(s, [p2, p3, p4]).mul_add(x * square, x * polynomial(s, [p0, p1]));
    numerator / polynomial(s, [q2, q3, q4]).mul_add(square, polynomial(s, [q0, q1]))
}

/// The derivative of the hyperbolic tangent where its value is `y`.
#[inline(always)]
pub fn tanh_slope<T: Real>(y: T) -> T {
    (y * y).complement()
}

/// The derivative of the logistic function where its value is `y`.
#[inline(always)]
pub fn sigmoid_slope<T: Real>(y: T) -> T {
    y * y.complement()
}

/// The derivative of `max(x, 0)` where its value is `y`.
#[inline(always)]
pub fn relu_slope<T: Real>(y: T) -> T {
    T::splat(0.0).select_below(y, T::splat(1.0), T::splat(0.0))
}

/// Adding and then subtracting 1.5 * 2^23 rounds to a whole number.
const ROUND: f32 = 12_582_912.0;

/// `e^x` is subnormal below this.
const UNDERFLOW: f32 = -87.4;

/// `e^x` for `x ≤ 0`: within 3e-7 relatively wherever that is a normal number, and 0 soon after.
#[inline(always)]
pub fn exp_nonpositive<T: Real>(x: T) -> T {
    let (r, slope, power) = exp_parts(x.at_least(T::splat(UNDERFLOW)));
    x.select_below(T::splat(UNDERFLOW), T::splat(0.0), slope.mul_add(r, T::splat(1.0)) * power.exp2_integer())
}

/// `e^x - 1` for `x ≤ 0`: within 5e-7 relatively, near zero too.
#[inline(always)]
pub fn exp_m1_nonpositive<T: Real>(x: T) -> T {
    let (r, slope, power) = exp_parts(x.at_least(T::splat(UNDERFLOW)));
    let scale = power.exp2_integer();
    scale.mul_add(slope * r, scale - T::splat(1.0))
}

/// `e^x`: within 3e-7 relatively wherever that is a normal number. It underflows to 0 and overflows to infinity.
#[inline(always)]
pub fn exp<T: Real>(x: T) -> T {
    let (r, slope, power) = exp_parts(x.clamp(-110.0, 90.0));
    // The power of two may be beyond the range of one `f32`, but its halves are not.
    let half = power.mul_add(T::splat(0.5), T::splat(ROUND)) - T::splat(ROUND);
    slope.mul_add(r, T::splat(1.0)) * half.exp2_integer() * (power - half).exp2_integer()
}

/// `r`, `(e^r - 1) / r` and the whole number `n` in `e^x = 2^n e^r`, with `|r| ≤ ln(2)/2`.
#[inline(always)]
fn exp_parts<T: Real>(x: T) -> (T, T, T) {
    // ln 2 in two parts, the first so short that its products are exact.
    const LN_2: [f32; 2] = [355.0 / 512.0, -2.121_944_4e-4];
    const TAYLOR: [f32; 7] = [1.0, 1.0 / 2.0, 1.0 / 6.0, 1.0 / 24.0, 1.0 / 120.0, 1.0 / 720.0, 1.0 / 5040.0];

    let n = x.mul_add(T::splat(core::f32::consts::LOG2_E), T::splat(ROUND)) - T::splat(ROUND);
    let r = n.mul_add(T::splat(-LN_2[1]), n.mul_add(T::splat(-LN_2[0]), x));
    (r, polynomial(r, TAYLOR), n)
}

/// `ln(1 + e^x)`: within 5e-7 relatively wherever that is a normal number.
#[inline(always)]
pub fn softplus<T: Real>(x: T) -> T {
    const ATANH: [f32; 7] = [2.0, 2.0 / 3.0, 2.0 / 5.0, 2.0 / 7.0, 2.0 / 9.0, 2.0 / 11.0, 2.0 / 13.0];

    // max(x, 0) + ln(1 + u) with u = e^-|x|, and ln(1 + u) = 2 atanh(s) with s = u / (2 + u) ≤ 1/3.
    let zero = T::splat(0.0);
    let u = exp_nonpositive(zero - x.abs());
    let inverse = T::splat(1.0) / (T::splat(2.0) + u);
    let s = u * inverse;
    // `s` underflows before `u` does, so it is no factor of the result.
    u.mul_add(inverse * polynomial(s * s, ATANH), x.at_least(zero))
}

/// Horner's rule, lowest power first. It is written out, as a loop in every gate doubles the kernels' compile time.
#[inline(always)]
pub fn polynomial<T: Real, const N: usize>(x: T, coefficients: [f32; N]) -> T {
    const { assert!(N <= 8) };
    let mut sum = T::splat(coefficients[N - 1]);
    macro_rules! terms {
        ($($power:literal)*) => {$(
            if const { $power + 1 < N } {
                sum = sum.mul_add(x, T::splat(coefficients[$power]));
            }
        )*};
    }
    terms!(6 5 4 3 2 1 0);
    sum
}

/// From the coefficients of `p(x²)`, those of `scale * p((x/2)²)`. Powers of two keep them exact.
const fn at_half_argument([c0, c1, c2, c3, c4]: [f32; 5], scale: f32) -> [f32; 5] {
    [c0 * scale, c1 * scale / 4.0, c2 * scale / 16.0, c3 * scale / 64.0, c4 * scale / 256.0]
}
