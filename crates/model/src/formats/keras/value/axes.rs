//! What moves, makes and drops the axes of a value.

use std::collections::BTreeMap;

use super::{Value, broadcast, common, wider};
use crate::graph::element::Type;
use crate::graph::ir::{Setting, ints};
use crate::{Dim, Error, Result};

/// What a layer cannot take if it must know the axes.
pub(crate) const SHAPELESS: &str = "an input of no declared shape";

/// A size or a bound: one that the file gives, or a vector of one integer that a run computes.
#[derive(Clone)]
pub(crate) enum Size {
    Known(i64),
    Computed(Value),
}

impl Dim {
    /// A fixed size as `change` makes it. Any other is no longer known.
    pub(crate) fn changed(&self, change: impl FnOnce(i64) -> i64) -> Self {
        let Self::Fixed(size) = *self else { return Self::Free };
        // The sizes of a real model are far below this, and arithmetic on such sizes cannot overflow.
        let size = i32::try_from(size).ok().and_then(|size| usize::try_from(change(size.into())).ok());
        size.map_or(Self::Free, Self::Fixed)
    }
}

fn place(axis: i64, rank: usize) -> Result<usize> {
    let place = usize::try_from(if axis < 0 { axis + rank as i64 } else { axis }).ok().filter(|&place| place < rank);
    place.ok_or_else(|| Error::invalid("an axis", format_args!("one of {rank}"), axis))
}

fn product(dims: &[Dim]) -> Dim {
    let sizes = dims.iter().map(|dim| if let Dim::Fixed(size) = dim { Some(*size) } else { None });
    sizes.into_iter().try_fold(1_usize, |all, size| all.checked_mul(size?)).map_or(Dim::Free, Dim::Fixed)
}

impl Value {
    pub(crate) fn dims(&self) -> Result<&[Dim]> {
        self.shape.as_deref().ok_or_else(|| Error::unsupported(SHAPELESS, "its axes are needed"))
    }

    pub(crate) fn rank(&self) -> Result<usize> {
        Ok(self.dims()?.len())
    }

    pub(crate) fn axis(&self, axis: i64) -> Result<usize> {
        place(axis, self.rank()?)
    }

    /// Itself, which must have so many axes. If its shape was not known, that much now is.
    pub(crate) fn of_rank(&self, rank: usize) -> Result<Self> {
        match self.shape.as_ref().map(Vec::len) {
            Some(found) if found != rank => Err(Error::invalid("its input", format_args!("{rank} axes"), found)),
            Some(_) => Ok(self.clone()),
            None => Ok(self.clone().with_shape(vec![Dim::Free; rank])),
        }
    }

    /// The size of an axis that the model must fix.
    pub(crate) fn size(&self, axis: i64) -> Result<usize> {
        match self.dims()?[self.axis(axis)?] {
            Dim::Fixed(size) => Ok(size),
            _ => Err(Error::unsupported("an axis of no fixed size", "its size is needed")),
        }
    }

    /// Gives its shape to `change`, with the place of an axis, if that shape is known.
    pub(crate) fn edited(mut self, axis: i64, change: impl FnOnce(&mut Vec<Dim>, usize)) -> Result<Self> {
        if let Some(shape) = &mut self.shape {
            let place = place(axis, shape.len())?;
            change(shape, place);
        }
        Ok(self)
    }

    /// The sizes that a run gives some axes, as a vector.
    pub(crate) fn extents(&self, axes: std::ops::Range<usize>) -> Self {
        let bounds = [("start", axes.start), ("end", axes.end)].map(|(name, axis)| (name, Setting::Int(axis as i64)));
        self.node("Shape", &[], &bounds).with_type(Type::I64).with_shape(vec![Dim::Fixed(axes.len())])
    }

    /// The place along an axis of each of its values, as a vector.
    pub(crate) fn places(&self, axis: usize) -> Result<Self> {
        let (graph, count) = (&self.graph, self.extents(axis..axis + 1).squeeze(0)?);
        Ok(graph.integer(0).node("Range", &[&count, &graph.integer(1)], &[]).with_shape(vec![Dim::Free]))
    }

    pub(crate) fn transpose(&self, order: &[usize]) -> Result<Self> {
        let dims = self.of_rank(order.len())?.shape.unwrap_or_default();
        if (0..order.len()).any(|axis| !order.contains(&axis)) {
            return Err(Error::invalid("an order of axes", "each of them once", format_args!("{order:?}")));
        }
        let shape = Vec::from_iter(order.iter().map(|&axis| dims[axis].clone()));
        if order.is_sorted() {
            return Ok(self.clone().with_mask(None).with_shape(shape));
        }
        let order = Vec::from_iter(order.iter().map(|&axis| axis as i64));
        Ok(self.node("Transpose", &[], &[("perm", ints(&order))]).with_shape(shape))
    }

