//! Reading JSON so that every error names its place in the document.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt::{self, Display};

use serde_json::{Map, Value};

use crate::error::abridged_list;
use crate::limits::{Allowance, MAX_JSON, MAX_SIZE, check_size};
use crate::{Array, Error, Result};

/// Parses a file, or returns `None` if it does not begin as a JSON object.
pub(crate) fn parse(bytes: &[u8], allowance: &Allowance) -> Option<Result<Value>> {
    decode(&bytes[..bytes.len().min(1 << 16)]).trim_start().starts_with('{').then(|| {
        check_size("JSON", bytes.len() as u64, MAX_JSON)?;
        allowance.spend("the parsed JSON", bytes.iter().map(|&byte| parsed_bytes(byte)).sum())?;
        let text = decode(bytes);
        serde_json::from_str(&text).map_err(|error| explain(&text, &error))
    })
}

/// Follows a byte order mark, to UTF-16 too. Stray Latin-1 in an author's name is replaced, not refused.
///
/// A general decoder would bring the code and tables of every other encoding into a plug-in's library.
pub(super) fn decode(bytes: &[u8]) -> Cow<'_, str> {
    let wide = |rest: &[u8], unit: fn([u8; 2]) -> u16| {
        String::from_utf16_lossy(&Vec::from_iter(rest.as_chunks().0.iter().copied().map(unit))).into()
    };
    match bytes {
        [0xff, 0xfe, rest @ ..] => wide(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => wide(rest, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => String::from_utf8_lossy(rest),
    }
}

/// The members of a document's `metadata` that are set. Any that is not text is given as its JSON.
pub(super) fn metadata(document: &Value) -> BTreeMap<String, String> {
    let members = document.get("metadata").and_then(Value::as_object).into_iter().flatten();
    let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    members.filter(|(_, value)| !value.is_null()).map(|(key, value)| (key.clone(), text(value))).collect()
}

/// About the memory that a character takes once it is parsed.
fn parsed_bytes(character: u8) -> u64 {
    let value = size_of::<Value>() as u64;
    match character {
        b'{' => 20 * value,
        b'[' | b':' => 3 * value,
        b',' => 2 * value,
        _ => 1,
    }
}

/// Python writes `NaN` and `Infinity` unasked, though JSON has neither, so they get a message of their own.
fn explain(text: &str, error: &serde_json::Error) -> Error {
    let (line, column) = (error.line(), error.column());
    let rest = text.lines().nth(line.saturating_sub(1)).and_then(|line| line.get(column.saturating_sub(1)..));
    match ["NaN", "Infinity"].into_iter().find(|token| rest.is_some_and(|rest| rest.starts_with(token))) {
        Some(token) => Error::invalid(format_args!("JSON at line {line} column {column}"), "a finite number", token),
        // The parser has no code for this error.
        None if error.to_string().starts_with("recursion limit") => {
            Error::too_large(format_args!("JSON at line {line} column {column}"), "it has 128 levels of nesting")
        }
        None => Error::damaged("JSON", error),
    }
}

/// A value and the path that leads to it. It displays as `` `layers[0].weights` ``.
#[derive(Clone)]
pub(crate) struct Field<'a> {
    value: &'a Value,
    path: String,
}

impl<'a> Field<'a> {
    pub(crate) fn root(value: &'a Value) -> Self {
        Self { value, path: String::new() }
    }

    /// A member of an object. `null`, which is how Python writes "not set", counts as absent.
    pub(crate) fn get(&self, key: &str) -> Option<Self> {
        let value = self.value.get(key).filter(|value| !value.is_null())?;
        Some(Self { value, path: self.path_to(key) })
    }

    pub(crate) fn require(&self, key: &str) -> Result<Self> {
        self.object()?;
        self.get(key).ok_or_else(|| Error::missing(format_args!("`{}`", self.path_to(key))))
    }

    pub(crate) fn members(&self) -> Result<impl Iterator<Item = (&'a str, Self)>> {
        Ok(self.object()?.iter().map(|(key, value)| (key.as_str(), Self { value, path: self.path_to(key) })))
    }

    /// A warning, if this object of options has keys besides the `known` ones.
    pub(crate) fn unknown_keys(&self, known: &[&str]) -> Result<Option<String>> {
        let unknown: Vec<_> = self.object()?.keys().filter(|key| !known.contains(&key.as_str())).collect();
        Ok((!unknown.is_empty())
            .then(|| format!("unknown keys of {self} were ignored: {}", abridged_list(unknown.iter()))))
    }

    pub(crate) fn items(&self) -> Result<Vec<Self>> {
        let items = self.value.as_array().ok_or_else(|| self.invalid("a list"))?;
        let field = |(index, value)| Self { value, path: format!("{}[{index}]", self.path) };
        Ok(items.iter().enumerate().map(field).collect())
    }

