//! From ONNX's messages to a [`Graph`]. What cannot run becomes a node that cannot, so that the rest still loads.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::external::External;
use super::proto::{AttributeProto, Dimension, GraphProto, ModelProto, NodeProto, TensorProto, ValueInfoProto};
use super::tensor;
use crate::graph::element::{DOUBLE, Type};
use crate::graph::ir::{ABSENT, Attribute, Block, Floats, Id, Ints, Node, Setting, Texts, ints};
use crate::graph::tensor::Tensor;
use crate::graph::{Graph, Input};
use crate::{Dim, Error, Port, Result};

/// Also returns the inputs and constants that the file has in `f64`.
pub(super) fn graph(model: ModelProto, external: &mut External) -> Result<(Graph, HashSet<Id>)> {
    let damaged = |reason| Error::damaged("ONNX file", reason);
    let mut proto = model.graph.ok_or_else(|| damaged("it has no graph"))?;
    let opset = model.opset_import.iter().find(|opset| is_onnx(&opset.domain)).or(model.opset_import.first());
    let opset = opset.ok_or_else(|| damaged("it ends before the version of its operators"))?.version;
    if proto.output.is_empty() {
        return Err(Error::missing("an output of the ONNX graph"));
    }
    // Before version 4, every initializer had to be listed as an input.
    if model.ir_version < 4 {
        let stored: HashSet<_> = proto.initializer.iter().map(|tensor| &tensor.name).collect();
        proto.input.retain(|input| !stored.contains(&input.name));
    }
    let mut outputs: Vec<Port> = Vec::new();
    for output in &proto.output {
        if outputs.iter().any(|port| port.name() == output.name) {
            return Err(Error::invalid(
                "the graph's outputs",
                "distinct names",
                format_args!("`{}` twice", output.name),
            ));
        }
        outputs.push(port(output));
    }

    let (scopes, constants, names, doubles) = Default::default();
    let mut importer = Importer { external, scopes, last: ABSENT, constants, names, doubles };
    let (inputs, body) = importer.block(proto, None)?;
    Ok((Graph { inputs, outputs, body, constants: importer.constants, ..Graph::new(opset) }, importer.doubles))
}

fn is_onnx(domain: &str) -> bool {
    matches!(domain, "" | "ai.onnx")
}

struct Importer<'a> {
    external: &'a mut External,
    /// The values of each block that is being read, outermost first.
    scopes: Vec<HashMap<String, Id>>,
    last: Id,
    constants: BTreeMap<Id, Tensor>,
    /// Those of the nodes so far.
    names: HashSet<String>,
    doubles: HashSet<Id>,
}

