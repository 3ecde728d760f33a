//! Recordings, as arrays of shape `[steps, channels]` with full scale at ±1. `symphonia` reads them, and `hound` writes.

use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use recurra_model::narrow;
use symphonia::core::audio::{Audio, GenericAudioBufferRef};
use symphonia::core::codecs::audio::{AudioDecoder, AudioDecoderOptions};
use symphonia::core::errors::Error;
use symphonia::core::formats::probe::Hint;
use symphonia::core::formats::well_known::{FORMAT_ID_MP3, FORMAT_ID_WAVE};
use symphonia::core::formats::{FormatReader, TrackType};
use symphonia::core::io::{MediaSource, MediaSourceStream};

use crate::input_file::InputFile;
use crate::source::{Source, drain};

const CONVERT: &str = "convert it first, as with `ffmpeg -i FILE converted.flac`";

/// The samples of a WAV, AIFF, FLAC, MP3 or Ogg Vorbis file.
pub struct Reader {
    decoder: Decoder,
    shape: [usize; 2],
    /// How many of the decoder's samples have been read.
    taken: usize,
}

impl Reader {
    /// Opens a file of any name.
    pub fn open(path: &Path) -> Result<Self> {
        Self::new(&InputFile::open(path)?)
    }

    pub(crate) fn new(file: &InputFile) -> Result<Self> {
        let media = Media::new(file)?;
        let decoder = Decoder::new(media.clone())?;
        let steps = match (decoder.format.format_info().format, decoder.declared_steps) {
            (FORMAT_ID_WAVE, Some(steps)) => steps,
            _ => Decoder::new(media)?.count()?,
        };
        ensure!(steps > 0, "expected at least one sample, found none");
        Ok(Self { shape: [steps.try_into()?, decoder.channels], decoder, taken: 0 })
    }
}

impl Source for Reader {
    fn shape(&self) -> &[usize] {
        &self.shape
    }

    fn read(&mut self, mut values: &mut [f32]) -> Result<()> {
        while !values.is_empty() {
            if self.taken == self.decoder.samples.len() {
                ensure!(
                    self.decoder.advance()?,
                    "the file is cut off: expected {} samples, found fewer",
                    self.shape[0]
                );
                self.taken = 0;
            }
            let ready = &self.decoder.samples[self.taken..];
            let filled = values.split_off_mut(..ready.len().min(values.len())).unwrap_or_default();
            filled.copy_from_slice(&ready[..filled.len()]);
            self.taken += filled.len();
        }
        Ok(())
    }

    fn sample_rate(&self) -> Option<u32> {
        Some(self.decoder.rate)
    }
}

/// A file's one track, a packet at a time.
struct Decoder {
    format: Box<dyn FormatReader>,
    codec: Box<dyn AudioDecoder>,
    track: u32,
    rate: u32,
    channels: usize,
    declared_steps: Option<u64>,
    /// Those of the last packet, interleaved.
    samples: Vec<f32>,
}

impl Decoder {
    fn new(media: Media) -> Result<Self> {
        let format = media.probe()?;
        let track =
            format.default_track(TrackType::Audio).with_context(|| format!("it has no known audio; {CONVERT}"))?;
        let parameters =
            track.codec_params.as_ref().and_then(|parameters| parameters.audio()).context("it has no codec")?;
        let rate = parameters.sample_rate.filter(|&rate| rate > 0).context("expected a sample rate, found none")?;
        let channels = parameters.channels.as_ref().map_or(0, |channels| channels.count());
        ensure!(channels > 0, "expected at least one channel, found 0");
        let codec = symphonia::default::get_codecs().make_audio_decoder(parameters, &AudioDecoderOptions::default());
        let (codec, track, declared_steps) = (codec.map_err(explain)?, track.id, track.num_frames);
        Ok(Self { format, codec, track, rate, channels, declared_steps, samples: Vec::new() })
    }

    /// Decodes the next packet, if there is one.
    fn advance(&mut self) -> Result<bool> {
        let packet = loop {
            match self.format.next_packet() {
                Ok(Some(packet)) if packet.track_id != self.track => {}
                Ok(Some(packet)) => break packet,
                Err(Error::IoError(error)) if error.kind() == io::ErrorKind::UnexpectedEof => return Ok(false),
                result => return result.map(|_| false).map_err(explain),
            }
        };
        let decoded = self.codec.decode(&packet).map_err(explain)?;
        let is_steady = decoded.spec().rate() == self.rate && decoded.spec().channels().count() == self.channels;
        ensure!(is_steady, "its rate or its channels change part of the way through; {CONVERT}");
        if let GenericAudioBufferRef::F64(doubles) = &decoded {
            doubles.iter_interleaved().try_for_each(|sample| narrow("its samples", sample).map(drop))?;
        }
        decoded.copy_to_vec_interleaved(&mut self.samples);
        Ok(true)
    }

