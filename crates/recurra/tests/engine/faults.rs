//! Faults that users have met in other libraries, each as a small case with its answer from f64.

use recurra::{
    Activation, Batch, Cell, Convention, Coupling, Direction, Isa, Padding, Rnn, Role, Spec, State, Stream, Weights,
    Workspace,
};

use crate::support::{assert_close, assert_same_bits, isas, noise};

/// A stack of size 1, with `W` and `R` all `weight`, and `extra` tensors.
fn unit_with(isa: Isa, spec: Spec, weight: f32, convention: Convention, extra: &[(Role, &[f32])]) -> Rnn {
    let matrix = vec![weight; spec.cell().kind().gates()];
    let weights = Weights::new(convention).with(Role::Input, &matrix).with(Role::Recurrent, &matrix);
    Rnn::with_options(&spec, &extra.iter().fold(weights, |weights, &(role, values)| weights.with(role, values)), isa)
        .unwrap()
}

fn unit(isa: Isa, cell: Cell) -> Rnn {
    unit_with(isa, Spec::new(cell, 1, 1), 1.0, Convention::OneDnn, &[])
}

/// An LSTM's `[h, c]` after one step.
fn step(rnn: &Rnn, x: f32, c0: f32) -> [f32; 2] {
    let mut state = State::from_parts(rnn.spec(), 1, vec![0.0], vec![c0]).unwrap();
    rnn.forward(&Batch::time_major(&[x], 1, 1)).state(&mut state).run(&mut Workspace::new()).unwrap();
    [state.hidden()[0], state.cell()[0]]
}

#[track_caller]
fn check(found: &[f32], expected: &[f64], isa: Isa) {
    assert_close(found, expected, 1e-6, isa);
}

const TANH: Cell = Cell::rnn(Activation::Tanh);

#[test]
fn no_option_is_dropped() {
    for isa in isas() {
        let hard = Cell::lstm().with_gate_activation(Activation::HardSigmoid { alpha: 0.2, beta: 0.5 });
        check(&step(&unit(isa, hard), 1.0, 0.0)[..1], &[0.341432], isa);
        let coupled = Cell::lstm().with_coupling(Coupling::ForgetFromInput);
        check(&step(&unit(isa, coupled), 1.0, 1.0)[1..], &[0.825711], isa);

        let spec = Spec::new(Cell::lstm().with_peepholes(), 1, 1);
        let peeping = unit_with(isa, spec, 1.0, Convention::Onnx, &[(Role::Peephole, &[1.0; 3])]);
        check(&step(&peeping, 1.0, 1.0)[..1], &[0.847947], isa);
        let spec = Spec::new(Cell::lstm(), 1, 1).with_projection(1);
        let projecting = unit_with(isa, spec, 1.0, Convention::PyTorch, &[(Role::Projection, &[2.0])]);
        check(&step(&projecting, 1.0, 0.0)[..1], &[0.739213], isa);
    }
}

#[test]
fn the_gate_clip_spares_the_cell_state() {
    for isa in isas() {
        let rnn = unit_with(isa, Spec::new(Cell::lstm().with_gate_clip(0.5), 1, 1), 0.0, Convention::Onnx, &[]);
        check(&step(&rnn, 1.0, 10.0)[..1], &[0.499955], isa);
    }
}

#[test]
fn an_empty_row_keeps_its_state() {
    for isa in isas() {
        let (rnn, mut output, mut last) = (unit(isa, TANH), [f32::NAN; 6], [f32::NAN; 2]);
        let batch = Batch::batch_first(&[1.0; 6], 2, 3).with_lengths(&[0, 3]);
        let forward = rnn.forward(&batch).initial_hidden(&[0.5; 2]).output(&mut output).final_hidden(&mut last);
        forward.run(&mut Workspace::new()).unwrap();
        assert_eq!((&output[..3], last), (&[0.0; 3][..], [0.5, output[5]]));
    }
}

#[test]
fn padding_is_written() {
    for isa in isas() {
        for (padding, last) in [(Padding::Zero, 0.0), (Padding::Hold, 0.942681)] {
            let (batch, mut output) = (Batch::time_major(&[1.0; 3], 3, 1).with_lengths(&[2]), [f32::NAN; 3]);
            unit(isa, TANH).forward(&batch).padding(padding).output(&mut output).run(&mut Workspace::new()).unwrap();
            check(&output, &[0.761594, 0.942681, last], isa);
        }
    }
}