    pub(crate) fn item(&self, index: usize) -> Option<Self> {
        Some(Self { value: self.value.as_array()?.get(index)?, path: format!("{}[{index}]", self.path) })
    }

    pub(crate) fn is_list(&self) -> bool {
        self.value.is_array()
    }

    /// The last item of a list, or else the value itself: Keras writes sizes as `[null, null, 8]`, `[8]` or `8`.
    pub(crate) fn last(&self) -> Self {
        self.items().ok().and_then(|mut items| items.pop()).unwrap_or_else(|| self.clone())
    }

    pub(crate) fn is_null(&self) -> bool {
        self.value.is_null()
    }

    pub(crate) fn text(&self) -> Result<&'a str> {
        self.value.as_str().ok_or_else(|| self.invalid("a string"))
    }

    pub(crate) fn number(&self) -> Result<f64> {
        self.value.as_f64().ok_or_else(|| self.invalid("a number"))
    }

    /// The size of a layer or an axis.
    pub(crate) fn size(&self) -> Result<usize> {
        self.whole_number(1)
    }

    /// A count that may be zero. Python's `false` and `true` are 0 and 1.
    pub(crate) fn count(&self) -> Result<usize> {
        self.value.as_bool().map_or_else(|| self.whole_number(0), |flag| Ok(flag.into()))
    }

    /// A member that is true or false.
    pub(crate) fn flag(&self, key: &str, default: bool) -> Result<bool> {
        self.get(key).map_or(Ok(default), |flag| Ok(flag.count()? != 0))
    }

    /// The shape of nested lists, judged by the first item at each depth.
    pub(crate) fn shape(&self) -> Vec<usize> {
        let lists = std::iter::successors(self.value.as_array(), |list| list.first()?.as_array());
        lists.map(Vec::len).collect()
    }

    /// The first value in nested lists.
    pub(crate) fn first_leaf(&self) -> &'a Value {
        std::iter::successors(Some(self.value), |value| value.as_array()?.first()).last().unwrap_or(self.value)
    }

    /// Reads nested lists of numbers. Memory grows with the values that are there, whatever the first lists promise.
    pub(crate) fn tensor(&self) -> Result<Array> {
        let (shape, mut values) = (self.shape(), Vec::new());
        flatten(self.value, &shape, &format_args!("{}", self.path), &mut values)?;
        Array::from_f32(shape, values)
    }

    /// The values of a tensor that must have the given shape.
    pub(crate) fn floats_shaped(&self, shape: &[usize]) -> Result<Vec<f32>> {
        Ok(self.tensor()?.view().floats_shaped(self, shape)?.to_vec())
    }

    pub(crate) fn invalid(&self, expected: impl Display) -> Error {
        Error::invalid(self, expected, describe(self.value))
    }

    fn object(&self) -> Result<&'a Map<String, Value>> {
        self.value.as_object().ok_or_else(|| self.invalid("an object"))
    }

    fn whole_number(&self, least: usize) -> Result<usize> {
        match self.value.as_f64() {
            Some(number) if number.fract() == 0.0 && (least as f64..=MAX_SIZE as f64).contains(&number) => {
                Ok(number as usize)
            }
            _ => Err(self.invalid(format_args!("a whole number from {least} to {MAX_SIZE}"))),
        }
    }

    fn path_to(&self, key: &str) -> String {
        if self.path.is_empty() { key.to_owned() } else { format!("{}.{key}", self.path) }
    }
}

impl Display for Field<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{}`", self.path)
    }
}

/// The parser bounds the depth of nesting, and so of this recursion. `path` is formatted only for an error.
fn flatten(value: &Value, shape: &[usize], path: &dyn Display, values: &mut Vec<f32>) -> Result<()> {
    let invalid = |expected: &dyn Display| Error::invalid(format_args!("`{path}`"), expected, describe(value));
    let Some((&len, inner)) = shape.split_first() else {
        let number = value.as_f64().map(|number| number as f32).filter(|number| number.is_finite());
        values.push(number.ok_or_else(|| invalid(&"a number that fits a 32-bit float"))?);
        return Ok(());
    };
    let items = value.as_array().filter(|items| items.len() == len);
    let mut items = items.ok_or_else(|| invalid(&format_args!("a list of {len}")))?.iter().enumerate();
    items.try_for_each(|(index, item)| flatten(item, inner, &format_args!("{path}[{index}]"), values))
}

fn describe(value: &Value) -> String {
    match value {
        Value::Array(items) => format!("a list of {}", items.len()),
        Value::Object(_) => "an object".to_owned(),
        Value::String(text) if text.len() > 60 => "a long string".to_owned(),
        scalar => scalar.to_string(),
    }
}
