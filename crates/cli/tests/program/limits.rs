//! Files that claim more than they hold, or than the limits allow. The program has 40 MB, so it must refuse each for
//! its own reason, before it asks for the memory.

use std::fs::OpenOptions;
use std::io::{Cursor, Write};

use recurra_model::Array;
use serde_json::json;
use zip::ZipWriter;
use zip::write::SimpleFileOptions;

use crate::arrays::npy;
use crate::protobuf::Onnx;
use crate::support::Folder;

#[track_caller]
fn assert_refused(model: impl AsRef<[u8]>, words: &[&str]) {
    let folder = Folder::new().capped(40);
    folder.write("model", model);
    folder.fail("inspect model", 1, words);
}

/// An archive whose entries each claim to inflate to `size`.
fn bomb(names: &[&str], size: u32) -> Vec<u8> {
    let mut archive = ZipWriter::new(Cursor::new(Vec::new()));
    for name in names {
        archive.start_file(name, SimpleFileOptions::default()).unwrap();
        archive.write_all(&[0; 1000]).unwrap();
    }
    let mut bytes = archive.finish().unwrap().into_inner();
    for start in 0..bytes.len() {
        if bytes[start..].starts_with(b"PK\x01\x02") {
            bytes[start + 24..][..4].copy_from_slice(&size.to_le_bytes());
        }
    }
    bytes
}

#[test]
fn a_file_that_is_too_large_is_not_read() {
    let folder = Folder::new().capped(40);
    // It is sparse, and takes no room on the disk.
    OpenOptions::new().write(true).open(folder.path("rnn.json")).unwrap().set_len(17 << 30).unwrap();
    folder.fail("inspect rnn.json", 1, &["rnn.json", "at most 16384 MiB"]);
}

#[test]
fn a_file_within_the_limit_that_does_not_fit_is_an_error() {
    let folder = Folder::new().capped(40);
    OpenOptions::new().write(true).open(folder.path("rnn.json")).unwrap().set_len(1 << 30).unwrap();
    folder.fail("inspect rnn.json", 1, &["rnn.json", "out of memory"]);
}

#[test]
fn headers_that_claim_more_than_the_file_holds() {
    assert_refused(Onnx::new("Relu", &["y"]).raw("w", 1, &[1 << 30], &[0; 4]).file(), &["`w`", "1073741824 values"]);
    let header = br#"{"weight_ih_l0":{"dtype":"F32","shape":[32768,8192],"data_offsets":[0,1073741824]}}"#;
    assert_refused([&(header.len() as u64).to_le_bytes()[..], header].concat(), &["safetensors", "its header gives"]);
    assert_refused(b"\0\0\0\x05\0\0\0\0{}", &["safetensors", "inside its header"]);
    let nam = r#"{"architecture": "LSTM", "version": "0.5.0", "weights": [0],
        "config": {"num_layers": 1000, "input_size": 1, "hidden_size": 100000}}"#;
    assert_refused(nam, &["weights"]);
    assert_refused(bomb(&["a/data.pkl"], 1 << 20), &["data.pkl", "1048576 bytes that its header gives"]);

    let folder = Folder::new().capped(40);
    folder.write("in.npy", npy("<f4", "True", "(1000000000, 1)", &[0; 4]));
    folder.fail("run copy1.json --input in.npy --output out.npy", 1, &["in.npy", "4000000000 bytes", "found 4"]);
    let mut audio = folder.read("guitar.wav");
    audio[43] = 0x70;
    folder.write("in.wav", audio);
    folder.fail("run copy1.json --input in.wav --output out.npy", 1, &["in.wav", "cut off"]);
}

#[test]
fn archives_that_would_inflate_past_the_limit() {
    assert_refused(bomb(&["a/data.pkl"], 1 << 30), &["data.pkl", "expand to at most 256 MiB"]);
    assert_refused(bomb(&["model.weights.h5"], 1 << 30), &["model.weights.h5", "expand to at most 256 MiB"]);
    let folder = Folder::new().capped(40);
    folder.write("in.npz", bomb(&["a.npy", "b.npy", "c.npy", "d.npy", "e.npy"], 4_000_000_000));
    folder.fail("run copy1.json --input in.npz --output out.npy", 1, &["in.npz", "at most 16 GiB"]);
}

