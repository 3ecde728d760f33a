//! Faults in other libraries' gradients, each as a small case with its answer from f64.

use recurra::{Activation, Batch, Cell, Convention, Rnn, Spec, Tape, Weights, Workspace};

use crate::support::{assert_close, assert_same_bits, isas, noise, seeded};

/// The gradients of the input and of any attention of a stack of size 1, with `W` and `R` all ones.
fn unit_gradients(cell: Cell, batch: &Batch, dy: &[f32], expected: [&[f64]; 2]) {
    let (spec, ones) = (Spec::new(cell, 1, 1), vec![1.0; cell.kind().gates()]);
    let weights =
        Weights::new(Convention::OneDnn).with(recurra::Role::Input, &ones).with(recurra::Role::Recurrent, &ones);
    for isa in isas() {
        let rnn = Rnn::with_options(&spec, &weights, isa).unwrap().trainable().unwrap();
        let (mut tape, workspace, [mut dx, mut ds]) =
            (Tape::new(), &mut Workspace::new(), expected.map(|values| vec![f32::NAN; values.len()]));
        rnn.forward(batch).record(&mut tape).run(workspace).unwrap();
        let backward = rnn.backward(batch, &tape).output(dy).input(&mut dx);
        if ds.is_empty() { backward } else { backward.attention(&mut ds) }.run(workspace).unwrap();
        assert_close(&[dx, ds].concat(), &expected.concat(), 1e-6, isa);
    }
}

const TANH: Cell = Cell::rnn(Activation::Tanh);

#[test]
fn there_is_a_gradient_without_dropout() {
    unit_gradients(TANH, &Batch::time_major(&[1.0], 1, 1), &[1.0], [&[0.419974], &[]]);
}

#[test]
fn no_gradient_crosses_a_reset() {
    let batch = Batch::time_major(&[1.0, 1.0], 2, 1).with_resets(&[false, true]);
    unit_gradients(TANH, &batch, &[0.0, 1.0], [&[0.0, 0.419974], &[]]);
}

#[test]
fn padding_gives_nothing_whatever_it_holds() {
    let batch = Batch::time_major(&[1.0, f32::NAN], 2, 1).with_lengths(&[1]);
    unit_gradients(TANH, &batch, &[1.0, f32::INFINITY], [&[0.419974, 0.0], &[]]);
}

/// With z = σ(1), n = tanh(1) and s = 1/2: `h' = (1 - z/2) n`, so `ds = n z`. oneDNN has `n z² (1 - z)`.
#[test]
fn augru_has_its_true_derivative() {
    for cell in [Cell::augru(), Cell::augru_lbr()] {
        unit_gradients(
            cell,
            &Batch::time_major(&[1.0], 1, 1).with_attention(&[0.5]),
            &[1.0],
            [&[0.191592], &[0.556770]],
        );
    }
}

#[test]
fn saturated_gates_give_zeros_and_not_nan() {
    for x in [100.0, 1e30, -100.0, -1e30] {
        unit_gradients(Cell::lstm(), &Batch::time_major(&[x], 1, 1), &[1.0], [&[0.0], &[]]);
    }
}

/// A record's last block is read as a whole vector, which reaches into the next row's.
#[test]
fn a_row_of_nan_spares_its_neighbours() {
    for &(name, cell) in Cell::NAMED.iter().filter(|(_, cell)| !cell.kind().has_attention()) {
        let rnn = seeded(Spec::new(cell, 1, 3).with_layers(2)).trainable().unwrap();
        let gradient = |middle: f32| {
            let (input, mut dx, mut tape, workspace) =
                ([0.5, middle, -0.5].repeat(2), [0.0; 6], Tape::new(), &mut Workspace::new());
            let batch = Batch::time_major(&input, 2, 3);
            rnn.forward(&batch).record(&mut tape).run(workspace).unwrap();
            rnn.backward(&batch, &tape).output(&noise(18)).input(&mut dx).run(workspace).unwrap();
            [dx[0], dx[2], dx[3], dx[5]]
        };
        assert_same_bits(&gradient(f32::NAN), &gradient(1.0), name);
    }
}

/// A subnormal operand is what makes some CPUs crawl.
#[cfg(target_arch = "x86_64")]
#[test]
fn a_vanishing_gradient_skips_the_subnormal_range() {
    let rnn = seeded(Spec::new(Cell::gru_lbr(), 1, 4)).trainable().unwrap();
    let (input, mut dx, mut tape, workspace) = (noise(2000), vec![f32::NAN; 2000], Tape::new(), &mut Workspace::new());
    let batch = Batch::time_major(&input, 2000, 1);
    rnn.forward(&batch).record(&mut tape).run(workspace).unwrap();
    rnn.backward(&batch, &tape).final_hidden(&[1.0; 4]).input(&mut dx).run(workspace).unwrap();
    assert!(dx[0] == 0.0 && dx.iter().any(|value| (1e-38..1e-35).contains(&value.abs())));
    assert!(!dx.iter().any(|value| value.is_subnormal()));
}
