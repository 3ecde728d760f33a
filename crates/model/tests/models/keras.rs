//! Keras's files, against the answers of the versions that saved them.

use std::fs;
use std::io::{Cursor, Read, Write};
use std::path::Path;

use recurra_model::{LoadOptions, Model};
use safetensors::SafeTensors;

use crate::cases::{self, Run};
use crate::support::{assert_refused, load, run};

pub const VERSIONS: [&[u8]; 3] = [
    include_bytes!("../files/keras-2.22.zip"),
    include_bytes!("../files/keras-3.10.zip"),
    include_bytes!("../files/keras-3.16.zip"),
];
const GOLDEN: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../reference/golden/keras");

/// The golden arrays have the order of the model's inputs and outputs.
fn golden_run(model: &Model, case: &Path) -> Run {
    let bytes = fs::read(case.with_extension("safetensors")).unwrap();
    let tensors = SafeTensors::deserialize(&bytes).unwrap();
    let arrays = |names: &[&str]| {
        Vec::from_iter(names.iter().filter_map(|name| Some(cases::decode(&tensors.tensor(name).ok()?))))
    };
    let named = |ports: &[recurra_model::Port], arrays: Vec<_>| {
        assert_eq!(ports.len(), arrays.len());
        ports.iter().map(|port| port.name().to_owned()).zip(arrays).collect()
    };
    Run {
        inputs: named(model.inputs(), arrays(&["input", "initial_h", "initial_c", "mask"])),
        outputs: named(model.outputs(), arrays(&["output", "state_h", "state_c"])),
    }
}

#[test]
#[cfg_attr(target_family = "wasm", ignore = "it reads files")]
fn golden_cases_reproduce() {
    let paths = fs::read_dir(GOLDEN).unwrap().map(|entry| entry.unwrap().path());
    let paths = Vec::from_iter(paths.filter(|path| path.extension().unwrap() != "safetensors"));
    assert_eq!(paths.len(), 18);
    for path in paths {
        let model = Model::open(&path, &LoadOptions::new().with_keras_backend("jax")).unwrap();
        let run = golden_run(&model, &path);
        let outcome = run.check(model.session(1).run(&run.inputs()).unwrap(), 2e-6);
        assert_eq!((outcome, model.warnings()), (Ok(()), &[][..]), "{}", path.display());
    }
}

#[test]
fn whole_models_follow_the_version_that_saved_them() {
    let mut all = std::collections::BTreeMap::new();
    for (index, version) in VERSIONS.into_iter().enumerate() {
        let whole = cases::read(version).into_iter().filter(|(name, _)| !name.starts_with("layers:"));
        all.extend(whole.map(|(name, case)| (format!("{name} of version {index}"), case)));
    }
    cases::check_all(&all, 2e-6);
}

#[test]
fn recurrent_layers_run_alone_from_weights_or_from_a_model_that_cannot_run() {
    for cases in VERSIONS.map(cases::read) {
        let (weights, whole) = (&cases["layers:weights"], &cases["layers:model"]);
        assert_refused(load(&weights.file), &["several", "`one`", "`two`", "`three`", "to_json"]);
        let model = load(&whole.file).unwrap();
        assert_eq!((model.unsupported(), model.rnns().len()), (vec!["Keras's Lambda layer `twice`".to_owned()], 4));
        assert_refused(
            run(&model, &[("x", &whole.runs[0].inputs["input"])]),
            &["`twice`", "not supported", "model.onnx"],
        );

        for (case, (index, name)) in [weights, whole]
            .into_iter()
            .flat_map(|case| [case; 3].into_iter().zip(["one", "two", "three"].into_iter().enumerate()))
        {
            let options = LoadOptions::new().with_prefix(name);
            let options = if std::ptr::eq(case, weights) { options.with_keras_options("defaults") } else { options };
            let (model, run) = (Model::from_bytes(&case.file, &options).unwrap(), &case.runs[index]);
            for model in [load(&model.to_bytes().unwrap()).unwrap(), model] {
                assert_eq!(model.layers()[0].name(), Some(name));
                run.check(model.session(1).run(&run.inputs()).unwrap(), 2e-6).unwrap();
            }
        }
    }
}

/// A `.keras` file with one text replaced in its JSON.
fn edited(file: &[u8], old: &str, new: &str) -> Vec<u8> {
    with_config(file, |text| text.replace(old, new))
}

/// A `.keras` file whose configuration is what `change` makes of it.
pub fn with_config(file: &[u8], mut change: impl FnMut(&str) -> String) -> Vec<u8> {
    let (mut from, mut to) =
        (zip::ZipArchive::new(Cursor::new(file)).unwrap(), zip::ZipWriter::new(Cursor::new(Vec::new())));
    for name in ["metadata.json", "config.json", "model.weights.h5"] {
        let mut bytes = Vec::new();
        from.by_name(name).unwrap().read_to_end(&mut bytes).unwrap();
        to.start_file(name, zip::write::SimpleFileOptions::default()).unwrap();
        if name == "config.json" {
            bytes = change(str::from_utf8(&bytes).unwrap()).into_bytes();
        }
        to.write_all(&bytes).unwrap();
    }
    to.finish().unwrap().into_inner()
}

#[test]
#[cfg_attr(target_family = "wasm", ignore = "it reads files")]
fn a_configuration_that_does_not_suit_its_weights_names_the_layer() {
    let file = fs::read(Path::new(GOLDEN).join("embedding_lstm_softmax.keras")).unwrap();
    assert_refused(load(&edited(&file, "\"units\": 9", "\"units\": 8")), &["LSTM layer `lstm`", "8 units", "9"]);
    assert_refused(load(&edited(&file, "\"units\": 5", "\"units\": 4")), &["`dense`", "[9, 4]", "[9, 5]"]);
    assert_refused(load(&edited(&file, "\"use_bias\": true", "\"use_bias\": false")), &["`lstm`", "2 tensors"]);
    let model = load(&edited(&file, "\"softmax\"", "\"sparsemax\"")).unwrap();
    assert_eq!(model.unsupported(), ["Keras's Dense with the activation sparsemax"]);
}
