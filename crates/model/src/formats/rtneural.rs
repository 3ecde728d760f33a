//! RTNeural's JSON: a list of layers with their weights in Keras's layout. AIDA-X adds a skip connection and gains.

use recurra::{Activation, Cell, Convention, Rnn, Role, Spec, Weights};
use serde_json::Value;

use super::chain::{Chain, Linear};
use super::{FormatReader, Loaded, sample_rate};
use crate::array::swap_axes;
use crate::formats::json::Field;
use crate::recurrent::Recurrent;
use crate::{Error, LoadOptions, Result};

pub(super) const FORMAT: FormatReader<Value> = FormatReader { name: "rtneural", recognises, load };

const ACTIVATIONS: [(&str, Activation); 6] = [
    ("", Activation::Identity),
    ("linear", Activation::Identity),
    ("tanh", Activation::Tanh),
    ("sigmoid", Activation::Sigmoid),
    ("relu", Activation::Relu),
    ("elu", Activation::Elu { alpha: 1.0 }),
];

/// The keys of a layer that are read, or only describe it.
const KEYS: &[&str] = &[
    "type",
    "name",
    "activation",
    "shape",
    "weights",
    "kernel_size",
    "dilation",
    "groups",
    "strides",
    "padding",
    "recurrent_activation",
    "go_backwards",
    "return_sequences",
];

fn recognises(document: &Value) -> bool {
    document.get("in_shape").is_some() || document.get("layers").is_some_and(Value::is_array)
}

fn load(document: &Value, options: &LoadOptions) -> Result<Loaded> {
    options.allow_only(&[], "an RTNeural model")?;
    let root = Field::root(document);
    let input_size = root.require("in_shape")?.last().size()?;
    let layers = root.require("layers")?;
    let (mut chain, mut warnings) = (Chain::new(input_size, read_gain(&root, "in_gain")?)?, Vec::new());
    layers.items()?.iter().try_for_each(|layer| add_layer(&mut chain, layer, &mut warnings))?;
    // Only weights can back up `in_shape`, from which buffers are sized.
    if !chain.has_weights() {
        return Err(Error::invalid(layers, "at least one layer with weights", "none"));
    }
    let skip = root.get("in_skip").map_or(Ok(0), |skip| skip.count())?;
    Loaded::amp(chain.finish(("`in_skip`", skip), read_gain(&root, "out_gain")?)?, sample_rate::find(&root), warnings)
}

/// Turns decibels into a factor.
fn read_gain(root: &Field, key: &str) -> Result<f32> {
    let Some(decibels) = root.get(key) else { return Ok(1.0) };
    let gain = 10_f64.powf(decibels.number()? / 20.0) as f32;
    if gain.is_finite() { Ok(gain) } else { Err(decibels.invalid("decibels whose gain fits a 32-bit float")) }
}

fn add_layer(chain: &mut Chain, layer: &Field, warnings: &mut Vec<String>) -> Result<()> {
    let kind = layer.require("type")?.text()?;
    warnings.extend(layer.unknown_keys(KEYS)?);
    let outputs = || layer.require("shape")?.last().size();
    let activation = layer.get("activation");
    let name = activation.as_ref().map_or(Ok(""), Field::text)?;
    let elementwise = || activation.as_ref().map_or(Ok(("", Activation::Identity)), read_activation);
    match kind {
        "lstm" | "gru" => {
            if !matches!(name, "" | "tanh") {
                warnings.push(format!("{layer} asks for `{name}`, but runs with tanh, as in RTNeural"));
            }
            chain.recurrent(read_recurrent(layer, kind, [chain.width, outputs()?])?);
            return Ok(());
        }
        "dense" | "time-distributed-dense" => add_dense(chain, layer, outputs()?, elementwise()?.1)?,
        "conv1d" => add_conv(chain, layer, outputs()?, elementwise()?.1)?,
        "activation" => match elementwise()? {
            (_, Activation::Identity) => {}
            (name, function) => chain.activation(name, function)?,
        },
        _ => {
            let known = "the types are `lstm`, `gru`, `dense`, `time-distributed-dense`, `conv1d` and `activation`";
            return Err(Error::unsupported(format_args!("{layer}, of type `{kind}`,"), known));
        }
    }
    if name == "softmax" {
        chain.softmax();
    }
    Ok(())
}

