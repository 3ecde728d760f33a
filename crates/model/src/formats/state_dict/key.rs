//! PyTorch's names for the parameters of recurrent modules.

use std::fmt::{self, Display};

use recurra::Role;

const STEMS: [(&str, Role); 5] = [
    ("weight_ih", Role::Input),
    ("weight_hh", Role::Recurrent),
    ("bias_ih", Role::Bias),
    ("bias_hh", Role::RecurrentBias),
    ("weight_hr", Role::Projection),
];

/// The endings of the parts in which the hooks of `torch.nn.utils` keep a parameter.
const PARTS: [&str; 5] = ["_g", "_mask", "_orig", "_u", "_v"];

/// A name such as `encoder.lstm.weight_ih_l1_reverse`, which it displays as.
#[derive(Clone, Copy)]
pub(crate) struct Key<'a> {
    pub(crate) prefix: &'a str,
    pub(super) role: Role,
    /// Absent in `LSTMCell`, `GRUCell` and `RNNCell`.
    pub(super) layer: Option<usize>,
    pub(super) reverse: bool,
}

impl<'a> Key<'a> {
    pub(crate) fn parse(name: &'a str) -> Option<Self> {
        let (prefix, parameter) = name.rsplit_once('.').unwrap_or(("", name));
        let (role, suffix) = STEMS.iter().find_map(|&(stem, role)| Some((role, parameter.strip_prefix(stem)?)))?;
        if suffix.is_empty() {
            return Some(Self { prefix, role, layer: None, reverse: false });
        }
        let (suffix, reverse) = suffix.strip_suffix("_reverse").map_or((suffix, false), |suffix| (suffix, true));
        let layer: u16 = suffix.strip_prefix("_l")?.parse().ok()?;
        Some(Self { prefix, role, layer: Some(layer.into()), reverse })
    }

    /// The key of the parameter that a tensor is, or is a part of: `weight_hh_l0` for `weight_hh_l0_v`, and for
    /// `parametrizations.weight_hh_l0.original`.
    pub(crate) fn owner(name: &'a str) -> Option<Self> {
        if let Some((prefix, rest)) = name.rsplit_once("parametrizations.")
            && let Some(prefix) = prefix.strip_suffix('.').or(prefix.is_empty().then_some(""))
        {
            return Some(Self { prefix, ..Self::parse(rest.split('.').next()?)? });
        }
        let shorter = |name: &&'a str| PARTS.iter().find_map(|suffix| name.strip_suffix(suffix));
        Self::parse(std::iter::successors(Some(name), shorter).last()?)
    }

    /// The longest key that `name` extends, as `weight_hh_l0_raw` does.
    pub(super) fn extended_by(name: &'a str) -> Option<Self> {
        let leaf = name.rfind('.').map_or(0, |dot| dot + 1);
        name[leaf..].match_indices('_').take(5).filter_map(|(end, _)| Self::parse(&name[..leaf + end])).last()
    }

    pub(super) fn is_bias(self) -> bool {
        matches!(self.role, Role::Bias | Role::RecurrentBias)
    }

    /// The keys of every role in this key's layer and direction.
    pub(super) fn siblings(self) -> impl Iterator<Item = Self> {
        STEMS.into_iter().map(move |(_, role)| Self { role, ..self })
    }
}

impl Display for Key<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.prefix.is_empty() {
            write!(f, "{}.", self.prefix)?;
        }
        STEMS.iter().filter(|&&(_, role)| role == self.role).try_for_each(|(stem, _)| f.write_str(stem))?;
        self.layer.iter().try_for_each(|layer| write!(f, "_l{layer}"))?;
        f.write_str(if self.reverse { "_reverse" } else { "" })
    }
}
