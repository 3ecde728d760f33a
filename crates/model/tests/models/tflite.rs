//! TFLite files, against the answers of LiteRT.

use std::collections::BTreeMap;

use recurra_model::{Array, LoadOptions, Model};

use crate::cases::{self, Case, Run};
use crate::support::{assert_close, assert_refused, floats, load, noise, play, run};

pub const OPERATORS: &[u8] = include_bytes!("../files/tflite-operators.zip");
pub const MODELS: &[u8] = include_bytes!("../files/tflite-models.zip");
const REFUSED: &[u8] = include_bytes!("../files/tflite-refused.zip");
const TOLERANCE: f32 = 2e-5;

/// The runs of a case are one call after another. A dynamic-range file has the answers for its weights as floats.
fn read(archive: &[u8]) -> BTreeMap<String, Case> {
    let mut cases = cases::read(archive);
    cases.iter_mut().filter(|(name, _)| name.starts_with("dynamic")).for_each(|(_, case)| _ = case.runs.pop());
    cases
}

/// Runs `check` on each case whose name has one of these starts, and reports all that fail.
fn for_each(starts: &[&str], check: impl Fn(&str, &Model, &[Run]) -> Result<(), Box<dyn std::error::Error>>) {
    let all = read(OPERATORS).into_iter().chain(read(MODELS));
    let picked = Vec::from_iter(all.filter(|(name, _)| starts.iter().any(|start| name.starts_with(start))));
    let outcome = |name, case: &Case| check(name, &load(&case.file)?, &case.runs);
    let failures = picked.iter().filter_map(|(name, case)| Some(format!("{name}: {}", outcome(name, case).err()?)));
    let failures = Vec::from_iter(failures);
    assert!(failures.is_empty() && !picked.is_empty(), "{}", failures.join("\n"));
}

#[test]
fn every_plain_run_gives_the_answer_of_a_fresh_interpreter() {
    let mut cases = BTreeMap::from_iter(read(OPERATORS).into_iter().chain(read(MODELS)));
    cases.values_mut().for_each(|case| case.runs.truncate(1));
    // A loop that stops on its data allocates. The next test has its answers.
    cases.remove("WHILE-0-None-0");
    cases::check_all(&cases, TOLERANCE);
}

#[test]
fn a_session_carries_variables_as_the_interpreter_does() {
    for_each(&[""], |_, model, runs| {
        for model in [model, &load(&model.to_bytes()?)?] {
            let mut session = model.session(1).with_stateful_layers()?;
            for _ in 0..2 {
                for run in runs {
                    run.check(session.run(&run.inputs())?, TOLERANCE)?;
                }
                session.reset();
            }
        }
        Ok(())
    });
}

#[test]
fn the_loops_and_the_fused_layers_of_keras_become_stock_cells() {
    for_each(&["cell-"], |name, model, _| {
        let kinds = Vec::from_iter(model.rnns().iter().map(|rnn| format!("{:?}", rnn.spec().cell().kind())));
        let is_named = |kind: &str| name.to_lowercase().contains(&kind[..3].to_lowercase());
        if matches!(&kinds[..], [kind] if is_named(kind)) { Ok(()) } else { Err(format!("{kinds:?}").into()) }
    });
}

/// The first row of the only array.
fn first_row(arrays: &BTreeMap<String, Array>) -> &[f32] {
    let array = arrays.values().next().unwrap();
    &floats(array)[..floats(array).len() / array.shape()[0]]
}

#[test]
fn causal_models_stream_with_the_bits_of_a_whole_run() {
    for_each(&["cell-", "causal-"], |name, model, runs| {
        let (input, stream) = (first_row(&runs[0].inputs), model.stream(1)?);
        let whole = run(model, &runs[0].inputs())?.remove(0);
        let whole = &floats(&whole)[..floats(&whole).len() / whole.shape()[0]];
        for block in [1, 5] {
            let found = if name.contains("last") {
                let (mut stream, mut last) = (stream.try_clone()?, vec![0.0; whole.len()]);
                input.chunks(block * stream.input_size()).try_for_each(|block| stream.process(block, &mut last))?;
                last
            } else {
                play(model, input, block)
            };
            if found != whole {
                return Err(format!("{found:?}, not {whole:?}").into());
            }
        }
        Ok(())
    });
}

#[test]
fn a_stream_carries_variables_from_call_to_call() {
    let stateful = ["LSTM", "GRU", "SimpleRNN"].map(|cell| format!("cell-{cell}-st"));
    for_each(&[&stateful[0], &stateful[1], &stateful[2], "ring_buffer", "SVDF", "LSTM", "RNN"], |name, model, runs| {
        assert!(model.is_stateful() && model.takes_calls() != name.contains("stateful"), "{name}");
        let found = play(model, &joined(runs, |run| &run.inputs), 2);
        assert_close(&found, &joined(runs, |run| &run.outputs), TOLERANCE.into(), name);
        Ok(())
    });
}

/// The values of the only array of each run, one after another.
fn joined(runs: &[Run], side: fn(&Run) -> &BTreeMap<String, Array>) -> Vec<f32> {
    runs.iter().flat_map(|run| side(run).values().flat_map(floats)).copied().collect()
}

