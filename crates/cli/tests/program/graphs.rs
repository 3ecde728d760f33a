//! Whole models, and running them over frames.

use std::fs;
use std::path::Path;

use recurra_model::{Array, LoadOptions, Model};
use serde_json::Value;

use crate::audio;
use crate::protobuf::Onnx;
use crate::support::Folder;

/// `y = x + state`, for frames of `[N, 3]`. `x.csv` counts from 1 to 7.
fn folder() -> Folder {
    let folder = Folder::new();
    folder.write("add.onnx", Onnx::new("Add", &["y"]).shaped_input("x", &[0, 3]).shaped_input("state", &[0, 3]).file());
    folder.write("x.csv", "1.0\n2\n3\n4\n5\n6\n7\n");
    folder
}

#[test]
fn frames_overlap_and_only_audio_is_padded() {
    let folder = folder();
    for (options, expected) in [
        ("", "1,2,3 4,5,6 5,6,7"),
        ("--hop 2", "1,2,3 3,4,5 5,6,7"),
        ("--hop 5", "1,2,3 5,6,7"),
        ("--no-padding", "1,2,3 4,5,6"),
        ("--hop 5 --no-padding", "1,2,3"),
        ("--sample-rate 8000", "1,2,3 4,5,6 7,0,0"),
        ("--sample-rate 8000 --hop 2", "0,1,2 2,3,4 4,5,6 6,7,0"),
        ("--sample-rate 8000 --hop 4", "1,2,3 5,6,7"),
        ("--sample-rate 8000 --hop 5", "1,2,3 6,7,0"),
        ("--sample-rate 8000 --hop 2 --no-padding", "1,2,3 3,4,5 5,6,7"),
    ] {
        folder.succeed(&format!("run add.onnx --input x.csv --constant state=0 --window 3 {options} --output y.csv"));
        assert_eq!(folder.text("y.csv").replace(".0", "").trim().replace('\n', " "), expected, "{options}");
    }
}

#[test]
fn a_table_of_one_window_needs_no_axis_of_rows_unless_it_is_square() {
    let folder = folder();
    let axes = [1, 2].map(i64::to_le_bytes).concat();
    let peaks = |shape| Onnx::new("ReduceMax", &["y"]).shaped_input("x", shape).raw("axes", 7, &[2], &axes).file();
    folder.write("wide.onnx", peaks(&[0, 2, 3]));
    folder.write("wide.csv", "1.5,2,3\n4,6,5\n");
    assert_eq!(folder.succeed("run wide.onnx --input wide.csv --output -").0, "6.0\n");
    folder.write("square.onnx", peaks(&[0, 2, 2]));
    folder.write("square.csv", "1.5,2\n4,6\n");
    folder.fail("run square.onnx --input square.csv --output y.csv", 1, &["equal axes", "[1, 2, 2]"]);
}

#[test]
fn feedback_starts_from_zeros_or_from_what_is_given() {
    let folder = folder();
    folder.succeed("run add.onnx --input x.csv --feedback y=state --window 3 --output y.csv");
    assert_eq!(folder.text("y.csv"), "1.0,2.0,3.0\n5.0,7.0,9.0\n12.0,7.0,9.0\n");
    folder.succeed("run add.onnx --input x.csv --constant state=10 --feedback y=state --window 3 --output y.csv");
    assert!(folder.text("y.csv").ends_with("22.0,17.0,19.0\n"));

    folder.fail("run add.onnx --input x.csv --feedback z=state --window 3 --output z.csv", 1, &["`y`", "found `z`"]);
    folder.fail("run add.onnx --input x.csv --feedback y=state --window 4 --output z.csv", 1, &["[4]", "[free, 3]"]);
    folder.fail("run add.onnx --input x=x.csv --window 3 --output z.csv", 1, &["state", "missing"]);
    folder.fail("run add.onnx --input x.csv --feedback y=state --output z.csv", 2, &["--window"]);
}

#[test]
fn audio_in_frames_with_feedback_is_the_whole_run() {
    let folder = folder();
    folder.succeed("run rnn.json --tanh --input guitar.wav --output whole.wav");
    folder.succeed("run rnn.json --tanh --input guitar.wav --window 77 --feedback h_n=h_0 --output frames.wav");
    assert_eq!(folder.read("frames.wav"), folder.read("whole.wav"));
}

