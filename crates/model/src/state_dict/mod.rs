//! PyTorch state dicts, whatever file they came in.

mod infer;
mod key;

use std::collections::BTreeMap;
use std::fmt::Display;

use recurra::{Convention, Rnn, Role, Spec, Weights};

pub(crate) use self::key::Key;
use crate::error::abridged_list;
use crate::formats::Loaded;
use crate::network::sequential::Recurrent;
use crate::network::stack::Stack;
use crate::{Array, Error, LoadOptions, Result};

/// A tensor as its file holds it. It is decoded only if it is run, so the others may be of any type.
pub(crate) trait Tensor {
    fn shape(&self) -> Vec<usize>;

    /// `what` names the tensor in errors.
    fn read(&self, what: &str) -> Result<Array>;
}

/// Tensors by name. Using one removes it, so whatever is left at the end was not used.
pub(crate) struct StateDict<'a, T>(BTreeMap<&'a str, T>);

impl<'a, T: Tensor> StateDict<'a, T> {
    pub(crate) fn new(tensors: impl Iterator<Item = (&'a str, T)>) -> Self {
        Self(tensors.collect())
    }

    /// Loads the stack that the options pick, with a warning if the file holds more than that.
    pub(crate) fn into_stack(mut self, options: &LoadOptions) -> Result<Loaded> {
        let prefix = self.choose_prefix(options.prefix.as_deref())?;
        let spec = self.infer_spec(prefix, options.relu)?;
        let stack = self.take_stack(prefix, &spec)?;

        let what = if prefix.is_empty() { "the stack".to_owned() } else { format!("the stack `{prefix}`") };
        let (inside, outside): (BTreeMap<_, _>, _) = self.0.into_iter().partition(|(name, _)| is_under(prefix, name));
        Self(inside).expect_empty(&what)?;
        let warning = || format!("tensors outside {what} were not run: {}", abridged_list(outside.keys()));
        Ok(Loaded::stack(prefix, Stack::new(stack), (!outside.is_empty()).then(warning).into_iter().collect()))
    }

    /// Packs the tensors of the given stack. It has every bias, or none.
    pub(crate) fn take_stack(&mut self, prefix: &str, spec: &Spec) -> Result<Recurrent> {
        let has_bias = self.keys_of(prefix).any(Key::is_bias);
        let first = self.first_key(prefix, Role::Input);
        let mut weights = Weights::new(Convention::PyTorch);
        for layer in 0..spec.layers() {
            for direction in 0..spec.direction().count() {
                let slot = Key { layer: first.layer.and(Some(layer)), reverse: direction == 1, ..first };
                for key in slot.siblings().filter(|key| has_bias || !key.is_bias()) {
                    if let Some(shape) = Convention::PyTorch.shape(spec, key.role, layer)? {
                        weights = weights.with(key.role, self.take(&key.to_string(), &shape)?);
                    }
                }
            }
        }
        let biases = if has_bias { 2 * spec.cell().kind().gates() * spec.hidden_size() } else { 0 };
        Ok(Recurrent::new(Rnn::new(spec, &weights)?, biases))
    }

    pub(crate) fn take(&mut self, name: &str, shape: &[usize]) -> Result<Vec<f32>> {
        let what = describe(name);
        let tensor = self.0.remove(name).ok_or_else(|| Error::missing(&what))?;
        Ok(tensor.read(&what)?.view().floats_shaped(&what, shape)?.to_vec())
    }

    pub(crate) fn contains(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    /// `what` is the thing that should have used every tensor.
    pub(crate) fn expect_empty(self, what: &str) -> Result<()> {
        if self.0.is_empty() {
            return Ok(());
        }
        Err(Error::Unused { what: what.to_owned(), names: self.0.into_keys().map(str::to_owned).collect() })
    }

    fn keys(&self) -> impl Iterator<Item = Key<'a>> {
        self.0.keys().filter_map(|name| Key::parse(name))
    }

    fn keys_of(&self, prefix: &str) -> impl Iterator<Item = Key<'a>> {
        self.keys().filter(move |key| key.prefix == prefix)
    }

    /// The key of a tensor in the first layer, named as a cell's if all the stack's tensors are.
    fn first_key<'p>(&self, prefix: &'p str, role: Role) -> Key<'p> {
        let is_cell = self.keys_of(prefix).map(|key| key.layer).max() == Some(None);
        Key { prefix, role, layer: (!is_cell).then_some(0), reverse: false }
    }
}

/// Without a prefix, a name with a dot belongs to some other module, and a script may have put its own beside them.
fn is_under(prefix: &str, name: &str) -> bool {
    match prefix {
        "" => !name.contains('.') && ["weight", "bias"].iter().any(|stem| name.starts_with(stem)),
        _ => name.strip_prefix(prefix).is_some_and(|rest| rest.starts_with('.')),
    }
}

fn describe(name: impl Display) -> String {
    format!("tensor `{name}`")
}
