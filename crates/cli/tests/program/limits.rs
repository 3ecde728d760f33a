//! Files that claim more than they hold, or than the limits allow. The program has 40 MB, so it must refuse each for its
//! own reason, before it asks for the memory.

use std::fs::OpenOptions;
use std::io::{Cursor, Write};

use recurra_model::Array;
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
}

#[test]
fn deep_nesting() {
    assert_refused(format!(r#"{{"layers": {}"#, "[".repeat(100_000)), &["128 levels of nesting"]);
    let graph = (0..1000).fold(Onnx::new("Relu", &["y"]), |graph, _| graph.nested());
    assert_refused(graph.file(), &["ONNX", "recursion limit"]);
    assert_refused(Onnx::new("Relu", &["y"]).raw("w", 1, &[1; 33], &[0; 4]).file(), &["`w`", "32 axes"]);
}
