//! ONNX files of one recurrent node.

use recurra_model::{Array, Model, Result};
use recurra_reference::{
    Activation, Cell, CellKind, Convention, Direction, Network, Padding, Spec, State, Tensors, Token,
};

use crate::protobuf::Onnx;
use crate::support::{array, assert_close, assert_refused, floats, load, noise, play, run};

const OUTPUTS: [&str; 3] = ["Y", "Y_h", "Y_c"];

/// A node of size 1, with `W` and `R` all `weight`.
pub fn unit(operator: &str, weight: f32) -> Onnx {
    let (gates, outputs) =
        [("RNN", (1, 2)), ("GRU", (3, 2)), ("LSTM", (4, 3))].iter().find(|(name, _)| *name == operator).unwrap().1;
    let matrix = array(&[1, gates, 1], &vec![weight; gates]);
    Onnx::new(operator, &OUTPUTS[..outputs]).input("X").stored("W", &matrix).stored("R", &matrix).int("hidden_size", 1)
}

fn one(value: f32) -> Array {
    array(&[1, 1, 1], &[value])
}

/// Every output after one step from `x`.
fn step(node: &Onnx, x: f32) -> Result<Vec<f32>> {
    Ok(run(&load(&node.file())?, &[("X", &one(x))])?.iter().map(|output| floats(output)[0]).collect())
}

fn with_cell_state(node: Onnx, c0: f32) -> Onnx {
    node.input("").input("").input("").stored("c0", &one(c0))
}

#[test]
fn every_attribute_is_honoured() {
    let bias = array(&[1, 6], &[0.0, 0.0, 0.0, 0.0, 0.0, 1.0]);
    let rnn = |name| unit("RNN", 1.0).strings("activations", &[name]);
    for (node, x, output, expected) in [
        (unit("LSTM", 1.0), 1.0, 1, 0.369606),
        (unit("LSTM", 1.0).strings("activations", &["HardSigmoid", "Tanh", "Tanh"]), 1.0, 1, 0.341432),
        (with_cell_state(unit("LSTM", 1.0), 1.0).int("input_forget", 1), 1.0, 2, 0.825711),
        (with_cell_state(unit("LSTM", 1.0), 1.0).stored("P", &array(&[1, 3], &[1.0; 3])), 1.0, 1, 0.847947),
        (with_cell_state(unit("LSTM", 0.0), 10.0).float("clip", 0.5), 1.0, 1, 0.499955),
        (unit("GRU", 0.0).stored("B", &bias).int("linear_before_reset", 1), 1.0, 1, 0.231059),
        (unit("GRU", 0.0).stored("B", &bias), 1.0, 1, 0.380797),
        (rnn("LeakyRelu"), -2.0, 0, -0.02),
        (rnn("Affine").floats("activation_alpha", &[3.0]).floats("activation_beta", &[0.5]), 2.0, 0, 6.5),
        (unit("RNN", 1.0).strings("activations", &["Relu", "Tanh"]), 2.0, 0, 2.0),
    ] {
        assert_close(&step(&node, x).unwrap()[output..=output], &[expected], 1e-6, expected);
    }
}

/// `[a, b, rest]` as `[b, a, rest]`.
fn swapped(from: &Array, shape: &[usize], [a, b]: [usize; 2]) -> Array {
    let runs: Vec<_> = floats(from).chunks(floats(from).len() / (a * b)).collect();
    array(shape, &(0..a * b).flat_map(|index| runs[index % a * b + index / a]).copied().collect::<Vec<_>>())
}

