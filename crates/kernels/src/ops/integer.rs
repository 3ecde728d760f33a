//! The exact product of 8-bit codes, as a quantised model defines it.
//!
//! ```text
//! y = activation(bias + scale step Σ (x - zero) w)
//! ```
//!
//! The whole numbers `w` of an output span at most 256 values, and are stored as `w - offset` in a byte. The tiles
//! leave `Σ x (w - offset)`, and the rest follows from the sums of a row of `x` and of a column of weights.

use std::sync::Arc;

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use recurra_cells::Activation;

use crate::arithmetic::{Affine, Arithmetic, ROUNDER, WeightType};
use crate::gemm::matrix::{Columns, Matrix, Offsets};
use crate::gemm::select::gemm_kernels;
use crate::memory::buffer::{Buffer, LINE, OutOfMemory};
use crate::memory::rows::{Rows, RowsMut};
use crate::memory::strided::Strided;
use crate::ops::dense::activate;
use crate::ops::pointwise::{Map, Unary};
use crate::ops::product::{BAND, Band, Block, LONG_RUN, Windows, share_columns};
use crate::pack::narrow::Strip;
use crate::pack::plain::PlainLayout;
use crate::simd::isa::Target;
use crate::simd::vector::{EntryPoint, Kernel, Vector};
use crate::threads::partition::Partition;
use crate::threads::pool::Team;

/// The most terms in a sum. Each is at most 255 by 255, so that so many fit an `i32`.
const MAX_DEPTH: usize = 1 << 15;
/// The steps by which a weight may miss a whole number. Rounding it and the step to `f32` a few times explains 1e-4.
const SLACK: f32 = 2.5e-4;

/// What an operand's codes stand for: `(code - zero) * scale`.
#[derive(Clone, Copy)]
pub struct Coding {
    /// A whole number, from -128 to 127 if the codes are signed and else from 0 to 255.
    pub zero: f32,
    /// The value of one step.
    pub scale: f32,
    /// Whether the codes are `i8`, and not `u8`.
    pub is_signed: bool,
}

/// A layer whose weights are 8-bit codes, packed for one instruction set.
pub struct IntegerDense {
    matrix: Matrix,
    packed: Buffer,
    taps: usize,
    channels: usize,
    /// Each has whole vectors of outputs.
    totals: Vec<i32>,
    offsets: Vec<i32>,
    steps: Vec<f32>,
    bias: Vec<f32>,
    has_offsets: bool,
    activation: Map,
    entries: (EntryPoint<EncodeArgs>, EntryPoint<RowSumArgs>, EntryPoint<RescaleArgs>),
}

impl IntegerDense {
    /// As [`PackedDense::shortest_run`](crate::PackedDense::shortest_run), in words.
    pub const SHORTEST_RUN: usize = LONG_RUN;

