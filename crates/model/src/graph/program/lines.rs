//! Finding chains of large ops that can take their results a few *lines* at a time.
//!
//! A line is one place along the leading outer axes, such as a row of an image. An op joins the chain of its readers if
//! each line of theirs needs only that line of its result. A convolution, its residual, its activation and the pooling
//! after it then pass a [band](super::bands) of lines through the cache, and threads take different bands.

use std::collections::BinaryHeap;

use foldhash::HashMap;
use recurra_kernels::LINE;

use super::bands::Chain;
use crate::graph::dims::Dims;
use crate::graph::op::{Flow, Kind, Op};
use crate::graph::tensor::{Tensor, Variable, gcd};

/// No chain ends with an op of fewer values.
const LEAST_VALUES: usize = 1 << 12;
/// The operations in a chain that repay that.
const LEAST_WORK: u64 = 1 << 20;
/// An op does not join a chain if they would share fewer lines than this, and fewer than either has.
const LEAST_LINES: usize = 8;

/// Replaces each chain of a flow without state by one op.
pub(super) fn chain(flow: &mut Flow) {
    let large = Vec::from_iter((0..flow.ops.len()).rev().filter(|&index| is_large(&flow.ops[index])));
    if large.is_empty() {
        return;
    }
    let most = flow.ops.iter().map(most_lines).collect();
    let mut uses = HashMap::<Variable, usize>::default();
    flow.reads().filter_map(Tensor::as_variable).for_each(|variable| *uses.entry(variable).or_default() += 1);
    let makers =
        HashMap::from_iter(flow.ops.iter().enumerate().flat_map(|(at, op)| op.results().map(move |own| (own, at))));
    let mut search = Search { ops: flow.ops.drain(..).map(Some).collect(), most, uses, makers };
    for last in large {
        let Some((members, lines)) = search.members(last) else { continue };
        let ops = Vec::from_iter(members.iter().rev().filter_map(|&member| search.ops[member].take()));
        search.ops[last] = Some(cut(&ops, lines).into_op());
    }
    flow.ops.extend(search.ops.into_iter().flatten());
}

struct Search {
    /// Those that have joined a later one's chain are gone.
    ops: Vec<Option<Op>>,
    /// What [`most_lines`] gives for each.
    most: Vec<usize>,
    uses: HashMap<Variable, usize>,
    makers: HashMap<Variable, usize>,
}

impl Search {
    /// The ops of the chain that ends with `last`, from that one back, and its lines. No other result leaves it.
    fn members(&self, last: usize) -> Option<(Vec<usize>, usize)> {
        let (mut members, mut lines, mut work) = (Vec::new(), self.most[last], 0);
        let (mut waiting, mut reads) = (BinaryHeap::from([last]), HashMap::<Variable, Vec<&Tensor>>::default());
        // The latest goes first, so all its readers have been seen.
        while let Some(index) = waiting.pop() {
            let Some(op) = self.ops[index].as_ref().filter(|_| self.most[index] > 1) else { continue };
            let (result, common) = (op.results().next()?, gcd(lines, self.most[index]));
            if let Some(views) = reads.get(&result) {
                let is_private = self.uses[&result] == views.len() && views.iter().all(|view| is_local(view, common));
                if !is_private || common < LEAST_LINES.min(lines).min(self.most[index]) {
                    continue;
                }
            }
            (lines, work) = (common, work + estimate(op));
            members.push(index);
            for (view, operand) in op.reads.iter().filter_map(|view| Some((view, view.as_variable()?))) {
                waiting.extend(self.makers.get(&operand).filter(|_| !reads.contains_key(&operand)));
                reads.entry(operand).or_default().push(view);
            }
        }
        // A line should fill a vector.
        let results = members.iter().flat_map(|&member| &self.ops[member]).flat_map(Op::results);
        let width = results.map(|result| result.len / lines).max().filter(|_| work >= LEAST_WORK)?;
        let together =
            (LINE.div_ceil(width)..LEAST_VALUES).find(|&count| lines.is_multiple_of(count) && count < lines)?;
        Some((members, lines / together))
    }
}

