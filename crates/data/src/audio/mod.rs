//! Recordings, as arrays of shape `[steps, channels]` with full scale at ±1. `symphonia` reads them, and `hound`
//! writes.

mod media;

use std::io::{self, Seek, Write};
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use recurra_model::narrow;
use symphonia::core::audio::{Audio, GenericAudioBufferRef};
use symphonia::core::codecs::audio::{AudioDecoder, AudioDecoderOptions};
use symphonia::core::errors::Error;
use symphonia::core::formats::probe::Hint;
use symphonia::core::formats::well_known::{FORMAT_ID_FLAC, FORMAT_ID_MP3, FORMAT_ID_WAVE};
use symphonia::core::formats::{FormatReader, TrackType};
use symphonia::core::io::MediaSourceStream;
use symphonia::core::units::Duration;

use self::media::Media;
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
        let mut decoder = Decoder::new(media.clone())?;
        let steps = match (decoder.format.format_info().format, decoder.declared_steps) {
            (FORMAT_ID_WAVE, Some(steps)) => steps,
            (FORMAT_ID_MP3, declared) => {
                // Only an encoder's tag gives the exact length, and in files that were joined only the first one's.
                // Otherwise the end must not be trimmed to it.
                let found = Decoder { trims_end: false, ..Decoder::new(media.clone())? }.count()?;
                let exact = declared.zip(decoder.padding).filter(|&(steps, padding)| found <= steps + padding);
                decoder.trims_end = exact.is_some();
                exact.map_or(Ok(found), |(steps, _)| expect_steps(steps, found.min(steps)))?
            }
            (format, declared) => {
                let found = Decoder::new(media.clone())?.count()?;
                let declared = declared.map(|steps| if format == FORMAT_ID_FLAC { steps } else { steps.max(found) });
                declared.map_or(Ok(found), |steps| expect_steps(steps, found))?
            }
        };
        let shape = [usize::try_from(steps)? / media.folded_channels, decoder.channels * media.folded_channels];
        ensure!(shape[0] > 0, "expected at least one sample, found none");
        Ok(Self { shape, decoder, taken: 0 })
    }
}

/// Readers pass over damaged packets, so only the length shows that some were lost.
fn expect_steps(declared: u64, found: u64) -> Result<u64> {
    ensure!(
        found == declared,
        "the file is cut off, damaged or joined from several: expected {declared} samples, found {found}; \
         if it plays elsewhere, {CONVERT}"
    );
    Ok(found)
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
    /// The steps that the encoder added after those, and whether all that follows the declared ones is dropped.
    padding: Option<u64>,
    trims_end: bool,
    /// Those of the last packet, interleaved.
    samples: Vec<f32>,
}

impl Decoder {
    fn new(media: Media) -> Result<Self> {
        let stream = MediaSourceStream::new(Box::new(media), Default::default());
        let probe = symphonia::default::get_probe();
        let format = probe.probe(&Hint::new(), stream, Default::default(), Default::default()).map_err(explain)?;
        let track =
            format.default_track(TrackType::Audio).with_context(|| format!("it has no known audio; {CONVERT}"))?;
        let parameters =
            track.codec_params.as_ref().and_then(|parameters| parameters.audio()).context("it has no codec")?;
        let rate = parameters.sample_rate.filter(|&rate| rate > 0).context("expected a sample rate, found none")?;
        let channels = parameters.channels.as_ref().map_or(0, |channels| channels.count());
        ensure!(channels > 0, "expected at least one channel, found 0");
        let codec = symphonia::default::get_codecs().make_audio_decoder(parameters, &AudioDecoderOptions::default());
        let padding = track.padding.map(u64::from);
        let (codec, track, declared_steps) = (codec.map_err(explain)?, track.id, track.num_frames);
        Ok(Self { format, codec, track, rate, channels, declared_steps, padding, trims_end: true, samples: Vec::new() })
    }

    /// Decodes the next packet, if there is one.
    fn advance(&mut self) -> Result<bool> {
        let mut packet = loop {
            match self.format.next_packet() {
                Ok(Some(packet)) if packet.track_id != self.track => {}
                Ok(Some(packet)) => break packet,
                Err(Error::IoError(error)) if error.kind() == io::ErrorKind::UnexpectedEof => return Ok(false),
                result => return result.map(|_| false).map_err(explain),
            }
        };
        if !self.trims_end {
            packet.trim_end = Duration::ZERO;
        }
        let decoded = self.codec.decode(&packet).map_err(explain)?;
        let is_steady = decoded.spec().rate() == self.rate && decoded.spec().channels().count() == self.channels;
        ensure!(is_steady, "its rate or its channels change part of the way through; {CONVERT}");
        if let GenericAudioBufferRef::F64(doubles) = &decoded {
            doubles.iter_interleaved().try_for_each(|sample| narrow("its samples", sample).map(drop))?;
        }
        decoded.copy_to_vec_interleaved(&mut self.samples);
        Ok(true)
    }

    /// Decodes it all for its length.
    fn count(mut self) -> Result<u64> {
        let mut steps = 0;
        while self.advance()? {
            steps += (self.samples.len() / self.channels) as u64;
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
