//! The shape of a stack of layers.

use crate::{Cell, CellKind, State};

/// Which way time runs, and how two directions are merged.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// First step to last.
    Forward,
    /// Last step to first, each output staying at its input's position.
    Reverse,
    /// Both, the forward output first.
    Concat,
    /// Both, added.
    Sum,
}

impl Direction {
    /// D, the number of directions.
    pub fn count(self) -> usize {
        match self {
            Self::Forward | Self::Reverse => 1,
            Self::Concat | Self::Sum => 2,
        }
    }
}

/// Where the two directions of a stack meet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stacking {
    /// After every layer, as in PyTorch.
    Merged,
    /// Only at the top, as in oneDNN.
    Independent,
}

/// A stack of layers, without its weights.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Spec {
    /// The cell of every layer.
    pub cell: Cell,
    /// The cell of the second direction, if it differs.
    pub reverse_cell: Option<Cell>,
    /// I, or `None` if the input is already multiplied by W.
    pub input_size: Option<usize>,
    /// H.
    pub hidden_size: usize,
    /// P, if an LSTM's output is projected.
    pub projection: Option<usize>,
    /// L.
    pub layers: usize,
    /// The direction of every layer.
    pub direction: Direction,
    /// Where directions meet.
    pub stacking: Stacking,
}

impl Spec {
    /// One forward layer.
    pub fn new(cell: Cell, input_size: usize, hidden_size: usize) -> Self {
        Self { input_size: Some(input_size), ..Self::premultiplied(cell, hidden_size) }
    }

    /// One forward layer without W.
    pub fn premultiplied(cell: Cell, hidden_size: usize) -> Self {
        Self {
            cell,
            reverse_cell: None,
            input_size: None,
            hidden_size,
            projection: None,
            layers: 1,
            direction: Direction::Forward,
            stacking: Stacking::Merged,
        }
    }

    /// `L·D`: the number of weight sets and of states, indexed by `layer·D + direction`.
    pub fn slots(&self) -> usize {
        self.layers * self.direction.count()
    }

    /// The width of h.
    pub fn state_size(&self) -> usize {
        self.projection.unwrap_or(self.hidden_size)
    }

    /// The width of c, which only an LSTM has.
    pub fn cell_size(&self) -> usize {
        if self.cell.kind == CellKind::Lstm { self.hidden_size } else { 0 }
    }

    /// The width of one input token: I, or `D·G·H` if premultiplied.
    pub fn token_size(&self) -> usize {
        self.input_size.unwrap_or(self.direction.count() * self.cell.kind.gates() * self.hidden_size)
    }

    /// The width of one output token.
    pub fn output_size(&self) -> usize {
        if self.direction == Direction::Concat { 2 * self.state_size() } else { self.state_size() }
    }

    /// The width of the input of a layer's W, if it has one.
    pub fn layer_input_size(&self, layer: usize) -> Option<usize> {
        match (layer, self.stacking) {
            (0, _) => self.input_size,
            (_, Stacking::Merged) => Some(self.output_size()),
            (_, Stacking::Independent) => Some(self.state_size()),
        }
    }

    /// The state of one slot before any input.
    pub fn zero_state(&self) -> State {
        State { hidden: vec![0.0; self.state_size()], cell: vec![0.0; self.cell_size()] }
    }
}
