//! How a training step is shared among threads, and the workspace that this takes.
//!
//! As in inference, every size grows with the steps, rows and threads, and saturates instead of overflowing.

use recurra_kernels::{LINE, row_stride};

use super::sums::GradientSums;
use super::tape_layout::{TapeLayout, Tracks};
use crate::batch::layout::Extent;
use crate::driver::plan::useful_threads;
use crate::driver::states::States;
use crate::driver::training::dropout::Dropout;
use crate::error::{Error, Result, volume};
use crate::schedule::{BAND_ROWS, Band};
use crate::spec::stack::Direction;
use crate::weights::packed::Rnn;
use crate::workspace::arena::total;
use crate::workspace::scratch::Workspace;

/// Tokens in a span, whose last step may add a band's worth more. It is the length of the sums in a product for the
/// gradient of the weights, which must repay reading and writing that gradient.
pub(super) const SPAN_TOKENS: usize = 256;
/// Rows for each way that repay its reading all the weights: of a layer that fits L2, and of a larger one.
const WAY_ROWS: [usize; 2] = [2, 16];
/// Tokens for each way that repay adding its gradient of the weights to the others'.
const WAY_TOKENS: usize = 128;

/// The options of a recording.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct RecordingOptions {
    pub(crate) dropout: Dropout,
    pub(crate) checkpoints: Option<usize>,
}

impl RecordingOptions {
    pub(super) fn check(&self, rnn: &Rnn) -> Result<()> {
        if !rnn.is_trainable() {
            return Err(Error::unsupported("training", "the stack was not made with `Rnn::trainable`"));
        }
        if self.checkpoints == Some(0) {
            return Err(Error::invalid("the steps between checkpoints", "at least 1", 0));
        }
        self.dropout.check()
    }
}

/// The bytes that serve any batch within `extent`.
pub(crate) fn size(rnn: &Rnn, extent: Extent, threads: usize, checkpoints: Option<usize>) -> Result<TrainingSize> {
    RecordingOptions { checkpoints, ..RecordingOptions::default() }.check(rnn)?;
    let plan = TrainingPlan::new(rnn, extent, checkpoints, Threads::new(rnn, extent, threads, None));
    let tape = Workspace::bytes_for(plan.format.len(extent.rows, extent.tokens))?;
    Ok(TrainingSize { tape, workspace: Workspace::bytes_for(plan.len(true))? })
}

/// The division of a call's threads: by rows, then by direction, and then, in the kernels, by hidden units.
#[derive(Clone, Copy)]
pub(super) struct Threads {
    /// Those that there is work for.
    useful: usize,
    pub(super) ways: usize,
    /// The most directions that run at once.
    directions: usize,
}

impl Threads {
    /// Backward has to keep the `ways` of the recording, and takes them in turn if it has fewer threads.
    pub(super) fn new(rnn: &Rnn, extent: Extent, bound: usize, ways: Option<usize>) -> Self {
        let (spec, useful) = (rnn.spec(), useful_threads(rnn, extent).min(bound).max(1));
        // A sum must follow its first term, and the gradient of the attention would be summed in no fixed order.
        let apart = spec.direction() == Direction::Concat && !spec.cell().kind().has_attention();
        let directions = if apart { 2 } else { 1 };
        let cached = [0, spec.layers() - 1].iter().all(|&layer| rnn.slot(layer, 0).shape().is_cached());
        let rows = WAY_ROWS[usize::from(!cached)];
        let most = (useful / directions).min(extent.rows / rows).min(extent.tokens / WAY_TOKENS);
        Self { useful, ways: ways.unwrap_or(most.max(1)), directions }
    }

    pub(super) fn of_way(&self) -> usize {
        (self.useful / self.ways).max(1)
    }

    /// The scans that a way runs at once.
    pub(super) fn scans_of_way(&self) -> usize {
        self.directions.min(self.of_way())
    }

    pub(super) fn count(&self) -> usize {
        self.useful.min(self.ways * self.of_way())
    }
}

/// The parts of a workspace, in values, and the limits that they set.
pub(super) struct TrainingPlan {
    pub(super) format: TapeLayout,
    pub(super) threads: Threads,
    extent: Extent,
    /// For each token: the gradients between alternate passes.
    pub(super) between: [usize; 2],
    /// For each way: its gradient of the weights.
    pub(super) sums: usize,
    pub(super) scan: TrainingScanSizes,
    /// For each thread.
    pub(super) kernel: usize,
}

