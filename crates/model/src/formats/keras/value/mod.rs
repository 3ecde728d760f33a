//! The tensors between Keras's layers. Arithmetic on them adds nodes to the graph, so a layer reads as its formula.
//!
//! Each knows its type and, as far as the file fixes it, its shape. Those name the ports and settle what an axis means.
//! No size along time is built into a node, so a model streams at any length.

mod axes;

use std::cell::{RefCell, RefMut};
use std::ops::{Add, BitAnd, BitOr, Div, Mul, Sub};
use std::rc::Rc;

pub(crate) use self::axes::{SHAPELESS, Size, contract};
use crate::graph::builder::Builder;
use crate::graph::element::Type;
use crate::graph::ir::{Id, Setting};
use crate::graph::tensor::Tensor;
use crate::{Dim, Result};

/// The builder that all values of a model share.
#[derive(Clone)]
pub(crate) struct Emitter(Rc<RefCell<Builder>>);

#[derive(Clone)]
pub(crate) struct Value {
    pub(crate) graph: Emitter,
    pub(crate) id: Id,
    pub(crate) ty: Type,
    /// There is none after a layer that cannot run, or an input that declares none.
    pub(crate) shape: Option<Vec<Dim>>,
    pub(crate) mask: Option<Mask>,
}

/// The booleans that travel with a tensor. They usually have its shape without the last axis.
#[derive(Clone)]
pub(crate) struct Mask {
    pub(crate) flags: Box<Value>,
    /// Whether a recurrent layer or `TimeDistributed` has handed it on.
    pub(crate) is_handed_on: bool,
}

impl Mask {
    pub(crate) fn new(flags: &Value) -> Self {
        Self { flags: Box::new(flags.cast(Type::Bool).with_mask(None)), is_handed_on: false }
    }
}

impl Emitter {
    pub(crate) fn new() -> Self {
        Self(Rc::new(RefCell::new(Builder::new())))
    }

    pub(crate) fn builder(&self) -> RefMut<'_, Builder> {
        self.0.borrow_mut()
    }

    pub(crate) fn value(&self, id: Id, ty: Type, shape: Option<Vec<Dim>>) -> Value {
        Value { graph: self.clone(), id, ty, shape, mask: None }
    }

    pub(crate) fn constant(&self, tensor: Tensor) -> Value {
        let (ty, shape) = (tensor.ty, tensor.shape.iter().copied().map(Dim::Fixed).collect());
        let id = self.builder().constant(tensor);
        self.value(id, ty, Some(shape))
    }

    pub(crate) fn scalar(&self, value: f32) -> Value {
        self.constant(Tensor::scalar(value))
    }

    pub(crate) fn integer(&self, value: i64) -> Value {
        self.constant(Tensor::scalar(value))
    }

    pub(crate) fn integers(&self, values: &[i64]) -> Value {
        self.constant(Tensor::of(&[values.len()], values.to_vec()).expect("they fill a vector"))
    }
}

impl Value {
    /// The node whose first input this is. Its result has this type and shape, and no mask.
    pub(crate) fn node(&self, operator: &str, others: &[&Self], attributes: &[(&str, Setting)]) -> Self {
        let inputs = Vec::from_iter([self.id].into_iter().chain(others.iter().map(|other| other.id)));
        let id = self.graph.builder().node(operator, &inputs, attributes);
        self.graph.value(id, self.ty, self.shape.clone())
    }

    pub(crate) fn with_mask(self, mask: Option<Mask>) -> Self {
        Self { mask, ..self }
    }

    pub(crate) fn with_shape(self, shape: impl Into<Option<Vec<Dim>>>) -> Self {
        Self { shape: shape.into(), ..self }
    }

    pub(crate) fn with_type(self, ty: Type) -> Self {
        Self { ty, ..self }
    }

    pub(crate) fn cast(&self, ty: Type) -> Self {
        if self.ty == ty {
            return self.clone();
        }
        Self { ty, mask: self.mask.clone(), ..self.node("Cast", &[], &[("to", Setting::Int(ty as i64))]) }
    }

    pub(crate) fn floats(&self) -> Self {
        self.cast(Type::Float)
    }

    /// A function of floats.
    pub(crate) fn map(&self, operator: &str) -> Self {
        self.floats().node(operator, &[], &[])
    }

