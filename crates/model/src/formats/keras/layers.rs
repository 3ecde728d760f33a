//! Keras's layers, as nodes.

use recurra::Activation;

use super::builder::{Builder, Mask, Value};
use super::cell::CLASSES;
use super::store::{Store, Weights};
use super::topology::LayerConfig;
use super::version::Dialect;
use crate::formats::json::Field;
use crate::graph::element::Type;
use crate::graph::ir::{Id, Setting, ints};
use crate::graph::tensor::Tensor;
use crate::{Array, Error, Question, Result};

/// Layers that do nothing outside training.
const DROPOUTS: [&str; 5] = ["Dropout", "SpatialDropout1D", "GaussianDropout", "GaussianNoise", "AlphaDropout"];

/// Activations that are an operator with its default attributes.
const FUNCTIONS: [(&str, &str); 17] = [
    ("linear", "Identity"),
    ("elu", "Elu"),
    ("exponential", "Exp"),
    ("gelu", "Gelu"),
    ("hard_silu", "HardSwish"),
    ("hard_swish", "HardSwish"),
    ("log_softmax", "LogSoftmax"),
    ("mish", "Mish"),
    ("relu", "Relu"),
    ("selu", "Selu"),
    ("sigmoid", "Sigmoid"),
    ("silu", "Swish"),
    ("softmax", "Softmax"),
    ("softplus", "Softplus"),
    ("softsign", "Softsign"),
    ("swish", "Swish"),
    ("tanh", "Tanh"),
];

pub(super) struct Translator<'a> {
    pub(super) builder: Builder,
    pub(super) store: &'a Store,
    pub(super) dialect: Dialect,
    pub(super) questions: Vec<Question>,
    /// A flag that is set in a run in which some layer's output depends on the back end, if that is not known.
    pub(super) doubt: Option<Id>,
}

/// What a layer is called with.
pub(super) struct Arguments<'a> {
    /// The input, and then any initial states.
    pub(super) inputs: &'a [Value],
    /// One that was passed by name.
    pub(super) mask: Option<Value>,
    pub(super) scalar: Option<f64>,
    pub(super) is_training: bool,
}

