//! Saying what a file is, when it is no model.

use std::path::Path;

use super::json;
use crate::{Error, Result};

pub(super) const ZIP: &[u8] = b"PK\x03\x04";

/// The features that choose the formats, and whether this build has each.
const FEATURES: [(&str, bool); 6] = [
    ("amp", cfg!(feature = "amp")),
    ("keras", cfg!(feature = "keras")),
    ("onnx", cfg!(feature = "onnx")),
    ("packed", cfg!(feature = "packed")),
    ("pytorch", cfg!(feature = "pytorch")),
    ("tflite", cfg!(feature = "tflite")),
];

/// Files that are easily taken for ones that load: how each begins, what it is, and what to do instead.
const LOOKALIKES: [(&[u8], &str, &str); 5] = [
    (ZIP, "this zip archive", "it is neither a PyTorch checkpoint nor a Keras model"),
    (b"\x80", "a pickle that `torch.save` did not write, or not whole,", "save the weights with `torch.save`"),
    (b"\x1f\x8b", "a gzip file", "unpack it first"),
    (b"RIFF", "a RIFF file, such as WAV audio,", DATA),
    (b"\x93NUMPY", "a NumPy array", DATA),
];
const DATA: &str = "it is data, and not a model";

pub(super) fn explain(bytes: &[u8]) -> Error {
    if let Err(error) = refuse_stand_in(bytes) {
        return error;
    }
    let lookalike = LOOKALIKES.iter().find(|(start, ..)| bytes.starts_with(start));
    if let Some(error) =
        left_out().filter(|_| !bytes.is_empty() && lookalike.is_none_or(|(.., advice)| *advice != DATA))
    {
        return error;
    }
    if let Some((_, what, advice)) = lookalike {
        return Error::unsupported(what, advice);
    }
    let found = match &bytes[..bytes.len().min(16)] {
        [] => "an empty file".to_owned(),
        start => format!("a file that begins \"{}\"", start.escape_ascii()),
    };
    Error::invalid("model file", "ONNX, PyTorch, Keras, TFLite, safetensors, a packed model or a JSON object", found)
}

pub(super) fn explain_json() -> Error {
    let expected = "the key `architecture` (NAM), `layers` (RTNeural) or `model_data` (GuitarML), \
                    or a PyTorch state dict with keys such as `weight_ih_l0`";
    left_out().unwrap_or_else(|| Error::invalid("JSON model", expected, "none of them"))
}

/// In a build that lacks some formats, a file that none of the others knows may well be a model.
fn left_out() -> Option<Error> {
    let names = |wanted| Vec::from_iter(FEATURES.iter().filter(|(_, has)| *has == wanted).map(|(name, _)| *name));
    let (present, absent) = (names(true).join(", "), names(false).join(", "));
    let reason =
        format_args!("it is in none of the formats that this build reads ({present}); the build leaves out {absent}");
    (!absent.is_empty()).then(|| Error::unsupported("this file", reason))
}

/// Refuses what a clone or a download leaves in place of a file that it did not fetch.
pub(super) fn refuse_stand_in(bytes: &[u8]) -> Result<()> {
    let start = json::decode(&bytes[..bytes.len().min(1024)]).trim_start().to_ascii_lowercase();
    if start.starts_with("version https://git-lfs") {
        return Err(Error::unsupported("a Git LFS pointer", "fetch the file itself with `git lfs pull`"));
    }
    if start.starts_with('<') && ["<!doctype html", "<html", "<head", "<body"].iter().any(|tag| start.contains(tag)) {
        return Err(Error::unsupported("an HTML page", "download the raw file, and not the page that shows it"));
    }
    Ok(())
}

/// A `saved_model.pb` begins as an ONNX file of version 1 would. But its second field is a message, which starts with a
/// field of its own, where ONNX has the producer's name.
pub(super) fn refuse_saved_model(bytes: &[u8]) -> Result<()> {
    let Some(mut rest) = bytes.strip_prefix(b"\x08\x01\x12") else { return Ok(()) };
    let holds_message = prost::decode_length_delimiter(&mut rest).is_ok() && matches!(rest, [0x0a | 0x12, ..]);
    if holds_message { Err(saved_model()) } else { Ok(()) }
}

/// Refuses the folder of a SavedModel. Any other folder fails when it is read.
pub(crate) fn refuse_folder(path: &Path) -> Result<()> {
    if path.join("saved_model.pb").is_file() { Err(saved_model()) } else { Ok(()) }
}

fn saved_model() -> Error {
    let advice = "save the model from Keras as a .keras file, \
                  or convert it with `python -m tf2onnx.convert --saved-model FOLDER --output model.onnx`";
    Error::unsupported("a TensorFlow SavedModel", advice)
}
