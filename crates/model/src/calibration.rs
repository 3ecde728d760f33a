//! Deriving a model's scales for static int8.

use recurra::{Batch, Calibration, State};

use crate::inputs::SequenceSize;
use crate::{Array, Error, Model, Result};

impl Model {
    /// A calibration that has observed `sample`, an array for the main input, from the model's own initial state.
    ///
    /// One set of scales serves only a model whose first layer is its one recurrent stack. Others are refused.
    pub fn calibrate(&self, sample: &Array) -> Result<Calibration> {
        let first = self.network().first_stack()?;
        let ([rnn], Some(port), Some(first)) = (&self.rnns()[..], self.sequence(), first) else {
            let reason = "it needs one whose first layer is its one recurrent stack, with stored weights";
            return Err(Error::unsupported("static int8 for this model", reason));
        };
        // Swapping the first two axes is its own inverse.
        let sample = if sample.shape().len() == 3 { &port.arrange_input(sample.clone())? } else { sample };
        let SequenceSize { steps, rows } =
            SequenceSize::time_major(port.input_name(), sample.shape(), rnn.spec().input_size())?;

        let mut initial = State::new(rnn.spec(), rows)?;
        if let Some(stored) = first.initial_state() {
            (0..rows).try_for_each(|row| initial.copy_row(row, stored, row % stored.rows()))?;
        }
        let mut calibration = Calibration::new(rnn);
        calibration.observe_from(&Batch::time_major(sample.view().floats("the sample")?, steps, rows), &initial)?;
        Ok(calibration)
    }
}
