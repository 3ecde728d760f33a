//! ONNX tensors.

use prost::Message;

use super::proto::TensorProto;
use crate::encoding::Encoding;
use crate::{Array, Error, Result};

/// Reads one serialised `TensorProto`, such as the `.pb` files of ONNX's test data.
pub fn read_onnx_tensor(bytes: &[u8]) -> Result<Array> {
    read(&TensorProto::decode(bytes).map_err(|error| Error::damaged("ONNX tensor", error))?)
}

pub(super) fn read(tensor: &TensorProto) -> Result<Array> {
    let what = format!("tensor `{}`", tensor.name);
    if tensor.data_location != 0 {
        return Err(Error::unsupported(format!("the external data of {what}"), "save the model as one file"));
    }
    let shape: Vec<usize> = (tensor.dims.iter().map(|&size| size.try_into()).collect::<std::result::Result<_, _>>())
        .map_err(|_| Error::invalid(&what, "sizes of zero or more", format_args!("{:?}", tensor.dims)))?;

    let halves = || tensor.int32_data.iter().flat_map(|&bits| (bits as u16).to_le_bytes()).collect();
    let (encoding, listed): (_, Vec<u8>) = match tensor.data_type {
        1 => (Encoding::F32, tensor.float_data.iter().flat_map(|value| value.to_le_bytes()).collect()),
        6 => (Encoding::I32, tensor.int32_data.iter().flat_map(|value| value.to_le_bytes()).collect()),
        7 => (Encoding::I64, tensor.int64_data.iter().flat_map(|value| value.to_le_bytes()).collect()),
        10 => (Encoding::F16, halves()),
        11 => (Encoding::F64, tensor.double_data.iter().flat_map(|value| value.to_le_bytes()).collect()),
        16 => (Encoding::Bf16, halves()),
        other => {
            let expected = "FLOAT, DOUBLE, FLOAT16, BFLOAT16, INT32 or INT64";
            return Err(Error::invalid(what, expected, format_args!("data type {other}")));
        }
    };
    encoding.decode(what, &shape, if tensor.raw_data.is_empty() { &listed } else { &tensor.raw_data })
}
