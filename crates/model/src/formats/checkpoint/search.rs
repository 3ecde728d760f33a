//! Finding the tensors in a pickle, wherever they are nested. Each is named by the keys that lead to it.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use super::pickle::{Object, Pickle, Ref};
use super::tensor::View;
use crate::Result;
use crate::limits::Allowance;

#[derive(Default)]
pub(super) struct Found<'a> {
    pub(super) tensors: BTreeMap<String, View<'a>>,
    /// The names of all that was searched. A state dict is one of them.
    pub(super) containers: BTreeSet<String>,
    /// The names of pickled modules that say that they are plain RNNs with ReLU.
    pub(super) relu: BTreeSet<String>,
}

/// Breadth first, so that what is reached in two ways has the shorter name.
pub(super) fn search<'a>(pickle: &Pickle<'a>, allowance: &Allowance) -> Result<Found<'a>> {
    let (mut found, mut is_searched) = (Found::default(), vec![false; pickle.objects.len()]);
    let mut queue = VecDeque::from([(String::new(), pickle.root)]);
    while let Some((name, object)) = queue.pop_front() {
        if let Some(view) = View::parse(pickle, object) {
            found.tensors.entry(name).or_insert(view);
            continue;
        }
        let is_optimiser = || ["state", "param_groups"].iter().all(|key| pickle.get(object, key).is_some());
        if std::mem::replace(&mut is_searched[object], true) || is_optimiser() {
            continue;
        }
        let says = |key, value| pickle.get(object, key).and_then(|text| pickle.text(text)) == Some(value);
        if says("mode", "RNN_RELU") || says("nonlinearity", "relu") && pickle.get(object, "_parameters").is_some() {
            found.relu.insert(name.clone());
        }
        let before = queue.len();
        for (key, child) in children(pickle, object) {
            allowance.spend_on::<u8>("the names in the checkpoint", name.len() + key.len())?;
            queue.push_back((join(&name, &key), child));
        }
        if queue.len() > before {
            found.containers.insert(name);
        }
    }
    Ok(found)
}

pub(super) fn join(outer: &str, inner: &str) -> String {
    if outer.is_empty() || inner.is_empty() { format!("{outer}{inner}") } else { format!("{outer}.{inner}") }
}

/// What an object holds, with the key of each. An empty key adds nothing to a name, so a pickled module's tensors are
/// named as in its state dict.
fn children(pickle: &Pickle, object: Ref) -> impl Iterator<Item = (String, Ref)> {
    let (items, state) = match &pickle.objects[object] {
        Object::List(items) => (&items[..], None),
        Object::Call(call) => (&call.items[..], call.state),
        _ => (&[][..], None),
    };
    let holds_more =
        |&child: &Ref| matches!(pickle.objects[child], Object::List(_) | Object::Dict(_) | Object::Call(_));
    let entries = pickle.entries(object).iter().filter(move |[_, value]| holds_more(value));
    let entries = entries.filter_map(|&[key, value]| match pickle.objects[key] {
        Object::Text("_modules" | "_parameters" | "_buffers") => Some((String::new(), value)),
        // A recurrent module lists its weights a second time.
        Object::Text("_flat_weights") => None,
        Object::Text(key) => Some((key.to_owned(), value)),
        Object::Int(key) => Some((key.to_string(), value)),
        _ => None,
    });
    let items = items.iter().enumerate().filter(move |(_, item)| holds_more(item));
    let state = state.filter(holds_more).map(|state| (String::new(), state));
    entries.chain(items.map(|(index, &item)| (index.to_string(), item))).chain(state)
}
