//! The inputs that a plan is for.

use std::sync::Arc;

use crate::graph::Input;
use crate::graph::element::Type;
use crate::graph::tensor::{Storage, Tensor, input_bit};
use crate::{Array, ArrayView, Dim, Error, Result};

/// What a plan takes for granted about one input.
pub(super) enum Assumption {
    Absent,
    Shape(Vec<usize>),
    /// Its values were folded into the plan.
    Value(Arc<Array>),
}

impl Assumption {
    /// Checks input number `index`, and gives the tensor that stands for it: a constant, if it is `pinned`.
    pub(super) fn new(index: usize, input: &Input, given: Option<ArrayView>, pinned: bool) -> Result<(Self, Tensor)> {
        let Some(array) = given else {
            let missing = || Error::missing(format_args!("input `{}`", input.port.name()));
            return Ok((Self::Absent, input.default.clone().ok_or_else(missing)?));
        };
        check(input, array)?;
        let (assumption, storage, sources) = if pinned {
            let copy = Arc::new(array.to_array()?);
            (Self::Value(copy.clone()), Storage::Constant(copy), 0)
        } else {
            (Self::Shape(array.shape().to_vec()), Storage::Input(input.port.name().into()), input_bit(index))
        };
        Ok((assumption, Tensor::dense(input.ty, storage, sources, array.shape())?))
    }

    pub(super) fn holds(&self, input: &Input, given: Option<ArrayView>) -> bool {
        match (self, given) {
            (Self::Absent, None) => true,
            (Self::Shape(shape), Some(array)) => {
                array.shape() == shape
                    && array.element_type() == input.ty.element_type()
                    && stray(input.ty, array).is_none()
            }
            (Self::Value(value), Some(array)) => value.view().same_bits(array),
            _ => false,
        }
    }
}

fn check(Input { port, ty, .. }: &Input, array: ArrayView) -> Result<()> {
    let what = format_args!("input `{}`", port.name());
    if array.element_type() != port.element_type() {
        return Err(Error::invalid(what, format_args!("{} values", port.element_type()), array.element_type()));
    }
    if let Some(value) = stray(*ty, array) {
        let (least, greatest) = ty.limits();
        return Err(Error::invalid(
            what,
            format_args!("values from {least} to {greatest}, as its type is {ty}"),
            value,
        ));
    }
    let fits = |(dim, found): (&Dim, &usize)| !matches!(dim, Dim::Fixed(size) if size != found);
    match (port.shape(), array.shape()) {
        (None, _) | (Some([]), [1]) => Ok(()),
        (Some(declared), found) if declared.len() == found.len() && declared.iter().zip(found).all(fits) => Ok(()),
        (_, found) => Err(Error::shape(what, format_args!("{}, as the model declares", port.describe_shape()), found)),
    }
}

/// An integer that `ty` does not have.
fn stray(ty: Type, array: ArrayView) -> Option<i64> {
    array.as_i64().filter(|_| ty != Type::I64)?.iter().copied().find(|&value| ty.wrap(value) != value)
}
