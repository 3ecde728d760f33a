//! Cuts a call into bounded dispatches.
//!
//! A *pass* is one direction of the layers that tokens can go through before all steps have been seen. It takes rows in
//! *bands*, and a band through time in *chunks*. A chunk is gathered into the arena, passes each layer, and is
//! scattered. Layouts, lengths, masks, resets and directions are all in the chunk's table, which is
//! filled from the engine's schedule, so kernels know none of them.

use std::ops::Range;

use recurra::backend::{self, DeviceSchedule, Token};
use recurra::{Direction, Padding};

use crate::array::{BindingWindow, Mirror, addressable};
use crate::context::Context;
use crate::error::Result;
use crate::kernel::{DispatchParameters, Program, Variant};
use crate::workspace::{Dispatches, ENTRIES, TokenEntry};

/// The most rows in a band, and steps in a chunk. The second bounds the loop of a persistent kernel.
const BAND: usize = 1024;
const CHUNK: usize = 128;
/// The most values in the arena, unless one token needs more.
pub(crate) const ARENA: usize = 8 << 20;
/// The threads in a workgroup of `shaders/transfer.wgsl`.
const TRANSFER_THREADS: usize = 64;

/// As in `shaders/transfer.wgsl`.
#[derive(Clone, Copy)]
pub(crate) enum Mode {
    Clear,
    Gather,
    Scatter,
    Add,
}

/// The sizes of a band and a chunk, and the places in the arena that `shaders/weights.wgsl` describes.
#[derive(Clone, Copy)]
struct DispatchPlan {
    rows: usize,
    steps: usize,
    products: usize,
    /// Layers take turns at these.
    outputs: [usize; 2],
    middle: usize,
    /// Each layer has a carry, and then two `h`, at which chunks take turns.
    states: usize,
    sizes: [usize; 2],
    len: usize,
}

impl DispatchPlan {
    fn new(context: &Context, schedule: &DeviceSchedule) -> Self {
        let (spec, most) = (context.spec(), ARENA.min(context.gpu().window()));
        let [hidden, state, columns] = [spec.hidden_size(), spec.state_size(), context.layer(0, 0).geometry.columns()];
        let features = context.layer(0, 0).geometry.features().unwrap_or(0).max(spec.output_size());
        let (per_token, per_row) =
            (features + columns + 2 * state, hidden + backend::pass_layers(spec) * (hidden + 2 * state));
        let rows = schedule.rows.min(BAND).min(most / (per_token + per_row)).max(1);
        let steps = schedule
            .steps
            .min(CHUNK)
            .min(ENTRIES / rows - 1)
            .min((most / rows).saturating_sub(per_row) / per_token)
            .max(1);

        let len = rows * (steps * per_token + per_row);
        let products = rows * steps * features;
        let outputs = [0, 1].map(|index| products + rows * steps * (columns + index * state));
        let middle = rows * steps * per_token;
        Self { rows, steps, products, outputs, middle, states: middle + rows * hidden, sizes: [hidden, state], len }
    }

    /// The carry of a pass's layer, and its `h` after so many `chunks`.
    fn state(&self, layer: usize, chunks: usize) -> [usize; 2] {
        let [carry, hidden] = self.sizes.map(|size| self.rows * size);
        let start = self.states + layer * (carry + 2 * hidden);
        [start, start + carry + chunks % 2 * hidden]
    }
}

/// A checked call.
pub(crate) struct DeviceCall<'a> {
    pub(crate) context: &'a Context,
    pub(crate) schedule: DeviceSchedule<'a>,
    pub(crate) padding: Padding,
    pub(crate) state_rows: usize,
    /// The sequence, `h` and `c`.
    pub(crate) from: [Option<Vec<BindingWindow>>; 3],
    pub(crate) to: [Option<Vec<BindingWindow>>; 3],
}

