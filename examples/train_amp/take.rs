//! A recording of an amplifier's input and output.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use hound::{SampleFormat, WavReader};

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

    /// The part to train on with clips of `clip` samples, and the last tenth, which is held out. Silence at the end
    /// does not count.
    pub fn split(&self, clip: usize) -> Result<(Self, Self)> {
        let len = self.wet.iter().rposition(|&sample| sample != 0.0).map_or(0, |last| last + 1);
        let cut = len - len.div_ceil(10);
        let part =
            |start, end| Self { dry: self.dry[start..end].to_vec(), wet: self.wet[start..end].to_vec(), ..*self };
        let practice = part(0, cut);
        ensure!(practice.power() > 0.0, "the target is silent, apart from the tenth that is held out");
        ensure!(cut >= clip, "a clip has {clip} samples, but there are only {cut} to train on");
        Ok((practice, part(cut, len)))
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

fn mean_square(signal: impl ExactSizeIterator<Item = f32>) -> f32 {
    let len = signal.len() as f64;
    (signal.map(|sample| f64::from(sample).powi(2)).sum::<f64>() / len) as f32
}

/// The mean of the channels, and the sample rate.
fn read_mono(path: &Path) -> Result<(Vec<f32>, u32)> {
    let reader = WavReader::open(path)?;
    let spec = reader.spec();
    let samples: Vec<f32> = match spec.sample_format {
        SampleFormat::Float => reader.into_samples().collect::<Result<_, _>>()?,
        SampleFormat::Int => {
            let full_scale = 2_f32.powi(i32::from(spec.bits_per_sample) - 1);
            reader.into_samples::<i32>().map(|sample| Ok(sample? as f32 / full_scale)).collect::<Result<_>>()?
        }
    };
    ensure!(samples.iter().all(|sample| sample.is_finite()), "it holds NaN or infinity");
    let frames = samples.chunks(spec.channels.into());
    Ok((frames.map(|frame| frame.iter().sum::<f32>() / frame.len() as f32).collect(), spec.sample_rate))
}
