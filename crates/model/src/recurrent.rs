//! A recurrent layer of a model.

use std::sync::Arc;

use recurra::{Precision, Rnn, State};

use crate::{LayerInfo, Result};

/// A packed stack, with what its file says beyond the weights.
#[derive(Clone)]
pub(crate) struct Recurrent {
    rnn: Rnn,
    /// Bias and peephole values that the file holds for each direction of each layer.
    biases: usize,
    initial: Option<Arc<State>>,
}

impl Recurrent {
    pub(crate) fn new(rnn: Rnn, biases: usize) -> Self {
        Self { rnn, biases, initial: None }
    }

    /// Starts from a state other than zero. A state of one row serves any number of rows.
    pub(crate) fn with_initial_state(self, state: State) -> Self {
        Self { initial: Some(Arc::new(state)), ..self }
    }

    pub(crate) fn rnn(&self) -> &Rnn {
        &self.rnn
    }

    pub(crate) fn biases(&self) -> usize {
        self.biases
    }

    pub(crate) fn initial_state(&self) -> Option<&State> {
        self.initial.as_deref()
    }

    pub(crate) fn with_precision(&self, precision: &Precision) -> Result<Self> {
        Ok(Self { rnn: convert(&self.rnn, precision)?, ..self.clone() })
    }

    pub(crate) fn output_size(&self) -> usize {
        self.rnn.spec().output_size()
    }

    pub(crate) fn describe(&self) -> Vec<LayerInfo> {
        LayerInfo::stack(self.rnn.spec(), self.biases, Some(&self.rnn))
    }
}

/// The weights of `rnn`, packed again.
pub(crate) fn convert(rnn: &Rnn, precision: &Precision) -> Result<Rnn> {
    let options = rnn.options().with_precision(precision.clone());
    Ok(Rnn::with_options(rnn.spec(), &rnn.weights(rnn.convention())?, options)?)
}
