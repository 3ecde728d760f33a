//! An output never costs an input, and a failed write says why.

use std::fs::{self, File, OpenOptions};
use std::os::unix::fs::symlink;
use std::process::Command;

use crate::protobuf::Onnx;
use crate::support::Folder;

#[test]
fn no_path_or_link_leads_an_output_onto_an_input() {
    let folder = Folder::new();
    folder.write("x.csv", "1\n2\n");
    folder.write("w.npy", 2_f32.to_le_bytes());
    folder.write("model.npz", Onnx::new("Mul", &["y"]).input("x").external("w", &[("location", "w.npy")]).file());
    folder.succeed("pack amp.json --output amp.recurra");
    symlink("guitar.wav", folder.path("soft.wav")).unwrap();
    fs::hard_link(folder.path("guitar.wav"), folder.path("hard.wav")).unwrap();
    let contents = || ["guitar.wav", "x.csv", "w.npy", "model.npz", "amp.recurra"].map(|name| folder.read(name));

    let before = contents();
    for command in [
        "run amp.json --input guitar.wav --output guitar.wav",
        "run amp.json --input guitar.wav --output ./soft.wav",
        "run amp.json --input soft.wav --output guitar.wav",
        "run amp.json --input input=guitar.wav --output hard.wav",
        "run model.npz --input x.csv --output model.npz",
        "run model.npz --input x.csv --output w.npy",
        "pack amp.recurra --dtype int8 --output amp.recurra",
    ] {
        folder.fail(command, 1, &["would replace"]);
    }
    let (read, appended) =
        (File::open(folder.path("x.csv")), OpenOptions::new().append(true).open(folder.path("x.csv")));
    let from_it = folder.command("run model.npz --input - --output x.csv").stdin(read.unwrap()).output();
    let onto_it = folder.command("run model.npz --input x.csv --output -").stdout(appended.unwrap()).output();
    assert_eq!([from_it, onto_it].map(|output| output.unwrap().status.code()), [Some(1); 2]);
    assert!(contents() == before);
}

#[test]
fn a_full_disk_gives_one_plain_line() {
    let folder = Folder::new();
    for name in ["out.npz", "out.npy", "out.csv", "out.wav"] {
        // With the signal ignored, a write past the limit fails as on a full disk.
        let script = format!(r#"trap '' XFSZ; ulimit -f 8; exec "$0" run amp.json --input guitar.wav --output {name}"#);
        let mut command = Command::new("sh");
        let output =
            command.args(["-c", &script, env!("CARGO_BIN_EXE_recurra")]).current_dir(folder.path("")).output().unwrap();
        let message = String::from_utf8(output.stderr).unwrap();
        assert!(
            message.starts_with(&format!("error: cannot write {name}")) && message.lines().count() == 1,
            "{message}"
        );
        assert!(!message.contains('{') && !folder.path(name).exists(), "{message}");
    }
}
