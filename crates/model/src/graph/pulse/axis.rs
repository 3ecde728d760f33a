//! Following one axis, such as time, through views and ops.
//!
//! In a dense variable the axis is a *digit* of each value's address. Whatever a graph has transposed, reshaped or
//! sliced, the strides of a view show how it moves along that digit. A *token* is what is left of a variable at one
//! place along it.

use crate::Result;
use crate::graph::op::{Kind, Op};
use crate::graph::tensor::{Tensor, dense_strides, gcd};
use crate::graph::trace::Planner;

#[derive(Clone, Copy, PartialEq)]
pub(super) struct Digit {
    pub(super) stride: usize,
    pub(super) len: usize,
}

/// An axis of a view, or a factor of one, that either moves along the digit or leaves it alone.
#[derive(Clone, Copy)]
struct Part {
    axis: usize,
    size: usize,
    stride: usize,
    is_along: bool,
}

impl Digit {
    /// That which the first axis of a view of a whole variable moves along.
    pub(super) fn leading(view: &Tensor) -> Self {
        Self { stride: view.strides[0], len: view.shape[0] }
    }

    fn top(self) -> usize {
        self.stride * self.len
    }

    pub(super) fn place(self, address: usize) -> usize {
        address / self.stride % self.len
    }

    /// The address within a token.
    pub(super) fn rest(self, address: usize) -> usize {
        address / self.top() * self.stride + address % self.stride
    }

    /// The parts of a view's axes, outermost first, unless moving along one would carry into another digit.
    fn parts(self, view: &Tensor) -> Option<Vec<Part>> {
        let mut parts = Vec::new();
        for (axis, (&whole, &stride)) in view.shape.iter().zip(&view.strides).enumerate() {
            let (first, mut size, mut stride) = (parts.len(), whole, if whole > 1 { stride } else { 0 });
            for bound in [self.stride, self.top(), usize::MAX] {
                let crosses = stride < bound && (size - 1) * stride >= bound;
                let own = if crosses { bound / stride } else { size };
                if crosses && (own * stride != bound || !size.is_multiple_of(own)) {
                    return None;
                }
                if crosses || bound == usize::MAX {
                    parts.insert(
                        first,
                        Part { axis, size: own, stride, is_along: (self.stride..self.top()).contains(&stride) },
                    );
                    (size, stride) = (size / own, bound);
                }
            }
        }
        let extent = |is_wanted: &dyn Fn(&&Part) -> bool| {
            parts.iter().filter(is_wanted).map(|part| (part.size - 1) * part.stride).sum::<usize>()
        };
        let is_whole = |part: &Part| {
            part.stride < self.stride
                || part.stride.is_multiple_of(if part.is_along { self.stride } else { self.top() })
        };
        let fits = view.offset % self.stride + extent(&|part| part.stride < self.stride) < self.stride
            && self.place(view.offset) + extent(&|part| part.is_along) / self.stride < self.len;
        (fits && parts.iter().all(is_whole)).then_some(parts)
    }

    /// Itself, and then the finer digits that `view` suggests. After upsampling, each step holds several finer ones.
    fn refinements(self, view: &Tensor) -> impl Iterator<Item = Self> {
        let mut order = view.order().to_vec();
        order.retain(|&axis| view.shape[axis] > 1);
        let finer = order.into_iter().scan(self.stride, |stride, axis| {
            *stride = gcd(*stride, view.strides[axis]);
            Some(*stride)
        });
        [self.stride].into_iter().chain(finer).map(move |stride| Self { stride, len: self.top() / stride })
    }

    /// Itself, if `view` is all at one place along it.
    pub(super) fn fixed_in(self, view: &Tensor) -> Option<Self> {
        self.parts(view)?.iter().all(|part| !part.is_along).then_some(self)
    }

    /// The one of the first `outer` axes of `view` that goes furthest along it. It comes as three factors, of which the
    /// second does so.
    pub(super) fn main_axis(self, view: &Tensor, outer: usize) -> Option<(usize, [usize; 3])> {
        let parts = self.refinements(view).find_map(|digit| digit.parts(view))?;
        let along = parts.iter().enumerate().filter(|(_, part)| part.is_along && part.axis < outer);
        let (index, &Part { axis, size, .. }) = along.max_by_key(|(_, part)| (part.size - 1) * part.stride)?;
        let size_of = |parts: &[Part]| parts.iter().filter(|part| part.axis == axis).map(|part| part.size).product();
        Some((axis, [size_of(&parts[..index]), size, size_of(&parts[index + 1..])]))
    }
}

/// What one place along the first axis of a view reads.
pub(super) struct Section {
    /// The digit that it moves along, which may be finer than the variable's own.
    pub(super) digit: Digit,
    /// Its first place along that, and how far the next is.
    pub(super) first: usize,
    pub(super) step: usize,
    /// The size and the step of each other part that moves along it too.
    pub(super) window: Vec<[usize; 2]>,
    parts: Vec<Part>,
}

impl Section {
    pub(super) fn new(view: &Tensor, digit: Digit) -> Option<Self> {
        digit.refinements(view).find_map(|digit| {
            let mut parts = digit.parts(view)?;
            let lead =
                Some(parts.remove(0)).filter(|lead| lead.size == view.shape[0] && (lead.is_along || lead.size == 1))?;
            let window =
                parts.iter().filter(|part| part.is_along).map(|part| [part.size, part.stride / digit.stride]).collect();
            Some(Self {
                digit,
                first: digit.place(view.offset),
                step: (lead.stride / digit.stride).max(1),
                window,
                parts,
            })
        })
    }

