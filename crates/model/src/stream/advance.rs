//! Taking some rows through a block, a chunk at a time.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;

use recurra_kernels::{Buffer, Target, copy};

use crate::array::zeros;
use crate::graph::kernel::{Arguments, Engine};
use crate::graph::program::{Argument, Blueprint, Chunk, Program, Tick};
use crate::graph::pulse::{Count, Pulse};
use crate::graph::tensor::Variable;
use crate::{Error, Result};

/// A model's step, compiled for some rows. Copies of a stream share it.
pub(super) struct Compiled {
    pub(super) pulse: Arc<Pulse>,
    pub(super) program: Program,
    /// What gives a last step, and the slots that it reads.
    closing: Option<(Program, Vec<usize>)>,
    /// The steps of input in a chunk.
    pub(super) chunk: usize,
    /// That of each slot, unless it is empty.
    pub(super) names: Vec<Option<String>>,
}

/// What a stream needs besides its state.
pub(super) struct Scratch {
    pub(super) engine: Engine,
    memory: Buffer,
    counts: [Vec<Count>; 2],
    ticks: Vec<Tick>,
    /// A chunk of the input and of the output, for rows that are only some of a block's.
    staged: [Vec<f32>; 2],
    /// For each slot that the closing program reads, its value in each row.
    latest: Vec<Vec<f32>>,
}

/// Rows that are all at one position.
pub(super) struct Group<'a> {
    pub(super) rows: &'a [usize],
    pub(super) position: usize,
    /// If the block has other rows too: the place of each of these among them, and their number.
    pub(super) among: Option<(&'a [usize], usize)>,
}

impl Arguments for Vec<Vec<f32>> {
    fn get(&self, index: usize) -> &[f32] {
        &self[index]
    }
}

impl Compiled {
    pub(super) fn new(pulse: Arc<Pulse>, rows: usize, target: Target) -> Self {
        let (timetable, mut blueprint) = (&pulse.timetable, Blueprint::new(pulse.flow.clone()));
        let periods = blueprint.periods_in_a_chunk(&timetable.steps, rows);
        let steps =
            Vec::from_iter(timetable.steps.iter().zip(&timetable.extra).map(|(steps, extra)| periods * steps + extra));

        let last = blueprint
            .carries()
            .iter()
            .enumerate()
            .filter_map(|(slot, carry)| Some((slot, carry.last.as_ref()?.as_variable()?)));
        let (slots, last): (Vec<_>, Vec<_>) = last.unzip();
        let closing = timetable.output.is_none().then(|| {
            let index = |variable| last.iter().position(|&own| own == variable).expect("it reads last states alone");
            let argument = |variable: Variable| Argument { index: index(variable), stride: variable.len };
            (Blueprint::new(pulse.closing.clone()).build(&[1], rows, &argument, target), slots)
        });
        let program = blueprint.build(&steps, rows, &|input| Argument { index: 0, stride: input.len }, target);

        let mut taken = HashSet::from([super::POSITION.to_owned()]);
        let names = program.slots.iter().map(|slot| {
            let mut names =
                [slot.name.to_string()].into_iter().chain((2..).map(|number| format!("{} {number}", slot.name)));
            (slot.len() > 0).then(|| names.find(|name| taken.insert(name.clone())))?
        });
        let (names, chunk) = (names.collect(), periods * timetable.period);
        Self { pulse, program, closing, chunk, names }
    }

    pub(super) fn scratch(&self, rows: usize, mut engine: Engine) -> Result<Scratch> {
        let (Pulse { timetable, input_size, output_size, .. }, mut memory) = (&*self.pulse, Buffer::default());
        for program in [&self.program].into_iter().chain(self.closing.as_ref().map(|(program, _)| program)) {
            program.provide(&mut memory)?;
            for (rnn, [steps, rows]) in &program.needs.layers {
                engine.workspace.reserve(rnn, *steps, *rows)?;
                engine
                    .mask
                    .try_reserve(steps * rows)
                    .and(engine.lengths.try_reserve(*rows))
                    .map_err(|error| Error::too_large("a stream", error))?;
            }
        }
        // Only rows that are at different positions are staged.
        let staged = if rows > 1 && timetable.settled + timetable.period > 1 { rows } else { 0 };
        let given = timetable
            .output
            .map_or(1, |clock| self.chunk / timetable.period * timetable.steps[clock] + timetable.extra[clock]);
        let slots = self.closing.iter().flat_map(|(_, slots)| slots);
        Ok(Scratch {
            engine,
            memory,
            counts: [(); 2].map(|()| timetable.clocks.counts(0)),
            ticks: vec![Tick::default(); timetable.clocks.len()],
            staged: [zeros(&[self.chunk, staged, *input_size])?, zeros(&[given, staged, *output_size])?],
            latest: slots.map(|&slot| zeros(&[rows, self.program.slots[slot].len()])).collect::<Result<_>>()?,
        })
    }

