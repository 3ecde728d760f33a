//! What a file cannot say about itself.

use std::path::PathBuf;

use recurra::Precision;

use crate::{Error, Result};

/// Options for [`Model::open`](crate::Model::open). One that does not apply to the file is an error.
///
/// Most files need none. Where a file leaves open something that changes its results, loading fails with
/// [`Error::Unstated`], which names the option: the `prefix` option is [`with_prefix`](Self::with_prefix), and so on.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct LoadOptions {
    pub(crate) dtype: Option<Dtype>,
    pub(crate) prefix: Option<String>,
    pub(crate) relu: bool,
    pub(crate) tanh: bool,
    pub(crate) batch_first: bool,
    pub(crate) architecture: Option<Vec<u8>>,
    pub(crate) keras_options: Option<String>,
    pub(crate) keras_backend: Option<String>,
    pub(crate) keras_version: Option<String>,
    /// Where the file is, if it was opened by name.
    pub(crate) path: Option<PathBuf>,
}

#[derive(Clone, Debug)]
pub(crate) enum Dtype {
    Given(Precision),
    Named(String),
}

impl LoadOptions {
    /// No option is set.
    pub fn new() -> Self {
        Self::default()
    }

    /// Gives the model in this type, as [`Model::with_precision`](crate::Model::with_precision) does. A graph that
    /// computes in `f64` loads only if a type is given, as its results may then differ.
    pub fn with_dtype(self, precision: Precision) -> Self {
        Self { dtype: Some(Dtype::Given(precision)), ..self }
    }

    /// [`LoadOptions::with_dtype`] for the bindings. Static int8 has no plain name, and only a packed file can be in
    /// it.
    #[doc(hidden)]
    pub fn with_dtype_named(self, name: &str) -> Self {
        Self { dtype: Some(Dtype::Named(name.to_owned())), ..self }
    }

    /// Runs one recurrent stack alone, without the rest of its model.
    ///
    /// In a checkpoint it is the stack whose keys begin with `prefix` and a dot, and the empty prefix picks the one
    /// whose keys have none. In an ONNX or Keras file, it is the recurrent layer of that name.
    pub fn with_prefix(self, prefix: &str) -> Self {
        Self { prefix: Some(prefix.strip_suffix('.').unwrap_or(prefix).to_owned()), ..self }
    }

    /// Says that a state dict's plain RNN was built with `nonlinearity="relu"`, which it does not record.
    pub fn with_relu(self, relu: bool) -> Self {
        Self { relu, ..self }
    }

    /// Says that a state dict's plain RNN was built with `nonlinearity="tanh"`, which is PyTorch's default.
    pub fn with_tanh(self, tanh: bool) -> Self {
        Self { tanh, ..self }
    }

    /// Gives a state dict's stack the layout of `batch_first=True`, which it does not record.
    pub fn with_batch_first(self, batch_first: bool) -> Self {
        Self { batch_first, ..self }
    }

    /// Gives a Keras file of weights alone its architecture: the text that the model's `to_json` returns.
    pub fn with_architecture(self, json: impl Into<Vec<u8>>) -> Self {
        Self { architecture: Some(json.into()), ..self }
    }

    /// States how the recurrent layer in a Keras file of weights alone was built, by Keras's own names, as in
    /// `activation=relu,go_backwards=true`. Those that are left out have their defaults, and `defaults` leaves out all.
    pub fn with_keras_options(self, options: &str) -> Self {
        Self { keras_options: Some(options.to_owned()), ..self }
    }

    /// Follows one of Keras 3's back ends where they differ: `tensorflow`, `jax`, `torch` or `numpy`.
    pub fn with_keras_backend(self, backend: &str) -> Self {
        Self { keras_backend: Some(backend.to_owned()), ..self }
    }

    /// Follows this version of Keras, such as `3.10`, where versions differ.
    pub fn with_keras_version(self, version: &str) -> Self {
        Self { keras_version: Some(version.to_owned()), ..self }
    }

    /// Refuses every option but the `allowed` ones. `file` says what it is, as in "an ONNX model".
    pub(crate) fn allow_only(&self, allowed: &[&str], file: &str) -> Result<()> {
        let options = [
            ("prefix", self.prefix.is_some(), "PyTorch, ONNX and Keras files"),
            ("relu", self.relu, "PyTorch's checkpoints"),
            ("tanh", self.tanh, "PyTorch's checkpoints"),
            ("batch_first", self.batch_first, "PyTorch's checkpoints"),
            ("architecture", self.architecture.is_some(), "Keras files of weights alone"),
            ("keras_options", self.keras_options.is_some(), "Keras weights that have no architecture"),
            ("keras_backend", self.keras_backend.is_some(), "Keras files"),
            ("keras_version", self.keras_version.is_some(), "Keras files"),
        ];
        match options.into_iter().find(|(name, is_set, _)| *is_set && !allowed.contains(name)) {
            Some((name, _, purpose)) => Err(Error::unsupported(
                format_args!("the `{name}` option"),
                format_args!("it is for {purpose}, and this is {file}"),
            )),
            None => Ok(()),
        }
    }
}

/// Something that changes a model's results, and that neither its file nor the options say.
///
/// A format then loads the model on a guess, so that it can be described. [`Model::open`](crate::Model::open) never
/// returns such a model.
#[derive(Clone, Debug)]
pub struct Question {
    /// The option that settles it.
    pub option: &'static str,
    /// What is unknown, and how to say it.
    pub text: String,
}

impl Question {
    pub(crate) fn new(option: &'static str, text: impl ToString) -> Self {
        Self { option, text: text.to_string() }
    }

    /// `part` is the first node or layer that does so.
    pub(crate) fn about_f64(part: impl std::fmt::Display) -> Self {
        let text = format_args!(
            "{part} computes in f64, and Recurra in f32, which has only 7 digits; \
             if those suffice for its data, set the `dtype` option to f32"
        );
        Self::new("dtype", text)
    }

    /// How to go on with the stack alone.
    pub(crate) fn about_prefix(reason: impl std::fmt::Display, prefix: &str) -> Self {
        let name = if prefix.is_empty() { "\"\"".to_owned() } else { format!("`{prefix}`") };
        Self::new("prefix", format_args!("{reason}, or set the `prefix` option to {name} for its hidden states alone"))
    }

    /// The error that asks all of `questions`, if there are any.
    pub fn ask(questions: &[Self]) -> Result<()> {
        let Some(first) = questions.first() else { return Ok(()) };
        let question = Vec::from_iter(questions.iter().map(|question| &question.text[..])).join(". Also, ");
        Err(Error::Unstated { option: first.option, question })
    }
}