    pub(crate) fn move_axis(&self, from: i64, to: i64) -> Result<Self> {
        let mut order = Vec::from_iter(0..self.rank()?);
        let moved = order.remove(self.axis(from)?);
        order.insert(self.axis(to)?, moved);
        self.transpose(&order)
    }

    pub(crate) fn expand_dims(&self, axis: i64) -> Result<Self> {
        let mut result = self.node("Unsqueeze", &[], &[("axes", ints(&[axis]))]);
        if let Some(shape) = &mut result.shape {
            shape.insert(place(axis, shape.len() + 1)?, Dim::Fixed(1));
        }
        Ok(result)
    }

    /// Itself with new axes of size 1 at `axis`, until it has `rank`.
    pub(crate) fn widened(&self, axis: i64, rank: usize) -> Result<Self> {
        (self.rank()?..rank).try_fold(self.clone(), |x, _| x.expand_dims(axis))
    }

    pub(crate) fn squeeze(&self, axis: i64) -> Result<Self> {
        self.node("Squeeze", &[], &[("axes", ints(&[axis]))]).edited(axis, |shape, axis| drop(shape.remove(axis)))
    }

    /// The entries at `indices` along an axis. Their axes take its place.
    pub(crate) fn take(&self, axis: i64, indices: &Self) -> Result<Self> {
        let taken = self.node("Gather", &[&indices.cast(Type::I64)], &[("axis", Setting::Int(axis))]);
        match indices.shape.clone() {
            Some(own) => taken.edited(axis, |shape, axis| drop(shape.splice(axis..=axis, own))),
            None => Ok(taken.with_shape(None)),
        }
    }

    pub(crate) fn pick(&self, axis: i64, place: i64) -> Result<Self> {
        self.take(axis, &self.graph.integer(place))
    }

    /// Some `sizes` as one tensor.
    pub(crate) fn vector(&self, sizes: &[Size]) -> Result<Self> {
        let part = |size: &Size| match size {
            Size::Known(size) => self.graph.integers(&[*size]),
            Size::Computed(size) => size.cast(Type::I64),
        };
        if sizes.is_empty() {
            Ok(self.graph.integers(&[]))
        } else {
            Self::concat(&Vec::from_iter(sizes.iter().map(part)), 0)
        }
    }

    /// As Python's `start:stop:step`.
    pub(crate) fn slice(&self, axis: i64, [start, stop]: [Option<Size>; 2], step: i64) -> Result<Self> {
        let ends = if step > 0 { [0, i64::MAX] } else { [-1, i64::MIN] };
        let is_whole = start.is_none() && stop.is_none() && step.abs() == 1;
        let bounds = [start.unwrap_or(Size::Known(ends[0])), stop.unwrap_or(Size::Known(ends[1]))];
        let [start, stop] = bounds.each_ref().map(|bound| self.vector(std::slice::from_ref(bound)));
        let operands = [&start?, &stop?, &self.graph.integers(&[axis]), &self.graph.integers(&[step])];
        self.node("Slice", &operands, &[]).edited(axis, |shape, axis| match bounds {
            _ if is_whole => {}
            [Size::Known(start), Size::Known(stop)] if step != 0 => {
                shape[axis] = shape[axis].changed(|size| {
                    let (low, high) = if step > 0 { (0, size) } else { (-1, size - 1) };
                    let [start, stop] =
                        [start, stop].map(|end| if end < 0 { end + size } else { end }.clamp(low, high));
                    (((stop - start) * step.signum()).max(0) as u64).div_ceil(step.unsigned_abs()) as i64
                });
            }
            _ => shape[axis] = Dim::Free,
        })
    }

    pub(crate) fn part(&self, axis: i64, start: usize, len: usize) -> Result<Self> {
        self.slice(axis, [start, start + len].map(|bound| Some(Size::Known(bound as i64))), 1)
    }

    pub(crate) fn flip(&self, axis: i64) -> Result<Self> {
        self.slice(axis, [None, None], -1)
    }

