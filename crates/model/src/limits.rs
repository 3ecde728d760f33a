//! The limits on what a file may hold or ask for. Each is checked before the memory is taken, and `docs/limits.md`
//! lists them.

use std::cell::Cell;
use std::fmt::Display;

use recurra_kernels::LINE;

use crate::{Error, Result};

/// Our fuzz targets have smaller limits, so that they do not spend their time on sound files that ask for gigabytes.
const SCALE: usize = if cfg!(recurra_fuzzing) { 1 << 14 } else { 1 };

/// The most bytes in a model's file.
pub(crate) const MAX_FILE: u64 = 16 << 30;
/// The most bytes of JSON, whose parsed form is many times as large.
pub(crate) const MAX_JSON: u64 = 512 << 20;
/// The largest size that a file may declare for a layer. Such sizes are multiplied before any weights back them up.
pub(crate) const MAX_SIZE: usize = 1 << 24;
/// The most values in a graph's tensor, counting an empty axis as 1. No arithmetic on checked shapes then overflows.
pub(crate) const MAX_VALUES: usize = (1 << if usize::BITS < 64 { 27 } else { 31 }) / SCALE - 1;
/// The most turns of a loop that states no count, and ends on a condition that depends on its data.
pub(crate) const MAX_OPEN_TURNS: i64 = (1 << 24) / SCALE as i64;
/// The most of those turns that change the shape of what it carries. Each needs a plan, and copies all of that.
pub(crate) const MAX_GROWING_TURNS: i64 = MAX_OPEN_TURNS >> 8;
/// The most past values that a stream may keep for a row. No weights back up a dilation.
pub(crate) const MAX_HISTORY: usize = 1 << 24;
/// The most axes in a tensor. Loops over them are recursive.
pub(crate) const MAX_RANK: usize = 32;

/// Refuses a file of over `limit` bytes, which are whole mebibytes.
pub(crate) fn check_size(what: impl Display, bytes: u64, limit: u64) -> Result<()> {
    if bytes <= limit {
        return Ok(());
    }
    Err(Error::too_large(what, format_args!("it has {bytes} bytes, and may have at most {} MiB", limit >> 20)))
}

/// The memory and the time that one stage of loading may spend on a file, by parsing, decompressing, repeating or
/// computing. Without such a bound, a hundred bytes could claim all of either.
pub(crate) struct Allowance {
    /// In bytes.
    memory: Budget,
    /// In bytes that are moved, or work that takes as long.
    time: Budget,
}

impl Allowance {
    pub(crate) fn for_file(bytes: usize) -> Self {
        // A byte of a quantised weight is held as `i64`, and takes several steps to become a packed `f32`. An unrolled
        // loop may read its weights a thousand times.
        let allowance = Self { memory: Budget::new(256 << 20, 64), time: Budget::new(4 << 30, 8192) };
        allowance.add_file(bytes as u64);
        allowance
    }

    /// For work whose size the caller's inputs decide.
    pub(crate) fn unlimited() -> Self {
        let allowance = Self::for_file(0);
        allowance.add_file(u64::MAX);
        allowance
    }

    /// Counts a further file of the model.
    pub(crate) fn add_file(&self, bytes: u64) {
        for Budget { total, growth, .. } in [&self.memory, &self.time] {
            total.update(|total| total.saturating_add(bytes.saturating_mul(*growth)));
        }
    }

    pub(crate) fn spend(&self, what: impl Display, bytes: u64) -> Result<()> {
        if !self.memory.spend(bytes) {
            let limit = self.memory.total.get() >> 20;
            return Err(Error::too_large(what, format_args!("a file of this size may expand to at most {limit} MiB")));
        }
        self.spend_time(what, bytes)
    }

    /// Spends the memory of `count` of `T`.
    pub(crate) fn spend_on<T>(&self, what: impl Display, count: usize) -> Result<()> {
        self.spend(what, (count as u64).saturating_mul(size_of::<T>() as u64))
    }

    pub(crate) fn spend_time(&self, what: impl Display, bytes: u64) -> Result<()> {
        if self.time.spend(bytes) {
            return Ok(());
        }
        Err(Error::too_large(what, "it takes more computing than a file of this size may ask for"))
    }

    /// The memory so far.
    pub(crate) fn spent(&self) -> u64 {
        self.memory.spent.get()
    }

    /// Gives back the memory that was spent since it stood at `spent`, as that has been freed.
    pub(crate) fn rewind(&self, spent: u64) {
        self.memory.spent.set(spent);
    }
}

struct Budget {
    total: Cell<u64>,
    /// What each byte of the file adds.
    growth: u64,
    spent: Cell<u64>,
}

impl Budget {
    fn new(base: u64, growth: u64) -> Self {
        Self { total: Cell::new(base / SCALE as u64), growth, spent: Cell::new(0) }
    }

    /// Whether so much was left. If not, nothing is spent.
    fn spend(&self, amount: u64) -> bool {
        let wanted = self.spent.get().saturating_add(amount);
        (wanted <= self.total.get()).then(|| self.spent.set(wanted)).is_some()
    }
}

/// The most values that a matrix takes once it is packed, with its bias and with its outputs padded to whole vectors.
pub(crate) fn packed_len(outputs: usize, inputs: usize) -> usize {
    outputs.div_ceil(LINE).saturating_mul(LINE).saturating_mul(inputs.saturating_add(1))
}

/// Fails if a row of a stream would keep too many past `values`.
pub(crate) fn check_history(values: usize) -> Result<()> {
    if values > MAX_HISTORY {
        return Err(Error::too_large(
            "the past of a stream",
            format_args!("it may keep {MAX_HISTORY} values for each row"),
        ));
    }
    Ok(())
}
