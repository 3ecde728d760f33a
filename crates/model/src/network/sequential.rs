//! A chain of causal layers: every amp model, and any other model when it streams.

use std::sync::Arc;

use recurra::{Precision, Rnn};

use super::conv::CausalConv;
use super::stateless::Stateless;
use super::{Network, Resources, Runner, View};
use crate::inputs::{Inputs, SequenceSize};
use crate::recurrent::Recurrent;
use crate::{Array, Error, LayerInfo, ModelStream, Port, Result, SequencePort};

#[derive(Clone)]
pub(crate) struct Sequential {
    input_size: usize,
    layers: Vec<Layer>,
    mix: Mix,
}

impl Sequential {
    /// There is at least one layer, and each takes what the one before it gives.
    pub(crate) fn new(input_size: usize, layers: Vec<Layer>) -> Result<Self> {
        let history = layers.iter().map(|layer| if let Layer::Conv(conv) = layer { conv.history_len() } else { 0 });
        super::conv::check_history(history.fold(0, usize::saturating_add))?;
        Ok(Self { input_size, layers, mix: Mix { skip: 0, input_gain: 1.0, output_gain: 1.0 } })
    }

    /// Adds the first `skip` inputs to the outputs: none, one to every output, or one to each.
    pub(crate) fn with_skip(mut self, what: &str, skip: usize) -> Result<Self> {
        if skip > 1 && (skip != self.output_size() || skip > self.input_size) {
            return Err(Error::invalid(what, "0, 1, or one input for each output", skip));
        }
        self.mix.skip = skip;
        Ok(self)
    }

    /// Scales the audio before the layers and the skip connection, and the result after both.
    pub(crate) fn with_gains(mut self, input_gain: f32, output_gain: f32) -> Self {
        if input_gain != 1.0 {
            self.layers.insert(0, Layer::Stateless(Stateless::Gain { gain: input_gain, width: self.input_size }));
        }
        self.mix = Mix { input_gain, output_gain, ..self.mix };
        self
    }

    pub(crate) fn chain(&self) -> &[Layer] {
        &self.layers
    }

    /// Its first layer, if that is recurrent.
    pub(crate) fn first_stack(&self) -> Option<&Recurrent> {
        if let Layer::Recurrent(layer) = &self.layers[0] { Some(layer) } else { None }
    }

    pub(crate) fn mix(&self) -> Mix {
        self.mix
    }

    pub(crate) fn input_size(&self) -> usize {
        self.input_size
    }

    pub(crate) fn output_size(&self) -> usize {
        self.layers.last().map_or(self.input_size, Layer::output_size)
    }

    /// The most values per token that pass between two layers, and the most in any scratch buffer.
    pub(crate) fn scratch_widths(&self) -> (usize, usize) {
        let between = self.layers.iter().rev().skip(1).map(Layer::output_size).max().unwrap_or(0);
        let windows =
            self.layers.iter().map(|layer| if let Layer::Conv(conv) = layer { conv.window_size() } else { 0 });
        (between, windows.fold(between, usize::max))
    }
}

/// What happens after the last layer: `output = (output + skipped input) * output_gain`.
#[derive(Clone, Copy)]
pub(crate) struct Mix {
    pub(crate) skip: usize,
    pub(crate) input_gain: f32,
    pub(crate) output_gain: f32,
}

impl Mix {
    pub(crate) fn apply(self, input: &[f32], input_size: usize, output: &mut [f32], output_size: usize) {
        match (self.skip, input_size, output_size) {
            (0, ..) => {}
            // The usual amp model, in a loop that vectorises.
            (_, 1, 1) => output.iter_mut().zip(input).for_each(|(y, x)| *y += self.input_gain * x),
            (skip, ..) => {
                for (y, x) in output.chunks_exact_mut(output_size).zip(input.chunks_exact(input_size)) {
                    let audio = self.input_gain * x[0];
                    for (index, y) in y.iter_mut().enumerate() {
                        *y += if skip == 1 || index == 0 { audio } else { x[index] };
                    }
                }
            }
        }
        if self.output_gain != 1.0 {
            output.iter_mut().for_each(|y| *y *= self.output_gain);
        }
    }
}

