//! The program, run as a user runs it.

mod arrays;
mod audio;
mod commands;
#[cfg(feature = "gpu")]
mod gpu;
mod graphs;
mod packing;
#[allow(dead_code)]
#[path = "../../../model/tests/models/protobuf.rs"]
mod protobuf;
mod support;
mod tables;
