//! Arrays in the caller's memory, and descriptions of arrays.

use std::ffi::{CStr, CString, c_char, c_void};
use std::ptr;

use recurra_model::{Array, ArrayView, Dim, ElementType, Port};

use crate::pointer::{slice, slice_mut, text};
use crate::status::{Result, c_string, invalid};

/// The type of an array's values.
#[repr(C)]
pub enum RecurraType {
    /// float.
    F32 = 0,
    /// int64_t, for integers and flags of any width.
    I64 = 1,
}

/// An array for a run to read.
#[repr(C)]
pub struct RecurraInput {
    /// The model's name for it.
    pub name: *const c_char,
    /// A RecurraType.
    pub element_type: u32,
    /// The size of each axis.
    pub shape: *const usize,
    /// The number of axes, which is 0 for a scalar.
    pub rank: usize,
    /// The values, in row-major order.
    pub data: *const c_void,
    /// How many there are.
    pub length: usize,
}

/// An array for a run to write.
#[repr(C)]
pub struct RecurraOutput {
    /// The model's name for it.
    pub name: *const c_char,
    /// A RecurraType.
    pub element_type: u32,
    /// Where its values go, in row-major order. It may be the memory of an input.
    pub data: *mut c_void,
    /// How many there are.
    pub length: usize,
}

const F32: u32 = RecurraType::F32 as u32;
const I64: u32 = RecurraType::I64 as u32;

fn type_code(element_type: ElementType) -> u32 {
    if element_type == ElementType::I64 { I64 } else { F32 }
}

/// What is known of an array before there is one: an input, an output, or one row of a stream's state.
#[repr(C)]
pub struct RecurraPort {
    /// The model's name for it.
    pub name: *const c_char,
    /// A RecurraType.
    pub element_type: u32,
    /// The size of each axis, or -1 where a run chooses it. It is null if even the number of axes is open.
    pub shape: *const isize,
    /// The number of axes.
    pub rank: usize,
    /// Whether a run must be given it.
    pub required: bool,
}

/// A port, and the memory that it points to.
pub(crate) struct OwnedPort {
    pub(crate) port: RecurraPort,
    _memory: (CString, Option<Vec<isize>>),
}

impl OwnedPort {
    pub(crate) fn new(name: &str, element_type: ElementType, shape: Option<Vec<isize>>, required: bool) -> Self {
        let (name, rank) = (c_string(name), shape.as_ref().map_or(0, Vec::len));
        let (element_type, sizes) = (type_code(element_type), shape.as_ref().map_or(ptr::null(), Vec::as_ptr));
        Self {
            port: RecurraPort { name: name.as_ptr(), element_type, shape: sizes, rank, required },
            _memory: (name, shape),
        }
    }

    pub(crate) fn of(port: &Port) -> Self {
        let size = |dim: &Dim| if let Dim::Fixed(size) = *dim { size.try_into().unwrap_or(isize::MAX) } else { -1 };
        let shape = port.shape().map(|shape| shape.iter().map(size).collect());
        Self::new(port.name(), port.element_type(), shape, port.is_required())
    }

    /// Number `index` of some `ports`, or null.
    pub(crate) fn pick(ports: Option<&[Self]>, index: usize) -> *const RecurraPort {
        ports.and_then(|ports| ports.get(index)).map_or(ptr::null(), |own| &raw const own.port)
    }
}

impl RecurraInput {
    /// It points into `name` and `array`.
    pub(crate) fn of(name: &CStr, array: &Array) -> Self {
        let floats = array.as_f32().map(|values| (values.as_ptr().cast(), values.len()));
        let (data, length) =
            floats.or(array.as_i64().map(|values| (values.as_ptr().cast(), values.len()))).unwrap_or((ptr::null(), 0));
        let (element_type, shape) = (type_code(array.element_type()), array.shape());
        Self { name: name.as_ptr(), element_type, shape: shape.as_ptr(), rank: shape.len(), data, length }
    }

    /// Its pointers must keep the header's contract.
    pub(crate) unsafe fn view<'a>(&self) -> Result<(&'a str, ArrayView<'a>)> {
        // SAFETY: the caller's promise.
        unsafe {
            let (name, shape) =
                (text("an input's name", self.name)?, slice("an input's shape", self.shape, self.rank)?);
            let view = match self.element_type {
                F32 => ArrayView::from_f32(shape, slice(name, self.data.cast(), self.length)?),
                I64 => ArrayView::from_i64(shape, slice(name, self.data.cast(), self.length)?),
                other => return Err(invalid(format_args!("the type of input `{name}`"), "a RecurraType", other)),
            };
            let expected = format_args!("the values of shape {shape:?}");
            Ok((name, view.map_err(|_| invalid(format_args!("input `{name}`"), expected, self.length))?))
        }
    }
}

impl RecurraOutput {
    /// Its pointers must keep the header's contract, and nothing else may be using its values.
    pub(crate) unsafe fn fill(&self, name: &str, array: &Array) -> Result {
        // SAFETY: the caller's promise.
        unsafe {
            match (self.element_type, array.as_f32(), array.as_i64()) {
                (F32, Some(values), _) if values.len() == self.length => {
                    slice_mut(name, self.data.cast(), self.length)?.copy_from_slice(values);
                }
                (I64, _, Some(values)) if values.len() == self.length => {
                    slice_mut(name, self.data.cast(), self.length)?.copy_from_slice(values);
                }
                _ => {
                    let expected =
                        format_args!("room for {} values of shape {:?}", array.element_type(), array.shape());
                    let found = format_args!("{} of type {}", self.length, self.element_type);
                    return Err(invalid(format_args!("output `{name}`"), expected, found));
                }
            }
        }
        Ok(())
    }
}
