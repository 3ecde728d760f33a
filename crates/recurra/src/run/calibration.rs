//! Deriving the scales of static int8 from sample input.

use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use crate::batch::layout::Batch;
use crate::batch::state::State;
use crate::driver::{self, CheckedCall};
use crate::error::{Error, Result, volume, zeros};
use crate::spec::precision::Precision;
use crate::spec::quantization::{Quantization, SCALES};
use crate::spec::stack::Direction;
use crate::weights::convention::{Convention, Role};
use crate::weights::packed::Rnn;
use crate::workspace::scratch::Workspace;

/// Finds a [`Quantization`] in which neither the weights nor any value that some samples lead to saturate.
///
/// One scale serves the input and the states, so input far larger than 1 leaves few codes for `h`: normalise it.
///
/// ```
/// # use recurra::*;
/// # let spec = Spec::new(Cell::lstm(), 4, 16);
/// # let weights = Weights::from_fn(&spec, Convention::PyTorch, || 0.1)?;
/// # let sample = [0.5; 10 * 4];
/// let mut calibration = Calibration::new(&Rnn::new(&spec, &weights)?);
/// calibration.observe(&Batch::time_major(&sample, 10, 1))?;
/// let rnn = Rnn::with_options(&spec, &weights, Precision::from(calibration.unsigned()?))?;
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Calibration {
    rnn: Rnn,
    common: bool,
    has_tokens: bool,
    /// Of all that is quantised, and of the sum of two directions.
    data: Range,
    sum: Range,
}

/// The least and the greatest of some values and zero. A value that is not finite makes the greatest infinite.
#[derive(Clone, Copy, Debug, Default)]
struct Range {
    low: f32,
    high: f32,
}

impl Range {
    fn add(&mut self, values: &[f32]) {
        for &value in values {
            let high = if value.is_finite() { self.high.max(value) } else { f32::INFINITY };
            *self = Self { low: self.low.min(value), high };
        }
    }
}

impl Calibration {
    /// For the weights of `rnn`, which should be of `f32`. They get a scale for each output.
    pub fn new(rnn: &Rnn) -> Self {
        Self { rnn: rnn.clone(), common: false, has_tokens: false, data: Range::default(), sum: Range::default() }
    }

    /// Gives the weights one scale for all outputs instead.
    #[must_use]
    pub fn with_common_scales(self) -> Self {
        Self { common: true, ..self }
    }

    /// Runs `batch` from a zero state, and notes the values on its way through every layer.
    ///
    /// # Errors
    /// As for [`Rnn::run`], or if a value is not finite. Nothing has been noted then.
    pub fn observe(&mut self, batch: &Batch) -> Result<()> {
        let spec = self.rnn.spec();
        self.observe_from(batch, &State::new(spec, batch.check(spec)?.rows)?)
    }

    /// Likewise from `initial`, whose `h` is noted too.
    ///
    /// # Errors
    /// As for [`Calibration::observe`], or if the state does not fit.
    pub fn observe_from(&mut self, batch: &Batch, initial: &State) -> Result<()> {
        let mut state = initial.clone();
        let spec = self.rnn.spec();
        let mut output = zeros::<f32>(volume(&[batch.check(spec)?.tokens, spec.output_size()]))?;
        let (data, mut workspace) = (Mutex::new(self.data), Workspace::new());
        workspace.limits.steps = 1;
        let (add, has_tokens) =
            (|values: &[f32]| data.lock().expect("adding cannot panic").add(values), AtomicBool::new(false));
        let observer = |values: &[f32]| {
            has_tokens.store(true, Relaxed);
            add(values);
        };
        add(initial.hidden());
        let (call, ports) = self.rnn.forward(batch).state(&mut state).output(&mut output).check()?;
        driver::run(&CheckedCall { observer: Some(&observer), ..call }, ports, &mut workspace)?;

        let data = data.into_inner().expect("adding cannot panic");
        if data.high.is_infinite() {
            return Err(Error::invalid("the sample", "finite values in every layer", "an infinity or a NaN"));
        }
        (self.data, self.has_tokens) = (data, self.has_tokens || has_tokens.into_inner());
        if spec.direction() == Direction::Sum {
            self.sum.add(&output);
        }
        Ok(())
    }

    /// The scales for data of `u8`. The shift is whole, so zero is exact.
    ///
    /// # Errors
    /// If no real token was observed, or a weight is not finite.
    pub fn unsigned(&self) -> Result<Quantization> {
        // A sum has the shift twice, and the rounding of both.
        let below = -self.data.low.min(0.5 * self.sum.low);
        let scale = if self.rnn.spec().direction() == Direction::Sum {
            scale(253.0, (self.data.high + below).max(self.sum.high + 2.0 * below))
        } else {
            scale(255.0, self.data.high + below)
        };
        self.finish(|weights| Quantization::unsigned(scale, (below * scale).round().abs().min(255.0), weights))
    }

    /// The scales for data of `i8`.
    ///
    /// # Errors
    /// As for [`Calibration::unsigned`].
    pub fn signed(&self) -> Result<Quantization> {
        let largest = [self.data, self.sum].map(|range| range.high.max(-range.low));
        self.finish(|weights| Quantization::signed(scale(127.0, largest[0].max(largest[1])), weights))
    }

    fn finish(&self, with_weight_scales: impl FnOnce(&[f32]) -> Quantization) -> Result<Quantization> {
        if !self.has_tokens {
            return Err(Error::invalid("the samples", "at least one real token", "none"));
        }
        // oneDNN's matrices are [inputs, outputs], with the gates in the order of the scales.
        let (spec, weights) = (self.rnn.spec(), self.rnn.weights(Convention::OneDnn)?);
        weights.check_range(&Precision::Int8)?;
        let scales = |roles: &[Role], outputs: usize| {
            let outputs = if self.common { 1 } else { outputs };
            let mut largest = vec![0.0_f32; outputs];
            for row in roles.iter().flat_map(|&role| weights.pieces(role)).flat_map(|piece| piece.chunks(outputs)) {
                largest.iter_mut().zip(row).for_each(|(largest, weight)| *largest = largest.max(weight.abs()));
            }
            largest.into_iter().map(|largest| scale(127.0, largest)).collect::<Vec<_>>()
        };
        let gates = scales(&[Role::Input, Role::Recurrent], spec.cell().kind().gates() * spec.hidden_size());
        let projection = spec.projection().map_or(Vec::new(), |outputs| scales(&[Role::Projection], outputs));
        Ok(with_weight_scales(&gates).with_projection_scales(&projection))
    }
}

/// The scale that makes `codes` of `range`.
fn scale(codes: f32, range: f32) -> f32 {
    if range > 0.0 { (codes / range).clamp(SCALES[0], SCALES[1]) } else { codes }
}
