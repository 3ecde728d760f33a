//! What recording and backward refuse.

use recurra::{Batch, Cell, Convention, Gradients, Rnn, Role, Spec, Tape, Workspace};

use crate::support::{assert_refused, noise, seeded};

fn gru() -> Rnn {
    seeded(Spec::new(Cell::gru(), 2, 3)).trainable().unwrap()
}

fn recorded(rnn: &Rnn, batch: &Batch) -> Tape<'static> {
    let mut tape = Tape::new();
    rnn.forward(batch).record(&mut tape).run(&mut Workspace::new()).unwrap();
    tape
}

#[test]
fn options_of_a_recording() {
    let (rnn, input, workspace) = (gru(), noise(24), &mut Workspace::new());
    let batch = Batch::time_major(&input, 4, 3);
    let mut tape = recorded(&rnn, &batch);
    let plain = seeded(*rnn.spec());
    assert_refused(plain.forward(&batch).record(&mut tape).run(workspace), &["training", "trainable"]);
    assert_refused(plain.training_size(4, 3, 1, None), &["trainable"]);
    // A failed recording must not leave the one before it to be taken backward.
    assert_refused(rnn.backward(&batch, &tape).run(workspace), &["the tape", "none"]);

    for probability in [-0.1, 1.1, f32::NAN] {
        assert_refused(
            rnn.forward(&batch).record(&mut tape).dropout(probability, 0).run(workspace),
            &["dropout", "0 to 1"],
        );
    }
    assert_refused(rnn.forward(&batch).record(&mut tape).checkpoint_every(0).run(workspace), &["checkpoints"]);
    assert_refused(rnn.training_size(4, 3, 1, Some(0)), &["checkpoints"]);
    assert_refused(rnn.training_size(usize::MAX, usize::MAX, usize::MAX, Some(usize::MAX)), &["memory"]);

    let (mut small, mut output) = (vec![0; rnn.training_size(4, 3, 1, None).unwrap().tape - 1], [7.0; 36]);
    let refusal = rnn.forward(&batch).output(&mut output).record(&mut Tape::borrowed(&mut small)).run(workspace);
    assert_refused(refusal, &["the tape", "at least"]);
    assert_eq!(output, [7.0; 36]);
}

#[test]
fn a_tape_of_another_stack() {
    let (mut rnn, input, workspace) = (gru(), noise(24), &mut Workspace::new());
    let batch = Batch::time_major(&input, 4, 3);
    let (tape, clone) = (recorded(&rnn, &batch), rnn.clone());
    assert_refused(rnn.backward(&batch, &Tape::new()).run(workspace), &["the tape", "none"]);
    for other in [gru(), seeded(*rnn.spec()), seeded(Spec::new(Cell::lstm(), 2, 30)).trainable().unwrap()] {
        assert_refused(other.backward(&batch, &tape).run(workspace), &["the tape", "another stack"]);
    }
    rnn.repack(&rnn.weights(Convention::Onnx).unwrap()).unwrap();
    assert_refused(rnn.backward(&batch, &tape).run(workspace), &["the tape", "repacked"]);
    clone.backward(&batch, &tape).run(workspace).unwrap();
}

