//! Whole ONNX graphs.

use std::fs;

use recurra::Precision;
use recurra_model::{Array, Error, LoadOptions, Model};

use crate::cases;
use crate::onnx::unit;
use crate::protobuf::Onnx;
use crate::support::{array, assert_close, assert_refused, floats, load, noise, run};

pub const OPERATORS: &[u8] = include_bytes!("../files/operators.zip");
pub const EXPORTED: &[u8] = include_bytes!("../files/exported.zip");

#[test]
fn every_operator_gives_the_answers_of_onnx_runtime() {
    cases::check_all(&cases::read(OPERATORS), 2e-5);
}

#[test]
fn what_pytorch_exports_gives_the_answers_of_onnx_runtime() {
    cases::check_all(&cases::read(EXPORTED), 2e-5);
}

/// The model, and its first run.
fn exported(name: &str) -> (Model, cases::Run) {
    let mut case = cases::read(EXPORTED).remove(name).unwrap();
    (load(&case.file).unwrap(), case.runs.remove(0))
}

#[test]
#[cfg_attr(target_family = "wasm", ignore = "it starts threads")]
fn sessions_on_several_threads_share_plans_through_more_shapes_than_are_kept() {
    let (model, _) = exported("forecaster-traced-20");
    let inputs = Vec::from_iter((2..90).map(|steps| noise(&[1 + steps % 3, steps, 3], 1)));
    let all = |threads| {
        let mut session = model.session(threads);
        Vec::from_iter(inputs.iter().map(|x| session.run(&[("x0", x)]).unwrap().to_vec()))
    };
    let expected = all(1);
    std::thread::scope(|scope| {
        [1, 2]
            .map(|threads| scope.spawn(move || all(threads)))
            .into_iter()
            .for_each(|other| assert_eq!(other.join().unwrap(), expected))
    });
}

#[test]
fn a_row_has_the_same_bits_in_any_batch() {
    let (model, _) = exported("crnn-traced-17");
    let (x, classes) = (noise(&[7, 1, 8, 30], 1), 5);
    let together = run(&model, &[("x0", &x)]).unwrap().remove(0);
    for (row, image) in floats(&x).chunks(8 * 30).enumerate() {
        let alone = run(&model, &[("x0", &array(&[1, 1, 8, 30], image))]).unwrap().remove(0);
        assert_eq!(
            floats(&alone),
            Vec::from_iter(floats(&together).chunks(classes).skip(row).step_by(7).flatten().copied())
        );
    }
}

#[test]
fn a_weight_that_is_an_input_with_a_default_may_be_given() {
    let (model, case) = exported("classifier-open");
    let (mut session, zeros) = (model.session(1), array(&[3, 8], &[0.0; 24]));
    let given = [case.inputs(), vec![("head.weight", &zeros)]].concat();
    let bias = array(&[3], &[0.0; 3]);
    let scores = session.run(&[given, vec![("head.bias", &bias)]].concat()).unwrap()[0].1.clone();
    assert_close(floats(&scores), &[-(3.0_f64.ln()); 6], 1e-6, "equal scores");
    case.check(session.run(&case.inputs()).unwrap(), 2e-5).unwrap();
}

/// `Y_h = relu(X + h)`, which adds its inputs up.
fn adder() -> Model {
    load(&unit("RNN", 1.0).input("").input("").shaped_input("h", &[1, 0, 1]).strings("activations", &["Relu"]).file())
        .unwrap()
}

#[test]
fn feedback_carries_state_and_allocates_nothing() {
    let (mut session, x) = (adder().session(1).with_feedback("Y_h", "h").unwrap(), array(&[1, 1, 1], &[2.0]));
    let step = |session: &mut recurra_model::Session| floats(&session.run(&[("X", &x)]).unwrap()[1].1)[0];
    assert_eq!(step(&mut session), 2.0);
    let allocations = allocation_counter::measure(|| {
        assert_eq!([step(&mut session), step(&mut session)], [4.0, 6.0]);
        session.reset();
        assert_eq!(step(&mut session), 2.0);
    });
    assert_eq!(allocations.count_total, 0);

    // A failed run changes nothing, and a given state replaces the carried one.
    assert_refused(session.run(&[("X", &noise(&[1, 3, 1], 1))]), &["initial_h", "[1, 3, 1]"]);
    assert_eq!(step(&mut session), 4.0);
    session.run(&[("X", &x), ("h", &array(&[1, 1, 1], &[10.0]))]).unwrap();
    assert_eq!(step(&mut session), 14.0);

    assert_refused(adder().session(1).with_feedback("h", "Y_h"), &["output", "`Y_h`", "found `h`"]);
    assert_refused(session.with_feedback("Y", "h"), &["`h", "one output"]);
}

#[test]
fn zeros_for_feedback_have_the_rows_of_the_input() {
    let (model, _) = exported("enhancer-traced-17");
    let (x, state) = (noise(&[3, 3, 8], 1), model.outputs()[1].name());
    let expected = run(&model, &[("x0", &x), ("x1", &array(&[1, 3, 4], &[0.0; 12]))]).unwrap();
    assert_eq!(model.session(1).with_feedback(state, "x1").unwrap().run(&[("x0", &x)]).unwrap()[1].1, expected[1]);
}

#[test]
fn zeros_for_feedback_do_not_take_the_steps_of_a_time_major_input_for_its_rows() {
    let mut session = adder().session(1).with_feedback("Y_h", "h").unwrap();
    assert_eq!(session.run(&[("X", &noise(&[4, 2, 1], 1))]).unwrap()[1].1.shape(), [1, 2, 1]);
}