/// The parts of a scan's scratch. Those that hold a span have a line to spare, which the kernels may read.
pub(super) struct TrainingScanSizes {
    /// Of the states, and again of their gradients.
    states: [usize; 2],
    /// The most tokens in a span.
    pub(super) tokens: usize,
    pub(super) input_stride: usize,
    pub(super) input: usize,
    /// Of each of two buffers.
    pub(super) hidden: usize,
    pub(super) deltas: usize,
    /// What backward computes again, from a checkpoint to the end of a span.
    pub(super) window: Tracks,
    pub(super) window_len: usize,
}

impl TrainingPlan {
    pub(super) fn new(rnn: &Rnn, extent: Extent, checkpoints: Option<usize>, threads: Threads) -> Self {
        let spec = rnn.spec();
        let (layers, [bottom, top]) = (spec.pass_layers(), [0, spec.layers() - 1].map(|layer| rnn.slot(layer, 0)));
        let (rows, tokens) = (extent.rows.min(BAND_ROWS), extent.tokens.min(SPAN_TOKENS + BAND_ROWS));
        let of_span = |stride: usize| tokens.saturating_mul(stride).saturating_add(LINE);
        let input_stride = row_stride(bottom.shape().token_size().max(top.shape().token_size()).next_multiple_of(LINE));

        let window = |steps: usize| (steps - 1).saturating_mul(rows).saturating_add(tokens);
        let window = checkpoints.map_or(0, window).min(extent.steps.saturating_mul(rows)).min(extent.tokens);
        let [records, outputs] = [bottom.record_len(), spec.state_size()].map(|width| window.saturating_mul(width));
        let window = Tracks { starts: 0, records, outputs };
        let scan = TrainingScanSizes {
            states: States::sizes(rnn, layers, rows),
            tokens,
            input_stride,
            input: of_span(input_stride),
            hidden: of_span(bottom.state_stride()),
            deltas: of_span(bottom.delta_stride()),
            window,
            window_len: window.len().saturating_mul(layers).saturating_add(LINE),
        };

        let kernel = total([rnn.largest(|layer| {
            let loops = layer.scratch_len(extent.steps, rows).max(layer.backward_scratch_len(rows));
            loops.max(layer.gradient_scratch_len(tokens))
        })]);
        let between = [0, 1].map(|index| if layers + index < spec.layers() { spec.output_size() } else { 0 });
        Self {
            format: TapeLayout::new(rnn, checkpoints),
            threads,
            extent,
            between,
            sums: GradientSums::len(rnn),
            scan,
            kernel,
        }
    }

    /// Values in the whole workspace. Its scans and threads are counted so that no smaller call has more.
    pub(super) fn len(&self, masked: bool) -> usize {
        let (Extent { rows, tokens, .. }, Threads { useful, ways, directions }) = (self.extent, self.threads);
        let threads = useful.max(ways);
        total([
            Band::scratch_len(rows, if masked { tokens } else { 0 }),
            self.between_len(tokens),
            volume(&[ways, self.sums]),
            volume(&[threads.min(ways * directions), self.scan.len()]),
            volume(&[threads, self.kernel]),
        ])
    }

    pub(super) fn between_len(&self, tokens: usize) -> usize {
        tokens.saturating_mul(self.between[0] + self.between[1])
    }

    /// The scratch of a way: its sums, and then what its scans need.
    pub(super) fn way_len(&self) -> usize {
        self.sums + self.threads.scans_of_way() * self.scan.len() + self.threads.of_way() * self.kernel
    }
}

impl TrainingScanSizes {
    pub(super) fn len(&self) -> usize {
        let Self { states: [hidden, carry], tokens, input, deltas, window_len, .. } = *self;
        let twice = total([hidden, carry, self.hidden, tokens]).saturating_mul(2);
        total([twice, input, deltas, window_len])
    }
}

/// The bytes that a training step needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TrainingSize {
    /// Of [`Tape`](crate::Tape).
    pub tape: usize,
    /// Of [`Workspace`], for both the forward and the backward call.
    pub workspace: usize,
}
