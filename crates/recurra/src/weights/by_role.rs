//! The tensors of a stack, by role and slot.

use std::fmt;
use std::ops::{Deref, DerefMut};

use recurra_kernels::WeightRole;

use crate::error::{Error, Result, check_len};
use crate::spec::stack::Spec;
use crate::weights::convention::{Convention, Role, TensorLayout};

/// For each role: one piece for each slot that has it, or one for all of those end to end, or none.
#[derive(Clone, PartialEq)]
pub(crate) struct TensorsByRole<S> {
    pub(crate) convention: Convention,
    by_role: [Vec<S>; Role::ALL.len()],
}

/// What the tensors hold.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum TensorContents {
    /// Only biases may be left out.
    Weights,
    /// Any role may be left out.
    Gradients,
}

/// The tensors of one role: the bottom layer's may differ from the others', or not exist.
struct RoleLayouts {
    bottom: Option<TensorLayout>,
    upper: Option<TensorLayout>,
    directions: usize,
}

impl RoleLayouts {
    fn new(spec: &Spec, convention: Convention, role: Role) -> Self {
        let [bottom, upper] = [0, 1].map(|layer| convention.tensor(spec, role, layer));
        Self { bottom, upper, directions: spec.direction().count() }
    }

    fn get(&self, slot: usize) -> Option<TensorLayout> {
        if slot < self.directions { self.bottom } else { self.upper }
    }

    /// The tensors of the slots before `slot`, and their values.
    fn before(&self, slot: usize) -> (usize, usize) {
        let sum =
            |tensor: Option<TensorLayout>, slots: usize| tensor.map_or((0, 0), |tensor| (slots, slots * tensor.len()));
        let bottom = slot.min(self.directions);
        let [bottom, upper] = [sum(self.bottom, bottom), sum(self.upper, slot - bottom)];
        (bottom.0 + upper.0, bottom.1 + upper.1)
    }
}

impl<S: Deref<Target = [f32]>> TensorsByRole<S> {
    pub(crate) fn new(convention: Convention) -> Self {
        Self { convention, by_role: Default::default() }
    }

    pub(crate) fn of(&self, role: Role) -> &[S] {
        &self.by_role[role as usize]
    }

    pub(crate) fn of_mut(&mut self, role: Role) -> &mut Vec<S> {
        &mut self.by_role[role as usize]
    }

    /// Every piece, in the order of [`Role::ALL`].
    pub(crate) fn iter(&self) -> impl Iterator<Item = (Role, &[f32])> {
        Role::ALL.iter().flat_map(|&role| self.of(role).iter().map(move |piece| (role, &**piece)))
    }

    /// Likewise.
    pub(crate) fn iter_mut(&mut self) -> impl Iterator<Item = (Role, &mut S)> {
        Role::ALL
            .iter()
            .zip(&mut self.by_role)
            .flat_map(|(&role, pieces)| pieces.iter_mut().map(move |piece| (role, piece)))
    }

    /// Checks `spec`, and every piece against it. Only a failure allocates.
    pub(crate) fn check(&self, spec: &Spec, contents: TensorContents) -> Result<()> {
        self.convention.check(spec)?;
        Role::ALL.iter().try_for_each(|&role| self.check_role(spec, role, contents))
    }

    fn check_role(&self, spec: &Spec, role: Role, contents: TensorContents) -> Result<()> {
        let (convention, tensors) = (self.convention, RoleLayouts::new(spec, self.convention, role));
        let mut wanted = (0..spec.slots()).filter_map(|slot| Some((slot, tensors.get(slot)?)));
        let (count, total) = tensors.before(spec.slots());
        let of = if contents == TensorContents::Gradients { "the gradient of " } else { "" };
        let what = format_args!("{of}the {role} in {convention}'s layout");

        match self.of(role) {
            [] => {
                let is_bias = |tensor: &TensorLayout| {
                    tensor
                        .placements()
                        .all(|placement| matches!(placement.part, WeightRole::InputBias | WeightRole::RecurrentBias))
                };
                match wanted.next().filter(|(_, tensor)| contents == TensorContents::Weights && !is_bias(tensor)) {
                    Some((_, tensor)) => {
                        Err(Error::invalid(what, format_args!("a tensor of shape {:?}", tensor.shape()), "none"))
                    }
                    None => Ok(()),
                }
            }
            pieces if count == 0 => {
                Err(Error::invalid(what, "no such tensor for this stack", format_args!("{} values", pieces[0].len())))
            }
            pieces if pieces.len() == count => pieces.iter().zip(wanted).try_for_each(|(piece, (slot, tensor))| {
                let (layer, second) = (slot / tensors.directions, slot % tensors.directions == 1);
                let side = if second { ", reverse" } else { "" };
                check_len(format_args!("{what} (layer {layer}{side})"), tensor.shape(), piece.len())
            }),
            [stacked] if stacked.len() == total => Ok(()),
            [stacked] => {
                Err(Error::invalid(what, format!("{total} values, for {count} layers and directions"), stacked.len()))
            }
            pieces => {
                let expected = format!("one piece for each layer and direction ({count}), or one for all");
                Err(Error::invalid(what, expected, format_args!("{} pieces", pieces.len())))
            }
        }
    }

    /// The tensor of `role` in `slot`, the piece that has it, and where it starts there. The pieces must be checked.
    fn locate(&self, spec: &Spec, role: Role, slot: usize) -> Option<(TensorLayout, usize, usize)> {
        let tensors = RoleLayouts::new(spec, self.convention, role);
        let (tensor, (index, start)) = (tensors.get(slot)?, tensors.before(slot));
        match self.of(role).len() {
            0 => None,
            1 => Some((tensor, 0, start)),
            _ => Some((tensor, index, 0)),
        }
    }

    /// The tensor of `role` in `slot` and its values, if it was given. The pieces must be checked.
    pub(crate) fn get(&self, spec: &Spec, role: Role, slot: usize) -> Option<(TensorLayout, &[f32])> {
        let (tensor, piece, start) = self.locate(spec, role, slot)?;
        Some((tensor, &self.of(role)[piece][start..][..tensor.len()]))
    }
}

impl<S: DerefMut<Target = [f32]>> TensorsByRole<S> {
    /// As [`TensorsByRole::get`].
    pub(crate) fn get_mut(&mut self, spec: &Spec, role: Role, slot: usize) -> Option<(TensorLayout, &mut [f32])> {
        let (tensor, piece, start) = self.locate(spec, role, slot)?;
        Some((tensor, &mut self.of_mut(role)[piece][start..][..tensor.len()]))
    }
}

/// Shows the convention, and the sizes of the pieces.
impl<S: Deref<Target = [f32]>> fmt::Debug for TensorsByRole<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} ", self.convention)?;
        f.debug_list().entries(self.iter().map(|(role, piece)| (role, piece.len()))).finish()
    }
}
