//! Whole ONNX graphs.

use crate::cases;

pub const OPERATORS: &[u8] = include_bytes!("../files/operators.zip");
pub const EXPORTED: &[u8] = include_bytes!("../files/exported.zip");

#[test]
fn every_operator_gives_the_answers_of_onnx_runtime() {
    cases::check_all(&cases::read(OPERATORS), 2e-5);
}

#[test]
fn what_pytorch_exports_gives_the_answers_of_onnx_runtime() {
    let (quantised, plain) = cases::read(EXPORTED).into_iter().partition(|(name, _)| name.ends_with("quantised"));
    cases::check_all(&plain, 2e-5);
    // A difference in the last bit can round a value to the next of its 256 levels.
    cases::check_all(&quantised, 1e-4);
}
