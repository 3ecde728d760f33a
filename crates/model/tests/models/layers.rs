//! Attention, sampling and the rarer operators.

use recurra_model::Array;

use crate::cases;
use crate::protobuf::Onnx;
use crate::support::{array, assert_close, assert_refused, floats, load, noise, run};

pub const LAYERS: &[u8] = include_bytes!("../files/layers.zip");

#[test]
fn every_operator_gives_the_answers_of_onnx_runtime() {
    cases::check_all(&cases::read(LAYERS), 2e-5);
}

/// The result of a node whose operands are all stored.
pub fn result(node: Onnx) -> recurra_model::Result<Array> {
    Ok(run(&load(&node.file())?, &[])?.remove(0))
}

#[test]
fn a_query_sees_only_the_keys_in_its_window() {
    // Equal scores make each result the mean of the values that are seen.
    let (zeros, values) = (array(&[1, 1, 4, 1], &[0.0; 4]), array(&[1, 1, 4, 1], &[1.0, 2.0, 4.0, 8.0]));
    let node = Onnx::new("Attention", &["y"]).stored("q", &zeros).stored("k", &zeros).stored("v", &values);
    let windowed = node.clone().int("left_window_size", 1).int("right_window_size", 1);
    assert_close(floats(&result(windowed.clone()).unwrap()), &[1.5, 7.0 / 3.0, 14.0 / 3.0, 6.0], 1e-6, "both ways");
    assert_close(floats(&result(windowed.int("is_causal", 1)).unwrap()), &[1.0, 1.5, 3.0, 6.0], 1e-6, "causal");
    assert_refused(result(node.int("left_window_size", -2)), &["left_window_size", "-2"]);
}

#[test]
fn the_functions_of_the_newest_opsets_follow_their_definitions() {
    let x = array(&[2], &[1e-10, 1.0]);
    let of = |operator| Onnx::new(operator, &["y"]).stored("x", &x);
    for (operator, at_one) in [("Expm1", std::f64::consts::E - 1.0), ("Log1p", std::f64::consts::LN_2)] {
        let y = result(of(operator)).unwrap();
        assert_close(&[floats(&y)[0] * 1e10, floats(&y)[1]], &[1.0, at_one], 1e-6, operator);
    }
    for (operator, at_one) in [("SwiGLU", 0.731_058_6), ("GeGLU", 0.841_344_7)] {
        let y = result(of(operator).stored("b", &array(&[2], &[1.0, -2.0]))).unwrap();
        assert_close(floats(&y), &[0.0, -2.0 * at_one], 1e-6, operator);
    }
}

#[test]
fn sizes_that_do_not_suit_an_operator_are_refused() {
    let of = |operator| Onnx::new(operator, &["y"]).stored("x", &noise(&[1, 3, 4], 1));
    let image = |operator| Onnx::new(operator, &["y"]).stored("x", &noise(&[1, 3, 4, 5], 1));
    assert_refused(result(image("DepthToSpace").int("blocksize", 2)), &["channels", "2 by 2"]);
    assert_refused(result(image("SpaceToDepth").int("blocksize", 2)), &["image", "2 by 2"]);
    assert_refused(result(image("SpaceToDepth").int("blocksize", 0)), &["blocksize"]);
    assert_refused(result(image("LRN").int("size", 0)), &["size"]);
    assert_refused(result(image("GridSample").operand("x")), &["its grid", "[1, 3, 4, 2]"]);
    let [huge, taps] = [1_i64 << 26, 1].map(i64::to_le_bytes);
    assert_refused(result(of("Col2Im").raw("image", 7, &[1], &huge).raw("block", 7, &[1], &taps)), &["MiB"]);
    let attention = of("Attention").operand("x").operand("x").int("kv_num_heads", 2);
    assert_refused(result(attention.clone()), &["q_num_heads"]);
    assert_refused(result(attention.int("q_num_heads", 3)), &["q_num_heads", "divisor of 4"]);
}
