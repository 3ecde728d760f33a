//! A layer's weights, and their gradients, on the way from and to a framework's tensors.

use crate::float_mode::FlushSubnormals;
use crate::layer::{LayerShape, PackedLayer};
use crate::matrix::Matrix;
use crate::plain::Plain;
use crate::product::Shares;
use crate::stage::Stage;
use crate::strided::Strided;
use crate::team::{Crew, Team};

/// The fewest values that repay moving them on another thread.
const PART_VALUES: usize = 30_000;

/// Some of a layer's weights. Gates count in the canonical order: i f g o, or z r n.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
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
    pub part: Part,
    /// Its first value.
    pub start: usize,
    /// Where each gate comes among the outputs, or `None` if the tensor does not hold it.
    pub places: [Option<usize>; 4],
    /// Whether a matrix is `[inputs, outputs]`, and not `[outputs, inputs]`.
    pub transposed: bool,
}

impl PackedLayer {
    /// Replaces the weights, without allocating. Biases that `tensors` leave out become zero.
    ///
    /// # Panics
    /// If a tensor is too short.
    pub fn pack<'t>(&mut self, tensors: impl Iterator<Item = (Placement, &'t [f32])>) {
        let Self { shape, stages, peepholes, packed, .. } = self;
        stages.iter().flat_map(Stage::matrices).for_each(|matrix| matrix.clear_bias(packed));
        for (placement, values) in tensors {
            for (matrix, plain) in placement.matrices(shape, stages, peepholes) {
                plain.pack(matrix, packed, &values[placement.start..]);
            }
        }
        self.refresh_training();
    }

    /// Writes a part of the weights that were packed, bit for bit.
    ///
    /// # Panics
    /// If the tensor is too short.
    pub fn unpack(&self, placement: Placement, values: &mut [f32]) {
        self.unpack_gradient(&self.packed, placement, values, false, &mut Team::default().crew(1));
    }

    /// Writes or adds a part of `packed`, which is laid out as the weights are.
    ///
    /// # Panics
    /// If a slice is too short.
    pub fn unpack_gradient(
        &self,
        packed: &[f32],
        placement: Placement,
        values: &mut [f32],
        adds: bool,
        crew: &mut Crew,
    ) {
        let _mode = FlushSubnormals::new();
        let values = &mut values[placement.start..];
        for (matrix, plain) in placement.matrices(&self.shape, &self.stages, &self.peepholes) {
            plain.check(matrix, packed, values);
            let (values, blocks) = (Strided::writing(values, 0), matrix.columns.blocks);
            let parts = if plain.bias { 1 } else { (matrix.len() / PART_VALUES).clamp(1, crew.size().min(blocks)) };
            // SAFETY: the slices were checked, and each part has its own blocks.
            crew.spread_flushing(parts, |part| unsafe {
                plain.unpack(matrix, Shares::among(blocks, parts).get(part), packed, values, adds);
            });
        }
    }
}

impl Placement {
    /// The matrices of a layer that hold some of the part, each with its view of the tensor.
    fn matrices<'l>(
        self,
        shape: &'l LayerShape,
        stages: &'l [Stage],
        peepholes: &'l Option<Matrix>,
    ) -> impl Iterator<Item = (&'l Matrix, Plain)> {
        let Self { part, places, transposed, .. } = self;
        let plain = move |bias, runs, first_gate| {
            let mut places = places;
            places.rotate_left(first_gate);
            Plain { bias, runs, places, transposed }
        };
        let in_stages = stages.iter().filter_map(move |stage| {
            let of_gates = |bias| plain(bias, shape.kind.gates(), stage.gates.start);
            match (part, &stage.input) {
                (Part::Input, Some(side)) => Some((&side.matrix, of_gates(false))),
                (Part::InputBias, Some(side)) => Some((&side.matrix, of_gates(true))),
                (Part::Recurrent, Some(_)) => Some((&stage.recurrent, of_gates(false))),
                (Part::RecurrentBias, Some(_)) => Some((&stage.recurrent, of_gates(true))),
                (Part::Projection, None) => Some((&stage.recurrent, plain(false, 1, 0))),
                _ => None,
            }
        });
        let peepholes = peepholes.as_ref().filter(|_| part == Part::Peepholes);
        in_stages.chain(peepholes.map(|matrix| (matrix, plain(true, 3, 0))))
    }
}
