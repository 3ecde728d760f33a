//! Model files, loaded and run through the public API.

mod amp;
// Other machines run these tests in emulators, which a shell cannot start.
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
mod capped;
mod cases;
mod checkpoints;
mod composite;
mod convolutions;
mod damage;
mod functions;
mod graphs;
mod keras;
mod keras_layers;
mod keras_options;
mod layers;
mod loops;
mod numerics;
mod onnx;
mod packed;
#[allow(dead_code, reason = "the program's tests use the rest")]
mod protobuf;
mod quantized;
mod resampling;
mod spectra;
mod state_dict;
mod states;
mod streams;
mod support;
mod tflite;
#[cfg(not(target_family = "wasm"))]
mod tuning;
mod upstream;
