//! Tables. The length picks the options.

#![no_main]

use recurra_fuzz::{Decimal, Options, data};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let decimal = [None, Some(Decimal::Point), Some(Decimal::Comma)][bytes.len() % 3];
    data(bytes, ".csv", Options { decimal, one_column: bytes.len().is_multiple_of(2) });
});
