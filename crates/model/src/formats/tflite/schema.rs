//! The tables of a file, whose fields are numbered as in TFLite's `schema.fbs`.
//!
//! Many offsets may lead to one table, so a small file can describe a vast one. Each visit spends from the allowance.

use super::builtins;
use super::flatbuffer::{Table, damaged, span};
use crate::limits::{Allowance, MAX_RANK};
use crate::{Error, Result};

const VERSION: i64 = 3;
const TABLES: &str = "the tables of the TFLite file";

pub(super) struct File<'a> {
    /// The first is the model.
    pub(super) subgraphs: Vec<Subgraph<'a>>,
    pub(super) signatures: usize,
}

/// Its indices of tensors are checked.
pub(super) struct Subgraph<'a> {
    pub(super) tensors: Vec<TensorInfo<'a>>,
    pub(super) inputs: Vec<usize>,
    pub(super) outputs: Vec<usize>,
    /// In the order that they run.
    pub(super) operators: Vec<Operator<'a>>,
}

pub(super) struct TensorInfo<'a> {
    pub(super) name: String,
    /// Its `TensorType`.
    pub(super) code: u8,
    pub(super) shape: Vec<usize>,
    /// The shape, without the sizes that are open.
    pub(super) signature: Vec<Option<usize>>,
    /// Otherwise, it is a scalar or has any shape. Older files do not say which.
    pub(super) has_rank: bool,
    pub(super) data: &'a [u8],
    pub(super) quantization: Table<'a>,
    /// Whether an operator keeps its state in it.
    pub(super) is_variable: bool,
    /// The place of the operator that gives it.
    pub(super) maker: Option<usize>,
    /// How often it is an operator's input or the subgraph's output.
    pub(super) uses: usize,
}

pub(super) struct Operator<'a> {
    /// That of a built-in operator, or `CUSTOM`.
    pub(super) name: &'static str,
    pub(super) code: i64,
    custom_name: &'a [u8],
    /// An optional one may be left out.
    pub(super) inputs: Vec<Option<usize>>,
    pub(super) outputs: Vec<usize>,
    /// Their type, as a member of `BuiltinOptions`, and their table.
    pub(super) options: (u8, Table<'a>),
}

impl<'a> File<'a> {
    pub(super) fn read(bytes: &'a [u8], allowance: &Allowance) -> Result<Self> {
        let model = Table::root(bytes)?;
        let version = model.int(0)?;
        if version != VERSION {
            return Err(Error::unsupported(format_args!("version {version} of TFLite's schema"), "only 3 is known"));
        }
        let codes = list(allowance, model.tables(1)?, |table| {
            // The first field has 8 bits, and the codes have outgrown it.
            let code = table.int(3)?.max(table.byte(0)?.into());
            Ok((builtins::name(code).unwrap_or_default(), code, table.bytes(1)?))
        })?;
        let buffers = list(allowance, model.tables(4)?, |table| match table.long(1)? {
            // A large file has its weights after its tables.
            start @ 2.. => span(bytes, start, table.long(2)?),
            _ => table.bytes(0),
        })?;
        let reader = Reader { allowance, codes, buffers };
        let subgraphs = list(allowance, model.tables(2)?, |table| reader.subgraph(table))?;
        if subgraphs.first().is_none_or(|main| main.outputs.is_empty()) {
            return Err(Error::missing("an output of the TFLite model"));
        }
        Ok(Self { subgraphs, signatures: model.tables(7)?.len() })
    }
}

fn list<'a, T>(
    allowance: &Allowance,
    tables: impl ExactSizeIterator<Item = Result<Table<'a>>>,
    read: impl Fn(Table<'a>) -> Result<T>,
) -> Result<Vec<T>> {
    allowance.spend_on::<T>(TABLES, tables.len())?;
    tables.map(|table| read(table?)).collect()
}

/// The place of one of `len` things.
pub(super) fn place(what: &str, index: i64, len: usize) -> Result<usize> {
    let place = usize::try_from(index).ok().filter(|&place| place < len);
    place.ok_or_else(|| damaged(format_args!("it refers to {what} {index}, and has {len}")))
}

