//! Fusing what follows a product into it: scales and shifts go into its weights, and an activation into its tiles.

use recurra::Activation;

use super::pack::constant_call;
use crate::graph::Graph;
use crate::graph::filter::{Filter, Plain};
use crate::graph::ir::{Id, Node};
use crate::graph::operators::{activation, batch_norm_terms, conv, obstacle};
use crate::graph::tensor::Tensor;
use crate::graph::trace::Planner;

/// A filter, and what is known of its node's result.
pub(super) struct Product {
    pub(super) filter: Filter<Plain>,
    /// The shape of a constant that has a value for each channel of the result. The result has at least its axes.
    per_channel: Vec<usize>,
    channels: usize,
    /// Whether the channels are axis 1.
    channels_second: bool,
    is_open: bool,
}

impl Product {
    /// `w` is the node's input 1.
    pub(super) fn new(filter: Filter<Plain>, node: &Node, w: &Tensor, opset: i64) -> Self {
        let channels = filter.groups * if node.operator == "ConvTranspose" { w.shape[1] } else { filter.outputs };
        let channels_second = !filter.taps.is_empty() || node.operator == "Gemm" && opset < 29;
        let per_channel = [vec![1; channels_second.into()], vec![channels], vec![1; filter.taps.len()]].concat();
        Self { filter, per_channel, channels, channels_second, is_open: !node.operator.ends_with("Integer") }
    }

    /// Its node does more after the product, so nothing else can be fused.
    pub(super) fn close(&mut self) {
        self.is_open = false;
    }

    /// Returns whether it took on the work of `next`, the only reader of its `result`. A node with a fault is left to
    /// report it.
    pub(super) fn fuse(&mut self, planner: &mut Planner, graph: &Graph, result: Id, next: &Node) -> bool {
        self.is_open && obstacle(next).is_none() && self.try_fuse(planner, graph, result, next).is_some()
    }

    /// Returns whether it could add `addend` to its bias.
    pub(super) fn add(&mut self, planner: &mut Planner, addend: &Tensor) -> bool {
        self.values(planner, addend).and_then(|shift| self.absorb(&vec![1.0; shift.len()], &shift)).is_some()
    }

    fn try_fuse(&mut self, planner: &mut Planner, graph: &Graph, result: Id, next: &Node) -> Option<()> {
        let (call, is_first) = (constant_call(graph, next, &[])?, next.input(0) == result);
        let function = match (next.operator.as_str(), next.inputs.len()) {
            (_, 1) => activation(next).ok()??,
            ("BatchNormalization", 5) if is_first && self.channels_second => {
                let [scale, shift] = batch_norm_terms(planner, &call).ok()?.map(|term| planner.floats(&term).ok());
                return self.absorb(&scale?, &shift?);
            }
            (operator, 2) => {
                let values = self.values(planner, call.optional(is_first.into())?)?;
                let each = |function: fn(f32) -> f32| Vec::from_iter(values.iter().copied().map(function));
                match operator {
                    "Add" => return self.absorb(&each(|_| 1.0), &values),
                    "Sub" if is_first => return self.absorb(&each(|_| 1.0), &each(|value| -value)),
                    "Mul" => return self.absorb(&values, &each(|_| 0.0)),
                    "Div" if is_first => return self.absorb(&each(f32::recip), &each(|_| 0.0)),
                    "PRelu" if is_first && values.iter().all(|&slope| slope == values[0] && slope.is_finite()) => {
                        Activation::LeakyRelu { alpha: values[0] }
                    }
                    _ => return None,
                }
            }
            _ => return None,
        };
        self.filter.activation = function;
        self.close();
        Some(())
    }

    /// A constant's value at each channel, if it has no others and adds no axes to the result.
    fn values(&self, planner: &mut Planner, constant: &Tensor) -> Option<Vec<f32>> {
        planner.floats(&constant.broadcast(&self.per_channel).ok()?).ok()
    }

    fn absorb(&mut self, scale: &[f32], shift: &[f32]) -> Option<()> {
        // A zero weight times an infinite scale would be NaN, where the sum times the scale is not.
        let suits = scale.len() == self.channels && scale.iter().all(|scale| scale.is_finite());
        let (groups, phases) = (self.filter.groups, self.filter.groups * self.filter.outputs / self.channels);
        let [scale, shift] = suits.then(|| [scale, shift].map(|values| conv::in_each_phase(values, groups, phases)))?;
        self.filter.absorb(&scale, &shift);
        Some(())
    }
}
