//! The arrays of a call, on the host or on the device.

use std::num::NonZero;

use wgpu::{BindGroup, Buffer, BufferBinding, BufferSlice, BufferUsages};

use crate::device::{Gpu, Group};
use crate::error::{Result, invalid, unsupported};

/// The input of a [`Batch`](recurra::Batch) whose values are [in a buffer](crate::Forward::input).
pub const ON_DEVICE: &[f32] = &[];

/// Values of `f32` to read: a slice, or part of a buffer with `STORAGE` usage.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Input<'a> {
    /// They are copied to the device.
    Host(&'a [f32]),
    /// It must start at a multiple of the device's `min_storage_buffer_offset_alignment`.
    Device(BufferSlice<'a>),
}

/// Likewise, to write.
#[derive(Debug)]
#[non_exhaustive]
pub enum Output<'a> {
    /// The call waits for them.
    Host(&'a mut [f32]),
    /// They are written in the order of the queue.
    Device(BufferSlice<'a>),
}

impl<'a> From<&'a [f32]> for Input<'a> {
    fn from(values: &'a [f32]) -> Self {
        Self::Host(values)
    }
}

impl<'a> From<BufferSlice<'a>> for Input<'a> {
    fn from(slice: BufferSlice<'a>) -> Self {
        Self::Device(slice)
    }
}

impl<'a> From<&'a mut [f32]> for Output<'a> {
    fn from(values: &'a mut [f32]) -> Self {
        Self::Host(values)
    }
}

impl<'a> From<BufferSlice<'a>> for Output<'a> {
    fn from(slice: BufferSlice<'a>) -> Self {
        Self::Device(slice)
    }
}

impl Input<'_> {
    /// Its values, once it is known to be usable.
    pub(crate) fn checked_len(self, what: &str, gpu: &Gpu) -> Result<usize> {
        let alignment = gpu.limits().min_storage_buffer_offset_alignment.into();
        let len = match self {
            Self::Host(values) => values.len() as u64,
            Self::Device(slice) if !slice.buffer().usage().contains(BufferUsages::STORAGE) => {
                return invalid(what, "a buffer with STORAGE usage", format_args!("{:?}", slice.buffer().usage()));
            }
            Self::Device(slice) if !slice.offset().is_multiple_of(alignment) || !slice.size().is_multiple_of(4) => {
                let found = format_args!("{} bytes at {}", slice.size(), slice.offset());
                return invalid(what, format_args!("whole values at a multiple of {alignment} bytes"), found);
            }
            Self::Device(slice) => slice.size() / 4,
        };
        addressable(what, len)
    }

    /// Whether both are the same part of one buffer.
    fn is(self, other: Input) -> bool {
        matches!((self, other), (Input::Device(a), Input::Device(b)) if a == b)
    }

    /// Whether both are on the device, and have a byte in common.
    fn overlaps(self, other: Input) -> bool {
        let (Input::Device(a), Input::Device(b)) = (self, other) else { return false };
        a.buffer() == b.buffer() && a.offset().max(b.offset()) < (a.offset() + a.size()).min(b.offset() + b.size())
    }
}

impl Output<'_> {
    pub(crate) fn as_input(&self) -> Input<'_> {
        match self {
            Self::Host(values) => Input::Host(values),
            Self::Device(slice) => Input::Device(*slice),
        }
    }
}

/// Checks that no named array that is `written` overlaps another, unless it is the very one that is `read` and
/// `may_replace` allows that for their indices.
pub(crate) fn check_apart(
    read: &[(&str, Option<Input>)],
    written: &[(&str, Option<Input>)],
    may_replace: impl Fn(usize, usize) -> bool,
) -> Result<()> {
    for (target, &(what, array)) in written.iter().enumerate() {
        let Some(array) = array else { continue };
        for (index, &(name, other)) in read.iter().chain(&written[..target]).enumerate() {
            let is_replaced = |other| index < read.len() && may_replace(index, target) && array.is(other);
            if other.is_some_and(|other| array.overlaps(other) && !is_replaced(other)) {
                return invalid(what, "memory of its own", format_args!("some of {name}"));
            }
        }
    }
    Ok(())
}

/// Kernels count values in 32 bits.
pub(crate) fn addressable(what: &str, len: u64) -> Result<usize> {
    if len < u32::MAX.into() {
        return Ok(len as usize);
    }
    unsupported(format_args!("{what} of {len} values on a GPU"), "make the batch smaller, or cut it into calls")
}

/// Part of an array that is small enough to bind.
#[derive(Clone)]
pub(crate) struct BindingWindow {
    pub(crate) binding: BindGroup,
    pub(crate) start: usize,
    pub(crate) len: usize,
}

impl BindingWindow {
    fn new(gpu: &Gpu, buffer: &Buffer, offset: u64, start: usize, len: usize) -> Self {
        let binding = gpu.bind(Group::Window, [BufferBinding { buffer, offset, size: NonZero::new(4 * len as u64) }]);
        Self { binding, start, len }
    }

    /// Those that cover a caller's array.
    fn over(gpu: &Gpu, slice: BufferSlice) -> Vec<Self> {
        let len = (slice.size() / 4) as usize;
        let window = |start| {
            Self::new(gpu, slice.buffer(), slice.offset() + 4 * start as u64, start, gpu.window().min(len - start))
        };
        (0..len).step_by(gpu.window()).map(window).collect()
    }
}

/// An array of the workspace's own, with a buffer for each window. It only grows.
#[derive(Default)]
pub(crate) struct Mirror(Vec<(Buffer, BindingWindow)>);

impl Mirror {
    /// The windows on its first `len` values.
    pub(crate) fn reserve(&mut self, gpu: &Gpu, len: usize) -> Result<Vec<BindingWindow>> {
        for (index, start) in (0..len).step_by(gpu.window()).enumerate() {
            let len = gpu.window().min(len - start);
            if self.0.get(index).is_none_or(|(_, window)| window.len < len) {
                self.0.truncate(index);
                let buffer = gpu.storage(len)?;
                let window = BindingWindow::new(gpu, &buffer, 0, start, len);
                self.0.push((buffer, window));
            }
        }
        Ok(self.0[..len.div_ceil(gpu.window())].iter().map(|(_, window)| window.clone()).collect())
    }

    /// The windows on an array. One on the host is given room here, with its values if `copies`.
    pub(crate) fn windows(
        &mut self,
        gpu: &Gpu,
        array: Option<Input>,
        copies: bool,
    ) -> Result<Option<Vec<BindingWindow>>> {
        let windows = array.map(|array| match array {
            Input::Host(values) if copies => self.upload(gpu, values),
            Input::Host(values) => self.reserve(gpu, values.len()),
            Input::Device(slice) => Ok(BindingWindow::over(gpu, slice)),
        });
        windows.transpose()
    }

    fn upload(&mut self, gpu: &Gpu, values: &[f32]) -> Result<Vec<BindingWindow>> {
        let windows = self.reserve(gpu, values.len())?;
        for ((buffer, _), values) in self.0.iter().zip(values.chunks(gpu.window())) {
            gpu.write(buffer, bytemuck::cast_slice(values))?;
        }
        Ok(windows)
    }

    /// Fills an array, if it is on the host.
    pub(crate) fn download(&self, gpu: &Gpu, staging: &Buffer, array: Output) -> Result<()> {
        let Output::Host(values) = array else { return Ok(()) };
        let mut pieces = self.0.iter().zip(values.chunks_mut(gpu.window()));
        pieces.try_for_each(|((buffer, _), values)| gpu.read(buffer, staging, bytemuck::cast_slice_mut(values)))
    }
}
