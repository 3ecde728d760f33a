//! The description of a stack of layers.

use std::fmt;
use std::str::FromStr;

use recurra_kernels::{Arithmetic, LayerInput, LayerShape};

use crate::error::{Error, Result, find_named, volume};
use crate::spec::cell::Cell;

const MAX_SIZE: usize = 1 << 24;
const MAX_LAYERS: usize = 1 << 16;
/// Leaves room for padding and for sizes in bytes, so that no arithmetic on a checked spec overflows.
const MAX_WEIGHTS: u128 = (usize::MAX / 32) as u128;

/// Which way a stack runs through time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Direction {
    /// From each row's first token to its last.
    #[default]
    Forward,
    /// From each row's last real token to its first. Outputs stay at their own tokens' places.
    Reverse,
    /// Both ways, with the forward output followed by the reverse one.
    Concat,
    /// Both ways, with the two outputs added.
    Sum,
}

impl Direction {
    /// `D`: 1 or 2.
    pub const fn count(self) -> usize {
        match self {
            Self::Forward | Self::Reverse => 1,
            Self::Concat | Self::Sum => 2,
        }
    }
}

impl fmt::Display for Direction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Forward => "forward",
            Self::Reverse => "reverse",
            Self::Concat => "concat",
            Self::Sum => "sum",
        })
    }
}

/// Reads the name that it displays, in any case.
impl FromStr for Direction {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        find_named("the direction", &[Self::Forward, Self::Reverse, Self::Concat, Self::Sum], text)
    }
}

/// Where the two directions of a stack meet.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Stacking {
    /// After every layer, as in PyTorch.
    #[default]
    Merged,
    /// Only at the top, as in oneDNN.
    Independent,
}

/// A stack of recurrent layers, without its weights. It is checked when it is used.
///
/// Each direction of each layer is a *slot*. Weights and states list the slots in the order `layer * D + direction`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Spec {
    cell: Cell,
    reverse_cell: Option<Cell>,
    /// `None` if the input is premultiplied.
    features: Option<usize>,
    hidden: usize,
    projection: Option<usize>,
    layers: usize,
    direction: Direction,
    stacking: Stacking,
}

impl Spec {
    /// One forward layer.
    pub const fn new(cell: Cell, input_size: usize, hidden_size: usize) -> Self {
        Self { features: Some(input_size), ..Self::premultiplied(cell, hidden_size) }
    }

    /// One forward layer with no `W`, whose input is already `W x`. A token is `[D, G, H]`, with the gates in the order
    /// of the weights' [`Convention`](crate::Convention). Any further layers have a `W` as usual.
    pub const fn premultiplied(cell: Cell, hidden_size: usize) -> Self {
        Self {
            cell,
            reverse_cell: None,
            features: None,
            hidden: hidden_size,
            projection: None,
            layers: 1,
            direction: Direction::Forward,
            stacking: Stacking::Merged,
        }
    }

    /// Sets the number of layers.
    #[must_use]
    pub const fn with_layers(self, layers: usize) -> Self {
        Self { layers, ..self }
    }

    /// Sets the direction.
    #[must_use]
    pub const fn with_direction(self, direction: Direction) -> Self {
        Self { direction, ..self }
    }

    /// Sets where two directions meet.
    #[must_use]
    pub const fn with_stacking(self, stacking: Stacking) -> Self {
        Self { stacking, ..self }
    }

    /// Has an LSTM multiply each `h` by a matrix, which leaves `size` values.
    #[must_use]
    pub const fn with_projection(self, size: usize) -> Self {
        Self { projection: Some(size), ..self }
    }

    /// Gives the second of two directions its own activations, clips or coupling, as ONNX allows.
    #[must_use]
    pub const fn with_reverse_cell(self, cell: Cell) -> Self {
        Self { reverse_cell: Some(cell), ..self }
    }

    /// The cell.
    pub const fn cell(&self) -> Cell {
        self.cell
    }

    /// The second direction's cell, if it has its own.
    pub const fn reverse_cell(&self) -> Option<Cell> {
        self.reverse_cell
    }

    /// `I`, which is `D G H` for premultiplied input.
    pub fn input_size(&self) -> usize {
        self.features.unwrap_or_else(|| volume(&[self.direction.count(), self.cell.kind().gates(), self.hidden]))
    }

    /// Whether the input is already multiplied by `W`.
    pub const fn is_premultiplied(&self) -> bool {
        self.features.is_none()
    }

    /// `H`.
    pub const fn hidden_size(&self) -> usize {
        self.hidden
    }

    /// The size of the projection, if there is one.
    pub const fn projection(&self) -> Option<usize> {
        self.projection
    }

