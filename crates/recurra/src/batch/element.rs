//! The types that a call's arrays may have. Inside the engine, all are `f32`.

use std::fmt::Display;

use half::bf16;
use recurra_kernels::{Affine, copy};

use crate::error::{Error, Result};
use crate::spec::precision::Precision;
use crate::weights::packed::Rnn;

/// `f32`, [`bf16`], `u8` or `i8`. A stack's [`Precision`] says which arrays may have which.
pub trait Element: Copy + sealed::Erase {}

mod sealed {
    use super::{Affine, bf16};

    pub trait Erase: Sized {
        fn erase(values: &[Self]) -> TypedSlice<'_>;
        fn erase_mut(values: &mut [Self]) -> TypedSliceMut<'_>;
    }

    /// An array to read.
    #[derive(Clone, Copy, Debug)]
    pub enum TypedSlice<'a> {
        F32(&'a [f32]),
        Bf16(&'a [bf16]),
        /// Until it is checked, only the sign of the quantisation is known.
        Bytes(&'a [u8], &'a Affine),
    }

    /// Likewise, to write.
    #[derive(Debug)]
    pub enum TypedSliceMut<'a> {
        F32(&'a mut [f32]),
        Bf16(&'a mut [bf16]),
        Bytes(&'a mut [u8], &'a Affine),
    }
}
pub(crate) use sealed::{TypedSlice, TypedSliceMut};

macro_rules! elements {
    ($($element:ty => $variant:ident $(signed: $signed:literal)?),*) => {$(
        impl Element for $element {}

        impl sealed::Erase for $element {
            #[inline]
            fn erase(values: &[Self]) -> TypedSlice<'_> {
                TypedSlice::$variant(bytemuck::cast_slice(values) $(, &Affine { scale: 1.0, shift: 0.0, signed: $signed })?)
            }

            #[inline]
            fn erase_mut(values: &mut [Self]) -> TypedSliceMut<'_> {
                let values = bytemuck::cast_slice_mut(values);
                TypedSliceMut::$variant(values $(, &Affine { scale: 1.0, shift: 0.0, signed: $signed })?)
            }
        }
    )*};
}
elements!(f32 => F32, bf16 => Bf16, u8 => Bytes signed: false, i8 => Bytes signed: true);

/// What an array holds, which decides the types that it may have.
#[derive(Clone, Copy)]
pub(crate) enum Content {
    /// Input, output or `h`.
    Data,
    Cell,
    Attention,
}

impl<'a> TypedSlice<'a> {
    #[inline]
    pub(crate) fn len(self) -> usize {
        match self {
            Self::F32(values) => values.len(),
            Self::Bf16(values) => values.len(),
            Self::Bytes(values, _) => values.len(),
        }
    }

    /// Checks its type, and gives integers their meaning.
    #[inline(always)]
    pub(crate) fn checked(self, what: impl Display, content: Content, rnn: &'a Rnn) -> Result<Self> {
        Ok(match (self, self.check(&what, content, rnn)?) {
            (Self::Bytes(values, _), Some(affine)) => Self::Bytes(values, affine),
            _ => self,
        })
    }

    /// Checks its type, and returns the quantisation of integers.
    #[inline(always)]
    fn check<'r>(self, what: &dyn Display, content: Content, rnn: &'r Rnn) -> Result<Option<&'r Affine>> {
        let found = match self {
            Self::F32(_) => return Ok(None),
            Self::Bf16(_) => Narrow::Bf16,
            Self::Bytes(_, affine) => Narrow::integer(affine),
        };
        found.check(what, content, rnn.precision())
    }

    /// Its values, for a device that takes only `f32`.
    pub(crate) fn floats(self, what: &str) -> Result<&'a [f32]> {
        if let Self::F32(values) = self { Ok(values) } else { Err(not_floats(what)) }
    }

    /// Fills `into` with the values from `start` on.
    #[inline]
    pub(crate) fn read(self, start: usize, into: &mut [f32]) {
        let range = start..start + into.len();
        match self {
            Self::F32(values) => copy(into, &values[range]),
            Self::Bf16(values) => into.iter_mut().zip(&values[range]).for_each(|(to, &from)| *to = widen(from)),
            Self::Bytes(values, &affine) => {
                into.iter_mut().zip(&values[range]).for_each(|(to, &from)| *to = affine.dequantize(from));
            }
        }
    }
}

impl<'a> TypedSliceMut<'a> {
    #[inline]
    pub(crate) fn source(&self) -> TypedSlice<'_> {
        match self {
            Self::F32(values) => TypedSlice::F32(values),
            Self::Bf16(values) => TypedSlice::Bf16(values),
            Self::Bytes(values, affine) => TypedSlice::Bytes(values, affine),
        }
    }

    /// As [`TypedSlice::floats`].
    pub(crate) fn floats(self, what: &str) -> Result<&'a mut [f32]> {
        if let Self::F32(values) = self { Ok(values) } else { Err(not_floats(what)) }
    }

    /// As [`TypedSlice::checked`].
    #[inline(always)]
    pub(crate) fn checked(self, what: impl Display, content: Content, rnn: &'a Rnn) -> Result<Self> {
        Ok(match (self.source().check(&what, content, rnn)?, self) {
            (Some(affine), Self::Bytes(values, _)) => Self::Bytes(values, affine),
            (_, other) => other,
        })
    }
}

fn not_floats(what: &str) -> Error {
    Error::invalid(what, "values of f32", "a narrower type")
}

/// An element other than `f32`.
#[derive(Clone, Copy, PartialEq)]
enum Narrow {
    Bf16,
    U8,
    I8,
}

impl Narrow {
    fn integer(affine: &Affine) -> Self {
        if affine.signed { Self::I8 } else { Self::U8 }
    }

    fn name(self) -> &'static str {
        match self {
            Self::Bf16 => "bf16",
            Self::U8 => "u8",
            Self::I8 => "i8",
        }
    }

    /// Checks that `precision` rounds `content` to this type, and returns the quantisation of integers.
    fn check<'p>(self, what: &dyn Display, content: Content, precision: &'p Precision) -> Result<Option<&'p Affine>> {
        let allowed = match (precision, content) {
            (Precision::Bf16Cell, _) | (Precision::Bf16, Content::Data | Content::Attention) => Some(Self::Bf16),
            (Precision::StaticInt8(quantization), Content::Data) => Some(Self::integer(&quantization.affine)),
            _ => None,
        };
        if allowed == Some(self) {
            return Ok(precision.quantization().map(|quantization| &quantization.affine));
        }
        let other = allowed.map_or(String::new(), |allowed| format!(" or {}", allowed.name()));
        Err(Error::invalid(what, format_args!("f32{other}, as the precision is {precision}"), self.name()))
    }
}

/// Unlike [`bf16::to_f32`] it has no branches, so loops of it vectorise.
#[inline]
pub(crate) fn widen(value: bf16) -> f32 {
    f32::from_bits(u32::from(value.to_bits()) << 16)
}
