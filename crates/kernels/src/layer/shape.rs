//! A layer's cell, sizes and number types.

use recurra_cells::{Backward, CellKind, CellVisitor, Options, Phase, Projection, Uses};

use crate::arithmetic::Arithmetic;
use crate::gates::forward::MAX_GATES;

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
    ///
    /// # Panics
    /// If a phase would use something that this layer does not have.
    pub fn visit_phases(&self, visitor: &mut impl PhaseVisitor) {
        self.kind.visit(CheckedPhases { shape: self, visitor });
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

/// Receives each phase of a layer as a type. There are at most two.
pub trait PhaseVisitor {
    /// Called for each, in order.
    fn phase<P: Backward>(&mut self);
}

/// The kernels size their operands by the layer's shape, and address them as each phase declares. This checks that the
/// two agree, so that no mistake in the equations can reach outside an operand.
struct CheckedPhases<'a, V> {
    shape: &'a LayerShape,
    visitor: &'a mut V,
}

impl<V: PhaseVisitor> CheckedPhases<'_, V> {
    fn show<P: Backward>(&mut self) {
        const { assert!(P::USES.input && P::GATES.start < P::GATES.end && P::GATES.end <= MAX_GATES) };
        assert!(!P::USES.attention || self.shape.kind.has_attention(), "the cell is given no attention");
        assert!(!P::USES.hidden || self.shape.projection.is_none(), "a projected `h` has other units than the gates");
        self.visitor.phase::<P>();
    }
}

impl<V: PhaseVisitor> CellVisitor for CheckedPhases<'_, V> {
    fn one_phase<P: Backward>(mut self) {
        assert_eq!(P::GATES, 0..self.shape.kind.gates());
        self.show::<P>();
        if self.shape.projection.is_some() {
            const {
                let Uses { input, hidden, carry, peepholes, attention } = Projection::USES;
                assert!(!(input || hidden || carry || peepholes || attention), "it has units of its own");
            };
            self.visitor.phase::<Projection>();
        }
    }

    fn two_phases<First: Backward, Second: Backward>(mut self) {
        const { assert!(First::GATES.end == Second::GATES.start) };
        assert_eq!(First::GATES.start..Second::GATES.end, 0..self.shape.kind.gates());
        assert!(self.shape.projection.is_none(), "a projection would be a third phase");
        self.show::<First>();
        self.show::<Second>();
    }
}
