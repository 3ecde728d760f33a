//! The equations of the stock cells, as patterns over [polynomials](super::algebra).

use recurra::{Activation, Cell};

use super::algebra::{Atom, Polynomial, Reader};

/// A cell's options and its gates, in ONNX's order.
#[derive(Clone, PartialEq)]
pub(super) struct Equations {
    pub(super) cell: Cell,
    pub(super) gates: Vec<Gate>,
}

/// The argument of a gate's function.
#[derive(Clone, Default, PartialEq)]
pub(super) struct Gate {
    /// Each atom has its coefficient, and whether it is on the recurrent side, where a reset gate may scale it.
    pub(super) terms: Vec<(Atom, f32, bool)>,
    pub(super) peephole: Option<Vec<f32>>,
}

impl Reader<'_> {
    fn function(&self, atom: usize) -> Option<(Activation, &Polynomial)> {
        if let Atom::Function(function, argument) = &self.atoms[atom] { Some((*function, argument)) } else { None }
    }

    /// The functions in the terms of `sum`, once each.
    fn functions(&self, sum: &Polynomial) -> Vec<usize> {
        let is_used = |atom: &usize| self.function(*atom).is_some() && sum.0.keys().any(|atoms| atoms.contains(atom));
        (0..self.atoms.len()).filter(is_used).collect()
    }

    fn state(&self, kind: usize) -> Option<usize> {
        self.atoms.iter().position(|atom| *atom == Atom::State(kind))
    }

    /// `sum` as `W x + R v + b`, where `v` is `recurrent`, and with `p * seen` if that is given.
    fn gate(&self, sum: &Polynomial, recurrent: &Polynomial, seen: Option<&Polynomial>) -> Option<Gate> {
        let (mut gate, mut rest) = (Gate::default(), Polynomial::default());
        for (atoms, &coefficient) in &sum.0 {
            let atom = match atoms[..] {
                [] => Atom::Constant(vec![1.0; self.hidden]),
                [atom] => self.atoms[atom].clone(),
                _ => Atom::State(0),
            };
            match &atom {
                Atom::FromState(.., operand) if operand != recurrent => return None,
                Atom::State(_) | Atom::Function(..) => rest = rest.plus(1.0, &Polynomial::term(atoms, coefficient)),
                _ => gate.terms.push((atom, coefficient, false)),
            }
        }
        if let Some(atoms) = rest.0.keys().next() {
            let weights = atoms.iter().find_map(|&atom| {
                if let Atom::Constant(values) = &self.atoms[atom] { Some((atom, values)) } else { None }
            });
            let ((factor, values), terms) = (weights?, seen?.0.iter());
            let expected = terms.fold(Polynomial::default(), |sum, (atoms, &by)| {
                sum.plus(by, &Polynomial::term(&[atoms, &[factor][..]].concat(), 1.0))
            });
            gate.peephole = Some(Some(values.clone()).filter(|_| rest == expected)?);
        }
        Some(gate)
    }

    /// The cell whose next states are `next`: `h`, and perhaps `c`.
    pub(super) fn equations(&self, next: &[Polynomial]) -> Option<Equations> {
        let h = self.state(0)?;
        match (next, &self.functions(&next[0])[..]) {
            ([next], &[only]) if *next == Polynomial::term(&[only], 1.0) => {
                let (function, argument) = self.function(only)?;
                Some(Equations {
                    cell: Cell::rnn(function),
                    gates: vec![self.gate(argument, &Polynomial::term(&[h], 1.0), None)?],
                })
            }
            ([next], functions @ ([_] | [_, _])) => functions.iter().find_map(|&z| self.gru(next, h, z)),
            ([next, cell], &[a, b]) if *next == Polynomial::term(&[a, b], 1.0) => {
                self.lstm(cell, h, [a, b]).or_else(|| self.lstm(cell, h, [b, a]))
            }
            _ => None,
        }
    }

    /// `h' = z h + (1 - z) n`, where `n` has `r (R h + b)` or `R (r h)`.
    fn gru(&self, next: &Polynomial, h: usize, z: usize) -> Option<Equations> {
        let (term, state, (gate, update)) = (Polynomial::term, Polynomial::term(&[h], 1.0), self.function(z)?);
        // `next = shut + z slope`.
        let [slope, shut] = split(next, z);
        let open = shut.clone().plus(1.0, &slope);
        let (update, n) = match gate {
            _ if open == state => (update.clone(), shut),
            // Some papers give `z` to the candidate, and 1 - σ(a) = σ(-a).
            Activation::Sigmoid if shut == state => (Polynomial::default().plus(-1.0, update), open),
            _ => return None,
        };
        let (candidate, argument) = match self.functions(&slope)[..] {
            ref functions if functions.contains(&z) => return None,
            [only] if n == term(&[only], 1.0) => self.function(only)?,
            _ => (Activation::Identity, &n),
        };
        let (cell, r, last) = if let [r] = self.functions(argument)[..] {
            let [inner, outer] = split(argument, r);
            let (mut last, inner) =
                (self.gate(&outer, &Polynomial::default(), None)?, self.gate(&inner, &state, None)?);
            if inner.terms.iter().any(|(atom, ..)| matches!(atom, Atom::Given(_) | Atom::FromInput(..))) {
                return None;
            }
            last.terms.extend(inner.terms.into_iter().map(|(atom, coefficient, _)| (atom, coefficient, true)));
            (Cell::gru_lbr(), r, last)
        } else {
            let operand =
                |&atom: &usize| if let Atom::FromState(.., operand) = &self.atoms[atom] { Some(operand) } else { None };
            let r = *self.functions(argument.0.keys().flatten().find_map(operand)?).first()?;
            (Cell::gru(), r, self.gate(argument, &term(&[r, h], 1.0), None)?)
        };
        let (_, reset) = self.function(r).filter(|(function, _)| *function == gate)?;
        let gates = vec![self.gate(&update, &state, None)?, self.gate(reset, &state, None)?, last];
        Some(Equations { cell: cell.with_gate_activation(gate).with_candidate_activation(candidate), gates })
    }

    /// `c' = f c + i g` and `h' = o k(c')`.
    fn lstm(&self, next: &Polynomial, h: usize, [o, k]: [usize; 2]) -> Option<Equations> {
        let ((gate, _), (squash, _)) = (self.function(o)?, self.function(k).filter(|(_, argument)| *argument == next)?);
        let (c, term) = (self.state(1)?, Polynomial::term);
        let &[x, y, z] = &self.functions(next)[..] else { return None };
        let is_gate = |atom| self.function(atom).is_some_and(|(function, _)| function == gate);
        let orders = [[x, y, z], [x, z, y], [y, x, z], [y, z, x], [z, x, y], [z, y, x]].into_iter();
        let mut orders = orders.filter(|&[f, i, g]| {
            is_gate(f) && is_gate(i) && *next == term(&[f, c], 1.0).plus(1.0, &term(&[i, g], 1.0))
        });
        orders.find_map(|[f, i, g]| {
            let (state, old) = (term(&[h], 1.0), term(&[c], 1.0));
            let gates = [(i, Some(&old)), (o, Some(next)), (f, Some(&old)), (g, None)].into_iter();
            let gates = gates
                .map(|(atom, seen)| self.gate(self.function(atom)?.1, &state, seen))
                .collect::<Option<Vec<_>>>()?;
            let cell = Cell::lstm()
                .with_gate_activation(gate)
                .with_candidate_activation(self.function(g)?.0)
                .with_cell_activation(squash);
            let has_peepholes = gates.iter().any(|gate| gate.peephole.is_some());
            Some(Equations { cell: if has_peepholes { cell.with_peepholes() } else { cell }, gates })
        })
    }
}

/// The `a` and the `b` of `sum = a atom + b`, where `b` lacks that atom.
fn split(sum: &Polynomial, atom: usize) -> [Polynomial; 2] {
    let mut parts: [Polynomial; 2] = Default::default();
    for (atoms, &coefficient) in &sum.0 {
        let mut others = atoms.clone();
        let place = atoms.iter().position(|&own| own == atom).map(|place| others.remove(place));
        let part = &mut parts[usize::from(place.is_none())];
        *part = std::mem::take(part).plus(1.0, &Polynomial::term(&others, coefficient));
    }
    parts
}
