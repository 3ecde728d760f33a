//! A scratch folder to run the program in.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use recurra_model::Array;
use serde_json::json;
use tempfile::TempDir;

use crate::protobuf::Onnx;

pub struct Folder(TempDir, Option<usize>);

impl Folder {
    /// It holds the examples, the amp models `copy1.json` and `copy2.json`, which copy that many inputs, and
    /// `rnn.json`, a unit RNN.
    pub fn new() -> Self {
        let folder = Self(TempDir::new().unwrap(), None);
        for name in ["amp.json", "guitar.wav"] {
            fs::copy(Path::new(env!("CARGO_MANIFEST_DIR")).join("../../examples").join(name), folder.path(name))
                .unwrap();
        }
        for (size, matrix) in [(1, json!([[1]])), (2, json!([[1, 0], [0, 1]]))] {
            let layer = json!({"type": "dense", "shape": [null, null, size], "weights": [matrix]});
            folder.write(
                &format!("copy{size}.json"),
                json!({"in_shape": [null, null, size], "layers": [layer]}).to_string(),
            );
        }
        folder.write("rnn.json", r#"{"rnn.weight_ih_l0": [[1]], "rnn.weight_hh_l0": [[1]]}"#);
        folder
    }

    /// Adds `relu1.onnx` or the like, a sequence model of so many features that copies those that are positive.
    pub fn with_series_model(self, features: usize) -> Self {
        let identity = (0..features * features).map(|index| f32::from(index % (features + 1) == 0)).collect();
        let [w, r] =
            [identity, vec![0.0; features * features]].map(|values| Array::from_f32([1, features, features], values));
        let node = Onnx::new("RNN", &["y"]).input("x").stored("W", &w.unwrap()).stored("R", &r.unwrap());
        self.write(&format!("relu{features}.onnx"), node.strings("activations", &["Relu"]).file());
        self
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.path(name), contents).unwrap();
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    pub fn text(&self, name: &str) -> String {
        String::from_utf8(self.read(name)).unwrap()
    }

    /// The program then has at most this much memory for data, and a minute of processor time.
    #[cfg(target_os = "linux")]
    pub fn capped(self, megabytes: usize) -> Self {
        Self(self.0, Some(megabytes))
    }

    pub fn command(&self, arguments: &str) -> Command {
        let program = env!("CARGO_BIN_EXE_recurra");
        let mut command = Command::new(if self.1.is_some() { "sh" } else { program });
        if let Some(megabytes) = self.1 {
            command.args(["-c", &format!(r#"ulimit -d {megabytes}000 && ulimit -t 60 && exec "$0" "$@""#), program]);
        }
        command.args(arguments.split_whitespace()).current_dir(&self.0);
        command
    }

    /// Returns standard output and standard error.
    #[track_caller]
    pub fn succeed(&self, arguments: &str) -> (String, String) {
        let Output { status, stdout, stderr } = self.command(arguments).output().unwrap();
        let [stdout, stderr] = [stdout, stderr].map(|text| String::from_utf8(text).unwrap());
        assert!(status.success(), "{arguments}: {stderr}");
        (stdout, stderr)
    }

    /// The program must exit with `code`, say every one of `words`, and leave no new file.
    #[track_caller]
    pub fn fail(&self, arguments: &str, code: i32, words: &[&str]) {
        let files = || fs::read_dir(&self.0).unwrap().count();
        let (before, output) = (files(), self.command(arguments).output().unwrap());
        let message = String::from_utf8(output.stderr).unwrap();
        assert_eq!(output.status.code(), Some(code), "{arguments}: {message}");
        assert!(words.iter().all(|word| message.contains(word)), "{message:?} lacks one of {words:?}");
        assert_eq!((files(), &output.stdout[..]), (before, &[][..]), "{arguments}");
    }
}