/// The part of an activation that acts on each value alone. Softmax has none, and becomes a layer of its own.
fn read_activation(field: &Field) -> Result<(&'static str, Activation)> {
    let name = Some(field.text()?).filter(|&name| name != "softmax").unwrap_or_default();
    let known = ACTIVATIONS.into_iter().find(|&(known, _)| known == name);
    known.ok_or_else(|| field.invalid(r#""tanh", "sigmoid", "relu", "elu", "softmax", "linear" or """#))
}

fn read_recurrent(layer: &Field, kind: &str, [inputs, hidden]: [usize; 2]) -> Result<Recurrent> {
    if let Some(gate) = layer.get("recurrent_activation")
        && gate.text()? != "sigmoid"
    {
        return Err(gate.invalid("\"sigmoid\""));
    }
    for (key, expected) in [("go_backwards", false), ("return_sequences", true)] {
        if let Some(flag) = layer.get(key)
            && (flag.count()? != 0) != expected
        {
            return Err(flag.invalid(expected));
        }
    }
    let ([input, recurrent], bias) = split_weights(layer)?;
    // Keras's `reset_after`, its default, shows only in the bias having two rows.
    let (cell, bias_rows): (_, &[usize]) = match kind {
        "lstm" => (Cell::lstm(), &[]),
        _ if bias.as_ref().is_some_and(|bias| bias.shape().len() == 1) => (Cell::gru(), &[]),
        _ => (Cell::gru_lbr(), &[2]),
    };
    let columns = cell.kind().gates() * hidden;
    let mut weights = Weights::new(Convention::Keras)
        .with(Role::Input, input.floats_shaped(&[inputs, columns])?)
        .with(Role::Recurrent, recurrent.floats_shaped(&[hidden, columns])?);
    let mut biases = 0;
    if let Some(bias) = bias {
        let bias = bias.floats_shaped(&[bias_rows, &[columns]].concat())?;
        biases = bias.len();
        weights = weights.with(Role::Bias, bias);
    }
    Ok(Recurrent::new(Rnn::new(&Spec::new(cell, inputs, hidden), &weights)?, biases))
}

fn add_dense(chain: &mut Chain, layer: &Field, outputs: usize, activation: Activation) -> Result<()> {
    let ([kernel], bias) = split_weights(layer)?;
    let kernel = outputs_first(&kernel.floats_shaped(&[chain.width, outputs])?, outputs);
    let bias = bias.map(|bias| bias.floats_shaped(&[outputs])).transpose()?;
    chain.dense(&Linear { outputs, weights: &kernel, bias: bias.as_deref(), activation })
}

fn add_conv(chain: &mut Chain, layer: &Field, outputs: usize, activation: Activation) -> Result<()> {
    for option in ["groups", "strides"].into_iter().filter_map(|key| layer.get(key)) {
        if option.last().size()? != 1 {
            return Err(option.last().invalid(1));
        }
    }
    if let Some(padding) = layer.get("padding")
        && padding.text()? != "causal"
    {
        return Err(padding.invalid("\"causal\""));
    }
    let taps = layer.require("kernel_size")?.last().size()?;
    let dilation = layer.get("dilation").map_or(Ok(1), |dilation| dilation.last().size())?;
    let ([kernel], bias) = split_weights(layer)?;
    let kernel = outputs_first(&kernel.floats_shaped(&[taps, chain.width, outputs])?, outputs);
    let bias = bias.map(|bias| bias.floats_shaped(&[outputs])).transpose()?;
    chain.conv(&Linear { outputs, weights: &kernel, bias: bias.as_deref(), activation }, taps, dilation)
}

/// A layer's `N` kernels, and the bias that follows them unless it was built without one.
fn split_weights<'a, const N: usize>(layer: &Field<'a>) -> Result<([Field<'a>; N], Option<Field<'a>>)> {
    let weights = layer.require("weights")?;
    let mut items = weights.items()?;
    let bias = if items.len() == N + 1 { items.pop().filter(|bias| !bias.is_null()) } else { None };
    let wrong_count = |_| weights.invalid(format_args!("a list of {} tensors, or of {N} without a bias", N + 1));
    Ok((items.try_into().map_err(wrong_count)?, bias))
}

/// Keras keeps the outputs on a kernel's last axis, and the engine on its first.
fn outputs_first(kernel: &[f32], outputs: usize) -> Vec<f32> {
    let mut transposed = vec![0.0; kernel.len()];
    swap_axes(kernel, [kernel.len() / outputs, outputs, 1], &mut transposed);
    transposed
}
