//! One direction of one layer, packed for one instruction set.

use recurra_cells::{Backward, CellKind, Options};

use crate::arithmetic::Arithmetic;
use crate::gates::forward::gate_kernel;
use crate::gates::fused::{FusedArgs, blocks_in_a_tile, fused_kernel};
use crate::gates::rounding::Rounding;
use crate::gates::tiny::{TinyArgs, tiny_kernel};
use crate::gemm::matrix::{Columns, Matrix, Offsets};
use crate::gemm::select::{f32_kernels, gemm_kernels};
use crate::gemm::thread_mode::ThreadMode;
use crate::layer::shape::{LayerInput, LayerShape, PhaseVisitor};
use crate::layer::stage::{InputSide, Stage};
use crate::layer::training::Training;
use crate::memory::buffer::{Buffer, OutOfMemory};
use crate::memory::strided::{Strided, row_stride};
use crate::simd::isa::Target;
use crate::simd::vector::EntryPoint;

/// A layer's weights, in one buffer, and the kernels that run it.
pub struct PackedLayer {
    pub(crate) shape: LayerShape,
    pub(crate) target: Target,
    /// The cell's phases, then the projection if there is one: at most two in all.
    pub(crate) stages: Vec<Stage>,
    /// What all their products need.
    pub(crate) mode: ThreadMode,
    /// Does the work of the only stage, for a few rows.
    pub(crate) fused: Option<EntryPoint<FusedArgs>>,
    /// Likewise with its input product.
    pub(crate) tiny: Option<EntryPoint<TinyArgs>>,
    /// A matrix of depth 0, whose "bias" is three vectors for each block.
    pub(crate) peepholes: Option<Matrix>,
    pub(crate) packed: Buffer,
    /// The largest [stride](Matrix::encoded_stride) of the input matrices, and of the recurrent ones.
    pub(crate) encoded_strides: [usize; 2],
    /// From row to row of `h`, and of the carry.
    strides: [usize; 2],
    /// Whether `h` is encoded for its product. It is not, if that would only round it again.
    pub(crate) encodes_hidden: bool,
    /// Of `h` and of the carry.
    pub(crate) roundings: [Rounding; 2],
    /// Values in the gradient of the weights.
    pub(crate) gradient_len: usize,
    pub(crate) training: Option<Training>,
}

impl PackedLayer {
    /// A layer whose weights are zero until they are [packed](PackedLayer::pack).
    ///
    /// # Panics
    /// If the shape is not as documented.
    pub fn new(target: Target, shape: LayerShape) -> Result<Self, OutOfMemory> {
        assert!(shape.hidden > 0 && shape.state_size() > 0 && shape.token_size() > 0, "a size is zero");
        assert!(shape.projection.is_none() || shape.kind == CellKind::Lstm, "only an LSTM projects");
        assert!(!shape.options.peepholes || shape.kind == CellKind::Lstm, "only an LSTM has peepholes");
        if let LayerInput::Premultiplied { places } = shape.input {
            let gates = shape.kind.gates();
            assert!(places[..gates].iter().all(|&place| place < gates), "a gate lies outside the token");
        }

        let mut builder =
            StageBuilder { target, shape, stages: Vec::new(), fused: None, tiny: None, offsets: Offsets::default() };
        shape.visit_phases(&mut builder);
        let StageBuilder { stages, fused, tiny, mut offsets, .. } = builder;
        let Columns { gates, width, .. } = *stages[0].columns();
        let fused = fused.filter(|_| stages.len() == 1 && blocks_in_a_tile(&stages[0].recurrent, gates, width) > 0);
        let peepholes = shape
            .options
            .peepholes
            .then(|| Matrix::place(f32_kernels(target), Columns::new(target, 3, shape.hidden), 0, &mut offsets));
        let encoded_strides = [
            stages[0].input.map_or(0, |side| side.matrix.encoded_stride()),
            stages.iter().map(|stage| stage.recurrent.encoded_stride()).max().unwrap_or(0),
        ];
        let [hidden, cell] = shape.arithmetic.grids();
        let rounding = |grid: Option<_>, size: usize| grid.map(|grid| (grid, size.div_ceil(target.lanes())));
        let cell = cell.filter(|_| shape.kind.has_cell_state());
        let roundings = [rounding(hidden, shape.state_size()), rounding(cell, shape.hidden)];
        let layout = stages[0].recurrent.kernels.layout;
        let encodes_hidden = layout.encodes() && (hidden.is_none() || layout.word_terms > 1);
        let (packed, gradient_len) = (Buffer::zeroed(offsets.packed)?, offsets.gradient);
        Ok(Self {
            shape,
            target,
            mode: stages
                .iter()
                .flat_map(Stage::matrices)
                .fold(ThreadMode::VECTORS, |mode, own| mode.and(own.kernels.mode)),
            tiny: tiny.filter(|_| stages.len() == 1),
            stages,
            fused,
            peepholes,
            packed,
            encoded_strides,
            strides: [shape.state_size(), shape.hidden].map(|size| row_stride(size.next_multiple_of(target.lanes()))),
            encodes_hidden,
            roundings,
            gradient_len,
            training: None,
        })
    }

    /// A copy with weights of its own.
    pub fn duplicate(&self) -> Result<Self, OutOfMemory> {
        let mut copy = Self::new(self.target, self.shape)?;
        copy.packed.copy_from_slice(&self.packed);
        if self.is_trainable() {
            copy.enable_training()?;
        }
        Ok(copy)
    }

