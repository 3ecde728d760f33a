//! Models in other precisions, and the packed file.

use std::fs;
use std::path::Path;

use recurra::{
    Activation, Cell, Convention, Coupling, Direction, Precision, Quantization, Rnn, Spec, Stacking, Weights,
};
use recurra_model::{Array, Dim, ElementType, LoadOptions, Model};

use crate::support::{assert_close, assert_refused, floats, load, load_json, run};
use crate::{amp, damage, onnx};

pub const HEADER: usize = 28;

/// Values that need no generator, whose sequence might change.
fn wave(len: usize) -> Vec<f32> {
    (0..len).map(|index| (index * index % 61) as f32 / 64.0 - 0.45).collect()
}

/// A stack that has every option of a cell.
fn elaborate() -> Model {
    let cell = Cell::lstm().with_peepholes().with_gate_clip(1.5).with_cell_clip(0.75);
    let reverse = cell.with_coupling(Coupling::ForgetFromInput).with_cell_activation(Activation::Softsign);
    let reverse = reverse.with_gate_activation(Activation::HardSigmoid { alpha: 0.25, beta: 0.5 });
    let spec = Spec::new(cell, 3, 5).with_projection(2).with_layers(2).with_reverse_cell(reverse);
    stack(spec.with_direction(Direction::Concat).with_stacking(Stacking::Independent), Convention::OneDnn)
}

fn stack(spec: Spec, convention: Convention) -> Model {
    let mut values = wave(2000).into_iter().cycle();
    Model::from_rnn(&Rnn::new(&spec, &Weights::from_fn(&spec, convention, || values.next().unwrap()).unwrap()).unwrap())
}

/// Every output for three steps of one row, end to end.
fn results(model: &Model) -> Vec<f32> {
    let required = model.inputs().iter().filter(|port| port.is_required() && port.element_type() == ElementType::F32);
    let size = |dim: &Dim| {
        if let Dim::Fixed(size) = dim {
            *size
        } else if dim.to_string() == "T" {
            3
        } else {
            1
        }
    };
    let inputs = Vec::from_iter(required.map(|port| {
        let shape = port.shape().map_or(vec![3, 1, 1], |shape| shape.iter().map(size).collect());
        (port.name(), Array::from_f32(&shape[..], wave(shape.iter().product())).unwrap())
    }));
    let outputs = run(model, &Vec::from_iter(inputs.iter().map(|(name, array)| (*name, array)))).unwrap();
    outputs.iter().flat_map(floats).copied().collect()
}

/// The models that `files/` holds, by name.
fn stored_models() -> Vec<(String, Model)> {
    let scales = Vec::from_iter((0..20).map(|output| 200.0 + output as f32));
    let fixed = [
        ("static-u8", Quantization::unsigned(120.0, 127.5, &scales)),
        ("static-i8", Quantization::signed(127.0, &[250.0])),
    ];
    let fixed = fixed.map(|(name, quantization)| (name, quantization.with_projection_scales(&[240.0, 250.0]).into()));
    let plain = ["f32", "f16", "bf32", "bf16", "bf16-cell", "int8"].map(|name| (name, name.parse().unwrap()));
    let stacks = plain.into_iter().chain(fixed).map(|(name, precision)| (name, elaborate(), precision));
    let others = [
        ("chain", load_json(&amp::rtneural()).unwrap(), Precision::Int8),
        ("nam", load_json(&amp::nam(1.0)).unwrap(), Precision::F16),
        ("node", load(&onnx::unit("LSTM", 0.5).float("clip", 2.0).file()).unwrap(), Precision::Bf16),
    ];
    stacks
        .chain(others)
        .map(|(name, model, precision)| (name.to_owned(), model.with_precision(&precision).unwrap()))
        .collect()
}

