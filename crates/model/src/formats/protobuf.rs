//! Decoding protocol buffers, whose parsed form can be a hundred times as large as their bytes.

use prost::{Message, decode_length_delimiter};

use crate::limits::Allowance;
use crate::{Error, Result};

/// About what a message or a string takes once it is parsed.
const FIELD_BYTES: u64 = 192;
/// The decoder's own limit on nesting.
const DEPTH: usize = 100;

/// `what` is the kind of file.
pub(super) fn decode<M: Message + Default>(what: &str, bytes: &[u8]) -> Result<M> {
    let mut fields = 0;
    count_fields(bytes, DEPTH, &mut fields);
    Allowance::for_file(bytes.len()).spend(format_args!("the fields of the {what}"), fields * FIELD_BYTES)?;
    M::decode(bytes).map_err(|error| Error::damaged(what, error))
}

/// Counts the fields that have a length. Without the schema it tries each as a message, and stops where that fails.
fn count_fields(mut bytes: &[u8], depth: usize, count: &mut u64) -> Option<()> {
    loop {
        let key = decode_length_delimiter(&mut bytes).ok().filter(|key| key >> 3 > 0)?;
        let len = match key & 7 {
            0 => bytes.iter().position(|&byte| byte < 0x80)? + 1,
            1 => 8,
            2 => decode_length_delimiter(&mut bytes).ok()?,
            3 | 4 => 0,
            5 => 4,
            _ => return None,
        };
        let value = bytes.split_off(..len)?;
        if key & 7 == 2 && depth > 0 {
            *count += 1;
            count_fields(value, depth - 1, count);
        }
    }
}
