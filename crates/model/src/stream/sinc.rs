//! Reading a signal between its samples, with `rubato`'s table of windowed sincs.
//!
//! The table has no state. The stream keeps the past samples and counts its place in whole numbers, so that a row can
//! be saved, and the cut into calls changes no bits.

#[cfg(feature = "resample")]
use rubato::sinc_interpolator::{AnyInterpolator, SincInterpolator, make_interpolator};

use crate::Result;

/// The samples of the lower rate that a filter spans. It is flat to 84% of that rate's band, and stops all above the
/// band.
const SPAN: u64 = 64;
/// The most values in a table. Every pair of usual rates has a sinc for each phase, and others take the nearest.
const MOST_VALUES: u64 = 1 << 18;

/// A filter that takes `from` samples to `to`. Those have no common factor.
pub(super) struct Sinc {
    from: u64,
    to: u64,
    /// The samples that it reads on each side.
    pub(super) reach: usize,
    phases: u64,
    #[cfg(feature = "resample")]
    table: AnyInterpolator<f32>,
    /// There is no such filter, and so none of the code that uses one is linked.
    #[cfg(not(feature = "resample"))]
    table: std::convert::Infallible,
}

#[cfg(feature = "resample")]
impl Sinc {
    pub(super) fn new([from, to]: [u64; 2]) -> Result<Self> {
        let (window, taps) = (rubato::WindowFunction::Blackman, (SPAN * from.max(to)).div_ceil(to).next_multiple_of(8));
        let (phases, cutoff) = (to.min(MOST_VALUES / taps), rubato::calculate_cutoff(SPAN as usize, window));
        let table = make_interpolator(taps as usize, to as f64 / from as f64, Some(cutoff), phases as usize, window);
        Ok(Self { from, to, reach: taps as usize / 2, phases, table })
    }

    /// Reads `line` from the place `start / to` on. It must reach one sample further than the filter does.
    pub(super) fn read<'a>(&self, line: &[f32], start: u64, results: impl Iterator<Item = &'a mut f32>) {
        let Self { from, to, reach, phases, ref table } = *self;
        for (count, result) in (0..).zip(results) {
            // Sinc `k` lies `k + 1` phases after the sample before the middle of its window.
            let tick = ((start + count * from) * phases + to / 2) / to - 1;
            *result = table.get_sinc_interpolated(line, (tick / phases) as usize + 1 - reach, (tick % phases) as usize);
        }
    }
}

#[cfg(not(feature = "resample"))]
impl Sinc {
    pub(super) fn new(_: [u64; 2]) -> Result<Self> {
        Err(crate::Error::left_out("a stream at another rate than its model's", "resample"))
    }

    pub(super) fn read<'a>(&self, _: &[f32], _: u64, _: impl Iterator<Item = &'a mut f32>) {
        match self.table {}
    }
}

impl Sinc {
    /// As [`read`](Self::read), for a control that holds each value until the next.
    pub(super) fn hold<'a>(&self, line: &[f32], start: u64, results: impl Iterator<Item = &'a mut f32>) {
        (0..).zip(results).for_each(|(count, result)| *result = line[((start + count * self.from) / self.to) as usize]);
    }
}
