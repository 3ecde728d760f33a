//! Reading and writing another library's tensors in place, through DLPack.

#![allow(unsafe_code, reason = "this is a language boundary")]

use std::cell::RefCell;
use std::ffi::c_void;
use std::marker::PhantomData;
use std::ops::Range;
use std::slice;

use pyo3::prelude::*;
use pyo3::types::PyCapsule;
use recurra::bf16;

use crate::error::{Result, wrong_type, wrong_value};

pub(crate) type Capsule<'py> = Bound<'py, PyCapsule>;

/// DLPack's `DLTensor`, which starts its `DLManagedTensor`.
#[repr(C)]
struct DlTensor {
    data: *mut c_void,
    device_type: i32,
    device_id: i32,
    rank: i32,
    code: u8,
    bits: u8,
    lanes: u16,
    shape: *const i64,
    strides: *const i64,
    byte_offset: u64,
}

const CPU: i32 = 1;

/// A type of which any bits are a value.
pub(crate) trait Scalar: bytemuck::Pod {
    const NAME: &str;
    /// DLPack's `DLDataTypeCode`.
    const CODE: u8;
}

macro_rules! scalars {
    ($($scalar:ty: $name:literal = $code:literal),*) => {$(
        impl Scalar for $scalar {
            const NAME: &str = $name;
            const CODE: u8 = $code;
        }
    )*};
}
scalars!(i64: "int64" = 0, f32: "float32" = 2, bf16: "bfloat16" = 4, u8: "bool" = 6);

/// A contiguous tensor on the CPU, which its capsule keeps alive.
pub(crate) struct TorchTensor<'a> {
    pub(crate) shape: Vec<usize>,
    what: &'a str,
    start: *mut u8,
    len: usize,
    kind: (u8, u8),
    capsule: PhantomData<&'a ()>,
}

impl<'a> TorchTensor<'a> {
    pub(crate) fn new(what: &'a str, capsule: &'a Capsule) -> Result<Self> {
        // SAFETY: by DLPack's protocol, a capsule of this name holds a `DLManagedTensor` for as long as it lives.
        let raw = unsafe { capsule.pointer_checked(Some(c"dltensor"))?.cast::<DlTensor>().as_ref() };
        // SAFETY: each list is null, or has an entry for each axis.
        let list =
            |list: *const i64| (!list.is_null()).then(|| unsafe { slice::from_raw_parts(list, raw.rank as usize) });
        let shape = Vec::from_iter(list(raw.shape).unwrap_or_default().iter().map(|&size| size as usize));
        let (len, mut dense) = (shape.iter().product::<usize>(), 1);
        let is_dense = shape.iter().zip(list(raw.strides).unwrap_or_default()).rev().all(|(&size, &stride)| {
            let expected = dense;
            dense *= size;
            size == 1 || stride as usize == expected
        });
        if raw.device_type != CPU || raw.lanes != 1 || (len > 0 && (raw.data.is_null() || !is_dense)) {
            return Err(wrong_value(what, "a contiguous tensor on the CPU", "another"));
        }
        let start = raw.data.cast::<u8>().wrapping_add(raw.byte_offset as usize);
        Ok(Self { shape, what, start, len, kind: (raw.code, raw.bits), capsule: PhantomData })
    }

    pub(crate) fn shaped(what: &'a str, capsule: &'a Capsule, shape: &[usize]) -> Result<Self> {
        let tensor = Self::new(what, capsule)?;
        if tensor.shape != shape {
            return Err(wrong_value(what, format_args!("shape {shape:?}"), format_args!("{:?}", tensor.shape)));
        }
        Ok(tensor)
    }

    pub(crate) fn holds<T: Scalar>(&self) -> bool {
        self.kind == (T::CODE, 8 * size_of::<T>() as u8)
    }
}

/// The memory that one call has borrowed, so that nothing which it writes is borrowed twice.
#[derive(Default)]
pub(crate) struct Loans(RefCell<Vec<(Range<usize>, bool)>>);

impl Loans {
    fn take<T: Scalar>(&self, tensor: &TorchTensor, writes: bool) -> Result<*mut T> {
        if !tensor.holds::<T>() {
            return Err(wrong_type(tensor.what, T::NAME, "another type"));
        }
        if tensor.len == 0 {
            return Ok(std::ptr::dangling_mut());
        }
        let (start, mut loans) = (tensor.start.cast::<T>(), self.0.borrow_mut());
        let bytes = start.addr()..start.addr() + tensor.len * size_of::<T>();
        let clashes = |(other, written): &(Range<usize>, bool)| {
            (writes || *written) && other.start < bytes.end && bytes.start < other.end
        };
        if !start.is_aligned() || loans.iter().any(clashes) {
            return Err(wrong_value(tensor.what, "aligned memory that no result shares", "other memory"));
        }
        loans.push((bytes, writes));
        Ok(start)
    }

    pub(crate) fn read<'a, T: Scalar>(&'a self, tensor: &TorchTensor<'a>) -> Result<&'a [T]> {
        // SAFETY: the values are alive, aligned and of this type, and this call does not write them. As with any
        // operator of PyTorch's, other threads must not either.
        self.take(tensor, false).map(|start| unsafe { slice::from_raw_parts(start, tensor.len) })
    }

    #[allow(clippy::mut_from_ref, reason = "each loan is checked against the others")]
    pub(crate) fn write<'a, T: Scalar>(&'a self, tensor: &TorchTensor<'a>) -> Result<&'a mut [T]> {
        // SAFETY: likewise, and this call has no other slice of them.
        self.take(tensor, true).map(|start| unsafe { slice::from_raw_parts_mut(start, tensor.len) })
    }

    /// Floats that may be left out.
    pub(crate) fn floats<'a>(
        &'a self,
        what: &'a str,
        capsule: &'a Option<Capsule>,
        shape: &[usize],
    ) -> Result<Option<&'a [f32]>> {
        capsule.as_ref().map(|capsule| self.read(&TorchTensor::shaped(what, capsule, shape)?)).transpose()
    }

    pub(crate) fn floats_mut<'a>(
        &'a self,
        what: &'a str,
        capsule: &'a Option<Capsule>,
        shape: &[usize],
    ) -> Result<Option<&'a mut [f32]>> {
        capsule.as_ref().map(|capsule| self.write(&TorchTensor::shaped(what, capsule, shape)?)).transpose()
    }

    pub(crate) fn reals<'a>(&'a self, tensor: &TorchTensor<'a>) -> Result<Reals<'a>> {
        if tensor.holds::<bf16>() { self.read(tensor).map(Reals::Bf16) } else { self.read(tensor).map(Reals::F32) }
    }
}

/// Values of either type that PyTorch's layers are accelerated in.
#[derive(Clone, Copy)]
pub(crate) enum Reals<'a> {
    F32(&'a [f32]),
    Bf16(&'a [bf16]),
}
