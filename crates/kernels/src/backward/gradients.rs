//! The gradients that follow from the deltas of many tokens at once: of the weights, the input and the attention.

use crate::gemm::matrix::Matrix;
use crate::gemm::parallel::partition_columns;
use crate::gemm::select_gradient::gradient_kernel;
use crate::gemm::tiling::Gemm;
use crate::gemm::weight_gradient::{self, OVERREAD, WeightGradientArgs};
use crate::layer::packed::PackedLayer;
use crate::layer::weights::WeightRole;
use crate::memory::buffer::LINE;
use crate::memory::strided::{Strided, assert_holds};
use crate::pack::transposed::Transposed;
use crate::simd::float_mode::FlushSubnormals;
use crate::threads::partition::Partition;
use crate::threads::pool::Team;

/// The most tokens in a product for the gradient of the input, whose deltas and results must stay in L2.
const INPUT_TOKENS: usize = 96;

/// What [`PackedLayer::backward`] left for some tokens.
#[derive(Clone, Copy)]
pub struct Deltas<'a> {
    /// At least one.
    pub tokens: usize,
    /// Their deltas, and then at least [`LINE`] values of anything.
    pub values: &'a [f32],
}

/// What the tokens' deltas are multiplied by to give the gradients of the weights. Each slice is followed by at least
/// [`LINE`] values of anything.
pub struct Factors<'a> {
    /// The tokens, if [`WeightRole::Input`] is wanted.
    pub input: &'a [f32],
    /// Values from one token to the next.
    pub input_stride: usize,
    /// As in [`BackwardBlock`](crate::BackwardBlock).
    pub previous: &'a [f32],
}

impl PackedLayer {
    /// Values in the gradient of the weights, which is laid out as weights of `f32` are.
    pub fn gradient_len(&self) -> usize {
        self.gradient_len.next_multiple_of(LINE)
    }

    /// The scratch that each thread needs for the gradients of the weights and the input over up to `tokens` tokens.
    pub fn gradient_scratch_len(&self, tokens: usize) -> usize {
        let matrices = self.stages.iter().flat_map(|stage| stage.matrices());
        let outer = weight_gradient::scratch_len(tokens, matrices.map(|matrix| matrix.depth).max().unwrap_or(0));
        let transposes = self.training().stages.iter().filter_map(|stage| stage.input.as_ref());
        let encoded = transposes.map(Transposed::encoded_stride).max().unwrap_or(0);
        outer.max((encoded * tokens.min(INPUT_TOKENS)).next_multiple_of(LINE))
    }

    /// Writes or adds the tokens' share of the `gradient` of the parts that are `wanted`. Others may change too.
    ///
    /// # Panics
    /// If there are no tokens, or a slice is too short.
    pub fn weight_gradient(
        &self,
        (deltas, factors): (Deltas, Factors),
        wanted: impl Fn(WeightRole) -> bool,
        (gradient, adds): (&mut [f32], bool),
        scratch: &mut [f32],
        team: &mut Team,
    ) {
        const { assert!(OVERREAD <= LINE) };
        let (training, tokens, planes) = (self.training(), deltas.tokens, self.planes(deltas));
        let scratch_len = self.gradient_scratch_len(tokens);
        assert_holds(gradient, 1, self.gradient_len, 0);
        assert_holds(scratch, team.size(), scratch_len, scratch_len);
        let checked = |values, width: usize, stride| {
            assert_holds(values, tokens, width + LINE, stride);
            Strided::reading(values, stride)
        };
        let previous = checked(factors.previous, self.shape.state_size(), self.state_stride());
        let input =
            wanted(WeightRole::Input).then(|| checked(factors.input, self.shape.features(), factors.input_stride));

        let _mode = self.mode.enter();
        let (gradient, scratch) = (Strided::writing(gradient, 0), Strided::writing(scratch, scratch_len));
        let mut find = |matrix: &Matrix, plane: usize, operand: Option<Strided>, bias: bool| {
            if operand.is_none() && !bias {
                return;
            }
            let kernel = gradient_kernel(self.target, self.shape.arithmetic, matrix.depth);
            let matrix = matrix.gradient(self.target);
            let parts = partition_columns(&matrix.columns, operand.map_or(1, |_| matrix.depth), tokens, team.size());
            self.mode.spread(team, parts.count, |part| {
                let (blocks, scratch) = (matrix.columns.blocks_of(parts.get(part)), scratch.at(part, 0));
                let deltas = planes.at(0, plane);
                // SAFETY: the slices were checked, and each part has its own panels of the gradient, and its own
                // scratch.
                unsafe {
                    kernel(&WeightGradientArgs { matrix, blocks, gradient, operand, deltas, tokens, adds, scratch })
                };
            });
        };
        let operands = [previous, planes.at(0, training.between)];
        for ((stage, planes), operand) in self.stages.iter().zip(&training.stages).zip(operands) {
            let Some(side) = &stage.input else {
                find(&stage.recurrent, planes.deltas, wanted(WeightRole::Projection).then_some(operand), false);
                continue;
            };
            find(
                &stage.recurrent,
                planes.deltas,
                wanted(WeightRole::Recurrent).then_some(operand),
                wanted(WeightRole::RecurrentBias),
            );
            find(&side.matrix, planes.input_deltas, input, wanted(WeightRole::InputBias));
        }
        if let Some(matrix) = &self.peepholes {
            find(matrix, training.terms, None, wanted(WeightRole::Peepholes));
        }
    }

