//! Writes ONNX files, sharing no code with the reader.

use recurra_model::Array;

fn varint(mut value: u64) -> Vec<u8> {
    let mut bytes = Vec::new();
    while value >= 0x80 {
        bytes.push(value as u8 | 0x80);
        value >>= 7;
    }
    bytes.push(value as u8);
    bytes
}

fn int(tag: u64, value: i64) -> Vec<u8> {
    [varint(tag << 3), varint(value as u64)].concat()
}

fn float(tag: u64, value: f32) -> Vec<u8> {
    [varint(tag << 3 | 5), value.to_le_bytes().into()].concat()
}

fn bytes(tag: u64, value: impl AsRef<[u8]>) -> Vec<u8> {
    [&varint(tag << 3 | 2), &varint(value.as_ref().len() as u64), value.as_ref()].concat()
}

/// A graph, whose first node gets the operands and the attributes. An operand with an empty name is left out.
#[derive(Clone)]
pub struct Onnx {
    node: Vec<u8>,
    graph: Vec<u8>,
}

impl Onnx {
    pub fn new(operator: &str, outputs: &[&str]) -> Self {
        let mut file = Self { node: bytes(4, operator), graph: Vec::new() };
        for name in outputs {
            file.node.extend(bytes(2, name));
            file.graph.extend(if name.is_empty() { Vec::new() } else { bytes(12, bytes(1, name)) });
        }
        file
    }

    /// The first node's next result is not an output of the graph.
    pub fn result(mut self, name: &str) -> Self {
        self.node.extend(bytes(2, name));
        self
    }

    /// A graph whose output is a serialised tensor.
    pub fn constant(tensor: &[u8]) -> Self {
        Self::new("Constant", &["y"]).attribute("value", 4, bytes(5, tensor))
    }

    /// The next operand is an input of the graph.
    pub fn input(mut self, name: &str) -> Self {
        if name.is_empty() {
            self.node.extend(bytes(1, name));
            return self;
        }
        self.typed_input(name, int(1, 1))
    }

    /// The next operand is an input of the graph, of 32-bit integers.
    pub fn integer_input(self, name: &str) -> Self {
        self.typed_input(name, int(1, 6))
    }

    /// The next operand is an input of the graph, of doubles.
    pub fn double_input(self, name: &str) -> Self {
        self.typed_input(name, int(1, 11))
    }

    /// The next operand is an input of the graph, with the sizes that are not zero fixed.
    pub fn shaped_input(self, name: &str, shape: &[i64]) -> Self {
        let dim = |&size: &i64| bytes(1, if size == 0 { bytes(2, "free") } else { int(1, size) });
        let tensor = [int(1, 1), bytes(2, shape.iter().flat_map(dim).collect::<Vec<_>>())].concat();
        self.typed_input(name, tensor)
    }

    fn typed_input(mut self, name: &str, tensor: Vec<u8>) -> Self {
        self.node.extend(bytes(1, name));
        self.graph.extend(bytes(11, [bytes(1, name), bytes(2, bytes(1, tensor))].concat()));
        self
    }

    /// The next operand is an initializer.
    pub fn stored(mut self, name: &str, array: &Array) -> Self {
        self.node.extend(bytes(1, name));
        self.default(name, array)
    }

    /// Adds an initializer, which is the default of any input of the same name.
    pub fn default(mut self, name: &str, array: &Array) -> Self {
        let mut tensor = [bytes(8, name), int(2, 1)].concat();
        tensor.extend(array.shape().iter().flat_map(|&size| int(1, size as i64)));
        tensor.extend(array.as_f32().unwrap().iter().flat_map(|&value| float(4, value)));
        self.graph.extend(bytes(5, tensor));
        self
    }

    /// The next operand is a value that something else defines.
    pub fn operand(mut self, name: &str) -> Self {
        self.node.extend(bytes(1, name));
        self
    }

    /// The next operand is an initializer with a type's code, whose bytes need not suit its shape.
    pub fn raw(self, name: &str, code: i64, shape: &[i64], data: &[u8]) -> Self {
        self.operand(name).raw_default(name, code, shape, data)
    }

