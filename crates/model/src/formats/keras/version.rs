//! Where the versions and the back ends of Keras differ.

use recurra::Activation;

use super::value::Mask;
use crate::{Error, Result};

/// Its major and its minor number.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Version(pub(crate) u32, pub(crate) u32);

impl Version {
    /// It stands for a Keras 3 whose minor number is not known. It hands on every mask that any version does.
    pub(crate) const SOME_KERAS_3: Self = Self(3, 11);

    pub(crate) fn parse(text: &str) -> Result<Self> {
        let mut numbers = text.split(|letter: char| !letter.is_ascii_digit()).map(|number| number.parse().ok());
        match (numbers.next().flatten(), numbers.next().flatten()) {
            // TensorFlow's own Keras gave up hard gates before 2.3 did.
            (Some(2), Some(minor)) if text.ends_with("-tf") => Ok(Self(2, minor.max(3))),
            (Some(major @ 2..), Some(minor)) => Ok(Self(major, minor)),
            _ => Err(Error::invalid("the version of Keras", "2.0 or later, such as 3.10", format_args!("`{text}`"))),
        }
    }

    pub(crate) fn is_legacy(self) -> bool {
        self.0 < 3
    }

    /// The mask of the output of a recurrent layer or of `TimeDistributed`, from the input's and one passed by name.
    pub(crate) fn handed_on(self, of_input: Option<Mask>, named: Option<Mask>) -> Option<Mask> {
        let mask = match self {
            Self(3, ..=10) => of_input,
            Self(2, _) | Self(3, 11..=15) => named.or(of_input),
            _ => None,
        };
        mask.map(|mask| Mask { is_handed_on: true, ..mask })
    }

    /// Whether a layer that takes a list of tensors can give a mask.
    pub(crate) fn masks_through_lists(self) -> bool {
        !(Self(3, 0)..Self(3, 4)).contains(&self)
    }

    pub(crate) fn hard_sigmoid(self) -> Activation {
        Activation::HardSigmoid { alpha: if self.is_legacy() { 0.2 } else { 1.0 / 6.0 }, beta: 0.5 }
    }

    /// Whether recurrent layers have hard gates by default, and GRUs reset before their product.
    pub(crate) fn has_old_defaults(self) -> bool {
        self < Self(2, 3)
    }
}

/// What a recurrent layer gives for the masked steps before a row's first real one.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Leading {
    Zeros,
    InitialState,
}

impl Leading {
    pub(crate) fn on_backend(name: &str) -> Result<Self> {
        match name.to_ascii_lowercase().as_str() {
            "tensorflow" | "torch" => Ok(Self::Zeros),
            "jax" | "numpy" => Ok(Self::InitialState),
            _ => {
                let expected = "tensorflow, jax, torch or numpy";
                Err(Error::invalid("the `keras_backend` option", expected, format_args!("`{name}`")))
            }
        }
    }
}

/// The Keras that a model is run as, as far as its file or the options say.
#[derive(Clone, Copy)]
pub(crate) struct Dialect {
    pub(crate) version: Version,
    pub(crate) is_version_known: bool,
    pub(crate) is_standalone: bool,
    pub(crate) leading: Option<Leading>,
}

impl Dialect {
    /// Takes the version and the back end that the file records, and then those that the user gives.
    pub(crate) fn new(recorded: [Option<&str>; 2], stated: [Option<&str>; 2]) -> Result<Self> {
        let version = stated[0].or(recorded[0]).map(Version::parse).transpose()?;
        let leading = stated[1].map(Leading::on_backend).transpose()?;
        // Before 2.4 Keras was also a library apart from TensorFlow's, with loops of its own.
        let text = stated[0].or(recorded[0]).unwrap_or_default();
        let is_standalone = version.is_some_and(|version| version < Version(2, 4)) && !text.ends_with("-tf");
        let leading = match version {
            Some(version) if version < Version(2, 3) && text != "2.2.5" => Some(Leading::InitialState),
            Some(version) if version.is_legacy() => Some(Leading::Zeros),
            _ => leading.or_else(|| Leading::on_backend(recorded[1]?).ok()),
        };
        Ok(Self {
            version: version.unwrap_or(Version::SOME_KERAS_3),
            is_version_known: version.is_some(),
            is_standalone,
            leading,
        })
    }
}
