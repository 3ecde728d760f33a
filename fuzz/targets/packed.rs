//! Packed files. Their length and checksums are made right, unless the header ends in a zero.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut file = bytes.to_vec();
    if let Some((header, body)) = file.split_first_chunk_mut::<28>().filter(|(header, _)| header[27] != 0) {
        header[12..20].copy_from_slice(&(body.len() as u64).to_le_bytes());
        header[20..24].copy_from_slice(&crc32fast::hash(body).to_le_bytes());
        let checksum = crc32fast::hash(&header[..24]);
        header[24..].copy_from_slice(&checksum.to_le_bytes());
    }
    recurra_fuzz::model(&file);
});
