//! Checks the reference's backward pass against central differences of its forward pass.

use fastrand::Rng;
use recurra_reference::{
    Activation, Cell, CellKind, Convention, Coupling, Direction, Network, Padding, Spec, Stacking, State, Tensors,
    Token, Trace,
};

const KINDS: [CellKind; 6] =
    [CellKind::Rnn, CellKind::Lstm, CellKind::Gru, CellKind::GruLbr, CellKind::Augru, CellKind::AugruLbr];

#[test]
fn every_activation_in_every_cell() {
    for (kind, activation) in
        KINDS.into_iter().flat_map(|kind| Activation::SAMPLES.map(|activation| (kind, activation)))
    {
        let cell = Cell::new(kind);
        check(Spec::new(Cell { gate_activation: activation, ..cell }, 2, 3), Padding::Zero);
        check(Spec::new(Cell { candidate_activation: activation, gate_clip: Some(0.8), ..cell }, 2, 3), Padding::Zero);
        check(Spec::new(Cell { cell_activation: activation, ..cell }, 2, 3), Padding::Zero);
    }
}

#[test]
fn every_mix_of_lstm_options() {
    for coupling in [None, Some(Coupling::ForgetFromInput), Some(Coupling::InputFromForget)] {
        for options in 0..16 {
            let [peepholes, gate_clip, cell_clip, projection] = [1, 2, 4, 8].map(|bit| options & bit != 0);
            let (gate_clip, cell_clip) = (gate_clip.then_some(0.6), cell_clip.then_some(0.2));
            let cell = Cell { peepholes, gate_clip, cell_clip, coupling, ..Cell::new(CellKind::Lstm) };
            check(Spec { projection: projection.then_some(2), ..Spec::new(cell, 2, 3) }, Padding::Zero);
        }
    }
}

#[test]
fn every_stack() {
    for kind in KINDS {
        for direction in [Direction::Forward, Direction::Reverse, Direction::Concat, Direction::Sum] {
            for stacking in [Stacking::Merged, Stacking::Independent] {
                for (input_size, padding) in [(Some(3), Padding::Zero), (None, Padding::Hold)] {
                    check(
                        Spec { input_size, layers: 2, direction, stacking, ..Spec::new(Cell::new(kind), 0, 2) },
                        padding,
                    );
                }
            }
        }
    }
}

/// All that a run depends on.
#[derive(Clone)]
struct Point {
    tensors: Vec<Tensors>,
    tokens: Vec<Token>,
    initial: Vec<State>,
}

impl Point {
    fn map(&self, mut change: impl FnMut(f64) -> f64) -> Self {
        let mut point = self.clone();
        point.tensors = self.tensors.iter().map(|tensors| tensors.map(&mut change)).collect();
        let tokens = point.tokens.iter_mut().flat_map(|token| token.input.iter_mut().chain([&mut token.attention]));
        let states = point.initial.iter_mut().flat_map(|state| state.hidden.iter_mut().chain(&mut state.cell));
        tokens.chain(states).for_each(|value| *value = change(*value));
        point
    }

    fn run(&self, spec: Spec, padding: Padding) -> (Network, Trace) {
        let network = Network::new(spec, Convention::OneDnn, &self.tensors);
        let dropout =
            |slot: usize, t: usize, column: usize| if (slot + t + column).is_multiple_of(3) { 0.0 } else { 1.5 };
        let trace = network.run_with_dropout(&self.tokens, &self.initial, padding, &dropout);
        (network, trace)
    }
}

/// A sequence with padding at both ends and inside, a reset, and dropout, and a loss that is linear in its results.
fn check(spec: Spec, padding: Padding) {
    let rng = &mut Rng::with_seed(1);
    let (hidden, outputs) = (spec.hidden_size, spec.cell.kind.gates() * spec.hidden_size);
    let tensors = |slot: usize| Tensors {
        input: spec.layer_input_size(slot / spec.direction.count()).map(|inputs| vec![0.0; inputs * outputs]),
        recurrent: vec![0.0; spec.state_size() * outputs],
        bias: Some(vec![0.0; outputs + if spec.cell.kind.is_linear_before_reset() { hidden } else { 0 }]),
        recurrent_bias: None,
        peephole: spec.cell.peepholes.then(|| vec![0.0; 3 * hidden]),
        projection: spec.projection.map(|size| vec![0.0; size * hidden]),
    };
    let token = |mark| Token { masked: mark == '.', reset: mark == 'r', ..Token::new(&vec![0.0; spec.token_size()]) };
    let (tokens, initial) = (".xx.rx.".chars().map(token).collect(), vec![spec.zero_state(); spec.slots()]);
    let point =
        Point { tensors: (0..spec.slots()).map(tensors).collect(), tokens, initial }.map(|_| 1.4 * rng.f64() - 0.7);

    let dfinal = point.map(|_| rng.f64() - 0.5).initial;
    let doutputs: Vec<Vec<_>> =
        point.tokens.iter().map(|_| (0..spec.output_size()).map(|_| rng.f64() - 0.5).collect()).collect();
    let loss = |point: Point| {
        let flat = |outputs: &[Vec<f64>], states: &[State]| {
            let states = states.iter().flat_map(|state| state.hidden.iter().chain(&state.cell));
            outputs.iter().flatten().chain(states).copied().collect::<Vec<_>>()
        };
        let (_, trace) = point.run(spec, padding);
        flat(&trace.outputs, &trace.final_states)
            .iter()
            .zip(flat(&doutputs, &dfinal))
            .map(|(y, dy)| y * dy)
            .sum::<f64>()
    };

    let (network, trace) = point.run(spec, padding);
    let gradients = network.backward(&trace, &doutputs, &dfinal);
    let tokens = gradients
        .inputs
        .iter()
        .zip(gradients.attention)
        .map(|(input, attention)| Token { attention, ..Token::new(input) });
    let mut index = 0;
    Point { tokens: tokens.collect(), tensors: gradients.tensors, initial: gradients.initial_states }.map(|found| {
        const STEP: f64 = 1e-6;
        let moved = |by: f64| {
            let mut numbers = 0..;
            loss(point.map(|value| if numbers.next() == Some(index) { value + by } else { value }))
        };
        let expected = (moved(STEP) - moved(-STEP)) / (2.0 * STEP);
        assert!((found - expected).abs() < 1e-8, "value {index} has slope {expected}, not {found}, in {spec:?}");
        index += 1;
        found
    });
}