impl Translator<'_> {
    /// Adds a question, unless one for the same option is there.
    pub(super) fn ask(&mut self, question: Question) {
        if self.questions.iter().all(|other| other.option != question.option) {
            self.questions.push(question);
        }
    }

    /// The mask that a call passes by name.
    pub(super) fn named_mask(&mut self, arguments: &Arguments) -> Option<Mask> {
        arguments.mask.as_ref().map(|mask| Mask { id: self.builder.cast(mask, Type::Bool), is_handed_on: false })
    }

    /// Adds a call of `layer`, with its `weights`. One that cannot run is [`Error::Unsupported`].
    pub(super) fn apply(
        &mut self,
        layer: &LayerConfig,
        weights: &Weights,
        arguments: &Arguments,
    ) -> Result<Vec<Value>> {
        let (class, config) = (layer.class, &layer.config);
        let refuse = |what: &str| Err(Error::unsupported(what, "it is not among the layers that run"));
        let x = arguments.inputs.first().ok_or_else(|| Error::missing("its input"))?;
        if layer.is_custom {
            return refuse(&format!("a custom {class}"));
        }
        if arguments.is_training && (DROPOUTS.contains(&class) || drops_in_training(config)) {
            return refuse(&format!("{class} called with training=True"));
        }
        if is_f64(config) && !DROPOUTS.contains(&class) {
            self.ask(Question::about_f64(format_args!("the {class} layer `{}`", layer.name)));
        }
        Ok(vec![match class {
            _ if matches!(class, "Bidirectional" | "RNN") || CLASSES.contains(&class) => {
                return self.recurrent(layer, &weights.paths, arguments);
            }
            _ if DROPOUTS.contains(&class) => x.clone(),
            "Sequential" | "Functional" | "Model" if arguments.mask.is_none() || arguments.inputs.len() == 1 => {
                return self.nested(layer, weights, arguments);
            }
            "TimeDistributed" => self.distributed(
                &LayerConfig::read(&config.require("layer")?)?,
                &self.store.wrapped(weights),
                arguments,
            )?,
            "Dense" => self.dense(config, &weights.paths, x)?,
            "Activation" => {
                let id = self.builder.cast(x, Type::Float);
                Value { id: self.activate(class, config, id)?, ty: Type::Float, ..x.clone() }
            }
            "Embedding" => self.embedding(config, &weights.paths, x)?,
            "Masking" => {
                let (id, value) = (
                    self.builder.cast(x, Type::Float),
                    config.get("mask_value").map_or(Ok(0.0), |value| value.number())?,
                );
                let differs = self.differs(&Value::floats(id, None), value);
                let mask = Mask { id: self.any(differs), is_handed_on: false };
                Value::floats(self.builder.keep(id, mask.id), x.shape.clone()).with_mask(Some(mask))
            }
            // Keras 3 spells a functional model's masks out with these two.
            "NotEqual" if arguments.scalar.is_some() => flags(self.differs(x, arguments.scalar.unwrap_or_default())),
            "Any"
                if config.get("axis").is_some_and(|axis| axis.last().number().is_ok_and(|axis| axis == -1.0))
                    && !config.flag("keepdims", false)? =>
            {
                let id = self.builder.cast(x, Type::Bool);
                flags(self.any(id))
            }
            _ => return refuse(class),
        }])
    }

    /// `layer` on each step, by making the steps rows.
    fn distributed(&mut self, layer: &LayerConfig, weights: &Weights, arguments: &Arguments) -> Result<Value> {
        let x = &arguments.inputs[0];
        let within = |error| match error {
            Error::Unsupported { what, reason } => Error::unsupported(format_args!("TimeDistributed({what})"), reason),
            other => other,
        };
        if matches!(layer.class, "Dense" | "Activation") || DROPOUTS.contains(&layer.class) {
            let named = self.named_mask(arguments);
            let mask = self.dialect.version.handed_on(x.mask, named);
            return Ok(self.apply(layer, weights, arguments).map_err(within)?.remove(0).with_mask(mask));
        }
        let masked = || {
            within(Error::unsupported(format_args!("{} with a mask", layer.class), "versions of Keras differ on it"))
        };
        if x.mask.is_some() || arguments.mask.is_some() {
            return Err(masked());
        }
        let builder = &mut self.builder;
        let sizes = [builder.index(-1), builder.node("Shape", &[x.id], &[("start", Setting::Int(2))])];
        let sizes = builder.concat(&sizes, 0);
        let shape = x.shape.as_ref().and_then(|shape| Some(shape.get(1..)?.to_vec()));
        let rows = Value { id: builder.node("Reshape", &[x.id, sizes], &[]), shape, ..x.clone() };
        let y = self
            .apply(layer, weights, &Arguments { inputs: &[rows], mask: None, ..*arguments })
            .map_err(within)?
            .remove(0);
        if y.mask.is_some() {
            return Err(masked());
        }

        let sizes = [(x.id, "end", 2), (y.id, "start", 1)]
            .map(|(id, bound, axis)| self.builder.node("Shape", &[id], &[(bound, Setting::Int(axis))]));
        let sizes = self.builder.concat(&sizes, 0);
        let shape = x.shape.as_ref().zip(y.shape).and_then(|(outer, inner)| Some([outer.get(..1)?, &inner].concat()));
        Ok(Value { id: self.builder.node("Reshape", &[y.id, sizes], &[]), shape, ..y })
    }

    fn dense(&mut self, config: &Field, weights: &[String], x: &Value) -> Result<Value> {
        let (units, count) = (config.require("units")?.size()?, 1 + usize::from(config.flag("use_bias", true)?));
        expect_count(weights, count)?;
        let kernel = self.matrix(&weights[0], units)?;
        let operands = [self.builder.cast(x, Type::Float), self.builder.weights(kernel)?];
        let mut id = self.builder.node("MatMul", &operands, &[]);
        if let Some(path) = weights.get(1) {
            let bias = self.store.read(path)?;
            bias.view().check_shape(format_args!("tensor `{path}`"), &[units])?;
            let bias = self.builder.weights(bias)?;
            id = self.builder.node("Add", &[id, bias], &[]);
        }
        Ok(Value::floats(self.activate("Dense", config, id)?, x.shape_ending(1, units)).with_mask(x.mask))
    }

    fn embedding(&mut self, config: &Field, weights: &[String], x: &Value) -> Result<Value> {
        let width = config.require("output_dim")?.size()?;
        expect_count(weights, 1)?;
        let table = self.matrix(&weights[0], width)?;
        let operands = [self.builder.weights(table)?, self.builder.cast(x, Type::I64)];
        let mask = config.flag("mask_zero", false)?.then(|| Mask { id: self.differs(x, 0.0), is_handed_on: false });
        Ok(Value::floats(self.builder.node("Gather", &operands, &[]), x.shape_ending(0, width)).with_mask(mask))
    }

    fn matrix(&self, path: &str, width: usize) -> Result<Array> {
        let matrix = self.store.read(path)?;
        matrix
            .view()
            .check_shape(format_args!("tensor `{path}`"), &[matrix.shape().first().copied().unwrap_or(0), width])?;
        Ok(matrix)
    }

    fn activate(&mut self, class: &str, config: &Field, x: Id) -> Result<Id> {
        let name = config.get("activation").map_or("linear", |name| name.text().unwrap_or("of its own"));
        let (operator, attributes) = match (name, self.dialect.version.hard_sigmoid()) {
            ("leaky_relu", _) => ("LeakyRelu", vec![("alpha", Setting::Float(0.2))]),
            ("relu6", _) => ("Clip", vec![("min", Setting::Float(0.0)), ("max", Setting::Float(6.0))]),
            ("hard_sigmoid", Activation::HardSigmoid { alpha, .. }) => {
                ("HardSigmoid", vec![("alpha", Setting::Float(alpha))])
            }
            _ => match FUNCTIONS.into_iter().find(|&(known, _)| known == name) {
                Some((_, operator)) => (operator, Vec::new()),
                None => {
                    return Err(Error::unsupported(
                        format_args!("{class} with the activation {name}"),
                        "no operator has it",
                    ));
                }
            },
        };
        Ok(self.builder.node(operator, &[x], &attributes))
    }

    pub(super) fn differs(&mut self, x: &Value, value: f64) -> Id {
        let operands = [self.builder.cast(x, Type::Float), self.builder.constant(Tensor::scalar(value as f32))];
        let equals = self.builder.node("Equal", &operands, &[]);
        self.builder.node("Not", &[equals], &[])
    }

    /// Of booleans, along the last axis.
    pub(super) fn any(&mut self, x: Id) -> Id {
        self.builder.node("ReduceMax", &[x], &[("axes", ints(&[-1])), ("keepdims", Setting::Int(0))])
    }
}

