//! Running any model over named arrays.

use std::ffi::{c_char, c_void};

use recurra_model::{Array, ArrayView, Session};
use smallvec::SmallVec;

use crate::model::RecurraModel;
use crate::pointer::{create, exclusive, free, shared, slice, slice_mut, text};
use crate::status::{RecurraStatus, Result, guard, invalid};

/// The most inputs that a call can list without allocating.
const INPUTS: usize = 64;

/// The memory to run a model, and whatever its feedback carries from run to run.
pub struct RecurraSession {
    session: Session,
    outputs: Vec<String>,
}

/// An output that becomes an input of the next run. That input starts as zeros.
#[repr(C)]
pub struct RecurraFeedback {
    /// The name of the output.
    pub output: *const c_char,
    /// The name of the input.
    pub input: *const c_char,
}

/// The type of an array's values.
#[repr(C)]
pub enum RecurraType {
    /// float.
    F32 = 0,
    /// int64_t, for integers and flags of any width.
    I64 = 1,
}

/// An array for a run to read.
#[repr(C)]
pub struct RecurraInput {
    /// The model's name for it.
    pub name: *const c_char,
    /// A RecurraType.
    pub element_type: u32,
    /// The size of each axis.
    pub shape: *const usize,
    /// The number of axes, which is 0 for a scalar.
    pub rank: usize,
    /// The values, in row-major order.
    pub data: *const c_void,
    /// How many there are.
    pub length: usize,
}

/// An array for a run to write.
#[repr(C)]
pub struct RecurraOutput {
    /// The model's name for it.
    pub name: *const c_char,
    /// A RecurraType.
    pub element_type: u32,
    /// Where its values go, in row-major order. It may be the memory of an input.
    pub data: *mut c_void,
    /// How many there are.
    pub length: usize,
}

const F32: u32 = RecurraType::F32 as u32;
const I64: u32 = RecurraType::I64 as u32;

impl RecurraInput {
    /// Its pointers must keep the header's contract.
    unsafe fn view<'a>(&self) -> Result<(&'a str, ArrayView<'a>)> {
        // SAFETY: the caller's promise.
        unsafe {
            let (name, shape) =
                (text("an input's name", self.name)?, slice("an input's shape", self.shape, self.rank)?);
            let view = match self.element_type {
                F32 => ArrayView::from_f32(shape, slice(name, self.data.cast(), self.length)?),
                I64 => ArrayView::from_i64(shape, slice(name, self.data.cast(), self.length)?),
                other => return Err(invalid(format_args!("the type of input `{name}`"), "a RecurraType", other)),
            };
            let expected = format_args!("the values of shape {shape:?}");
            Ok((name, view.map_err(|_| invalid(format_args!("input `{name}`"), expected, self.length))?))
        }
    }
}

impl RecurraOutput {
    /// Its pointers must keep the header's contract, and nothing else may be using its values.
    unsafe fn fill(&self, name: &str, array: &Array) -> Result {
        // SAFETY: the caller's promise.
        unsafe {
            match (self.element_type, array.as_f32(), array.as_i64()) {
                (F32, Some(values), _) if values.len() == self.length => {
                    slice_mut(name, self.data.cast(), self.length)?.copy_from_slice(values);
                }
                (I64, _, Some(values)) if values.len() == self.length => {
                    slice_mut(name, self.data.cast(), self.length)?.copy_from_slice(values);
                }
                _ => {
                    let expected =
                        format_args!("room for {} values of shape {:?}", array.element_type(), array.shape());
                    let found = format_args!("{} of type {}", self.length, self.element_type);
                    return Err(invalid(format_args!("output `{name}`"), expected, found));
                }
            }
        }
        Ok(())
    }
}

/// Creates a session that uses at most `threads` threads, or one for 0. With feedback, it streams any model.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn recurra_session_new(
    model: *const RecurraModel,
    threads: usize,
    feedback: *const RecurraFeedback,
    feedback_count: usize,
    session: *mut *mut RecurraSession,
) -> RecurraStatus {
    // SAFETY: the header's contract.
    unsafe {
        create(session, || {
            let model = &shared("the model", model)?.model;
            let mut session = model.session(threads);
            for pair in slice("the feedback", feedback, feedback_count)? {
                let (output, input) =
                    (text("a feedback's output", pair.output)?, text("a feedback's input", pair.input)?);
                session = session.with_feedback(output, input)?;
            }
            Ok(RecurraSession { session, outputs: model.outputs().iter().map(|port| port.name().to_owned()).collect() })
        })
    }
}

/// Runs the model, and writes the outputs that are listed. An output's size is known only after the run, so an error
/// about one comes when feedback has advanced, and gives the right shape.
///
/// On one thread and with up to 64 inputs, it is real-time safe once two runs have had inputs of the same shapes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn recurra_session_run(
    session: *mut RecurraSession,
    inputs: *const RecurraInput,
    input_count: usize,
    outputs: *const RecurraOutput,
    output_count: usize,
) -> RecurraStatus {
    // SAFETY: the header's contract. The inputs are no longer read when the outputs are written.
    guard(|| unsafe {
        let RecurraSession { session, outputs: names } = exclusive("the session", session)?;
        let outputs = slice("the outputs", outputs, output_count)?;
        let place = |output: &RecurraOutput| {
            let name = text("an output's name", output.name)?;
            let unknown = || invalid("an output's name", format_args!("one of {names:?}"), format_args!("{name:?}"));
            names.iter().position(|known| known == name).ok_or_else(unknown)
        };
        outputs.iter().try_for_each(|output| place(output).map(drop))?;
        let mut views = SmallVec::<[_; INPUTS]>::new();
        for input in slice("the inputs", inputs, input_count)? {
            views.push(input.view()?);
        }
        let results = session.run_views(&views)?;
        outputs.iter().try_for_each(|output| {
            let (name, array) = &results[place(output)?];
            output.fill(name, array)
        })
    })
}

/// Forgets what feedback has carried. It is real-time safe.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn recurra_session_reset(session: *mut RecurraSession) -> RecurraStatus {
    // SAFETY: the header's contract.
    guard(|| unsafe { exclusive("the session", session) }.map(|own| own.session.reset()))
}

/// Frees a session.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn recurra_session_free(session: *mut RecurraSession) {
    // SAFETY: the header's contract.
    unsafe { free(session) }
}