    /// The other axes of the view that move along the digit.
    pub(super) fn axes_along(&self) -> impl Iterator<Item = usize> {
        self.parts.iter().filter(|part| part.is_along).map(|part| part.axis)
    }

    /// The places from the first of a window to the last, both included.
    pub(super) fn span(&self) -> usize {
        1 + self.window.iter().map(|[size, step]| (size - 1) * step).sum::<usize>()
    }

    /// Whether it takes each place of `digit` in turn, and no other with it.
    pub(super) fn is_plain(&self, digit: Digit) -> bool {
        self.digit == digit && self.step == 1 && self.window.is_empty()
    }

    /// The values in a token of the variable of `view`.
    pub(super) fn token_len(&self, view: &Tensor) -> usize {
        view.as_variable().map_or(0, |variable| variable.len / self.digit.len)
    }

    /// `view` without its first axis, as a view of `tokens`: a dense copy of the tokens in one window.
    pub(super) fn view(&self, planner: &mut Planner, view: &Tensor, tokens: &Tensor) -> Result<Tensor> {
        let sizes = Vec::from_iter(self.window.iter().map(|[size, _]| *size).chain([self.token_len(view)]));
        let mut window = dense_strides(&sizes).to_vec().into_iter();
        let stride =
            |part: &Part| if part.is_along { window.next().unwrap_or(0) } else { self.digit.rest(part.stride) };
        let (shape, strides): (Vec<_>, Vec<_>) =
            (self.parts.iter().map(|part| part.size).collect(), self.parts.iter().map(stride).collect());
        planner.reshape(&tokens.view(self.digit.rest(view.offset), shape, strides).retyped(view.ty), &view.shape[1..])
    }
}

/// `view` without its first axis, if it is the same all along that.
pub(super) fn steady(planner: &mut Planner, view: &Tensor) -> Result<Option<Tensor>> {
    let first = view.entry(0);
    if view.shape[0] == 1 || view.strides[0] == 0 {
        return Ok(Some(first));
    }
    let (all, compact) = (view.compact(), view.compact().entry(0));
    match all.has_values_of(&compact.broadcast(&all.shape)?) {
        true => planner.contiguous(&compact)?.broadcast(&first.shape).map(Some),
        false => Ok(None),
    }
}

/// The op with the followed axis first in all its views, if it does its work along that axis place by place. Each
/// write comes with the digit that it then has.
pub(super) fn expose(op: &Op, digit_of: &dyn Fn(&Tensor) -> Option<Digit>) -> Option<(Op, Vec<Digit>)> {
    let (index, digit) = op.reads.iter().enumerate().find_map(|(index, view)| Some((index, digit_of(view)?)))?;
    if matches!(op.kind, Kind::Copy) {
        return expose_copy(op, index, digit);
    }
    let (axis, sizes) = digit.main_axis(&op.reads[index], op.outer)?;
    let lead = |views: &[Tensor]| {
        Vec::from_iter(views.iter().map(|view| view.split_axis(axis, &sizes).move_axis(axis + 1, 0)))
    };
    let op = Op { outer: op.outer + 2, reads: lead(&op.reads), writes: lead(&op.writes), ..op.clone() };
    let digits = op.writes.iter().map(Digit::leading).collect();
    Some((op, digits))
}

/// The pieces of a copy may lie anywhere along the axis, and each has a length of its own.
fn expose_copy(op: &Op, index: usize, source: Digit) -> Option<(Op, Vec<Digit>)> {
    let (axis, [above, len, below]) = source.main_axis(&op.reads[index], op.reads[index].rank())?;
    let (place, whole) = (op.writes[index].split_axis(axis, &[above, len * below]), op.results().next()?.len);
    let stride = place.strides[axis + 1];
    let outer =
        place.strides.iter().zip(&place.shape).enumerate().filter(|&(other, (_, &size))| other != axis || size > 1);
    let top = outer.map(|(_, (&outer, _))| outer).filter(|&outer| outer > stride).min().unwrap_or(whole);
    let digit = Some(Digit { stride, len: top.checked_div(stride)? })
        .filter(|digit| digit.top() == top && whole.is_multiple_of(top))?;

    let mut exposed = Op { reads: Vec::new(), writes: Vec::new(), ..op.clone() };
    for (from, to) in op.reads.iter().zip(&op.writes) {
        let main = digit.main_axis(to, to.rank());
        let lead = |view: &Tensor| match main {
            Some((axis, sizes)) => view.split_axis(axis, &sizes).move_axis(axis + 1, 0),
            None => view.led_by(1, 0),
        };
        exposed.reads.push(lead(from));
        exposed.writes.push(lead(to));
    }
    Some((exposed, vec![digit; op.writes.len()]))
}

/// Completes an op whose views have lost the followed axis.
pub(super) fn sectioned(planner: &mut Planner, op: &Op, mut reads: Vec<Tensor>, mut writes: Vec<Tensor>) -> Result<Op> {
    let mut outer = op.outer.saturating_sub(1);
    if matches!(op.kind, Kind::Recur(_)) {
        // A recurrent layer has one axis of rows.
        for view in reads.iter_mut().chain(&mut writes) {
            *view = planner.reshape(view, &[&[view.shape[..outer].iter().product()], &view.shape[outer..]].concat())?;
        }
        outer = 1;
    }
    Ok(Op { outer, reads, writes, ..op.clone() })
}
