//! A PyTorch state dict saved as safetensors.

use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensorError, SafeTensors};

use super::{FormatReader, Loaded};
use crate::encoding::Encoding;
use crate::formats::state_dict::{StateDict, Tensor};
use crate::{Array, Error, LoadOptions, Result};

pub(super) const FORMAT: FormatReader<[u8]> = FormatReader { name: "safetensors", recognises, load };

/// The file begins with the length of its JSON header as a little-endian `u64`, whose upper half is always zero.
fn recognises(bytes: &[u8]) -> bool {
    matches!(bytes, [_, _, _, _, 0, 0, 0, 0, b'{', ..])
}

fn load(bytes: &[u8], options: &LoadOptions) -> Result<Loaded> {
    let file = SafeTensors::deserialize(bytes).map_err(|error| explain(&error, bytes.len()))?;
    // The parsed file does not give out its metadata.
    let (_, header) = SafeTensors::read_metadata(bytes).map_err(|error| explain(&error, bytes.len()))?;
    let metadata = header.metadata().clone().into_iter().flatten().collect();
    Ok(Loaded { metadata, ..StateDict::new(file.iter()).load(options)? })
}

fn explain(error: &SafeTensorError, len: usize) -> Error {
    let reason = match error {
        SafeTensorError::InvalidHeaderLength => format!("it ends after {len} bytes, inside its header"),
        SafeTensorError::MetadataIncompleteBuffer => format!("its {len} bytes are not the size that its header gives"),
        other => other.to_string(),
    };
    Error::damaged("safetensors file", reason)
}

impl Tensor for TensorView<'_> {
    fn shape(&self) -> Vec<usize> {
        TensorView::shape(self).to_vec()
    }

    fn is_float(&self) -> bool {
        matches!(self.dtype(), Dtype::F16 | Dtype::BF16 | Dtype::F32 | Dtype::F64)
    }

    fn read(&self, what: &str) -> Result<Array> {
        let encoding = match self.dtype() {
            Dtype::F16 => Encoding::F16,
            Dtype::BF16 => Encoding::Bf16,
            Dtype::F32 => Encoding::F32,
            Dtype::F64 => Encoding::F64,
            other => return Err(Error::invalid(what, "type F32, F64, F16 or BF16", other)),
        };
        encoding.decode(what, self.shape(), self.data())
    }
}
