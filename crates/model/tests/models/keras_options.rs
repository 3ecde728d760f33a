//! Keras files that leave something unsaid, or that are easily misread.

use std::collections::BTreeMap;
use std::fs;

use recurra::Precision;
use recurra_model::{Array, Error, LoadOptions, Model, Result};

use crate::cases::{self, Case};
use crate::support::{array, assert_close, assert_refused, floats, load, run};

const VERSIONS: [(&str, &[u8]); 4] = [
    ("2.22", include_bytes!("../files/keras-options-2.22.zip")),
    ("3.10", include_bytes!("../files/keras-options-3.10.zip")),
    ("3.15", include_bytes!("../files/keras-options-3.15.zip")),
    ("3.16", include_bytes!("../files/keras-options-3.16.zip")),
];

fn newest() -> BTreeMap<String, Case> {
    cases::read(VERSIONS[3].1)
}

/// The model's first output for the case's `x`, whatever its input is called, must be the case's.
#[track_caller]
fn assert_answers(model: Result<Model>, case: &Case, context: &str) {
    let model = model.unwrap_or_else(|error| panic!("{context}: {error}"));
    let found = run(&model, &[(model.inputs()[0].name(), &case.runs[0].inputs["x"])]).unwrap().remove(0);
    assert_eq!(found.shape(), case.runs[0].outputs["#0"].shape(), "{context}");
    assert_close(floats(&found), floats(&case.runs[0].outputs["#0"]), 2e-6, context);
}

#[test]
fn masks_and_frozen_weights_follow_the_version_that_saved_them() {
    for (version, archive) in VERSIONS {
        let mut all = cases::read(archive);
        let others = [".weights", ".json", "float64", "leading.keras"];
        all.retain(|name, _| !others.iter().any(|part| name.contains(part)));
        cases::check_all(&all.into_iter().map(|(name, case)| (format!("{name} of {version}"), case)).collect(), 2e-6);
    }
}

#[test]
fn a_back_end_is_asked_for_only_where_it_shows() {
    let case = newest().remove("leading.keras").unwrap();
    let on = |backend| Model::from_bytes(&case.file, &LoadOptions::new().with_keras_backend(backend));
    assert_eq!(case.check(&on("tensorflow").unwrap(), 2e-6), Ok(()));
    assert!(case.check(&on("jax").unwrap(), 2e-6).is_err());
    assert_refused(on("theano"), &["keras_backend", "jax"]);

    let (open, inputs) = (load(&case.file).unwrap(), &case.runs[0].inputs);
    let (no_state, no_mask) =
        (Array::from_f32([4, 2], vec![0.0; 8]).unwrap(), Array::from_i64([4, 5], vec![1; 20]).unwrap());
    for model in [load(&open.to_bytes().unwrap()).unwrap(), open] {
        let outcome = run(&model, &case.runs[0].inputs());
        assert!(matches!(outcome, Err(Error::Unstated { option: "keras_backend", .. })), "{outcome:?}");
        for (state, mask) in [(&no_state, &inputs["mask"]), (&inputs["a"], &no_mask)] {
            let inputs = [("x", &inputs["x"]), ("a", state), ("mask", mask)];
            assert_eq!(run(&model, &inputs).unwrap(), run(&on("jax").unwrap(), &inputs).unwrap());
        }
    }
}

#[test]
fn weights_run_whole_with_their_architecture() {
    for (version, cases) in VERSIONS.map(|(version, archive)| (version, cases::read(archive))) {
        let open = |weights: &str, json: &str, options: LoadOptions| {
            let options = options.with_architecture(&cases[&format!("{json}.json")].file[..]);
            Model::from_bytes(&cases[&format!("{weights}.weights")].file, &options)
        };
        for name in ["relu", "backward", "summed", "headed"] {
            assert_answers(open(name, name, LoadOptions::new()), &cases[&format!("{name}.weights")], version);
        }
        // Only Keras 2 notes its version there.
        let masked = open("masked", "masked", LoadOptions::new());
        assert_eq!(matches!(masked, Err(Error::Unstated { option: "keras_version", .. })), version != "2.22");
        assert_answers(
            open("masked", "masked", LoadOptions::new().with_keras_version(version)),
            &cases["masked.weights"],
            version,
        );
        assert!(
            open("headed", "relu", LoadOptions::new()).is_err() && open("relu", "headed", LoadOptions::new()).is_err()
        );
    }
}

