//! The gradients that real systems recorded, replayed with each system's own arrays.

use recurra::{Batch, Convention, Gradients, Packing, Role, Tape, Workspace};
use recurra_reference::golden::{Case, System, Tensor};

use super::step::{TOLERANCE, largest, trainable};
use crate::support::{Model, assert_close, isas};

#[test]
fn onednn() {
    let mut cases = System::OneDnn.cases();
    cases.retain(|case| case.get("diff_dst_layer").is_some());
    // All in f32 but the two AUGRUs, whose gradients oneDNN gets wrong.
    assert_eq!(cases.len(), 27);
    for case in cases {
        let input = case.tensor("src_layer");
        let x = input.to_f32();
        let arrays = Arrays {
            output: case.tensor("diff_dst_layer").to_f32(),
            input: case.tensor("diff_src_layer").values.clone(),
        };
        let states = ["src_iter", "src_iter_c", "diff_dst_iter", "diff_dst_iter_c", "diff_src_iter", "diff_src_iter_c"];
        replay(&case, Convention::OneDnn, &Batch::time_major(&x, input.shape[0], input.shape[1]), &arrays, states);
    }
}

#[test]
fn pytorch() {
    let states = ["h_0", "c_0", "grad_h_n", "grad_c_n", "grad_h_0", "grad_c_0"];
    for case in System::PyTorch.cases() {
        let (input, output, gradient) = (case.tensor("input"), case.tensor("grad_output"), case.tensor("grad_input"));
        let (x, lengths) = (input.to_f32(), case.get("lengths").map(Tensor::to_indices));
        let layout = if case.flag("batch_first") { Batch::batch_first } else { Batch::time_major };
        let batch = lengths
            .iter()
            .fold(layout(&x, input.shape[0], input.shape[1]), |batch, lengths| batch.with_lengths(lengths));
        replay(
            &case,
            Convention::PyTorch,
            &batch,
            &Arrays { output: output.to_f32(), input: gradient.values.clone() },
            states,
        );

        let Some(batch_sizes) = case.get("batch_sizes").map(Tensor::to_indices) else { continue };
        let (x, sorted) = (case.tensor("packed_input").to_f32(), case.tensor("sorted_indices").to_indices());
        let pack = |padded: &Tensor| {
            let tokens = batch_sizes
                .iter()
                .enumerate()
                .flat_map(|(t, &size)| sorted[..size].iter().map(move |row| t * input.shape[1] + row));
            Tensor {
                shape: Vec::new(),
                values: tokens.flat_map(|token| padded.row(token)).copied().collect(),
                dtype: padded.dtype.clone(),
            }
        };
        let (packing, arrays) = (
            Packing::new(&batch_sizes).unwrap(),
            Arrays { output: pack(output).to_f32(), input: pack(gradient).values },
        );
        replay(&case, Convention::PyTorch, &Batch::packed(&x, &packing).with_state_rows(&sorted), &arrays, states);
    }
}

/// The gradients of a case's sequences.
struct Arrays {
    output: Vec<f32>,
    input: Vec<f64>,
}

/// `states` names the initial `h` and `c`, the gradients of the final ones, and those of the initial ones.
fn replay(case: &Case, convention: Convention, batch: &Batch, arrays: &Arrays, states: [&str; 6]) {
    let model = Model { spec: case.spec(), convention, tensors: case.weights(0) };
    let [h0, c0, dh_n, dc_n, ..] = states.map(|name| case.get(name).map(Tensor::to_f32));
    for isa in isas() {
        let (rnn, mut tape, workspace) = (trainable(&model, isa), Tape::new(), &mut Workspace::new());
        let forward = h0.iter().fold(rnn.forward(batch), |call, h0| call.initial_hidden(h0));
        c0.iter().fold(forward, |call, c0| call.initial_cell(c0)).record(&mut tape).run(workspace).unwrap();

        let (mut gradients, mut dx) =
            (Gradients::zeros_like(&model.weights()).unwrap(), vec![f32::NAN; arrays.input.len()]);
        let [mut dh_0, mut dc_0] = [&h0, &c0].map(|state| state.clone());
        let mut backward = rnn.backward(batch, &tape).output(&arrays.output).input(&mut dx).weights(&mut gradients);
        backward = dh_n.iter().fold(backward, |call, gradient| call.final_hidden(gradient));
        backward = dc_n.iter().fold(backward, |call, gradient| call.final_cell(gradient));
        backward = dh_0.iter_mut().fold(backward, |call, gradient| call.initial_hidden(gradient));
        dc_0.iter_mut().fold(backward, |call, gradient| call.initial_cell(gradient)).run(workspace).unwrap();

        let check = |found: &[f32], expected: &[f64], name: &str| {
            assert_close(
                found,
                expected,
                TOLERANCE * largest(expected),
                format_args!("{}'s {name} on {isa}", case.name),
            );
        };
        check(&dx, &arrays.input, "input");
        for (found, name) in [dh_0, dc_0].iter().zip(&states[4..]) {
            found.iter().for_each(|found| check(found, &case.tensor(name).values, name));
        }
        for (index, &role) in Role::ALL.iter().enumerate() {
            for (found, tensors) in gradients.pieces(role).zip(case.weight_gradients()) {
                match tensors.parts()[index].unwrap() {
                    omitted if omitted.is_empty() => assert_eq!(case.attribute("omitted"), "diff_weights_iter"),
                    expected => check(found, expected, &role.to_string()),
                }
            }
        }
    }
}
