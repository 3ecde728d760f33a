//! The program, run as a user runs it.

mod arrays;
mod audio;
mod commands;
mod graphs;
mod packing;
#[allow(dead_code)]
#[path = "../../../model/tests/models/protobuf.rs"]
mod protobuf;
mod support;
mod tables;
