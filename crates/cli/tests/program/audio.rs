//! Recordings, and their rates.

use std::f32::consts::TAU;

use hound::{SampleFormat, WavReader, WavSpec, WavWriter};
use recurra_model::{LoadOptions, Model};

use crate::protobuf::Onnx;
use crate::support::Folder;

const AMP_RATE: u32 = 22_050;

fn write<S: hound::Sample + Copy>(folder: &Folder, channels: u16, bits: u16, format: SampleFormat, samples: &[S]) {
    write_as(
        folder,
        WavSpec { channels, sample_rate: AMP_RATE, bits_per_sample: bits, sample_format: format },
        samples,
    );
}

pub fn write_floats(folder: &Folder, channels: u16, sample_rate: u32, samples: &[f32]) {
    write_as(
        folder,
        WavSpec { channels, sample_rate, bits_per_sample: 32, sample_format: SampleFormat::Float },
        samples,
    );
}

/// Two tones that fade in and out, at 440 and 660 Hz.
fn chord(rate: u32, steps: usize) -> Vec<f32> {
    let tones = |t: f64| ((f64::from(TAU) * 440.0 * t).sin() + (f64::from(TAU) * 660.0 * t).sin()) / 4.0;
    let fade = |t: f64| (f64::from(TAU) * t).sin().powi(2);
    (0..steps).map(|step| step as f64 / f64::from(rate)).map(|t| (tones(t) * fade(t)) as f32).collect()
}

/// The ratio of signal to noise, in dB.
fn ratio(found: &[f32], expected: &[f32]) -> f32 {
    assert_eq!(found.len(), expected.len());
    let noise: f32 = found.iter().zip(expected).map(|(found, expected)| (found - expected).powi(2)).sum();
    10.0 * (expected.iter().map(|value| value * value).sum::<f32>() / noise).log10()
}

fn write_as<S: hound::Sample + Copy>(folder: &Folder, spec: WavSpec, samples: &[S]) {
    let mut writer = WavWriter::create(folder.path("in.wav"), spec).unwrap();
    samples.iter().for_each(|&sample| writer.write_sample(sample).unwrap());
    writer.finalize().unwrap();
}

pub fn read(folder: &Folder) -> (WavSpec, Vec<f32>) {
    let reader = WavReader::open(folder.path("out.wav")).unwrap();
    (reader.spec(), reader.into_samples().map(Result::unwrap).collect())
}

fn play(folder: &Folder, input: &[f32]) -> Vec<f32> {
    let (model, mut output) = (Model::open(folder.path("amp.json"), &LoadOptions::new()).unwrap(), input.to_vec());
    model.stream(1).unwrap().process(input, &mut output).unwrap();
    output
}

#[test]
fn the_readme_example_gives_the_librarys_bits() {
    let folder = Folder::new();
    let (_, notes) = folder.succeed("run amp.json --input guitar.wav --output out.wav");
    assert!(notes.contains("real-time factor") && !notes.contains("warning"), "{notes}");
    let dry = WavReader::open(folder.path("guitar.wav")).unwrap().into_samples::<i16>();
    let dry: Vec<_> = dry.map(|sample| f32::from(sample.unwrap()) / 32768.0).collect();
    let (spec, wet) = read(&folder);
    assert_eq!((spec.channels, spec.sample_rate, spec.sample_format), (1, 22050, SampleFormat::Float));
    assert!(wet == play(&folder, &dry) && wet != dry);
}

#[test]
fn every_sample_format_has_full_scale_at_one() {
    let folder = Folder::new();
    for bits in [8, 16, 24, 32] {
        write(&folder, 1, bits, SampleFormat::Int, &[-4, 0, 2, 1].map(|quarters: i32| quarters << (bits - 3)));
        folder.succeed("run copy1.json --input in.wav --output out.wav");
        assert_eq!(read(&folder).1, [-1.0, 0.0, 0.5, 0.25], "{bits} bits");
    }
}

#[test]
fn an_extensible_file_with_metadata_and_a_name_in_capitals_reads_as_a_plain_one() {
    let folder = Folder::new();
    // Mono at 48 kHz, with 24 valid bits in 32, and then the GUID of integer samples.
    let format = b"\xfe\xff\x01\0\x80\xbb\0\0\0\xee\x02\0\x04\0\x20\0\x16\0\x18\0\x04\0\0\0\
        \x01\0\0\0\0\0\x10\0\x80\0\0\xaa\0\x38\x9b\x71";
    let chunks = [b"LIST\x03\0\0\0abc\0fmt \x28\0\0\0", &format[..], b"data\x08\0\0\0\0\0\0\x40\0\0\0\xe0"];
    folder.write("IN.WAV", [&b"RIFF\x50\0\0\0WAVE"[..], &chunks.concat()].concat());
    folder.write("COPY.JSON", [&b"\xef\xbb\xbf"[..], &folder.read("copy1.json")].concat());
    folder.succeed("run COPY.JSON --input IN.WAV --output OUT.CSV");
    assert_eq!(folder.text("OUT.CSV"), "0.5\n-0.25\n");
}

