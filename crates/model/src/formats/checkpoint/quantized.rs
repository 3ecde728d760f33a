//! The weights of dynamically quantised stacks, which PyTorch keeps in packed objects that have no names of their own.
//!
//! | Name | Class | State |
//! |---|---|---|
//! | A cell's `_packed_weight_ih` and `_packed_weight_hh` | `LinearPackedParamsBase` | `(weight, bias)` |
//! | A stack's `_all_weight_values.SLOT.param` | `CellParamsBase` | Five fields, the last of which is two of the above |

use std::collections::BTreeMap;

use super::module::Modules;
use super::pickle::{Object, Pickle, Ref};
use super::search::join;
use super::tensor::TorchView;
use crate::{Error, Result};

const STEMS: [&str; 2] = ["ih", "hh"];

/// The stacks and cells that have been found, by prefix.
#[derive(Default)]
pub(super) struct PackedStacks(BTreeMap<String, Vec<Product>>);

struct Product {
    /// `layer * D + direction`, or none in a cell.
    slot: Option<u16>,
    stem: &'static str,
    weight: Ref,
    bias: Ref,
}

impl PackedStacks {
    /// Returns whether `object` is one of the packed objects.
    pub(super) fn take(&mut self, pickle: &Pickle, name: &str, object: Ref) -> bool {
        let Some((prefix, products)) = of_cell(pickle, name, object).or_else(|| of_slot(pickle, name, object)) else {
            return false;
        };
        self.0.entry(prefix.to_owned()).or_default().extend(products);
        true
    }

    /// Each tensor, by the name that it had before it was quantised.
    pub(super) fn tensors(&self, pickle: &Pickle, modules: &Modules) -> Vec<(String, Ref)> {
        let mut tensors = Vec::new();
        for (prefix, products) in &self.0 {
            let directions = 1 + u16::from(self.is_bidirectional(pickle, modules, prefix) == Some(true));
            for &Product { slot, stem, weight, bias } in products {
                let suffix =
                    |slot| format!("_l{}{}", slot / directions, ["", "_reverse"][usize::from(slot % directions)]);
                let name = |role| join(prefix, &format!("{role}_{stem}{}", slot.map(suffix).unwrap_or_default()));
                tensors.push((name("weight"), weight));
                tensors.extend(matches!(pickle.objects[bias], Object::Call(_)).then(|| (name("bias"), bias)));
            }
        }
        tensors
    }

    /// Fails if the file does not show how the slots of this stack are arranged. Gives a warning if its weights are
    /// integers.
    pub(super) fn check(&self, pickle: &Pickle, modules: &Modules, prefix: &str) -> Result<Option<String>> {
        let Some(products) = self.0.get(prefix) else { return Ok(None) };
        if self.is_bidirectional(pickle, modules, prefix).is_none() {
            let reason = "it does not show whether those are two layers or two directions; save the module itself";
            return Err(Error::unsupported("a quantised state dict with two sets of weights of one size", reason));
        }
        let is_rounded = |own: &Product| TorchView::parse(pickle, own.weight).is_some_and(|view| view.is_quantized());
        let warning = "the stack has PyTorch's int8 weights, but does not round their inputs as PyTorch does";
        Ok(products.iter().any(is_rounded).then(|| warning.to_owned()))
    }

    /// A module records it. In a state dict, only the sizes of the slots' inputs can show it.
    fn is_bidirectional(&self, pickle: &Pickle, modules: &Modules, prefix: &str) -> Option<bool> {
        if let Some(flag) = modules.0.get(prefix).and_then(|module| module.flag(pickle, "bidirectional")) {
            return Some(flag);
        }
        let columns = |slot, stem| {
            let product = self.0[prefix].iter().find(|own| (own.slot, own.stem) == (Some(slot), stem))?;
            TorchView::parse(pickle, product.weight)?.shape.get(1).copied()
        };
        let ([first, second, third], hidden) = ([0, 1, 2].map(|slot| columns(slot, "ih")), columns(0, "hh"));
        match (second, third) {
            (None, _) => Some(false),
            (_, Some(_)) => Some(third != hidden),
            _ => (first != hidden).then_some(second == first),
        }
    }
}

fn of_cell<'n>(pickle: &Pickle, name: &'n str, object: Ref) -> Option<(&'n str, Vec<Product>)> {
    let (prefix, leaf) = name.rsplit_once('.').unwrap_or(("", name));
    let stem = STEMS.into_iter().find(|&stem| leaf.strip_prefix("_packed_weight_") == Some(stem))?;
    Some((prefix, vec![product(pickle, object, None, stem)?]))
}

fn of_slot<'n>(pickle: &Pickle, name: &'n str, object: Ref) -> Option<(&'n str, Vec<Product>)> {
    let (prefix, slot) = name.strip_suffix(".param")?.rsplit_once("_all_weight_values.")?;
    let (prefix, slot) = (prefix.strip_suffix('.').or(prefix.is_empty().then_some(""))?, slot.parse().ok()?);
    let &[_, _, _, _, pair] = fields(pickle, object)? else { return None };
    // TorchScript writes a list as the first argument of a call that gives it a type.
    let pair = match &pickle.objects[pair] {
        Object::Call(call) => *pickle.list(call.arguments).first()?,
        _ => pair,
    };
    let products = pickle.list(pair).as_array::<2>()?.iter().zip(STEMS);
    Some((prefix, products.map(|(&own, stem)| product(pickle, own, Some(slot), stem)).collect::<Option<_>>()?))
}

fn product(pickle: &Pickle, object: Ref, slot: Option<u16>, stem: &'static str) -> Option<Product> {
    let &[weight, bias] = fields(pickle, object)? else { return None };
    Some(Product { slot, stem, weight, bias })
}

/// The state of a packed object. `torch.save` pairs it with the name of the class.
fn fields<'p>(pickle: &'p Pickle, object: Ref) -> Option<&'p [Ref]> {
    let Object::Call(call) = &pickle.objects[object] else { return None };
    match *pickle.list(call.state?) {
        [state, class] if pickle.text(class).is_some() => Some(pickle.list(state)),
        ref state => Some(state),
    }
}
