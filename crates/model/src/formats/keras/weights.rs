//! Where the weights of each layer are, in either of Keras's layouts.
//!
//! Keras 3 names a layer's group by its class and its place among those of the class, and numbers the variables:
//! `layers/lstm_1/cell/vars/0`. The legacy layout has a group of the layer's own name, which lists its `weight_names`.

use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;

use super::counts::{self, Counts};
use super::store::{Store, join};
use super::topology::{LayerConfig, Topology};
use crate::Result;

/// The weights of a layer or of a model.
#[derive(Clone, Default)]
pub(crate) struct Weights {
    /// Those of a layer's own tensors, in Keras's order. In the legacy layout, those of the layers within are among
    /// them.
    pub(super) paths: Vec<String>,
    /// In Keras 3's layout.
    group: Option<String>,
    /// Those of each layer of a model, or of the one that `TimeDistributed` wraps.
    pub(super) layers: Rc<[Self]>,
}

/// The layers so far, by name, each with any identity. Keras 3's layout has the weights of one that several models or
/// wrappers share only where it first appears.
type Seen<'a> = HashMap<&'a str, Vec<(Option<u64>, Weights)>>;

impl Weights {
    /// Those of a model that has an input, and then one layer.
    pub(super) fn of_one_layer(paths: Vec<String>) -> Self {
        Self { layers: [Self::default(), Self { paths, ..Self::default() }].into(), ..Self::default() }
    }

    pub(super) fn of_model(store: &Store, model: &Topology) -> Result<Self> {
        let top = if store.has_group("model_weights") { "model_weights" } else { "" };
        let stored = store.texts(top, "layer_names")?;
        if top.is_empty() && stored.is_empty() {
            return Ok(Self { layers: listed(store, "", &model.layers, &mut Seen::new()), ..Self::default() });
        }
        // A model that is built twice numbers its layers anew. Keras then goes by their order, in which only an input
        // layer may be missing.
        let names = Vec::from_iter(model.layers.iter().map(|layer| layer.name));
        let is_renamed =
            stored.iter().any(|name| !names.contains(&name.as_str())) && names.len().abs_diff(stored.len()) < 2;
        let mut groups = if is_renamed { Vec::from_iter(stored.iter().map(String::as_str)) } else { names };
        let mut layers = Vec::new();
        for layer in model.layers.iter().rev() {
            let group = join(top, groups.pop().unwrap_or(layer.name));
            let paths = store.texts(&group, "weight_names")?.iter().map(|weight| join(&group, weight)).collect();
            layers.push(Self::legacy(layer, paths));
        }
        Ok(Self { layers: layers.into_iter().rev().collect(), ..Self::default() })
    }

    /// The layers within have those of the `paths` that have their names, or if that does not fit, those in their
    /// order.
    fn legacy(layer: &LayerConfig, paths: Vec<String>) -> Self {
        let inner = within(layer);
        let named = |inner: &LayerConfig| {
            Vec::from_iter(
                paths.iter().filter(|path| layer.class == "TimeDistributed" || names(path, inner.name)).cloned(),
            )
        };
        let (mut own, counts) = (Vec::from_iter(inner.iter().map(named)), Vec::from_iter(inner.iter().map(counts::of)));
        let fits = |(own, [trained, others]): (&Vec<String>, &Counts)| own.len() == trained + others;
        if counts.as_flattened().iter().sum::<usize>() == paths.len() && !own.iter().zip(&counts).all(fits) {
            let (mut trained, mut others) = paths.split_at(counts.iter().map(|[trained, _]| trained).sum());
            let next = |counts: &Counts| {
                [trained.split_off(..counts[0]), others.split_off(..counts[1])].map(Option::unwrap_or_default).concat()
            };
            own = counts.iter().map(next).collect();
        }
        let layers = inner.iter().zip(own).map(|(inner, paths)| Self::legacy(inner, paths)).collect();
        Self { layers, paths: in_order(paths), group: None }
    }

