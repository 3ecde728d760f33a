//! Whole ONNX graphs.

use crate::cases;

pub const OPERATORS: &[u8] = include_bytes!("../files/operators.zip");

#[test]
fn every_operator_gives_the_answers_of_onnx_runtime() {
    cases::check_all(&cases::read(OPERATORS), 2e-5);
}