impl Importer<'_> {
    /// That of a node whose operator is `holder`, or the graph's own, which has ports.
    fn block(&mut self, proto: GraphProto, holder: Option<&str>) -> Result<(Vec<Input>, Block)> {
        self.scopes.push(HashMap::new());
        let mut nodes = Vec::new();
        for tensor in proto.initializer {
            let id = self.define(&tensor.name)?;
            nodes.extend(self.constant(id, &tensor.name, &tensor)?);
        }
        for sparse in &proto.sparse_initializer {
            nodes.push(Node::new(&sparse.values.name, "a sparse tensor", &[], &[self.define(&sparse.values.name)?]));
        }
        let (mut inputs, mut parameters) = (Vec::new(), Vec::new());
        for (index, input) in proto.input.iter().enumerate() {
            match holder {
                Some(operator) => {
                    parameters.push(self.parameter(input, operator == "Loop" && index < 2, &mut nodes)?)
                }
                None => inputs.push(self.input(input, &mut nodes)?),
            }
        }

        // All are named first, as the nodes of some files are out of order.
        let define_all = |node: &NodeProto| node.output.iter().map(|name| self.define(name)).collect();
        let results = proto.node.iter().map(define_all).collect::<Result<Vec<Vec<_>>>>()?;
        for (node, outputs) in proto.node.into_iter().zip(results) {
            nodes.extend(self.node(node, outputs)?);
        }
        let outputs = proto.output.iter().map(|output| self.find(&output.name)).collect::<Result<_>>()?;
        self.scopes.pop();
        Ok((inputs, Block { nodes: in_order(nodes)?, outputs, inputs: parameters }))
    }

    /// An input of a body. A loop gives its turn and its condition as scalars, which some bodies declare as vectors.
    fn parameter(&mut self, info: &ValueInfoProto, is_scalar: bool, nodes: &mut Vec<Node>) -> Result<Id> {
        let id = self.define(&info.name)?;
        if !is_scalar || shape(info).is_none_or(|shape| shape.len() != 1) {
            return Ok(id);
        }
        let scalar = self.fresh();
        nodes.push(Node::new(&info.name, "Unsqueeze", &[scalar], &[id]).with("axes", ints(&[0])));
        Ok(scalar)
    }

    fn input(&mut self, info: &ValueInfoProto, nodes: &mut Vec<Node>) -> Result<Input> {
        let stored = self.scopes.last().and_then(|scope| scope.get(&info.name)).copied();
        if let Some((id, default)) = stored.and_then(|id| self.constants.remove_entry(&id)) {
            let port = Port::declared(&info.name, default.ty.element_type(), shape(info)).optional();
            return Ok(Input { id, port, ty: default.ty, default: Some(default) });
        }
        let (id, code) = (self.define(&info.name)?, data_type(info));
        self.doubles.extend((code == Some(DOUBLE)).then_some(id));
        if let Some(ty) = code.and_then(Type::from_onnx) {
            return Ok(Input { id, port: port(info), ty, default: None });
        }
        let kind = code.map_or("an input that is not a tensor".to_owned(), |code| {
            format!("an input of {}", Type::onnx_name(code))
        });
        nodes.push(Node::new(&info.name, &kind, &[], &[id]));
        Ok(Input { id: self.fresh(), port: port(info), ty: Type::Float, default: None })
    }

    /// Stores a tensor, or returns the node that stands for one of a type that cannot be held.
    fn constant(&mut self, id: Id, name: &str, tensor: &TensorProto) -> Result<Option<Node>> {
        let code = tensor.data_type.into();
        if Type::from_onnx(code).is_none() {
            return Ok(Some(Node::new(name, &format!("a tensor of {}", Type::onnx_name(code)), &[], &[id])));
        }
        self.doubles.extend((code == DOUBLE).then_some(id));
        let (ty, array) = tensor::read(tensor, name, self.external)?;
        self.constants
            .insert(id, Tensor::constant(ty, array).map_err(|error| error.within(format_args!("tensor `{name}`")))?);
        Ok(None)
    }

    /// The nodes that it becomes.
    fn node(&mut self, proto: NodeProto, outputs: Vec<Id>) -> Result<Vec<Node>> {
        let NodeProto { input, output, name, op_type, attribute, domain, .. } = proto;
        // A node needs no name, but errors and prefixes do.
        let first_output = || output.iter().find(|name| !name.is_empty()).cloned().unwrap_or_default();
        let name = if name.is_empty() || !self.names.insert(name.clone()) { first_output() } else { name };
        let operator = if is_onnx(&domain) { op_type } else { format!("{domain}.{op_type}") };
        let mut node = Node { name, operator, outputs, ..Node::default() };
        let others = self.operands(&mut node, &input, attribute).map_err(|error| error.within(&node))?;
        Ok(others.into_iter().chain([node]).collect())
    }

    /// Gives `node` its inputs, attributes and branches. Returns any nodes that those need.
    fn operands(
        &mut self,
        node: &mut Node,
        inputs: &[String],
        mut attributes: Vec<AttributeProto>,
    ) -> Result<Vec<Node>> {
        let find = |name: &String| if name.is_empty() { Ok(ABSENT) } else { self.find(name) };
        node.inputs = inputs.iter().map(find).collect::<Result<_>>()?;
        attributes.sort_by_key(|attribute| attribute.name == "else_branch");
        let mut others = Vec::new();
        for mut attribute in attributes {
            if let Some(branch) = attribute.g.take() {
                node.branches.push(self.block(*branch, Some(&node.operator))?.1);
            } else if let Some(value) =
                matches!(&node.operator[..], "Constant" | "ConstantOfShape").then(|| value(&mut attribute)).flatten()
            {
                let id = self.fresh();
                others.extend(self.constant(id, &node.name, &value)?);
                node.inputs.push(id);
            } else {
                node.attributes.push(Attribute { name: attribute.name.clone(), setting: setting(attribute) });
            }
        }
        Ok(others)
    }

    fn fresh(&mut self) -> Id {
        self.last += 1;
        self.last
    }

    fn define(&mut self, name: &str) -> Result<Id> {
        if name.is_empty() {
            return Ok(ABSENT);
        }
        let id = self.fresh();
        match self.scopes.last_mut().and_then(|scope| scope.insert(name.to_owned(), id)) {
            Some(_) => Err(Error::invalid(format_args!("tensor `{name}`"), "one definition", "two")),
            None => Ok(id),
        }
    }

    fn find(&self, name: &str) -> Result<Id> {
        let id = self.scopes.iter().rev().find_map(|scope| scope.get(name));
        id.copied().ok_or_else(|| Error::missing(format_args!("tensor `{name}`")))
    }
}

