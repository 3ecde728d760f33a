//! Files of weights alone. Their shapes tell the cell, and all else is taken to be Keras's default.

use std::collections::BTreeMap;

use recurra::{Activation, Cell, CellKind, Direction};

use super::cell::{self, Side};
use super::store::{Store, join};
use super::version::Version;
use crate::error::{abridged_list, quoted_list};
use crate::formats::Loaded;
use crate::network::stack::Stack;
use crate::{Error, LoadOptions, Result};

/// The paths of each direction's tensors.
type Sides = Vec<Vec<String>>;

pub(super) fn load(store: &Store, options: &LoadOptions) -> Result<Loaded> {
    let layers = layers(store)?;
    let (name, sides) = match (&options.prefix, layers.first_key_value()) {
        (_, None) => {
            let found = abridged_list(Vec::from_iter(store.paths()).into_iter());
            return Err(Error::invalid("HDF5 file", "a Keras model, or the weights of a recurrent layer", found));
        }
        (Some(name), _) => layers.get_key_value(name).ok_or_else(|| {
            Error::invalid("prefix", format_args!("one of {}", quoted_list(layers.keys())), format_args!("`{name}`"))
        })?,
        (None, Some(only)) if layers.len() == 1 => only,
        _ => return Err(Error::SeveralStacks { prefixes: layers.into_keys().collect() }),
    };
    let version = store.text("", "keras_version")?.filter(|text| !text.ends_with("-tf"));
    let old = version.map(|text| Version::parse(&text)).transpose()?.filter(|version| version.has_hard_gates());

    let side = |paths: &Vec<String>| Side::read(infer(store, paths, old, options.relu)?, store, paths);
    let sides = sides
        .iter()
        .map(side)
        .collect::<Result<Vec<_>>>()
        .map_err(|error| error.within(format_args!("the layer `{name}`")))?;
    let direction = match &sides[..] {
        [forward, backward] if !forward.pairs_with(backward) => {
            return Err(Error::unsupported(
                format_args!("the layer `{name}` alone"),
                "its directions differ in cell or size",
            ));
        }
        [_, _] => Direction::Concat,
        _ => Direction::Forward,
    };
    let layer = cell::pack(&sides, direction)?;
    let warning =
        format!("the file holds only weights, so `{name}` runs alone, with Keras's default activations and direction");
    Ok(Loaded::stack(name, Stack::batch_first(layer), vec![warning]))
}

/// The recurrent layers, by name.
fn layers(store: &Store) -> Result<BTreeMap<String, Sides>> {
    // A layer's group, and its sides by whether they run backward.
    let mut groups = BTreeMap::<&str, BTreeMap<bool, Vec<String>>>::new();
    for path in store.paths() {
        let Some((holder, leaf)) = path.rsplit_once('/') else { continue };
        let paths = match (holder.strip_suffix("/vars"), leaf.strip_prefix("recurrent_kernel")) {
            (Some(cell), _) if cell.ends_with("/cell") && leaf == "1" => store.variables(cell),
            (_, Some(end)) => {
                Vec::from_iter(["kernel", "recurrent_kernel", "bias"].map(|stem| join(holder, &format!("{stem}{end}"))))
            }
            _ => continue,
        };
        if store.shape(path)?.len() != 2 {
            continue;
        }
        let is_side = |part: &&str| part.starts_with("forward_") || part.starts_with("backward_");
        let group = holder.strip_suffix("/vars").unwrap_or(holder);
        let group = group.rsplit_once('/').filter(|(_, last)| last.contains("cell")).map_or(group, |(outer, _)| outer);
        let (group, is_backward) = group
            .rsplit_once('/')
            .filter(|(_, last)| is_side(last))
            .map_or((group, false), |(outer, last)| (outer, last.starts_with('b')));
        groups
            .entry(group)
            .or_default()
            .insert(is_backward, paths.into_iter().filter(|path| store.has(path)).collect());
    }

    let mut layers = BTreeMap::new();
    for (group, sides) in groups {
        let own = store.text(&join(group, "vars"), "name")?;
        let name = own.unwrap_or_else(|| group.rsplit('/').next().unwrap_or(group).to_owned());
        layers.insert(if layers.contains_key(&name) { group.to_owned() } else { name }, sides.into_values().collect());
    }
    Ok(layers)
}

/// `old` is the version, if its gates were hard by default.
fn infer(store: &Store, paths: &[String], old: Option<Version>, relu: bool) -> Result<Cell> {
    let shapes = paths.iter().map(|path| store.shape(path)).collect::<Result<Vec<_>>>()?;
    let (hidden, width) =
        if let Some(&[hidden @ (1..), width]) = shapes.get(1).map(Vec::as_slice) { (hidden, width) } else { (1, 0) };
    // cuDNN's layers have two biases in one vector, and smooth gates.
    let (bias, is_cudnn) = (shapes.get(2), shapes.get(2).is_some_and(|bias| *bias == [width.saturating_mul(2)]));
    let cell = match width / hidden {
        1 => Cell::rnn(if relu { Activation::Relu } else { Activation::Tanh }),
        3 if bias.map_or(old.is_some(), |bias| *bias == [width]) => Cell::gru(),
        3 => Cell::gru_lbr(),
        4 => Cell::lstm(),
        _ => {
            return Err(Error::invalid(
                "its weights",
                "those of an LSTM, a GRU or a SimpleRNN",
                format_args!("{shapes:?}"),
            ));
        }
    };
    match (cell.kind(), old) {
        (CellKind::Rnn, _) => Ok(cell),
        _ if relu => {
            Err(Error::unsupported("the relu option", format_args!("it is for a plain RNN, and this cell is {cell}")))
        }
        (_, Some(version)) if !is_cudnn => Ok(cell.with_gate_activation(version.hard_sigmoid())),
        _ => Ok(cell),
    }
}
