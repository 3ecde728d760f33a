//! Opening a model's stream, at its own sample rate or at the host's.

use std::sync::Arc;

use super::ModelStream;
use super::advance::Compiled;
use super::resampling::Resampling;
use crate::graph::tensor::check_shape;
use crate::{Error, Model, RATE_INPUTS, Result};

impl Model {
    /// Makes a stream of `rows` independent sequences, which gives the model's first output block by block.
    ///
    /// Any model that is causal along time has one, as does one that looks a [bounded way](ModelStream::delay) ahead or
    /// has a [framing](Model::with_framing). Any other is refused with [`Error::Unsupported`], which names the node.
    pub fn stream(&self, rows: usize) -> Result<ModelStream> {
        if rows == 0 {
            return Err(Error::invalid("rows of a stream", "at least 1", rows));
        }
        let pulse = self.pulse()?;
        check_shape(&[rows, pulse.input_size.max(pulse.output_size)])?;
        let stored = pulse.flow.carries.iter().map(|carry| carry.initial.shape[0]);
        if let Some(fixed) = stored.into_iter().find(|&fixed| fixed != 1 && fixed != rows) {
            let expected = format_args!("{fixed}, as in the initial state that the model file stores");
            return Err(Error::invalid("the number of rows or channels", expected, rows));
        }
        let compiled = Arc::new(Compiled::new(pulse, rows, self.network().prepared.target));
        ModelStream::new(self, compiled, rows, 1)
    }

    /// A [stream](Model::stream) that takes samples at the host's rate of so many `hertz`, and resamples them to the
    /// model's. That needs the `resample` feature, unless the two are equal.
    ///
    /// If the model gives a step for each step, those are resampled back, and the [delay](ModelStream::delay) includes
    /// that of both filters. Any other output, such as a probability for each frame, is given as it is.
    pub fn stream_at(&self, rows: usize, hertz: f64) -> Result<ModelStream> {
        let (rates, mut stream) = (Resampling::whole_rates([hertz, self.own_rate()?])?, self.stream(rows)?);
        if rates[0] != rates[1] {
            stream.resampling = Some(Resampling::new(&stream, rates)?.into());
        }
        Ok(stream)
    }

    /// The rate that its frames are told as a constant, or else that of its file. Two that differ are refused.
    fn own_rate(&self) -> Result<f64> {
        let mut constants = self.framing().into_iter().flat_map(|framing| framing.constants());
        let told = constants.find(|(name, _)| RATE_INPUTS.contains(&&name[..])).map(|&(_, rate)| rate);
        match (told, self.sample_rate()) {
            (Some(told), Some(own)) if told != own => {
                Err(Error::invalid("the constant for the model's rate", format_args!("its rate of {own}"), told))
            }
            (Some(rate), _) | (_, Some(rate)) => Ok(rate),
            (None, None) => Err(Error::Unstated {
                option: "model_rate",
                question: "the model's file does not record its sample rate; state it as `model_rate`".to_owned(),
            }),
        }
    }
}
