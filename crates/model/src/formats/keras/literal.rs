//! Python's values, as the versions of Keras write them in JSON.

use super::value::{Emitter, Value};
use crate::formats::json::{self, Field};
use crate::graph::element::Type;
use crate::graph::tensor::Tensor;
use crate::limits::Allowance;
use crate::{Error, Result};

/// A tensor: the name of a layer, which of that layer's calls gave it, and which of its results it is.
pub(crate) type LayerOutput<'a> = (&'a str, usize, usize);

/// Keras 2's name for the layer that a constant comes from.
const CONSTANT: &str = "_CONSTANT_VALUE";

/// The key of an object that stands for a number which JSON does not have.
const UNBOUNDED: &str = "__float__";

/// As [`json::parse`]. Python writes `Infinity` and `NaN` all the same, as for the bound of a clip.
pub(crate) fn parse(bytes: &[u8], allowance: &Allowance) -> Option<Result<serde_json::Value>> {
    let (mut rest, mut plain, mut is_in_text) = (bytes, Vec::with_capacity(bytes.len()), false);
    while let Some(&first) = rest.first() {
        let word =
            ["Infinity", "-Infinity", "NaN"].into_iter().find(|word| !is_in_text && rest.starts_with(word.as_bytes()));
        let (taken, after) = rest.split_at(word.map_or(1 + usize::from(first == b'\\'), str::len).min(rest.len()));
        match word {
            Some(word) => plain.extend(format!("{{\"{UNBOUNDED}\":\"{word}\"}}").bytes()),
            None => plain.extend(taken),
        }
        (rest, is_in_text) = (after, is_in_text != (first == b'"'));
    }
    json::parse(&plain, allowance)
}

/// The `class_name` of an object.
pub(crate) fn class<'a>(field: &Field<'a>) -> Option<&'a str> {
    field.get("class_name")?.text().ok()
}

/// A value without the wrapping of a tuple, an array or a constant.
pub(crate) fn bare<'a>(field: &Field<'a>) -> Field<'a> {
    let inner = match class(field) {
        Some("__tuple__" | "__numpy__" | "__tensor__" | "TensorShape") => {
            field.get("config").and_then(|config| config.get("value")).or_else(|| field.get("items"))
        }
        _ => field.item(2).filter(|_| field.item(0).is_some_and(|name| matches!(name.text(), Ok(CONSTANT)))),
    };
    inner.map_or_else(|| field.clone(), |inner| bare(&inner))
}

/// The items of a list or of a tuple. A tensor has none, though Keras 2 writes it as a list.
pub(crate) fn items<'a>(field: &Field<'a>) -> Option<Vec<Field<'a>>> {
    let field = bare(field);
    if source(&field).is_some() || !field.is_list() { None } else { field.items().ok() }
}

/// The tensor that a value is.
pub(crate) fn source<'a>(field: &Field<'a>) -> Option<LayerOutput<'a>> {
    let history = field.get("config").and_then(|config| config.get("keras_history"));
    let history = bare(history.as_ref().unwrap_or(field));
    let [name, call, result] = [0, 1, 2].map(|index| history.item(index));
    let (name, call, result) = (name?, call?, result?);
    Some((name.text().ok()?, call.count().ok()?, result.count().ok()?))
}

/// The tensors in a value, however they are nested. Keras 2 puts a call's keywords into its first tensor, and those are
/// not searched.
pub(crate) fn sources<'a>(field: &Field<'a>) -> Vec<LayerOutput<'a>> {
    if let Some(source) = source(field) {
        return vec![source];
    }
    let field = bare(field);
    let inner = match field.members() {
        Ok(members) => members.map(|(_, value)| value).collect(),
        Err(_) => items(&field).unwrap_or_default(),
    };
    inner.iter().flat_map(sources).collect()
}

/// The numbers in a value, however they are nested. `False` and `True` are 0 and 1.
fn numbers(field: &Field) -> Result<Vec<f64>> {
    let field = bare(field);
    match items(&field) {
        Some(items) => Ok(items.iter().map(numbers).collect::<Result<Vec<_>>>()?.concat()),
        // The attributes of TensorFlow's nodes have their integers as text.
        None => match (field.count(), field.get(UNBOUNDED).as_ref().unwrap_or(&field).text().map(str::parse::<f64>)) {
            (Ok(flag), _) => Ok(vec![flag as f64]),
            (_, Ok(Ok(number))) => Ok(vec![number]),
            _ => Ok(vec![field.number()?]),
        },
    }
}

/// Sizes, axes or bounds. They are small enough that arithmetic on them cannot overflow.
pub(crate) fn integers(field: &Field) -> Result<Vec<i64>> {
    let whole = |number: f64| (number as i32 as f64 == number).then_some(number as i64);
    numbers(field)?.into_iter().map(whole).collect::<Option<_>>().ok_or_else(|| field.invalid("32-bit integers"))
}

pub(crate) fn integer(field: &Field) -> Result<i64> {
    if let [one] = integers(field)?[..] { Ok(one) } else { Err(field.invalid("one integer")) }
}

pub(crate) fn number(field: &Field) -> Result<f32> {
    if let [one] = numbers(field)?[..] { Ok(one as f32) } else { Err(field.invalid("one number")) }
}

/// A number or an array of them, in the type that it is written in.
pub(crate) fn constant(graph: &Emitter, field: &Field) -> Result<Value> {
    let (values, mut shape, mut first) = (numbers(field)?, Vec::new(), bare(field));
    while let Some(items) = items(&first) {
        shape.push(items.len());
        let Some(item) = items.first() else { break };
        first = bare(item);
    }
    let ty = match first.first_leaf() {
        leaf if leaf.is_boolean() => Type::Bool,
        leaf if leaf.is_i64() && values.iter().all(|value| value.fract() == 0.0) => Type::I64,
        _ => return Ok(graph.constant(Tensor::of(&shape, Vec::from_iter(values.iter().map(|&value| value as f32)))?)),
    };
    Ok(graph.constant(Tensor::of(&shape, Vec::from_iter(values.iter().map(|&value| value as i64)))?).cast(ty))
}

/// The name of a type or of a policy.
pub(crate) fn type_name<'a>(field: &Field<'a>) -> Option<&'a str> {
    let field = bare(field);
    let inner = field.get("config").map(|config| config.get("name").unwrap_or(config));
    inner.unwrap_or(field).text().ok()
}

/// The type that values of a `dtype` are held in.
pub(crate) fn element_type(field: &Field) -> Result<Type> {
    match type_name(field) {
        Some("bool" | "DT_BOOL") => Ok(Type::Bool),
        Some("int" | "int32" | "int64" | "DT_INT32" | "DT_INT64") => Ok(Type::I64),
        Some("float" | "float32" | "float16" | "bfloat16" | "float64" | "DT_FLOAT" | "DT_DOUBLE") => Ok(Type::Float),
        name => Err(Error::unsupported(format_args!("the type {}", name.unwrap_or("given")), "no tensor has it")),
    }
}
