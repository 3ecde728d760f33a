//! One kernel, bound to the places of its operands and results.

use crate::Result;
use crate::graph::kernel::{Address, Arguments, Context, Engine, Kernel, Origin, Place, Reads, Source, Units};

/// Each step writes one region and reads only others, so splitting the arena around it needs no `unsafe`.
pub(super) struct Step<K> {
    pub(super) origin: Origin,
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
        self.fill(result, Context { tokens, reads, scratch: frame.scratch, engine: frame.engine }, action)
    }

    #[inline]
    fn fill(
        &self,
        result: &mut [f32],
        Context { tokens, reads, scratch, engine }: Context,
        action: impl FnOnce(&mut [f32], Context) -> Result<()>,
    ) -> Result<()> {
        let lap = engine.profile.as_ref().map(|profile| profile.start());
        let outcome = action(result, Context { tokens, reads, scratch, engine });
        if let (Some(lap), Some(profile)) = (lap, &mut engine.profile) {
            profile.finish(lap, &self.origin, tokens, result.len());
        }
        outcome.map_err(|error| error.within(&self.origin.label))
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
        self.enter(frame, (place, tokens), |result, Context { reads, scratch, engine, .. }| {
            let (work, Kernel { action, needs, .. }) = (self.work().saturating_mul(tokens as u64), &self.kernel);
            engine.share(
                Units { count: tokens, work, scratch: needs.scratch },
                result,
                scratch,
                &|own, to, scratch, engine| {
                    action(to, Context { tokens: own.len(), reads: reads.skip(own.start), scratch, engine })
                },
            )
        })
    }

    /// [`Step::run`] for the tokens of one row, with its results in `result` and not in the arena.
    pub(super) fn run_into(&self, frame: &mut Frame, tokens: usize, result: &mut [f32]) -> Result<()> {
        let (place, arena) = (Place { step: 0, rows: 1, token: 0 }, &*frame.arena);
        let reads =
            Reads { operands: &self.operands, arguments: frame.arguments, place, below: arena, above: (0, arena) };
        let context = Context { tokens, reads, scratch: frame.scratch, engine: frame.engine };
        self.fill(result, context, |result, context| (self.kernel.action)(result, context))
    }
}
