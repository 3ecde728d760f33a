//! Letting Ctrl-C stop a long run, during which Python's own handlers cannot run.

use std::cell::RefCell;
use std::time::{Duration, Instant};

use pyo3::exceptions::PyKeyboardInterrupt;
use pyo3::prelude::*;

/// Taking the GIL may mean waiting for another thread, so it is done seldom.
const INTERVAL: Duration = Duration::from_millis(100);

thread_local! {
    /// What a signal's handler raised during this thread's run.
    static RAISED: RefCell<Option<PyErr>> = const { RefCell::new(None) };
}

/// Runs the handlers of any signals, and says whether one raised an exception.
pub(crate) fn watcher() -> impl FnMut() -> bool + Send {
    let mut last = Instant::now();
    move || {
        if last.elapsed() < INTERVAL {
            return false;
        }
        let raised = Python::attach(|py| py.check_signals()).err();
        last = Instant::now();
        raised.map(|error| RAISED.set(Some(error))).is_some()
    }
}

/// The exception of a run that was interrupted.
pub(crate) fn exception() -> PyErr {
    RAISED.take().unwrap_or_else(|| PyKeyboardInterrupt::new_err(()))
}
