//! tanh and the sigmoid as piecewise quartics, for vectors that look up a table of 32 in one instruction.
//!
//! They keep the bounds of [`math`](crate::math)'s quotients in about half the latency, and need no divider,
//! which is what limits the gates on wide vectors. Only `math` calls them, so all users of a vector get the same bits.
//!
//! The piece of `a ≥ 0` is numbered by the leading bits of `a + offset`: two of its exponent and three of its fraction.
//! So pieces are narrow near zero, and twice as wide after each power of two. The tables are computed when compiling.

use crate::real::{PIECE_SHIFT, PIECES, Real};

const TERMS: usize = 5;
const TANH: Piecewise = Piecewise::fit(Curve::Tanh, 0.75, 8.25);
const LOWER_SIGMOID: Piecewise = Piecewise::fit(Curve::LowerSigmoid, 1.5, 16.5);

/// Within 2.6e-7, both absolutely and relatively, and exactly ±1 from ±8.25 on.
#[inline(always)]
pub(crate) fn tanh<T: Real>(x: T) -> T {
    let magnitude = const { &TANH }.at(x.abs());
    magnitude.with_sign_of(x)
}

/// Within 1.4e-7 absolutely, and exactly 0 or 1 from ±16.5 on.
#[inline(always)]
pub(crate) fn sigmoid<T: Real>(x: T) -> T {
    let lower = const { &LOWER_SIGMOID }.at(x.abs());
    T::splat(0.0).select_below(x, lower.complement(), lower)
}

/// A function of `a ≥ 0`.
#[repr(C, align(64))]
struct Piecewise {
    /// For each power of `a`, lowest first, its coefficient in each piece.
    coefficients: [[f32; PIECES]; TERMS],
    offset: f32,
    /// Where the last piece starts. That is the constant which the function tends to.
    limit: f32,
}

impl Piecewise {
    #[inline(always)]
    fn at<T: Real>(&self, a: T) -> T {
        let a = a.at_most(T::splat(self.limit));
        let key = a + T::splat(self.offset);
        macro_rules! c {
            ($power:literal) => {
                key.look_up(&self.coefficients[$power])
            };
        }
        // The terms cancel, so summing them in halves for a shorter chain would break the bounds.
        c!(4).mul_add(a, c!(3)).mul_add(a, c!(2)).mul_add(a, c!(1)).mul_add(a, c!(0))
    }

    const fn fit(curve: Curve, offset: f32, limit: f32) -> Self {
        let (first, last) = (offset.to_bits() >> PIECE_SHIFT, (limit + offset).to_bits() >> PIECE_SHIFT);
        assert!(((last - first) as usize) < PIECES);
        let (mut coefficients, mut piece) = ([[0.0; PIECES]; TERMS], first);
        while piece < last {
            let (start, end) = (f32::from_bits(piece << PIECE_SHIFT), f32::from_bits((piece + 1) << PIECE_SHIFT));
            let (quartic, mut power) = (curve.interpolate((start - offset) as f64, (end - offset) as f64), 0);
            while power < TERMS {
                coefficients[power][piece as usize % PIECES] = quartic[power];
                power += 1;
            }
            piece += 1;
        }
        coefficients[0][last as usize % PIECES] = curve.asymptote();
        Self { coefficients, offset, limit }
    }
}

#[derive(Clone, Copy)]
enum Curve {
    Tanh,
    /// `σ(-a)`: the half that is small, and so keeps its digits.
    LowerSigmoid,
}

impl Curve {
    const fn at(self, a: f64) -> f64 {
        match self {
            Self::Tanh => exp_m1(2.0 * a) / (exp_m1(2.0 * a) + 2.0),
            Self::LowerSigmoid => 1.0 / (exp_m1(a) + 2.0),
        }
    }

    const fn asymptote(self) -> f32 {
        match self {
            Self::Tanh => 1.0,
            Self::LowerSigmoid => 0.0,
        }
    }

    /// The quartic through the Chebyshev points of `start..=end`, which include its ends. The first piece has two
    /// points all but at zero, so that its slope is exact there too, and the tanh of a tiny number is that number.
    const fn interpolate(self, start: f64, end: f64) -> [f32; TERMS] {
        const SIDE: f64 = core::f64::consts::FRAC_1_SQRT_2 / 2.0;
        const NODES: [f64; TERMS] = [0.0, 0.5 - SIDE, 0.5, 0.5 + SIDE, 1.0];

        // Newton's form: each node adds the multiple of `Π (a - earlier node)` that makes the sum right there too.
        let (mut sum, mut product, mut index) = ([0.0; TERMS], [1.0, 0.0, 0.0, 0.0, 0.0], 0);
        while index < TERMS {
            let node = if start == 0.0 && index == 1 { 1e-5 } else { start + (end - start) * NODES[index] };
            let (factor, mut power) = ((self.at(node) - horner(sum, node)) / horner(product, node), TERMS);
            while power > 0 {
                power -= 1;
                sum[power] += factor * product[power];
                product[power] = if power > 0 { product[power - 1] } else { 0.0 } - node * product[power];
            }
            index += 1;
        }

        // The constant term makes up for the rounding of the others.
        let [_, c1, c2, c3, c4] = sum;
        let [c1, c2, c3, c4] = [c1 as f32, c2 as f32, c3 as f32, c4 as f32];
        let c0 = self.at(start) - horner([0.0, c1 as f64, c2 as f64, c3 as f64, c4 as f64], start);
        [c0 as f32, c1, c2, c3, c4]
    }
}

const fn horner([c0, c1, c2, c3, c4]: [f64; TERMS], a: f64) -> f64 {
    c0 + a * (c1 + a * (c2 + a * (c3 + a * c4)))
}

/// `e^a - 1` for `0 ≤ a ≤ 20`, by its series, as the standard library's is not `const`.
const fn exp_m1(a: f64) -> f64 {
    let (mut sum, mut power) = (0.0, 80);
    while power > 0 {
        sum = (1.0 + sum) * a / power as f64;
        power -= 1;
    }
    sum
}
