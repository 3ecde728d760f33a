//! WAV audio.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| recurra_fuzz::data(bytes, ".wav", recurra_fuzz::PLAIN));
