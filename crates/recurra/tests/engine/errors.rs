//! Bad input is an error that names the thing, what was expected and what was found.

use recurra::{
    Activation, Batch, Cell, Convention, Coupling, Direction, Isa, Packing, Rnn, Role, Spec, State, Weights, Workspace,
};

use crate::support::{assert_refused, seeded};

const LSTM: Spec = Spec::new(Cell::lstm(), 2, 3);
/// Four steps of two rows.
const INPUT: [f32; 16] = [0.5; 16];

fn build(spec: Spec) -> Result<Rnn, recurra::Error> {
    Rnn::new(&spec, &Weights::from_fn(&spec, Convention::OneDnn, || 0.0)?)
}

#[test]
fn sizes_of_a_spec() {
    assert_refused(build(Spec::new(Cell::gru(), 2, 0)), &["hidden size", "found 0"]);
    assert_refused(build(Spec::new(Cell::gru(), 0, 2)), &["input size", "found 0"]);
    assert_refused(build(Spec::premultiplied(Cell::gru(), usize::MAX)), &["hidden size"]);
    assert_refused(build(LSTM.with_layers(0)), &["layers", "found 0"]);
    assert_refused(build(LSTM.with_projection(0)), &["projection size", "found 0"]);
    assert_refused(build(Spec::new(Cell::lstm(), 1 << 24, 1 << 24).with_layers(1 << 16)), &["out of memory"]);
    assert_refused(State::new(&LSTM, usize::MAX), &["out of memory"]);
    assert_refused(seeded(LSTM).workspace_size(usize::MAX, usize::MAX, usize::MAX), &["out of memory"]);
}

#[test]
fn options_that_a_cell_does_not_have() {
    let (gru, rnn) = (Cell::gru(), Cell::rnn(Activation::Tanh));
    for (cell, name) in [
        (gru.with_peepholes(), "peephole"),
        (gru.with_cell_clip(1.0), "cell clip"),
        (gru.with_cell_activation(Activation::Tanh), "cell activation"),
        (gru.with_coupling(Coupling::InputFromForget), "coupling"),
        (rnn.with_gate_activation(Activation::Sigmoid), "gate activation"),
        (gru.with_gate_clip(0.0), "gate clip"),
        (Cell::lstm().with_cell_clip(f32::NAN), "cell clip"),
        (Cell::rnn(Activation::LeakyRelu { alpha: f32::NAN }), "activation"),
    ] {
        assert_refused(build(Spec::new(cell, 1, 1)), &[name]);
    }
    assert_refused(build(Spec::new(gru, 1, 1).with_projection(1)), &["projection", "gru"]);
    assert_refused(build(LSTM.with_reverse_cell(Cell::lstm())), &["reverse cell", "one direction"]);
    assert_refused(build(LSTM.with_direction(Direction::Sum).with_reverse_cell(gru)), &["reverse cell", "lstm", "gru"]);
    assert_refused("lstmm".parse::<Cell>(), &["gru-lbr", "lstmm"]);
}

#[test]
fn cells_show_their_names_and_options() {
    for &(name, cell) in Cell::NAMED {
        assert_eq!((cell.to_string().as_str(), name.parse()), (name, Ok(cell)));
    }
    assert_eq!(Cell::lstm().with_peepholes().with_gate_clip(3.0).to_string(), "lstm (gate clip 3, peepholes)");
    assert_eq!(Cell::rnn(Activation::Softsign).to_string(), "rnn (activation Softsign)");
}

#[test]
fn weights() {
    let pytorch = || Weights::new(Convention::PyTorch).with(Role::Input, vec![0.0; 24]);
    let whole = || pytorch().with(Role::Recurrent, vec![0.0; 36]);
    Rnn::new(&LSTM, &whole()).unwrap();
    assert_refused(Rnn::new(&LSTM, &pytorch()), &["recurrent weights", "[12, 3]", "found none"]);
    assert_refused(Rnn::new(&LSTM, &pytorch().with(Role::Recurrent, vec![0.0; 35])), &["layer 0", "36", "found 35"]);
    assert_refused(Rnn::new(&LSTM, &whole().with(Role::Projection, vec![0.0; 3])), &["projection", "no such tensor"]);
    assert_refused(Rnn::new(&LSTM, &whole().with(Role::Input, vec![0.0; 36])), &["input weights", "2 pieces"]);
    assert_refused(Rnn::new(&LSTM.with_layers(2), &whole()), &["input weights", "60", "found 24"]);
    assert_refused(Rnn::new(&Spec::new(Cell::gru(), 2, 4), &whole()), &["GRU", "PyTorch"]);
    assert_refused(seeded(LSTM.with_projection(2)).weights(Convention::Keras), &["projection", "Keras"]);
    assert_refused(Convention::Onnx.shape(&LSTM, Role::Bias, 1), &["layer", "found 1"]);

    // Paddle's bias is not optional when it holds the peepholes.
    let paddle = Weights::new(Convention::Paddle).with(Role::Recurrent, vec![0.0; 4]);
    assert_refused(Rnn::new(&Spec::premultiplied(Cell::lstm().with_peepholes(), 1), &paddle), &["bias", "[1, 7]"]);

    let absent = Isa::ALL.iter().find(|isa| !isa.is_available()).unwrap();
    assert_refused(Rnn::with_options(&LSTM, &whole(), *absent), &[absent.name(), "portable"]);
}

