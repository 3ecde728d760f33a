//! GuitarML's models: a PyTorch stack `rec`, a linear head `lin`, and an optional skip connection.

use recurra::{Activation, Cell, Spec};
use serde_json::Value;

use super::chain::{Chain, Linear};
use super::{FormatReader, Loaded, sample_rate};
use crate::formats::json::Field;
use crate::formats::state_dict::{StateDict, Tensor};
use crate::{LoadOptions, Result};

pub(super) const FORMAT: FormatReader<Value> = FormatReader { name: "guitarml", recognises, load };

/// The rate at which GuitarML's Proteus runs every file.
const USUAL_RATE: f64 = 44_100.0;

fn recognises(document: &Value) -> bool {
    document.get("model_data").is_some()
}

fn load(document: &Value, options: &LoadOptions) -> Result<Loaded> {
    options.allow_only(&[], "a GuitarML model")?;
    let root = Field::root(document);
    let config = root.require("model_data")?;
    let spec = read_spec(&config)?;

    let mut tensors = StateDict::new(root.require("state_dict")?.members()?);
    tensors.compute_parametrized("rec")?;
    let mut chain = Chain::new(spec.input_size(), 1.0)?;
    chain.recurrent(tensors.take_stack("rec", &spec)?);
    add_head(&mut chain, &mut tensors, &config)?;
    tensors.expect_empty("the model that `model_data` describes")?;

    let skip = config.get("skip").map_or(Ok(0), |skip| skip.count())?;
    let sample_rate = sample_rate::find(&config).or_else(|| sample_rate::find(&root));
    Loaded::amp(chain.finish(("`model_data.skip`", skip), 1.0)?, sample_rate.or(Some(USUAL_RATE)), Vec::new())
}

fn read_spec(config: &Field) -> Result<Spec> {
    // The trainer calls its recurrent network "SimpleRNN" whatever the cell. It also has convolutional ones.
    if let Some(model) = config.get("model")
        && model.text()? != "SimpleRNN"
    {
        return Err(model.invalid("\"SimpleRNN\""));
    }
    let unit_type = config.require("unit_type")?;
    let cell = match unit_type.text()? {
        "LSTM" => Cell::lstm(),
        "GRU" => Cell::gru_lbr(),
        _ => return Err(unit_type.invalid("\"LSTM\" or \"GRU\"")),
    };
    let spec = Spec::new(cell, config.require("input_size")?.size()?, config.require("hidden_size")?.size()?);
    Ok(spec.with_layers(config.get("num_layers").map_or(Ok(1), |layers| layers.size())?))
}

fn add_head(chain: &mut Chain, tensors: &mut StateDict<impl Tensor>, config: &Field) -> Result<()> {
    let outputs = config.get("output_size").map_or(Ok(1), |size| size.size())?;
    let weight = tensors.take("lin.weight", &[outputs, chain.width])?;
    let has_bias = match config.get("bias_fl") {
        Some(flag) => flag.count()? != 0,
        None => tensors.contains("lin.bias"),
    };
    let bias = has_bias.then(|| tensors.take("lin.bias", &[outputs])).transpose()?;
    chain.dense(&Linear { outputs, weights: &weight, bias: bias.as_deref(), activation: Activation::Identity })
}
