//! A PyTorch state dict saved as JSON, each tensor as nested lists.

use serde_json::Value;

use super::{FormatReader, Loaded};
use crate::formats::json::Field;
use crate::formats::state_dict::{Key, StateDict, Tensor};
use crate::{Array, LoadOptions, Result};

pub(super) const FORMAT: FormatReader<Value> = FormatReader { name: "pytorch-json", recognises, load };

fn recognises(document: &Value) -> bool {
    tensors(document).members().is_ok_and(|mut members| members.any(|(name, _)| Key::owner(name).is_some()))
}

fn load(document: &Value, options: &LoadOptions) -> Result<Loaded> {
    let (root, mut all) = (Field::root(document), Vec::new());
    if root.get("state_dict").is_some() {
        // Single numbers beside the state dict are settings.
        collect("", &root, &mut all)?;
        all.retain(|(name, field)| !name.starts_with("state_dict.") && !field.shape().is_empty());
    }
    collect("", &tensors(document), &mut all)?;
    StateDict::new(all.into_iter()).load(options)
}

/// Adds the members of `object` that hold numbers. The parser bounds the depth of this recursion.
fn collect<'a>(prefix: &str, object: &Field<'a>, all: &mut Vec<(String, Field<'a>)>) -> Result<()> {
    for (key, member) in object.members()? {
        let name = format!("{prefix}{key}");
        if member.members().is_ok() {
            collect(&format!("{name}."), &member, all)?;
        } else if member.first_leaf().is_number() || Key::owner(&name).is_some() {
            all.push((name, member));
        }
    }
    Ok(())
}

/// Training scripts often keep the tensors under a key, beside the epoch and the like.
fn tensors(document: &Value) -> Field<'_> {
    let root = Field::root(document);
    root.get("state_dict").unwrap_or(root)
}

impl Tensor for Field<'_> {
    fn shape(&self) -> Vec<usize> {
        Field::shape(self)
    }

    fn is_float(&self) -> bool {
        self.first_leaf().is_f64()
    }

    /// A field names itself in errors, down to the index of a bad value.
    fn read(&self, _: &str) -> Result<Array> {
        self.tensor()
    }
}
