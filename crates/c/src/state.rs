//! Reading, setting and saving what a stream remembers.

use recurra_model::{Array, ModelStream, StreamState};

use crate::array::{OwnedPort, RecurraInput, RecurraOutput, RecurraPort};
use crate::pointer::{exclusive, hand_out, shared, slice, text};
use crate::status::{RecurraStatus, Result, guard, invalid};
use crate::stream::RecurraStream;

/// One row of each array of its state.
pub(crate) fn describe(stream: &ModelStream) -> Result<Vec<OwnedPort>> {
    let port = |(name, array): &(String, Array)| {
        let shape = array.shape()[1..].iter().map(|&size| size.cast_signed()).collect();
        OwnedPort::new(name, array.element_type(), Some(shape), true)
    };
    Ok(stream.row_state(0)?.arrays().iter().map(port).collect())
}

/// Where the array of this `name` is.
fn place(state: &StreamState, name: &str) -> Result<usize> {
    let names = Vec::from_iter(state.arrays().iter().map(|(name, _)| name));
    let unknown = || invalid("the name of a state", format_args!("one of {names:?}"), format_args!("{name:?}"));
    names.iter().position(|&own| own == name).ok_or_else(unknown)
}

/// Sets `length` to the bytes of the stream's state. If `bytes` is not null, it must have room for that many in
/// `capacity`, and gets them.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn recurra_stream_save(
    stream: *const RecurraStream,
    bytes: *mut u8,
    capacity: usize,
    length: *mut usize,
) -> RecurraStatus {
    // SAFETY: the header's contract.
    guard(|| unsafe {
        let state = shared("the stream", stream)?.stream.state().to_bytes();
        hand_out(state.len(), (bytes, capacity), length, || Ok(state))
    })
}

/// Continues from the bytes that a stream of the same model and number of rows saved.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn recurra_stream_restore(
    stream: *mut RecurraStream,
    bytes: *const u8,
    length: usize,
) -> RecurraStatus {
    // SAFETY: the header's contract.
    guard(|| unsafe {
        let state = StreamState::from_bytes(slice("the bytes", bytes, length)?)?;
        Ok(exclusive("the stream", stream)?.stream.set_state(&state)?)
    })
}

/// As recurra_stream_save, for one row.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn recurra_stream_save_row(
    stream: *const RecurraStream,
    row: usize,
    bytes: *mut u8,
    capacity: usize,
    length: *mut usize,
) -> RecurraStatus {
    // SAFETY: the header's contract.
    guard(|| unsafe {
        let state = shared("the stream", stream)?.stream.row_state(row)?.to_bytes();
        hand_out(state.len(), (bytes, capacity), length, || Ok(state))
    })
}

/// Has `row` continue from row `source` of the bytes that any stream of the same model and sample rate saved. If it
/// saved one row, that is row 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn recurra_stream_restore_row(
    stream: *mut RecurraStream,
    row: usize,
    bytes: *const u8,
    length: usize,
    source: usize,
) -> RecurraStatus {
    // SAFETY: the header's contract.
    guard(|| unsafe {
        let state = StreamState::from_bytes(slice("the bytes", bytes, length)?)?;
        Ok(exclusive("the stream", stream)?.stream.set_row(row, &state, source)?)
    })
}

/// The name, type and shape of an array of one row's state, or null after the last. It lasts as long as the stream.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn recurra_stream_state(stream: *const RecurraStream, index: usize) -> *const RecurraPort {
    // SAFETY: the header's contract.
    OwnedPort::pick(unsafe { stream.as_ref() }.map(|own| &own.states[..]), index)
}

/// Copies out the listed arrays of a row's state.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn recurra_stream_get_state(
    stream: *const RecurraStream,
    row: usize,
    arrays: *const RecurraOutput,
    count: usize,
) -> RecurraStatus {
    // SAFETY: the header's contract.
    guard(|| unsafe {
        let state = shared("the stream", stream)?.stream.row_state(row)?;
        slice("the arrays", arrays, count)?.iter().try_for_each(|array| {
            let name = text("an array's name", array.name)?;
            array.fill(name, &state.arrays()[place(&state, name)?].1)
        })
    })
}

/// Replaces the listed arrays of a row's state. The others stay as they are.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn recurra_stream_set_state(
    stream: *mut RecurraStream,
    row: usize,
    arrays: *const RecurraInput,
    count: usize,
) -> RecurraStatus {
    // SAFETY: the header's contract.
    guard(|| unsafe {
        let stream = &mut exclusive("the stream", stream)?.stream;
        let state = stream.row_state(row)?;
        let mut changed = state.arrays().to_vec();
        for array in slice("the arrays", arrays, count)? {
            let (name, view) = array.view()?;
            let shape = [&[1], view.shape()].concat();
            changed[place(&state, name)?].1 = match view.as_i64() {
                Some(values) => Array::from_i64(shape, values.to_vec())?,
                None => Array::from_f32(shape, view.as_f32().unwrap_or_default().to_vec())?,
            };
        }
        Ok(stream.set_row(row, &StreamState::new(changed), 0)?)
    })
}
