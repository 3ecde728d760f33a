//! Running a chain of layers block by block.

use recurra_model::ModelStream;

use crate::model::RecurraModel;
use crate::pointer::{check, create, exclusive, free, shared, slice, slice_mut};
use crate::status::{RecurraStatus, Result, guard, invalid};

/// About how many values of a block are set aside at a time, when it is processed in place.
const SPARE_VALUES: usize = 1024;

/// The state of some independent rows, such as the channels of a recording, and the memory to advance it.
pub struct RecurraStream {
    stream: ModelStream,
    /// Whole steps of input.
    spare: Vec<f32>,
}

impl RecurraStream {
    fn process_in_place(&mut self, block: &mut [f32]) -> Result {
        let Self { stream, spare } = self;
        let step = stream.rows() * stream.input_size();
        if stream.input_size() != stream.output_size() || !block.len().is_multiple_of(step) {
            let (inputs, outputs) = (stream.input_size(), stream.output_size());
            let expected = format_args!("whole steps of {step} values, and as many outputs as inputs");
            let found = format_args!("{} values, for a model of {inputs} inputs and {outputs} outputs", block.len());
            return Err(invalid("a block that is processed in place", expected, found));
        }
        block.chunks_mut(spare.len()).try_for_each(|piece| {
            let input = &mut spare[..piece.len()];
            input.copy_from_slice(piece);
            Ok(stream.process(input, piece)?)
        })
    }
}

/// Creates a stream of `rows` rows, for an amp model or a forward stack. Other models stream through a session.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn recurra_stream_new(
    model: *const RecurraModel,
    rows: usize,
    stream: *mut *mut RecurraStream,
) -> RecurraStatus {
    // SAFETY: the header's contract.
    unsafe {
        create(stream, || {
            let stream = shared("the model", model)?.model.stream(rows)?;
            let spare = vec![0.0; SPARE_VALUES.next_multiple_of(rows * stream.input_size())];
            Ok(RecurraStream { stream, spare })
        })
    }
}

/// The values that a row takes at each step, or 0 for null. In an amp model the first is audio, and the rest are knobs.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn recurra_stream_input_size(stream: *const RecurraStream) -> usize {
    // SAFETY: the header's contract.
    unsafe { stream.as_ref() }.map_or(0, |own| own.stream.input_size())
}

/// The values that a row gives at each step, or 0 for null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn recurra_stream_output_size(stream: *const RecurraStream) -> usize {
    // SAFETY: the header's contract.
    unsafe { stream.as_ref() }.map_or(0, |own| own.stream.output_size())
}

/// Advances by any number of steps, from [steps, rows, input size] to [steps, rows, output size]. Lengths count floats.
/// The output may be the input itself, but must not overlap it otherwise.
///
/// It is real-time safe: a call that succeeds allocates nothing, locks nothing and makes no system call. One that fails
/// changes nothing.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn recurra_stream_run(
    stream: *mut RecurraStream,
    input: *const f32,
    input_length: usize,
    output: *mut f32,
    output_length: usize,
) -> RecurraStatus {
    guard(|| {
        // SAFETY: the header's contract.
        let own = unsafe { exclusive("the stream", stream)? };
        if input_length > 0 && output_length > 0 {
            check("the input", input, input_length)?;
            check("the output", output, output_length)?;
            if (input, input_length) == (output, output_length) {
                // SAFETY: the header's contract, and this is the only slice of the block.
                return own.process_in_place(unsafe { slice_mut("the output", output, output_length)? });
            }
            if input < output.wrapping_add(output_length) && output.cast_const() < input.wrapping_add(input_length) {
                return Err(invalid("the output", "the input itself, or memory apart from it", "a part of it"));
            }
        }
        // SAFETY: the header's contract, and the two are apart.
        let (input, output) =
            unsafe { (slice("the input", input, input_length)?, slice_mut("the output", output, output_length)?) };
        Ok(own.stream.process(input, output)?)
    })
}

/// Returns every row to the model's initial state. It is real-time safe.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn recurra_stream_reset(stream: *mut RecurraStream) -> RecurraStatus {
    // SAFETY: the header's contract.
    guard(|| unsafe { exclusive("the stream", stream) }.map(|own| own.stream.reset()))
}

/// Frees a stream.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn recurra_stream_free(stream: *mut RecurraStream) {
    // SAFETY: the header's contract.
    unsafe { free(stream) }
}
