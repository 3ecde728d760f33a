//! A cell and its options.

use std::fmt;
use std::str::FromStr;

use recurra_cells::{Activation, CellKind, Coupling, Options};

use crate::error::{Error, Result};

/// The equations of one step. An option that its kind does not have is refused when the cell is used.
///
/// Below, `σ`, `φ` and `ψ` are the gate, candidate and cell activations, and `[k]` is `W_k x + b_k + R_k h + b'_k`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Cell {
    kind: CellKind,
    pub(crate) options: Options,
    /// An option that was set although the kind does not have it.
    misplaced: Option<&'static str>,
}

impl Cell {
    /// The cells that have a name of their own, which [`FromStr`] reads and [`Display`](fmt::Display) writes.
    pub const NAMED: &[(&str, Self)] = &[
        ("lstm", Self::lstm()),
        ("gru", Self::gru()),
        ("gru-lbr", Self::gru_lbr()),
        ("augru", Self::augru()),
        ("augru-lbr", Self::augru_lbr()),
        ("rnn-tanh", Self::rnn(Activation::Tanh)),
        ("rnn-relu", Self::rnn(Activation::Relu)),
        ("rnn-sigmoid", Self::rnn(Activation::Sigmoid)),
    ];

    const fn new(kind: CellKind) -> Self {
        Self { kind, options: Options::STANDARD, misplaced: None }
    }

    /// `h' = activation(W x + b + R h + b')`.
    pub const fn rnn(activation: Activation) -> Self {
        Self::new(CellKind::Rnn).with_candidate_activation(activation)
    }

    /// `c' = σ[f] c + σ[i] φ[g]` and `h' = σ[o] ψ(c')`.
    pub const fn lstm() -> Self {
        Self::new(CellKind::Lstm)
    }

    /// `h' = z h + (1 - z) n`, where `z = σ[z]`, `r = σ[r]` and `n = φ(W x + b + R (r h) + b')`. This is the default in
    /// ONNX, oneDNN and OpenVINO.
    pub const fn gru() -> Self {
        Self::new(CellKind::Gru)
    }

    /// The linear-before-reset GRU of PyTorch and Keras, in which `n = φ(W x + b + r (R h + b'))`.
    pub const fn gru_lbr() -> Self {
        Self::new(CellKind::GruLbr)
    }

    /// [`Cell::gru`] with `z = (1 - a) σ[z]`, where `a` is the token's [attention](crate::Batch::with_attention).
    pub const fn augru() -> Self {
        Self::new(CellKind::Augru)
    }

    /// [`Cell::gru_lbr`] with `z = (1 - a) σ[z]`, where `a` is the token's [attention](crate::Batch::with_attention).
    pub const fn augru_lbr() -> Self {
        Self::new(CellKind::AugruLbr)
    }

    /// Replaces `σ`, the sigmoid. A plain RNN has no gates.
    #[must_use]
    pub const fn with_gate_activation(mut self, activation: Activation) -> Self {
        self.options.gate = activation;
        self.only_if(!matches!(self.kind, CellKind::Rnn), "a gate activation")
    }

    /// Replaces `φ`, the hyperbolic tangent, or a plain RNN's activation.
    #[must_use]
    pub const fn with_candidate_activation(mut self, activation: Activation) -> Self {
        self.options.candidate = activation;
        self
    }

    /// Replaces an LSTM's `ψ`, the hyperbolic tangent.
    #[must_use]
    pub const fn with_cell_activation(mut self, activation: Activation) -> Self {
        self.options.cell = activation;
        self.only_if(self.kind.has_cell_state(), "a cell activation")
    }

    /// Limits the arguments of `σ` and `φ` to `±bound`, as ONNX's `clip` does.
    #[must_use]
    pub const fn with_gate_clip(mut self, bound: f32) -> Self {
        self.options.gate_clip = Some(bound);
        self
    }

    /// Limits an LSTM's `c'` to `±bound`.
    #[must_use]
    pub const fn with_cell_clip(mut self, bound: f32) -> Self {
        self.options.cell_clip = Some(bound);
        self.only_if(self.kind.has_cell_state(), "a cell clip")
    }

    /// Adds `p_i c`, `p_f c` and `p_o c'` to the arguments of an LSTM's gates.
    #[must_use]
    pub const fn with_peepholes(mut self) -> Self {
        self.options.peepholes = true;
        self.only_if(self.kind.has_cell_state(), "a peephole")
    }

    /// Ties an LSTM's input and forget gates, so that they sum to one.
    #[must_use]
    pub const fn with_coupling(mut self, coupling: Coupling) -> Self {
        self.options.coupling = Some(coupling);
        self.only_if(self.kind.has_cell_state(), "gate coupling")
    }

