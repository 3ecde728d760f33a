//! The three amp formats, on models small enough to work out by hand.

use serde_json::{Value, json};

use crate::support::{assert_close, assert_refused, floats, load_json, noise, play, run};

/// One step of the unit LSTM from `x = 1`.
const UNIT_H: f64 = 0.369606;

pub fn nam(c0: f32) -> Value {
    let weights = [&[1.0; 8][..], &[0.0; 4], &[0.0, c0], &[2.0, 0.5]].concat();
    let config = json!({"input_size": 1, "hidden_size": 1, "num_layers": 1});
    json!({"version": "0.5.0", "architecture": "LSTM", "config": config, "weights": weights, "sample_rate": 48000})
}

pub fn guitarml() -> Value {
    let config = json!({"model": "SimpleRNN", "unit_type": "LSTM", "input_size": 2, "hidden_size": 1, "skip": 1});
    let (w, r) = (vec![[1.0, 2.0]; 4], vec![[1.0]; 4]);
    let tensors = json!({"rec.weight_ih_l0": w, "rec.weight_hh_l0": r, "lin.weight": [[2.0]], "lin.bias": [0.5]});
    json!({"model_data": config, "state_dict": tensors})
}

fn layer(kind: &str, activation: &str, outputs: usize, weights: Value) -> Value {
    json!({"type": kind, "activation": activation, "shape": [null, null, outputs], "weights": weights})
}

/// `y[t] = 10 x[t - 2] + x[t] + 0.5`
fn convolution() -> Value {
    let mut conv = layer("conv1d", "", 1, json!([[[[10.0]], [[1.0]]], [0.5]]));
    (conv["kernel_size"], conv["dilation"]) = (json!([2]), json!([2]));
    conv
}

fn chain(layers: Value) -> Value {
    json!({"in_shape": [null, null, 1], "layers": layers})
}

pub fn rtneural() -> Value {
    let gru = layer("gru", "tanh", 1, json!([[[0.1, 0.2, 0.3]], [[0.4, 0.5, 0.6]], [[0, 0, 0], [0, 0, 1]]]));
    chain(json!([convolution(), gru, layer("dense", "relu", 2, json!([[[1.0, -1.0]], [0.0, 1.0]]))]))
}

#[test]
fn nam_starts_from_its_trained_state() {
    let model = load_json(&nam(0.0)).unwrap();
    assert_eq!((model.format(), model.sample_rate()), ("nam", Some(48000.0)));
    assert_close(&play(&model, &[1.0], 1), &[2.0 * UNIT_H + 0.5], 2e-6, "c0 = 0");

    let gate = 1.0 / (1.0 + (-1.0_f64).exp());
    let h = gate * (gate * 3.0 + gate * 1.0_f64.tanh()).tanh();
    let mut stream = load_json(&nam(3.0)).unwrap().stream(2).unwrap();
    for _ in 0..2 {
        let mut output = [0.0; 2];
        stream.process(&[1.0; 2], &mut output).unwrap();
        assert_close(&output, &[2.0 * h + 0.5; 2], 2e-6, "c0 = 3");
        stream.reset();
    }
}

#[test]
fn a_file_is_taken_as_its_own_player_takes_it() {
    let with = |key: &str, value: Value| {
        let mut document = nam(0.0);
        document[key] = value;
        load_json(&document)
    };
    let rates = [with("sample_rate", json!(-1)), load_json(&guitarml()), load_json(&rtneural())];
    assert_eq!(rates.map(|model| model.unwrap().sample_rate()), [Some(48_000.0), Some(44_100.0), None]);
    for version in ["0.4.0", "0.8.0", "1.5.0", "0.5"] {
        assert_refused(with("version", json!(version)), &[version, "0.5.0 to 0.7"]);
    }
    with("version", json!("0.7.3")).unwrap();
}

#[test]
fn guitarml_skips_the_audio_but_not_the_knobs() {
    assert_close(&play(&load_json(&guitarml()).unwrap(), &[0.5, 0.25], 1), &[2.0 * UNIT_H + 0.5 + 0.5], 2e-6, "skip");
}

