//! One direction of one layer, packed for one instruction set.

use std::ops::Range;

use recurra_cells::{Activation, CellKind, Linear, Options, Phase, PhaseVisitor};

use crate::buffer::{Buffer, OutOfMemory};
use crate::fused::{FusedArgs, fused_kernel};
use crate::gates::gate_kernel;
use crate::isa::Target;
use crate::matrix::{Columns, Matrix};
use crate::stage::{InputSide, Stage};
use crate::strided::row_stride;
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

    /// Multiply-adds for one token.
    pub fn work(&self) -> usize {
        self.hidden * (self.kind.gates() * (self.features() + self.state_size()) + self.projection.unwrap_or(0))
    }
}

/// A layer's weights in the canonical form: row-major, outputs first, gates in the order i f g o or z r n.
/// Those that the layer does not have are empty.
#[derive(Clone, Debug)]
pub struct LayerWeights {
    /// `[G H, I]`
    pub input: Vec<f32>,
    /// `[G H, P]`
    pub recurrent: Vec<f32>,
    /// `[G H]`
    pub input_bias: Vec<f32>,
    /// `[G H]`
    pub recurrent_bias: Vec<f32>,
    /// `[3 H]`, in the order i f o.
    pub peepholes: Vec<f32>,
    /// `[P, H]`
    pub projection: Vec<f32>,
}

impl LayerWeights {
    /// Zeros of the right sizes.
    pub fn zeroed(shape: &LayerShape) -> Result<Self, OutOfMemory> {
        let outputs = shape.kind.gates().saturating_mul(shape.hidden);
        Ok(Self {
            input: zeros(outputs.saturating_mul(shape.features()))?,
            recurrent: zeros(outputs.saturating_mul(shape.state_size()))?,
            input_bias: zeros(outputs)?,
            recurrent_bias: zeros(outputs)?,
            peepholes: zeros(if shape.options.peepholes { 3 * shape.hidden } else { 0 })?,
            projection: zeros(shape.projection.unwrap_or(0).saturating_mul(shape.hidden))?,
        })
    }
}

/// `len` zeros, unless memory runs out.
pub fn zeros(len: usize) -> Result<Vec<f32>, OutOfMemory> {
    let mut values = Vec::new();
    values.try_reserve_exact(len).map_err(|_| OutOfMemory { bytes: len.saturating_mul(size_of::<f32>()) })?;
    values.resize(len, 0.0);
    Ok(values)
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
}

impl PackedLayer {
    /// Packs `weights`.
    ///
    /// # Panics
    /// If the shape is not as documented, or the weights are too few for it.
    pub fn new(target: Target, shape: LayerShape, weights: &LayerWeights) -> Result<Self, OutOfMemory> {
        assert!(shape.hidden > 0 && shape.state_size() > 0 && shape.token_size() > 0, "a size is zero");
        assert!(shape.projection.is_none() || shape.kind == CellKind::Lstm, "only an LSTM projects");
        if let LayerInput::Premultiplied { places } = shape.input {
            let gates = shape.kind.gates();
            assert!(places[..gates].iter().all(|&place| place < gates), "a gate lies outside the token");
        }

        let mut planner = Planner { target, shape, stages: Vec::new(), fused: None, len: 0 };
        shape.kind.visit_phases(&mut planner);
        planner.projection();
        let Planner { stages, fused, mut len, .. } = planner;
        let fused = fused.filter(|_| stages.len() == 1);
        let peepholes =
            shape.options.peepholes.then(|| Matrix::place(Columns::new(target, 3, shape.hidden), 0, &mut len));

        let mut packed = Buffer::zeroed(len)?;
        for stage in &stages {
            let Some(side) = &stage.input else {
                stage.recurrent.pack(&mut packed, &weights.projection, None);
                continue;
            };
            let part = |depth| rows_of(&stage.gates, shape.hidden, depth);
            let bias = Some(&weights.input_bias[part(1)]);
            side.matrix.pack(&mut packed, &weights.input[part(side.matrix.depth)], bias);
            let bias = Some(&weights.recurrent_bias[part(1)]);
            stage.recurrent.pack(&mut packed, &weights.recurrent[part(stage.recurrent.depth)], bias);
        }
        if let Some(matrix) = &peepholes {
            matrix.pack(&mut packed, &[], Some(&weights.peepholes));
        }
        Ok(Self { shape, target, stages, fused, peepholes, packed })
    }

