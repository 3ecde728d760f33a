//! How a product's columns are divided among threads.

use crate::gemm::matrix::Columns;
use crate::threads::partition::Partition;

/// The fewest multiply-adds in a step that repay handing them to another thread.
pub const PART_WORK: usize = 100_000;
/// With fewer rows than this, a product takes as long as with this many: its time is that of reading the weights.
pub const FREE_ROWS: usize = 3;

/// The granules of each thread that a product of `rows` rows and `depth` terms has work for.
pub(crate) fn partition_columns(columns: &Columns, depth: usize, rows: usize, threads: usize) -> Partition {
    let work = (columns.span(columns.blocks) * depth).saturating_mul(rows.max(FREE_ROWS));
    partition_work(columns.granules(), work, threads)
}

/// Divides some `units` among as many of the `threads` as `work` multiply-adds repay.
#[inline]
pub(crate) fn partition_work(units: usize, work: usize, threads: usize) -> Partition {
    Partition::among(units, (work / PART_WORK).clamp(1, threads.min(units)))
}
