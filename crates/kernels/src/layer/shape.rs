//! A layer's cell, sizes and number types.

use recurra_cells::{CellKind, Options, PhaseVisitor, Projection};

use crate::arithmetic::Arithmetic;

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
