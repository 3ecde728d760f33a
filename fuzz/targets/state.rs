//! A stream's saved state. The file is tried whole, and as the values of a sound one.

#![no_main]

use std::sync::LazyLock;

use recurra_model::{Framing, LoadOptions, Model, StreamState};

/// One gives a step for each step, and the other a step for each frame.
static MODELS: LazyLock<[Model; 2]> = LazyLock::new(|| {
    let file = br#"{"weight_ih_l0": [[1]], "weight_hh_l0": [[1]]}"#;
    let model = Model::from_bytes(file, &LoadOptions::new().with_tanh(true)).and_then(|own| own.with_sample_rate(16e3));
    let model = model.expect("it is sound");
    [model.with_framing(Framing::new(5).with_hop(3)).expect("it has one input"), model]
});

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    for model in &*MODELS {
        let mut stream = model.stream_at(2, 12e3).expect("it streams");
        let mut patched = stream.state().to_bytes();
        let values = 8 + usize::from(u16::from_le_bytes([patched[0], patched[1]]));
        patched[values..].iter_mut().zip(bytes).for_each(|(to, from)| *to = *from);
        for state in [bytes, &patched].into_iter().flat_map(StreamState::from_bytes) {
            let _ = (stream.set_state(&state), stream.set_row(1, &state, bytes.len() % 3));
            recurra_fuzz::advance(&mut stream);
        }
    }
});
