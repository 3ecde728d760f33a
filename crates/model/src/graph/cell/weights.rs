//! Packing the weights that a cell's equations name, once for all of a graph's plans.

use std::ops::Range;
use std::sync::Arc;

use arc_swap::ArcSwap;
use recurra::{Cell, CellKind, Convention, Precision, Rnn, Role, Spec, Weights};
use recurra_kernels::PackedDense;

use super::algebra::{Atom, Columns};
use super::equations::Equations;
use crate::Result;
use crate::array::zeros;
use crate::recurrent::Recurrent;

/// Weights that only a run has could otherwise fill the list without end.
const CAPACITY: usize = 256;

/// A cell, apart from its rows.
#[derive(Clone, PartialEq)]
pub(super) struct Recipe {
    cell: Cell,
    hidden: usize,
    /// There are none if the input is premultiplied.
    inputs: Option<usize>,
    /// Each has its gate and its coefficient.
    terms: Vec<(usize, f32, Term)>,
}

#[derive(Clone, PartialEq)]
enum Term {
    /// Some of a layer's inputs, and the first column that they get in `W`, or else in `R`.
    Weights(Columns, Range<usize>, Option<usize>),
    /// Each says whether it is part of the recurrent bias.
    Bias(Columns, bool),
    Constant(Vec<f32>, bool),
    Peephole(Vec<f32>),
}

/// The cells that have been found, each with the name of its loop. The list is replaced whole, and never locked.
#[derive(Default)]
pub(crate) struct Cells(ArcSwap<Vec<(Recipe, String, Recurrent)>>);

impl Cells {
    /// Those of the loop that has this name.
    pub(crate) fn of_loop(&self, name: &str) -> Vec<Recurrent> {
        self.0.load().iter().filter(|(_, own, _)| own == name).map(|(.., layer)| layer.clone()).collect()
    }

    /// Whether the weights of `layer` are now a cell's.
    pub(crate) fn absorbs(&self, layer: &Arc<PackedDense>) -> bool {
        let has = |(.., term): &(usize, f32, Term)| matches!(term, Term::Weights(Columns(own, _), ..) if Arc::ptr_eq(own, layer));
        self.0.load().iter().any(|(recipe, ..)| recipe.terms.iter().any(has))
    }

    pub(super) fn find_or_pack(&self, recipe: &Recipe, name: &str, precision: &Precision) -> Result<Recurrent> {
        if let Some((.., layer)) = self.0.load().iter().find(|(own, ..)| own == recipe) {
            return Ok(layer.clone());
        }
        let layer = recipe.pack(precision)?;
        self.0.rcu(|all| {
            let is_new = all.len() < CAPACITY && all.iter().all(|(own, ..)| own != recipe);
            Vec::from_iter(all.iter().cloned().chain(is_new.then(|| (recipe.clone(), name.to_owned(), layer.clone()))))
        });
        Ok(layer)
    }
}

impl Recipe {
    /// Also returns the views that make up the cell's input, side by side. `width` gives the columns of each.
    pub(super) fn new(
        equations: Equations,
        hidden: usize,
        width: impl Fn(usize) -> usize,
    ) -> Option<(Self, Vec<usize>)> {
        let (mut multiplied, mut given, mut terms, gates) = (Vec::new(), Vec::new(), Vec::new(), equations.gates.len());
        for (index, gate) in equations.gates.into_iter().enumerate() {
            terms.extend(gate.peephole.map(|values| (index, 1.0, Term::Peephole(values))));
            for (atom, coefficient, is_recurrent) in gate.terms {
                let term = match atom {
                    Atom::Given(view) if coefficient == 1.0 && given.len() == index => {
                        given.push(view);
                        continue;
                    }
                    Atom::FromInput(columns, first, view) => {
                        multiplied.extend((!multiplied.contains(&view)).then_some(view));
                        let start =
                            multiplied.iter().take_while(|&&other| other != view).map(|&other| width(other)).sum();
                        Term::Weights(columns, first..first + width(view), Some(start))
                    }
                    Atom::FromState(columns, first, _) => Term::Weights(columns, first..first + hidden, None),
                    Atom::Bias(columns) => Term::Bias(columns, is_recurrent),
                    Atom::Constant(values) => Term::Constant(values, is_recurrent),
                    _ => return None,
                };
                terms.push((index, coefficient, term));
            }
        }
        let (inputs, views) = match (multiplied.is_empty(), given.len()) {
            (false, 0) => (Some(multiplied.iter().map(|&view| width(view)).sum()), multiplied),
            (true, count) if count == gates => (None, given),
            _ => return None,
        };
        // Without a recurrent product, the gates would only be pointwise.
        let recurs = terms.iter().any(|(.., term)| matches!(term, Term::Weights(_, _, None)));
        recurs.then_some((Self { cell: equations.cell, hidden, inputs, terms }, views))
    }

