//! The C interface, called as C would call it.

#![cfg(not(target_family = "wasm"))]
#![allow(unsafe_code, clippy::undocumented_unsafe_blocks, reason = "every call keeps the header's contract")]

use std::ffi::{CStr, CString};
use std::ptr::{null, null_mut};
use std::{env, fs, mem};

use recurra_c::*;
use recurra_model::{LoadOptions, Model};

const AMP: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/amp.json");

#[track_caller]
fn ok(status: RecurraStatus) {
    assert_eq!(status, RecurraStatus::Ok, "{:?}", unsafe { CStr::from_ptr(recurra_error_message()) });
}

#[track_caller]
fn fails(status: RecurraStatus, expected: RecurraStatus, words: &str) {
    let message = unsafe { CStr::from_ptr(recurra_error_message()) }.to_str().unwrap();
    assert!(status == expected && message.contains(words), "{status:?}: {message}");
}

#[track_caller]
fn invalid(status: RecurraStatus, words: &str) {
    fails(status, RecurraStatus::Invalid, words);
}

fn amp_stream(rows: usize) -> *mut RecurraStream {
    let (bytes, mut model, mut stream) = (fs::read(AMP).unwrap(), null_mut(), null_mut());
    unsafe {
        ok(recurra_model_from_bytes(bytes.as_ptr().cast(), bytes.len(), null(), &mut model));
        ok(recurra_stream_new(model, rows, &mut stream));
        recurra_model_free(model);
    }
    stream
}

/// `h' = relu(2 x + h)`.
fn summing_layer() -> RecurraLayer {
    RecurraLayer {
        reserved: [0; 16],
        cell: c"rnn-relu".as_ptr(),
        convention: c"pytorch".as_ptr(),
        input_size: 1,
        hidden_size: 1,
        input_weights: RecurraFloats { data: &2.0, length: 1 },
        recurrent_weights: RecurraFloats { data: &1.0, length: 1 },
        ..unsafe { mem::zeroed() }
    }
}

#[test]
fn the_header_is_the_one_that_the_code_generates() {
    let (folder, mut generated) = (env!("CARGO_MANIFEST_DIR"), Vec::new());
    let config = cbindgen::Config::from_file(format!("{folder}/cbindgen.toml")).unwrap();
    let builder = cbindgen::Builder::new().with_config(config).with_src(format!("{folder}/src/lib.rs"));
    builder.generate().unwrap().write(&mut generated);
    let (path, generated) = (format!("{folder}/include/recurra.h"), String::from_utf8(generated).unwrap());
    if env::var_os("RECURRA_WRITE_HEADER").is_some() {
        fs::write(&path, &generated).unwrap();
    }
    assert!(fs::read_to_string(path).unwrap().lines().eq(generated.lines()), "run with RECURRA_WRITE_HEADER=1");
}

#[test]
fn a_stream_gives_the_bits_of_the_library_in_place_or_not_and_never_allocates() {
    let (stream, dry) = (amp_stream(3), Vec::from_iter((0..3000).map(|index| (index as f32 / 40.0).sin())));
    let (mut expected, mut apart, mut in_place) = (dry.clone(), vec![0.0; 3000], dry.clone());
    Model::open(AMP, &LoadOptions::new()).unwrap().stream(3).unwrap().process(&dry, &mut expected).unwrap();
    let allocations = allocation_counter::measure(|| unsafe {
        for (input, output) in dry.chunks(192).zip(apart.chunks_mut(192)) {
            ok(recurra_stream_run(stream, input.as_ptr(), input.len(), output.as_mut_ptr(), output.len()));
        }
        ok(recurra_stream_reset(stream));
        ok(recurra_stream_run(stream, null(), 0, null_mut(), 0));
        let block = in_place.as_mut_ptr();
        ok(recurra_stream_run(stream, block, 3000, block, 3000));
    });
    assert!(apart == expected && in_place == expected && allocations.count_total == 0);
    unsafe { recurra_stream_free(stream) };
}

