//! PyTorch's checkpoints. One of them holds an object that would end the process if it were unpickled.

use recurra_model::{LoadOptions, Model};

use crate::cases;
use crate::support::{assert_refused, load};

pub const CHECKPOINTS: &[u8] = include_bytes!("../files/checkpoints.zip");

#[test]
fn stacks_are_found_wherever_they_are_nested() {
    let cases = cases::read(CHECKPOINTS);
    assert_eq!(cases.len(), 21);
    for (name, case) in cases {
        let options = match name.split_once(':').unwrap().1 {
            "" => LoadOptions::new(),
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
fn torchscript_warns_that_it_does_not_tell_tanh_from_relu() {
    // Its archive has one more pickle.
    let file = cases::read(CHECKPOINTS).remove("zip-plain:").unwrap().file;
    let mut archive = zip::ZipWriter::new_append(std::io::Cursor::new(file.clone())).unwrap();
    archive.start_file("archive/constants.pkl", zip::write::SimpleFileOptions::default()).unwrap();
    let scripted = archive.finish().unwrap().into_inner();
    assert!(load(&file).unwrap().warnings().is_empty() && load(&scripted).unwrap().warnings()[0].contains("relu"));
}
