//! A damaged file gives an error, or a model that runs. It never gives a panic.

use recurra::{Cell, Spec};
use recurra_model::{LoadOptions, Model};
use serde_json::{Value, json};

use crate::protobuf::Onnx;
use crate::support::{assert_refused, load, load_json, noise};
use crate::{
    amp, cases, checkpoints, composite, graphs, keras, keras_layers, layers, loops, onnx, packed, spectra, state_dict,
    tflite,
};

pub fn files() -> Vec<Vec<u8>> {
    let mut files =
        [amp::nam(1.0), amp::guitarml(), amp::rtneural()].map(|json| json.to_string().into_bytes()).to_vec();
    files.push(state_dict::saved(Spec::new(Cell::lstm(), 2, 3).with_projection(2), "lstm.").1);
    files.push(onnx::unit("LSTM", 0.5).strings("activations", &["Elu", "Tanh", "Relu"]).float("clip", 2.0).file());
    files
}

#[test]
fn a_file_that_is_cut_short_is_refused() {
    for file in files() {
        for len in 0..file.len() {
            assert!(load(&file[..len]).is_err(), "{}", file[..len].escape_ascii());
        }
    }
}

#[test]
fn changed_bytes_cause_no_panic() {
    let mut rng = fastrand::Rng::with_seed(1);
    for file in files() {
        let mut refused = 0;
        for _ in 0..times(1000) {
            let (mut changed, digit) = (file.clone(), rng.u8(b'0'..=b'9'));
            changed[rng.usize(..file.len())] = if rng.bool() { rng.u8(..) } else { digit };
            let Ok(mut stream) = load(&changed).and_then(|model| model.stream(1)) else {
                refused += 1;
                continue;
            };
            stream.process(&vec![0.5; stream.input_size()], &mut vec![0.0; stream.output_size()]).unwrap();
        }
        assert!((1..times(1000)).contains(&refused));
    }
}

/// Loads a changed file, and runs it if it loads. Returns whether both went well.
fn survives(file: &[u8], case: &cases::Case) -> bool {
    let Ok(model) = load(file) else { return false };
    let _ = (model.layers(), model.unsupported(), model.stream(1), model.to_bytes());
    runs(&model, case)
}

/// A changed loop may be sound, and take millions of turns.
fn runs(model: &Model, case: &cases::Case) -> bool {
    case.runs.first().is_some_and(|run| model.session(1).with_interrupt(|| true).run(&run.inputs()).is_ok())
}

/// `.ci/release` asks for more.
fn times(rounds: usize) -> usize {
    rounds * std::env::var("RECURRA_TEST_DAMAGE").map_or(1, |factor| factor.parse().unwrap())
}

/// Small numbers are the likeliest to give a file that still parses. The upper bytes of a small integer are left, as
/// a sound file may well pad a tensor to gigabytes.
fn changed(file: &[u8], from: usize, rng: &mut fastrand::Rng) -> Vec<u8> {
    let (mut changed, choices) = (file.to_vec(), [rng.u8(..), rng.u8(..8), rng.u8(b'0'..=b'9')]);
    let place = std::iter::repeat_with(|| rng.usize(from..file.len())).find(|&place| !matches!(file[place], 0 | 0xff));
    changed[place.unwrap()] = choices[rng.usize(..3)];
    changed
}

#[test]
fn changed_graphs_and_checkpoints_cause_no_panic() {
    let mut rng = fastrand::Rng::with_seed(3);
    let archives = [
        (graphs::OPERATORS, 4),
        (graphs::EXPORTED, 20),
        (layers::LAYERS, 4),
        (spectra::SPECTRA, 4),
        (composite::COMPOSITE, 4),
        (checkpoints::CHECKPOINTS, 40),
        (checkpoints::MODULES, 6),
        (checkpoints::QUANTIZED, 4),
        (keras::VERSIONS[0], 4),
        (loops::LOOPS, 2),
        (tflite::OPERATORS, 2),
        (tflite::MODELS, 1),
    ];
    for (archive, rounds) in archives {
        let mut outcomes = [0; 2];
        for case in cases::read(archive).values() {
            let stored = load(&case.file).and_then(|model| model.to_bytes());
            for _ in 0..times(rounds) {
                outcomes[usize::from(survives(&changed(&case.file, 0, &mut rng), case))] += 1;
                if let Ok(stored) = &stored {
                    survives(&packed::resealed(changed(stored, packed::HEADER, &mut rng)), case);
                }
            }
            assert!(load(&case.file[..rng.usize(..case.file.len() - 32)]).is_err());
        }
        assert!(!outcomes.contains(&0), "{outcomes:?}");
    }
}

