//! A dense layer, on the same products and activations as the cells.

use std::mem::MaybeUninit;

use recurra_cells::Activation;

use crate::arithmetic::{Arithmetic, WeightType};
use crate::gemm::matrix::{Columns, Matrix, Offsets};
use crate::gemm::select::gemm_kernels;
use crate::gemm::tiling::{Gemm, Tiling};
use crate::memory::buffer::{Buffer, OutOfMemory};
use crate::memory::rows::{Rows, RowsMut};
use crate::memory::strided::Strided;
use crate::ops::pointwise::{Map, Unary};
use crate::pack::narrow::Strip;
use crate::pack::plain::PlainLayout;
use crate::pack::stored::{BrokenRule, Section};
use crate::simd::isa::Target;
use crate::threads::partition::Partition;

/// Values in a tile, which lives on the stack.
const TILE: usize = 3072;

#[repr(align(64))]
struct AlignedTile(MaybeUninit<[f32; TILE]>);

/// `y = activation(bias + W x)`, for weights that lie in the caller's memory.
#[derive(Clone, Copy)]
pub struct DenseKernel {
    matrix: Matrix,
    activation: Map,
    /// Whether a product can be left where it is wanted: there is no activation, and no column is padding.
    is_direct: bool,
}

impl DenseKernel {
    /// For `f32` weights that change from call to call. It has no bias and no activation.
    ///
    /// # Panics
    /// If a size is zero.
    pub fn new(target: Target, sizes: [usize; 2]) -> Self {
        Self::place(target, Arithmetic::F32, sizes, Activation::Identity)
    }

    fn place(target: Target, arithmetic: Arithmetic, [inputs, outputs]: [usize; 2], activation: Activation) -> Self {
        assert!(inputs > 0 && outputs > 0, "a size is zero");
        let columns = Columns::new(target, 1, outputs);
        let matrix = Matrix::place(gemm_kernels(target, arithmetic), columns, inputs, &mut Offsets::default());
        let is_direct = activation == Activation::Identity && columns.span(columns.blocks) == outputs;
        Self { matrix, activation: Map::new(target, Unary::Activation(activation)), is_direct }
    }

    /// The values that its packed weights take.
    pub fn packed_len(&self) -> usize {
        self.matrix.len()
    }

    /// Packs `weights` of `[outputs, inputs]`, or of `[inputs, outputs]` if they are `transposed`.
    ///
    /// # Panics
    /// If a slice is too short.
    pub fn pack(&self, packed: &mut [f32], weights: &[f32], transposed: bool) {
        PlainLayout { transposed, ..PlainLayout::dense(false) }.pack(&self.matrix, packed, weights);
        self.matrix.clear_bias(packed);
    }

    /// The most rows that pass over a panel together.
    fn band(&self) -> usize {
        TILE / self.matrix.columns.span(self.matrix.columns.granule)
    }

    fn scratch_len(&self, rows: usize) -> usize {
        rows.min(self.band()).saturating_mul(self.matrix.encoded_stride())
    }

    /// Multiplies `rows` rows by the weights in `packed`.
    ///
    /// # Panics
    /// If a slice is too short.
    pub fn run(&self, packed: &[f32], rows: usize, to: RowsMut, from: Rows) {
        self.run_with(packed, (rows, false), to, from, &mut []);
    }

    fn run_with(&self, packed: &[f32], (rows, backwards): (usize, bool), to: RowsMut, from: Rows, scratch: &mut [f32]) {
        let (matrix, columns) = (&self.matrix, &self.matrix.columns);
        let (to, from) = (to.checked([rows, columns.units]), from.checked([rows, matrix.depth]));
        assert!(packed.len() >= matrix.len() && scratch.len() >= self.scratch_len(rows), "a slice is too short");
        if rows == 0 {
            return;
        }
        let _mode = matrix.kernels.mode.enter();
        let (mut tile, scratch) =
            (AlignedTile(MaybeUninit::uninit()), Strided::writing(scratch, matrix.encoded_stride()));
        for band in Partition::new(rows, self.band()).iter() {
            let rows = band.len();
            // SAFETY: the band is within the rows, and the scratch was checked.
            let a = unsafe { matrix.encode(from.at(band.start, 0), rows, scratch, None) };
            if self.is_direct && matches!(Tiling::choose(rows, matrix), Tiling::AcrossPanels) {
                let product = Gemm { backwards, ..Gemm::new(a, to.at(band.start, 0), rows) };
                // SAFETY: `to` was checked, and has all the columns of the blocks.
                unsafe { product.run_as(Tiling::AcrossPanels, matrix, packed, 0..columns.blocks) };
                continue;
            }
            for granules in Partition::new(columns.granules(), self.band() / rows).iter() {
                let blocks = columns.blocks_of(granules);
                let (first, stride) = (columns.span(blocks.start), columns.span(blocks.len()));
                let (c, width) =
                    (Strided::new(tile.0.as_mut_ptr().cast(), TILE, stride), stride.min(columns.units - first));
                // SAFETY: the shares are cut to fit the tile, which the product fills before it is read.
                unsafe {
                    Gemm { backwards, ..Gemm::new(a, c, rows) }.run(matrix, packed, blocks);
                    self.activation.run_unchecked([rows, width], to.at(band.start, first), c);
                }
            }
        }
    }
}