    /// The weights that were packed, bit for bit.
    pub fn unpack(&self) -> Result<LayerWeights, OutOfMemory> {
        let mut weights = LayerWeights::zeroed(&self.shape)?;
        for stage in &self.stages {
            let Some(side) = &stage.input else {
                stage.recurrent.unpack(&self.packed, &mut weights.projection, None);
                continue;
            };
            let part = |depth| rows_of(&stage.gates, self.shape.hidden, depth);
            let bias = Some(&mut weights.input_bias[part(1)]);
            side.matrix.unpack(&self.packed, &mut weights.input[part(side.matrix.depth)], bias);
            let bias = Some(&mut weights.recurrent_bias[part(1)]);
            stage.recurrent.unpack(&self.packed, &mut weights.recurrent[part(stage.recurrent.depth)], bias);
        }
        if let Some(matrix) = &self.peepholes {
            matrix.unpack(&self.packed, &mut [], Some(&mut weights.peepholes));
        }
        Ok(weights)
    }

    /// Its cell and sizes.
    pub fn shape(&self) -> &LayerShape {
        &self.shape
    }

    /// The size of the packed weights.
    pub fn bytes(&self) -> usize {
        size_of_val(&*self.packed)
    }

    /// Values from one row of `h` to the next, in a [`Block`](crate::Block).
    pub fn state_stride(&self) -> usize {
        row_stride(self.shape.state_size().next_multiple_of(self.target.lanes()))
    }

    /// Values from one row of the carry to the next.
    pub fn carry_stride(&self) -> usize {
        row_stride(self.shape.hidden.next_multiple_of(self.target.lanes()))
    }

    /// Names the kernel: its instruction set, the rows by columns of its largest tile, and whether a few rows are fused.
    pub fn kernel(&self) -> String {
        let Columns { tiles, width, .. } = *self.stages[0].columns();
        let (rows, fused) = (tiles.for_width(width).max_rows, if self.fused.is_some() { " fused" } else { "" });
        format!("{} f32 {rows}x{}{fused}", self.target.isa(), width * tiles.lanes)
    }
}

/// The values of `gates` in a canonical matrix of `depth` columns.
fn rows_of(gates: &Range<usize>, hidden: usize, depth: usize) -> Range<usize> {
    gates.start * hidden * depth..gates.end * hidden * depth
}

/// Lays out a stage for each phase.
struct Planner {
    target: Target,
    shape: LayerShape,
    stages: Vec<Stage>,
    fused: Option<Entry<FusedArgs>>,
    /// Values placed so far.
    len: usize,
}

impl PhaseVisitor for Planner {
    fn phase<P: Phase>(&mut self) {
        let Self { target, shape, .. } = *self;
        let columns = Columns::new(target, P::GATES.len(), shape.hidden);
        let recurrent = Matrix::place(columns, shape.state_size(), &mut self.len);
        let matrix = Matrix::place(columns, shape.features(), &mut self.len);
        let premultiplied = match shape.input {
            LayerInput::Features(_) => None,
            LayerInput::Premultiplied { mut places } => {
                places.rotate_left(P::GATES.start);
                Some(places.map(|place| place.saturating_mul(shape.hidden)))
            }
        };
        let (input, kernel) = (Some(InputSide { matrix, premultiplied }), gate_kernel::<P>(target, &shape.options));
        self.fused = fused_kernel::<P>(target, &shape.options);
        self.stages.push(Stage { gates: P::GATES, input, recurrent, kernel, options: shape.options });
    }
}

impl Planner {
    fn projection(&mut self) {
        if let Some(outputs) = self.shape.projection {
            let stage = linear_stage(self.target, [self.shape.hidden, outputs], Activation::Identity, &mut self.len);
            self.stages.push(stage);
        }
    }
}

/// A stage of one product and an activation, placed at `*end`.
pub(crate) fn linear_stage(
    target: Target,
    [inputs, outputs]: [usize; 2],
    activation: Activation,
    end: &mut usize,
) -> Stage {
    let options = Options { candidate: activation, ..Options::STANDARD };
    let recurrent = Matrix::place(Columns::new(target, 1, outputs), inputs, end);
    Stage { gates: Linear::GATES, input: None, recurrent, kernel: gate_kernel::<Linear>(target, &options), options }
}
