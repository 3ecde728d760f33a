//! A stored tensor, widened to f64.

use safetensors::Dtype;
use safetensors::tensor::TensorView;

/// A row-major tensor. Every stored type widens to f64 exactly, at the magnitudes the files hold.
#[derive(Clone, Debug)]
pub struct Tensor {
    /// The size of each axis.
    pub shape: Vec<usize>,
    /// The elements.
    pub values: Vec<f64>,
    /// The type that they were recorded in, as safetensors names it.
    pub dtype: String,
}

impl Tensor {
    pub(super) fn decode(view: &TensorView) -> Self {
        fn widen<const BYTES: usize>(data: &[u8], element: impl Fn([u8; BYTES]) -> f64) -> Vec<f64> {
            data.as_chunks().0.iter().copied().map(element).collect()
        }
        let data = view.data();
        let values = match view.dtype() {
            Dtype::F64 => widen(data, f64::from_le_bytes),
            Dtype::F32 => widen(data, |bytes| f32::from_le_bytes(bytes).into()),
            Dtype::BF16 => widen(data, |[low, high]| f32::from_le_bytes([0, 0, low, high]).into()),
            Dtype::I64 => widen(data, |bytes| i64::from_le_bytes(bytes) as f64),
            Dtype::U8 => widen(data, |[byte]| byte.into()),
            other => panic!("no decoder for {other:?}"),
        };
        Self { shape: view.shape().to_vec(), values, dtype: view.dtype().to_string() }
    }

    /// The `index`th vector along the last axis, counting through all the other axes.
    pub fn row(&self, index: usize) -> &[f64] {
        let width = self.shape[self.shape.len() - 1];
        &self.values[index * width..][..width]
    }

    /// The elements, rounded to f32.
    pub fn to_f32(&self) -> Vec<f32> {
        self.values.iter().map(|&value| value as f32).collect()
    }

    /// The elements of a tensor of lengths, offsets or indices.
    pub fn to_indices(&self) -> Vec<usize> {
        self.values.iter().map(|&value| value as usize).collect()
    }
}
