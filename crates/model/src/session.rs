//! Running a model over whole arrays.

use std::fmt;

use crate::error::quoted_list;
use crate::network::{Inputs, Runner};
use crate::{Array, Error, Model, Port, Result};

/// Runs a [`Model`] over named arrays, reusing its memory from run to run. No state carries over between runs.
pub struct Session {
    model: Model,
    runner: Box<dyn Runner>,
    outputs: Vec<(String, Array)>,
    flops: u64,
}

impl Session {
    pub(crate) fn new(model: Model, runner: Box<dyn Runner>) -> Self {
        let outputs = model.outputs().iter().map(|port| (port.name().to_owned(), Array::empty())).collect();
        Self { model, runner, outputs, flops: 0 }
    }

    /// Runs the model, and lends its outputs by name in the order of [`Model::outputs`].
    ///
    /// An input that the model lacks, one given twice, and a missing required one are errors.
    pub fn run(&mut self, inputs: &[(&str, &Array)]) -> Result<&[(String, Array)]> {
        check_names(self.model.inputs(), inputs)?;
        self.flops = self.runner.run(Inputs(inputs), &mut self.outputs)?;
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

fn check_names(ports: &[Port], inputs: &[(&str, &Array)]) -> Result<()> {
    for (index, &(name, _)) in inputs.iter().enumerate() {
        if ports.iter().all(|port| port.name() != name) {
            let known = quoted_list(ports.iter().map(Port::name));
            return Err(Error::invalid("input name", format_args!("one of {known}"), format_args!("`{name}`")));
        }
        if Inputs(&inputs[..index]).get(name).is_some() {
            return Err(Error::invalid(format_args!("input `{name}`"), "one array", "two"));
        }
    }
    let mut required = ports.iter().filter(|port| port.is_required());
    required.try_for_each(|port| Inputs(inputs).require(port.name()).map(drop))
}
