//! A PyTorch state dict saved as JSON, each tensor as nested lists.

use serde_json::Value;

use super::{Format, Loaded};
use crate::error::abridged_list;
use crate::json::Field;
use crate::state_dict::{Key, StateDict, Tensor};
use crate::{Array, LoadOptions, Result};

pub(super) const FORMAT: Format<Value> = Format { name: "pytorch-json", recognises, load };

fn recognises(document: &Value) -> bool {
    tensors(document).members().is_ok_and(|mut members| members.any(|(name, _)| Key::parse(name).is_some()))
}

fn load(document: &Value, options: &LoadOptions) -> Result<Loaded> {
    let mut loaded = StateDict::new(tensors(document).members()?).into_stack(options)?;
    let root = Field::root(document);
    let lists = root.members()?.filter(|(_, value)| !value.shape().is_empty());
    let beside: Vec<_> = lists.map(|(name, _)| name).collect();
    if root.get("state_dict").is_some() && !beside.is_empty() {
        loaded.warnings.push(format!("tensors outside `state_dict` were not run: {}", abridged_list(beside.iter())));
    }
    Ok(loaded)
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

    /// A field names itself in errors, down to the index of a bad value.
    fn read(&self, _: &str) -> Result<Array> {
        self.tensor()
    }
}
