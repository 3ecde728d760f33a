//! Paddle's `lstm` operator and its gradient.

use recurra::paddle::{Attributes, Inputs, Lstm, Outputs};
use recurra::{Batch, Convention, Gradients, Rnn, Role, Spec, Tape, Weights, Workspace};
use recurra_reference::golden::{System, Tensor};

use super::step::{TOLERANCE, largest};
use crate::support::{assert_close, assert_refused, assert_same_bits, noise};

#[test]
#[cfg_attr(target_family = "wasm", ignore = "it reads files")]
fn golden() {
    for case in System::Paddle.cases() {
        let attributes = Attributes {
            use_peepholes: case.flag("use_peepholes"),
            is_reverse: case.flag("is_reverse"),
            is_test: false,
            gate_activation: case.attribute("gate_activation"),
            cell_activation: case.attribute("cell_activation"),
            candidate_activation: case.attribute("candidate_activation"),
        };
        let (values, indices) = (|name| case.tensor(name).to_f32(), |name| case.tensor(name).to_indices());
        let new =
            |attributes| Lstm::new(case.spec().hidden_size, &attributes, &values("weight"), &values("bias")).unwrap();
        let (input, lod, [h0, c0]) =
            (values("input"), indices("lod"), ["h0", "c0"].map(|name| case.get(name).map(Tensor::to_f32)));
        let (inputs, workspace) =
            (Inputs { input: &input, lod: &lod, h0: h0.as_deref(), c0: c0.as_deref() }, &mut Workspace::new());
        let check = |found: &[f32], name: &str, tolerance: f64| {
            let expected = &case.tensor(name).values;
            assert_close(found, expected, tolerance * largest(expected), format_args!("{}'s {name}", case.name));
        };

        let ours = new(attributes).forward(&inputs, workspace).unwrap();
        let theirs = Outputs {
            hidden: values("hidden"),
            cell: values("cell"),
            batch_gate: values("batch_gate"),
            batch_cell_pre_act: values("batch_cell_pre_act"),
            batch_starts: indices("batch_starts"),
            batch_rows: indices("batch_rows"),
            batch_order: indices("batch_order"),
        };
        // Tight enough to tell Paddle's sigmoid, which peaks at 0.9999977, from the true one.
        check(&ours.hidden, "hidden", 1.5e-6);
        check(&ours.cell, "cell", 1.5e-6);
        check(&ours.batch_gate, "batch_gate", 1.5e-6);
        check(&ours.batch_cell_pre_act, "batch_cell_pre_act", 1.5e-6);
        let lists =
            |outputs: &Outputs| [&outputs.batch_starts, &outputs.batch_rows, &outputs.batch_order].map(Vec::clone);
        assert_eq!(lists(&ours), lists(&theirs), "{}", case.name);

        let tested = new(Attributes { is_test: true, ..attributes }).forward(&inputs, workspace).unwrap();
        assert_eq!(tested, Outputs { hidden: ours.hidden.clone(), cell: ours.cell.clone(), ..Outputs::default() });

        for outputs in [ours, theirs] {
            // A new operator, so that nothing but the outputs can reach backward.
            let found = new(attributes).backward(&inputs, &outputs, &values("hidden_grad"), workspace).unwrap();
            check(&found.input, "input_grad", TOLERANCE);
            check(&found.bias, "bias_grad", TOLERANCE);
            for (found, name) in [(found.weight, "weight_grad"), (found.h0, "h0_grad"), (found.c0, "c0_grad")] {
                if case.get(name).is_some() {
                    check(&found, name, TOLERANCE);
                }
            }
        }
    }
}

