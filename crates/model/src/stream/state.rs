//! What a stream remembers, as arrays and as bytes.

use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};

use crate::encoding::Encoding;
use crate::error::quoted_list;
use crate::{Array, ElementType, Error, Result};

/// A copy of everything that a [`ModelStream`](crate::ModelStream) remembers, or that a [`Session`](crate::Session)
/// feeds back: named arrays.
///
/// Those of a stream have the rows along their first axis.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct StreamState(Vec<(String, Array)>);

impl StreamState {
    /// A state of these arrays, such as those of another with some changed.
    pub fn new(mut arrays: Vec<(String, Array)>) -> Self {
        arrays.sort_by(|(a, _), (b, _)| a.cmp(b));
        Self(arrays)
    }

    /// Its arrays, in the order of their names.
    pub fn arrays(&self) -> &[(String, Array)] {
        &self.0
    }

    /// The array of this name.
    pub fn get(&self, name: &str) -> Option<&Array> {
        self.0.iter().find(|(own, _)| own == name).map(|(_, array)| array)
    }

    /// The arrays as a safetensors file.
    pub fn to_bytes(&self) -> Vec<u8> {
        let bytes = |array: &Array| match array.as_i64() {
            Some(values) => Vec::from_iter(values.iter().flat_map(|value| value.to_le_bytes())),
            None => Vec::from_iter(array.view().words().iter().flat_map(|value| value.to_le_bytes())),
        };
        let bytes = Vec::from_iter(self.0.iter().map(|(_, array)| bytes(array)));
        let views = self.0.iter().zip(&bytes).map(|((name, array), bytes)| {
            let dtype = if array.element_type() == ElementType::I64 { Dtype::I64 } else { Dtype::F32 };
            (name, TensorView::new(dtype, array.shape().to_vec(), bytes).expect("an array fills its shape"))
        });
        safetensors::serialize(views, None).expect("the header is small")
    }

    /// Reads what [`StreamState::to_bytes`] wrote.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let file = SafeTensors::deserialize(bytes).map_err(|error| Error::damaged("stream state", error))?;
        let read = |(name, view): (&str, TensorView)| {
            let encoding = match view.dtype() {
                Dtype::F32 => Encoding::F32,
                Dtype::I64 => Encoding::I64,
                other => return Err(Error::invalid(format_args!("`{name}` of the state"), "F32 or I64", other)),
            };
            Ok((name.to_owned(), encoding.decode(name, view.shape(), view.data())?))
        };
        file.iter().map(read).collect::<Result<_>>().map(Self::new)
    }

    /// The error for one whose arrays are not those that have these `names`.
    pub(crate) fn mismatch<'a>(&self, names: impl Iterator<Item = &'a str>) -> Error {
        let list = |names: String| if names.is_empty() { "no arrays".to_owned() } else { names };
        let expected = format_args!("one saved from the same model, which has {}", list(quoted_list(names)));
        Error::invalid("stream state", expected, list(quoted_list(self.0.iter().map(|(name, _)| name))))
    }
}
