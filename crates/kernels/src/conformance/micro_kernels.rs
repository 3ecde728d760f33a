//! Every micro-kernel that this CPU can run, against a plain loop. They are found through the same tables as in a call,
//! so listing a kernel is enough to have it tested.
//!
//! The factors are small whole numbers, for which every scheme is exact.

use crate::arithmetic::{Affine, Arithmetic, WeightType};
use crate::gemm::contract::{GemmKernels, MAX_WIDTH, MicroKernelArgs, PanelHeader};
use crate::gemm::matrix::{Columns, Matrix, Offsets};
use crate::gemm::select::{f32_kernels, gemm_kernels};
use crate::gemm::select_gradient::gradient_kernel;
use crate::gemm::table::MAX_ROWS;
use crate::gemm::weight_gradient::{self, OVERREAD, WeightGradientArgs};
use crate::memory::strided::Strided;
use crate::pack::narrow::Strip;
use crate::pack::plain::PlainLayout;
use crate::simd::isa::{Isa, Target};

/// Under which a whole number is its own code, less 8.
const CODES: Affine = Affine { scale: 1.0, shift: 8.0, signed: false };
const BF16: Arithmetic = Arithmetic::Bf16 { hidden: false, cell: false };
/// Below, at and above a group of terms, a vector of them, and a turn of the unrolled loop.
const DEPTHS: [usize; 12] = [1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 35];
/// Likewise for one, two and three instructions of a matrix unit, in pairs of terms and in quads.
const UNIT_DEPTHS: [usize; 10] = [1, 31, 32, 33, 63, 64, 65, 128, 150, 200];
/// A depth for which a matrix unit is chosen, if there is one.
const DEEP: usize = 1 << 10;
/// What must stay in a place that a kernel has no business with.
const UNTOUCHED: f32 = 12_345.0;

fn targets() -> impl Iterator<Item = Target> {
    Isa::available().filter_map(Target::new).chain([Target::MODEL_UNIT])
}

/// Seeded whole numbers, from `lowest` to 7.
struct WholeNumbers {
    random: fastrand::Rng,
    lowest: i8,
}

impl WholeNumbers {
    fn new(lowest: i8) -> Self {
        Self { random: fastrand::Rng::with_seed(1), lowest }
    }

    fn take(&mut self, len: usize) -> Vec<f32> {
        (0..len).map(|_| f32::from(self.random.i8(self.lowest..=7))).collect()
    }
}

/// A matrix of `panels` panels of `width` vectors, at the start of its buffer.
fn matrix(kernels: &'static GemmKernels, [panels, width, depth]: [usize; 3]) -> Matrix {
    let (lanes, blocks) = (kernels.lanes, panels * width);
    let columns = Columns { lanes, gates: 1, units: blocks * lanes, blocks, width, granule: width };
    Matrix::place(kernels, columns, depth, &mut Offsets::default())
}

/// Runs `count` tiles of `rows` rows over all of `matrix`. The sums are paused after `pause` groups, if it has more.
fn check_product(matrix: &Matrix, [rows, count, pause]: [usize; 3], numbers: &mut WholeNumbers) {
    let Matrix { kernels, columns: Columns { units, width, lanes, blocks, .. }, depth, words, .. } = *matrix;
    let (layout, all_rows, stride) = (kernels.layout, rows * count, units + 1);
    let [weights, bias, operand] = [units * depth, units, all_rows * depth].map(|len| numbers.take(len));
    let mut packed = vec![0.0; matrix.len()];
    let scales = (layout.weight == WeightType::I8).then_some(&[1.0][..]);
    Strip::all(matrix, PlainLayout::dense(false))
        .for_each(|strip| strip.pack(layout.weight, &mut packed, &weights, scales));
    PlainLayout::dense(true).pack(matrix, &mut packed, &bias);

    let (mut encoded, mut found) =
        (vec![0.0; all_rows * matrix.encoded_stride()], vec![UNTOUCHED; (all_rows + 1) * stride]);
    let (scratch, c) = (Strided::writing(&mut encoded, matrix.encoded_stride()), Strided::writing(&mut found, stride));
    let panels = Strided::reading(&packed, matrix.height * width * lanes);
    let (b, pause) = (panels.at(0, PanelHeader::rows(layout) * width * lanes), words.min(pause * layout.pause_step()));
    let _mode = kernels.mode.enter();
    // SAFETY: the target vouched for the CPU, and the buffers have these rows and all the matrix's columns and terms.
    unsafe {
        let a = matrix.encode(Strided::reading(&operand, depth), all_rows, scratch, Some(CODES));
        for part in [0..pause, pause..words].into_iter().filter(|part| !part.is_empty()) {
            let (a, b) = (a.at(0, part.start), b.at(0, part.start * width * matrix.pace));
            let (depth, resume, finish) = (part.len(), part.start > 0, part.end == words);
            let args = MicroKernelArgs { a, b, header: panels.start, c, depth, count, resume, finish, ahead: b };
            kernels.for_width(width).get(rows, blocks / width)(&args);
        }
    }

    let mut expected = vec![UNTOUCHED; found.len()];
    for (row, terms) in operand.chunks(depth).enumerate() {
        for (unit, weights) in weights.chunks(depth).enumerate() {
            expected[row * stride + unit] = terms.iter().zip(weights).fold(bias[unit], |sum, (x, w)| sum + x * w);
        }
    }
    assert!(
        found == expected,
        "{}: {count} of {rows} rows, {blocks} vectors in panels of {width}, depth {depth}",
        layout.name
    );
}

