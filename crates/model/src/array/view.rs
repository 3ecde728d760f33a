//! Borrowed n-dimensional arrays: what a run reads.

use std::fmt::Display;

use crate::array::check_count;
use crate::{ElementType, Error, Result};

/// A shape and its values in row-major order, both borrowed, for [`Session::run_views`](crate::Session::run_views).
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ArrayView<'a> {
    pub(crate) shape: &'a [usize],
    pub(crate) values: Slice<'a>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Slice<'a> {
    F32(&'a [f32]),
    I64(&'a [i64]),
}

impl<'a> ArrayView<'a> {
    /// Views floats. They must fill the shape exactly.
    pub fn from_f32(shape: &'a [usize], values: &'a [f32]) -> Result<Self> {
        check_count("array", shape, values.len()).map(|()| Self { shape, values: Slice::F32(values) })
    }

    /// Views integers. They must fill the shape exactly.
    pub fn from_i64(shape: &'a [usize], values: &'a [i64]) -> Result<Self> {
        check_count("array", shape, values.len()).map(|()| Self { shape, values: Slice::I64(values) })
    }

    /// The size of each axis, outermost first.
    pub fn shape(self) -> &'a [usize] {
        self.shape
    }

    /// The type of the values.
    pub fn element_type(self) -> ElementType {
        match self.values {
            Slice::F32(_) => ElementType::F32,
            Slice::I64(_) => ElementType::I64,
        }
    }

    /// The values, if they are floats.
    pub fn as_f32(self) -> Option<&'a [f32]> {
        if let Slice::F32(values) = self.values { Some(values) } else { None }
    }

    /// The values, if they are integers.
    pub fn as_i64(self) -> Option<&'a [i64]> {
        if let Slice::I64(values) = self.values { Some(values) } else { None }
    }

    /// The first entry along its first axis, if there is one.
    pub(crate) fn first(self) -> Option<Self> {
        let (_, shape) = self.shape.split_first().filter(|(size, _)| **size > 0)?;
        let values = match (self.values, shape.iter().product::<usize>()) {
            (Slice::F32(values), len) => Slice::F32(&values[..len]),
            (Slice::I64(values), len) => Slice::I64(&values[..len]),
        };
        Some(Self { shape, values })
    }

    /// Its values as `f32`, of which an integer takes two.
    #[inline]
    pub(crate) fn words(self) -> &'a [f32] {
        match self.values {
            Slice::F32(values) => values,
            Slice::I64(values) => bytemuck::cast_slice(values),
        }
    }

    /// The values of a float array; `what` names it in the error.
    pub(crate) fn floats(self, what: impl Display) -> Result<&'a [f32]> {
        self.as_f32().ok_or_else(|| Error::invalid(what, "floating-point values", "integers"))
    }

    /// The values of a float array that must have the given shape.
    pub(crate) fn floats_shaped(self, what: impl Display, shape: &[usize]) -> Result<&'a [f32]> {
        self.check_shape(&what, shape)?;
        self.floats(what)
    }

    pub(crate) fn check_shape(self, what: impl Display, shape: &[usize]) -> Result<()> {
        if self.shape == shape { Ok(()) } else { Err(Error::shape(what, format_args!("{shape:?}"), self.shape)) }
    }
}
