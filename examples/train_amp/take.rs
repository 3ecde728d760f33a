//! A recording of an amplifier's input and output.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use recurra_data::source::{Source, read_all};

/// Two signals of the same length.
pub struct Take {
    pub dry: Vec<f32>,
    pub wet: Vec<f32>,
    pub rate: u32,
}

impl Take {
    pub fn read(input: &Path, target: &Path) -> Result<Self> {
        let read = |path: &Path| read_mono(path).with_context(|| format!("cannot read {}", path.display()));
        let ((mut dry, rate), (mut wet, wet_rate)) = (read(input)?, read(target)?);
        ensure!(rate == wet_rate, "the input is at {rate} Hz, but the target at {wet_rate} Hz");
        // An export often runs on for a moment. Any more, and these are not a pair.
        let (len, longer) = (dry.len().min(wet.len()), dry.len().max(wet.len()));
        ensure!(longer - len <= rate as usize, "the input has {} samples, but the target {}", dry.len(), wet.len());
        if len < longer {
            eprintln!("warning: the last {} samples of the longer file are left out", longer - len);
        }
        dry.truncate(len);
        wet.truncate(len);
        Ok(Self { dry, wet, rate })
    }

    /// The take at a standard level, which suits the optimiser, and the gain that brought it there.
    pub fn levelled(&self) -> Result<(Self, f32)> {
        let gain = 0.8 / peak(&self.dry);
        ensure!(gain.is_finite(), "the input is silent");
        let scale = |signal: &[f32]| signal.iter().map(|sample| gain * sample).collect();
        Ok((Self { dry: scale(&self.dry), wet: scale(&self.wet), ..*self }, gain))
    }

    /// The part to train on with clips of `clip` samples, and the last tenth, which is held out. A tail that stays 30
    /// dB below the input's peak does not count.
    pub fn split(&self, clip: usize) -> Result<(Self, Self)> {
        let floor = peak(&self.dry) / 32.0;
        let len = self.dry.iter().rposition(|sample| sample.abs() > floor).map_or(0, |last| last + 1);
        let cut = len - len.div_ceil(10);
        let part =
            |start, end| Self { dry: self.dry[start..end].to_vec(), wet: self.wet[start..end].to_vec(), ..*self };
        ensure!(cut >= clip, "a clip has {clip} samples, but there are only {cut} to train on");
        let (practice, exam) = (part(0, cut), part(cut, len));
        ensure!(practice.power().min(exam.power()) > 0.0, "the target is silent where the input is not");
        Ok((practice, exam))
    }

    /// `rows` clips of `steps` samples from random places, as `[steps, rows]`.
    pub fn clips(&self, rows: usize, steps: usize, rng: &mut Rng) -> Self {
        let starts: Vec<_> = (0..rows).map(|_| rng.usize(..=self.dry.len() - steps)).collect();
        let gather =
            |signal: &[f32]| (0..steps * rows).map(|token| signal[starts[token % rows] + token / rows]).collect();
        Self { dry: gather(&self.dry), wet: gather(&self.wet), ..*self }
    }

    /// The mean square of the target.
    pub fn power(&self) -> f32 {
        mean_square(self.wet.iter().copied())
    }

    /// The error-to-signal ratio of `played`.
    pub fn error(&self, played: &[f32]) -> f32 {
        mean_square(played.iter().zip(&self.wet).map(|(played, wet)| played - wet)) / self.power()
    }
}

/// The mean of a recording's channels, and its sample rate.
fn read_mono(path: &Path) -> Result<(Vec<f32>, u32)> {
    let mut file = recurra_data::audio::Reader::open(path)?;
    let (samples, channels) = (read_all::<f32>(&mut file)?, file.width());
    ensure!(samples.iter().all(|sample| sample.is_finite()), "it holds NaN or infinity");
    let mono = samples.chunks(channels).map(|step| step.iter().sum::<f32>() / channels as f32).collect();
    Ok((mono, file.sample_rate().context("it has no sample rate")?))
}

fn mean_square(signal: impl ExactSizeIterator<Item = f32>) -> f32 {
    let len = signal.len() as f64;
    (signal.map(|sample| f64::from(sample).powi(2)).sum::<f64>() / len) as f32
}

fn peak(signal: &[f32]) -> f32 {
    signal.iter().fold(0.0, |peak, sample| sample.abs().max(peak))
}
