//! Moving the constant weights of products and of recurrent nodes into the graph's layers.

use std::collections::HashMap;
use std::mem::take;

use recurra::Precision;
use recurra_kernels::Arithmetic;

use super::fuse::Product;
use crate::Result;
use crate::graph::filter::{Filter, Plain};
use crate::graph::ir::{ABSENT, Block, Id, Ints, Node, Setting};
use crate::graph::operators::recurrent::{self, LayerAttributes, NodeWeights, WEIGHT_INPUTS};
use crate::graph::operators::{NodeCall, ReadFilter, conv, matmul, obstacle};
use crate::graph::trace::{Planner, Value};
use crate::graph::{Graph, PackedNode};

#[derive(PartialEq)]
enum WeightOperands {
    Filter(Filter<Plain>),
    Recurrent(NodeWeights),
}

pub(super) struct Packer<'a> {
    planner: &'a mut Planner,
    graph: &'a mut Graph,
    /// How often each value is read.
    uses: HashMap<Id, usize>,
    /// Nodes that have equal weights share a layer, as the branches of an `If` and the steps of an unrolled loop do.
    packed: Vec<(WeightOperands, u32)>,
    warnings: Vec<String>,
}

impl<'a> Packer<'a> {
    /// Returns warnings.
    pub(super) fn run(planner: &'a mut Planner, graph: &'a mut Graph, body: &mut Block) -> Result<Vec<String>> {
        let mut uses = HashMap::new();
        body.uses().for_each(|id| *uses.entry(id).or_default() += 1);
        let mut packer = Self { planner, graph, uses, packed: Vec::new(), warnings: Vec::new() };
        packer.block(body)?;
        Ok(packer.warnings)
    }

    fn block(&mut self, block: &mut Block) -> Result<()> {
        let mut readers = HashMap::new();
        for (index, node) in block.nodes.iter().enumerate() {
            readers.extend(node.inputs.iter().filter(|id| self.uses.get(id) == Some(&1)).map(|&id| (id, index)));
        }
        let mut nodes: Vec<_> = take(&mut block.nodes).into_iter().map(Some).collect();
        for index in 0..nodes.len() {
            let Some(mut node) = nodes[index].take() else { continue };
            node.branches.iter_mut().try_for_each(|branch| self.block(branch))?;
            if node.layer.is_none() && obstacle(&node).is_none() {
                let (layers, spent) = (self.graph.layers.len(), self.planner.allowance.spent());
                let packed = self.node(&mut node, &readers, &mut nodes);
                packed.map_err(|error| error.within(&node))?;
                if self.graph.layers.len() == layers {
                    self.planner.allowance.rewind(spent);
                }
            }
            block.nodes.push(node);
        }
        Ok(())
    }

    /// `readers` has the place among `nodes` of each value's only reader. Those that are fused into `node` are taken.
    fn node(&mut self, node: &mut Node, readers: &HashMap<Id, usize>, nodes: &mut [Option<Node>]) -> Result<()> {
        let weights = if recurrent::is_standard(&node.operator) {
            self.warnings.append(&mut LayerAttributes::read(node)?.warnings);
            let Some(call) = constant_call(self.graph, node, &WEIGHT_INPUTS) else { return Ok(()) };
            let weights = NodeWeights::read(self.planner, &call)?;
            clear(node, &WEIGHT_INPUTS);
            WeightOperands::Recurrent(weights)
        } else {
            let Some(mut product) = self.product(node)? else { return Ok(()) };
            while let Some(reader) = readers.get(&node.output(0)).map(|&index| &mut nodes[index])
                && let Some(next) = reader.take_if(|next| product.fuse(self.planner, self.graph, node.output(0), next))
            {
                node.outputs = next.outputs;
            }
            WeightOperands::Filter(product.filter)
        };
        node.layer = Some(self.layer(weights)?);
        Ok(())
    }

    /// Takes the weights out of a node, if it is a product and they are constant.
    fn product(&mut self, node: &mut Node) -> Result<Option<Product>> {
        let (read, inputs): (ReadFilter, &[usize]) = match node.operator.as_str() {
            "Conv" => (conv::weights, &[1, 2]),
            "ConvTranspose" => (conv::transposed_weights, &[1, 2]),
            "ConvInteger" => (conv::weights, &[1, 3]),
            "MatMul" | "Gemm" => (matmul::weights, &[1]),
            "MatMulInteger" => (matmul::weights, &[1, 3]),
            _ => return Ok(None),
        };
        let [left, right] = [0, 1].map(|index| self.graph.constants.get(&node.input(index)));
        let is_on_left = node.operator == "MatMul"
            && node.inputs.len() == 2
            && right.is_none()
            && left.is_some_and(matmul::is_layer);
        if is_on_left {
            node.inputs.swap(0, 1);
            *node = take(node).with(matmul::ON_LEFT, Setting::Int(1));
        }
        let Some(call) = constant_call(self.graph, node, inputs) else { return Ok(None) };
        let (w, is_conv) = (call.input(1)?.clone(), node.operator.starts_with("Conv"));
        if !is_conv && !matmul::is_layer(&w) {
            return Ok(None);
        }
        let mut product = Product::new(read(self.planner, &call)?, node, &w, self.graph.opset);
        if node.operator == "Gemm" && node.input(2) != ABSENT {
            let addend = matmul::gemm_addend(self.planner, &call)?;
            match addend.is_some_and(|addend| product.add(self.planner, &addend)) {
                true => clear(node, &[2]),
                false => product.close(),
            }
        }
        if is_on_left {
            product.close();
        }
        if is_conv {
            let taps = w.shape[2..].iter().map(|&size| size as i64).collect();
            *node = take(node).with("kernel_shape", Setting::Ints(Ints(taps)));
        }
        clear(node, inputs);
        Ok(Some(product))
    }

    fn layer(&mut self, weights: WeightOperands) -> Result<u32> {
        if let Some(&(_, index)) = self.packed.iter().find(|(packed, _)| *packed == weights) {
            return Ok(index);
        }
        let (index, target) = (self.graph.layers.len() as u32, self.planner.target);
        let len = match &weights {
            WeightOperands::Filter(filter) => filter.packed_len(),
            WeightOperands::Recurrent(weights) => weights.packed_len(),
        };
        self.planner.allowance.spend_on::<f32>("the packed weights", len)?;
        self.graph.layers.push(match &weights {
            WeightOperands::Filter(filter) => PackedNode::Filter(filter.pack(target, Arithmetic::F32)?),
            WeightOperands::Recurrent(weights) => weights.pack(target, &Precision::F32)?,
        });
        self.packed.push((weights, index));
        Ok(index)
    }
}

/// `node` with those of its operands that are constant, if any that it has of the `needed` inputs are.
pub(super) fn constant_call<'a>(graph: &'a Graph, node: &'a Node, needed: &[usize]) -> Option<NodeCall<'a>> {
    let call = NodeCall {
        graph,
        node,
        inputs: node
            .inputs
            .iter()
            .map(|id| graph.constants.get(id).cloned().map_or(Value::Absent, Value::Tensor))
            .collect(),
    };
    needed.iter().all(|&index| node.input(index) == ABSENT || call.optional(index).is_some()).then_some(call)
}

fn clear(node: &mut Node, inputs: &[usize]) {
    node.inputs.iter_mut().enumerate().filter(|(index, _)| inputs.contains(index)).for_each(|(_, id)| *id = ABSENT);
}