/// The nodes, each after those that it reads, and otherwise as they came.
fn in_order(nodes: Vec<Node>) -> Result<Vec<Node>> {
    let mut writers = HashMap::new();
    for (index, node) in nodes.iter().enumerate() {
        writers.extend(node.outputs.iter().map(|&id| (id, index)));
    }
    let mut left: Vec<_> = nodes.into_iter().map(Some).collect();
    // Depth first. A node is `waiting` while those that it reads are placed.
    let (mut placed, mut is_waiting, mut stack) =
        (Vec::new(), vec![false; left.len()], Vec::from_iter((0..left.len()).rev()));
    while let Some(&index) = stack.last() {
        let sources = left[index].iter().flat_map(Node::uses).filter_map(|id| writers.get(&id).copied());
        let sources: Vec<_> = sources.filter(|&source| left[source].is_some()).collect();
        is_waiting[index] = true;
        if let Some(node) =
            sources.iter().filter(|&&source| is_waiting[source]).find_map(|&source| left[source].as_ref())
        {
            return Err(Error::invalid(node, "inputs that do not depend on its outputs", "a cycle"));
        }
        if sources.is_empty() {
            placed.extend(stack.pop().and_then(|index| left[index].take()));
        }
        stack.extend(sources);
    }
    Ok(placed)
}

/// The tensor that an attribute of a `Constant` stands for.
fn value(attribute: &mut AttributeProto) -> Option<TensorProto> {
    let floats =
        |dims, float_data| TensorProto { dims, data_type: Type::Float as i32, float_data, ..TensorProto::default() };
    let integers =
        |dims, int64_data| TensorProto { dims, data_type: Type::I64 as i32, int64_data, ..TensorProto::default() };
    match attribute.name.as_str() {
        "value" => attribute.t.take().map(|tensor| *tensor),
        "value_float" => Some(floats(Vec::new(), vec![attribute.f])),
        "value_floats" => Some(floats(vec![attribute.floats.len() as i64], attribute.floats.clone())),
        "value_int" => Some(integers(Vec::new(), vec![attribute.i])),
        "value_ints" => Some(integers(vec![attribute.ints.len() as i64], attribute.ints.clone())),
        _ => None,
    }
}

fn setting(attribute: AttributeProto) -> Option<Setting> {
    let text = |bytes: &Vec<u8>| String::from_utf8_lossy(bytes).into_owned();
    Some(match attribute.r#type {
        1 => Setting::Float(attribute.f),
        2 => Setting::Int(attribute.i),
        3 => Setting::Text(text(&attribute.s)),
        6 => Setting::Floats(Floats(attribute.floats)),
        7 => Setting::Ints(Ints(attribute.ints)),
        8 => Setting::Texts(Texts(attribute.strings.iter().map(text).collect())),
        _ => return None,
    })
}

fn data_type(info: &ValueInfoProto) -> Option<i64> {
    Some(info.r#type.as_ref()?.tensor_type.as_ref()?.elem_type.into())
}

fn shape(info: &ValueInfoProto) -> Option<Vec<Dim>> {
    // Some writers mark an open axis with 0 or -1.
    let dim = |dim: &Dimension| match dim.dim_value.and_then(|size| usize::try_from(size).ok()) {
        Some(size @ 1..) => Dim::Fixed(size),
        _ if dim.dim_param.is_empty() => Dim::Free,
        _ => Dim::symbol(&dim.dim_param),
    };
    Some(info.r#type.as_ref()?.tensor_type.as_ref()?.shape.as_ref()?.dim.iter().map(dim).collect())
}

fn port(info: &ValueInfoProto) -> Port {
    let ty = data_type(info).and_then(Type::from_onnx).unwrap_or(Type::Float);
    Port::declared(&info.name, ty.element_type(), shape(info))
}
