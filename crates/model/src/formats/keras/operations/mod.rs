//! The operations that a functional model records between its layers.
//!
//! Keras 3 has a class for each of `keras.ops`. Keras 2 names one of TensorFlow's functions in a `TFOpLambda`, or
//! before 2.4 one of its graph's nodes in a `TensorFlowOpLayer`. All three are looked up by one name, in snake case.

mod arguments;
mod arranging;
mod indexing;
mod numeric;

use self::arguments::Operation;
use super::call::{Call, refusal};
use super::layers::activation;
use super::topology::LayerConfig;
use super::value::Value;
use super::weights::snake_case;
use crate::{Error, Result};

/// How an operation is translated. The first three name the graph's operator.
#[derive(Clone, Copy)]
enum Form {
    Map(&'static str),
    Zip(&'static str),
    Reduce(&'static str),
    /// A formula of one operand, or of two.
    Unary(fn(&Value) -> Value),
    Binary(fn(&Value, &Value) -> Value),
    /// It is given its first operand, and reads its other arguments itself.
    General(fn(&Operation, &Value) -> Result<Value>),
    Several(fn(&Operation) -> Result<Vec<Value>>),
}

/// The names of one operation, with spaces between them.
type Table = &'static [(&'static str, Form)];

const WRAPPERS: [&str; 5] =
    ["TFOpLambda", "SlicingOpLambda", "TensorFlowOpLayer", "InstanceMethod", "InstanceProperty"];

fn find(name: &str) -> Option<Form> {
    let mut all = [numeric::OPERATIONS, arranging::OPERATIONS, indexing::OPERATIONS].into_iter().flatten();
    all.find(|(names, _)| names.split(' ').any(|known| known == name)).map(|&(_, form)| form)
}

/// Some layers look like operations in an `.h5` file. `is_layer` says whether one has this class.
pub(super) fn is_operation(layer: &LayerConfig, is_layer: bool) -> bool {
    let name = snake_case(layer.class);
    WRAPPERS.contains(&layer.class) || layer.is_operation && !layer.is_custom && (!is_layer || find(&name).is_some())
}

/// A mask passes only through a cast that changes nothing, which gives the same tensor back.
pub(super) fn apply(call: &Call) -> Result<Vec<Value>> {
    let config = call.config();
    let given =
        config.get("function").or_else(|| config.get("node_def")?.get("op")).map(|name| name.text()).transpose()?;
    let full = given.unwrap_or(call.layer.class);
    let (name, operation) = (snake_case(full.rsplit('.').next().unwrap_or(full)), Operation::new(call)?);
    let results = run(&name, &operation).and_then(|results| operation.expect_all_read().map(|()| results));
    let results = results.map_err(|error| match error {
        Error::Unsupported { what, .. } if what.is_empty() => refusal(format_args!("operation {full}")),
        Error::Unsupported { what, .. } => refusal(format_args!("operation {full} with {what}")),
        other => other,
    });
    Ok(results?
        .into_iter()
        .map(|result| if numeric::CASTS.split(' ').any(|cast| cast == name) { result } else { result.with_mask(None) })
        .collect())
}

fn run(name: &str, operation: &Operation) -> Result<Vec<Value>> {
    let second = || operation.operand(1, &["y", "x2", "b", "x"]);
    let Some(form) = find(name) else {
        let activated = activation::named(name, &operation.first()?, operation.call.version())?;
        return activated.map(|result| vec![result]).ok_or_else(|| refusal(""));
    };
    Ok(vec![match form {
        Form::Map(operator) => operation.first()?.map(operator),
        Form::Zip(operator) => operation.first()?.zip(operator, second()?),
        Form::Reduce(operator) => numeric::reduce(operation, &operation.first()?, operator)?,
        Form::Unary(formula) => formula(&operation.first()?),
        Form::Binary(formula) => formula(&operation.first()?, &second()?),
        Form::General(translate) => translate(operation, &operation.first()?)?,
        Form::Several(translate) => return translate(operation),
    }])
}