    /// Decodes it all for its length. Readers pass over damaged packets, so that must be the one that it declares.
    fn count(mut self) -> Result<u64> {
        let mut steps = 0;
        while self.advance()? {
            steps += (self.samples.len() / self.channels) as u64;
        }
        // An MP3 file's may be only an estimate.
        if let Some(declared) = self.declared_steps.filter(|_| self.format.format_info().format != FORMAT_ID_MP3) {
            ensure!(steps >= declared, "the file is cut off or damaged: expected {declared} samples, found {steps}");
        }
        Ok(steps)
    }
}

fn explain(error: Error) -> anyhow::Error {
    match error {
        Error::IoError(error) if error.kind() != io::ErrorKind::UnexpectedEof => error.into(),
        Error::IoError(_) => anyhow!("the file is cut off"),
        Error::DecodeError(reason) => anyhow!("the file is damaged ({reason}); if it plays elsewhere, {CONVERT}"),
        _ => anyhow!("expected one stream of WAV, AIFF, FLAC, MP3 or Ogg Vorbis audio, found another kind; {CONVERT}"),
    }
}

/// A file as `symphonia` reads it.
///
/// It refuses a WAV file for a slip in its tags, or for the sizes that a program leaves when it writes to a pipe: zeros, or
/// numbers near the largest of 31 or 32 bits. So the tags are hidden, and the sizes shown as they should have been.
#[derive(Clone)]
struct Media {
    file: InputFile,
    /// Bytes that are shown in place of those at each position.
    patches: Vec<(u64, [u8; 4])>,
}

impl Media {
    fn new(file: &InputFile) -> Result<Self> {
        const MOST_CHUNKS: usize = 1000;
        let rest = |place: u64| u32::try_from(file.size().saturating_sub(place + 8)).unwrap_or(u32::MAX);
        // A chunk starts with its name and its size.
        let chunk = |place: u64| {
            let (mut file, mut halves) = (file.clone(), [[0; 4]; 2]);
            file.seek(SeekFrom::Start(place)).and_then(|_| file.read_exact(halves.as_flattened_mut())).ok()?;
            Some((halves[0], u32::from_le_bytes(halves[1])))
        };
        let mut media = Self { file: file.clone(), patches: Vec::new() };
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
                    place += 8 + u64::from(size).next_multiple_of(2);
                    continue;
                }
            }
            break;
        }
        Ok(media)
    }

    fn probe(self) -> Result<Box<dyn FormatReader>> {
        let stream = MediaSourceStream::new(Box::new(self), Default::default());
        symphonia::default::get_probe()
            .probe(&Hint::new(), stream, Default::default(), Default::default())
            .map_err(explain)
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

/// Writes `source` as a WAV file of 32-bit floats, with a channel for each value of a step.
pub fn write(out: impl Write + Seek, source: &mut dyn Source, sample_rate: u32) -> Result<()> {
    // The format's sizes have 16 and 32 bits, and `hound` does not check them.
    const MAX_CHANNELS: usize = u16::MAX as usize / 4;
    const MAX_BYTES: f64 = (u32::MAX - 100) as f64;
    let (channels, step_bytes) = (source.width(), 4.0 * source.width() as f64);
    ensure!(
        (1..=MAX_CHANNELS).contains(&channels),
        "a WAV file holds 1 to {MAX_CHANNELS} channels, but the output has {channels}; write .npy instead"
    );
    let bytes = step_bytes * source.steps().max(sample_rate as usize) as f64;
    ensure!(
        bytes <= MAX_BYTES,
        "a WAV file holds under 4 GiB, in all and for a second, but the output takes {:.1} GiB; write .npy instead",
        bytes / f64::from(1 << 30)
    );
    let sample_format = hound::SampleFormat::Float;
    let spec = hound::WavSpec { channels: channels as u16, sample_rate, bits_per_sample: 32, sample_format };
    let mut writer = hound::WavWriter::new(out, spec).map_err(unwrap_io)?;
    drain::<f32>(source, |block| block.iter().try_for_each(|&sample| writer.write_sample(sample)).map_err(unwrap_io))?;
    writer.finalize().map_err(unwrap_io)
}

/// `hound` would print a failed write twice: as itself, and as its cause.
fn unwrap_io(error: hound::Error) -> anyhow::Error {
    if let hound::Error::IoError(error) = error { error.into() } else { error.into() }
}
