//! Running a model over whole arrays.

use std::fmt;

use crate::error::quoted_list;
use crate::inputs::{Carried, InputList, Inputs};
use crate::network::Runner;
use crate::{Array, ArrayView, Error, Model, Port, Result};

/// Runs a [`Model`] over named arrays, reusing its memory from run to run.
///
/// No state carries over between runs, except through [feedback](Session::with_feedback). On one thread, a run on
/// inputs of the same shapes as the last allocates nothing and takes no lock.
pub struct Session {
    model: Model,
    runner: Box<dyn Runner>,
    outputs: Vec<(String, Array)>,
    carried: Vec<Carried>,
    flops: u64,
}

impl Model {
    /// Makes a session that runs whole arrays on at most `threads` threads.
    pub fn session(&self, threads: usize) -> Session {
        let outputs = self.outputs().iter().map(|port| (port.name().to_owned(), Array::empty())).collect();
        Session { model: self.clone(), runner: self.runner(threads), outputs, carried: Vec::new(), flops: 0 }
    }
}

impl Session {
    /// Makes each run's `output` the next run's `input`, as a streaming model's state needs.
    ///
    /// The input starts as the model's default for it, or else as zeros. An open axis of those has the size of the
    /// axis of that name in another input, or else the rows of the main input. A run that is given the input uses that.
    pub fn with_feedback(mut self, output: &str, input: &str) -> Result<Self> {
        self.model.check_frames()?;
        let (from, to) = ((self.model.outputs(), output), (self.model.inputs(), input));
        self.carried.push(Carried::new(from, to, self.model.sequence(), &self.carried)?);
        Ok(self)
    }

    /// Forgets what feedback has carried, so that the next run is a first one.
    pub fn reset(&mut self) {
        self.carried.iter_mut().for_each(Carried::reset);
    }

    /// Runs the model, and lends its outputs by name in the order of [`Model::outputs`].
    ///
    /// An input that the model lacks, one given twice, and a missing required one are errors. A run that fails
    /// carries nothing over, so the stream goes on from the last that did not.
    pub fn run(&mut self, inputs: &[(&str, &Array)]) -> Result<&[(String, Array)]> {
        self.run_given(InputList::Arrays(inputs))
    }

    /// As [`Session::run`], on values that stay where they are.
    pub fn run_views(&mut self, inputs: &[(&str, ArrayView)]) -> Result<&[(String, Array)]> {
        self.run_given(InputList::Views(inputs))
    }

    fn run_given(&mut self, inputs: InputList) -> Result<&[(String, Array)]> {
        let ports = self.model.inputs();
        check_names(ports, inputs)?;
        self.carried.iter_mut().try_for_each(|carried| carried.start(ports, inputs))?;
        let inputs = Inputs { given: inputs, carried: &self.carried };
        ports.iter().filter(|port| port.is_required()).try_for_each(|port| inputs.require(port.name()).map(drop))?;
        self.flops = self.runner.run(inputs, &mut self.outputs)?;
        self.carried.iter_mut().try_for_each(|carried| carried.carry(&self.outputs))?;
        Ok(&self.outputs)
    }

    /// The floating-point operations in the matrix products of the last successful run, two to a multiply-add.
    pub fn flops(&self) -> u64 {
        self.flops
    }
}

impl fmt::Debug for Session {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Session").field("model", &self.model).finish_non_exhaustive()
    }
}

fn check_names(ports: &[Port], inputs: InputList) -> Result<()> {
    for (index, name) in inputs.names().enumerate() {
        if ports.iter().all(|port| port.name() != name) {
            let known = quoted_list(ports.iter().map(Port::name));
            return Err(Error::invalid("input name", format_args!("one of {known}"), format_args!("`{name}`")));
        }
        if inputs.names().take(index).any(|other| other == name) {
            return Err(Error::invalid(format_args!("input `{name}`"), "one array", "two"));
        }
    }
    Ok(())
}
