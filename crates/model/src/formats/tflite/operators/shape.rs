//! Operators that give shapes, change them, or join and pad tensors.

use super::{Builtin, one, same, several};
use crate::formats::tflite::call::Call;
use crate::graph::element::Type;
use crate::graph::ir::{Id, Setting, ints};
use crate::{Error, Result};

// The counts and the types among their options repeat those of their tensors.
pub(super) const OPERATORS: &[Builtin] = &[
    one("SHAPE", |call| Ok(call.cast(call.node("Shape", &call.all()?), call.result(0)?.ty()?))).options(55, 1),
    one("RANK", |call| Ok(call.cast(call.node("Size", &[call.node("Shape", &call.all()?)]), Type::I32))),
    one("RESHAPE", reshape).options(17, 1),
    one("SQUEEZE", |call| Ok(call.node_with("Squeeze", &call.all()?, &[("axes", ints(&call.listed_option(0)?))])))
        .options(30, 1),
    same("EXPAND_DIMS", "Unsqueeze"),
    one("TRANSPOSE", |call| Ok(call.transpose(call.input(0)?, &call.list(1, "permutation")?))),
    same("BROADCAST_TO", "Expand"),
    one("BROADCAST_ARGS", |call| {
        let both = call.all()?.into_iter().fold(call.float(0.0), |x, shape| call.node("Expand", &[x, shape]));
        Ok(call.cast(call.node("Shape", &[both]), call.result(0)?.ty()?))
    }),
    one("FILL", |call| Ok(call.node("Expand", &[call.input(1)?, call.input(0)?]))),
    one("ZEROS_LIKE", |call| {
        Ok(call.node("Expand", &[call.number(call.result(0)?.ty()?, 0), call.node("Shape", &call.all()?)]))
    }),
    same("RANGE", "Range"),
    same("TILE", "Tile"),
    one("CONCATENATION", |call| call.activate(call.concat(&call.all()?, call.options.int(0)?), 1)).options(10, 2),
    one("PACK", |call| {
        let axis = call.options.int(1)?;
        Ok(call.concat(&Vec::from_iter(call.all()?.into_iter().map(|x| call.unsqueeze(x, axis))), axis))
    })
    .options(59, 2),
    several("UNPACK", |call| {
        let axis = call.options.int(1)?;
        Ok(split(call, &[call.input(0)?], axis).into_iter().map(|part| call.squeeze(part, axis)).collect())
    })
    .options(64, 2),
    several("SPLIT", |call| Ok(split(call, &[call.input(1)?], call.axis(0)?))).options(35, 1),
    several("SPLIT_V", split_by_sizes).options(79, 1),
    one("PAD", pad),
    one("PADV2", pad),
    one("MIRROR_PAD", |call| {
        if call.options.byte(0)? != 0 {
            return Err(Error::unsupported("the mode SYMMETRIC", "it must be REFLECT"));
        }
        let inputs = [call.input(0)?, margins(call, call.input(1)?)];
        Ok(call.node_with("Pad", &inputs, &[("mode", Setting::Text("reflect".to_owned()))]))
    })
    .options(77, 1),
];

fn reshape(call: &Call) -> Result<Id> {
    let has_vector = call.info(1).is_ok_and(|shape| shape.shape.len() == 1 || shape.maker.is_some());
    let shape = match call.listed_option(0)?[..] {
        _ if has_vector => call.input(1)?,
        // That is how the first converter wrote a scalar.
        [0] => call.vector(&[]),
        ref sizes => call.vector(sizes),
    };
    Ok(call.reshape(call.input(0)?, &[shape]))
}

fn split(call: &Call, inputs: &[Id], axis: i64) -> Vec<Id> {
    call.several("Split", inputs, call.operator.outputs.len(), |node| node.with("axis", Setting::Int(axis)))
}

/// One size may be -1, for the rest.
fn split_by_sizes(call: &Call) -> Result<Vec<Id>> {
    let (x, sizes, axis, open) = (call.input(0)?, call.sizes(1)?, call.axis(2)?, call.vector(&[-1]));
    let others = call.node("Sub", &[call.node("ReduceSum", &[sizes]), open]);
    let rest = call.node("Sub", &[call.size(x, axis), others]);
    Ok(split(call, &[x, call.node("Where", &[call.node("Equal", &[sizes, open]), rest, sizes])], axis))
}

/// From a pair for each axis, to all the starts and then all the ends.
pub(super) fn margins(call: &Call, pairs: Id) -> Id {
    call.reshape(call.transpose(pairs, &[1, 0]), &[call.vector(&[-1])])
}

fn pad(call: &Call) -> Result<Id> {
    Ok(call.node("Pad", &[call.input(0)?, margins(call, call.input(1)?), call.optional(2)?]))
}
