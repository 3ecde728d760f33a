//! Running plans, one after another, and finding or making the next.

use std::sync::Arc;

use recurra_kernels::{Buffer, flushing};

use super::cache::MOST_BYTES;
use super::{End, Key, Pause, Plan, Planned, Site, Start};
use crate::graph::ir::Block;
use crate::graph::kernel::{Arguments, Engine};
use crate::graph::program::Chunk;
use crate::graph::tensor::Tensor;
use crate::graph::trace::{Answer, Question, Value};
use crate::inputs::Inputs;
use crate::{Array, Error, Result};

/// The plans that a runner finds without the shared cache.
const RECENT: usize = 32;
/// Those that it keeps however large they are, so that one run of a large graph finds all of its own again.
const ALWAYS_KEPT: usize = 4;
/// The most integers that a plan is kept for.
const LONGEST_KEY: usize = 256;

/// What a session needs to run plans. It grows to suit the largest.
pub(crate) struct Runner {
    pub(crate) engine: Engine,
    memory: Buffer,
    /// The arguments after the graph's inputs, which plans leave for later ones.
    pub(super) store: Vec<Array>,
    /// Arrays that a loop may collect its outputs in.
    pub(super) spare: Vec<Array>,
    /// The newest is last.
    recent: Vec<Arc<Plan>>,
}

/// One run of a graph.
#[derive(Clone, Copy)]
pub(super) struct Call<'a> {
    pub(super) planned: &'a Planned,
    inputs: Inputs<'a>,
}

impl Call<'_> {
    /// Where an argument is in the store.
    pub(super) fn stored(self, argument: usize) -> usize {
        argument - self.planned.graph.inputs.len()
    }
}

impl Arguments for (Call<'_>, &[Array]) {
    fn get(&self, index: usize) -> &[f32] {
        let (call, store) = self;
        match call.planned.graph.inputs.get(index) {
            Some(input) => call.inputs.get(input.port.name()).expect("the plan is for these inputs").words(),
            None => store[call.stored(index)].view().words(),
        }
    }
}

impl Runner {
    pub(crate) fn new(engine: Engine) -> Self {
        Self {
            engine,
            memory: Buffer::default(),
            store: Vec::new(),
            spare: Vec::new(),
            recent: Vec::with_capacity(RECENT),
        }
    }

    /// Fills an array for each output. If it fails, they are as they were, unless memory ran out.
    pub(crate) fn run(&mut self, planned: &Planned, inputs: Inputs, outputs: &mut [(String, Array)]) -> Result<()> {
        let (call, graph) = (Call { planned, inputs }, &planned.graph);
        let first = self.find(
            (planned, planned.start),
            |key| key.fits_inputs(&graph.inputs, inputs),
            || {
                planned.check_operators()?;
                let (key, values) = Key::of_inputs(&graph.inputs, inputs, !graph.is_stack())?;
                let values = graph.inputs.iter().map(|input| input.id).zip(values).collect();
                let start = Start { node: 0, values, answers: Vec::new(), arguments: graph.inputs.len() };
                planned.plan(&graph.body, start, planned.start, key)
            },
        )?;
        self.engine.flops = 0;
        let last = self.follow(call, &graph.body, first)?;
        if let Some(index) = last.results().iter().position(|result| !matches!(result, Value::Tensor(_))) {
            return Err(Error::unsupported(format_args!("the output `{}`", outputs[index].0), "it is not a tensor"));
        }
        let arguments = (call, &self.store[..]);
        last.program
            .outputs
            .iter()
            .zip(outputs)
            .try_for_each(|(output, (_, array))| output.export(&arguments, &self.memory, array, &mut self.engine))
    }

    /// Runs `plan` and those that follow it, to the end of `block`. Returns the last, whose outputs are in the arena.
    pub(super) fn follow(&mut self, call: Call, block: &Block, mut plan: Arc<Plan>) -> Result<Arc<Plan>> {
        loop {
            plan.program.provide(&mut self.memory)?;
            let (arguments, flushes) = ((call, &self.store[..]), self.engine.flushes);
            let mut frame = plan.program.frame(&arguments, &mut self.memory, &mut self.engine);
            let mut run = || plan.program.run(Chunk::SINGLE, &mut [], &mut frame);
            if flushes { flushing(run) } else { run() }?;
            let End::Pause(pause) = &plan.end else { return Ok(plan) };
            self.keep_outputs(call, &plan)?;
            plan = self.resume(call, block, pause)?;
        }
    }

