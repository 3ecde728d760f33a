//! The graph's inputs and outputs, which are named after their tensors.

use std::collections::HashSet;

use super::schema::TensorInfo;
use crate::graph::element::Type;
use crate::{Dim, Port, Result};

/// The names that the inputs, or the outputs, have so far.
#[derive(Default)]
pub(super) struct Names(HashSet<String>);

impl Names {
    /// A name that is taken, or that was stripped from the file, gains the port's place.
    pub(super) fn unique(&mut self, name: &str) -> String {
        let mut name = name.to_owned();
        while name.is_empty() || self.0.contains(&name) {
            name = format!("{name}#{}", self.0.len());
        }
        self.0.insert(name.clone());
        name
    }

    pub(super) fn input(&mut self, info: &TensorInfo) -> Result<Port> {
        Ok(Port::new(&self.unique(&info.name), info.ty()?.element_type(), shape(info)))
    }

    /// One of a type that cannot be held comes from an operator that cannot run, which says so itself.
    pub(super) fn output(&mut self, info: &TensorInfo) -> Port {
        let ty = info.ty().unwrap_or(Type::Float).element_type();
        Port::declared(&self.unique(&info.name), ty, info.has_rank.then(|| shape(info)))
    }
}

fn shape(info: &TensorInfo) -> Vec<Dim> {
    info.signature.iter().map(|size| size.map_or(Dim::Free, Dim::Fixed)).collect()
}
