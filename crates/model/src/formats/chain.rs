//! The graph of an amp model: a chain of causal layers on `[T, N, features]`, with gains and a skip connection.

use recurra::Activation;
use recurra_kernels::Arithmetic;

use crate::array::{check_count, count, zeros};
use crate::graph::builder::Builder;
use crate::graph::default_target;
use crate::graph::element::Type;
use crate::graph::filter::{Filter, Plain};
use crate::graph::ir::{Id, Listing, Setting, ints};
use crate::graph::operators::recurrent::STACK;
use crate::graph::tensor::Tensor;
use crate::graph::{Graph, Input, PackedNode};
use crate::limits::MAX_HISTORY;
use crate::recurrent::Recurrent;
use crate::{Error, Port, Result, SequencePort};

/// The layers so far. Each takes what the one before it gives.
pub(super) struct Chain {
    builder: Builder,
    input_size: usize,
    /// The input after its gain, and what the last layer gives.
    dry: Id,
    last: Id,
    /// The features that the next layer takes.
    pub(super) width: usize,
    /// The past values that its convolutions keep for each row.
    history: usize,
}

/// The weights of a dense layer or a convolution.
pub(super) struct Linear<'a> {
    pub(super) outputs: usize,
    /// `[outputs, taps, inputs]`, oldest tap first.
    pub(super) weights: &'a [f32],
    pub(super) bias: Option<&'a [f32]>,
    pub(super) activation: Activation,
}

impl Chain {
    /// `gain` scales the first feature, the audio, and passes the knobs through.
    pub(super) fn new(input_size: usize, gain: f32) -> Result<Self> {
        let mut builder = Builder::new();
        let id = builder.fresh();
        builder.graph.inputs.push(Input {
            id,
            port: Port::time_major("input", input_size),
            ty: Type::Float,
            default: None,
        });
        let mut chain = Self { builder, input_size, dry: id, last: id, width: input_size, history: 0 };
        if gain != 1.0 {
            let mut gains = zeros(&[input_size])?;
            gains.fill(1.0);
            gains[0] = gain;
            let gains = chain.builder.constant(Tensor::of(&[input_size], gains)?);
            chain.pointwise("gain", "Mul", &[gains], &[]);
            chain.dry = chain.last;
        }
        Ok(chain)
    }

    pub(super) fn has_weights(&self) -> bool {
        !self.builder.graph.layers.is_empty()
    }

    fn list(&mut self, kind: &str, outputs: usize, [weights, biases]: [usize; 2]) {
        let [inputs, outputs, weights, biases] = [self.width, outputs, weights, biases].map(|count| count as u64);
        self.builder.last_node().listing = Some(Listing { kind: kind.to_owned(), inputs, outputs, weights, biases });
    }

    fn pointwise(&mut self, kind: &str, operator: &str, others: &[Id], attributes: &[(&str, Setting)]) {
        self.last = self.builder.node(operator, &[&[self.last], others].concat(), attributes);
        self.list(kind, self.width, [0; 2]);
    }

    pub(super) fn recurrent(&mut self, layer: Recurrent) {
        (self.last, self.width) = (self.builder.node(STACK, &[self.last], &[]), layer.output_size());
        self.builder.attach(PackedNode::Recurrent(layer), 1);
    }

    pub(super) fn dense(&mut self, linear: &Linear) -> Result<()> {
        self.last = self.builder.node("MatMul", &[self.last], &[]);
        self.attach("dense", linear, Vec::new())
    }

    /// `y[t] = activation(bias + sum over j of K[j] x[t - (taps - 1 - j) * dilation])`, with zeros before the start.
    pub(super) fn conv(&mut self, linear: &Linear, taps: usize, dilation: usize) -> Result<()> {
        self.history = self.history.saturating_add(count(&[taps - 1, dilation, self.width]).unwrap_or(usize::MAX));
        if self.history > MAX_HISTORY {
            return Err(Error::too_large(
                "the dilation of convolutions",
                format_args!("they may keep {MAX_HISTORY} past values in all"),
            ));
        }
        let channels_first = self.builder.transpose(self.last, &[1, 2, 0]);
        let geometry = [("dilations", ints(&[dilation as i64])), ("pads", ints(&[((taps - 1) * dilation) as i64, 0]))];
        let result = self.builder.node("Conv", &[channels_first], &geometry);
        self.attach("conv1d", linear, vec![taps])?;
        self.last = self.builder.transpose(result, &[2, 0, 1]);
        Ok(())
    }

    /// Gives the last node its weights.
    fn attach(
        &mut self,
        kind: &str,
        &Linear { outputs, weights, bias, activation }: &Linear,
        taps: Vec<usize>,
    ) -> Result<()> {
        check_count("the weights of a layer", &[&[outputs, self.width], &taps[..]].concat(), weights.len())?;
        let form = Plain {
            weights: weights.to_vec(),
            bias: bias.map_or_else(|| zeros(&[outputs]), |bias| Ok(bias.to_vec()))?,
        };
        check_count("the bias of a layer", &[outputs], form.bias.len())?;
        let filter = Filter { taps, groups: 1, channels: self.width, outputs, activation, form };
        self.builder.attach(PackedNode::Filter(filter.pack(default_target()?, Arithmetic::F32)?), 1);
        self.list(kind, outputs, [weights.len(), bias.map_or(0, <[f32]>::len)]);
        self.width = outputs;
        Ok(())
    }

    /// A layer of its own, which is listed as `name`.
    pub(super) fn activation(&mut self, name: &str, function: Activation) -> Result<()> {
        let (operator, alpha) = match function {
            Activation::Tanh => ("Tanh", None),
            Activation::Sigmoid => ("Sigmoid", None),
            Activation::Relu => ("Relu", None),
            Activation::Elu { alpha } => ("Elu", Some(("alpha", Setting::Float(alpha)))),
            other => return Err(Error::unsupported(format_args!("a layer of {other:?}"), "no amp model has one")),
        };
        self.pointwise(name, operator, &[], alpha.as_slice());
        Ok(())
    }

    pub(super) fn softmax(&mut self) {
        self.pointwise("softmax", "Softmax", &[], &[]);
    }

    /// Adds the first `skip` inputs to the outputs: none, one to every output, or one to each. `what` names that
    /// number. Then `gain` scales the sum.
    pub(super) fn finish(self, (what, skip): (&str, usize), gain: f32) -> Result<Graph> {
        let Self { mut builder, input_size, dry, mut last, width, .. } = self;
        if skip > 1 && (skip != width || skip > input_size) {
            return Err(Error::invalid(what, "0, 1, or one input for each output", skip));
        }
        if skip > 0 {
            let bounds = [0, skip as i64, 2].map(|bound| builder.index(bound));
            let skipped = builder.node("Slice", &[&[dry], &bounds[..]].concat(), &[]);
            last = builder.node("Add", &[last, skipped], &[]);
        }
        if gain != 1.0 {
            let gain = builder.constant(Tensor::scalar(gain));
            last = builder.node("Mul", &[last, gain], &[]);
        }
        builder.graph.body.outputs.push(last);
        let (outputs, sequence) =
            (vec![Port::time_major("output", width)], Some(SequencePort::time_major("input", input_size)));
        Ok(Graph { outputs, sequence, ..builder.graph })
    }
}