#[test]
fn wrong_blocks_are_errors_that_write_nothing() {
    let (stream, mut block) = (amp_stream(2), [0.5; 8]);
    let start = block.as_mut_ptr();
    unsafe {
        invalid(recurra_stream_run(null_mut(), start, 2, start.add(2), 2), "the stream: expected a pointer");
        invalid(recurra_stream_run(stream, null(), 2, start, 2), "the input: expected a pointer");
        invalid(recurra_stream_run(stream, start, 2, null_mut(), 2), "the output: expected a pointer");
        invalid(recurra_stream_run(stream, start.byte_add(1), 2, start.add(4), 2), "misaligned");
        invalid(recurra_stream_run(stream, start, usize::MAX, start, usize::MAX), "fits in memory");
        invalid(recurra_stream_run(stream, start, 4, start.add(4), 2), "stream output");
        invalid(recurra_stream_run(stream, start, 4, start.add(2), 4), "a part of it");
        invalid(recurra_stream_run(stream, start, 3, start, 3), "whole steps");
        invalid(recurra_stream_reset(null_mut()), "null");
        assert_eq!((recurra_stream_input_size(stream), recurra_stream_output_size(null())), (1, 0));
        recurra_stream_free(stream);
        recurra_stream_free(null_mut());
    }
    assert_eq!(block, [0.5; 8]);
}

#[test]
fn options_say_what_a_file_does_not() {
    let file = br#"{"weight_ih_l0": [[1]], "weight_hh_l0": [[1]]}"#;
    unsafe {
        let mut model = null_mut();
        let mut load =
            |options: RecurraOptions| recurra_model_from_bytes(file.as_ptr().cast(), file.len(), &options, &mut model);
        invalid(load(mem::zeroed()), "`tanh` option");
        let backend = RecurraOptions { keras_backend: c"jax".as_ptr(), ..mem::zeroed() };
        fails(load(backend), RecurraStatus::Unsupported, "`keras_backend`");
        ok(load(RecurraOptions { tanh: true, batch_first: true, ..mem::zeroed() }));
        recurra_model_free(model);
    }
}

#[test]
fn a_failed_load_says_why_and_gives_null() {
    let (path, mut model) = (CString::new(AMP).unwrap(), std::ptr::dangling_mut());
    let options = |dtype: &CStr| RecurraOptions { dtype: dtype.as_ptr(), ..unsafe { mem::zeroed() } };
    unsafe {
        fails(recurra_model_open(c"absent.nam".as_ptr(), null(), &mut model), RecurraStatus::Io, "absent.nam");
        assert!(model.is_null());
        fails(
            recurra_model_from_bytes(c"{\"a\":".as_ptr().cast(), 5, null(), &mut model),
            RecurraStatus::Damaged,
            "JSON",
        );
        invalid(recurra_model_open(null(), null(), &mut model), "the path");
        invalid(recurra_model_open(path.as_ptr(), null(), null_mut()), "the place for the result");
        invalid(recurra_model_open(path.as_ptr(), &options(c"f8"), &mut model), "bf16");
        invalid(
            recurra_model_from_layer(&RecurraLayer { hidden_size: 2, ..summing_layer() }, &mut model),
            "input weights",
        );
        invalid(recurra_model_from_layer(&RecurraLayer { cell: null(), ..summing_layer() }, &mut model), "the cell");
        invalid(
            recurra_model_from_layer(&RecurraLayer { reserved: [1; 16], ..summing_layer() }, &mut model),
            "reserved",
        );
        ok(recurra_model_open(path.as_ptr(), &options(c"int8"), &mut model));
        invalid(recurra_stream_new(model, 0, &mut null_mut()), "rows");
        assert_ne!(recurra_stream_new(model, usize::MAX, &mut null_mut()), RecurraStatus::Internal);
        recurra_model_free(model);
    }
}

#[test]
fn a_session_streams_a_layer_through_feedback_without_allocating() {
    let (mut model, mut session, x, mut y) = (null_mut(), null_mut(), [1.0_f32, 2.0], [0.0_f32; 2]);
    let feedback = RecurraFeedback { output: c"h_n".as_ptr(), input: c"h_0".as_ptr() };
    let (name, shape, data) = (c"input".as_ptr(), [2, 1, 1], x.as_ptr().cast());
    let input = RecurraInput { name, element_type: 0, shape: shape.as_ptr(), rank: 3, data, length: 2 };
    let output = RecurraOutput { name: c"output".as_ptr(), element_type: 0, data: y.as_mut_ptr().cast(), length: 2 };
    unsafe {
        ok(recurra_model_from_layer(&summing_layer(), &mut model));
        assert_eq!(CStr::from_ptr(recurra_model_output_name(model, 1)), c"h_n");
        assert!(recurra_model_output_name(model, 2).is_null());
        ok(recurra_session_new(model, 1, &feedback, 1, &mut session));
        recurra_model_free(model);

        let run = || {
            ok(recurra_session_run(session, &input, 1, &output, 1));
            output.data.cast::<[f32; 2]>().read()
        };
        assert_eq!([run(), run()], [[2.0, 6.0], [8.0, 12.0]]);
        let allocations = allocation_counter::measure(|| {
            assert_eq!(run(), [14.0, 18.0]);
            ok(recurra_session_reset(session));
            assert_eq!([run(), run()], [[2.0, 6.0], [8.0, 12.0]]);
        });
        assert_eq!(allocations.count_total, 0);

        invalid(recurra_session_run(session, &RecurraInput { length: 1, ..input }, 1, &output, 1), "[2, 1, 1]");
        invalid(recurra_session_run(session, &RecurraInput { element_type: 7, ..input }, 1, &output, 1), "RecurraType");
        invalid(recurra_session_run(session, null(), 0, &output, 1), "missing");
        invalid(recurra_session_run(session, &input, 1, &RecurraOutput { name, ..output }, 1), "h_n");
        assert_eq!(run(), [14.0, 18.0]);
        invalid(recurra_session_run(session, &input, 1, &RecurraOutput { length: 1, ..output }, 1), "[2, 1, 1]");
        recurra_session_free(session);
    }
}

