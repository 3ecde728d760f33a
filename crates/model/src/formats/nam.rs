//! Neural Amp Modeler's `.nam` files of the LSTM architecture.
//!
//! All the weights are in one flat list. Each layer has a `[4H, I + H]` matrix that acts on `[x; h]`, with the gates
//! in PyTorch's order, then a bias of `4H`, then a trained initial `h` and `c`. The head's `H` weights and its bias
//! come last.

use recurra::{Activation, Cell, Convention, Rnn, Role, Spec, State, Weights};
use serde_json::Value;

use super::chain::{Chain, Linear};
use super::{FormatReader, Loaded, sample_rate};
use crate::formats::json::Field;
use crate::recurrent::Recurrent;
use crate::{Error, LoadOptions, Result};

pub(super) const FORMAT: FormatReader<Value> = FormatReader { name: "nam", recognises, load };

const GATES: usize = 4;
/// The rate at which its own player runs a file that has none.
const USUAL_RATE: f64 = 48_000.0;

fn recognises(document: &Value) -> bool {
    document.get("architecture").is_some() && (document.get("config").is_some() || document.get("weights").is_some())
}

fn load(document: &Value, options: &LoadOptions) -> Result<Loaded> {
    options.allow_only(&[], "a NAM model")?;
    let root = Field::root(document);
    root.get("version").map_or(Ok(()), |version| check_version(&version))?;
    let architecture = root.require("architecture")?.text()?;
    if architecture != "LSTM" {
        return Err(Error::unsupported(format_args!("NAM architecture `{architecture}`"), "only `LSTM` is recurrent"));
    }
    let config = root.require("config")?;
    let size = |key| config.require(key)?.size();
    let spec = Spec::new(Cell::lstm(), size("input_size")?, size("hidden_size")?).with_layers(size("num_layers")?);

    let values = read_weights(&root.require("weights")?, &spec)?;
    let (stack, head) = values.split_at(values.len() - spec.hidden_size() - 1);
    let (weight, bias) = head.split_at(spec.hidden_size());
    let mut chain = Chain::new(spec.input_size(), 1.0)?;
    chain.recurrent(read_stack(&spec, stack)?);
    chain.dense(&Linear { outputs: 1, weights: weight, bias: Some(bias), activation: Activation::Identity })?;
    let warning = config.unknown_keys(&["input_size", "hidden_size", "num_layers", "in_channels", "out_channels"])?;
    Loaded::amp(chain.finish(("", 0), 1.0)?, sample_rate::find(&root).or(Some(USUAL_RATE)), Vec::from_iter(warning))
}

/// Other versions lay their weights out in other ways, and its own player refuses them.
fn check_version(version: &Field) -> Result<()> {
    let text = version.text()?;
    match Vec::from_iter(text.split('.').map(str::parse::<u32>))[..] {
        [Ok(0), Ok(5..=7), Ok(_)] => Ok(()),
        _ => {
            let reason = "Neural Amp Modeler's own player takes only 0.5.0 to 0.7; export the model again";
            Err(Error::unsupported(format_args!("version `{text}` of the NAM format"), reason))
        }
    }
}

/// Reads the list, and checks that it is exactly as long as the sizes need.
fn read_weights(weights: &Field, spec: &Spec) -> Result<Vec<f32>> {
    // The sizes are only a claim so far, and their product may not fit a `usize`.
    let [inputs, hidden, layers] = [spec.input_size(), spec.hidden_size(), spec.layers()].map(|size| size as u128);
    let layer = |inputs| GATES as u128 * hidden * (inputs + hidden + 1) + 2 * hidden;
    let expected = layer(inputs) + (layers - 1) * layer(hidden) + hidden + 1;
    match weights.shape()[..] {
        [len] if len as u128 == expected => weights.floats_shaped(&[len]),
        _ => Err(weights.invalid(format_args!(
            "a flat list of {expected} for input_size {inputs}, hidden_size {hidden} and num_layers {layers}"
        ))),
    }
}

fn read_stack(spec: &Spec, mut values: &[f32]) -> Result<Recurrent> {
    let hidden_size = spec.hidden_size();
    let mut take = |len| values.split_off(..len).expect("the length of the list was checked");
    let mut weights = Weights::new(Convention::PyTorch);
    let (mut hidden, mut cell) = (Vec::new(), Vec::new());
    for layer in 0..spec.layers() {
        let inputs = if layer == 0 { spec.input_size() } else { hidden_size };
        let rows = take(GATES * hidden_size * (inputs + hidden_size)).chunks_exact(inputs + hidden_size);
        let (input, recurrent): (Vec<_>, Vec<_>) = rows.map(|row| row.split_at(inputs)).unzip();
        weights = weights
            .with(Role::Input, input.concat())
            .with(Role::Recurrent, recurrent.concat())
            .with(Role::Bias, take(GATES * hidden_size));
        hidden.extend_from_slice(take(hidden_size));
        cell.extend_from_slice(take(hidden_size));
    }
    let initial = State::from_parts(spec, 1, hidden, cell)?;
    Ok(Recurrent::new(Rnn::new(spec, &weights)?, GATES * hidden_size).with_initial_state(initial))
}
