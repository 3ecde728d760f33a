//! Streams at the host's sample rate.

use std::f64::consts::TAU;

use recurra_model::{Framing, Model, ModelStream};
use serde_json::json;

use crate::protobuf::Onnx;
use crate::streams::{advance, disturb, for_each_graph};
use crate::support::{array, assert_close, assert_refused, floats, load, load_json, noise};

/// The host's and the model's. The last pair has too many phases for a table.
const RATES: [[f64; 2]; 7] = [
    [44100.0, 48000.0],
    [48000.0, 44100.0],
    [192_000.0, 44100.0],
    [8000.0, 16000.0],
    [44100.0, 16000.0],
    [8000.0, 192_000.0],
    [44101.0, 48000.0],
];

/// An amp model that gives `audio + knob`.
fn adder(hertz: f64) -> Model {
    let dense =
        json!({"type": "dense", "activation": "", "shape": [null, null, 1], "weights": [[[1.0], [1.0]], [0.0]]});
    load_json(&json!({"in_shape": [null, null, 2], "layers": [dense], "sample_rate": hertz})).unwrap()
}

/// A graph that gives its input, but looks `ahead` by so many steps.
fn late(ahead: i64) -> Model {
    let pads = Vec::from_iter([0, 0, 0, 0, ahead, 0].into_iter().flat_map(i64::to_le_bytes));
    let padded = Onnx::new("Pad", &[]).result("padded").shaped_input("x", &[1, 0, 1]).raw("pads", 7, &[6], &pads);
    let list = |value: i64| value.to_le_bytes();
    let bounds = padded.raw_default("start", 7, &[1], &list(0)).raw_default("end", 7, &[1], &list(-ahead));
    let file = bounds.raw_default("axis", 7, &[1], &list(1)).then("Slice", &["padded", "start", "end", "axis"], "y");
    load(&file.file()).unwrap()
}

/// A twentieth of a second that fades in and out, and so has no other frequencies to speak of.
fn tone(pitch: f64, rate: f64) -> Vec<f32> {
    let at = |time: f64| (TAU * pitch * time).sin() * (TAU * 10.0 * time).sin().powi(4);
    (0..(rate / 20.0).ceil() as usize).map(|index| at(index as f64 / rate) as f32).collect()
}

fn whole(stream: &mut ModelStream, input: &[f32]) -> Vec<f32> {
    [advance(stream, &[0], input).unwrap(), stream.finish().unwrap()].concat()
}

#[test]
fn a_tone_comes_back_after_exactly_the_delay() {
    for [host, own] in RATES {
        for ahead in [1, 37] {
            let mut stream = late(ahead).with_sample_rate(own).unwrap().stream_at(1, host).unwrap();
            assert_eq!(stream.rate(), Some((1, 1)));
            for pitch in [0.02, 0.8].map(|share| share * host.min(own) / 2.0) {
                let input = tone(pitch, host);
                let expected = [vec![0.0; stream.delay()], input.clone()].concat();
                assert_close(&whole(&mut stream, &input), &expected, 1e-3, format_args!("{pitch} at {host} and {own}"));
            }
        }
    }
    assert_eq!(adder(48000.0).stream_at(1, 44100.0).unwrap().delay(), 65);
    assert_eq!(adder(48000.0).stream_at(1, 48000.0).unwrap().delay(), 0);
}

#[test]
fn a_tone_above_the_models_band_does_not_alias() {
    for pitch in [8200.0, 12000.0, 21000.0] {
        let mut stream = late(1).with_sample_rate(16000.0).unwrap().stream_at(1, 44100.0).unwrap();
        assert!(whole(&mut stream, &tone(pitch, 44100.0)).iter().all(|value| value.abs() < 3e-4), "{pitch}");
    }
}

#[test]
fn frames_keep_their_times_and_their_number() {
    let file = Onnx::new("Add", &["y"]).shaped_input("x", &[1, 40]).shaped_input("sr", &[1]).file();
    let framing = Framing::new(40).with_hop(32).with_constant("sr", 16000.0);
    let model = load(&file).unwrap().with_framing(framing).unwrap();
    let expected = whole(&mut model.stream(1).unwrap(), &tone(500.0, 16000.0));
    for host in [8000.0, 44100.0, 48000.0] {
        let mut stream = model.stream_at(1, host).unwrap();
        let ((steps, inputs), wait) = (stream.rate().unwrap(), stream.input_delay());
        assert_eq!([wait, wait + inputs].map(|samples| stream.output_steps(0, samples)), [0, steps]);
        assert_eq!(steps as f64 * host, inputs as f64 * 500.0);
        // The sum with the rate has steps of 1e-3.
        assert_close(&whole(&mut stream, &tone(500.0, host)), &expected, 3e-3, host);
    }
}

