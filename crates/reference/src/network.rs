//! A stack of layers run over one sequence.
//!
//! Rows of a batch never affect each other, so there is no batch here: run each row alone. A row shorter than its
//! batch is one whose last tokens are masked.

use crate::cell_backward::Start;
use crate::layer::Layer;
use crate::matrix::{add, multiply};
use crate::{Cell, Convention, Direction, Spec, Stacking, State, Step, Tensors};

/// One position of a sequence.
#[derive(Clone, Debug)]
pub struct Token {
    /// x. Premultiplied input is `[D, G, H]`, in the gate order of the weights' convention.
    pub input: Vec<f64>,
    /// An AUGRU's score s, the same for every layer and direction.
    pub attention: f64,
    /// If true the step is skipped, and the other fields are ignored.
    pub masked: bool,
    /// If true no state crosses the boundary just before this token, in either direction.
    pub reset: bool,
}

impl Token {
    /// An ordinary step.
    pub fn new(input: &[f64]) -> Self {
        Self { input: input.to_vec(), attention: 0.0, masked: false, reset: false }
    }

    /// A skipped step.
    pub fn padding() -> Self {
        Self { masked: true, ..Self::new(&[]) }
    }
}

/// What a skipped step outputs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Padding {
    /// Zeros.
    Zero,
    /// Each direction's h after its last real step, or its initial h before the first.
    Hold,
}

/// The results of one sequence.
#[derive(Clone, Debug)]
pub struct Trace {
    /// The top layer's merged output at each position.
    pub outputs: Vec<Vec<f64>>,
    /// Each slot's state after the last step it took.
    pub final_states: Vec<State>,
    /// What each slot computed at each position: `None` where the token is masked.
    pub steps: Vec<Vec<Option<Step>>>,
    /// Likewise, how it came to each step.
    pub(crate) entries: Vec<Vec<Option<Entry>>>,
    pub(crate) padding: Padding,
}

#[derive(Clone, Debug)]
pub(crate) struct Entry {
    pub start: Start,
    /// What the input was multiplied by.
    pub dropout: Vec<f64>,
    /// Whether the state was replaced by zeros.
    pub reset: bool,
}

/// What to multiply an input of a layer above the first by, from the slot, the position and the column.
pub type Dropout<'a> = &'a dyn Fn(usize, usize, usize) -> f64;

/// A stack of layers with its weights.
pub struct Network {
    pub(crate) spec: Spec,
    pub(crate) convention: Convention,
    pub(crate) tensors: Vec<Tensors>,
    pub(crate) slots: Vec<Layer>,
}

impl Network {
    /// Reads one set of tensors per slot, ordered by layer and then direction.
    pub fn new(spec: Spec, convention: Convention, tensors: &[Tensors]) -> Self {
        assert_eq!(tensors.len(), spec.slots(), "sets of tensors");
        let slots = tensors.iter().enumerate().map(|(slot, tensors)| convention.read(&spec, slot, tensors));
        Self { spec, convention, tensors: tensors.to_vec(), slots: slots.collect() }
    }

    /// Runs one sequence, from one initial state per slot.
    pub fn run(&self, tokens: &[Token], initial: &[State], padding: Padding) -> Trace {
        self.run_with_dropout(tokens, initial, padding, &|_, _, _| 1.0)
    }

    /// [`Self::run`], with dropout between layers.
    pub fn run_with_dropout(&self, tokens: &[Token], initial: &[State], padding: Padding, dropout: Dropout) -> Trace {
        assert_eq!(initial.len(), self.spec.slots(), "initial states");
        let directions = self.spec.direction.count();
        let mut trace =
            Trace { outputs: Vec::new(), final_states: Vec::new(), steps: Vec::new(), entries: Vec::new(), padding };
        // The input of each direction of the next layer.
        let mut inputs = vec![tokens.iter().map(|token| token.input.clone()).collect::<Vec<_>>(); directions];

        for layer in 0..self.spec.layers {
            let mut outputs = Vec::new();
            for (direction, input) in inputs.iter().enumerate() {
                let slot = layer * directions + direction;
                let scan = self.scan(slot, input, tokens, &initial[slot], padding, dropout);
                outputs.push(scan.outputs);
                trace.final_states.push(scan.state);
                trace.steps.push(scan.steps);
                trace.entries.push(scan.entries);
            }
            trace.outputs = self.merge(&outputs);
            inputs = match self.spec.stacking {
                Stacking::Merged => vec![trace.outputs.clone(); directions],
                Stacking::Independent => outputs,
            };
        }
        trace
    }

    /// The cell of a slot.
    pub(crate) fn cell(&self, slot: usize) -> Cell {
        self.spec.reverse_cell.filter(|_| slot % self.spec.direction.count() == 1).unwrap_or(self.spec.cell)
    }

    fn is_reverse(&self, slot: usize) -> bool {
        slot % self.spec.direction.count() == 1 || self.spec.direction == Direction::Reverse
    }

    /// The positions, in the order that a slot takes them.
    pub(crate) fn times(&self, slot: usize, length: usize) -> impl DoubleEndedIterator<Item = usize> {
        (0..length).map(move |k| if self.is_reverse(slot) { length - 1 - k } else { k })
    }

    /// Runs one direction of one layer over `inputs`, taking the flags and attention from `tokens`.
    fn scan(
        &self,
        slot: usize,
        inputs: &[Vec<f64>],
        tokens: &[Token],
        initial: &State,
        padding: Padding,
        dropout: Dropout,
    ) -> Scan {
        let spec = &self.spec;
        let length = tokens.len();
        let mut outputs = vec![vec![0.0; spec.state_size()]; length];
        let (mut steps, mut entries) = (vec![None; length], vec![None; length]);
        let mut state = initial.clone();
        // Going backwards, the boundary before a token is crossed only on the way to the next real step.
        let mut previous_reset = false;
        for t in self.times(slot, length) {
            let token = &tokens[t];
            if !token.masked {
                let crosses_boundary = if self.is_reverse(slot) { previous_reset } else { token.reset };
                if crosses_boundary {
                    state = spec.zero_state();
                }
                previous_reset = token.reset;
                let factor = |column| if slot < spec.direction.count() { 1.0 } else { dropout(slot, t, column) };
                let dropout: Vec<_> = (0..inputs[t].len()).map(factor).collect();
                let start = Start { input: multiply(&inputs[t], &dropout), attention: token.attention, state };
                let step = self.cell(slot).step(&self.slots[slot], &start.input, start.attention, &start.state);
                entries[t] = Some(Entry { start, dropout, reset: crosses_boundary });
                state = step.state.clone();
                steps[t] = Some(step);
            }
            if !token.masked || padding == Padding::Hold {
                outputs[t] = state.hidden.clone();
            }
        }
        Scan { outputs, state, steps, entries }
    }

    /// Joins the outputs of the directions, position by position.
    fn merge(&self, outputs: &[Vec<Vec<f64>>]) -> Vec<Vec<f64>> {
        let at = |t: usize| match self.spec.direction {
            Direction::Forward | Direction::Reverse => outputs[0][t].clone(),
            Direction::Concat => [&outputs[0][t][..], &outputs[1][t][..]].concat(),
            Direction::Sum => add(&outputs[0][t], &outputs[1][t]),
        };
        (0..outputs[0].len()).map(at).collect()
    }
}

/// One slot's share of a [`Trace`].
struct Scan {
    outputs: Vec<Vec<f64>>,
    state: State,
    steps: Vec<Option<Step>>,
    entries: Vec<Option<Entry>>,
}
