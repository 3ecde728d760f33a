//! Reads a whole WAV file. The `hound` crate refuses 64-bit floats, and chunks of odd length.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

const INTEGER: u32 = 1;
const FLOAT: u32 = 3;
/// The real format follows, at byte 24.
const EXTENSIBLE: u32 = 0xfffe;

/// The mean of the channels, and the sample rate.
pub fn read_mono(path: &Path) -> Result<(Vec<f32>, u32)> {
    let file = fs::read(path)?;
    ensure!(file.starts_with(b"RIFF") && file.get(8..12) == Some(b"WAVE"), "it is not a WAV file");
    let format = chunk(&file, b"fmt ").filter(|format| format.len() >= 16).context("it has no format chunk")?;
    let field = |start: usize, len: usize| little_endian(format.get(start..start + len).unwrap_or_default()) as u32;
    let kind = if field(0, 2) == EXTENSIBLE { field(24, 2) } else { field(0, 2) };
    let (channels, rate, bytes) = (field(2, 2) as usize, field(4, 4), field(14, 2).div_ceil(8) as usize);
    let decode: fn(u64, usize) -> f32 = match (kind, bytes) {
        (INTEGER, 1) => |bits, _| (bits as f32 - 128.0) / 128.0,
        (INTEGER, 2..=4) => |bits, bytes| (bits << (32 - 8 * bytes)) as i32 as f32 / 2_f32.powi(31),
        (FLOAT, 4) => |bits, _| f32::from_bits(bits as u32),
        (FLOAT, 8) => |bits, _| f64::from_bits(bits) as f32,
        _ => bail!("its samples are of format {kind} and {bytes} bytes, not plain integers or floats"),
    };
    ensure!(channels > 0, "it has no channels");

    let mean = |frame: &[u8]| {
        frame.chunks(bytes).map(|sample| decode(little_endian(sample), bytes)).sum::<f32>() / channels as f32
    };
    let samples: Vec<_> = chunk(&file, b"data").unwrap_or_default().chunks_exact(channels * bytes).map(mean).collect();
    ensure!(!samples.is_empty(), "it has no samples");
    ensure!(samples.iter().all(|sample| sample.is_finite()), "it holds NaN or infinity");
    Ok((samples, rate))
}

/// The body of the first chunk called `name`. One that claims more than the file has, as a stream's does, gets the
/// rest.
fn chunk<'f>(file: &'f [u8], name: &[u8; 4]) -> Option<&'f [u8]> {
    let mut rest = &file[12..];
    loop {
        let (header, body) = rest.split_at_checked(8)?;
        let len = (little_endian(&header[4..]) as usize).min(body.len());
        if header.starts_with(name) {
            return Some(&body[..len]);
        }
        rest = body.get(len.next_multiple_of(2)..)?;
    }
}

fn little_endian(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_kind_of_sample_after_a_chunk_of_odd_length() {
        let file = tempfile::NamedTempFile::new().unwrap();
        for (kind, sample) in [
            (1, &[0x40][..]),
            (1, &[0, 0xc0]),
            (1, &[0, 0, 0xc0]),
            (1, &[0, 0, 0, 0xc0]),
            (3, &(-0.5_f32).to_le_bytes()),
            (3, &(-0.5_f64).to_le_bytes()),
        ] {
            let format = [kind, 0, 2, 0, 0x40, 0x1f, 0, 0, 0, 0, 0, 0, 0, 0, 8 * sample.len() as u8, 0];
            let start = b"RIFF\0\0\0\0WAVEnote\x01\0\0\0x\0fmt \x10\0\0\0";
            fs::write(&file, [&start[..], &format, b"data\xff\xff\xff\xff", &sample.repeat(4)].concat()).unwrap();
            assert_eq!(read_mono(file.path()).unwrap(), (vec![-0.5; 2], 8000));
        }
    }
}