    /// The layer that has these `weights` of `[outputs, taps, channels]`, if those of each output are multiples of one
    /// step and span at most 255 of those.
    ///
    /// # Panics
    /// If a size is zero, or a slice is too short.
    pub fn new(
        target: Target,
        [outputs, taps, channels]: [usize; 3],
        (weights, bias): (&[f32], &[f32]),
        activation: Activation,
    ) -> Result<Option<Self>, OutOfMemory> {
        let arithmetic = Arithmetic::StaticInt8(Affine { scale: 1.0, shift: 0.0, signed: false });
        let kernels = gemm_kernels(target, arithmetic, taps * channels);
        let (depth, padded) = (taps * channels, kernels.layout.words(channels) * kernels.layout.word_terms);
        let grids = weights[..outputs * depth].chunks_exact(depth).map(Grid::of).collect::<Option<Vec<_>>>();
        let Some(grids) = grids.filter(|_| depth <= MAX_DEPTH) else { return Ok(None) };

        let columns = Columns::new(target, 1, outputs);
        let mut matrix = Matrix::place(kernels, columns, taps * padded, &mut Offsets::default());
        matrix.finishes = false;
        let (mut stored, mut packed) = (Buffer::zeroed(outputs * taps * padded)?, Buffer::zeroed(matrix.len())?);
        let mut totals = vec![0; columns.span(columns.blocks)];
        for (index, (to, tap)) in stored.chunks_exact_mut(padded).zip(weights.chunks_exact(channels)).enumerate() {
            let Grid { step, offset } = grids[index / taps];
            to.iter_mut().zip(tap).for_each(|(to, weight)| *to = nearest(weight / step) - offset);
            totals[index / taps] += to.iter().map(|&code| code as i32).sum::<i32>();
        }
        Strip::all(&matrix, PlainLayout::dense(false))
            .for_each(|strip| strip.pack(WeightType::I8, &mut packed, &stored, Some(&[1.0])));
        let each = || (0..totals.len()).map(|output| output.min(outputs - 1));
        Ok(Some(Self {
            matrix,
            packed,
            taps,
            channels,
            offsets: each().map(|output| grids[output].offset as i32).collect(),
            steps: each().map(|output| grids[output].step).collect(),
            bias: each().map(|output| bias[output]).collect(),
            totals,
            has_offsets: grids.iter().any(|grid| grid.offset != 0.0),
            activation: Map::new(target, Unary::Activation(activation)),
            entries: (target.entry::<Encode>(), target.entry::<RowSum>(), target.entry::<Rescale>()),
        }))
    }

    /// The codes at one place of its input.
    pub fn channels(&self) -> usize {
        self.channels
    }

    /// The words that those take once they are [encoded](IntegerDense::encode).
    pub fn words(&self) -> usize {
        self.matrix.words / self.taps
    }

    /// Values in a row of output.
    pub fn outputs(&self) -> usize {
        self.matrix.columns.units
    }

    /// The words that its weights take.
    pub fn packed_len(&self) -> usize {
        self.packed.len()
    }

    /// What its tiles take for a code is that plus this.
    fn shift(&self, is_signed: bool) -> f32 {
        128.0 * (f32::from(is_signed) - f32::from(self.matrix.kernels.is_signed))
    }

    fn term(&self) -> Term {
        match (self.matrix.kernels.layout.word_terms, self.matrix.kernels.is_signed) {
            _ if self.matrix.kernels.layout.repeats_bytes => Term::I8Twice,
            (2, _) => Term::I16,
            (_, true) => Term::I8,
            (_, false) => Term::U8,
        }
    }

    /// Packs the codes at so many `places`, which are whole numbers in `f32`, into words.
    ///
    /// # Panics
    /// If a slice is too short.
    pub fn encode(&self, is_signed: bool, places: usize, to: RowsMut, from: Rows) {
        let (mut size, mut words) = ([places, self.channels], self.words());
        let (to, from) = (to.checked([places, words]), from.checked(size));
        if [to.stride, from.stride] == [words, size[1]] && size[1] == words * self.matrix.kernels.layout.word_terms {
            (size, words) = ([places.min(1), places * size[1]], places * words);
        }
        // SAFETY: the target vouched for the CPU, both were checked, and `to` is borrowed exclusively.
        unsafe {
            self.entries.0(&EncodeArgs { size, words, to, from, term: self.term(), shift: self.shift(is_signed) })
        }
    }

    /// As [`PackedDense::convolve`](crate::PackedDense::convolve), on windows of encoded places.
    ///
    /// # Panics
    /// If a slice is too short, the groups differ in size, or a run has a part of a place.
    pub fn convolve(groups: &[Arc<Self>], team: &mut Team, rows: usize, to: RowsMut, from: Windows, coding: Coding) {
        let (first, Windows { runs, group_stride, .. }) = (&groups[0], from);
        let (matrix, outputs) = (&first.matrix, first.outputs());
        assert!(groups.iter().all(|other| other.matrix.is_like(matrix)), "the groups differ");
        assert!(first.taps.is_multiple_of(runs.len()), "a place is cut");
        let (to, from) = (to.checked([rows, groups.len() * outputs]), from.checked([rows, groups.len(), matrix.words]));
        assert!(rows < 2 || to.stride >= groups.len() * outputs, "the rows of the result overlap");
        let _mode = matrix.kernels.mode.enter();
        for band in Partition::new(rows, BAND).iter().take_while(|band| !band.is_empty()) {
            share_columns(team, matrix, groups.len(), |group, granules| {
                let (a, to) = (from.at(band.start, group * group_stride), to.at(band.start, group * outputs));
                // SAFETY: all were checked, and each thread writes columns of its own.
                unsafe { groups[group].multiply(Band::new(a, runs, to, band.len()), granules, coding) }
            });
        }
    }

