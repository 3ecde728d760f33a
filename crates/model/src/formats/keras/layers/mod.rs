//! Keras's layers. A new one is a function and a line in [`LAYERS`].

pub(super) mod activation;
mod attention;
pub(super) mod convolution;
mod dense;
mod distributed;
mod merging;
pub(super) mod normalization;
mod pooling;
mod reshaping;

use super::call::{Call, refusal};
use super::literal::{class, items, type_name};
use super::value::{Mask, Value};
use super::{model, operations, recurrent};
use crate::formats::json::Field;
use crate::{Error, Question, Result};

/// Layers that do nothing outside training.
const DROPOUTS: &str = "AlphaDropout Dropout GaussianDropout GaussianNoise SpatialDropoutND";
const AUGMENTATIONS: &str = "RandomBrightness RandomContrast RandomFlip RandomRotation RandomTranslation RandomZoom";

/// How a class is translated, and what becomes of its input's mask.
#[derive(Clone, Copy)]
enum Form {
    KeepsMask(fn(&Call, &Value) -> Result<Value>),
    DropsMask(fn(&Call, &Value) -> Result<Value>),
    /// It slides a window over so many axes of an image, and drops the mask.
    Spatial(fn(&Call, &Value, usize) -> Result<Value>),
    /// It sees to the masks itself, and may take and give several tensors.
    General(fn(&Call) -> Result<Vec<Value>>),
}

use Form::{DropsMask, General, KeepsMask, Spatial};

/// `ND` stands for `1D`, `2D` and `3D`.
const LAYERS: &[(&str, Form)] = &[
    (DROPOUTS, KeepsMask(|_, x| Ok(x.clone()))),
    (AUGMENTATIONS, DropsMask(|_, x| Ok(x.floats()))),
    ("ActivityRegularization Identity", KeepsMask(|_, x| Ok(x.clone()))),
    ("Sequential Functional Model", General(model::nested)),
    ("TimeDistributed", General(distributed::time_distributed)),
    ("LSTM GRU SimpleRNN CuDNNLSTM CuDNNGRU ConvLSTMND RNN Bidirectional", General(recurrent::apply)),
    ("LSTMCell GRUCell SimpleRNNCell", General(recurrent::step)),
    ("Dense", KeepsMask(dense::dense)),
    ("EinsumDense", DropsMask(dense::einsum)),
    ("Embedding", General(dense::embedding)),
    ("Masking", General(dense::masking)),
    ("Activation", KeepsMask(|call, x| activation::configured(call, "activation", x))),
    ("ELU LeakyReLU ReLU ThresholdedReLU", KeepsMask(|call, x| activation::layer(call.layer.class, call.config(), x))),
    ("PReLU", KeepsMask(activation::prelu)),
    ("Softmax", KeepsMask(activation::softmax_layer)),
    ("ConvND ConvolutionND", Spatial(convolution::plain)),
    ("ConvNDTranspose", Spatial(convolution::transposed)),
    ("DepthwiseConvND", Spatial(convolution::depthwise)),
    ("SeparableConvND", Spatial(convolution::separable)),
    ("AveragePoolingND", Spatial(|call, x, rank| pooling::windows(call, x, rank, "AveragePool"))),
    ("MaxPoolingND", Spatial(|call, x, rank| pooling::windows(call, x, rank, "MaxPool"))),
    ("AdaptiveAveragePoolingND", Spatial(|call, x, rank| pooling::adaptive(call, x, rank, "ReduceMean"))),
    ("AdaptiveMaxPoolingND", Spatial(|call, x, rank| pooling::adaptive(call, x, rank, "ReduceMax"))),
    ("GlobalAveragePoolingND", Spatial(pooling::global_average)),
    ("GlobalMaxPoolingND", Spatial(|call, x, rank| pooling::global(call, x, rank, "ReduceMax"))),
    ("CroppingND", Spatial(reshaping::crop)),
    ("UpSamplingND", Spatial(reshaping::upsample)),
    ("ZeroPaddingND", Spatial(reshaping::pad)),
    ("Flatten", DropsMask(reshaping::flatten)),
    ("Permute", DropsMask(reshaping::permute)),
    ("RepeatVector", DropsMask(reshaping::repeat)),
    ("Reshape", DropsMask(reshaping::reshape)),
    ("BatchNormalization BatchNormalizationV1 SyncBatchNormalization", KeepsMask(normalization::batch)),
    ("GroupNormalization", KeepsMask(normalization::group)),
    ("LayerNormalization", KeepsMask(normalization::layer)),
    ("RMSNormalization", DropsMask(normalization::root_mean_square)),
    ("UnitNormalization", KeepsMask(normalization::unit)),
    ("Normalization", General(normalization::adapted)),
    ("Rescaling", General(normalization::rescaling)),
    ("Add Average Maximum Minimum Multiply Subtract", General(merging::pointwise)),
    ("Concatenate", General(merging::concatenate)),
    ("Dot", General(merging::dot)),
    ("Attention AdditiveAttention", General(attention::dense)),
    ("MultiHeadAttention", General(attention::multi_head)),
];