/// About how many operations take as long as `op`.
pub(super) fn estimate(op: &Op) -> u64 {
    let rows = op.outer_shape().iter().product::<usize>() as u64;
    let values = |views: &[Tensor]| views.iter().map(|view| view.len() as u64).fold(0, u64::saturating_add);
    match op.weights() {
        Some(weights) => 2 * rows * weights as u64,
        None => 8 * (values(&op.reads) + values(&op.writes)).min(1 << 40),
    }
}

/// The rows that repay reading so many words of weights again.
pub(super) fn rows_to_repay(weights: usize) -> usize {
    (weights >> 13).clamp(16, 96)
}

fn is_large(op: &Op) -> bool {
    op.reads.iter().chain(&op.writes).any(|view| view.len() >= LEAST_VALUES)
}

/// The most lines that `op` can be cut into. Any divisor of that serves too.
fn most_lines(op: &Op) -> usize {
    // Threads divide the columns of a product that has few rows.
    let has_few_rows = |weights| op.outer_shape().iter().product::<usize>() < 2 * rows_to_repay(weights);
    if op.weights().is_some_and(has_few_rows) || op.results().count() != 1 || matches!(op.kind, Kind::Recur(_)) {
        return 1;
    }
    let places = |view: &Tensor| even_places(view, if matches!(op.kind, Kind::Copy) { view.rank() } else { op.outer });
    let lines = op.reads.iter().chain(&op.writes).map(places).fold(0, gcd);
    if op.writes.iter().all(|view| is_local(view, lines)) { lines } else { 1 }
}

/// The places along the longest start of so many `axes` that are evenly spaced.
fn even_places(view: &Tensor, axes: usize) -> usize {
    let (mut places, mut spacing) = (1, None);
    for (&size, &stride) in view.shape.iter().zip(&view.strides).take(axes).filter(|&(&size, _)| size > 1) {
        if spacing.replace(stride).is_some_and(|outer| outer != size * stride) {
            break;
        }
        places *= size;
    }
    places
}

/// The first of so many `lines` of `view`, the axes that it has fewer, and the stride from one line to the next.
fn first_line(view: &Tensor, lines: usize) -> (Tensor, usize, usize) {
    let (mut places, mut last) = (view.shape[0], 0);
    while !places.is_multiple_of(lines) {
        last += 1;
        places *= view.shape[last];
    }
    let line = view.view(0, Dims::joined([&[places / lines], &view.shape[last + 1..]]), &view.strides[last..]);
    (line, last, places / lines * view.strides[last])
}

/// Whether each line of `view` lies within that line of its variable.
fn is_local(view: &Tensor, lines: usize) -> bool {
    let Some(variable) = view.as_variable().filter(|_| lines > 1) else { return false };
    let (line, _, stride) = first_line(view, lines);
    stride * lines == variable.len && line.offset + line.extent() <= stride
}

/// The work of one line of each of `ops`.
fn cut(ops: &[Op], lines: usize) -> Chain {
    let (mut chain, mut results) = (Chain::new(ops, lines), HashMap::default());
    for op in ops {
        results.extend(op.results().map(|whole| (whole, Variable { len: whole.len / lines, ..whole })));
        let mut line = |view: &Tensor| {
            let (line, _, stride) = first_line(view, lines);
            match view.as_variable().and_then(|whole| results.get(&whole)) {
                Some(own) => line.moved_to(&own.whole()),
                None => chain.operand(view, line, stride),
            }
        };
        let (reads, writes) = (op.reads.iter().map(&mut line).collect(), op.writes.iter().map(&mut line).collect());
        let outer = op.outer.saturating_sub(first_line(&op.writes[0], lines).1);
        chain.ops.push(Op { outer, reads, writes, ..op.clone() });
    }
    chain
}
