//! A layer's weights as a file holds them, with a [`Section`] for each part.
//!
//! Gates are in the canonical order. Parts that the layer does not have are left out:
//!
//! ```text
//! | W | R | projection | input bias | recurrent bias | peepholes |
//! ```

use crate::layer::packed::PackedLayer;
use crate::layer::shape::LayerShape;
use crate::layer::weights::{Placement, WeightRole};
use crate::pack::narrow::Strip;
use crate::pack::stored::{BrokenRule, Section};

const PARTS: [WeightRole; 6] = [
    WeightRole::Input,
    WeightRole::Recurrent,
    WeightRole::Projection,
    WeightRole::InputBias,
    WeightRole::RecurrentBias,
    WeightRole::Peepholes,
];

impl LayerShape {
    /// The bytes that its stored weights take.
    pub fn stored_len(&self) -> usize {
        self.sections().map(|(_, section)| section.len()).sum()
    }

    fn sections(&self) -> impl Iterator<Item = (Placement, Section)> + use<> {
        let (shape, gates) = (*self, self.kind.gates() * self.hidden);
        PARTS.into_iter().filter_map(move |part| {
            let sizes = match part {
                WeightRole::Input => [Some(shape.features()).filter(|&features| features > 0)?, gates],
                WeightRole::Recurrent => [shape.state_size(), gates],
                WeightRole::Projection => [shape.hidden, shape.projection?],
                WeightRole::InputBias | WeightRole::RecurrentBias => [0, gates],
                WeightRole::Peepholes => [0, shape.options.peepholes.then_some(3 * shape.hidden)?],
            };
            Some((Placement::canonical(part), Section::new(shape.arithmetic, sizes)))
        })
    }
}

impl PackedLayer {
    /// Writes its weights.
    ///
    /// # Panics
    /// If there are fewer bytes than [`LayerShape::stored_len`].
    pub fn store(&self, mut bytes: &mut [u8]) {
        for (placement, section) in self.shape.sections() {
            let matrices = placement.matrices(&self.shape, &self.stages, &self.peepholes);
            section.store(matrices.flat_map(|(matrix, plain)| Strip::all(matrix, plain)), &self.packed, &mut bytes);
        }
    }

    /// Takes the weights that [`PackedLayer::store`] wrote. After an error, some of them have been taken.
    ///
    /// # Panics
    /// If there are fewer bytes than [`LayerShape::stored_len`].
    pub fn restore(&mut self, mut bytes: &[u8]) -> Result<(), BrokenRule> {
        let Self { shape, stages, peepholes, packed, .. } = self;
        for (placement, section) in shape.sections() {
            let matrices = placement.matrices(shape, stages, peepholes);
            section.restore(matrices.flat_map(|(matrix, plain)| Strip::all(matrix, plain)), packed, &mut bytes)?;
        }
        self.refresh_training();
        Ok(())
    }
}
