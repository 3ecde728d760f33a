//! Winograd's convolution along one axis, which gives a tile of four outputs with fewer multiplies.
//!
//! ```text
//! y = Aᵀ ((G w) ∘ (Bᵀ x))
//! ```
//!
//! This is Toom and Cook's product of polynomials, transposed: `G` and `A` evaluate at a few *points*, of which the
//! last is infinity, and `B` interpolates. Summed over channels, each point is a matrix product. Only the transforms
//! are here. The points are the short binary fractions that amplify rounding least, and they make `A` and `B` exact in
//! `f32`.

use crate::memory::rows::{Rows, RowsMut};
use crate::memory::strided::Strided;
use crate::simd::isa::Target;
use crate::simd::vector::{EntryPoint, Kernel, Vector};

/// The outputs of a tile.
const TILE: usize = 4;
const MAX_POINTS: usize = 7;

type Coefficients = [[f64; MAX_POINTS]; MAX_POINTS];

/// A way to give four outputs, by the taps that it takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Winograd {
    /// F(4, 3): six multiplies for twelve. Its rounding errors are 2.2 times those of the plain sum.
    Three,
    /// F(4, 4): seven for sixteen, with 3.2 times the errors.
    Four,
}

impl Winograd {
    /// The outputs of a tile.
    pub const TILE: usize = TILE;

    const fn finite_points(self) -> &'static [f64] {
        match self {
            Self::Three => &[0.0, 0.625, -0.625, 1.5, -1.5],
            Self::Four => &[0.25, -0.25, 0.75, -0.75, 1.75, -1.75],
        }
    }

    /// The inputs of a tile, and its multiplies.
    pub const fn points(self) -> usize {
        self.finite_points().len() + 1
    }

    /// The weights that it takes.
    pub const fn taps(self) -> usize {
        self.points() + 1 - TILE
    }

    /// `G`: how much of a `tap` a `point` has.
    pub fn weight(self, point: usize, tap: usize) -> f64 {
        let points = self.finite_points();
        let Some(&own) = points.get(point) else { return (tap + 1 == self.taps()).into() };
        own.powi(tap as i32) / points.iter().filter(|&&other| other != own).map(|other| own - other).product::<f64>()
    }

    /// `Bᵀ`. The row of a point has the coefficients of the monic polynomial whose roots are the other finite ones.
    const fn inputs(self) -> Coefficients {
        let (points, mut matrix, mut row) = (self.finite_points(), [[0.0; MAX_POINTS]; MAX_POINTS], 0);
        while row <= points.len() {
            let (polynomial, mut root) = (&mut matrix[row], 0);
            polynomial[0] = 1.0;
            while root < points.len() {
                let mut power = MAX_POINTS;
                while power > 0 && root != row {
                    power -= 1;
                    polynomial[power] =
                        if power > 0 { polynomial[power - 1] } else { 0.0 } - points[root] * polynomial[power];
                }
                root += 1;
            }
            row += 1;
        }
        matrix
    }

    /// `Aᵀ`. The row of an output has that power of each point.
    const fn outputs(self) -> Coefficients {
        let (points, mut matrix, mut place) = (self.finite_points(), [[0.0; MAX_POINTS]; MAX_POINTS], 0);
        while place < TILE * points.len() {
            let (power, point) = (place / points.len(), place % points.len());
            matrix[power][point] = if power == 0 { 1.0 } else { matrix[power - 1][point] * points[point] };
            place += 1;
        }
        matrix[TILE - 1][points.len()] = 1.0;
        matrix
    }
}

/// One of the transforms, compiled for one instruction set. Channels lie side by side, in the lanes.
#[derive(Clone, Copy)]
pub struct TileTransform {
    /// The places that it reads in a tile, and those that it writes.
    places: [usize; 2],
    entry: EntryPoint<TransformArgs>,
}

/// Each has `size` tiles and channels, for each of its places, which are so many values apart. `to` is writable.
#[derive(Clone, Copy)]
pub(crate) struct TransformArgs {
    size: [usize; 2],
    to: (Strided, usize),
    from: (Strided, usize),
}

impl TileTransform {
    /// From inputs to points.
    pub fn of_inputs(target: Target, winograd: Winograd) -> Self {
        let entry = match winograd {
            Winograd::Three => target.entry::<Transform<6, 6>>(),
            Winograd::Four => target.entry::<Transform<7, 7>>(),
        };
        Self { places: [winograd.points(); 2], entry }
    }

