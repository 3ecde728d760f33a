//! A dense layer, on the same products and activations as the cells.

use std::ops::Range;
use std::sync::Arc;

use recurra_cells::Activation;

use crate::arithmetic::{Arithmetic, WeightType};
use crate::gemm::matrix::{Columns, Matrix, Offsets};
use crate::gemm::select::gemm_kernels;
use crate::gemm::tiling::{Gemm, Tiling};
use crate::memory::buffer::{Buffer, OutOfMemory};
use crate::memory::prefetch::Prefetch;
use crate::memory::rows::{Rows, RowsMut};
use crate::memory::strided::Strided;
use crate::ops::direct::DirectTiles;
use crate::ops::head::Head;
use crate::ops::pointwise::{Map, Unary};
use crate::ops::product::{BAND, Band, Block, LONG_RUN, Windows, share_columns};
use crate::pack::narrow::Strip;
use crate::pack::plain::PlainLayout;
use crate::pack::stored::{BrokenRule, Section};
use crate::simd::isa::Target;
use crate::threads::partition::Partition;
use crate::threads::pool::Team;

/// Runs of fewer terms go to the direct tiles.
const SHORT_RUN: usize = 48;
/// The most words in a group's weights that are fetched during the product of the group before.
const SMALL_GROUP: usize = 1 << 15;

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
        let matrix = Matrix::place(gemm_kernels(target, arithmetic, inputs), columns, inputs, &mut Offsets::default());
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

    fn scratch_len(&self, rows: usize) -> usize {
        rows.min(BAND).saturating_mul(self.matrix.encoded_stride())
    }

    /// Multiplies `rows` rows by the weights in `packed`.
    ///
    /// # Panics
    /// If a slice is too short.
    pub fn run(&self, packed: &[f32], rows: usize, to: RowsMut, from: Rows) {
        self.run_in_turn(0, packed, rows, to, from);
    }

    /// [`DenseKernel::run`] in a `turn` of a loop. Each turn starts with the weights that the last left in the cache.
    ///
    /// # Panics
    /// If a slice is too short.
    pub fn run_in_turn(&self, turn: usize, packed: &[f32], rows: usize, to: RowsMut, from: Rows) {
        self.run_with(packed, (rows, turn % 2 == 1), to, from, &mut []);
    }

    /// Applies each of so many `groups` of weights, which lie end to end in `packed`, to its part of `rows` rows. Their
    /// outputs lie side by side. The team divides those.
    ///
    /// # Panics
    /// If a slice is too short, or a row has several runs.
    pub fn run_groups(
        &self,
        team: &mut Team,
        (packed, groups): (&[f32], usize),
        rows: usize,
        to: RowsMut,
        from: Windows,
    ) {
        let (matrix, outputs, group_stride) = (&self.matrix, self.matrix.columns.units, from.group_stride);
        assert!(from.runs == [0] && groups > 0 && packed.len() / groups >= matrix.len(), "the operands do not suit it");
        let (to, from) = (to.checked([rows, groups * outputs]), from.checked([rows, groups, matrix.depth]));
        assert!(rows < 2 || to.stride >= groups * outputs, "the rows of the result overlap");
        let _mode = matrix.kernels.mode.enter();
        for band in Partition::new(rows, BAND).iter().take_while(|band| !band.is_empty()) {
            share_columns(team, matrix, groups, |group, granules| {
                let (a, to) = (from.at(band.start, group * group_stride), to.at(band.start, group * outputs));
                // SAFETY: all were checked, and each thread writes columns of its own.
                unsafe { self.multiply(Band::new(a, &[0], to, band.len()), &packed[group * matrix.len()..], granules) };
            });
        }
    }

    fn run_with(&self, packed: &[f32], (rows, backwards): (usize, bool), to: RowsMut, from: Rows, scratch: &mut [f32]) {
        let (matrix, columns) = (&self.matrix, &self.matrix.columns);
        let (to, from) = (to.checked([rows, columns.units]), from.checked([rows, matrix.depth]));
        assert!(packed.len() >= matrix.len() && scratch.len() >= self.scratch_len(rows), "a slice is too short");
        if rows == 0 {
            return;
        }
        let _mode = matrix.kernels.mode.enter();
        let scratch = Strided::writing(scratch, matrix.encoded_stride());
        for band in Partition::new(rows, BAND).iter() {
            let (rows, to) = (band.len(), to.at(band.start, 0));
            // SAFETY: the band is within the rows, all were checked, and a direct product has no columns of padding.
            unsafe {
                let a = matrix.encode(from.at(band.start, 0), rows, scratch, None);
                if self.is_direct && matches!(Tiling::choose(rows, matrix), Tiling::AcrossPanels) {
                    let product = Gemm { backwards, ..Gemm::new(a, to, rows) };
                    product.run_as(Tiling::AcrossPanels, matrix, packed, 0..columns.blocks);
                } else {
                    self.multiply(Band { backwards, ..Band::new(a, &[0], to, rows) }, packed, 0..columns.granules());
                }
            }
        }
    }

    /// # Safety
    /// As for [`Band::multiply`].
    unsafe fn multiply(&self, band: Band, packed: &[f32], granules: Range<usize>) {
        // SAFETY: the caller's promise.
        unsafe { band.multiply(&self.matrix, packed, granules, |block| activate(self.activation, block)) }
    }
}