    const fn only_if(mut self, applies: bool, option: &'static str) -> Self {
        if !applies {
            self.misplaced = Some(option);
        }
        self
    }

    /// Its equations, apart from its options.
    pub const fn kind(&self) -> CellKind {
        self.kind
    }

    /// `σ`.
    pub const fn gate_activation(&self) -> Activation {
        self.options.gate
    }

    /// `φ`, or a plain RNN's activation.
    pub const fn candidate_activation(&self) -> Activation {
        self.options.candidate
    }

    /// `ψ`.
    pub const fn cell_activation(&self) -> Activation {
        self.options.cell
    }

    /// The bound on the arguments of `σ` and `φ`, if there is one.
    pub const fn gate_clip(&self) -> Option<f32> {
        self.options.gate_clip
    }

    /// The bound on `c'`, if there is one.
    pub const fn cell_clip(&self) -> Option<f32> {
        self.options.cell_clip
    }

    /// Whether it has peepholes.
    pub const fn has_peepholes(&self) -> bool {
        self.options.peepholes
    }

    /// How its input and forget gates are tied, if they are.
    pub const fn coupling(&self) -> Option<Coupling> {
        self.options.coupling
    }

    pub(crate) fn check(&self) -> Result<()> {
        if let Some(option) = self.misplaced {
            return Err(Error::unsupported(option, format!("{} cells have none", self.name())));
        }
        if self.options != Options::STANDARD && !recurra_kernels::HAS_ALL_FUNCTIONS {
            return Err(Error::left_out(format_args!("the cell {self}"), "all-functions"));
        }
        let Options { gate, candidate, cell, gate_clip, cell_clip, .. } = self.options;
        check_activation("the gate activation", gate)?;
        check_activation("the candidate activation", candidate)?;
        check_activation("the cell activation", cell)?;
        for (what, bound) in [("the gate clip", gate_clip), ("the cell clip", cell_clip)] {
            if let Some(bound) = bound.filter(|&bound| bound <= 0.0 || bound.is_nan()) {
                return Err(Error::invalid(what, "a positive bound", bound));
            }
        }
        Ok(())
    }

    /// Refuses `what`, which only an AUGRU has, unless this is one.
    pub(crate) fn check_attention(&self, what: &str) -> Result<()> {
        if self.kind.has_attention() {
            Ok(())
        } else {
            Err(Error::unsupported(what, format!("the cell is {self}, not an AUGRU")))
        }
    }

    /// The named cell that this one varies.
    fn base(&self) -> &'static (&'static str, Self) {
        let of_kind = || Self::NAMED.iter().filter(|(_, named)| named.kind == self.kind);
        let closest = of_kind().find(|(_, named)| named.options.candidate == self.options.candidate);
        closest.or_else(|| of_kind().next()).expect("every kind has a name")
    }

    fn name(&self) -> &'static str {
        match self.base() {
            (_, base) if self.kind == CellKind::Rnn && base.options.candidate != self.options.candidate => "rnn",
            (name, _) => name,
        }
    }
}

pub(crate) fn check_activation(what: &str, activation: Activation) -> Result<()> {
    if activation.is_finite() {
        Ok(())
    } else {
        Err(Error::invalid(what, "finite parameters", format!("{activation:?}")))
    }
}

/// Its name, then any options in brackets.
impl fmt::Display for Cell {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (own, base) = (self.options, self.base().1.options);
        let changed = |what, own: Activation, base| (own != base).then(|| format!("{what} {own:?}"));
        let options = [
            changed("gates", own.gate, base.gate),
            changed(if self.kind == CellKind::Rnn { "activation" } else { "candidate" }, own.candidate, base.candidate),
            changed("cell", own.cell, base.cell),
            own.gate_clip.map(|bound| format!("gate clip {bound}")),
            own.cell_clip.map(|bound| format!("cell clip {bound}")),
            own.peepholes.then(|| "peepholes".to_owned()),
            own.coupling.map(|coupling| format!("{coupling:?}")),
        ];
        let options: Vec<_> = options.into_iter().flatten().collect();
        if options.is_empty() {
            f.pad(self.name())
        } else {
            f.pad(&format!("{} ({})", self.name(), options.join(", ")))
        }
    }
}

impl FromStr for Cell {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::NAMED.iter().find(|(name, _)| name.eq_ignore_ascii_case(text)).map(|&(_, cell)| cell).ok_or_else(|| {
            let names: Vec<_> = Self::NAMED.iter().map(|&(name, _)| name).collect();
            Error::invalid("the cell", format!("one of {}", names.join(", ")), format!("{text:?}"))
        })
    }
}
