//! Recurra's own `.recurra` files, which hold a model as it was packed. `docs/packed-file.md` describes them.
//!
//! Each part's writer stands beside its reader. A checksum vouches only for the copy, so readers check all else too.

mod chain;
mod container;
mod graph;
mod proto;
mod stack;
mod upgrade;

use prost::Message;

use self::container::damaged;
use super::{FormatReader, Loaded, protobuf};
use crate::graph::{Graph, default_target};
use crate::network::Network;
use crate::{Error, Framing, LoadOptions, Result};

pub(super) const FORMAT: FormatReader<[u8]> = FormatReader { name: NAME, recognises: container::recognises, load };
pub(crate) const NAME: &str = "recurra";

/// `open` is the graph as its file has it, if that is to be kept too.
pub(crate) fn write(loaded: &Loaded, open: Option<&Graph>) -> Result<Vec<u8>> {
    let model = proto::Model {
        precision: stack::write_precision(&loaded.network.prepared.precision),
        network: Some(proto::Network::Graph(graph::write(loaded.network.graph(), &loaded.network.prepared.precision)?)),
        open: open.map(graph::write_open).transpose()?,
        framing: loaded.framing.as_ref().map(write_framing),
        prefix: loaded.prefix.clone(),
        is_amp: loaded.is_amp,
        is_mixed: loaded.is_mixed,
        sample_rate: loaded.sample_rate,
        metadata: loaded.metadata.clone(),
        warnings: loaded.warnings.clone(),
    };
    let mut file = Vec::with_capacity(container::HEADER_LEN + model.encoded_len());
    file.resize(container::HEADER_LEN, 0);
    model.encode(&mut file).expect("a vector has room");
    container::seal(&mut file);
    Ok(file)
}

fn load(bytes: &[u8], options: &LoadOptions) -> Result<Loaded> {
    options.allow_only(&[], "a packed model")?;
    let proto::Model {
        precision,
        network,
        prefix,
        is_amp,
        sample_rate,
        mut warnings,
        framing,
        is_mixed,
        metadata,
        open,
    } = protobuf::decode("packed file", container::open(bytes)?)?;
    let precision = stack::read_precision(&precision)?;
    let mut graph = match network.ok_or_else(|| damaged("it has no network"))? {
        proto::Network::Stack(layer) => {
            let batch_first = layer.batch_first;
            super::stack::graph(stack::read_recurrent(*layer, &precision)?, batch_first)
        }
        proto::Network::Chain(chain) => chain::read(chain, &precision)?,
        proto::Network::Graph(stored) => graph::read(*stored, &precision)?,
    };
    upgrade::graph(&mut graph, &mut warnings);
    let open = open.map(|open| graph::read_open(*open, &graph)).transpose()?;
    let (network, framing) =
        (Network::new(graph, open, default_target()?, &precision), framing.map(read_framing).transpose()?);
    Ok(Loaded { prefix, is_amp, is_mixed, sample_rate, framing, metadata, ..Loaded::new(network, warnings) })
}

fn write_framing(framing: &Framing) -> proto::Framing {
    let [window, hop, delay] = [framing.window(), framing.hop(), framing.delay()].map(|steps| steps as u64);
    let feedback =
        framing.feedback().iter().cloned().map(|(output, input)| proto::Feedback { output, input }).collect();
    let constants =
        framing.constants().iter().cloned().map(|(input, value)| proto::Constant { input, value }).collect();
    proto::Framing { window, hop, is_padded: framing.is_padded(), delay, feedback, constants }
}

fn read_framing(stored: proto::Framing) -> Result<Framing> {
    let framing = Framing::new(size(stored.window))
        .with_hop(size(stored.hop))
        .with_padding(stored.is_padded)
        .with_delay(size(stored.delay));
    let framing =
        stored.feedback.iter().fold(framing, |framing, link| framing.with_feedback(&link.output, &link.input));
    let framing = stored.constants.iter().fold(framing, |framing, own| framing.with_constant(&own.input, own.value));
    framing.check_sizes().map(|()| framing)
}

/// A size from a file. One that no `usize` holds is refused where it is used, as too large.
fn size(value: u64) -> usize {
    value.try_into().unwrap_or(usize::MAX)
}

/// The names that a file gives to the values of some type.
struct Names<T: 'static>(&'static str, &'static [(&'static str, T)]);

impl<T: Copy + PartialEq + std::fmt::Debug> Names<T> {
    fn write(&self, value: T) -> Result<String> {
        let named = self.1.iter().find(|(_, named)| *named == value);
        named.map(|(name, _)| (*name).to_owned()).ok_or_else(|| unstorable(format_args!("the {} {value:?}", self.0)))
    }

    fn read(&self, name: &str) -> Result<T> {
        let named = self.1.iter().find(|(known, _)| *known == name);
        named.map(|&(_, value)| value).ok_or_else(|| damaged(format_args!("it has the unknown {} `{name}`", self.0)))
    }
}

fn unstorable(what: impl ToString) -> Error {
    Error::unsupported(what, "a packed file has no name for it")
}
