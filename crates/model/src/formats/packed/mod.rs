//! Recurra's own `.recurra` files, which hold a model as it was packed. `docs/packed-file.md` describes them.
//!
//! Each part's writer stands beside its reader. A checksum vouches only for the copy, so readers check all else too.

mod chain;
mod container;
mod graph;
mod proto;
mod stack;

use std::sync::Arc;

use prost::Message;

use self::container::damaged;
use super::{FormatReader, Loaded, protobuf};
use crate::network::stack::Stack;
use crate::network::{Network, View};
use crate::{Error, LoadOptions, Result};

pub(super) const FORMAT: FormatReader<[u8]> = FormatReader { name: NAME, recognises: container::recognises, load };
pub(crate) const NAME: &str = "recurra";

pub(crate) fn write(loaded: &Loaded) -> Result<Vec<u8>> {
    let network = match loaded.network.view() {
        View::Stack(&Stack { ref layer, batch_first }) => {
            proto::Network::Stack(Box::new(proto::Recurrent { batch_first, ..*stack::write_recurrent(layer)? }))
        }
        View::Sequential(chain) => proto::Network::Chain(chain::write(chain)?),
        View::Graph(network) => proto::Network::Graph(graph::write(network.graph())?),
    };
    let model = proto::Model {
        precision: stack::write_precision(&loaded.precision),
        network: Some(network),
        prefix: loaded.prefix.clone(),
        is_amp: loaded.is_amp,
        sample_rate: loaded.sample_rate,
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
    let proto::Model { precision, network, prefix, is_amp, sample_rate, mut warnings } =
        protobuf::decode("packed file", container::open(bytes)?)?;
    let precision = stack::read_precision(&precision)?;
    let network: Arc<dyn Network> = match network.ok_or_else(|| damaged("it has no network"))? {
        proto::Network::Stack(layer) => {
            Arc::new(Stack { batch_first: layer.batch_first, layer: stack::read_recurrent(*layer, &precision)? })
        }
        proto::Network::Chain(chain) => Arc::new(chain::read(chain, &precision)?),
        proto::Network::Graph(mut stored) => {
            graph::mark_stateful(&mut stored, &mut warnings);
            Arc::new(graph::read(*stored, &precision)?)
        }
    };
    Ok(Loaded { precision, prefix, is_amp, sample_rate, ..Loaded::shared(network, warnings) })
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
