//! Sizing a flow's chunks, and giving its ops their kernels.

use recurra_kernels::{LINE, Target};

use super::arena::Arena;
use super::history::History;
use super::schedule::{self, Schedule};
use super::step::Step;
use super::{Output, Program, Slot, Stage, Work, lines, unrolled};
use crate::graph::kernel::{Address, CellKernel, Kernel, Move, Needs, Origin, SharedCopy, Source};
use crate::graph::op::{Carry, Flow, Kind, Meaning, Op};
use crate::graph::tensor::{Storage, Tensor, Variable};

/// The `f32` of an arena that leaves most of an L1 cache to the weights.
const SMALL_ARENA: usize = 1 << 12;
/// The rows of a product that repay reading its weights, and the `f32` that an arena may take to give it so many.
const ENOUGH_ROWS: usize = 96;
const LARGE_ARENA: usize = 1 << 20;

/// Where a program finds a variable that is none of its own.
pub(crate) struct Argument {
    pub(crate) index: usize,
    /// In values, from one token to the next.
    pub(crate) stride: usize,
}

/// A flow that is scheduled, but whose chunks have no size yet.
pub(crate) struct Blueprint {
    schedule: Schedule,
    arena: Arena,
}

impl Program {
    /// That of a flow without state. The number of each variable that it is given is that of its argument.
    pub(crate) fn single(mut flow: Flow, target: Target) -> Self {
        flow.prune();
        unrolled::batch_products(&mut flow);
        lines::chain(&mut flow);
        Blueprint::new(flow).build(&[1], 1, &|variable| Argument { index: variable.number, stride: 0 }, target)
    }
}

impl Blueprint {
    pub(crate) fn new(flow: Flow) -> Self {
        let schedule = Schedule::new(flow);
        Self { arena: Arena::new(&schedule), schedule }
    }

    /// It takes the steps of each chunk from the last to the first. The flow has no taps and no stock cells.
    pub(crate) fn reversed(mut self, is_reversed: bool) -> Self {
        self.arena.is_reversed = is_reversed;
        self
    }

    pub(crate) fn carries(&self) -> &[Carry] {
        &self.schedule.carries
    }

    /// The `f32` that its arena takes for each period, which has so many `steps` of each clock, for so many `rows`.
    pub(super) fn growth(&mut self, steps: &[usize], rows: usize) -> usize {
        const SAMPLE: usize = 16;
        let mut size =
            |periods: usize| self.arena.lay_out(&Vec::from_iter(steps.iter().map(|steps| periods * steps)), rows);
        (size(2 * SAMPLE).saturating_sub(size(SAMPLE)) / SAMPLE).max(1)
    }

    /// How often a chunk should repeat a period, which has so many `steps` of each clock, for so many `rows`.
    pub(crate) fn periods_in_a_chunk(&mut self, steps: &[usize], rows: usize) -> usize {
        let growth = self.growth(steps, rows);
        let products = self.schedule.product_rows(steps.len()).into_iter().zip(steps);
        let wanted =
            products.filter_map(|(each, steps)| Some(ENOUGH_ROWS.div_ceil((each? * steps * rows).max(1)))).max();
        wanted.unwrap_or(1).min(LARGE_ARENA / growth).max(SMALL_ARENA / growth).max(1)
    }

    /// As many of the `wanted` steps of one row as an arena has room for.
    pub(crate) fn steps_with_room(&mut self, wanted: usize) -> usize {
        wanted.min(LARGE_ARENA / self.growth(&[1], 1)).max(1)
    }

    /// A chunk has at most so many `steps` of each clock, and so many `rows`.
    pub(crate) fn build(
        mut self,
        steps: &[usize],
        rows: usize,
        argument: &dyn Fn(Variable) -> Argument,
        target: Target,
    ) -> Program {
        let arena_len = self.arena.lay_out(steps, rows);
        let Self { schedule: Schedule { stages, carries, outputs }, arena } = self;
        let mut builder = Builder {
            arena,
            argument,
            steps,
            rows,
            target,
            ops: 0,
            slots: Vec::new(),
            state_len: 0,
            needs: Needs::default(),
        };
        for Carry { name, state, initial, .. } in &carries {
            let (start, len) = (builder.claim(state.len() * state.width()), state.len() * state.width());
            builder.slots.push(Slot {
                name: name.clone(),
                ty: state.ty,
                shape: state.shape.to_vec(),
                initial: initial.clone(),
                start,
                len,
                step: None,
            });
        }
        let stages = stages.iter().map(|stage| builder.stage(stage, &carries)).collect();
        let tokens = steps.iter().max().map_or(rows, |steps| steps * rows);
        let output = |view: &Tensor| {
            let (operand, batched) = builder.operand(view, tokens);
            Output {
                ty: view.ty,
                shape: view.shape.to_vec(),
                operand: [operand],
                transfer: Move::gathering(target, &batched),
                shared: SharedCopy::of_all(target, view).filter(|_| tokens == 1),
            }
        };
        let outputs = outputs.iter().map(output).collect();
        let Builder { slots, state_len, needs, arena: Arena { is_reversed, .. }, .. } = builder;
        Program { stages, is_reversed, outputs, slots, state_len, arena_len, needs }
    }
}

struct Builder<'a> {
    arena: Arena,
    argument: &'a dyn Fn(Variable) -> Argument,
    steps: &'a [usize],
    rows: usize,
    target: Target,
    /// Those so far.
    ops: usize,
    slots: Vec<Slot>,
    state_len: usize,
    needs: Needs,
}

