//! One kernel, bound to the places of its operands and results.

use std::sync::Arc;

use recurra_kernels::{Buffer, LINE, Team, flushing};

use crate::graph::kernel::{Address, Arguments, Context, Engine, Kernel, Place, Reads, Source};
use crate::{Error, Result};

/// The operations that repay waking another thread.
const WORK_FOR_A_THREAD: u64 = 1 << 19;

/// Each step writes one region and reads only others, so splitting the arena around it needs no `unsafe`.
pub(super) struct Step<K> {
    /// The node that it came from, for errors.
    pub(super) label: Arc<str>,
    pub(super) operands: Vec<(Source, Address)>,
    pub(super) result: Address,
    pub(super) kernel: K,
}

/// The memory of a program's run, apart from its state.
pub(crate) struct Frame<'a> {
    pub(crate) arguments: &'a dyn Arguments,
    pub(crate) arena: &'a mut [f32],
    pub(crate) scratch: &'a mut [f32],
    pub(crate) engine: &'a mut Engine,
}

impl<K> Step<K> {
    /// Has `action` fill the results of so many `tokens`, from the first of `place`.
    #[inline]
    pub(super) fn enter(
        &self,
        frame: &mut Frame,
        (place, tokens): (Place, usize),
        action: impl FnOnce(&mut [f32], Context) -> Result<()>,
    ) -> Result<()> {
        let (below, rest) = frame.arena.split_at_mut(self.result.at(place));
        let (result, above) = rest.split_at_mut(tokens * self.result.stride);
        let above = (below.len() + result.len(), &*above);
        let reads = Reads { operands: &self.operands, arguments: frame.arguments, place, below, above };
        let context = Context { tokens, reads, scratch: frame.scratch, engine: frame.engine };
        action(result, context).map_err(|error| error.within(&self.label))
    }
}

impl Step<Kernel> {
    /// About how many operations take as long as one of its tokens.
    #[inline]
    pub(super) fn work(&self) -> u64 {
        self.kernel.flops.saturating_add(16 * self.result.stride as u64 + 512)
    }

    #[inline]
    pub(super) fn run(&self, frame: &mut Frame, place: Place, tokens: usize) -> Result<()> {
        self.enter(frame, (place, tokens), |result, context| (self.kernel.action)(result, context))
    }

    /// [`Step::run`], with the tokens shared among threads if there is enough work. That changes no bits.
    #[inline]
    pub(super) fn run_shared(&self, frame: &mut Frame, place: Place, tokens: usize) -> Result<()> {
        if frame.engine.threads < 2 || tokens < 2 || !self.kernel.needs.layers.is_empty() {
            return self.run(frame, place, tokens);
        }
        self.enter(frame, (place, tokens), |result, context| {
            let worth = (self.work().saturating_mul(tokens as u64) / WORK_FOR_A_THREAD).min(tokens as u64) as usize;
            let Engine { workspace, shared_scratch, flushes, threads, .. } = context.engine;
            let (threads, each) = (worth.min(*threads), self.kernel.needs.scratch.next_multiple_of(LINE));
            if threads < 2 {
                return (self.kernel.action)(result, context);
            }
            if shared_scratch.len() < threads * each {
                *shared_scratch = Buffer::zeroed(threads * each).map_err(Error::out_of_memory)?;
            }
            let team = workspace.team(threads);
            let scratch = &mut shared_scratch[..team.size() * each];
            self.share(team, (result, context.reads), scratch, *flushes)
        })
    }

    fn share(
        &self,
        mut team: Team,
        (result, reads): (&mut [f32], Reads),
        scratch: &mut [f32],
        flushes: bool,
    ) -> Result<()> {
        let (threads, tokens) = (team.size(), result.len() / self.result.stride);
        if threads == 1 {
            let mut engine = Engine::default();
            let mut run = || (self.kernel.action)(result, Context { tokens, reads, scratch, engine: &mut engine });
            return if flushes { flushing(run) } else { run() };
        }
        let (own, mut outcomes) = (tokens * (threads / 2) / threads, (Ok(()), Ok(())));
        let (results, scratches) = (
            result.split_at_mut(own * self.result.stride),
            scratch.split_at_mut(scratch.len() / threads * (threads / 2)),
        );
        team.join(
            threads / 2,
            |team| outcomes.0 = self.share(team, (results.0, reads), scratches.0, flushes),
            |team| outcomes.1 = self.share(team, (results.1, reads.skip(own)), scratches.1, flushes),
        );
        outcomes.0.and(outcomes.1)
    }
}