#[test]
fn all_that_cannot_run_is_listed_and_the_recurrent_layers_still_do() {
    let file =
        unit("LSTM", 1.0).then("Unique", &["Y"], "a").then("Det", &["a"], "b").then("Unique", &["b"], "c").file();
    let (model, x) = (load(&file).unwrap(), array(&[1, 1, 1], &[1.0]));
    assert_eq!(model.unsupported(), ["Det", "Unique"]);
    assert!(
        matches!(run(&model, &[("X", &x)]), Err(error @ Error::Unsupported { .. }) if error.to_string().contains("Det, Unique"))
    );
    assert_eq!((model.layers()[0].name(), model.rnns().len()), (Some("Y"), 1));

    let pick = |name| Model::from_bytes(&file, &LoadOptions::new().with_prefix(name));
    assert_close(floats(&run(&pick("Y").unwrap(), &[("input", &x)]).unwrap()[0]), &[0.369606], 1e-6, "output");
    assert_refused(pick("a"), &["prefix", "`Y`"]);
}

#[test]
fn an_inconsistent_graph_names_its_node_or_tensor() {
    let (add, x) = (Onnx::new("Add", &["sum"]).input("X"), noise(&[2, 3], 1));
    let wrong = add.clone().stored("b", &noise(&[4], 1));
    assert_refused(run(&load(&wrong.file()).unwrap(), &[("X", &x)]), &["Add node `sum`", "[2, 3]", "[4]"]);
    assert_refused(load(&wrong.clone().then("Relu", &["lost"], "y").file()), &["Relu node `y`", "`lost`"]);
    assert_refused(load(&wrong.clone().then("Relu", &["X"], "b").file()), &["`b`", "one definition"]);
    assert_refused(load(&wrong.then("Relu", &["q"], "p").then("Relu", &["p"], "q").file()), &["Relu node", "cycle"]);

    let gather = Onnx::new("Gather", &["rows"]).stored("table", &x).integer_input("index");
    let index = Array::from_i64([1], vec![2]).unwrap();
    assert_refused(run(&load(&gather.file()).unwrap(), &[("index", &index)]), &["Gather node `rows`", "below 2"]);

    // Nodes that are out of order are put in order.
    let model = load(&add.input("Z").then("Neg", &["late"], "y").then("Neg", &["X"], "late").file()).unwrap();
    assert_eq!(run(&model, &[("X", &x), ("Z", &x)]).unwrap()[1], x);
}

#[test]
#[cfg_attr(target_family = "wasm", ignore = "it reads files")]
fn external_data_is_read_only_from_inside_the_folder() {
    let root = tempfile::tempdir().unwrap();
    let (folder, bytes) = (root.path().join("model"), [9.0_f32, 3.0].map(f32::to_le_bytes).concat());
    fs::create_dir_all(folder.join("data")).unwrap();
    [folder.join("data/weights"), root.path().join("private")].iter().for_each(|path| fs::write(path, &bytes).unwrap());
    let file = |location, offset| {
        Onnx::new("Mul", &["Y"])
            .input("X")
            .external("w", &[("location", location), ("offset", offset), ("length", "4")])
            .file()
    };
    let open = |location, offset| {
        fs::write(folder.join("model.onnx"), file(location, offset)).unwrap();
        Model::open(folder.join("model.onnx"), &LoadOptions::new())
    };
    assert_eq!(floats(&run(&open("data/weights", "4").unwrap(), &[("X", &array(&[1], &[2.0]))]).unwrap()[0]), [6.0]);
    assert_refused(open("data/weights", "6"), &["tensor `w`", "8 bytes"]);
    assert_refused(open("absent", "0"), &["tensor `w`", "absent"]);
    assert_refused(load(&file("data/weights", "0")), &["tensor `w`", "path"]);

    let private = root.path().join("private");
    #[cfg(unix)]
    std::os::unix::fs::symlink(&private, folder.join("link")).unwrap();
    for location in ["../private", private.to_str().unwrap(), "data"].into_iter().chain(cfg!(unix).then_some("link")) {
        assert_refused(open(location, "0"), &["tensor `w`", "inside the model's folder"]);
    }
}

/// A convolution and a dense layer that are large enough to be narrowed.
pub fn products() -> Model {
    let conv = Onnx::new("Conv", &["a"]).shaped_input("X", &[1, 24, 0]).stored("w", &noise(&[64, 24, 3], 1));
    let dense = conv.then("Tanh", &["a"], "b").default("v", &noise(&[1, 4096], 2)).then("MatMul", &["b", "v"], "c");
    load(&dense.file()).unwrap()
}

#[test]
fn large_products_take_every_precision_and_keep_it_in_a_packed_file() {
    let (model, x) = (products(), noise(&[1, 24, 3], 3));
    let exact = run(&model, &[("X", &x)]).unwrap();
    for (name, tolerance) in [("f16", 1e-3), ("bf16", 1e-2), ("int8", 2e-2)] {
        let narrow = model.with_precision(&name.parse::<Precision>().unwrap()).unwrap();
        assert!(
            narrow.layers().len() == 2 && narrow.layers().iter().all(|layer| layer.kernel().unwrap().contains(name))
        );
        let found = run(&narrow, &[("X", &x)]).unwrap();
        assert_ne!(found, exact);
        found.iter().zip(&exact).for_each(|(found, exact)| assert_close(floats(found), floats(exact), tolerance, name));
        assert_eq!(run(&load(&narrow.to_bytes().unwrap()).unwrap(), &[("X", &x)]).unwrap(), found);
    }
}
