//! A model's local functions. Each call is replaced by a copy of the body, so nothing after this knows of them.

use std::collections::HashMap;
use std::mem::take;

use prost::Message;

use super::proto::{AttributeProto, FunctionProto, GraphProto, ModelProto, NodeProto};
use crate::limits::Allowance;
use crate::{Error, Result};

/// The most calls and branches within each other. A function that calls itself meets this.
const MAX_DEPTH: usize = 32;
const COPIES: &str = "the copies of the model's functions";

pub(super) fn inline(model: &mut ModelProto, allowance: &Allowance) -> Result<()> {
    let functions = take(&mut model.functions);
    let Some(graph) = model.graph.as_mut().filter(|_| !functions.is_empty()) else { return Ok(()) };
    // A graph of nothing but calls need not import ONNX's own operators. Where both do, the versions must agree on the
    // operators that are used.
    model.opset_import.extend(functions.iter().flat_map(|function| function.opset_import.iter().cloned()));
    let by_name = functions.iter().map(|f| ([&*f.domain, &*f.name, &*f.overload], f)).collect();
    Inliner { functions: by_name, allowance, calls: 0 }.expand(&mut graph.node, 0)
}

struct Inliner<'a> {
    /// By domain, name and overload.
    functions: HashMap<[&'a str; 3], &'a FunctionProto>,
    allowance: &'a Allowance,
    calls: usize,
}

impl Inliner<'_> {
    fn expand(&mut self, nodes: &mut Vec<NodeProto>, depth: usize) -> Result<()> {
        if depth > MAX_DEPTH {
            let reason = format_args!("at most {MAX_DEPTH} may lie within each other, and none may call itself");
            return Err(Error::too_large("the nesting of functions and branches", reason));
        }
        for mut node in take(nodes) {
            let Some(&function) = self.functions.get(&[&*node.domain, &*node.op_type, &*node.overload]) else {
                for branch in node.attribute.iter_mut().filter_map(|attribute| attribute.g.as_mut()) {
                    self.expand(&mut branch.node, depth + 1)?;
                }
                nodes.push(node);
                continue;
            };
            self.calls += 1;
            let mut body = Binding::new(function, &node, self.calls, self.allowance)?.body()?;
            self.expand(&mut body, depth + 1)?;
            nodes.append(&mut body);
        }
        Ok(())
    }
}

/// What a function's names stand for in one call.
struct Binding<'a> {
    function: &'a FunctionProto,
    call: &'a NodeProto,
    /// Tells this copy's own values from those of every other.
    number: usize,
    /// The caller's names for the function's inputs and outputs. An input that is left out has the empty name.
    values: HashMap<&'a str, &'a str>,
    /// The call's attributes, and the defaults of those that it leaves out.
    attributes: HashMap<&'a str, &'a AttributeProto>,
    allowance: &'a Allowance,
}

impl<'a> Binding<'a> {
    fn new(function: &'a FunctionProto, call: &'a NodeProto, number: usize, allowance: &'a Allowance) -> Result<Self> {
        for (what, given, declared) in
            [("inputs", &call.input, &function.input), ("outputs", &call.output, &function.output)]
        {
            if given.len() > declared.len() {
                let what = format_args!("the {what} of a call of the function `{}`", function.name);
                return Err(Error::invalid(what, format_args!("at most {}", declared.len()), given.len()));
            }
        }
        spend(allowance, function)?;
        let given = call.input.iter().map(String::as_str).chain(std::iter::repeat(""));
        let mut values: HashMap<_, _> = function.input.iter().map(String::as_str).zip(given).collect();
        for (formal, actual) in function.output.iter().zip(&call.output).filter(|(_, actual)| !actual.is_empty()) {
            values.entry(formal).or_insert(actual);
        }
        let attributes = function.attribute_proto.iter().chain(&call.attribute);
        let attributes = attributes.map(|attribute| (&*attribute.name, attribute)).collect();
        Ok(Self { function, call, number, values, attributes, allowance })
    }

    fn body(&self) -> Result<Vec<NodeProto>> {
        let mut nodes = self.function.node.clone();
        nodes.iter_mut().try_for_each(|node| self.bind_node(node))?;
        // An output that is also an input, or another output, has two names.
        for (formal, actual) in self.function.output.iter().zip(&self.call.output) {
            if !actual.is_empty() && self.values[&**formal] != actual {
                let (mut input, output) = (vec![formal.clone()], vec![actual.clone()]);
                self.rename(&mut input[0])?;
                nodes.push(NodeProto { input, output, op_type: "Identity".into(), ..NodeProto::default() });
            }
        }
        Ok(nodes)
    }

    fn bind_node(&self, node: &mut NodeProto) -> Result<()> {
        node.input.iter_mut().chain(&mut node.output).try_for_each(|name| self.rename(name))?;
        if !self.call.name.is_empty() {
            let own = if node.name.is_empty() { &node.op_type } else { &node.name };
            node.name = format!("{}/{own}", self.call.name);
            self.allowance.spend_on::<u8>(COPIES, node.name.len())?;
        }
        for mut attribute in take(&mut node.attribute) {
            if attribute.ref_attr_name.is_empty() {
                attribute.g.iter_mut().try_for_each(|branch| self.bind_graph(branch))?;
                node.attribute.push(attribute);
            } else if let Some(&given) = self.attributes.get(&*attribute.ref_attr_name) {
                spend(self.allowance, given)?;
                node.attribute.push(AttributeProto { name: attribute.name, ..given.clone() });
            }
        }
        Ok(())
    }

    fn bind_graph(&self, graph: &mut GraphProto) -> Result<()> {
        let stored = graph.initializer.iter_mut().chain(graph.sparse_initializer.iter_mut().map(|it| &mut it.values));
        let ports = graph.input.iter_mut().chain(&mut graph.output).map(|info| &mut info.name);
        stored.map(|tensor| &mut tensor.name).chain(ports).try_for_each(|name| self.rename(name))?;
        graph.node.iter_mut().try_for_each(|node| self.bind_node(node))
    }

    fn rename(&self, name: &mut String) -> Result<()> {
        if !name.is_empty() {
            *name = self.values.get(&**name).map_or_else(|| format!("{name} of call {}", self.number), |&it| it.into());
        }
        self.allowance.spend_on::<u8>(COPIES, name.len() + size_of::<String>())
    }
}

/// Spends about the memory of a copy of `message`. A byte of it may be an integer of eight.
fn spend(allowance: &Allowance, message: &impl Message) -> Result<()> {
    allowance.spend_on::<i64>(COPIES, message.encoded_len() + size_of::<AttributeProto>())
}
