//! WAV audio, as an array of shape `[frames, channels]`.
//!
//! A file is `RIFF`, a size, `WAVE`, then chunks: a four-letter name, a size, and that many bytes padded to an
//! even count. `fmt ` describes the samples and `data` holds them. All numbers are little-endian.
//!
//! `hound` is not used because it reads neither 64-bit floats nor files with a metadata chunk of odd size.

use std::fs::File;
use std::io::{BufReader, Read, Seek, SeekFrom, Write};

use anyhow::{Context, Result, bail, ensure};

use super::source::{Source, drain};
use super::{read_up_to, write_f32};

const PCM: u16 = 1;
const IEEE_FLOAT: u16 = 3;
const EXTENSIBLE: u16 = 0xFFFE;

/// Turns the bytes of samples into values with full scale at ±1.
type Decode = fn(&[u8], &mut [f32]);

/// The samples of a WAV file.
pub struct Reader {
    file: BufReader<File>,
    layout: Layout,
    shape: [usize; 2],
    bytes: Vec<u8>,
}

impl Reader {
    pub fn new(file: File) -> Result<Self> {
        let file_size = file.metadata()?.len();
        let mut file = BufReader::new(file);
        let (layout, data_size) = find_samples(&mut file, file_size)?;
        let frame_size = (layout.channels * layout.sample_size) as u64;
        ensure!(
            data_size % frame_size == 0,
            "the file is cut off or damaged: expected whole frames of {frame_size} bytes, found {data_size} bytes"
        );
        ensure!(data_size > 0, "expected at least one sample, found none");
        let shape = [usize::try_from(data_size / frame_size)?, layout.channels];
        Ok(Self { file, layout, shape, bytes: Vec::new() })
    }
}

impl Source for Reader {
    fn shape(&self) -> &[usize] {
        &self.shape
    }

    fn read(&mut self, values: &mut [f32]) -> Result<()> {
        self.bytes.resize(values.len() * self.layout.sample_size, 0);
        self.file.read_exact(&mut self.bytes)?;
        (self.layout.decode)(&self.bytes, values);
        Ok(())
    }

    fn sample_rate(&self) -> Option<u32> {
        Some(self.layout.sample_rate)
    }
}

/// Moves `file` to its first sample. Returns the samples' layout and their size in bytes.
fn find_samples(file: &mut BufReader<File>, file_size: u64) -> Result<(Layout, u64)> {
    let riff = read_up_to(file, 12)?;
    ensure!(
        riff.starts_with(b"RIFF") && riff.get(8..) == Some(b"WAVE"),
        "expected a WAV file, which begins RIFF, a size and WAVE, found \"{}\"",
        riff.escape_ascii()
    );
    let finalised = u64::from(u32_at(&riff, 4)) + 8 == file_size;

    let mut layout = None;
    loop {
        let chunk = read_up_to(file, 8)?;
        ensure!(chunk.len() == 8, "the file is cut off or damaged: expected a data chunk, found the end of the file");
        let size = u64::from(u32_at(&chunk, 4));
        let start = file.stream_position()?;
        match &chunk[..4] {
            b"fmt " => layout = Some(Layout::parse(&read_up_to(file, size.min(40))?)?),
            b"data" => {
                let layout = layout.context("expected a fmt chunk before the data chunk, found none")?;
                let present = file_size.saturating_sub(start);
                // A program that writes to a pipe cannot go back to fill in the size. It leaves zero, or a
                // number near the largest of 31 or 32 bits, and the samples run to the end of the file.
                if !finalised && matches!(size, 0 | 0x7FFE_0000..=0x8000_0000 | 0xFFFF_0000..) {
                    let padding = present % (layout.channels * layout.sample_size) as u64 == 1 && present % 2 == 0;
                    return Ok((layout, present - u64::from(padding)));
                }
                ensure!(size <= present, "the file is cut off: expected {size} bytes of samples, found {present}");
                return Ok((layout, size));
            }
            _ => {}
        }
        file.seek(SeekFrom::Start(start + size.next_multiple_of(2)))?;
    }
}

/// The contents of a `fmt ` chunk.
struct Layout {
    channels: usize,
    sample_rate: u32,
    sample_size: usize,
    decode: Decode,
}

