//! The program, run as a user runs it.

mod arrays;
mod audio;
mod commands;
mod packing;
mod support;
mod tables;
