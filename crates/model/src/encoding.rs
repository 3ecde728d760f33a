//! Little-endian tensor data, as binary formats store it.

use std::fmt::Display;

use half::{bf16, f16};

use crate::array::{check_count, room};
use crate::{Array, Error, Result};

/// How a file stores one value. Floats are read as `f32` and integers as `i64`.
#[derive(Clone, Copy)]
pub(crate) enum Encoding {
    F16,
    Bf16,
    F32,
    F64,
    /// Any byte but 0 is read as 1.
    Bool,
    U8,
    I8,
    U16,
    I16,
    U32,
    I32,
    I64,
}

impl Encoding {
    /// The bytes in a value.
    pub(crate) fn size(self) -> usize {
        match self {
            Self::Bool | Self::U8 | Self::I8 => 1,
            Self::F16 | Self::Bf16 | Self::U16 | Self::I16 => 2,
            Self::F32 | Self::U32 | Self::I32 => 4,
            Self::F64 | Self::I64 => 8,
        }
    }

    /// Reads a tensor. Memory is sized by the bytes that are there, never by the shape that the file claims.
    pub(crate) fn decode(self, what: impl Display, shape: &[usize], bytes: &[u8]) -> Result<Array> {
        let data = TensorBytes { what, shape, bytes };
        match self {
            Self::F16 => Array::from_f32(shape, data.values(|bytes| f16::from_le_bytes(bytes).to_f32())?),
            Self::Bf16 => Array::from_f32(shape, data.values(|bytes| bf16::from_le_bytes(bytes).to_f32())?),
            Self::F32 => Array::from_f32(shape, data.values(f32::from_le_bytes)?),
            Self::F64 => {
                let mut doubles = bytes.as_chunks().0.iter().copied().map(f64::from_le_bytes);
                doubles.try_for_each(|value| narrow(&data.what, value).map(drop))?;
                Array::from_f32(shape, data.values(|bytes| f64::from_le_bytes(bytes) as f32)?)
            }
            Self::Bool => Array::from_i64(shape, data.values(|[byte]| (byte != 0).into())?),
            Self::U8 => Array::from_i64(shape, data.values(|[byte]| byte.into())?),
            Self::I8 => Array::from_i64(shape, data.values(|bytes| i8::from_le_bytes(bytes).into())?),
            Self::U16 => Array::from_i64(shape, data.values(|bytes| u16::from_le_bytes(bytes).into())?),
            Self::I16 => Array::from_i64(shape, data.values(|bytes| i16::from_le_bytes(bytes).into())?),
            Self::U32 => Array::from_i64(shape, data.values(|bytes| u32::from_le_bytes(bytes).into())?),
            Self::I32 => Array::from_i64(shape, data.values(|bytes| i32::from_le_bytes(bytes).into())?),
            Self::I64 => Array::from_i64(shape, data.values(i64::from_le_bytes)?),
        }
    }
}

/// The nearest `f32`. A finite number that would become infinite is an error, in which `what` names its array.
#[inline]
pub fn narrow(what: impl Display, value: f64) -> Result<f32> {
    match value as f32 {
        rounded if rounded.is_infinite() && value.is_finite() => {
            Err(Error::invalid(what, "numbers that fit f32, within ±3.4e38", format_args!("{value:e}")))
        }
        rounded => Ok(rounded),
    }
}

struct TensorBytes<'a, W> {
    what: W,
    shape: &'a [usize],
    bytes: &'a [u8],
}

impl<W: Display> TensorBytes<'_, W> {
    fn values<T, const SIZE: usize>(self, convert: impl Fn([u8; SIZE]) -> T) -> Result<Vec<T>> {
        let (values, []) = self.bytes.as_chunks() else {
            return Err(Error::invalid(self.what, format_args!("a multiple of {SIZE} bytes"), self.bytes.len()));
        };
        check_count(self.what, self.shape, values.len())?;
        let mut converted = room(self.shape)?;
        converted.extend(values.iter().copied().map(convert));
        Ok(converted)
    }
}
