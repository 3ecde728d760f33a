//! What a plan takes for granted. That is shapes and a few integers, and never floats.

use crate::graph::Input;
use crate::graph::element::Type;
use crate::graph::tensor::Tensor;
use crate::graph::trace::Value;
use crate::inputs::Inputs;
use crate::{ArrayView, Dim, Error, Result};

pub(super) enum Key {
    /// The shape of each of the graph's inputs, if it is given.
    Inputs(Vec<Option<Vec<usize>>>),
    /// The answer to the question that the plan before it ends with.
    Integers(Vec<i64>),
    /// The types and shapes of what a loop carries or gives.
    Shapes(Vec<Value>),
    /// It serves one run, as it was made for floats or for many integers.
    Once,
}

impl Key {
    /// Checks the inputs, and gives the value that stands for each. `checks_shapes` is whether their ports have a say.
    pub(super) fn of_inputs(ports: &[Input], inputs: Inputs, checks_shapes: bool) -> Result<(Self, Vec<Value>)> {
        let (mut shapes, mut values) = (Vec::new(), Vec::new());
        for (index, input) in ports.iter().enumerate() {
            let given = inputs.get(input.port.name());
            values.push(match given {
                Some(array) => {
                    check(input, array, checks_shapes)?;
                    Value::Tensor(Tensor::variable(input.ty, index, 0, array.shape())?)
                }
                None if input.port.is_required() => {
                    return Err(Error::missing(format_args!("input `{}`", input.port.name())));
                }
                None => input.default.clone().map_or(Value::Absent, Value::Tensor),
            });
            shapes.push(given.map(|array| array.shape().to_vec()));
        }
        Ok((Self::Inputs(shapes), values))
    }

    pub(super) fn fits_inputs(&self, ports: &[Input], inputs: Inputs) -> bool {
        let fits = |(shape, input): (&Option<Vec<usize>>, &Input)| match (shape, inputs.get(input.port.name())) {
            (Some(shape), Some(array)) => {
                array.shape() == shape
                    && array.element_type() == input.ty.element_type()
                    && stray(input.ty, array).is_none()
            }
            (shape, given) => shape.is_none() && given.is_none(),
        };
        matches!(self, Self::Inputs(shapes) if shapes.iter().zip(ports).all(fits))
    }

    pub(super) fn fits_shapes(&self, values: &[Value]) -> bool {
        let is_alike = |(a, b): (&Value, &Value)| {
            let same = |(a, b): (&Tensor, &Tensor)| a.ty == b.ty && a.shape == b.shape;
            std::mem::discriminant(a) == std::mem::discriminant(b)
                && a.tensors().len() == b.tensors().len()
                && a.tensors().iter().zip(b.tensors()).all(same)
        };
        matches!(self, Self::Shapes(own) if own.iter().zip(values).all(is_alike))
    }
}

fn check(Input { port, ty, .. }: &Input, array: ArrayView, checks_shape: bool) -> Result<()> {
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
    match (port.shape().filter(|_| checks_shape), array.shape()) {
        (None, _) | (Some([]), [1]) => Ok(()),
        (Some(declared), found) if declared.len() == found.len() && declared.iter().zip(found).all(fits) => Ok(()),
        (_, found) => Err(Error::shape(what, format_args!("{}, as the model declares", port.describe_shape()), found)),
    }
}

/// An integer that `ty` does not have.
fn stray(ty: Type, array: ArrayView) -> Option<i64> {
    array.as_i64().filter(|_| ty != Type::I64)?.iter().copied().find(|&value| ty.wrap(value) != value)
}
