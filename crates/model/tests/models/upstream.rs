//! Third-party models against their authors' answers. They are read from the folder `RECURRA_TEST_MODELS`.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use recurra::{Activation, Batch, Dense};
use recurra_model::{LoadOptions, Model, read_onnx_tensor};
use serde_json::Value;

use crate::support::{assert_close, assert_refused, floats, play, run};

fn folder(name: &str) -> Option<PathBuf> {
    let root = std::env::var_os("RECURRA_TEST_MODELS");
    if root.is_none() {
        // The test harness would swallow `eprintln!`.
        let test = std::thread::current().name().unwrap().to_owned();
        writeln!(std::io::stderr().lock(), "skipped {test}: RECURRA_TEST_MODELS is not set").unwrap();
    }
    Some(Path::new(&root?).join(name))
}

fn open(path: PathBuf) -> Model {
    Model::open(path, &LoadOptions::new()).unwrap()
}

/// The input and the expected output of an RTNeural model.
fn pair(folder: &Path, name: &str) -> [Vec<f32>; 2] {
    ["x", "y"].map(|side| {
        let text = fs::read_to_string(folder.join(format!("{name}_{side}_python.csv"))).unwrap();
        text.split_whitespace().map(|value| value.parse().unwrap()).collect()
    })
}

#[test]
fn onnx_node_tests() {
    let Some(folder) = folder("onnx-node") else { return };
    let cases: Vec<_> =
        fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).filter(|path| path.is_dir()).collect();
    assert_eq!(cases.len(), 12);
    for case in cases {
        let model = open(case.join("model.onnx"));
        let read =
            |name: String| read_onnx_tensor(&fs::read(case.join("test_data_set_0").join(name)).unwrap()).unwrap();
        let arrays: Vec<_> = (0..model.inputs().len()).map(|index| read(format!("input_{index}.pb"))).collect();
        let inputs: Vec<_> = model.inputs().iter().map(|port| port.name()).zip(&arrays).collect();
        for (index, found) in run(&model, &inputs).unwrap().iter().enumerate() {
            let expected = read(format!("output_{index}.pb"));
            assert_eq!(found.shape(), expected.shape(), "{}", case.display());
            assert_close(floats(found), floats(&expected), 2e-6, case.display());
        }
    }
}

#[test]
fn rtneural_models() {
    let Some(folder) = folder("rtneural") else { return };
    for name in ["lstm", "gru", "lstm_1d", "gru_1d"] {
        let [input, expected] = pair(&folder, name);
        assert_close(&play(&open(folder.join(format!("{name}.json"))), &input, 64), &expected, 2e-5, name);
    }
    let kinds: Vec<_> =
        open(folder.join("full_model.json")).layers().iter().map(|layer| layer.kind().to_owned()).collect();
    assert!(kinds.contains(&"conv1d".to_owned()), "{kinds:?}");
    assert_refused(Model::open(folder.join("bad_lstm.json"), &LoadOptions::new()), &["64", "80"]);
}

#[test]
fn rtneural_state_dicts_chain_two_stacks_and_a_head() {
    let Some(folder) = folder("rtneural") else { return };
    for cell in ["lstm", "gru"] {
        let path = folder.join(format!("{cell}_torch.json"));
        let [mut values, expected] = pair(&folder, &format!("{cell}_torch"));
        for prefix in [cell.to_owned(), format!("{cell}2")] {
            let rnn = Model::open(&path, &LoadOptions::new().with_prefix(&prefix)).unwrap().rnns().remove(0);
            values = rnn.run(&Batch::time_major(&values, expected.len(), 1)).unwrap().0;
        }
        let tensors: Value = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
        let list = |list: &Value| serde_json::from_value::<Vec<f32>>(list.clone()).unwrap();
        let (weights, bias) = (list(&tensors["dense.weight"][0]), list(&tensors["dense.bias"]));
        let mut output = vec![0.0; expected.len()];
        Dense::new(weights.len(), 1, &weights, Some(&bias), Activation::Identity)
            .unwrap()
            .apply(&values, &mut output)
            .unwrap();
        assert_close(&output, &expected, 2e-5, cell);
    }
}

#[test]
fn silero_state_dict_holds_one_cell_among_other_layers() {
    let Some(folder) = folder("silero-vad") else { return };
    let model = open(folder.join("silero_vad_16k.safetensors"));
    assert_eq!((model.layers()[0].kind(), model.layers()[0].hidden_size()), ("lstm", Some(128)));
    assert!(model.warnings()[0].contains("were not run"));
}
