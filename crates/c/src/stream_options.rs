//! Opening a stream with threads, with frames, or at the host's sample rate.

use std::ffi::c_char;

use recurra_model::{Framing, Model, ModelStream};

use crate::model::RecurraModel;
use crate::pointer::{create, shared, slice, text};
use crate::session::RecurraFeedback;
use crate::status::{RecurraStatus, Result, check_reserved, invalid};
use crate::stream::RecurraStream;

/// An input that has one number for all its values, such as Silero VAD's "sr".
#[repr(C)]
pub struct RecurraConstant {
    /// The number.
    pub value: f64,
    /// The name of the input.
    pub input: *const c_char,
}

/// How to open a stream. Zeros are the defaults.
#[repr(C)]
pub struct RecurraStreamOptions {
    /// Optional: the host's sample rate in hertz. The stream resamples its input to the model's, and any audio output
    /// back.
    pub sample_rate: f64,
    /// Optional: the model's own rate, in place of that of its file. An "sr" constant must agree with it.
    pub model_rate: f64,
    /// Optional: the independent sequences, such as channels.
    pub rows: usize,
    /// Optional: the most threads that it uses. With more than one it is not real-time safe.
    pub threads: usize,
    /// Optional: cuts the input into frames of so many steps, and runs the model on each. With feedback or constants
    /// the default is 1, where each step is all of the model's main input.
    pub window: usize,
    /// Optional: starts a frame every so many steps. The default is the window.
    pub hop: usize,
    /// Optional: what each frame hands to the next.
    pub feedback: *const RecurraFeedback,
    /// How many of those there are.
    pub feedback_count: usize,
    /// Optional: the model's other inputs.
    pub constants: *const RecurraConstant,
    /// How many of those there are.
    pub constant_count: usize,
    /// Zeros: room for later options.
    pub reserved: [usize; 8],
}

impl RecurraStreamOptions {
    /// Its pointers must keep the header's contract.
    unsafe fn framing(&self) -> Result<Option<Framing>> {
        if self.window == 0 && self.hop > 0 {
            return Err(invalid("the window", "one beside a hop", 0));
        }
        let window = self.window.max(1);
        let mut framing = Framing::new(window).with_hop(if self.hop > 0 { self.hop } else { window });
        // SAFETY: the caller's promise.
        unsafe {
            for pair in slice("the feedback", self.feedback, self.feedback_count)? {
                let (output, input) = pair.names()?;
                framing = framing.with_feedback(output, input);
            }
            for constant in slice("the constants", self.constants, self.constant_count)? {
                framing = framing.with_constant(text("a constant's input", constant.input)?, constant.value);
            }
        }
        Ok(([self.window, self.feedback_count, self.constant_count] != [0; 3]).then_some(framing))
    }

    /// Likewise.
    unsafe fn open(&self, mut model: Model) -> Result<ModelStream> {
        check_reserved("the options", &self.reserved)?;
        // SAFETY: the caller's promise.
        if let Some(framing) = unsafe { self.framing()? } {
            model = model.with_framing(framing)?;
        }
        if self.model_rate != 0.0 {
            model = model.with_sample_rate(self.model_rate)?;
        }
        let rows = self.rows.max(1);
        let stream =
            if self.sample_rate == 0.0 { model.stream(rows) } else { model.stream_at(rows, self.sample_rate) }?;
        Ok(if self.threads > 1 { stream.with_threads(self.threads)? } else { stream })
    }
}

/// As recurra_stream_new, with options.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn recurra_stream_open(
    model: *const RecurraModel,
    options: *const RecurraStreamOptions,
    stream: *mut *mut RecurraStream,
) -> RecurraStatus {
    // SAFETY: the header's contract.
    unsafe {
        create(stream, || {
            RecurraStream::new(shared("the options", options)?.open(shared("the model", model)?.model.clone())?)
        })
    }
}
