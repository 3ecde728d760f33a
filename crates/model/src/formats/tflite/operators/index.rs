//! Operators that read or write at places which a tensor names.

use super::{Builtin, one, same};
use crate::formats::tflite::call::Call;
use crate::graph::element::Type;
use crate::graph::ir::{Id, Setting};
use crate::{Error, Result};

pub(super) const OPERATORS: &[Builtin] = &[
    one("GATHER", gather).options(23, 2),
    same("GATHER_ND", "GatherND"),
    one("EMBEDDING_LOOKUP", |call| Ok(call.node("Gather", &[call.weights(1)?, call.input(0)?]))),
    one("SCATTER_ND", |call| {
        let [indices, updates, shape] = call.inputs()?;
        let zeros = call.node("Expand", &[call.number(call.result(0)?.ty()?, 0), shape]);
        Ok(call.node_with("ScatterND", &[zeros, indices, updates], &[("reduction", Setting::Text("add".to_owned()))]))
    }),
    one("ONE_HOT", one_hot).options(61, 1),
    one("WHERE", |call| Ok(call.transpose(call.node("NonZero", &call.all()?), &[1, 0]))),
    one("REVERSE_SEQUENCE", |call| {
        let [time, batch] = [call.options.int(0)?, call.options.int(1)?].map(Setting::Int);
        Ok(call.node_with("ReverseSequence", &call.all()?, &[("time_axis", time), ("batch_axis", batch)]))
    })
    .options(87, 2),
];

fn gather(call: &Call) -> Result<Id> {
    let ([x, indices], axis, batch) = (call.inputs()?, call.options.int(0)?, call.options.int(1)?);
    if batch == 0 {
        return Ok(call.along("Gather", &[x, indices], axis));
    }
    let place =
        |axis: i64, input| call.info(input).map(|own| if axis < 0 { axis + own.shape.len() as i64 } else { axis });
    match (place(axis, 0)?, place(batch, 1)?) {
        (axis @ 0.., batch) if axis == batch => {
            Ok(call.node_with("GatherND", &[x, call.unsqueeze(indices, -1)], &[("batch_dims", Setting::Int(batch))]))
        }
        _ => Err(Error::unsupported(format_args!("`batch_dims` of {batch} with axis {axis}"), "the two must be equal")),
    }
}

/// A negative index is in no class, where ONNX would count it from the end.
fn one_hot(call: &Call) -> Result<Id> {
    let (indices, depth, on, off) = (call.sizes(0)?, call.sizes(1)?, call.input(2)?, call.input(3)?);
    let indices = call.node("Where", &[call.node("Less", &[indices, call.number(Type::I64, 0)]), depth, indices]);
    let values = call.concat(&[off, on].map(|value| call.reshape(value, &[call.vector(&[1])])), 0);
    Ok(call.along("OneHot", &[indices, depth, values], call.options.int(0)?))
}
