//! Finding a graph's arithmetic in `f64`. All floats are held as `f32`, so such a graph may give other results.

use std::collections::HashSet;

use crate::graph::element::{DOUBLE, Type};
use crate::graph::ir::{ABSENT, Block, Id, Node};
use crate::graph::operators::control::SCAN_LENGTH;

/// Operators that only move the values of their operands. They lose no more than reading an input as `f32` does.
const MOVING: [&str; 31] = [
    "Compress",
    "Concat",
    "ConcatFromSequence",
    "Constant",
    "ConstantOfShape",
    "DepthToSpace",
    "Dropout",
    "Expand",
    "Flatten",
    "Gather",
    "GatherElements",
    "GatherND",
    "Identity",
    "OneHot",
    "Pad",
    "Reshape",
    "ReverseSequence",
    "SequenceAt",
    "SequenceConstruct",
    "SequenceErase",
    "SequenceInsert",
    "Slice",
    "SpaceToDepth",
    "Split",
    "SplitToSequence",
    "Squeeze",
    "Tile",
    "Transpose",
    "Trilu",
    "Unsqueeze",
    "Where",
];

/// The first node that computes with a double. `doubles` has the inputs and constants that are, and gains the results.
pub(super) fn first_arithmetic<'a>(block: &'a Block, doubles: &mut HashSet<Id>) -> Option<&'a Node> {
    for node in &block.nodes {
        for branch in &node.branches {
            let given = node.inputs.iter().zip(&branch.inputs).filter(|(from, _)| doubles.contains(from));
            doubles.extend(Vec::from_iter(given.map(|(_, &to)| to)));
            if let Some(node) = first_arithmetic(branch, doubles) {
                return Some(node);
            }
            // A loop's body gives its condition first.
            let results = branch
                .outputs
                .iter()
                .skip((node.operator == "Loop").into())
                .zip(&node.outputs)
                .filter(|(from, _)| doubles.contains(from));
            doubles.extend(Vec::from_iter(results.map(|(_, &to)| to)));
        }
        let is_double = |index| doubles.contains(&node.input(index));
        let gives_double = match (node.operator.as_str(), node.int("to").ok().flatten()) {
            // Rounding to a float is what `f32` has done already. Rounding to an integer may need more digits.
            ("Cast", Some(code)) if !is_double(0) || Type::from_onnx(code) == Some(Type::Float) => code == DOUBLE,
            ("CastLike", _) if is_double(1) || !is_double(0) => is_double(1),
            ("Shape" | "Size" | "SequenceLength" | SCAN_LENGTH, _) => false,
            _ if !node.branches.is_empty() => false,
            _ if !(0..node.inputs.len()).any(is_double) => false,
            (operator, _) if MOVING.contains(&operator) => true,
            _ => return Some(node),
        };
        doubles.extend(node.outputs.iter().filter(|&&id| gives_double && id != ABSENT));
    }
    None
}