    /// # Safety
    /// As for [`Band::multiply`].
    unsafe fn multiply(&self, band: Band, granules: std::ops::Range<usize>, Coding { zero, scale, is_signed }: Coding) {
        let (zero, (_, sum_rows, rescale)) = ((zero + self.shift(is_signed)) as i32, self.entries);
        // Σ (x - zero), for each row.
        let mut centred = [zero.wrapping_mul(-((self.taps * self.channels) as i32)); BAND];
        // SAFETY: the target vouched for the CPU, and the rest is the caller's promise.
        unsafe {
            for &start in band.runs.iter().take_while(|_| self.has_offsets) {
                let (size, from) = ([band.rows, self.matrix.words / band.runs.len()], band.a.at(0, start));
                sum_rows(&RowSumArgs { size, to: centred.as_mut_ptr(), from, term: self.term() });
            }
            band.multiply(&self.matrix, &self.packed, granules, |block| {
                rescale(&RescaleArgs { layer: self, block, centred: centred.as_ptr(), zero, scale });
                activate(self.activation, block);
            });
        }
    }
}

/// The whole number that is nearest to one below 2²², in a loop that vectorises.
#[inline(always)]
fn nearest(value: f32) -> f32 {
    value + ROUNDER - ROUNDER
}

/// The values that the weights of one output lie on: `step` times a byte plus `offset`.
#[derive(Clone, Copy)]
struct Grid {
    step: f32,
    offset: f32,
}

impl Grid {
    fn of(weights: &[f32]) -> Option<Self> {
        let (mut low, mut high, mut least) = (0.0_f32, 0.0_f32, f32::INFINITY);
        for &weight in weights {
            (low, high) = (low.min(weight), high.max(weight));
            least = if weight == 0.0 { least } else { least.min(weight.abs()) };
        }
        // The smallest weight is a whole number of steps too. Whole weights get a whole step, so their sums are exact.
        let steps = (1..=255_u8).map(|count| if least.is_finite() { least / f32::from(count) } else { 1.0 });
        let step = steps
            .take_while(|&step| step.is_normal() && (high - low) / step < 255.5)
            .find(|step| weights.iter().all(|weight| (weight / step - nearest(weight / step)).abs() <= SLACK))?;
        let [low, high] = [low, high].map(|bound| nearest(bound / step));
        Some(Self { step, offset: (high - 127.0).max(0.0) + (low + 128.0).min(0.0) })
    }
}

/// How a word holds its codes.
#[derive(Clone, Copy)]
enum Term {
    U8,
    I8,
    I16,
    /// Two codes, and then the same two.
    I8Twice,
}

struct Encode;

/// `from` has `size`. `to` is writable, and has as many rows of `words`, which are enough for the codes.
struct EncodeArgs {
    size: [usize; 2],
    words: usize,
    to: Strided,
    from: Strided,
    term: Term,
    shift: f32,
}

impl Kernel for Encode {
    type Args = EncodeArgs;

