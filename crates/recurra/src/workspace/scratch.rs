//! The memory and threads that a call works with.

use std::fmt;
use std::ops::Range;

use recurra_kernels::{Buffer, LINE, Team, ThreadPool};

use crate::error::{Error, Result};
use crate::workspace::accelerator::Accelerator;

const LINE_BYTES: usize = LINE * size_of::<f32>();

/// Scratch memory and worker threads, to be used again and again, for any stack. No result depends on what it held.
pub struct Workspace<'a> {
    pub(crate) memory: Memory<'a>,
    pub(crate) pool: ThreadPool,
    pub(crate) limits: Limits,
    /// Whether the last call left the end of the weights in the cache.
    pub(crate) backwards: bool,
    pub(crate) accelerator: Option<Accelerator>,
}

pub(crate) enum Memory<'a> {
    Owned(Buffer),
    Borrowed(&'a mut [u8]),
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Limits {
    pub(crate) threads: usize,
    /// The most steps to take at once. It changes no result.
    pub(crate) steps: usize,
}

impl Limits {
    pub(crate) const DEFAULT: Self = Self { threads: 1, steps: usize::MAX };
}

impl<'a> Workspace<'a> {
    fn with_memory(memory: Memory<'a>) -> Self {
        Self { memory, pool: ThreadPool::default(), limits: Limits::DEFAULT, backwards: false, accelerator: None }
    }

    /// A workspace that allocates whenever a call needs more than the ones before.
    pub fn new() -> Self {
        Self::with_memory(Memory::Owned(Buffer::default()))
    }

    /// A workspace in the caller's memory, which may have any alignment and contents.
    /// [`Rnn::workspace_size`](crate::Rnn::workspace_size) says how much a call needs.
    pub fn borrowed(memory: &'a mut [u8]) -> Self {
        Self::with_memory(Memory::Borrowed(memory))
    }

    /// Lets calls use up to `threads` threads, the caller's included; 0 counts as 1, which is the default. Small calls
    /// use fewer. Workers start when first needed, sleep between calls, and stop when the workspace is dropped.
    #[must_use]
    pub fn with_threads(mut self, threads: usize) -> Self {
        self.limits.threads = recurra_kernels::usable_threads(threads);
        self
    }

    /// Offers its inference calls to `accelerator`, or with `None` keeps them on the CPU, which is the default.
    #[must_use]
    pub fn with_accelerator(self, accelerator: impl Into<Option<Accelerator>>) -> Self {
        Self { accelerator: accelerator.into(), ..self }
    }

    /// Checks that `what`, which only the CPU can do, has not been asked of another device.
    #[doc(hidden)]
    pub fn require_cpu(&self, what: &str) -> Result<()> {
        match &self.accelerator {
            Some(Accelerator(device)) if device.is_forced() => {
                Err(Error::unsupported(format_args!("{what} on a GPU"), "run it on the CPU"))
            }
            _ => Ok(()),
        }
    }

    /// Its threads, of which there are at most `wanted`, for the work of a model around its recurrent layers.
    #[doc(hidden)]
    pub fn team(&mut self, wanted: usize) -> Team<'_> {
        self.pool.team(wanted.min(self.limits.threads))
    }

    /// The bytes, at any alignment, that hold `len` values starting on a cache line.
    pub(crate) fn bytes_for(len: usize) -> Result<usize> {
        let bytes = len.saturating_mul(size_of::<f32>()).saturating_add(LINE_BYTES - 1);
        if isize::try_from(bytes).is_ok() { Ok(bytes) } else { Err(Error::OutOfMemory { bytes }) }
    }
}

impl Memory<'_> {
    /// `len` values, starting on a cache line. An error calls the memory `what`.
    #[inline]
    pub(crate) fn get(&mut self, what: &str, len: usize) -> Result<&mut [f32]> {
        match self {
            Self::Owned(buffer) => {
                if buffer.len() < len {
                    *buffer = Buffer::default(); // so that the two never exist together
                    *buffer = Buffer::zeroed(len).map_err(Error::out_of_memory)?;
                }
                Ok(&mut buffer[..len])
            }
            Self::Borrowed(bytes) => {
                // Insisting on the slack keeps success from depending on the address.
                let needed = Workspace::bytes_for(len)?;
                if bytes.len() < needed {
                    return Err(Error::invalid(what, format_args!("at least {needed} bytes"), bytes.len()));
                }
                let range = aligned(bytes, len);
                Ok(bytemuck::cast_slice_mut(&mut bytes[range]))
            }
        }
    }

    /// What [`Memory::get`] gave for `len`.
    pub(crate) fn values(&self, len: usize) -> &[f32] {
        match self {
            Self::Owned(buffer) => &buffer[..len],
            Self::Borrowed(bytes) => bytemuck::cast_slice(&bytes[aligned(bytes, len)]),
        }
    }

    pub(crate) fn bytes(&self) -> usize {
        match self {
            Self::Owned(buffer) => size_of_val(&**buffer),
            Self::Borrowed(bytes) => bytes.len(),
        }
    }
}

/// The bytes of `len` values that start on the first cache line of `bytes`.
fn aligned(bytes: &[u8], len: usize) -> Range<usize> {
    let start = bytes.as_ptr().addr().wrapping_neg() % LINE_BYTES;
    start..start + len * size_of::<f32>()
}

impl Default for Workspace<'_> {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Workspace<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Workspace").field("bytes", &self.memory.bytes()).field("threads", &self.limits.threads).finish()
    }
}
