//! ONNX's `Loop` and `Scan`, and the sequences that they carry.

use recurra_model::{Error, Model};

use crate::cases;
use crate::support::{array, assert_refused, load, noise};

pub const LOOPS: &[u8] = include_bytes!("../files/loops.zip");

#[test]
fn loops_of_every_kind_give_the_answers_of_onnx_runtime() {
    let mut failures = Vec::new();
    for (name, case) in cases::read(LOOPS) {
        let model = load(&case.file).unwrap();
        for model in [load(&model.to_bytes().unwrap()).unwrap(), model] {
            let (run, mut session) = (&case.runs[0], model.session(1));
            // Only a loop whose shapes are fixed promises not to allocate.
            let outcome = if ["stopping", "uncounted", "growing"].iter().any(|kind| name.starts_with(kind)) {
                session.run(&run.inputs()).map_err(|error| error.to_string()).and_then(|found| run.check(found, 2e-5))
            } else {
                case.check(&model, 2e-5)
            };
            failures.extend(outcome.err().map(|error| format!("{name}: {error}")));
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

/// A loop whose values stay at -2, which is below any limit that would stop it.
fn endless() -> (Model, cases::Run) {
    let mut case = cases::read(LOOPS).remove("uncounted-0").unwrap();
    let mut run = case.runs.remove(0);
    *run.inputs.values_mut().find(|array| array.shape() == [2, 3]).unwrap() = array(&[2, 3], &[-2.0; 6]);
    (load(&case.file).unwrap(), run)
}

#[test]
fn an_endless_loop_can_be_interrupted() {
    let ((model, run), mut asked) = (endless(), 0..3);
    let mut session = model.session(1).with_interrupt(move || asked.next().is_none());
    assert!(matches!(session.run(&run.inputs()), Err(Error::Interrupted)));
}

#[test]
#[cfg_attr(
    any(debug_assertions, target_family = "wasm"),
    ignore = "it takes minutes unless it is optimised and native"
)]
fn an_endless_loop_meets_a_limit() {
    let (model, run) = endless();
    assert_refused(model.session(1).run(&run.inputs()), &["the turns of a loop"]);
}

#[test]
fn inputs_that_are_scanned_together_must_be_as_long() {
    let mut refused = 0;
    for mut case in cases::read(LOOPS).into_values().filter(|case| case.runs[0].inputs.len() == 4) {
        let mut run = case.runs.remove(0);
        let mask = run.inputs.values_mut().rfind(|array| matches!(array.shape(), [_, _, 1]));
        if let (Some(mask), true) = (mask, case.file.windows(4).any(|word| word == b"Scan")) {
            *mask = noise(&[mask.shape()[0] + 1, mask.shape()[1], 1], 1);
            assert_refused(load(&case.file).unwrap().session(1).run(&run.inputs()), &["Scan"]);
            refused += 1;
        }
    }
    assert!(refused > 0);
}
