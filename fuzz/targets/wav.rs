//! Audio in any format, which its content decides.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| recurra_fuzz::data(bytes, ".wav", &Default::default()));