    #[inline(always)]
    unsafe fn run<V: Vector>(&EncodeArgs { size: [rows, width], words, to, from, term, shift }: &EncodeArgs) {
        // The rounder leaves a code in the low bits. The compiler vectorises these loops.
        #[inline(always)]
        fn put<T: Pod>(to: &mut [f32], from: &[f32], shift: f32, narrow: impl Fn(u32) -> T) {
            let (codes, padding) = cast_slice_mut(to).split_at_mut(from.len());
            for (code, value) in codes.iter_mut().zip(from) {
                *code = narrow((value + (ROUNDER + shift)).to_bits());
            }
            padding.iter_mut().for_each(|code| *code = narrow(0));
        }
        for row in 0..rows {
            // SAFETY: the kernel's contract.
            let (to, from) = unsafe {
                (
                    std::slice::from_raw_parts_mut(to.at(row, 0).start, words),
                    std::slice::from_raw_parts(from.at(row, 0).start, width),
                )
            };
            match term {
                Term::U8 | Term::I8 => put(to, from, shift, |bits| bits as u8),
                Term::I16 => put(to, from, shift, |bits| bits as u16),
                Term::I8Twice => {
                    put(to, from, shift, |bits| u16::from(bits as u8));
                    for word in cast_slice_mut::<f32, u32>(to) {
                        *word = ((*word | *word >> 8) & 0xffff) * 0x1_0001;
                    }
                }
            }
        }
    }
}

/// Adds the sum of the codes in each row to that row's number.
struct RowSum;

/// `from` has `size` rows and words, and `to` is writable for as many rows.
struct RowSumArgs {
    size: [usize; 2],
    to: *mut i32,
    from: Strided,
    term: Term,
}

impl Kernel for RowSum {
    type Args = RowSumArgs;

    #[inline(always)]
    unsafe fn run<V: Vector>(&RowSumArgs { size: [rows, words], to, from, term }: &RowSumArgs) {
        #[inline(always)]
        fn sum<T: Pod + Into<i32>>(words: &[f32]) -> i32 {
            let mut sum = 0_i32;
            for &code in cast_slice::<f32, T>(words) {
                sum = sum.wrapping_add(code.into());
            }
            sum
        }
        for row in 0..rows {
            // SAFETY: the kernel's contract.
            let (to, words) = unsafe { (&mut *to.add(row), std::slice::from_raw_parts(from.at(row, 0).start, words)) };
            *to = to.wrapping_add(match term {
                Term::U8 => sum::<u8>(words),
                Term::I8 => sum::<i8>(words),
                Term::I16 => sum::<i16>(words),
                Term::I8Twice => sum::<i8>(words) / 2,
            });
        }
    }
}

/// Replaces the integer sums of a block by the values that they stand for.
struct Rescale;

/// The block is of `layer`, and `centred` has a number for each of its rows.
struct RescaleArgs {
    layer: *const IntegerDense,
    block: Block,
    centred: *const i32,
    zero: i32,
    scale: f32,
}

impl Kernel for Rescale {
    type Args = RescaleArgs;

    #[inline(always)]
    unsafe fn run<V: Vector>(&RescaleArgs { layer, block, centred, zero, scale }: &RescaleArgs) {
        let Block { first, size: [rows, width], sums, .. } = block;
        // SAFETY: the kernel's contract. The sums and the layer's columns have whole vectors, none longer than a line.
        unsafe {
            let IntegerDense { totals, offsets, steps, bias, .. } = &*layer;
            for column in (0..width.div_ceil(V::LANES)).map(|vector| vector * V::LANES) {
                let output = first + column;
                let (factor, bias) =
                    (V::splat(scale) * V::load(steps.as_ptr().add(output)), V::load(bias.as_ptr().add(output)));
                let (mut excess, mut offset, mut exact) = ([0; LINE], [0; LINE], [0_i32; LINE]);
                for lane in 0..V::LANES {
                    excess[lane] = zero.wrapping_mul(*totals.as_ptr().add(output + lane));
                    offset[lane] = *offsets.as_ptr().add(output + lane);
                }
                for row in 0..rows {
                    let (place, centred) = (sums.at(row, column).start, *centred.add(row));
                    for lane in 0..V::LANES {
                        let sum = place.cast::<i32>().add(lane).read();
                        exact[lane] = sum.wrapping_sub(excess[lane]).wrapping_add(offset[lane].wrapping_mul(centred));
                    }
                    V::load(exact.as_ptr().cast()).integers_to_floats().mul_add(factor, bias).store(place);
                }
            }
        }
    }
}
