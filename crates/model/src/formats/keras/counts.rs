//! How many tensors a layer has. The legacy layout lists those of a nested model with names that may not be its
//! layers'.

use super::layers::family;
use super::literal::items;
use super::topology::LayerConfig;

/// Those that are trained, and the others. A model lists all of the first kind, and then all of the second.
pub(super) type Counts = [usize; 2];

/// A class that is not known counts as having none.
pub(super) fn of(layer: &LayerConfig) -> Counts {
    let flag = |key: &str, default| usize::from(layer.config.flag(key, default).unwrap_or(default));
    let has = |key: &str| usize::from(layer.config.get(key).is_some());
    let (bias, parameters) = (flag("use_bias", true), flag("scale", true) + flag("center", true));
    let is_concat = layer.config.get("score_mode").is_some_and(|mode| matches!(mode.text(), Ok("concat")));
    let [trained, others] = match &family(layer.class.trim_end_matches("Cell")).0[..] {
        "Embedding" | "PReLU" | "RMSNormalization" => [1, 0],
        "Dense" | "ConvND" | "ConvNDTranspose" | "DepthwiseConvND" => [1 + bias, 0],
        "SeparableConvND" | "LSTM" | "GRU" | "SimpleRNN" | "CuDNNLSTM" | "CuDNNGRU" | "ConvLSTMND" => [2 + bias, 0],
        "EinsumDense" => [1 + has("bias_axes"), 0],
        "LayerNormalization" if flag("rms_scaling", false) == 1 => [1, 0],
        "LayerNormalization" | "GroupNormalization" => [parameters, 0],
        "BatchNormalization" | "BatchNormalizationV1" => [parameters, 2],
        "Normalization" => [0, 3 - 3 * has("mean")],
        "Attention" | "AdditiveAttention" => [flag("use_scale", false) + usize::from(is_concat), 0],
        "MultiHeadAttention" => [(4 + flag("use_gate", false)) * (1 + bias), 0],
        "Bidirectional" if has("backward_layer") == 0 => of_all(&parts(layer)).map(|count| 2 * count),
        _ => of_all(&parts(layer)),
    };
    if flag("trainable", true) == 1 { [trained, others] } else { [0, trained + others] }
}

fn of_all(layers: &[LayerConfig]) -> Counts {
    layers.iter().map(of).fold([0; 2], |all, own| [all[0] + own[0], all[1] + own[1]])
}

/// The layers or the cells that it is made of.
fn parts<'a>(layer: &LayerConfig<'a>) -> Vec<LayerConfig<'a>> {
    let config = &layer.config;
    let listed = ["layers", "cells"].into_iter().filter_map(|key| config.get(key)).chain([config.clone()]);
    let single = ["layer", "backward_layer", "cell"].into_iter().filter_map(|key| config.get(key));
    let entries = listed.filter_map(|list| items(&list)).flatten().chain(single);
    entries.filter_map(|entry| LayerConfig::read(&entry).ok()).collect()
}