#[test]
fn frames_carry_variables() {
    for_each(&["cell-", "ring_buffer", "UNIDIRECTIONAL_SEQUENCE_RNN"], |name, model, runs| {
        let (port, first) = runs[0].inputs()[0];
        let frames = Array::from_f32([&[runs.len()], first.shape()].concat(), joined(runs, |run| &run.inputs))?;
        let mut session = model.session(1).with_stateful_layers()?;
        let (_, found) = &session.run_frames(&[(port, frames.view())])?[0];
        assert_close(floats(found), &joined(runs, |run| &run.outputs), TOLERANCE.into(), name);
        Ok(())
    });
}

#[test]
fn a_state_of_one_row_serves_an_open_batch() {
    for_each(&["open_batch"], |name, model, runs| {
        let mut session = model.session(1).with_stateful_layers()?;
        for run in runs {
            let ((port, row), expected) = (run.inputs()[0], first_row(&run.outputs).repeat(3));
            let rows = Array::from_f32([3, 4, 2], floats(row).repeat(3))?;
            assert_close(floats(&session.run(&[(port, &rows)])?[0].1), &expected, TOLERANCE.into(), name);
        }
        Ok(())
    });
}

#[test]
fn dynamic_range_files_are_within_the_rounding_of_litert() {
    let all = cases::read(OPERATORS).into_iter().chain(cases::read(MODELS));
    let dynamic = Vec::from_iter(all.filter(|(name, _)| name.starts_with("dynamic")));
    assert_eq!(dynamic.len(), 4);
    for (name, Case { file, runs }) in dynamic {
        let (model, hybrid) = (load(&file).unwrap(), runs.last().unwrap());
        // LiteRT rounds each activation by up to 1/254 of the largest in its row.
        assert_eq!(hybrid.check(model.session(1).run(&hybrid.inputs()).unwrap(), 0.02), Ok(()), "{name}");
    }
}

#[test]
fn ports_have_the_names_and_the_open_sizes_of_their_tensors() {
    let cases = read(MODELS);
    for name in ["cell-LSTM-open-keras2", "cell-GRU-open-keras3"] {
        let model = load(&cases[name].file).unwrap();
        let ports = Vec::from_iter(model.inputs().iter().chain(model.outputs()).map(ToString::to_string));
        let output = cases[name].runs[0].outputs.keys().next().unwrap();
        assert_eq!(ports, ["serving_default_x:0: f32 [1, ?, 3]".to_owned(), format!("{output}: f32 [1, ?, 3]")]);
        assert_eq!(model.format(), "tflite");
        assert!(model.sequence().is_some_and(|port| port.is_batch_first() && port.gives_sequence()), "{name}");
    }
}

#[test]
fn a_prefix_picks_one_layer() {
    let cases = read(MODELS);
    for case in ["cell-LSTM-fixed-keras2", "cell-GRU-fixed-keras3"].map(|name| &cases[name]) {
        let name = load(&case.file).unwrap().layers()[0].name().unwrap().to_owned();
        let layer = Model::from_bytes(&case.file, &LoadOptions::new().with_prefix(&name)).unwrap();
        let found = run(&layer, &[("input", case.runs[0].inputs()[0].1)]).unwrap();
        assert_close(floats(&found[0]), floats(case.runs[0].outputs.values().next().unwrap()), TOLERANCE.into(), name);
    }
}

#[test]
fn what_cannot_be_honoured_is_refused_by_name() {
    let cases = cases::read(REFUSED);
    let refusals: [(_, &[_]); 15] = [
        ("flex", &["Flex TFLite file", "FlexTensorListReserve"]),
        ("integer", &["full-integer", "INT8"]),
        ("tanh", &["ADD", "fused activation TANH"]),
        ("basic", &["LSTM", "`kernel_type` BASIC"]),
        ("linear", &["LSTM", "activation NONE"]),
        ("shuffled", &["FULLY_CONNECTED", "`weights_format`"]),
        ("newer", &["FULLY_CONNECTED", "field 5 of its options"]),
        ("symmetric", &["MIRROR_PAD", "SYMMETRIC"]),
        ("sparse", &["sparse tensor `t1`"]),
        ("shifted", &["zero point", "`t1`"]),
        ("assigning", &["variable `count` within WHILE or IF"]),
        ("endless", &["at most 16 subgraphs"]),
        ("doubling", &["graph of the TFLite file", "may expand to at most"]),
        ("weights", &["tensor", "may expand to at most"]),
        ("tables", &["tables of the TFLite file", "may expand to at most"]),
    ];
    refusals.into_iter().for_each(|(name, words)| assert_refused(load(&cases[name].file), words));
    for (name, operator) in [("custom", "the custom operator Mfcc"), ("builtin", "UNIQUE")] {
        let model = load(&cases[name].file).unwrap();
        assert_eq!(model.unsupported(), [operator]);
        assert_refused(run(&model, &[("t0", &noise(&[2, 2], 0))]), &[operator]);
    }
}