#[test]
fn reverse_starts_at_the_last_real_token() {
    for isa in isas() {
        let rnn = unit_with(isa, Spec::new(TANH, 1, 1).with_direction(Direction::Reverse), 1.0, Convention::Onnx, &[]);
        let (output, _) = rnn.run(&Batch::time_major(&[1.0, 2.0, f32::NAN], 3, 1).with_lengths(&[2])).unwrap();
        check(&output, &[0.961396, 0.964028, 0.0], isa);
    }
}

#[test]
fn the_two_grus_differ() {
    for isa in isas() {
        for (cell, expected) in [(Cell::gru_lbr(), 0.231059), (Cell::gru(), 0.380797)] {
            let bias = [0.0, 0.0, 0.0, 0.0, 0.0, 1.0];
            let rnn = unit_with(isa, Spec::new(cell, 1, 1), 0.0, Convention::Onnx, &[(Role::Bias, &bias)]);
            check(&rnn.run(&Batch::time_major(&[1.0], 1, 1)).unwrap().0, &[expected], isa);
        }
    }
}

#[test]
fn state_survives_between_calls() {
    for isa in isas() {
        let (mut stream, mut output) = (Stream::new(&unit(isa, Cell::gru()), 1).unwrap(), [0.0]);
        for expected in [0.204824, 0.346753] {
            stream.process(&[1.0], &mut output).unwrap();
            check(&output, &[expected], isa);
        }
    }
}

#[test]
fn activations_do_not_overflow() {
    for isa in isas() {
        for (x, expected) in [(100.0, 0.761594), (1e30, 0.761594), (-100.0, 0.0), (-1e30, 0.0)] {
            check(&step(&unit(isa, Cell::lstm()), x, 0.0)[..1], &[expected], isa);
        }
    }
}

#[test]
fn a_reset_starts_afresh() {
    for isa in isas() {
        let (output, _) = unit(isa, TANH).run(&Batch::time_major(&[1.0; 2], 2, 1).with_resets(&[false, true])).unwrap();
        check(&output, &[0.761594; 2], isa);
    }
}

fn scaled(isa: Isa, spec: Spec) -> Rnn {
    let (mut rng, scale) = (fastrand::Rng::with_seed(1), (spec.hidden_size() as f32).sqrt().recip());
    let weights = Weights::from_fn(&spec, Convention::PyTorch, || (2.0 * rng.f32() - 1.0) * scale).unwrap();
    Rnn::with_options(&spec, &weights, isa).unwrap()
}

#[test]
fn batching_changes_no_bit() {
    let input = noise(100 * 100 * 22);
    for isa in isas() {
        let rnn = scaled(isa, Spec::new(Cell::gru_lbr(), 22, 512));
        let (whole, _) = rnn.run(&Batch::batch_first(&input, 100, 100)).unwrap();
        for (row, (input, whole)) in input.chunks(100 * 22).zip(whole.chunks(100 * 512)).enumerate() {
            assert_same_bits(
                &rnn.run(&Batch::time_major(input, 100, 1)).unwrap().0,
                whole,
                format!("row {row} on {isa}"),
            );
        }
        let (mut stream, mut output) = (Stream::new(&rnn, 100).unwrap(), vec![0.0; 100 * 512]);
        for t in 0..100 {
            let step = Batch::time_major(&input[t * 22..], 1, 100).with_strides(0, 100 * 22);
            stream.process_batch(&step, &mut output).unwrap();
            let expected: Vec<_> = whole.chunks(512).skip(t).step_by(100).flatten().copied().collect();
            assert_same_bits(&output, &expected, format!("step {t} on {isa}"));
        }
    }
}

#[test]
fn threads_do_not_race() {
    for isa in isas() {
        for (rows, direction) in [(3, Direction::Forward), (40, Direction::Concat), (40, Direction::Sum)] {
            let rnn = scaled(isa, Spec::new(Cell::lstm(), 400, 67).with_direction(direction));
            let input = noise(30 * rows * 400);
            let batch = Batch::time_major(&input, 30, rows);
            let (expected, _) = rnn.run(&batch).unwrap();
            for threads in [1, 2, 3, 8] {
                let mut workspace = Workspace::new().with_threads(threads);
                for _ in 0..10 {
                    let mut output = vec![f32::NAN; expected.len()];
                    rnn.forward(&batch).output(&mut output).run(&mut workspace).unwrap();
                    assert_same_bits(&output, &expected, format!("{rows} rows, {threads} threads on {isa}"));
                }
            }
        }
    }
}

#[test]
fn the_callers_floating_point_mode_is_untouched() {
    for isa in isas() {
        step(&unit(isa, Cell::lstm()), 1e-39, 1e-39);
        assert!((std::hint::black_box(f32::MIN_POSITIVE) / std::hint::black_box(2.0)).is_subnormal());
    }
}