#[test]
fn a_node_with_everything_matches_the_reference_in_both_layouts() {
    let (steps, rows, inputs, hidden) = (5, 3, 2, 4);
    let (w, r) = (noise(&[2, 4 * hidden, inputs], 1), noise(&[2, 4 * hidden, hidden], 2));
    let (b, p) = (noise(&[2, 8 * hidden], 3), noise(&[2, 3 * hidden], 4));
    let (x, h, c) = (noise(&[steps, rows, inputs], 5), noise(&[2, rows, hidden], 6), noise(&[2, rows, hidden], 7));
    let lengths = [3, 0, 5];
    let node = (Onnx::new("LSTM", &OUTPUTS).input("X").input("W").stored("R", &r).stored("B", &b))
        .integer_input("lens")
        .input("h")
        .input("c")
        .stored("P", &p)
        .string("direction", "bidirectional")
        .strings("activations", &["Sigmoid", "Elu", "Tanh", "HardSigmoid", "Tanh", "Softsign"])
        .floats("activation_alpha", &[0.75, 0.25]);
    let lens = Array::from_i64([rows], lengths.map(|length| length as i64).into()).unwrap();
    let call = |node: &Onnx, [x, h, c]: [&Array; 3]| {
        run(&load(&node.file()).unwrap(), &[("X", x), ("W", &w), ("lens", &lens), ("h", h), ("c", c)]).unwrap()
    };
    let found = call(&node, [&x, &h, &c]);
    assert_eq!((found[0].shape(), found[1].shape()), (&[steps, 2, rows, hidden][..], &[2, rows, hidden][..]));

    let part = |array: &Array, index: usize, width: usize| {
        floats(array)[index * width..][..width].iter().map(|&x| x.into()).collect::<Vec<f64>>()
    };
    let half = |array: &Array, direction| part(array, direction, floats(array).len() / 2);
    let tensors = [0, 1].map(|d| Tensors {
        input: Some(half(&w, d)),
        recurrent: half(&r, d),
        bias: Some(half(&b, d)),
        peephole: Some(half(&p, d)),
        ..Tensors::default()
    });
    let lstm = Cell { peepholes: true, ..Cell::new(CellKind::Lstm) };
    let forward = Cell { candidate_activation: Activation::Elu { alpha: 0.75 }, ..lstm };
    let reverse = Cell {
        gate_activation: Activation::HardSigmoid { alpha: 0.25, beta: 0.5 },
        cell_activation: Activation::Softsign,
        ..lstm
    };
    let spec = Spec { reverse_cell: Some(reverse), direction: Direction::Concat, ..Spec::new(forward, inputs, hidden) };
    let network = Network::new(spec, Convention::Onnx, &tensors);
    for (row, length) in lengths.into_iter().enumerate() {
        let real =
            |t| Token { input: part(&x, t * rows + row, inputs), attention: 0.0, masked: t >= length, reset: false };
        let initial =
            [0, 1].map(|d| State { hidden: part(&h, d * rows + row, hidden), cell: part(&c, d * rows + row, hidden) });
        let trace = network.run(&(0..steps).map(real).collect::<Vec<_>>(), &initial, Padding::Zero);
        let of_row = |output: &Array| {
            floats(output).chunks(hidden).skip(row).step_by(rows).flatten().copied().collect::<Vec<_>>()
        };
        // An empty row ends with zeros.
        let last = if length == 0 { vec![spec.zero_state(); 2] } else { trace.final_states };
        assert_close(&of_row(&found[0]), &trace.outputs.concat(), 2e-6, "Y");
        assert_close(&of_row(&found[1]), &[&last[0].hidden[..], &last[1].hidden].concat(), 2e-6, "Y_h");
        assert_close(&of_row(&found[2]), &[&last[0].cell[..], &last[1].cell].concat(), 2e-6, "Y_c");
    }

    let state = |state| swapped(state, &[rows, 2, hidden], [2, rows]);
    let batch_first =
        call(&node.int("layout", 1), [&swapped(&x, &[rows, steps, inputs], [steps, rows]), &state(&h), &state(&c)]);
    let y = swapped(&found[0], &[rows, steps, 2, hidden], [steps * 2, rows]);
    assert_eq!(batch_first, [y, state(&found[1]), state(&found[2])]);
}

#[test]
fn only_activations_that_have_a_parameter_take_one() {
    let ones = array(&[2, 1, 1], &[1.0; 2]);
    let node = (Onnx::new("RNN", &["Y"]).input("X").stored("W", &ones).stored("R", &ones))
        .string("direction", "bidirectional")
        .strings("activations", &["Relu", "LeakyRelu"])
        .floats("activation_alpha", &[0.5, 0.25]);
    let model = load(&node.file()).unwrap();
    assert_eq!(floats(&run(&model, &[("X", &one(-2.0))]).unwrap()[0]), [0.0, -1.0]);
    assert!(matches!(model.warnings(), [warning] if warning.contains("[0.25]")));
}

