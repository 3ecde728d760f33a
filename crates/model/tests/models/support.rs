//! What the tests share.

use std::fmt::Display;

use recurra_model::{Array, LoadOptions, Model, Result};
use serde_json::Value;

pub fn load(bytes: &[u8]) -> Result<Model> {
    Model::from_bytes(bytes, &LoadOptions::new())
}

pub fn load_json(document: &Value) -> Result<Model> {
    load(document.to_string().as_bytes())
}

pub fn array(shape: &[usize], values: &[f32]) -> Array {
    Array::from_f32(shape, values.to_vec()).unwrap()
}

/// Values in `±0.5`, the same for the same shape and seed.
pub fn noise(shape: &[usize], seed: u64) -> Array {
    let mut rng = fastrand::Rng::with_seed(seed);
    Array::from_f32(shape, (0..shape.iter().product()).map(|_| rng.f32() - 0.5).collect()).unwrap()
}

pub fn floats(array: &Array) -> &[f32] {
    array.as_f32().unwrap()
}

pub fn run(model: &Model, inputs: &[(&str, &Array)]) -> Result<Vec<Array>> {
    Ok(model.session(1).run(inputs)?.iter().map(|(_, array)| array.clone()).collect())
}

/// Streams one row, `block` steps at a time.
pub fn play(model: &Model, input: &[f32], block: usize) -> Vec<f32> {
    let mut stream = model.stream(1).unwrap();
    let (inputs, outputs) = (stream.input_size(), stream.output_size());
    let mut output = vec![f32::NAN; input.len() / inputs * outputs];
    for (input, output) in input.chunks(block * inputs).zip(output.chunks_mut(block * outputs)) {
        stream.process(input, output).unwrap();
    }
    output
}

#[track_caller]
pub fn assert_close<T: Copy + Into<f64>>(found: &[f32], expected: &[T], tolerance: f64, context: impl Display) {
    assert_eq!(found.len(), expected.len(), "length of {context}");
    for (index, (&found, expected)) in found.iter().zip(expected.iter().map(|&value| value.into())).enumerate() {
        assert!((f64::from(found) - expected).abs() <= tolerance, "{found} for {expected} at {index} of {context}");
    }
}

/// The result must be an error whose message has every one of `words`.
#[track_caller]
pub fn assert_refused<T>(result: Result<T>, words: &[&str]) {
    let message = result.err().unwrap_or_else(|| panic!("accepted, where {words:?} was expected")).to_string();
    assert!(words.iter().all(|word| message.contains(word)), "{message:?} lacks one of {words:?}");
}