#[test]
fn each_channel_of_a_recording_is_a_stream_of_frames() {
    let folder = folder();
    audio::write_floats(&folder, 2, 8000, &[1.0, -1.0, 2.0, -2.0, 3.0, -3.0, 4.0, -4.0]);
    folder
        .write("mono.onnx", Onnx::new("Add", &["y"]).shaped_input("x", &[1, 3]).shaped_input("state", &[1, 3]).file());
    for model in ["add.onnx", "mono.onnx"] {
        let command = format!("run {model} --input in.wav --feedback y=state --window 3 --output");
        folder.succeed(&format!("{command} out.wav"));
        assert_eq!(audio::read(&folder).1, [1.0, -1.0, 2.0, -2.0, 3.0, -3.0, 5.0, -5.0]);
        assert_eq!(folder.succeed(&format!("{command} -")).0.replace(".0", ""), "1,2,3,-1,-2,-3\n5,2,3,-5,-2,-3\n");
    }
    folder.fail(
        "run add.onnx --input in.wav --feedback y=state --window 3 --hop 1 --output z.wav",
        1,
        &["WAV", "[2, 3]"],
    );
}

#[test]
fn a_whole_recording_is_arranged_for_a_graph_of_samples() {
    let (folder, one) = (folder(), Array::from_f32([1, 1, 1], vec![1.0]).unwrap());
    audio::write_floats(&folder, 2, 8000, &[1.0, 10.0, 2.0, 20.0, 3.0, 30.0]);
    let sums =
        |shape| Onnx::new("CumSum", &["y"]).shaped_input("x", shape).raw("axis", 7, &[], &(-1_i64).to_le_bytes());
    let rnn = Onnx::new("RNN", &["y"]).shaped_input("x", &[0, 1, 1]).stored("W", &one).stored("R", &one);
    for graph in
        [sums(&[0, 0]), sums(&[1, 0]), sums(&[0]), rnn.strings("activations", &["Relu"]).then("Neg", &["y"], "z")]
    {
        folder.write("sums.onnx", graph.file());
        folder.succeed("run sums.onnx --input in.wav --output out.wav");
        assert_eq!(audio::read(&folder).1, [1.0, 10.0, 3.0, 30.0, 6.0, 60.0]);
    }
}

#[test]
fn integers_are_written_as_integers() {
    let folder = folder();
    folder.write("best.onnx", Onnx::new("ArgMax", &["y"]).input("x").file());
    folder.succeed("run best.onnx --input x.csv --output y.csv");
    folder.succeed("run best.onnx --input x.csv --output y.npy");
    let array = folder.read("y.npy");
    assert!(
        folder.text("y.csv") == "6\n"
            && array.ends_with(&6_i64.to_le_bytes())
            && array.windows(3).any(|text| text == b"<i8")
    );
}

#[test]
fn inspect_lists_what_cannot_run_and_a_prefix_runs_a_layer_alone() {
    let (folder, one) = (folder(), Array::from_f32([1, 1, 1], vec![1.0]).unwrap());
    let rnn = Onnx::new("RNN", &["y"]).input("x").stored("W", &one).stored("R", &one).strings("activations", &["Relu"]);
    folder.write("odd.onnx", rnn.then("Unique", &["y"], "a").then("Det", &["a"], "b").file());
    assert!(folder.succeed("inspect odd.onnx").0.ends_with("unsupported:\n  Det\n  Unique\n"));
    folder.fail("run odd.onnx --input x.csv --output y.csv", 1, &["Det, Unique", "`y`", "--prefix"]);
    folder.write("det.onnx", Onnx::new("Det", &["y"]).input("x").file());
    folder.fail("run det.onnx --input x.csv --output y.csv", 1, &["no recurrent layer"]);
    folder.succeed("run odd.onnx --prefix y --input x.csv --output y.csv");
    assert!(folder.text("y.csv").ends_with("21.0\n28.0\n"));
}

#[test]
fn inspect_lists_the_stacks_of_a_file_that_has_several() {
    let folder = folder();
    folder.write(
        "two.json",
        r#"{"a.weight_ih": [[1]], "a.weight_hh": [[1]], "b.weight_ih": [[1, 2]], "b.weight_hh": [[1]]}"#,
    );
    let report: Value = serde_json::from_str(&folder.succeed("inspect two.json --json").0).unwrap();
    assert_eq!(
        (&report["stacks"][0], &report["layers"][1]["name"], &report["layers"][1]["input_size"]),
        (&"a".into(), &"b".into(), &2.into())
    );
}

