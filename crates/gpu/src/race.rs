//! Choosing between the CPU and a GPU, by timing both on a sample of a call.

use std::time::{Duration, Instant};

use recurra::backend::Load;
use recurra::{Batch, Precision, Rnn};

use crate::context::Context;
use crate::error::Result;
use crate::workspace::Workspace;

// These are multiply-adds for each thread of the CPU, which does about 50 in a nanosecond.
/// A smaller call ends before a GPU could answer (80 us).
const LEAST_WORK: f64 = (1u64 << 22) as f64;
/// What repays opening a GPU, compiling its kernels and racing it (1.4 s).
const START_WORK: f64 = (1u64 << 36) as f64;
/// The most in a sample (20 ms), unless that has too few steps to show the cost of each.
const SAMPLE_WORK: f64 = (1u64 << 30) as f64;
const SAMPLE_STEPS: usize = 4;
/// No GPU takes more rows at once.
const SAMPLE_ROWS: usize = 1024;
/// Timed calls on each side, after one that warms up.
const ROUNDS: usize = 3;
/// The most of the CPU's time that a GPU wins with. A close result may be noise.
const MARGIN: f64 = 0.9;

/// Calls of one stack that have the same winner: their threads, and the powers of two of their steps and rows.
pub(crate) type SizeClass = (usize, u32, u32);

/// What is known of such calls.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Standing {
    /// The CPU has had so much of their work.
    Untimed(f64),
    Cpu,
    Gpu,
}

impl Standing {
    /// Counts a call's `work`, and says whether it is time for the race.
    pub(crate) fn is_due(&mut self, work: f64) -> bool {
        let Self::Untimed(total) = self else { return false };
        *total += work;
        *total >= START_WORK
    }
}

pub(crate) fn size_class(load: Load) -> SizeClass {
    (load.threads, load.steps.max(1).ilog2(), load.rows.max(1).ilog2())
}

/// A call's work, if a GPU could run it and might be faster.
pub(crate) fn contestable_work(rnn: &Rnn, Load { steps, rows, threads, token_work }: Load) -> Option<f64> {
    let tokens = steps as f64 * rows as f64;
    let (work, values) =
        (tokens * token_work as f64 / threads.max(1) as f64, rnn.spec().input_size().max(rnn.spec().output_size()));
    let can_run =
        matches!(rnn.precision(), Precision::F32 | Precision::F16) && tokens * (values as f64) < u32::MAX.into();
    (work >= LEAST_WORK && can_run).then_some(work)
}

/// Times the start of a call of this size on both, with its arrays on the host. A short sample favours the CPU.
pub(crate) fn winner(rnn: &Rnn, load: Load, context: &Context, workspace: &mut Workspace) -> Result<Standing> {
    let (spec, rows) = (rnn.spec(), load.rows.min(SAMPLE_ROWS));
    let step_work = rows as f64 * load.token_work as f64 / load.threads.max(1) as f64;
    let steps = load.steps.min(SAMPLE_STEPS.max((SAMPLE_WORK / step_work) as usize));
    let (input, attention) = (vec![0.5; steps * rows * spec.input_size()], vec![0.5; steps * rows]);
    let (batch, mut output) = (Batch::time_major(&input, steps, rows), vec![0.0; steps * rows * spec.output_size()]);
    let batch = if spec.cell().kind().has_attention() { batch.with_attention(&attention) } else { batch };

    let host = &mut recurra::Workspace::new().with_threads(load.threads);
    let cpu = best_time(|| Ok(rnn.forward(&batch).output(&mut output).run(host)?))?;
    let gpu = best_time(|| context.forward(&batch).output(&mut output[..]).run(workspace))?;
    Ok(if gpu < cpu.mul_f64(MARGIN) { Standing::Gpu } else { Standing::Cpu })
}

fn best_time(mut call: impl FnMut() -> Result<()>) -> Result<Duration> {
    call()?;
    (0..ROUNDS).try_fold(Duration::MAX, |best, _| {
        let start = Instant::now();
        call().map(|()| best.min(start.elapsed()))
    })
}
