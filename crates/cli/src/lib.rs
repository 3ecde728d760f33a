//! The recurra command-line program.
