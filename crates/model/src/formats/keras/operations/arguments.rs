//! The arguments of an operation, wherever its version of Keras has put them.

use std::cell::RefCell;

use crate::formats::json::Field;
use crate::formats::keras::call::{Call, refusal};
use crate::formats::keras::literal::{self, bare, items, sources};
use crate::formats::keras::value::{Size, Value};
use crate::graph::element::Type;
use crate::{Dim, Question, Result};

/// What the first argument is called, where it is given by name.
const FIRST: &[&str] = &["x", "x1", "xs", "condition", "inputs"];

pub(super) struct Operation<'a> {
    pub(super) call: &'a Call<'a>,
    pub(super) positional: Vec<Field<'a>>,
    /// Those that have not been read yet.
    named: RefCell<Vec<(&'a str, Field<'a>)>>,
}

impl<'a> Operation<'a> {
    pub(super) fn new(call: &'a Call<'a>) -> Result<Self> {
        let (config, mut positional) = (call.config(), call.arguments.positional.clone());
        let own = Some(config.clone()).filter(|_| !call.version().is_legacy());
        let mut named = Vec::new();
        for object in call.arguments.keywords.iter().chain(&own) {
            named.extend(object.members()?);
        }
        if let Some(node) = config.get("node_def") {
            // A node's constant inputs are listed apart by their places, and an attribute is wrapped in its type.
            positional = positional.first().map_or(Vec::new(), |all| items(all).unwrap_or_else(|| vec![all.clone()]));
            for place in 0..node.require("input")?.items()?.len() {
                let constant = config.get("constants").and_then(|constants| constants.get(&place.to_string()));
                constant.into_iter().for_each(|constant| positional.insert(place.min(positional.len()), constant));
            }
            for (name, wrapped) in
                node.get("attr").iter().map(Field::members).collect::<Result<Vec<_>>>()?.into_iter().flatten()
            {
                let value = wrapped.get("list").unwrap_or(wrapped).members()?.next().map(|(_, value)| value);
                // Those that begin otherwise only repeat the types and the number of the inputs.
                named.extend(
                    value.filter(|_| name.starts_with(char::is_lowercase) || name == "DstT").map(|value| (name, value)),
                );
            }
        }
        named.retain(|(name, value)| !value.is_null() && !matches!(*name, "name" | "index_type"));
        Ok(Self { call, positional, named: RefCell::new(named) })
    }

    /// Fails if an argument that is set has not been read.
    pub(super) fn expect_all_read(&self) -> Result<()> {
        let named = self.named.borrow();
        let unread = named.iter().find(|(_, value)| !matches!(literal::integer(value), Ok(0)));
        unread.map_or(Ok(()), |(name, _)| Err(refusal(format_args!("the argument {name}"))))
    }

    /// The argument that has any of these `names`.
    pub(super) fn named(&self, names: &[&str]) -> Option<Field<'a>> {
        let found = Vec::from_iter(self.named.borrow_mut().extract_if(.., |(name, _)| names.contains(name)));
        found.into_iter().next().map(|(_, value)| value)
    }

    /// The same of one `name`, which still has to be read.
    pub(super) fn peek(&self, name: &str) -> Option<Field<'a>> {
        self.named.borrow().iter().find(|(own, _)| *own == name).map(|(_, value)| value.clone())
    }

    /// The argument that is at this place, or has any of these `names`.
    pub(super) fn get(&self, place: usize, names: &[&str]) -> Option<Field<'a>> {
        self.positional.get(place).filter(|field| !field.is_null()).cloned().or_else(|| self.named(names))
    }

    pub(super) fn require(&self, place: usize, names: &[&str]) -> Result<Field<'a>> {
        self.get(place, names).ok_or_else(|| refusal(format_args!("no {} in the file", names[0])))
    }

    pub(super) fn first(&self) -> Result<Value> {
        self.operand(0, FIRST)
    }

    pub(super) fn operand(&self, place: usize, names: &[&str]) -> Result<Value> {
        self.value(&self.require(place, names)?)
    }

    /// The tensors that it joins. A graph's node has them one by one, with so many `others` after them.
    pub(super) fn parts(&self, others: usize) -> Result<Vec<Value>> {
        let parts = match self.call.config().get("node_def") {
            Some(_) => self.positional[..self.positional.len().saturating_sub(others)].to_vec(),
            None => items(&self.require(0, FIRST)?).ok_or_else(|| refusal("one tensor for a list"))?,
        };
        parts.iter().map(|part| self.value(part)).collect()
    }

    /// A tensor, a constant, or a list of both.
    pub(super) fn value(&self, field: &Field<'a>) -> Result<Value> {
        match (self.call.tensor(field), items(field)) {
            (Some(tensor), _) => Ok(tensor.clone()),
            (_, Some(items)) if !sources(field).is_empty() => {
                Value::stack(&items.iter().map(|item| self.value(item)).collect::<Result<Vec<_>>>()?, 0)
            }
            _ => literal::constant(self.call.graph(), field),
        }
    }

    pub(super) fn size(&self, field: &Field<'a>) -> Result<Size> {
        match self.call.tensor(field) {
            Some(tensor) => tensor.reshape(0, &[Size::Known(1)]).map(Size::Computed),
            None => literal::integer(field).map(Size::Known),
        }
    }

    /// A shape, as a list or as one tensor. `open` stands for a size of `None`.
    pub(super) fn sizes(&self, field: &Field<'a>, open: i64) -> Result<Vec<Size>> {
        if let Some(vector) = self.call.tensor(field) {
            let &[Dim::Fixed(len @ ..=64)] = vector.dims()? else { return Err(refusal("a shape of no fixed length")) };
            return (0..len).map(|place| vector.part(0, place, 1).map(Size::Computed)).collect();
        }
        let size = |item: &Field<'a>| if bare(item).is_null() { Ok(Size::Known(open)) } else { self.size(item) };
        items(field).unwrap_or_else(|| vec![field.clone()]).iter().map(size).collect()
    }

    /// Integers that the file must give.
    pub(super) fn integers(&self, place: usize, names: &[&str]) -> Result<Option<Vec<i64>>> {
        self.get(place, names).map(|field| Self::known(&field, names[0]).and_then(literal::integers)).transpose()
    }

    pub(super) fn integer(&self, place: usize, names: &[&str]) -> Result<Option<i64>> {
        self.get(place, names).map(|field| Self::known(&field, names[0]).and_then(literal::integer)).transpose()
    }

    pub(super) fn number(&self, names: &[&str]) -> Result<Option<f32>> {
        self.named(names).map(|field| Self::known(&field, names[0]).and_then(literal::number)).transpose()
    }

    pub(super) fn flag(&self, names: &[&str]) -> Result<bool> {
        Ok(self.number(names)?.is_some_and(|flag| flag != 0.0))
    }

    /// The type that it is to give, if it is told one.
    pub(super) fn element_type(&self) -> Result<Option<Type>> {
        let Some(field) = self.named(&["dtype", "out_type", "output_type", "DstT"]) else { return Ok(None) };
        if matches!(literal::type_name(&field), Some("float64" | "DT_DOUBLE")) {
            self.call.model.ask(Question::about_f64(format_args!("the operation `{}`", self.call.layer.name)));
        }
        literal::element_type(&field).map(Some)
    }

    fn known<'f>(field: &'f Field<'a>, name: &str) -> Result<&'f Field<'a>> {
        if sources(field).is_empty() { Ok(field) } else { Err(refusal(format_args!("a computed {name}"))) }
    }
}
