//! What a forward call leaves for backward, and the backward call.

use std::mem;
use std::sync::{Arc, Mutex, Weak};

use pyo3::prelude::*;
use recurra::{Backward, Convention, Gradients, Rnn, Tape};

use super::sequences::{BatchArguments, Sequences};
use super::stack::ParameterLayout;
use super::tensor::{Capsule, Loans};
use super::threads;
use crate::error::Result;

/// The most idle tapes that a module keeps.
const SPARE_TAPES: usize = 4;

/// Tapes to use again, as faulting the pages of a new one in takes a good part of a step. Nothing waits for the lock,
/// which another thread may have held at a fork.
#[derive(Default)]
pub(crate) struct Tapes(Mutex<Vec<Tape<'static>>>);

impl Tapes {
    pub(crate) fn take(&self) -> Tape<'static> {
        self.0.try_lock().ok().and_then(|mut tapes| tapes.pop()).unwrap_or_default()
    }

    fn give(&self, tape: Tape<'static>) {
        if let Ok(mut tapes) = self.0.try_lock()
            && tapes.len() < SPARE_TAPES
        {
            tapes.push(tape);
        }
    }
}

/// A forward call's tape, and the weights that it used.
#[pyclass(frozen, module = "recurra._native")]
pub(crate) struct Recording {
    layout: ParameterLayout,
    rnn: Rnn,
    tape: Tape<'static>,
    home: Weak<Tapes>,
}

impl Recording {
    pub(crate) fn new(layout: ParameterLayout, rnn: Rnn, tape: Tape<'static>, home: &Arc<Tapes>) -> Self {
        Self { layout, rnn, tape, home: Arc::downgrade(home) }
    }
}

impl Drop for Recording {
    fn drop(&mut self) {
        if let Some(tapes) = self.home.upgrade() {
            tapes.give(mem::take(&mut self.tape));
        }
    }
}

#[pymethods]
impl Recording {
    /// Reads the gradients of the output and the final `h` and `c`. Writes those of the input, the attention and the
    /// initial `h` and `c`, and of all the parameters or none.
    fn backward(
        &self,
        py: Python,
        sequences: BatchArguments,
        given: [Option<Capsule>; 3],
        wanted: [Option<Capsule>; 4],
        parameters: Option<Vec<Capsule>>,
        threads: usize,
    ) -> Result<()> {
        let (spec, loans) = (self.rnn.spec(), Loans::default());
        let sequences = Sequences::new(&sequences, spec, &loans)?;
        let ([h_shape, c_shape], batch, what) = (sequences.state_shapes(spec), sequences.batch(), "a gradient");
        let mut gradients = Gradients::new(Convention::PyTorch);
        for (role, tensor) in parameters.as_deref().map_or(Ok(Vec::new()), |all| self.layout.tensors(all))? {
            gradients = gradients.with(role, loans.write(&tensor)?);
        }

        let mut call = self.rnn.backward(&batch, &self.tape);
        call = loans
            .floats(what, &given[0], &sequences.shape(spec.output_size()))?
            .into_iter()
            .fold(call, Backward::output);
        call = loans.floats(what, &given[1], &h_shape)?.into_iter().fold(call, Backward::final_hidden);
        call = loans.floats(what, &given[2], &c_shape)?.into_iter().fold(call, Backward::final_cell);
        call = loans
            .floats_mut(what, &wanted[0], &sequences.shape(spec.input_size()))?
            .into_iter()
            .fold(call, Backward::input);
        call = loans.floats_mut(what, &wanted[1], &sequences.tokens)?.into_iter().fold(call, Backward::attention);
        call = loans.floats_mut(what, &wanted[2], &h_shape)?.into_iter().fold(call, Backward::initial_hidden);
        call = loans.floats_mut(what, &wanted[3], &c_shape)?.into_iter().fold(call, Backward::initial_cell);
        if parameters.is_some() {
            call = call.weights(&mut gradients);
        }
        Ok(py.detach(|| threads::run(&self.rnn, &sequences, threads, |workspace| call.run(workspace)))?)
    }
}