#[test]
fn graphs_that_would_compute_their_way_past_the_limit() {
    let one = Array::from_f32([1], vec![1.0]).unwrap();
    let filled = |size: i64| Onnx::new("Expand", &["y"]).stored("one", &one).raw("size", 7, &[1], &size.to_le_bytes());
    assert_refused(filled(1 << 40).file(), &["Expand", "2147483647"]);
    for operator in ["CumSum", "ReduceSum"] {
        let graph = filled(1 << 30).default("zero", &one).then("Shape", &["y"], "shape");
        let graph = graph.then("Sub", &["shape", "shape"], "axis").then(operator, &["y", "axis"], "sum");
        assert_refused(graph.file(), &[operator, "expand to at most 256 MiB"]);
    }
    let shape = [1, 1, 1 << 17].map(i64::to_le_bytes);
    let graph = Onnx::new("MaxPool", &["y"]).operand("ones").ints("kernel_shape", &[1 << 16]).default("one", &one);
    let graph = graph.raw_default("shape", 7, &[3], shape.as_flattened()).then("Expand", &["one", "shape"], "ones");
    assert_refused(graph.file(), &["MaxPool", "more computing"]);
}

#[test]
fn weights_that_would_grow_past_the_limit_when_packed() {
    let (groups, one) = (800_000_i64, Array::from_f32([1], vec![1.0]).unwrap());
    let shape = [groups, 2, 1].map(i64::to_le_bytes);
    let graph = Onnx::new("Conv", &["y"]).input("x").operand("w").int("group", groups).default("one", &one);
    let graph = graph.raw_default("shape", 7, &[3], shape.as_flattened()).then("Expand", &["one", "shape"], "w");
    assert_refused(graph.file(), &["packed weights", "at most 256 MiB"]);
}

#[test]
fn files_whose_parsed_form_would_be_past_the_limit() {
    // Version 10, and then a graph of 10 MiB of empty nodes.
    assert_refused([&b"\x08\x0a\x3a\x80\x80\x80\x05"[..], &b"\x0a\0".repeat(5 << 20)].concat(), &["fields", "limit"]);
    assert_refused(format!(r#"{{"a": [{}0]}}"#, r#"{"":{}},"#.repeat(500_000)), &["parsed JSON", "limit"]);
}

#[test]
fn convolutions_that_would_remember_past_the_limit_together() {
    let layer = json!({"type": "conv1d", "shape": [null, null, 1], "kernel_size": [2], "dilation": [4_000_000],
        "weights": [[[[1]], [[1]]], [0]]});
    assert_refused(json!({"in_shape": [null, null, 1], "layers": vec![layer; 5]}).to_string(), &["past values in all"]);
}

#[test]
fn an_unrolled_loop_holds_its_weights_once() {
    let weights = Array::from_f32([512, 512], vec![0.5; 512 * 512]).unwrap();
    let mut graph = Onnx::new("Relu", &["h0"]).input("x").default("w", &weights);
    for step in 0..400 {
        let [negated, before, after] = [format!("w{step}"), format!("h{step}"), format!("h{}", step + 1)];
        graph = graph.then("Neg", &["w"], &negated).then("MatMul", &[&before, &negated], &after);
    }
    let folder = Folder::new().capped(40);
    folder.write("model", graph.file());
    folder.succeed("inspect model");
}

#[test]
fn deep_nesting() {
    assert_refused(format!(r#"{{"layers": {}"#, "[".repeat(100_000)), &["128 levels of nesting"]);
    let graph = (0..1000).fold(Onnx::new("Relu", &["y"]), |graph, _| graph.nested());
    assert_refused(graph.file(), &["ONNX", "recursion limit"]);
    assert_refused(Onnx::new("Relu", &["y"]).raw("w", 1, &[1; 33], &[0; 4]).file(), &["`w`", "32 axes"]);
}
