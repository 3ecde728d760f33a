//! Descriptions of a model's inputs and outputs.

use std::fmt::{self, Display};

use crate::{ElementType, Printable};

/// The size of one axis of a [`Port`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Dim {
    /// A size that the model fixes.
    Fixed(usize),
    /// A size that each run chooses, such as `T` for steps and `N` for rows.
    Symbol(String),
    /// A size that each run chooses, and that the model has no name for. It displays as `?`.
    Free,
}

impl Dim {
    pub(crate) fn symbol(name: &str) -> Self {
        Self::Symbol(name.to_owned())
    }

    pub(crate) fn steps() -> Self {
        Self::symbol("T")
    }

    pub(crate) fn rows() -> Self {
        Self::symbol("N")
    }
}

impl Display for Dim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fixed(size) => size.fmt(f),
            Self::Symbol(name) => f.pad(&Printable(name).to_string()),
            Self::Free => f.pad("?"),
        }
    }
}

/// One input or output of a model. It displays as `input: f32 [T, N, 8]`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Port {
    name: String,
    shape: Option<Vec<Dim>>,
    element_type: ElementType,
    required: bool,
}

impl Port {
    pub(crate) fn new(name: &str, element_type: ElementType, shape: impl Into<Vec<Dim>>) -> Self {
        Self::declared(name, element_type, Some(shape.into()))
    }

    pub(crate) fn declared(name: &str, element_type: ElementType, shape: Option<Vec<Dim>>) -> Self {
        Self { name: name.to_owned(), shape, element_type, required: true }
    }

    /// A port of floats shaped `[T, N, width]`.
    pub(crate) fn time_major(name: &str, width: usize) -> Self {
        Self::new(name, ElementType::F32, [Dim::steps(), Dim::rows(), Dim::Fixed(width)])
    }

    pub(crate) fn with_first_axis(&self, dim: Dim) -> Self {
        Self { shape: self.shape().map(|shape| [&[dim], shape].concat()), ..self.clone() }
    }

    pub(crate) fn set_axis(&mut self, axis: usize, dim: Dim) {
        self.shape.iter_mut().flat_map(|shape| shape.get_mut(axis)).for_each(|own| own.clone_from(&dim));
    }

    pub(crate) fn optional(self) -> Self {
        Self { required: false, ..self }
    }

    pub(crate) fn required(self) -> Self {
        Self { required: true, ..self }
    }

    /// The name that [`Session::run`](crate::Session::run) knows it by.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The size of each axis, outermost first, unless the file leaves even the number of axes open.
    pub fn shape(&self) -> Option<&[Dim]> {
        self.shape.as_deref()
    }

    pub(crate) fn describe_shape(&self) -> String {
        let list = |shape: &[Dim]| format!("[{}]", Vec::from_iter(shape.iter().map(Dim::to_string)).join(", "));
        self.shape().map_or("of any shape".to_owned(), list)
    }

    /// The type of its values.
    pub fn element_type(&self) -> ElementType {
        self.element_type
    }

    /// Whether a run must be given this input. True of every output.
    pub fn is_required(&self) -> bool {
        self.required
    }
}

impl Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let note = if self.required { "" } else { ", optional" };
        write!(f, "{}: {} {}{note}", Printable(&self.name), self.element_type, self.describe_shape())
    }
}