fn flags(id: Id) -> Value {
    Value { id, ty: Type::Bool, shape: None, mask: None }
}

/// Whether a layer, or one that it wraps, computes in `f64`. Its type is a name, or a policy that has one.
fn is_f64(config: &Field) -> bool {
    let name = config.get("dtype").map(|ty| ty.get("config").and_then(|policy| policy.get("name")).unwrap_or(ty));
    name.is_some_and(|name| matches!(name.text(), Ok("float64"))) || wrapped(config).any(|inner| is_f64(&inner))
}

/// The configurations of the layer or the cell that a layer wraps.
fn wrapped<'a>(config: &Field<'a>) -> impl Iterator<Item = Field<'a>> {
    ["layer", "cell"].into_iter().filter_map(|key| config.get(key)?.get("config"))
}

/// Whether a recurrent layer, or one that wraps it, has dropout.
fn drops_in_training(config: &Field) -> bool {
    let has = |key| config.get(key).is_some_and(|rate| rate.number().is_ok_and(|rate| rate > 0.0));
    has("dropout") || has("recurrent_dropout") || wrapped(config).any(|inner| drops_in_training(&inner))
}

pub(super) fn expect_count(weights: &[String], count: usize) -> Result<()> {
    if weights.len() == count {
        Ok(())
    } else {
        Err(Error::invalid("its weights", format_args!("{count} tensors"), weights.len()))
    }
}