    /// Makes the outputs of the plan that has just run the arguments after its own.
    pub(super) fn keep_outputs(&mut self, call: Call, plan: &Plan) -> Result<()> {
        let (first, outputs) = (call.stored(plan.arguments), &plan.program.outputs);
        self.store.resize_with(self.store.len().max(first + outputs.len()), Array::empty);
        let (given, kept) = self.store.split_at_mut(first);
        outputs
            .iter()
            .zip(kept)
            .try_for_each(|(output, array)| output.export(&(call, &*given), &self.memory, array, &mut self.engine))
    }

    /// Answers the question of a pause, and gives the plan for that answer.
    fn resume(&mut self, call: Call, block: &Block, pause: &Pause) -> Result<Arc<Plan>> {
        let plan = |answer: Answer, arguments: usize, key: Key| {
            let mut start = pause.rest.clone();
            start.answers.push(answer);
            call.planned.plan(block, Start { arguments, ..start }, pause.after, key)
        };
        let first = pause.rest.arguments;
        match &pause.question {
            Question::Loop(open) => {
                let results = self.run_loop(call, pause, open).map_err(|error| error.within(open.node.label()))?;
                self.find(
                    (call.planned, pause.after),
                    |key| key.fits_shapes(&results),
                    || {
                        let (values, arguments) = as_arguments(&results, first + 1)?;
                        plan(Answer::Loop(values), arguments, Key::Shapes(results.clone()))
                    },
                )
            }
            Question::Values(asked) => {
                let array = std::mem::replace(&mut self.store[call.stored(first)], Array::empty());
                let answered = |key| plan(Answer::Values(Tensor::constant(asked.ty, array.clone())?), first, key);
                let next = match array.as_i64().filter(|values| values.len() <= LONGEST_KEY) {
                    Some(values) => {
                        let fits = |key: &Key| matches!(key, Key::Integers(own) if own == values);
                        self.find((call.planned, pause.after), fits, || answered(Key::Integers(values.to_vec())))
                    }
                    None => answered(Key::Once).map(Arc::new),
                };
                self.store[call.stored(first)] = array;
                next
            }
        }
    }

    /// The plan at a site whose key `fits`. If there is none, it has one made.
    pub(super) fn find(
        &mut self,
        (planned, site): (&Planned, Site),
        fits: impl Fn(&Key) -> bool,
        make: impl FnOnce() -> Result<Plan>,
    ) -> Result<Arc<Plan>> {
        let fits = |plan: &Plan| plan.site == site && fits(&plan.key);
        if let Some(plan) = self.recent.iter().rev().find(|plan| fits(plan)) {
            return Ok(Arc::clone(plan));
        }
        let plan = planned.plans.find_or_make(fits, make)?;
        let bytes = |recent: &[Arc<Plan>]| recent.iter().map(|other| other.bytes).fold(plan.bytes, u64::saturating_add);
        while self.recent.len() == RECENT || self.recent.len() > ALWAYS_KEPT && bytes(&self.recent) > MOST_BYTES {
            self.recent.remove(0);
        }
        self.recent.push(Arc::clone(&plan));
        Ok(plan)
    }
}

impl Plan {
    /// Those of one that ends its block.
    pub(super) fn results(&self) -> &[Value] {
        if let End::Results(results) = &self.end { results } else { &[] }
    }
}

/// Values of the same shapes whose tensors are the arguments from `first` on, and the number after the last of those.
pub(super) fn as_arguments(values: &[Value], mut first: usize) -> Result<(Vec<Value>, usize)> {
    let mut values = values.to_vec();
    for tensor in values.iter_mut().flat_map(Value::tensors_mut) {
        *tensor = Tensor::variable(tensor.ty, first, 0, &tensor.shape)?;
        first += 1;
    }
    Ok((values, first))
}
