//! The [gradient of a packed matrix](crate::gemm::weight_gradient), on a matrix unit.
//!
//! It is the unit's usual product, in which a word is a pair of neighbouring tokens. The deltas are copied as a panel
//! of weights, and the operand is transposed to have a row for each input.

use std::marker::PhantomData;
use std::ops::Range;

use recurra_cells::Real;

use super::product::{UnitArgs, UnitKernel};
use super::{MatrixUnit, ROWS, STEP};
use crate::gemm::contract::MicroKernelArgs;
use crate::gemm::scheme::Scheme;
use crate::gemm::weight_gradient::{INPUTS, SLICE, WeightGradientArgs, copy_deltas, load_terms, put};
use crate::memory::buffer::LINE;
use crate::memory::matrix_copy::MatrixCopy;
use crate::memory::strided::Strided;
use crate::simd::vector::{EntryPoint, Kernel, Vector};
use crate::threads::partition::Partition;

pub(crate) struct UnitGradient<U>(PhantomData<U>);

impl<U: MatrixUnit> Kernel for UnitGradient<U> {
    type Args = WeightGradientArgs;

    #[inline(always)]
    unsafe fn run<V: Vector>(args: &WeightGradientArgs) {
        let (columns, (depth, vectors)) = (&args.matrix.columns, args.extent());
        let words = args.tokens.div_ceil(2).next_multiple_of(STEP);
        let operand = Strided { stride: words, ..args.scratch.at(0, SLICE) };
        for inputs in Partition::new(depth.div_ceil(ROWS), INPUTS / ROWS).iter() {
            let inputs = inputs.start * ROWS..depth.min(inputs.end * ROWS);
            // SAFETY: the inputs and the panels are within the matrix, and the scratch has room for both copies.
            unsafe {
                if let Some(from) = args.operand {
                    Self::transpose(operand, from.at(0, inputs.start), [args.tokens, inputs.len()]);
                }
                for vector in vectors.clone().step_by(columns.width) {
                    match columns.width.min(vectors.end - vector) {
                        1 => Self::panel::<1>(args, operand, &inputs, vector),
                        2 => Self::panel::<2>(args, operand, &inputs, vector),
                        3 => Self::panel::<3>(args, operand, &inputs, vector),
                        _ => Self::panel::<4>(args, operand, &inputs, vector),
                    }
                }
            }
        }
    }
}

type VectorOf<U> = <<U as MatrixUnit>::Bf16 as Scheme>::Vector;

impl<U: MatrixUnit> UnitGradient<U> {
    pub(crate) const ENTRY: EntryPoint<WeightGradientArgs> = U::Bf16::enter::<Self>;

    /// Fills a whole row of `to` for each of `inputs`, with pairs of tokens and then zeros.
    ///
    /// # Safety
    /// `from` must have the tokens, each with a vector more than those inputs, and `to` must be writable.
    #[inline(always)]
    unsafe fn transpose(to: Strided, from: Strided, [tokens, inputs]: [usize; 2]) {
        let (lanes, mut square) = (VectorOf::<U>::LANES, [0.0; STEP * LINE]);
        let square = Strided::writing(&mut square, LINE);
        for first in (0..to.stride).step_by(STEP) {
            for input in (0..inputs).step_by(lanes) {
                // SAFETY: the caller's promise, and the square has a vector for each word.
                unsafe {
                    for word in first..first + STEP {
                        let [even, odd] = match 2 * word < tokens {
                            true => load_terms::<U::Bf16>(from.at(0, input), word, tokens),
                            false => [VectorOf::<U>::splat(0.0); 2],
                        };
                        U::Bf16::interleave(even, odd).store(square.at(word - first, 0).start);
                    }
                    let size = [STEP, lanes.min(inputs - input)];
                    MatrixCopy { transposes: true, adds: false }.run(to.at(input, first), square, size);
                }
            }
        }
    }

    /// The gradient of `inputs` of the panel that starts at `vector`, and with the first input that of its bias.
    ///
    /// # Safety
    /// The panel must be `WIDTH` vectors wide, and `operand` the transpose of those inputs.
    #[inline(always)]
    unsafe fn panel<const WIDTH: usize>(
        args: &WeightGradientArgs,
        operand: Strided,
        inputs: &Range<usize>,
        vector: usize,
    ) {
        let (lanes, gradient) = (VectorOf::<U>::LANES, args.matrix.vector(args.gradient, vector));
        // The first line is the header: a bias of zeros.
        let header = Strided { stride: WIDTH * lanes, ..args.scratch };
        let b = header.at(1, 0);
        for steps in Partition::new(operand.stride / STEP, (SLICE / b.stride - 1) / STEP).iter() {
            let (first, depth) = (steps.start * STEP, steps.len() * STEP);
            let (tokens, resume) = ((args.tokens - 2 * first).min(2 * depth), args.adds || first > 0);
            // SAFETY: the words fit the slice, and the tiles cover the inputs exactly.
            unsafe {
                header.start.write_bytes(0, b.stride);
                b.at(tokens.div_ceil(2), 0).start.write_bytes(0, (depth - tokens.div_ceil(2)) * b.stride);
                let bias = copy_deltas::<U::Bf16, WIDTH>(b, args.deltas.at(2 * first, vector * lanes), tokens);
                if inputs.start == 0 {
                    put(gradient, bias, resume);
                }
                let whole = inputs.len() - inputs.len() % ROWS;
                for (input, rows, count) in [(0, ROWS, whole / ROWS), (whole, inputs.len() - whole, 1)] {
                    let (a, c) = (operand.at(input, first), gradient.at(1 + inputs.start + input, 0));
                    let ahead = Strided { stride: LINE, ..c.at(rows, 0) };
                    let args =
                        &MicroKernelArgs { a, b, header: header.start, c, depth, count, resume, finish: true, ahead };
                    if rows * count > 0 {
                        U::Bf16::enter::<UnitKernel<U, false, WIDTH>>(&UnitArgs { args, rows, panels: 1 });
                    }
                }
            }
        }
    }
}