#[test]
fn each_channel_is_a_stream() {
    let folder = Folder::new();
    let samples: Vec<_> = (0..3 * 20_000).map(|index| (index as f32 * 0.7).sin() / 2.0).collect();
    write(&folder, 3, 32, SampleFormat::Float, &samples);
    folder.succeed("run amp.json --input in.wav --output out.wav");
    let (spec, output) = read(&folder);
    assert_eq!((spec.channels, spec.sample_rate), (3, AMP_RATE));
    for channel in 0..3 {
        let [input, output] =
            [&samples, &output].map(|all| all.iter().skip(channel).step_by(3).copied().collect::<Vec<_>>());
        assert!(output == play(&folder, &input), "channel {channel}");
    }
}

#[test]
fn audio_goes_to_the_models_rate_and_back_with_no_delay() {
    let folder = Folder::new();
    for (rate, model) in [(48_000, 44_100), (44_100, 48_000), (44_100, 16_000), (8000, 48_000), (11_025, 16_001)] {
        let input = chord(rate, rate as usize / 2 + 1);
        write_floats(&folder, 1, rate, &input);
        folder.succeed(&format!("run copy1.json --input in.wav --model-rate {model} --output out.wav"));
        let (spec, output) = read(&folder);
        assert!(
            spec.sample_rate == rate && ratio(&output, &input) > 90.0,
            "{rate} and {model} Hz: {}",
            ratio(&output, &input)
        );
    }
}

#[test]
fn an_amp_has_its_sound_at_any_rate() {
    let folder = Folder::new();
    write_floats(&folder, 1, 2 * AMP_RATE, &chord(2 * AMP_RATE, 22_050));
    let expected = play(&folder, &chord(AMP_RATE, 11_025));
    for (option, is_right) in [("", true), ("--model-rate 44100", false)] {
        let (_, notes) = folder.succeed(&format!("run amp.json --input in.wav --output out.wav {option}"));
        let found = Vec::from_iter(read(&folder).1.into_iter().step_by(2));
        assert_eq!(ratio(&found, &expected) > 50.0, is_right, "{}", ratio(&found, &expected));
        assert!(!notes.contains("rate"), "{notes}");
    }
    let (_, notes) = folder.succeed("run copy1.json --input in.wav --output out.wav");
    assert!(notes.contains("runs at the input's 44100 Hz") && notes.contains("--model-rate"), "{notes}");
}

#[test]
fn an_input_for_the_rate_says_what_to_convert_to() {
    let folder = Folder::new();
    folder.write("rate.onnx", Onnx::new("CastLike", &["y"]).input("x").input("sr").file());
    write_floats(&folder, 1, 48_000, &chord(48_000, 24_000));
    let command = "run rate.onnx --input in.wav --constant sr=8000 --window 1 --output -";
    let found = Vec::from_iter(folder.succeed(command).0.lines().map(|line| line.parse().unwrap()));
    assert!(ratio(&found, &chord(8000, 4000)) > 90.0);
    folder.fail(&format!("{command} --model-rate 16000"), 1, &["--model-rate", "8000"]);
}

#[test]
fn compressed_recordings_are_aligned_with_their_source() {
    let (folder, files) = (Folder::new(), concat!(env!("CARGO_MANIFEST_DIR"), "/tests/files"));
    let tones =
        (0..4000).flat_map(|step| [440.0, 660.0].map(|hertz| (TAU * hertz * step as f32 / 16_000.0).sin() / 2.0));
    let tones = Vec::from_iter(tones);
    for (name, least) in [("tones.flac", 75.0), ("tones.mp3", 20.0), ("tones.ogg", 25.0), ("mulaw.wav", 30.0)] {
        let file = std::fs::read(format!("{files}/{name}")).unwrap();
        folder.write(name, &file);
        folder.succeed(&format!("run copy1.json --input {name} --output out.wav"));
        let (spec, found) = read(&folder);
        assert!(
            (spec.channels, spec.sample_rate) == (2, 16_000) && ratio(&found, &tones) > least,
            "{name}: {}",
            ratio(&found, &tones)
        );
        if matches!(name, "tones.flac" | "tones.mp3") {
            folder.write(name, &file[..file.len() * 2 / 3]);
            folder.fail(&format!("run copy1.json --input {name} --output cut.wav"), 1, &[name, "cut off"]);
        }
        folder.write(name, file.repeat(2));
    }
    folder.fail("run copy1.json --input tones.flac --output joined.wav", 1, &["joined"]);
    folder.succeed("run copy1.json --input tones.mp3 --output out.wav");
    assert!(read(&folder).1.len() >= 2 * tones.len());
    std::fs::copy(format!("{files}/tones.opus"), folder.path("tones.opus")).unwrap();
    folder.write("large.wav", b"RF64\xff\xff\xff\xffWAVE");
    folder.fail("run copy1.json --input tones.opus --output new.wav", 1, &["ffmpeg"]);
    folder.fail("run copy1.json --input large.wav --output new.wav", 1, &["RF64", "ffmpeg"]);
}

