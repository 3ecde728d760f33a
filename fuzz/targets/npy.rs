//! NumPy's arrays and archives.

#![no_main]

use recurra_fuzz::{PLAIN, archive, data};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if bytes.starts_with(b"PK") {
        data(bytes, ".npz", PLAIN);
    } else {
        data(bytes, ".npy", PLAIN);
        data(&archive(&[("x.npy", bytes)]), ".npz", PLAIN);
    }
});