    /// Takes a group through so many `steps` of `input`. With none, its input ends.
    #[inline]
    pub(super) fn advance(
        &self,
        group: Group,
        steps: Option<usize>,
        (input, output): (&[f32], &mut [f32]),
        state: &mut [f32],
        scratch: &mut Scratch,
    ) -> Result<()> {
        let (Pulse { timetable, input_size, output_size, .. }, rows) = (&*self.pulse, group.rows.len());
        let Scratch { engine, memory, counts, ticks, staged: [gathered, computed], .. } = scratch;
        let (width, mut position, mut taken, mut given) =
            (group.among.map_or(rows, |(_, all)| all), group.position, 0, 0);
        loop {
            let now = steps.map_or(0, |steps| self.chunk.min(steps - taken));
            self.tick(position, steps.map(|_| now), counts, ticks);
            let mut block = &input[taken * width * input_size..][..now * width * input_size];
            if let Some((places, _)) = group.among {
                each_token(now, (places, width), *input_size, |own, all| copy(&mut gathered[own], &block[all]));
                block = gathered;
            }
            let (arguments, chunk) = ([block], Chunk { ticks, rows: group.rows, is_last: steps.is_none() });
            self.program.run(chunk, state, &mut self.program.frame(&arguments, memory, engine))?;

            if let Some(new) = timetable.output.map(|clock| ticks[clock].steps).filter(|&new| new > 0) {
                let output = &mut output[given * width * output_size..];
                self.program.outputs[0].write(
                    &arguments,
                    memory,
                    [new, rows],
                    if group.among.is_some() { computed } else { output },
                );
                group.among.into_iter().for_each(|among| {
                    each_token(new, among, *output_size, |own, all| copy(&mut output[all], &computed[own]))
                });
                given += new;
            }
            (position, taken) = (timetable.reduced(position + now), taken + now);
            if steps.is_none_or(|steps| taken == steps) {
                return if output.is_empty() { Ok(()) } else { self.close(group, output, state, scratch) };
            }
        }
    }

    /// Finds what each clock does in so many `steps` from `position`, or at the end.
    #[inline]
    fn tick(&self, position: usize, steps: Option<usize>, [before, after]: &mut [Vec<Count>; 2], ticks: &mut [Tick]) {
        if let [input] = ticks {
            *input = Tick { done: position, steps: steps.unwrap_or(0) };
            return;
        }
        let clocks = &self.pulse.timetable.clocks;
        clocks.count(position, before);
        clocks.count(position + steps.unwrap_or(0), after);
        for ((tick, before), after) in ticks.iter_mut().zip(before).zip(after) {
            *tick = Tick {
                done: before.ready,
                steps: if steps.is_some() { after.ready } else { after.length } - before.ready,
            };
        }
    }

    /// Gives the output of a model that has only a last step.
    #[inline]
    fn close(&self, group: Group, output: &mut [f32], state: &[f32], scratch: &mut Scratch) -> Result<()> {
        let Some((program, slots)) = &self.closing else { return Ok(()) };
        let Scratch { engine, memory, staged: [_, computed], latest, .. } = scratch;
        for (slot, values) in slots.iter().map(|&slot| &self.program.slots[slot]).zip(latest.iter_mut()) {
            for (&row, to) in group.rows.iter().zip(values.chunks_exact_mut(slot.len())) {
                copy(to, slot.read(&state[row * self.program.state_len..]));
            }
        }
        program.run(
            Chunk { rows: group.rows, ..Chunk::SINGLE },
            &mut [],
            &mut program.frame(latest, memory, engine),
        )?;
        program.outputs[0].write(
            latest,
            memory,
            [1, group.rows.len()],
            if group.among.is_some() { computed } else { output },
        );
        group.among.into_iter().for_each(|among| {
            each_token(1, among, self.pulse.output_size, |own, all| copy(&mut output[all], &computed[own]))
        });
        Ok(())
    }
}

/// Shows `visit` where each token of a group is among the group's own, and among all of a block's.
fn each_token(
    steps: usize,
    (places, all): (&[usize], usize),
    len: usize,
    mut visit: impl FnMut(Range<usize>, Range<usize>),
) {
    let token = |index: usize| index * len..(index + 1) * len;
    for step in 0..steps {
        places
            .iter()
            .enumerate()
            .for_each(|(own, place)| visit(token(step * places.len() + own), token(step * all + place)));
    }
}