    /// Adds such an initializer.
    pub fn raw_default(mut self, name: &str, code: i64, shape: &[i64], data: &[u8]) -> Self {
        let dims = shape.iter().flat_map(|&size| int(1, size)).collect();
        self.graph.extend(bytes(5, [bytes(8, name), int(2, code), dims, bytes(9, data)].concat()));
        self
    }

    /// Makes this graph a branch of an `If`.
    pub fn nested(self) -> Self {
        Self::new("If", &["y"]).attribute("then_branch", 5, bytes(6, [bytes(1, &self.node), self.graph].concat()))
    }

    /// The next operand is a float in another file.
    pub fn external(mut self, name: &str, entries: &[(&str, &str)]) -> Self {
        let entries = entries.iter().flat_map(|(key, value)| bytes(13, [bytes(1, key), bytes(2, value)].concat()));
        self.node.extend(bytes(1, name));
        self.graph.extend(bytes(5, [bytes(8, name), int(2, 1), int(14, 1), entries.collect()].concat()));
        self
    }

    /// Adds another node.
    pub fn node(mut self, operator: &str, inputs: &[&str], output: &str) -> Self {
        let inputs = inputs.iter().flat_map(|name| bytes(1, name)).collect();
        self.graph.extend(bytes(1, [inputs, bytes(2, output), bytes(4, operator)].concat()));
        self
    }

    /// Adds another node, whose result is also an output of the graph.
    pub fn then(self, operator: &str, inputs: &[&str], output: &str) -> Self {
        let mut file = self.node(operator, inputs, output);
        file.graph.extend(bytes(12, bytes(1, output)));
        file
    }

    /// Adds the nodes, the initializers and the ports of another graph.
    pub fn and(mut self, other: Self) -> Self {
        self.graph.extend([bytes(1, other.node), other.graph].concat());
        self
    }

    fn attribute(mut self, name: &str, kind: i64, value: impl IntoIterator<Item = u8>) -> Self {
        self.node.extend(bytes(5, [bytes(1, name), int(20, kind), value.into_iter().collect()].concat()));
        self
    }

    /// In a function's body, the float attribute `name` is the call's attribute `of_call`.
    pub fn reference(self, name: &str, of_call: &str) -> Self {
        self.attribute(name, 1, bytes(21, of_call))
    }

    pub fn float(self, name: &str, value: f32) -> Self {
        self.attribute(name, 1, float(2, value))
    }

    pub fn int(self, name: &str, value: i64) -> Self {
        self.attribute(name, 2, int(3, value))
    }

    pub fn ints(self, name: &str, values: &[i64]) -> Self {
        self.attribute(name, 7, values.iter().flat_map(|&value| int(8, value)))
    }

    pub fn string(self, name: &str, value: &str) -> Self {
        self.attribute(name, 3, bytes(4, value))
    }

    pub fn floats(self, name: &str, values: &[f32]) -> Self {
        self.attribute(name, 6, values.iter().flat_map(|&value| float(7, value)))
    }

    pub fn strings(self, name: &str, values: &[&str]) -> Self {
        self.attribute(name, 8, values.iter().flat_map(|value| bytes(9, value)))
    }

    pub fn file(&self) -> Vec<u8> {
        [int(1, 10), bytes(7, [&bytes(1, &self.node)[..], &self.graph].concat()), bytes(8, int(2, 22))].concat()
    }
}

/// A local function of the first nodes of `body`, to append to a file. One float attribute may have a `default`.
pub fn function(name: &str, [inputs, outputs]: [&[&str]; 2], body: &[Onnx], default: Option<(&str, f32)>) -> Vec<u8> {
    let mut fields = bytes(1, name);
    fields.extend(inputs.iter().flat_map(|name| bytes(4, name)).chain(outputs.iter().flat_map(|name| bytes(5, name))));
    fields.extend(body.iter().flat_map(|graph| bytes(7, &graph.node)));
    fields.extend(
        default.into_iter().flat_map(|(name, value)| bytes(11, [bytes(1, name), int(20, 1), float(2, value)].concat())),
    );
    bytes(25, fields)
}
