//! Operators that read or write a range of places along each axis.

use super::{Builtin, one};
use crate::formats::tflite::call::Call;
use crate::graph::element::Type;
use crate::graph::ir::Id;
use crate::limits::MAX_RANK;
use crate::{Error, Result};

pub(super) const OPERATORS: &[Builtin] = &[
    one("SLICE", slice),
    one("STRIDED_SLICE", strided_slice).options(32, 6),
    one("REVERSE_V2", |call| Ok(call.list(1, "axes")?.into_iter().fold(call.input(0)?, |x, axis| flip(call, x, axis)))),
    one("DYNAMIC_UPDATE_SLICE", update_slice),
];

fn flip(call: &Call, x: Id, axis: i64) -> Id {
    let [start, end, axis, step] = [-1, i64::MIN, axis, -1].map(|value| call.vector(&[value]));
    call.node("Slice", &[x, start, end, axis, step])
}

/// A size of -1 goes to the end.
fn slice(call: &Call) -> Result<Id> {
    let (starts, sizes) = (call.sizes(1)?, call.sizes(2)?);
    let is_open = call.node("Less", &[sizes, call.number(Type::I64, 0)]);
    let ends = call.node("Where", &[is_open, call.number(Type::I64, i64::MAX), call.node("Add", &[starts, sizes])]);
    Ok(call.node("Slice", &[call.input(0)?, starts, ends]))
}

/// NumPy's indexing, with a bit in each mask for each entry. The entries after an ellipsis are taken from the last, and
/// count their axes from the end, so the rank is never needed.
fn strided_slice(call: &Call) -> Result<Id> {
    let [from_start, to_end, ellipsis, is_new, shrinks] = [0, 1, 2, 3, 4].map(|field| call.options.int(field));
    let (from_start, to_end, ellipsis, is_new, shrinks) = (from_start?, to_end?, ellipsis?, is_new?, shrinks?);
    let (mut x, starts, mut ends, steps) = (call.input(0)?, call.sizes(1)?, call.sizes(2)?, call.list(3, "strides")?);
    if call.options.flag(5)? {
        ends = call.node("Add", &[starts, ends]);
    }
    if ellipsis.count_ones() > 1 {
        return Err(Error::invalid("its `ellipsis_mask`", "at most one bit", ellipsis));
    }
    let gap = steps.len().min(ellipsis.trailing_zeros() as usize);
    let sides = [(Vec::from_iter(0..gap), 0, 1), ((gap + 1..steps.len()).rev().collect(), -1, -1)];
    for (entries, mut axis, onwards) in sides {
        for entry in entries {
            let (has, step) = (|mask: i64| mask >> entry & 1 == 1, steps[entry]);
            let pick = |bounds: Id| call.slice(bounds, 0, [entry as i64, entry as i64 + 1]);
            if has(is_new) {
                x = call.unsqueeze(x, axis);
            } else if has(shrinks) {
                let place = if has(from_start) { call.vector(&[if step < 0 { -1 } else { 0 }]) } else { pick(starts) };
                x = call.along("Gather", &[x, call.squeeze(place, 0)], axis);
                continue;
            } else if !(has(from_start) && has(to_end) && step == 1) {
                // Backwards, it goes forwards through the flipped axis, where place `p` is `-1 - p`.
                let bound = |bounds, is_open, open| match is_open {
                    true => call.vector(&[open]),
                    false if step < 0 => call.node("Sub", &[call.vector(&[-1]), pick(bounds)]),
                    false => pick(bounds),
                };
                let whole = if step < 0 { flip(call, x, axis) } else { x };
                let [start, end] = [bound(starts, has(from_start), 0), bound(ends, has(to_end), i64::MAX)];
                x = call
                    .node("Slice", &[whole, start, end, call.vector(&[axis]), call.vector(&[step.saturating_abs()])]);
            }
            axis += onwards;
        }
    }
    Ok(x)
}

/// The start is moved so that the update fits. Each place looks up its value, so one plan serves all starts.
fn update_slice(call: &Call) -> Result<Id> {
    let ([x, mut update], starts, zero) = (call.inputs()?, call.sizes(2)?, call.number(Type::I64, 0));
    let (one, mut is_new) = (call.number(Type::I64, 1), call.number(Type::Bool, 1));
    let within = |value, most| call.node("Min", &[call.node("Max", &[value, zero]), most]);
    let rank = call.info(2)?.shape.first().map_or(0, |&rank| rank.min(MAX_RANK) as i64);
    for axis in 0..rank {
        let (whole, len) = (call.size(x, axis), call.size(update, axis));
        let start = within(call.slice(starts, 0, [axis, axis + 1]), call.node("Sub", &[whole, len]));
        let wanted = call.node("Sub", &[call.node("Range", &[zero, whole, one]), start]);
        let places = within(wanted, call.node("Sub", &[len, one]));
        update = call.along("Gather", &[update, places], axis);
        is_new = call.node("And", &[call.unsqueeze(is_new, -1), call.node("Equal", &[wanted, places])]);
    }
    Ok(call.node("Where", &[is_new, update, x]))
}
