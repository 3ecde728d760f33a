//! The call that fills a tape.

use recurra_kernels::Team;

use super::forward_scan::ForwardScan;
use super::job::{Share, TrainingCall};
use super::plan::{RecordingOptions, SPAN_TOKENS, Threads, TrainingPlan};
use super::tape_header::TapeHeader;
use super::tape_layout::TapeSlots;
use crate::driver::call::CheckedCall;
use crate::driver::output::SequenceWriter;
use crate::driver::ports::Ports;
use crate::driver::training::tape::Tape;
use crate::error::Result;
use crate::schedule::Band;
use crate::workspace::arena::Arena;
use crate::workspace::scratch::{Memory, Workspace};

pub(crate) fn record(
    call: &CheckedCall,
    settings: RecordingOptions,
    ports: Ports,
    tape: &mut Tape,
    workspace: &mut Workspace,
) -> Result<()> {
    let PlannedCall { plan, rows, tape: own, scratch, header } =
        open(call, settings, workspace.limits.threads, &mut tape.memory, &mut workspace.memory)?;
    let job = TrainingCall { call, plan: &plan, dropout: settings.dropout };
    let band_len = |band: &Band| plan.format.band(band).len();
    let (share, mut team) = (Share { ports, scratch, own }, workspace.pool.team(plan.threads.count()));
    job.for_each_way((rows, plan.threads.ways), share, &mut team, &band_len, &|rows, mut share, team| {
        for band in rows.bands() {
            let own = share.own.split_off_mut(..band_len(&band)).expect("the tape has room for each band");
            let scratch = &mut share.scratch[plan.sums..];
            record_band(&job, band, Share { ports: share.ports.reborrow(), scratch, own }, team);
        }
    });
    tape.header = Some(header);
    Ok(())
}

/// A call's memory, and what follows from its batch.
struct PlannedCall<'m> {
    plan: TrainingPlan,
    rows: Band<'m>,
    tape: &'m mut [f32],
    scratch: &'m mut [f32],
    header: TapeHeader,
}

fn open<'m>(
    call: &CheckedCall,
    settings: RecordingOptions,
    threads: usize,
    tape: &'m mut Memory,
    scratch: &'m mut Memory,
) -> Result<PlannedCall<'m>> {
    settings.check(call.rnn)?;
    // Strides of zero allow more tokens than can be counted.
    Workspace::bytes_for(call.extent.tokens)?;
    let plan = TrainingPlan::new(
        call.rnn,
        call.extent,
        settings.checkpoints,
        Threads::new(call.rnn, call.extent, threads, None),
    );
    let mut arena = Arena(scratch.get("the workspace", plan.len(call.batch.mask.is_some()))?);
    let rows =
        Band::whole(call.batch, call.extent.rows, call.state_rows, &mut arena)?.with_times(call.batch, &mut arena);
    let tape = tape.get("the tape", plan.format.len(rows.rows.len(), rows.tokens()))?;
    Ok(PlannedCall {
        header: TapeHeader::new(call, rows, settings, plan.threads.ways),
        plan,
        rows,
        tape,
        scratch: arena.0,
    })
}

fn record_band(job: &TrainingCall, band: Band, mut share: Share, team: &mut Team) {
    let directions = job.call.rnn.spec().direction().count();
    for layers in job.passes() {
        let (start, tracks) = job.plan.format.pass(&band, layers.start, 0);
        let (below, rest) = share.own.split_at_mut(start);
        let own = &mut rest[..directions * layers.len() * tracks.len()];
        let share = Share { ports: share.ports.reborrow(), scratch: share.scratch, own };
        job.for_each_direction(share, team, |direction, share, _, team| {
            let scan = ForwardScan::new(job, band, layers.clone(), direction, below);
            record_scan(
                &scan,
                TapeSlots { values: share.own, tracks, first_token: 0 },
                share.ports,
                Arena(share.scratch),
                team,
            );
        });
    }
}

fn record_scan<'s>(
    scan: &'s ForwardScan,
    mut slots: TapeSlots<&mut [f32]>,
    mut ports: Ports,
    mut arena: Arena<'s>,
    team: &mut Team,
) {
    let (call, schedule, band) = (scan.job.call, &scan.schedule, &scan.schedule.band);
    let mut states = scan.states(&mut arena);
    let mut buffers = scan.buffers(arena);
    states.load(call, &ports);

    let sink = ports.output.as_mut().filter(|_| scan.is_top());
    let mut output =
        sink.map(|sink| SequenceWriter::new(sink, call.output_places, Some(call.padding), scan.spec, scan.direction));
    if let Some(output) = &mut output {
        output.start(schedule, &mut states);
    }

    let mut step = 0;
    while let Some(span) = band.span(step..band.steps(), SPAN_TOKENS, false) {
        scan.advance(&span, &mut states, &mut slots, &mut buffers, team);
        if let Some(output) = &mut output {
            output.scatter(schedule, &span, buffers.hidden[0], scan.layer(0).state_stride());
        }
        step = span.end;
    }
    states.store(call, &mut ports);
}

/// A token on the tape of a single slot without checkpoints.
pub(crate) struct TapeEntry<'t> {
    /// In the batch.
    pub(crate) row: usize,
    pub(crate) step: usize,
    pub(crate) record: &'t mut [f32],
    pub(crate) output: &'t mut [f32],
    /// Its row's initial `h`.
    pub(crate) start: &'t mut [f32],
}

/// Makes `tape` count as a recording of `call`, whose stack is a single slot, and shows `visit` each token on it. If it
/// was such a recording, in this workspace, the tokens hold what was recorded. Otherwise `visit` must fill them.
pub(crate) fn edit(
    call: &CheckedCall,
    tape: &mut Tape,
    workspace: &mut Workspace,
    mut visit: impl FnMut(TapeEntry),
) -> Result<()> {
    tape.header = None;
    let PlannedCall { plan, rows, tape: values, header, .. } =
        open(call, RecordingOptions::default(), workspace.limits.threads, &mut tape.memory, &mut workspace.memory)?;
    let (record_len, width) = (call.rnn.slot(0, 0).record_len(), call.rnn.spec().state_size());
    let mut ways = vec![(rows, plan.threads.ways)];
    while let Some((rows, count)) = ways.pop() {
        if count > 1 {
            ways.extend(rows.halves(count).into_iter().zip([count / 2, count - count / 2]));
            continue;
        }
        for band in rows.bands() {
            let tracks = plan.format.pass(&band, 0, 0).1;
            let mut slots = TapeSlots { values: &mut values[plan.format.band(&band)], tracks, first_token: 0 };
            let [starts, records, outputs] = slots.slot_mut(0);
            band.for_each_token(&(0..band.steps()), |token, step, index| {
                visit(TapeEntry {
                    row: band.rows[index].index,
                    step,
                    record: &mut records[token * record_len..][..record_len],
                    output: &mut outputs[token * width..][..width],
                    start: &mut starts[plan.format.start(&band, 0, index)],
                });
            });
        }
    }
    tape.header = Some(header);
    Ok(())
}