impl DeviceCall<'_> {
    pub(crate) fn run(&self, queue: &mut Dispatches, between: &mut [Mirror; 2]) -> Result<()> {
        let (spec, plan) = (self.context.spec(), DispatchPlan::new(self.context, &self.schedule));
        let layers = backend::pass_layers(spec);
        queue.begin(plan.len)?;
        let mut source = self.from[0].clone();
        for first in (0..spec.layers()).step_by(layers) {
            let mut destination = self.to[0].clone();
            if first + layers < spec.layers() {
                let len = addressable("a layer's output", self.schedule.tokens as u64 * spec.output_size() as u64)?;
                destination = Some(between[first % 2].reserve(self.context.gpu(), len)?);
            }
            for direction in 0..spec.direction().count() {
                let arrays = [source.as_deref(), destination.as_deref()];
                let pass = DevicePass { call: self, plan, layers: first..first + layers, direction, arrays };
                for start in (0..self.schedule.rows).step_by(plan.rows) {
                    pass.band(queue, start..self.schedule.rows.min(start + plan.rows))?;
                }
            }
            source = destination;
        }
        queue.submit();
        Ok(())
    }
}

struct DevicePass<'a> {
    call: &'a DeviceCall<'a>,
    plan: DispatchPlan,
    layers: Range<usize>,
    direction: usize,
    /// The sequences that it reads and writes.
    arrays: [Option<&'a [BindingWindow]>; 2],
}

