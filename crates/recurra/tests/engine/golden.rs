//! The recorded calls of real systems, replayed with each system's own arrays.

use recurra::{Batch, Convention, Packing, Rnn, Workspace};
use recurra_reference::golden::{Case, System, Tensor};

use crate::support::{Model, TOLERANCE, assert_close, isas, translate};

#[test]
fn onednn() {
    for case in cases(System::OneDnn, 29) {
        let model = model(&case, Convention::OneDnn, 0);
        let input = case.tensor("src_layer");
        let (x, attention) = (input.to_f32(), case.get("augru_attention").map(Tensor::to_f32));
        let mut batch = Batch::time_major(&x, input.shape[0], input.shape[1]);
        if let Some(attention) = &attention {
            batch = batch.with_attention(attention);
        }
        for isa in isas() {
            let rnn = Rnn::with_options(&translate::spec(&model.spec), &model.stacked_weights(), isa).unwrap();
            replay(&case, &rnn, &batch, ["src_iter", "src_iter_c"], "dst_layer", Some(["dst_iter", "dst_iter_c"]));
        }
    }
}

#[test]
fn pytorch() {
    let mut packed_cases = 0;
    for case in cases(System::PyTorch, 10) {
        let model = model(&case, Convention::PyTorch, 0);
        let replay_on_every_isa = |batch: &Batch, output: &str| {
            for isa in isas() {
                replay(&case, &model.rnn(isa), batch, ["h_0", "c_0"], output, Some(["h_n", "c_n"]));
            }
        };

        let input = case.tensor("input");
        let (x, lengths) = (input.to_f32(), case.get("lengths").map(Tensor::to_indices));
        let layout = if case.flag("batch_first") { Batch::batch_first } else { Batch::time_major };
        let mut batch = layout(&x, input.shape[0], input.shape[1]);
        if let Some(lengths) = &lengths {
            batch = batch.with_lengths(lengths);
        }
        replay_on_every_isa(&batch, "output");

        if let Some(batch_sizes) = case.get("batch_sizes") {
            let packing = Packing::new(&batch_sizes.to_indices()).unwrap();
            let (x, sorted) = (case.tensor("packed_input").to_f32(), case.tensor("sorted_indices").to_indices());
            replay_on_every_isa(&Batch::packed(&x, &packing).with_state_rows(&sorted), "packed_output");
            packed_cases += 1;
        }
    }
    assert_eq!(packed_cases, 3);
}

#[test]
fn paddle() {
    for case in cases(System::Paddle, 12) {
        let model = model(&case, Convention::Paddle, 0);
        let (x, offsets) = (case.tensor("input").to_f32(), case.tensor("lod").to_indices());
        let batch = Batch::concatenated(&x, &offsets);
        for isa in isas() {
            let rnn = model.rnn(isa);
            replay(&case, &rnn, &batch, ["h0", "c0"], "hidden", None);

            // Paddle returns c at every step; the engine, at the last step that each row takes.
            let width = model.spec.hidden_size;
            let [h0, c0] = ["h0", "c0"].map(|name| case.get(name).map(Tensor::to_f32));
            let zeros = vec![0.0; (offsets.len() - 1) * width];
            let mut cell = vec![f32::NAN; zeros.len()];
            let forward = rnn.forward(&batch).initial_hidden(h0.as_ref().unwrap_or(&zeros));
            let forward = forward.initial_cell(c0.as_ref().unwrap_or(&zeros));
            forward.final_cell(&mut cell).run(&mut Workspace::new()).unwrap();
            for (bounds, found) in
                offsets.windows(2).zip(cell.chunks(width)).filter(|(bounds, _)| bounds[0] < bounds[1])
            {
                let last = if case.flag("is_reverse") { bounds[0] } else { bounds[1] - 1 };
                let expected = case.tensor("cell").row(last);
                assert_close(found, expected, TOLERANCE, format_args!("{}'s cell on {isa}", case.name));
            }
        }
    }
}

#[test]
fn megengine() {
    for case in cases(System::MegEngine, 5) {
        // Each row may have its own bias, so each gets its own layer.
        for row in 0..case.tensor("input").shape[0] {
            let model = model(&case, Convention::MegEngine, row);
            let [x, h0, c0] = ["input", "hx", "cx"].map(|name| translate::narrow(case.tensor(name).row(row)));
            for isa in isas() {
                let (mut h, mut c) = (vec![f32::NAN; h0.len()], vec![f32::NAN; c0.len()]);
                let (rnn, batch) = (model.rnn(isa), Batch::time_major(&x, 1, 1));
                let forward = rnn.forward(&batch).initial_hidden(&h0).initial_cell(&c0);
                forward.final_hidden(&mut h).final_cell(&mut c).run(&mut Workspace::new()).unwrap();
                for (name, found) in [("h_new", h), ("c_new", c)] {
                    let context = format_args!("{}'s {name}[{row}] on {isa}", case.name);
                    assert_close(&found, case.tensor(name).row(row), TOLERANCE, context);
                }
            }
        }
    }
}

fn cases(system: System, count: usize) -> Vec<Case> {
    let cases = system.full_precision_cases();
    assert_eq!(cases.len(), count, "full-precision cases of {system:?}");
    cases
}

fn model(case: &Case, convention: Convention, row: usize) -> Model {
    Model { spec: case.spec(), convention, tensors: case.weights(row) }
}

/// Runs from the named initial h and c, where the case has them, and compares the named results.
fn replay(case: &Case, rnn: &Rnn, batch: &Batch, initial: [&str; 2], output: &str, last: Option<[&str; 2]>) {
    let [h0, c0] = initial.map(|name| case.get(name).map(Tensor::to_f32));
    let [hidden, cell] = last.map_or([None; 2], |names| names.map(Some));
    let hidden_and_cell = [hidden, cell.filter(|_| case.spec().cell_size() > 0)];
    let poisoned = |name: &str| vec![f32::NAN; case.tensor(name).values.len()];
    let (mut y, [mut h, mut c]) = (poisoned(output), hidden_and_cell.map(|name| name.map(poisoned)));

    let mut forward = rnn.forward(batch).output(&mut y);
    if let Some(h0) = &h0 {
        forward = forward.initial_hidden(h0);
    }
    if let Some(c0) = &c0 {
        forward = forward.initial_cell(c0);
    }
    if let Some(h) = &mut h {
        forward = forward.final_hidden(h);
    }
    if let Some(c) = &mut c {
        forward = forward.final_cell(c);
    }
    forward.run(&mut Workspace::new()).unwrap_or_else(|error| panic!("{}: {error}", case.name));

    for (name, found) in [Some((output, y)), hidden.zip(h), cell.zip(c)].into_iter().flatten() {
        let context = format_args!("{}'s {name} on {}", case.name, rnn.isa());
        assert_close(&found, &case.tensor(name).values, TOLERANCE, context);
    }
}
