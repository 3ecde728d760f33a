//! One direction of one layer, packed for one instruction set.

use recurra_cells::{Backward, CellKind, Options, PhaseVisitor, Projection};

use crate::arithmetic::Arithmetic;
use crate::buffer::{Buffer, OutOfMemory};
use crate::fused::{FusedArgs, fused_kernel};
use crate::gates::gate_kernel;
use crate::isa::Target;
use crate::matrix::{Columns, Matrix, Room};
use crate::rounding::Rounding;
use crate::stage::{InputSide, Stage};
use crate::strided::{Strided, row_stride};
use crate::training::Training;
use crate::vector::Entry;

/// What a layer's tokens hold.
#[derive(Clone, Copy, Debug)]
pub enum LayerInput {
    /// This many values, for `W` to multiply.
    Features(usize),
    /// `W x` itself: a run of hidden-size values for each gate. Gate `g` has run number `places[g]`.
    Premultiplied {
        /// A permutation of the cell's gates; the rest is ignored.
        places: [usize; 4],
    },
}

/// A layer's cell and sizes. None of the sizes is zero.
#[derive(Clone, Copy, Debug)]
pub struct LayerShape {
    /// The equations.
    pub kind: CellKind,
    /// Their options.
    pub options: Options,
    /// The input.
    pub input: LayerInput,
    /// `H`.
    pub hidden: usize,
    /// `P`, if an LSTM projects its output.
    pub projection: Option<usize>,
    /// The number types. No integer sum has more than [`Arithmetic::MAX_INTEGER_DEPTH`] terms.
    pub arithmetic: Arithmetic,
}

impl LayerShape {
    /// Values in `h`.
    pub fn state_size(&self) -> usize {
        self.projection.unwrap_or(self.hidden)
    }

    /// Values in a token.
    pub fn token_size(&self) -> usize {
        match self.input {
            LayerInput::Features(features) => features,
            LayerInput::Premultiplied { .. } => self.kind.gates() * self.hidden,
        }
    }

    /// Columns of `W`.
    pub fn features(&self) -> usize {
        if let LayerInput::Features(features) = self.input { features } else { 0 }
    }

    /// Shows `visitor` the cell's phases, and then the projection if there is one.
    pub(crate) fn visit_phases(&self, visitor: &mut impl PhaseVisitor) {
        self.kind.visit_phases(visitor);
        if self.projection.is_some() {
            visitor.phase::<Projection>();
        }
    }

    /// Multiply-adds for one token.
    pub fn work(&self) -> usize {
        self.hidden * (self.kind.gates() * (self.features() + self.state_size()) + self.projection.unwrap_or(0))
    }

    /// Whether its weights fit the 512 KiB of a small L2.
    pub fn is_cached(&self) -> bool {
        self.work() <= 1 << 17
    }
}

/// A layer's weights, in one buffer, and the kernels that run it.
pub struct PackedLayer {
    pub(crate) shape: LayerShape,
    pub(crate) target: Target,
    /// The cell's phases, then the projection if there is one: at most two in all.
    pub(crate) stages: Vec<Stage>,
    /// Does the work of the only stage, for a few rows.
    pub(crate) fused: Option<Entry<FusedArgs>>,
    /// A matrix of depth 0, whose "bias" is three vectors for each block.
    pub(crate) peepholes: Option<Matrix>,
    pub(crate) packed: Buffer,
    /// The largest [stride](Matrix::encoded_stride) of the input matrices, and of the recurrent ones.
    pub(crate) encoded_strides: [usize; 2],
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

        let mut planner = Planner { target, shape, stages: Vec::new(), fused: None, room: Room::default() };
        shape.kind.visit_phases(&mut planner);
        let Planner { mut stages, fused, mut room, .. } = planner;
        if let Some(outputs) = shape.projection {
            let sizes = [shape.hidden, outputs];
            stages.push(Stage::linear::<Projection>(target, shape.arithmetic, sizes, Options::STANDARD, &mut room));
        }
        let fused = fused.filter(|_| stages.len() == 1);
        let peepholes = shape
            .options
            .peepholes
            .then(|| Matrix::place(target.tiles(Arithmetic::F32), Columns::new(target, 3, shape.hidden), 0, &mut room));
        let encoded_strides = [
            stages[0].input.map_or(0, |side| side.matrix.encoded_stride()),
            stages.iter().map(|stage| stage.recurrent.encoded_stride()).max().unwrap_or(0),
        ];
        let [hidden, cell] = shape.arithmetic.grids();
        let rounding = |grid: Option<_>, size: usize| grid.map(|grid| (grid, size.div_ceil(target.lanes())));
        let cell = cell.filter(|_| shape.kind.has_cell_state());
        let roundings = [rounding(hidden, shape.state_size()), rounding(cell, shape.hidden)];
        let scheme = stages[0].recurrent.tiles.scheme;
        let encodes_hidden = scheme.encodes() && (hidden.is_none() || scheme.word_terms > 1);
        let (packed, gradient_len) = (Buffer::zeroed(room.packed)?, room.gradient);
        Ok(Self {
            shape,
            target,
            stages,
            fused,
            peepholes,
            packed,
            encoded_strides,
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

    /// Values from one row of `h` to the next, in a [`Block`](crate::Block).
    pub fn state_stride(&self) -> usize {
        row_stride(self.shape.state_size().next_multiple_of(self.target.lanes()))
    }

    /// Values from one row of the carry to the next.
    pub fn carry_stride(&self) -> usize {
        row_stride(self.shape.hidden.next_multiple_of(self.target.lanes()))
    }

    /// Names the kernel: its instruction set and type, the rows by columns of its largest tile, and whether a few rows
    /// are fused.
    pub fn kernel(&self) -> String {
        let Matrix { tiles, columns: Columns { width, .. }, .. } = self.stages[0].recurrent;
        let (rows, fused) = (tiles.for_width(width).max_rows, if self.fused.is_some() { " fused" } else { "" });
        format!("{} {} {rows}x{}{fused}", self.target.isa(), tiles.scheme.name, width * tiles.lanes)
    }
}

/// Lays out a stage for each phase.
struct Planner {
    target: Target,
    shape: LayerShape,
    stages: Vec<Stage>,
    fused: Option<Entry<FusedArgs>>,
    room: Room,
}

impl PhaseVisitor for Planner {
    fn phase<P: Backward>(&mut self) {
        let Self { target, shape, .. } = *self;
        let columns = Columns::new(target, P::GATES.len(), shape.hidden);
        let recurrent = Matrix::place(target.tiles(shape.arithmetic), columns, shape.state_size(), &mut self.room);
        let tiles = target.tiles(if shape.features() == 0 { Arithmetic::F32 } else { shape.arithmetic });
        let matrix = Matrix::place(tiles, columns, shape.features(), &mut self.room);
        let premultiplied = match shape.input {
            LayerInput::Features(_) => None,
            LayerInput::Premultiplied { mut places } => {
                places.rotate_left(P::GATES.start);
                Some(places.map(|place| place.saturating_mul(shape.hidden)))
            }
        };
        let (input, kernel) =
            (Some(InputSide { matrix, premultiplied }), gate_kernel::<P, false>(target, &shape.options));
        self.fused = fused_kernel::<P, false>(target, &shape.options);
        self.stages.push(Stage { gates: P::GATES, input, recurrent, kernel, options: shape.options });
    }
}
