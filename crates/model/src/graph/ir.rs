//! Nodes, with ONNX's names for operators and attributes.
//!
//! A packed file holds these messages as they are, so no tag may change.

use std::collections::HashSet;
use std::fmt::{self, Display};

use prost::{Message, Oneof};

use crate::{Error, Result};

/// Names a value. It is unique across a graph and its branches.
pub(crate) type Id = u32;

/// Stands for an optional input or output that is left out.
pub(crate) const ABSENT: Id = 0;

/// Nodes, each after those that it reads.
#[derive(Clone, Message)]
pub(crate) struct Block {
    #[prost(message, repeated, tag = 1)]
    pub(crate) nodes: Vec<Node>,
    #[prost(uint32, repeated, tag = 2)]
    pub(crate) outputs: Vec<Id>,
    /// Only the body of a loop has any.
    #[prost(uint32, repeated, tag = 3)]
    pub(crate) inputs: Vec<Id>,
}

impl Block {
    /// Its nodes and those of their branches, in order.
    pub(crate) fn walk(&self) -> Box<dyn Iterator<Item = &Node> + '_> {
        Box::new(self.nodes.iter().flat_map(|node| [node].into_iter().chain(node.branches.iter().flat_map(Self::walk))))
    }

    /// The values that it or its branches give a number.
    pub(crate) fn definitions(&self) -> impl Iterator<Item = Id> {
        let within =
            self.walk().flat_map(|node| node.branches.iter().flat_map(|block| &block.inputs).chain(&node.outputs));
        self.inputs.iter().chain(within).copied()
    }

    /// Whether each value that it or a branch gives a number has that alone, and is read only after it and within its
    /// block.
    pub(crate) fn keeps_scopes(&self) -> bool {
        fn check(block: &Block, hidden: &mut HashSet<Id>) -> bool {
            block.inputs.iter().for_each(|id| _ = hidden.remove(id));
            let is_sound = block.nodes.iter().all(|node| {
                let reads_own = node.inputs.iter().all(|id| !hidden.contains(id));
                let is_sound = reads_own && node.branches.iter().all(|branch| check(branch, hidden));
                node.outputs.iter().for_each(|id| _ = hidden.remove(id));
                is_sound
            }) && block.outputs.iter().all(|id| !hidden.contains(id));
            let own = block.nodes.iter().flat_map(|node| &node.outputs).chain(&block.inputs);
            hidden.extend(own.filter(|&&id| id != ABSENT));
            is_sound
        }
        let mut hidden = HashSet::new();
        self.definitions().filter(|&id| id != ABSENT).all(|id| hidden.insert(id)) && check(self, &mut hidden)
    }

    /// Has it and its branches read and give `new` in the place of `old`.
    pub(crate) fn redirect(&mut self, old: Id, new: Id) {
        self.nodes.iter_mut().flat_map(|node| &mut node.branches).for_each(|branch| branch.redirect(old, new));
        let uses = self.nodes.iter_mut().flat_map(|node| &mut node.inputs).chain(&mut self.outputs);
        uses.filter(|id| **id == old).for_each(|id| *id = new);
    }

    /// The values that it reads or gives, once for each use.
    pub(crate) fn uses(&self) -> Box<dyn Iterator<Item = Id> + '_> {
        Box::new(self.nodes.iter().flat_map(Node::uses).chain(self.outputs.iter().copied()))
    }
}