    /// Three vectors for each block, if the cell has peepholes.
    pub(crate) fn peephole_vectors(&self) -> Strided {
        self.peepholes.map_or(Strided::UNUSED, |matrix| Strided::reading(&self.packed[matrix.offset..], 0))
    }

    /// Its cell and sizes.
    pub fn shape(&self) -> &LayerShape {
        &self.shape
    }

    /// The size of the packed weights.
    pub fn bytes(&self) -> usize {
        size_of_val(&*self.packed) + self.training.as_ref().map_or(0, |training| size_of_val(&*training.packed))
    }

    /// Values from one row of `h` to the next, in a [`ForwardBlock`](crate::ForwardBlock).
    #[inline]
    pub fn state_stride(&self) -> usize {
        self.strides[0]
    }

    /// Values from one row of the carry to the next.
    #[inline]
    pub fn carry_stride(&self) -> usize {
        self.strides[1]
    }

    /// Names the kernel: its instruction set and type, the rows by columns of its largest tile, and whether one
    /// kernel takes all the steps of a row.
    pub fn kernel(&self) -> String {
        let Matrix { kernels, columns: Columns { width, .. }, .. } = self.stages[0].recurrent;
        let whole = self.tiny.map(|_| " tiny").or(self.fused.map(|_| " fused")).unwrap_or("");
        let rows = kernels.for_width(width).max_rows();
        format!("{} {} {rows}x{}{whole}", self.target.isa(), kernels.layout.name, width * kernels.lanes)
    }
}

impl PackedLayer {
    /// Adds what training needs, which about doubles its size.
    ///
    /// # Panics
    /// If its weights are integers.
    pub fn enable_training(&mut self) -> Result<(), OutOfMemory> {
        assert!(!self.shape.arithmetic.is_integer(), "integer weights have no gradient");
        self.training = Some(Training::new(self.target, &self.shape, &self.stages)?);
        self.refresh_training();
        Ok(())
    }

    /// Brings the transposes, if there are any, up to date with the weights.
    pub(crate) fn refresh_training(&mut self) {
        let Some(Training { stages, packed, .. }) = &mut self.training else { return };
        for (stage, transposes) in self.stages.iter().zip(stages) {
            transposes.recurrent.fill(packed, &stage.recurrent, &self.packed);
            if let (Some(side), Some(input)) = (&stage.input, &transposes.input) {
                input.fill(packed, &side.matrix, &self.packed);
            }
        }
    }

    /// Whether [`PackedLayer::enable_training`] was called. Without it, the methods for training panic.
    pub fn is_trainable(&self) -> bool {
        self.training.is_some()
    }

    pub(crate) fn training(&self) -> &Training {
        self.training.as_ref().expect("the layer is trainable")
    }

    /// Values in a token's record.
    pub fn record_len(&self) -> usize {
        self.training().record_len
    }

    /// Values from one token's deltas to the next's.
    pub fn delta_stride(&self) -> usize {
        self.training().delta_stride
    }

    /// Where a record holds the first phase's saved value `index`: for each block, its start and its units.
    pub fn saved_places(&self, index: usize) -> impl Iterator<Item = (usize, std::ops::Range<usize>)> {
        let (columns, saved) = (self.stages[0].columns(), self.training().stages[0].saved);
        let units = (0..columns.blocks).map(|block| columns.units_of(block));
        units.map(move |units| (units.start * saved + index * units.len(), units))
    }
}

/// Lays out a stage for each phase.
struct StageBuilder {
    target: Target,
    shape: LayerShape,
    stages: Vec<Stage>,
    fused: Option<EntryPoint<FusedArgs>>,
    tiny: Option<EntryPoint<TinyArgs>>,
    offsets: Offsets,
}

impl StageBuilder {
    fn place(&mut self, columns: Columns, depth: usize) -> Matrix {
        let arithmetic = if depth == 0 { Arithmetic::F32 } else { self.shape.arithmetic };
        Matrix::place(gemm_kernels(self.target, arithmetic, depth), columns, depth, &mut self.offsets)
    }
}

impl PhaseVisitor for StageBuilder {
    fn phase<P: Backward>(&mut self) {
        let Self { target, shape, .. } = *self;
        if let Some(outputs) = shape.projection.filter(|_| !P::USES.input) {
            let columns = Columns::new(target, P::GATES.len(), outputs);
            let recurrent = self.place(columns, shape.hidden);
            let (kernel, options) = (gate_kernel::<P, false>(target, &Options::STANDARD), Options::STANDARD);
            return self.stages.push(Stage { gates: P::GATES, input: None, recurrent, kernel, options });
        }
        let columns = Columns::new(target, P::GATES.len(), shape.hidden);
        let (recurrent, matrix) = (self.place(columns, shape.state_size()), self.place(columns, shape.features()));
        let premultiplied = match shape.input {
            LayerInput::Features(_) => None,
            LayerInput::Premultiplied { mut places } => {
                places.rotate_left(P::GATES.start);
                Some(places.map(|place| place.saturating_mul(shape.hidden)))
            }
        };
        let (input, kernel) =
            (Some(InputSide { matrix, premultiplied }), gate_kernel::<P, false>(target, &shape.options));
        self.tiny = tiny_kernel::<P, false>(target, &shape.options, [&matrix, &recurrent]);
        self.fused = fused_kernel::<P, false>(target, &shape.options);
        self.stages.push(Stage { gates: P::GATES, input, recurrent, kernel, options: shape.options });
    }
}
