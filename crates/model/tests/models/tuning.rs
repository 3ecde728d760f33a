//! Profiles, and the choice of a type for each layer. What is chosen depends on the machine, and what it promises does
//! not.

use recurra::Precision;
use recurra_model::{Framing, Model};

use crate::protobuf::Onnx;
use crate::support::{assert_close, assert_refused, floats, load, noise, run};

/// A GRU that gives its state, and a dense head. Both are bound by reading their weights.
fn network() -> Model {
    let small = |shape: &[usize], seed| {
        crate::support::array(shape, &Vec::from_iter(floats(&noise(shape, seed)).iter().map(|w| w / 8.0)))
    };
    let gru = Onnx::new("GRU", &[]).result("all").result("last").shaped_input("X", &[1, 1, 8]).int("hidden_size", 320);
    let gru = gru.stored("W", &noise(&[1, 960, 8], 1)).stored("R", &small(&[1, 960, 320], 2)).input("").input("");
    let graph = gru.shaped_input("state", &[1, 1, 320]).default("head", &small(&[320, 300], 3));
    load(&graph.then("MatMul", &["all", "head"], "Y").then("Identity", &["last"], "next").file()).unwrap()
}

#[test]
fn a_profile_names_each_node_and_accounts_for_all_products() {
    let (mut session, x, state) = (network().session(1).with_profile(), noise(&[1, 1, 8], 0), noise(&[1, 1, 320], 0));
    (0..2).for_each(|_| _ = session.run(&[("X", &x), ("state", &state)]).unwrap());
    let steps = session.take_profile();
    let found = Vec::from_iter(steps.iter().map(|step| (&step.operator[..], &step.node[..], step.work, step.flops)));
    assert_eq!(found, [("GRU", "all", "recurrent", 4 * 960 * 328), ("MatMul", "Y", "product", 4 * 320 * 300)]);
    assert_eq!(steps.iter().map(|step| step.flops).sum::<u64>(), 2 * session.flops());
    assert!(session.take_profile().is_empty());
}

#[test]
fn chosen_types_keep_the_bound_over_frames_and_survive_packing() {
    let (model, frames) =
        (network().with_framing(Framing::new(1).with_feedback("next", "state")).unwrap(), noise(&[6, 1, 1, 8], 0));
    let over_frames = |model: &Model| {
        let mut session = model.session(1).with_feedback("next", "state").unwrap();
        floats(&session.run_frames(&[("X", frames.view())]).unwrap()[0].1).to_vec()
    };
    for max_error in [0.0, 3e-4, 1.0] {
        let tuning = model.with_fastest_types(&[("X", frames.view())], max_error).unwrap();
        let (found, stored) = (over_frames(&tuning.model), load(&tuning.model.to_bytes().unwrap()).unwrap());
        assert!(tuning.error <= max_error);
        assert_close(&found, &over_frames(&model), f64::from(tuning.error) * 1.000_001, max_error);
        assert_eq!((over_frames(&stored), stored.dtype()), (found, tuning.model.dtype()));

        assert_eq!(Vec::from_iter(tuning.layers.iter().map(|layer| &layer.name[..])), ["all", "Y"]);
        for (layer, chosen) in stored.layers().iter().zip(&tuning.layers) {
            assert!(layer.kernel().unwrap().split(' ').skip(1).any(|word| word == chosen.precision.name()), "{layer}");
        }
        let is_mixed = tuning.layers.iter().any(|layer| layer.precision != Precision::F32);
        assert_eq!(stored.dtype(), if is_mixed { "mixed" } else { "f32" });
        assert_eq!(stored.with_precision(&Precision::F32).is_err(), is_mixed);
    }
}

#[test]
fn a_rounded_model_and_a_bound_that_is_no_number_are_refused() {
    let (model, x, state) = (network(), noise(&[1, 1, 8], 0), noise(&[1, 1, 320], 0));
    let sample = [("X", x.view()), ("state", state.view())];
    assert!(run(&model, &[("X", &x), ("state", &state)]).is_ok());
    assert_refused(model.with_fastest_types(&sample, f32::NAN), &["largest error", "NaN"]);
    assert_refused(
        model.with_precision(&Precision::F16).unwrap().with_fastest_types(&sample, 1.0),
        &["f16", "rounded"],
    );
}