    /// `margins` has what goes before and after each axis. A negative one crops.
    pub(crate) fn pad(&self, margins: &[[i64; 2]], mode: &str, fill: &Self) -> Result<Self> {
        let pads = Vec::from_iter((0..2).flat_map(|side| margins.iter().map(move |margin| margin[side])));
        let x = self.of_rank(margins.len())?;
        let grow = |(dim, &[before, after]): (&Dim, &[i64; 2])| match before + after {
            0 => dim.clone(),
            more => dim.changed(|size| size + more),
        };
        let shape = Vec::from_iter(x.dims()?.iter().zip(margins).map(grow));
        let operands = [&self.graph.integers(&pads), &fill.cast(self.ty)];
        Ok(x.node("Pad", &operands, &[("mode", Setting::Text(mode.to_owned()))]).with_shape(shape))
    }

    /// Keeps its first axes, and gives the others these `sizes`, of which one may be -1.
    pub(crate) fn reshape(&self, kept: usize, sizes: &[Size]) -> Result<Self> {
        let own = self.shape.as_deref().and_then(|shape| shape.split_at_checked(kept));
        let dim = |size: &Size| if let &Size::Known(size @ 0..) = size { Dim::Fixed(size as usize) } else { Dim::Free };
        let mut dims = Vec::from_iter(sizes.iter().map(dim));
        if let Some(open) = sizes.iter().position(|size| matches!(size, Size::Known(-1))) {
            let (others, all) =
                (product(&[&dims[..open], &dims[open + 1..]].concat()), own.map_or(&[][..], |own| own.1));
            dims[open] = match (others, own.map(|_| product(all)), all.split_first()) {
                (Dim::Fixed(others @ 1..), Some(Dim::Fixed(all)), _) => Dim::Fixed(all / others),
                // The rest is only rearranged, so the first axis stays what it was.
                (others @ Dim::Fixed(_), _, Some((first, rest))) if open == 0 && product(rest) == others => {
                    first.clone()
                }
                _ => Dim::Free,
            };
        }
        let shape = own.map_or(vec![Dim::Free; kept], |own| own.0.to_vec()).into_iter().chain(dims);
        let wanted = self.vector(&[&vec![Size::Known(0); kept], sizes].concat())?;
        Ok(self.node("Reshape", &[&wanted], &[]).with_shape(Vec::from_iter(shape)))
    }

    /// Makes some neighbouring axes one.
    pub(crate) fn merge_axes(&self, axes: std::ops::Range<usize>) -> Result<Self> {
        let (dims, all) = (self.dims()?, self.extents(axes.clone()).reduce("ReduceProd", &[0], true)?);
        let merged = dims.get(axes.clone()).ok_or_else(|| Error::invalid("its input", "more axes", dims.len()))?;
        let shape = [&dims[..axes.start], &[product(merged)], &dims[axes.end..]].concat();
        let sizes = [self.extents(0..axes.start), all, self.extents(axes.end..dims.len())];
        Ok(self.reshape_as(&Self::concat(&sizes, 0)?).with_shape(shape))
    }

    /// Makes one axis those `axes` of another value.
    pub(crate) fn split_axis(&self, axis: usize, like: &Self, axes: std::ops::Range<usize>) -> Result<Self> {
        let (dims, axis) = (self.dims()?, self.axis(axis as i64)?);
        let shape = [&dims[..axis], &like.dims()?[axes.clone()], &dims[axis + 1..]].concat();
        let sizes = [self.extents(0..axis), like.extents(axes), self.extents(axis + 1..dims.len())];
        Ok(self.reshape_as(&Self::concat(&sizes, 0)?).with_shape(shape))
    }

    fn reshape_as(&self, sizes: &Self) -> Self {
        self.node("Reshape", &[sizes], &[("allowzero", Setting::Int(1))])
    }

    /// Repeats its axes of size 1 up to these `sizes`.
    pub(crate) fn expand(&self, sizes: &[Size]) -> Result<Self> {
        let dim = |size: &Size| if let &Size::Known(size @ 0..) = size { Dim::Fixed(size as usize) } else { Dim::Free };
        let shape = broadcast(&self.shape, &Some(sizes.iter().map(dim).collect()));
        Ok(self.node("Expand", &[&self.vector(sizes)?], &[]).with_shape(shape))
    }

    pub(crate) fn broadcast_like(&self, other: &Self) -> Self {
        self.node("Expand", &[&other.node("Shape", &[], &[])], &[]).with_shape(broadcast(&self.shape, &other.shape))
    }

    /// Has each entry along an axis come so many `times` in a row.
    pub(crate) fn repeat(&self, axis: i64, times: usize) -> Result<Self> {
        let (axis, mut sizes) = (self.axis(axis)?, vec![Size::Known(1); self.rank()? + 1]);
        sizes[axis + 1] = Size::Known(times as i64);
        self.expand_dims(axis as i64 + 1)?.expand(&sizes)?.merge_axes(axis..axis + 2)
    }