    /// From points to outputs.
    pub fn to_outputs(target: Target, winograd: Winograd) -> Self {
        let entry = match winograd {
            Winograd::Three => target.entry::<Transform<6, TILE>>(),
            Winograd::Four => target.entry::<Transform<7, TILE>>(),
        };
        Self { places: [winograd.points(), TILE], entry }
    }

    /// Transforms `size` tiles and channels. Each view has a row for each tile, and the values between its places.
    ///
    /// # Panics
    /// If a slice is too short.
    pub fn run(self, size: [usize; 2], (to, to_step): (RowsMut, usize), (from, step): (Rows, usize)) {
        let reach = |places: usize, step: usize| [size[0], step.saturating_mul(places - 1).saturating_add(size[1])];
        let (from, to) = (from.checked(reach(self.places[0], step)), to.checked(reach(self.places[1], to_step)));
        // SAFETY: the target vouched for the CPU, both were checked, and `to` is borrowed exclusively.
        unsafe { (self.entry)(&TransformArgs { size, to: (to, to_step), from: (from, step) }) }
    }
}

/// From so many places to so many.
struct Transform<const FROM: usize, const TO: usize>;

impl<const FROM: usize, const TO: usize> Transform<FROM, TO> {
    const WINOGRAD: Winograd = if FROM == Winograd::Three.points() { Winograd::Three } else { Winograd::Four };
    const MATRIX: Coefficients = if TO == TILE { Self::WINOGRAD.outputs() } else { Self::WINOGRAD.inputs() };

    /// A vector of channels of one tile, or only `part` of one.
    ///
    /// # Safety
    /// They must exist.
    #[inline(always)]
    unsafe fn vector<V: Vector>(args: &TransformArgs, [tile, channel]: [usize; 2], part: Option<usize>) {
        let [to, from] = [args.to, args.from].map(|(view, step)| Strided { stride: step, ..view.at(tile, channel) });
        let mut values = [V::splat(0.0); MAX_POINTS];
        for (place, value) in values[..FROM].iter_mut().enumerate() {
            let from = from.at(place, 0).start;
            // SAFETY: the caller's promise.
            *value = unsafe { if let Some(count) = part { V::load_first(from, count) } else { V::load(from) } };
        }
        // Written out, so that the coefficients are constants and the zeros cost nothing.
        macro_rules! rows {
            ($($row:literal)*; $columns:tt) => {$(
                if const { $row < TO } {
                    let (mut sum, to) = (V::splat(-0.0), to.at($row, 0).start);
                    rows!(sum, $row, $columns);
                    // SAFETY: the caller's promise.
                    unsafe { if let Some(count) = part { sum.store_first(to, count) } else { sum.store(to) } }
                }
            )*};
            ($sum:ident, $row:literal, [$($column:literal)*]) => {$(
                if const { Self::MATRIX[$row][$column] != 0.0 } {
                    $sum = values[$column].mul_add(V::splat(const { Self::MATRIX[$row][$column] as f32 }), $sum);
                }
            )*};
        }
        rows!(0 1 2 3 4 5 6; [0 1 2 3 4 5 6]);
    }
}

impl<const FROM: usize, const TO: usize> Kernel for Transform<FROM, TO> {
    type Args = TransformArgs;

    #[inline(always)]
    unsafe fn run<V: Vector>(args: &TransformArgs) {
        let (args, [tiles, channels]) = (&{ *args }, args.size);
        let rest = channels % V::LANES;
        for tile in 0..tiles {
            // SAFETY: the kernel's contract.
            unsafe {
                for vector in 0..channels / V::LANES {
                    Self::vector::<V>(args, [tile, vector * V::LANES], None);
                }
                if rest > 0 {
                    Self::vector::<V>(args, [tile, channels - rest], Some(rest));
                }
            }
        }
    }
}

#[test]
fn the_three_matrices_make_a_correlation_and_two_are_exact_in_f32() {
    for winograd in [Winograd::Three, Winograd::Four] {
        let (inputs, outputs, points) = (winograd.inputs(), winograd.outputs(), winograd.points());
        assert!(inputs.iter().chain(&outputs).flatten().all(|&value| f64::from(value as f32) == value));
        for (output, tap, input) in
            (0..TILE * winograd.taps() * points).map(|at| (at % TILE, at / TILE / points, at / TILE % points))
        {
            let term = |point: usize| outputs[output][point] * winograd.weight(point, tap) * inputs[point][input];
            assert!(((0..points).map(term).sum::<f64>() - f64::from(input == output + tap)).abs() < 1e-12);
        }
    }
}
