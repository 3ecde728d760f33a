//! Where the versions of Keras differ.

use recurra::Activation;

use crate::{Error, Result};

/// The last version in which recurrent layers and `TimeDistributed` are known to hand a mask on, and the first in
/// which they are known not to.
const KEEPS_MASK: Version = Version(3, 10);
const DROPS_MASK: Version = Version(3, 16);

/// Its major and its minor number.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(super) struct Version(u32, u32);

impl Version {
    pub(super) fn parse(text: &str) -> Result<Self> {
        let mut numbers = text.split(|letter: char| !letter.is_ascii_digit()).map(|number| number.parse().ok());
        match (numbers.next().flatten(), numbers.next().flatten()) {
            (Some(major @ 2..), Some(minor)) => Ok(Self(major, minor)),
            _ => Err(Error::invalid("the version of Keras", "2.0 or later", format_args!("`{text}`"))),
        }
    }

    pub(super) fn is_legacy(self) -> bool {
        self.0 < 3
    }

    pub(super) fn hands_mask_on(self) -> bool {
        self < DROPS_MASK
    }

    /// A warning, if [`Version::hands_mask_on`] is a guess.
    pub(super) fn mask_warning(self, layer: &str) -> Option<String> {
        let [own, keeps, drops] = [self, KEEPS_MASK, DROPS_MASK].map(|Self(major, minor)| format!("{major}.{minor}"));
        (KEEPS_MASK < self && self < DROPS_MASK).then(|| {
            format!(
                "`{layer}` takes the mask that an earlier layer hands on, as in Keras {keeps}; \
                 Keras {drops} drops that, and the file is from {own}"
            )
        })
    }

    pub(super) fn hard_sigmoid(self) -> Activation {
        Activation::HardSigmoid { alpha: if self.is_legacy() { 0.2 } else { 1.0 / 6.0 }, beta: 0.5 }
    }

    /// Whether recurrent layers have hard gates by default. TensorFlow's own Keras gave them up earlier.
    pub(super) fn has_hard_gates(self) -> bool {
        self < Self(2, 3)
    }
}