    pub(crate) fn concat(parts: &[Self], axis: i64) -> Result<Self> {
        let ty = parts.iter().map(|part| part.ty).reduce(wider).ok_or_else(|| Error::missing("a tensor to join"))?;
        let parts = Vec::from_iter(parts.iter().map(|part| part.cast(ty)));
        let joined = parts[0].node("Concat", &Vec::from_iter(&parts[1..]), &[("axis", Setting::Int(axis))]);
        let Some(shapes) = parts.iter().map(|part| part.shape.as_deref()).collect::<Option<Vec<_>>>() else {
            return Ok(joined.with_shape(None));
        };
        joined.edited(axis, |shape, axis| {
            for other in &shapes[1..] {
                for (index, (dim, other)) in shape.iter_mut().zip(*other).enumerate() {
                    *dim = match other {
                        _ if index != axis => common(dim, other),
                        &Dim::Fixed(more) => dim.changed(|size| size.saturating_add(more as i64)),
                        _ => Dim::Free,
                    };
                }
            }
        })
    }

    pub(crate) fn stack(parts: &[Self], axis: i64) -> Result<Self> {
        Self::concat(&parts.iter().map(|part| part.expand_dims(axis)).collect::<Result<Vec<_>>>()?, axis)
    }

    pub(crate) fn reduce(&self, operator: &str, axes: &[i64], keeps_axes: bool) -> Result<Self> {
        let attributes = [("axes", ints(axes)), ("keepdims", Setting::Int(keeps_axes.into()))];
        let mut result =
            self.node(operator, &[], &[&attributes[..], &[("noop_with_empty_axes", Setting::Int(1))]].concat());
        if let Some(shape) = result.shape.take() {
            let axes = axes.iter().map(|&axis| place(axis, shape.len())).collect::<Result<Vec<_>>>()?;
            let dim = |(axis, dim)| if axes.contains(&axis) { keeps_axes.then_some(Dim::Fixed(1)) } else { Some(dim) };
            result.shape = Some(shape.into_iter().enumerate().filter_map(dim).collect());
        }
        Ok(result)
    }

    /// Whether any is true along the last axis.
    pub(crate) fn any(&self) -> Result<Self> {
        self.cast(Type::Bool).reduce("ReduceMax", &[-1], false)
    }

    pub(crate) fn matmul(&self, other: &Self) -> Self {
        let shape = match (self.shape.as_deref(), other.shape.as_deref()) {
            (Some([own @ .., rows, _]), Some([outer @ .., _, columns])) => {
                broadcast(&Some(own.to_vec()), &Some(outer.to_vec()))
                    .map(|outer| [outer, vec![rows.clone(), columns.clone()]].concat())
            }
            (Some([own @ .., _]), Some([_])) => Some(own.to_vec()),
            (Some([_]), Some([outer @ .., _, columns])) => Some([outer, std::slice::from_ref(columns)].concat()),
            _ => None,
        };
        self.floats().node("MatMul", &[&other.floats()], &[]).with_shape(shape)
    }
}

/// Einstein summation.
pub(crate) fn contract(equation: &str, operands: &[Value]) -> Result<Value> {
    let (equation, operands) = (equation.replace(' ', ""), Vec::from_iter(operands.iter().map(Value::floats)));
    let (first, others) = operands.split_first().ok_or_else(|| Error::missing("an operand"))?;
    let shape = || {
        let (terms, result) = equation.split_once("->")?;
        let (mut sizes, mut spread) = (BTreeMap::<char, Dim>::new(), Some(Vec::new()));
        for (term, operand) in terms.split(',').zip(&operands) {
            let ((before, after), dims) = (term.split_once("...").unwrap_or((term, "")), operand.shape.as_ref()?);
            let (head, rest) = dims.split_at_checked(before.len())?;
            let (middle, tail) = rest.split_at(rest.len().checked_sub(after.len())?);
            spread = broadcast(&spread, &Some(middle.to_vec()));
            for (letter, dim) in before.chars().chain(after.chars()).zip(head.iter().chain(tail)) {
                sizes.entry(letter).and_modify(|known| *known = common(known, dim)).or_insert_with(|| dim.clone());
            }
        }
        let dims =
            |letters: &str| letters.chars().map(|letter| sizes.get(&letter).cloned()).collect::<Option<Vec<_>>>();
        match result.split_once("...") {
            Some((before, after)) => Some([dims(before)?, spread?, dims(after)?].concat()),
            None => dims(result),
        }
    };
    Ok(first
        .node("Einsum", &Vec::from_iter(others), &[("equation", Setting::Text(equation.clone()))])
        .with_shape(shape()))
}
