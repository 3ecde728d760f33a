//! The layers that join several tensors.
//!
//! In Keras 2, a step of their result is masked if any input's is, and from 3.0 to 3.3 never. From 3.4 it is masked
//! only if all are, and a product or an extreme leaves the masked inputs out.

use super::masks;
use super::normalization::{FUZZ, to_unit_length};
use crate::formats::keras::call::Call;
use crate::formats::keras::literal::{integer, integers};
use crate::formats::keras::value::{Mask, Value, contract};
use crate::formats::keras::version::Version;
use crate::graph::element::Type;
use crate::{Error, Result};

/// The flags of each input, and whether the version joins them by "or".
fn flags(call: &Call) -> (Vec<Option<Value>>, bool) {
    let flags = Vec::from_iter(masks(call).into_iter().map(|mask| mask.map(|mask| *mask.flags)));
    let is_lenient = flags.iter().any(Option::is_some) && call.version_for_mask() >= Version(3, 4);
    (flags.into_iter().map(|flags| flags.filter(|_| call.version().masks_through_lists())).collect(), is_lenient)
}

fn joined(flags: &[Option<Value>], is_lenient: bool) -> Option<Mask> {
    let all = match is_lenient {
        true => flags.iter().cloned().collect::<Option<Vec<_>>>()?.into_iter().reduce(|a, b| a | b),
        false => flags.iter().flatten().cloned().reduce(|a, b| a & b),
    };
    all.as_ref().map(Mask::new)
}

pub(super) fn pointwise(call: &Call) -> Result<Vec<Value>> {
    call.input()?;
    // An input of fewer axes gets new ones after its rows.
    let rank = call
        .inputs
        .iter()
        .map(|input| input.rank().ok())
        .collect::<Option<Vec<_>>>()
        .and_then(|all| all.into_iter().max());
    let inputs = call.inputs.iter().map(|input| rank.map_or(Ok(input.clone()), |rank| input.widened(1, rank)));
    let (inputs, (flags, is_lenient)) = (inputs.collect::<Result<Vec<_>>>()?, flags(call));
    let (class, mask) = (call.layer.class, joined(&flags, is_lenient));
    let (operator, neutral) = match class {
        "Multiply" => ("Mul", Some(1.0)),
        "Maximum" => ("Max", Some(f32::NEG_INFINITY)),
        "Minimum" => ("Min", Some(f32::INFINITY)),
        "Subtract" => ("Sub", None),
        _ => ("Add", None),
    };
    let fold = |terms: &[Value]| terms[1..].iter().fold(terms[0].clone(), |result, term| result.zip(operator, term));
    let result = match neutral.filter(|_| is_lenient) {
        None if class == "Average" => fold(&inputs) / inputs.len() as f32,
        None => fold(&inputs),
        Some(neutral) => {
            let term = |(x, flags): (&Value, &Option<Value>)| match flags {
                Some(flags) => Ok(flags.expand_dims(-1)?.select(x, neutral)),
                None => Ok(x.clone()),
            };
            let result = fold(&inputs.iter().zip(&flags).map(term).collect::<Result<Vec<_>>>()?);
            // Where all are masked, a product is zero and an extreme is the first input.
            let rest = if class == "Multiply" { call.graph().scalar(0.0) } else { inputs[0].clone() };
            mask.as_ref()
                .map_or(Ok(result.clone()), |mask| mask.flags.expand_dims(-1).map(|any| any.select(&result, rest)))?
        }
    };
    Ok(vec![result.with_mask(mask)])
}

pub(super) fn concatenate(call: &Call) -> Result<Vec<Value>> {
    let (axis, (flags, is_lenient)) = (call.config().get("axis").map_or(Ok(-1), |axis| integer(&axis))?, flags(call));
    let result = Value::concat(call.inputs, axis)?;
    if axis == -1 || flags.iter().all(Option::is_none) || result.axis(axis)? + 1 == result.rank()? {
        return Ok(vec![result.with_mask(joined(&flags, is_lenient))]);
    }
    let filled = |(x, flags): (&Value, Option<Value>)| match flags {
        Some(flags) => Ok(flags),
        None => Ok(x.graph.integer(1).cast(Type::Bool).broadcast_like(&x.pick(-1, 0)?)),
    };
    let parts = call.inputs.iter().zip(flags).map(filled).collect::<Result<Vec<_>>>()?;
    let mask = Mask::new(&Value::concat(&parts, result.axis(axis)? as i64)?);
    Ok(vec![result.with_mask(Some(mask))])
}

/// The products along one axis of each input, for each row. The result has the other axes of both, and at least two.
pub(super) fn dot(call: &Call) -> Result<Vec<Value>> {
    let (field, inputs) = (call.config().require("axes")?, call.inputs);
    let ([_, _], &[first, .., second] | &[first @ second]) = (inputs, &integers(&field)?[..]) else {
        return Err(Error::invalid("its inputs and axes", "two of each", inputs.len()));
    };
    let (mut operands, mut terms) = (Vec::new(), Vec::new());
    for ((x, axis), letters) in inputs.iter().zip([first, second]).zip(['a'..='h', 'i'..='p']) {
        let (least, summed) = (if call.version().is_legacy() { 1e-12 } else { FUZZ * FUZZ }, x.axis(axis)?);
        operands.push(if call.config().flag("normalize", false)? {
            to_unit_length(x, &[axis], least)?
        } else {
            x.clone()
        });
        terms.push(String::from_iter(
            (1..x.rank()?).zip(letters).map(|(own, letter)| if own == summed { 'y' } else { letter }),
        ));
    }
    let kept = terms.concat().replace('y', "");
    Ok(vec![contract(&format!("z{},z{}->z{kept}", terms[0], terms[1]), &operands)?.widened(1, 2)?])
}
