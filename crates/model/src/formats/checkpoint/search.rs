//! Finding the tensors in a pickle, wherever they are nested. Each is named by the keys that lead to it.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use super::module::{Module, Modules};
use super::pickle::{Object, Pickle, Ref};
use super::quantized::PackedStacks;
use super::tensor::{TorchView, is_tensor};
use crate::Result;
use crate::formats::state_dict::Key;
use crate::limits::Allowance;

#[derive(Default)]
pub(super) struct Found<'a> {
    pub(super) tensors: BTreeMap<String, FoundTensor<'a>>,
    /// The names of all that was searched. A state dict is one of them.
    pub(super) containers: BTreeSet<String>,
    pub(super) modules: Modules<'a>,
    pub(super) packed: PackedStacks,
}

pub(super) struct FoundTensor<'a> {
    /// Only a dense or a quantised tensor has one.
    pub(super) view: Option<TorchView<'a>>,
    pub(super) is_in_model: bool,
}

/// Breadth first, so that what is reached in two ways has the shorter name.
pub(super) fn search<'a>(pickle: &Pickle<'a>, allowance: &Allowance) -> Result<Found<'a>> {
    let (mut found, mut is_searched) = (Found::default(), vec![false; pickle.objects.len()]);
    // Each comes with whether a model holds it. Elsewhere, a scalar is a score or a counter.
    let mut queue = VecDeque::from([(String::new(), pickle.root, false)]);
    while let Some((name, object, is_in_model)) = queue.pop_front() {
        let view = TorchView::parse(pickle, object);
        if view.is_some() || is_tensor(pickle, object) || is_in_model && is_numpy_array(pickle, object) {
            if is_in_model || view.as_ref().is_none_or(|view| !view.shape.is_empty()) {
                found.tensors.entry(name).or_insert(FoundTensor { view, is_in_model });
            }
            continue;
        }
        if found.packed.take(pickle, &name, object) {
            continue;
        }
        let is_optimiser = || ["state", "param_groups"].iter().all(|key| pickle.get(object, key).is_some());
        let module = Module::parse(pickle, object);
        if std::mem::replace(&mut is_searched[object], true) || is_optimiser() {
            // A model that holds a module twice may call it twice.
            found.modules.0.extend(module.filter(|_| is_in_model).map(|module| (name, module)));
            continue;
        }
        let (before, is_model) = (queue.len(), is_in_model || module.is_some() || is_state_dict(pickle, object));
        found.modules.0.extend(module.map(|module| (name.clone(), module)));
        for (key, child) in children(pickle, object) {
            allowance.spend_on::<u8>("the names in the checkpoint", name.len() + key.len())?;
            queue.push_back((join(&name, &key), child, is_model));
        }
        if queue.len() > before {
            found.containers.insert(name);
        }
    }
    // A quantised cell has its biases twice, and uses those that are packed.
    for (name, object) in found.packed.tensors(pickle, &found.modules) {
        allowance.spend_on::<u8>("the names in the checkpoint", name.len())?;
        found.tensors.insert(name, FoundTensor { view: TorchView::parse(pickle, object), is_in_model: true });
    }
    Ok(found)
}

/// Whether it is a dictionary of a recurrent stack's tensors and perhaps others, or one that a module made.
fn is_state_dict(pickle: &Pickle, object: Ref) -> bool {
    let has_metadata = matches!(&pickle.objects[object],
        Object::Call(call) if call.state.is_some_and(|state| pickle.get(state, "_metadata").is_some()));
    has_metadata || pickle.entries(object).iter().any(|&[key, _]| pickle.text(key).and_then(Key::owner).is_some())
}

fn is_numpy_array(pickle: &Pickle, object: Ref) -> bool {
    let Object::Call(call) = &pickle.objects[object] else { return false };
    pickle.global(call.function).is_some_and(|(path, name)| path.starts_with("numpy.") && name.starts_with('_'))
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