#[test]
fn a_tape_of_another_batch() {
    let (rnn, input, mut dx) = (gru(), noise(32), [7.0; 32]);
    let (batch, flags) =
        (Batch::time_major(&input, 4, 4), |at: usize| Vec::from_iter((0..16).map(|token| token != at)));
    let mut refused = |recording: Batch, other: Batch, words: &[&str]| {
        let (tape, workspace) = (recorded(&rnn, &recording), &mut Workspace::new());
        assert_refused(rnn.backward(&other, &tape).input(&mut dx).run(workspace), words);
        rnn.backward(&recording, &tape).run(workspace).unwrap();
    };
    refused(batch, Batch::time_major(&input, 2, 8), &["the batch", "4 steps and 4 rows", "2 steps and 8 rows"]);
    refused(batch, Batch::batch_first(&input, 4, 4), &["the batch", "layout"]);
    refused(batch.with_lengths(&[4, 3, 2, 1]), batch.with_lengths(&[4, 3, 1, 2]), &["lengths"]);
    refused(batch.with_mask(&flags(1)), batch.with_mask(&flags(5)), &["masks"]);
    refused(batch.with_resets(&flags(1)), batch.with_resets(&flags(5)), &["resets"]);
    refused(batch, batch.with_state_rows(&[1, 0, 2, 3]), &["state rows"]);
    for at in 0..24 {
        let (mut changed, mut swapped) = (input.clone(), input.clone());
        changed[at] = changed[at].next_up();
        swapped.swap(at, at + 8);
        for other in [&changed, &swapped].map(|input| Batch::time_major(input, 4, 4)) {
            refused(batch, other, &["other values"]);
            refused(batch.with_lengths(&[4, 4, 4, 3]), other.with_lengths(&[4, 4, 4, 3]), &["other values"]);
        }
    }
    assert_eq!(dx, [7.0; 32]);
}

#[test]
fn gradients_of_the_wrong_size_or_kind() {
    let (rnn, input, workspace) = (gru(), noise(24), &mut Workspace::new());
    let batch = Batch::time_major(&input, 4, 3);
    let tape = recorded(&rnn, &batch);
    let values = &mut [0.0; 40];
    macro_rules! refused {
        ($($method:ident($($argument:expr),*)).*, $words:expr) => {
            assert_refused(rnn.backward(&batch, &tape)$(.$method($($argument),*))*.run(workspace), &$words)
        };
    }
    refused!(output(values), ["gradient of the output", "[4, 3, 3]"]);
    refused!(output_strides(1, 1), ["gradient of the output", "none"]);
    refused!(input(values), ["gradient of the input", "[4, 3, 2]"]);
    refused!(input(values).input_strides(6, 1), ["gradient of the input", "apart"]);
    refused!(final_hidden(values), ["gradient of the final hidden state", "[1, 3, 3]"]);
    refused!(initial_hidden(values), ["gradient of the initial hidden state", "[1, 3, 3]"]);
    refused!(final_cell(values), ["cell state", "not an LSTM"]);
    refused!(attention(&mut values[..12]), ["attention", "not an AUGRU"]);
    refused!(
        weights(&mut Gradients::new(Convention::Onnx).with(Role::Input, values)),
        ["gradient of the input weights", "[9, 2]"]
    );
    refused!(
        weights(&mut Gradients::new(Convention::Onnx).with(Role::Peephole, values)),
        ["peephole", "no such tensor"]
    );
    refused!(weights(&mut Gradients::new(Convention::PyTorch)), ["PyTorch has no layout"]);
    assert_refused(rnn.backward(&batch, &tape).run(&mut Workspace::borrowed(&mut [0; 100])), &["the workspace"]);
}

#[test]
fn a_buffer_that_was_negated_or_rescaled() {
    // Backward reads premultiplied input only from a checkpoint.
    for (spec, every) in [(Spec::new(Cell::gru(), 3, 2), None), (Spec::premultiplied(Cell::gru(), 1), Some(5))] {
        let (rnn, input, workspace) = (seeded(spec).trainable().unwrap(), noise(32 * 32 * 3), &mut Workspace::new());
        let (batch, mut tape) = (Batch::time_major(&input, 32, 32), Tape::new());
        let recording =
            every.into_iter().fold(rnn.forward(&batch).record(&mut tape), |call, steps| call.checkpoint_every(steps));
        recording.run(workspace).unwrap();
        for factor in [-1.0, 2.0, 65536.0, 0.0] {
            let other = Vec::from_iter(input.iter().map(|value| factor * value));
            assert_refused(rnn.backward(&Batch::time_major(&other, 32, 32), &tape).run(workspace), &["other values"]);
        }
    }
}

#[test]
fn more_tokens_than_can_be_counted() {
    let batch = Batch::time_major(&[0.0; 2], usize::MAX / 2 + 1, 2).with_strides(0, 0);
    assert_refused(gru().forward(&batch).record(&mut Tape::new()).run(&mut Workspace::new()), &["memory"]);
}
