//! An ONNX node in a packed file.

use recurra::{Direction, Precision};

use super::stack::{self, DIRECTIONS, read_cell, write_cell};
use super::{Names, damaged, proto, size};
use crate::network::onnx::{Node, Operand, Operands, Operator, Output};
use crate::{Array, Result};

const OPERANDS: [&str; 8] = ["X", "W", "R", "B", "sequence_lens", "initial_h", "initial_c", "P"];
const OUTPUTS: Names<Output> =
    Names("output", &[("Y", Output::Sequence), ("Y_h", Output::Hidden), ("Y_c", Output::Cell)]);

pub(super) fn write(node: &Node) -> Result<Box<proto::Node>> {
    let Node {
        operator, operands: Operands { x, w, r, b, sequence_lens, initial_h, initial_c, p }, outputs, rnn, ..
    } = node;
    let optional = [b, sequence_lens, initial_h, initial_c, p].map(Option::as_ref);
    let operands = OPERANDS.into_iter().zip([x, w, r].map(Some).into_iter().chain(optional));
    let output =
        |(name, output): &(String, Output)| Ok(proto::Output { role: OUTPUTS.write(*output)?, name: name.clone() });
    Ok(Box::new(proto::Node {
        cells: operator.cells.iter().copied().map(write_cell).collect::<Result<_>>()?,
        direction: DIRECTIONS.write(operator.direction)?,
        hidden_size: operator.hidden_size.map(|size| size as u64),
        batch_first: operator.batch_first,
        operands: operands.filter_map(|(role, operand)| Some(write_operand(role, operand?))).collect(),
        outputs: outputs.iter().map(output).collect::<Result<_>>()?,
        stack: rnn.as_ref().map(stack::write).transpose()?,
    }))
}

pub(super) fn read(mut stored: proto::Node, precision: &Precision) -> Result<Node> {
    let cells = stored.cells.iter().map(read_cell).collect::<Result<Vec<_>>>()?;
    let (direction, hidden_size) = (DIRECTIONS.read(&stored.direction)?, stored.hidden_size.map(size));
    let outputs = stored.outputs.into_iter().map(|output| Ok((output.name, OUTPUTS.read(&output.role)?)));
    let outputs = outputs.collect::<Result<Vec<_>>>()?;
    let [x, w, r, b, sequence_lens, initial_h, initial_c, p] = OPERANDS.map(|role| {
        let index = stored.operands.iter().position(|operand| operand.role == role);
        index.map(|index| read_operand(stored.operands.remove(index))).transpose()
    });
    let required = |operand: Result<Option<_>>| operand?.ok_or_else(|| damaged("its node lacks X, W or R"));
    let operands = Operands {
        x: required(x)?,
        w: required(w)?,
        r: required(r)?,
        b: b?,
        sequence_lens: sequence_lens?,
        initial_h: initial_h?,
        initial_c: initial_c?,
        p: p?,
    };

    let has_cell_state = operands.initial_c.is_some() || outputs.iter().any(|(_, output)| *output == Output::Cell);
    let is_onnx = direction != Direction::Sum && cells.len() == direction.count() && stored.operands.is_empty();
    if !is_onnx || outputs.is_empty() || has_cell_state && !cells[0].kind().has_cell_state() {
        return Err(damaged("its node is not one that ONNX has"));
    }
    let operator = Operator { cells, direction, hidden_size, batch_first: stored.batch_first };
    let rnn = stored.stack.map(|stored| stack::read(&stored, precision)).transpose()?;
    let node = Node { operator, operands, outputs, rnn, precision: precision.clone() };
    match node.rnn.as_ref().map(recurra::Rnn::spec) {
        Some(spec) if *spec != node.spec(spec.input_size(), spec.hidden_size()) => {
            Err(damaged("its node has another's stack"))
        }
        _ => Ok(node),
    }
}

fn write_operand(role: &str, operand: &Operand) -> proto::Operand {
    let array = |array: &Array| proto::Array {
        shape: array.shape().iter().map(|&size| size as u64).collect(),
        is_integer: array.as_i64().is_some(),
        floats: array.as_f32().unwrap_or_default().to_vec(),
        integers: array.as_i64().unwrap_or_default().to_vec(),
    };
    proto::Operand {
        role: role.to_owned(),
        name: operand.name.clone(),
        stored: operand.stored.as_ref().map(array),
        is_input: operand.is_input,
        declared: operand.declared.iter().map(|size| size.map_or(-1, |size| size as i64)).collect(),
        last_dim: operand.last_dim.map(|size| size as u64),
    }
}

fn read_operand(operand: proto::Operand) -> Result<Operand> {
    let array = |array: proto::Array| {
        let shape: Vec<_> = array.shape.into_iter().map(size).collect();
        if array.is_integer { Array::from_i64(shape, array.integers) } else { Array::from_f32(shape, array.floats) }
    };
    Ok(Operand {
        name: operand.name,
        stored: operand.stored.map(array).transpose()?,
        is_input: operand.is_input,
        declared: operand.declared.into_iter().map(|size| size.try_into().ok()).collect(),
        last_dim: operand.last_dim.map(size),
    })
}