struct Reader<'r, 'a> {
    allowance: &'r Allowance,
    /// The name, the code and the custom name of each kind of operator.
    codes: Vec<(&'static str, i64, &'a [u8])>,
    buffers: Vec<&'a [u8]>,
}

impl<'a> Reader<'_, 'a> {
    fn ints<T>(&self, table: Table, field: usize, read: impl Fn(i64) -> Result<T>) -> Result<Vec<T>> {
        let values = table.ints(field)?;
        self.allowance.spend_on::<T>(TABLES, values.len())?;
        values.map(read).collect()
    }

    fn subgraph(&self, table: Table<'a>) -> Result<Subgraph<'a>> {
        let mut tensors = list(self.allowance, table.tables(0)?, |table| self.tensor(table))?;
        let tensor = |index| place("tensor", index, tensors.len());
        let (inputs, outputs) = (self.ints(table, 1, tensor)?, self.ints(table, 2, tensor)?);
        let operators = list(self.allowance, table.tables(3)?, |table| {
            let (name, code, custom_name) = self.codes[place("operator code", table.int(0)?, self.codes.len())?];
            let inputs = self.ints(table, 1, |index| (index != -1).then(|| tensor(index)).transpose())?;
            let options = (table.byte(3)?, table.table(4)?.unwrap_or_default());
            Ok(Operator { name, code, custom_name, inputs, outputs: self.ints(table, 2, tensor)?, options })
        })?;
        for (index, operator) in operators.iter().enumerate() {
            operator.inputs.iter().flatten().for_each(|&input| tensors[input].uses += 1);
            for &output in &operator.outputs {
                if tensors[output].maker.replace(index).is_some() {
                    return Err(damaged(format_args!("tensor `{}` is written twice", tensors[output].name)));
                }
            }
        }
        outputs.iter().for_each(|&output| tensors[output].uses += 1);
        Ok(Subgraph { tensors, inputs, outputs, operators })
    }

    fn tensor(&self, table: Table<'a>) -> Result<TensorInfo<'a>> {
        self.allowance.spend(TABLES, table.bytes(3)?.len() as u64)?;
        let name = String::from_utf8_lossy(table.bytes(3)?).into_owned();
        let what = format_args!("tensor `{name}`");
        let size = |size: i64| usize::try_from(size).map_err(|_| Error::invalid(what, "sizes of zero or more", size));
        let (shape, mut signature) = (self.ints(table, 0, size)?, self.ints(table, 7, |own| Ok(own.try_into().ok()))?);
        if shape.len() > MAX_RANK {
            return Err(Error::invalid(what, format_args!("at most {MAX_RANK} axes"), shape.len()));
        }
        if signature.len() != shape.len() {
            signature = shape.iter().copied().map(Some).collect();
        }
        if table.table(6)?.is_some() {
            return Err(Error::unsupported(format_args!("the sparse {what}"), "convert the model without sparsity"));
        }
        if table.int(10)? != 0 {
            return Err(Error::unsupported(format_args!("the external {what}"), "weights must be in the model's file"));
        }
        let data = match table.int(2)? {
            0 if self.buffers.is_empty() => &[],
            index => self.buffers[place("buffer", index, self.buffers.len())?],
        };
        let (code, is_variable, has_rank) = (table.byte(1)?, table.flag(5)?, table.flag(8)? || !shape.is_empty());
        let quantization = table.table(4)?.unwrap_or_default();
        Ok(TensorInfo { name, code, shape, signature, has_rank, data, quantization, is_variable, maker: None, uses: 0 })
    }
}

impl<'a> Subgraph<'a> {
    /// The operator that gives `tensor`, if it has one of these names.
    pub(super) fn maker(&self, tensor: usize, names: &[&str]) -> Option<&Operator<'a>> {
        Some(&self.operators[self.tensors[tensor].maker?]).filter(|operator| names.contains(&operator.name))
    }
}

impl Operator<'_> {
    /// The start of the name that a custom operator has.
    pub(super) fn custom_name(&self) -> String {
        String::from_utf8_lossy(&self.custom_name[..self.custom_name.len().min(100)]).into_owned()
    }

    pub(super) fn input(&self, index: usize) -> Option<usize> {
        *self.inputs.get(index)?
    }
}
