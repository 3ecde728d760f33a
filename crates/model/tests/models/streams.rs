//! Any graph that is causal along time streams, with the bits of a whole run.

use fastrand::Rng;
use recurra_model::{Array, Framing, Model, ModelStream, Result, StreamState};

use crate::cases::{self, Case};
use crate::protobuf::Onnx;
use crate::support::{array, assert_refused, floats, load, noise, run};

const CAUSAL: &[u8] = include_bytes!("../files/causal.zip");

/// Swaps the first two of three axes.
fn swapped(array: &Array) -> Vec<f32> {
    let [rows, steps, size] = array.shape()[..] else { panic!("{:?} is no batch of sequences", array.shape()) };
    let place = |index| (index % rows * steps + index / rows) * size;
    (0..steps * rows).flat_map(|index| &floats(array)[place(index)..][..size]).copied().collect()
}

/// Steps some rows, which must not allocate.
pub fn advance(stream: &mut ModelStream, rows: &[usize], block: &[f32]) -> Result<Vec<f32>> {
    let steps = stream.output_steps(rows[0], block.len() / rows.len() / stream.input_size());
    let (mut output, mut outcome) = (vec![f32::NAN; steps * rows.len() * stream.output_size()], Ok(()));
    assert_eq!(allocation_counter::measure(|| outcome = stream.process_rows(rows, block, &mut output)).count_total, 0);
    outcome.map(|()| output)
}

