//! Activations: by name, and as layers.

use recurra::Activation;

use crate::formats::json::Field;
use crate::formats::keras::call::{Call, refusal};
use crate::formats::keras::literal::{class, integers, number};
use crate::formats::keras::topology::{LayerConfig, is_of_keras};
use crate::formats::keras::value::Value;
use crate::formats::keras::version::Version;
use crate::graph::element::Type;
use crate::graph::ir::Setting;
use crate::{Question, Result};

/// What Keras gives a masked score.
const VERY_NEGATIVE: f32 = -1e9;

/// Activations that are an operator with its default attributes.
const OPERATORS: [(&str, &str); 15] = [
    ("celu", "Celu"),
    ("elu", "Elu"),
    ("exponential", "Exp"),
    ("gelu", "Gelu"),
    ("hard_silu", "HardSwish"),
    ("hard_swish", "HardSwish"),
    ("mish", "Mish"),
    ("relu", "Relu"),
    ("selu", "Selu"),
    ("sigmoid", "Sigmoid"),
    ("silu", "Swish"),
    ("softplus", "Softplus"),
    ("softsign", "Softsign"),
    ("swish", "Swish"),
    ("tanh", "Tanh"),
];

/// The name of the function that a member of a configuration gives, unless it is a layer or the user's own.
pub(crate) fn name<'a>(config: &Field<'a>, key: &str) -> Option<&'a str> {
    let Some(field) = config.get(key) else { return Some("linear") };
    let is_standard = field.get("module").is_some_and(|module| module.text().is_ok_and(is_of_keras));
    field.get("config").filter(|_| is_standard && class(&field) == Some("function")).unwrap_or(field).text().ok()
}

/// Whether the layer's activation takes each value alone.
pub(super) fn is_pointwise(call: &Call) -> bool {
    name(call.config(), "activation").is_some_and(|name| !name.contains("max") && name != "glu")
}

/// The function that a member of the layer's configuration gives.
pub(super) fn configured(call: &Call, key: &str, x: &Value) -> Result<Value> {
    of_member(call.config(), key, x, call.version())
}

pub(crate) fn of_member(config: &Field, key: &str, x: &Value, version: Version) -> Result<Value> {
    if let Some(name) = name(config, key) {
        return named(name, x, version)?.ok_or_else(|| refusal(format_args!("the activation {name}")));
    }
    let inner = LayerConfig::read(&config.require(key)?).ok().filter(|inner| !inner.is_custom);
    let inner = inner.ok_or_else(|| refusal("an activation of its own"))?;
    match inner.class {
        "Activation" => of_member(&inner.config, "activation", x, version),
        class => layer(class, &inner.config, x),
    }
}

/// The function of this name, with its default parameters, if there is one.
pub(crate) fn named(name: &str, x: &Value, version: Version) -> Result<Option<Value>> {
    let x = &x.floats();
    Ok(Some(match (name, version.hard_sigmoid()) {
        ("linear", _) => x.clone(),
        ("softmax" | "softmax_v2", _) => softmax(x, &[-1])?,
        ("log_softmax" | "log_softmax_v2", _) => x.map("LogSoftmax"),
        ("leaky_relu", _) => with_alpha(x, "LeakyRelu", 0.2),
        ("hard_sigmoid", Activation::HardSigmoid { alpha, .. }) => with_alpha(x, "HardSigmoid", alpha),
        ("sparse_sigmoid", _) => with_alpha(x, "HardSigmoid", 0.5),
        ("relu6", _) => x.clip(0.0, 6.0),
        ("hard_tanh", _) => x.clip(-1.0, 1.0),
        ("log_sigmoid", _) => x.map("Neg").map("Softplus").map("Neg"),
        ("tanh_shrink", _) => x - x.map("Tanh"),
        ("soft_shrink", _) => x - x.clip(-0.5, 0.5),
        ("hard_shrink", _) => x.map("Abs").compare("Greater", 0.5).select(x, 0.0),
        ("squareplus", _) => (x + (x * x + 4.0).map("Sqrt")) * 0.5,
        ("sparse_plus", _) => {
            let rise = (x + 1.0).map("Relu");
            x.compare("Less", 1.0).select(&rise * &rise * 0.25, x)
        }
        ("glu", _) => {
            let half = x.size(-1)? / 2;
            x.part(-1, 0, half)? * x.part(-1, half, half)?.map("Sigmoid")
        }
        _ => match OPERATORS.into_iter().find(|&(known, _)| known == name) {
            Some((_, operator)) => x.map(operator),
            None => return Ok(None),
        },
    }))
}

