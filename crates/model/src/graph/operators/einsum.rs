//! Einstein summation, as matrix products.

use recurra_kernels::Reduction;

use super::shape::without;
use super::{ANY, NodeCall, Operator, one};
use crate::graph::ir::{invalid_attribute, required};
use crate::graph::tensor::{Tensor, check_shape, common_shape, permuted};
use crate::graph::trace::Planner;
use crate::{Error, Result};

pub(super) const OPERATORS: &[Operator] = &[one("Einsum", ANY, "equation", einsum)];

/// A letter. The axes of an ellipsis are numbers below all letters, and the last of them is always the same.
type Label = u8;

fn einsum(planner: &mut Planner, call: &NodeCall) -> Result<Tensor> {
    let (equation, operands) = (required("equation", call.node.text("equation"))?.replace(' ', ""), call.all()?);
    let refuse = || invalid_attribute("equation", "one that suits its inputs", format_args!("`{equation}`"));
    let (left, right) = equation.split_once("->").map_or((&equation[..], None), |(left, right)| (left, Some(right)));
    let terms = left
        .split(',')
        .zip(&operands)
        .map(|(term, operand)| labels(term, |letters| operand.rank().checked_sub(letters)));
    let terms: Vec<_> =
        terms.collect::<Option<_>>().filter(|_| left.split(',').count() == operands.len()).ok_or_else(refuse)?;

    let mut all = terms.concat();
    all.sort_unstable();
    // With no right side, the result has the ellipsis and the letters that come once.
    let once = all.chunk_by(|a, b| a == b).filter(|run| run.len() == 1 || run[0] < b'A').map(|run| run[0]).collect();
    all.dedup();
    let spread = all.iter().filter(|&&label| label < b'A').count();
    let wanted = right.map_or(Some(once), |term| labels(term, |_| Some(if term.contains('.') { spread } else { 0 })));
    let place = |label: &Label| all.binary_search(label).ok();
    let order: Vec<_> = wanted.and_then(|wanted| wanted.iter().map(place).collect()).ok_or_else(refuse)?;
    if (0..order.len()).any(|index| order[..index].contains(&order[index])) {
        return Err(refuse());
    }

    let aligned =
        operands.iter().zip(&terms).map(|(operand, term)| align(operand, term, &all)).collect::<Result<Vec<_>>>()?;
    let mut result = aligned[0].clone();
    for (index, next) in aligned.iter().enumerate().skip(1) {
        let is_done =
            |axis: usize| !order.contains(&axis) && aligned[index + 1..].iter().all(|later| later.shape[axis] == 1);
        result = contract(planner, &result, next, is_done)?;
    }
    let summed = Vec::from_iter((0..all.len()).filter(|axis| !order.contains(axis)));
    if summed.iter().any(|&axis| result.shape[axis] != 1) {
        result = planner.reduce(Reduction::Sum, &result, &summed)?;
    }
    Ok(without(&result.permute(&[&order[..], &summed].concat()), &Vec::from_iter(order.len()..all.len())))
}

/// `spread` gives the axes of the ellipsis, from the number of letters.
fn labels(term: &str, spread: impl Fn(usize) -> Option<usize>) -> Option<Vec<Label>> {
    let (before, after) = term.split_once("...").unwrap_or((term, ""));
    let spread = spread(before.len() + after.len()).filter(|&axes| axes == 0 || term.contains('.'))?;
    let is_valid = before.bytes().chain(after.bytes()).all(|letter| letter.is_ascii_alphabetic());
    is_valid.then(|| before.bytes().chain(b'A' - spread as u8..b'A').chain(after.bytes()).collect())
}

/// A view with an axis for each of `all`, of size 1 where the term lacks it. A repeated label takes the diagonal.
fn align(x: &Tensor, term: &[Label], all: &[Label]) -> Result<Tensor> {
    let (mut shape, mut strides) = (Vec::new(), Vec::new());
    for label in all {
        let axes = Vec::from_iter((0..x.rank()).filter(|&axis| term[axis] == *label));
        if axes.iter().any(|&axis| x.shape[axis] != x.shape[axes[0]]) {
            return Err(Error::shape("an operand", "with one size for each letter", &x.shape));
        }
        shape.push(axes.first().map_or(1, |&axis| x.shape[axis]));
        strides.push(permuted(&x.strides, &axes).iter().sum());
    }
    check_shape(&shape)?;
    Ok(x.view(0, shape, strides))
}

/// The product of aligned operands, summed along the axes that both have and that are done with.
fn contract(planner: &mut Planner, a: &Tensor, b: &Tensor, is_done: impl Fn(usize) -> bool) -> Result<Tensor> {
    let mut shape = common_shape([&a.shape[..], &b.shape])?;
    let [mut batch, mut rows, mut sums, mut columns] = [const { Vec::new() }; 4];
    for axis in 0..shape.len() {
        match (a.shape[axis], b.shape[axis]) {
            (_, 1) => rows.push(axis),
            (1, _) => columns.push(axis),
            _ if is_done(axis) => sums.push(axis),
            _ => batch.push(axis),
        }
    }
    let mut matrices = |x: &Tensor, groups: [&[usize]; 3]| {
        planner.reshape(&x.permute(&groups.concat()), &groups.map(|axes| permuted(&x.shape, axes).iter().product()))
    };
    let (left, right) = (matrices(a, [&batch, &rows, &sums])?, matrices(b, [&batch, &sums, &columns])?);
    let product = planner.multiply(&left, &right)?;
    sums.iter().for_each(|&axis| shape[axis] = 1);
    let order = [batch, rows, columns, sums].concat();
    Ok(planner.reshape(&product, &permuted(&shape, &order))?.unpermute(&order))
}
