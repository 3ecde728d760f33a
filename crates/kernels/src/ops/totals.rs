//! Sums over tokens, which are the gradients of what all steps share: of outer products for a matrix, and of columns
//! for a vector.

use crate::arithmetic::Arithmetic;
use crate::gemm::matrix::{Columns, Matrix, Offsets};
use crate::gemm::parallel::partition_columns;
use crate::gemm::select::f32_kernels;
use crate::gemm::select_gradient::gradient_kernel;
use crate::gemm::weight_gradient::{self, OVERREAD, WeightGradientArgs};
use crate::memory::rows::Rows;
use crate::memory::strided::{Strided, assert_holds};
use crate::pack::plain::PlainLayout;
use crate::simd::isa::Target;
use crate::simd::vector::{EntryPoint, Kernel, Vector};
use crate::threads::pool::Team;

/// `C = Σ aᵀ b` over pairs of rows. It is summed in the packed layout, by the tiles of a layer's weight gradient.
#[derive(Clone, Copy)]
pub struct OuterSum {
    matrix: Matrix,
    kernel: EntryPoint<WeightGradientArgs>,
}

impl OuterSum {
    /// The values that must be readable after each row of a factor, though they are not used.
    pub const SLACK: usize = OVERREAD;

    /// For a result of `[height, width]`.
    ///
    /// # Panics
    /// If a size is zero.
    pub fn new(target: Target, [height, width]: [usize; 2]) -> Self {
        assert!(height > 0 && width > 0, "a size is zero");
        let (kernels, columns) = (f32_kernels(target), Columns::new(target, 1, width));
        let matrix = Matrix::place(kernels, columns, height, &mut Offsets::default());
        Self { matrix, kernel: gradient_kernel(target, Arithmetic::F32, height) }
    }

    /// The values that the packed sum takes.
    pub fn packed_len(&self) -> usize {
        self.matrix.len()
    }

    /// The scratch that each thread needs for up to `rows` rows.
    pub fn scratch_len(&self, rows: usize) -> usize {
        weight_gradient::scratch_len(rows, self.matrix.depth)
    }

    /// Writes the sum of so many `rows` to `packed` or, if it `adds`, adds it. The team divides the columns.
    ///
    /// # Panics
    /// If a slice is too short, or there are no rows.
    pub fn run(
        &self,
        team: &mut Team,
        packed: &mut [f32],
        (rows, adds): (usize, bool),
        [a, b]: [Rows; 2],
        scratch: &mut [f32],
    ) {
        let (Self { matrix, kernel }, each) = (*self, self.scratch_len(rows));
        let parts = partition_columns(&matrix.columns, matrix.depth, rows, team.size());
        assert!(rows > 0 && packed.len() >= matrix.len(), "there are no rows, or too little room");
        assert_holds(scratch, parts.count, each, each);
        let operand = Some(a.checked([rows, matrix.depth + OVERREAD]));
        let deltas = b.checked([rows, matrix.columns.span(matrix.columns.blocks)]);
        let (gradient, scratch) = (Strided::writing(packed, 0), Strided::writing(scratch, each));
        let _mode = matrix.kernels.mode.enter();
        matrix.kernels.mode.spread(team, parts.count, |part| {
            let (blocks, scratch) = (matrix.columns.blocks_of(parts.get(part)), scratch.at(part, 0));
            // SAFETY: the target vouched for the CPU, all were checked, and each part has its own columns and scratch.
            unsafe {
                kernel(&WeightGradientArgs { matrix, blocks, gradient, operand, deltas, tokens: rows, adds, scratch })
            };
        });
    }

    /// Writes the sum in `packed` row by row.
    ///
    /// # Panics
    /// If a slice is too short.
    pub fn unpack(&self, packed: &[f32], to: &mut [f32]) {
        let plain = PlainLayout { transposed: true, ..PlainLayout::dense(false) };
        plain.check(&self.matrix, packed, to);
        // SAFETY: the slices were checked.
        unsafe { plain.unpack(&self.matrix, 0..self.matrix.columns.blocks, packed, Strided::writing(to, 0), false) };
    }
}

/// Adds up the rows of a matrix, or the products of two matrices' values.
#[derive(Clone, Copy)]
pub struct ColumnSum(EntryPoint<ColumnSumArgs>);

/// Both factors have `size`. `to` is one writable row.
pub(crate) struct ColumnSumArgs {
    size: [usize; 2],
    to: Strided,
    a: Strided,
    b: Option<Strided>,
}

impl ColumnSum {
    /// The kernel for an instruction set.
    pub fn new(target: Target) -> Self {
        Self(target.entry::<Self>())
    }

    /// `to += Σ a b`, over so many `rows`. Without `b`, the terms are `a` itself.
    ///
    /// # Panics
    /// If a slice is too short.
    pub fn run(self, to: &mut [f32], rows: usize, a: Rows, b: Option<Rows>) {
        let size = [rows, to.len()];
        let args =
            ColumnSumArgs { size, to: Strided::writing(to, 0), a: a.checked(size), b: b.map(|b| b.checked(size)) };
        // SAFETY: the target vouched for the CPU, the factors were checked, and `to` is borrowed exclusively.
        unsafe { self.0(&args) }
    }
}

impl Kernel for ColumnSum {
    type Args = ColumnSumArgs;

    #[inline(always)]
    unsafe fn run<V: Vector>(args: &ColumnSumArgs) {
        const STRIP: usize = 4;
        let (width, mut column) = (args.size[1], 0);
        // SAFETY: each strip lies within the width.
        unsafe {
            while column + STRIP * V::LANES <= width {
                args.add_strip::<V, STRIP>(column, V::LANES);
                column += STRIP * V::LANES;
            }
            for column in (column..width).step_by(V::LANES) {
                args.add_strip::<V, 1>(column, V::LANES.min(width - column));
            }
        }
    }
}

impl ColumnSumArgs {
    /// Sums `WIDTH` vectors from `column` on, each of so many `lanes`.
    ///
    /// # Safety
    /// The fields must be as documented, and those columns within the size.
    #[inline(always)]
    unsafe fn add_strip<V: Vector, const WIDTH: usize>(&self, column: usize, lanes: usize) {
        let mut sums = [V::splat(0.0); WIDTH];
        // SAFETY: the caller's promise.
        unsafe {
            for row in 0..self.size[0] {
                for (vector, sum) in sums.iter_mut().enumerate() {
                    let column = column + vector * V::LANES;
                    let a = V::load_up_to(self.a.at(row, column).start, lanes);
                    *sum = match self.b {
                        Some(b) => a.mul_add(V::load_up_to(b.at(row, column).start, lanes), *sum),
                        None => a + *sum,
                    };
                }
            }
            for (vector, sum) in sums.into_iter().enumerate() {
                let to = self.to.at(0, column + vector * V::LANES);
                (V::load_up_to(to.start, lanes) + sum).store_up_to(to.start, lanes);
            }
        }
    }
}