/// Every tile of `kernels`, below, at and above each of its block sizes.
fn check_table(kernels: &'static GemmKernels, numbers: &mut WholeNumbers) {
    let depths = if kernels.mode.tear_down.is_some() { &UNIT_DEPTHS[..] } else { &DEPTHS };
    for width in 1..=MAX_WIDTH {
        let table = kernels.for_width(width);
        for (rows, &depth) in (1..=table.max_rows()).flat_map(|rows| depths.iter().map(move |depth| (rows, depth))) {
            for panels in 1..=table.max_panels(rows) {
                let count = if rows > 1 && panels == 1 { numbers.random.usize(1..=3) } else { 1 };
                let pause = if numbers.random.bool() { depth } else { numbers.random.usize(1..=1 + depth / 7) };
                check_product(&matrix(kernels, [panels, width, depth]), [rows, count, pause], numbers);
            }
        }
    }
}

/// On every instruction set of this CPU, and on the model of a matrix unit.
pub fn every_micro_kernel_gives_the_plain_product() {
    let mut tested = Vec::<&GemmKernels>::new();
    let arithmetics = [Arithmetic::F32, Arithmetic::F16, BF16, Arithmetic::Int8, Arithmetic::StaticInt8(CODES)];
    for kernels in targets().flat_map(|target| arithmetics.map(|arithmetic| gemm_kernels(target, arithmetic, DEEP))) {
        if !tested.iter().any(|&other| std::ptr::eq(other, kernels)) {
            tested.push(kernels);
            check_table(kernels, &mut WholeNumbers::new(-7));
        }
    }
    assert!(tested.len() >= 4, "every instruction set has a scheme for each type of weights");
}

/// AMX's own instructions, on the numbers that Bochs multiplies rightly: it takes signed bytes as unsigned. Returns
/// whether the unit was there to test.
pub fn amx_gives_the_plain_product() -> bool {
    let Some(target) = Target::new(Isa::Amx) else { return false };
    [(BF16, -7), (Arithmetic::Int8, 0)].into_iter().all(|(arithmetic, lowest)| {
        let kernels = gemm_kernels(target, arithmetic, DEEP);
        check_table(kernels, &mut WholeNumbers::new(lowest));
        kernels.mode.tear_down.is_some()
    })
}

/// Likewise for the kernels of the gradient of the weights.
pub fn every_gradient_tile_gives_the_plain_outer_product() {
    let mut numbers = WholeNumbers::new(-7);
    for (target, arithmetic) in targets().flat_map(|target| [(target, Arithmetic::F32), (target, BF16)]) {
        // A tile has a row for each input, so these depths take every tile alone, and then two at once. A matrix unit
        // has larger ones, and its last sizes pass those of the copies.
        let mode = gemm_kernels(target, arithmetic, DEEP).mode;
        let sizes = match mode.tear_down {
            None => Vec::from_iter((1..=MAX_ROWS + 1).flat_map(|depth| [1, 2, 3, 4, 5, 7, 8, 9].map(|n| [depth, n]))),
            Some(_) => vec![[1, 1], [15, 31], [16, 32], [17, 33], [32, 2], [50, 65], [200, 5], [3, 700]],
        };
        let _mode = mode.enter();
        for width in 1..=MAX_WIDTH {
            for &[depth, tokens] in &sizes {
                let (matrix, adds) = (matrix(f32_kernels(target), [1, width, depth]), numbers.random.bool());
                let units = matrix.columns.units;
                let [operand, deltas, before] =
                    [tokens * depth + OVERREAD, tokens * units, matrix.len()].map(|len| numbers.take(len));
                let (mut found, mut scratch) =
                    (before.clone(), vec![f32::NAN; weight_gradient::scratch_len(tokens, depth)]);
                let args = WeightGradientArgs {
                    matrix,
                    blocks: 0..width,
                    gradient: Strided::writing(&mut found, 0),
                    operand: Some(Strided::reading(&operand, depth)),
                    deltas: Strided::reading(&deltas, units),
                    tokens,
                    adds,
                    scratch: Strided::writing(&mut scratch, 0),
                };
                // SAFETY: the target vouched for the CPU, and the buffers are as the arguments' contract asks.
                unsafe { gradient_kernel(target, arithmetic, DEEP)(&args) };

                // Row 0 of the panel is the bias, whose input is 1.
                let input = |token: usize, row: usize| if row == 0 { 1.0 } else { operand[token * depth + row - 1] };
                let expected = Vec::from_iter(before.iter().enumerate().map(|(place, &old)| {
                    let terms =
                        (0..tokens).map(|token| input(token, place / units) * deltas[token * units + place % units]);
                    terms.sum::<f32>() + if adds { old } else { 0.0 }
                }));
                assert!(
                    found == expected,
                    "{} {arithmetic:?}: {depth} inputs by {width} vectors, {tokens} tokens",
                    target.isa()
                );
            }
        }
    }
}
