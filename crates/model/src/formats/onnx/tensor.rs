//! ONNX tensors.

use super::external::External;
use super::proto::TensorProto;
use crate::encoding::Encoding;
use crate::graph::element::{BFLOAT16, DOUBLE, FLOAT16, Type};
use crate::{Array, Error, Result};

pub(super) fn read(tensor: &TensorProto, name: &str, external: &mut External) -> Result<(Type, Array)> {
    let (what, ty) = (format!("tensor `{name}`"), Type::from_code(tensor.data_type.into())?);
    let shape: Vec<usize> = (tensor.dims.iter().map(|&size| size.try_into()).collect::<std::result::Result<_, _>>())
        .map_err(|_| Error::invalid(&what, "sizes of zero or more", format_args!("{:?}", tensor.dims)))?;
    let encoding = match (ty, tensor.data_type.into()) {
        (Type::Float, FLOAT16) => Encoding::F16,
        (Type::Float, BFLOAT16) => Encoding::Bf16,
        (Type::Float, DOUBLE) => Encoding::F64,
        (Type::Float, _) => Encoding::F32,
        (Type::Bool, _) => Encoding::Bool,
        (Type::U8, _) => Encoding::U8,
        (Type::I8, _) => Encoding::I8,
        (Type::U16, _) => Encoding::U16,
        (Type::I16, _) => Encoding::I16,
        (Type::U32, _) => Encoding::U32,
        (Type::I32, _) => Encoding::I32,
        (Type::I64, _) => Encoding::I64,
    };
    let bytes = match tensor.data_location {
        0 if tensor.raw_data.is_empty() => &listed(tensor, encoding),
        0 => &tensor.raw_data,
        _ => &external.read(&tensor.external_data).map_err(|error| error.within(&what))?,
    };
    Ok((ty, encoding.decode(what, &shape, bytes)?))
}

/// The values of the list for its type, as the bytes that `raw_data` would hold.
fn listed(tensor: &TensorProto, encoding: Encoding) -> Vec<u8> {
    match encoding {
        Encoding::F32 => tensor.float_data.iter().flat_map(|value| value.to_le_bytes()).collect(),
        Encoding::F64 => tensor.double_data.iter().flat_map(|value| value.to_le_bytes()).collect(),
        Encoding::I64 => tensor.int64_data.iter().flat_map(|value| value.to_le_bytes()).collect(),
        Encoding::U32 => tensor.uint64_data.iter().flat_map(|&value| (value as u32).to_le_bytes()).collect(),
        _ => tensor.int32_data.iter().flat_map(|value| value.to_le_bytes().into_iter().take(encoding.size())).collect(),
    }
}
