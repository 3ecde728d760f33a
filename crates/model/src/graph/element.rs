//! The types of a graph's values. Floats of any width are held as `f32`, and all the others as `i64`.

use std::fmt::{self, Display};

use recurra_kernels::Binary;

pub(crate) use crate::array::Word;
use crate::{ElementType, Error, Result};

/// Each has the number that ONNX gives it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Type {
    Float = 1,
    U8 = 2,
    I8 = 3,
    U16 = 4,
    I16 = 5,
    I32 = 6,
    I64 = 7,
    Bool = 9,
    U32 = 12,
}

pub(crate) const FLOAT16: i64 = 10;
pub(crate) const DOUBLE: i64 = 11;
pub(crate) const BFLOAT16: i64 = 16;

impl Type {
    const ALL: [Self; 9] =
        [Self::Float, Self::U8, Self::I8, Self::U16, Self::I16, Self::I32, Self::I64, Self::Bool, Self::U32];
    const SUPPORTED: &str = "values must be floats of 16 to 64 bits, booleans, or integers other than UINT64";

    pub(crate) fn from_onnx(code: i64) -> Option<Self> {
        let code = if matches!(code, FLOAT16 | DOUBLE | BFLOAT16) { Self::Float as i64 } else { code };
        Self::ALL.into_iter().find(|&ty| ty as i64 == code)
    }

    /// [`Type::from_onnx`], with an error.
    pub(crate) fn from_code(code: i64) -> Result<Self> {
        Self::from_onnx(code).ok_or_else(|| Error::unsupported(Self::onnx_name(code), Self::SUPPORTED))
    }

    /// Names a type that there is no `Type` for.
    pub(crate) fn onnx_name(code: i64) -> String {
        match code {
            8 => "the type STRING".to_owned(),
            13 => "the type UINT64".to_owned(),
            21 | 22 => "a type of 4-bit integers".to_owned(),
            14 | 15 => "a complex type".to_owned(),
            _ => format!("the data type {code}"),
        }
    }

    pub(crate) fn is_float(self) -> bool {
        self == Self::Float
    }

    pub(crate) fn element_type(self) -> ElementType {
        if self.is_float() { ElementType::F32 } else { ElementType::I64 }
    }

    /// The least integer of the type, and the greatest.
    pub(crate) fn limits(self) -> (i64, i64) {
        match self {
            Self::Bool => (0, 1),
            Self::U8 => (0, u8::MAX.into()),
            Self::I8 => (i8::MIN.into(), i8::MAX.into()),
            Self::U16 => (0, u16::MAX.into()),
            Self::I16 => (i16::MIN.into(), i16::MAX.into()),
            Self::U32 => (0, u32::MAX.into()),
            Self::I32 => (i32::MIN.into(), i32::MAX.into()),
            Self::I64 | Self::Float => (i64::MIN, i64::MAX),
        }
    }

    /// What is left of `value` in the type's bits.
    pub(crate) fn wrap(self, value: i64) -> i64 {
        let (least, greatest) = self.limits();
        (value.wrapping_sub(least) & greatest.wrapping_sub(least)).wrapping_add(least)
    }
}

impl Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

/// The arithmetic of a [`Word`].
pub(crate) trait Number: Word {
    /// `binary` of two values of type `ty`. An integer divisor is not 0.
    fn apply(self, binary: Binary, other: Self, ty: Type) -> Self;
}

impl Number for f32 {
    fn apply(self, binary: Binary, other: Self, _: Type) -> Self {
        match binary {
            Binary::Add => self + other,
            Binary::Sub => self - other,
            Binary::Div => self / other,
            Binary::Min if self <= other || self.is_nan() => self,
            Binary::Max if self >= other || self.is_nan() => self,
            Binary::Min | Binary::Max => other,
            Binary::PRelu if self >= 0.0 => self,
            Binary::Mul | Binary::PRelu => self * other,
            Binary::Less => f32::from(self < other),
            Binary::AtMost => f32::from(self <= other),
            Binary::ThroughSigmoid => self * (other * (1.0 - other)),
            Binary::ThroughTanh => self * (1.0 - other * other),
        }
    }
}

impl Number for i64 {
    fn apply(self, binary: Binary, other: Self, ty: Type) -> Self {
        ty.wrap(match binary {
            Binary::Add => self.wrapping_add(other),
            Binary::Sub => self.wrapping_sub(other),
            Binary::Div => self.wrapping_div(other),
            Binary::Min => self.min(other),
            Binary::Max => self.max(other),
            Binary::PRelu if self >= 0 => self,
            Binary::Mul | Binary::PRelu => self.wrapping_mul(other),
            Binary::Less => i64::from(self < other),
            Binary::AtMost => i64::from(self <= other),
            Binary::ThroughSigmoid | Binary::ThroughTanh => unreachable!("only floats have gradients"),
        })
    }
}

/// Evaluates `$body` with `$T` naming the [`Word`] of the [`Type`] `$ty`.
macro_rules! with_word {
    ($ty:expr, $T:ident => $body:expr) => {
        if $ty.is_float() {
            type $T = f32;
            $body
        } else {
            type $T = i64;
            $body
        }
    };
}
pub(crate) use with_word;