#[test]
fn a_wav_file_may_have_more_channels_than_speakers() {
    let folder = Folder::new();
    for channels in [18, 19, 32, 64] {
        let samples = Vec::from_iter((0..3 * channels).map(|index| f32::from(index) / 256.0));
        write(&folder, channels, 32, SampleFormat::Float, &samples);
        folder.succeed("run copy1.json --input in.wav --output out.wav");
        assert_eq!((read(&folder).0.channels, read(&folder).1), (channels, samples));
    }
    let mut file = folder.read("in.wav");
    file[22..24].fill(0xfe);
    folder.write("in.wav", file);
    folder.fail("run copy1.json --input in.wav --output out.wav", 1, &["damaged", "65278 channels"]);
}

#[test]
fn a_wav_file_from_a_pipe_runs_to_its_end() {
    let folder = Folder::new();
    for size in [0, 0x7fff_f000, u32::MAX].map(u32::to_le_bytes) {
        let format = b"WAVEfmt \x10\0\0\0\x03\0\x01\0\x40\x1f\0\0\0\xfa\0\0\x08\0\x40\0data";
        let file =
            |sample: f64| [&b"RIFF"[..], &size, format, &size, &0.5_f64.to_le_bytes(), &sample.to_le_bytes()].concat();
        folder.write("in.wav", file(-0.25));
        assert_eq!(folder.succeed("run copy1.json --input in.wav --output -").0, "0.5\n-0.25\n");
        folder.write("in.wav", file(1e39));
        folder.fail("run copy1.json --input in.wav --output out.csv", 1, &["1e39"]);
    }
}

#[test]
fn a_warm_up_is_silence_that_is_not_written() {
    let folder = Folder::new();
    write(&folder, 1, 32, SampleFormat::Float, &[0.5_f32; 4]);
    folder.succeed("run amp.json --input in.wav --output out.wav --warm-up 0.002");
    assert_eq!(read(&folder).1, play(&folder, &[&[0.0; 44][..], &[0.5; 4]].concat())[44..]);
}

#[test]
fn knobs_follow_the_audio() {
    let folder = Folder::new();
    write(&folder, 1, 32, SampleFormat::Float, &[0.5_f32, 1.0]);
    folder.fail("run copy2.json --input in.wav --output out.csv", 1, &["--knobs"]);
    let folder = folder.with_series_model(161);
    let message =
        String::from_utf8(folder.command("run relu161.onnx --input in.wav --output -").output().unwrap().stderr)
            .unwrap();
    assert!(message.contains("spectrum") && !message.contains("knobs"), "{message}");
    folder.succeed("run copy2.json --input in.wav --knobs 0.25 --output out.csv");
    assert_eq!(folder.text("out.csv").lines().collect::<Vec<_>>(), ["0.5,0.25", "1.0,0.25"]);
}

#[test]
fn a_damaged_file_spares_the_old_output() {
    let folder = Folder::new();
    folder.write("out.wav", "precious");
    for len in [0, 11, 30, 50_000] {
        folder.write("cut.wav", &folder.read("guitar.wav")[..len]);
        folder.fail("run amp.json --input cut.wav --output out.wav", 1, &["cut.wav"]);
    }
    assert_eq!(folder.text("out.wav"), "precious");
}

/// Without streaming, this input and its output would take 80 MB.
#[cfg(target_os = "linux")]
#[test]
fn long_audio_runs_in_little_memory() {
    let folder = Folder::new().capped(20);
    write(&folder, 1, 8, SampleFormat::Int, &vec![1_i8; 10_000_000]);
    folder.succeed("run copy1.json --input in.wav --model-rate 8000 --output out.wav --threads 1");
    assert_eq!(WavReader::open(folder.path("out.wav")).unwrap().len(), 10_000_000);
}
