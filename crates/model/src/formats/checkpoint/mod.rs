//! PyTorch's checkpoints, as `torch.save` writes them: a pickle, and the storages that its tensors view.

mod module;
mod pickle;
mod quantized;
mod script;
mod search;
mod tensor;

use std::cell::RefCell;
use std::collections::{BTreeSet, HashMap};

use self::module::Sources;
use self::pickle::Pickle;
use self::search::{Found, FoundTensor, join, search};
use self::tensor::{Read, TorchStorage};
use super::archive::Archive;
use super::{FormatReader, Loaded};
use crate::formats::state_dict::{Key, Recorded, StateDict, Tensor};
use crate::limits::{Allowance, packed_len};
use crate::{Array, Error, LoadOptions, Result};

const NAME: &str = "pytorch";
pub(super) const ZIP: FormatReader<[u8]> = FormatReader { name: NAME, recognises: is_zip, load: load_zip };
pub(super) const LEGACY: FormatReader<[u8]> = FormatReader { name: NAME, recognises: is_legacy, load: load_legacy };

/// The number that a legacy file's first pickle holds.
const MAGIC: &[u8] = b"\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19";

fn is_zip(bytes: &[u8]) -> bool {
    Archive::holds(bytes, "data.pkl")
}

fn is_legacy(bytes: &[u8]) -> bool {
    bytes.starts_with(&[0x80]) && bytes.windows(MAGIC.len()).take(16).any(|window| window == MAGIC)
}

fn damaged(reason: impl ToString) -> Error {
    Error::damaged("PyTorch checkpoint", reason)
}

fn big_endian() -> Error {
    Error::unsupported("a checkpoint from a big-endian machine", "load it in PyTorch on this one, and save it again")
}

/// A folder of any name holds `data.pkl`, and each storage as `data/KEY`.
fn load_zip(bytes: &[u8], options: &LoadOptions) -> Result<Loaded> {
    let (archive, allowance) = (Archive::open(bytes)?, &Allowance::for_file(bytes.len()));
    let folder = archive.folder_of("data.pkl").unwrap_or_default();
    if archive.read(&format!("{folder}byteorder"))?.is_some_and(|order| order != b"little") {
        return Err(big_endian());
    }
    let program = archive.require(&format!("{folder}data.pkl"))?;
    // The tensors of a stack often share one storage.
    let last = RefCell::new((None, Vec::new()));
    let sources = &|path: &str| archive.read(&format!("{folder}{path}"));
    load(&Pickle::read(&mut &program[..], allowance)?, options, allowance, sources, &|view, what| {
        let (key, bytes) = &mut *last.borrow_mut();
        if key.as_deref() != Some(view.storage.key) {
            *bytes =
                archive.require(&format!("{folder}data/{}", view.storage.key)).map_err(|error| error.within(what))?;
            *key = Some(view.storage.key.to_owned());
        }
        view.read(what, bytes)
    })
}

/// Five pickles hold a signature, a version, facts about the machine, the object and the keys of the storages. Each
/// storage follows, as a count of values and then those.
fn load_legacy(mut bytes: &[u8], options: &LoadOptions) -> Result<Loaded> {
    let allowance = &Allowance::for_file(bytes.len());
    let mut next = || Pickle::read(&mut bytes, allowance);
    let [_, _, machine, pickle, keys] = [next()?, next()?, next()?, next()?, next()?];
    if machine.get(machine.root, "little_endian").and_then(|flag| machine.size(flag)) == Some(0) {
        return Err(big_endian());
    }
    let storages = pickle.objects.iter().filter_map(|object| TorchStorage::parse(&pickle, object));
    let sizes: HashMap<_, _> = storages.map(|storage| (storage.key, storage.value_size())).collect();
    let mut storages = HashMap::new();
    for key in keys.list(keys.root).iter().map(|&key| keys.text(key).unwrap_or_default()) {
        let size = sizes
            .get(key)
            .copied()
            .flatten()
            .ok_or_else(|| damaged(format_args!("storage `{key}` has no known type")))?;
        let mut take = || {
            let count = u64::from_le_bytes(bytes.split_off(..8)?.try_into().ok()?);
            bytes.split_off(..usize::try_from(count).ok()?.checked_mul(size)?)
        };
        storages.insert(key, take().ok_or_else(|| damaged(format_args!("it is cut off in storage `{key}`")))?);
    }
    load(&pickle, options, allowance, &|_| Ok(None), &|view, what| {
        view.read(
            what,
            storages.get(view.storage.key).ok_or_else(|| Error::missing(format_args!("the storage of {what}")))?,
        )
    })
}

struct Stored<'a>(&'a FoundTensor<'a>, Read<'a>);

impl Tensor for Stored<'_> {
    fn shape(&self) -> Vec<usize> {
        self.0.view.as_ref().map(|view| view.shape.clone()).unwrap_or_default()
    }

    fn is_float(&self) -> bool {
        self.0.view.as_ref().is_none_or(|view| view.storage.is_float() || view.is_quantized())
    }

    fn is_in_model(&self) -> bool {
        self.0.is_in_model
    }

    fn read(&self, what: &str) -> Result<Array> {
        let other = || Error::invalid(what, "a dense tensor", "a sparse one, or an array of NumPy's");
        self.0.view.as_ref().ok_or_else(other)?.values(what, self.1)
    }
}

fn load(pickle: &Pickle, options: &LoadOptions, allowance: &Allowance, sources: Sources, read: Read) -> Result<Loaded> {
    // Any number of tensors may view the same values.
    let read: Read = &|view, what| {
        let array = read(view, what)?;
        let (rows, rest) = array.shape().split_first().unwrap_or((&1, &[]));
        allowance.spend_on::<f32>(what, packed_len(*rows, rest.iter().product())).map(|()| array)
    };
    let found = search(pickle, allowance)?;
    let stacks: BTreeSet<_> = found.tensors.keys().filter_map(|name| Some(Key::owner(name)?.prefix)).collect();
    let tensors = StateDict::new(found.tensors.iter().map(|(name, tensor)| (name, Stored(tensor, read))));
    let wanted = options.prefix.as_deref().map(|wanted| resolve(wanted, &found, &stacks));
    let prefix = tensors.choose_prefix(wanted.as_deref())?;

    found.modules.check_parametrizations(&prefix)?;
    let warning = found.packed.check(pickle, &found.modules, &prefix)?;
    let recorded =
        found.modules.0.get(&prefix).map_or(Ok(Recorded::default()), |stack| stack.recorded(pickle, sources))?;
    let mut loaded = tensors.into_stack(&prefix, recorded, options)?;
    loaded.warnings.extend(warning);
    if wanted.is_none() && loaded.questions.iter().all(|question| question.option != "prefix") {
        loaded.questions.extend(found.modules.question(pickle, &prefix, sources)?);
    }
    Ok(loaded)
}

/// The keys that lead to a state dict may be left out of a prefix, as long as that leaves no doubt.
fn resolve(wanted: &str, found: &Found, stacks: &BTreeSet<&str>) -> String {
    let names = found.containers.iter().map(|container| join(container, wanted));
    match &Vec::from_iter(names.filter(|name| stacks.contains(name.as_str())))[..] {
        [name] => name.clone(),
        _ => wanted.to_owned(),
    }
}