impl DevicePass<'_> {
    fn band(&self, queue: &mut Dispatches, rows: Range<usize>) -> Result<()> {
        let (DeviceCall { schedule, from, to, .. }, plan) = (self.call, &self.plan);
        let mut table = Vec::from_iter(rows.clone().map(|index| TokenEntry::row(schedule.state_row(index))));
        let mut tokens = Vec::from_iter(rows.clone().map(|index| schedule.row_tokens(self.direction, index)));
        let chunks = schedule.steps.div_ceil(plan.steps);
        // Without steps, the states still pass from the initial arrays to the final ones.
        for chunk in 0..chunks.max(1) {
            let steps = chunk * plan.steps..schedule.steps.min((chunk + 1) * plan.steps);
            table.truncate(rows.len());
            for _ in steps.clone() {
                table.extend(tokens.iter_mut().map(|row| self.entry(row.next())));
            }
            queue.set_table(&table);
            if chunk == 0 {
                self.move_states(queue, Mode::Gather, from, rows.len(), 0);
            }
            if !steps.is_empty() {
                self.chunk(queue, chunk, steps.len(), rows.len())?;
            }
        }
        self.move_states(queue, Mode::Scatter, to, rows.len(), chunks);
        Ok(())
    }

    /// A row that has ended has no token.
    fn entry(&self, token: Option<Token>) -> TokenEntry {
        let (spec, padding) = (self.call.context.spec(), self.call.padding);
        let Some(token) = token else {
            return TokenEntry {
                source: TokenEntry::NOWHERE,
                destination: TokenEntry::NOWHERE,
                flags: 0,
                attention: 0,
            };
        };
        let between = token.index * spec.output_size();
        let source = if self.layers.start == 0 { token.input } else { between };
        let destination = (if self.layers.end == spec.layers() { token.output } else { between } + token.column) as u32;
        if !token.is_real {
            let flags = if padding == Padding::Hold { TokenEntry::SHOWN } else { 0 };
            return TokenEntry { source: TokenEntry::NOWHERE, destination, flags, attention: 0 };
        }
        let flags = TokenEntry::REAL | TokenEntry::SHOWN | if token.is_reset { TokenEntry::RESET } else { 0 };
        TokenEntry { source: source as u32, destination, flags, attention: token.attention.to_bits() }
    }

    fn chunk(&self, queue: &mut Dispatches, chunk: usize, steps: usize, rows: usize) -> Result<()> {
        let (context, plan, entries) = (self.call.context, &self.plan, rows..rows + steps * rows);
        let (gpu, spec, first) =
            (context.gpu(), context.spec(), context.layer(self.layers.start, self.direction).geometry);
        let (dense, width) = first.features().map_or((plan.products, first.columns()), |features| (0, features));
        Transfer { entries: entries.clone(), width, dense, base: 0, scale: 1 }.run(queue, Mode::Gather, self.arrays[0]);

        let all_rows = self.call.schedule.rows;
        let (variant, mut inputs) = (Variant::new(context.kernel(all_rows), all_rows), dense);
        for (index, layer) in self.layers.clone().map(|layer| context.layer(layer, self.direction)).enumerate() {
            let ([carry, initial], [_, last]) = (plan.state(index, chunk), plan.state(index, chunk + 1));
            let outputs = plan.outputs[index % 2];
            let DispatchPlan { products, middle, .. } = *plan;
            let parameters = |step| {
                DispatchParameters { rows, steps, step, inputs, products, outputs, initial, last, carry, middle }
                    .words()
            };
            if layer.geometry.features().is_some() {
                let grid = Program::Product.workgroups(layer.geometry.columns(), entries.len());
                queue.push(&layer.pipelines(gpu, Program::Product)?[0], &layer.weights, &parameters(0), grid);
            }
            let program = Program::Recurrence(variant);
            let pipelines = layer.pipelines(gpu, program)?;
            for step in 0..if variant.is_persistent() { 1 } else { steps } {
                for (pipeline, units) in pipelines.iter().zip(layer.geometry.units()) {
                    queue.push(pipeline, &layer.weights, &parameters(step), program.workgroups(units, rows));
                }
            }
            inputs = outputs;
        }
        let mode = if spec.direction() == Direction::Sum && self.direction == 1 { Mode::Add } else { Mode::Scatter };
        Transfer { entries, width: spec.state_size(), dense: inputs, base: 0, scale: 1 }.run(
            queue,
            mode,
            self.arrays[1],
        );
        Ok(())
    }

    /// Moves each layer's `h` and `c`, as they are after so many `chunks`.
    fn move_states(
        &self,
        queue: &mut Dispatches,
        mode: Mode,
        arrays: &[Option<Vec<BindingWindow>>; 3],
        rows: usize,
        chunks: usize,
    ) {
        let spec = self.call.context.spec();
        for (index, layer) in self.layers.clone().enumerate() {
            let ([carry, hidden], slot) =
                (self.plan.state(index, chunks), layer * spec.direction().count() + self.direction);
            let cell = spec.cell().kind().has_cell_state().then_some((2, carry, spec.hidden_size()));
            for (part, dense, width) in [(1, hidden, spec.state_size())].into_iter().chain(cell) {
                let base = slot * self.call.state_rows * width;
                Transfer { entries: 0..rows, width, dense, base, scale: width }.run(
                    queue,
                    mode,
                    arrays[part].as_deref(),
                );
            }
        }
    }
}

/// As in `shaders/transfer.wgsl`, but with `base` counted from the array's start.
pub(crate) struct Transfer {
    pub(crate) entries: Range<usize>,
    pub(crate) width: usize,
    pub(crate) dense: usize,
    pub(crate) base: usize,
    pub(crate) scale: usize,
}

impl Transfer {
    /// An array that is left out reads as zeros.
    pub(crate) fn run(&self, queue: &mut Dispatches, mode: Mode, array: Option<&[BindingWindow]>) {
        let (pipeline, grid) = (queue.transfer.clone(), [self.width.div_ceil(TRANSFER_THREADS), self.entries.len()]);
        let parameters = |mode: Mode, start: usize, len| {
            [mode as usize, self.entries.start, self.width, self.dense, self.base.wrapping_sub(start), self.scale, len]
        };
        if let (Mode::Gather, None) = (mode, array) {
            queue.push(&pipeline, &queue.no_window.clone(), &parameters(Mode::Clear, 0, 0), grid);
        }
        for window in array.unwrap_or_default() {
            queue.push(&pipeline, &window.binding, &parameters(mode, window.start, window.len), grid);
        }
    }
}
