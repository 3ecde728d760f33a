//! `recurra inspect`: describes a model.

use std::fmt::Display;
use std::path::PathBuf;

use anyhow::{Context, Result};
use recurra::Direction;
use recurra_model::{Dim, Error, Framing, LayerInfo, Model, Port};
use serde_json::{Value, json};

use crate::loading::{self, Loading, MODEL_HELP};
use crate::options::DataType;
use crate::run::frames;
use crate::terminal;

const EXAMPLES: &str = "\
Examples:
  recurra inspect model.onnx
  recurra inspect checkpoint.safetensors --prefix encoder.lstm --json";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[arg(help = MODEL_HELP)]
    model: PathBuf,

    /// Print one JSON object
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    loading: Loading,

    #[command(flatten)]
    dtype: DataType,
}

pub fn execute(args: &Args) -> Result<()> {
    let (model, questions) = match Model::examine(&args.model, &args.loading.options()?) {
        Err(Error::SeveralStacks { prefixes, .. }) => return list_stacks(args, &prefixes),
        result => loading::report(&args.model, result, &args.dtype)?,
    };
    let model = args.dtype.convert(&model)?;
    let needs = Vec::from_iter(questions.into_iter().map(|question| loading::with_flags(question.text)));
    if args.json { terminal::print_json(&model_json(&model, &needs)) } else { terminal::print(summary(&model, &needs)) }
}

/// Describes each stack of a file of weights. One that does not load is a warning, unless none does.
fn list_stacks(args: &Args, prefixes: &[String]) -> Result<()> {
    let (mut format, mut layers) = (None, Vec::new());
    for prefix in prefixes {
        match Model::examine(&args.model, &args.loading.options()?.with_prefix(prefix)) {
            Ok((model, _)) => {
                layers.extend(args.dtype.convert(&model)?.layers());
                format = Some(model.format().to_owned());
            }
            Err(error) => terminal::warn(loading::with_flags(format!("cannot load `{prefix}`: {error}"))),
        }
    }
    let format = format.with_context(|| format!("cannot load any stack of {}", args.model.display()))?;
    if args.json {
        let layers = Value::from_iter(layers.iter().map(layer_json));
        return terminal::print_json(&json!({ "format": format, "stacks": prefixes, "layers": layers }));
    }
    let count = format!("stacks: {}; pick one with --prefix NAME", prefixes.len());
    terminal::print([format!("format: {format}"), count].into_iter().chain(section("layers", &layers)))
}

/// `needs` says what must be stated before the model runs.
fn summary(model: &Model, needs: &[String]) -> Vec<String> {
    let mut lines = vec![format!("format: {}", model.format()), format!("parameters: {}", parameters(model))];
    lines.push(format!("type: {}", model.dtype()));
    lines.extend(model.sample_rate().map(|rate| format!("sample rate: {rate} Hz")));
    lines.extend(model.framing().map(|framing| format!("frames: {}", frames::describe(framing))));
    lines.extend(section("inputs", model.inputs()));
    lines.extend(section("outputs", model.outputs()));
    if model.is_stateful() {
        lines.extend(section("state", &model.states()));
    }
    lines.extend(section("layers", &model.layers()));
    if !model.unsupported().is_empty() {
        lines.extend(section("unsupported", &model.unsupported()));
    }
    if !needs.is_empty() {
        lines.extend(section("before it runs", needs));
    }
    lines
}

fn section(title: &str, items: &[impl Display]) -> impl Iterator<Item = String> {
    [format!("{title}:")].into_iter().chain(items.iter().map(|item| format!("  {item}")))
}

fn parameters(model: &Model) -> usize {
    model.layers().iter().map(LayerInfo::parameters).fold(0, usize::saturating_add)
}

fn model_json(model: &Model, needs: &[String]) -> Value {
    json!({
        "format": model.format(),
        "parameters": parameters(model),
        "dtype": model.dtype(),
        "sample_rate": model.sample_rate(),
        "frames": model.framing().map(framing_json),
        "inputs": Value::from_iter(model.inputs().iter().map(port_json)),
        "outputs": Value::from_iter(model.outputs().iter().map(port_json)),
        "state": Value::from_iter(model.states().iter().map(port_json)),
        "layers": Value::from_iter(model.layers().iter().map(layer_json)),
        "unsupported": model.unsupported(),
        "needs": needs,
        "warnings": model.warnings(),
    })
}

fn framing_json(framing: &Framing) -> Value {
    json!({
        "window": framing.window(),
        "hop": framing.hop(),
        "padding": framing.is_padded(),
        "delay": framing.delay(),
        "feedback": Value::from_iter(framing.feedback().iter().map(|(output, input)| json!({ "output": output, "input": input }))),
        "constants": Value::from_iter(framing.constants().iter().cloned()),
    })
}

fn port_json(port: &Port) -> Value {
    let size = |dim: &Dim| if let Dim::Fixed(size) = dim { json!(size) } else { json!(dim.to_string()) };
    json!({
        "name": port.name(),
        "type": port.element_type().to_string(),
        "shape": port.shape().map(|shape| Value::from_iter(shape.iter().map(size))),
        "required": port.is_required(),
    })
}

fn layer_json(layer: &LayerInfo) -> Value {
    let direction = layer.direction().map(|direction| match direction {
        Direction::Forward => "forward",
        Direction::Reverse => "reverse",
        _ => "bidirectional",
    });
    json!({
        "name": layer.name(),
        "kind": layer.kind(),
        "input_size": layer.input_size(),
        "output_size": layer.output_size(),
        "hidden_size": layer.hidden_size(),
        "direction": direction,
        "parameters": layer.parameters(),
        "kernel": layer.kernel(),
    })
}