/// One link of the chain. Clones share their weights.
#[derive(Clone)]
pub(crate) enum Layer {
    Stateless(Stateless),
    Conv(CausalConv),
    Recurrent(Recurrent),
}

impl Layer {
    pub(crate) fn output_size(&self) -> usize {
        match self {
            Self::Stateless(layer) => layer.output_size(),
            Self::Conv(conv) => conv.output_size(),
            Self::Recurrent(layer) => layer.output_size(),
        }
    }

    pub(crate) fn has_weights(&self) -> bool {
        matches!(self, Self::Stateless(Stateless::Dense { .. }) | Self::Conv(_) | Self::Recurrent(_))
    }

    fn describe(&self) -> Vec<LayerInfo> {
        match self {
            Self::Stateless(layer) => vec![layer.describe()],
            Self::Conv(conv) => vec![conv.describe()],
            Self::Recurrent(layer) => layer.describe(),
        }
    }
}

impl Network for Sequential {
    fn inputs(&self) -> Vec<Port> {
        vec![Port::time_major("input", self.input_size)]
    }

    fn outputs(&self) -> Vec<Port> {
        vec![Port::time_major("output", self.output_size())]
    }

    fn sequence(&self) -> Option<SequencePort> {
        Some(SequencePort::time_major("input", self.input_size))
    }

    fn layers(&self) -> Vec<LayerInfo> {
        self.layers.iter().flat_map(Layer::describe).collect()
    }

    fn rnns(&self) -> Vec<Rnn> {
        let rnn = |layer: &Layer| if let Layer::Recurrent(layer) = layer { Some(layer.rnn().clone()) } else { None };
        self.layers.iter().filter_map(rnn).collect()
    }

    fn runner(self: Arc<Self>, resources: Resources) -> Box<dyn Runner> {
        let flops_per_token = self.layers().iter().map(LayerInfo::flops).sum();
        Box::new(SequentialRunner { model: self, resources, flops_per_token, stream: None })
    }

    fn sequential(&self) -> Result<Sequential> {
        Ok(self.clone())
    }

    fn with_precision(&self, precision: &Precision) -> Result<Arc<dyn Network>> {
        if self.rnns().is_empty() {
            return Err(Error::unsupported(precision, "only recurrent layers have it, and the model has none"));
        }
        let mut chain = self.clone();
        for layer in &mut chain.layers {
            if let Layer::Recurrent(layer) = layer {
                *layer = layer.with_precision(precision)?;
            }
        }
        Ok(Arc::new(chain))
    }

    fn view(&self) -> View<'_> {
        View::Sequential(self)
    }
}

/// Runs a whole sequence as one call of a fresh stream.
struct SequentialRunner {
    model: Arc<Sequential>,
    resources: Resources,
    flops_per_token: u64,
    /// Kept while the number of rows stays the same.
    stream: Option<ModelStream>,
}

impl Runner for SequentialRunner {
    fn run(&mut self, inputs: Inputs<'_>, outputs: &mut [(String, Array)]) -> Result<u64> {
        let input = inputs.require("input")?;
        let extent @ SequenceSize { steps, rows } = SequenceSize::time_major("input", input, self.model.input_size)?;
        let stream = match &mut self.stream {
            Some(stream) if stream.rows() == rows => stream,
            other => {
                let Resources { threads, accelerator } = &self.resources;
                other.insert(ModelStream::new(&self.model, rows, accelerator.as_ref())?.with_threads(*threads)?)
            }
        };
        let shape: &[usize] = match (input.shape().len(), stream.output_size()) {
            (1, 1) => &[steps],
            (3, width) => &[steps, rows, width],
            (_, width) => &[steps, width],
        };
        let (_, output) = &mut outputs[0];
        stream.reset();
        stream.process(input.floats("input `input`")?, output.overwrite(shape)?)?;
        Ok(extent.tokens() as u64 * self.flops_per_token)
    }
}
