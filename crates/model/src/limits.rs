//! The limits on what a file may hold or ask for. Each is checked before the memory is taken, and `docs/limits.md` lists
//! them.

use std::cell::Cell;
use std::fmt::Display;

use crate::{Error, Result};

/// A fuzzer has smaller limits, so that it does not spend its time on sound files that ask for gigabytes.
const SCALE: usize = if cfg!(fuzzing) { 1 << 14 } else { 1 };

/// The most bytes in a model's file.
pub(crate) const MAX_FILE: u64 = 16 << 30;
/// The most bytes of JSON, whose parsed form is many times as large.
pub(crate) const MAX_JSON: u64 = 512 << 20;
/// The largest size that a file may declare for a layer. Such sizes are multiplied before any weights back them up.
pub(crate) const MAX_SIZE: usize = 1 << 24;
/// The most values in a graph's tensor, counting an empty axis as 1. No arithmetic on checked shapes then overflows.
pub(crate) const MAX_VALUES: usize = (1 << if usize::BITS < 64 { 27 } else { 31 }) / SCALE - 1;
/// The most axes in a tensor. Loops over them are recursive.
pub(crate) const MAX_RANK: usize = 32;

/// Refuses a file of over `limit` bytes, which are whole mebibytes.
pub(crate) fn check_size(what: impl Display, bytes: u64, limit: u64) -> Result<()> {
    if bytes <= limit {
        return Ok(());
    }
    Err(Error::invalid(what, format_args!("at most {} MiB", limit >> 20), format_args!("{bytes} bytes")))
}

/// The memory that one stage of loading may make out of a file, by decompressing, repeating or computing. Without such a
/// bound, a hundred bytes could claim all of it.
pub(crate) struct Allowance {
    total: Cell<u64>,
    spent: Cell<u64>,
}

impl Allowance {
    const BASE: u64 = (256 << 20) / SCALE as u64;
    /// A byte of a quantised weight is held as `i64`, and takes several steps to become a packed `f32`.
    const GROWTH: u64 = 64;

    pub(crate) fn for_file(bytes: usize) -> Self {
        let allowance = Self { total: Cell::new(Self::BASE), spent: Cell::new(0) };
        allowance.add_file(bytes as u64);
        allowance
    }

    /// For work whose size the caller's inputs decide.
    pub(crate) fn unlimited() -> Self {
        Self { total: Cell::new(u64::MAX), spent: Cell::new(0) }
    }

    /// Counts a further file of the model.
    pub(crate) fn add_file(&self, bytes: u64) {
        self.total.update(|total| total.saturating_add(bytes.saturating_mul(Self::GROWTH)));
    }

    /// Checks that `bytes` are left.
    pub(crate) fn check(&self, what: impl Display, bytes: u64) -> Result<()> {
        let (wanted, total) = (self.spent.get().saturating_add(bytes), self.total.get());
        if wanted <= total {
            return Ok(());
        }
        let expected = format_args!("to expand to at most {} MiB, the limit for a file of this size", total >> 20);
        Err(Error::invalid(what, expected, format_args!("{} MiB or more", wanted >> 20)))
    }

    pub(crate) fn spend(&self, what: impl Display, bytes: u64) -> Result<()> {
        self.check(what, bytes).map(|()| self.spent.update(|spent| spent.saturating_add(bytes)))
    }

    /// Spends the memory of `count` of `T`.
    pub(crate) fn spend_on<T>(&self, what: impl Display, count: usize) -> Result<()> {
        self.spend(what, (count as u64).saturating_mul(size_of::<T>() as u64))
    }

    pub(crate) fn spent(&self) -> u64 {
        self.spent.get()
    }

    /// Gives back all that was spent since it stood at `spent`, as that has been freed.
    pub(crate) fn rewind(&self, spent: u64) {
        self.spent.set(spent);
    }
}