impl Builder<'_> {
    /// The start of `len` more `f32` in the state of a row.
    fn claim(&mut self, len: usize) -> usize {
        let start = self.state_len;
        self.state_len = start.saturating_add(len).min(usize::MAX / 2).next_multiple_of(LINE);
        start
    }

    fn stage(&mut self, stage: &schedule::Stage, carries: &[Carry]) -> Stage {
        let clock = stage.ops()[0].clock;
        let tokens = self.steps[clock] * self.rows;
        let total = |steps: &[Step<Kernel>], each: fn(&Step<Kernel>) -> u64| {
            steps.iter().map(each).fold(0, u64::saturating_add)
        };
        let costs = |steps: &[Step<Kernel>]| [total(steps, |step| step.kernel.flops), total(steps, Step::work)];
        let ([flops, cost], work) = match stage {
            schedule::Stage::Batch(op @ Op { kind: Kind::Tap(tap), .. }) => {
                let (steps, start, target) = (self.steps[tap.reach.clock], self.state_len, self.target);
                let step = self.step(op, tokens, |op| History::new(op, tap, steps, start, target));
                let (History { kept, width, .. }, source) = (&step.kernel, &op.reads[0]);
                self.claim(step.kernel.len());
                let (name, shape) = (format!("past input of {}", op.label).into(), vec![*kept, width / source.width()]);
                self.slots.push(Slot {
                    name,
                    ty: source.ty,
                    shape,
                    initial: tap.padding[0].clone(),
                    start,
                    len: kept * width,
                    step: Some(*width),
                });
                ([0; 2], Work::Tap(Box::new(step)))
            }
            schedule::Stage::Batch(op) => {
                let step = self.kernel(op, tokens);
                (costs(std::slice::from_ref(&step)), Work::Batch(step))
            }
            schedule::Stage::Core(ops) => {
                let steps = Vec::from_iter(ops.iter().map(|op| self.kernel(op, self.rows)));
                (costs(&steps), Work::Core(steps))
            }
            schedule::Stage::Cell(op, states) => {
                let Kind::Recur(recurrence) = &op.kind else { unreachable!("a cell is a recurrent layer") };
                let starts = [0, 1].map(|kind| states.get(kind).map_or(0, |&carry| self.slots[carry].start));
                let (steps, target) = (self.steps[clock], self.target);
                let mut alone = Op { writes: op.writes[..1].to_vec(), ..op.clone() };
                // Its states are not in the arena.
                recurrence.states.iter().flatten().for_each(|&state| alone.reads[state] = Tensor::scalar(0.0));
                let mut step = self.step(&alone, tokens, |op| CellKernel::new(op, recurrence, starts, steps, target));
                step.origin.flops = step.kernel.flops;
                self.needs.include(&step.kernel.needs);
                ([step.kernel.flops; 2], Work::Cell(Box::new(step)))
            }
        };
        let is_own =
            |carry: &Carry| stage.ops().iter().flat_map(Op::results).any(|own| Some(own) == carry.next.as_variable());
        let carried = carries.iter().zip(&self.slots).filter(|(carry, _)| is_own(carry));
        let carried = carried.filter_map(|(carry, slot)| {
            Some((slot.start, slot.len, Address { lead: 0, ..self.arena.find(carry.state.as_variable()?)?.0 }))
        });
        Stage { clock, work, flops, cost, carried: carried.collect() }
    }

    fn kernel(&mut self, op: &Op, tokens: usize) -> Step<Kernel> {
        let target = self.target;
        let mut step = self.step(op, tokens, |op| Kernel::compile(op, target));
        // The steps of a chain report their own.
        step.origin.flops = if matches!(op.kind, Kind::Other(Meaning::Bands, _)) { 0 } else { step.kernel.flops };
        self.needs.include(&step.kernel.needs);
        step
    }

    /// Has `compile` make the kernel of the next op, from that op with an axis for so many `tokens`.
    fn step<K>(&mut self, op: &Op, tokens: usize, compile: impl FnOnce(&Op) -> K) -> Step<K> {
        let (operands, batched, result) = self.bind(op, tokens);
        Step { origin: Origin::of(op), operands, result, kernel: compile(&batched) }
    }

    fn bind(&mut self, op: &Op, tokens: usize) -> (Vec<(Source, Address)>, Op, Address) {
        let (operands, reads) = op.reads.iter().map(|view| self.operand(view, tokens)).unzip();
        let result = self.arena.region(self.ops);
        self.ops += 1;
        let write = |view: &Tensor| {
            let start = view.as_variable().and_then(|variable| self.arena.find(variable)).map_or(0, |(_, start)| start);
            let batched = view.led_by(tokens, result.stride / view.width());
            Tensor { offset: batched.offset + start / view.width(), ..batched }
        };
        let batched = Op::new(op.kind.clone(), op.outer + 1, reads, op.writes.iter().map(write).collect());
        (operands, batched, result)
    }

    /// Where a view is, and the view with an axis for so many `tokens`.
    fn operand(&self, view: &Tensor, tokens: usize) -> ((Source, Address), Tensor) {
        let (source, address) = match &view.storage {
            Storage::Constant(array) => (Source::Constant(array.clone()), Address::default()),
            Storage::Variable(variable) => match self.arena.find(*variable) {
                Some((address, _)) => (Source::Arena, address),
                None => {
                    let Argument { index, stride } = (self.argument)(*variable);
                    (
                        Source::Argument(index),
                        Address { start: 0, stride: stride * view.width(), lead: 0, steps: usize::MAX },
                    )
                }
            },
            Storage::Turn(_) => unreachable!("an op reads a turn through a variable"),
        };
        let batched = view.led_by(tokens, address.stride / view.width());
        ((source, Address { start: address.start + view.start_in_words(), ..address }), batched)
    }
}
