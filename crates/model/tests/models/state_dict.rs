//! PyTorch state dicts.

use recurra::{Batch, Cell, Convention, Direction, Rnn, Role, Spec, Weights};
use recurra_model::{Array, LoadOptions, Model};
use safetensors::Dtype;
use safetensors::tensor::TensorView;
use serde_json::{Value, json};

use crate::support::{array, assert_close, assert_refused, floats, load, load_json, noise, run};

/// A stack with seeded weights, and its state dict under `prefix`.
pub fn saved(spec: Spec, prefix: &str) -> (Rnn, Vec<u8>) {
    let mut rng = fastrand::Rng::with_seed(1);
    let weights = Weights::from_fn(&spec, Convention::PyTorch, || rng.f32() - 0.5).unwrap();
    let roles = [Role::Input, Role::Recurrent, Role::Bias, Role::RecurrentBias, Role::Projection];
    let mut tensors = Vec::new();
    for (role, stem) in roles.into_iter().zip(["weight_ih", "weight_hh", "bias_ih", "bias_hh", "weight_hr"]) {
        for (slot, piece) in weights.pieces(role).enumerate() {
            let (layer, reverse) = (slot / spec.direction().count(), slot % spec.direction().count() == 1);
            let shape = Convention::PyTorch.shape(&spec, role, layer).unwrap().unwrap();
            let view = TensorView::new(Dtype::F32, shape, bytemuck::cast_slice(piece)).unwrap();
            tensors.push((format!("{prefix}{stem}_l{layer}{}", if reverse { "_reverse" } else { "" }), view));
        }
    }
    (Rnn::new(&spec, &weights).unwrap(), safetensors::serialize(tensors, None).unwrap())
}

#[test]
fn cell_sizes_layers_and_directions_are_inferred() {
    let x = noise(&[6, 2, 3], 1);
    let lengths = Array::from_i64([2], vec![4, 6]).unwrap();
    for cell in ["lstm", "gru-lbr", "rnn-tanh"].map(|name| name.parse::<Cell>().unwrap()) {
        let plain = Spec::new(cell, 3, 4);
        let deep = plain.with_layers(11).with_direction(Direction::Concat);
        for spec in [plain, deep].into_iter().chain((cell == Cell::lstm()).then_some(deep.with_projection(2))) {
            let (rnn, file) = saved(spec, "encoder.rnn.");
            let model = Model::from_bytes(&file, &LoadOptions::new().with_tanh(cell.kind().gates() == 1)).unwrap();
            assert_eq!((model.format(), model.rnns()[0].spec()), ("safetensors", &spec));
            let (output, state) = rnn.run(&Batch::time_major(floats(&x), 6, 2).with_lengths(&[4, 6])).unwrap();
            let found = run(&model, &[("input", &x), ("lengths", &lengths)]).unwrap();
            assert_eq!((floats(&found[0]), floats(&found[1])), (&output[..], state.hidden()));
            assert_eq!(found.get(2).map_or(&[][..], floats), state.cell());
        }
    }
}

#[test]
fn initial_states_continue_a_sequence() {
    let model = load(&saved(Spec::new(Cell::lstm(), 3, 4).with_layers(2), "").1).unwrap();
    let x = noise(&[2, 1, 3], 1);
    let [first, second] = [0, 3].map(|start| array(&[1, 1, 3], &floats(&x)[start..][..3]));
    let half = run(&model, &[("input", &first)]).unwrap();
    let rest = run(&model, &[("input", &second), ("h_0", &half[1]), ("c_0", &half[2])]).unwrap();
    assert_eq!(rest[1..], run(&model, &[("input", &x)]).unwrap()[1..]);
    assert_refused(run(&model, &[("input", &x), ("h_0", &noise(&[2, 4], 1))]), &["h_0", "[2, 1, 4]", "[2, 4]"]);
    assert_refused(run(&model, &[("input", &noise(&[2, 1, 4], 1))]), &["input", "[T, N, 3]", "[2, 1, 4]"]);
    assert_refused(run(&model, &[("input", &x), ("h0", &x)]), &["`h_0`", "`h0`"]);
}