    /// `P`: the values in one slot's `h`.
    pub fn state_size(&self) -> usize {
        self.projection.unwrap_or(self.hidden)
    }

    /// The values in a token of output: `2 P` for [`Direction::Concat`], and otherwise `P`.
    pub fn output_size(&self) -> usize {
        self.state_size().saturating_mul(if self.direction == Direction::Concat { 2 } else { 1 })
    }

    /// `L`.
    pub const fn layers(&self) -> usize {
        self.layers
    }

    /// The direction.
    pub const fn direction(&self) -> Direction {
        self.direction
    }

    /// Where two directions meet.
    pub const fn stacking(&self) -> Stacking {
        self.stacking
    }

    pub(crate) fn slots(&self) -> usize {
        self.layers * self.direction.count()
    }

    /// The values in one slot's `c`.
    pub(crate) fn cell_size(&self) -> usize {
        if self.cell.kind().has_cell_state() { self.hidden } else { 0 }
    }

    /// Whether a layer reads both directions of the one below.
    pub(crate) fn merges_layers(&self) -> bool {
        self.direction.count() == 2 && self.stacking == Stacking::Merged
    }

    /// The layers that a pass takes tokens through before it has seen all steps.
    pub(crate) fn pass_layers(&self) -> usize {
        if self.merges_layers() { 1 } else { self.layers }
    }

    /// Whether the first or second `direction` runs from the end.
    pub(crate) fn is_reverse(&self, direction: usize) -> bool {
        direction == 1 || self.direction == Direction::Reverse
    }

    /// Where what `direction` reads starts in a token of input.
    pub(crate) fn input_column(&self, direction: usize) -> usize {
        if self.is_premultiplied() { direction * self.cell.kind().gates() * self.hidden } else { 0 }
    }

    /// Where what `direction` writes starts in a token of output.
    pub(crate) fn output_column(&self, direction: usize) -> usize {
        if self.direction == Direction::Concat { direction * self.state_size() } else { 0 }
    }

    /// Columns of `W` in `layer`, if it has one.
    pub(crate) fn features(&self, layer: usize) -> Option<usize> {
        match layer {
            0 => self.features,
            _ if self.merges_layers() => Some(self.output_size()),
            _ => Some(self.state_size()),
        }
    }

    /// The most inputs of any matrix.
    pub(crate) fn depth(&self) -> usize {
        let features = self.features(0).max(self.features(self.layers - 1));
        features.unwrap_or(0).max(self.state_size()).max(self.hidden)
    }

    /// `places` are those of the gates in premultiplied input.
    pub(crate) fn shape(&self, slot: usize, places: [usize; 4], arithmetic: Arithmetic) -> LayerShape {
        let (layer, second) = (slot / self.direction.count(), slot % self.direction.count() == 1);
        let cell = self.reverse_cell.filter(|_| second).unwrap_or(self.cell);
        let premultiplied = LayerInput::Premultiplied { places };
        let input = self.features(layer).map_or(premultiplied, LayerInput::Features);
        LayerShape {
            kind: cell.kind(),
            options: cell.options,
            input,
            hidden: self.hidden,
            projection: self.projection,
            arithmetic,
        }
    }

    pub(crate) fn check(&self) -> Result<()> {
        self.cell.check()?;
        if let Some(reverse) = self.reverse_cell {
            reverse.check()?;
            if self.direction.count() == 1 {
                return Err(Error::unsupported("a reverse cell", "the stack has only one direction"));
            }
            if (reverse.kind(), reverse.options.peepholes) != (self.cell.kind(), self.cell.options.peepholes) {
                return Err(Error::invalid("the reverse cell", format!("the weights of {}", self.cell), reverse));
            }
        }
        if self.projection.is_some() && !self.cell.kind().has_cell_state() {
            return Err(Error::unsupported(
                "a projection",
                format!("only an LSTM has one, and the cell is {}", self.cell),
            ));
        }
        for (what, size, limit) in [
            ("the input size", self.features, MAX_SIZE),
            ("the hidden size", Some(self.hidden), MAX_SIZE),
            ("the projection size", self.projection, MAX_SIZE),
            ("the number of layers", Some(self.layers), MAX_LAYERS),
        ] {
            if let Some(size) = size.filter(|size| !(1..=limit).contains(size)) {
                return Err(Error::invalid(what, format_args!("1 to {limit}"), size));
            }
        }
        let depth = self.features(0).max(self.features(1)).unwrap_or(0) + 2 * self.state_size();
        let weights = [self.slots(), self.cell.kind().gates() * self.hidden, depth].map(|size| size as u128);
        if weights.iter().product::<u128>() > MAX_WEIGHTS {
            return Err(Error::OutOfMemory { bytes: usize::MAX });
        }
        Ok(())
    }
}