    fn in_group<'a>(store: &Store, layer: &LayerConfig<'a>, group: &str, seen: &mut Seen<'a>) -> Self {
        let layers = match (&within(layer)[..], layer.class) {
            ([inner], "TimeDistributed") => {
                let group = join(group, "layer");
                let known = earlier(inner, seen).filter(|_| store.groups_from(&join(&group, "")).next().is_none());
                [known.unwrap_or_else(|| Self::in_group(store, inner, &group, seen))].into()
            }
            (layers, _) => listed(store, group, layers, seen),
        };
        let weights = Self { paths: store.variables(group), group: Some(group.to_owned()), layers };
        seen.entry(layer.name).or_default().push((layer.identity, weights.clone()));
        weights
    }

    /// The tensors of a part of a layer, under any of the `aliases` that versions have given it.
    pub(super) fn part(&self, store: &Store, aliases: &[&str]) -> Vec<String> {
        match &self.group {
            Some(group) => aliases.iter().flat_map(|name| store.variables(&join(group, name))).collect(),
            None => {
                let is_own = |path: &&String| path.rsplit('/').nth(1).is_some_and(|name| aliases.contains(&name));
                self.paths.iter().filter(is_own).cloned().collect()
            }
        }
    }

    /// The tensors of a recurrent layer, cell after cell. Each of its `sides` has its cells, if they are a stack.
    pub(super) fn of_cells(&self, store: &Store, sides: &[Option<&[LayerConfig]>]) -> Vec<String> {
        let Some(group) = &self.group else { return self.paths.clone() };
        let holders: &[_] = if sides.len() > 1 { &["forward_layer/cell", "backward_layer/cell"] } else { &["cell"] };
        let cells = holders.iter().zip(sides).flat_map(|(holder, stack)| match stack {
            Some(cells) => {
                let mut members = Members::new(store, &[join(group, &format!("{holder}/cells"))]);
                cells.iter().map(|cell| members.next(cell.class)).collect()
            }
            None => vec![join(group, holder)],
        });
        cells.flat_map(|cell| store.variables(&cell)).collect()
    }
}

/// The layers of a model, or the one that `TimeDistributed` wraps. A fault in those is reported when they are called.
fn within<'a>(layer: &LayerConfig<'a>) -> Vec<LayerConfig<'a>> {
    match layer.config.get("layer") {
        Some(inner) if layer.class == "TimeDistributed" => Vec::from_iter(LayerConfig::read(&inner).ok()),
        _ if layer.is_model() => {
            Topology::read(layer.class, layer.config.clone()).map_or(Vec::new(), |model| model.layers)
        }
        _ => Vec::new(),
    }
}

/// Whether a legacy path has a layer's name in it, after the group of the outermost layer.
fn names(path: &str, layer: &str) -> bool {
    path.trim_start_matches("model_weights/").split('/').skip(1).any(|part| part == layer)
}

/// The weights of the same layer where it appeared before. Some versions give it no identity there, or within a
/// wrapper.
fn earlier(layer: &LayerConfig, seen: &Seen) -> Option<Weights> {
    let namesakes = seen.get(layer.name)?;
    let known = namesakes.iter().find(|(identity, _)| identity.is_some() && *identity == layer.identity);
    let mut others = namesakes.iter().filter(|(identity, _)| identity.and(layer.identity).is_none());
    known.or_else(|| others.next().filter(|_| others.next().is_none())).map(|(_, weights)| weights.clone())
}