#[test]
fn weights_alone_wait_for_the_options_of_their_layer() {
    for (version, cases) in VERSIONS.map(|(version, archive)| (version, cases::read(archive))) {
        let stated =
            |name: &str, text| Model::from_bytes(&cases[name].file, &LoadOptions::new().with_keras_options(text));
        for (name, text) in [
            ("relu.weights", "activation='relu'"),
            ("backward.weights", "go_backwards=True"),
            ("summed.weights", "merge_mode=sum, return_sequences=false"),
        ] {
            assert_refused(load(&cases[name].file), &["`architecture` option", "`keras_options` option"]);
            assert_answers(stated(name, text), &cases[name], version);
        }
        assert_refused(stated("headed.weights", "activation=relu"), &["weights outside", "`prefix` option"]);
        if version != "2.22" {
            assert_refused(stated("relu.weights", "activation=hard_sigmoid"), &["`keras_version` option"]);
        }
        assert_refused(stated("activated.weights", "defaults"), &["layers besides", "activation", "`prefix` option"]);
        let hard = stated("relu.weights", "activation=hard_sigmoid");
        assert_eq!(matches!(hard, Err(Error::Unstated { option: "keras_version", .. })), version != "2.22");
        assert_refused(stated("relu.weights", "activaton=relu"), &["activaton", "`activation`"]);
        assert_refused(stated("relu.weights", "activation=sparsemax"), &["sparsemax"]);
        assert_refused(stated("relu.weights", "merge_mode=sum"), &["merge_mode"]);
    }
}

#[test]
#[cfg_attr(target_family = "wasm", ignore = "it writes files")]
fn an_architecture_is_found_beside_its_weights() {
    let cases = newest();
    for (weights, json, other, is_found) in [
        ("relu.weights.h5", "relu.json", "b.weights.h5", true),
        ("Relu_weights.H5", "relu-config.JSON", "b.h5", true),
        ("weights.h5", "model.json", "b.h5", true),
        ("best.weights.h5", "model.json", "notes.txt", true),
        ("best.weights.h5", "model.json", "b.h5", false),
        ("relu.weights.h5", "tanh.json", "notes.txt", false),
    ] {
        let folder = tempfile::tempdir().unwrap();
        let files = [(weights, "relu.weights"), (json, "relu.json"), (other, "backward.weights")];
        files.iter().for_each(|(name, case)| fs::write(folder.path().join(name), &cases[*case].file).unwrap());
        let model = Model::open(folder.path().join(weights), &LoadOptions::new());
        if is_found {
            assert_refused(model.as_ref().unwrap().save(folder.path().join(json)), &["would replace", json]);
            assert_answers(model, &cases["relu.weights"], weights);
        } else {
            assert_refused(model, &["`architecture` option"]);
        }
    }
}

#[test]
fn a_model_in_f64_needs_a_type() {
    let case = newest().remove("float64.keras").unwrap();
    assert_refused(load(&case.file), &["LSTM layer", "f64", "`dtype` option"]);
    assert_answers(Model::from_bytes(&case.file, &LoadOptions::new().with_dtype(Precision::F32)), &case, "f64");
}

#[test]
fn a_stateful_model_carries_its_state_only_when_asked() {
    let case = newest().remove("stateful.keras").unwrap();
    let model = load(&case.file).unwrap();
    for model in [
        load(&model.to_bytes().unwrap()).unwrap(),
        load(include_bytes!("../files/v1-stateful.recurra")).unwrap(),
        model,
    ] {
        assert!(model.warnings().is_empty());
        assert!(model.is_stateful());
        let (name, x) = case.runs[0].inputs()[0];
        let [rows, steps, size] = x.shape()[..] else { panic!("the input is a batch of sequences") };
        let doubled = floats(x).chunks(steps * size).flat_map(|row| row.repeat(2));
        let whole =
            run(&model, &[(name, &array(&[rows, 2 * steps, size], &Vec::from_iter(doubled)))]).unwrap().remove(0);
        let mut session = model.session(1).with_stateful_layers().unwrap();
        session.run(&[(name, x)]).unwrap();
        let second = floats(&session.run(&[(name, x)]).unwrap()[0].1);
        let ends =
            floats(&whole).chunks(floats(&whole).len() / rows).flat_map(|row| &row[row.len() - second.len() / rows..]);
        assert_eq!(second, Vec::from_iter(ends.copied()));
        assert_answers(Ok(model), &case, "stateful");
    }
}
