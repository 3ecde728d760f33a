//! `pack`, and `--dtype`.

use recurra::Precision;
use recurra_model::Array;

use crate::protobuf::Onnx;
use crate::support::Folder;

#[test]
fn a_packed_file_runs_as_its_model_does_in_that_type() {
    let folder = Folder::new();
    let mut results = Vec::new();
    for name in Precision::PLAIN.iter().map(Precision::name) {
        let report = folder.succeed(&format!("pack amp.json --dtype {name} --input guitar.wav --output amp.recurra")).0;
        let error = if name == "f32" { "error of output against f32: none" } else { "signal to noise" };
        assert!(report.contains(&format!("amp.recurra: {name}")) && report.contains(error), "{report}");
        assert!(folder.succeed("inspect amp.recurra").0.contains(&format!("type: {name}\n")));

        folder.succeed(&format!("run amp.json --dtype {name} --input guitar.wav --warm-up 0.01 --output a.wav"));
        folder.succeed("run amp.recurra --input guitar.wav --warm-up 0.01 --output b.wav");
        assert!(folder.read("a.wav") == folder.read("b.wav") && !results.contains(&folder.read("a.wav")), "{name}");
        results.push(folder.read("a.wav"));
    }
}

#[test]
fn static_int8_is_calibrated_on_the_input() {
    let folder = Folder::new();
    folder.write("x.csv", "0.5\n-2\n1\n");
    folder.succeed("pack rnn.json --tanh --dtype static-int8 --input x.csv --output fixed.recurra");
    folder.succeed("run fixed.recurra --dtype static-int8 --input x.csv --output y.csv");
    // The input spans 3, so values are multiples of 1/85.
    let codes = Vec::from_iter(
        folder.text("y.csv").lines().filter_map(|line| line.parse().ok()).map(|y: f32| (y * 85.0).round()),
    );
    assert_eq!(codes, [39.0, -78.0, 7.0]);
    folder.fail("pack rnn.json --tanh --dtype static-int8 --output out.recurra", 1, &["needs scales", "--input"]);
    folder.fail("pack copy1.json --dtype static-int8 --input x.csv --output out.recurra", 1, &["first layer"]);
}

#[test]
fn bench_takes_every_type() {
    let folder = Folder::new();
    for (options, kernel) in [("bf16", "bf16"), ("bf16-cell --train", "bf16"), ("f16", " f16"), ("int8", "int8")] {
        let command = format!("bench --cell lstm --input-size 3 --hidden-size 5 --seconds 0.001 --dtype {options}");
        assert!(folder.succeed(&command).0.contains(kernel));
    }
    assert!(folder.succeed("bench amp.json --input guitar.wav --seconds 0.001 --dtype int8").0.contains("int8"));
}

#[test]
fn refusals_leave_no_file() {
    let folder = Folder::new();
    folder.succeed("pack amp.json --dtype int8 --output small.recurra");
    let file = folder.read("small.recurra");
    folder.write("cut.recurra", &file[..file.len() - 1]);
    folder.write("wide.csv", "1,2,3\n");
    folder.fail("inspect cut.recurra", 1, &["cut.recurra", "cut off"]);
    folder.fail("pack amp.json --output amp.json", 2, &[".recurra"]);
    folder.fail("pack amp.json --dtype int4 --output out.recurra", 2, &["int4", "bf16"]);
    folder.fail("pack amp.json --input wide.csv --output out.recurra", 1, &["wide.csv"]);
    folder.fail("pack small.recurra --dtype f16 --output out.recurra", 1, &["--dtype f16", "int8"]);
    folder.fail("pack small.recurra --input guitar.wav --output out.recurra", 1, &["already packed in int8"]);
}

#[test]
fn auto_needs_a_sample_and_a_bound_and_says_what_it_chose() {
    let folder = Folder::new();
    let report = folder.succeed("pack amp.json --dtype auto --input guitar.wav --max-error 0 --output a.recurra").0;
    for line in ["a.recurra: f32", "the whole sample", "all stays in f32", "error of output against f32: none"] {
        assert!(report.contains(line), "{report}");
    }
    folder.fail("pack amp.json --dtype auto --input guitar.wav --output b.recurra", 2, &["--max-error"]);
    folder.fail("pack amp.json --dtype auto --max-error 0.1 --output b.recurra", 2, &["--input"]);
    folder.fail("pack amp.json --input guitar.wav --max-error 0.1 --output b.recurra", 1, &["--dtype auto"]);
    folder.fail("run amp.json --dtype auto --input guitar.wav --output b.wav", 1, &["recurra pack"]);
}

#[test]
fn a_profile_lists_each_step_over_the_stored_frames() {
    let (folder, one) = (Folder::new(), Array::from_f32([1, 1, 1], vec![1.0]).unwrap());
    let node = Onnx::new("RNN", &["y"]).shaped_input("x", &[2, 1, 1]).stored("W", &one).stored("R", &one);
    folder.write("frames.onnx", node.file());
    folder.write("x.csv", "1\n2\n3\n4\n5\n6\n");
    let report = folder.succeed("pack frames.onnx --window 2 --input x.csv --output frames.recurra").0;
    assert!(report.contains("error of y against f32: none"), "{report}");
    let command = "bench frames.recurra --input x.csv --seconds 0.001 --profile";
    assert!(folder.succeed(command).0.contains("recurrent  RNN y"));
    let report: serde_json::Value = serde_json::from_str(&folder.succeed(&format!("{command} --json")).0).unwrap();
    let steps = report["profile"].as_array().unwrap();
    assert!(steps.iter().any(|step| step["node"] == "y" && step["gflops"].as_f64() > Some(0.0)), "{report}");
    assert!((0.0..=1.0).contains(&steps.iter().map(|step| step["share"].as_f64().unwrap()).sum::<f64>()));
}
