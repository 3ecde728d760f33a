//! Random models of Keras's layers and operations, against the answers of the versions that saved them.

use std::collections::BTreeMap;

use recurra_model::{Array, Dim};

use crate::cases::{self, Case};
use crate::support::{array, assert_close, floats, load, run};

const VERSIONS: [(&str, &[u8]); 4] = [
    ("graph mode", include_bytes!("../files/keras-nodes.zip")),
    ("2.22", include_bytes!("../files/keras-layers-2.22.zip")),
    ("3.10", include_bytes!("../files/keras-layers-3.10.zip")),
    ("3.16", include_bytes!("../files/keras-layers-3.16.zip")),
];

pub fn all() -> BTreeMap<String, Case> {
    let named = |(version, archive)| {
        cases::read(archive).into_iter().map(move |(name, case)| (format!("{name} of {version}"), case))
    };
    VERSIONS.into_iter().flat_map(named).collect()
}

#[test]
fn random_models_give_the_answers_of_keras() {
    cases::check_all(&all(), 2e-5);
}

#[test]
fn outputs_have_the_shapes_that_their_ports_declare() {
    for (name, case) in all() {
        let Ok(model) = load(&case.file) else { continue };
        for (index, port) in model.outputs().iter().enumerate() {
            let (Some(declared), found) = (port.shape(), case.runs[0].outputs[&format!("#{index}")].shape()) else {
                continue;
            };
            let fits = |(dim, size): (&Dim, &usize)| !matches!(dim, Dim::Fixed(fixed) if fixed != size);
            let is_right = declared.len() == found.len() && declared.iter().zip(found).all(fits);
            assert!(is_right, "{name}: `{}` is {found:?}, not {declared:?}", port.name());
        }
    }
}

#[test]
fn causal_models_stream_with_the_bits_of_a_whole_run() {
    let (mut rng, causal) =
        (fastrand::Rng::with_seed(1), all().into_iter().filter(|(name, _)| name.starts_with("causal")));
    let streamed = causal.map(|(name, case)| {
        let (model, inputs) = (load(&case.file).unwrap(), case.runs[0].inputs());
        let (mut stream, whole) = (model.stream(1).expect(&name), run(&model, &inputs).unwrap());
        let [mut rest, expected] =
            [inputs[0].1, &whole[0]].map(|rows| &floats(rows)[..floats(rows).len() / rows.shape()[0]]);
        let mut found = Vec::new();
        while !rest.is_empty() {
            let steps = rng.usize(1..6).min(rest.len() / stream.input_size());
            let mut output = vec![0.0; stream.output_steps(0, steps) * stream.output_size()];
            stream.process(rest.split_off(..steps * stream.input_size()).unwrap(), &mut output).unwrap();
            found.extend(output);
        }
        found.extend(stream.finish().unwrap());
        assert_eq!(found[stream.delay() * stream.output_size()..], *expected, "{name}");
    });
    assert!(streamed.count() > 0);
}

#[test]
fn a_stateful_loop_carries_its_state_from_call_to_call() {
    let stateful = all().into_iter().filter(|(name, _)| name.starts_with("stateful")).map(|(name, case)| {
        let (model, (port, x)) = (load(&case.file).unwrap(), case.runs[0].inputs()[0]);
        let half = |whole: &Array, index: usize| {
            let (mut shape, rows) = (whole.shape().to_vec(), floats(whole).chunks(floats(whole).len() / 6));
            shape[1] /= 2;
            array(&shape, &Vec::from_iter(rows.skip(index).step_by(2).flatten().copied()))
        };
        for model in [load(&model.to_bytes().unwrap()).unwrap(), model] {
            let mut session = model.session(1).with_stateful_layers().unwrap();
            for index in [0, 1] {
                let (found, expected) =
                    (session.run(&[(port, &half(x, index))]).unwrap(), half(&case.runs[0].outputs["#0"], index));
                assert_close(floats(&found[0].1), floats(&expected), 2e-5, &name);
            }
            assert!(model.stream(2).is_ok());
        }
    });
    assert_eq!(stateful.count(), 3);
}
