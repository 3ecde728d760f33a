//! Model files, loaded and run through the public API.

mod amp;
mod cases;
mod checkpoints;
mod damage;
mod functions;
mod graphs;
mod keras;
mod keras_options;
mod loops;
mod numerics;
mod onnx;
mod packed;
#[allow(dead_code, reason = "the program's tests use the rest")]
mod protobuf;
mod state_dict;
mod states;
mod streams;
mod support;
mod upstream;
