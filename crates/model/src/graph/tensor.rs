//! A value while a plan is made: a strided view of a constant or of a variable.
//!
//! Shapes are always ONNX's, while strides are free. So reshaping, transposing, slicing and broadcasting cost nothing,
//! and a convolution keeps its channels innermost without any node knowing.

use std::sync::Arc;

use super::dims::Dims;
use super::element::{Type, Word, with_word};
use super::nest::Nest;
use super::turn::Turn;
use crate::limits::{MAX_RANK, MAX_VALUES};
use crate::{Array, Error, Result};

#[derive(Clone)]
pub(crate) enum Storage {
    Constant(Arc<Array>),
    Variable(Variable),
    /// One value that follows from the turn of a loop.
    Turn(Turn),
}

/// Values that only a run has: those of an argument, or of a result of an op.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Variable {
    /// It is unique in a plan. The arguments come first.
    pub(crate) number: usize,
    pub(crate) len: usize,
    pub(crate) is_float: bool,
    /// The loops, from the outermost, in whose turns it changes.
    pub(crate) depth: usize,
}

impl Variable {
    /// The `f32` that one of its values takes.
    pub(crate) fn width(self) -> usize {
        if self.is_float { 1 } else { 2 }
    }

    /// All of it, as a vector.
    pub(crate) fn whole(self) -> Tensor {
        let ty = if self.is_float { Type::Float } else { Type::I64 };
        Tensor {
            ty,
            storage: Storage::Variable(self),
            offset: 0,
            shape: [self.len][..].into(),
            strides: [1][..].into(),
        }
    }
}

#[derive(Clone)]
pub(crate) struct Tensor {
    pub(crate) ty: Type,
    pub(crate) storage: Storage,
    pub(crate) offset: usize,
    pub(crate) shape: Dims,
    pub(crate) strides: Dims,
}

impl Tensor {
    /// All of `storage`, in row-major order.
    pub(crate) fn dense(ty: Type, storage: Storage, shape: &[usize]) -> Result<Self> {
        check_shape(shape)?;
        let whole = Self { ty, storage, offset: 0, shape: Dims::default(), strides: Dims::default() };
        Ok(whole.view(0, shape, dense_strides(shape)))
    }

    /// All of the variable that has this `number`.
    pub(crate) fn variable(ty: Type, number: usize, depth: usize, shape: &[usize]) -> Result<Self> {
        check_shape(shape)?;
        let variable = Variable { number, len: shape.iter().product(), is_float: ty.is_float(), depth };
        Self::dense(ty, Storage::Variable(variable), shape)
    }

    /// The array is of the type's word.
    pub(crate) fn constant(ty: Type, array: Array) -> Result<Self> {
        let shape = Dims::from(array.shape());
        Self::dense(ty, Storage::Constant(Arc::new(array)), &shape)
    }

    /// A constant of `f32` or of `i64`.
    pub(crate) fn of<T: Word>(shape: &[usize], values: Vec<T>) -> Result<Self> {
        let array = T::array(shape, values)?;
        Self::constant(if array.as_f32().is_some() { Type::Float } else { Type::I64 }, array)
    }

    pub(crate) fn scalar<T: Word>(value: T) -> Self {
        Self::of(&[], vec![value]).expect("one value fills a scalar")
    }

    /// A scalar of any type.
    pub(crate) fn number(ty: Type, value: i64) -> Self {
        if ty.is_float() { Self::scalar(value as f32) } else { Self::scalar(value).retyped(ty) }
    }

    /// The same integers, as another integer type.
    pub(crate) fn retyped(self, ty: Type) -> Self {
        Self { ty, ..self }
    }

    pub(crate) fn rank(&self) -> usize {
        self.shape.len()
    }

    pub(crate) fn len(&self) -> usize {
        // Windows overlap, so a view of them may have more values than any tensor.
        self.shape.iter().copied().fold(1, usize::saturating_mul)
    }

    /// The `f32` that one of its values takes.
    pub(crate) fn width(&self) -> usize {
        if self.ty.is_float() { 1 } else { 2 }
    }

    pub(crate) fn start_in_words(&self) -> usize {
        self.offset * self.width()
    }

    /// The values of its storage from its first to its last, both included. It is not empty.
    pub(crate) fn extent(&self) -> usize {
        1 + self.shape.iter().zip(&self.strides).map(|(size, stride)| (size - 1) * stride).sum::<usize>()
    }

