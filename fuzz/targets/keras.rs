//! Keras files: HDF5 alone, or an archive's three entries with a zero byte after each of the first two.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if bytes.starts_with(b"{") {
        let entries =
            ["metadata.json", "config.json", "model.weights.h5"].into_iter().zip(bytes.splitn(3, |&byte| byte == 0));
        recurra_fuzz::model(&recurra_fuzz::archive(&Vec::from_iter(entries)));
    } else {
        recurra_fuzz::model(bytes);
    }
});
