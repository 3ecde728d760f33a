//! PyTorch's checkpoints. One of them holds an object that would end the process if it were unpickled.

use recurra_model::{Error, LoadOptions, Model};

use crate::cases;
use crate::support::{assert_refused, load};

pub const CHECKPOINTS: &[u8] = include_bytes!("../files/checkpoints.zip");
pub const MODULES: &[u8] = include_bytes!("../files/modules.zip");
pub const QUANTIZED: &[u8] = include_bytes!("../files/quantized.zip");

#[test]
fn stacks_are_found_wherever_they_are_nested() {
    let cases = cases::read(CHECKPOINTS);
    assert_eq!(cases.len(), 21);
    for (name, case) in cases {
        let options = match name.split_once(':').unwrap().1 {
            "" => LoadOptions::new().with_tanh(name == "zip-plain:"),
            prefix => LoadOptions::new().with_prefix(prefix),
        };
        let model = Model::from_bytes(&case.file, &options).unwrap_or_else(|error| panic!("{name}: {error}"));
        assert_eq!((model.format(), case.check(&model, 2e-6)), ("pytorch", Ok(())), "{name}");
    }
}

#[test]
fn a_choice_between_stacks_is_left_to_the_user() {
    let cases = cases::read(CHECKPOINTS);
    let pick = |name: &str, prefix| Model::from_bytes(&cases[name].file, &LoadOptions::new().with_prefix(prefix));
    assert_refused(load(&cases["zip-training:encoder.lstm"].file), &["`state_dict.cell`", "`state_dict.encoder.lstm`"]);
    assert_refused(pick("zip-averaged:ema.0.encoder.lstm", "cell"), &["`ema.0.cell`", "`model.cell`"]);
    let warnings = pick("legacy-training:encoder.lstm", "cell").unwrap().warnings().concat();
    assert!(warnings.contains("head.weight") && !warnings.contains("exp_avg"), "{warnings}");
}

#[test]
fn a_module_runs_as_it_does_in_pytorch_or_asks_or_is_refused() {
    let cases = cases::read(MODULES);
    assert_eq!(cases.len(), 76);
    for (name, case) in cases {
        let (loaded, (fate, kind)) = (load(&case.file), name.split_once(':').unwrap());
        let model = match (fate, fate.strip_prefix("prefix=")) {
            ("runs", _) => loaded,
            ("batch-first", _) => Model::from_bytes(&case.file, &LoadOptions::new().with_batch_first(true)),
            (_, Some(prefix)) => {
                assert!(matches!(loaded, Err(Error::Unstated { option: "prefix", .. })), "{name}: {loaded:?}");
                Model::from_bytes(&case.file, &LoadOptions::new().with_prefix(prefix))
            }
            _ => {
                assert_refused(
                    loaded,
                    &["parametrisation", if kind == "chained" { "Negative" } else { "weight_hh_l0" }],
                );
                continue;
            }
        };
        let model = model.unwrap_or_else(|error| panic!("{name}: {error}"));
        assert_eq!(case.check(&model, 2e-6), Ok(()), "{name}");
        assert_eq!(case.check(&load(&model.to_bytes().unwrap()).unwrap(), 2e-6), Ok(()), "{name}, packed");
        assert!(fate != "runs" || model.warnings().is_empty(), "{name}");
    }
}

#[test]
fn an_option_that_a_module_contradicts_is_refused() {
    let cases = cases::read(MODULES);
    for form in ["pickled", "scripted", "traced"] {
        let open = |name: &str, options| Model::from_bytes(&cases[&format!("runs:{form}-{name}")].file, &options);
        assert_refused(open("tanh", LoadOptions::new().with_relu(true)), &["`relu`", "tanh"]);
        assert_refused(open("relu-cell", LoadOptions::new().with_tanh(true)), &["`tanh`", "relu"]);
        assert_refused(open("gru-time-major", LoadOptions::new().with_batch_first(true)), &["time-major"]);
        open("relu-batch-first", LoadOptions::new().with_batch_first(true).with_relu(true)).unwrap();
    }
}

#[test]
fn a_dynamically_quantised_stack_runs_with_its_rounded_weights() {
    let cases = cases::read(QUANTIZED);
    assert_eq!(cases.len(), 82);
    for (name, case) in cases {
        let options = match name.split_once(':').unwrap().0 {
            "runs" => LoadOptions::new(),
            "relu" => LoadOptions::new().with_relu(true),
            "head" => {
                assert_refused(load(&case.file), &["head", "recurra.torch.convert(module, (example,))"]);
                LoadOptions::new().with_prefix("rnn")
            }
            _ => {
                assert_refused(load(&case.file), &["two layers or two directions"]);
                continue;
            }
        };
        let model = Model::from_bytes(&case.file, &options).unwrap_or_else(|error| panic!("{name}: {error}"));
        assert_eq!(case.check(&model, 2e-6), Ok(()), "{name}");
        assert_eq!(model.warnings().concat().contains("int8 weights"), !name.contains("float16"), "{name}");
    }
}
