//! The chain of causal layers that is an amp model in a file of version 1.

use recurra::{Direction, Precision};

use super::proto::{self, Operation};
use super::stack::{read_activation, read_recurrent};
use super::{damaged, size};
use crate::Result;
use crate::formats::chain::{Chain, Linear};
use crate::graph::Graph;
use crate::limits::MAX_SIZE;

pub(super) fn read(stored: proto::Chain, precision: &Precision) -> Result<Graph> {
    if stored.layers.is_empty() {
        return Err(damaged("its chain has no layers"));
    }
    let mut chain = Chain::new(positive("the input size", stored.input_size)?, stored.input_gain)?;
    for proto::Layer { operation } in stored.layers {
        match operation.ok_or_else(|| damaged("a layer is empty"))? {
            Operation::Recurrent(stored) => {
                let layer = read_recurrent(*stored, precision)?;
                if (layer.rnn().spec().input_size(), layer.rnn().spec().direction())
                    != (chain.width, Direction::Forward)
                {
                    return Err(damaged(format_args!(
                        "a stack in its chain does not run forward on {} inputs",
                        chain.width
                    )));
                }
                chain.recurrent(layer);
            }
            Operation::Dense(dense) => chain.dense(&linear(&dense)?)?,
            Operation::Conv(proto::Conv { kernel, taps, dilation }) => {
                chain.conv(&linear(&kernel)?, positive("taps", taps)?, positive("a dilation", dilation)?)?;
            }
            Operation::Activation(proto::Pointwise { label, activation }) => {
                chain.activation(&label, read_activation(&activation)?)?
            }
            Operation::Softmax(()) => chain.softmax(),
        }
    }
    chain.finish(("the skip connection", size(stored.skip)), stored.output_gain)
}

fn linear(stored: &proto::Dense) -> Result<Linear<'_>> {
    let (outputs, bias) =
        (positive("the outputs of a layer", stored.outputs)?, Some(&stored.bias[..]).filter(|bias| !bias.is_empty()));
    Ok(Linear { outputs, weights: &stored.weights, bias, activation: read_activation(&stored.activation)? })
}

fn positive(what: &str, value: u64) -> Result<usize> {
    let value = Some(size(value)).filter(|value| (1..=MAX_SIZE).contains(value));
    value.ok_or_else(|| damaged(format_args!("{what} must be from 1 to {MAX_SIZE}")))
}