/// Those of the `layers` of the model that has this `group`.
fn listed<'a>(store: &Store, group: &str, layers: &[LayerConfig<'a>], seen: &mut Seen<'a>) -> Rc<[Weights]> {
    let mut members = Members::new(store, &["layers", "_layer_checkpoint_dependencies"].map(|list| join(group, list)));
    let mut left = HashMap::<_, usize>::new();
    layers.iter().for_each(|layer| *left.entry(layer.class).or_default() += 1);
    let weights = |layer: &LayerConfig<'a>| {
        let wanted = left.insert(layer.class, left[layer.class] - 1).unwrap_or(0);
        let is_elsewhere = layer.identity.is_some() && members.len(layer.class) < wanted;
        let known = earlier(layer, seen).filter(|_| is_elsewhere);
        known.unwrap_or_else(|| Weights::in_group(store, layer, &members.next(layer.class), seen))
    };
    layers.iter().map(weights).collect()
}

/// The groups of a list of layers that have not been taken, by class and then by number. Versions skip numbers in
/// different ways, so only the order counts.
struct Members(HashMap<String, BTreeMap<usize, String>>);

impl Members {
    fn new(store: &Store, lists: &[String]) -> Self {
        let mut classes = HashMap::<_, BTreeMap<_, _>>::new();
        for list in lists.iter().map(|list| join(list, "")) {
            for name in store.groups_from(&list).filter_map(|path| path[list.len()..].split('/').next()) {
                let numbered = name.rsplit_once('_').and_then(|(class, number)| Some((class, number.parse().ok()?)));
                let (class, number) = numbered.unwrap_or((name, 0));
                classes.entry(class.to_owned()).or_default().insert(number, format!("{list}{name}"));
            }
        }
        Self(classes)
    }

    fn len(&self, class: &str) -> usize {
        self.0.get(&snake_case(class)).map_or(0, BTreeMap::len)
    }

    fn next(&mut self, class: &str) -> String {
        let class = snake_case(class);
        self.0.get_mut(&class).and_then(BTreeMap::pop_first).map_or(class, |(_, group)| group)
    }
}

/// A layer's tensors in the order in which it makes them. The legacy layout lists the frozen ones last, so only their
/// names tell which is which.
fn in_order(mut paths: Vec<String>) -> Vec<String> {
    // The names of two directions part at the layer of each. That of the forward one always has its prefix.
    let differs =
        |depth: &usize| paths.iter().any(|path| path.split('/').nth(*depth) != paths[0].split('/').nth(*depth));
    let fork = (0..paths.first().map_or(0, |path| path.split('/').count())).find(differs).unwrap_or(0);
    // Tensors of one group stay together, in the order in which the groups first appear.
    let mut groups = BTreeMap::new();
    for (place, path) in paths.iter().enumerate() {
        groups.entry(path.rsplit_once('/').unwrap_or_default().0.to_owned()).or_insert(place);
    }
    let mut seen = HashMap::<_, usize>::new();
    paths.sort_by_cached_key(|path| {
        let (group, leaf) = path.rsplit_once('/').unwrap_or_default();
        let role = ["kernel", "recurrent_kernel", "bias"].iter().position(|role| leaf.starts_with(role));
        // The cells of a stack may all be in one group, where the second kernel is that of the second cell.
        let cell =
            role.map_or(0, |role| *seen.entry((groups[group], role)).and_modify(|count| *count += 1).or_default());
        let is_forward = path.split('/').nth(fork).is_some_and(|layer| layer.starts_with("forward_"));
        (!is_forward, groups[group], cell, role)
    });
    paths
}

/// `SimpleRNN` as `simple_rnn`, and `Conv1DTranspose` as `conv1d_transpose`.
pub(super) fn snake_case(class: &str) -> String {
    let (letters, mut name) = (Vec::from_iter(class.chars()), String::new());
    for (place, letter) in letters.iter().enumerate() {
        let is_lower = |place: usize| letters.get(place).is_some_and(|letter| letter.is_lowercase());
        name.extend(
            (place > 0 && letter.is_uppercase() && (is_lower(place - 1) || is_lower(place + 1))).then_some('_'),
        );
        name.push(letter.to_ascii_lowercase());
    }
    name
}
