//! What a [traced step](crate::graph::scan) needs besides ONNX's operators.
//!
//! Its flags are the floats 0 and 1, so that they stay on the vector kernels and fuse with their neighbours.

use recurra_kernels::Binary;

use super::{Operator, one};

pub(super) const OPERATORS: &[Operator] = &[
    one("recurra.Less", 2, "", |planner, call| planner.zip(Binary::Less, call.input(0)?, call.input(1)?)),
    one("recurra.AtMost", 2, "", |planner, call| planner.zip(Binary::AtMost, call.input(0)?, call.input(1)?)),
    one("recurra.Select", 3, "", |planner, call| planner.choose(call.input(0)?, call.input(1)?, call.input(2)?)),
    one("recurra.ThroughSigmoid", 2, "", |planner, call| {
        planner.zip(Binary::ThroughSigmoid, call.input(0)?, call.input(1)?)
    }),
    one("recurra.ThroughTanh", 2, "", |planner, call| planner.zip(Binary::ThroughTanh, call.input(0)?, call.input(1)?)),
];
