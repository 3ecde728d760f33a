//! Spectra. The graph has no complex type, so a complex tensor is followed as its two parts until it is made real.

use super::{Builtin, one};
use crate::formats::tflite::call::Call;
use crate::graph::ir::{Id, Setting};
use crate::{Error, Result};

pub(super) const OPERATORS: &[Builtin] = &[
    one("RFFT2D", transform),
    one("REAL", |call| Ok(parts(call)?[0])),
    one("IMAG", |call| Ok(parts(call)?[1])),
    one("COMPLEX_ABS", |call| {
        let squares = parts(call)?.map(|part| call.node("Mul", &[part, part]));
        Ok(call.node("Sqrt", &[call.node("Add", &squares)]))
    }),
];

/// These treat the two parts of their first input alike.
const VIEWS: [&str; 6] = ["RESHAPE", "SQUEEZE", "EXPAND_DIMS", "TRANSPOSE", "SLICE", "STRIDED_SLICE"];

/// What stands for the two `parts`. It is a node that cannot run, which stays only if another operator reads it.
fn complex(call: &Call, parts: [Id; 2]) -> Id {
    let id = call.node("arithmetic on complex numbers", &[]);
    call.importer.complex.borrow_mut().insert(id, parts);
    id
}

fn known_parts(call: &Call) -> Option<[Id; 2]> {
    call.importer.complex.borrow().get(call.scope.values.borrow().get(&call.operator.input(0)?)?).copied()
}

fn parts(call: &Call) -> Result<[Id; 2]> {
    known_parts(call)
        .ok_or_else(|| Error::unsupported("arithmetic on complex numbers", "its input must be an RFFT2D's"))
}

/// Over the last two axes, which are first cut or padded to the two lengths.
fn transform(call: &Call) -> Result<Id> {
    let [height, width] = call.list(1, "lengths")?[..] else { return Err(Error::missing("a length for each axis")) };
    let dft = |x, len, axis, is_one_sided| {
        call.node_with(
            "DFT",
            &[x, call.vector(&[len]), call.vector(&[axis])],
            &[("onesided", Setting::Int(is_one_sided))],
        )
    };
    let rows = dft(call.unsqueeze(call.input(0)?, -1), width, -2, 1);
    // A transform along one axis is written with a height of 1.
    let spectrum = if height == 1 { call.slice(rows, -3, [0, 1]) } else { dft(rows, height, -3, 0) };
    Ok(complex(call, [0, 1].map(|part| call.importer.builder.borrow_mut().pick(spectrum, -1, part))))
}

/// The result of an operator that only views a complex tensor, if it is one. `lower` gives that for a real tensor.
pub(super) fn view(call: &Call, lower: impl Fn() -> Result<Vec<Id>>) -> Result<Option<Vec<Id>>> {
    let is_shape = call.operator.name == "SHAPE";
    let Some(parts) = known_parts(call).filter(|_| is_shape || VIEWS.contains(&call.operator.name)) else {
        return Ok(None);
    };
    let (tensor, whole) = (call.tensor(0)?, call.input(0)?);
    let [real, imaginary] = parts.map(|part| {
        call.scope.values.borrow_mut().insert(tensor, part);
        lower().map(|results| results[0])
    });
    call.scope.values.borrow_mut().insert(tensor, whole);
    Ok(Some(vec![if is_shape { real? } else { complex(call, [real?, imaginary?]) }]))
}