#[test]
fn a_stream_is_copied_saved_restored_and_stepped_by_row() {
    let (stream, mut copy, dry) = (amp_stream(2), null_mut(), [0.5_f32; 8]);
    let step = |stream, row: usize| {
        let mut wet = [f32::NAN; 8];
        ok(unsafe { recurra_stream_run_rows(stream, &row, 1, dry.as_ptr(), 8, wet.as_mut_ptr(), 8) });
        wet
    };
    unsafe {
        assert_eq!((recurra_stream_delay(stream), recurra_stream_output_steps(stream, 1, 8)), (0, 8));
        let (first, mut length) = (step(stream, 1), 0);
        ok(recurra_stream_copy(stream, &mut copy));
        ok(recurra_stream_save(stream, null_mut(), 0, &mut length));
        let mut bytes = vec![0_u8; length];
        ok(recurra_stream_save(stream, bytes.as_mut_ptr().cast(), length, &mut length));
        let second = step(stream, 1);
        assert!(second != first && second == step(copy, 1) && first == step(stream, 0));
        ok(recurra_stream_restore(stream, bytes.as_ptr().cast(), length));
        assert_eq!(step(stream, 1), second);
        ok(recurra_stream_reset_row(stream, 1));
        assert_eq!(step(stream, 1), first);
        invalid(recurra_stream_reset_row(stream, 2), "row");
        ok(recurra_stream_finish(stream, null_mut(), 0, &mut length));
        assert_eq!(length, 0);
        [stream, copy].into_iter().for_each(|stream| recurra_stream_free(stream));
    }
}

#[test]
fn every_package_has_the_version_of_the_crates() {
    let version = unsafe { CStr::from_ptr(recurra_version()) }.to_str().unwrap();
    assert_eq!(version, recurra_model::VERSION);
    assert!(include_str!("../CMakeLists.txt").contains(&format!("project(recurra VERSION {version} ")));
}

#[test]
fn a_stream_of_frames_at_the_hosts_rate_never_allocates() {
    let (mut model, mut stream, mut rate) = (null_mut(), null_mut(), [0; 2]);
    let feedback = RecurraFeedback { output: c"h_n".as_ptr(), input: c"h_0".as_ptr() };
    let framed = RecurraStreamOptions { window: 4, feedback: &feedback, feedback_count: 1, ..unsafe { mem::zeroed() } };
    unsafe {
        ok(recurra_model_from_layer(&summing_layer(), &mut model));
        invalid(
            recurra_stream_open(model, &RecurraStreamOptions { window: 0, hop: 2, ..framed }, &mut stream),
            "window",
        );
        invalid(
            recurra_stream_open(model, &RecurraStreamOptions { reserved: [1; 8], ..framed }, &mut stream),
            "reserved",
        );
        ok(recurra_stream_open(
            model,
            &RecurraStreamOptions { sample_rate: 48e3, model_rate: 16e3, ..framed },
            &mut stream,
        ));
        recurra_model_free(model);
        ok(recurra_stream_rate(stream, &mut rate[0], &mut rate[1]));
        assert_eq!(rate, [1, 1]);
        let mut block = [0.5_f32; 600];
        let run = || ok(recurra_stream_run(stream, block.as_ptr(), 600, block.as_mut_ptr(), 600));
        assert_eq!(allocation_counter::measure(run).count_total, 0);
        // The sum grows by 1 for each of the model's steps.
        assert!((block[500] - block[497] - 1.0).abs() < 1e-2, "{block:?}");
        recurra_stream_free(stream);
    }
}
