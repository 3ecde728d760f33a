//! A user's cell, forward and back through time, on the programs that run any other loop.
//!
//! ```text
//! prologue   once, from what all steps share       the weights, packed both ways round
//! forward    x, state -> y, state                  it also stacks what the way back reads: the tape
//! backward   dy, dstate -> dx, dstate              the other way through time
//! totals     after each chunk of the way back      the gradients of what all steps share
//! ```
//!
//! The caller supplies the step's derivative, so nothing here differentiates. The shapes of one step are fixed, and the
//! number of steps is not.

mod pass;
mod split;
mod step;
mod total;

use recurra::Workspace;
use recurra_kernels::{Buffer, LINE, flushing};

use self::pass::{Operands, Pass};
use self::split::{Half, Split};
pub use self::step::{Attribute, PassPorts, StepGraph, Term};
use super::default_target;
use super::kernel::{Arguments, Engine};
use super::op::Flow;
use super::program::{Chunk, Program};
use super::tensor::{Tensor, Variable};
use crate::{Error, Result};

/// The operations in a chunk that repay each thread.
const FLOPS_FOR_A_THREAD: u64 = 1 << 21;

/// A compiled step. It is immutable.
pub struct Scan {
    prologue: Program,
    passes: [(Pass, Sizes); 2],
    /// The `f32` of each fixed input, and of each part of a step's tape.
    fixed: Vec<usize>,
    saved: Vec<usize>,
    flushes: bool,
}

/// The `f32` in one step of each of a pass's arrays.
struct Sizes {
    scanned: Vec<usize>,
    states: Vec<usize>,
    outputs: Vec<usize>,
}

/// The dense arrays of one pass, each list in the order of its [ports](PassPorts).
pub struct ScanArrays<'a> {
    /// The length of the sequences.
    pub steps: usize,
    /// The inputs that no pass lists, in the order in which they were added.
    pub fixed: Vec<&'a [f32]>,
    /// On the way back, those of the way forward come first.
    pub scanned: Vec<&'a [f32]>,
    /// The states before the first step that the pass takes.
    pub initial: Vec<&'a [f32]>,
    /// The stacked results.
    pub outputs: Vec<&'a mut [f32]>,
    /// The states after the last step that the pass takes.
    pub last: Vec<&'a mut [f32]>,
    /// The sums over all steps.
    pub totals: Vec<&'a mut [f32]>,
}

/// A tape, or a pass's scratch. It grows as needed, and any scan can use it again.
#[derive(Default)]
pub struct ScanMemory(Buffer);

impl ScanMemory {
    /// The `f32` that it has.
    pub fn capacity(&self) -> usize {
        self.0.len()
    }

    fn provide(&mut self, len: usize) -> Result<&mut [f32]> {
        if self.0.len() < len {
            self.0 = Buffer::default(); // so that the two never exist together
            self.0 = Buffer::zeroed(len).map_err(Error::out_of_memory)?;
        }
        Ok(&mut self.0)
    }
}

impl Arguments for Vec<&[f32]> {
    fn get(&self, index: usize) -> &[f32] {
        self[index]
    }
}

impl Scan {
    /// Compiles the two passes. If it `is_reversed`, the way forward starts at the end of the sequence.
    pub fn new(step: &StepGraph, forward: &PassPorts, backward: &PassPorts, is_reversed: bool) -> Result<Self> {
        let target = default_target()?;
        let Split { fixed, prologue, prepared, mut forward, backward, saved } =
            Split::new(step, [forward, backward], target)?;
        let words = |variables: &[Variable]| Vec::from_iter(variables.iter().map(|own| own.len * own.width()));
        let sizes = |half: &Half, scanned: &[Variable]| {
            let stacked = half.flow.outputs.len() - half.totals.iter().map(|total| total.factors.len()).sum::<usize>();
            let states = half.flow.carries.iter().map(|carry| carry.state.len()).collect();
            Sizes {
                scanned: words(scanned),
                states,
                outputs: half.flow.outputs[..stacked].iter().map(Tensor::len).collect(),
            }
        };
        let scanned = [forward.scanned.clone(), [&forward.scanned[..], &backward.scanned].concat()];
        let (forward_sizes, backward_sizes) = (sizes(&forward, &scanned[0]), sizes(&backward, &scanned[1]));
        let place = forward_sizes.outputs.len();
        forward.flow.outputs.splice(place..place, saved.iter().map(|variable| variable.whole()));

        let arguments =
            [[&fixed[..], &prepared, &scanned[0]].concat(), [&fixed[..], &prepared, &scanned[1], &saved].concat()];
        Ok(Self {
            prologue: Program::single(Flow::new(prologue, prepared.iter().map(|own| own.whole()).collect()), target),
            passes: [
                (Pass::new(forward.flow, forward.totals, &arguments[0], is_reversed, target), forward_sizes),
                (Pass::new(backward.flow, backward.totals, &arguments[1], !is_reversed, target), backward_sizes),
            ],
            fixed: words(&fixed),
            saved: words(&saved),
            flushes: !step.graph().has_subnormal_scalar(),
        })
    }

    /// The most threads that a sequence of so many `steps` has work for.
    pub fn useful_threads(&self, steps: usize) -> usize {
        (self.passes[0].0.chunk_flops(steps) / FLOPS_FOR_A_THREAD).clamp(1, 1 << 16) as usize
    }