#[test]
fn a_knob_reaches_the_model_as_it_is() {
    let mut stream = adder(48000.0).stream_at(1, 96000.0).unwrap();
    let input = Vec::from_iter((0..600).flat_map(|index| [0.0, if index < 300 { 0.25 } else { 0.75 }]));
    advance(&mut stream, &[0], &input).unwrap();
    let state = stream.state();
    let given = floats(state.get("output (96000 and 48000 Hz)").unwrap());
    assert!(given.iter().all(|&value| value == 0.75), "{given:?}");
    advance(&mut stream, &[0], &input[..2 * 100]).unwrap();
    assert!(
        floats(stream.state().get("output (96000 and 48000 Hz)").unwrap())
            .iter()
            .all(|value| [0.25, 0.75].contains(value))
    );
}

#[test]
fn the_cut_into_calls_other_rows_and_copies_change_no_bits() {
    for_each_graph(|model, _, _, rng| {
        let [host, own] = RATES[rng.usize(..5)];
        let model = model.with_sample_rate(own)?;
        let (mut stream, mut alone) = (model.stream_at(3, host)?, model.stream_at(1, host)?);
        let size = stream.input_size();
        let input = noise(&[700, size], rng.u64(..));
        let (expected, mut rest, mut found) = (whole(&mut alone, floats(&input)), floats(&input), Vec::new());
        while !rest.is_empty() {
            let longest = rng.choice([1, 9, 300]).unwrap();
            let block = rest.split_off(..(rng.usize(0..=longest) * size).min(rest.len())).unwrap();
            // The last row is always level with the one that is watched.
            let pairs = Vec::from_iter(block.chunks(size).flat_map(|step| [&vec![0.5; size][..], step].concat()));
            let outputs = advance(&mut stream, &[2, 1], &pairs)?;
            found.extend(outputs.chunks(stream.output_size()).skip(1).step_by(2).flatten());
            disturb(&mut stream, 0, 50, rng)?;
        }
        alone.set_row(0, &stream.row_state(1)?, 0)?;
        found.extend(alone.finish()?);
        Ok(found == expected)
    });
}

#[test]
fn rows_at_different_places_take_one_block() {
    let model = adder(48000.0);
    let (mut both, mut one) = (model.stream_at(2, 44100.0).unwrap(), model.stream_at(1, 44100.0).unwrap());
    advance(&mut both, &[0], &[0.5; 2 * 77]).unwrap();
    let input = noise(&[400, 2], 1);
    let doubled = Vec::from_iter(floats(&input).chunks(2).flat_map(|step| step.repeat(2)));
    let found = [advance(&mut both, &[0, 1], &doubled).unwrap(), both.finish().unwrap()].concat();
    assert_eq!(Vec::from_iter(found.into_iter().skip(1).step_by(2)), whole(&mut one, floats(&input)));
}

#[test]
fn what_cannot_be_resampled_is_refused_by_name() {
    assert_refused(late(1).stream_at(1, 48000.0), &["its sample rate", "`model_rate`"]);
    for rate in [0.0, f64::NAN, -1.0, 2e6] {
        assert_refused(adder(48000.0).stream_at(1, rate), &["1 Hz to 1 MHz"]);
    }
    assert_refused(adder(48000.0).stream_at(1, 44.1), &["factor of 64"]);
    let spectra = load(&Onnx::new("Relu", &["y"]).shaped_input("x", &[1, 0, 257]).file()).unwrap();
    assert_refused(spectra.with_sample_rate(16000.0).unwrap().stream_at(1, 48000.0), &["not samples"]);
    let state = adder(48000.0).stream_at(1, 44100.0).unwrap().state();
    assert_refused(adder(48000.0).stream_at(1, 44000.0).unwrap().set_state(&state), &["44100 and", "44000 and"]);
    assert_refused(adder(48001.0).stream_at(1, 44100.0).unwrap().set_state(&state), &["48000 Hz", "48001 Hz"]);
}

#[test]
fn an_interrupted_block_changes_nothing() {
    let model = load_json(&crate::amp::nam(0.0)).unwrap();
    let mut calls = 0;
    let mut stream = model.stream_at(1, 44100.0).unwrap().with_interrupt(move || {
        calls += 1;
        calls > 3
    });
    let before = stream.state();
    assert_refused(stream.process(&vec![0.5; 1 << 20], &mut vec![0.0; 1 << 20]), &["interrupted"]);
    assert_eq!(stream.state(), before);
}

#[test]
fn a_last_step_is_not_that_of_a_fade() {
    let (one, zero) = (array(&[1, 1, 1], &[1.0]), array(&[1, 1, 1], &[0.0]));
    let rnn = Onnx::new("RNN", &["", "h"]).shaped_input("x", &[0, 1, 1]).stored("W", &one).stored("R", &zero);
    for [host, own] in RATES {
        let mut stream = load(&rnn.file()).unwrap().with_sample_rate(own).unwrap().stream_at(1, host).unwrap();
        assert_close(&whole(&mut stream, &[0.5; 2000]), &[0.5_f64.tanh(); 2], 1e-3, host);
    }
}
