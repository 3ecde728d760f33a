//! Weights that PyTorch stores in parts, and computes when it runs: under weight norm, spectral norm or pruning.
//!
//! | Form | The parts of `W` | `W` in `eval()` |
//! |---|---|---|
//! | Weight norm | `W_g`, `W_v`, or `parametrizations.W.original0`, `.original1` | `g v / ‖v‖` |
//! | Spectral norm | `W_orig`, `W_u`, `W_v`, or `parametrizations.W.original`, `.0._u`, `.0._v` | `orig / (uᵀ orig v)` |
//! | Pruning | `W_orig`, `W_mask` | `orig mask` |

use std::collections::BTreeMap;

use super::{Key, StateDict, StoredTensor, Tensor, describe};
use crate::error::quoted_list;
use crate::{Array, Error, Result};

/// How often forms may nest, as when the direction of a weight norm is pruned.
const DEPTH: usize = 4;

impl<T: Tensor> StateDict<T> {
    /// Replaces the parts of each of a stack's parameters by its value.
    pub(crate) fn compute_parametrized(&mut self, prefix: &str) -> Result<()> {
        let mut parametrized = BTreeMap::<_, Vec<_>>::new();
        for part in self.0.keys().filter(|name| Key::parse(name).is_none()) {
            if let Some(key) = Key::owner(part).or_else(|| Key::extended_by(part)).filter(|key| key.prefix == prefix) {
                parametrized.entry(key.to_string()).or_default().push(part.clone());
            }
        }
        for (name, parts) in parametrized {
            let value = self.evaluate(&name, DEPTH)?.filter(|_| !parts.iter().any(|part| self.contains(part)));
            let value = value.ok_or_else(|| {
                let known = "only weight norm, spectral norm and pruning are computed; \
                             remove it with `torch.nn.utils.parametrize.remove_parametrizations`, and save again";
                Error::unsupported(format_args!("the parametrisation of `{name}` by {}", quoted_list(&parts)), known)
            })?;
            self.0.insert(name, StoredTensor::Computed(value));
        }
        Ok(())
    }

    /// Takes the tensor of this name, or its parts. A pickled module has both, and then the whole may be stale.
    fn evaluate(&mut self, name: &str, depth: usize) -> Result<Option<Array>> {
        let (module, leaf) = name.rsplit_once('.').map_or(("", name), |(module, leaf)| (&name[..=module.len()], leaf));
        let (suffixed, listed) = (format!("{name}_"), format!("{module}parametrizations.{leaf}."));
        let forms: [(&str, &[&str], Formula); 5] = [
            (&suffixed, &["g", "v"], weight_norm),
            (&listed, &["original0", "original1"], weight_norm),
            (&suffixed, &["orig", "u", "v"], spectral_norm),
            (&listed, &["original", "0._u", "0._v"], spectral_norm),
            (&suffixed, &["orig", "mask"], prune),
        ];
        let whole = self.0.remove(name);
        for (start, ends, formula) in forms.into_iter().filter(|_| depth > 0) {
            let names = Vec::from_iter(ends.iter().map(|end| format!("{start}{end}")));
            if names.iter().all(|part| self.contains(part) || self.contains(&format!("{part}_orig"))) {
                let parts =
                    names.iter().map(|part| self.evaluate(part, depth - 1)).collect::<Result<Option<Vec<_>>>>()?;
                return Ok(parts.and_then(|parts| Array::from_f32(shape_of(&parts), formula(&parts)?).ok()));
            }
        }
        whole.map(|tensor| tensor.read(&describe(name))).transpose()
    }
}

/// Gives the values of a weight, unless its parts do not have the shapes of this form.
type Formula = fn(&[Array]) -> Option<Vec<f32>>;

/// That of the largest part, or of the later of two that are alike.
fn shape_of(parts: &[Array]) -> &[usize] {
    parts
        .iter()
        .map(Array::shape)
        .max_by_key(|shape| (shape.len(), shape.iter().product::<usize>()))
        .unwrap_or_default()
}

/// A weight as rows and columns. A bias is one column.
fn matrix(weight: &Array) -> Option<([usize; 2], &[f32])> {
    match *weight.shape() {
        [rows @ (1..), columns @ (1..)] => Some(([rows, columns], weight.as_f32()?)),
        [rows @ (1..)] => Some(([rows, 1], weight.as_f32()?)),
        _ => None,
    }
}

/// `g` has a length for each row, for each column, or for the whole.
fn weight_norm(parts: &[Array]) -> Option<Vec<f32>> {
    let (lengths, ([rows, columns], v)) = (parts[0].as_f32()?, matrix(&parts[1])?);
    let [per_row, per_column] = match *parts[0].shape() {
        [] => [0, 0],
        [len] | [len, 1] if len == rows && parts[0].shape().len() == parts[1].shape().len() => [1, 0],
        [1, len] if len == columns => [0, 1],
        _ => return None,
    };
    let group = |place: usize| place / columns * per_row + place % columns * per_column;
    let mut squares = vec![0.0; lengths.len()];
    v.iter().enumerate().for_each(|(place, &value)| squares[group(place)] += f64::from(value).powi(2));
    let scale = |group: usize| f64::from(lengths[group]) / squares[group].sqrt();
    Some(v.iter().enumerate().map(|(place, &value)| (f64::from(value) * scale(group(place))) as f32).collect())
}

/// `u` and `v` estimate the first singular vectors. Only training improves them.
fn spectral_norm(parts: &[Array]) -> Option<Vec<f32>> {
    let (([rows, columns], weight), u, v) = (matrix(&parts[0])?, parts[1].as_f32()?, parts[2].as_f32()?);
    // With `dim=1`, they are those of the transpose. In a square matrix that shows in their values: the last step of
    // the estimate made `u` parallel to `W v`, or else to `Wᵀ v`.
    let cosine = |[per_output, per_input]: [usize; 2]| {
        let terms = |output: usize| {
            v.iter().enumerate().map(move |(input, v)| weight[output * per_output + input * per_input] * v)
        };
        let image = Vec::from_iter((0..rows).map(|output| terms(output).sum::<f32>()));
        let dot = |other: &[f32]| image.iter().zip(other).map(|(a, b)| a * b).sum::<f32>();
        dot(u) / dot(&image).sqrt()
    };
    let is_square = [u.len(), v.len(), columns] == [rows; 3];
    let orders =
        if is_square && cosine([1, rows]) > cosine([rows, 1]).max(0.9) { [(v, u); 2] } else { [(u, v), (v, u)] };
    let (u, v) = orders.into_iter().find(|(u, v)| [u.len(), v.len()] == [rows, columns])?;
    let term = |(place, &value): (usize, &f32)| {
        f64::from(u[place / columns]) * f64::from(value) * f64::from(v[place % columns])
    };
    let norm: f64 = weight.iter().enumerate().map(term).sum();
    Some(weight.iter().map(|&value| (f64::from(value) / norm) as f32).collect())
}

fn prune(parts: &[Array]) -> Option<Vec<f32>> {
    let pairs = parts[0].as_f32()?.iter().zip(parts[1].as_f32()?);
    (parts[0].shape() == parts[1].shape()).then(|| pairs.map(|(value, kept)| value * kept).collect())
}
