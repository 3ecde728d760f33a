//! Names from a model stay text.

use std::io::Cursor;

use serde_json::Value;

use crate::protobuf::Onnx;
use crate::support::Folder;

fn folder(output: &str) -> Folder {
    let folder = Folder::new();
    folder.write("model.onnx", Onnx::new("Relu", &[output]).input("x").file());
    folder.write("x.csv", "1\n-2\n");
    folder
}

#[test]
fn a_name_is_no_terminal_escape() {
    let name = "\x1b[2J\u{9b}y";
    let folder = folder(name);
    let [text, json] = ["", "--json"].map(|option| folder.succeed(&format!("inspect model.onnx {option}")).0);
    assert!(text.contains(r"\u001b[2J\u009by") && text.is_ascii() && json.is_ascii(), "{text:?} {json:?}");
    assert_eq!(serde_json::from_str::<Value>(&json).unwrap()["outputs"][0]["name"], name);
}

#[test]
fn a_name_leads_out_of_no_folder() {
    let folder = folder("../../y");
    folder.succeed("run model.onnx --input x.csv --output out.npz");
    let mut archive = zip::ZipArchive::new(Cursor::new(folder.read("out.npz"))).unwrap();
    assert!(archive.len() == 1 && archive.by_name(".._.._y.npy").is_ok());
}

#[test]
fn a_name_is_no_spreadsheet_formula() {
    let folder = folder("=1+1");
    folder.succeed("run model.onnx --input x.csv --output out.csv");
    assert_eq!(folder.text("out.csv"), "1.0\n0.0\n");
    folder.write("x.csv", "@who,x\n=cmd(),1\n\"+a, b\",2\n-c,3\n");
    let expected = "'@who,'=1+1\n'=cmd(),1.0\n\"'+a, b\",2.0\n'-c,3.0\n";
    assert_eq!(folder.succeed("run model.onnx --input x.csv --output -").0, expected);
}