    fn pack(&self, precision: &Precision) -> Result<Recurrent> {
        let Self { cell, hidden, inputs, .. } = *self;
        let (units, width) = (cell.kind().gates() * hidden, inputs.unwrap_or(0));
        let [mut w, mut r, mut bias, mut peepholes] =
            [zeros(&[units, width])?, zeros(&[units, hidden])?, zeros(&[2, units])?, zeros(&[3, hidden])?];
        let mut unpacked: Vec<(Arc<PackedDense>, [Vec<f32>; 2])> = Vec::new();
        for &(gate, coefficient, ref term) in &self.terms {
            let add =
                |to: &mut [f32], from: &[f32]| to.iter_mut().zip(from).for_each(|(to, from)| *to += coefficient * from);
            let side = |is_recurrent: bool| usize::from(is_recurrent) * units + gate * hidden;
            match term {
                Term::Constant(values, is_recurrent) => add(&mut bias[side(*is_recurrent)..], values),
                Term::Peephole(values) => add(&mut peepholes[gate * hidden..], values),
                Term::Bias(Columns(layer, column), is_recurrent) => {
                    add(&mut bias[side(*is_recurrent)..], &unpack(&mut unpacked, layer)?[1][*column..][..hidden]);
                }
                Term::Weights(Columns(layer, column), range, start) => {
                    let (to, stride) = if start.is_some() { (&mut w, width) } else { (&mut r, hidden) };
                    let rows = unpack(&mut unpacked, layer)?[0].chunks_exact(layer.inputs()).skip(*column).take(hidden);
                    for (unit, row) in (gate * hidden..).zip(rows) {
                        add(&mut to[unit * stride + start.unwrap_or(0)..], &row[range.clone()]);
                    }
                }
            }
        }
        let spec = inputs.map_or(Spec::premultiplied(cell, hidden), |inputs| Spec::new(cell, inputs, hidden));
        let tensors = [
            (Role::Input, w, inputs.is_some()),
            (Role::Recurrent, r, true),
            (Role::Bias, bias, true),
            (Role::Peephole, peepholes, cell.has_peepholes()),
        ];
        let tensors = tensors.into_iter().filter(|&(.., is_there)| is_there);
        let weights = tensors.fold(Weights::new(Convention::Onnx), |all, (role, values, _)| all.with(role, values));
        let biases = if cell.kind() == CellKind::GruLbr { 2 * units } else { units }
            + if cell.has_peepholes() { 3 * hidden } else { 0 };
        Ok(Recurrent::new(Rnn::with_options(&spec, &weights, precision.clone())?, biases))
    }
}

/// A layer's weights and its bias, which are added to those that are `known`.
fn unpack<'a>(
    known: &'a mut Vec<(Arc<PackedDense>, [Vec<f32>; 2])>,
    layer: &Arc<PackedDense>,
) -> Result<&'a [Vec<f32>; 2]> {
    let index = known.iter().position(|(other, _)| Arc::ptr_eq(other, layer)).unwrap_or(known.len());
    if index == known.len() {
        let (mut weights, mut bias) = (zeros(&[layer.outputs(), layer.inputs()])?, zeros(&[layer.outputs()])?);
        layer.unpack(&mut weights, &mut bias);
        known.push((layer.clone(), [weights, bias]));
    }
    Ok(&known[index].1)
}
