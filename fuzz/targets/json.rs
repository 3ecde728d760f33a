//! Amp models and state dicts in JSON.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| recurra_fuzz::model(bytes));
