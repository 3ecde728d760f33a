//! The built-in operators, in terms of ONNX's. A new one is a line in its module's list.

mod control;
mod dilation;
mod fourier;
mod index;
mod list;
mod pointwise;
mod product;
mod recurrent;
mod reduce;
mod shape;
mod slice;
mod window;

use super::call::Call;
use super::flatbuffer::Table;
use crate::graph::ir::Id;
use crate::{Error, Result};

const LISTS: [&[Builtin]; 11] = [
    control::OPERATORS,
    dilation::OPERATORS,
    fourier::OPERATORS,
    index::OPERATORS,
    pointwise::OPERATORS,
    product::OPERATORS,
    recurrent::OPERATORS,
    reduce::OPERATORS,
    shape::OPERATORS,
    slice::OPERATORS,
    window::OPERATORS,
];

struct Builtin {
    name: &'static str,
    /// The type of its options, as a member of `BuiltinOptions`, and how many of their fields are known.
    options: (u8, usize),
    lowering: Lowering,
}

enum Lowering {
    /// It is this operator of ONNX's, on the same inputs.
    Same(&'static str),
    One(fn(&Call) -> Result<Id>),
    Several(fn(&Call) -> Result<Vec<Id>>),
}

const fn same(name: &'static str, operator: &'static str) -> Builtin {
    Builtin { name, options: (0, 0), lowering: Lowering::Same(operator) }
}

const fn one(name: &'static str, lower: fn(&Call) -> Result<Id>) -> Builtin {
    Builtin { name, options: (0, 0), lowering: Lowering::One(lower) }
}

const fn several(name: &'static str, lower: fn(&Call) -> Result<Vec<Id>>) -> Builtin {
    Builtin { name, options: (0, 0), lowering: Lowering::Several(lower) }
}

impl Builtin {
    const fn options(self, ty: u8, fields: usize) -> Self {
        Self { options: (ty, fields), ..self }
    }
}

/// An operator that is not known becomes a node that cannot run, so that the rest still loads.
pub(super) fn lower(mut call: Call) -> Result<Vec<Id>> {
    let operator = call.operator;
    let Some(builtin) = LISTS.into_iter().flatten().find(|builtin| builtin.name == operator.name) else {
        let name = match operator.name {
            "CUSTOM" => format!("the custom operator {}", operator.custom_name()),
            "" => format!("the built-in operator {}", operator.code),
            name => name.to_owned(),
        };
        if operator.outputs.is_empty() {
            return Err(Error::unsupported(name, "it has an effect that is not known"));
        }
        // Constants are left out, as they may be of any type.
        let computed = (0..operator.inputs.len()).filter(|&index| call.info(index).is_ok_and(|own| !own.is_constant()));
        let inputs = computed.map(|index| call.input(index)).collect::<Result<Vec<_>>>()?;
        return Ok(call.several(&name, &inputs, operator.outputs.len(), |node| node));
    };
    // As in LiteRT, options of another type count as left out.
    let (ty, fields) = builtin.options;
    if ty != 0 && ty != operator.options.0 {
        call.options = Table::default();
    }
    if let Some(field) = call.options.first_set(fields) {
        return Err(Error::unsupported(format_args!("field {field} of its options"), "it is newer than this reader"));
    }
    let lower = || match builtin.lowering {
        Lowering::Same(name) => Ok(vec![call.node(name, &call.all()?)]),
        Lowering::One(lower) => Ok(vec![lower(&call)?]),
        Lowering::Several(lower) => lower(&call),
    };
    fourier::view(&call, lower)?.map_or_else(lower, Ok)
}