pub(crate) fn with_alpha(x: &Value, operator: &str, alpha: f32) -> Value {
    x.floats().node(operator, &[], &[("alpha", Setting::Float(alpha))])
}

/// A layer that has no weights.
pub(super) fn layer(class: &str, config: &Field, x: &Value) -> Result<Value> {
    let given = |names: &[&str]| names.iter().find_map(|name| config.get(name)).map(|field| number(&field)).transpose();
    Ok(match class {
        "ELU" => with_alpha(x, "Elu", given(&["alpha"])?.unwrap_or(1.0)),
        "LeakyReLU" => with_alpha(x, "LeakyRelu", given(&["negative_slope", "alpha"])?.unwrap_or(0.3)),
        "ThresholdedReLU" => with_alpha(x, "ThresholdedRelu", given(&["theta"])?.unwrap_or(1.0)),
        "Softmax" => softmax(x, &axes(config)?)?,
        "ReLU" => {
            let (slope, threshold) =
                (given(&["negative_slope"])?.unwrap_or(0.0), given(&["threshold"])?.unwrap_or(0.0));
            let above = if threshold == 0.0 { x.map("Relu") } else { with_alpha(x, "ThresholdedRelu", threshold) };
            let above = given(&["max_value"])?.map_or(above.clone(), |most| above.clip(0.0, most));
            if slope == 0.0 { above } else { above + (x - threshold).zip("Min", 0.0) * slope }
        }
        _ => return Err(refusal(format_args!("the activation {class}"))),
    })
}

pub(super) fn prelu(call: &Call, x: &Value) -> Result<Value> {
    let [slope] = call.tensors()?;
    Ok(x.floats().zip("PRelu", slope))
}

fn axes(config: &Field) -> Result<Vec<i64>> {
    config.get("axis").map_or(Ok(vec![-1]), |axes| integers(&axes))
}

pub(crate) fn softmax(x: &Value, axes: &[i64]) -> Result<Value> {
    let x = x.floats();
    Ok(match axes {
        &[axis] => x.node("Softmax", &[], &[("axis", Setting::Int(axis))]),
        _ => (&x - x.reduce("ReduceLogSumExp", axes, true)?).map("Exp"),
    })
}

/// How a version keeps masked scores out of a softmax. They differ only where all the scores are masked.
#[derive(Clone, Copy)]
pub(super) struct Masking {
    /// Whether it replaces them by a very negative number, and does not add that.
    pub(super) replaces: bool,
    /// Whether it then makes their weights zero.
    pub(super) clears: bool,
}

impl Masking {
    /// That of a `Softmax` layer. In Keras 2 a `robust` one replaces.
    pub(super) fn of_layer(version: Version, is_robust: bool) -> Self {
        Self { replaces: is_robust || version >= Version(3, 13), clears: version >= Version(3, 10) }
    }

    pub(super) fn softmax(self, x: &Value, axes: &[i64], mask: &Value) -> Result<Value> {
        let flags = if mask.ty == Type::Bool { mask.clone() } else { mask.compare("Greater", 0.5) };
        let scores =
            if self.replaces { flags.select(x, VERY_NEGATIVE) } else { x - (mask.floats() - 1.0) * VERY_NEGATIVE };
        let weights = softmax(&scores, axes)?;
        Ok(if self.clears { flags.select(weights, 0.0) } else { weights })
    }
}

pub(super) fn softmax_layer(call: &Call, x: &Value) -> Result<Value> {
    let axes = axes(call.config())?;
    // It has taken a mask since TensorFlow 2.4, whose Keras has the number of 2.3's. There, one of fewer axes would
    // fail.
    let own = x.mask.as_ref().map(|mask| &*mask.flags).filter(|flags| match call.version() {
        Version(2, ..4) => false,
        Version(2, 4) => flags.rank().ok() == x.rank().ok(),
        _ => true,
    });
    if own.is_some() && call.mask.is_none() && call.version() == Version(2, 4) {
        let text = "a `Softmax` layer applies its input's mask in TensorFlow 2.4 and not in 2.3, and both save as Keras 2.4; \
                    set the `keras_version` option to 2.3-tf or 2.5";
        call.model.ask(Question::new("keras_version", text));
    }
    match call.mask.or(own) {
        Some(mask) => Masking::of_layer(call.version_for_mask(), call.config().flag("robust_masking", false)?)
            .softmax(x, &axes, mask),
        None => softmax(x, &axes),
    }
}