    pub(crate) fn is_constant(&self) -> bool {
        matches!(self.storage, Storage::Constant(_))
    }

    pub(crate) fn as_variable(&self) -> Option<Variable> {
        if let Storage::Variable(variable) = self.storage { Some(variable) } else { None }
    }

    /// The loops in whose turns it changes.
    pub(crate) fn depth(&self) -> usize {
        match &self.storage {
            Storage::Constant(_) => 0,
            Storage::Variable(variable) => variable.depth,
            Storage::Turn(turn) => turn.depth,
        }
    }

    /// Whether the two are one view of one storage. Strides that no index uses may differ.
    pub(crate) fn is_same(&self, other: &Self) -> bool {
        let shares_storage = match (&self.storage, &other.storage) {
            (Storage::Constant(a), Storage::Constant(b)) => Arc::ptr_eq(a, b),
            (Storage::Variable(a), Storage::Variable(b)) => a == b,
            _ => false,
        };
        shares_storage && self.offset == other.offset && self.shape == other.shape && self.has_strides(&other.strides)
    }

    /// Whether the two are constants of one shape, with the same bits.
    pub(crate) fn has_values_of(&self, other: &Self) -> bool {
        let (Storage::Constant(a), Storage::Constant(b)) = (&self.storage, &other.storage) else { return false };
        let mut is_equal = self.ty == other.ty && self.shape == other.shape;
        if is_equal && self.len() > 0 && !self.is_same(other) {
            let ([a, b], width) =
                ([a, b].map(|array| bytemuck::cast_slice::<f32, u32>(array.view().words())), self.width());
            let (own, others) = (self.led_by(1, 0), other.led_by(1, 0));
            Nest::new(&own.shape, [&own.strides, &others.strides]).for_each_value(1, |[i, j]| {
                is_equal &= a[(self.offset + i) * width..][..width] == b[(other.offset + j) * width..][..width];
            });
        }
        is_equal
    }

    /// The same view of `storage`, which is dense and takes the place of its own.
    pub(crate) fn moved_to(&self, storage: &Self) -> Self {
        Self { storage: storage.storage.clone(), offset: self.offset + storage.offset, ..self.clone() }
    }

    /// With a new first axis.
    pub(crate) fn led_by(&self, size: usize, stride: usize) -> Self {
        self.view(0, Dims::joined([&[size], &self.shape]), Dims::joined([&[stride], &self.strides]))
    }

    /// One place along its first axis, without that axis.
    pub(crate) fn entry(&self, index: usize) -> Self {
        self.view(index * self.strides[0], &self.shape[1..], &self.strides[1..])
    }

    /// With several axes in the place of one. Their `sizes` multiply to its size.
    pub(crate) fn split_axis(&self, axis: usize, sizes: &[usize]) -> Self {
        let (mut shape, mut strides) = (self.shape.clone(), self.strides.clone());
        shape.replace(axis, sizes);
        strides.replace(axis, &Dims::from_iter(dense_strides(sizes).iter().map(|stride| stride * self.strides[axis])));
        self.view(0, shape, strides)
    }

    pub(crate) fn is_dense(&self) -> bool {
        self.has_strides(&dense_strides(&self.shape))
    }

    fn has_strides(&self, strides: &[usize]) -> bool {
        self.len() == 0 || (0..self.rank()).all(|axis| self.shape[axis] == 1 || self.strides[axis] == strides[axis])
    }

    /// Another view, which starts `offset` values on and must stay within the storage.
    pub(crate) fn view(&self, offset: usize, shape: impl Into<Dims>, strides: impl Into<Dims>) -> Self {
        self.view_of(offset, shape.into(), strides.into())
    }

    fn view_of(&self, offset: usize, shape: Dims, strides: Dims) -> Self {
        if shape.contains(&0) {
            // It could start anywhere, and it is known whatever it came from.
            let nothing = with_word!(self.ty, T => T::array(&[0], Vec::new())).expect("no values fill an empty shape");
            let (storage, strides) = (Storage::Constant(Arc::new(nothing)), shape.iter().map(|_| 0).collect());
            return Self { ty: self.ty, storage, offset: 0, shape, strides };
        }
        Self { storage: self.storage.clone(), offset: self.offset + offset, shape, strides, ..*self }
    }

