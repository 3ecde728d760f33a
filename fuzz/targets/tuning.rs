//! A GPU's stored tuning, which must read back as it is written.

#![no_main]

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Ok(tuning) = text.parse::<recurra_gpu::Tuning>() {
        assert_eq!(tuning.to_string().parse::<recurra_gpu::Tuning>().ok(), Some(tuning));
    }
});