/// The sizes at which Paddle itself is wrong (8 divides H; an empty sequence with a state), in several bands and ways.
#[test]
fn agrees_with_the_engine_in_any_batch_order() {
    const H: usize = 16;
    let lod: Vec<_> = (0..=250).map(|row| (0..row).map(|row| row % 7).sum()).collect();
    let (tokens, small) = (lod[250], |len| Vec::from_iter(noise(len).iter().map(|value| 0.3 * value)));
    let (input, state, weight, bias, dy) =
        (noise(tokens * 4 * H), small(250 * H), small(4 * H * H), small(7 * H), noise(tokens * H));
    let inputs = Inputs { input: &input, lod: &lod, h0: Some(&state), c0: Some(&state) };
    for threads in [1, 3] {
        let workspace = &mut Workspace::new().with_threads(threads);
        let mut lstm = Lstm::new(H, &Attributes::default(), &[0.0; 4 * H * H], &[0.0; 7 * H]).unwrap();
        lstm.repack(&weight, &bias).unwrap();
        let mut outputs = lstm.forward(&inputs, workspace).unwrap();
        // The first two rows are equally long, so Paddle may have had them either way round.
        outputs.batch_rows.swap(0, 1);
        outputs.batch_gate[..8 * H].rotate_left(4 * H);
        let found = lstm.backward(&inputs, &outputs, &dy, workspace).unwrap();

        let cell = recurra::Cell::lstm().with_peepholes().with_gate_activation(recurra::Activation::ClampedSigmoid);
        let weights = Weights::new(Convention::Paddle).with(Role::Recurrent, &weight).with(Role::Bias, &bias);
        let rnn = Rnn::new(&Spec::premultiplied(cell, H), &weights).unwrap().trainable().unwrap();
        let (batch, mut tape) = (Batch::concatenated(&input, &lod), Tape::new());
        rnn.forward(&batch).initial_hidden(&state).initial_cell(&state).record(&mut tape).run(workspace).unwrap();
        let (mut gradients, mut dx, mut dh) = (Gradients::zeros_like(&weights).unwrap(), input.clone(), state.clone());
        rnn.backward(&batch, &tape)
            .output(&dy)
            .input(&mut dx)
            .initial_hidden(&mut dh)
            .weights(&mut gradients)
            .run(workspace)
            .unwrap();

        assert_same_bits(&found.input, &dx, "the input");
        assert_same_bits(&found.h0, &dh, "h0");
        assert_same_bits(&found.weight, gradients.pieces(Role::Recurrent).next().unwrap(), "the weight");
        assert_eq!([&found.h0[..H], &found.c0[..H]], [[0.0; H]; 2], "the first sequence is empty");
    }
}

#[test]
fn refusals() {
    let new = |attributes, bias| Lstm::new(1, &attributes, &[0.1; 4], &vec![0.1; bias]);
    for name in ["", "sigmoid_v2", "Tanh"] {
        assert_refused(
            new(Attributes { cell_activation: name, ..Attributes::default() }, 7),
            &["cell_activation", name],
        );
    }
    assert_refused(new(Attributes::default(), 4), &["bias", "[1, 7]"]);

    let (mut lstm, workspace) = (new(Attributes::default(), 7).unwrap(), &mut Workspace::new());
    let inputs = Inputs { input: &[0.5; 12], lod: &[0, 1, 3], h0: None, c0: None };
    assert_refused(lstm.forward(&Inputs { lod: &[0, 4, 3], ..inputs }, workspace), &["offsets[2]"]);
    assert_refused(lstm.forward(&Inputs { c0: Some(&[0.0]), ..inputs }, workspace), &["initial cell state"]);

    let good = lstm.forward(&inputs, workspace).unwrap();
    assert_refused(lstm.backward(&inputs, &good, &[1.0; 2], workspace), &["gradient of the output"]);
    for (outputs, what) in [
        (Outputs { batch_rows: vec![1, 1, 2], ..good.clone() }, "batch_rows"),
        (Outputs { batch_rows: vec![1, 0, 3], ..good.clone() }, "batch_rows"),
        (Outputs { batch_gate: Vec::new(), ..good.clone() }, "batch_gate"),
        (Outputs { cell: vec![0.0; 4], ..good.clone() }, "cell"),
    ] {
        assert_refused(lstm.backward(&inputs, &outputs, &[1.0; 3], workspace), &[what]);
    }
    let mut testing = new(Attributes { is_test: true, ..Attributes::default() }, 7).unwrap();
    assert_refused(testing.backward(&inputs, &good, &[1.0; 3], workspace), &["is_test"]);
}
