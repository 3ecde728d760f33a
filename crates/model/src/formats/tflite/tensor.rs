//! The types of tensors, and the values of constant ones. Quantised weights become the floats that they stand for.

use super::flatbuffer::damaged;
use super::schema::{TensorInfo, place};
use crate::array::{check_count, zeros};
use crate::encoding::Encoding;
use crate::graph::element::Type;
use crate::graph::tensor::{Tensor, check_shape};
use crate::limits::Allowance;
use crate::{Error, Result};

pub(super) const FLOAT16: u8 = 1;
pub(super) const BFLOAT16: u8 = 18;
pub(super) const FLOAT64: u8 = 10;
const INT32: u8 = 2;
const UINT8: u8 = 3;
const INT4: u8 = 17;

/// The members of `TensorType`, in order.
const TYPES: [(&str, Option<(Type, Encoding)>); 19] = [
    ("FLOAT32", Some((Type::Float, Encoding::F32))),
    ("FLOAT16", Some((Type::Float, Encoding::F16))),
    ("INT32", Some((Type::I32, Encoding::I32))),
    ("UINT8", Some((Type::U8, Encoding::U8))),
    ("INT64", Some((Type::I64, Encoding::I64))),
    ("STRING", None),
    ("BOOL", Some((Type::Bool, Encoding::Bool))),
    ("INT16", Some((Type::I16, Encoding::I16))),
    ("COMPLEX64", None),
    ("INT8", Some((Type::I8, Encoding::I8))),
    ("FLOAT64", None),
    ("COMPLEX128", None),
    ("UINT64", None),
    ("RESOURCE", None),
    ("VARIANT", None),
    ("UINT32", Some((Type::U32, Encoding::U32))),
    ("UINT16", Some((Type::U16, Encoding::U16))),
    ("INT4", None),
    ("BFLOAT16", Some((Type::Float, Encoding::Bf16))),
];

impl TensorInfo<'_> {
    pub(super) fn type_name(&self) -> String {
        TYPES.get(usize::from(self.code)).map_or_else(|| format!("type {}", self.code), |&(name, _)| name.to_owned())
    }

    fn stored_as(&self) -> Result<(Type, Encoding)> {
        TYPES.get(usize::from(self.code)).and_then(|&(_, stored)| stored).ok_or_else(|| {
            let what = format_args!("the {} tensor `{}`", self.type_name(), self.name);
            Error::unsupported(what, "values must be floats of 16 or 32 bits, booleans, or integers other than UINT64")
        })
    }

    /// The type that it has in the graph.
    pub(super) fn ty(&self) -> Result<Type> {
        if self.is_quantized() { Ok(Type::Float) } else { Ok(self.stored_as()?.0) }
    }

    /// Whether its integers stand for floats. Some converters leave scales on floats, which mean nothing.
    pub(super) fn is_quantized(&self) -> bool {
        let is_integer = self.code == INT4 || self.stored_as().is_ok_and(|(ty, _)| !ty.is_float());
        let has = |field| self.quantization.bytes(field).is_ok_and(|scales| !scales.is_empty());
        is_integer && (has(2) || self.quantization.byte(4).is_ok_and(|details| details != 0))
    }

    /// An empty constant has no data.
    pub(super) fn is_constant(&self) -> bool {
        !self.is_variable && self.maker.is_none() && (!self.data.is_empty() || self.shape.contains(&0))
    }

    /// Its values, if it is a short constant of 32-bit integers.
    pub(super) fn indices(&self) -> Option<Vec<i64>> {
        let is_such = self.is_constant() && self.code == INT32 && self.data.len() <= 256;
        is_such.then(|| self.data.as_chunks().0.iter().map(|&bytes| i32::from_le_bytes(bytes).into()).collect())
    }

    /// The values of a constant. With `is_hybrid`, they are those that a float operator takes quantised weights for.
    pub(super) fn read(&self, is_hybrid: bool, allowance: &Allowance) -> Result<Tensor> {
        let what = format_args!("tensor `{}`", self.name);
        check_shape(&self.shape).map_err(|error| error.within(what))?;
        let (ty, len) = (self.ty()?, self.shape.iter().product::<usize>());
        allowance.spend(what, len as u64 * if ty.is_float() { 4 } else { 8 })?;
        if !self.is_quantized() {
            return Tensor::constant(ty, self.stored_as()?.1.decode(what, &self.shape, self.data)?);
        }
        let mut values: Vec<f32> = zeros(&self.shape)?;
        if self.code == INT4 {
            // The first of two is in the low bits.
            check_count(what, &[len.div_ceil(2)], self.data.len())?;
            let codes = self.data.iter().flat_map(|&byte| [(byte << 4) as i8 >> 4, byte as i8 >> 4]);
            values.iter_mut().zip(codes).for_each(|(value, code)| *value = code.into());
        } else {
            // The first dynamic-range files called their signed weights UINT8.
            let encoding = if is_hybrid && self.code == UINT8 { Encoding::I8 } else { self.stored_as()?.1 };
            let codes = encoding.decode(what, &self.shape, self.data)?;
            values.iter_mut().zip(codes.as_i64().unwrap_or_default()).for_each(|(value, &code)| *value = code as f32);
        }
        self.dequantize(&mut values, is_hybrid)?;
        Tensor::of(&self.shape, values)
    }

    /// `scale (code - zero)`, with one of each for the tensor or for each place along an axis.
    fn dequantize(&self, values: &mut [f32], is_hybrid: bool) -> Result<()> {
        let (name, scales, zeros) = (&self.name, self.quantization.vector(2)?, self.quantization.vector(3)?);
        if self.quantization.byte(4)? != 0 {
            let what = format_args!("the blockwise or custom quantisation of tensor `{name}`");
            return Err(Error::unsupported(what, "it must have one scale, or one for each channel"));
        }
        let (mut count, mut run) = (1, values.len());
        if scales.len() > 1 {
            let axis = place("axis", self.quantization.int(6)?, self.shape.len())?;
            (count, run) = (self.shape[axis], self.shape[axis + 1..].iter().product());
        }
        if scales.len() != count || ![0, 1, count].contains(&zeros.len()) {
            return Err(damaged(format_args!("the scales and zero points of tensor `{name}` do not suit its shape")));
        }
        for (channel, values) in (0..count).cycle().zip(values.chunks_mut(run.max(1))) {
            let zero = zeros.get(channel).or(zeros.first()).map_or(0, |&zero| i64::from_le_bytes(zero));
            if is_hybrid && zero != 0 {
                let what = format_args!("the zero point of the weights `{name}`");
                return Err(Error::unsupported(what, "those of a dynamic-range operator must be symmetric"));
            }
            values.iter_mut().for_each(|value| *value = f32::from_le_bytes(scales[channel]) * (*value - zero as f32));
        }
        Ok(())
    }
}
