//! PyTorch's tensors: strided views of storages that lie outside the pickle.

use super::pickle::{Object, Pickle, Ref};
use crate::array::{count, zeros};
use crate::encoding::Encoding;
use crate::limits::MAX_RANK;
use crate::{Array, Error, Result};

/// The classes of storage, without their ending `TorchStorage`, with the bytes in a value. Those that weights or their
/// zero points may be in have an encoding.
const CLASSES: [(&str, usize, Option<Encoding>); 16] = [
    ("Float", 4, Some(Encoding::F32)),
    ("Double", 8, Some(Encoding::F64)),
    ("Half", 2, Some(Encoding::F16)),
    ("BFloat16", 2, Some(Encoding::Bf16)),
    ("Long", 8, Some(Encoding::I64)),
    ("Int", 4, None),
    ("Short", 2, None),
    ("Char", 1, None),
    ("Byte", 1, None),
    ("Bool", 1, None),
    ("Untyped", 1, None),
    ("ComplexFloat", 8, None),
    ("ComplexDouble", 16, None),
    ("QInt8", 1, Some(Encoding::I8)),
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
        matches!(self.class(), Some((_, _, Some(Encoding::F16 | Encoding::Bf16 | Encoding::F32 | Encoding::F64))))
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
    levels: Option<Levels<'a>>,
}

/// What the integers of a quantised tensor stand for: `scale (integer - zero)`.
enum Levels<'a> {
    Whole {
        scale: f32,
        zero: i64,
    },
    /// The scales and the zeros, for each place along the first axis.
    ByRow(Box<[TorchView<'a>; 2]>),
}

impl<'a> Levels<'a> {
    /// They are `(scheme, scale, zero)`, or `(scheme, scales, zeros, axis)`.
    fn parse(pickle: &Pickle<'a>, object: Ref) -> Option<Self> {
        match *pickle.list(object) {
            [_, scale, zero] => match (&pickle.objects[scale], &pickle.objects[zero]) {
                (&Object::Float(scale), &Object::Int(zero)) => Some(Self::Whole { scale: scale as f32, zero }),
                _ => None,
            },
            [_, scales, zeros, axis] if pickle.size(axis) == Some(0) => {
                let [scales, zeros] = [scales, zeros].map(|own| TorchView::parse_as(pickle, own, false));
                Some(Self::ByRow(Box::new([scales?, zeros?])))
            }
            _ => None,
        }
    }
}

/// Reads a view as it is stored. The text names it in errors.
pub(super) type Read<'a> = &'a dyn Fn(&TorchView, &str) -> Result<Array>;

/// Whether `object` is a tensor of any kind.
pub(super) fn is_tensor(pickle: &Pickle, object: Ref) -> bool {
    let Object::Call(call) = &pickle.objects[object] else { return false };
    pickle.global(call.function).is_some_and(|(path, name)| path.starts_with("torch.") && name.starts_with("_rebuild"))
}

impl<'a> TorchView<'a> {
    /// The dense or quantised tensor that `object` is, if it is one.
    pub(super) fn parse(pickle: &Pickle<'a>, object: Ref) -> Option<Self> {
        Self::parse_as(pickle, object, true)
    }

    fn parse_as(pickle: &Pickle<'a>, object: Ref, may_be_quantized: bool) -> Option<Self> {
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
        let (("torch._utils", name), &[storage, offset, shape, strides, ref rest @ ..]) = (function, arguments) else {
            return None;
        };
        let levels = match name {
            "_rebuild_tensor" | "_rebuild_tensor_v2" | "_rebuild_tensor_v3" => None,
            "_rebuild_qtensor" if may_be_quantized => Some(Levels::parse(pickle, *rest.first()?)?),
            _ => return None,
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
            levels,
        })
    }

    pub(super) fn is_quantized(&self) -> bool {
        self.levels.is_some()
    }

    /// The floats that it holds or stands for.
    pub(super) fn values(&self, what: &str, read: Read) -> Result<Array> {
        let (scales, zeros) = match &self.levels {
            None if self.storage.is_float() => return read(self, what),
            None => return Err(self.wrong_type(what)),
            Some(Levels::Whole { scale, zero }) => (vec![*scale], vec![*zero]),
            Some(Levels::ByRow(views)) => {
                let (scales, zeros, rows) = (read(&views[0], what)?, read(&views[1], what)?, self.shape.get(..1));
                match (scales.as_f32(), zeros.as_i64()) {
                    (Some(own), Some(other)) if [Some(scales.shape()), Some(zeros.shape())] == [rows; 2] => {
                        (own.to_vec(), other.to_vec())
                    }
                    _ => return Err(Error::invalid(what, "a scale and a whole zero point for each row", "others")),
                }
            }
        };
        let stored = read(self, what)?;
        let integers = stored.as_i64().ok_or_else(|| Error::invalid(what, "integers", "floats with a scale"))?;
        let rows = integers.chunks((integers.len() / scales.len().max(1)).max(1)).zip(scales.into_iter().zip(zeros));
        let values =
            rows.flat_map(|(row, (scale, zero))| row.iter().map(move |&own| scale * (own as f32 - zero as f32)));
        Array::from_f32(stored.shape(), values.collect())
    }

    fn wrong_type(&self, what: &str) -> Error {
        Error::invalid(what, "floats of 16, 32 or 64 bits, or qint8", format_args!("a {}", self.storage.class))
    }

    /// What it stores, from the `bytes` of its storage. `what` names it in errors.
    pub(super) fn read(&self, what: &str, bytes: &[u8]) -> Result<Array> {
        let Some((_, size, Some(encoding))) = self.storage.class() else {
            return Err(self.wrong_type(what));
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
