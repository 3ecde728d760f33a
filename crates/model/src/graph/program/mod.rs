//! A flow, compiled: kernels over one arena, which take a chunk of steps at a time.
//!
//! ```text
//! unrolled   without state, the products of an unrolled loop become one
//! lines      and chains of large ops become kernels that take bands of lines, on any threads
//! schedule   what lies on a cycle through the state is a core, and all else is batched over the chunk
//! fuse       chains of pointwise functions and row reductions become one kernel
//! arena      results get their places
//! build      each op gets its kernel
//! ```
//!
//! A program serves a plan without state, a loop and a stream alike. It is immutable, and a run allocates nothing.

mod arena;
mod bands;
mod build;
mod fuse;
mod history;
mod lines;
pub(super) mod looping;
mod schedule;
mod slot;
mod step;
mod unrolled;

use recurra_kernels::{Buffer, copy};

pub(crate) use self::build::{Argument, Blueprint};
use self::history::History;
pub(crate) use self::slot::Slot;
pub(crate) use self::step::Frame;
use self::step::Step;
use super::element::Type;
use super::kernel::{Address, Arguments, CellKernel, Engine, Kernel, Move, Needs, Place, Reads, SharedCopy, Source};
use crate::{Array, Error, Result};

pub(crate) struct Program {
    stages: Vec<Stage>,
    /// Whether it takes the steps of a chunk from the last.
    is_reversed: bool,
    pub(crate) outputs: Vec<Output>,
    /// What each row keeps from chunk to chunk: first for the carries, in their order, and then for the taps.
    pub(crate) slots: Vec<Slot>,
    /// These are in `f32`. The state is that of one row.
    pub(crate) state_len: usize,
    pub(crate) arena_len: usize,
    pub(crate) needs: Needs,
}

struct Stage {
    clock: usize,
    work: Work,
    /// The operations of one token, and about how many take as long.
    flops: u64,
    cost: u64,
    /// Each state whose next value it computes: where that is in the state of a row, its length, and its address.
    carried: Vec<(usize, usize, Address)>,
}

enum Work {
    Batch(Step<Kernel>),
    Core(Vec<Step<Kernel>>),
    Cell(Box<Step<CellKernel>>),
    Tap(Box<Step<History>>),
}

pub(crate) struct Output {
    pub(crate) ty: Type,
    /// That of one token.
    pub(crate) shape: Vec<usize>,
    operand: [(Source, Address); 1],
    transfer: Move,
    shared: Option<SharedCopy>,
}

/// The steps that a clock has taken before a chunk, and those that it takes in it.
#[derive(Clone, Copy, Default)]
pub(crate) struct Tick {
    pub(crate) done: usize,
    pub(crate) steps: usize,
}

/// What one run takes.
#[derive(Clone, Copy)]
pub(crate) struct Chunk<'a> {
    /// One for each clock.
    pub(crate) ticks: &'a [Tick],
    /// The row of the state that each of its rows has.
    pub(crate) rows: &'a [usize],
    /// Whether the input ends with it.
    pub(crate) is_last: bool,
}

impl Chunk<'_> {
    /// That of a plan without state.
    pub(crate) const SINGLE: Self = Self { ticks: &[Tick { done: 0, steps: 1 }], rows: &[0], is_last: false };
}

impl Program {
    /// The `f32` of its arena and scratch.
    pub(crate) fn memory_len(&self) -> usize {
        self.arena_len.saturating_add(self.needs.scratch)
    }

    /// The operations in the products of a token of each clock, apart from those in its loops.
    pub(crate) fn flops(&self) -> u64 {
        self.stages.iter().map(|stage| stage.flops).fold(0, u64::saturating_add)
    }

    /// Grows `memory` to suit it.
    #[inline]
    pub(crate) fn provide(&self, memory: &mut Buffer) -> Result<()> {
        if memory.len() < self.memory_len() {
            *memory = Buffer::default(); // so that the two never exist together
            *memory = Buffer::zeroed(self.memory_len()).map_err(Error::out_of_memory)?;
        }
        Ok(())
    }

