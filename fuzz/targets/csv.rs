//! Tables. The length picks the options.

#![no_main]

use recurra_fuzz::{Decimal, Options, data};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let decimal = [None, Some(Decimal::Point), Some(Decimal::Comma)][bytes.len() % 3];
    let (features, has_header) =
        ([None, Some(1)][bytes.len() % 2], [Some(true), Some(false)].get(bytes.len() % 7).copied());
    data(bytes, ".csv", &Options { decimal, features, has_header: has_header.flatten(), columns: Vec::new() });
});