    /// Axis `i` of the result is axis `order[i]`. Any that are left out have size 1.
    pub(crate) fn permute(&self, order: &[usize]) -> Self {
        self.view(0, permuted(&self.shape, order), permuted(&self.strides, order))
    }

    /// Undoes [`Tensor::permute`].
    pub(crate) fn unpermute(&self, order: &[usize]) -> Self {
        let mut inverse = Dims::from(order);
        order.iter().enumerate().for_each(|(place, &axis)| inverse[axis] = place);
        self.permute(&inverse)
    }

    pub(crate) fn move_axis(&self, from: usize, to: usize) -> Self {
        let mut order: Dims = (0..self.rank()).filter(|&axis| axis != from).collect();
        order.insert(to, from);
        self.permute(&order)
    }

    /// Its axes as they lie in memory, outermost first. Those that repeat values come before all.
    pub(crate) fn order(&self) -> Dims {
        let mut order: Dims = (0..self.rank()).collect();
        sort_axes(&mut order, &|axis| self.strides[axis].wrapping_neg());
        order
    }

    /// `len` places along `axis`, `step` apart. They must exist.
    pub(crate) fn slice(&self, axis: usize, start: usize, len: usize, step: usize) -> Self {
        let (mut shape, mut strides) = (self.shape.clone(), self.strides.clone());
        (shape[axis], strides[axis]) = (len, if len > 1 { strides[axis] * step } else { strides[axis] });
        self.view(start * self.strides[axis], shape, strides)
    }

    /// Repeats it along new leading axes and along those of size 1, as NumPy does.
    pub(crate) fn broadcast(&self, shape: &[usize]) -> Result<Self> {
        check_shape(shape)?;
        let refuse = || Error::shape("an operand", format_args!("that broadcasts to {shape:?}"), &self.shape);
        let mut strides = Dims::from_iter((0..shape.len().checked_sub(self.rank()).ok_or_else(refuse)?).map(|_| 0));
        for (&size, &stride) in self.shape.iter().zip(&self.strides) {
            let wanted = shape[strides.len()];
            strides.push(match size {
                _ if size == wanted => stride,
                1 => 0,
                _ => return Err(refuse()),
            });
        }
        Ok(self.view(0, shape, strides))
    }

    /// Undoes [`Tensor::broadcast`], but keeps the axes.
    pub(crate) fn compact(&self) -> Self {
        let shape =
            self.shape.iter().zip(&self.strides).map(|(&size, &stride)| if stride == 0 { size.min(1) } else { size });
        self.view(0, Dims::from_iter(shape), self.strides.clone())
    }

    /// The same values in a checked `shape` of as many, unless they would have to move.
    pub(crate) fn try_reshape(&self, shape: &[usize]) -> Option<Self> {
        let (has_values, mut strides) = (self.len() > 0, Dims::from_iter(shape.iter().map(|_| 1)));
        let mut axes = self.shape.iter().zip(&self.strides).filter(|&(&size, _)| size > 1 && has_values).rev();
        // The old axes that have been taken up are one run: `left` places, `stride` apart.
        let (mut left, mut stride) = (1_usize, 1);
        for (axis, &size) in shape.iter().enumerate().rev().filter(|_| has_values) {
            while !left.is_multiple_of(size) {
                match axes.next()? {
                    (&outer, &step) if left == 1 => (left, stride) = (outer, step),
                    (&outer, &step) if step == stride * left => left *= outer,
                    _ => return None,
                }
            }
            strides[axis] = stride;
            (left, stride) = (left / size, stride * size);
        }
        Some(self.view(0, shape, strides))
    }

    /// The place of an axis that may be counted from the end.
    pub(crate) fn axis(&self, axis: i64) -> Result<usize> {
        position("an axis", axis, self.rank())
    }

    /// Distinct axes.
    pub(crate) fn axes(&self, axes: &[i64]) -> Result<Vec<usize>> {
        distinct_axes(axes, self.rank())
    }

    pub(crate) fn expect_type(&self, ty: Type) -> Result<&Self> {
        if self.ty == ty { Ok(self) } else { Err(Error::invalid("an operand", format_args!("type {ty}"), self.ty)) }
    }

    pub(crate) fn expect_integers(&self) -> Result<&Self> {
        if self.ty.is_float() { Err(Error::invalid("an operand", "integers", "floats")) } else { Ok(self) }
    }