#[test]
#[cfg_attr(target_family = "wasm", ignore = "it reads files")]
fn files_of_version_1_open_whole() {
    for (name, expected) in stored_models() {
        let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/files/v1-{name}.recurra"));
        assert_eq!(fs::read(&path).unwrap()[8..12], [1, 0, 0, 0]);
        let found = Model::open(path, &LoadOptions::new()).unwrap();
        assert_same_description(&found, &expected);
        assert_eq!(found.rnns()[0].spec(), expected.rnns()[0].spec());
        assert_close(&results(&found), &results(&expected), 1e-6, name);
    }
}

#[test]
fn files_of_version_2_open_whole() {
    let (looped, framed) = (include_bytes!("../files/v2-loop.recurra"), include_bytes!("../files/v2-frames.recurra"));
    assert!(looped[8] == 2 && framed[8] == 2);
    let case = crate::cases::read(crate::loops::LOOPS).remove("listed-0").unwrap();
    assert_eq!(case.check(&load(looped).unwrap(), 2e-5), Ok(()));

    // It adds each frame of two samples to those before, and scales the sums by a constant. Its delay is one.
    let (model, mut output) = (load(framed).unwrap(), [0.0; 4]);
    assert_eq!(model.sample_rate(), Some(8000.0));
    model.stream(1).unwrap().process(&[1.0, 2.0, 3.0, 4.0], &mut output).unwrap();
    assert_eq!(output, [0.0, 3.0, 6.0, 12.0]);
    let amp = load(include_bytes!("../files/v2-chain.recurra")).unwrap();
    assert_close(&results(&amp), &results(&load(include_bytes!("../files/v1-chain.recurra")).unwrap()), 1e-6, "chain");
}

#[track_caller]
fn assert_same_description(found: &Model, expected: &Model) {
    let describe = |model: &Model| {
        let facts = (model.precision(), model.is_amp(), model.sample_rate(), model.warnings());
        format!("{facts:?} {:?} {:?} {:?}", model.inputs(), model.outputs(), model.layers())
    };
    assert_eq!(describe(found), describe(expected));
}

#[test]
fn every_model_comes_back_with_its_bits_in_every_precision() {
    let mut gains = amp::rtneural();
    (gains["in_gain"], gains["out_gain"], gains["in_skip"]) = (3.into(), (-2).into(), 1.into());
    gains["layers"][2]["activation"] = "softmax".into();
    let inputs_only = crate::protobuf::Onnx::new("GRU", &["Y"])
        .input("X")
        .shaped_input("W", &[1, 3, 1])
        .shaped_input("R", &[1, 3, 1]);
    let mut models =
        Vec::from_iter(damage::files().iter().chain([&inputs_only.file()]).map(|file| load(file).unwrap()));
    models.extend([
        elaborate(),
        load_json(&gains).unwrap(),
        stack(Spec::new(Cell::augru_lbr(), 2, 3).with_direction(Direction::Sum).with_layers(2), Convention::PyTorch),
        stack(Spec::premultiplied(Cell::lstm(), 3).with_direction(Direction::Reverse), Convention::Paddle),
    ]);
    for (original, precision) in
        models.iter().flat_map(|model| Precision::PLAIN.iter().map(move |precision| (model, precision)))
    {
        let model = original.with_precision(precision).unwrap();
        assert_close(&results(&model), &results(original), 0.02, format_args!("{model:?}"));
        assert!(model.rnns().iter().all(|rnn| rnn.precision() == precision));

        let file = model.to_bytes().unwrap();
        let again = load(&file).unwrap();
        assert_same_description(&again, &model);
        assert_eq!((again.format(), results(&again), again.to_bytes().unwrap()), ("recurra", results(&model), file));
    }
}

