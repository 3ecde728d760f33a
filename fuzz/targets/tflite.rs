//! TFLite files: the tables, the subgraphs and every operator.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| recurra_fuzz::model(bytes));