fn unit_with(extra: Value) -> Value {
    let mut document = json!({"rnn.weight_ih_l0": [[1.0]], "rnn.weight_hh_l0": [[1.0]]});
    document.as_object_mut().unwrap().extend(extra.as_object().unwrap().clone());
    document
}

#[test]
fn a_plain_rnn_needs_its_function_and_other_cells_take_none() {
    let (file, x) = (unit_with(json!({})).to_string(), array(&[2], &[1.0, 1.0]));
    assert_refused(load(file.as_bytes()), &["`tanh` option", "`relu` option"]);
    for (relu, expected) in [(false, [0.761594, 0.942681]), (true, [1.0, 2.0])] {
        let model = Model::from_bytes(file.as_bytes(), &LoadOptions::new().with_relu(relu).with_tanh(!relu)).unwrap();
        assert_close(floats(&run(&model, &[("input", &x)]).unwrap()[0]), &expected, 1e-6, relu);
    }
    let lstm = saved(Spec::new(Cell::lstm(), 1, 1), "").1;
    assert_refused(Model::from_bytes(&lstm, &LoadOptions::new().with_relu(true)), &["relu"]);
}

#[test]
fn no_tensor_is_skipped_in_silence() {
    assert_refused(load_json(&unit_with(json!({"rnn.scale": [1.0]}))), &["unused", "rnn.scale"]);
    assert_refused(load_json(&unit_with(json!({"rnn.weight_ih_l1": [[1.0]]}))), &["rnn.weight_hh_l1", "missing"]);
    assert_refused(load_json(&unit_with(json!({"rnn.bias_ih_l0": [1.0]}))), &["rnn.bias_hh_l0", "missing"]);
    let long = json!({"rnn.bias_ih_l0": [1.0, 2.0], "rnn.bias_hh_l0": [1.0]});
    assert_refused(load_json(&unit_with(long)), &["rnn.bias_ih_l0", "[1]", "[2]"]);

    let nested = json!({"state_dict": unit_with(json!({})), "head": {"weight": [[1.0]]}, "epoch": 3, "dropout": 0.5});
    let tanh = LoadOptions::new().with_tanh(true);
    for file in [unit_with(json!({"head.weight": [[1.0]]})), nested].map(|document| document.to_string()) {
        assert_refused(Model::from_bytes(file.as_bytes(), &tanh), &["(`head.weight`)", "`prefix` option to `rnn`"]);
        let model = Model::from_bytes(file.as_bytes(), &tanh.clone().with_prefix("rnn")).unwrap();
        assert!(matches!(model.warnings(), [warning] if warning.ends_with("were not run: `head.weight`")));
    }
    let records = json!({"epoch": 3, "val_loss": 0.5, "name": "mine", "optimizer.state.0.exp_avg": [[0.5]]});
    assert!(Model::from_bytes(unit_with(records).to_string().as_bytes(), &tanh).unwrap().warnings().is_empty());
}

#[test]
fn a_prefix_picks_one_of_several_stacks() {
    let file = unit_with(json!({"top.weight_ih_l0": [[1.0, 2.0]], "top.weight_hh_l0": [[1.0]]})).to_string();
    let open = |prefix| Model::from_bytes(file.as_bytes(), &LoadOptions::new().with_prefix(prefix).with_tanh(true));
    assert_refused(load(file.as_bytes()), &["several", "`rnn`", "`top`"]);
    assert_refused(open("lstm"), &["lstm", "`rnn`"]);
    assert_eq!(open("top").unwrap().layers()[0].input_size(), 2);
}

#[test]
fn a_double_beyond_f32_is_an_error() {
    let values = [1.0, 1e39_f64].map(f64::to_le_bytes);
    let tensors = ["weight_ih_l0", "weight_hh_l0"].into_iter().zip(&values);
    let tensors = tensors.map(|(name, bytes)| (name, TensorView::new(Dtype::F64, vec![1, 1], bytes).unwrap()));
    assert_refused(load(&safetensors::serialize(tensors, None).unwrap()), &["weight_hh_l0", "fit f32", "1e39"]);
}
