//! Third-party models against their authors' answers. They are read from the folder `RECURRA_TEST_MODELS`.

use std::f64::consts::TAU;
use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use recurra::{Activation, Batch, Dense};
use recurra_model::{Array, LoadOptions, Model};
use serde_json::Value;

use crate::cases;
use crate::protobuf::Onnx;
use crate::support::{array, assert_close, assert_refused, floats, load, play, run};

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
        let read = |name: String| {
            let constant = Onnx::constant(&fs::read(case.join("test_data_set_0").join(name)).unwrap());
            run(&load(&constant.file()).unwrap(), &[]).unwrap().remove(0)
        };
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
    let open = |options| Model::open(folder.join("silero_vad_16k.safetensors"), &options);
    assert_refused(open(LoadOptions::new()), &["conv1.weight", "`prefix` option to `lstm_cell`"]);
    let model = open(LoadOptions::new().with_prefix("lstm_cell")).unwrap();
    assert_eq!((model.layers()[0].kind(), model.layers()[0].hidden_size()), ("lstm", Some(128)));
    assert!(model.warnings()[0].contains("were not run"));
}

/// The stored answers of ONNX Runtime, PyTorch or Keras.
fn answers(name: &str) -> Vec<cases::Run> {
    cases::read(include_bytes!("../files/upstream.zip")).remove(name).unwrap().runs
}

/// The frames of a 16-bit recording, after `window - hop` zeros.
fn frames(path: PathBuf, window: usize, hop: usize) -> Vec<Vec<f32>> {
    let samples =
        hound::WavReader::open(path).unwrap().into_samples::<i16>().map(|sample| f32::from(sample.unwrap()) / 32768.0);
    Vec::from_iter(vec![0.0; window - hop].into_iter().chain(samples))
        .windows(window)
        .step_by(hop)
        .map(<[f32]>::to_vec)
        .collect()
}

/// The real and imaginary parts of a frame's 257 bins, under a periodic square-root Hann window.
fn spectrum(frame: &[f32]) -> Vec<f32> {
    let turns = Vec::from_iter((0..512).map(|n| (-TAU * f64::from(n) / 512.0).sin_cos()));
    let frame = Vec::from_iter(frame.iter().zip(&turns).map(|(&x, (_, cos))| f64::from(x) * (0.5 - 0.5 * cos).sqrt()));
    let bin = |k: usize| {
        frame
            .iter()
            .enumerate()
            .fold([0.0; 2], |[re, im], (n, x)| [re + x * turns[k * n % 512].1, im + x * turns[k * n % 512].0])
    };
    (0..257).flat_map(bin).map(|part| part as f32).collect()
}

/// Runs every frame with each later output fed back. The answers are those of evenly spaced frames, and the last.
fn check_stream(folder: &Path, file: &str, shape: &[usize], frames: impl ExactSizeIterator<Item = Vec<f32>>) {
    let (model, answers, rate) = (open(folder.join(file)), answers(file), Array::from_i64([], vec![16000]).unwrap());
    let (constants, states): (Vec<_>, _) =
        model.inputs()[1..].iter().map(|port| port.name()).partition(|&name| name == "sr");
    let links = model.outputs()[1..].iter().zip(states);
    let mut session =
        links.fold(model.session(1), |session, (from, to)| session.with_feedback(from.name(), to).unwrap());
    let (last, every, mut answers) = (frames.len() - 1, if shape.len() == 2 { 5 } else { 200 }, answers.iter());
    for (index, frame) in frames.enumerate() {
        let frame = array(shape, &frame);
        let inputs =
            Vec::from_iter(constants.iter().map(|&name| (name, &rate)).chain([(model.inputs()[0].name(), &frame)]));
        let outputs = session.run(&inputs).unwrap();
        if index % every == 0 || index == last {
            assert_eq!(answers.next().unwrap().check(outputs, 1e-4), Ok(()), "frame {index} of {file}");
        }
    }
    assert!(answers.next().is_none());
}

#[test]
fn silero_matches_onnx_runtime_over_a_recording() {
    let Some(folder) = folder("silero-vad") else { return };
    for file in ["silero_vad.onnx", "silero_vad_op18_ifless.onnx"] {
        check_stream(&folder, file, &[1, 576], frames(folder.join("test.wav"), 576, 512).into_iter());
    }
}

#[test]
fn denoisers_match_onnx_runtime_over_a_recording() {
    let Some(folder) = folder("") else { return };
    let frames = |hop| frames(folder.join("gtcrn/mix.wav"), 512, hop).into_iter();
    let magnitudes = |frame: Vec<f32>| spectrum(&frame).chunks(2).map(|bin| bin[0].hypot(bin[1])).collect();
    check_stream(&folder, "dtln/model_1.onnx", &[1, 1, 257], frames(128).map(magnitudes));
    check_stream(&folder, "dtln/model_2.onnx", &[1, 1, 512], frames(128));
    check_stream(&folder, "gtcrn/gtcrn.onnx", &[1, 257, 1, 2], frames(256).map(|frame| spectrum(&frame)));
}

#[test]
fn a_tagger_and_the_stacks_of_checkpoints_match_their_own_frameworks() {
    let Some(folder) = folder("") else { return };
    for (file, prefix) in [
        ("tract-bilstm/model.onnx", None),
        ("metapredict/meta_predict_disorder_100e_v1.pt", Some("lstm")),
        ("metapredict/epoch029_val_loss959.58.ckpt", Some("lstm")),
        ("gtcrn/model_trained_on_dns3.tar", Some("dpgrnn2.intra_rnn.rnn1")),
        ("dtln/model.h5", Some("lstm_1")),
    ] {
        let options = prefix.into_iter().fold(LoadOptions::new(), LoadOptions::with_prefix);
        let options = if file.ends_with(".h5") { options.with_keras_options("defaults") } else { options };
        let (model, run) = (Model::open(folder.join(file), &options).unwrap(), answers(file).remove(0));
        assert_eq!(run.check(model.session(1).run(&run.inputs()).unwrap(), 1e-4), Ok(()), "{file}");
    }
}

#[test]
fn a_thousand_silero_streams_fit_in_64_megabytes() {
    let Some(folder) = folder("silero-vad") else { return };
    let (frame, rate, mut sessions) =
        (array(&[1, 576], &[0.1; 576]), Array::from_i64([], vec![16000]).unwrap(), Vec::new());
    let memory = allocation_counter::measure(|| {
        let model = open(folder.join("silero_vad.onnx"));
        sessions.extend((0..1000).map(|_| model.session(1).with_feedback("stateN", "state").unwrap()));
        sessions.iter_mut().for_each(|session| _ = session.run(&[("input", &frame), ("sr", &rate)]).unwrap());
    });
    println!("{} bytes at most, and {} at the end", memory.bytes_max, memory.bytes_current);
    assert!(memory.bytes_max <= 64_000_000);
}
