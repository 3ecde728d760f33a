//! The header of a packed file, which every version of the format has. Numbers are little-endian.
//!
//! ```text
//! | signature: 8 | version: u32 | length of the body: u64 | CRC-32 of the body: u32 | CRC-32 of all before: u32 | body
//! ```
//!
//! The header has a checksum of its own, so that an altered length is not taken for a file that was cut off.

use crate::{Error, Result};

/// Its first byte is not text, so that the file is not taken for any.
const SIGNATURE: [u8; 8] = *b"\x89RECURRA";
/// The version that is written, and the newest that is read.
const VERSION: u32 = 2;
pub(super) const HEADER_LEN: usize = 28;

/// It also recognises a file that was cut off or altered within the signature.
pub(super) fn recognises(bytes: &[u8]) -> bool {
    let differences = bytes.iter().zip(SIGNATURE).filter(|&(&found, expected)| found != expected).count();
    !bytes.is_empty() && differences <= usize::from(bytes.len() >= SIGNATURE.len())
}

/// Fills in the header of a file whose body is in place.
pub(super) fn seal(file: &mut [u8]) {
    let (header, body) = file.split_at_mut(HEADER_LEN);
    let [version, checksum] = [VERSION, crc32fast::hash(body)].map(u32::to_le_bytes);
    let fields = [&SIGNATURE[..], &version, &(body.len() as u64).to_le_bytes(), &checksum].concat();
    header.copy_from_slice(&[&fields[..], &crc32fast::hash(&fields).to_le_bytes()].concat());
}

/// The body of a file that is whole, unaltered, and of a version that can be read.
pub(super) fn open(file: &[u8]) -> Result<&[u8]> {
    let Some((header, body)) = file.split_first_chunk::<HEADER_LEN>() else {
        return Err(damaged(format_args!("it was cut off after {} bytes, inside its header", file.len())));
    };
    let word = |start: usize| u32::from_le_bytes(header[start..][..4].try_into().expect("four bytes"));
    let (version, len, checksum) = (word(8), u64::from(word(12)) | u64::from(word(16)) << 32, word(20));
    let is_intact = header.starts_with(&SIGNATURE) && crc32fast::hash(&header[..24]) == word(24);

    if version > VERSION {
        let doubt = if is_intact { "" } else { ", or else its header was altered" };
        let reason = format_args!("it is newer than this release, which reads up to version {VERSION}{doubt}");
        return Err(Error::unsupported(format_args!("a packed file of format version {version}"), reason));
    }
    if !is_intact || version == 0 {
        return Err(damaged("its header was altered, and does not match its checksum"));
    }
    let (found, expected) = (file.len(), u128::from(len) + HEADER_LEN as u128);
    match (body.len() as u64).cmp(&len) {
        std::cmp::Ordering::Less => Err(damaged(format_args!("it was cut off after {found} of its {expected} bytes"))),
        std::cmp::Ordering::Greater => {
            Err(damaged(format_args!("it was altered, and has {found} bytes, not {expected}")))
        }
        _ if crc32fast::hash(body) != checksum => Err(damaged("it was altered, and does not match its checksum")),
        _ => Ok(body),
    }
}

pub(super) fn damaged(reason: impl ToString) -> Error {
    Error::damaged("packed file", reason)
}
