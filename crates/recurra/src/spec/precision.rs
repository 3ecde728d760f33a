//! The number types that a stack stores its weights in, and computes in.

use std::fmt;
use std::str::FromStr;

use recurra_kernels::Arithmetic;

use crate::error::{Error, Result, find_named};
use crate::spec::quantization::Quantization;
use crate::spec::stack::Spec;

/// How a stack stores its matrices, and what it rounds. Biases, peepholes and the gates are `f32` in all of them.
///
/// Any array of a call may be of `f32`. One that a precision rounds may also be of the [type](crate::Element) that it
/// rounds to.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub enum Precision {
    /// Nothing is rounded.
    #[default]
    F32,
    /// The matrices are stored as `f16`, and nothing else is rounded.
    F16,
    /// The matrices and all that they multiply are rounded to `bf16`. States and outputs are not.
    Bf32,
    /// As [`Precision::Bf32`], and `h` is rounded at every step. Input, attention, output and `h` may be `bf16`.
    Bf16,
    /// As [`Precision::Bf16`], and so is an LSTM's `c`, after that step's `h` has been found from it.
    Bf16Cell,
    /// The matrices are stored as `i8` with a scale for each output. Each row that they multiply is quantised to 8
    /// bits by its own range, so there is nothing to calibrate. States and outputs are not rounded.
    Int8,
    /// oneDNN's int8, with scales that are fixed beforehand. Input, output and `h` may be integers.
    StaticInt8(Quantization),
}

impl Precision {
    /// Those that take no parameters. [`FromStr`] reads their names.
    pub const PLAIN: &[Self] = &[Self::F32, Self::F16, Self::Bf32, Self::Bf16, Self::Bf16Cell, Self::Int8];

    /// Its name, such as `bf16`.
    pub const fn name(&self) -> &'static str {
        match self {
            Self::F32 => "f32",
            Self::F16 => "f16",
            Self::Bf32 => "bf32",
            Self::Bf16 => "bf16",
            Self::Bf16Cell => "bf16-cell",
            Self::Int8 => "int8",
            Self::StaticInt8(_) => "static-int8",
        }
    }

    pub(crate) fn arithmetic(&self) -> Arithmetic {
        match self {
            Self::F32 => Arithmetic::F32,
            Self::F16 => Arithmetic::F16,
            Self::Bf32 => Arithmetic::Bf16 { hidden: false, cell: false },
            Self::Bf16 => Arithmetic::Bf16 { hidden: true, cell: false },
            Self::Bf16Cell => Arithmetic::Bf16 { hidden: true, cell: true },
            Self::Int8 => Arithmetic::Int8,
            Self::StaticInt8(quantization) => Arithmetic::StaticInt8(quantization.affine),
        }
    }

    pub(crate) fn quantization(&self) -> Option<&Quantization> {
        if let Self::StaticInt8(quantization) = self { Some(quantization) } else { None }
    }

    /// Checks that it fits a checked `spec`.
    pub(crate) fn check(&self, spec: &Spec) -> Result<()> {
        if *self != Self::F32 && !Arithmetic::HAS_LOW_PRECISION {
            return Err(Error::left_out(self, "low-precision"));
        }
        let (depth, limit) = (spec.depth(), Arithmetic::MAX_INTEGER_DEPTH);
        if self.arithmetic().is_integer() && depth > limit {
            let reason = format_args!("a sum of more than {limit} terms could overflow");
            return Err(Error::unsupported(format_args!("{self} for a matrix of {depth} inputs"), reason));
        }
        self.quantization().map_or(Ok(()), |quantization| quantization.check(spec))
    }
}

impl From<Quantization> for Precision {
    fn from(quantization: Quantization) -> Self {
        Self::StaticInt8(quantization)
    }
}

impl fmt::Display for Precision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Precision {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        find_named("the precision", Self::PLAIN, text)
    }
}
