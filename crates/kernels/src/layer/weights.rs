//! A layer's weights, and their gradients, on the way from and to a framework's tensors.

use crate::arithmetic::WeightType;
use crate::gemm::matrix::Matrix;
use crate::gemm::thread_mode::ThreadMode;
use crate::layer::packed::PackedLayer;
use crate::layer::shape::LayerShape;
use crate::layer::stage::Stage;
use crate::memory::strided::Strided;
use crate::pack::narrow::Strip;
use crate::pack::plain::PlainLayout;
use crate::threads::partition::Partition;
use crate::threads::pool::{Team, ThreadPool};

/// The fewest values that repay moving them on another thread.
const PART_VALUES: usize = 30_000;

/// Some of a layer's weights. Gates count in the canonical order: i f g o, or z r n.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WeightRole {
    /// `W`: `G H` outputs of `I` inputs.
    Input,
    /// `R`: `G H` outputs of `P` inputs.
    Recurrent,
    /// `G H` values.
    InputBias,
    /// `G H` values.
    RecurrentBias,
    /// `3 H` values, for the gates i f o.
    Peepholes,
    /// `P` outputs of `H` inputs, as one gate.
    Projection,
}

/// Where a part lies in a tensor.
#[derive(Clone, Copy, Debug)]
pub struct Placement {
    /// The part.
    pub part: WeightRole,
    /// Its first value.
    pub start: usize,
    /// Where each gate comes among the outputs, or `None` if the tensor does not hold it.
    pub places: [Option<usize>; 4],
    /// Whether a matrix is `[inputs, outputs]`, and not `[outputs, inputs]`.
    pub transposed: bool,
}

/// What static int8 multiplies weights by: one scale for all outputs, or one for each. No list is empty.
#[derive(Clone, Copy, Debug)]
pub struct Scales<'a> {
    /// For `W` and `R`, with the gates in the canonical order.
    pub gates: &'a [f32],
    /// For the projection.
    pub projection: &'a [f32],
}

impl PackedLayer {
    /// Replaces the weights, without allocating. Biases that `tensors` leave out become zero. In `f16` and
    /// int8 the weights must be finite in that type, and static int8 must have `scales`.
    ///
    /// # Panics
    /// If a tensor is too short.
    pub fn pack<'t>(&mut self, tensors: impl Iterator<Item = (Placement, &'t [f32])>, scales: Option<Scales>) {
        let Self { shape, stages, peepholes, packed, .. } = self;
        stages.iter().flat_map(Stage::matrices).for_each(|matrix| matrix.clear_bias(packed));
        for (placement, values) in tensors {
            for (matrix, plain) in placement.matrices(shape, stages, peepholes) {
                let (weight, values) = (matrix.kernels.layout.weight, &values[placement.start..]);
                if plain.bias || weight == WeightType::F32 {
                    plain.pack(matrix, packed, values);
                    continue;
                }
                let scales =
                    scales.map(|all| if placement.part == WeightRole::Projection { all.projection } else { all.gates });
                Strip::all(matrix, plain).for_each(|strip| strip.pack(weight, packed, values, scales));
            }
        }
        self.refresh_training();
    }

    /// Writes a part of the weights that were packed: the values that they were rounded to, and otherwise their bits.
    ///
    /// # Panics
    /// If the tensor is too short.
    pub fn unpack(&self, placement: Placement, values: &mut [f32]) {
        let values = &mut values[placement.start..];
        for (matrix, plain) in placement.matrices(&self.shape, &self.stages, &self.peepholes) {
            let weight = matrix.kernels.layout.weight;
            if plain.bias || weight == WeightType::F32 {
                unpack(matrix, plain, &self.packed, values, false, &mut ThreadPool::default().team(1));
            } else {
                Strip::all(matrix, plain).for_each(|strip| strip.unpack(weight, &self.packed, values));
            }
        }
    }

    /// Writes or adds a part of `packed`, which is laid out as weights of `f32` are.
    ///
    /// # Panics
    /// If a slice is too short.
    pub fn unpack_gradient(
        &self,
        packed: &[f32],
        placement: Placement,
        values: &mut [f32],
        adds: bool,
        team: &mut Team,
    ) {
        for (matrix, plain) in placement.matrices(&self.shape, &self.stages, &self.peepholes) {
            unpack(&matrix.gradient(self.target), plain, packed, &mut values[placement.start..], adds, team);
        }
    }
}

/// Writes or adds the values of `f32` that `plain` picks from `matrix`.
fn unpack(matrix: &Matrix, plain: PlainLayout, packed: &[f32], values: &mut [f32], adds: bool, team: &mut Team) {
    let _mode = ThreadMode::VECTORS.enter();
    plain.check(matrix, packed, values);
    let (values, blocks) = (Strided::writing(values, 0), matrix.columns.blocks);
    let parts = if plain.bias { 1 } else { (matrix.len() / PART_VALUES).clamp(1, team.size().min(blocks)) };
    // SAFETY: the slices were checked, and each part has its own blocks.
    ThreadMode::VECTORS.spread(team, parts, |part| unsafe {
        plain.unpack(matrix, Partition::among(blocks, parts).get(part), packed, values, adds);
    });
}

impl Placement {
    /// A whole part as `[outputs, inputs]`, with its gates in the canonical order.
    pub(crate) fn canonical(part: WeightRole) -> Self {
        Self { part, start: 0, places: [0, 1, 2, 3].map(Some), transposed: false }
    }

    /// The matrices of a layer that hold some of the part, each with its view of the tensor.
    pub(crate) fn matrices<'l>(
        self,
        shape: &'l LayerShape,
        stages: &'l [Stage],
        peepholes: &'l Option<Matrix>,
    ) -> impl Iterator<Item = (&'l Matrix, PlainLayout)> {
        let Self { part, places, transposed, .. } = self;
        let plain = move |bias, runs, first_gate| {
            let mut places = places;
            places.rotate_left(first_gate);
            PlainLayout { bias, runs, first_gate, places, transposed }
        };
        let in_stages = stages.iter().filter_map(move |stage| {
            let of_gates = |bias| plain(bias, shape.kind.gates(), stage.gates.start);
            match (part, &stage.input) {
                (WeightRole::Input, Some(side)) => Some((&side.matrix, of_gates(false))),
                (WeightRole::InputBias, Some(side)) => Some((&side.matrix, of_gates(true))),
                (WeightRole::Recurrent, Some(_)) => Some((&stage.recurrent, of_gates(false))),
                (WeightRole::RecurrentBias, Some(_)) => Some((&stage.recurrent, of_gates(true))),
                (WeightRole::Projection, None) => Some((&stage.recurrent, plain(false, 1, 0))),
                _ => None,
            }
        });
        let peepholes = peepholes.as_ref().filter(|_| part == WeightRole::Peepholes);
        in_stages.chain(peepholes.map(|matrix| (matrix, plain(true, 3, 0))))
    }
}
