//! Lists of cells that cover every option. Some come with the size of a projection.

use recurra_reference::{Activation, Cell, CellKind, Coupling};

use super::translate::named_cells;

/// The named cells that differ in more than an activation or an attention score.
pub fn structures() -> impl Iterator<Item = Cell> {
    [CellKind::Rnn, CellKind::Lstm, CellKind::Gru, CellKind::AugruLbr].into_iter().map(Cell::new)
}

/// Every activation in every place of every cell.
pub fn activated() -> impl Iterator<Item = (Cell, Option<usize>)> {
    let places = |activation, named: Cell| {
        let gate = (named.kind != CellKind::Rnn).then_some(Cell { gate_activation: activation, ..named });
        let cell = (named.kind == CellKind::Lstm).then_some(Cell { cell_activation: activation, ..named });
        [Some(Cell { candidate_activation: activation, ..named }), gate, cell].into_iter().flatten()
    };
    let cells = Activation::SAMPLES
        .into_iter()
        .flat_map(move |activation| named_cells().into_iter().flat_map(move |named| places(activation, named)));
    cells.map(|cell| (cell, None))
}

/// Every cell with a gate clip.
pub fn clipped() -> impl Iterator<Item = (Cell, Option<usize>)> {
    named_cells().into_iter().map(|cell| (Cell { gate_clip: Some(0.5), ..cell }, None))
}

/// Every mix of the LSTM's options.
pub fn lstm_mixes() -> impl Iterator<Item = (Cell, Option<usize>)> {
    [None, Some(Coupling::ForgetFromInput), Some(Coupling::InputFromForget)].into_iter().flat_map(|coupling| {
        (0..16).map(move |options| {
            let [peepholes, gate_clip, cell_clip, projection] = [1, 2, 4, 8].map(|bit| options & bit != 0);
            let (gate_clip, cell_clip) = (gate_clip.then_some(0.75), cell_clip.then_some(0.375));
            (Cell { peepholes, gate_clip, cell_clip, coupling, ..Cell::new(CellKind::Lstm) }, projection.then_some(6))
        })
    })
}
