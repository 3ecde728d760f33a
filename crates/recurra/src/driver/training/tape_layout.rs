//! The layout of a tape.
//!
//! Bands follow each other. Within a band, slots go by pass, then by direction, then by layer, so that what a thread
//! writes is one slice. A slot has up to three tracks:
//!
//! | Track | Holds | With checkpoints |
//! |---|---|---|
//! | starts | each row's initial `h` | each row's `h` and `c` at every checkpoint |
//! | records | each token's saved values | nothing |
//! | outputs | each token's `h` | the same, but only if another pass reads it |

use std::ops::Range;

use recurra_kernels::LINE;

use crate::error::volume;
use crate::schedule::Band;
use crate::weights::packed::Rnn;

#[derive(Clone, Copy)]
pub(super) struct TapeLayout {
    /// Steps from one start to the next.
    pub(super) interval: usize,
    /// Values in a start, a record on the tape, and an output.
    start: usize,
    record: usize,
    output: usize,
    slots: usize,
    /// How many of the first slots have outputs.
    with_outputs: usize,
    directions: usize,
    /// Layers in a pass.
    layers: usize,
}

/// The lengths of a slot's tracks.
#[derive(Clone, Copy)]
pub(super) struct Tracks {
    pub(super) starts: usize,
    pub(super) records: usize,
    pub(super) outputs: usize,
}

/// Some slots that have the same tracks, whose tokens start at `first_token`.
#[derive(Clone, Copy)]
pub(super) struct TapeSlots<S> {
    pub(super) values: S,
    pub(super) tracks: Tracks,
    pub(super) first_token: usize,
}

impl TapeLayout {
    pub(super) fn new(rnn: &Rnn, checkpoints: Option<usize>) -> Self {
        let spec = rnn.spec();
        let (slots, directions, layers) = (spec.slots(), spec.direction().count(), spec.pass_layers());
        let (output, record) = (spec.state_size(), rnn.slot(0, 0).record_len());
        let whole = Self {
            interval: usize::MAX,
            start: output,
            record,
            output,
            slots,
            with_outputs: slots,
            directions,
            layers,
        };
        let Some(interval) = checkpoints else { return whole };
        Self {
            interval,
            start: output + spec.cell_size(),
            record: 0,
            with_outputs: slots - directions * layers,
            ..whole
        }
    }

    /// Whether backward has to compute the records again.
    pub(super) fn has_checkpoints(&self) -> bool {
        self.record == 0
    }

    /// Values in a tape of `rows` rows that have `tokens` real tokens. The kernels may read a line past the last
    /// record.
    pub(super) fn len(&self, rows: usize, tokens: usize) -> usize {
        self.offset(rows, tokens).saturating_add(LINE)
    }

    /// Where the band starts that has `rows` rows and `tokens` tokens before it.
    fn offset(&self, rows: usize, tokens: usize) -> usize {
        let starts = volume(&[self.slots, self.start, self.starts_before(rows, tokens)]);
        starts.saturating_add(tokens.saturating_mul(self.slots * self.record + self.with_outputs * self.output))
    }

    /// A bound on the starts of some rows, which grows by enough with each row to number that row's starts.
    fn starts_before(&self, rows: usize, tokens: usize) -> usize {
        rows.saturating_add(tokens / self.interval)
    }

    /// A band's part of the tape.
    pub(super) fn band(&self, band: &Band) -> Range<usize> {
        let [start, end] = [0, band.rows.len()].map(|index| self.offset(band.first + index, band.before(index)));
        start..end
    }

    /// Where the slots of one direction of the pass from `layer` start in a band's part, and their tracks.
    pub(super) fn pass(&self, band: &Band, layer: usize, direction: usize) -> (usize, Tracks) {
        let slot = layer * self.directions + direction * self.layers;
        let starts = self.start(band, 0, band.rows.len()).start;
        let [records, outputs] = [self.record, self.output].map(|width| band.tokens() * width);
        let start = slot * (starts + records) + slot.min(self.with_outputs) * outputs;
        (start, Tracks { starts, records, outputs: if slot < self.with_outputs { outputs } else { 0 } })
    }

    /// The place in its track of the start that row `index` has at `step`: its `h`, and then any `c`.
    #[inline]
    pub(super) fn start(&self, band: &Band, step: usize, index: usize) -> Range<usize> {
        let number = self.starts_before(index, band.before(index)) - self.starts_before(0, band.before(0));
        let start = (number + step / self.interval) * self.start;
        start..start + self.start
    }
}

impl Tracks {
    pub(super) fn len(&self) -> usize {
        self.starts.saturating_add(self.records).saturating_add(self.outputs)
    }
}

impl<'a> TapeSlots<&'a [f32]> {
    /// The starts, records and outputs of slot `depth`. Each runs on to the end of the slots.
    pub(super) fn slot(&self, depth: usize) -> [&'a [f32]; 3] {
        let Tracks { starts, records, .. } = self.tracks;
        [0, starts, starts + records].map(|start| &self.values[depth * self.tracks.len() + start..])
    }
}

impl TapeSlots<&mut [f32]> {
    /// The starts, records and outputs of slot `depth`.
    pub(super) fn slot_mut(&mut self, depth: usize) -> [&mut [f32]; 3] {
        let (starts, rest) = self.values[depth * self.tracks.len()..].split_at_mut(self.tracks.starts);
        let (records, rest) = rest.split_at_mut(self.tracks.records);
        [starts, records, &mut rest[..self.tracks.outputs]]
    }

    pub(super) fn read(&self) -> TapeSlots<&[f32]> {
        TapeSlots { values: self.values, tracks: self.tracks, first_token: self.first_token }
    }
}
