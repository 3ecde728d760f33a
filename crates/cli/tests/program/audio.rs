//! WAV files.

use hound::{SampleFormat, WavReader, WavSpec, WavWriter};
use recurra_model::{LoadOptions, Model};

use crate::support::Folder;

fn write<S: hound::Sample + Copy>(folder: &Folder, channels: u16, bits: u16, format: SampleFormat, samples: &[S]) {
    let spec = WavSpec { channels, sample_rate: 48000, bits_per_sample: bits, sample_format: format };
    let mut writer = WavWriter::create(folder.path("in.wav"), spec).unwrap();
    samples.iter().for_each(|&sample| writer.write_sample(sample).unwrap());
    writer.finalize().unwrap();
}

fn read(folder: &Folder) -> (WavSpec, Vec<f32>) {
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
fn each_channel_is_a_stream_and_another_rate_is_a_warning() {
    let folder = Folder::new();
    let samples: Vec<_> = (0..3 * 20_000).map(|index| (index as f32 * 0.7).sin() / 2.0).collect();
    write(&folder, 3, 32, SampleFormat::Float, &samples);
    let (_, notes) = folder.succeed("run amp.json --input in.wav --output out.wav");
    assert!(["warning", "48000", "22050"].iter().all(|word| notes.contains(word)), "{notes}");
    let (spec, output) = read(&folder);
    assert_eq!((spec.channels, spec.sample_rate), (3, 48000));
    for channel in 0..3 {
        let [input, output] =
            [&samples, &output].map(|all| all.iter().skip(channel).step_by(3).copied().collect::<Vec<_>>());
        assert!(output == play(&folder, &input), "channel {channel}");
    }
}

#[test]
fn a_warm_up_is_silence_that_is_not_written() {
    let folder = Folder::new();
    write(&folder, 1, 32, SampleFormat::Float, &[0.5_f32; 4]);
    folder.succeed("run amp.json --input in.wav --output out.wav --warm-up 0.001");
    assert_eq!(read(&folder).1, play(&folder, &[&[0.0; 48][..], &[0.5; 4]].concat())[48..]);
}

#[test]
fn knobs_follow_the_audio() {
    let folder = Folder::new();
    write(&folder, 1, 32, SampleFormat::Float, &[0.5_f32, 1.0]);
    folder.fail("run copy2.json --input in.wav --output out.csv", 1, &["--knobs"]);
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
    folder.succeed("run copy1.json --input in.wav --output out.wav --threads 1");
    assert_eq!(WavReader::open(folder.path("out.wav")).unwrap().len(), 10_000_000);
}