    pub(crate) fn not(&self) -> Self {
        self.cast(Type::Bool).node("Not", &[], &[])
    }

    /// A function of two, which broadcast, in the wider of their types.
    pub(crate) fn zip(&self, operator: &str, other: impl Operand) -> Self {
        let other = other.on(&self.graph);
        let ty = wider(self.ty, other.ty);
        self.cast(ty).node(operator, &[&other.cast(ty)], &[]).with_shape(broadcast(&self.shape, &other.shape))
    }

    pub(crate) fn compare(&self, operator: &str, other: impl Operand) -> Self {
        self.zip(operator, other).with_type(Type::Bool)
    }

    pub(crate) fn differs(&self, other: impl Operand) -> Self {
        self.compare("Equal", other).not()
    }

    /// `yes` where this is true, and `no` elsewhere.
    pub(crate) fn select(&self, yes: impl Operand, no: impl Operand) -> Self {
        let (yes, no) = (yes.on(&self.graph), no.on(&self.graph));
        let (ty, shape) = (wider(yes.ty, no.ty), broadcast(&self.shape, &broadcast(&yes.shape, &no.shape)));
        self.cast(Type::Bool).node("Where", &[&yes.cast(ty), &no.cast(ty)], &[]).with_type(ty).with_shape(shape)
    }

    pub(crate) fn clip(&self, low: f32, high: f32) -> Self {
        self.floats().node("Clip", &[], &[("min", Setting::Float(low)), ("max", Setting::Float(high))])
    }

    /// Itself where the `flags`, which lack its last axis, are true, and otherwise 0.
    pub(crate) fn keep(&self, flags: &Self) -> Result<Self> {
        Ok(flags.expand_dims(-1)?.select(self, 0.0).with_shape(self.shape.clone()))
    }
}

/// A value, or a number that stands for one.
pub(crate) trait Operand {
    fn on(self, graph: &Emitter) -> Value;
}

impl Operand for f32 {
    fn on(self, graph: &Emitter) -> Value {
        graph.scalar(self)
    }
}

impl Operand for &Value {
    fn on(self, _: &Emitter) -> Value {
        self.clone()
    }
}

impl Operand for Value {
    fn on(self, _: &Emitter) -> Value {
        self
    }
}

macro_rules! operators {
    ($($Trait:ident $method:ident $operator:literal $convert:expr;)*) => {$(
        impl<T: Operand> $Trait<T> for &Value {
            type Output = Value;

            fn $method(self, other: T) -> Value {
                let convert: fn(&Value) -> Value = $convert;
                convert(self).zip($operator, convert(&other.on(&self.graph)))
            }
        }

        impl<T: Operand> $Trait<T> for Value {
            type Output = Value;

            fn $method(self, other: T) -> Value {
                (&self).$method(other)
            }
        }
    )*};
}

operators! {
    Add add "Add" Value::clone;
    Sub sub "Sub" Value::clone;
    Mul mul "Mul" Value::clone;
    Div div "Div" Value::floats;
    BitAnd bitand "And" |x| x.cast(Type::Bool);
    BitOr bitor "Or" |x| x.cast(Type::Bool);
}

/// Every integer is an `I64`.
pub(crate) fn wider(a: Type, b: Type) -> Type {
    match (a, b) {
        (Type::Float, _) | (_, Type::Float) => Type::Float,
        (Type::Bool, Type::Bool) => Type::Bool,
        _ => Type::I64,
    }
}

/// The size that two axes broadcast to.
fn common(a: &Dim, b: &Dim) -> Dim {
    match (a, b) {
        (Dim::Fixed(1), other) | (other, Dim::Fixed(1)) => other.clone(),
        (known @ Dim::Fixed(_), _) | (_, known @ Dim::Fixed(_)) | (known, Dim::Free) | (_, known) => known.clone(),
    }
}

pub(crate) fn broadcast(a: &Option<Vec<Dim>>, b: &Option<Vec<Dim>>) -> Option<Vec<Dim>> {
    let (a, b) = (a.as_ref()?, b.as_ref()?);
    let (long, short) = if a.len() >= b.len() { (a, b) } else { (b, a) };
    let (own, shared) = long.split_at(long.len() - short.len());
    Some(own.iter().cloned().chain(shared.iter().zip(short).map(|(a, b)| common(a, b))).collect())
}
