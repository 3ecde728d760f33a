//! Causal dilated 1-D convolution: a dense layer over a window gathered from recent steps.

use recurra::{Activation, Dense};

use crate::array::{count, zeros};
use crate::limits::MAX_HISTORY;
use crate::{Error, LayerInfo, Result};

/// Checks the past values that convolutions keep for each row.
pub(super) fn check_history(values: usize) -> Result<()> {
    if values <= MAX_HISTORY {
        return Ok(());
    }
    Err(Error::too_large(
        "the dilation of convolutions",
        format_args!("they may keep {MAX_HISTORY} past values in all"),
    ))
}

/// `y[t] = activation(bias + sum over j of K[j] x[t - (taps - 1 - j) * dilation])`, with zeros before the start.
#[derive(Clone)]
pub(crate) struct CausalConv {
    pub(crate) dense: Dense,
    pub(crate) has_bias: bool,
    channels: usize,
    pub(crate) dilation: usize,
    /// Steps from the oldest tap to the newest, both included.
    reach: usize,
}

/// The latest steps of a convolution's input: a ring of `[reach, rows, channels]`.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct History {
    ring: Vec<f32>,
    shape: [usize; 3],
    oldest: usize,
}

impl CausalConv {
    /// `kernel` is `[outputs, taps, channels]`, oldest tap first. No size may be zero.
    pub(crate) fn new(
        [outputs, taps, channels]: [usize; 3],
        dilation: usize,
        kernel: &[f32],
        bias: Option<&[f32]>,
        activation: Activation,
    ) -> Result<Self> {
        check_history(count(&[taps - 1, dilation, channels]).unwrap_or(usize::MAX))?;
        let dense = Dense::new(taps * channels, outputs, kernel, bias, activation)?;
        Ok(Self { dense, has_bias: bias.is_some(), channels, dilation, reach: (taps - 1) * dilation + 1 })
    }

    /// The past values that it keeps for each row.
    pub(super) fn history_len(&self) -> usize {
        (self.reach - 1) * self.channels
    }

    pub(crate) fn taps(&self) -> usize {
        self.window_size() / self.channels
    }

    /// The values that one output step reads: `taps * channels`.
    pub(crate) fn window_size(&self) -> usize {
        self.dense.input_size()
    }

    pub(crate) fn output_size(&self) -> usize {
        self.dense.output_size()
    }

    pub(crate) fn describe(&self) -> LayerInfo {
        let outputs = self.output_size();
        let biases = if self.has_bias { outputs } else { 0 };
        LayerInfo::feed_forward("conv1d", [self.channels, outputs], self.window_size() * outputs, biases)
    }

    pub(crate) fn history(&self, rows: usize) -> Result<History> {
        let shape = [self.reach, rows, self.channels];
        Ok(History { ring: zeros(&shape)?, shape, oldest: 0 })
    }

    /// `windows` is scratch for at least `[steps, rows, window_size]`.
    pub(crate) fn apply(
        &self,
        history: &mut History,
        windows: &mut [f32],
        input: &[f32],
        output: &mut [f32],
    ) -> Result<()> {
        let [reach, rows, channels] = history.shape;
        let (frame_len, window_size) = (rows * channels, self.window_size());
        let windows = &mut windows[..input.len() / channels * window_size];
        for (frame, windows) in input.chunks_exact(frame_len).zip(windows.chunks_exact_mut(rows * window_size)) {
            history.push(frame);
            for (row, window) in windows.chunks_exact_mut(window_size).enumerate() {
                let mut slot = history.oldest;
                for tap in window.chunks_exact_mut(channels) {
                    if slot >= reach {
                        slot -= reach;
                    }
                    tap.copy_from_slice(&history.ring[slot * frame_len + row * channels..][..channels]);
                    slot += self.dilation;
                }
            }
        }
        Ok(self.dense.apply(windows, output)?)
    }
}

impl History {
    pub(crate) fn shape(&self) -> [usize; 3] {
        self.shape
    }

    /// Copies a history of the same shape.
    pub(crate) fn copy_from(&mut self, other: &Self) {
        self.ring.copy_from_slice(&other.ring);
        self.oldest = other.oldest;
    }

    pub(crate) fn reset_row(&mut self, row: usize) {
        let [_, rows, channels] = self.shape;
        self.ring.chunks_exact_mut(channels).skip(row).step_by(rows).for_each(|values| values.fill(0.0));
    }

    /// Puts the newest step in the place of the oldest.
    fn push(&mut self, frame: &[f32]) {
        let [reach, ..] = self.shape;
        self.ring[self.oldest * frame.len()..][..frame.len()].copy_from_slice(frame);
        self.oldest = if self.oldest + 1 == reach { 0 } else { self.oldest + 1 };
    }
}