#[test]
fn convolutions_are_causal_and_dilated() {
    let model = load_json(&chain(json!([convolution()]))).unwrap();
    assert_eq!(play(&model, &[1.0, 2.0, 3.0, 4.0, 5.0], 2), [1.5, 2.5, 13.5, 24.5, 35.5]);
}

#[test]
fn aida_x_gains_surround_the_skip_connection() {
    let mut document = chain(json!([layer("dense", "", 1, json!([[[3.0]], [1.0]]))]));
    (document["in_skip"], document["in_gain"], document["out_gain"]) = (json!(1), json!(20), json!(-20));
    assert_close(&play(&load_json(&document).unwrap(), &[2.0], 1), &[8.1], 1e-5, "gains");
}

#[test]
fn streams_give_the_bits_of_a_whole_run_and_allocate_nothing() {
    for document in [nam(1.0), guitarml(), rtneural()] {
        let model = load_json(&document).unwrap();
        let mut stream = model.stream(1).unwrap();
        let input = noise(&[5000, stream.input_size()], 1);
        let whole = run(&model, &[("input", &input)]).unwrap().remove(0);
        for block in [1, 7, 5000] {
            assert_eq!(play(&model, floats(&input), block), floats(&whole));
        }

        let (start, mut output) = (stream.state(), floats(&whole).to_vec());
        let allocations = allocation_counter::measure(|| {
            stream.process(floats(&input), &mut output).unwrap();
            stream.set_state(&start).unwrap();
            stream.process(floats(&input), &mut output).unwrap();
            stream.reset();
        });
        assert_eq!((allocations.count_total, &output[..]), (0, floats(&whole)));
    }
}

#[test]
fn faults_are_named() {
    let changed = |mut document: Value, pointer: &str, value: Value| {
        *document.pointer_mut(pointer).unwrap() = value;
        load_json(&document)
    };
    assert_refused(changed(nam(0.0), "/architecture", json!("WaveNet")), &["WaveNet"]);
    assert_refused(changed(nam(0.0), "/config/hidden_size", json!(2)), &["weights", "39", "16"]);
    assert_refused(changed(nam(0.0), "/config/hidden_size", json!(0)), &["hidden_size", "0"]);
    assert_refused(changed(guitarml(), "/model_data/unit_type", json!("RNN")), &["unit_type", "RNN"]);
    assert_refused(changed(rtneural(), "/layers/1/type", json!("attention")), &["layers[1]", "attention"]);
    assert_refused(changed(rtneural(), "/layers/1/shape/2", json!(2)), &["layers[1]", "[1, 6]", "[1, 3]"]);
    assert_refused(changed(rtneural(), "/layers/2/activation", json!("gelu")), &["activation", "gelu"]);

    for (key, value) in [("recurrent_activation", json!("hard_sigmoid")), ("go_backwards", json!(true))] {
        let mut document = rtneural();
        document["layers"][1][key] = value;
        assert_refused(load_json(&document), &[key]);
    }
    let mut odd = nam(0.0);
    odd["config"]["bidirectional"] = json!(true);
    assert!(load_json(&odd).unwrap().warnings()[0].contains("bidirectional"));

    let mut deeper = guitarml();
    deeper["state_dict"]["rec.weight_ih_l1"] = json!([[1.0], [1.0], [1.0], [1.0]]);
    assert_refused(load_json(&deeper), &["unused", "rec.weight_ih_l1"]);
}

#[test]
fn metadata_is_given_as_text_and_survives_packing() {
    let mut file = nam(0.0);
    file["metadata"] = json!({"loudness": -18.5, "name": "Lead", "date": {"year": 2024}, "gain": null});
    let model = crate::support::load(&load_json(&file).unwrap().to_bytes().unwrap()).unwrap();
    let found = Vec::from_iter(model.metadata().iter().map(|(key, value)| (&key[..], &value[..])));
    assert_eq!(found, [("date", r#"{"year":2024}"#), ("loudness", "-18.5"), ("name", "Lead")]);
}
