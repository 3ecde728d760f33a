//! The memory in which a forward call leaves what backward needs.

use std::fmt;

use recurra_kernels::Buffer;

use super::tape_header::TapeHeader;
use crate::workspace::scratch::Memory;

/// What one [recorded](crate::Forward::record) call saved for [backward](crate::Rnn::backward), which leaves it as it
/// is. The next recording replaces it, in the same memory.
///
/// For each real token, layer and direction it holds `S H + P` values, where `S` is 5 for an LSTM, 4 for a GRU and 1
/// for a plain RNN. [`Recording::checkpoint_every`](crate::Recording::checkpoint_every) makes it much smaller.
pub struct Tape<'a> {
    pub(crate) memory: Memory<'a>,
    /// `None` until a recording has succeeded.
    pub(crate) header: Option<TapeHeader>,
}

impl<'a> Tape<'a> {
    /// A tape that allocates whenever a call needs more than the ones before.
    pub fn new() -> Self {
        Self { memory: Memory::Owned(Buffer::default()), header: None }
    }

    /// A tape in the caller's memory, which may have any alignment and contents.
    /// [`Rnn::training_size`](crate::Rnn::training_size) says how much a call needs.
    pub fn borrowed(memory: &'a mut [u8]) -> Self {
        Self { memory: Memory::Borrowed(memory), header: None }
    }
}

impl Default for Tape<'_> {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Tape<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tape").field("bytes", &self.memory.bytes()).field("recorded", &self.header.is_some()).finish()
    }
}
