//! Weights without an architecture. Their shapes tell a recurrent layer's cell, and the user states the rest.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};

use super::store::{Store, join};
use super::version::Version;
use super::weights::Weights;
use super::{File, layer_alone, topology};
use crate::error::{abridged_list, quoted_list};
use crate::formats::Loaded;
use crate::{Error, LoadOptions, Question, Result};

/// The options of a layer that change its results, and that its weights do not show.
const OPTIONS: [&str; 6] =
    ["activation", "recurrent_activation", "reset_after", "go_backwards", "return_sequences", "merge_mode"];

/// The paths of each direction's tensors.
type Sides = Vec<Vec<String>>;

/// Runs one recurrent layer. `is_subclass` says that the file is of a model whose structure is code.
pub(super) fn load(file: &File, options: &LoadOptions, is_subclass: bool) -> Result<Loaded> {
    let layers = layers(&file.store)?;
    let advice = match is_subclass {
        true => "export the model to ONNX to run it whole",
        false => "run it whole by putting the JSON from `model.to_json()` beside it, or in the `architecture` option",
    };
    let (name, sides) = match (&options.prefix, layers.first_key_value()) {
        (_, None) => {
            let found = abridged_list(Vec::from_iter(file.store.paths()).into_iter());
            return Err(Error::invalid("HDF5 file", "a Keras model, or the weights of a recurrent layer", found));
        }
        (Some(name), _) => layers.get_key_value(name).ok_or_else(|| {
            Error::invalid("prefix", format_args!("one of {}", quoted_list(layers.keys())), format_args!("`{name}`"))
        })?,
        (None, Some(only)) if layers.len() == 1 => only,
        _ => return Err(Error::SeveralStacks { prefixes: layers.into_keys().collect(), advice }),
    };
    let stated = parse(options.keras_options.as_deref().unwrap_or_default())?;
    let config =
        configure(file, name, sides, &stated).map_err(|error| error.within(format_args!("the layer `{name}`")))?;
    let whole = file.translate(&topology(&config)?, &Weights::of_one_layer(sides.concat()))?;
    if let Some(what) = whole.unsupported().pop() {
        return Err(Error::unsupported(what, "no cell has it"));
    }
    // A stack gives every step in the input's order, with its directions side by side.
    let as_stack = [("go_backwards", json!(false)), ("return_sequences", json!(true)), ("merge_mode", json!("concat"))];
    let mut loaded = match as_stack.iter().all(|(key, value)| stated.get(*key).is_none_or(|found| found == value)) {
        true if whole.network.rnns().len() == 1 => layer_alone(&whole, name)?,
        _ => whole,
    };

    let (others, mut beside) = (file.store.unread(), file.store.layer_groups()?);
    beside.retain(|group| !sides[0][0].starts_with(&join(group, "")) && !is_inert(group));
    let reason = match (is_subclass, others.is_empty(), beside.is_empty()) {
        (true, ..) => Some("the model is a subclass, whose structure is Python code".to_owned()),
        (_, false, _) => {
            Some(format!("the model has weights outside the layer `{name}` ({})", abridged_list(others.iter())))
        }
        (.., false) => Some(format!("the model has layers besides `{name}` ({})", abridged_list(beside.iter()))),
        _ => None,
    };
    if let Some(reason) = reason.filter(|_| options.prefix.is_none()) {
        loaded.questions.push(Question::about_prefix(format_args!("{reason}; {advice}"), name));
    }
    if options.keras_options.is_none() {
        let text = format_args!(
            "the file holds only weights, and does not say how `{name}` was built; {advice}, or for that layer alone set \
             the `keras_options` option to `defaults`, or to those that differ, as in `activation=relu,go_backwards=true`"
        );
        loaded.questions.push(Question::new("keras_options", text));
    }
    if !file.dialect.is_version_known && stated.values().any(|value| value == "hard_sigmoid") {
        let text = "the slope of `hard_sigmoid` differs between Keras 2 and 3, and the file does not say which saved it; \
                    set the `keras_version` option, as in 2.15 or 3.10";
        loaded.questions.push(Question::new("keras_version", text));
    }
    Ok(loaded)
}

/// Whether a layer's group is that of an input or of dropout, which change nothing.
fn is_inert(group: &str) -> bool {
    let name = group.rsplit('/').next().unwrap_or(group);
    name.starts_with("input") || name.contains("dropout") || name.starts_with("gaussian_noise")
}

