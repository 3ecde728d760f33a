//! Lists of tensors. A plan knows their lengths, so they are only views until they are joined.

use super::{ANY, NodeCall, Operator, of_values};
use crate::graph::ir::required;
use crate::graph::tensor::{Tensor, position, size, sizes};
use crate::graph::trace::{Planner, Value};
use crate::{Error, Result};

/// The items of one sequence, and then those of another.
pub(crate) const JOIN: &str = "recurra.JoinSequences";

pub(super) const OPERATORS: &[Operator] = &[
    of_values("SequenceEmpty", 0, "dtype", |_, _| Ok(sequence(Vec::new()))),
    of_values("SequenceConstruct", ANY, "", |_, call| Ok(sequence(call.all()?.iter().map(alone).collect()))),
    of_values("SequenceLength", 1, "", |_, call| Ok(vec![Value::Tensor(Tensor::scalar(len(runs(call, 0)?) as i64))])),
    of_values("SequenceAt", 2, "", |planner, call| {
        let item = match (runs(call, 0)?, call.input(1)?) {
            ([run], index) if index.len() == 1 => {
                let index = planner.reshape(index, &[])?;
                planner.take(run, 0, &index)?
            }
            (runs, index) => split(runs, position("its position", planner.int(index)?, len(runs))?)[1][0].entry(0),
        };
        Ok(vec![Value::Tensor(item)])
    }),
    of_values("SequenceInsert", 3, "", |planner, call| {
        let (runs, item) = (runs(call, 0)?, call.input(1)?);
        let place = match call.optional(2).map(|place| planner.int(place)).transpose()? {
            Some(place) if place != len(runs) as i64 => position("its position", place, len(runs))?,
            _ => len(runs),
        };
        let [before, after] = split(runs, place);
        Ok(sequence([before, vec![alone(item)], after].concat()))
    }),
    of_values("SequenceErase", 2, "", |planner, call| {
        let (runs, place) = (runs(call, 0)?, call.optional(1).map_or(Ok(-1), |place| planner.int(place))?);
        let [before, rest] = split(runs, position("its position", place, len(runs))?);
        let [_, after] = split(&rest, 1);
        Ok(sequence([before, after].concat()))
    }),
    of_values("SequenceMap", ANY, "", map),
    of_values("SplitToSequence", 2, "axis keepdims", split_tensor),
    of_values("ConcatFromSequence", 1, "axis new_axis", concat),
    of_values(JOIN, 2, "", |_, call| Ok(sequence([runs(call, 0)?, runs(call, 1)?].concat()))),
];

fn sequence(runs: Vec<Tensor>) -> Vec<Value> {
    vec![Value::Sequence(runs)]
}

fn runs<'a>(call: &'a NodeCall, index: usize) -> Result<&'a [Tensor]> {
    match call.inputs.get(index) {
        Some(Value::Sequence(runs)) => Ok(runs),
        _ => Err(Error::invalid(format_args!("input {index}"), "a sequence", "none")),
    }
}

/// A run of one item.
fn alone(item: &Tensor) -> Tensor {
    item.led_by(1, 0)
}

fn len(runs: &[Tensor]) -> usize {
    runs.iter().map(|run| run.shape[0]).sum()
}

/// The runs of the first `count` items, and those of the others.
fn split(runs: &[Tensor], mut count: usize) -> [Vec<Tensor>; 2] {
    let mut parts = [Vec::new(), Vec::new()];
    for run in runs {
        let (size, taken) = (run.shape[0], count.min(run.shape[0]));
        parts[0].extend((taken > 0).then(|| run.slice(0, 0, taken, 1)));
        parts[1].extend((taken < size).then(|| run.slice(0, taken, size - taken, 1)));
        count -= taken;
    }
    parts
}

fn split_tensor(planner: &mut Planner, call: &NodeCall) -> Result<Vec<Value>> {
    let (x, axis) = (call.input(0)?, call.axis(0)?);
    let whole = x.shape[axis];
    // Each has a number of parts, and their size. Without a list, only the last part may be smaller.
    let groups = match call.optional(1) {
        Some(parts) if parts.rank() > 0 => {
            let parts = sizes("the size of a part", &planner.ints(parts)?)?;
            Vec::from_iter(parts.chunk_by(|a, b| a == b).map(|group| [group.len(), group[0]]))
        }
        Some(len) => {
            let len = size("the size of a part", planner.int(len)?)?.max(1);
            vec![[whole / len, len], [usize::from(!whole.is_multiple_of(len)), whole % len]]
        }
        None => vec![[whole, 1]],
    };
    let total = groups.iter().map(|[count, len]| count.saturating_mul(*len)).fold(0, usize::saturating_add);
    if total != whole {
        return Err(Error::invalid("its parts", format_args!("a sum of {whole}"), total));
    }
    let (keeps_axis, mut start) = (call.optional(1).is_some() || call.node.flag("keepdims", true)?, 0);
    let runs = groups.into_iter().filter(|&[count, _]| count > 0).map(|[count, len]| {
        let parts = x.slice(axis, start, count * len, 1);
        start += count * len;
        if keeps_axis { parts.split_axis(axis, &[count, len]) } else { parts }.move_axis(axis, 0)
    });
    Ok(sequence(runs.collect()))
}

fn concat(planner: &mut Planner, call: &NodeCall) -> Result<Vec<Value>> {
    let (runs, is_new) = (runs(call, 0)?, call.node.flag("new_axis", false)?);
    let rank = runs.first().ok_or_else(|| Error::invalid("its input", "a sequence with items", "an empty one"))?.rank();
    let axis = position("an axis", required("axis", call.node.int("axis"))?, rank - usize::from(!is_new))?;
    let mut parts = Vec::new();
    for run in runs {
        if run.rank() != rank {
            return Err(Error::shape("an item", format_args!("of {} axes", rank - 1), &run.shape[1..]));
        }
        let (mut part, mut shape) = (run.move_axis(0, axis), run.shape[1..].to_vec());
        if !is_new {
            shape[axis] = shape[axis].saturating_mul(run.shape[0]);
            part = planner.reshape(&part, &shape)?;
        }
        parts.push(part);
    }
    Ok(vec![Value::Tensor(planner.concat(&parts, axis)?)])
}

/// Plans the body for each item.
fn map(planner: &mut Planner, call: &NodeCall) -> Result<Vec<Value>> {
    let (count, [body]) = (len(runs(call, 0)?), &call.node.branches[..]) else {
        return Err(Error::missing("its body"));
    };
    let mut results = vec![Vec::new(); body.outputs.len()];
    for index in 0..count {
        for (&id, input) in body.inputs.iter().zip(&call.inputs) {
            let value = match input {
                Value::Sequence(runs) if len(runs) == count => Value::Tensor(split(runs, index)[1][0].entry(0)),
                Value::Sequence(runs) => {
                    return Err(Error::invalid("a sequence", format_args!("{count} items"), len(runs)));
                }
                other => other.clone(),
            };
            planner.values.insert(id, value);
        }
        for (runs, item) in results.iter_mut().zip(planner.block(call.graph, body)?) {
            runs.push(alone(
                item.as_tensor().ok_or_else(|| Error::invalid("an output of its body", "a tensor", "none"))?,
            ));
        }
    }
    Ok(results.into_iter().map(Value::Sequence).collect())
}
