//! A chain of causal layers in a packed file. Each layer takes as many values as the one before it gives.

use recurra::{Dense, Direction, Precision};

use super::proto::{self, Operation};
use super::stack::{read_activation, read_recurrent, write_activation, write_recurrent};
use super::{damaged, size};
use crate::Result;
use crate::limits::MAX_SIZE;
use crate::network::conv::CausalConv;
use crate::network::sequential::{Layer, Mix, Sequential};
use crate::network::stateless::Stateless;

pub(super) fn write(chain: &Sequential) -> Result<proto::Chain> {
    let mut layers = Vec::new();
    for layer in chain.chain() {
        let operation = match layer {
            Layer::Recurrent(layer) => Operation::Recurrent(write_recurrent(layer)?),
            Layer::Stateless(Stateless::Dense { dense, has_bias }) => Operation::Dense(write_dense(dense, *has_bias)?),
            Layer::Conv(conv) => Operation::Conv(proto::Conv {
                kernel: write_dense(&conv.dense, conv.has_bias)?,
                taps: conv.taps() as u64,
                dilation: conv.dilation as u64,
            }),
            Layer::Stateless(Stateless::Activation { name, unit, .. }) => Operation::Activation(proto::Pointwise {
                label: name.clone(),
                activation: write_activation(unit.activation())?,
            }),
            Layer::Stateless(Stateless::Softmax { .. }) => Operation::Softmax(()),
            // It follows from the input gain.
            Layer::Stateless(Stateless::Gain { .. }) => continue,
        };
        layers.push(proto::Layer { operation: Some(operation) });
    }
    let Mix { skip, input_gain, output_gain } = chain.mix();
    Ok(proto::Chain { input_size: chain.input_size() as u64, layers, skip: skip as u64, input_gain, output_gain })
}

pub(super) fn read(stored: proto::Chain, precision: &Precision) -> Result<Sequential> {
    let input_size = positive("the input size", stored.input_size)?;
    let mut layers: Vec<Layer> = Vec::new();
    for proto::Layer { operation } in stored.layers {
        let width = layers.last().map_or(input_size, Layer::output_size);
        layers.push(read_layer(operation.ok_or_else(|| damaged("a layer is empty"))?, width, precision)?);
    }
    if layers.is_empty() {
        return Err(damaged("its chain has no layers"));
    }
    let chain = Sequential::new(input_size, layers)?.with_skip("the skip connection", size(stored.skip))?;
    Ok(chain.with_gains(stored.input_gain, stored.output_gain))
}

fn read_layer(operation: Operation, width: usize, precision: &Precision) -> Result<Layer> {
    Ok(match operation {
        Operation::Recurrent(stored) => {
            let layer = read_recurrent(*stored, precision)?;
            let spec = layer.rnn().spec();
            if (spec.input_size(), spec.direction()) != (width, Direction::Forward) {
                return Err(damaged(format_args!("a stack in its chain does not run forward on {width} inputs")));
            }
            Layer::Recurrent(layer)
        }
        Operation::Dense(dense) => {
            let (sizes, activation) = ([width, size(dense.outputs)], read_activation(&dense.activation)?);
            Layer::Stateless(Stateless::dense(sizes, &dense.weights, bias(&dense), activation)?)
        }
        Operation::Conv(proto::Conv { kernel, taps, dilation }) => {
            let (sizes, dilation) =
                ([size(kernel.outputs), positive("taps", taps)?, width], positive("a dilation", dilation)?);
            Layer::Conv(CausalConv::new(
                sizes,
                dilation,
                &kernel.weights,
                bias(&kernel),
                read_activation(&kernel.activation)?,
            )?)
        }
        Operation::Activation(proto::Pointwise { label, activation }) => {
            Layer::Stateless(Stateless::activation(&label, read_activation(&activation)?, width)?)
        }
        Operation::Softmax(()) => Layer::Stateless(Stateless::Softmax { width }),
    })
}

fn write_dense(dense: &Dense, has_bias: bool) -> Result<proto::Dense> {
    let ((weights, bias), activation) = (dense.weights()?, write_activation(dense.activation())?);
    Ok(proto::Dense { outputs: bias.len() as u64, weights, bias: if has_bias { bias } else { Vec::new() }, activation })
}

fn bias(dense: &proto::Dense) -> Option<&[f32]> {
    Some(&dense.bias[..]).filter(|bias| !bias.is_empty())
}

fn positive(what: &str, value: u64) -> Result<usize> {
    let value = Some(size(value)).filter(|value| (1..=MAX_SIZE).contains(value));
    value.ok_or_else(|| damaged(format_args!("{what} must be from 1 to {MAX_SIZE}")))
}
