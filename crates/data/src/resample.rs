//! Converting a source to another sample rate as it is read, with `rubato`.

use anyhow::{Result, ensure};
use rubato::audioadapter_buffers::direct::InterleavedSlice;
use rubato::{Fft, FixedSync, Resampler};

use crate::source::Source;

/// A block holds whole periods of both rates, so it may be as long as two seconds.
const RATES: std::ops::RangeInclusive<u32> = 1..=1_000_000;
/// The fewest steps in a block, at the lower rate. The filter is as long, and passes 98% of that rate's band.
const BLOCK: u64 = 1024;

/// The steps at rate `to` that cover `steps` at rate `from`.
pub fn resampled_steps(steps: usize, [from, to]: [u32; 2]) -> usize {
    (steps as u128 * u128::from(to)).div_ceil(from.into()).try_into().unwrap_or(usize::MAX)
}

/// The first `steps` of `source` at another rate, with no delay. Each value of a step is a channel.
pub fn resample(source: Box<dyn Source>, [from, to]: [u32; 2], steps: usize) -> Result<Box<dyn Source>> {
    if from == to {
        return Ok(source);
    }
    ensure!(RATES.contains(&from) && RATES.contains(&to), "cannot resample {from} Hz to {to} Hz: the limit is 1 MHz");
    // The delay is half a block. That is a whole number of steps at both rates only if both lengths are even.
    let period = 2 * u64::from(from / gcd(from, to));
    let block = (BLOCK * u64::from(from)).div_ceil(from.min(to).into()).next_multiple_of(period);
    ensure!(
        block.max(block * u64::from(to) / u64::from(from)) * source.width() as u64 <= 1 << 24,
        "cannot resample {} channels from {from} Hz to {to} Hz: that would take too much memory",
        source.width()
    );
    let resampler = Fft::new(from as usize, to as usize, block as usize, source.width(), FixedSync::Both)?;
    let [input, output] =
        [resampler.input_frames_next(), resampler.output_frames_next()].map(|steps| vec![0.0; steps * source.width()]);
    Ok(Box::new(Resampled {
        shape: [&[steps], source.shape().get(1..).unwrap_or_default()].concat(),
        rate: to,
        unread: source.steps() * source.width(),
        next: output.len() + resampler.output_delay() * source.width(),
        source,
        resampler,
        input,
        output,
    }))
}

fn gcd(a: u32, b: u32) -> u32 {
    if b == 0 { a } else { gcd(b, a % b) }
}

struct Resampled {
    source: Box<dyn Source>,
    /// The values that the source still has. Silence follows them.
    unread: usize,
    resampler: Fft<f32>,
    shape: Vec<usize>,
    rate: u32,
    input: Vec<f32>,
    output: Vec<f32>,
    /// The place of the next value in `output`. It starts beyond the end, by the delay.
    next: usize,
}

impl Resampled {
    fn convert_block(&mut self) -> Result<()> {
        let (channels, lens) = (self.width(), [self.input.len(), self.output.len()]);
        let (real, silence) = self.input.split_at_mut(self.unread.min(lens[0]));
        self.source.read(real)?;
        silence.fill(0.0);
        self.unread -= real.len();
        let input = InterleavedSlice::new(&self.input[..], channels, lens[0] / channels)?;
        let mut output = InterleavedSlice::new_mut(&mut self.output[..], channels, lens[1] / channels)?;
        self.resampler.process_into_buffer(&input, &mut output, None)?;
        self.next -= lens[1];
        Ok(())
    }
}

impl Source for Resampled {
    fn shape(&self) -> &[usize] {
        &self.shape
    }

    fn read(&mut self, mut values: &mut [f32]) -> Result<()> {
        while !values.is_empty() {
            if self.next >= self.output.len() {
                self.convert_block()?;
            }
            let ready = &self.output[self.next..];
            let filled = values.split_off_mut(..ready.len().min(values.len())).unwrap_or_default();
            filled.copy_from_slice(&ready[..filled.len()]);
            self.next += filled.len();
        }
        Ok(())
    }

    fn sample_rate(&self) -> Option<u32> {
        self.source.sample_rate().and(Some(self.rate))
    }
}
