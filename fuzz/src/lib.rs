//! What the targets do with a file. Any error is fine; a panic, a hang or a large allocation is a finding.

use std::io::{Cursor, Write};

use recurra::Precision;
pub use recurra_data::table::{Decimal, Options};
use recurra_data::{Contents, DataPath, source, table};
use recurra_model::{Array, Dim, ElementType, Error, LoadOptions, Model, ModelStream, Port};
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipWriter};

/// The most values in an input.
const VALUES: usize = 1 << 12;

/// Loads a model, and uses it in every way. One that loads must pack to a file that loads.
pub fn model(bytes: &[u8]) {
    let mut options = LoadOptions::new();
    let mut loaded = Model::from_bytes(bytes, &options);
    for _ in 0..3 {
        options = match loaded.as_ref().inspect_err(check_text) {
            Err(Error::SeveralStacks { prefixes, .. }) => options.with_prefix(&prefixes[0]),
            Err(Error::Unstated { option: "prefix", .. }) => options.with_prefix(""),
            Err(Error::Unstated { option: "tanh", .. }) => options.with_tanh(true),
            Err(Error::Unstated { option: "dtype", .. }) => options.with_dtype(Precision::F32),
            Err(Error::Unstated { option: "keras_options", .. }) => options.with_keras_options("defaults"),
            _ => break,
        };
        loaded = Model::from_bytes(bytes, &options);
    }
    let Ok(model) = loaded.inspect_err(check_text) else { return };
    model.layers().iter().for_each(check_text);
    model.inputs().iter().chain(model.outputs()).for_each(check_text);
    model.warnings().iter().chain(&model.unsupported()).for_each(check_text);
    run(&model);
    if let Ok(packed) = model.to_bytes() {
        Model::from_bytes(&packed, &LoadOptions::new()).expect("a packed model loads");
    }
    if let Ok(model) = model.with_precision(&Precision::PLAIN[bytes.len() % Precision::PLAIN.len()]) {
        run(&model);
    }
}

fn check_text(text: &impl ToString) {
    assert!(!text.to_string().contains(char::is_control), "{:?}", text.to_string());
}

fn run(model: &Model) {
    let ports = model.inputs().iter().filter(|port| port.is_required());
    let arrays = Vec::from_iter(ports.filter_map(|port| Some((port.name(), input(port)?))));
    let inputs = Vec::from_iter(arrays.iter().map(|(name, array)| (*name, array)));
    let _ = model.session(1).run(&inputs).inspect_err(check_text);
    let resampled = model.stream_at(1, 22050.0).inspect_err(check_text);
    [model.stream(1), resampled].into_iter().flatten().for_each(|mut stream| advance(&mut stream));
}

/// Takes a stream through a few steps, and to its end.
pub fn advance(stream: &mut ModelStream) {
    let (steps, [inputs, outputs]) = (3, [stream.input_size(), stream.output_size()].map(|size| size * stream.rows()));
    let given = stream.output_steps(0, steps).saturating_mul(outputs);
    if inputs.max(given) <= VALUES {
        let _ = stream.process(&vec![1.0; steps * inputs], &mut vec![0.0; given]).inspect_err(check_text);
    }
    if stream.final_steps().is_ok_and(|steps| steps.saturating_mul(outputs) <= VALUES) {
        let _ = stream.finish().inspect_err(check_text);
    }
}

fn input(port: &Port) -> Option<Array> {
    let size = |dim: &Dim| if let Dim::Fixed(size) = dim { *size } else { 2 };
    let shape = port.shape().map_or(vec![2; 3], |shape| shape.iter().map(size).collect());
    let len = shape.iter().try_fold(1_usize, |len, &size| len.checked_mul(size)).filter(|&len| len <= VALUES)?;
    match port.element_type() {
        ElementType::I64 => Array::from_i64(shape, (0..len as i64).map(|index| index % 3).collect()).ok(),
        _ => Array::from_f32(shape, (0..len).map(|index| (index as f32).sin()).collect()).ok(),
    }
}

/// Reads all of a data file that has this extension.
pub fn data(bytes: &[u8], extension: &str, options: &Options) {
    let mut file = tempfile::Builder::new().suffix(extension).tempfile().expect("a temporary file");
    file.write_all(bytes).expect("room for it");
    let path = DataPath::input(file.path().to_owned()).expect("a known extension");
    let Ok(Contents::Single { mut source, labels, .. }) = path.open(options, |_| {}) else { return };
    if extension == ".csv" {
        table::write(std::io::sink(), source.as_mut(), "y", labels.as_ref()).expect("a table that opens can be read");
    } else {
        let _ = source::drain::<f32>(source.as_mut(), |_| Ok(()));
    }
}

/// A zip archive, whose checksums a fuzzer could not guess.
pub fn archive(entries: &[(&str, &[u8])]) -> Vec<u8> {
    let mut archive = ZipWriter::new(Cursor::new(Vec::new()));
    for (name, bytes) in entries {
        let stored = SimpleFileOptions::default().compression_method(CompressionMethod::Stored);
        archive.start_file(name, stored).expect("distinct names");
        archive.write_all(bytes).expect("memory");
    }
    archive.finish().expect("memory").into_inner()
}