    pub(crate) fn expect_shape(&self, what: &str, shape: &[usize]) -> Result<&Self> {
        if self.shape[..] == *shape {
            Ok(self)
        } else {
            Err(Error::shape(what, format_args!("{shape:?}"), &self.shape))
        }
    }

    pub(crate) fn expect_rank(&self, least: usize) -> Result<&Self> {
        if self.rank() >= least {
            return Ok(self);
        }
        Err(Error::shape("an operand", format_args!("of at least {least} axes"), &self.shape))
    }
}

pub(crate) fn check_shape(shape: &[usize]) -> Result<()> {
    let count = shape.iter().fold(1_usize, |count, &size| count.saturating_mul(size.max(1)));
    if count <= MAX_VALUES && shape.len() <= MAX_RANK {
        return Ok(());
    }
    Err(Error::shape("a tensor", format_args!("of at most {MAX_VALUES} values and {MAX_RANK} axes"), shape))
}

pub(crate) fn dense_strides(shape: &[usize]) -> Dims {
    (1..=shape.len()).map(|axis| shape[axis..].iter().product()).collect()
}

pub(crate) fn gcd(a: usize, b: usize) -> usize {
    if b == 0 { a } else { gcd(b, a % b) }
}

pub(crate) fn permuted(values: &[usize], order: &[usize]) -> Dims {
    order.iter().map(|&axis| values[axis]).collect()
}

/// The shape that all of `shapes` broadcast to.
pub(crate) fn common_shape<'a>(shapes: impl IntoIterator<Item = &'a [usize]>) -> Result<Dims> {
    shapes.into_iter().try_fold(Dims::default(), |common, shape| {
        let (long, short) = if common.len() >= shape.len() { (&common[..], shape) } else { (shape, &common[..]) };
        let mut merged = Dims::from(long);
        for (size, &other) in merged.iter_mut().rev().zip(short.iter().rev()) {
            if *size != other && *size != 1 && other != 1 {
                return Err(Error::shape("an operand", format_args!("that broadcasts with {common:?}"), shape));
            }
            *size = if other == 1 { *size } else { other };
        }
        Ok(merged)
    })
}

/// The place of an index that may be counted from the end of `len` things.
#[inline]
pub(crate) fn position(what: &str, index: i64, len: usize) -> Result<usize> {
    let len = len as i64;
    if (-len..len).contains(&index) {
        return Ok(if index < 0 { index + len } else { index } as usize);
    }
    Err(Error::invalid(what, format_args!("at least {} and below {len}", -len), index))
}

pub(crate) fn distinct_axes(axes: &[i64], rank: usize) -> Result<Vec<usize>> {
    let found = axes.iter().map(|&axis| position("an axis", axis, rank)).collect::<Result<Vec<_>>>()?;
    if found.len() > rank || (0..found.len()).any(|index| found[..index].contains(&found[index])) {
        return Err(Error::invalid("the axes", "distinct ones", format_args!("{axes:?}")));
    }
    Ok(found)
}

/// A size from a file or from a tensor.
pub(crate) fn size(what: &str, value: i64) -> Result<usize> {
    let size = usize::try_from(value).ok().filter(|&size| size <= MAX_VALUES);
    size.ok_or_else(|| Error::invalid(what, format_args!("0 to {MAX_VALUES}"), value))
}

pub(crate) fn sizes(what: &str, values: &[i64]) -> Result<Vec<usize>> {
    values.iter().map(|&value| size(what, value)).collect()
}

/// The start and the strides that give `places` when they are laid out as `shape`, if there are any.
pub(crate) fn as_strides(places: &[usize], shape: &[usize]) -> Option<(usize, Vec<usize>)> {
    let (&start, steps) = (places.first()?, dense_strides(shape));
    let stride = |axis: usize| if shape[axis] > 1 { places[steps[axis]].checked_sub(start) } else { Some(0) };
    let strides: Vec<_> = (0..shape.len()).map(stride).collect::<Option<_>>()?;
    let mut expected = vec![start];
    for (&size, &stride) in shape.iter().zip(&strides) {
        expected = expected.iter().flat_map(|&outer| (0..size).map(move |index| outer + index * stride)).collect();
    }
    (expected == places).then_some((start, strides))
}

/// A stable sort. The key is no type parameter, as each instance of a sort is slow to compile.
pub(crate) fn sort_axes(axes: &mut [usize], key: &dyn Fn(usize) -> usize) {
    axes.sort_by_key(|&axis| key(axis));
}
