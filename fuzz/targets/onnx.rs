//! ONNX files: the messages, the graph and every operator.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| recurra_fuzz::model(bytes));