    #[inline]
    pub(crate) fn frame<'a>(
        &self,
        arguments: &'a dyn Arguments,
        memory: &'a mut [f32],
        engine: &'a mut Engine,
    ) -> Frame<'a> {
        let (arena, scratch) = memory.split_at_mut(self.arena_len);
        Frame { arguments, arena, scratch, engine }
    }

    /// Leaves its outputs in the arena.
    #[inline]
    pub(crate) fn run(&self, chunk: Chunk, state: &mut [f32], frame: &mut Frame) -> Result<()> {
        let (rows, row_start) = (chunk.rows.len(), |row: usize| chunk.rows[row] * self.state_len);
        let place = |step: usize, token: usize| Place { step, rows, token };
        for Stage { clock, work, flops, cost, carried } in &self.stages {
            let (steps, tokens) = (chunk.ticks[*clock].steps, chunk.ticks[*clock].steps * rows);
            if steps == 0 && !matches!(work, Work::Tap(_)) {
                continue;
            }
            let [first, last] = if self.is_reversed { [steps, 0] } else { [0, steps] };
            for &(start, len, address) in carried {
                for row in 0..rows {
                    copy(
                        &mut frame.arena[address.at(place(first, row))..][..len],
                        &state[row_start(row) + start..][..len],
                    );
                }
            }
            match work {
                Work::Batch(step) => step.run_shared(frame, place(0, 0), tokens)?,
                Work::Core(core) => {
                    for turn in (0..steps).map(|turn| if self.is_reversed { steps - 1 - turn } else { turn }) {
                        core.iter().try_for_each(|step| step.run(frame, place(turn, 0), rows))?;
                    }
                }
                Work::Cell(step) => {
                    step.enter(frame, (place(0, 0), tokens), |to, context| {
                        step.kernel.run(to, context, (state, row_start))
                    })?;
                }
                Work::Tap(step) => step.enter(frame, (place(0, 0), tokens), |to, context| {
                    let ticks = [chunk.ticks[step.kernel.reach.clock], chunk.ticks[*clock]];
                    for row in 0..rows {
                        let to = to.get_mut(row * step.result.stride..).unwrap_or_default();
                        step.kernel.advance(
                            &mut state[row_start(row)..],
                            ticks,
                            chunk.is_last,
                            (context.reads.skip(row), to),
                        );
                    }
                    Ok(())
                })?,
            }
            for &(start, len, address) in carried {
                for row in 0..rows {
                    copy(
                        &mut state[row_start(row) + start..][..len],
                        &frame.arena[address.at(place(last, row))..][..len],
                    );
                }
            }
            frame.engine.flops = frame.engine.flops.wrapping_add(flops.wrapping_mul(tokens as u64));
            frame.engine.poll(cost.saturating_mul(tokens as u64))?;
        }
        Ok(())
    }
}

impl Output {
    /// The `f32` of one token.
    pub(crate) fn len(&self) -> usize {
        self.shape.iter().product::<usize>() * if self.ty.is_float() { 1 } else { 2 }
    }

    /// Writes it densely, for the `steps` and `rows` of the last run.
    #[inline]
    pub(crate) fn write(&self, arguments: &dyn Arguments, arena: &[f32], [steps, rows]: [usize; 2], to: &mut [f32]) {
        self.transfer.run(steps * rows, to, self.reads(arguments, arena, rows).get(0));
    }

    /// Where the last run of one row left it: its values from the first on, and the `f32` from token to token.
    #[inline]
    pub(crate) fn in_place<'a>(&'a self, arguments: &'a dyn Arguments, arena: &'a [f32]) -> (&'a [f32], usize) {
        (self.reads(arguments, arena, 1).get(0), self.operand[0].1.stride)
    }

    #[inline]
    fn reads<'a>(&'a self, arguments: &'a dyn Arguments, arena: &'a [f32], rows: usize) -> Reads<'a> {
        let place = Place { step: 0, rows, token: 0 };
        Reads { operands: &self.operand, arguments, place, below: arena, above: (0, arena) }
    }

    /// Makes `array` that of a plan without state.
    #[inline]
    pub(crate) fn export(
        &self,
        arguments: &dyn Arguments,
        arena: &[f32],
        array: &mut Array,
        engine: &mut Engine,
    ) -> Result<()> {
        let to = array.overwrite_words(self.ty.element_type(), &self.shape)?;
        if let (Some(shared), 2..) = (&self.shared, engine.threads) {
            return shared.run(to, self.reads(arguments, arena, 1), engine);
        }
        self.write(arguments, arena, [1, 1], to);
        Ok(())
    }
}
