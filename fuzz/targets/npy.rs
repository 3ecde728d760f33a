//! NumPy's arrays and archives.

#![no_main]

use recurra_fuzz::{Options, archive, data};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if bytes.starts_with(b"PK") {
        data(bytes, ".npz", &Options::default());
    } else {
        data(bytes, ".npy", &Options::default());
        data(&archive(&[("x.npy", bytes)]), ".npz", &Options::default());
    }
});
