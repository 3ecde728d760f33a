//! A model's own state, which goes on from call to call.

use recurra_model::{Framing, Model};

use crate::protobuf::Onnx;
use crate::support::{array, assert_refused, floats, load, play, run};

/// `total += x; y = total * x`, where the total starts as `[10, 20]`.
fn accumulator() -> Model {
    let graph = Onnx::new("Add", &["next"]).shaped_input("x", &[1, 2]).shaped_input("total", &[1, 2]);
    let model = load(&graph.then("Mul", &["next", "x"], "y").file()).unwrap();
    model.with_states(vec![("next".into(), "total".into(), array(&[1, 2], &[10.0, 20.0]))], None).unwrap()
}

fn also_packed(model: Model) -> [Model; 2] {
    [load(&model.to_bytes().unwrap()).unwrap(), model]
}

const INPUT: [f32; 6] = [1.0, 2.0, 3.0, 4.0, 5.0, 6.0];
const OUTPUT: [f32; 6] = [11.0, 44.0, 42.0, 104.0, 95.0, 192.0];

#[test]
fn a_plain_run_starts_afresh_and_a_state_is_no_port() {
    for model in also_packed(accumulator()) {
        let names = [model.inputs(), model.outputs(), &model.states()].map(|ports| format!("{}", ports[0]));
        assert_eq!((model.inputs().len(), model.outputs().len()), (1, 1));
        assert_eq!([&names[0], &names[2]], ["x: f32 [1, 2]", "total: f32 [1, 2]"]);
        let (mut session, x) = (model.session(1), array(&[1, 2], &INPUT[..2]));
        for _ in 0..2 {
            assert_eq!(floats(&session.run(&[("x", &x)]).unwrap()[0].1), &OUTPUT[..2]);
        }
        assert_refused(run(&model, &[("x", &x), ("total", &x)]), &["`total`"]);
    }
}

#[test]
fn a_session_carries_it_from_its_first_value() {
    for model in also_packed(accumulator()) {
        let mut session = model.session(1).with_stateful_layers().unwrap();
        for round in 0..3 {
            assert_eq!(floats(session.state().get("total").unwrap()), [10.0, 20.0]);
            for (x, y) in INPUT.chunks(2).zip(OUTPUT.chunks(2)) {
                assert_eq!(floats(&session.run(&[("x", &array(&[1, 2], x))]).unwrap()[0].1), y);
            }
            assert_eq!(floats(session.state().get("total").unwrap()), [19.0, 32.0]);
            if round == 0 { session.reset() } else { session.reset_row(0).unwrap() }
        }
        let frames = array(&[3, 1, 2], &INPUT);
        assert_eq!(floats(&session.run_frames(&[("x", frames.view())]).unwrap()[0].1), OUTPUT);
    }
}

#[test]
fn each_step_of_a_stream_is_a_call() {
    for model in also_packed(accumulator()) {
        for block in 1..=3 {
            assert_eq!(play(&model, &INPUT, block), OUTPUT);
        }
        // Samples wait for their frame.
        assert_eq!(play(&model.with_framing(Framing::new(2)).unwrap(), &INPUT, 2)[1..], OUTPUT[..5]);
        let (mut rows, mut output) = (model.stream(2).unwrap(), [0.0; 4]);
        rows.process(&INPUT[..4], &mut output).unwrap();
        assert_eq!(output, [11.0, 44.0, 39.0, 96.0]);
    }
}

#[test]
fn a_step_has_all_the_inputs_of_a_call_side_by_side() {
    let graph = Onnx::new("Sum", &["next"]).shaped_input("x", &[2]).shaped_input("total", &[2]).shaped_input("z", &[1]);
    let model = load(&graph.then("Neg", &["next"], "y").file()).unwrap();
    let model = model.with_states(vec![("next".into(), "total".into(), array(&[2], &[10.0, 20.0]))], None).unwrap();
    assert_eq!(play(&model, &INPUT, 1), [-14.0, -25.0, -24.0, -36.0]);
}

#[test]
fn a_state_must_suit_its_ports() {
    let graph = Onnx::new("Add", &["next"]).shaped_input("x", &[2]).shaped_input("total", &[2]);
    let with = |graph: &Onnx, input: &str, shape: &[usize]| {
        load(&graph.file())?.with_states(vec![("next".into(), input.into(), array(shape, &[0.0; 2]))], None)
    };
    assert_refused(with(&graph, "total", &[2]), &["an output besides"]);
    let graph = graph.then("Neg", &["next"], "y");
    assert_refused(with(&graph, "total", &[1, 2]), &["`total", "[1, 2]"]);
    assert_refused(with(&graph, "sum", &[2]), &["`sum`"]);
}
