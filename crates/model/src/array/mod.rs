//! Owned n-dimensional arrays: what models take and give.
//!
//! It uses only `error`.

pub(crate) mod view;

use std::fmt::{self, Display};

use bytemuck::{Pod, Zeroable};
use recurra_kernels::OutOfMemory;

use crate::array::view::{ArrayView, Slice};
use crate::{Error, Result};

/// The type of an [`Array`]'s values.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ElementType {
    /// 32-bit floats: data, states and weights.
    F32,
    /// 64-bit integers: lengths, indices and flags, of whatever width the file declares.
    I64,
}

impl Display for ElementType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::F32 => "f32",
            Self::I64 => "i64",
        })
    }
}

/// A shape and its values, in row-major order.
#[derive(Clone, Debug, PartialEq)]
pub struct Array {
    shape: Vec<usize>,
    values: Values,
}

#[derive(Clone, Debug, PartialEq)]
enum Values {
    F32(Vec<f32>),
    I64(Vec<i64>),
}

impl Array {
    /// Makes an array of floats. The values must fill the shape exactly.
    pub fn from_f32(shape: impl Into<Vec<usize>>, values: Vec<f32>) -> Result<Self> {
        let shape = shape.into();
        check_count("array", &shape, values.len())?;
        Ok(Self { shape, values: Values::F32(values) })
    }

    /// Makes an array of integers. The values must fill the shape exactly.
    pub fn from_i64(shape: impl Into<Vec<usize>>, values: Vec<i64>) -> Result<Self> {
        let shape = shape.into();
        check_count("array", &shape, values.len())?;
        Ok(Self { shape, values: Values::I64(values) })
    }

    /// The size of each axis, outermost first.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The type of the values.
    pub fn element_type(&self) -> ElementType {
        self.view().element_type()
    }

    /// The values, if they are floats.
    pub fn as_f32(&self) -> Option<&[f32]> {
        self.view().as_f32()
    }

    /// The values, if they are integers.
    pub fn as_i64(&self) -> Option<&[i64]> {
        self.view().as_i64()
    }

    /// Borrows it.
    #[inline]
    pub fn view(&self) -> ArrayView<'_> {
        let values = match &self.values {
            Values::F32(values) => Slice::F32(values),
            Values::I64(values) => Slice::I64(values),
        };
        ArrayView { shape: &self.shape, values }
    }

    /// A place for an array that is yet to be written. Making it allocates nothing.
    pub(crate) fn empty() -> Self {
        Self { shape: Vec::new(), values: Values::F32(Vec::new()) }
    }

    /// Turns this into an array of the given shape for the caller to fill, reusing its memory.
    pub(crate) fn overwrite<T: Word>(&mut self, shape: &[usize]) -> Result<&mut [T]> {
        if self.element_type() != T::ELEMENT_TYPE {
            *self = T::array(&[0], Vec::new())?;
        }
        resize(T::storage(self), shape)?;
        shape.clone_into(&mut self.shape);
        Ok(T::storage(self))
    }

    /// [`Array::overwrite`], with the values as `f32`, of which an integer takes two.
    pub(crate) fn overwrite_words(&mut self, ty: ElementType, shape: &[usize]) -> Result<&mut [f32]> {
        match ty {
            ElementType::F32 => self.overwrite(shape),
            ElementType::I64 => self.overwrite::<i64>(shape).map(bytemuck::cast_slice_mut),
        }
    }

    /// Adds an entry along its first axis. The `entry` has the type, and the shape of the other axes.
    pub(crate) fn push(&mut self, entry: ArrayView) -> Result<()> {
        fn extend<T: Word>(values: &mut Vec<T>, entry: ArrayView) -> Result<()> {
            let (entry, bytes) = (T::of(entry), size_of_val(&values[..]));
            values.try_reserve(entry.len()).map_err(|_| Error::out_of_memory(OutOfMemory { bytes }))?;
            values.extend_from_slice(entry);
            Ok(())
        }
        self.shape[0] += 1;
        match &mut self.values {
            Values::F32(values) => extend(values, entry),
            Values::I64(values) => extend(values, entry),
        }
    }

    /// Like `clone_from`, reusing its memory.
    pub(crate) fn assign(&mut self, other: ArrayView) -> Result<()> {
        match other.values {
            Slice::F32(values) => self.overwrite(other.shape)?.copy_from_slice(values),
            Slice::I64(values) => self.overwrite(other.shape)?.copy_from_slice(values),
        }
        Ok(())
    }
}

