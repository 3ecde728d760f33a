//! PyTorch state dicts, whatever file they came in.

mod bookkeeping;
mod infer;
mod key;
mod parametrize;

use std::collections::BTreeMap;
use std::fmt::Display;

use recurra::{Convention, Rnn, Role, Spec, Weights};

use self::bookkeeping::is_bookkeeping;
pub(crate) use self::key::Key;
use crate::error::{CONVERT, abridged_list};
use crate::formats::Loaded;
use crate::recurrent::Recurrent;
use crate::{Array, Error, LoadOptions, Question, Result};

/// A tensor as its file holds it. It is decoded only if it is run, so the others may be of any type.
pub(crate) trait Tensor {
    fn shape(&self) -> Vec<usize>;

    fn is_float(&self) -> bool;

    /// Whether a module or its state dict holds it. Only a pickle has anything else.
    fn is_in_model(&self) -> bool {
        true
    }

    /// `what` names the tensor in errors.
    fn read(&self, what: &str) -> Result<Array>;
}

enum StoredTensor<T> {
    Stored(T),
    /// From the parts that the file has.
    Computed(Array),
}

impl<T: Tensor> Tensor for StoredTensor<T> {
    fn shape(&self) -> Vec<usize> {
        match self {
            Self::Stored(tensor) => tensor.shape(),
            Self::Computed(array) => array.shape().to_vec(),
        }
    }

    fn is_float(&self) -> bool {
        !matches!(self, Self::Stored(tensor) if !tensor.is_float())
    }

    fn is_in_model(&self) -> bool {
        !matches!(self, Self::Stored(tensor) if !tensor.is_in_model())
    }

    fn read(&self, what: &str) -> Result<Array> {
        match self {
            Self::Stored(tensor) => tensor.read(what),
            Self::Computed(array) => Ok(array.clone()),
        }
    }
}

/// What a saved module records of a stack, and a state dict does not.
#[derive(Clone, Copy, Default)]
pub(crate) struct Recorded {
    pub(crate) relu: Option<bool>,
    pub(crate) batch_first: Option<bool>,
    /// Whether what looks like a GRU is an AUGRU.
    pub(crate) has_attention: bool,
}

/// Tensors by name. Using one removes it, so whatever is left at the end was not used.
pub(crate) struct StateDict<T>(BTreeMap<String, StoredTensor<T>>);

impl<T: Tensor> StateDict<T> {
    pub(crate) fn new(tensors: impl Iterator<Item = (impl Into<String>, T)>) -> Self {
        Self(tensors.map(|(name, tensor)| (name.into(), StoredTensor::Stored(tensor))).collect())
    }

    /// Loads the stack that the options pick, from a file that has only tensors.
    pub(crate) fn load(self, options: &LoadOptions) -> Result<Loaded> {
        let prefix = self.choose_prefix(options.prefix.as_deref())?;
        self.into_stack(&prefix, Recorded::default(), options)
    }

    /// Loads the stack of this prefix. If the model has more weights, the options must have asked for the stack alone.
    pub(crate) fn into_stack(mut self, prefix: &str, recorded: Recorded, options: &LoadOptions) -> Result<Loaded> {
        options.allow_only(&["prefix", "relu", "tanh", "batch_first"], "a PyTorch checkpoint")?;
        if options.batch_first && recorded.batch_first == Some(false) {
            return Err(Error::unsupported("the `batch_first` option", "the module records that it is time-major"));
        }
        self.compute_parametrized(prefix)?;
        let (spec, question) = self.infer_spec(prefix, recorded, options)?;
        let (layer, batch_first) =
            (self.take_stack(prefix, &spec)?, recorded.batch_first.unwrap_or(options.batch_first));
        let mut loaded = Loaded::stack(prefix, layer, batch_first);

        let what = if prefix.is_empty() { "the stack".to_owned() } else { format!("the stack `{prefix}`") };
        let is_inside =
            |(name, tensor): &(String, StoredTensor<T>)| is_under(prefix, name) && !tensor.shape().is_empty();
        let (inside, mut outside): (BTreeMap<_, _>, _) = self.0.into_iter().partition(is_inside);
        Self(inside).expect_empty(&what)?;
        outside.retain(|name, tensor| !is_bookkeeping(name, prefix, tensor));
        let others = abridged_list(outside.keys());
        match (outside.is_empty(), &options.prefix) {
            (true, _) => {}
            (false, Some(_)) => loaded.warnings.push(format!("tensors outside {what} were not run: {others}")),
            (false, None) => {
                let reason = format_args!(
                    "the model has weights outside {what} ({others}), and a checkpoint does not say how they are used; \
                     {CONVERT}"
                );
                loaded.questions.push(Question::about_prefix(reason, prefix));
            }
        }
        loaded.questions.extend(question);
        Ok(loaded)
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
        Err(Error::Unused { what: what.to_owned(), names: self.0.into_keys().collect() })
    }

    fn keys(&self) -> impl Iterator<Item = Key<'_>> {
        self.0.keys().filter_map(|name| Key::owner(name))
    }

    fn keys_of(&self, prefix: &str) -> impl Iterator<Item = Key<'_>> {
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