#[derive(Clone, Message)]
pub(crate) struct Node {
    #[prost(string, tag = 1)]
    pub(crate) name: String,
    /// Outside ONNX's own domain, it begins with the domain and a dot.
    #[prost(string, tag = 2)]
    pub(crate) operator: String,
    #[prost(uint32, repeated, tag = 3)]
    pub(crate) inputs: Vec<Id>,
    #[prost(uint32, repeated, tag = 4)]
    pub(crate) outputs: Vec<Id>,
    #[prost(message, repeated, tag = 5)]
    pub(crate) attributes: Vec<Attribute>,
    /// An `If` has that for true, and then that for false. A loop has its body.
    #[prost(message, repeated, tag = 6)]
    pub(crate) branches: Vec<Block>,
    /// Its place among the graph's layers, if its weights are packed. The inputs that held them are then absent.
    #[prost(uint32, optional, tag = 7)]
    pub(crate) layer: Option<u32>,
    /// How it is listed among a model's layers, if its format says so.
    #[prost(message, optional, tag = 8)]
    pub(crate) listing: Option<Listing>,
}

#[derive(Clone, Message)]
pub(crate) struct Listing {
    #[prost(string, tag = 1)]
    pub(crate) kind: String,
    #[prost(uint64, tag = 2)]
    pub(crate) inputs: u64,
    #[prost(uint64, tag = 3)]
    pub(crate) outputs: u64,
    #[prost(uint64, tag = 4)]
    pub(crate) weights: u64,
    #[prost(uint64, tag = 5)]
    pub(crate) biases: u64,
}

pub(crate) fn ints(values: &[i64]) -> Setting {
    Setting::Ints(Ints(values.to_vec()))
}

#[derive(Clone, Message)]
pub(crate) struct Attribute {
    #[prost(string, tag = 1)]
    pub(crate) name: String,
    /// Absent for a type that no supported operator takes.
    #[prost(oneof = "Setting", tags = "2, 3, 4, 5, 6, 7")]
    pub(crate) setting: Option<Setting>,
}

#[derive(Clone, Oneof)]
pub(crate) enum Setting {
    #[prost(sint64, tag = 2)]
    Int(i64),
    #[prost(float, tag = 3)]
    Float(f32),
    #[prost(string, tag = 4)]
    Text(String),
    #[prost(message, tag = 5)]
    Ints(Ints),
    #[prost(message, tag = 6)]
    Floats(Floats),
    #[prost(message, tag = 7)]
    Texts(Texts),
}