/// What an array's values are held in.
pub(crate) trait Word: Pod + PartialOrd + Send + Sync {
    const ELEMENT_TYPE: ElementType;

    fn array(shape: &[usize], values: Vec<Self>) -> Result<Array>;

    /// The values of an array that is known to be of this type.
    fn of(array: ArrayView<'_>) -> &[Self];

    fn storage(array: &mut Array) -> &mut Vec<Self>;
}

macro_rules! word {
    ($word:ty, $variant:ident, $new:ident) => {
        impl Word for $word {
            const ELEMENT_TYPE: ElementType = ElementType::$variant;

            fn array(shape: &[usize], values: Vec<Self>) -> Result<Array> {
                Array::$new(shape, values)
            }

            #[inline]
            fn of(array: ArrayView<'_>) -> &[Self] {
                let Slice::$variant(values) = array.values else { unreachable!("the type was checked") };
                values
            }

            fn storage(array: &mut Array) -> &mut Vec<Self> {
                let Values::$variant(values) = &mut array.values else { unreachable!("the type was checked") };
                values
            }
        }
    };
}
word!(f32, F32, from_f32);
word!(i64, I64, from_i64);

/// The number of values in a shape, unless it overflows.
pub(crate) fn count(shape: &[usize]) -> Option<usize> {
    shape.iter().try_fold(1_usize, |count, &size| count.checked_mul(size))
}

pub(crate) fn check_count(what: impl Display, shape: &[usize], found: usize) -> Result<()> {
    match count(shape) {
        Some(expected) if expected == found => Ok(()),
        Some(expected) => Err(Error::invalid(what, format_args!("{expected} values for shape {shape:?}"), found)),
        None => Err(too_large(what, shape)),
    }
}

/// Makes room for a shape, and returns its values. Sizes come from files and callers, so running out of memory is an
/// error.
fn reserve<T>(buffer: &mut Vec<T>, shape: &[usize]) -> Result<usize> {
    let len = count(shape).ok_or_else(|| too_large("buffer", shape))?;
    buffer
        .try_reserve_exact(len.saturating_sub(buffer.len()))
        .map_err(|_| Error::out_of_memory(OutOfMemory { bytes: len.saturating_mul(size_of::<T>()) }))?;
    Ok(len)
}

fn resize<T: Zeroable + Clone>(buffer: &mut Vec<T>, shape: &[usize]) -> Result<()> {
    reserve(buffer, shape).map(|len| buffer.resize(len, T::zeroed()))
}

/// An empty vector that can take the values of a shape.
pub(crate) fn room<T>(shape: &[usize]) -> Result<Vec<T>> {
    let mut buffer = Vec::new();
    reserve(&mut buffer, shape)?;
    Ok(buffer)
}

pub(crate) fn zeros<T: Zeroable + Clone>(shape: &[usize]) -> Result<Vec<T>> {
    let mut buffer = Vec::new();
    resize(&mut buffer, shape)?;
    Ok(buffer)
}

fn too_large(what: impl Display, shape: &[usize]) -> Error {
    Error::shape(what, "small enough for memory", shape)
}

/// Copies `[.., a, b, inner]` to `[.., b, a, inner]`.
pub(crate) fn swap_axes(from: &[f32], [a, b, inner]: [usize; 3], to: &mut [f32]) {
    if from.is_empty() {
        return;
    }
    for (from, to) in from.chunks_exact(a * b * inner).zip(to.chunks_exact_mut(a * b * inner)) {
        for (index, run) in from.chunks_exact(inner).enumerate() {
            let (i, j) = (index / b, index % b);
            to[(j * a + i) * inner..][..inner].copy_from_slice(run);
        }
    }
}
