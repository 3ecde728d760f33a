//! Runs a checked call. Layers, layouts, lengths and directions are all data here: only the kernels are generic.
//!
//! ```text
//! call     one pass over all the layers, or one for each layer if directions merge between them
//!  pass     shared among threads by direction, then by rows
//!   scan     one direction of a band of rows, whose states stay in scratch from the first step to the last
//!    chunk    a few steps: gathered, taken through each layer's kernels in turn, and scattered
//! ```

mod output;
mod pass;
mod plan;
mod ports;
mod rows;
mod scan;
mod sink;
mod states;
pub(crate) mod training;
mod walk;

use std::mem;

use pass::Pass;
use plan::Arena;
pub(crate) use plan::{Extent, Plan, useful_threads};
pub(crate) use ports::{Initial, Ports, StatePort};
pub(crate) use sink::Sink;

use crate::batch::Batch;
use crate::element::Source;
use crate::error::Result;
use crate::forward::Padding;
use crate::places::Places;
use crate::rnn::Rnn;
use crate::workspace::Workspace;

/// The read-only part of a call, all checked except for the batch's state rows.
pub(crate) struct Call<'a> {
    pub(crate) rnn: &'a Rnn,
    pub(crate) batch: &'a Batch<'a>,
    pub(crate) input: Source<'a>,
    pub(crate) extent: Extent,
    pub(crate) padding: Padding,
    pub(crate) output_places: Places<'a>,
    /// The rows that the initial and final states have.
    pub(crate) state_rows: usize,
    /// It needs chunks of one step.
    pub(crate) observer: Option<&'a Observer<'a>>,
}

/// Is shown every row that a product multiplies, and every `h`.
pub(crate) type Observer<'a> = dyn Fn(&[f32]) + Sync + 'a;

pub(crate) fn run(call: &Call, mut ports: Ports, workspace: &mut Workspace) -> Result<()> {
    let (batch, spec) = (call.batch, call.rnn.spec());
    let plan = Plan::new(call.rnn, call.extent, workspace.limits);
    let mut arena = Arena(workspace.memory.get("the workspace", plan.len())?);
    let rows = rows::list(call, &mut arena)?;
    let (mut below, mut above) = (arena.take(plan.merged[0]), arena.take(plan.merged[1]));
    let mut team = workspace.pool.team(plan.threads);

    let mut pass = Pass {
        call,
        plan: &plan,
        layers: 0..spec.layers(),
        input: call.input,
        input_places: batch.input_places(spec.input_size()),
        output_places: call.output_places,
        padding: Some(call.padding),
        backwards: workspace.backwards,
    };
    workspace.backwards ^= call.extent.steps % 2 == 1;

    if plan.layers < spec.layers() {
        // Only the top layer's padding is ever read.
        let (merged, top) = (batch.places(spec.output_size(), None), spec.layers() - 1);
        for layer in 0..top {
            let (input, input_places) =
                if layer == 0 { (pass.input, pass.input_places) } else { (Source::F32(above), merged) };
            let inner =
                Pass { layers: layer..layer + 1, input, input_places, output_places: merged, padding: None, ..pass };
            inner.run(rows, Ports { output: Some(Sink::floats(below)), ..ports.reborrow() }, arena.0, &mut team);
            mem::swap(&mut below, &mut above);
        }
        pass = Pass { layers: top..top + 1, input: Source::F32(above), input_places: merged, ..pass };
    }
    pass.run(rows, ports, arena.0, &mut team);
    Ok(())
}
