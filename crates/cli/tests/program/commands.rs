//! `inspect`, `bench`, and what all commands share.

use recurra::{Cell, Isa};
use serde_json::Value;

use crate::arrays::floats;
use crate::protobuf::Onnx;
use crate::support::Folder;

const BENCH: &str = "bench --input-size 3 --hidden-size 5 --seconds 0.001 --json";

fn json(folder: &Folder, arguments: &str) -> Value {
    serde_json::from_str(&folder.succeed(arguments).0).unwrap()
}

#[test]
fn inspect_describes_a_model() {
    let folder = Folder::new();
    assert!(folder.succeed("inspect amp.json").0.contains("lstm 1 -> 12, hidden 12"));
    let found = json(&folder, "inspect amp.json --json");
    assert_eq!((&found["format"], &found["parameters"]), (&"guitarml".into(), &(4 * 12 * 15 + 13).into()));
    assert_eq!(json(&folder, "inspect rnn.json --json")["inputs"][1]["name"], "h_0");
}

#[test]
fn what_a_file_leaves_open_stops_a_run_and_not_its_description() {
    let folder = Folder::new();
    folder.write("net.json", r#"{"rnn.weight_ih_l0": [[1]], "rnn.weight_hh_l0": [[1]], "head.bias": [0]}"#);
    let needs = ["`head.bias`", "--prefix to `rnn`", "--tanh", "--relu"];
    for command in ["run net.json --input guitar.wav --output y.csv", "pack net.json --output y.recurra"] {
        folder.fail(command, 1, &needs);
    }
    let found = json(&folder, "inspect net.json --json");
    assert!(needs.iter().all(|need| found["needs"].to_string().contains(need)) && found["layers"][0]["name"] == "rnn");

    folder.write("x.npy", floats("(1, 2, 1)", &[1.0, 2.0]));
    for (option, expected) in [("", "1.0,2.0\n"), ("--batch-first", "1.0\n3.0\n")] {
        assert_eq!(
            folder.succeed(&format!("run net.json --prefix rnn --relu {option} --input x.npy --output -")).0,
            expected
        );
    }
    folder.write("double.onnx", Onnx::new("Neg", &["y"]).double_input("x").file());
    folder.fail("run double.onnx --input x.npy --output -", 1, &["f64", "--dtype to f32"]);
    assert_eq!(folder.succeed("run double.onnx --dtype f32 --input x.npy --output -").0, "-1.0\n-2.0\n");
}

#[test]
fn bench_times_every_cell_and_a_model() {
    let folder = Folder::new();
    let modes = [("", 2), ("--train", 6)];
    for (&(name, cell), (mode, per_weight)) in Cell::NAMED.iter().flat_map(|named| modes.map(|mode| (named, mode))) {
        let stack = format!("--cell {name} --layers 2 --bidirectional --batch 7 --steps 4");
        let found = json(&folder, &format!("{BENCH} {stack} {mode}"));
        let flops = found["gflops"].as_f64().unwrap() * found["median_us"].as_f64().unwrap() * 1e3;
        let expected = per_weight * cell.kind().gates() * 5 * (3 + 5 + 10 + 5) * 2 * 7 * 4;
        assert!((flops / expected as f64 - 1.0).abs() < 0.01, "{found}");
    }
    assert!(json(&folder, &format!("{BENCH} --cell gru --unpacked"))["kernel"].to_string().contains("unpacked"));
    let found = json(&folder, "bench amp.json --input guitar.wav --seconds 0.001 --json");
    assert!(found["median_us"].as_f64().unwrap() > 0.0 && found["kernel"].is_string(), "{found}");
}

#[test]
fn the_environment_forces_an_instruction_set() {
    let folder = Folder::new();
    for (name, available) in Isa::ALL.iter().map(|isa| (isa.name(), isa.is_available())).chain([("mmx", false)]) {
        let output = folder.command(&format!("{BENCH} --cell lstm")).env("RECURRA_ISA", name).output().unwrap();
        assert_eq!(output.status.code(), Some(i32::from(!available)));
        assert!(String::from_utf8(if available { output.stdout } else { output.stderr }).unwrap().contains(name));
    }
}

#[test]
fn wrong_usage_exits_with_two() {
    let folder = Folder::new();
    folder.fail("", 2, &["Usage"]);
    folder.fail("run amp.json --input guitar.wav", 2, &["--output"]);
    folder.fail("run amp.json --input guitar.wav --output out.mp3", 2, &["mp3", ".wav"]);
    folder.fail("inspect amp.json --verbose", 2, &["--verbose"]);
    folder.fail(&format!("{BENCH} --cell lstmm"), 2, &["lstmm", "gru-lbr"]);
    folder.fail(&format!("{BENCH} --cell lstm --threads 0"), 2, &["--threads"]);
    folder.fail("bench amp.json --input guitar.wav --train", 2, &["--train"]);
    folder.fail(&format!("{BENCH} --cell lstm --unpacked --dtype f16"), 2, &["--unpacked", "--dtype"]);
}

#[test]
fn failures_exit_with_one() {
    let folder = Folder::new();
    folder.fail("inspect absent.nam", 1, &["absent.nam"]);
    folder.fail("inspect guitar.wav", 1, &["guitar.wav", "RIFF"]);
    folder.fail("inspect amp.json --prefix rec", 1, &["--prefix"]);
    folder.write("saved_model.pb", "");
    folder.fail("inspect .", 1, &["SavedModel", "tf2onnx"]);
    folder.fail("run amp.json --input guitar.wav --output absent/out.wav", 1, &["absent/out.wav"]);
    folder.fail(&format!("{BENCH} --cell lstm --dtype int8 --train"), 1, &["training in int8"]);
}
