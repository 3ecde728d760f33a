//! The program, run as a user runs it.

mod arrays;
mod audio;
mod commands;
#[cfg(feature = "gpu")]
mod gpu;
mod graphs;
#[cfg(target_os = "linux")]
mod limits;
mod names;
#[cfg(unix)]
mod outputs;
mod packing;
#[allow(dead_code)]
#[path = "../../../model/tests/models/protobuf.rs"]
mod protobuf;
mod support;
mod tables;