/// `y = activation(bias + W x)`, packed for one instruction set.
pub struct PackedDense {
    multiplier: DenseKernel,
    arithmetic: Arithmetic,
    activation: Activation,
    packed: Buffer,
}

impl PackedDense {
    /// A layer of `[inputs, outputs]` whose weights are zeros. In int8 it must be given some before it runs.
    ///
    /// # Panics
    /// If a size is zero, or the arithmetic is static int8 or has too many inputs.
    pub fn zeroed(
        target: Target,
        arithmetic: Arithmetic,
        sizes: [usize; 2],
        activation: Activation,
    ) -> Result<Self, OutOfMemory> {
        assert!(arithmetic.affine().is_none(), "a dense layer takes no scales");
        assert!(!arithmetic.is_integer() || sizes[0] <= Arithmetic::MAX_INTEGER_DEPTH, "a sum could overflow");
        let multiplier = DenseKernel::place(target, arithmetic, sizes, activation);
        Ok(Self { multiplier, arithmetic, activation, packed: Buffer::zeroed(multiplier.packed_len())? })
    }

    /// Takes `weights` of `[outputs, inputs]`, and a `bias` of `[outputs]` if there is one.
    ///
    /// # Panics
    /// If a slice is too short.
    pub fn pack(&mut self, weights: &[f32], bias: Option<&[f32]>) {
        let (matrix, plain) = (&self.multiplier.matrix, PlainLayout::dense(false));
        match self.arithmetic.weight() {
            WeightType::F32 => plain.pack(matrix, &mut self.packed, weights),
            narrow => Strip::all(matrix, plain).for_each(|strip| strip.pack(narrow, &mut self.packed, weights, None)),
        }
        if let Some(bias) = bias {
            PlainLayout::dense(true).pack(matrix, &mut self.packed, bias);
        }
    }

    /// Writes the `weights` and the `bias` that it stands for.
    ///
    /// # Panics
    /// If a slice is too short.
    pub fn unpack(&self, weights: &mut [f32], bias: &mut [f32]) {
        let (matrix, plain) = (&self.multiplier.matrix, PlainLayout::dense(true));
        Strip::all(matrix, PlainLayout::dense(false))
            .for_each(|strip| strip.unpack(self.arithmetic.weight(), &self.packed, weights));
        plain.check(matrix, &self.packed, bias);
        // SAFETY: the slices were checked.
        unsafe { plain.unpack(matrix, 0..matrix.columns.blocks, &self.packed, Strided::writing(bias, 0), false) };
    }

    /// The bytes that [`PackedDense::store`] writes for a layer of `[inputs, outputs]`.
    pub fn stored_len(arithmetic: Arithmetic, sizes: [usize; 2]) -> usize {
        Self::sections(arithmetic, sizes).iter().map(|(section, _)| section.len()).sum()
    }

    fn sections(arithmetic: Arithmetic, [inputs, outputs]: [usize; 2]) -> [(Section, PlainLayout); 2] {
        [inputs, 0].map(|inputs| (Section::new(arithmetic, [inputs, outputs]), PlainLayout::dense(inputs == 0)))
    }

    /// Writes its weights in their own type, and then its bias, as a [layer](crate::PackedLayer::store) does.
    ///
    /// # Panics
    /// If there are too few bytes.
    pub fn store(&self, mut bytes: &mut [u8]) {
        for (section, plain) in Self::sections(self.arithmetic, [self.inputs(), self.outputs()]) {
            section.store(Strip::all(&self.multiplier.matrix, plain), &self.packed, &mut bytes);
        }
    }

    /// Takes what [`PackedDense::store`] wrote.
    ///
    /// # Panics
    /// If there are too few bytes.
    pub fn restore(&mut self, mut bytes: &[u8]) -> Result<(), BrokenRule> {
        for (section, plain) in Self::sections(self.arithmetic, [self.inputs(), self.outputs()]) {
            section.restore(Strip::all(&self.multiplier.matrix, plain), &mut self.packed, &mut bytes)?;
        }
        Ok(())
    }

    /// What its products are computed in.
    pub fn arithmetic(&self) -> Arithmetic {
        self.arithmetic
    }

    /// What follows its product.
    pub fn activation(&self) -> Activation {
        self.activation
    }

    /// Values in a row of input.
    pub fn inputs(&self) -> usize {
        self.multiplier.matrix.depth
    }

    /// Values in a row of output.
    pub fn outputs(&self) -> usize {
        self.multiplier.matrix.columns.units
    }

    /// The scratch that [`PackedDense::run`] needs for up to `rows` rows. In `f32` and `f16` that is none.
    pub fn scratch_len(&self, rows: usize) -> usize {
        self.multiplier.scratch_len(rows)
    }

    /// Applies the layer to `rows` rows.
    ///
    /// # Panics
    /// If a slice is too short.
    pub fn run(&self, rows: usize, to: RowsMut, from: Rows, scratch: &mut [f32]) {
        self.run_in_turn(0, rows, to, from, scratch);
    }

    /// [`PackedDense::run`] in a `turn` of a loop. Each turn starts with the weights that the last left in the cache.
    ///
    /// # Panics
    /// If a slice is too short.
    pub fn run_in_turn(&self, turn: usize, rows: usize, to: RowsMut, from: Rows, scratch: &mut [f32]) {
        self.multiplier.run_with(&self.packed, (rows, turn % 2 == 1), to, from, scratch);
    }
}