/// Makes a block's results the `activation` of its sums.
///
/// # Safety
/// The block must be as documented.
#[inline]
pub(super) unsafe fn activate(activation: Map, block: Block) {
    if !(block.is_in_place() && activation.is_copy()) {
        // SAFETY: the caller's promise.
        unsafe { activation.run_unchecked(block.size, block.to, block.sums) };
    }
}

/// `y = activation(bias + W x)`, packed for one instruction set.
pub struct PackedDense {
    multiplier: DenseKernel,
    arithmetic: Arithmetic,
    activation: Activation,
    packed: Buffer,
    direct: Option<DirectTiles>,
    /// It takes the place of the packed product.
    head: Option<Head>,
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
        let direct = (arithmetic == Arithmetic::F32).then(|| DirectTiles::new(target));
        let head = Head::new(target, sizes).filter(|_| arithmetic == Arithmetic::F32);
        Ok(Self { multiplier, arithmetic, activation, direct, head, packed: Buffer::zeroed(multiplier.packed_len())? })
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
        self.refresh_head();
    }

    fn refresh_head(&mut self) {
        if let Some(mut head) = self.head.take() {
            self.unpack(&mut head.weights, std::slice::from_mut(&mut head.bias));
            self.head = Some(head);
        }
    }

    /// # Safety
    /// `head` must be its own, and the matrices must have so many `rows` of its inputs and of one output.
    #[inline]
    unsafe fn run_head(&self, head: &Head, rows: usize, to: Strided, from: Strided) {
        let size = if to.stride == 1 { [1, rows] } else { [rows, 1] };
        // SAFETY: the caller's promise.
        unsafe {
            head.run(rows, to, from);
            activate(self.multiplier.activation, Block { first: 0, size, sums: to, to });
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
        self.refresh_head();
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
    #[inline]
    pub fn run_in_turn(&self, turn: usize, rows: usize, to: RowsMut, from: Rows, scratch: &mut [f32]) {
        if let Some(head) = &self.head {
            let _mode = self.multiplier.matrix.kernels.mode.enter();
            // SAFETY: both are checked.
            return unsafe { self.run_head(head, rows, to.checked([rows, 1]), from.checked([rows, self.inputs()])) };
        }
        self.multiplier.run_with(&self.packed, (rows, turn % 2 == 1), to, from, scratch);
    }

    /// The fewest terms in a run for which [`PackedDense::convolve`] is faster on several runs than on a gathered copy.
    /// A layer that encodes its operand, or that is a head, takes only one run.
    pub fn shortest_run(&self) -> Option<usize> {
        self.takes_runs().then_some(if self.direct.is_some() { 1 } else { LONG_RUN })
    }

    fn takes_runs(&self) -> bool {
        !self.multiplier.matrix.kernels.layout.encodes() && self.head.is_none()
    }

    /// Applies each of `groups` to its part of so many windows. Their outputs lie side by side. The team divides those.
    ///
    /// # Panics
    /// If a slice is too short, the groups differ in size or type, or they do not take such runs.
    pub fn convolve(
        groups: &[Arc<Self>],
        team: &mut Team,
        rows: usize,
        to: RowsMut,
        from: Windows,
        scratch: &mut [f32],
    ) {
        let (first, Windows { runs, group_stride, .. }) = (&groups[0], from);
        let (matrix, outputs) = (&first.multiplier.matrix, first.outputs());
        assert!(groups.iter().all(|other| other.multiplier.matrix.is_like(matrix)), "the groups differ");
        assert!(scratch.len() >= first.scratch_len(rows) && (first.takes_runs() || runs == [0]), "it cannot encode");
        let (to, from) = (to.checked([rows, groups.len() * outputs]), from.checked([rows, groups.len(), matrix.depth]));
        assert!(rows < 2 || to.stride >= groups.len() * outputs, "the rows of the result overlap");
        let (_mode, scratch) = (matrix.kernels.mode.enter(), Strided::writing(scratch, matrix.encoded_stride()));
        // The scratch has room for one group's operand.
        let together = if first.takes_runs() { groups.len() } else { 1 };
        for band in Partition::new(rows, BAND).iter().take_while(|band| !band.is_empty()) {
            for (set, start) in groups.chunks(together).zip((0..).step_by(together)) {
                let (rows, to) = (band.len(), to.at(band.start, start * outputs));
                // SAFETY: the band is within the rows, and the scratch was checked.
                let a = unsafe { matrix.encode(from.at(band.start, start * group_stride), rows, scratch, None) };
                share_columns(team, matrix, set.len(), |group, granules| {
                    let (a, to, layer) = (a.at(0, group * group_stride), to.at(0, group * outputs), &set[group]);
                    if let Some(head) = &layer.head {
                        // SAFETY: all were checked.
                        return unsafe { layer.run_head(head, rows, to, a) };
                    }
                    let direct =
                        layer.direct.as_ref().filter(|_| runs.len() > 1 && matrix.depth < runs.len() * SHORT_RUN);
                    let next = set
                        .get(group + 1)
                        .filter(|_| matrix.len() <= SMALL_GROUP)
                        .map(|next| Prefetch::of(&next.packed));
                    let band = Band { direct, next, ..Band::new(a, runs, to, rows) };
                    // SAFETY: all were checked, and each thread writes columns of its own.
                    unsafe { layer.multiplier.multiply(band, &layer.packed, granules) };
                });
            }
        }
    }
}