#[test]
fn a_file_says_whether_it_is_cut_off_altered_or_newer() {
    let file = load_json(&amp::nam(1.0)).unwrap().to_bytes().unwrap();
    for index in 0..file.len() {
        assert_refused(load(&file[..index]), &[if index == 0 { "empty" } else { "cut off" }]);
        for bit in 0..8 {
            let mut altered = file.clone();
            altered[index] ^= 1 << bit;
            assert_refused(load(&altered), &["altered"]);
        }
    }
    assert_refused(load(&[&file[..], b"\n"].concat()), &["altered"]);

    let mut newer = file;
    newer[8] = 3;
    assert_refused(load(&newer), &["version 3", "newer"]);
    let message = load(&resealed(newer)).unwrap_err().to_string();
    assert!(message.contains("newer") && !message.contains("altered"), "{message}");
}

pub fn resealed(mut file: Vec<u8>) -> Vec<u8> {
    for (place, covered) in [(20, HEADER..file.len()), (24, 0..24)] {
        let checksum = crc32fast::hash(&file[covered]);
        file[place..][..4].copy_from_slice(&checksum.to_le_bytes());
    }
    file
}

#[test]
fn a_wrong_body_with_the_right_checksum_causes_no_panic() {
    let mut rng = fastrand::Rng::with_seed(2);
    for (_, model) in stored_models().into_iter().skip(5) {
        let (file, mut refused) = (model.to_bytes().unwrap(), 0);
        for _ in 0..1500 {
            let mut changed = file.clone();
            changed[rng.usize(HEADER..file.len())] = if rng.bool() { rng.u8(..) } else { rng.u8(..4) };
            let Ok(model) = load(&resealed(changed)) else {
                refused += 1;
                continue;
            };
            let input = Array::from_f32([2, 1, 1], vec![0.5; 2]).unwrap();
            let _ = (model.layers(), run(&model, &[("X", &input)]), run(&model, &[("input", &input)]), model.stream(1));
        }
        assert!((1..1500).contains(&refused));
    }
}

#[test]
#[cfg_attr(target_family = "wasm", ignore = "it reads files")]
fn saving_replaces_a_file_or_leaves_all_as_it_was() {
    let (folder, model) = (tempfile::tempdir().unwrap(), elaborate());
    let path = folder.path().join("model.recurra");
    fs::write(&path, "old").unwrap();
    model.save(&path).unwrap();
    assert_refused(model.save(folder.path().join("absent/model.recurra")), &["cannot write", "absent"]);
    assert_refused(model.save(folder.path()), &["cannot write", "found a folder"]);
    assert_eq!((fs::read_dir(&folder).unwrap().count(), fs::read(path).unwrap()), (1, model.to_bytes().unwrap()));
}

#[test]
fn a_precision_that_cannot_be_honoured_is_refused() {
    let rounded = elaborate().with_precision(&Precision::Int8).unwrap();
    assert_refused(rounded.with_precision(&Precision::F32), &["from int8 to f32", "original"]);
    assert_refused(Model::from_bytes(&rounded.to_bytes().unwrap(), &LoadOptions::new().with_relu(true)), &["relu"]);
    let mut no_cells = amp::rtneural();
    no_cells["layers"].as_array_mut().unwrap().truncate(1);
    assert_refused(load_json(&no_cells).unwrap().with_precision(&Precision::F16), &["f16", "recurrent"]);
}

#[test]
fn calibration_starts_from_the_stored_state() {
    let one = |value| crate::support::array(&[1, 1, 1], &[value]);
    let node = crate::protobuf::Onnx::new("RNN", &["Y"]).input("X").stored("W", &one(1.0)).stored("R", &one(1.0));
    let model =
        load(&node.input("").input("").stored("h0", &one(4.0)).strings("activations", &["Relu"]).file()).unwrap();
    let quantization = model.calibrate(&one(1.0)).unwrap().unsigned().unwrap();
    assert_eq!((quantization.scale(), quantization.shift()), (51.0, 0.0));
    let fixed = model.with_precision(&quantization.into()).unwrap();
    assert_close(floats(&run(&fixed, &[("X", &one(1.0))]).unwrap()[0]), &[5.0], 1e-6, "Y");
}
