//! An inference call: its passes, and their division among threads.
//!
//! Directions and rows are independent, so threads that split those never wait for each other. Threads that are left
//! over go to the kernels, which split the hidden units and meet at every step.

use std::mem;
use std::ops::Range;

use recurra_kernels::Team;

use super::call::CheckedCall;
use super::pass::Pass;
use super::plan::{InferencePlan, THREAD_ROWS};
use super::ports::Ports;
use super::scan;
use super::sink::Sink;
use crate::batch::element::TypedSlice;
use crate::error::Result;
use crate::schedule::Band;
use crate::spec::stack::Direction;
use crate::workspace::arena::Arena;
use crate::workspace::scratch::Workspace;

pub(crate) fn run(call: &CheckedCall, mut ports: Ports, workspace: &mut Workspace) -> Result<()> {
    let (batch, spec) = (call.batch, call.rnn.spec());
    let plan = InferencePlan::new(call.rnn, call.extent, workspace.limits);
    let mut arena = Arena(workspace.memory.get("the workspace", plan.len())?);
    let rows = Band::whole(batch, call.extent.rows, call.state_rows, &mut arena)?;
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
                if layer == 0 { (pass.input, pass.input_places) } else { (TypedSlice::F32(above), merged) };
            let inner =
                Pass { layers: layer..layer + 1, input, input_places, output_places: merged, padding: None, ..pass };
            inner.run(rows, Ports { output: Some(Sink::floats(below)), ..ports.reborrow() }, arena.0, &mut team);
            mem::swap(&mut below, &mut above);
        }
        pass = Pass { layers: top..top + 1, input: TypedSlice::F32(above), input_places: merged, ..pass };
    }
    pass.run(rows, ports, arena.0, &mut team);
    Ok(())
}

impl Pass<'_> {
    /// `scratch` has a scan's worth for each thread of `team`.
    fn run(&self, rows: Band, ports: Ports, scratch: &mut [f32], team: &mut Team) {
        self.share(0..self.call.rnn.spec().direction().count(), rows, ports, scratch, team);
    }

    fn share(&self, directions: Range<usize>, rows: Band, mut ports: Ports, scratch: &mut [f32], team: &mut Team) {
        if let Some([(first_directions, first_rows), (second_directions, second_rows)]) =
            self.halves(directions.clone(), rows, team.size())
        {
            let (threads, second_ports) = (team.size() / 2, ports.fork());
            let (first_scratch, second_scratch) = scratch.split_at_mut(threads * self.plan.scan.len());
            return team.join(
                threads,
                |mut team| self.share(first_directions, first_rows, ports, first_scratch, &mut team),
                |mut team| self.share(second_directions, second_rows, second_ports, second_scratch, &mut team),
            );
        }
        for direction in directions {
            for band in rows.bands() {
                scan::run(self, direction, band, &mut ports, scratch, team);
            }
        }
    }

    /// The work for `threads / 2` threads and for the rest, if it pays to split it.
    fn halves<'r>(
        &self,
        directions: Range<usize>,
        rows: Band<'r>,
        threads: usize,
    ) -> Option<[(Range<usize>, Band<'r>); 2]> {
        if threads == 1 {
            return None;
        }
        // The second direction of a sum adds to what the first wrote, so it must wait.
        if directions.len() == 2 && self.call.rnn.spec().direction() == Direction::Concat {
            return Some([(0..1, rows), (1..2, rows)]);
        }
        let cached = self.call.rnn.slot(self.layers.start, 0).shape().is_cached();
        if rows.rows.len() < if cached { 2 * THREAD_ROWS[0] } else { threads * THREAD_ROWS[1] } {
            return None;
        }
        let [first, second] = rows.halves(threads.min(rows.rows.len()));
        Some([(directions.clone(), first), (directions, second)])
    }
}
