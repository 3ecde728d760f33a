//! Placing the results of ops in one block of memory, so that those which are never needed together share it.

use std::ops::Range;

use foldhash::HashMap;
use recurra_kernels::LINE;

use super::schedule::{Schedule, Stage};
use crate::graph::kernel::Address;
use crate::graph::op::Op;
use crate::graph::tensor::Variable;

/// The results of one op, which lie end to end in each token.
struct Region {
    address: Address,
    clock: usize,
    /// The ops, numbered through all stages, during which it is in use.
    life: Range<usize>,
}

/// Where the results of a schedule's ops are.
pub(crate) struct Arena {
    /// One for each op.
    regions: Vec<Region>,
    /// The region of each result and of each state, its start in a token of that, and whether it is a state.
    variables: HashMap<Variable, (usize, usize, bool)>,
    /// Whether the steps of a chunk are taken from the last. A step's state then lies after its result, not before.
    pub(super) is_reversed: bool,
}

impl Arena {
    /// It has no places yet.
    pub(crate) fn new(schedule: &Schedule) -> Self {
        let (mut arena, mut spans) =
            (Self { regions: Vec::new(), variables: HashMap::default(), is_reversed: false }, Vec::new());
        for stage in &schedule.stages {
            let (first, ops) = (arena.regions.len(), stage.ops());
            // What a core does not give to other stages needs a place for one step only.
            let steps = if matches!(stage, Stage::Core(_)) { 0 } else { usize::MAX };
            let results = if matches!(stage, Stage::Cell(..)) { 1 } else { usize::MAX };
            ops.iter().for_each(|op| arena.add(op, results, steps));
            spans.resize(arena.regions.len(), first..first + ops.len());
        }
        for carry in &schedule.carries {
            let place = carry.next.as_variable().and_then(|next| arena.variables.get(&next));
            let (Some(state), Some(&(index, start, _))) = (carry.state.as_variable(), place) else { continue };
            arena.variables.insert(state, (index, start + carry.next.start_in_words(), true));
            let Region { address, life, .. } = &mut arena.regions[index];
            (address.lead, address.steps, *life) = (1, address.steps.max(1), spans[index].clone());
        }

        let reads = schedule.stages.iter().flat_map(Stage::ops).enumerate();
        let reads = reads.flat_map(|(reader, op)| op.operands().map(move |operand| (reader, operand)));
        let outputs = schedule.outputs.iter().filter_map(|output| Some((spans.len(), output.as_variable()?)));
        for (reader, operand) in reads.chain(outputs) {
            let Some(&(index, ..)) = arena.variables.get(&operand) else { continue };
            let Region { address, life, .. } = &mut arena.regions[index];
            let mut end = reader + 1;
            if !spans[index].contains(&reader) {
                (address.steps, life.start) = (usize::MAX, spans[index].start);
                end = spans.get(reader).map_or(end, |stage| stage.end);
            }
            life.end = life.end.max(end);
        }
        arena
    }

    fn add(&mut self, op: &Op, results: usize, steps: usize) {
        let (index, mut len) = (self.regions.len(), 0_usize);
        for result in op.results().take(results) {
            // Vectors stay aligned, and so do integers.
            len = len.next_multiple_of(if result.len.is_multiple_of(LINE) { LINE } else { 2 });
            self.variables.insert(result, (index, len, false));
            len += result.len * result.width();
        }
        let stride = if op.results().take(results).count() > 1 { len.next_multiple_of(2) } else { len };
        let address = Address { start: 0, stride, lead: 0, steps };
        self.regions.push(Region { address, clock: op.clock, life: index..index + 1 });
    }

    /// Gives each region its place, for chunks of so many `steps` of each clock and so many `rows`. Returns the size.
    pub(crate) fn lay_out(&mut self, steps: &[usize], rows: usize) -> usize {
        let mut order = Vec::from_iter(0..self.regions.len());
        crate::graph::tensor::sort_axes(&mut order, &|index| self.regions[index].life.start);
        // In order of address. The lowest gap that fits keeps a small model's results in the same few cache lines.
        let (mut live, mut size) = (Vec::<(Range<usize>, usize)>::new(), 0);
        for index in order {
            let Region { address, clock, life } = &mut self.regions[index];
            live.retain(|&(_, end)| end > life.start);
            let places = (steps[*clock] + address.lead).min(address.steps.saturating_add(1));
            let len =
                places.saturating_mul(rows).saturating_mul(address.stride).min(usize::MAX / 2).next_multiple_of(LINE);
            let (mut start, mut slot) = (0_usize, 0);
            while let Some((taken, _)) = live.get(slot).filter(|(taken, _)| taken.start - start < len) {
                (start, slot) = (taken.end, slot + 1);
            }
            live.insert(slot, (start..start.saturating_add(len), life.end));
            (address.start, size) = (start, size.max(start.saturating_add(len)));
        }
        size
    }

    /// Where the results of the op of this number start.
    pub(super) fn region(&self, op: usize) -> Address {
        self.placed(op, false)
    }

    fn placed(&self, region: usize, is_state: bool) -> Address {
        let address = self.regions[region].address;
        Address { lead: if is_state == self.is_reversed { address.lead } else { 0 }, ..address }
    }

    /// Where a result or a state starts, and how far that is into its region.
    pub(super) fn find(&self, variable: Variable) -> Option<(Address, usize)> {
        let &(index, offset, is_state) = self.variables.get(&variable)?;
        let region = self.placed(index, is_state);
        Some((Address { start: region.start + offset, ..region }, offset))
    }
}
