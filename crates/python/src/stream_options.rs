//! The arguments of `Model.stream`, which a stream keeps for its copies and its pickles.

use std::collections::BTreeMap;

use pyo3::prelude::*;
use recurra_model::{Framing, Model, ModelStream};

use crate::error::{Result, wrong_value};

#[derive(Clone, IntoPyObject)]
pub(crate) struct StreamOptions {
    pub(crate) rows: Option<usize>,
    pub(crate) feedback: Option<BTreeMap<String, String>>,
    pub(crate) window: Option<usize>,
    pub(crate) hop: Option<usize>,
    pub(crate) constants: Option<BTreeMap<String, f64>>,
    pub(crate) sample_rate: Option<f64>,
    pub(crate) model_rate: Option<f64>,
}

impl StreamOptions {
    /// Each output that is fed back, and its input.
    pub(crate) fn links(&self) -> impl Iterator<Item = (&String, &String)> {
        self.feedback.iter().flatten()
    }

    /// A stream of blocks, unless each call is to be one run.
    pub(crate) fn open(&self, model: &Model) -> Result<Option<ModelStream>> {
        let is_called = model.takes_calls() && model.framing().is_none() && matches!(self.rows, None | Some(1));
        let model = match self.window {
            None if self.hop.is_some() || self.constants.is_some() => {
                return Err(wrong_value("the window", "one beside a hop or constants", "None"));
            }
            None if self.feedback.is_some() || is_called => {
                let refusal =
                    || wrong_value("the window", "the samples in a frame, as whole frames cannot be resampled", "None");
                return self.sample_rate.map_or(Ok(None), |_| Err(refusal()));
            }
            None => model.clone(),
            Some(window) => {
                let framing = Framing::new(window).with_hop(self.hop.unwrap_or(window));
                let framing =
                    self.links().fold(framing, |framing, (output, input)| framing.with_feedback(output, input));
                let constants = self.constants.iter().flatten();
                model.with_framing(
                    constants.fold(framing, |framing, (input, value)| framing.with_constant(input, *value)),
                )?
            }
        };
        let model = self.model_rate.map(|hertz| model.with_sample_rate(hertz)).transpose()?.unwrap_or(model);
        let rows = self.rows.unwrap_or(1);
        Ok(Some(self.sample_rate.map_or_else(|| model.stream(rows), |hertz| model.stream_at(rows, hertz))?))
    }
}
