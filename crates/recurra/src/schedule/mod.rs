//! The order in which a call takes the tokens of a batch. Inference, training and the GPU all follow it.
//!
//! A token is *real* if it is within its row's length and is not masked. Rows are sorted, those with most real tokens
//! first, and *step* `k` takes the `k`th real token of each row that has one. So the rows of a step are always the
//! first ones, and the kernels see dense blocks: they know nothing of layouts, lengths, masks, resets or directions.
//!
//! ```text
//! the batch, by time      forward, by step      in reverse
//! row 0   a . b . .       row 1   c d e f       row 1   f e d c
//! row 1   c d e f .       row 0   a b           row 0   b a
//! ```
//!
//! It uses `workspace`, `batch` and what those do.

mod band;
mod lookahead;
mod order;
mod rows;

pub(crate) use band::{BAND_ROWS, Band};
pub(crate) use lookahead::Lookahead;
pub(crate) use order::Schedule;
pub(crate) use rows::Row;