    /// The `f32` in the parts of a tape: the prologue's results, and then each saved value of all steps.
    fn tape_parts(&self, steps: usize) -> impl Iterator<Item = usize> {
        let parts =
            [self.prologue.memory_len()].into_iter().chain(self.saved.iter().map(move |len| len.saturating_mul(steps)));
        // A total may read a line past its factors.
        parts.map(|len| len.min(usize::MAX / 2).next_multiple_of(LINE) + LINE)
    }

    /// The `f32` that the tape of so many `steps` takes.
    pub fn tape_len(&self, steps: usize) -> usize {
        self.tape_parts(steps).fold(0, usize::saturating_add)
    }

    /// Takes the steps, and fills the `tape`.
    pub fn forward(
        &self,
        mut arrays: ScanArrays,
        tape: &mut ScanMemory,
        scratch: &mut ScanMemory,
        workspace: (&mut Workspace<'static>, usize),
    ) -> Result<()> {
        self.check(0, &arrays)?;
        let (pass, steps, mut tape) = (&self.passes[0].0, arrays.steps, tape.provide(self.tape_len(arrays.steps))?);
        let mut parts = self.tape_parts(steps).map(|len| tape.split_off_mut(..len).expect("it has room"));
        let prepared = parts.next().expect("there is a prologue");
        self.with_engine(workspace, |engine| {
            self.prologue.run(Chunk::SINGLE, &mut [], &mut self.prologue.frame(&arrays.fixed, prepared, engine))?;
            let arguments = self.arguments(&arrays.fixed, prepared).chain(arrays.scanned).collect();
            let stacked = arrays.outputs.iter_mut().map(|to| &mut **to).chain(parts.map(|to| &mut *to)).collect();
            let (initial, last, totals) = (&arrays.initial, &mut arrays.last, &mut arrays.totals);
            let memory = scratch.provide(pass.memory_len(engine.threads))?;
            pass.run(Operands { steps, arguments, initial, stacked, last, totals }, memory, engine)
        })
    }

    /// Goes back through the steps that filled the `tape`.
    pub fn backward(
        &self,
        mut arrays: ScanArrays,
        tape: &ScanMemory,
        scratch: &mut ScanMemory,
        workspace: (&mut Workspace<'static>, usize),
    ) -> Result<()> {
        self.check(1, &arrays)?;
        let (pass, steps) = (&self.passes[1].0, arrays.steps);
        let mut tape = tape.0.get(..self.tape_len(steps)).ok_or_else(|| Error::missing("the tape of these steps"))?;
        let mut parts = self.tape_parts(steps).map(|len| tape.split_off(..len).expect("it has room"));
        let prepared = parts.next().expect("there is a prologue");
        self.with_engine(workspace, |engine| {
            let arguments = self.arguments(&arrays.fixed, prepared).chain(arrays.scanned).chain(parts).collect();
            let stacked = arrays.outputs.iter_mut().map(|to| &mut **to).collect();
            let (initial, last, totals) = (&arrays.initial, &mut arrays.last, &mut arrays.totals);
            let memory = scratch.provide(pass.memory_len(engine.threads))?;
            pass.run(Operands { steps, arguments, initial, stacked, last, totals }, memory, engine)
        })
    }

    /// The arguments that are the same in all steps.
    fn arguments<'a>(&'a self, fixed: &'a Vec<&'a [f32]>, prepared: &'a [f32]) -> impl Iterator<Item = &'a [f32]> {
        fixed.iter().copied().chain(self.prologue.outputs.iter().map(|output| output.in_place(fixed, prepared).0))
    }

    /// Lends an engine the workspace, whose pool has so many threads.
    fn with_engine(
        &self,
        (workspace, threads): (&mut Workspace<'static>, usize),
        run: impl FnOnce(&mut Engine) -> Result<()>,
    ) -> Result<()> {
        let mut engine = Engine::default();
        (engine.threads, engine.flushes) = (threads.max(1), self.flushes);
        std::mem::swap(&mut engine.workspace, workspace);
        let outcome = if self.flushes { flushing(|| run(&mut engine)) } else { run(&mut engine) };
        *workspace = engine.workspace;
        outcome
    }

    fn check(&self, pass: usize, arrays: &ScanArrays) -> Result<()> {
        fn lens<'a>(arrays: &'a [impl AsRef<[f32]>]) -> impl Iterator<Item = usize> + 'a {
            arrays.iter().map(|array| array.as_ref().len())
        }
        let (pass, Sizes { scanned, states, outputs }) = &self.passes[pass];
        let whole = |len: &usize| len.saturating_mul(arrays.steps);
        let fits = arrays.steps > 0
            && lens(&arrays.fixed).eq(self.fixed.iter().copied())
            && lens(&arrays.scanned).eq(scanned.iter().map(whole))
            && lens(&arrays.outputs).eq(outputs.iter().map(whole))
            && lens(&arrays.initial).eq(states.iter().copied())
            && lens(&arrays.last).eq(states.iter().copied())
            && lens(&arrays.totals).eq(pass.totals.iter().map(|total| total.len()));
        if fits {
            Ok(())
        } else {
            Err(Error::invalid("the arrays of a scan", "the sizes that it was compiled for", "others"))
        }
    }
}
