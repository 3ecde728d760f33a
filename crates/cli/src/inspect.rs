//! `recurra inspect`: describes a model.

use std::fmt::Display;
use std::path::PathBuf;

use anyhow::Result;
use recurra::Direction;
use recurra_model::{Dim, LayerInfo, Model, Port};
use serde_json::{Value, json};

use crate::options::{Backend, Loading, MODEL_HELP};
use crate::terminal;

const EXAMPLES: &str = "\
Examples:
  recurra inspect amp.nam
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
    backend: Backend,
}

pub fn execute(args: &Args) -> Result<()> {
    args.backend.check()?;
    let model = args.backend.convert(&args.loading.open(&args.model)?)?;
    if args.json { terminal::print_json(&model_json(&model)) } else { terminal::print(summary(&model)) }
}

fn summary(model: &Model) -> Vec<String> {
    let mut lines = vec![format!("format: {}", model.format()), format!("parameters: {}", parameters(model))];
    lines.push(format!("type: {}", model.precision()));
    lines.extend(model.sample_rate().map(|rate| format!("sample rate: {rate} Hz")));
    lines.extend(section("inputs", model.inputs()));
    lines.extend(section("outputs", model.outputs()));
    lines.extend(section("layers", &model.layers()));
    lines
}

fn section(title: &str, items: &[impl Display]) -> impl Iterator<Item = String> {
    [format!("{title}:")].into_iter().chain(items.iter().map(|item| format!("  {item}")))
}

fn parameters(model: &Model) -> usize {
    model.layers().iter().map(LayerInfo::parameters).fold(0, usize::saturating_add)
}

fn model_json(model: &Model) -> Value {
    json!({
        "format": model.format(),
        "parameters": parameters(model),
        "dtype": model.precision().name(),
        "sample_rate": model.sample_rate(),
        "inputs": Value::from_iter(model.inputs().iter().map(port_json)),
        "outputs": Value::from_iter(model.outputs().iter().map(port_json)),
        "layers": Value::from_iter(model.layers().iter().map(layer_json)),
        "warnings": model.warnings(),
    })
}

fn port_json(port: &Port) -> Value {
    let size = |dim: &Dim| if let Dim::Fixed(size) = dim { json!(size) } else { json!(dim.to_string()) };
    json!({
        "name": port.name(),
        "type": port.element_type().to_string(),
        "shape": Value::from_iter(port.shape().iter().map(size)),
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
        "kind": layer.kind(),
        "input_size": layer.input_size(),
        "output_size": layer.output_size(),
        "hidden_size": layer.hidden_size(),
        "direction": direction,
        "parameters": layer.parameters(),
        "kernel": layer.kernel(),
    })
}
