//! Ordinary WAV files that `symphonia` would refuse, shown to it in a form that it takes.

use std::io::{self, Read, Seek, SeekFrom};

use anyhow::{Context, Result, bail, ensure};
use symphonia::core::io::MediaSource;

use super::CONVERT;
use crate::input_file::InputFile;

/// The speakers that WAV has names for. `symphonia` needs one for each channel.
const SPEAKERS: u16 = 18;
/// The tag of the format that has a mask of speakers.
const EXTENSIBLE: u16 = 0xFFFE;

/// A file as `symphonia` reads it.
///
/// It refuses a WAV file for a slip in its tags, or for the sizes that a program leaves when it writes to a pipe:
/// zeros, or numbers near the largest of 31 or 32 bits. So the tags are hidden, and the sizes shown as they should have
/// been.
#[derive(Clone)]
pub(super) struct Media {
    file: InputFile,
    /// Bytes that are shown in place of those at each position.
    patches: Vec<(u64, [u8; 4])>,
    /// The channels that are shown as one, whose samples are theirs in turn.
    pub(super) folded_channels: usize,
}

impl Media {
    pub(super) fn new(file: &InputFile) -> Result<Self> {
        const MOST_CHUNKS: usize = 1000;
        let rest = |place: u64| u32::try_from(file.size().saturating_sub(place + 8)).unwrap_or(u32::MAX);
        // A chunk starts with its name and its size.
        let chunk = |place: u64| {
            let (mut file, mut halves) = (file.clone(), [[0; 4]; 2]);
            file.seek(SeekFrom::Start(place)).and_then(|_| file.read_exact(halves.as_flattened_mut())).ok()?;
            Some((halves[0], u32::from_le_bytes(halves[1])))
        };
        let mut media = Self { file: file.clone(), patches: Vec::new(), folded_channels: 1 };
        let is_finished = match chunk(0) {
            Some((name, _)) if matches!(&name, b"RF64" | b"BW64") => {
                bail!("it is RF64, the large form of WAV; {CONVERT}")
            }
            Some((name, size)) if &name == b"RIFF" => size == rest(0),
            _ => return Ok(media),
        };
        media.patches.push((4, [0xff; 4]));
        let mut place = 12;
        while let Some((name, size)) = chunk(place).filter(|_| media.patches.len() < MOST_CHUNKS) {
            match (&name, size) {
                (b"data", 0 | 0x7FFE_0000..=0x8000_0000 | 0xFFFF_0000..) if !is_finished => {
                    media.patches.push((place + 4, rest(place).to_le_bytes()));
                }
                (b"data", _) => {
                    ensure!(
                        size <= rest(place),
                        "the file is cut off: expected {size} bytes of samples, found {}",
                        rest(place)
                    );
                }
                _ => {
                    media.patches.push((place, if &name == b"fmt " { name } else { *b"JUNK" }));
                    if &name == b"fmt " {
                        media.ignore_speakers(place + 8, size)?;
                    }
                    place += 8 + u64::from(size).next_multiple_of(2);
                    continue;
                }
            }
            break;
        }
        Ok(media)
    }

    /// Patches the format of `size` bytes at `start`, so that any number of channels is read, whatever they are for.
    fn ignore_speakers(&mut self, start: u64, size: u32) -> Result<()> {
        let (mut file, mut fields) = (self.file.clone(), [[0; 2]; 8]);
        file.seek(SeekFrom::Start(start))
            .and_then(|_| file.read_exact(fields.as_flattened_mut()))
            .context("the file is cut off")?;
        let [tag, channels, .., step_bytes, bits] = fields.map(u16::from_le_bytes);
        let pair = |low: u16, high: u16| (u32::from(high) << 16 | u32::from(low)).to_le_bytes();
        if size >= 40 && tag == EXTENSIBLE {
            self.patches.push((start + 20, [0; 4]));
        }
        if channels > SPEAKERS {
            ensure!(
                step_bytes / channels == bits.div_ceil(8),
                "the file is damaged: {channels} channels of {bits} bits do not make a step of {step_bytes} bytes"
            );
            self.patches.extend([(start, pair(tag, 1)), (start + 12, pair(step_bytes / channels, bits))]);
            self.folded_channels = channels.into();
        }
        Ok(())
    }
}

impl Read for Media {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        let (start, count) = (self.file.position(), self.file.read(bytes)?);
        for (place, byte) in self.patches.iter().flat_map(|&(place, bytes)| (place..).zip(bytes)) {
            if (start..start + count as u64).contains(&place) {
                bytes[(place - start) as usize] = byte;
            }
        }
        Ok(count)
    }
}

impl Seek for Media {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.file.seek(to)
    }
}

impl MediaSource for Media {
    fn is_seekable(&self) -> bool {
        true
    }

    fn byte_len(&self) -> Option<u64> {
        Some(self.file.size())
    }
}
