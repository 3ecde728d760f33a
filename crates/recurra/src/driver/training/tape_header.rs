//! What a tape remembers of the call that filled it, so that backward can refuse any other.

use std::ops::Range;

use super::plan::RecordingOptions;
use crate::batch::element::TypedSlice;
use crate::batch::layout::{Extent, Padding};
use crate::driver::call::CheckedCall;
use crate::driver::training::dropout::draw;
use crate::error::{Error, Result};
use crate::schedule::{Band, Schedule};
use crate::weights::packed::Rnn;

#[derive(Clone, Copy)]
pub(crate) struct TapeHeader {
    /// See [`Rnn::version`].
    version: usize,
    extent: Extent,
    rows: u64,
    values: u64,
    pub(crate) state_rows: usize,
    pub(crate) padding: Padding,
    pub(super) settings: RecordingOptions,
    pub(super) ways: usize,
}

impl TapeHeader {
    pub(super) fn new(call: &CheckedCall, band: Band, settings: RecordingOptions, ways: usize) -> Self {
        let &CheckedCall { rnn, extent, padding, state_rows, .. } = call;
        let (rows, values) = (checksum_rows(call, band), checksum_values(call, band, settings));
        Self { version: rnn.version(), extent, rows, values, state_rows, padding, settings, ways }
    }

    /// That of a tape, if `rnn` recorded it with its present weights, on a batch of this extent.
    pub(crate) fn expect(header: Option<Self>, rnn: &Rnn, extent: Extent) -> Result<Self> {
        let Some(header) = header else { return Err(Error::invalid("the tape", "a recorded call", "none")) };
        if header.version != rnn.version() {
            let found = "one by another stack, or from before it was repacked";
            return Err(Error::invalid("the tape", "a recording by this stack", found));
        }
        if header.extent != extent {
            return Err(Error::invalid("the batch", format_args!("the tape's {}", header.extent), extent));
        }
        Ok(header)
    }

    /// Checks that the batch is the one that was recorded, as far as backward depends on it.
    pub(super) fn check_batch(&self, call: &CheckedCall, band: Band) -> Result<()> {
        let found = if self.rows != checksum_rows(call, band) {
            "another layout, or other lengths, masks, resets or state rows"
        } else if self.values != checksum_values(call, band, self.settings) {
            "other values of the input or the attention"
        } else {
            return Ok(());
        };
        Err(Error::invalid("the batch", "the one that the tape recorded", found))
    }
}

fn checksum_rows(call: &CheckedCall, band: Band) -> u64 {
    let schedule = Schedule::new(call.batch, band, false);
    let mut sum = 0;
    for (index, row) in band.rows.iter().enumerate() {
        let last = row.real.checked_sub(1).map_or(0, |last| schedule.place(schedule.flags, last, index));
        sum = [row.index, row.state, row.span, row.real, last].into_iter().fold(sum, draw);
    }
    if call.batch.mask.or(call.batch.resets).is_some() {
        band.for_each_token(&(0..band.steps()), |_, step, index| {
            let place = schedule.place(schedule.flags, step, index);
            sum = draw(sum, 2 * place + usize::from(call.batch.resets.is_some_and(|resets| resets[place])));
        });
    }
    sum
}

/// It is there to notice a buffer that was refilled between the two calls. Padding is not read.
fn checksum_values(call: &CheckedCall, band: Band, settings: RecordingOptions) -> u64 {
    let (batch, spec) = (call.batch, call.rnn.spec());
    let (schedule, width) = (Schedule::new(batch, band, false), spec.input_size());
    // Backward reads premultiplied input only to compute steps again.
    let is_read = !spec.is_premultiplied() || settings.checkpoints.is_some();
    let input = is_read.then_some((call.input, batch.input_places(width), width));
    let attention = batch.attention.map(|values| (values, schedule.flags, 1));

    let mut sum = 0;
    for (values, places, width) in input.into_iter().chain(attention) {
        if batch.is_dense() && band.tokens() == call.extent.tokens {
            sum = add_source(sum, values, 0..values.len());
        } else {
            band.for_each_token(&(0..band.steps()), |_, step, index| {
                let place = schedule.place(places, step, index);
                sum = add_source(sum, values, place..place + width);
            });
        }
    }
    sum
}

#[inline]
fn add_source(sum: u64, values: TypedSlice, range: Range<usize>) -> u64 {
    match values {
        TypedSlice::F32(values) => {
            values[range].chunks(256).fold(sum, |sum, chunk| add_values(sum, chunk, f32::to_bits))
        }
        TypedSlice::Bf16(values) => {
            values[range].chunks(256).fold(sum, |sum, chunk| add_values(sum, chunk, |value| value.to_bits().into()))
        }
        TypedSlice::Bytes(..) => unreachable!("int8 is not trainable"),
    }
}

/// Fletcher's two sums, in lanes, so that the order of the values counts too.
#[inline]
fn add_values<T: Copy>(sum: u64, values: &[T], to_bits: impl Fn(T) -> u32) -> u64 {
    let (octets, rest) = values.as_chunks::<8>();
    let (mut plain, mut weighted) = ([0_u32; 8], [0_u32; 8]);
    for octet in octets {
        for lane in 0..8 {
            // The high bits are also added lower down, or an even number of changed signs would cancel.
            let bits = to_bits(octet[lane]);
            plain[lane] = plain[lane].wrapping_add(bits ^ bits >> 17);
            weighted[lane] = weighted[lane].wrapping_add(plain[lane]);
        }
    }
    let fold = |sum: u64, bits: u64| (sum ^ bits).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29);
    let lanes = plain.into_iter().zip(weighted).map(|(plain, weighted)| u64::from(plain) << 32 | u64::from(weighted));
    lanes.chain(rest.iter().map(|&value| to_bits(value).into())).fold(sum, fold)
}
