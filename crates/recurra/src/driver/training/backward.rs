//! The call that takes gradients back through a tape.

use std::mem;

use recurra_kernels::{Team, share};

use super::backward_scan::{BackwardScan, Wanted};
use super::forward_scan::ForwardScan;
use super::job::{Share, TrainingCall};
use super::plan::{Threads, TrainingPlan};
use super::sums::{self, GradientSums};
use super::tape_header::TapeHeader;
use crate::batch::offsets::TokenOffsets;
use crate::driver::call::CheckedCall;
use crate::driver::ports::Ports;
use crate::driver::sink::Sink;
use crate::driver::training::tape::Tape;
use crate::error::Result;
use crate::schedule::Band;
use crate::weights::gradients::Gradients;
use crate::workspace::arena::Arena;
use crate::workspace::scratch::Workspace;

/// The checked gradients of a call, besides those in its [`Ports`]. Their output is the gradient of the input.
pub(crate) struct Flow<'a, 'g> {
    pub(crate) output: Option<&'a [f32]>,
    pub(crate) input_places: TokenOffsets<'a>,
    pub(crate) attention: Option<&'a mut [f32]>,
    /// And whether to add to them.
    pub(crate) weights: Option<(&'a mut Gradients<'g>, bool)>,
}

pub(crate) fn backward(
    call: &CheckedCall,
    (tape, header): (&Tape, TapeHeader),
    flow: Flow,
    mut ports: Ports,
    workspace: &mut Workspace,
) -> Result<()> {
    let (rnn, Flow { output, input_places, attention, weights }) = (call.rnn, flow);
    let threads = Threads::new(rnn, call.extent, workspace.limits.threads, Some(header.ways));
    let plan = TrainingPlan::new(rnn, call.extent, header.settings.checkpoints, threads);
    let mut arena = Arena(workspace.memory.get("the workspace", plan.len(call.batch.mask.is_some()))?);
    let rows =
        Band::whole(call.batch, call.extent.rows, call.state_rows, &mut arena)?.with_times(call.batch, &mut arena);
    header.check_batch(call, rows)?;
    let tape = tape.memory.values(plan.format.len(rows.rows.len(), rows.tokens()));

    // Scans write only real tokens, and add to them if there are two directions.
    if let Some(input) = &mut ports.output {
        for row in rows.rows {
            let written = if rnn.spec().direction().count() == 1 && row.real == row.end { row.end } else { 0 };
            (written..row.span).for_each(|time| input.zero(input_places.at(time, row.index), rnn.spec().input_size()));
        }
    }
    let attention = attention.map(|values| {
        values.fill(0.0);
        share(values)
    });
    if call.state_rows > call.extent.rows {
        ports.hidden.pass_through();
        ports.cell.pass_through();
    }

    let parts = weights.as_ref().map(|(gradients, _)| gradients.parts(rnn.spec())).unwrap_or_default();
    let wanted = Wanted { input_places, attention, parts };
    let job = TrainingCall { call, plan: &plan, dropout: header.settings.dropout };
    let between_len = |band: &Band| plan.between_len(band.tokens());
    let own = arena.take(between_len(&rows));
    let (share, mut team) = (Share { ports, scratch: arena.0, own }, workspace.pool.team(threads.count()));
    job.for_each_way((rows, threads.ways), share, &mut team, &between_len, &|rows, mut share, team| {
        sums::clear(rnn, share.scratch);
        for band in rows.bands() {
            let share = Share { ports: share.ports.reborrow(), scratch: share.scratch, own: share.own };
            unwind_band(&job, (band, &tape[plan.format.band(&band).start..]), output, &wanted, share, team);
        }
    });
    if let Some(weights) = weights {
        sums::unpack(rnn, arena.0.chunks(plan.way_len()).take(threads.ways), weights, &mut team);
    }
    Ok(())
}

fn unwind_band(
    job: &TrainingCall,
    (band, tape): (Band, &[f32]),
    output: Option<&[f32]>,
    wanted: &Wanted,
    mut share: Share,
    team: &mut Team,
) {
    let (sums, scratch) = share.scratch.split_at_mut(job.plan.sums);
    let (mut below, mut above) = share.own.split_at_mut(band.tokens() * job.plan.between[0]);
    for layers in job.passes().rev() {
        let mut ports = share.ports.reborrow();
        if layers.start > 0 {
            let between = &mut below[..band.tokens() * job.plan.between[0]];
            between.fill(0.0);
            ports.output = Some(Sink::floats(between));
        }
        job.for_each_direction(Share { ports, scratch, own: sums }, team, |direction, share, lock, team| {
            let scan = ForwardScan::new(job, band, layers.clone(), direction, tape);
            let output = if scan.is_top() { output } else { Some(&*above) };
            BackwardScan { scan, output, wanted, lock }.run(
                share.ports,
                GradientSums(share.own),
                Arena(share.scratch),
                team,
            );
        });
        mem::swap(&mut below, &mut above);
    }
}
