//! A stack's weights as a framework holds them, and their way to and from the canonical form.

use std::borrow::Cow;
use std::fmt;

use recurra_kernels::LayerWeights;

use crate::convention::{Convention, Role, Tensor};
use crate::error::{Error, Result, check_len, volume, zeros};
use crate::spec::Spec;

/// A stack's tensors, borrowed or owned, in the layout of one [`Convention`].
///
/// A role is given either as one piece for each slot that has it, in the order `layer * D + direction`, or as a single
/// piece that holds those end to end, as in ONNX and oneDNN.
#[derive(Clone, PartialEq)]
pub struct Weights<'a> {
    convention: Convention,
    /// Indexed by role.
    pieces: [Vec<Cow<'a, [f32]>>; Role::ALL.len()],
}

impl<'a> Weights<'a> {
    /// No tensors yet.
    pub fn new(convention: Convention) -> Self {
        Self { convention, pieces: Default::default() }
    }

    /// Adds the next piece of `role`.
    #[must_use]
    pub fn with(mut self, role: Role, values: impl Into<Cow<'a, [f32]>>) -> Self {
        self.pieces[role as usize].push(values.into());
        self
    }

    /// Every tensor of a stack, filled by calling `value`.
    ///
    /// # Errors
    /// As for [`Convention::shape`].
    pub fn from_fn(spec: &Spec, convention: Convention, mut value: impl FnMut() -> f32) -> Result<Self> {
        convention.check(spec)?;
        let mut weights = Self::new(convention);
        for slot in 0..spec.slots() {
            for (role, tensor) in tensors(spec, convention, slot) {
                let mut values = zeros(volume(&tensor.shape))?;
                values.fill_with(&mut value);
                weights = weights.with(role, values);
            }
        }
        Ok(weights)
    }

    /// Their layout.
    pub fn convention(&self) -> Convention {
        self.convention
    }

    /// The pieces of `role`, in order.
    pub fn pieces(&self, role: Role) -> impl ExactSizeIterator<Item = &[f32]> {
        self.pieces[role as usize].iter().map(|piece| &**piece)
    }

    /// The pieces of `role` end to end, if there are any.
    pub fn stacked(&self, role: Role) -> Option<Vec<f32>> {
        Some(&self.pieces[role as usize]).filter(|pieces| !pieces.is_empty()).map(|pieces| pieces.concat())
    }

    /// Checks every tensor against `spec`, and then yields each slot's weights in the canonical form.
    pub(crate) fn canonical(&self, spec: &Spec) -> Result<impl Iterator<Item = Result<LayerWeights>>> {
        self.convention.check(spec)?;
        let pieces = Role::ALL.iter().map(|&role| Ok(self.by_slot(spec, role)?.into_iter()));
        let mut pieces = pieces.collect::<Result<Vec<_>>>()?;
        Ok((0..spec.slots()).map(move |slot| {
            let mut layer = LayerWeights::zeroed(&spec.shape(slot, self.convention)).map_err(Error::out_of_memory)?;
            for (role, tensor) in tensors(spec, self.convention, slot) {
                let Some(piece) = pieces[role as usize].next() else { continue };
                for link in &tensor.links {
                    let canonical = link.canonical.of(&mut layer);
                    link.pairs().for_each(|(ours, theirs)| canonical[ours] = piece[theirs]);
                }
            }
            Ok(layer)
        }))
    }

    /// Appends the tensors of `slot`, from the canonical form.
    pub(crate) fn with_slot(mut self, spec: &Spec, slot: usize, mut layer: LayerWeights) -> Result<Self> {
        for (role, tensor) in tensors(spec, self.convention, slot) {
            let mut piece = zeros(volume(&tensor.shape))?;
            for link in &tensor.links {
                // Adding a zero could change the sign of another.
                for row in link.rows.clone().filter(|&row| link.summed && layer.recurrent_bias[row] != 0.0) {
                    layer.input_bias[row] += layer.recurrent_bias[row];
                }
                let canonical = link.canonical.of(&mut layer);
                link.pairs().for_each(|(ours, theirs)| piece[theirs] = canonical[ours]);
            }
            self = self.with(role, piece);
        }
        Ok(self)
    }

    /// The values of `role` for each slot that has it, or nothing for a bias that was left out.
    fn by_slot(&self, spec: &Spec, role: Role) -> Result<Vec<&[f32]>> {
        let (convention, directions) = (self.convention, spec.direction().count());
        let wanted =
            (0..spec.slots()).filter_map(|slot| Some((slot, convention.tensor(spec, role, slot / directions)?)));
        let wanted: Vec<_> = wanted.collect();
        let mut links = wanted.iter().flat_map(|(_, tensor)| &tensor.links);
        let optional = links.all(|link| matches!(link.canonical, Role::Bias | Role::RecurrentBias));
        let what = format!("the {role} in {convention}'s layout");

        match &self.pieces[role as usize][..] {
            [] if optional => Ok(Vec::new()),
            [] => Err(Error::invalid(what, format_args!("a tensor of shape {:?}", wanted[0].1.shape), "none")),
            pieces if wanted.is_empty() => {
                Err(Error::invalid(what, "no such tensor for this stack", format_args!("{} values", pieces[0].len())))
            }
            pieces if pieces.len() == wanted.len() => {
                for (piece, (slot, tensor)) in pieces.iter().zip(&wanted) {
                    let (layer, side) = (slot / directions, if slot % directions == 1 { ", reverse" } else { "" });
                    check_len(format_args!("{what} (layer {layer}{side})"), &tensor.shape, piece.len())?;
                }
                Ok(self.pieces(role).collect())
            }
            [stacked] => {
                let lens = wanted.iter().map(|(_, tensor)| volume(&tensor.shape));
                let (total, mut rest) = (lens.clone().sum::<usize>(), &**stacked);
                if rest.len() != total {
                    let expected = format!("{total} values, for {} layers and directions", wanted.len());
                    return Err(Error::invalid(what, expected, rest.len()));
                }
                Ok(lens.filter_map(|len| rest.split_off(..len)).collect())
            }
            pieces => {
                let expected = format!("one piece for each layer and direction ({}), or one for all", wanted.len());
                Err(Error::invalid(what, expected, format_args!("{} pieces", pieces.len())))
            }
        }
    }
}

fn tensors(spec: &Spec, convention: Convention, slot: usize) -> impl Iterator<Item = (Role, Tensor)> {
    let layer = slot / spec.direction().count();
    Role::ALL.iter().filter_map(move |&role| Some((role, convention.tensor(spec, role, layer)?)))
}

/// Shows the sizes of the pieces.
impl fmt::Debug for Weights<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sizes = Role::ALL.iter().flat_map(|&role| self.pieces(role).map(move |piece| (role, piece.len())));
        f.debug_struct("Weights").field("convention", &self.convention).field("pieces", &Vec::from_iter(sizes)).finish()
    }
}