#[derive(Clone, Message)]
pub(crate) struct Ints(#[prost(sint64, repeated, tag = 1)] pub(crate) Vec<i64>);

#[derive(Clone, Message)]
pub(crate) struct Floats(#[prost(float, repeated, tag = 1)] pub(crate) Vec<f32>);

#[derive(Clone, Message)]
pub(crate) struct Texts(#[prost(string, repeated, tag = 1)] pub(crate) Vec<String>);

impl Node {
    pub(crate) fn new(name: &str, operator: &str, inputs: &[Id], outputs: &[Id]) -> Self {
        let (name, operator) = (name.to_owned(), operator.to_owned());
        Self { name, operator, inputs: inputs.to_vec(), outputs: outputs.to_vec(), ..Self::default() }
    }

    /// Adds an attribute, in the place of any of that name.
    pub(crate) fn with(mut self, name: &str, setting: Setting) -> Self {
        self.attributes.retain(|attribute| attribute.name != name);
        self.attributes.push(Attribute { name: name.to_owned(), setting: Some(setting) });
        self
    }

    pub(crate) fn input(&self, index: usize) -> Id {
        self.inputs.get(index).copied().unwrap_or(ABSENT)
    }

    pub(crate) fn output(&self, index: usize) -> Id {
        self.outputs.get(index).copied().unwrap_or(ABSENT)
    }

    /// The values that it or its branches read, once for each use.
    pub(crate) fn uses(&self) -> impl Iterator<Item = Id> {
        self.inputs.iter().copied().filter(|&id| id != ABSENT).chain(self.branches.iter().flat_map(Block::uses))
    }

    /// The values from outside its branches that those read, once each.
    pub(crate) fn captures(&self) -> Vec<Id> {
        let mut seen = HashSet::<Id>::from_iter(self.branches.iter().flat_map(Block::definitions));
        self.branches.iter().flat_map(Block::uses).filter(|&id| seen.insert(id)).collect()
    }

    /// What errors call it. The nodes of a format that has no graph of its own have no names, and so no label.
    pub(crate) fn label(&self) -> String {
        if self.name.is_empty() { String::new() } else { self.to_string() }
    }

    /// Those in a [label](Node::label).
    pub(crate) fn operator_and_name(label: &str) -> [&str; 2] {
        let parts = label.strip_prefix("the ").and_then(|rest| rest.strip_suffix('`')?.split_once(" node `"));
        parts.map_or(["", label], Into::into)
    }

    /// Whether it turns a time-major sequence into a batch-first one, or back.
    pub(crate) fn swaps_first_axes(&self) -> bool {
        self.operator == "Transpose" && matches!(self.ints("perm"), Ok(Some([1, 0, 2])))
    }

    fn get<'a, T>(&'a self, name: &str, kind: &str, pick: impl Fn(&'a Setting) -> Option<T>) -> Result<Option<T>> {
        let Some(attribute) = self.attributes.iter().find(|attribute| attribute.name == name) else { return Ok(None) };
        attribute.setting.as_ref().and_then(pick).map(Some).ok_or_else(|| invalid_attribute(name, kind, "another type"))
    }

    pub(crate) fn int(&self, name: &str) -> Result<Option<i64>> {
        self.get(name, "an integer", |setting| if let Setting::Int(value) = setting { Some(*value) } else { None })
    }

    pub(crate) fn flag(&self, name: &str, default: bool) -> Result<bool> {
        match self.int(name)? {
            None => Ok(default),
            Some(value @ (0 | 1)) => Ok(value == 1),
            Some(other) => Err(invalid_attribute(name, "0 or 1", other)),
        }
    }

    pub(crate) fn float(&self, name: &str) -> Result<Option<f32>> {
        self.get(name, "a float", |setting| if let Setting::Float(value) = setting { Some(*value) } else { None })
    }

    pub(crate) fn ints(&self, name: &str) -> Result<Option<&[i64]>> {
        self.get(name, "integers", |setting| if let Setting::Ints(list) = setting { Some(&list.0[..]) } else { None })
    }

    pub(crate) fn floats(&self, name: &str) -> Result<Option<&[f32]>> {
        self.get(name, "floats", |setting| if let Setting::Floats(list) = setting { Some(&list.0[..]) } else { None })
    }

    pub(crate) fn texts(&self, name: &str) -> Result<Option<&[String]>> {
        self.get(name, "strings", |setting| if let Setting::Texts(list) = setting { Some(&list.0[..]) } else { None })
    }

    /// What a string attribute names among `choices`, of which the first is its default.
    pub(crate) fn choice<T: Copy>(&self, name: &str, choices: &[(&str, T)]) -> Result<T> {
        let Some(text) = self.text(name)?.filter(|text| !text.is_empty()) else { return Ok(choices[0].1) };
        choices.iter().find(|(known, _)| *known == text).map(|&(_, choice)| choice).ok_or_else(|| {
            let names: Vec<_> = choices.iter().map(|&(known, _)| known).collect();
            invalid_attribute(name, format_args!("one of {}", names.join(", ")), format_args!("`{text}`"))
        })
    }

    pub(crate) fn text(&self, name: &str) -> Result<Option<&str>> {
        self.get(name, "a string", |setting| if let Setting::Text(text) = setting { Some(&text[..]) } else { None })
    }
}

impl Display for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the {} node `{}`", self.operator, self.name)
    }
}

pub(crate) fn invalid_attribute(name: &str, expected: impl ToString, found: impl ToString) -> Error {
    Error::invalid(format_args!("attribute `{name}`"), expected, found)
}

/// The value of an attribute that has no default.
pub(crate) fn required<T>(name: &str, value: Result<Option<T>>) -> Result<T> {
    value?.ok_or_else(|| Error::missing(format_args!("attribute `{name}`")))
}