impl Layout {
    fn parse(chunk: &[u8]) -> Result<Self> {
        let extensible = chunk.starts_with(&EXTENSIBLE.to_le_bytes());
        let needed = if extensible { 40 } else { 16 };
        ensure!(chunk.len() >= needed, "expected a fmt chunk of at least {needed} bytes, found {}", chunk.len());

        // An extensible chunk ends with a GUID, which begins with the real format tag.
        let tag = u16_at(chunk, if extensible { 24 } else { 0 });
        let channels = usize::from(u16_at(chunk, 2));
        let sample_rate = u32_at(chunk, 4);
        let frame_size = usize::from(u16_at(chunk, 12));
        let bits = usize::from(u16_at(chunk, 14));

        // Samples fill the top of their bytes, so 20 bits read as 24, and 24 stored in four bytes as 32.
        let sample_size = bits.div_ceil(8);
        let decode: Decode = match (tag, sample_size) {
            (PCM, 1) => |bytes, values| map(bytes, values, |[a]| (f32::from(a) - 128.0) / 128.0),
            (PCM, 2) => |bytes, values| map(bytes, values, |[a, b]| full_scale([0, 0, a, b])),
            (PCM, 3) => |bytes, values| map(bytes, values, |[a, b, c]| full_scale([0, a, b, c])),
            (PCM, 4) => |bytes, values| map(bytes, values, full_scale),
            (IEEE_FLOAT, 4) => |bytes, values| map(bytes, values, f32::from_le_bytes),
            (IEEE_FLOAT, 8) => |bytes, values| map(bytes, values, |sample| f64::from_le_bytes(sample) as f32),
            _ => bail!(
                "expected 8 to 32-bit integer samples (format 1) or 32 or 64-bit float samples (format 3), \
                 found format {tag} with {bits} bits; export the audio as uncompressed PCM"
            ),
        };
        ensure!(channels > 0, "expected at least one channel, found 0");
        ensure!(sample_rate > 0, "expected a positive sample rate, found 0");
        ensure!(
            frame_size == channels * sample_size,
            "expected frames of {} bytes for {channels} × {bits} bits, found {frame_size}",
            channels * sample_size
        );
        Ok(Self { channels, sample_rate, sample_size, decode })
    }
}

fn map<const SIZE: usize>(bytes: &[u8], values: &mut [f32], decode: impl Fn([u8; SIZE]) -> f32) {
    for (value, sample) in values.iter_mut().zip(bytes.as_chunks().0) {
        *value = decode(*sample);
    }
}

fn full_scale(sample: [u8; 4]) -> f32 {
    i32::from_le_bytes(sample) as f32 / (1u32 << 31) as f32
}

fn u16_at(bytes: &[u8], at: usize) -> u16 {
    u16::from_le_bytes([bytes[at], bytes[at + 1]])
}

fn u32_at(bytes: &[u8], at: usize) -> u32 {
    u32::from(u16_at(bytes, at)) | (u32::from(u16_at(bytes, at + 2)) << 16)
}

/// Writes `source` as 32-bit float, with a channel for each value of a step.
pub fn write(out: &mut dyn Write, source: &mut dyn Source, sample_rate: u32) -> Result<()> {
    out.write_all(&header(source.steps(), source.width(), sample_rate)?)?;
    drain(source, |block| write_f32(out, block))
}

/// Everything before the samples, or an error if the format's fields cannot describe them.
fn header(frames: usize, channels: usize, sample_rate: u32) -> Result<Vec<u8>> {
    /// Bytes between the RIFF size and the first sample.
    const OVERHEAD: u32 = 50;
    const MAX_CHANNELS: usize = u16::MAX as usize / 4;

    ensure!(
        (1..=MAX_CHANNELS).contains(&channels),
        "a WAV file holds 1 to {MAX_CHANNELS} channels, but the output has {channels}; write .npy instead"
    );
    let frame_size = 4 * channels as u16;
    let data_size = (frames as u64).saturating_mul(frame_size.into());
    ensure!(
        data_size <= u64::from(u32::MAX - OVERHEAD),
        "a WAV file holds under 4 GiB, but the output takes {:.1} GiB; write .npy instead, or split the input",
        data_size as f64 / f64::from(1 << 30)
    );
    let byte_rate = sample_rate
        .checked_mul(frame_size.into())
        .with_context(|| format!("a WAV file holds under 4 GiB a second, found {channels} × {sample_rate} Hz"))?;

    let fields: &[&[u8]] = &[
        b"RIFF",
        &(OVERHEAD + data_size as u32).to_le_bytes(),
        b"WAVE",
        b"fmt ",
        &18u32.to_le_bytes(),
        &IEEE_FLOAT.to_le_bytes(),
        &(channels as u16).to_le_bytes(),
        &sample_rate.to_le_bytes(),
        &byte_rate.to_le_bytes(),
        &frame_size.to_le_bytes(),
        &32u16.to_le_bytes(), // bits in a sample
        &0u16.to_le_bytes(),  // bytes of extension
        b"fact",
        &4u32.to_le_bytes(),
        &(frames as u32).to_le_bytes(),
        b"data",
        &(data_size as u32).to_le_bytes(),
    ];
    Ok(fields.concat())
}
