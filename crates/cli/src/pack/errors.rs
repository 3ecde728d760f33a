//! How far a packed model's outputs are from those in `f32`.

use anyhow::Result;
use recurra_model::{Array, Model};

use super::Sample;
use crate::run::frames::FrameOptions;

/// A line for each output of floats, which says how far that of `model` is from that of the sample's own.
pub(super) fn lines(sample: &Sample, model: &Model) -> Result<Vec<String>> {
    let (exact, rounded) = (outputs(sample, &sample.model)?, outputs(sample, model)?);
    let pairs = exact.iter().zip(&rounded);
    let floats = pairs.filter_map(|((name, expected), (_, found))| Some((name, expected.as_f32()?, found.as_f32()?)));
    Ok(floats
        .map(|(name, expected, found)| format!("error of {name} against f32: {}", describe(expected, found)))
        .collect())
}

fn outputs(sample: &Sample, model: &Model) -> Result<Vec<(String, Array)>> {
    Ok(match sample.model.framing() {
        Some(framing) => FrameOptions::new(model, framing)?.session(model, 1)?.run_frames(&sample.views())?.to_vec(),
        None => model.session(1).run_views(&sample.views())?.to_vec(),
    })
}

fn describe(expected: &[f32], found: &[f32]) -> String {
    let (mut largest, mut noise, mut signal) = (0.0_f64, 0.0, 0.0);
    for (&expected, &found) in expected.iter().zip(found) {
        let error = f64::from(found) - f64::from(expected);
        (largest, noise, signal) =
            (largest.max(error.abs()), noise + error * error, signal + f64::from(expected).powi(2));
    }
    if !noise.is_finite() {
        return "unknown, as some values are not finite".to_owned();
    }
    if noise == 0.0 {
        return "none".to_owned();
    }
    let (rms, ratio) = ((noise / expected.len() as f64).sqrt(), 10.0 * (signal / noise).log10());
    format!("largest {largest:.2e}, root mean square {rms:.2e}, signal to noise {ratio:.1} dB")
}