#[test]
fn batches() {
    let (rnn, batch) = (seeded(LSTM), Batch::time_major(&INPUT, 4, 2));
    let packing = Packing::new(&[2; 4]).unwrap();
    for (batch, words) in [
        (Batch::time_major(&INPUT, 3, 2), &["input", "[3, 2, 2]", "found 16"][..]),
        (Batch::batch_first(&INPUT, usize::MAX, 2), &["input", "found 16"]),
        (batch.with_strides(5, 2), &["input", "at least 19", "found 16"]),
        (batch.with_strides(usize::MAX, 2), &["input", "found 16"]),
        (batch.with_lengths(&[1]), &["lengths", "[2]", "found 1"]),
        (batch.with_lengths(&[1, 5]), &["length of row 1", "0 to 4", "found 5"]),
        (batch.with_lengths(&[usize::MAX, 1]), &["length of row 0"]),
        (batch.with_mask(&[true; 7]), &["mask", "found 7"]),
        (batch.with_resets(&[true; 9]), &["resets", "found 9"]),
        (batch.with_attention(&[0.0; 8]), &["attention", "lstm"]),
        (batch.with_state_rows(&[0]), &["state rows", "found 1"]),
        (batch.with_state_rows(&[1, 1]), &["state rows", "row 1 twice"]),
        (batch.with_state_rows(&[0, 2]), &["state rows", "below 2", "found 2"]),
        (Batch::packed(&INPUT, &packing).with_lengths(&[1, 1]), &["lengths", "packed"]),
        (Batch::packed(&INPUT, &packing).with_strides(4, 2), &["stride", "packed"]),
        (Batch::concatenated(&INPUT, &[]), &["offsets", "none"]),
        (Batch::concatenated(&INPUT, &[1, 8]), &["offsets[0]", "found 1"]),
        (Batch::concatenated(&INPUT, &[0, 9, 8]), &["offsets[2]", "at least 9"]),
        (Batch::concatenated(&INPUT, &[0, 9]), &["input", "[9, 2]"]),
    ] {
        assert_refused(rnn.run(&batch), words);
    }
    assert_refused(seeded(Spec::new(Cell::augru(), 2, 3)).run(&batch), &["attention", "none"]);
    assert_refused(Packing::new(&[2, 3]), &["batch_sizes[1]", "1 to 2", "found 3"]);
    assert_refused(Packing::new(&[2, 0]), &["batch_sizes[1]", "found 0"]);
}

#[test]
fn outputs_states_and_workspaces() {
    let (rnn, batch, workspace) = (seeded(LSTM), Batch::time_major(&INPUT, 4, 2), &mut Workspace::new());
    let (call, output) = (|| rnn.forward(&batch), &mut [7.0; 24]);
    assert_refused(call().output(&mut [0.0; 23]).run(workspace), &["output", "[4, 2, 3]", "found 23"]);
    assert_refused(call().output(output).output_strides(5, 3).run(workspace), &["strides", "5 and 3"]);
    assert_refused(call().output(output).output_strides(3, 0).run(workspace), &["strides", "3 and 0"]);
    assert_refused(call().output_strides(6, 3).run(workspace), &["output", "none"]);
    assert_refused(call().output(output).initial_hidden(&[0.0; 3]).run(workspace), &["initial hidden", "[1, 2, 3]"]);
    assert_refused(call().output(output).final_cell(&mut [0.0; 7]).run(workspace), &["final cell", "found 7"]);

    let state = |spec, rows| State::new(&spec, rows).unwrap();
    assert_refused(call().state(&mut state(LSTM, 3)).run(workspace), &["rows", "expected 2", "found 3"]);
    assert_refused(call().state(&mut state(LSTM.with_layers(2), 2)).run(workspace), &["[1, N, 3]", "[2, N, 3]"]);
    assert_refused(call().state(&mut state(LSTM, 2)).initial_cell(&[0.0; 6]).run(workspace), &["State"]);
    let gru = seeded(Spec::new(Cell::gru(), 2, 3));
    assert_refused(gru.forward(&batch).initial_cell(&[0.0; 6]).run(workspace), &["cell state", "gru"]);

    let size = rnn.workspace_size(4, 2, 1).unwrap();
    let mut memory = vec![0; size - 1];
    assert_refused(call().output(output).run(&mut Workspace::borrowed(&mut memory)), &["workspace", &size.to_string()]);
    assert_eq!(*output, [7.0; 24], "a refused call wrote something");
}

#[test]
fn empty_batches_are_no_error() {
    let rnn = seeded(LSTM.with_layers(2).with_direction(Direction::Concat));
    for (steps, rows) in [(0, 0), (5, 0), (0, 5), (usize::MAX, 0)] {
        let (output, state) = rnn.run(&Batch::batch_first(&[0.0; 0], rows, steps)).unwrap();
        assert_eq!((output.len(), state), (0, State::new(rnn.spec(), rows).unwrap()));
    }
    let premultiplied = seeded(Spec::premultiplied(Cell::gru(), 3).with_direction(Direction::Sum));
    assert!(premultiplied.run(&Batch::concatenated(&[0.0; 0], &[0, 0])).unwrap().0.is_empty());
}