/// People wrote layers of these names before Keras had them, and an `.h5` file does not say whose a class is. Keras's
/// own has this key in its configuration.
const HALLMARKS: [(&str, &str); 6] = [
    ("AdditiveAttention", "use_scale"),
    ("Attention", "use_scale"),
    ("GroupNormalization", "groups"),
    ("LayerNormalization", "axis"),
    ("MultiHeadAttention", "key_dim"),
    ("RMSNormalization", "axis"),
];

/// A class as [`LAYERS`] has it, and its spatial axes.
pub(super) fn family(class: &str) -> (String, usize) {
    let found = (1..=3).find(|rank| class.contains(&format!("{rank}D")));
    found.map_or((class.to_owned(), 0), |rank| (class.replace(&format!("{rank}D"), "ND"), rank))
}

fn is_among(classes: &str, class: &str) -> bool {
    classes.split(' ').any(|known| known == class)
}

/// Adds a call of a layer. One that cannot run is [`Error::Unsupported`].
pub(super) fn apply(call: &Call) -> Result<Vec<Value>> {
    let (layer, config, (family, rank)) = (call.layer, call.config(), family(call.layer.class));
    let (class, name) = (layer.class, layer.name);
    if class == "Lambda" {
        return Err(refusal(format_args!("Lambda layer `{name}`")));
    }
    let form = LAYERS.iter().find(|(classes, _)| is_among(classes, &family)).map(|&(_, form)| form);
    if operations::is_operation(layer, form.is_some()) {
        return operations::apply(call);
    }
    if layer.is_custom || HALLMARKS.iter().any(|&(own, key)| own == class && config.get(key).is_none()) {
        return Err(refusal(format_args!("custom {class} layer `{name}`")));
    }
    let is_dropout = is_among(DROPOUTS, &family);
    let differs_in_training = is_dropout || is_among(AUGMENTATIONS, class) || class.contains("BatchNormalization");
    if call.flag("training")? && (differs_in_training || drops_in_training(config)) {
        return Err(refusal(format_args!("{class} called with training=True")));
    }
    if let Some(what) = foreign_weights(call) {
        return Err(refusal(format_args!("{class} with {what}")));
    }
    if is_f64(config) && !is_dropout {
        call.model.ask(Question::about_f64(format_args!("the {class} layer `{name}`")));
    }
    let results = match form.ok_or_else(|| refusal(format_args!("{class} layer `{name}`")))? {
        KeepsMask(layer) => call.input().and_then(|x| Ok(vec![layer(call, x)?.with_mask(x.mask.clone())])),
        DropsMask(layer) => call.input().and_then(|x| Ok(vec![layer(call, x)?.with_mask(None)])),
        Spatial(layer) => {
            call.input().and_then(|x| Ok(vec![layer(call, &x.of_rank(rank + 2)?, rank)?.with_mask(None)]))
        }
        General(layer) => layer(call),
    };
    results.map_err(|error| match error {
        Error::Unsupported { what, reason } if !what.contains(class) => {
            Error::unsupported(format_args!("{class} with {what}"), reason)
        }
        other => other,
    })
}

/// The mask of each input. A list that is passed by name has one for each.
pub(super) fn masks(call: &Call) -> Vec<Option<Mask>> {
    let named = call.arguments.keyword("mask").and_then(|masks| items(&masks)).unwrap_or_default();
    let mask = |(index, input): (usize, &Value)| {
        let given = named.get(index).and_then(|mask| call.tensor(mask)).or(call.mask.filter(|_| index == 0));
        given.map(Mask::new).or_else(|| input.mask.clone())
    };
    call.inputs.iter().enumerate().map(mask).collect()
}

/// What gives a layer other tensors than its class has.
fn foreign_weights(call: &Call) -> Option<&'static str> {
    let policy = call.config().get("dtype");
    if policy.is_some_and(|policy| {
        class(&policy).is_some_and(|class| class.contains("Quantized"))
            || type_name(&policy).is_some_and(|name| name.contains("_from_"))
    }) {
        Some("quantised weights")
    } else if call.config().get("lora_rank").is_some() && call.weights.paths.iter().any(|path| path.contains("lora_")) {
        Some("LoRA weights that are not merged")
    } else {
        call.config()
            .get("activation")
            .and_then(|layer| (class(&layer) == Some("PReLU")).then_some("the activation PReLU"))
    }
}

/// Whether a layer, or one that it wraps, computes in `f64`.
fn is_f64(config: &Field) -> bool {
    config.get("dtype").is_some_and(|ty| type_name(&ty) == Some("float64"))
        || wrapped(config).any(|inner| is_f64(&inner))
}

/// The configurations of the layer or the cells that a layer wraps.
fn wrapped<'a>(config: &Field<'a>) -> impl Iterator<Item = Field<'a>> {
    let cells = config.get("cells").and_then(|cells| items(&cells)).unwrap_or_default();
    let entries = Vec::from_iter(["layer", "cell"].into_iter().filter_map(|key| config.get(key)).chain(cells));
    entries.into_iter().filter_map(|entry| entry.get("config"))
}

/// Whether a recurrent or an attention layer, or one that wraps it, has dropout.
fn drops_in_training(config: &Field) -> bool {
    let has = |key| config.get(key).is_some_and(|rate| rate.number().is_ok_and(|rate| rate > 0.0));
    has("dropout") || has("recurrent_dropout") || wrapped(config).any(|inner| drops_in_training(&inner))
}
