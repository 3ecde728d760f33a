//! The order in which Keras makes the calls of a model.
//!
//! It matters, since attention and nested models change the masks of their inputs for all that read them later. Keras
//! gives each call a *depth*, the longest way from it to an output, and makes the deepest first.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap, HashSet};

use super::literal::LayerOutput;
use super::topology::{LayerCall, Topology};

/// The place of a layer, and which of its calls this is.
pub(super) type CallPlace = (usize, usize);

/// Finds the call that gives a tensor.
///
/// Some versions count the definition of a model that is used as a layer as its first call, and some the calls that
/// other models make. But every call in the file is used, so the order of the numbers is enough.
pub(super) struct Calls<'a> {
    model: &'a Topology<'a>,
    /// For each layer, its place and the numbers by which the model refers to its calls.
    layers: HashMap<&'a str, (usize, BTreeSet<usize>)>,
}

impl<'a> Calls<'a> {
    pub(super) fn new(model: &'a Topology<'a>) -> Self {
        let places = model.layers.iter().enumerate().map(|(place, layer)| (layer.name, (place, BTreeSet::new())));
        let (mut layers, calls) = (HashMap::from_iter(places), model.layers.iter().flat_map(|layer| &layer.calls));
        for (name, number, _) in calls.flat_map(LayerCall::tensors).chain(model.outputs.iter().map(|&(_, end)| end)) {
            layers.get_mut(name).into_iter().for_each(|(_, numbers)| _ = numbers.insert(number));
        }
        Self { model, layers }
    }

    pub(super) fn find(&self, (name, number, _): LayerOutput) -> Option<CallPlace> {
        let (place, numbers) = self.layers.get(name)?;
        let call = match self.model.layers[*place].calls.len() {
            ..=1 => 0,
            count if count == numbers.len() => numbers.range(..number).count(),
            _ => number,
        };
        Some((*place, call))
    }

    /// An input layer has none.
    fn arguments(&self, (place, call): CallPlace) -> Option<&'a LayerCall<'a>> {
        self.model.layers[place].calls.get(call)
    }

    fn parents(&self, call: CallPlace) -> Vec<CallPlace> {
        self.arguments(call).into_iter().flat_map(LayerCall::tensors).filter_map(|tensor| self.find(tensor)).collect()
    }

    /// Those that the outputs need, depth first and each after its parents.
    fn depth_first(&self) -> Vec<CallPlace> {
        let outputs = self.model.outputs.iter().rev().filter_map(|&(_, end)| self.find(end));
        let (mut waiting, mut seen, mut done) =
            (Vec::from_iter(outputs.map(|call| (call, false))), HashSet::new(), Vec::new());
        while let Some((call, has_parents)) = waiting.pop() {
            if has_parents {
                done.push(call);
            } else if seen.insert(call) {
                waiting.push((call, true));
                waiting.extend(self.parents(call).into_iter().rev().map(|parent| (parent, false)));
            }
        }
        done
    }

    pub(super) fn in_order(&self) -> Vec<CallPlace> {
        // Each call has its depth, and when it was first met on the way back from the outputs, which settles ties.
        let (mut calls, mut found, mut of_layers) = (self.depth_first(), HashMap::new(), HashMap::new());
        let mut deepen = |call: CallPlace, least: usize| {
            let met = found.len();
            let (depth, _) = found.entry(call).or_insert((0, met));
            *depth = least.max(*depth);
            *depth
        };
        for &call in calls.iter().rev() {
            // A layer's earlier calls are at least as deep as its later ones.
            let of_layer = of_layers.entry(call.0).or_insert(0);
            *of_layer = deepen(call, *of_layer);
            self.parents(call).into_iter().for_each(|parent| _ = deepen(parent, *of_layer + 1));
        }
        calls.retain(|&call| self.arguments(call).is_some());
        calls.sort_by_key(|call| (Reverse(found[call].0), found[call].1));
        calls
    }
}
