//! Weights on their way into and out of a matrix that holds them in fewer bits.
//!
//! # Automatic int8
//! Without VNNI, x86 adds the products of two neighbouring terms in 16 bits, and saturates. So a column's step makes
//! 127 of the largest of its weights *and of the sums of their pairs*. No pair of products can then pass 255 by 127,
//! and every instruction set gets the exact sum.

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use half::{bf16, f16};

use crate::arithmetic::{WeightType, to_bf16};
use crate::gemm::contract::PanelHeader;
use crate::gemm::matrix::Matrix;
use crate::memory::buffer::LINE;
use crate::pack::plain::PlainLayout;

/// The largest magnitude of a weight, or of the sum of a pair, in automatic int8.
pub(crate) const LIMIT: f32 = 127.0;
/// The bits that a step keeps: so few that its multiples are exact, and unpacked weights give the same step again.
const STEP_BITS: u32 = !0xff;

/// The weights of a vector of a matrix's columns, and their places in a plain matrix.
pub(crate) struct Strip {
    /// The first of its outputs in the plain matrix.
    pub(crate) output: usize,
    /// The same, if the gates were in the canonical order.
    channel: usize,
    pub(crate) lanes: usize,
    pub(crate) depth: usize,
    /// In the plain matrix: from one output to the next, and from one input to the next.
    strides: [usize; 2],
    /// Where its part of the header starts, in words, and its weights, in weights.
    header: usize,
    weights: usize,
    /// Columns across the panel.
    run: usize,
    /// The logarithm of the terms in a group.
    group: u32,
}

impl Strip {
    /// The strips of `matrix` that `plain` has.
    pub(crate) fn all(matrix: &Matrix, plain: PlainLayout) -> impl Iterator<Item = Self> {
        let (columns, depth) = (&matrix.columns, matrix.depth);
        let strides = if plain.transposed { [1, plain.runs * columns.units] } else { [depth, 1] };
        (0..columns.vectors()).filter_map(move |vector| {
            let (gate, unit) = (vector % columns.gates, columns.units_of(vector / columns.gates).start);
            let [output, channel] =
                [plain.places[gate]?, plain.first_gate + gate].map(|run| run * columns.units + unit);
            Some(Self { output, channel, strides, ..Self::of(matrix, vector) })
        })
    }

    /// A strip that has no place in a plain matrix.
    pub(crate) fn of(matrix: &Matrix, vector: usize) -> Self {
        let (layout, (panel, column, run)) = (matrix.kernels.layout, matrix.locate(vector));
        Self {
            output: 0,
            channel: 0,
            lanes: matrix.columns.units_of(vector / matrix.columns.gates).len(),
            depth: matrix.depth,
            strides: [0; 2],
            header: panel + column,
            weights: (panel + PanelHeader::rows(layout) * run) * (size_of::<f32>() / layout.weight.bytes())
                + column * layout.group,
            run,
            group: layout.group.ilog2(),
        }
    }

    /// The place of a weight in the plain matrix.
    #[inline(always)]
    fn plain(&self, lane: usize, input: usize) -> usize {
        (self.output + lane) * self.strides[0] + input * self.strides[1]
    }

    /// Its place in the buffer, taken as a slice of weights.
    #[inline(always)]
    pub(crate) fn packed(&self, lane: usize, input: usize) -> usize {
        self.weights + (((input >> self.group) * self.run + lane) << self.group) + (input & ((1 << self.group) - 1))
    }

    /// The place of a value of the [`PanelHeader`] in the buffer.
    pub(crate) fn header(&self, row: usize, lane: usize) -> usize {
        self.header + row * self.run + lane
    }

    /// Visits each weight: its lane, its place in the buffer, and that in the plain matrix.
    #[inline(always)]
    pub(crate) fn for_each(&self, mut visit: impl FnMut(usize, usize, usize)) {
        for input in 0..self.depth {
            (0..self.lanes).for_each(|lane| visit(lane, self.packed(lane, input), self.plain(lane, input)));
        }
    }

    /// Rounds `values` to `weight`. Integers take a scale for each output, or one for all, or else find their own.
    pub(crate) fn pack(&self, weight: WeightType, packed: &mut [f32], values: &[f32], scales: Option<&[f32]>) {
        match (weight, scales) {
            (WeightType::F32, _) => self.put(packed, values, |_, value| value),
            (WeightType::F16, _) => self.put(packed, values, |_, value| f16::from_f32(value)),
            (WeightType::Bf16, _) => self.put_pairs(packed, values),
            (WeightType::I8, Some(scales)) => {
                let scales: [f32; LINE] = std::array::from_fn(|lane| scales[(self.channel + lane) % scales.len()]);
                self.put(packed, values, |lane, value| (value * scales[lane]).round_ties_even() as i8);
                self.fill_header(packed, scales.map(f32::recip));
            }
            (WeightType::I8, None) => self.quantize(packed, values),
        }
    }

