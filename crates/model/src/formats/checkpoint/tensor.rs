//! PyTorch's tensors: strided views of storages that lie outside the pickle.

use super::pickle::{Object, Pickle, Ref};
use crate::array::{count, zeros};
use crate::encoding::Encoding;
use crate::limits::MAX_RANK;
use crate::{Array, Error, Result};

/// The classes of storage, without their ending `TorchStorage`, with the bytes in a value. Floats have an encoding.
const CLASSES: [(&str, usize, Option<Encoding>); 16] = [
    ("Float", 4, Some(Encoding::F32)),
    ("Double", 8, Some(Encoding::F64)),
    ("Half", 2, Some(Encoding::F16)),
    ("BFloat16", 2, Some(Encoding::Bf16)),
    ("Long", 8, None),
    ("Int", 4, None),
    ("Short", 2, None),
    ("Char", 1, None),
    ("Byte", 1, None),
    ("Bool", 1, None),
    ("Untyped", 1, None),
    ("ComplexFloat", 8, None),
    ("ComplexDouble", 16, None),
    ("QInt8", 1, None),
    ("QUInt8", 1, None),
    ("QInt32", 4, None),
];

pub(super) struct TorchStorage<'a> {
    pub(super) key: &'a str,
    class: &'a str,
    /// Before PyTorch 1.0, a storage could be a view of another.
    start: usize,
}

impl<'a> TorchStorage<'a> {
    /// Its identifier is `("storage", class, key, device, length)`, and in the legacy form also `(key, start, length)`
    /// for a view, or `None`.
    pub(super) fn parse(pickle: &Pickle<'a>, object: &Object) -> Option<Self> {
        let &Object::Persistent(identifier) = object else { return None };
        let &[_, class, key, _, _, ref view @ ..] = pickle.list(identifier) else { return None };
        let start =
            view.first().and_then(|&view| pickle.list(view).get(1)).map_or(Some(0), |&start| pickle.size(start))?;
        Some(Self { key: pickle.text(key)?, class: pickle.global(class)?.1, start })
    }

    pub(super) fn value_size(&self) -> Option<usize> {
        self.class().map(|(_, size, _)| size)
    }

    pub(super) fn is_float(&self) -> bool {
        matches!(self.class(), Some((_, _, Some(_))))
    }

    fn class(&self) -> Option<(&str, usize, Option<Encoding>)> {
        CLASSES.into_iter().find(|(name, ..)| self.class.strip_suffix("Storage") == Some(name))
    }
}

pub(super) struct TorchView<'a> {
    pub(super) storage: TorchStorage<'a>,
    offset: usize,
    pub(super) shape: Vec<usize>,
    strides: Vec<usize>,
    /// Whether its values are the negatives of those that are stored, as in the imaginary part of a conjugate.
    is_negated: bool,
}

/// Whether `object` is a tensor of any kind.
pub(super) fn is_tensor(pickle: &Pickle, object: Ref) -> bool {
    let Object::Call(call) = &pickle.objects[object] else { return false };
    pickle.global(call.function).is_some_and(|(path, name)| path.starts_with("torch.") && name.starts_with("_rebuild"))
}

impl<'a> TorchView<'a> {
    /// The dense tensor that `object` is, if it is one.
    pub(super) fn parse(pickle: &Pickle<'a>, object: Ref) -> Option<Self> {
        let call = |object| match &pickle.objects[object] {
            Object::Call(call) => Some((pickle.global(call.function)?, pickle.list(call.arguments))),
            _ => None,
        };
        // A parameter wraps a tensor, and a tensor of a subclass wraps the call that makes a plain one.
        let (function, arguments) = match call(object)? {
            (
                ("torch._utils", "_rebuild_parameter" | "_rebuild_parameter_with_state")
                | ("torch.nn.parameter", "Parameter"),
                &[data, ..],
            ) => call(data)?,
            plain => plain,
        };
        let (function, arguments) = match (function, arguments) {
            (("torch._tensor", "_rebuild_from_type_v2"), &[inner, _, arguments, _]) => {
                (pickle.global(inner)?, pickle.list(arguments))
            }
            plain => plain,
        };
        let (
            ("torch._utils", "_rebuild_tensor" | "_rebuild_tensor_v2" | "_rebuild_tensor_v3"),
            &[storage, offset, shape, strides, ref rest @ ..],
        ) = (function, arguments)
        else {
            return None;
        };
        let sizes = |list| {
            let sizes = Some(pickle.list(list)).filter(|sizes| sizes.len() <= MAX_RANK)?;
            sizes.iter().map(|&size| pickle.size(size)).collect::<Option<Vec<_>>>()
        };
        let storage = TorchStorage::parse(pickle, &pickle.objects[storage])?;
        Some(Self {
            offset: pickle.size(offset)?.checked_add(storage.start)?,
            storage,
            shape: sizes(shape)?,
            strides: sizes(strides)?,
            is_negated: rest.last().and_then(|&metadata| pickle.size(pickle.get(metadata, "neg")?)) == Some(1),
        })
    }

    /// Its values, from the `bytes` of its storage. `what` names it in errors.
    pub(super) fn read(&self, what: &str, bytes: &[u8]) -> Result<Array> {
        let Some((_, size, Some(encoding))) = self.storage.class() else {
            return Err(Error::invalid(what, "floats of 16, 32 or 64 bits", format_args!("a {}", self.storage.class)));
        };
        let (stored, mut axes) = (bytes.len() / size, self.shape.iter().zip(&self.strides));
        let last = axes
            .try_fold(self.offset, |last, (size, &stride)| last.checked_add(size.checked_sub(1)?.checked_mul(stride)?));
        // Repeated values would let a small file claim any amount of memory.
        let len = count(&self.shape).filter(|&len| len <= stored && self.shape.len() == self.strides.len());
        let (Some(len), true) = (len, last.is_some_and(|last| last < stored)) else {
            let found =
                format_args!("shape {:?} with strides {:?} from value {}", self.shape, self.strides, self.offset);
            return Err(Error::invalid(what, format_args!("a view within its storage of {stored} values"), found));
        };

        let (mut dense, mut index, mut place) = (zeros(&[len, size])?, vec![0; self.shape.len()], self.offset);
        for value in dense.chunks_exact_mut(size) {
            value.copy_from_slice(&bytes[place * size..][..size]);
            // Every float has its sign in the top bit.
            value[size - 1] ^= u8::from(self.is_negated) << 7;
            for axis in (0..index.len()).rev() {
                if index[axis] + 1 < self.shape[axis] {
                    (index[axis], place) = (index[axis] + 1, place + self.strides[axis]);
                    break;
                }
                place -= std::mem::take(&mut index[axis]) * self.strides[axis];
            }
        }
        encoding.decode(what, &self.shape, &dense)
    }
}