#[test]
fn a_loop_whose_state_has_lost_its_number_causes_no_panic() {
    let mut refused = 0;
    for case in cases::read(loops::LOOPS).values() {
        let file = load(&case.file).and_then(|model| model.to_bytes()).unwrap();
        // A body's three inputs are field 3, and have numbers in a row.
        for end in
            (4..file.len()).filter(|&end| matches!(file[end - 4..=end], [0x1a, 3, a, _, c] if c.wrapping_sub(a) == 2))
        {
            let mut changed = file.clone();
            changed[end] = 0;
            refused += usize::from(!survives(&packed::resealed(changed), case));
        }
    }
    assert!(refused > 0);
}

/// The place of each value within a configuration, but for those that only training reads.
fn places(value: &Value, place: &str, all: &mut Vec<String>) {
    let members = value.as_object().into_iter().flatten().map(|(key, inner)| (key.clone(), inner));
    let items = value.as_array().into_iter().flatten().enumerate().map(|(index, inner)| (index.to_string(), inner));
    for (key, inner) in members.chain(items).filter(|(key, _)| !key.ends_with("izer") && !key.ends_with("_config")) {
        all.push(format!("{place}/{key}"));
        places(inner, &format!("{place}/{key}"), all);
    }
}

#[test]
fn changed_keras_configurations_cause_no_panic() {
    let (mut rng, mut outcomes) = (fastrand::Rng::with_seed(5), [0; 2]);
    let odd =
        json!([null, true, false, -3, -1, 0, 1, 2, 7, 0.5, "same", "channels_first", [], [1], [2, 1], [[0, 1]], {}]);
    for case in keras_layers::all().values().filter(|case| case.file.starts_with(b"PK")) {
        for _ in 0..times(2) {
            let file = keras::with_config(&case.file, |text| {
                // Python writes infinities in a way that is no JSON.
                let text = text.replace("Infinity", "1e38").replace("NaN", "0");
                let (mut config, mut all) = (serde_json::from_str::<Value>(&text).unwrap(), Vec::new());
                places(&config, "", &mut all);
                let other = if rng.u8(..4) == 0 {
                    config.pointer(rng.choice(&all).unwrap())
                } else {
                    rng.choice(odd.as_array().unwrap())
                };
                let other = other.unwrap().clone();
                *config.pointer_mut(rng.choice(&all).unwrap()).unwrap() = other;
                config.to_string()
            });
            outcomes[usize::from(load(&file).is_ok_and(|model| runs(&model, case)))] += 1;
        }
    }
    assert!(!outcomes.contains(&0), "{outcomes:?}");
}

#[test]
fn names_reach_messages_without_their_control_characters() {
    let evil = "\x1b]0;\u{9b}\u{202e}\n";
    let model = load(&Onnx::new(evil, &[evil]).input("x").file()).unwrap();
    let mut texts = vec![model.unsupported().concat(), model.outputs()[0].to_string()];
    texts.push(model.session(1).run(&[("x", &noise(&[1], 0))]).unwrap_err().to_string());
    texts.push(load(&Onnx::new("Relu", &["y"]).raw(evil, 1, &[2], &[]).file()).unwrap_err().to_string());
    let stack = json!({format!("{evil}.weight_ih_l0"): [[1]], format!("{evil}.weight_hh_l0"): [[1]], "head.bias": [0], format!("{evil}x"): [0.5]});
    texts.push(load_json(&stack).unwrap_err().to_string());
    let options = LoadOptions::new().with_prefix(evil).with_tanh(true);
    let model = Model::from_bytes(stack.to_string().as_bytes(), &options).unwrap();
    texts.extend([model.warnings().concat(), model.layers()[0].to_string()]);
    for text in texts {
        assert!(text.contains(r"\u001b]0;\u009b\u202e\u000a") && !text.contains(char::is_control), "{text:?}");
    }
}

#[test]
fn other_files_are_told_apart() {
    assert_refused(load(b""), &["empty file"]);
    assert_refused(load(b"PK\x03\x04...."), &["zip archive", "cut off"]);
    assert_refused(load(b"RIFF....WAVE"), &["RIFF"]);
    assert_refused(load(b"version https://git-lfs.github.com/spec/v1\r\noid sha256:4d\r\n"), &["Git LFS pointer"]);
    for page in ["\n\n<!DOCTYPE html>\n<html lang=en>", "\u{feff}<HTML>", "<!-- 404 --><html>"] {
        assert_refused(load(page.as_bytes()), &["HTML page"]);
    }
    assert_refused(load(b"\x08\x01\x12\xc2\x99\x07\x0a\xd4\x18"), &["SavedModel", "tf2onnx"]);
    assert_refused(load(br#"{"class_name": "Sequential", "config": {}}"#), &["architecture without weights"]);
    assert_refused(load(b"{\"a\": 1}"), &["architecture", "layers", "model_data"]);
}