    /// Writes the values that its weights stand for.
    pub(crate) fn unpack(&self, weight: WeightType, packed: &[f32], values: &mut [f32]) {
        match weight {
            WeightType::F32 => self.get(packed, values, |_, weight: f32| weight),
            WeightType::F16 => self.get(packed, values, |_, weight: f16| weight.to_f32()),
            WeightType::Bf16 => self.get(packed, values, |_, weight: bf16| weight.to_f32()),
            WeightType::I8 => self.get(packed, values, |lane, weight: i8| {
                f32::from(weight) * packed[self.header(PanelHeader::STEP, lane)]
            }),
        }
    }

    fn put<T: Pod>(&self, packed: &mut [f32], values: &[f32], narrow: impl Fn(usize, f32) -> T) {
        let packed = cast_slice_mut(packed);
        self.for_each(|lane, to, from| packed[to] = narrow(lane, values[from]));
    }

    /// [`Strip::put`] for `bf16`, which training packs again at every step.
    fn put_pairs(&self, packed: &mut [f32], values: &[f32]) {
        let (pairs, [lane_stride, input_stride]) = (cast_slice_mut::<_, [bf16; 2]>(packed), self.strides);
        for input in (0..self.depth).step_by(2) {
            let (values, is_whole) = (&values[self.plain(0, input)..], input + 1 < self.depth);
            for (lane, pair) in pairs[self.packed(0, input) / 2..][..self.lanes].iter_mut().enumerate() {
                let second = if is_whole { values[lane * lane_stride + input_stride] } else { 0.0 };
                *pair = [to_bf16(values[lane * lane_stride]), to_bf16(second)];
            }
        }
    }

    fn get<T: Pod>(&self, packed: &[f32], values: &mut [f32], widen: impl Fn(usize, T) -> f32) {
        let packed = cast_slice(packed);
        self.for_each(|lane, from, to| values[to] = widen(lane, packed[from]));
    }

    /// Visits each pair of inputs of each lane, by the first of them. An odd depth leaves a last one alone.
    #[inline(always)]
    pub(crate) fn for_each_pair(&self, mut visit: impl FnMut(usize, usize)) {
        (0..self.depth).step_by(2).for_each(|input| (0..self.lanes).for_each(|lane| visit(lane, input)));
    }

    fn quantize(&self, packed: &mut [f32], values: &[f32]) {
        let pair = |lane, input| {
            [input, input + 1].map(|input| if input < self.depth { values[self.plain(lane, input)] } else { 0.0 })
        };
        let mut steps = [f32::MIN_POSITIVE; LINE];
        self.for_each_pair(|lane, input| {
            // Halves, whose sum cannot overflow.
            let [a, b] = pair(lane, input).map(|value| 0.5 * value);
            steps[lane] = steps[lane].max(a.abs().max(b.abs()).max((a + b).abs()) / (0.5 * LIMIT));
        });
        let steps = steps.map(|step| f32::from_bits(step.to_bits() & STEP_BITS));

        let weights = cast_slice_mut::<_, i8>(packed);
        self.for_each_pair(|lane, input| {
            let [a, b] = pair(lane, input).map(|value| value / steps[lane]);
            let [first, second, sum] = [a, b, a + b].map(f32::round_ties_even);
            // Rounded apart, a pair at the limit could end above it or below.
            let second = if sum.abs() == LIMIT { (sum - first).clamp(-LIMIT, LIMIT) } else { second };
            weights[self.packed(lane, input)] = first as i8;
            weights[self.packed(lane, input + 1)] = second as i8;
        });
        self.fill_header(packed, steps);
    }

    /// Completes a header, once the integer weights are in place.
    pub(crate) fn fill_header(&self, packed: &mut [f32], steps: [f32; LINE]) {
        let (weights, mut totals) = (cast_slice::<_, i8>(packed), [0; LINE]);
        self.for_each(|lane, place, _| totals[lane] += i32::from(weights[place]));
        for lane in 0..self.lanes {
            packed[self.header(PanelHeader::STEP, lane)] = steps[lane];
            packed[self.header(PanelHeader::TOTAL, lane)] = totals[lane] as f32;
        }
    }
}