/// Runs `check` on each model, with its input and its whole output, and reports all that fail.
pub fn for_each_graph(check: impl Fn(&Model, &Array, &Array, &mut Rng) -> Result<bool>) {
    let mut rng = Rng::with_seed(1);
    let failures = Vec::from_iter(cases::read(CAUSAL).into_iter().filter_map(|(name, Case { file, runs })| {
        let (model, inputs) = (load(&file).unwrap(), runs[0].inputs());
        let outcome = run(&model, &inputs).and_then(|whole| check(&model, inputs[0].1, &whole[0], &mut rng));
        (!matches!(outcome, Ok(true))).then(|| format!("{name}: {outcome:?}"))
    }));
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

#[test]
fn random_causal_graphs_give_the_answers_of_onnx_runtime() {
    cases::check_all(&cases::read(CAUSAL), 2e-4);
}

/// Whether a stream of three rows gives the `whole` output of `x`.
pub fn streams_in_random_blocks(model: &Model, x: &Array, whole: &Array, rng: &mut Rng) -> Result<bool> {
    let (mut stream, input, mut is_same) = (model.stream(3)?, swapped(x), true);
    for longest in [1, 9, 90] {
        let (mut rest, mut output) = (&input[..], Vec::new());
        while !rest.is_empty() {
            let block = rest.split_off(..(rng.usize(0..=longest) * 3 * stream.input_size()).min(rest.len()));
            output.extend(advance(&mut stream, &[0, 1, 2], block.unwrap())?);
        }
        output.extend(stream.finish()?);
        let (silence, output) = output.split_at(stream.delay() * 3 * stream.output_size());
        is_same &= silence.iter().all(|&value| value == 0.0) && output == swapped(whole);
    }
    Ok(is_same)
}

/// Does something that must leave every row but `spare` as it is, such as giving that one so many `steps`.
pub fn disturb(stream: &mut ModelStream, spare: usize, steps: usize, rng: &mut Rng) -> Result<()> {
    match rng.usize(..6) {
        0 => *stream = stream.try_clone()?,
        1 => {
            let bytes = stream.state().to_bytes();
            stream.reset();
            stream.set_state(&StreamState::from_bytes(&bytes)?)?;
        }
        2 => stream.reset_row(spare)?,
        _ => _ = advance(stream, &[spare], &vec![1.0; steps * stream.input_size()])?,
    }
    Ok(())
}

#[test]
fn random_blocks_give_the_bits_of_a_whole_run() {
    for_each_graph(streams_in_random_blocks);
}

#[test]
fn rows_step_separately_and_their_state_survives_copies_bytes_and_the_reset_of_another() {
    for_each_graph(|model, x, whole, rng| {
        let mut stream = model.stream(4)?;
        let mut rest = Vec::from_iter(floats(x).chunks(floats(x).len() / 3));
        let (size, mut outputs) = (stream.input_size(), vec![Vec::new(); 3]);
        while let Some(row) = rng.choice(Vec::from_iter((0..3).filter(|&row| !rest[row].is_empty()))) {
            let len = (rng.usize(1..30) * size).min(rest[row].len());
            outputs[row].extend(advance(&mut stream, &[row], rest[row].split_off(..len).unwrap())?);
            disturb(&mut stream, 3, 1, rng)?;
        }
        let (mut alone, state) = (model.stream(1)?, stream.state());
        for (row, output) in outputs.iter_mut().enumerate() {
            alone.set_row(0, &state, row)?;
            output.extend(alone.finish()?);
            output.drain(..alone.delay() * alone.output_size());
        }
        Ok(outputs.concat() == floats(whole))
    });
}

#[test]
fn a_model_that_needs_the_whole_sequence_is_refused_by_its_node() {
    let one = array(&[1, 1, 1], &[1.0]);
    let rnn = Onnx::new("RNN", &["y"]).shaped_input("x", &[0, 1, 1]).stored("W", &one).stored("R", &one);
    assert!(load(&rnn.file()).unwrap().stream(1).is_ok());
    assert_refused(load(&rnn.string("direction", "reverse").file()).unwrap().stream(1), &["RNN"]);
}

#[test]
fn a_packed_framing_makes_a_model_of_frames_take_blocks_of_any_length() {
    let file = Onnx::new("Add", &["y"]).shaped_input("x", &[1, 6]).shaped_input("state", &[1, 6]).file();
    let framing = Framing::new(6).with_hop(4).with_feedback("y", "state");
    let model = load(&load(&file).unwrap().with_framing(framing.clone()).unwrap().to_bytes().unwrap()).unwrap();
    assert_eq!(model.framing(), Some(&framing));

    let samples = noise(&[400], 1);
    let frames = Vec::from_iter([&[0.0; 2], floats(&samples)].concat().windows(6).step_by(4).flatten().copied());
    let mut session = model.session(1).with_feedback("y", "state").unwrap();
    let mut one = |frame| floats(&session.run(&[("x", &array(&[1, 6], frame))]).unwrap()[0].1).to_vec();
    let expected = Vec::from_iter(frames.chunks(6).flat_map(&mut one));
    session.reset();
    assert_eq!(floats(&session.run_frames(&[("x", array(&[100, 1, 6], &frames).view())]).unwrap()[0].1), expected);
    for block in [1, 3, 4, 50, 400] {
        let mut stream = model.stream(1).unwrap();
        let found = floats(&samples).chunks(block).flat_map(|block| advance(&mut stream, &[0], block).unwrap());
        assert_eq!(Vec::from_iter(found), expected, "blocks of {block}");
    }
}

#[test]
fn a_crop_that_is_built_for_the_declared_length_is_refused() {
    let cropped = |end: i64| {
        let list = |value: i64| value.to_le_bytes();
        let slice = Onnx::new("Slice", &["y"]).shaped_input("x", &[1, 50, 1]).raw("start", 7, &[1], &list(0));
        load(&slice.raw("end", 7, &[1], &list(end)).raw("axis", 7, &[1], &list(1)).file()).unwrap()
    };
    assert_refused(cropped(40).stream(1), &["crops the sequence"]);
    assert_eq!(cropped(-10).stream(1).unwrap().delay(), 10);
}

#[test]
fn a_graph_that_reads_its_length_is_refused_though_it_declares_one() {
    let size = Onnx::new("Size", &[]).result("count").shaped_input("x", &[1, 50, 1]);
    let file = size.node("CastLike", &["count", "x"], "steps").then("Div", &["x", "steps"], "y").file();
    assert_refused(load(&file).unwrap().stream(1), &["depends on the length"]);
}

#[test]
fn weights_on_the_left_of_a_product_take_each_step_alone() {
    let (weights, x) =
        (array(&[2, 3], &[1.0, 2.0, 3.0, 4.0, 5.0, 6.0]), array(&[1, 3, 2], &[1.0, 0.0, 0.0, 1.0, 0.0, 1.0]));
    let product = Onnx::new("MatMul", &[]).result("mixed").stored("W", &weights).shaped_input("x", &[1, 3, 0]);
    let model =
        load(&product.default("b", &array(&[2], &[0.5, -0.5])).then("Add", &["mixed", "b"], "y").file()).unwrap();
    assert_eq!(run(&model, &[("x", &x)]).unwrap()[0], array(&[1, 2, 2], &[1.5, 4.5, 4.5, 10.5]));

    let model = load(&Onnx::new("MatMul", &["y"]).stored("W", &weights).shaped_input("x", &[1, 3, 0]).file()).unwrap();
    let mut stream = load(&model.to_bytes().unwrap()).unwrap().stream(1).unwrap();
    assert_eq!(advance(&mut stream, &[0], &[1.0, 0.0, 0.0, 0.0, 1.0, 1.0]).unwrap(), [1.0, 4.0, 5.0, 11.0]);
}

#[test]
fn a_fixed_batch_is_not_taken_for_features_when_time_is_padded() {
    let pads = Vec::from_iter([0_i64, 2, 0, 0, 1, 0].into_iter().flat_map(i64::to_le_bytes));
    let model =
        load(&Onnx::new("Pad", &["y"]).shaped_input("x", &[4, 7, 1]).raw("pads", 7, &[6], &pads).file()).unwrap();
    assert_eq!(model.stream(1).unwrap().input_size(), 1);
}

#[test]
fn a_graph_that_treats_short_sequences_otherwise_is_refused() {
    let size = Onnx::new("Size", &[]).result("count").shaped_input("x", &[1, 0, 1]).raw_default(
        "few",
        7,
        &[],
        &5_i64.to_le_bytes(),
    );
    let flag = size.node("Greater", &["count", "few"], "is_long").node("CastLike", &["is_long", "x"], "gain");
    assert_refused(load(&flag.then("Mul", &["x", "gain"], "y").file()).unwrap().stream(1), &["depends on the length"]);
}

#[test]
fn a_delay_a_stride_or_a_frame_past_the_limit_is_refused() {
    let list = |value: i64| value.to_le_bytes();
    let slice = |start: i64, end: i64, step: i64| {
        let node = Onnx::new("Slice", &["y"]).shaped_input("x", &[1, 0, 1]).raw("start", 7, &[1], &list(start));
        let node = node.raw("end", 7, &[1], &list(end)).raw("axis", 7, &[1], &list(1));
        load(&node.raw("step", 7, &[1], &list(step)).file()).unwrap()
    };
    let pool = Onnx::new("MaxPool", &["y"]).shaped_input("x", &[1, 4096, 0]).ints("kernel_shape", &[2]);
    let pool = load(&pool.ints("dilations", &[1 << 13]).ints("pads", &[1 << 13, 0]).file()).unwrap();
    let framed = slice(0, i64::MAX, 1).with_framing(Framing::new(1 << 24).with_hop(1 << 23)).unwrap();
    assert_refused(pool.stream(1), &["16777216 values"]);
    assert_refused(framed.stream(1), &["strides", "4194304 steps"]);
    assert_refused(slice(0, -(1 << 23), 1).stream(1), &["none for 161280 steps"]);
    assert!(slice(0, i64::MAX, 1 << 23).stream(1).is_err());
}

#[test]
fn a_frame_may_be_half_a_minute_of_audio() {
    let peak = Onnx::new("ReduceMax", &["y"]).shaped_input("x", &[1, 0]);
    let mut stream = load(&peak.file()).unwrap().with_framing(Framing::new(480_000)).unwrap().stream(1).unwrap();
    let ramp = Vec::from_iter((1..=1_000_000).map(|step| step as f32));
    assert_eq!(advance(&mut stream, &[0], &ramp).unwrap(), [480_000.0, 960_000.0]);
}

#[test]
fn a_layer_over_all_features_is_not_taken_for_a_window_over_time() {
    // Each takes the features whole, and then needs all the steps.
    let shape = [1, 3, -1, 4].map(i64::to_le_bytes).concat();
    let dense = Onnx::new("Reshape", &[]).result("tokens").shaped_input("x", &[0, 3, 4]).raw("shape", 7, &[4], &shape);
    let dense = dense.and(Onnx::new("MatMul", &[]).result("h").operand("tokens").stored("w", &noise(&[4, 5], 1)));
    let conv =
        Onnx::new("Conv", &[]).result("h").shaped_input("x", &[0, 1, 6, 4]).stored("w", &noise(&[5, 1, 2, 4], 1));
    for (layer, axis) in [(dense, 1), (conv, 2)] {
        let axis = i64::to_le_bytes(axis);
        let total = Onnx::new("ReduceSum", &["y"]).operand("h").raw("axes", 7, &[1], &axis);
        assert_refused(load(&layer.and(total).file()).unwrap().stream(1), &["streaming this model"]);
    }
    let causal = Onnx::new("Conv", &["y"]).shaped_input("x", &[0, 4, 6]).stored("w", &noise(&[5, 4, 2], 1));
    assert_eq!(load(&causal.file()).unwrap().stream(1).unwrap().input_size(), 4);
}

#[test]
fn frames_give_and_feed_back_inputs_that_have_defaults() {
    let scaled = Onnx::new("Mul", &[]).result("scaled").shaped_input("x", &[1, 1]).shaped_input("gain", &[1, 1]);
    let sum = scaled.and(Onnx::new("Add", &["y"]).operand("scaled").shaped_input("sum", &[1, 1]));
    let whole =
        load(&sum.default("gain", &array(&[1, 1], &[2.0])).default("sum", &array(&[1, 1], &[7.0])).file()).unwrap();
    let fed = Framing::new(1).with_feedback("y", "sum");
    for model in
        [load(&whole.to_whole_bytes().unwrap()).unwrap(), whole.with_precision(&recurra::Precision::F16).unwrap()]
    {
        assert_eq!(model.inputs(), whole.inputs());
        for (framing, expected) in [(fed.clone(), [9.0, 11.0]), (fed.clone().with_constant("gain", 5.0), [12.0, 17.0])]
        {
            let framed = model.with_framing(framing).unwrap();
            for model in [load(&framed.to_bytes().unwrap()).unwrap(), framed] {
                assert_eq!(advance(&mut model.stream(1).unwrap(), &[0], &[1.0; 2]).unwrap(), expected);
            }
        }
    }
}
