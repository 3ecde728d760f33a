//! Running any model over named arrays.

use std::ffi::{CString, c_char};
use std::ptr;

use recurra_model::Session;
use smallvec::SmallVec;

use crate::array::{RecurraInput, RecurraOutput};
use crate::model::RecurraModel;
use crate::pointer::{create, exclusive, free, shared, slice, text};
use crate::status::{RecurraStatus, Result, c_string, guard, invalid};

/// The most inputs that a call can list without allocating.
const INPUTS: usize = 64;

/// The memory to run a model, and whatever its feedback carries from run to run.
pub struct RecurraSession {
    session: Session,
    outputs: Vec<CString>,
    /// Views of the last run's outputs, in the session's memory.
    results: Vec<RecurraInput>,
}

/// An output that becomes an input of the next run. That input starts as zeros.
#[repr(C)]
pub struct RecurraFeedback {
    /// The name of the output.
    pub output: *const c_char,
    /// The name of the input.
    pub input: *const c_char,
}

impl RecurraFeedback {
    /// Its pointers must keep the header's contract.
    pub(crate) unsafe fn names<'a>(&self) -> Result<(&'a str, &'a str)> {
        // SAFETY: the caller's promise.
        unsafe { Ok((text("a feedback's output", self.output)?, text("a feedback's input", self.input)?)) }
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
                let (output, input) = pair.names()?;
                session = session.with_feedback(output, input)?;
            }
            let outputs = Vec::from_iter(model.outputs().iter().map(|port| c_string(port.name())));
            Ok(RecurraSession { session, results: Vec::with_capacity(outputs.len()), outputs })
        })
    }
}

/// Runs the model, and writes the outputs that are listed. An output's size is known only after the run, so an error
/// about one comes when feedback has advanced, and gives the right shape. If you cannot know it, use
/// recurra_session_result.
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
        let RecurraSession { session, outputs: names, results: lent } = exclusive("the session", session)?;
        lent.clear();
        let outputs = slice("the outputs", outputs, output_count)?;
        let place = |output: &RecurraOutput| {
            let name = text("an output's name", output.name)?;
            let unknown = || invalid("an output's name", format_args!("one of {names:?}"), format_args!("{name:?}"));
            names.iter().position(|known| known.to_bytes() == name.as_bytes()).ok_or_else(unknown)
        };
        outputs.iter().try_for_each(|output| place(output).map(drop))?;
        let mut views = SmallVec::<[_; INPUTS]>::new();
        for input in slice("the inputs", inputs, input_count)? {
            views.push(input.view()?);
        }
        let results = session.run_views(&views)?;
        lent.extend(names.iter().zip(results).map(|(name, (_, array))| RecurraInput::of(name, array)));
        outputs.iter().try_for_each(|output| {
            let (name, array) = &results[place(output)?];
            output.fill(name, array)
        })
    })
}

/// An output of the last run, with its shape, or null after the last output. It lasts until the session is next run,
/// reset or freed, so copy it before you give it to the same session as an input.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn recurra_session_result(session: *const RecurraSession, index: usize) -> *const RecurraInput {
    // SAFETY: the header's contract.
    unsafe { session.as_ref() }.and_then(|own| own.results.get(index)).map_or(ptr::null(), ptr::from_ref)
}

/// Forgets what feedback has carried. It is real-time safe.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn recurra_session_reset(session: *mut RecurraSession) -> RecurraStatus {
    guard(|| {
        // SAFETY: the header's contract.
        let own = unsafe { exclusive("the session", session)? };
        own.results.clear();
        own.session.reset();
        Ok(())
    })
}

/// Frees a session.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn recurra_session_free(session: *mut RecurraSession) {
    // SAFETY: the header's contract.
    unsafe { free(session) }
}