#[test]
fn a_keras_model_takes_a_table_under_any_name_and_packs() {
    let folder = folder();
    let golden =
        Path::new(env!("CARGO_MANIFEST_DIR")).join("../reference/golden/keras/bidirectional_lstm_sum_dense.keras");
    fs::copy(golden, folder.path("model.bin")).unwrap();
    folder.write("x.csv", "1,0,0,0,0,0,0\n0,1,0,0,0,0,0\n");
    folder.succeed("run model.bin --dtype f16 --input x.csv --output y.csv");
    assert_eq!(Vec::from_iter(folder.text("y.csv").lines().map(|line| line.split(',').count())), [3, 3]);
    folder.succeed("pack model.bin --dtype f16 --output model.recurra");
    folder.succeed("run model.recurra --input x.csv --output z.csv");
    assert_eq!(folder.text("z.csv"), folder.text("y.csv"));
    assert!(folder.succeed("bench model.recurra --input x.csv --seconds 0").0.contains("f16"));
}

#[test]
fn frames_are_refused_where_they_would_lose_a_state() {
    folder().fail("run amp.json --input x.csv --window 4 --output y.csv", 1, &["--window", "state again"]);
}

#[test]
fn a_packed_file_keeps_its_frames() {
    let folder = folder();
    audio::write_floats(&folder, 1, 8000, &[1.0, 2.0, 3.0, 4.0, 5.0, 6.0]);
    folder.succeed("pack add.onnx --feedback y=state --window 3 --output add.recurra");
    folder.succeed("run add.recurra --input in.wav --output out.wav");
    assert_eq!(audio::read(&folder).1, [1.0, 2.0, 3.0, 5.0, 7.0, 9.0]);
    folder.succeed("pack add.onnx --feedback y=state --window 3 --delay 2 --output late.recurra");
    folder.succeed("run late.recurra --input in.wav --output out.wav");
    assert_eq!(audio::read(&folder).1, [3.0, 5.0, 7.0, 9.0, 5.0, 7.0]);
}

#[test]
fn a_series_is_not_guessed_to_be_the_steps_of_a_model_for_one_step() {
    let (folder, one) = (folder(), Array::from_f32([1, 1, 1], vec![1.0]).unwrap());
    for (name, shape) in [("rows.onnx", [1, 0, 1]), ("short.onnx", [2, 1, 1])] {
        let rnn = Onnx::new("RNN", &["y"]).shaped_input("x", &shape).stored("W", &one).stored("R", &one);
        let head = rnn.default("V", &Array::from_f32([1, 1], vec![2.0]).unwrap()).then("MatMul", &["y", "V"], "z");
        folder.write(name, head.file());
    }
    folder.fail("run rows.onnx --input x.csv --output y.csv", 1, &["shape"]);
    assert!(folder.succeed("run short.onnx --input x.csv --output y.csv").1.contains("another length"));
}

#[test]
fn a_model_with_no_time_axis_is_called_on_each_row_and_keeps_its_state() {
    let graph = Onnx::new("Add", &["next"]).shaped_input("x", &[1, 2]).shaped_input("total", &[1, 2]);
    let model = Model::from_bytes(&graph.then("Neg", &["next"], "y").file(), &LoadOptions::new()).unwrap();
    let state = ("next".to_owned(), "total".to_owned(), Array::from_f32([1, 2], vec![10.0, 20.0]).unwrap());
    let folder = Folder::new();
    folder.write("sum.recurra", model.with_states(vec![state], None).unwrap().to_bytes().unwrap());
    assert!(folder.succeed("inspect sum.recurra").0.contains("state:\n  total: f32 [1, 2]\n"));
    folder.succeed("pack sum.recurra --output again.recurra");
    for (input, expected) in [("1.5,2\n", &[-11.5, -22.0][..]), ("1.5,2\n3,4\n", &[-11.5, -22.0, -14.5, -26.0])] {
        folder.write("x.csv", input);
        let table = folder.succeed("run again.recurra --input x.csv --output -").0;
        assert_eq!(Vec::from_iter(table.split([',', '\n']).filter_map(|cell| cell.parse::<f32>().ok())), expected);
    }
}
