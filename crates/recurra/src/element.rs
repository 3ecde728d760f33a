//! The types that a call's arrays may have. Inside the engine, all are `f32`.

use std::fmt::Display;

use half::bf16;
use recurra_kernels::{Affine, Grid, copy};

use crate::error::{Error, Result};
use crate::rnn::Rnn;

/// `f32`, [`bf16`], `u8` or `i8`. A stack's [`Precision`](crate::Precision) says which arrays may have which.
pub trait Element: Copy + sealed::Erase {}

mod sealed {
    use super::{Affine, bf16};

    pub trait Erase: Sized {
        fn erase(values: &[Self]) -> Source<'_>;
        fn erase_mut(values: &mut [Self]) -> Destination<'_>;
    }

    /// An array to read.
    #[derive(Clone, Copy, Debug)]
    pub enum Source<'a> {
        F32(&'a [f32]),
        Bf16(&'a [bf16]),
        /// Until it is checked, only the sign of the quantisation is known.
        Bytes(&'a [u8], Affine),
    }

    /// Likewise, to write.
    #[derive(Debug)]
    pub enum Destination<'a> {
        F32(&'a mut [f32]),
        Bf16(&'a mut [bf16]),
        Bytes(&'a mut [u8], Affine),
    }
}
pub(crate) use sealed::{Destination, Source};

macro_rules! elements {
    ($($element:ty => $variant:ident $(signed: $signed:literal)?),*) => {$(
        impl Element for $element {}

        impl sealed::Erase for $element {
            #[inline]
            fn erase(values: &[Self]) -> Source<'_> {
                Source::$variant(bytemuck::cast_slice(values) $(, Affine { scale: 1.0, shift: 0.0, signed: $signed })?)
            }

            #[inline]
            fn erase_mut(values: &mut [Self]) -> Destination<'_> {
                let values = bytemuck::cast_slice_mut(values);
                Destination::$variant(values $(, Affine { scale: 1.0, shift: 0.0, signed: $signed })?)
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

impl<'a> Source<'a> {
    #[inline]
    pub(crate) fn len(self) -> usize {
        match self {
            Self::F32(values) => values.len(),
            Self::Bf16(values) => values.len(),
            Self::Bytes(values, _) => values.len(),
        }
    }

    /// Checks its type, and gives integers their meaning.
    #[inline]
    pub(crate) fn checked(self, what: impl Display, content: Content, rnn: &Rnn) -> Result<Self> {
        let Self::F32(_) = self else { return self.checked_narrow(&what, content, rnn) };
        Ok(self)
    }

    fn checked_narrow(self, what: &dyn Display, content: Content, rnn: &Rnn) -> Result<Self> {
        let [hidden, cell] = rnn.precision().arithmetic().grids();
        let grid = match content {
            Content::Data => hidden,
            Content::Cell => cell,
            Content::Attention => hidden.filter(|grid| matches!(grid, Grid::Bf16)),
        };
        let name = |grid| match grid {
            Grid::Bf16 => "bf16",
            Grid::Int8(Affine { signed: true, .. }) => "i8",
            Grid::Int8(_) => "u8",
        };
        match (self, grid) {
            (Self::Bf16(_), Some(Grid::Bf16)) => Ok(self),
            (Self::Bytes(values, own), Some(Grid::Int8(affine))) if own.signed == affine.signed => {
                Ok(Self::Bytes(values, affine))
            }
            _ => {
                let other = grid.map_or(String::new(), |grid| format!(" or {}", name(grid)));
                let found = name(if let Self::Bytes(_, own) = self { Grid::Int8(own) } else { Grid::Bf16 });
                Err(Error::invalid(what, format_args!("f32{other}, as the precision is {}", rnn.precision()), found))
            }
        }
    }

    /// Fills `into` with the values from `start` on.
    #[inline]
    pub(crate) fn read(self, start: usize, into: &mut [f32]) {
        let range = start..start + into.len();
        match self {
            Self::F32(values) => copy(into, &values[range]),
            Self::Bf16(values) => into.iter_mut().zip(&values[range]).for_each(|(to, &from)| *to = widen(from)),
            Self::Bytes(values, affine) => {
                into.iter_mut().zip(&values[range]).for_each(|(to, &from)| *to = affine.dequantize(from));
            }
        }
    }
}

impl Destination<'_> {
    #[inline]
    pub(crate) fn source(&self) -> Source<'_> {
        match self {
            Self::F32(values) => Source::F32(values),
            Self::Bf16(values) => Source::Bf16(values),
            Self::Bytes(values, affine) => Source::Bytes(values, *affine),
        }
    }

    /// As [`Source::checked`].
    #[inline]
    pub(crate) fn checked(self, what: impl Display, content: Content, rnn: &Rnn) -> Result<Self> {
        let Source::Bytes(_, affine) = self.source().checked(what, content, rnn)? else { return Ok(self) };
        Ok(if let Self::Bytes(values, _) = self { Self::Bytes(values, affine) } else { self })
    }
}

/// Unlike [`bf16::to_f32`] it has no branches, so loops of it vectorise.
#[inline]
pub(crate) fn widen(value: bf16) -> f32 {
    f32::from_bits(u32::from(value.to_bits()) << 16)
}
