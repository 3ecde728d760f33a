//! Branches and loops. A `Scan` becomes a `Loop` on [loading](crate::graph::prepare).

use super::{ANY, NodeCall, Operator, of_values, one};
use crate::graph::element::Type;
use crate::graph::ir::required;
use crate::graph::tensor::Tensor;
use crate::graph::trace::{LoopCall, Planner, Value};
use crate::{Error, Result};

/// The size that all its inputs have along their `axes`.
pub(crate) const SCAN_LENGTH: &str = "recurra.ScanLength";
/// The attribute of a loop that has a flag for each stacked output, which is set if that is a sequence.
pub(crate) const SEQUENCES: &str = "sequences";
/// The attribute of a loop that must have the bits of its body run alone, and so never becomes a stock cell.
pub(crate) const VERBATIM: &str = "verbatim";

pub(super) const OPERATORS: &[Operator] = &[
    of_values("If", 1, "", |planner, call| {
        let condition = planner.int(call.input(0)?.expect_type(Type::Bool)?)?;
        let [yes, no] = &call.node.branches[..] else { return Err(Error::missing("a branch")) };
        planner.block(call.graph, if condition != 0 { yes } else { no })
    }),
    of_values("Loop", ANY, "scan_output_axes scan_output_directions sequences state_names verbatim", repeat),
    one(SCAN_LENGTH, ANY, "axes", |_, call| {
        let (inputs, axes) = (call.all()?, required("axes", call.node.ints("axes"))?);
        let sizes = inputs.iter().zip(axes).map(|(x, &axis)| Ok(x.shape[x.axis(axis)?])).collect::<Result<Vec<_>>>()?;
        match sizes.first() {
            Some(&size) if sizes.iter().all(|&other| other == size) => Ok(Tensor::scalar(size as i64)),
            _ => Err(Error::invalid("its scanned inputs", "one length", format_args!("{sizes:?}"))),
        }
    }),
];

fn repeat(planner: &mut Planner, call: &NodeCall) -> Result<Vec<Value>> {
    let (graph, node, carried) = (call.graph, call.node, call.inputs.get(2..).unwrap_or_default());
    let body = match &node.branches[..] {
        [body] if body.inputs.len() == 2 + carried.len() && body.outputs.len() > carried.len() => body,
        _ => {
            return Err(Error::invalid(
                "its body",
                format_args!("one that carries {} values", carried.len()),
                "another",
            ));
        }
    };
    let mut most_turns = call.optional(0).map(|count| planner.int(count)).transpose()?;
    if call.optional(1).map(|starts| planner.int(starts.expect_type(Type::Bool)?)).transpose()? == Some(0) {
        most_turns = Some(0);
    }
    let may_become_cell = !node.flag(VERBATIM, false)?;
    let mut results = planner.plan_loop(&LoopCall { graph, node, body, most_turns, carried, may_become_cell })?;

    let entry =
        |name, index: usize| Ok::<_, Error>(node.ints(name)?.and_then(|list| list.get(index).copied()).unwrap_or(0));
    for (index, result) in results[carried.len()..].iter_mut().enumerate() {
        let mut whole = match result.tensors() {
            runs if entry(SEQUENCES, index)? != 0 => {
                *result = Value::Sequence(runs.iter().filter(|run| run.shape[0] > 0).cloned().collect());
                continue;
            }
            [] => Tensor::of::<f32>(&[0], Vec::new())?,
            [whole] => whole.clone(),
            [first, second, ..] => {
                let expected = format_args!("{:?} in every turn", &first.shape[1..]);
                return Err(Error::shape(format_args!("its stacked output {index}"), expected, &second.shape[1..]));
            }
        };
        if entry("scan_output_directions", index)? != 0 {
            whole = planner.flip(&whole, 0)?;
        }
        *result = Value::Tensor(whole.move_axis(0, whole.axis(entry("scan_output_axes", index)?)?));
    }
    Ok(results)
}