#[test]
fn sizes_that_the_graph_fixes_are_checked() {
    let node = Onnx::new("RNN", &["Y"]).shaped_input("X", &[0, 2, 1]).stored("W", &one(1.0)).stored("R", &one(1.0));
    let model = load(&node.file()).unwrap();
    assert_eq!(model.inputs()[0].to_string(), "X: f32 [free, 2, 1]");
    assert_eq!(run(&model, &[("X", &noise(&[5, 2, 1], 1))]).unwrap()[0].shape(), [5, 1, 2, 1]);
    assert_refused(run(&model, &[("X", &noise(&[2, 5, 1], 1))]), &["`X`", "[free, 2, 1]", "[2, 5, 1]"]);
}

#[test]
fn weights_that_are_inputs_may_change_between_runs() {
    let node = Onnx::new("RNN", &["", "Y_h"]).input("X").input("W").default("W", &one(1.0)).stored("R", &one(0.0));
    let model = load(&node.strings("activations", &["Relu"]).file()).unwrap();
    let (mut session, x) = (model.session(1), one(2.0));
    for weight in [Some(3.0), Some(3.0), Some(4.0), None] {
        let given = weight.map(one);
        let inputs: Vec<_> = [("X", &x)].into_iter().chain(given.as_ref().map(|array| ("W", array))).collect();
        assert_eq!(session.run(&inputs).unwrap(), [("Y_h".to_owned(), one(2.0 * weight.unwrap_or(1.0)))]);
    }
}

#[test]
fn a_forward_node_streams_from_its_stored_state() {
    let model = load(&with_cell_state(unit("LSTM", 0.5), 2.0).file()).unwrap();
    let x = noise(&[9, 1, 1], 1);
    assert_eq!(play(&model, floats(&x), 2), floats(&run(&model, &[("X", &x)]).unwrap()[0]));
    assert_refused(load(&unit("GRU", 1.0).string("direction", "reverse").file()).unwrap().stream(1), &["streaming"]);
}

#[test]
fn faults_are_named() {
    let open = |node: Onnx| -> Result<Model> { load(&node.file()) };
    let gru = || unit("GRU", 1.0);
    assert_refused(step(&gru().int("input_forget", 1), 1.0), &["input_forget", "GRU"]);
    assert_refused(open(gru().int("layout", 2)), &["layout", "0 or 1", "found 2"]);
    assert_refused(open(gru().float("layout", 1.0)), &["layout", "an integer"]);
    assert_refused(open(gru().float("clip", -1.0)), &["clip", "-1"]);
    assert_refused(open(gru().string("direction", "up")), &["direction", "up"]);
    assert_refused(open(gru().string("direction", "bidirectional")), &["`W`", "[2, 3, 1]", "[1, 3, 1]"]);
    assert_refused(open(gru().strings("activations", &["Tanh"])), &["activations", "2 names", "found 1"]);
    assert_refused(open(gru().strings("activations", &["Tanh", "Gelu"])), &["activations", "Gelu"]);
    assert_refused(open(gru().strings("activations", &["Tanh", "Affine"])), &["activation_alpha", "Affine"]);
    assert_refused(open(gru().stored("B", &array(&[1, 3], &[0.0; 3]))), &["`B`", "[1, 6]", "[1, 3]"]);
    assert_refused(step(&Onnx::new("GRU", &["Y"]).input("X").stored("W", &one(1.0)), 1.0), &["input R", "missing"]);

    let model = open(gru().input("").integer_input("lens")).unwrap();
    let lens = |length| Array::from_i64([1], vec![length]).unwrap();
    assert_refused(run(&model, &[("X", &one(1.0))]), &["lens", "missing"]);
    assert_refused(run(&model, &[("X", &one(1.0)), ("lens", &lens(-1))]), &["lens", "0 to 1", "-1"]);
    assert_refused(run(&model, &[("X", &one(1.0)), ("lens", &lens(2))]), &["lens", "found 2"]);
    assert_refused(
        run(&model, &[("X", &noise(&[1, 1, 2], 1)), ("lens", &lens(1))]),
        &["GRU node `Y`", "[T, N, 1]", "[1, 1, 2]"],
    );
}
