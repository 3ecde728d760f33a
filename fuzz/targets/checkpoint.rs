//! Files of tensors: PyTorch's pickles, alone or in an archive, and safetensors.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| recurra_fuzz::model(bytes));