    /// Writes the gradient of each token, `stride` apart. A row has room for its size rounded up to a [`LINE`], or else
    /// is as long as a row of `h`.
    ///
    /// # Panics
    /// If there are no tokens, or a slice or the stride is too short.
    pub fn input_gradient(
        &self,
        deltas: Deltas,
        (gradient, stride): (&mut [f32], usize),
        scratch: &mut [f32],
        team: &mut Team,
    ) {
        let (training, planes) = (self.training(), self.planes(deltas));
        if self.shape.features() == 0 {
            return self.premultiplied_gradient(deltas, gradient, stride);
        }
        assert!(stride >= self.shape.features().next_multiple_of(self.target.lanes()), "tokens overlap");
        assert_holds(gradient, deltas.tokens, stride, stride);
        let scratch_len = self.gradient_scratch_len(deltas.tokens);
        assert_holds(scratch, team.size(), scratch_len, scratch_len);

        let _mode = self.mode.enter();
        let (gradient, scratch) = (Strided::writing(gradient, stride), Strided::writing(scratch, scratch_len));
        let stages = || training.stages.iter().filter_map(|stage| Some((stage.input_deltas, stage.input.as_ref()?)));
        let (_, first) = stages().next().expect("the layer has features");
        let parts = partition_columns(first.columns(), first.depth(), deltas.tokens, team.size());
        self.mode.spread(team, parts.count, |part| {
            let blocks = first.columns().blocks_of(parts.get(part));
            for tokens in Partition::new(deltas.tokens, INPUT_TOKENS).iter() {
                let c = gradient.at(tokens.start, first.columns().span(blocks.start));
                for (number, (plane, matrix)) in stages().enumerate() {
                    // SAFETY: the slices were checked, and each part writes its own columns and its own scratch.
                    unsafe {
                        let a = matrix.encode(planes.at(tokens.start, plane), tokens.len(), scratch.at(part, 0));
                        let product = Gemm { resume: number > 0, ..Gemm::new(a, c, tokens.len()) };
                        matrix.run(product, &training.packed, blocks.clone());
                    }
                }
            }
        });
    }

    /// The gradient of `W x` is the deltas themselves.
    fn premultiplied_gradient(&self, deltas: Deltas, gradient: &mut [f32], stride: usize) {
        let (training, lanes) = (self.training(), self.target.lanes());
        for (stage, planes) in self.stages.iter().zip(&training.stages) {
            let (Some(starts), columns) = (stage.input.and_then(|side| side.premultiplied), stage.columns()) else {
                continue;
            };
            for token in 0..deltas.tokens {
                let vectors = deltas.values[token * training.delta_stride + planes.input_deltas..].chunks(lanes);
                let places = (0..columns.blocks).flat_map(|block| {
                    starts[..columns.gates].iter().map(move |start| (start, columns.units_of(block)))
                });
                for ((start, units), vector) in places.zip(vectors) {
                    gradient[token * stride + start..][units.clone()].copy_from_slice(&vector[..units.len()]);
                }
            }
        }
    }

    /// Adds to the `gradient` of each token's attention, in a cell that has it.
    ///
    /// # Panics
    /// If a slice is too short.
    pub fn add_attention_gradient(&self, deltas: Deltas, gradient: &mut [f32]) {
        let (training, _mode) = (self.training(), FlushSubnormals::new());
        for (token, gradient) in gradient[..deltas.tokens].iter_mut().enumerate() {
            let terms = &deltas.values[token * training.delta_stride + training.terms..][..self.shape.hidden];
            let (octets, rest) = terms.as_chunks::<8>();
            let sums = octets.iter().fold([0.0; 8], |sums, terms| std::array::from_fn(|lane| sums[lane] + terms[lane]));
            *gradient += sums.iter().chain(rest).sum::<f32>();
        }
    }

    /// Checks `deltas`.
    fn planes(&self, Deltas { tokens, values }: Deltas) -> Strided {
        let stride = self.delta_stride();
        assert!(tokens > 0, "there are no tokens");
        assert_holds(values, tokens, stride + LINE, stride);
        Strided::reading(values, stride)
    }
}
