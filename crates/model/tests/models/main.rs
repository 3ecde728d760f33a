//! Model files, loaded and run through the public API.

mod amp;
mod cases;
mod damage;
mod graphs;
mod onnx;
mod packed;
mod protobuf;
mod state_dict;
mod support;
mod upstream;
