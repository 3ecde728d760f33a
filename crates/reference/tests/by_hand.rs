//! Pins what no recorded system covers to values worked out from the equations.

use recurra_reference::{
    Activation, Cell, CellKind, Convention, Coupling, Direction, Network, Padding, Spec, State, Tensors, Token, Trace,
};

/// Runs a layer of one unit whose W and R are all `weight`, from h = `h0` and, in an LSTM, c = `c0`.
fn run(spec: Spec, weight: f64, [h0, c0]: [f64; 2], tokens: &[Token], padding: Padding) -> Trace {
    let matrix = vec![weight; spec.cell.kind.gates()];
    let tensors = Tensors { input: Some(matrix.clone()), recurrent: matrix, ..Tensors::default() };
    let initial = State { hidden: vec![h0], cell: vec![c0; spec.cell_size()] };
    Network::new(spec, Convention::Onnx, &[tensors]).run(tokens, &[initial], padding)
}

/// One step of an LSTM on x = 1.
fn lstm_step(cell: Cell, weight: f64, c0: f64) -> State {
    run(Spec::new(cell, 1, 1), weight, [0.0, c0], &[Token::new(&[1.0])], Padding::Zero).final_states.remove(0)
}

/// `h' = h + x` from h = 100, so that each output shows which tokens reached it. Returns the outputs and final h.
fn running_sum(direction: Direction, tokens: &[Token], padding: Padding) -> (Vec<f64>, f64) {
    let spec = Spec { direction, ..Spec::new(Cell::rnn(Activation::Identity), 1, 1) };
    let trace = run(spec, 1.0, [100.0, 0.0], tokens, padding);
    (trace.outputs.concat(), trace.final_states[0].hidden[0])
}

#[track_caller]
fn assert_near(found: f64, expected: f64) {
    assert!((found - expected).abs() < 1e-6, "expected {expected}, found {found}");
}

#[test]
fn activations() {
    for (activation, at_minus_one, at_two) in [
        (Activation::Affine { alpha: 2.0, beta: 0.5 }, -1.5, 4.5),
        (Activation::ThresholdedRelu { alpha: 2.0 }, 0.0, 2.0),
        (Activation::ScaledTanh { alpha: 2.0, beta: 0.5 }, -0.924234, 1.523188),
        (Activation::HardSigmoid { alpha: 0.3, beta: 0.5 }, 0.2, 1.0),
        (Activation::Elu { alpha: 2.0 }, -1.264241, 2.0),
        (Activation::Softsign, -0.5, 0.666667),
        (Activation::Softplus, 0.313262, 2.126928),
    ] {
        assert_near(activation.apply(-1.0), at_minus_one);
        assert_near(activation.apply(2.0), at_two);
        assert!(activation.apply(f64::NAN).is_nan());
    }
}

#[test]
fn clips() {
    let lstm = Cell::new(CellKind::Lstm);
    // ONNX Runtime's answer: c' = 5 reaches tanh unclipped.
    assert_near(lstm_step(Cell { gate_clip: Some(0.5), ..lstm }, 0.0, 10.0).hidden[0], 0.499955);
    // σ(0.5) tanh(0.5)
    assert_near(lstm_step(Cell { gate_clip: Some(0.5), ..lstm }, 1.0, 0.0).cell[0], 0.287649);
    // tanh(0.5) / 2
    assert_near(lstm_step(Cell { cell_clip: Some(0.5), ..lstm }, 0.0, 10.0).hidden[0], 0.231059);
}

#[test]
fn coupled_gates() {
    let coupled = |coupling| Cell { coupling: Some(coupling), ..Cell::new(CellKind::Lstm) };
    // 1 − σ(1) + σ(1) tanh(1), and σ(1) + (1 − σ(1)) tanh(1)
    assert_near(lstm_step(coupled(Coupling::ForgetFromInput), 1.0, 1.0).cell[0], 0.825711);
    assert_near(lstm_step(coupled(Coupling::InputFromForget), 1.0, 1.0).cell[0], 0.935883);
}

#[test]
fn masks() {
    let tokens = [Token::padding(), Token::new(&[1.0]), Token::padding(), Token::new(&[2.0]), Token::padding()];
    let outputs = |direction, padding| running_sum(direction, &tokens, padding).0;
    assert_eq!(outputs(Direction::Forward, Padding::Zero), [0.0, 101.0, 0.0, 103.0, 0.0]);
    assert_eq!(outputs(Direction::Forward, Padding::Hold), [100.0, 101.0, 101.0, 103.0, 103.0]);
    assert_eq!(outputs(Direction::Reverse, Padding::Zero), [0.0, 103.0, 0.0, 102.0, 0.0]);
    assert_eq!(outputs(Direction::Reverse, Padding::Hold), [103.0, 103.0, 102.0, 102.0, 100.0]);
}

#[test]
fn resets() {
    let reset = |token| Token { reset: true, ..token };
    let tokens = [reset(Token::new(&[1.0])), reset(Token::padding()), Token::new(&[2.0]), reset(Token::new(&[4.0]))];
    assert_eq!(running_sum(Direction::Forward, &tokens, Padding::Zero), (vec![1.0, 0.0, 3.0, 4.0], 4.0));
    assert_eq!(running_sum(Direction::Reverse, &tokens, Padding::Zero), (vec![3.0, 0.0, 2.0, 104.0], 3.0));
}
