//! ONNX's local functions.

use recurra_model::Result;

use crate::protobuf::{Onnx, function};
use crate::support::{array, assert_refused, floats, load, run};

fn outputs(graph: &Onnx, functions: &[Vec<u8>]) -> Result<Vec<Vec<f32>>> {
    let model = load(&[graph.file(), functions.concat()].concat())?;
    Ok(run(&model, &[("x", &array(&[2], &[-2.0, 3.0]))])?.iter().map(|output| floats(output).to_vec()).collect())
}

fn node(operator: &str, inputs: &[&str], outputs: &[&str]) -> Onnx {
    inputs.iter().fold(Onnx::new(operator, outputs), |node, name| node.operand(name))
}

fn call(name: &str, outputs: &[&str]) -> Onnx {
    Onnx::new(name, outputs).input("x")
}

#[test]
fn each_call_has_values_of_its_own() {
    // The body's names are those of the caller's values, but stand for others.
    let body = [node("Add", &["y", "y"], &["z"]), node("Mul", &["z", "y"], &["x"])];
    let twice_square = function("F", [&["y"], &["x"]], &body, None);
    let graph = call("F", &["y"]).then("F", &["y"], "z");
    assert_eq!(outputs(&graph, &[twice_square]).unwrap(), [[8.0, 18.0], [128.0, 648.0]]);
}

#[test]
fn an_attribute_comes_from_the_call_then_the_function_then_the_operator() {
    let leaky = |default| {
        function("F", [&["a"], &["b"]], &[node("LeakyRelu", &["a"], &["b"]).reference("alpha", "slope")], default)
    };
    let outer = function("G", [&["a"], &["b"]], &[node("F", &["a"], &["b"]).reference("slope", "k")], None);
    for (graph, default, slope) in [
        (call("F", &["y"]).float("slope", 0.25), Some(("slope", 0.5)), 0.25),
        (call("G", &["y"]).float("k", 4.0), Some(("slope", 0.5)), 4.0),
        (call("G", &["y"]), Some(("slope", 0.5)), 0.5),
        (call("G", &["y"]), None, 0.01),
    ] {
        assert_eq!(outputs(&graph, &[leaky(default), outer.clone()]).unwrap(), [[-2.0 * slope, 3.0]]);
    }
}

#[test]
fn inputs_and_outputs_may_be_left_out_or_repeated() {
    let body = [node("Clip", &["a", "low", "high"], &["b"]), node("Neg", &["b"], &["c"])];
    let clip = [function("F", [&["a", "low", "high"], &["b", "c", "a", "c"]], &body, None)];
    let graph = call("F", &["", "y", "same", "again"]).stored("zero", &array(&[], &[1.0]));
    assert_eq!(outputs(&graph, &clip).unwrap(), [[-1.0, -3.0], [-2.0, 3.0], [-1.0, -3.0]]);
    assert_refused(outputs(&graph.operand("x").operand("x"), &clip), &["`F`", "at most 3"]);
}

#[test]
fn calls_that_never_end_or_multiply_are_refused() {
    let itself = function("F", [&["a"], &["b"]], &[node("F", &["a"], &["b"])], None);
    assert_refused(outputs(&call("F", &["y"]), &[itself]), &["call itself"]);

    let doubling = (0..30).map(|level| {
        let inner = if level == 0 { "Neg".to_owned() } else { format!("F{}", level - 1) };
        let body = [node(&inner, &["a"], &["t"]), node(&inner, &["t"], &["b"])];
        function(&format!("F{level}"), [&["a"], &["b"]], &body, None)
    });
    assert_refused(outputs(&call("F29", &["y"]), &Vec::from_iter(doubling)), &["copies of the model's functions"]);
}
