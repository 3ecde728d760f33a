//! The file formats, and telling them apart by content. Each only builds a graph, and a new one is one module
//! and one line in a list.
//!
//! It uses `network`, `graph` and what those do.

#[cfg(any(feature = "keras", feature = "pytorch"))]
mod archive;
mod chain;
#[cfg(feature = "pytorch")]
mod checkpoint;
mod guitarml;
mod json;
#[cfg(feature = "keras")]
mod keras;
mod lookalike;
mod nam;
#[cfg(feature = "onnx")]
mod onnx;
pub(crate) mod packed;
mod protobuf;
mod pytorch_json;
mod rtneural;
mod safetensors;
mod sample_rate;
mod stack;
mod state_dict;
#[cfg(feature = "tflite")]
mod tflite;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use recurra::Precision;
use recurra_kernels::Target;
use serde_json::Value;

pub(crate) use self::lookalike::refuse_folder;
use crate::graph::Graph;
use crate::graph::default_target;
use crate::limits::{Allowance, MAX_FILE, check_size};
use crate::network::Network;
use crate::recurrent::Recurrent;
use crate::{Error, Framing, LoadOptions, Question, Result};

/// Safetensors comes first: it begins with a length, whose low byte may look like the start of any other format.
/// So may TFLite's first offset.
const BINARY: &[FormatReader<[u8]>] = &[
    #[cfg(feature = "pytorch")]
    safetensors::FORMAT,
    #[cfg(feature = "tflite")]
    tflite::FORMAT,
    #[cfg(feature = "packed")]
    packed::FORMAT,
    #[cfg(feature = "onnx")]
    onnx::FORMAT,
    #[cfg(feature = "pytorch")]
    checkpoint::ZIP,
    #[cfg(feature = "pytorch")]
    checkpoint::LEGACY,
    #[cfg(feature = "keras")]
    keras::ZIP,
    #[cfg(feature = "keras")]
    keras::HDF5,
];

/// A state dict comes last, since its keys can be anything.
const JSON: &[FormatReader<Value>] = &[
    #[cfg(feature = "amp")]
    nam::FORMAT,
    #[cfg(feature = "amp")]
    rtneural::FORMAT,
    #[cfg(feature = "amp")]
    guitarml::FORMAT,
    #[cfg(feature = "pytorch")]
    pytorch_json::FORMAT,
];

/// A reader of files that come as `Content`: raw bytes, or parsed JSON.
struct FormatReader<Content: ?Sized> {
    name: &'static str,
    recognises: fn(&Content) -> bool,
    load: fn(&Content, &LoadOptions) -> Result<Loaded>,
}

/// What a file holds.
#[derive(Clone)]
pub(crate) struct Loaded {
    pub(crate) network: Arc<Network>,
    pub(crate) framing: Option<Framing>,
    /// The name of the stack that was picked out of a larger model.
    pub(crate) prefix: Option<String>,
    pub(crate) is_amp: bool,
    /// Whether its layers were each given a type.
    pub(crate) is_mixed: bool,
    pub(crate) sample_rate: Option<f64>,
    pub(crate) metadata: BTreeMap<String, String>,
    pub(crate) warnings: Vec<String>,
    pub(crate) questions: Vec<Question>,
    /// Those that it was read from.
    pub(crate) files: Vec<PathBuf>,
}

impl Loaded {
    pub(crate) fn new(network: Network, warnings: Vec<String>) -> Self {
        Self {
            network: Arc::new(network),
            framing: None,
            prefix: None,
            is_amp: false,
            is_mixed: false,
            sample_rate: None,
            metadata: BTreeMap::new(),
            warnings,
            questions: Vec::new(),
            files: Vec::new(),
        }
    }

    pub(crate) fn unsupported(&self) -> Vec<String> {
        self.network.graph().unsupported()
    }

    /// The stack of this name, alone. With `batch_first`, its input and its output have the rows first.
    pub(crate) fn stack(name: &str, layer: Recurrent, batch_first: bool) -> Self {
        let (precision, target) =
            (layer.rnn().precision().clone(), Target::new(layer.rnn().isa()).expect("it was packed for it"));
        let network = Network::new(stack::graph(layer, batch_first), None, target, &precision);
        Self { prefix: (!name.is_empty()).then(|| name.to_owned()), ..Self::new(network, Vec::new()) }
    }

    fn amp(graph: Graph, sample_rate: Option<f64>, warnings: Vec<String>) -> Result<Self> {
        let network = Network::new(graph, None, default_target()?, &Precision::F32);
        Ok(Self { is_amp: true, sample_rate, ..Self::new(network, warnings) })
    }
}

/// Loads a file, and returns the name of its format too.
pub(crate) fn load(bytes: &[u8], options: &LoadOptions) -> Result<(&'static str, Loaded)> {
    check_size("a model's file", bytes.len() as u64, MAX_FILE)?;
    lookalike::refuse_saved_model(bytes)?;
    if let Some(loaded) = load_first(BINARY, bytes, options) {
        return loaded;
    }
    #[cfg(any(feature = "keras", feature = "pytorch"))]
    if bytes.starts_with(lookalike::ZIP) {
        archive::Archive::open(bytes)?;
    }
    let document = json::parse(bytes, &Allowance::for_file(bytes.len())).ok_or_else(|| lookalike::explain(bytes))??;
    let Some(loaded) = load_first(JSON, &document, options) else {
        #[cfg(feature = "keras")]
        if keras::is_architecture(&document) {
            let advice = "open the file of its weights, and give this as the `architecture` option";
            return Err(Error::unsupported("a Keras architecture without weights", advice));
        }
        return Err(lookalike::explain_json());
    };
    loaded.map(|(name, loaded)| (name, Loaded { metadata: json::metadata(&document), ..loaded }))
}

fn load_first<Content: ?Sized>(
    formats: &[FormatReader<Content>],
    content: &Content,
    options: &LoadOptions,
) -> Option<Result<(&'static str, Loaded)>> {
    let format = formats.iter().find(|format| (format.recognises)(content))?;
    Some((format.load)(content, options).map(|loaded| (format.name, loaded)))
}
