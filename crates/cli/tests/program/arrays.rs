//! `.npy` and `.npz` files.

use std::io::{Cursor, Read, Write};

use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

use crate::protobuf::Onnx;
use crate::support::Folder;

pub fn npy(kind: &str, fortran: &str, shape: &str, data: &[u8]) -> Vec<u8> {
    let header = format!("{:<117}\n", format!("{{'descr': '{kind}', 'fortran_order': {fortran}, 'shape': {shape}, }}"));
    [b"\x93NUMPY\x01\x00\x76\x00", header.as_bytes(), data].concat()
}

pub fn floats(shape: &str, values: &[f32]) -> Vec<u8> {
    npy("<f4", "False", shape, &values.iter().flat_map(|value| value.to_le_bytes()).collect::<Vec<_>>())
}

/// A file's header without its spacing, and its values.
pub fn contents(file: &[u8]) -> (String, &[u8]) {
    let (header, values) = file[10..].split_at(u16::from_le_bytes([file[8], file[9]]).into());
    (String::from_utf8_lossy(header).replace([' ', '\n'], "").replace(",)", ")"), values)
}

#[test]
fn types_and_orders_all_read_as_the_same_values() {
    let folder = Folder::new().with_series_model(2);
    let expected = floats("(2, 2)", &[1.0, 2.0, 3.0, 4.0]);
    for file in [
        expected.clone(),
        floats("(2L, 2L)", &[1.0, 2.0, 3.0, 4.0]),
        npy(">f8", "False", "(2, 2)", [1.0, 2.0, 3.0, 4.0].map(f64::to_be_bytes).as_flattened()),
        npy("<f2", "False", "(2, 2)", [0x3c00, 0x4000, 0x4200, 0x4400].map(u16::to_le_bytes).as_flattened()),
        npy("<i4", "True", "(2, 2)", [1, 3, 2, 4].map(i32::to_le_bytes).as_flattened()),
        npy("|u1", "False", "(2, 2)", &[1, 2, 3, 4]),
    ] {
        folder.write("in.npy", file);
        folder.succeed("run relu2.onnx --input in.npy --output out.npy");
        assert_eq!(contents(&folder.read("out.npy")), contents(&expected));
    }
}

#[test]
fn integers_are_exact_as_integers_and_no_audio() {
    let (folder, large) = (Folder::new(), 1_700_000_001_i64);
    folder.write("same.onnx", Onnx::new("Identity", &["y"]).integer_input("x").file());
    folder.write("in.npy", npy("<i8", "False", "(1,)", &large.to_le_bytes()));
    assert_eq!(folder.succeed("run same.onnx --input in.npy --output -").0, format!("{large}\n"));
    folder.fail("run amp.json --input in.npy --output out.wav", 1, &["in.npy", "integers", "scale"]);
    folder.write("in.csv", "10000\n-2000\n");
    folder.fail("run amp.json --input in.csv --output out.wav", 1, &["in.csv", "integers", "scale"]);
    folder.fail("run rnn.json --tanh --input in.npy --sample-rate 8000 --output out.wav", 1, &["integers", "scale"]);
}

#[test]
fn archives_and_named_files_feed_a_state_dict() {
    let folder = Folder::new();
    let lengths = npy("<i8", "False", "(2,)", [2, 0].map(i64::to_le_bytes).as_flattened());
    let inputs =
        [("input", floats("(2, 2, 1)", &[1.0; 4])), ("h_0", floats("(1, 2, 1)", &[0.5, 0.25])), ("lengths", lengths)];
    let compressed = SimpleFileOptions::default().compression_method(CompressionMethod::Deflated);
    let mut archive = ZipWriter::new(Cursor::new(Vec::new()));
    for (name, file) in &inputs {
        archive.start_file(format!("{name}.npy"), compressed).unwrap();
        archive.write_all(file).unwrap();
        folder.write(&format!("{name}.npy"), file);
    }
    folder.write("in.npz", archive.finish().unwrap().into_inner());

    for given in ["in.npz", "input.npy h_0=h_0.npy lengths=lengths.npy"] {
        folder.succeed(&format!("run rnn.json --relu --input {given} --output out.npz"));
        let mut archive = ZipArchive::new(Cursor::new(folder.read("out.npz"))).unwrap();
        assert_eq!(archive.len(), 2);
        for (name, expected) in
            [("output.npy", floats("(2, 2, 1)", &[1.5, 0.0, 2.5, 0.0])), ("h_n.npy", floats("(1, 2, 1)", &[2.5, 0.25]))]
        {
            let mut found = Vec::new();
            archive.by_name(name).unwrap().read_to_end(&mut found).unwrap();
            assert_eq!(contents(&found), contents(&expected), "{name}");
        }
    }
}

#[test]
fn faults_are_named() {
    let folder = Folder::new();
    let whole = floats("(2, 2)", &[0.0; 4]);
    for (file, words) in [
        (floats("(1, 3)", &[0.0; 3]), &["in.npy", "expected 2", "found 3"][..]),
        (whole[..whole.len() - 1].to_vec(), &["in.npy", "16", "15"]),
        (floats("(99999999999, 99999999999)", &[]), &["in.npy", "99999999999"]),
        (npy("<c8", "False", "(1,)", &[0; 8]), &["in.npy", "<c8"]),
        (npy("<f8", "False", "(1, 2)", [1.0, 1e39].map(f64::to_le_bytes).as_flattened()), &["in.npy", "f32", "1e39"]),
        (floats(&"(".repeat(50), &[]), &["in.npy", "plain numbers"]),
        (b"1,2\n".to_vec(), &["in.npy"]),
    ] {
        folder.write("in.npy", file);
        folder.fail("run copy2.json --input in.npy --output out.npy", 1, words);
    }
    folder.write("in.npz", "PK");
    folder.fail("run copy2.json --input in.npz --output out.npy", 1, &["in.npz"]);
    folder.fail("run rnn.json --tanh --input x=in.npy --output out.npy", 1, &["`h_0`", "`x`"]);
    folder.fail("run rnn.json --tanh --constant input=1e39 --input h_0=guitar.wav --output out.npy", 1, &["1e39"]);
}
