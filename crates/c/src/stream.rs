//! Running a model block by block.

use recurra_model::ModelStream;

use crate::array::OwnedPort;
use crate::model::RecurraModel;
use crate::pointer::{check, create, exclusive, free, hand_out, shared, slice, slice_mut};
use crate::state::describe;
use crate::status::{RecurraStatus, Result, guard, invalid};

/// About how many values of a block are set aside at a time, when it is processed in place.
const SPARE_VALUES: usize = 1024;

/// The state of some independent rows, such as the channels of a recording, and the memory to advance it.
pub struct RecurraStream {
    pub(crate) stream: ModelStream,
    pub(crate) states: Vec<OwnedPort>,
    /// Whole steps of input.
    spare: Vec<f32>,
}

impl RecurraStream {
    pub(crate) fn new(stream: ModelStream) -> Result<Self> {
        let spare = vec![0.0; SPARE_VALUES.next_multiple_of(stream.rows() * stream.input_size())];
        Ok(Self { spare, states: describe(&stream)?, stream })
    }

    fn process_in_place(&mut self, block: &mut [f32]) -> Result {
        let Self { stream, spare, .. } = self;
        let step = stream.rows() * stream.input_size();
        if stream.input_size() != stream.output_size()
            || stream.rate() != Some((1, 1))
            || !block.len().is_multiple_of(step)
        {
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

/// Creates a stream of `rows` rows, for any model that is causal along time, or whose packed file stores its frames.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn recurra_stream_new(
    model: *const RecurraModel,
    rows: usize,
    stream: *mut *mut RecurraStream,
) -> RecurraStatus {
    // SAFETY: the header's contract.
    unsafe { create(stream, || RecurraStream::new(shared("the model", model)?.model.stream(rows)?)) }
}

/// Creates another stream that goes on from where `stream` is.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn recurra_stream_copy(
    stream: *const RecurraStream,
    copy: *mut *mut RecurraStream,
) -> RecurraStatus {
    // SAFETY: the header's contract.
    unsafe { create(copy, || RecurraStream::new(shared("the stream", stream)?.stream.try_clone()?)) }
}

/// Its rows, or 0 for null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn recurra_stream_rows(stream: *const RecurraStream) -> usize {
    // SAFETY: the header's contract.
    unsafe { stream.as_ref() }.map_or(0, |own| own.stream.rows())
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

/// The steps that `row` gives for its next `steps` steps of input, or 0 for null or a row that there is not. They are
/// as many, unless the model has strides or frames, or gives only its last step.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn recurra_stream_output_steps(stream: *const RecurraStream, row: usize, steps: usize) -> usize {
    // SAFETY: the header's contract.
    unsafe { stream.as_ref() }
        .filter(|own| row < own.stream.rows())
        .map_or(0, |own| own.stream.output_steps(row, steps))
}

/// Sets the steps that it gives, and the steps of input that it gives them for. Both are 0 if it gives only a last
/// step.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn recurra_stream_rate(
    stream: *const RecurraStream,
    steps: *mut usize,
    inputs: *mut usize,
) -> RecurraStatus {
    // SAFETY: the header's contract.
    guard(|| unsafe {
        let rate = shared("the stream", stream)?.stream.rate().unwrap_or_default();
        *exclusive("the steps", steps)? = rate.0;
        *exclusive("the inputs", inputs)? = rate.1;
        Ok(())
    })
}

/// The steps by which the output lags, as the model or a resampler looks ahead, or 0 for null. That is the latency to
/// report to a host. The output begins with so many steps of zeros.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn recurra_stream_delay(stream: *const RecurraStream) -> usize {
    // SAFETY: the header's contract.
    unsafe { stream.as_ref() }.map_or(0, |own| own.stream.delay())
}

/// The steps of input that a resampler holds back, or 0 for null. A result that is not audio comes so much later than
/// its rate says. For audio, the delay includes them.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn recurra_stream_input_delay(stream: *const RecurraStream) -> usize {
    // SAFETY: the header's contract.
    unsafe { stream.as_ref() }.map_or(0, |own| own.stream.input_delay())
}

/// Advances by any number of steps, from [steps, rows, input size] to [steps, rows, output size]. Lengths count floats.
/// The output may be the input itself, but must not overlap it otherwise.
///
/// On one thread it is real-time safe: a call that succeeds allocates nothing, locks nothing and makes no system call.
/// One that fails changes nothing.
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
            if overlap((input, input_length), (output, output_length)) {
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

/// Returns one row to the model's initial state. It is real-time safe.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn recurra_stream_reset_row(stream: *mut RecurraStream, row: usize) -> RecurraStatus {
    // SAFETY: the header's contract.
    guard(|| Ok(unsafe { exclusive("the stream", stream)? }.stream.reset_row(row)?))
}

/// As recurra_stream_run, for only these `count` rows, in this order. The output must not overlap the input.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn recurra_stream_run_rows(
    stream: *mut RecurraStream,
    rows: *const usize,
    count: usize,
    input: *const f32,
    input_length: usize,
    output: *mut f32,
    output_length: usize,
) -> RecurraStatus {
    guard(|| {
        if overlap((input, input_length), (output, output_length)) {
            return Err(invalid("the output", "memory apart from the input", "a part of it"));
        }
        // SAFETY: the header's contract, and the two are apart.
        unsafe {
            let (rows, input) = (slice("the rows", rows, count)?, slice("the input", input, input_length)?);
            Ok(exclusive("the stream", stream)?.stream.process_rows(
                rows,
                input,
                slice_mut("the output", output, output_length)?,
            )?)
        }
    })
}

fn overlap((input, input_length): (*const f32, usize), (output, output_length): (*mut f32, usize)) -> bool {
    let (output, is_empty) = (output.cast_const(), input_length == 0 || output_length == 0);
    !is_empty && input < output.wrapping_add(output_length) && output < input.wrapping_add(input_length)
}

/// Sets `length` to the values that the model still owes at the end of its input. If `output` is not null, it must have
/// room for that many in `capacity`: it gets them, and the stream starts again.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn recurra_stream_finish(
    stream: *mut RecurraStream,
    output: *mut f32,
    capacity: usize,
    length: *mut usize,
) -> RecurraStatus {
    guard(|| {
        // SAFETY: the header's contract.
        let stream = &mut unsafe { exclusive("the stream", stream)? }.stream;
        let needed = stream.final_steps()? * stream.rows() * stream.output_size();
        // SAFETY: the header's contract.
        unsafe { hand_out(needed, (output, capacity), length, || Ok(stream.finish()?)) }
    })
}

/// Frees a stream.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn recurra_stream_free(stream: *mut RecurraStream) {
    // SAFETY: the header's contract.
    unsafe { free(stream) }
}