/// Reads options such as `activation='relu', go_backwards=True`.
fn parse(text: &str) -> Result<Map<String, Value>> {
    let option = |item: &str| {
        let (key, value) = item.split_once('=').filter(|(key, _)| OPTIONS.contains(&key.trim())).ok_or_else(|| {
            let expected = format_args!("`defaults`, or NAME=VALUE for any of {}", quoted_list(OPTIONS));
            Error::invalid("the `keras_options` option", expected, format_args!("`{item}`"))
        })?;
        let value = match value.trim().trim_matches(['\'', '"']).to_ascii_lowercase().as_str() {
            "true" => json!(true),
            "false" => json!(false),
            "none" if key.trim().ends_with("activation") => json!("linear"),
            name => json!(name),
        };
        Ok((key.trim().to_owned(), value))
    };
    text.split(',').map(str::trim).filter(|item| !matches!(*item, "" | "defaults")).map(option).collect()
}

/// The architecture of a model that is this layer alone.
fn configure(file: &File, name: &str, sides: &Sides, stated: &Map<String, Value>) -> Result<Value> {
    let mut layers =
        sides.iter().map(|paths| infer(&file.store, paths, file.dialect.version)).collect::<Result<Vec<_>>>()?;
    let mut wrapper = json!({"merge_mode": "concat"});
    for (key, value) in stated {
        let configs =
            layers.iter_mut().map(|layer| &mut layer["config"]).chain((sides.len() > 1).then_some(&mut wrapper));
        if configs.filter_map(|config| config.get_mut(key)).map(|old| *old = value.clone()).count() == 0 {
            return Err(Error::invalid("its options", "those that its class has", format_args!("`{key}`")));
        }
    }
    let features = file.store.shape(&sides[0][0])?.first().copied();
    let mut layer = match &layers[..] {
        [forward, backward] => {
            (wrapper["layer"], wrapper["backward_layer"]) = (forward.clone(), backward.clone());
            json!({"class_name": "Bidirectional", "config": wrapper})
        }
        _ => layers.remove(0),
    };
    layer["config"]["name"] = json!(name);
    let input = json!({"class_name": "InputLayer", "config": {"name": "", "batch_shape": [null, null, features]}});
    let mut nodes = [input, layer];
    (nodes[0]["inbound_nodes"], nodes[1]["inbound_nodes"]) = (json!([]), json!([[["", 0, 0]]]));
    let ends =
        json!({"layers": nodes, "input_layers": {"input": ["", 0, 0]}, "output_layers": {"output": [name, 0, 0]}});
    Ok(json!({"class_name": "Functional", "config": ends}))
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

/// The layer that has these weights, with the defaults of its `version`.
fn infer(store: &Store, paths: &[String], version: Version) -> Result<Value> {
    let shapes = paths.iter().map(|path| store.shape(path)).collect::<Result<Vec<_>>>()?;
    let (hidden, width) =
        if let Some(&[hidden @ (1..), width]) = shapes.get(1).map(Vec::as_slice) { (hidden, width) } else { (1, 0) };
    let class = match width / hidden {
        1 => "SimpleRNN",
        3 => "GRU",
        4 => "LSTM",
        _ => {
            let expected = "those of an LSTM, a GRU or a SimpleRNN";
            return Err(Error::invalid("its weights", expected, format_args!("{shapes:?}")));
        }
    };
    // cuDNN's layers have two biases in one vector, and smooth gates.
    let (bias, is_cudnn) = (shapes.get(2), shapes.get(2).is_some_and(|bias| *bias == [width.saturating_mul(2)]));
    let mut config = json!({
        "name": class,
        "units": hidden,
        "use_bias": bias.is_some(),
        "activation": "tanh",
        "go_backwards": false,
        "return_sequences": true,
    });
    if class != "SimpleRNN" {
        let is_hard = version.has_old_defaults() && !is_cudnn;
        config["recurrent_activation"] = json!(if is_hard { "hard_sigmoid" } else { "sigmoid" });
    }
    if class == "GRU" {
        config["reset_after"] = json!(bias.map_or(!version.has_old_defaults(), |bias| *bias != [width]));
    }
    Ok(json!({"class_name": class, "config": config}))
}
