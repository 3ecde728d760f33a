//! Sharing a kernel's work among a session's threads. No result depends on how it is shared.

use std::ops::Range;

use recurra_kernels::{Buffer, LINE, Team, flushing};

use super::{Engine, Profile};
use crate::{Error, Result};

/// The operations that repay handing work to another thread, and fetching its results from that one's cache.
const WORK_FOR_A_THREAD: u64 = 1 << 20;

/// Fills the results of some units of work, given a scratch and an engine of its own.
pub(crate) type Job<'a> = dyn Fn(Range<usize>, &mut [f32], &mut [f32], &mut Engine) -> Result<()> + Sync + 'a;

/// Work that comes in equal units, whose results lie end to end.
#[derive(Clone, Copy)]
pub(crate) struct Units {
    pub(crate) count: usize,
    /// About how many operations take as long as all of them.
    pub(crate) work: u64,
    /// The `f32` that a job needs.
    pub(crate) scratch: usize,
}

impl Engine {
    /// The threads that so much `work` repays.
    #[inline]
    fn threads_for(&self, work: u64) -> usize {
        (work / WORK_FOR_A_THREAD).min(self.threads as u64) as usize
    }

    /// A team of those.
    #[inline]
    pub(crate) fn team(&mut self, work: u64) -> Team<'_> {
        match self.threads_for(work) {
            ..2 => Team::ALONE,
            threads => self.workspace.team(threads),
        }
    }

    /// Has `job` fill `result`, in as many parts as there is work for. One part alone gets `scratch` and this engine.
    pub(crate) fn share(&mut self, units: Units, result: &mut [f32], scratch: &mut [f32], job: &Job) -> Result<()> {
        let (threads, each) = (self.threads_for(units.work).min(units.count), units.scratch.next_multiple_of(LINE));
        if threads < 2 {
            return job(0..units.count, result, scratch, self);
        }
        if self.shared_scratch.len() < threads * each {
            self.shared_scratch = Buffer::zeroed(threads * each).map_err(Error::out_of_memory)?;
        }
        let team = self.workspace.team(threads);
        let (scratch, flushes) = (&mut self.shared_scratch[..team.size() * each], self.flushes);
        Part { units: 0..units.count, result, scratch, profile: Some(&mut self.profile), flushes }.run(team, job, 1.0)
    }
}

/// What some of the threads do.
struct Part<'a> {
    units: Range<usize>,
    result: &'a mut [f32],
    scratch: &'a mut [f32],
    /// Only the calling thread's part is timed.
    profile: Option<&'a mut Option<Box<Profile>>>,
    flushes: bool,
}

impl Part<'_> {
    /// All the units are `scale` times its own.
    fn run(self, mut team: Team, job: &Job, scale: f64) -> Result<()> {
        let (Self { units, result, scratch, mut profile, flushes }, threads) = (self, team.size());
        if threads == 1 {
            let mut engine = Engine::default();
            engine.profile = profile.as_mut().and_then(|profile| profile.take());
            engine.profile.iter_mut().for_each(|profile| profile.scale = Some(scale));
            let run = || job(units, result, scratch, &mut engine);
            let outcome = if flushes { flushing(run) } else { run() };
            engine.profile.iter_mut().for_each(|profile| profile.scale = None);
            profile.into_iter().for_each(|profile| *profile = engine.profile.take());
            return outcome;
        }
        let (own, mut outcomes) = ((units.len() * (threads / 2)).div_ceil(threads), (Ok(()), Ok(())));
        let results = result.split_at_mut(result.len() / units.len() * own);
        let scratches = scratch.split_at_mut(scratch.len() / threads * (threads / 2));
        let (middle, scale) = (units.start + own, scale * units.len() as f64 / own as f64);
        let first = Part { units: units.start..middle, result: results.0, scratch: scratches.0, profile, flushes };
        let second = Part { units: middle..units.end, result: results.1, scratch: scratches.1, profile: None, flushes };
        team.join(
            threads / 2,
            |team| outcomes.0 = first.run(team, job, scale),
            |team| outcomes.1 = second.run(team, job, 1.0),
        );
        outcomes.0.and(outcomes.1)
    }
}
